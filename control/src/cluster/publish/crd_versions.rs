//! Finds which releases of Gateway API's CRDs are installed, for a GatewayClass's `SupportedVersion` condition.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use compiler::diagnostic::quoted;
use compiler::objects::Kind;
use compiler::objects::gateway::GROUP;
use http::StatusCode;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::sleep;

use super::view::View;
use crate::cluster::api::{Api, ApiError, METADATA};

const SUPPORTED: &str = "v1.6";
/// RBAC can confine a get to these CRDs, but not one watch of them all.
const INTERVAL: Duration = Duration::from_secs(300);

#[derive(Clone, PartialEq)]
pub(super) enum Versions {
    NotYetRead,
    /// As under a role that does not allow it.
    Unreadable,
    /// A CRD without the annotation has an empty one.
    Installed {
        versions: BTreeSet<String>,
        has_experimental_routes: bool,
    },
}

impl Versions {
    /// Those whose fields only the experimental channel's CRDs have.
    pub fn features(&self) -> &'static [&'static str] {
        match self {
            Self::Installed { has_experimental_routes: true, .. } => {
                &["HTTPRouteRetry", "HTTPRouteRetryBackendTimeout", "HTTPRouteRetryConnectionError"]
            }
            _ => &[],
        }
    }

    pub fn condition(&self, generation: Option<i32>) -> Option<Value> {
        let Self::Installed { versions, .. } = self else { return None };
        let is_supported =
            |version: &String| version.strip_prefix(SUPPORTED).is_some_and(|rest| rest.starts_with('.'));
        let (status, reason, message) = if versions.iter().all(is_supported) {
            ("True", "SupportedVersion", String::new())
        } else {
            let found = Vec::from_iter(versions.iter().map(|version| quoted(version))).join(", ");
            let message = format!(
                "the CRDs have the bundle versions {found}, and only {SUPPORTED} is tested. The class is still \
                 served. Fix: install Gateway API {SUPPORTED}"
            );
            ("False", "UnsupportedVersion", message)
        };
        Some(json!({
            "type": "SupportedVersion",
            "status": status,
            "reason": reason,
            "message": message,
            "observedGeneration": generation.unwrap_or(0),
        }))
    }
}

/// It reads nothing until a class is managed.
pub(super) async fn follow(api: &Api, mut views: watch::Receiver<Arc<View>>, found: watch::Sender<Versions>) {
    let has_class = |view: &Arc<View>| {
        view.resources.iter().any(|seen| seen.resource.kind == Kind::GatewayClass && seen.status.is_some())
    };
    while views.wait_for(has_class).await.is_ok() {
        match read(api).await {
            Ok(versions) => drop(found.send_replace(versions)),
            Err(error) if *found.borrow() == Versions::NotYetRead => {
                tracing::info!(
                    "cannot read Gateway API's CRDs, so no class says whether their version is supported: {error}"
                );
                found.send_replace(Versions::Unreadable);
            }
            Err(error) => tracing::debug!("cannot read Gateway API's CRDs: {error}"),
        }
        sleep(INTERVAL).await;
    }
}

async fn read(api: &Api) -> Result<Versions, ApiError> {
    let (mut versions, mut has_experimental_routes) = (BTreeSet::new(), false);
    for kind in Kind::ALL.into_iter().filter(|kind| kind.group() == GROUP) {
        let target =
            format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}.{GROUP}", kind.plural());
        let definition: Value = match api.get(&target, METADATA).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => continue,
            body => serde_json::from_slice(&body?).map_err(|_| ApiError::Malformed)?,
        };
        let version = &definition["metadata"]["annotations"][format!("{GROUP}/bundle-version")];
        versions.insert(version.as_str().unwrap_or_default().to_owned());
        has_experimental_routes |= kind == Kind::HttpRoute
            && definition["metadata"]["annotations"][format!("{GROUP}/channel")] == "experimental";
    }
    Ok(Versions::Installed { versions, has_experimental_routes })
}
