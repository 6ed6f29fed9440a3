//! Tells the backend about the client.

use http::header::{AUTHORIZATION, HOST};
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{Facts, basic_credentials, header_value};
use crate::request::names::{
    X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PORT, X_FORWARDED_PROTO, X_REAL_IP, X_REQUEST_ID,
    claims_certificate, claims_identity, reads_as,
};
use crate::request::{Peer, PublicPorts, Request, remove_where};
use crate::spec::{Forwarding, HeaderEdit, Policies, Reason, Route};

const X_FORWARDED_SCHEME: HeaderName = HeaderName::from_static("x-forwarded-scheme");
const X_ORIGINAL_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-original-forwarded-for");
const X_ORIGINAL_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-original-forwarded-host");
const X_SCHEME: HeaderName = HeaderName::from_static("x-scheme");

/// The header values that never change, made once.
pub struct Forwarder {
    http_port: HeaderValue,
    https_port: HeaderValue,
}

impl Forwarder {
    pub fn new(ports: PublicPorts) -> Self {
        Self { http_port: ports.http.into(), https_port: ports.https.into() }
    }

    /// Turns the request's headers into the ones that the backend gets. `target` is the chosen one's position.
    pub fn prepare(&self, route: &Route, target: usize, request: &mut Request) -> Result<(), Reason> {
        let policies = &*route.policies;
        let facts = Facts { target, ..Facts::new(request, Some(route)) };
        let (edits, id) = (facts.evaluate(&policies.request_edits)?, facts.request_id().clone());
        let edits_headers = policies.basic_auth.is_some()
            || policies.external_auth.is_some()
            || policies.request_headers.is_some()
            || !policies.request_edits.is_empty();
        if policies.error_pages.is_some()
            || (policies.follow_internal_redirects && edits_headers)
            || (policies.cors.is_some() && policies.request_headers.is_some())
            || policies.reply_edits.iter().any(HeaderEdit::reads_client_headers)
        {
            request.keep_client_headers();
        }
        if policies.basic_auth.is_some() {
            request.scope_mut().user = basic_credentials(&request.headers).map(|(user, _)| user);
        }
        remove_secrets_and_claims(policies, &mut request.headers);

        let scheme = match request.client.secure {
            true => const { HeaderValue::from_static("https") },
            false => const { HeaderValue::from_static("http") },
        };
        match policies.forwarding {
            Forwarding::Strict => strict(request, id),
            Forwarding::Lenient { full_chain, make_request_id } => {
                lenient(request, full_chain, make_request_id.then_some(id), &scheme);
            }
        }
        let Request { headers, client, peer, ports, .. } = request;
        headers.insert(X_FORWARDED_PROTO, scheme);
        headers.insert(X_REAL_IP, client.text.clone());
        // If it is still here, it is believed.
        headers.entry(X_FORWARDED_PORT).or_insert_with(|| match (peer.own_port, client.secure) {
            (Some(_), secure) => ports.of(secure).into(),
            (None, true) => self.https_port.clone(),
            (None, false) => self.http_port.clone(),
        });
        describe_certificate(policies, peer, headers);

        if policies.external_auth.is_some() {
            let granted = std::mem::take(&mut request.scope_mut().granted);
            request.headers.extend(granted);
        }
        edits.apply(&mut request.headers);
        if let Some(rules) = &policies.request_headers {
            rules.apply(&mut request.headers);
        }
        if let Some(rules) = route.filters_of(target).and_then(|filters| filters.request_headers.as_ref()) {
            rules.apply(&mut request.headers);
        }
        Ok(())
    }
}

/// Removes the password that was for us, and the headers that only the auth service may give.
pub fn remove_secrets_and_claims(policies: &Policies, headers: &mut HeaderMap) {
    if policies.basic_auth.is_some() {
        headers.remove(AUTHORIZATION);
    }
    if let Some(auth) = &policies.external_auth {
        remove_where(headers, |name| auth.copied_headers.iter().any(|copied| reads_as(name, copied)));
    }
}

pub fn describe_certificate(policies: &Policies, peer: &Peer, headers: &mut HeaderMap) {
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

fn strict(Request { headers, client, peer, host, .. }: &mut Request, id: HeaderValue) {
    let chain = if client.behind_proxy {
        chain(headers, peer)
    } else {
        remove_where(headers, claims_identity);
        client.text.clone()
    };
    headers.insert(X_FORWARDED_FOR, chain);
    headers.insert(X_REQUEST_ID, id);
    headers.entry(X_FORWARDED_HOST).or_insert_with(|| host.as_sent().clone());
}

fn lenient(request: &mut Request, full_chain: bool, id: Option<HeaderValue>, scheme: &HeaderValue) {
    let host = request.best_host().as_sent().clone();
    let Request { headers, client, peer, .. } = request;
    let chain = if full_chain { chain(headers, peer) } else { client.text.clone() };
    if headers.keys().any(claims_identity) {
        for (name, original) in
            [(X_FORWARDED_FOR, X_ORIGINAL_FORWARDED_FOR), (X_FORWARDED_HOST, X_ORIGINAL_FORWARDED_HOST)]
        {
            match join(headers.get_all(name).iter()) {
                incoming if incoming.is_empty() => headers.remove(original),
                incoming => headers.insert(original, incoming),
            };
        }
        if !client.believed {
            headers.remove(X_FORWARDED_PORT);
        }
        if !client.behind_proxy {
            remove_where(headers, claims_certificate);
        }
    }
    if client.believed {
        headers.insert(HOST, host.clone());
    }
    headers.insert(X_FORWARDED_FOR, chain);
    headers.insert(X_FORWARDED_HOST, host);
    headers.insert(X_FORWARDED_SCHEME, scheme.clone());
    headers.insert(X_SCHEME, scheme.clone());
    if let Some(id) = id {
        headers.insert(X_REQUEST_ID, id);
    }
}

fn join<'a>(values: impl Iterator<Item = &'a HeaderValue>) -> HeaderValue {
    let values: Vec<&[u8]> = values.map(HeaderValue::as_bytes).filter(|value| !value.is_empty()).collect();
    HeaderValue::try_from(values.join(&b", "[..])).expect("joined header values are a header value")
}
