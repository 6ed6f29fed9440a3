//! Asks a running proxy: only GET and HEAD, one at a time, at a limited rate, and only at the addresses given.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{bail, ensure};
use clap::Args;
use http::header::{ACCEPT, HOST, LOCATION, STRICT_TRANSPORT_SECURITY, USER_AGENT, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderName};
use http_body_util::Empty;
use postern_core::request::is_unusual_in_target;
use tokio::time::{MissedTickBehavior, interval};
use tools::diff::answers::{Answer, Answers, is_safe};
use tools::explain::words;
use tools::requests::{Progress, Request, Requests, Scheme};

use crate::client::Address;

/// After this many in a row, the proxy is taken for gone.
const MAX_FAILURES: usize = 5;

#[derive(Args)]
#[command(next_help_heading = "Running proxies")]
pub struct LiveFlags {
    /// The most requests a second to send to a proxy
    #[arg(long, value_name = "N", default_value = "20")]
    rate: NonZeroU32,

    /// A response header to compare, beside Location, Strict-Transport-Security and WWW-Authenticate. Repeatable
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    compare_header: Vec<HeaderName>,

    /// Start each connection with a PROXY header that gives this client's address [default without a value: 192.0.2.1]
    #[arg(long, value_name = "IP", num_args = 0..=1, default_missing_value = "192.0.2.1")]
    proxy_protocol: Option<IpAddr>,
}

/// The address to send it to, if it is safe to send and there is one for its scheme.
pub fn address_for<'a>(request: &Request, addresses: &'a [Address]) -> Option<&'a Address> {
    let address = addresses.iter().find(|address| address.is_https == (request.scheme() == Scheme::Https));
    address.filter(|_| is_safe(request))
}

impl LiveFlags {
    /// Leaves out the requests that are not `wanted`, or that have no [address](address_for).
    pub async fn ask(
        &self,
        addresses: &[Address],
        requests: &Requests,
        wanted: impl Fn(&Request) -> bool,
    ) -> anyhow::Result<Answers> {
        let mut names = [&[STRICT_TRANSPORT_SECURITY, WWW_AUTHENTICATE][..], &self.compare_header].concat();
        names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        names.dedup();
        let mut found = Answers::new(names.iter().map(ToString::to_string).collect());
        let planned = requests.sorted().into_iter().filter(|(request, _)| wanted(request));
        let planned =
            Vec::from_iter(planned.filter_map(|(it, count)| Some((it, count, address_for(it, addresses)?))));
        ensure!(
            !planned.is_empty(),
            "no request can be sent to {}: it must be a GET or a HEAD, and each proxy needs an address with its \
             scheme. Fix: set `--scheme`, or give the side both an http and an https address",
            words::list(addresses)
        );
        let mut progress = Progress::new("Asking", planned.len() as u64);
        let mut ticks = interval((Duration::from_secs(1) / self.rate.get()).max(Duration::from_micros(1)));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut failures = 0;
        for &(request, count, address) in &planned {
            ticks.tick().await;
            let answer = send(request, address, self.proxy_protocol, &names).await;
            failures = if answer.is_ok() { 0 } else { failures + 1 };
            let answer = match answer {
                Err(error) if failures == MAX_FAILURES.min(planned.len()) => {
                    bail!(
                        "{address} does not answer: {error:#}. Fix: check its address, port and scheme, and whether it needs `--proxy-protocol`"
                    )
                }
                Err(error) => Answer { error: Some(format!("{error:#}")), ..Answer::default() },
                Ok(answer) => answer,
            };
            found.answers.insert(request.clone(), Answer { count, ..answer });
            progress.advance(1);
        }
        Ok(found)
    }
}

/// The body is never read.
async fn send(
    request: &Request,
    address: &Address,
    client: Option<IpAddr>,
    names: &[HeaderName],
) -> anyhow::Result<Answer> {
    let escape =
        |byte: u8| if is_unusual_in_target(byte) { format!("%{byte:02X}") } else { char::from(byte).into() };
    let head = http::Request::builder()
        .method(request.method())
        .uri(String::from_iter(request.target().bytes().map(escape)))
        .header(HOST, request.host())
        .header(ACCEPT, "*/*")
        .header(USER_AGENT, concat!("postern-diff/", env!("CARGO_PKG_VERSION")));
    let response = address.send(head.body(Empty::new())?, client).await?;
    let chosen = names.iter().filter_map(|name| Some((name.to_string(), joined(response.headers(), name)?)));
    Ok(Answer {
        status: Some(response.status().as_u16()),
        location: joined(response.headers(), &LOCATION),
        headers: chosen.collect(),
        ..Answer::default()
    })
}

fn joined(headers: &HeaderMap, name: &HeaderName) -> Option<String> {
    let values = Vec::from_iter(headers.get_all(name).iter().map(|value| words::bytes(value.as_bytes())));
    (!values.is_empty()).then(|| values.join(", "))
}
