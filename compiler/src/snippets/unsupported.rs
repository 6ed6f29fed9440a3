//! Directives that we do not carry out: those that are safe to leave out, and what to do about the rest.

use super::SnippetDiagnostic;
use super::syntax::Directive;
use crate::diagnostic::quoted;

/// No client or backend can tell that these are left out. A final `*` stands for any ending.
const TUNING: &[(&str, &str)] = &[(
    "proxy_buffer* proxy_busy_buffers_size proxy_max_temp_file_size proxy_temp_file_write_size \
     proxy_headers_hash_* proxy_socket_keepalive proxy_ssl_session_reuse proxy_cache_bypass proxy_no_cache \
     fastcgi_buffer* fastcgi_busy_buffers_size grpc_buffer_size grpc_socket_keepalive client_body_buffer_size \
     client_header_buffer_size subrequest_output_buffer_size output_buffers gzip_buffers gzip_static \
     brotli_buffers brotli_window brotli_static postpone_output sendfile* aio* tcp_nodelay tcp_nopush lingering_* \
     reset_timedout_connection server_tokens etag if_modified_since error_log log_not_found rewrite_log \
     uninitialized_variable_warn limit_req_log_level limit_conn_log_level http2_push* http2_max_field_size \
     http2_max_header_size http2_max_requests http2_idle_timeout ssl_session_cache ssl_buffer_size map_hash_* \
     variables_hash_* server_names_hash_* types_hash_* lua_shared_dict",
    "remove it",
)];

/// These do not decide who gets in either, but someone can tell that they are left out.
const VISIBLE: &[(&str, &str)] = &[
    (
        "large_client_header_buffers",
        "set `large-client-header-buffers` in the ConfigMap, if 64 KiB is too little",
    ),
    ("http2_max_concurrent_streams", "set `http2-max-concurrent-streams` in the ConfigMap"),
    ("keepalive_*", "set `keep-alive` in the ConfigMap"),
    ("client_header_timeout", "set `client-header-timeout` in the ConfigMap"),
    ("send_timeout", "set `--stall-timeout`"),
    ("ssl_session_*", "set `ssl-session-tickets` in the ConfigMap"),
    ("underscores_in_headers ignore_invalid_headers", "move it to a `server-snippet`"),
    ("limit_rate limit_rate_after", "use the `limit-rate` annotation"),
    ("proxy_next_upstream* grpc_next_upstream*", "use the `proxy-next-upstream` annotations"),
    ("proxy_http_version", "use the `proxy-http-version` annotation"),
    ("log_format", "set `log-format-upstream` in the ConfigMap"),
    ("stub_status", "scrape `/metrics` on the admin port"),
    (
        "port_in_redirect server_name_in_redirect proxy_force_ranges proxy_pass_header proxy_ignore_client_abort \
         ssl_stapling* opentelemetry* opentracing*",
        "check that the application works without it",
    ),
];

const ALTERNATIVES: &[(&str, &str)] = &[
    ("proxy_pass grpc_pass fastcgi_* uwsgi_* resolver*", "give the path a rule and a Service of its own"),
    ("root alias index try_files autoindex", "serve the files from a Service"),
    ("include", "write the file's directives in the snippet"),
    ("subs_filter*", "use `sub_filter`, or make the change in the application"),
    ("auth_basic*", "use the `auth-type` and `auth-secret` annotations"),
    ("auth_request", "use the `auth-url` annotation"),
    ("ssl_verify_* ssl_client_certificate", "use the `auth-tls-secret` annotation"),
    ("ssl_*", "move it to a `server-snippet`, or use the ConfigMap's TLS keys"),
    ("proxy_ssl_* grpc_ssl_*", "use the `proxy-ssl-secret` and `proxy-ssl-verify` annotations"),
    ("modsecurity*", "use the `enable-modsecurity` and `modsecurity-snippet` annotations"),
    ("server_name", "use the `server-alias` annotation"),
    ("mirror*", "use the `mirror-target` annotation"),
];

/// Directives that decide who gets in. A final `*` stands for any ending.
const ACCESS: &[(&str, &str)] = &[(
    "allow deny satisfy internal return rewrite if location auth_basic* auth_request* limit_except limit_req \
     limit_conn ssl_verify_* ssl_client_certificate proxy_ssl_verify include modsecurity* access_by_lua*",
    "end the directive before it with `;`",
)];

/// For a directive whose arguments are not read. After a missing `;` they hold the next one, which nginx would
/// have refused to load, and which may be the access rule.
pub(super) fn check_unread(directive: &Directive) -> Result<(), SnippetDiagnostic> {
    match directive.words().into_iter().find_map(|word| Some((word, find(ACCESS, word)?))) {
        Some((word, fix)) => Err(directive.diagnostic(format!("it runs on into {}", quoted(word)), fix)),
        None if directive.block.is_some() => {
            Err(directive.diagnostic("it takes no block", "end it with `;`"))
        }
        None => Ok(()),
    }
}

/// The notice for a directive that is safe to leave out.
pub(super) fn ignore(directive: &Directive) -> Option<SnippetDiagnostic> {
    let name = Some(&directive.name).filter(|name| !name.contains("_by_lua"))?;
    if let Some(fix) = find(TUNING, name) {
        return Some(directive.diagnostic("it only tunes nginx, and is ignored", fix));
    }
    let (cause, fix) = match name.starts_with("proxy_cache") {
        true => (
            "responses are not cached, so each request reaches the backend",
            "cache in the application or in front of postern",
        ),
        false => ("it is not supported and is ignored, which changes what is sent", find(VISIBLE, name)?),
    };
    Some(visible(directive.diagnostic(cause, fix)))
}

pub(super) fn visible(notice: SnippetDiagnostic) -> SnippetDiagnostic {
    SnippetDiagnostic { changes_traffic: true, ..notice }
}

pub(super) fn refuse(directive: &Directive) -> SnippetDiagnostic {
    if directive.name.contains("_by_lua") {
        return directive.diagnostic("code is never run", "move the logic to a service behind `auth-url`");
    }
    let fix = find(ALTERNATIVES, &directive.name);
    directive.diagnostic("it is not supported", fix.unwrap_or("check its spelling, or do its job elsewhere"))
}

fn find(table: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    let covers = |entry: &str| entry.strip_suffix('*').map_or(entry == name, |start| name.starts_with(start));
    table.iter().find(|(names, _)| names.split(' ').any(covers)).map(|(_, fix)| *fix)
}
