//! Connects to the endpoints that someone is looking at, so that an idle one's health is not stale.
//!
//! A check sends nothing, and has no say in where requests go.

use std::sync::Arc;
use std::time::Duration;

use postern_core::spec::{Reason, Transport, Via};

use super::{Backend, Endpoint, Pool, dns};

const TIMEOUT: Duration = Duration::from_secs(1);

/// The backend's endpoints that have not been heard from lately, once any name is resolved.
pub async fn due(backend: &Arc<Backend>) -> Vec<Arc<Endpoint>> {
    dns::refresh(backend).await;
    let members = backend.members();
    members.endpoints.iter().filter(|it| backend.id.via != Via::Udp && it.needs_check()).cloned().collect()
}

pub async fn check(pool: &Pool, backend: &Backend, endpoint: &Arc<Endpoint>) {
    let endpoint_pool = pool.endpoint_pool(endpoint, &Transport::default());
    match pool.dial(&endpoint_pool, endpoint.address, &backend.holders(0), TIMEOUT).await {
        // Our own shortage says nothing of the endpoint.
        Err(Reason::Overloaded) => {}
        outcome => endpoint.checked(outcome.err()),
    }
}
