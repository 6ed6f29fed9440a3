//! Authorities whose certificates are refused, whoever holds them. It depends on the time, so no compile looks.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use k8s_openapi::jiff::Timestamp;
use postern_core::spec::{ChainError, ChainOwner, Demand, Host, HostChange, Hosts, Route, TrustRoots};

use super::blame;
use crate::{Code, Diagnostic};

/// The hosts whose routes may verify certificates, so that a new table need not be searched whole.
#[derive(Default)]
pub struct VerifyingHosts {
    all: Hosts,
    verifying: Hosts,
}

impl VerifyingHosts {
    pub fn update(&mut self, hosts: &Hosts) -> &Hosts {
        for HostChange { old, new } in HostChange::all(hosts, &self.all) {
            let did_verify = old.is_some_and(|old| self.verifying.remove(&old.pattern).is_some());
            let verifies = |new: &&Arc<Host>| {
                did_verify
                    || new.routes_not_in(old.map(Arc::as_ref)).any(|route| roots_of(route).next().is_some())
            };
            self.verifying.extend(new.filter(verifies).cloned());
        }
        self.all = hosts.clone();
        &self.verifying
    }
}

/// `now` is in seconds since the Unix epoch.
pub fn unusable_authorities(hosts: &Hosts, now: i64) -> Vec<Diagnostic> {
    let (mut judged, mut named, mut found) = (HashMap::default(), HashSet::default(), Vec::new());
    for route in hosts.iter().flat_map(|host| &host.routes) {
        for (roots, owner) in roots_of(route) {
            let key = (Arc::as_ptr(roots), owner == ChainOwner::Client);
            if let Some(diagnostic) = judged.entry(key).or_insert_with(|| judge(roots, owner, now))
                && named.insert((&route.origin.object, key))
            {
                found.push(Diagnostic { field: None, ..blame(&route.origin, diagnostic.clone()) });
            }
        }
    }
    found
}

fn roots_of(route: &Route) -> impl Iterator<Item = (&Arc<TrustRoots>, ChainOwner)> {
    let asked = route.policies.routing.client_auth.iter().filter(|auth| auth.demand != Demand::Unchecked);
    let of_backends =
        route.targets().iter().filter_map(|target| target.transport.tls.as_ref()?.roots.as_ref());
    asked
        .map(|auth| (&auth.roots, ChainOwner::Client))
        .chain(of_backends.map(|roots| (roots, ChainOwner::Backend)))
}

fn judge(roots: &TrustRoots, owner: ChainOwner, now: i64) -> Option<Diagnostic> {
    let errors = Vec::from_iter(roots.errors(owner, now));
    let time = |seconds| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
    let (flaw, fix) = match *errors.iter().flatten().next()? {
        ChainError::NoRoot => (
            "an intermediate authority without its root".to_owned(),
            "add the rest of its chain to `ca.crt`, up to the self-signed root",
        ),
        ChainError::RootExpired(end) => {
            (format!("a root that expired at {}", time(end)), "replace that root in `ca.crt`")
        }
        ChainError::NoRevocationList => (
            "an authority that has signed none of its revocation lists".to_owned(),
            "put a list from each authority, the root included, in `ca.crl`",
        ),
        ChainError::RevocationListExpired(end) => {
            (format!("a revocation list that expired at {}", time(end)), "store a current list as `ca.crl`")
        }
        ChainError::Revoked => ("a revoked intermediate authority".to_owned(), "replace it in `ca.crt`"),
    };
    let (annotation, peer) = match owner {
        ChainOwner::Client => ("auth-tls-secret", "client"),
        ChainOwner::Backend => ("proxy-ssl-secret", "backend"),
    };
    let (code, refused) = match errors.iter().all(Option::is_some) {
        true => (Code::UnusableAuthorities, format!("every {peer}'s certificate is refused")),
        false => (Code::UnusableAuthority, "the certificates under that authority are refused".to_owned()),
    };
    Some(Diagnostic::new(
        code,
        format!("the Secret of its host's `{annotation}` holds {flaw}, so {refused}"),
        fix,
    ))
}
