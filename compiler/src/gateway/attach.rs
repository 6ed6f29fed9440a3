//! Which listeners a route attaches to, and for which host names.

use postern_core::spec::{HostPattern, Name};

use super::error::ConditionError;
use super::listeners::Listener;
use super::parents::Parent;
use crate::ingress;
use crate::objects::Kind;
use crate::objects::gateway::{Namespaces, Reference, Resource};
use crate::store::lookups::Reader;
use crate::{Code, NamespacedName};

/// The listeners of `parent` that take the route, by position, each with the names that the two have in common.
/// `hostnames` is `None` when the route lists none.
pub(super) fn listeners(
    route: &Resource,
    hostnames: Option<&[HostPattern]>,
    reference: &Reference,
    parent: &Parent,
    reader: &mut Reader,
) -> Result<Vec<(usize, Vec<HostPattern>)>, ConditionError> {
    let refuse = |reason, error: &str, fix: &str| {
        let cause = format!("{} has no listener {error}", parent.resource.reference());
        Err(ConditionError::new(reason, Code::RouteNotAttached, cause, fix))
    };
    let mut candidates: Vec<(usize, &Listener)> = parent.listeners.iter().enumerate().collect();
    candidates.retain(|(_, listener)| {
        reference.section_name.as_ref().is_none_or(|name| *name == listener.name)
            && reference.port.is_none_or(|port| port == i32::from(listener.port))
    });
    if candidates.is_empty() {
        return refuse(
            "NoMatchingParent",
            "of that name and port",
            "correct `sectionName` and `port`, and see the parent's status",
        );
    }
    let namespace = NamespacedName::new("", route.metadata.namespace.clone());
    let selects = |(_, listener): &(usize, &Listener)| {
        listener.kinds.contains(&route.kind) && listener.namespaces.from.as_deref() == Some("Selector")
    };
    let lacked = candidates.iter().any(selects) && reader.namespace(&route.metadata.namespace).is_none();
    candidates.retain(|(_, listener)| {
        listener.kinds.contains(&route.kind)
            && admits(&listener.namespaces, "Same", &parent.resource, route, reader)
    });
    if candidates.is_empty() {
        let error = format!(
            "that takes this {} from the namespace `{}`",
            route.kind.name(),
            route.metadata.namespace
        );
        return refuse(
            "NotAllowedByListeners",
            &error,
            "check the listener's protocol, and widen its `allowedRoutes`",
        )
        .map_err(|error| error.lacking(lacked.then(|| namespace.of_kind(Kind::Namespace.name()))));
    }
    let shared = candidates.into_iter().map(|(position, listener)| {
        let names = hostnames.unwrap_or(&[HostPattern::Any]).iter();
        let mut names: Vec<_> =
            names.filter_map(|name| intersection(name, &listener.hostname)).cloned().collect();
        names.sort();
        names.dedup();
        (position, names)
    });
    match Vec::from_iter(shared.filter(|(_, names)| !names.is_empty())) {
        none if none.is_empty() => refuse(
            "NoMatchingListenerHostname",
            "for any of the route's `hostnames`",
            "use a name that the listener's `hostname` covers",
        ),
        found => Ok(found),
    }
}

/// Whether `owner` takes `guest` by its namespace. `usual` is the default for `from`.
pub(super) fn admits(
    namespaces: &Namespaces,
    usual: &str,
    owner: &Resource,
    guest: &Resource,
    reader: &mut Reader,
) -> bool {
    let name = &guest.metadata.namespace;
    namespaces.admit(name, usual, &owner.metadata.namespace, || reader.namespace(name).map(|it| &**it))
}

/// Here a star stands for any number of labels.
pub(crate) fn host_pattern(name: &Name) -> Option<HostPattern> {
    ingress::host_pattern(name).map(|pattern| match pattern {
        HostPattern::OneLabel(parent) => HostPattern::Suffix(parent),
        exact => exact,
    })
}

/// The narrower of the two, if the other covers it.
pub(crate) fn intersection<'a>(a: &'a HostPattern, b: &'a HostPattern) -> Option<&'a HostPattern> {
    let covers = |wide: &HostPattern, narrow: &HostPattern| match (wide, narrow) {
        (HostPattern::Any, _) => true,
        (HostPattern::Suffix(parent), HostPattern::Exact(name) | HostPattern::Suffix(name))
            if name != parent =>
        {
            name.strip_suffix(&**parent).is_some_and(|labels| labels.ends_with('.'))
        }
        _ => wide == narrow,
    };
    if covers(a, b) { Some(b) } else { covers(b, a).then_some(a) }
}
