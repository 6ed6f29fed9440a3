//! Checks bearer tokens, and keeps the key sets that are fetched for that.
//!
//! A key set is fetched by the first request that needs it. While its server is away, the last good one holds.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, AUTHORIZATION, HOST, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method};
use parking_lot::Mutex;
use postern_core::policy::{LocalResponse, header_value};
use postern_core::spec::{BackendId, Jwt, KeySet, KeySource, Reason, Remote, RemoteHost, TokenError};
use tokio::time::Instant;

use super::exchange::Exchange;
use super::expiring::Expiring;
use super::send::{Subrequest, subrequest_target};
use super::worker::Worker;
use crate::net::body::RequestBody;
use crate::state::table::LiveRoute;
use crate::upstream::{Caller, PrivatePools};

const FRESH: Duration = Duration::from_secs(300);
/// Between two fetches, so that tokens with invented key ids cannot load the issuer.
const PAUSE: Duration = Duration::from_secs(5);
/// A key that was withdrawn must not hold for ever.
const KEPT: Duration = Duration::from_secs(24 * 3600);
const MAX_SETS: usize = 4096;
const MAX_SET_BYTES: usize = 256 << 10;

pub struct KeySets(Mutex<Expiring<(BackendId, bool, String), Arc<Fetched>>>);

#[derive(Default)]
struct Fetched {
    /// With the time at which it came.
    keys: Mutex<Option<(Arc<KeySet>, Instant)>>,
    /// Held during a fetch. It says when the last one ended.
    attempt: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

impl Default for KeySets {
    fn default() -> Self {
        Self(Mutex::new(Expiring::new(MAX_SETS)))
    }
}

pub async fn check(jwt: &Jwt, route: &LiveRoute, exchange: &mut Exchange) -> Result<(), LocalResponse> {
    let refusal = |challenge| LocalResponse {
        headers: vec![(WWW_AUTHENTICATE, HeaderValue::from_static(challenge))],
        ..Reason::Unauthenticated.into()
    };
    let token = bearer_token(&exchange.request.headers).ok_or_else(|| refusal("Bearer"))?;
    let verified = match &jwt.keys {
        KeySource::Fixed(keys) => jwt.verify(token, keys),
        KeySource::Remote(remote) => match jwt.verify(token, &*keys(remote, FRESH, route, exchange).await?) {
            Err(TokenError::UnknownKey) => jwt.verify(token, &*keys(remote, PAUSE, route, exchange).await?),
            outcome => outcome,
        },
    };
    let claims = verified.map_err(|_| refusal("Bearer error=\"invalid_token\""))?;
    let scope = exchange.request.scope_mut();
    for (claim, name) in &jwt.headers {
        scope.granted.push((name.clone(), claims.text(claim).map(|text| header_value(text.as_bytes()))));
    }
    for (claim, name) in &jwt.variables {
        scope.set(name, claims.text(claim).unwrap_or_default().into_bytes());
    }
    Ok(())
}

/// With two, the backend might read the one that we did not check.
fn bearer_token(headers: &HeaderMap) -> Option<&[u8]> {
    let [only] = Vec::from_iter(headers.get_all(AUTHORIZATION))[..] else { return None };
    let (scheme, token) = only.as_bytes().split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}

/// They are fetched again if they are older than `age`.
async fn keys(
    remote: &Remote,
    age: Duration,
    route: &LiveRoute,
    exchange: &Exchange,
) -> Result<Arc<KeySet>, Reason> {
    let (backend, now) = (remote.backend().ok_or(Reason::AuthFailed)?, Instant::now());
    let key = (backend.backend.clone(), remote.is_https, remote.target.to_string());
    let fetched = {
        let mut sets = exchange.connection.worker.shared.access.key_sets.0.lock();
        let fetched = sets.get(&key, now).map(|(_, fetched)| fetched.clone()).unwrap_or_default();
        sets.insert(key, now + KEPT, fetched.clone(), now);
        fetched
    };
    let within =
        |age| fetched.keys.lock().clone().filter(|(_, came)| came.elapsed() < age).map(|(keys, _)| keys);
    if let Some(keys) = within(age) {
        return Ok(keys);
    }
    let mut attempt = match (fetched.attempt.clone().try_lock_owned(), within(KEPT)) {
        (Ok(attempt), _) => attempt,
        // One request waits for a routine fetch, and the others go on.
        (Err(_), Some(keys)) if age == FRESH => return Ok(keys),
        (Err(_), _) => fetched.attempt.clone().lock_owned().await,
    };
    if attempt.is_none_or(|ended| ended.elapsed() >= PAUSE) {
        let (subrequest, fetched) = (subrequest(remote, route, exchange), fetched.clone());
        let (worker, address) = (exchange.connection.worker.clone(), exchange.request.client.address);
        let (object, service) = (route.spec.origin.object.clone(), backend.backend.service.clone());
        // It outlives the request, or a client that keeps leaving could start one fetch after another.
        let fetching = tokio::task::spawn_local(async move {
            match async { fetch(subrequest?, &worker, address).await }.await {
                Ok(keys) => *fetched.keys.lock() = Some((Arc::new(keys), Instant::now())),
                Err(cause) => {
                    tracing::warn!(route = %object, "cannot fetch the JWKS from {service}: {cause}")
                }
            }
            *attempt = Some(Instant::now());
        });
        fetching.await.map_err(|_| Reason::AuthFailed)?;
    }
    within(KEPT).ok_or(Reason::AuthFailed)
}

fn subrequest(remote: &Remote, route: &LiveRoute, exchange: &Exchange) -> Result<Subrequest, Reason> {
    let RemoteHost::Named { name, target: service } = &remote.host else { return Err(Reason::NoService) };
    Ok(Subrequest {
        backend: route.helper(service)?.clone(),
        transport: service.transport.clone(),
        method: Method::GET,
        target: subrequest_target(&remote.target, &exchange.variables())?,
        headers: HeaderMap::from_iter([
            (HOST, name.clone()),
            (ACCEPT, HeaderValue::from_static("application/json")),
        ]),
    })
}

async fn fetch(
    subrequest: Subrequest,
    worker: &Worker,
    address: IpAddr,
) -> Result<KeySet, Box<dyn std::error::Error>> {
    let caller = Caller { address, private: &PrivatePools::default() };
    match subrequest.fetch(worker, caller, RequestBody::empty(), MAX_SET_BYTES).await? {
        (head, body) if head.status.is_success() => Ok(KeySet::parse(&body)?),
        (head, _) => Err(format!("it answered {}", head.status).into()),
    }
}
