//! Responses that lead somewhere else: a backend's internal redirect, and error pages.

use http::header::{ACCEPT, CONTENT_LENGTH, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, StatusCode};
use postern_core::pipeline;
use postern_core::policy::{LocalResponse, MAX_REROUTES, Variables, header_value, is_never_in_target};
use postern_core::request::names::{X_FORWARDED_FOR, X_REQUEST_ID};
use postern_core::request::{RequestTarget, push_escaped};
use postern_core::spec::{Builtin, Policies, Reason, Variable};

use super::Outcome;
use super::exchange::Exchange;
use super::send::{Subrequest, public_subrequest_headers};
use crate::net::body::RequestBody;

const X_ACCEL_REDIRECT: HeaderName = HeaderName::from_static("x-accel-redirect");

pub fn is_needed(policies: &Policies, outcome: &Outcome) -> bool {
    internal_redirect(policies, outcome).is_some() || error_status(policies, outcome).is_some()
}

pub async fn take(exchange: &mut Exchange, mut outcome: Outcome) -> Outcome {
    let mut redirects = 0..MAX_REROUTES;
    while let Some(location) = exchange.policies().and_then(|policies| internal_redirect(policies, &outcome))
    {
        redirects.next().ok_or(Reason::RewriteFailed)?;
        let mut target = Vec::new();
        push_escaped(location.as_bytes(), is_never_in_target, &mut target);
        let kept = outcome.map(|response| response.into_parts().0.headers)?;
        exchange.request.redirect_internally(target.into())?;
        exchange.request.headers.remove(CONTENT_LENGTH);
        exchange.body.discard();
        (exchange.target, exchange.trace) = Default::default();
        outcome = pipeline::run(exchange).await;
        // The first response describes the download, and the second only supplies it.
        for name in ["content-type", "content-disposition", "cache-control", "expires", "set-cookie"] {
            if let Ok(response) = &mut outcome
                && kept.contains_key(name)
            {
                response.headers_mut().remove(name);
                for value in kept.get_all(name) {
                    response.headers_mut().append(name, value.clone());
                }
            }
        }
    }
    // An auth service's refusal must not be replaced by a page that returns 200.
    match exchange
        .policies()
        .filter(|_| !exchange.is_subrequest)
        .and_then(|policies| error_status(policies, &outcome))
    {
        Some(status) => error_page(exchange, status, outcome).await,
        None => outcome,
    }
}

/// The headers that tell an error service what happened.
pub fn describe_error(status: StatusCode, variables: &Variables<'_>) -> Vec<(HeaderName, HeaderValue)> {
    let described = [
        ("x-format", Variable::Header(ACCEPT)),
        ("x-original-uri", Builtin::RequestUri.into()),
        ("x-namespace", Builtin::Namespace.into()),
        ("x-ingress-name", Builtin::Ingress.into()),
        ("x-service-name", Builtin::Service.into()),
        ("x-service-port", Builtin::ServicePort.into()),
    ];
    let known = described.into_iter().filter_map(|(name, variable)| {
        let mut value = Vec::new();
        variables.push(&variable, &mut value).map(|()| (HeaderName::from_static(name), header_value(&value)))
    });
    known.chain([(HeaderName::from_static("x-code"), status.as_u16().into())]).collect()
}

fn internal_redirect<'a>(policies: &Policies, outcome: &'a Outcome) -> Option<&'a HeaderValue> {
    let response = outcome.as_ref().ok().filter(|_| policies.upstream.follow_internal_redirects)?;
    response.headers().get(X_ACCEL_REDIRECT).filter(|location| location.as_bytes().starts_with(b"/"))
}

fn error_status(policies: &Policies, outcome: &Outcome) -> Option<StatusCode> {
    let pages = policies.upstream.error_pages.as_ref()?;
    let status = match outcome {
        Ok(response) => pages.from_backend.then(|| response.status()),
        // A rule that gives its own text has already chosen the page.
        Err(own) => (own.body.is_none() && own.reason != Reason::ClientClosed).then_some(own.status),
    };
    status.filter(|status| pages.statuses.contains(status))
}

/// If the error service fails, the client gets the original error. It never gets the route's backend.
async fn error_page(exchange: &mut Exchange, status: StatusCode, original: Outcome) -> Outcome {
    let route = exchange.route().ok_or(Reason::NoRoute)?.clone();
    let (policies, request) = (&route.spec.policies, &exchange.request);
    let Some(target) = policies.upstream.error_pages.as_ref().and_then(|pages| pages.target.as_ref()) else {
        let reason = original.err().map_or(Reason::FixedResponse, |own| own.reason);
        return Err(LocalResponse { status: StatusCode::NOT_FOUND, ..reason.into() });
    };
    let mut headers = public_subrequest_headers(policies, request, request.host.as_sent().clone());
    headers.extend(describe_error(status, &exchange.variables()).into_iter().collect::<http::HeaderMap>());
    headers.insert(X_FORWARDED_FOR, request.client.text.clone());
    headers.insert(X_REQUEST_ID, exchange.variables().request_id().clone());
    let subrequest = Subrequest {
        backend: route.helper(target)?.clone(),
        transport: target.transport.clone(),
        method: request.method.clone(),
        target: RequestTarget::Raw([b"/", request.current_target().query()].concat().into()),
        headers,
    };
    let Ok(mut page) =
        subrequest.run(&exchange.connection.worker, exchange.caller(), &mut RequestBody::empty()).await
    else {
        return original;
    };
    // Without its challenge, a 401 could never be answered.
    let challenges: Vec<HeaderValue> = match &original {
        Ok(response) => response.headers().get_all(WWW_AUTHENTICATE).iter().cloned().collect(),
        Err(own) => own
            .headers
            .iter()
            .filter(|(name, _)| name == WWW_AUTHENTICATE)
            .map(|(_, value)| value.clone())
            .collect(),
    };
    page.headers_mut().extend(challenges.into_iter().map(|challenge| (WWW_AUTHENTICATE, challenge)));
    exchange.reason = original.err().map(|own| own.reason);
    Ok(page)
}
