//! The keys that we know. Of two that set the same thing, the later wins.

use postern_core::spec::{Case, Name, Template, Test};

use super::{Effect, Globals, Key, Restricts};
use crate::NamespacedName;
use crate::annotations::{Snippets, set};
use crate::snippets::Context;
use crate::values::{
    Parsed, Refusal, boolean, choice, ciphers, header_name, header_names, integer, invalid, items, networks,
    not_one_of, pattern, redirect_status, status, time, timeout, tls_versions,
};

type Parser = fn(&str, &mut Globals) -> Parsed<()>;

#[rustfmt::skip]
pub(super) const KEYS: &[Key] = &[
    fail_closed("use-forwarded-headers", set!(proxy.trust_every_peer = boolean),
        "Trust X-Forwarded-Proto, -Host and -Port from every peer, and the client's address from `proxy-real-ip-cidr`."),
    fail_closed("enable-real-ip", set!(real_address = boolean), "Trust only the client's address, from `proxy-real-ip-cidr`."),
    fail_closed("use-proxy-protocol", set!(proxy_protocol = boolean), "Expect a PROXY protocol header from every peer, and trust it from `proxy-real-ip-cidr`."),
    fail_closed("proxy-real-ip-cidr", set!(trusted_peers = networks), 
        "The peers that may name the client's address (all). Where it covers all, access rules and limits judge the last public hop."),
    fail_closed("forwarded-for-header", set!(address_header = header_name), "Where they name it (X-Forwarded-For)."),
    own("compute-full-forwarded-for", set!(full_chain = boolean),
        "With `use-forwarded-headers`, send the incoming X-Forwarded-For and the peer, not the client's address alone."),
    own("proxy-add-original-uri-header", set!(send_original_uri = boolean), "Replace the client's X-Original-URI with its target."),
    own("generate-request-id", set!(make_request_id = boolean), "Make an X-Request-ID when the client sends none (`true`)."),

    own("allow-snippet-annotations", set!(allow_snippets = boolean),
        "With the risk level `Critical`, the same as `--allow-snippets`.").convertible(),
    own("annotations-risk-level", set!(allow_critical = |value| choice(value, RISKS)),
        "`Critical` lets snippets be allowed. No other annotation depends on it.").convertible(),
    own("annotation-value-word-blocklist", set!(defaults.blocked_words = |list| Ok(Vec::from_iter(items(list).map(Name::from)))),
        "An ingress-nginx annotation whose value has one of these words is not applied, and its Ingress returns 503."),
    own("allow-cross-namespace-resources", set!(allow_cross_namespace = boolean),
        "Let annotations name Secrets and ConfigMaps in other namespaces.").convertible(),
    own("global-allowed-response-headers", set!(allowed_response_headers = header_names), "The names that `custom-headers` may set.").convertible(),
    fail_closed("server-snippet", set!(snippets.server = |text| Snippets::standalone(text, Context::Server)),
        "A [snippet](snippets.md) for every host.").convertible().restricts(Restricts::ByDirective),
    fail_closed("location-snippet", set!(snippets.path = |text| Snippets::standalone(text, Context::Location)), "The same, for every path.").convertible().restricts(Restricts::ByDirective),
    fail_closed("global-auth-snippet", set!(snippets.auth = |text| Snippets::standalone(text, Context::Auth)),
        "The same, for the request to `global-auth-url`."),
    not_needed("strict-validate-path-type", "It is a rule of the admission webhook, and we have none."),

    default("whitelist-source-range").restricts(Restricts::WhenSet),
    default("allowlist-source-range").restricts(Restricts::WhenSet),
    default("denylist-source-range").restricts(Restricts::WhenSet),
    fail_closed("block-cidrs", set!(blocked_networks = networks), "These clients get 403 on every route at the Ingress address, even with `satisfy: any`.").restricts(Restricts::WhenSet),
    fail_closed("block-user-agents", set!(blocked_agents = tests), "A list of whole values, `~regex` and `~*caseless regex` that get 403.").restricts(Restricts::WhenSet),
    fail_closed("block-referers", set!(blocked_referers = tests), "The same, for Referer.").restricts(Restricts::WhenSet),
    fail_closed("limit-conn-zone-variable", by_address, "Limits count by the client's address, so only `$binary_remote_addr` and `$remote_addr` are valid."),
    fail_closed("disable-ipv6", set!(proxy.refuse_ipv6 = boolean), "Close every connection from an IPv6 peer."),
    fail_closed("bind-address", everywhere, "Only `0.0.0.0` and `::` are valid. Name another in `--http-addr` and `--https-addr`.").restricts(Restricts::WhenInvalid),
    own("limit-req-status-code", set!(rate_status = |value| status(value, 400, 599)), "The status over a rate limit (503)."),
    own("limit-conn-status-code", set!(concurrent_status = |value| status(value, 400, 599)), "The status over `limit-connections` (503)."),
    auth("global-auth-url", "auth-url").restricts(Restricts::WhenSet),
    auth("global-auth-method", "auth-method"),
    auth("global-auth-signin", "auth-signin"),
    auth("global-auth-signin-redirect-param", "auth-signin-redirect-param"),
    auth("global-auth-response-headers", "auth-response-headers"),
    auth("global-auth-request-redirect", "auth-request-redirect"),
    auth("global-auth-cache-key", "auth-cache-key"),
    auth("global-auth-cache-duration", "auth-cache-duration"),
    auth("global-auth-always-set-cookie", "auth-always-set-cookie"),
    own("no-auth-locations", set!(paths_without_auth = paths),
        "Declared paths that start with one of these skip authentication, as ACME challenges always do."),

    default("ssl-redirect"),
    default("force-ssl-redirect"),
    default("use-port-in-redirects"),
    default("relative-redirects"),
    default("preserve-trailing-slash"),
    own("http-redirect-code", set!(redirect_status = redirect_status),
        "The status of the HTTPS and `www` redirects: 301, 302, 307 or 308 (default).").convertible(),
    own("no-tls-redirect-locations", set!(paths_without_redirect = paths),
        "Declared paths that start with one of these skip the HTTPS redirect, as ACME challenges always do.").convertible(),
    own("hsts", set!(hsts = boolean), "Send Strict-Transport-Security over TLS. `true` by default in the ingress-nginx dialect.").convertible(),
    own("hsts-max-age", set!(hsts_seconds = integer::<u64>), "Seconds (31536000).").convertible(),
    own("hsts-include-subdomains", set!(hsts_subdomains = boolean), "`true` by default.").convertible(),
    own("hsts-preload", set!(hsts_preload = boolean), "`false` by default.").convertible(),
    own("ssl-protocols", set!(tls.suites.versions = tls_versions), "`TLSv1.2`, `TLSv1.3` or both (default). Older versions are never spoken."),
    own("ssl-ciphers", set!(tls.suites.ciphers = ciphers), "An OpenSSL list that narrows our TLS 1.2 suites."),
    fail_closed("ssl-reject-handshake", set!(proxy.refuse_unknown_names = boolean), "Fail the handshake for a name that no host has.").restricts(Restricts::WhenTrue),
    own("use-http2", set!(proxy.refuse_http2 = |value| boolean(value).map(|on| !on)), "Offer HTTP/2 to clients (`true`)."),
    own("keep-alive", set!(proxy.idle_timeout = timeout), "Seconds to wait for a client's next request. It overrides `--idle-timeout`."),
    own("client-header-timeout", set!(proxy.head_timeout = timeout), "Seconds for a request's head. It overrides `--head-timeout`."),
    own("client-body-timeout", set!(proxy.body_timeout = timeout),
        "Seconds that a client may pause in a request's body. For that, it overrides `--stall-timeout`."),

    own("proxy-stream-timeout", set!(proxy.streams.idle_timeout = time), "How long a TCP service's connection (`600s`) or a UDP session (`60s`) may be silent."),
    not_needed("proxy-stream-responses", "A UDP session lasts until it is silent, or its place is needed."),

    default("proxy-body-size"),
    default("proxy-request-buffering"),
    default("client-body-buffer-size"),
    default("proxy-connect-timeout"),
    default("proxy-read-timeout"),
    default("proxy-send-timeout"),
    default("proxy-http-version"),
    default("proxy-next-upstream"),
    default("proxy-next-upstream-tries"),
    default("proxy-next-upstream-timeout"),
    own("retry-non-idempotent", set!(defaults.backends.retry_any_method = boolean), "Adds `non_idempotent` to every `proxy-next-upstream`."),
    own("proxy-ssl-location-only", set!(backend_tls_per_ingress = boolean),
        "`proxy-ssl-*` annotations apply only to their own Ingress, and not to its whole host."),
    default("load-balance"),
    default("upstream-hash-by"),
    default("service-upstream"),
    default("custom-http-errors"),
    default("disable-proxy-intercept-errors"),
    default("proxy-redirect-from"),
    default("proxy-redirect-to"),
    default("proxy-cookie-path"),
    default("proxy-cookie-domain"),
    default("limit-rate"),
    default("limit-rate-after"),
    default("proxy-buffering"),
    default("proxy-buffer-size"),
    default("proxy-buffers-number"),
    default("proxy-busy-buffers-size"),
    default("proxy-max-temp-file-size"),

    fail_closed("proxy-set-headers", set!(request_headers = object), "`NS/NAME` of a ConfigMap of request headers. Values may have variables.").convertible(),
    own("add-headers", set!(response_headers = object), "The same, for responses.").convertible(),
    own("hide-headers", set!(hidden_headers = header_names), "Removed from backends' responses.").convertible(),
    own("server-tokens", set!(sends_server_header = boolean), "Send our own Server header."),
    own("allow-backend-server-header", set!(pass_server_header = boolean), "Pass the backend's Server header on."),
    own("enable-underscores-in-headers", set!(proxy.allow_underscores = boolean), "Pass on request headers with `_` in their names."),
    own("ignore-invalid-headers", only_on, "Headers with invalid names are always dropped, so `false` is not supported."),
    own("use-gzip", set!(gzip = boolean), "Compress responses."),
    own("gzip-level", set!(gzip_level = gzip_level), "From 1 (default) to 9."),
    own("gzip-min-length", set!(gzip_min_bytes = integer::<u64>), "Shorter responses are left alone (256)."),
    own("gzip-types", set!(gzip_types = media_types), "Media types beside `text/html`, or `*`. By default the common text types."),
    own("enable-brotli", set!(brotli = boolean), "Turns on gzip instead, with a warning."),

    own("log-format-upstream", set!(proxy.log_format = log_format), "The line of `--access-log nginx`."),
    own("log-format-escape-json", set!(proxy.log_escapes_json = boolean), "Escape that line's variables for JSON strings."),
    own("log-format-stream", set!(proxy.streams.log_format = log_format), "The line for TCP and UDP services."),
    own("disable-http-access-log", set!(unlogged = boolean), "Log no request."),
    own("disable-stream-access-log", set!(proxy.streams.unlogged = boolean), "Log nothing for TCP and UDP services."),
    own("disable-access-log", no_log, "Both of those."),
    own("enable-access-log-for-default-backend", set!(log_unrouted = boolean),
        "In the ingress-nginx dialect, also log the requests that no Ingress takes."),

    not_needed("keep-alive-requests", "A connection's memory does not grow with its requests."),
    not_needed("upstream-keepalive-connections", POOLS),
    not_needed("upstream-keepalive-requests", POOLS),
    not_needed("upstream-keepalive-time", POOLS),
    not_needed("proxy-headers-hash-max-size", TABLES),
    not_needed("proxy-headers-hash-bucket-size", TABLES),
    not_needed("server-name-hash-max-size", TABLES),
    not_needed("server-name-hash-bucket-size", TABLES),
    not_needed("map-hash-bucket-size", TABLES),
    not_needed("variables-hash-max-size", TABLES),
    not_needed("variables-hash-bucket-size", TABLES),
    not_needed("lua-shared-dicts", TABLES),
    not_needed("client-header-buffer-size", "The buffer for a request's head grows as needed."),
    not_needed("max-worker-open-files", "The limit on open files is raised at start."),
    not_needed("nginx-status-ipv4-whitelist", STATUS),
    not_needed("nginx-status-ipv6-whitelist", STATUS),
    not_needed("forwarded-for-proxy-protocol-header", "The client's address needs no header of nginx's own."),
    unsupported("forwarded-host-header", "X-Original-Forwarded-Host always comes from X-Forwarded-Host."),
    unsupported("ssl-early-data", "Early data can be replayed, and is never accepted."),
    unsupported("use-geoip", GEOIP),
    unsupported("use-geoip2", GEOIP),
    unsupported("large-client-header-buffers", "Use `--max-head-size`."),
    unsupported("upstream-keepalive-timeout", "Use `--pool-idle-timeout`."),
    unsupported("http2-max-concurrent-streams", "Use `--max-streams`."),
    unsupported("worker-processes", "Use `--workers`."),
    unsupported("max-worker-connections", "Use `--max-connections`."),
    unsupported("worker-shutdown-timeout", "Use `--drain-timeout`."),
    unsupported("error-log-level", "Use `--log-level`."),
    unsupported("enable-ocsp", "OCSP answers are not stapled."),
    unsupported("enable-opentelemetry", "We make no spans, and trace headers pass through."),
    unsupported("main-snippet", "It configures nginx's processes."),
    refused("http-snippet", "It may deny requests, so it cannot be ignored."),
    refused("stream-snippet", "It may deny connections, so it cannot be ignored."),
    refused("plugins", "Lua is never run, and a plugin may deny requests. Put its checks behind `global-auth-url`."),
    refused("global-rate-limit-memcached-host", "No limit is shared between replicas. Use `limit-rps`."),
    refused("modsecurity-snippet", FIREWALL),
    refused("enable-modsecurity", FIREWALL),
    refused("enable-owasp-modsecurity-crs", FIREWALL),
];

const POOLS: &str = "Pools of connections size themselves.";
const TABLES: &str = "Tables size themselves.";
const STATUS: &str = "`/nginx_status` refuses every client.";
const GEOIP: &str = "A rule that reads a GeoIP variable is invalid.";
const FIREWALL: &str = "Put a web application firewall in front instead.";
const RISKS: &[(&str, bool)] = &[("Critical", true), ("High", false), ("Medium", false), ("Low", false)];

impl Key {
    const fn new(name: &'static str, effect: Effect) -> Self {
        Self { name, effect, restricts: Restricts::Never, is_convertible: false }
    }

    const fn restricts(self, restricts: Restricts) -> Self {
        Self { restricts, ..self }
    }

    const fn convertible(self) -> Self {
        Self { is_convertible: true, ..self }
    }
}

const fn default(name: &'static str) -> Key {
    Key::new(name, Effect::Default(name))
}

const fn auth(name: &'static str, annotation: &'static str) -> Key {
    Key::new(name, Effect::Auth(annotation))
}

const fn own(name: &'static str, parse: Parser, doc: &'static str) -> Key {
    Key::new(name, Effect::Own { parse, fails_closed: false, doc })
}

const fn fail_closed(name: &'static str, parse: Parser, doc: &'static str) -> Key {
    Key::new(name, Effect::Own { parse, fails_closed: true, doc })
}

const fn not_needed(name: &'static str, reason: &'static str) -> Key {
    Key::new(name, Effect::NotNeeded(reason))
}

const fn unsupported(name: &'static str, doc: &'static str) -> Key {
    Key::new(name, Effect::Unsupported { fails_closed: false, doc })
}

const fn refused(name: &'static str, doc: &'static str) -> Key {
    Key::new(name, Effect::Unsupported { fails_closed: true, doc }).restricts(Restricts::WhenInvalid)
}

fn by_address(value: &str, _: &mut Globals) -> Parsed<()> {
    let is_address = matches!(value.trim(), "$binary_remote_addr" | "$remote_addr");
    is_address.then_some(()).ok_or_else(|| Refusal::WithFix {
        cause: "limits can count only by the client's address".to_owned(),
        fix: "remove it. To count the clients behind a proxy, list that in `proxy-real-ip-cidr`".to_owned(),
    })
}

fn everywhere(list: &str, _: &mut Globals) -> Parsed<()> {
    let is_everywhere = items(list).all(|item| matches!(item, "0.0.0.0" | "::" | "[::]"));
    is_everywhere.then_some(()).ok_or_else(|| Refusal::WithFix {
        cause: "the sockets' addresses come from flags".to_owned(),
        fix: "name the address in `--http-addr` and `--https-addr`, and remove this key".to_owned(),
    })
}

fn no_log(value: &str, globals: &mut Globals) -> Parsed<()> {
    let is_off = boolean(value)?;
    globals.unlogged |= is_off;
    globals.proxy.streams.unlogged |= is_off;
    Ok(())
}

fn only_on(value: &str, _: &mut Globals) -> Parsed<()> {
    boolean(value)?.then_some(()).ok_or(Refusal::Unsupported)
}

fn object(value: &str) -> Parsed<NamespacedName> {
    value.trim().parse().map_err(|_| not_one_of(value, "`NAMESPACE/NAME`"))
}

fn paths(list: &str) -> Parsed<Vec<Name>> {
    let path =
        |item: &str| item.starts_with('/').then(|| item.into()).ok_or_else(|| not_one_of(item, "a path"));
    items(list).map(path).collect()
}

/// As in an nginx `map`, where a plain value is compared whole and without case.
fn tests(list: &str) -> Parsed<Vec<Test>> {
    let test = |item: &str| match item.trim_matches('"').strip_prefix('~') {
        Some(source) => match source.strip_prefix('*') {
            Some(caseless) => pattern(caseless, Case::Insensitive),
            None => pattern(source, Case::Sensitive),
        },
        None => {
            let escaped: String =
                item.trim_matches('"').bytes().map(|byte| format!("\\x{byte:02x}")).collect();
            pattern(&format!("^{escaped}$"), Case::Insensitive)
        }
    };
    items(list).map(|item| test(item).map(Test::Matches)).collect()
}

fn gzip_level(value: &str) -> Parsed<u32> {
    integer(value)
        .ok()
        .filter(|level| (1..=9).contains(level))
        .ok_or_else(|| not_one_of(value, "from 1 to 9"))
}

fn media_types(list: &str) -> Parsed<Vec<Name>> {
    Ok(list.split_whitespace().map(|name| name.to_ascii_lowercase().into()).collect())
}

/// Long formats are folded over several lines in YAML, and a log line must stay one.
fn log_format(value: &str) -> Parsed<Template> {
    let line = value.trim().lines().collect::<Vec<_>>().join(" ");
    // A name that nothing sets is an empty field.
    Template::parse_leniently(&line).map_err(|error| invalid(error.to_string()))
}
