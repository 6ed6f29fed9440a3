//! Finds the node that we run on, and its zone.

use std::time::Duration;

use compiler::Options;
use http::StatusCode;
use postern_core::spec::Name;
use serde_json::Value;

use super::api::{Api, ApiError, JSON};
use super::publish::Election;

const LABEL: &str = "topology.kubernetes.io/zone";

/// Fills in what `options` lacks. It waits for an API server that is away. Without a zone, traffic goes to every endpoint.
pub(crate) async fn find(api: &Api, own: &Election, options: &mut Options) {
    let cause = loop {
        match look_up(api, own, options).await {
            Ok(()) => break format!("its node has no label `{LABEL}`"),
            Err(error) if error.is(StatusCode::FORBIDDEN) || error.is(StatusCode::NOT_FOUND) => {
                break error.to_string();
            }
            Err(error) => tracing::warn!("cannot find our zone yet: {error}"),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    match &options.zone {
        Some(zone) => tracing::info!(%zone, "preferring the endpoints that are hinted for our zone"),
        None if options.follows_all_hints => tracing::warn!(
            "cannot find the zone of the Pod {}, so all endpoints are used: {cause}. Fix: allow `get` on our Pod and on \
             nodes, or pass `--zone`",
            own.pod_name
        ),
        // Most clusters have no Service that asks for it.
        None => tracing::debug!("cannot find our zone: {cause}"),
    }
}

async fn look_up(api: &Api, own: &Election, options: &mut Options) -> Result<(), ApiError> {
    let get = async |target: String| {
        serde_json::from_slice::<Value>(&api.get(&target, JSON).await?).map_err(|_| ApiError::Malformed)
    };
    let namespace = own.namespace.as_deref().unwrap_or(api.default_namespace());
    let pod = get(format!("/api/v1/namespaces/{namespace}/pods/{}", own.pod_name)).await?;
    options.node = pod["spec"]["nodeName"].as_str().map(Name::from);
    if let (Some(node), None) = (&options.node, &options.zone) {
        options.zone =
            get(format!("/api/v1/nodes/{node}")).await?["metadata"]["labels"][LABEL].as_str().map(Name::from);
    }
    Ok(())
}
