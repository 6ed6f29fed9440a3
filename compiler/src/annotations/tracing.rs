//! OpenTelemetry spans.

use super::{Group, set, tuning};
use crate::values::{boolean, template};

pub(super) const GROUP: Group = Group {
    title: "Tracing",
    introduction: "These need [a collector](tracing.md). Each overrides the ConfigMap's key of the same name.",
    annotations: &[
        tuning("enable-opentelemetry", "true", set!(tracing.is_on = boolean))
            .doc("Whether the Ingress's requests get spans."),
        tuning("opentelemetry-trust-incoming-span", "false", set!(tracing.trusts_parent = boolean))
            .doc("With `false`, a client's `traceparent` is ignored, and each request starts a trace."),
        tuning("opentelemetry-operation-name", "checkout", set!(tracing.operation = template, with variables))
            .doc("The name of the request's span, with variables. By default it is the method and the rule's path."),
    ],
};
