//! Tells the backend about the client.

use http::header::{AUTHORIZATION, HOST};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Variables, basic_credentials, header_value};
use crate::request::names::{
    X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PORT, claims_address, claims_certificate, claims_identity,
    is_vouched_for, reads_as,
};
use crate::request::{Added, AddedSet, Peer, Request, join, remove_where};
use crate::spec::{AccessPolicies, Forwarding, HeaderEdit, Reason, Route, RoutingPolicies};

const X_ORIGINAL_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-original-forwarded-for");
const X_ORIGINAL_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-original-forwarded-host");
/// A backend may trust it because ingress-nginx wrote it.
pub const X_FORWARDED_FOR_PROXY_PROTOCOL: HeaderName =
    HeaderName::from_static("x-forwarded-for-proxy-protocol");

/// Turns the request's headers, with its added ones, into those that the backend gets. `target` is the chosen one's
/// position.
pub fn prepare_headers(route: &Route, target: usize, request: &mut Request) -> Result<(), Reason> {
    let policies = &*route.policies;
    let variables = Variables { target, ..Variables::new(request, Some(route)) };
    let edits = variables.evaluate(&policies.upstream.request_edits)?;
    // Settled while the incoming one is still there.
    variables.request_id();
    let has_auth = policies
        .access
        .layers()
        .any(|layer| layer.basic_auth.is_some() || layer.jwt.is_some() || layer.external_auth.is_some());
    let edits_headers = has_auth
        || policies.upstream.request_headers.is_some()
        || !policies.upstream.request_edits.is_empty();
    if policies.upstream.error_pages.is_some()
        || !policies.upstream.error_redirects.is_empty()
        || (policies.upstream.follow_internal_redirects && edits_headers)
        || (policies.routing.cors.is_some() && policies.upstream.request_headers.is_some())
        || (policies.response.substitutions.iter().flat_map(|it| &it.rules))
            .any(|(from, to)| from.reads_client_headers() || to.reads_client_headers())
        || policies.response.response_edits.iter().any(HeaderEdit::reads_client_headers)
    {
        request.keep_client_headers();
    }
    if has_auth {
        if policies.access.has_basic_auth() {
            request.scope_mut().user = basic_credentials(&request.headers).map(|(user, _)| user);
        }
        remove_secrets_and_claims(&policies.access, &mut request.headers);
    }
    describe_client(policies.upstream.forwarding, request);
    describe_certificate(&policies.routing, &request.peer, &mut request.headers);

    let own_rules = route.filters_of(target).and_then(|filters| filters.request_headers.as_ref());
    // The variables of a header rewrite read the headers that the backend got.
    if !edits_headers && own_rules.is_none() && policies.response.header_rewrites.is_empty() {
        return Ok(());
    }
    request.merge_added_headers();
    if has_auth {
        let granted = std::mem::take(&mut request.scope_mut().granted);
        remove_where(&mut request.headers, |name| granted.iter().any(|(known, _)| reads_as(name, known)));
        request.headers.extend(granted.into_iter().filter_map(|(name, value)| Some((name, value?))));
    }
    edits.apply(&mut request.headers);
    for rules in policies.upstream.request_headers.iter().chain(own_rules) {
        rules.apply(&mut request.headers);
    }
    Ok(())
}

/// Removes the password that was for us, and the headers that only an auth service or a token may give.
pub fn remove_secrets_and_claims(policies: &AccessPolicies, headers: &mut HeaderMap) {
    if policies.has_basic_auth() {
        headers.remove(AUTHORIZATION);
    }
    remove_where(headers, |name| policies.granted_headers().any(|granted| reads_as(name, granted)));
}

pub fn describe_certificate(policies: &RoutingPolicies, peer: &Peer, headers: &mut HeaderMap) {
    let of_connection = || peer.tls.as_ref()?.client_auth.as_ref().filter(|auth| auth.per_connection);
    let Some(auth) = policies.client_auth.as_ref().or_else(of_connection) else { return };
    remove_where(headers, claims_certificate);
    let mut set =
        |name, value: &str| headers.insert(HeaderName::from_static(name), header_value(value.as_bytes()));
    set("ssl-client-verify", &peer.tls.as_ref().map_or("NONE".to_owned(), |session| session.verdict()));
    if let Some(certificate) = peer.tls.as_ref().and_then(|session| session.certificate.as_ref()) {
        set("ssl-client-subject-dn", &certificate.subject);
        set("ssl-client-issuer-dn", &certificate.issuer);
        if auth.pass_certificate {
            set("ssl-client-cert", &certificate.pem);
        }
    }
}

/// The incoming X-Forwarded-For, and then the peer.
pub fn chain(headers: &HeaderMap, peer: &Peer) -> HeaderValue {
    join(headers.get_all(X_FORWARDED_FOR).iter().chain([&peer.text]))
}

fn describe_client(forwarding: Forwarding, request: &mut Request) {
    let has_claims = request.headers.keys().any(is_claim);
    let mut added = match forwarding {
        Forwarding::Strict => strict(request, has_claims),
        Forwarding::Lenient { full_chain, make_request_id } => {
            if let Some(credentials) = &request.proxy_authorization {
                request.headers.insert(http::header::PROXY_AUTHORIZATION, HeaderValue::clone(credentials));
            }
            lenient(request, has_claims, full_chain, make_request_id)
        }
    };
    added.insert(Added::Proto);
    added.insert(Added::RealIp);
    // If it is still here, it is trusted.
    if !(has_claims && request.headers.contains_key(X_FORWARDED_PORT)) {
        let (peer, secure) = (&request.peer, request.client.secure);
        let proxied = peer.proxied_to.filter(|_| forwarding != Forwarding::Strict && secure == peer.secure);
        match proxied.map_or(request.ports.of(secure), |destination| destination.port()) {
            80 => added.insert(Added::Port80),
            443 => added.insert(Added::Port443),
            other => drop(request.headers.insert(X_FORWARDED_PORT, other.into())),
        }
    }
    remove_where(&mut request.headers, |name| added.has_name(name));
    request.added = added;
}

fn strict(Request { headers, client, peer, .. }: &mut Request, has_claims: bool) -> AddedSet {
    let mut added = AddedSet::default();
    if client.behind_proxy {
        if has_claims && !client.is_subrequest {
            let is_trusted = |name: &HeaderName| {
                is_vouched_for(name) || (name == X_FORWARDED_HOST && client.forwarded_host.is_some())
            };
            remove_where(headers, |name| claims_identity(name) && !is_trusted(name));
        }
        headers.insert(X_FORWARDED_FOR, chain(headers, peer));
    } else {
        if has_claims {
            remove_where(headers, is_claim);
        }
        added.insert(Added::For);
    }
    added.insert(Added::RequestId);
    if !(has_claims && headers.contains_key(X_FORWARDED_HOST)) {
        added.insert(Added::Host);
    }
    added
}

fn lenient(request: &mut Request, has_claims: bool, full_chain: bool, make_request_id: bool) -> AddedSet {
    if let Some(host) = &request.client.forwarded_host {
        request.headers.insert(HOST, host.as_sent().clone());
    }
    let Request { headers, client, peer, .. } = request;
    if has_claims {
        for (name, original) in
            [(X_FORWARDED_FOR, X_ORIGINAL_FORWARDED_FOR), (X_FORWARDED_HOST, X_ORIGINAL_FORWARDED_HOST)]
        {
            match join(headers.get_all(name).iter()) {
                incoming if incoming.is_empty() => headers.remove(original),
                incoming => headers.insert(original, incoming),
            };
        }
        if !client.trusted {
            headers.remove(X_FORWARDED_PORT);
        }
        if !client.is_subrequest {
            remove_where(headers, |name| claims_certificate(name) || name == X_FORWARDED_FOR_PROXY_PROTOCOL);
        }
    }
    if let Some(addresses) = client.proxied_for.as_deref() {
        headers.insert(X_FORWARDED_FOR_PROXY_PROTOCOL, addresses.clone());
    }
    let mut added = AddedSet::default();
    if full_chain {
        headers.insert(X_FORWARDED_FOR, chain(headers, peer));
    } else {
        added.insert(Added::For);
    }
    if make_request_id {
        added.insert(Added::RequestId);
    }
    added.insert(Added::BestHost);
    added.insert(Added::ForwardedScheme);
    added.insert(Added::Scheme);
    added
}

fn is_claim(name: &HeaderName) -> bool {
    claims_identity(name) || claims_address(name)
}
