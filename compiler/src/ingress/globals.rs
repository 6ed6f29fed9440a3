//! The operator's ConfigMaps, looked up and made ready for every route to use.

use std::sync::Arc;

use http::HeaderName;
use http::header::HOST;
use postern_core::spec::{Builtin, Compression, HeaderEdit, Name, RealAddress, Settings};

use crate::annotations::ClosedScope;
use crate::configmap::{self, Globals};
use crate::context::Report;
use crate::objects::{ConfigMap, Kind};
use crate::store::lookups::Reader;
use crate::values::{Parsed, Refusal, header_name, template};
use crate::{Code, Diagnostic, Dialect, NamespacedName, Options, Store};

/// ingress-nginx's default, less the `text/html` that every list has.
const TEXT_TYPES: &str = "application/atom+xml application/javascript application/x-javascript application/json \
    application/rss+xml application/vnd.ms-fontobject application/x-font-ttf application/x-web-app-manifest+json \
    application/xhtml+xml application/xml font/opentype image/svg+xml image/x-icon text/css text/javascript \
    text/plain text/x-component";

pub(crate) fn load(store: &Store, options: &Options, report: &mut Report) -> Globals {
    let mut globals = Globals::default();
    if let Some(key) = &options.config_map {
        if let Some(map) = look_up(key, store, report) {
            let (parsed, diagnostics) =
                configmap::parse(map, store.last_good().config_map(key).map(|kept| &**kept));
            diagnostics.into_iter().for_each(|diagnostic| report.add(diagnostic));
            globals = parsed;
        }
        // A server applies no such table, but the offline commands show one.
        if report.diagnostics.iter().any(|found| found.code == Code::UnusableConfigMap) {
            globals.defaults.close(ClosedScope::Routes);
        }
    }
    globals.allow_snippets = options.allow_snippets || (globals.allow_snippets && globals.allow_critical);
    globals.request_edits = edits(globals.request_headers.as_ref(), true, store, report);
    if globals.send_original_uri {
        let name = HeaderName::from_static("x-original-uri");
        globals.request_edits.insert(0, HeaderEdit::set(name, Builtin::RequestUri));
    }
    globals.response_edits = edits(globals.response_headers.as_ref(), false, store, report);
    globals.compression = (globals.gzip || globals.brotli).then(|| Arc::new(compression(&globals)));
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
    let skips_unrouted = options.dialect == Some(Dialect::IngressNginx) && !globals.log_unrouted;
    Settings { real_address, log_only_routed: globals.unlogged || skips_unrouted, ..globals.proxy.clone() }
}

/// One entry of a ConfigMap of headers whose values have variables. An empty value removes the header.
pub(crate) fn edit(name: &str, value: &str) -> Parsed<HeaderEdit> {
    let value = if value.trim().is_empty() { Default::default() } else { template(value)? };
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
    store: &Store,
    report: &mut Report,
) -> Vec<HeaderEdit> {
    let Some(map) = key.and_then(|key| look_up(key, store, report)) else { return Vec::new() };
    let mut edits = Vec::new();
    for (name, value) in map.iter() {
        match edit(name, value) {
            Err(Refusal::Invalid(cause)) => {
                let cause = format!("{cause}, so this header is left out");
                let diagnostic = Diagnostic::new(Code::IgnoredSetting, cause, "correct or remove it");
                report.add(configmap::blame(map, name, diagnostic));
                edits.extend(edit(name, "").ok().filter(|edit| of_requests && edit.name != HOST));
            }
            parsed => edits.extend(parsed),
        }
    }
    edits
}

fn compression(globals: &Globals) -> Compression {
    let listed = globals.gzip_types.clone();
    let mut types = listed.unwrap_or_else(|| TEXT_TYPES.split_whitespace().map(Name::from).collect());
    types.push("text/html".into());
    Compression {
        level: globals.gzip_level.unwrap_or(1),
        min_bytes: globals.gzip_min_bytes.unwrap_or(256),
        types: types.iter().all(|name| &**name != "*").then_some(types),
    }
}
