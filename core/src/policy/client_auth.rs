//! Judges a connection's client certificate against the policy of the host that a request names.

use std::sync::Arc;

use http::StatusCode;

use super::{LocalResponse, Variables, redirect};
use crate::request::Request;
use crate::spec::{ClientAuth, Demand, Reason, RoutingPolicies};

pub fn check(
    auth: &Arc<ClientAuth>,
    policies: &RoutingPolicies,
    request: &Request,
) -> Result<(), LocalResponse> {
    let certificate = match &request.peer.tls {
        Some(session) if session.client_auth.as_ref() == Some(auth) => session.certificate.as_deref(),
        Some(session) if auth.judges_unnamed && !session.names_host => None,
        None if auth.demand != Demand::Required => None,
        // The handshake was for another name, or for an earlier policy. A client then connects afresh.
        _ => return Err(Reason::Misdirected.into()),
    };
    let is_acceptable = match certificate {
        None => auth.demand != Demand::Required,
        Some(certificate) => certificate.error().is_none() || auth.demand == Demand::Unchecked,
    };
    if !is_acceptable {
        let Some(page) = &auth.error_page else { return Err(Reason::ClientCertificate.into()) };
        let response = redirect::to(
            StatusCode::FOUND,
            Variables::new(request, None).expand(page)?,
            false,
            policies,
            request,
        );
        return Err(LocalResponse { reason: Reason::ClientCertificate, ..response });
    }
    if let Some(pattern) = &auth.subject {
        // Anyone can write any subject into a certificate that nobody vouches for.
        let subject = certificate
            .filter(|certificate| certificate.error().is_none())
            .map(|found| found.subject.as_bytes());
        if !subject.map_or(Ok(false), |subject| pattern.is_match(subject)).map_err(Reason::from)? {
            return Err(LocalResponse { status: StatusCode::FORBIDDEN, ..Reason::ClientCertificate.into() });
        }
    }
    Ok(())
}
