//! Directives that we do not carry out: those that are safe to leave out, and what to do about the rest.

use super::SnippetDiagnostic;
use super::syntax::Directive;
use crate::diagnostic::quoted;

/// None of these decides who gets in or where a request goes. A final `*` stands for any ending.
const TUNING: &[(&str, &str)] = &[
    (
        "large_client_header_buffers client_header_buffer_size http2_max_*",
        "size heads with `--max-head-size`",
    ),
    ("keepalive_* http2_idle_timeout", "set `--idle-timeout`"),
    ("client_header_timeout", "set `--head-timeout`"),
    ("send_timeout", "set `--stall-timeout`"),
    (
        "proxy_buffer* proxy_busy_buffers_size proxy_max_temp_file_size proxy_temp_file_write_size \
         proxy_headers_hash_* proxy_socket_keepalive proxy_ssl_session_reuse \
         proxy_cache_bypass proxy_no_cache proxy_ignore_client_abort grpc_buffer_size \
         grpc_socket_keepalive client_body_buffer_size subrequest_output_buffer_size output_buffers \
         postpone_output sendfile* tcp_nodelay tcp_nopush lingering_* reset_timedout_connection \
         server_tokens etag \
         if_modified_since error_log log_not_found rewrite_log uninitialized_variable_warn http2_push* \
         ssl_session_* ssl_buffer_size ssl_stapling* opentelemetry* opentracing*",
        "remove it",
    ),
];

/// These do not decide who gets in either, but clients or backends can tell that they are left out.
const VISIBLE: &[(&str, &str)] = &[
    ("gzip* brotli*", "set `use-gzip` in the ConfigMap"),
    ("underscores_in_headers ignore_invalid_headers", "set `enable-underscores-in-headers` in the ConfigMap"),
    ("proxy_intercept_errors", "use the `custom-http-errors` annotation"),
    ("limit_rate limit_rate_after", "use the `limit-rate` annotation"),
    ("proxy_next_upstream* grpc_next_upstream*", "use the `proxy-next-upstream` annotations"),
    ("proxy_http_version", "use the `proxy-http-version` annotation"),
    ("charset", "name the charset in the application's Content-Type"),
    (
        "chunked_transfer_encoding port_in_redirect server_name_in_redirect proxy_force_ranges proxy_pass_header",
        "check that the application works without it",
    ),
];

const ALTERNATIVES: &[(&str, &str)] = &[
    ("proxy_pass grpc_pass fastcgi_* uwsgi_* resolver*", "give the path a rule and a Service of its own"),
    ("root alias index try_files autoindex", "serve the files from a Service"),
    ("include", "write the file's directives in the snippet"),
    ("subs_filter*", "use `sub_filter`, or make the change in the application"),
    ("proxy_cache*", "cache in the application or in front of postern"),
    ("error_page", "use the `custom-http-errors` annotation"),
    ("auth_basic*", "use the `auth-type` and `auth-secret` annotations"),
    ("auth_request", "use the `auth-url` annotation"),
    ("limit_req* limit_conn*", "use the `limit-rps` or `limit-connections` annotation"),
    ("limit_except", "write `if ($request_method !~ ^(GET|HEAD)$) { return 403; }`"),
    ("ssl_verify_* ssl_client_certificate", "use the `auth-tls-secret` annotation"),
    ("ssl_*", "use the `ssl-ciphers` annotation, or the ConfigMap's TLS keys"),
    ("proxy_ssl_* grpc_ssl_*", "use the `proxy-ssl-secret` and `proxy-ssl-verify` annotations"),
    ("set_real_ip_from real_ip_*", "set `--trusted-proxies`"),
    ("server_name", "use the `server-alias` annotation"),
    ("mirror*", "use the `mirror-target` annotation"),
];

/// Directives that decide who gets in. A final `*` stands for any ending.
const ACCESS: &[(&str, &str)] = &[(
    "allow deny satisfy internal return rewrite if location auth_basic* auth_request* limit_except limit_req* \
     limit_conn* ssl_verify_* ssl_client_certificate proxy_ssl_verify include modsecurity* access_by_lua*",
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
    let tuning =
        find(TUNING, name).map(|fix| directive.diagnostic("it only tunes nginx, and is ignored", fix));
    let cause = "it is not supported and is ignored, which changes what is sent";
    tuning.or_else(|| Some(directive.diagnostic(cause, find(VISIBLE, name)?)))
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
