//! ingress-nginx's annotations on Gateway API's resources, where they have no effect. One that restricts access
//! closes what it was meant to protect.

use super::error::ConditionError;
use crate::annotations::{self, Settings};
use crate::objects::gateway::Resource;
use crate::{Code, Field};

/// The error of the first annotation that restricts access.
pub(super) fn access_rule(resource: &Resource) -> Option<ConditionError> {
    let (key, _) = resource.metadata.annotations.iter().find(|(key, value)| restricts_access(key, value))?;
    let cause = format!(
        "this annotation restricts access on an Ingress, and cannot on {}, so its routes return 503",
        resource.reference()
    );
    let fix = "keep the host on an Ingress, or protect it in another way and remove the annotation";
    Some(
        ConditionError::new("UnsupportedValue", Code::RouteClosed, cause, fix)
            .of(resource, Field::Annotation(key.clone())),
    )
}

/// One warning for all the others.
pub(super) fn ignored(resource: &Resource) -> Option<ConditionError> {
    let (key, _) = resource.metadata.annotations.iter().find(|(key, value)| !restricts_access(key, value))?;
    let cause = "ingress-nginx's annotations have no effect on Gateway API's resources";
    let fix = "use the fields that `postern convert` writes for them, and remove the annotations";
    Some(
        ConditionError::new("UnsupportedValue", Code::IgnoredField, cause, fix)
            .of(resource, Field::Annotation(key.clone())),
    )
}

/// A snippet is never read here, so it counts.
fn restricts_access(key: &str, value: &str) -> bool {
    let mut settings = Settings::default();
    settings.snippets.are_forbidden = true;
    let (settings, _) = annotations::parse(&[(key, value)].into_iter().collect(), None, settings, false);
    settings.restricts_access() || settings.access.has_limits() || settings.backends.verify
}
