//! `tail`: which live requests to show, and how. Its JSON is released behaviour.

use std::ops::RangeInclusive;

use clap::Args;
use postern_core::spec::{ObjectRef, Reason};
use serde::{Deserialize, Serialize};

use crate::selection::parameter;
use crate::text::{Style, Text};

/// As a person gives it, on the command line or to the admin port. A request must meet every part.
#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Requests")]
pub struct Filter {
    /// Only this host, or with `*.name` every host below that
    #[arg(long, value_name = "NAME")]
    host: Option<String>,

    /// Only the paths that start like this
    #[arg(long, value_name = "PREFIX")]
    path: Option<String>,

    /// Only these statuses, such as `404,5xx` or `400-499`
    #[arg(long, value_name = "STATUS,...")]
    status: Option<String>,

    /// Only the requests that postern answered or cut short for one of these reasons
    #[arg(long, value_name = "REASON,...")]
    reason: Option<String>,

    /// Only the rules of this Ingress or route
    #[arg(long, value_name = "[NS/]NAME")]
    object: Option<String>,
}

pub struct Matcher {
    host: Option<String>,
    path: String,
    statuses: Option<Vec<RangeInclusive<u16>>>,
    reasons: Option<Vec<Reason>>,
    object: Option<(Option<String>, String)>,
}

/// One line of the stream.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Event {
    Request(Box<Request>),
    /// This many came faster than they were read.
    Missed {
        missed: u64,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub time: String,
    /// Absent if the access log leaves it out.
    pub client: Option<String>,
    pub method: String,
    pub scheme: String,
    pub host: String,
    /// Without its query if the access log leaves the target out.
    pub target: String,
    pub status: u16,
    pub reason: Option<String>,
    pub object: Option<String>,
    /// The rule's place in the object, and its path as declared.
    pub rule: Option<String>,
    pub route: Option<String>,
    pub backend: Option<String>,
    pub endpoint: Option<String>,
    pub pod: Option<String>,
    pub attempts: u8,
    pub duration_ms: f64,
    pub upstream_ms: Option<f64>,
    pub trace_id: Option<String>,
    /// Which postern saw it, when several are followed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
}

impl Filter {
    pub const NAMES: [&str; 5] = ["host", "path", "status", "reason", "object"];

    pub fn decode(query: &str) -> Self {
        let [host, path, status, reason, object] = Self::NAMES.map(|name| parameter(query, name));
        Self { host, path, status, reason, object }
    }

    pub fn encode(&self) -> String {
        let given =
            Self::NAMES.into_iter().zip([&self.host, &self.path, &self.status, &self.reason, &self.object]);
        let given = given.filter_map(|(name, value)| Some((name, value.as_ref()?)));
        form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
    }

    /// A slip must not pass for a quiet proxy.
    pub fn matcher(&self) -> Result<Matcher, String> {
        let host = self.host.as_ref().map(|host| host.trim().trim_end_matches('.').to_ascii_lowercase());
        if let Some(host) =
            host.as_ref().filter(|host| host.contains('/') || (host.contains(':') && !host.starts_with('[')))
        {
            return Err(format!("{host:?} is not a host; write a name alone, such as `shop.example.com`"));
        }
        let path = self.path.as_deref().unwrap_or_default().trim().to_owned();
        if !path.is_empty() && !path.starts_with('/') {
            return Err(format!("{path:?} is not a path; start it with `/`"));
        }
        // As the tail prints it, it starts with its kind.
        let object = self.object.as_ref().and_then(|text| text.split_whitespace().last());
        let object = object.map(|text| match text.split_once('/') {
            Some((namespace, name)) => (Some(namespace.to_owned()), name.to_owned()),
            None => (None, text.to_owned()),
        });
        Ok(Matcher {
            statuses: each(&self.status, statuses)?,
            reasons: each(&self.reason, reason)?,
            host,
            path,
            object,
        })
    }
}

impl Matcher {
    pub fn matches(
        &self,
        host: &str,
        path: &[u8],
        status: u16,
        reason: Option<Reason>,
        object: Option<&ObjectRef>,
    ) -> bool {
        let is_host = |wanted: &String| {
            wanted.strip_prefix('*').map_or(wanted == host, |parent| host.ends_with(parent))
        };
        let is_object = |(namespace, name): &(Option<String>, String)| {
            object.is_some_and(|it| {
                *it.name == **name && namespace.as_ref().is_none_or(|wanted| *it.namespace == **wanted)
            })
        };
        self.host.as_ref().is_none_or(is_host)
            && path.starts_with(self.path.as_bytes())
            && self.statuses.as_ref().is_none_or(|all| all.iter().any(|range| range.contains(&status)))
            && self.reasons.as_ref().is_none_or(|all| reason.is_some_and(|reason| all.contains(&reason)))
            && self.object.as_ref().is_none_or(is_object)
    }
}

fn each<T>(list: &Option<String>, parse: fn(&str) -> Result<T, String>) -> Result<Option<Vec<T>>, String> {
    list.as_ref()
        .map(|list| list.split(',').map(|item| parse(&item.trim().to_ascii_lowercase())).collect())
        .transpose()
}

fn statuses(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let number =
        |text: &str, digit| text.replace('x', digit).parse().ok().filter(|it| (100..=999).contains(it));
    let range = number(first, "0").zip(number(last, "9")).map(|(first, last)| first..=last);
    range
        .filter(|range| !range.is_empty())
        .ok_or_else(|| format!("{text:?} is not a status; write one such as `404`, `5xx` or `400-499`"))
}

fn reason(text: &str) -> Result<Reason, String> {
    Reason::ALL.iter().copied().find(|reason| reason.name() == text).ok_or_else(|| {
        let names = Vec::from_iter(Reason::ALL.iter().map(|reason| reason.name()));
        format!("{text:?} is not a reason; write one of {}", names.join(", "))
    })
}

pub fn render(request: &Request, text: &mut Text) {
    let Request { time, method, scheme, host, target, status, duration_ms, .. } = request;
    let style = match status {
        ..400 => Style::Good,
        400..500 => Style::Warning,
        _ => Style::Bad,
    };
    text.styled(Style::Faint, time.get(11..23).unwrap_or(time)).plain(" ");
    if let Some(replica) = &request.replica {
        text.styled(Style::Faint, format_args!("[{replica}] "));
    }
    text.styled(style, status)
        .plain(format_args!(" {method} {scheme}://{host}{target}  {duration_ms:.1} ms"));
    if let Some(millis) = &request.upstream_ms {
        text.plain(format_args!(" (backend {millis:.1})"));
    }
    if let Some(object) = &request.object {
        text.styled(
            Style::Faint,
            format_args!("  {object} {}", request.route.as_deref().unwrap_or_default()),
        );
    }
    if let Some(to) = request.pod.as_ref().or(request.endpoint.as_ref()) {
        text.plain(format_args!(" -> {to}"));
    }
    if request.attempts > 1 {
        text.styled(Style::Warning, format_args!("  {} attempts", request.attempts));
    }
    if let Some(reason) = &request.reason {
        text.styled(style, format_args!("  {reason}"));
    }
    text.end();
}
