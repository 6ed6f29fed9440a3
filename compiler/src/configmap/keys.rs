//! The keys that we know. Of two that set the same thing, the later wins.

use std::num::{NonZeroU16, NonZeroUsize};

use postern_core::spec::{Name, Template};

use super::parsers::*;
use super::tracing::{SAMPLERS, ratio};
use super::{Effect, Globals, Key, Restricts};
use crate::annotations::set;
use crate::snippets::Context;
use crate::values::{
    Parsed, boolean, choice, ciphers, header_name, header_names, integer, items, networks, redirect_status,
    status, time, timeout, tls_versions, word,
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
    fail_closed("forwarded-for-header", set!(address_header = header_name), "Where they name it (X-Forwarded-For). It is passed on as X-Original-Forwarded-For."),
    own("forwarded-host-header", set!(host_header = header_name), "The header that is passed on as X-Original-Forwarded-Host (X-Forwarded-Host)."),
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
    default("enable-opentelemetry"),
    default("opentelemetry-operation-name"),
    default("opentelemetry-trust-incoming-span"),
    own("otlp-collector-host", set!(tracing.host = word), "Where to send [spans](tracing.md), over gRPC without TLS. It replaces the `OTEL_*` variables' collector."),
    own("otlp-collector-port", set!(tracing.port = integer::<NonZeroU16>), "Its port (4317)."),
    own("otel-service-name", set!(tracing.service_name = |name| Ok(Name::from(name.trim()))), "The spans' `service.name` (`nginx`)."),
    own("otel-sampler", set!(tracing.sampler = |name| choice(name, SAMPLERS)), "`AlwaysOn` (default), `AlwaysOff` or `TraceIdRatioBased`."),
    own("otel-sampler-ratio", set!(tracing.ratio = ratio), "The share of traces that `TraceIdRatioBased` samples (0.01)."),
    own("otel-sampler-parent-based", set!(tracing.follows_parent = boolean), "Sample a request if its caller did (`true`)."),
    own("otel-max-queuesize", set!(tracing.queue_size = integer::<NonZeroUsize>), "How many spans may wait to be sent (2048). More are dropped."),
    own("otel-max-export-batch-size", set!(tracing.batch_size = integer::<NonZeroUsize>), "How many are sent at once (512)."),
    own("otel-schedule-delay-millis", set!(tracing.delay_millis = integer::<u32>), "The longest that a span waits for its batch to fill (5000)."),
    not_needed("opentelemetry-config", "It names a file that ingress-nginx writes from these keys."),
    own("use-geoip2", geoip, "Define the [`$geoip2_*` variables](snippets.md#geoip) of the databases in `--geoip-dir`."),
    not_needed("geoip2-autoreload-in-minutes", "A database is read again as soon as its file changes."),
    fail_closed("http-snippet", http_snippet, "A [snippet](snippets.md#http-snippet) with variables, zones and rules for every host.").restricts(Restricts::ByDirective),
    fail_closed("server-snippet", |text, all| snippet(text, Context::Server, all).map(|it| all.snippets.server = it),
        "A [snippet](snippets.md) for every host.").convertible().restricts(Restricts::ByDirective),
    fail_closed("location-snippet", |text, all| snippet(text, Context::Location, all).map(|it| all.snippets.path = it), "The same, for every path.").convertible().restricts(Restricts::ByDirective),
    fail_closed("global-auth-snippet", |text, all| snippet(text, Context::Auth, all).map(|it| all.snippets.auth = it),
        "The same, for the request to `global-auth-url`."),
    own("default-type", set!(default_type = |value| word(value).map(|it| Template::literal(&it))), "The type of a snippet's `return` with text."),
    fail_closed("enable-modsecurity", |value, all| all.firewall_settings.switch(value).map(|on| all.firewall_settings.is_on = Some(on)),
        "Turn on [the firewall](firewall.md) for every route at the Ingress address.").restricts(Restricts::WhenTrue),
    fail_closed("enable-owasp-modsecurity-crs", |value, all| all.firewall_settings.switch(value).map(|on| all.firewall_settings.has_core_rules = on),
        "Add the Core Rule Set to it.").restricts(Restricts::WhenTrue),
    fail_closed("modsecurity-snippet", firewall_rules, "Its rules and settings, in place of the usual settings.").restricts(Restricts::WhenSet),
    not_needed("strict-validate-path-type", "It guards nginx's configuration file, and we write none."),

    default("whitelist-source-range").restricts(Restricts::WhenSet),
    default("allowlist-source-range").restricts(Restricts::WhenSet),
    default("denylist-source-range").restricts(Restricts::WhenSet),
    fail_closed("block-cidrs", set!(blocked_networks = networks), "These clients get 403 on every route at the Ingress address, even with `satisfy: any`.").restricts(Restricts::WhenSet),
    fail_closed("block-user-agents", set!(blocked_agents = tests), "A list of whole values, `~regex` and `~*caseless regex` that get 403.").restricts(Restricts::WhenSet),
    fail_closed("block-referers", set!(blocked_referers = tests), "The same, for Referer.").restricts(Restricts::WhenSet),
    fail_closed("limit-conn-zone-variable", by_address, "Limits count by the client's address, so only `$binary_remote_addr` and `$remote_addr` are valid."),
    fail_closed("disable-ipv6", set!(proxy.refuse_ipv6 = boolean), "Close every connection from an IPv6 peer."),
    fail_closed("bind-address", everywhere, "Only `0.0.0.0` and `::` are valid. Name another in `--http-addr` and `--https-addr`.").restricts(Restricts::WhenInvalid),
    fail_closed("bind-address-ipv4", everywhere, "The same.").restricts(Restricts::WhenInvalid),
    fail_closed("bind-address-ipv6", everywhere, "The same.").restricts(Restricts::WhenInvalid),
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
    own("ssl-session-tickets", set!(tls.refuses_tickets = |value| boolean(value).map(|on| !on)), "`false` resumes no TLS session. Without the key, sessions resume."),
    own("ssl-ecdh-curve", only_auto, "Only `auto` is supported."),
    own("enable-ocsp", set!(wants_ocsp = boolean), "OCSP answers are not stapled. That gets a warning if a served certificate names a responder."),
    fail_closed("ssl-reject-handshake", set!(proxy.refuse_unknown_names = boolean), "Fail the handshake for a name that no host has.").restricts(Restricts::WhenTrue),
    own("use-http2", set!(proxy.refuse_http2 = |value| boolean(value).map(|on| !on)), "Offer HTTP/2 to clients (`true`)."),
    own("keep-alive", set!(proxy.idle_timeout = timeout), "Seconds to wait for a client's next request. It overrides `--idle-timeout`."),
    own("client-header-timeout", set!(proxy.head_timeout = timeout), "Seconds for a request's head. It overrides `--head-timeout`."),
    own("client-body-timeout", set!(proxy.body_timeout = timeout),
        "Seconds that a client may pause in a request's body. For that, it overrides `--stall-timeout`."),

    own("large-client-header-buffers", set!(proxy.process.head_bytes = head_bytes), "Their count times their size overrides `--max-head-size`."),
    own("http2-max-concurrent-streams", set!(proxy.process.streams = |value| integer(value).map(|it: std::num::NonZeroU16| u32::from(it.get()))), "It overrides `--max-streams`."),
    own("upstream-keepalive-timeout", set!(proxy.process.pool_idle_timeout = timeout), "Seconds. It overrides `--pool-idle-timeout`."),
    own("worker-processes", set!(proxy.process.workers = count_or_auto), "New connections go to this many of the `--workers`. It cannot add any."),
    own("max-worker-connections", set!(proxy.process.connections_per_worker = count_or_auto), "Times the workers in use, it lowers `--max-connections`."),
    own("worker-shutdown-timeout", set!(proxy.process.drain_timeout = time), "It overrides `--drain-timeout`. The Pod's grace period must cover it."),

    own("proxy-stream-next-upstream", only_on, "A connection that fails is always tried on another endpoint, so `false` is not supported."),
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
    own("enable-underscores-in-headers", set!(inherited.allows_underscores = boolean), "Pass on request headers with `_` in their names."),
    own("ignore-invalid-headers", set!(inherited.ignores_invalid_headers = boolean), "`false` passes on those with `_`, `.` and other signs."),
    own("use-gzip", set!(gzip.is_on = boolean), "Compress responses with gzip."),
    own("gzip-level", set!(gzip.level = gzip_level), "From 1 (default) to 9."),
    own("gzip-min-length", set!(gzip.min_bytes = integer::<u64>), "Shorter responses are left alone (256)."),
    own("gzip-types", set!(gzip.types = media_types), "Media types beside `text/html`, or `*`. By default the common text types."),
    own("gzip-disable", set!(gzip.skipped_agents = agents), "A regex for the user agents that get no gzip."),
    own("enable-brotli", set!(brotli.is_on = boolean), "Compress responses with Brotli, which is preferred to gzip."),
    own("brotli-level", set!(brotli.level = brotli_level), "From 0 to 11 (4). Above 6 it counts as 6, so that no response holds others up."),
    own("brotli-min-length", set!(brotli.min_bytes = integer::<u64>), "Shorter responses are left alone (20)."),
    own("brotli-types", set!(brotli.types = media_types), "As `gzip-types`."),

    own("log-format-upstream", set!(proxy.log_format = log_format), "The line of `--access-log nginx`."),
    own("log-format-escape-json", set!(proxy.log_escapes_json = boolean), "Escape that line's variables for JSON strings."),
    own("log-format-stream", set!(proxy.streams.log_format = log_format), "The line for TCP and UDP services."),
    own("disable-http-access-log", set!(unlogged = boolean), "Log no request."),
    own("disable-stream-access-log", set!(proxy.streams.unlogged = boolean), "Log nothing for TCP and UDP services."),
    own("disable-access-log", no_log, "Both of those."),
    own("enable-access-log-for-default-backend", set!(log_unrouted = boolean),
        "In the ingress-nginx dialect, also log the requests that no Ingress takes."),

    own("skip-access-log-urls", set!(proxy.unlogged_targets = paths), "Requests with exactly these paths and queries are not logged."),
    own("error-log-level", set!(proxy.process.log_level = log_level), "It overrides `--log-level`. `notice` is `info`."),
    own("access-log-path", standard_stream, STREAMS),
    own("http-access-log-path", standard_stream, STREAMS),
    own("stream-access-log-path", standard_stream, STREAMS),
    own("error-log-path", standard_stream, STREAMS),
    own("access-log-params", only_buffering, "Lines are always written in batches. Only `buffer=` and `flush=` are accepted."),

    not_needed("app-root", ONLY_ANNOTATION),
    not_needed("upstream-hash-by-subset", ONLY_ANNOTATION),
    not_needed("upstream-hash-by-subset-size", ONLY_ANNOTATION),
    not_needed("enable-aio-write", PROCESSES),
    not_needed("enable-multi-accept", PROCESSES),
    not_needed("enable-serial-reloads", PROCESSES),
    not_needed("reuse-port", PROCESSES),
    not_needed("worker-cpu-affinity", PROCESSES),
    not_needed("http2-max-field-size", OBSOLETE),
    not_needed("http2-max-header-size", OBSOLETE),
    not_needed("http2-max-requests", OBSOLETE),
    not_needed("grpc-buffer-size-kb", "The buffer for a response's head grows as needed."),
    not_needed("proxy-protocol-header-timeout", "It is for the controller's own relay, and `--handshake-timeout` covers every PROXY header."),
    not_needed("ssl-buffer-size", "A TLS record is sent as soon as there is anything to send."),
    not_needed("ssl-dh-param", "No DHE suite is offered."),
    not_needed("ssl-session-cache", TICKETS),
    not_needed("ssl-session-cache-size", TICKETS),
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
    unsupported("forwarded-for-proxy-protocol-header", "That header is always X-Forwarded-For-Proxy-Protocol."),
    unsupported("ssl-early-data", "Early data can be replayed, and is never accepted."),
    unsupported("ssl-session-ticket-key", "Keys are replaced every six hours. `--session-ticket-secret` shares them between replicas."),
    unsupported("ssl-session-timeout", "A ticket lasts for up to twelve hours."),
    unsupported("use-geoip", "MaxMind has retired that format. Use `use-geoip2`."),
    unsupported("disable-ipv6-dns", "A name's addresses of both families are tried."),
    unsupported("debug-connections", "`postern explain` shows what happens to a request."),
    unsupported("enable-auth-access-log", "A request has one line, whose reason tells what its auth service said."),
    unsupported("log-format-escape-none", "A client's text is always escaped."),
    unsupported("enable-syslog", STREAMS),
    unsupported("syslog-host", STREAMS),
    unsupported("syslog-port", STREAMS),
    unsupported("proxy-stream-next-upstream-tries", STREAM_ATTEMPTS),
    unsupported("proxy-stream-next-upstream-timeout", STREAM_ATTEMPTS),
    unsupported("main-snippet", "It configures nginx's processes."),
    refused("stream-snippet", "It may deny connections, so it cannot be ignored."),
    refused("plugins", "Lua is never run, and a plugin may deny requests. Put its checks behind `global-auth-url`."),
    refused("global-rate-limit-memcached-host", "Use `limit-rps`, or a RoutePolicy's shared limit."),
];

const POOLS: &str = "Pools of connections size themselves.";
const TABLES: &str = "Tables size themselves.";
const STATUS: &str = "`/nginx_status` refuses every client.";
const STREAMS: &str = "Logs go only to stdout and stderr.";
const STREAM_ATTEMPTS: &str = "A connection is tried on up to three endpoints.";
const ONLY_ANNOTATION: &str = "ingress-nginx reads only the annotation of this name.";
const PROCESSES: &str = "It tunes nginx's processes.";
const OBSOLETE: &str = "nginx ignores it too.";
const TICKETS: &str = "Sessions resume by tickets, which need no cache.";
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
