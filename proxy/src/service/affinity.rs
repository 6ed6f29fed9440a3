//! Cookie affinity, in ingress-nginx's format: `key|backend`. Its persistent sessions keep their pods.
//!
//! A session with a lifetime also says when it began.

use std::fmt::Write;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use http::header::{SET_COOKIE, USER_AGENT};
use http::{HeaderName, HeaderValue};
use md5::{Digest, Md5};
use postern_core::policy::{Variables, header_value};
use postern_core::request::Request;
use postern_core::spec::{Affinity, Anchor, BackendId, Balance, Case, Pattern, WeightedBackend};

use crate::upstream::{Backend, Choice};

/// Browsers that refuse a cookie with `SameSite=None`, or read it as `Strict`.
static OLD_BROWSERS: LazyLock<Pattern> = LazyLock::new(|| {
    let agents = r"Chrome/[4-6][0-9]\.|(iPhone|iPad; CPU) OS 12|Intel Mac OS X 10_14.*Version/.*Safari";
    Pattern::new(agents, Anchor::Anywhere, Case::Sensitive).expect("the pattern is valid")
});

pub struct Session {
    affinity: Arc<Affinity>,
    backend: Arc<Backend>,
    key: Vec<u8>,
    /// Where the key leads.
    endpoint: Option<SocketAddr>,
    is_new: bool,
}

/// Whether the request has a cookie that this target issued.
pub fn is_named(target: &WeightedBackend, variables: &Variables<'_>) -> bool {
    let Balance::Cookie(affinity) = &target.balance else { return false };
    presented(affinity, variables).is_some_and(|(_, named)| named == backend_key(&target.backend).as_bytes())
}

/// The key and the backend's name, unless the session has ended.
fn presented<'a>(affinity: &Affinity, variables: &Variables<'a>) -> Option<(&'a [u8], &'a [u8])> {
    let value = match affinity.is_header {
        true => variables.request.client_headers().get(&*affinity.name)?.as_bytes(),
        false => variables.cookie(&affinity.name)?,
    };
    let mut parts = value.split(|byte| *byte == b'|');
    let (key, backend) = (parts.next()?, parts.next().unwrap_or_default());
    if let Some(lifetime) = affinity.lifetime {
        let began = Duration::from_millis(str::from_utf8(parts.next()?).ok()?.parse().ok()?);
        (unix_time().saturating_sub(began) < lifetime).then_some(())?;
    }
    Some((key, backend))
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Session {
    pub fn find(affinity: &Arc<Affinity>, backend: &Arc<Backend>, variables: &Variables<'_>) -> Self {
        let presented = presented(affinity, variables).map(|(key, _)| key).filter(|key| !key.is_empty());
        let key = presented.map_or_else(random_key, <[u8]>::to_vec);
        let members = backend.members();
        let endpoint = if affinity.persistent {
            members.named(&key, |address| endpoint_key(&backend.id, address))
        } else {
            members.owner(&key)
        };
        let endpoint = endpoint.map(|endpoint| endpoint.address);
        Self {
            affinity: affinity.clone(),
            backend: backend.clone(),
            key,
            endpoint,
            is_new: presented.is_none(),
        }
    }

    pub fn choice(&self) -> Choice {
        let may_move = self.is_new || self.affinity.change_on_failure;
        self.endpoint.map_or(Choice::Adaptive, |address| Choice::Pinned { address, may_move })
    }

    /// The response header that gives the client its session, unless its own leads to the endpoint that was `used`.
    pub fn header(self, used: SocketAddr, request: &Request) -> Option<(HeaderName, HeaderValue)> {
        let key = match self.endpoint == Some(used) {
            true if !self.is_new => return None,
            _ if self.affinity.persistent => endpoint_key(&self.backend.id, used).into_bytes(),
            true => self.key.clone(),
            false => {
                let members = self.backend.members();
                let leads_there =
                    |key: &Vec<u8>| members.owner(key).is_some_and(|owner| owner.address == used);
                std::iter::repeat_with(random_key)
                    .take(16 * members.endpoints.len().min(256))
                    .find(leads_there)?
            }
        };
        let Affinity { name, path, domain, expires, max_age, same_site, .. } = &*self.affinity;
        let began =
            self.affinity.lifetime.map(|_| format!("|{}", unix_time().as_millis())).unwrap_or_default();
        let value = format!("{}|{}{began}", key.escape_ascii(), backend_key(&self.backend.id));
        if self.affinity.is_header {
            return Some((name.parse().ok()?, header_value(value.as_bytes())));
        }
        let mut cookie = format!("{name}={value}");
        let mut add = |attribute: std::fmt::Arguments<'_>| write!(cookie, "; {attribute}").ok();
        // The date formatter stops at the year 9999.
        let expires =
            expires.map(|after| SystemTime::now() + after.min(Duration::from_secs(u32::MAX.into())));
        expires.map(|time| add(format_args!("Expires={}", httpdate::fmt_http_date(time))));
        max_age.map(|age| add(format_args!("Max-Age={}", age.as_secs())));
        domain.as_ref().map(|domain| add(format_args!("Domain={domain}")));
        add(format_args!("Path={path}"));
        (self.affinity.always_secure || request.client.secure).then(|| add(format_args!("Secure")));
        add(format_args!("HttpOnly"));
        let agent = request.headers.get(USER_AGENT).map_or(&[][..], HeaderValue::as_bytes);
        let is_spared = |value: &str| {
            value == "None" && self.affinity.spare_old_browsers && OLD_BROWSERS.is_match(agent) == Ok(true)
        };
        same_site
            .as_ref()
            .filter(|value| !is_spared(value))
            .map(|value| add(format_args!("SameSite={value}")));
        Some((SET_COOKIE, header_value(cookie.as_bytes())))
    }
}

fn backend_key(backend: &BackendId) -> String {
    let name = backend.dashed();
    md5(&(md5(&name) + &name))
}

fn endpoint_key(backend: &BackendId, address: SocketAddr) -> String {
    md5(&format!("{}{address}", backend.dashed()))
}

fn random_key() -> Vec<u8> {
    format!("{:016x}", fastrand::u64(..)).into_bytes()
}

fn md5(text: &str) -> String {
    format!("{:x}", Md5::digest(text))
}
