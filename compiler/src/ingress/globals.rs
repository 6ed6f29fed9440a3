//! The operator's ConfigMaps, looked up and made ready for every route to use.

use std::sync::Arc;

use http::HeaderName;
use http::header::HOST;
use postern_core::spec::{Builtin, Definitions, HeaderEdit, Name, RealAddress, Settings, Spec};

use crate::annotations::ClosedScope;
use crate::configmap::{self, Globals};
use crate::context::Report;
use crate::objects::{ConfigMap, Kind};
use crate::snippets::{Coding, Inherited, RealIpSettings};
use crate::store::lookups::Reader;
use crate::values::{Defined, Parsed, Refusal, header_name, template};
use crate::{Code, Diagnostic, Dialect, Field, NamespacedName, Options, Store};

/// ingress-nginx's default, less the `text/html` that every list has.
const TEXT_TYPES: &str = "application/atom+xml application/javascript application/x-javascript application/json \
    application/rss+xml application/vnd.ms-fontobject application/x-font-ttf application/x-web-app-manifest+json \
    application/xhtml+xml application/xml font/opentype image/svg+xml image/x-icon text/css text/javascript \
    text/plain text/x-component";

pub(crate) fn load(store: &Store, options: &Options, report: &mut Report) -> Globals {
    let mut globals = Globals::new(&options.capabilities);
    if let Some(key) = &options.config_map {
        if let Some(map) = look_up(key, store, report) {
            let (parsed, diagnostics) = configmap::parse(
                map,
                store.last_good().config_map(key).map(|kept| &**kept),
                &options.capabilities,
            );
            diagnostics.into_iter().for_each(|diagnostic| report.add(diagnostic));
            globals = parsed;
            if let Err(Refusal::Invalid(cause)) = globals.load_firewall() {
                let diagnostic = Diagnostic::new(
                    Code::UnusableConfigMap,
                    format!("{cause}, so nothing is served"),
                    "install them",
                );
                report.add(configmap::blame(map, "enable-modsecurity", diagnostic));
            }
        }
        // A server applies no such table, but the offline commands show one.
        if report.diagnostics.iter().any(|found| found.code == Code::UnusableConfigMap) {
            globals.defaults.close(ClosedScope::Routes);
        }
    }
    globals.allow_snippets = options.allow_snippets || (globals.allow_snippets && globals.allow_critical);
    globals.request_edits =
        edits(globals.request_headers.as_ref(), true, &globals.defaults.defined, store, report);
    if globals.send_original_uri {
        let name = HeaderName::from_static("x-original-uri");
        globals.request_edits.insert(0, HeaderEdit::set(name, Builtin::RequestUri));
    }
    globals.response_edits =
        edits(globals.response_headers.as_ref(), false, &globals.defaults.defined, store, report);
    let defaults = inherited(&globals);
    globals.compression = defaults.compression();
    let http = Arc::make_mut(&mut globals.http);
    (http.defaults, http.default_type) = (defaults, globals.default_type.clone());
    globals
}

pub(crate) fn proxy_settings(globals: &Globals, options: &Options) -> Settings {
    let by_header = globals.proxy.trust_every_peer || (globals.real_address && !globals.proxy_protocol);
    let real_address = (by_header || globals.proxy_protocol || globals.trusted_peers.is_some()).then(|| {
        let header = globals.address_header.clone().unwrap_or(HeaderName::from_static("x-forwarded-for"));
        RealAddress {
            peers: globals.trusted_peers.clone(),
            header: by_header.then_some(header),
            proxy_protocol: globals.proxy_protocol,
        }
    });
    let is_nginx = options.dialect == Some(Dialect::IngressNginx);
    let definitions = Definitions::from_iter(
        globals.geoip_variables.clone().into_iter().chain(globals.http.definitions.clone()),
    );
    Settings {
        real_address,
        proxy_protocol_ports: globals.http.servers.iter().flat_map(|server| server.ports.clone()).collect(),
        header_names: globals.inherited.header_names(),
        definitions: (!definitions.is_empty()).then(|| Arc::new(definitions)),
        omits_server_header: is_nginx && !globals.sends_server_header,
        log_only_routed: globals.unlogged || (is_nginx && !globals.log_unrouted),
        tracing: globals.tracing.over(options.tracing.as_ref(), &globals.defaults.tracing).map(Arc::new),
        ..globals.proxy.clone()
    }
}

/// Most issuers have stopped naming a responder, and then nothing would have been stapled.
pub(crate) fn unstapled(globals: &Globals, options: &Options, spec: &Spec) -> Option<Diagnostic> {
    let key = options.config_map.as_ref().filter(|_| globals.wants_ocsp)?;
    let (_, served) = spec.certificates().find(|(_, served)| served.certificate.names_ocsp_responder)?;
    let cause =
        format!("OCSP answers are not stapled, and the certificate of {} names a responder", served.secret);
    let diagnostic =
        Diagnostic::new(Code::IgnoredSetting, cause, "remove the key, unless a certificate must be stapled");
    Some(
        diagnostic
            .about(key.of_kind(Kind::ConfigMap.name()))
            .in_field(Field::Other("data[enable-ocsp]".into())),
    )
}

/// One entry of a ConfigMap of headers whose values have variables. An empty value removes the header.
pub(crate) fn edit(name: &str, value: &str, defined: &Defined) -> Parsed<HeaderEdit> {
    let value = if value.trim().is_empty() { Default::default() } else { template(value, defined)? };
    Ok(HeaderEdit::set(header_name(name)?, value))
}

fn look_up<'a>(key: &NamespacedName, store: &'a Store, report: &mut Report) -> Option<&'a Arc<ConfigMap>> {
    let mut reader = Reader::new(store);
    let found = reader.config_map(key);
    report.lookups.extend(&reader.reads);
    found.or_else(|| {
        let kept = store.last_good().config_map(key);
        let (code, effect) = match kept {
            Some(_) => (Code::StaleConfigMap, "its last good values are used"),
            None => (Code::UnusableConfigMap, "a proxy that starts now serves nothing"),
        };
        let cause = format!("it does not exist or we may not read it, so {effect}");
        let fix = "create it, even empty, and let our ServiceAccount get, list and watch ConfigMaps";
        report.add(Diagnostic::new(code, cause, fix).about(key.of_kind(Kind::ConfigMap.name())));
        kept
    })
}

/// A request header that cannot be written is removed, because the backend takes it for postern's.
fn edits(
    key: Option<&NamespacedName>,
    of_requests: bool,
    defined: &Defined,
    store: &Store,
    report: &mut Report,
) -> Vec<HeaderEdit> {
    let Some(map) = key.and_then(|key| look_up(key, store, report)) else { return Vec::new() };
    let mut edits = Vec::new();
    for (name, value) in map.iter() {
        match edit(name, value, defined) {
            Err(Refusal::Invalid(cause)) => {
                let cause = format!("{cause}, so this header is left out");
                let diagnostic = Diagnostic::new(Code::IgnoredSetting, cause, "correct or remove it");
                report.add(configmap::blame(map, name, diagnostic));
                edits.extend(edit(name, "", defined).ok().filter(|edit| of_requests && edit.name != HOST));
            }
            parsed => edits.extend(parsed),
        }
    }
    edits
}

/// As ingress-nginx writes the keys into its `http` block.
fn inherited(globals: &Globals) -> Inherited {
    let coding = |keys: &Coding, level, min_bytes| match keys.is_on {
        Some(true) => Coding {
            level: keys.level.or(Some(level)),
            min_bytes: keys.min_bytes.or(Some(min_bytes)),
            types: if keys.types.is_empty() {
                TEXT_TYPES.split_whitespace().map(Name::from).collect()
            } else {
                keys.types.clone()
            },
            varies: Some(true),
            serves_proxies: Some(true),
            ..keys.clone()
        },
        _ => Coding::default(),
    };
    let mut inherited = Inherited {
        gzip: coding(&globals.gzip, 1, 256),
        brotli: coding(&globals.brotli, 4, 20),
        ..globals.inherited.clone()
    };
    (inherited.limits.rate_status, inherited.limits.concurrent_status) =
        (globals.rate_status, globals.concurrent_status);
    if globals.proxy.trust_every_peer || globals.real_address || globals.proxy_protocol {
        let header = globals.address_header.clone().unwrap_or(HeaderName::from_static("x-forwarded-for"));
        inherited.real_ip = RealIpSettings {
            peers: globals.trusted_peers.clone().unwrap_or(vec![Default::default()]),
            header: Some((globals.proxy.trust_every_peer || !globals.proxy_protocol).then_some(header)),
            is_recursive: Some(true),
        };
    }
    inherited
}
