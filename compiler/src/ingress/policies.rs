//! Settings as a route's policies, with each dialect's defaults for what they leave unsaid.

use std::sync::Arc;
use std::time::Duration;

use http::header::{DATE, HOST, SERVER};
use http::{HeaderName, HeaderValue, StatusCode};
use postern_core::spec::{
    AccessPolicies, BodyPolicies, Forwarding, HeaderEdit, HttpsRedirect, Policies, Reason, ResponsePolicies,
    Rewrite, RouteTimeouts, RoutingPolicies, Shared, UpstreamPolicies, Variable,
};

use super::host_index::HostInfo;
use crate::annotations::Settings;
use crate::configmap::Globals;
use crate::{Dialect, Options};

pub(crate) const NGINX_BODY_BYTES: u64 = 1 << 20;
const NGINX_READ_TIMEOUT: Duration = Duration::from_secs(60);
const MEMORY_BYTES: u64 = 8 << 10;
/// Tenants choose this, and all of them share the memory.
const MAX_MEMORY_BYTES: u64 = 16 << 20;
const NGINX_HIDDEN: [&str; 6] = [
    "x-accel-buffering",
    "x-accel-charset",
    "x-accel-expires",
    "x-accel-limit-rate",
    "x-accel-redirect",
    "x-pad",
];

/// All that needs no other object and does not depend on the path.
pub(crate) fn build(
    settings: &Settings,
    host_info: HostInfo,
    globals: &Globals,
    options: &Options,
) -> Policies {
    let is_nginx = host_info.dialect == Dialect::IngressNginx;
    let Settings { requests, responses, backends, access, .. } = settings;
    let unavailable = |status: Option<StatusCode>| status.unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
    let host_edit = requests.host.clone().map(|host| HeaderEdit::set(HOST, host));
    let memory_bytes = requests.memory_bytes.map_or(MEMORY_BYTES, |bytes| bytes.min(MAX_MEMORY_BYTES));
    let forwarding = Forwarding::Lenient {
        full_chain: globals.full_chain && globals.proxy.trust_every_peer,
        make_request_id: globals.make_request_id.unwrap_or(true),
    };
    let routing = RoutingPolicies {
        closed: settings.closed_scope.map(|_| Reason::RouteClosed),
        max_body_bytes: requests
            .max_body_bytes
            .or(is_nginx.then_some(NGINX_BODY_BYTES))
            .filter(|bytes| *bytes > 0),
        cors: settings.cors.policy().map(Arc::new),
        script: settings.redirects.step().into_iter().collect(),
        redirects: settings.redirects.form,
        https_redirect: https_redirect(settings, host_info, globals),
        rewrite: settings.replace_prefix.clone().map(Rewrite::ReplacePrefix),
        redirect: None,
        client_auth: None,
        refuses_odd_requests: is_nginx,
        header_names: None,
        real_ip: None,
    };
    let rules = AccessPolicies {
        limits: access
            .limits(unavailable(globals.rate_status), unavailable(globals.concurrent_status))
            .map(Arc::new),
        firewall: globals.firewall.clone(),
        satisfy: access.satisfy,
        addresses: access.address_rules(&globals.blocked_networks),
        // The rest need other objects.
        ..AccessPolicies::default()
    };
    let body = BodyPolicies {
        spool_after_bytes: requests.spool.unwrap_or(is_nginx).then_some(memory_bytes),
        ..BodyPolicies::default()
    };
    let originals = [
        ("x-original-forwarded-for", &globals.address_header),
        ("x-original-forwarded-host", &globals.host_header),
    ];
    let originals = originals.into_iter().filter(|_| is_nginx).filter_map(|(name, source)| {
        Some(HeaderEdit::set(HeaderName::from_static(name), Variable::Header(source.clone()?)))
    });
    let upstream = UpstreamPolicies {
        forwarding: if is_nginx { forwarding } else { Forwarding::Strict },
        request_edits: originals.chain(globals.request_edits.iter().cloned()).chain(host_edit).collect(),
        request_headers: settings.request_headers.clone(),
        tracing: (settings.tracing != globals.defaults.tracing).then(|| settings.tracing.clone().into()),
        preserve_header_case: is_nginx || options.preserve_header_case,
        timeouts: RouteTimeouts {
            read: backends.timeouts.read.or(is_nginx.then_some(NGINX_READ_TIMEOUT)),
            ..backends.timeouts
        },
        retry: backends.retry(is_nginx).map(Arc::new),
        follow_internal_redirects: is_nginx,
        intercepts_errors: !responses.error_statuses.is_empty() && !responses.only_own_errors,
        signs_in_on_401: is_nginx,
        ..UpstreamPolicies::default()
    };
    let response = ResponsePolicies {
        hidden_headers: hidden_headers(is_nginx, globals),
        header_rewrites: responses.header_rewrites(),
        response_headers: settings.response_headers.clone(),
        compression: globals.compression.clone(),
        throttle: responses.throttle().filter(|_| responses.is_buffered || !is_nginx),
        unlogged: globals.unlogged || responses.is_logged == Some(false),
        ..for_every_response(host_info.dialect, globals)
    };
    Policies {
        sources: Box::default(),
        dialect: Some(host_info.dialect),
        routing: routing.into(),
        access: rules.into(),
        backend: Shared::default(),
        body: body.into(),
        upstream: upstream.into(),
        response: response.into(),
    }
}

/// What applies to a response that no Ingress's route makes.
pub(crate) fn for_local_responses(dialect: Dialect, globals: &Globals) -> Policies {
    Policies {
        dialect: Some(dialect),
        response: for_every_response(dialect, globals).into(),
        ..Policies::default()
    }
}

fn for_every_response(dialect: Dialect, globals: &Globals) -> ResponsePolicies {
    let is_nginx = dialect == Dialect::IngressNginx;
    ResponsePolicies {
        omits_server_header: is_nginx && !globals.sends_server_header,
        hsts: globals.hsts.unwrap_or(is_nginx).then(|| hsts(globals)),
        response_edits: globals.response_edits.clone(),
        unlogged: globals.unlogged,
        ..ResponsePolicies::default()
    }
}

fn https_redirect(settings: &Settings, host_info: HostInfo, globals: &Globals) -> Option<HttpsRedirect> {
    let (redirects, is_nginx) = (&settings.redirects, host_info.dialect == Dialect::IngressNginx);
    let (status, trim_slash) = match settings.https_redirect {
        Some(own) => (own?, false),
        None if redirects.is_forced || (host_info.has_tls && redirects.with_tls.unwrap_or(is_nginx)) => (
            globals.redirect_status.unwrap_or(StatusCode::PERMANENT_REDIRECT),
            is_nginx && !redirects.keep_slash,
        ),
        None => return None,
    };
    Some(HttpsRedirect {
        status: settings.https_redirect_status.unwrap_or(status),
        trim_slash,
        use_forwarded_host: is_nginx,
    })
}

fn hidden_headers(is_nginx: bool, globals: &Globals) -> Vec<HeaderName> {
    let mut hidden = globals.hidden_headers.clone();
    if is_nginx {
        hidden.extend((!globals.pass_server_header).then_some(SERVER).into_iter().chain([DATE]));
        hidden.extend(NGINX_HIDDEN.map(HeaderName::from_static));
    }
    hidden
}

fn hsts(globals: &Globals) -> HeaderValue {
    let seconds = globals.hsts_seconds.unwrap_or(31_536_000);
    let subdomains = if globals.hsts_subdomains.unwrap_or(true) { "; includeSubDomains" } else { "" };
    let preload = if globals.hsts_preload { "; preload" } else { "" };
    HeaderValue::try_from(format!("max-age={seconds}{subdomains}{preload}")).expect("it is all visible ASCII")
}
