//! ingress-nginx's keys for OpenTelemetry, over what the `OTEL_*` variables say.

use std::num::{NonZeroU16, NonZeroUsize};
use std::time::Duration;

use postern_core::spec::{Collector, Name, RouteTracing, Tracing};

use crate::values::{Parsed, not_one_of};

const NGINX_RATIO: f64 = 0.01;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TracingKeys {
    pub host: Option<Name>,
    pub port: Option<NonZeroU16>,
    pub service_name: Option<Name>,
    pub sampler: Option<SamplerName>,
    pub ratio: Option<f64>,
    pub follows_parent: Option<bool>,
    pub queue_size: Option<NonZeroUsize>,
    pub batch_size: Option<NonZeroUsize>,
    pub delay_millis: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SamplerName {
    AlwaysOn,
    AlwaysOff,
    Ratio,
}

pub const SAMPLERS: &[(&str, SamplerName)] = &[
    ("AlwaysOn", SamplerName::AlwaysOn),
    ("AlwaysOff", SamplerName::AlwaysOff),
    ("TraceIdRatioBased", SamplerName::Ratio),
];

impl TracingKeys {
    /// Nothing without a collector. With the ConfigMap's own, tracing is off until it is asked for, as in ingress-nginx.
    pub(crate) fn over(&self, environment: Option<&Tracing>, defaults: &RouteTracing) -> Option<Tracing> {
        let mut tracing = match &self.host {
            Some(host) => {
                let collector =
                    Collector::grpc(host.clone(), self.port.map_or(Collector::GRPC_PORT, NonZeroU16::get));
                let resource = environment.map(|it| it.resource.clone()).unwrap_or_default();
                Tracing { resource, ..Tracing::new(collector, "nginx".into()) }
            }
            None => environment?.clone(),
        };
        tracing.defaults =
            RouteTracing { is_on: defaults.is_on.or(Some(self.host.is_none())), ..defaults.clone() };
        tracing.service_name = self.service_name.clone().unwrap_or(tracing.service_name);
        tracing.sampler.ratio = match self.sampler {
            None => tracing.sampler.ratio,
            Some(SamplerName::AlwaysOn) => 1.0,
            Some(SamplerName::AlwaysOff) => 0.0,
            Some(SamplerName::Ratio) => self.ratio.unwrap_or(NGINX_RATIO),
        };
        tracing.sampler.follows_parent = self.follows_parent.unwrap_or(tracing.sampler.follows_parent);
        tracing.queue_size = self.queue_size.map_or(tracing.queue_size, NonZeroUsize::get);
        tracing.batch_size = self.batch_size.map_or(tracing.batch_size, NonZeroUsize::get);
        tracing.delay =
            self.delay_millis.map_or(tracing.delay, |millis| Duration::from_millis(millis.into()));
        Some(tracing)
    }
}

pub fn ratio(value: &str) -> Parsed<f64> {
    let ratio = value.trim().parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
    ratio.ok_or_else(|| not_one_of(value, "a number from 0 to 1"))
}
