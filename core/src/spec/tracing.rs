//! Which requests get spans, and where those go.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;

use super::{BackendTls, Name, Template};

#[derive(Clone, Debug, PartialEq)]
pub struct Tracing {
    pub collector: Collector,
    pub service_name: Name,
    /// The resource's other attributes.
    pub resource: Vec<(Name, Name)>,
    pub sampler: Sampler,
    /// For a route that does not say.
    pub defaults: RouteTracing,
    /// Spans beyond this many are dropped while they wait.
    pub queue_size: usize,
    pub batch_size: usize,
    /// The longest that a span waits for its batch to fill.
    pub delay: Duration,
}

impl Eq for Tracing {}

/// An OTLP receiver.
#[derive(Clone, PartialEq)]
pub struct Collector {
    pub host: Name,
    pub port: u16,
    /// Where to post over HTTP. Without one, it is called over gRPC.
    pub path: Option<Name>,
    pub tls: Option<Arc<BackendTls>>,
    pub headers: HeaderMap,
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampler {
    /// From 0 to 1.
    pub ratio: f64,
    /// A caller's decision holds, and the ratio is only for requests that start a trace.
    pub follows_parent: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RouteTracing {
    pub is_on: Option<bool>,
    /// With `false`, every request starts a new trace.
    pub trusts_parent: Option<bool>,
    /// The name of the request's span.
    pub operation: Option<Template>,
}

impl Tracing {
    /// With OpenTelemetry's defaults.
    pub fn new(collector: Collector, service_name: Name) -> Self {
        Self {
            collector,
            service_name,
            resource: Vec::new(),
            sampler: Sampler { ratio: 1.0, follows_parent: true },
            defaults: RouteTracing::default(),
            queue_size: 2048,
            batch_size: 512,
            delay: Duration::from_secs(5),
        }
    }
}

impl Collector {
    pub const GRPC_PORT: u16 = 4317;

    pub fn grpc(host: Name, port: u16) -> Self {
        Self {
            host,
            port,
            path: None,
            tls: None,
            headers: HeaderMap::new(),
            timeout: Duration::from_secs(10),
        }
    }
}

impl Sampler {
    /// The ratio goes by the trace's random bits, so that replicas decide alike.
    pub fn samples(self, trace_id: u128, parent_is_sampled: Option<bool>) -> bool {
        const RANDOM: u64 = 1 << 56;
        let by_ratio =
            || ((trace_id as u64 % RANDOM) as f64) < self.ratio * RANDOM as f64 || self.ratio >= 1.0;
        parent_is_sampled.filter(|_| self.follows_parent).unwrap_or_else(by_ratio)
    }
}

/// Without the headers, which may hold a credential.
impl fmt::Debug for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
