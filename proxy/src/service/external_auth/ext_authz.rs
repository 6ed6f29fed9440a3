//! Gateway API's `ExternalAuth` filter: Envoy's two ways to ask a service, over HTTP and over gRPC.

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, DATE, HOST, SERVER, SET_COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use postern_core::policy::LocalResponse;
use postern_core::request::names::{X_FORWARDED_FOR, X_FORWARDED_PROTO, X_REQUEST_ID};
use postern_core::request::{RequestTarget, protocol_name, remove_where};
use postern_core::spec::{ExtAuthz, ExternalAuth, Reason, is_reserved_header};

use super::messages::{
    Address, Attributes, CheckRequest, CheckResponse, HeaderOption, HttpRequest, Peer, Request, SocketAddress,
};
use super::unanswered;
use crate::net::body::RequestBody;
use crate::net::grpc;
use crate::service::exchange::Exchange;
use crate::service::send::{Subrequest, subrequest_headers, subrequest_target};
use crate::state::table::LiveRoute;

const GRPC_METHOD: &[u8] = b"/envoy.service.auth.v3.Authorization/Check";
const MAX_RESPONSE_BYTES: usize = 256 << 10;

type Headers = Vec<(HeaderName, HeaderValue)>;

enum Decision {
    /// Headers to set on the request or to remove from it, and cookies for the client.
    Allow {
        set: Headers,
        removed: Vec<HeaderName>,
        cookies: Vec<HeaderValue>,
    },
    Deny(StatusCode, Headers, Bytes),
}

pub async fn check(
    auth: &ExternalAuth,
    protocol: &ExtAuthz,
    route: &LiveRoute,
    exchange: &mut Exchange,
) -> Result<(), LocalResponse> {
    let body = match protocol.max_body_bytes {
        0 => Bytes::new(),
        most => {
            let stall = exchange.body_timeout();
            exchange.body.read_whole(most.into(), stall).await?
        }
    };
    let asked = ask(auth, protocol, body, route, exchange).await;
    let is_passed_on = |name: &HeaderName| !is_reserved_header(name) && name != HOST;
    match asked.map_err(|cause| unanswered(route, cause))? {
        Decision::Allow { set, removed, cookies } => {
            let scope = exchange.request.scope_mut();
            let edits = set.into_iter().map(|(name, value)| (name, Some(value)));
            let edits = removed.into_iter().map(|name| (name, None)).chain(edits);
            scope.granted.extend(edits.filter(|(name, _)| is_passed_on(name)));
            scope.auth_cookies.extend(cookies);
            Ok(())
        }
        Decision::Deny(status, mut headers, body) => {
            headers.retain(|(name, _)| is_passed_on(name));
            let reason =
                if status == StatusCode::UNAUTHORIZED { Reason::Unauthenticated } else { Reason::AuthDenied };
            Err(LocalResponse { reason, status, headers, body: Some(body).filter(|body| !body.is_empty()) })
        }
    }
}

async fn ask(
    auth: &ExternalAuth,
    protocol: &ExtAuthz,
    body: Bytes,
    route: &LiveRoute,
    exchange: &Exchange,
) -> Result<Decision, Reason> {
    let (request, service) = (&exchange.request, auth.service.backend().ok_or(Reason::NoService)?);
    let mut headers = subrequest_headers(request, request.host.as_sent().clone());
    if let Some(sent) = &protocol.sent_headers {
        remove_where(&mut headers, |name| name != HOST && !sent.contains(name));
    }
    headers.insert(X_FORWARDED_FOR, request.client.text.clone());
    headers.insert(X_FORWARDED_PROTO, HeaderValue::from_static(request.client.scheme()));
    headers.insert(X_REQUEST_ID, exchange.variables().request_id().clone());
    let (method, target, mut headers, body) = if protocol.is_grpc {
        let body = grpc::frame(&describe(&headers, &body, exchange));
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, grpc::CONTENT_TYPE)]);
        headers.insert(HOST, request.host.as_sent().clone());
        (Method::POST, RequestTarget::Raw(Bytes::from_static(GRPC_METHOD)), headers, body)
    } else {
        headers.insert(CONTENT_LENGTH, body.len().into());
        // The path as routes match it, since a dot segment could lead out of the service's prefix.
        let mut target = subrequest_target(&auth.service.target, &exchange.variables())?.as_bytes().to_vec();
        target.pop_if(|last| *last == b'/');
        request.push_path_as_sent(0..request.path().len(), &mut target);
        target.extend_from_slice(request.current_target().query());
        (request.method.clone(), RequestTarget::Raw(target.into()), headers, body)
    };
    let mut span =
        exchange.span.as_ref().map(|span| span.call_auth(&method, Some(&service.backend), &mut headers));
    let (backend, transport) = (route.helper(service)?.clone(), service.transport.clone());
    let subrequest = Subrequest { backend, transport, method, target, headers };
    let (worker, caller) = (&exchange.connection.worker, exchange.caller());
    let (head, answer) =
        subrequest.fetch(worker, caller, RequestBody::whole(body), MAX_RESPONSE_BYTES).await?;
    span.iter_mut().for_each(|span| span.status = Some(head.status));
    if protocol.is_grpc {
        let response = grpc::unframe::<CheckResponse>(&answer).filter(|_| head.status == StatusCode::OK);
        return response.and_then(decision).ok_or(Reason::BadResponse);
    }
    let all = || head.headers.iter().map(|(name, value)| (name.clone(), value.clone()));
    let is_copied = |(name, _): &(HeaderName, HeaderValue)| match auth.copied_headers.is_empty() {
        // These describe the service's own response.
        true => ![CONTENT_TYPE, DATE, SERVER, SET_COOKIE].contains(name),
        false => auth.copied_headers.contains(name),
    };
    match head.status {
        StatusCode::OK => Ok(Decision::Allow {
            set: all().filter(is_copied).collect(),
            removed: Vec::new(),
            cookies: Vec::new(),
        }),
        // The client must not take another success for the backend's.
        status if status.is_server_error() || status.is_success() => Err(Reason::BadResponse),
        status => Ok(Decision::Deny(status, all().collect(), answer)),
    }
}

fn describe(headers: &HeaderMap, body: &[u8], exchange: &Exchange) -> CheckRequest {
    let (request, text) = (&exchange.request, |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
    let (method, path) = (request.method.to_string(), text(request.current_target().as_bytes()));
    let (host, scheme) = (text(request.host.as_sent().as_bytes()), request.client.scheme().to_owned());
    let joined = |name| Vec::from_iter(headers.get_all(name).iter().map(|it| text(it.as_bytes()))).join(",");
    let pseudo = [(":method", &method), (":path", &path), (":authority", &host), (":scheme", &scheme)];
    let fields = headers.keys().filter(|name| *name != HOST).map(|name| (name.to_string(), joined(name)));
    let http = HttpRequest {
        id: joined(&X_REQUEST_ID),
        headers: pseudo
            .map(|(name, value)| (name.to_owned(), value.clone()))
            .into_iter()
            .chain(fields)
            .collect(),
        size: exchange.body.length().map_or(-1, u64::cast_signed),
        protocol: protocol_name(request.version).to_owned(),
        body: str::from_utf8(body).unwrap_or_default().to_owned(),
        raw_body: body.to_vec(),
        method,
        path,
        host,
        scheme,
    };
    let socket =
        SocketAddress { address: request.client.address.to_string(), port: request.peer.port.into() };
    let source = Some(Peer { address: Some(Address { socket_address: Some(socket) }) });
    CheckRequest { attributes: Some(Attributes { source, request: Some(Request { http: Some(http) }) }) }
}

fn decision(response: CheckResponse) -> Option<Decision> {
    let headers = |options: Vec<HeaderOption>| -> Option<Headers> {
        let pair = |header: super::messages::Header| {
            let value = if header.value.is_empty() { header.raw_value } else { header.value };
            Some((header.key.parse().ok()?, HeaderValue::try_from(value).ok()?))
        };
        options.into_iter().map(|option| pair(option.header?)).collect()
    };
    // An empty message has the code of success too, so the status must be there or the answer be plain.
    if response.denied.is_none() && response.status.map_or(response.ok.is_some(), |status| status.code == 0) {
        let allowed = response.ok.unwrap_or_default();
        let added = headers(allowed.response_headers_to_add)?.into_iter();
        return Some(Decision::Allow {
            set: headers(allowed.headers)?,
            removed: allowed.headers_to_remove.iter().filter_map(|name| name.parse().ok()).collect(),
            cookies: added.filter_map(|(name, value)| (name == SET_COOKIE).then_some(value)).collect(),
        });
    }
    let denied = response.denied.unwrap_or_default();
    let status = denied.status.and_then(|status| StatusCode::from_u16(status.code.try_into().ok()?).ok());
    let status = status.filter(|status| !status.is_informational()).unwrap_or(StatusCode::FORBIDDEN);
    Some(Decision::Deny(status, headers(denied.headers)?, denied.body.into()))
}
