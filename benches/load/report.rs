//! The results as Markdown tables and as a chart.

use std::fs;
use std::process::Command;

use crate::Flags;
use crate::contender::{NGINX, Program};
use crate::measure::{Comparison, Entry, Footprint, IDLE_CONNECTIONS, Round};

pub const HEADING: &str = "\
| Work | Proxy | Requests per CPU second | p50 ms | p99 ms | Busy | Resident MiB | To nginx | To HAProxy | To the other postern |
|---|---|--:|--:|--:|--:|--:|---|---|---|\n";

impl Comparison {
    pub fn lines(&self) -> String {
        let named = |program: Program| self.entries.iter().find(|entry| entry.name == program.name());
        let other = self.entries[1..].iter().find(|entry| entry.name.starts_with(Program::Postern.name()));
        let line = |(at, entry): (usize, &Entry)| {
            let title = if at == 0 { self.row.title() } else { "" };
            let cell = |peer: Option<&Entry>| match peer.filter(|peer| peer.name != entry.name) {
                Some(peer) => {
                    let ([low, ratio, high], bold) = (entry.ratio(peer), if at == 0 { "**" } else { "" });
                    format!("{bold}{ratio:.2}{bold} ({low:.2} to {high:.2})")
                }
                None => String::new(),
            };
            let ratios = [named(Program::Nginx), named(Program::Haproxy), other.filter(|_| at == 0)];
            let ratios = ratios.map(cell).join(" | ");
            format!(
                "| {title} | {} | {:.0} | {:.2} | {:.2} | {:.0}% | {:.1} | {ratios} |\n",
                entry.name,
                entry.rate(),
                entry.median(|round| round.summary.p50.as_secs_f64() * 1e3),
                entry.median(|round| round.summary.p99.as_secs_f64() * 1e3),
                entry.median(|round| round.busy * 100.0),
                entry.resident_mib,
            )
        };
        self.entries.iter().enumerate().map(line).collect()
    }
}

impl Entry {
    /// The quartiles of the ratio within each round.
    pub fn ratio(&self, peer: &Self) -> [f64; 3] {
        let pairs = self.rounds.iter().zip(&peer.rounds);
        quartiles(pairs.map(|(own, theirs)| own.per_cpu_second / theirs.per_cpu_second))
    }

    fn rate(&self) -> f64 {
        self.median(|round| round.per_cpu_second)
    }

    fn median(&self, figure: impl Fn(&Round) -> f64) -> f64 {
        quartiles(self.rounds.iter().map(figure))[1]
    }
}

pub fn memory(footprints: &[Footprint]) -> String {
    let line = |Footprint { name, idle_mib, connection_kib }: &_| {
        format!("| {name} | {idle_mib:.1} | {connection_kib:.1} |\n")
    };
    let lines: String = footprints.iter().map(line).collect();
    format!(
        "\n| Proxy | Idle MiB | KiB for each of {IDLE_CONNECTIONS} idle connections |\n|---|--:|--:|\n{lines}"
    )
}

pub fn conditions(flags: &Flags) -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    format!(
        "{} rounds of {} s on {}, Linux {}, with nginx {} and HAProxy {}.\n\n",
        flags.rounds,
        flags.seconds,
        model.map_or(std::env::consts::ARCH, |(_, name)| name),
        version("uname", "-r"),
        version(NGINX, "-v"),
        version("haproxy", "-v"),
    )
}

/// A bar for each proxy in each row, as a share of the row's fastest.
pub fn chart(comparisons: &[Comparison]) -> String {
    let (mut shapes, mut y) = (String::new(), 44);
    for comparison in comparisons {
        let best = comparison.entries.iter().map(Entry::rate).fold(0.0, f64::max);
        shapes += &format!("<text x=\"12\" y=\"{}\">{}</text>\n", y + 11, comparison.row.title());
        for (at, entry) in comparison.entries.iter().enumerate() {
            let (name, rate, width) = (entry.name, entry.rate(), entry.rate() / best * 360.0);
            let colour = if at == 0 { "#1f6feb" } else { "#afb8c1" };
            shapes += &format!(
                "<rect x=\"220\" y=\"{y}\" width=\"{width:.0}\" height=\"13\" fill=\"{colour}\"/>\
                 <text x=\"{:.0}\" y=\"{}\">{rate:.0} {name}</text>\n",
                width + 226.0,
                y + 11
            );
            y += 16;
        }
        y += 12;
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"760\" height=\"{y}\" font-family=\"sans-serif\" \
         font-size=\"12\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n\
         <text x=\"12\" y=\"24\" font-weight=\"bold\">Requests per CPU second, one worker</text>\n{shapes}</svg>\n"
    )
}

fn quartiles(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [0.25, 0.5, 0.75].map(|share| {
        let at = share * (values.len() - 1) as f64;
        let (below, above) = (values[at.floor() as usize], values[at.ceil() as usize]);
        below + (above - below) * at.fract()
    })
}

fn version(program: &str, flag: &str) -> String {
    let output =
        Command::new(program).arg(flag).output().map(|output| [output.stdout, output.stderr].concat());
    let text = String::from_utf8(output.unwrap_or_default()).unwrap_or_default();
    let mut words = text.split([' ', '/', '-', '\n']);
    words.find(|word| word.starts_with(|first: char| first.is_ascii_digit())).unwrap_or("unknown").into()
}
