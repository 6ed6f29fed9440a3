//! `tail`: live requests, from admin ports or from every replica in a cluster.

mod pods;

use std::collections::HashSet;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::Args;
use http_body_util::BodyExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{interval, timeout};
use tools::tail::{Event, Filter, render};
use tools::text::{Style, escape_json};

use self::pods::PodFlags;
use crate::client::Address;
use crate::output::{self, Format, OutputFlags};

const EXAMPLES: &str = "\
Examples:
  postern tail --status 5xx                         Every replica's errors, through kubectl
  postern tail --admin localhost:10254 --host shop.example.com --path /api";

/// The admin port sends a line each second.
const SILENCE: Duration = Duration::from_secs(15);
const MAX_LINE_BYTES: usize = 1 << 20;
/// How often to look for new replicas, and to try again those that were lost.
const INTERVAL: Duration = Duration::from_secs(3);

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct TailFlags {
    #[command(flatten)]
    filter: Filter,

    /// End after this many requests
    #[arg(long, value_name = "N", help_heading = "Requests")]
    count: Option<std::num::NonZeroU64>,

    /// A running postern's admin port. Repeatable [default: each replica's, through `kubectl port-forward`]
    #[arg(long, value_name = "URL", help_heading = "Replicas", conflicts_with = "PodFlags")]
    admin: Vec<Address>,

    #[command(flatten)]
    pods: PodFlags,

    #[command(flatten)]
    output: OutputFlags,
}

#[derive(Clone)]
enum Replica {
    Admin(Address),
    Pod(pods::Pod),
}

/// `None` says that the replica is now followed.
type Message = (String, Option<Event>);

pub async fn run(flags: TailFlags) -> anyhow::Result<ExitCode> {
    flags.filter.matcher().map_err(anyhow::Error::msg)?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (sender, messages) = mpsc::channel(256);
    tokio::select! {
        failed = follow_all(&flags, sender) => failed?,
        printed = print(&flags, messages) => printed?,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Ok(ExitCode::SUCCESS)
}

/// It ends only if, at the start, no replica can be followed.
async fn follow_all(flags: &TailFlags, sender: mpsc::Sender<Message>) -> anyhow::Result<()> {
    let (mut running, mut names, mut lost) = (JoinSet::new(), HashSet::new(), HashSet::new());
    let (mut ticks, mut has_started) = (interval(INTERVAL), false);
    loop {
        tokio::select! {
            _ = ticks.tick() => {
                let replicas = match flags.replicas().await {
                    Err(error) if running.is_empty() && !has_started => return Err(error),
                    found => found.unwrap_or_default(),
                };
                for replica in replicas.into_iter().filter(|replica| names.insert(replica.name())) {
                    let (target, sender) = (format!("/api/tail?{}", flags.filter.encode()), sender.clone());
                    running.spawn(async move { (replica.name(), replica.follow(&target, &sender).await) });
                }
            }
            Some(ended) = running.join_next() => {
                let (name, (was_open, error)) = ended?;
                has_started |= was_open;
                if running.is_empty() && !has_started {
                    return Err(error);
                }
                names.remove(&name);
                if lost.insert(name.clone()) || was_open {
                    output::aside(|text| { text.styled(Style::Warning, format_args!("Lost {name}: {error:#}")).end(); });
                }
            }
        }
    }
}

async fn print(flags: &TailFlags, mut messages: mpsc::Receiver<Message>) -> anyhow::Result<()> {
    let mut left = flags.count.map_or(u64::MAX, Into::into);
    let aside = |words: String| {
        output::aside(|text| {
            text.styled(Style::Faint, words).end();
        })
    };
    while left > 0
        && let Some((replica, event)) = messages.recv().await
    {
        let mut request = match event {
            Some(Event::Request(request)) => request,
            Some(Event::Missed { missed }) => {
                aside(format!(
                    "{missed} requests of {replica} came too fast to be shown. A filter would help."
                ));
                continue;
            }
            None => {
                aside(format!("Following {replica}"));
                continue;
            }
        };
        request.replica = (flags.admin.len() != 1).then_some(replica);
        let line = match flags.output.output {
            Format::Json => escape_json(&serde_json::to_string(&request)?) + "\n",
            Format::Text => output::rendered(|text| render(&request, text)),
        };
        match io::stdout().write_all(line.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
            written => written?,
        }
        left -= 1;
    }
    Ok(())
}

impl TailFlags {
    async fn replicas(&self) -> anyhow::Result<Vec<Replica>> {
        match &self.admin[..] {
            [] => Ok(self.pods.list().await?.into_iter().map(Replica::Pod).collect()),
            given => Ok(given.iter().cloned().map(Replica::Admin).collect()),
        }
    }
}

impl Replica {
    fn name(&self) -> String {
        match self {
            Self::Admin(address) => format!("{}:{}", address.host, address.port),
            Self::Pod(pod) => pod.name.clone(),
        }
    }

    /// Gives whether the stream opened, and why it ended.
    async fn follow(&self, target: &str, sender: &mpsc::Sender<Message>) -> (bool, anyhow::Error) {
        let mut was_open = false;
        let Err(error): anyhow::Result<std::convert::Infallible> = async {
            let (address, _kubectl) = match self {
                Self::Admin(address) => (address.clone(), None),
                Self::Pod(pod) => pod.forward().await.map(|(address, kubectl)| (address, Some(kubectl)))?,
            };
            let (mut body, mut pending) = (address.open_admin(target).await?, Vec::new());
            was_open = true;
            sender.send((self.name(), None)).await?;
            loop {
                let frame = timeout(SILENCE, body.frame()).await.context("it has gone silent")?;
                pending.extend_from_slice(&frame.context("it has stopped")??.into_data().unwrap_or_default());
                let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
                for event in serde_json::Deserializer::from_slice(&pending[..whole]).into_iter() {
                    sender
                        .send((self.name(), Some(event.context("it is not a postern admin port")?)))
                        .await?;
                }
                pending.drain(..whole);
                ensure!(pending.len() < MAX_LINE_BYTES, "it is not a postern admin port");
            }
        }
        .await;
        (was_open, error)
    }
}
