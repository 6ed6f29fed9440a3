//! Asks an auth service about a request. Only a 2xx admits it, and no redirect is followed.

mod cache;
mod ext_authz;
mod messages;

use std::pin::Pin;
use std::sync::Arc;

use http::header::{
    HOST, IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE, RANGE, SET_COOKIE,
    WWW_AUTHENTICATE,
};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use postern_core::policy::{LocalResponse, Variables, error_page, forwarded, header_value};
use postern_core::request::names::{X_FORWARDED_FOR, X_FORWARDED_HOST, X_REAL_IP, X_REQUEST_ID};
use postern_core::request::{Client, HostName, RequestTarget, join};
use postern_core::spec::{ExternalAuth, Forwarding, HostPattern, Reason, RemoteHost};
use tokio::time::timeout;

pub use self::cache::Verdicts;
use self::cache::{Answer, Entry, Key};
use super::exchange::{Exchange, ResponseBody};
use super::matching;
use super::send::{Subrequest, subrequest_headers, subrequest_target};
use crate::net::body::RequestBody;
use crate::state::table::LiveRoute;

pub async fn check(
    auth: &Arc<ExternalAuth>,
    route: &LiveRoute,
    exchange: &mut Exchange,
) -> Result<(), LocalResponse> {
    // One level deep: an auth service behind its own auth would ask itself for ever.
    if exchange.is_subrequest {
        return Err(Reason::AuthFailed.into());
    }
    if let Some(protocol) = &auth.ext_authz {
        return Box::pin(ext_authz::check(auth, protocol, route, exchange)).await;
    }
    let answer = answer(auth, route, exchange).await.map_err(|cause| unanswered(route, cause))?;
    // An earlier route's verdict is replaced.
    if exchange.request.is_redirected() {
        exchange.request.scope_mut().auth_cookies.clear();
    }
    let variables = Variables { response: Some((answer.status, &answer.headers)), ..exchange.variables() };
    let values: Vec<_> =
        auth.variables.iter().map(|(_, value)| variables.expand(value)).collect::<Result<_, _>>()?;
    let scope = exchange.request.scope_mut();
    auth.variables.iter().zip(values).for_each(|((name, _), value)| scope.set(name, value));
    scope.auth_cookies.extend(answer.headers.get_all(SET_COOKIE).iter().cloned());

    let copies = |name: &http::HeaderName| -> Vec<_> {
        answer.headers.get_all(name).iter().map(|value| (name.clone(), value.clone())).collect()
    };
    match (answer.status, &auth.sign_in) {
        (status, _) if status.is_success() => {
            let granted = |name: &http::HeaderName| {
                Some((name.clone(), Some(join(answer.headers.get_all(name).iter()))))
                    .filter(|_| answer.headers.contains_key(name))
            };
            scope.granted.extend(auth.copied_headers.iter().filter_map(granted));
            Ok(())
        }
        (StatusCode::UNAUTHORIZED, Some(page)) => {
            let mut redirect = error_page::sign_in(page, &route.spec.policies, &exchange.variables());
            redirect.headers.extend(copies(&WWW_AUTHENTICATE));
            Err(redirect)
        }
        (StatusCode::UNAUTHORIZED, None) => {
            Err(LocalResponse { headers: copies(&WWW_AUTHENTICATE), ..Reason::Unauthenticated.into() })
        }
        (StatusCode::FORBIDDEN, _) => Err(Reason::AuthDenied.into()),
        _ => Err(Reason::AuthFailed.into()),
    }
}

fn unanswered(route: &LiveRoute, cause: Reason) -> Reason {
    tracing::debug!(%cause, ingress = %route.spec.origin.object, "the auth service did not answer");
    Reason::AuthFailed
}

async fn answer(
    auth: &Arc<ExternalAuth>,
    route: &LiveRoute,
    exchange: &Exchange,
) -> Result<Arc<Answer>, Reason> {
    let shared = &exchange.connection.worker.shared;
    let ask = async |headers| {
        let answer = timeout(shared.config.timeouts.backend, ask(auth, headers, route, exchange)).await;
        answer.map_err(|_| Reason::BackendTimeout)?.map(Arc::new)
    };
    let Some(cache) = &auth.cache else { return ask(request_headers(auth, route, exchange)?).await };

    let (origin, variables, verdicts) = (&route.spec.origin, exchange.variables(), &shared.access.verdicts);
    let place =
        [exchange.request.host.name(), &origin.object.namespace, &origin.object.name, &origin.declared_path];
    // Both addresses count, so that naming another client's does not fetch that client's verdict.
    let values = [variables.expand(&cache.key)?, variables.expand_for_access(&cache.key)?];
    let key = Key::new(place.map(str::as_bytes).into_iter().chain(values.iter().map(Vec::as_slice)));
    let entry = verdicts.get(&key, auth);
    if let Some(Entry::Answer(known)) = entry {
        return Ok(known);
    }
    let headers = request_headers(auth, route, exchange)?;
    if let Some(Entry::Varies(names)) = entry
        && let Some(Entry::Answer(known)) = verdicts.get(&key.variant(&names, &headers), auth)
    {
        return Ok(known);
    }
    // An answer on a private connection is about whoever signed it in, which no key can tell. Counting uses also
    // covers a service that we route to ourselves, and its internal redirects.
    let private_uses = exchange.connection.private.uses();
    let answer = ask(headers.clone()).await?;
    if exchange.connection.private.uses() == private_uses {
        verdicts.insert(key, auth, &headers, &answer);
    }
    Ok(answer)
}

fn request_headers(auth: &ExternalAuth, route: &LiveRoute, exchange: &Exchange) -> Result<HeaderMap, Reason> {
    let (request, variables) = (&exchange.request, exchange.variables());
    let host = match &auth.service.host {
        RemoteHost::Named { name, .. } => name.clone(),
        RemoteHost::Same => header_value(request.host.name().as_bytes()),
    };
    let mut headers = subrequest_headers(request, host);
    headers.insert(X_REAL_IP, request.client.text.clone());
    let chain = match route.spec.policies.upstream.forwarding {
        Forwarding::Lenient { full_chain: true, .. } => {
            forwarded::chain(request.client_headers(), &request.peer)
        }
        _ => request.client.text.clone(),
    };
    headers.insert(X_FORWARDED_FOR, chain);
    headers.extend(
        request.client.forwarded_host.as_ref().map(|host| (X_FORWARDED_HOST, host.as_sent().clone())),
    );
    headers.extend(
        request
            .client
            .proxied_for
            .as_deref()
            .map(|it| (forwarded::X_FORWARDED_FOR_PROXY_PROTOCOL, it.clone())),
    );
    // An answer such as 304 could not be used for the next client.
    if auth.cache.is_some() {
        for name in [IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE, RANGE] {
            headers.remove(name);
        }
    }
    headers.insert(X_REQUEST_ID, variables.request_id().clone());
    forwarded::describe_certificate(&route.spec.policies.routing, &request.peer, &mut headers);
    variables.evaluate(&auth.request_edits)?.apply(&mut headers);
    Ok(headers)
}

async fn ask(
    auth: &ExternalAuth,
    mut headers: HeaderMap,
    route: &LiveRoute,
    exchange: &Exchange,
) -> Result<Answer, Reason> {
    let service = auth.service.backend().map(|target| &target.backend);
    let mut span =
        exchange.span.as_ref().map(|span| Box::new(span.call_auth(&auth.method, service, &mut headers)));
    let (request, target) =
        (&exchange.request, subrequest_target(&auth.service.target, &exchange.variables())?);
    let head = match &auth.service.host {
        RemoteHost::Named { name, target: service }
            if !matching::run(exchange, || is_served_here(name, &target, route, exchange)).await? =>
        {
            let (backend, transport) = (route.helper(service)?.clone(), service.transport.clone());
            let subrequest = Subrequest { backend, transport, method: auth.method.clone(), target, headers };
            let (worker, caller) = (&exchange.connection.worker, exchange.caller());
            subrequest.run(worker, caller, &mut RequestBody::empty()).await?.into_parts().0
        }
        RemoteHost::Named { name, .. } => {
            ask_here(auth, name.clone(), target, headers, exchange).await.into_parts().0
        }
        RemoteHost::Same => {
            ask_here(auth, request.host.as_sent().clone(), target, headers, exchange).await.into_parts().0
        }
    };
    span.iter_mut().for_each(|span| span.status = Some(head.status));
    Ok(Answer { status: head.status, headers: head.headers })
}

/// Only a route of the caller's own namespace counts. Otherwise any tenant could answer for another's auth
/// service, by declaring its name as a host.
fn is_served_here(
    host: &HeaderValue,
    target: &RequestTarget,
    caller: &LiveRoute,
    exchange: &Exchange,
) -> bool {
    let table = exchange.connection.worker.shared.table.load();
    // With a port, the URL names some other listener.
    let name = HostName::parse(host.clone()).ok().filter(|_| !host.as_bytes().contains(&b':'));
    let virtual_host =
        name.and_then(|name| table.route_table.ingress().router.virtual_host(name.name()).ok()?);
    virtual_host.filter(|virtual_host| virtual_host.host.pattern != HostPattern::Any).is_some_and(
        |virtual_host| {
            let found = virtual_host.route_of(target).map(|position| &virtual_host.routes()[position].origin);
            found.is_some_and(|found| {
                !found.rule.is_fallback() && found.object.namespace == caller.spec.origin.object.namespace
            })
        },
    )
}

fn ask_here(
    auth: &ExternalAuth,
    host: HeaderValue,
    target: RequestTarget,
    mut headers: HeaderMap,
    outer: &Exchange,
) -> Pin<Box<dyn Future<Output = Response<ResponseBody>>>> {
    headers.insert(HOST, host);
    headers.remove(X_FORWARDED_FOR);
    let mut head = http::Request::new(()).into_parts().0;
    (head.method, head.headers) = (auth.method.clone(), headers);
    let mut inner = outer.begin_subrequest(head);
    inner.request.target = target;
    // The headers are managed, so they are trusted.
    inner.request.client = Client {
        secure: auth.service.is_https,
        behind_proxy: true,
        is_subrequest: true,
        forwarded_host: None,
        proxied_for: None,
        ..outer.request.client.clone()
    };
    Box::pin(super::handle(inner))
}
