//! Responses that lead somewhere else: a backend's internal redirect, and error pages.

use http::header::{ACCEPT, CONTENT_LENGTH, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, StatusCode};
use postern_core::pipeline;
use postern_core::policy::error_page::{self, Error, Handler};
use postern_core::policy::{LocalResponse, MAX_REROUTES, Variables, header_value, is_never_in_target};
use postern_core::request::names::{X_FORWARDED_FOR, X_REQUEST_ID};
use postern_core::request::{RequestTarget, push_escaped};
use postern_core::spec::{Builtin, ErrorPages, ErrorRedirect, Policies, Reason, Variable};

use super::Outcome;
use super::exchange::Exchange;
use super::send::{Subrequest, public_subrequest_headers};
use crate::net::body::RequestBody;

const X_ACCEL_REDIRECT: HeaderName = HeaderName::from_static("x-accel-redirect");

pub fn is_needed(policies: &Policies, outcome: &Outcome) -> bool {
    internal_redirect(policies, outcome).is_some()
        || error_page::handler(policies, as_error(outcome)).is_some()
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
        outcome = route_again(exchange).await;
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
    let Some(policies) = exchange.response_policies().filter(|_| !exchange.is_subrequest).cloned() else {
        return outcome;
    };
    let Some(handler) = error_page::handler(&policies, as_error(&outcome)) else { return outcome };
    // Without its challenge, a 401 could never be answered.
    let challenges: Vec<_> = match &outcome {
        Ok(response) => response.headers().get_all(WWW_AUTHENTICATE).iter().cloned().collect(),
        Err(own) => {
            own.headers.iter().filter(|(name, _)| name == WWW_AUTHENTICATE).map(|it| it.1.clone()).collect()
        }
    };
    let mut page = match handler {
        Handler::SignIn(page) => Err(error_page::sign_in(page, &policies, &exchange.variables())),
        Handler::Redirect(page) => redirect_error(page, &policies, exchange, outcome).await,
        Handler::Backend(pages) => match ask_for_page(pages, exchange, as_error(&outcome)).await {
            Some(page) => page,
            None => return outcome,
        },
    };
    for challenge in challenges {
        match &mut page {
            Ok(response) => drop(response.headers_mut().append(WWW_AUTHENTICATE, challenge)),
            Err(own) => own.headers.push((WWW_AUTHENTICATE, challenge)),
        }
    }
    page
}

/// The headers that tell an error service what happened.
pub fn describe_error(status: StatusCode, variables: &Variables<'_>) -> Vec<(HeaderName, HeaderValue)> {
    let described = [
        ("x-format", Variable::Header(ACCEPT)),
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

fn as_error(outcome: &Outcome) -> Error<'_> {
    outcome.as_ref().map(|response| response.status())
}

async fn route_again(exchange: &mut Exchange) -> Outcome {
    if exchange.request.is_redirected() {
        exchange.request.headers.remove(CONTENT_LENGTH);
        exchange.body.discard();
    }
    (exchange.target, exchange.trace) = Default::default();
    pipeline::run(exchange).await
}

async fn redirect_error(
    page: &ErrorRedirect,
    policies: &Policies,
    exchange: &mut Exchange,
    original: Outcome,
) -> Outcome {
    let (route, status) =
        (exchange.route().map(|it| it.spec.clone()), error_page::page_status(page, as_error(&original)));
    error_page::follow(page, as_error(&original), (policies, route.as_deref()), &mut exchange.request)?;
    exchange.reason = original.err().map(|own| own.reason);
    let mut response = route_again(exchange).await.map_err(|own| error_page::with_status(own, status))?;
    if let Some(status) = status.filter(|_| !response.status().is_informational()) {
        *response.status_mut() = status;
        response.extensions_mut().clear();
    }
    Ok(response)
}

/// `None` if the error service fails. The client then gets the original error, and never the route's backend.
async fn ask_for_page(pages: &ErrorPages, exchange: &mut Exchange, error: Error<'_>) -> Option<Outcome> {
    let (route, reason) = (exchange.route()?.clone(), error.err().map(|own| own.reason));
    let (policies, request, status) =
        (&route.spec.policies, &exchange.request, error.unwrap_or_else(|own| own.status));
    let Some(target) = &pages.target else {
        return Some(Err(LocalResponse {
            status: StatusCode::NOT_FOUND,
            ..reason.unwrap_or(Reason::FixedResponse).into()
        }));
    };
    let mut headers = public_subrequest_headers(policies, request, request.host.as_sent().clone());
    headers.extend(describe_error(status, &exchange.variables()).into_iter().collect::<http::HeaderMap>());
    headers.insert("x-original-uri", header_value(request.target.as_bytes()));
    headers.insert(X_FORWARDED_FOR, request.client.text.clone());
    headers.insert(X_REQUEST_ID, exchange.variables().request_id().clone());
    let subrequest = Subrequest {
        backend: route.helper(target).ok()?.clone(),
        transport: target.transport.clone(),
        method: request.method.clone(),
        target: RequestTarget::Raw([b"/", request.current_target().query()].concat().into()),
        headers,
    };
    let page = subrequest
        .run(&exchange.connection.worker, exchange.caller(), &mut RequestBody::empty())
        .await
        .ok()?;
    exchange.reason = reason;
    Some(Ok(page))
}
