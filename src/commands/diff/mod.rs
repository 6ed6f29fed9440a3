//! `diff`: the requests that two configurations treat differently, each with its cause.

mod live;
mod side;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail, ensure};
use clap::Args;
use compiler::{Dialect, NamespacedName, Options, Provenance};
use control::{ClusterSource, Source};
use tools::diff::answers::Answers;
use tools::diff::outside::{self, Seen};
use tools::diff::report::counted;
use tools::diff::{Table, compare, probes, render};
use tools::explain::binds;
use tools::requests::{Request, RequestFlags, Requests};

use self::live::LiveFlags;
use self::side::Side;
use crate::args::{ClusterFlags, CompileFlags, EdgeFlags, with_own_addresses};
use crate::client::Address;
use crate::output::OutputFlags;

const EXAMPLES: &str = "\
Examples:
  postern diff --old cluster --new ./deploy
  postern diff --old ./deploy --old-dialect ingress-nginx --new ./deploy --new-dialect standard
  postern diff --old http://10.0.0.7 --new http://10.0.0.8 --requests access.log --host shop.example.com

Exit status: 0 no difference, 1 differences, 2 could not run.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct DiffFlags {
    /// Manifests, `cluster`, `cluster:CONTEXT`, a proxy's `http://` or `https://` address, or saved answers. Repeatable
    #[arg(long, value_name = "SIDE", required = true)]
    old: Vec<String>,

    /// The side to compare it with, in the same forms
    #[arg(long, value_name = "SIDE", required_unless_present = "save")]
    new: Vec<String>,

    /// Read the old side's Ingresses as `standard` or `ingress-nginx` [default: --dialect]
    #[arg(long, value_name = "NAME")]
    old_dialect: Option<Dialect>,

    /// The same for the new side
    #[arg(long, value_name = "NAME")]
    new_dialect: Option<Dialect>,

    /// The Gateway at whose address requests arrive, on each side that has it [default: the address that has their host]
    #[arg(long, value_name = "NS/NAME")]
    gateway: Option<NamespacedName>,

    #[command(flatten)]
    requests: RequestFlags,

    #[command(flatten)]
    live: LiveFlags,

    /// Save the old proxy's answers, to be a side later. --new may then be left out
    #[arg(long, value_name = "FILE", help_heading = "Running proxies")]
    save: Option<PathBuf>,

    #[command(flatten)]
    cluster: ClusterFlags,

    #[command(flatten)]
    compile: CompileFlags,

    #[command(flatten)]
    edge: EdgeFlags,

    #[command(flatten)]
    output: OutputFlags,
}

/// A side that has been read. A proxy becomes its answers once it has been asked.
enum Opened {
    Table(Box<Table>),
    Proxy(Vec<Address>),
    Answers(Answers),
}

pub async fn run(flags: DiffFlags) -> anyhow::Result<ExitCode> {
    let mut sides = flags.open_sides().await?;
    let requests = flags.requests_for(&sides)?;
    for position in 0..sides.len() {
        let Opened::Proxy(addresses) = &sides[position] else { continue };
        let wanted = |request: &Request| sides.iter().all(|side| side.can_answer(request));
        let answers = flags.live.ask(addresses, &requests, wanted).await?;
        if let Some(path) = flags.save.as_ref().filter(|_| position == 0) {
            answers.save(path)?;
        }
        sides[position] = Opened::Answers(answers);
    }
    let report = match sides.iter().filter_map(Opened::seen).collect::<Vec<_>>()[..] {
        [Seen::Table(old), Seen::Table(new)] => compare(old, new, &requests),
        [old, new] => outside::compare(old, new, &requests),
        [Seen::Answers(saved)] => return flags.report_saved(saved, &requests),
        _ => bail!("--new is missing"),
    };
    ensure!(report.distinct > 0, "no request could be compared. {}", report.notes.join(". "));
    flags.output.print(&report, render)?;
    Ok(if report.differences.is_empty() && report.ports.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

impl DiffFlags {
    /// The old side, and then the new one if there is one.
    async fn open_sides(&self) -> anyhow::Result<Vec<Opened>> {
        let old = Side::parse(&self.old).context("--old")?;
        let new = (!self.new.is_empty()).then(|| Side::parse(&self.new)).transpose().context("--new")?;
        ensure!(
            self.save.is_none() || matches!(old, Side::Proxy(_)),
            "--save keeps a running proxy's answers. Fix: give --old its `http://` or `https://` address"
        );
        let readers = [&old].into_iter().chain(&new).filter(|side| side.reads_standard_input()).count();
        ensure!(
            readers + usize::from(self.requests.reads_standard_input()) <= 1,
            "standard input can be read only once. Fix: put the other input in a file"
        );
        let is_one_source = new.as_ref() == Some(&old);
        let mut sides = vec![self.open(old, self.old_dialect, is_one_source).await.context("--old")?];
        if let Some(new) = new {
            sides.push(self.open(new, self.new_dialect, is_one_source).await.context("--new")?);
        }
        ensure!(
            sides.iter().any(|side| !matches!(side, Opened::Table(table) if !table.serves_anything())),
            "neither side has a route. Fix: check the paths, give each side the Gateway of its HTTPRoutes, or name \
             the Ingresses' class with `--dialect ingress-nginx` or `--controller-class`"
        );
        self.agree_on_addresses(&mut sides)?;
        Ok(sides)
    }

    /// Tells each table where requests arrive, and of the other's ports, so that one which is gone is missed.
    fn agree_on_addresses(&self, sides: &mut [Opened]) -> anyhow::Result<()> {
        let tables = sides
            .iter_mut()
            .filter_map(|side| if let Opened::Table(table) = side { Some(table) } else { None });
        let models = Vec::from_iter(tables.map(|table| &mut table.model));
        let checks = models.iter().map(|model| binds::check_gateway(&model.spec, self.gateway.as_ref()));
        checks.reduce(Result::or).unwrap_or(Ok(())).map_err(|cause| anyhow!(cause))?;
        let sockets = models.iter().flat_map(|model| model.spec.gateway_sockets());
        let ports = BTreeSet::from_iter(sockets.map(|socket| socket.public_port));
        for model in models {
            (model.gateway, model.known_ports) = (self.gateway.clone(), ports.clone());
        }
        Ok(())
    }

    async fn open(
        &self,
        side: Side,
        dialect: Option<Dialect>,
        is_one_source: bool,
    ) -> anyhow::Result<Opened> {
        let source = match side {
            Side::Proxy(addresses) => return Ok(Opened::Proxy(addresses)),
            Side::Saved(path) => return Answers::load(&path).map(Opened::Answers),
            Side::Files(paths) => Source::Files(paths),
            Side::Cluster { context } => match self.cluster.source() {
                Source::Cluster(usual) if context.is_some() => {
                    Source::Cluster(ClusterSource { context, ..usual })
                }
                usual => usual,
            },
        };
        let mut options = with_own_addresses(
            self.edge.ports.offline(self.compile.options()),
            &source,
            self.gateway.as_ref(),
        );
        options.dialect = dialect.or(options.dialect);
        let mut loaded = control::load(source.clone(), options.clone()).await?;
        if let Some(options) = self.with_both_classes(options).filter(|_| is_one_source)
            && (loaded.store.provenance() == Provenance::Cluster || loaded.store.classes().next().is_some())
        {
            loaded = control::load(source, options).await?;
        }
        Ok(Opened::Table(Box::new(Table::new(loaded, self.edge.edge()))))
    }

    /// One source in two dialects means the same Ingresses on both sides, though each dialect has its own class.
    fn with_both_classes(&self, options: Options) -> Option<Options> {
        let both = [Dialect::IngressNginx, Dialect::Standard];
        let [old, new] =
            [self.old_dialect, self.new_dialect].map(|own| own.or(self.compile.options().dialect));
        let names_none = options.ingress_classes.is_empty() && options.controller_classes.is_empty();
        (old != new && names_none).then(|| Options {
            // Otherwise an Ingress would take its class's dialect, and this side would equal the other.
            dialect: options.dialect.or(Some(Dialect::Standard)),
            ingress_classes: both.map(|dialect| dialect.class().to_owned()).into(),
            controller_classes: both.map(|dialect| dialect.controller().to_owned()).into(),
            ..options
        })
    }

    fn requests_for(&self, sides: &[Opened]) -> anyhow::Result<Requests> {
        if !self.requests.requests.is_empty() {
            return self.requests.read();
        }
        let mut tables = Vec::new();
        for side in sides {
            match side {
                Opened::Answers(saved) => return Ok(saved.requests()),
                Opened::Table(table) => tables.push(&**table),
                Opened::Proxy(_) => {}
            }
        }
        ensure!(
            !tables.is_empty(),
            "a running proxy shows no routes to make probes from. Fix: pass `--requests FILE`"
        );
        Ok(probes(&tables, &self.requests.host, self.requests.scheme))
    }

    fn report_saved(&self, saved: &Answers, requests: &Requests) -> anyhow::Result<ExitCode> {
        let (count, left_out) = (saved.answers.len(), requests.sorted().len() - saved.answers.len());
        self.output.print(&serde_json::json!({"saved": count, "not_sent": left_out}), |_, text| {
            text.plain(format_args!("Saved {}.", counted(count as u64, "answer")));
            if left_out > 0 {
                text.plain(format_args!(
                    " Not sent: {left_out}, with another method than GET or HEAD, or another scheme."
                ));
            }
            text.end();
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Opened {
    /// Spares a proxy the requests that could not be compared anyway.
    fn can_answer(&self, request: &Request) -> bool {
        match self {
            Self::Table(_) => true,
            Self::Proxy(addresses) => live::address_for(request, addresses).is_some(),
            Self::Answers(found) => found.answers.contains_key(request),
        }
    }

    fn seen(&self) -> Option<Seen<'_>> {
        match self {
            Self::Table(table) => Some(Seen::Table(table)),
            Self::Answers(answers) => Some(Seen::Answers(answers)),
            Self::Proxy(_) => None,
        }
    }
}
