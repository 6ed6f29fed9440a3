//! Finds the zone that we run in, from the label of our Pod's node.

use std::time::Duration;

use http::StatusCode;
use postern_core::spec::Name;
use serde_json::Value;

use super::api::{Api, ApiError, JSON};
use super::publish::Election;

const LABEL: &str = "topology.kubernetes.io/zone";

/// It waits for an API server that is away. Without a zone, traffic goes to every endpoint.
pub(crate) async fn find(api: &Api, own: &Election) -> Option<Name> {
    let cause = loop {
        match look_up(api, own).await {
            Ok(Some(zone)) => {
                tracing::info!(%zone, "preferring the endpoints that are hinted for our zone");
                return Some(zone);
            }
            Ok(None) => break format!("its node has no label `{LABEL}`"),
            Err(error) if error.is(StatusCode::FORBIDDEN) || error.is(StatusCode::NOT_FOUND) => {
                break error.to_string();
            }
            Err(error) => tracing::warn!("cannot find our zone yet: {error}"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    tracing::warn!(
        "cannot find the zone of the Pod {}, so all endpoints are used: {cause}. Fix: allow `get` on our Pod and on \
         nodes, or pass `--zone`",
        own.pod_name
    );
    None
}

async fn look_up(api: &Api, own: &Election) -> Result<Option<Name>, ApiError> {
    let get = async |target: String| {
        serde_json::from_slice::<Value>(&api.get(&target, JSON).await?).map_err(|_| ApiError::Malformed)
    };
    let namespace = own.namespace.as_deref().unwrap_or(api.default_namespace());
    let pod = get(format!("/api/v1/namespaces/{namespace}/pods/{}", own.pod_name)).await?;
    let Some(node) = pod["spec"]["nodeName"].as_str() else { return Ok(None) };
    Ok(get(format!("/api/v1/nodes/{node}")).await?["metadata"]["labels"][LABEL].as_str().map(Name::from))
}
