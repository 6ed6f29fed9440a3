//! Metrics as declared data, and their series written in Prometheus's text format as they are read.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use prometheus::proto::MetricType::{self, COUNTER, HISTOGRAM};

use super::histogram::{Histogram, Scale};

/// A metric's declaration.
pub struct Metric {
    pub name: &'static str,
    pub kind: MetricType,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

macro_rules! metrics {
    ($list:ident: $($constant:ident $kind:ident $name:literal [$($label:ident),*] $help:literal,)*) => {
        $(const $constant: &Metric = &Metric { name: $name, kind: $kind, labels: &[$(stringify!($label)),*], help: $help };)*
        pub const $list: &[&Metric] = &[$($constant),*];
    };
}

pub(super) use metrics;

/// The series of one metric must be added one after another.
pub struct Scrape<'a> {
    out: &'a mut dyn Write,
    /// On every series.
    common: String,
    /// Of the series that is being written.
    labels: String,
    described: &'static str,
}

impl<'a> Scrape<'a> {
    pub fn new(out: &'a mut dyn Write, common: &[(&str, &str)]) -> Self {
        let mut scrape = Self { out, common: String::new(), labels: String::new(), described: "" };
        common.iter().for_each(|(name, value)| push_label(&mut scrape.common, name, value));
        scrape
    }

    pub fn add(&mut self, metric: &Metric, labels: &[&str], value: impl Display) -> io::Result<()> {
        self.begin(metric, labels)?;
        self.line(metric, "", value)
    }

    pub fn add_histogram(
        &mut self,
        metric: &Metric,
        labels: &[&str],
        scale: &Scale,
        values: &Histogram,
    ) -> io::Result<()> {
        self.begin(metric, labels)?;
        let (name, labels, mut so_far) = (metric.name, &self.labels, 0);
        for (bound, count) in scale.bounds.iter().zip(values.counts) {
            so_far += count;
            writeln!(
                self.out,
                "{name}_bucket{{{labels},le=\"{}\"}} {so_far}",
                *bound as f64 / scale.per_unit
            )?;
        }
        writeln!(self.out, "{name}_bucket{{{labels},le=\"+Inf\"}} {}", values.count())?;
        self.line(metric, "_sum", values.sum as f64 / scale.per_unit)?;
        self.line(metric, "_count", values.count())
    }

    fn begin(&mut self, Metric { name, kind, labels, help }: &Metric, values: &[&str]) -> io::Result<()> {
        self.labels.clone_from(&self.common);
        labels.iter().zip(values).for_each(|(name, value)| push_label(&mut self.labels, name, value));
        if std::mem::replace(&mut self.described, name) == *name {
            return Ok(());
        }
        let kind = match *kind {
            COUNTER => "counter",
            HISTOGRAM => "histogram",
            _ => "gauge",
        };
        writeln!(self.out, "# HELP {name} {help}\n# TYPE {name} {kind}")
    }

    fn line(&mut self, metric: &Metric, suffix: &str, value: impl Display) -> io::Result<()> {
        match self.labels.as_str() {
            "" => writeln!(self.out, "{}{suffix} {value}", metric.name),
            labels => writeln!(self.out, "{}{suffix}{{{labels}}} {value}", metric.name),
        }
    }
}

fn push_label(labels: &mut String, name: &str, value: &str) {
    let _ = write!(labels, "{}{name}=\"", if labels.is_empty() { "" } else { "," });
    for character in value.chars() {
        match character {
            '\\' | '"' | '\n' => labels.extend(character.escape_default()),
            _ => labels.push(character),
        }
    }
    labels.push('"');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_metric_is_described_once_and_a_label_stays_in_its_quotes() {
        let (metric, mut page) =
            (Metric { name: "m", kind: COUNTER, labels: &["path"], help: "Help." }, Vec::new());
        let mut scrape = Scrape::new(&mut page, &[("pod", "p")]);
        scrape.add(&metric, &["/é"], 1).unwrap();
        scrape.add(&metric, &["\"} 1\n\\"], 2).unwrap();
        let lines = [
            "# HELP m Help.",
            "# TYPE m counter",
            r#"m{pod="p",path="/é"} 1"#,
            r#"m{pod="p",path="\"} 1\n\\"} 2"#,
        ];
        assert_eq!(Vec::from_iter(str::from_utf8(&page).unwrap().lines()), lines);
    }
}
