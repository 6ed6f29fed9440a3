//! ingress-nginx's ConfigMap. Each key is declared once, and the compiler and the reference page both read
//! the declarations.

mod keys;
mod parsers;
mod tracing;

use std::sync::Arc;

use http::{HeaderName, StatusCode};
use ipnet::IpNet;
use postern_core::spec::{Compression, Definitions, Firewall, HeaderEdit, Name, ServerTls, Template, Test};

use crate::annotations::{Annotation, FirewallSettings, OnInvalid, Settings, Snippets, State};
use crate::objects::ConfigMap;
use crate::snippets::{Coding, HttpBlock, Inherited};
use crate::values::{Parsed, Refusal};
use crate::{Capabilities, Code, Diagnostic, Field, NamespacedName, suggest};

/// What the ConfigMap asks for, parsed. `None` leaves a choice to the dialect.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Globals {
    pub capabilities: Capabilities,
    /// What every Ingress's annotations start from.
    pub defaults: Settings,
    /// Only its external auth is used.
    pub auth: Settings,
    /// The settings that go into the Spec as they are.
    pub proxy: postern_core::spec::Settings,
    pub tls: ServerTls,
    /// For every host and path. They need no permission.
    pub snippets: Snippets,
    pub http: Arc<HttpBlock>,
    /// The keys that a snippet's directives may override.
    pub inherited: Inherited,
    pub default_type: Option<Template>,
    pub geoip_variables: Definitions,
    pub firewall_settings: FirewallSettings,
    pub firewall: Option<Arc<Firewall>>,
    pub wants_ocsp: bool,
    pub allow_snippets: bool,
    /// `annotations-risk-level` is Critical, which ingress-nginx needs for snippets beside their own switch.
    pub allow_critical: bool,
    pub allow_cross_namespace: bool,
    pub backend_tls_per_ingress: bool,
    pub allowed_response_headers: Vec<HeaderName>,

    pub real_address: bool,
    pub proxy_protocol: bool,
    pub trusted_peers: Option<Vec<IpNet>>,
    pub address_header: Option<HeaderName>,
    pub host_header: Option<HeaderName>,
    pub full_chain: bool,
    pub send_original_uri: bool,
    pub make_request_id: Option<bool>,

    pub blocked_networks: Vec<IpNet>,
    pub blocked_agents: Vec<Test>,
    pub blocked_referers: Vec<Test>,
    pub rate_status: Option<StatusCode>,
    pub concurrent_status: Option<StatusCode>,
    pub redirect_status: Option<StatusCode>,
    pub paths_without_redirect: Vec<Name>,
    pub paths_without_auth: Vec<Name>,

    pub hsts: Option<bool>,
    pub hsts_seconds: Option<u64>,
    pub hsts_subdomains: Option<bool>,
    pub hsts_preload: bool,
    pub request_headers: Option<NamespacedName>,
    pub response_headers: Option<NamespacedName>,
    pub hidden_headers: Vec<HeaderName>,
    pub sends_server_header: bool,
    pub pass_server_header: bool,

    /// They count only once they are turned on.
    pub gzip: Coding,
    pub brotli: Coding,
    pub unlogged: bool,
    pub log_unrouted: bool,
    pub tracing: tracing::TracingKeys,

    /// These three are made from the others, once for all routes.
    pub request_edits: Vec<HeaderEdit>,
    pub response_edits: Vec<HeaderEdit>,
    pub compression: Option<Arc<Compression>>,
}

impl Globals {
    pub(crate) fn new(capabilities: &Capabilities) -> Self {
        let mut globals = Self { capabilities: capabilities.clone(), ..Self::default() };
        globals.firewall_settings.lacks_engine = capabilities.firewall.is_none();
        globals.defaults.firewall = globals.firewall_settings.clone();
        globals
    }

    /// Whether every host has something to take from a snippet.
    pub(crate) fn has_snippets(&self) -> bool {
        !self.snippets.is_empty() || self.http.has_rules()
    }

    /// Lets later keys, and annotations, use these variables.
    fn define(&mut self, names: impl Iterator<Item = Name>) {
        self.defaults.defined.extend(names);
        self.auth.defined.clone_from(&self.defaults.defined);
    }

    /// Whether it denies some clients from every Ingress, snippets aside.
    pub(crate) fn restricts_access(&self) -> bool {
        // No `..`: whoever adds a field must say here whether it can refuse a client.
        let Self {
            defaults,
            auth,
            blocked_networks,
            blocked_agents,
            blocked_referers,
            firewall_settings,
            capabilities: _,
            http: _,
            inherited: _,
            default_type: _,
            geoip_variables: _,
            firewall: _,
            wants_ocsp: _,
            host_header: _,
            proxy: _,
            tls: _,
            snippets: _,
            allow_snippets: _,
            allow_critical: _,
            allow_cross_namespace: _,
            backend_tls_per_ingress: _,
            allowed_response_headers: _,
            real_address: _,
            proxy_protocol: _,
            trusted_peers: _,
            address_header: _,
            full_chain: _,
            send_original_uri: _,
            make_request_id: _,
            rate_status: _,
            concurrent_status: _,
            redirect_status: _,
            paths_without_redirect: _,
            paths_without_auth: _,
            hsts: _,
            hsts_seconds: _,
            hsts_subdomains: _,
            hsts_preload: _,
            request_headers: _,
            response_headers: _,
            hidden_headers: _,
            sends_server_header: _,
            pass_server_header: _,
            gzip: _,
            brotli: _,
            unlogged: _,
            log_unrouted: _,
            tracing: _,
            request_edits: _,
            response_edits: _,
            compression: _,
        } = self;
        defaults.access.restricts_access()
            || auth.external_auth.url.is_some()
            || firewall_settings.is_on == Some(true)
            || !(blocked_networks.is_empty() && blocked_agents.is_empty() && blocked_referers.is_empty())
    }
}

pub struct Key {
    pub name: &'static str,
    effect: Effect,
    restricts: Restricts,
    is_convertible: bool,
}

/// The values of a key that may deny clients.
#[derive(Clone, Copy)]
enum Restricts {
    Never,
    WhenSet,
    WhenTrue,
    WhenInvalid,
    /// A snippet that is invalid, or has a directive that may.
    ByDirective,
}

enum Effect {
    /// The default of the annotation with this name.
    Default(&'static str),
    /// The annotation with this name, for the Ingresses that have no `auth-url`.
    Auth(&'static str),
    Own {
        parse: fn(&str, &mut Globals) -> Parsed<()>,
        fails_closed: bool,
        doc: &'static str,
    },
    NotNeeded(&'static str),
    /// With what to do instead.
    Unsupported {
        fails_closed: bool,
        doc: &'static str,
    },
}

impl Key {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        keys::KEYS.iter()
    }

    pub fn state(&self) -> State {
        match self.effect {
            Effect::Default(_) | Effect::Auth(_) => {
                self.annotation().map_or(State::Unsupported, |known| known.state)
            }
            Effect::Own { .. } => State::Supported,
            Effect::NotNeeded(_) => State::NotNeeded,
            Effect::Unsupported { .. } => State::Unsupported,
        }
    }

    /// Whether its default would let in more than the operator meant.
    pub fn fails_closed(&self) -> bool {
        match self.effect {
            Effect::Own { fails_closed, .. } | Effect::Unsupported { fails_closed, .. } => fails_closed,
            _ => self.annotation().is_some_and(|known| known.on_invalid != OnInvalid::UseDefault),
        }
    }

    /// Whether this value of it denies some clients, or may.
    pub fn restricts_access(&self, value: &str) -> bool {
        let mut globals = Globals::default();
        let is_refused = self.apply(value, &mut globals).is_err();
        let mut words = value.split(|next: char| !next.is_ascii_alphanumeric());
        let is_declared = match self.restricts {
            Restricts::Never => false,
            Restricts::WhenSet => !value.trim().is_empty(),
            Restricts::WhenTrue => crate::values::boolean(value) == Ok(true),
            Restricts::WhenInvalid => is_refused,
            Restricts::ByDirective => {
                is_refused
                    || words.any(|word| matches!(word, "deny" | "return" | "internal" | "if" | "rewrite"))
            }
        };
        is_declared || globals.restricts_access()
    }

    /// Whether `convert` carries its effect to Gateway API.
    pub fn is_convertible(&self) -> bool {
        self.is_convertible || self.annotation().is_some_and(|known| known.is_convertible)
    }

    /// Whether a RoutePolicy can say it.
    pub fn is_in_policy(&self) -> bool {
        ["block-", "gzip-", "brotli-"].iter().any(|start| self.name.starts_with(start))
            || matches!(
                self.name,
                "use-gzip" | "enable-brotli" | "limit-req-status-code" | "limit-conn-status-code"
            )
            || self.annotation().is_some_and(|known| known.is_in_policy)
    }

    /// Markdown, on one line.
    pub fn meaning(&self) -> String {
        match self.effect {
            Effect::Default(name) => format!("The default of the annotation `{name}`."),
            Effect::Auth(name) => format!("As `{name}`, for every Ingress that has no `auth-url`."),
            Effect::Own { doc, .. } | Effect::NotNeeded(doc) | Effect::Unsupported { doc, .. } => {
                doc.to_owned()
            }
        }
    }

    fn annotation(&self) -> Option<&'static Annotation> {
        let (Effect::Default(name) | Effect::Auth(name)) = self.effect else { return None };
        Annotation::of_nginx(name)
    }

    /// A list may end in a comma, as one that is folded over several lines often does.
    fn apply(&self, value: &str, globals: &mut Globals) -> Parsed<()> {
        self.apply_as_written(value, globals).or_else(|refusal| {
            let list = value.trim_end().strip_suffix(',').filter(|list| !list.trim().is_empty());
            list.and_then(|list| self.apply_as_written(list, globals).ok()).ok_or(refusal)
        })
    }

    fn apply_as_written(&self, value: &str, globals: &mut Globals) -> Parsed<()> {
        let as_annotation =
            |settings| (self.annotation().ok_or(Refusal::Unsupported)?.parse)(value, settings);
        match self.effect {
            _ if value.trim().is_empty() => Ok(()),
            Effect::Default(_) => as_annotation(&mut globals.defaults),
            Effect::Auth(_) => as_annotation(&mut globals.auth),
            Effect::Own { parse, .. } => parse(value, globals),
            Effect::NotNeeded(_) => Ok(()),
            Effect::Unsupported { .. } if crate::values::boolean(value) == Ok(false) => Ok(()),
            Effect::Unsupported { .. } => Err(Refusal::Unsupported),
        }
    }
}

/// An invalid fail-closed key takes its value from `last_good`. Without that it is a [`Code::UnusableConfigMap`].
pub(crate) fn parse(
    map: &ConfigMap,
    last_good: Option<&ConfigMap>,
    capabilities: &Capabilities,
) -> (Globals, Vec<Diagnostic>) {
    let (mut globals, mut diagnostics) = (Globals::new(capabilities), Vec::new());
    for key in Key::all() {
        let Some(Err(refusal)) = map.get(key.name).map(|value| key.apply(value, &mut globals)) else {
            continue;
        };
        let (cause, fix) = match refusal {
            Refusal::Invalid(cause) => (cause, "correct the value".to_owned()),
            Refusal::WithFix { cause, fix } => (cause, fix),
            Refusal::Unsupported => (
                "this key is not supported".to_owned(),
                format!("remove it. {}", key.meaning().trim_end_matches('.')),
            ),
        };
        let restore =
            |kept: &ConfigMap, globals| key.apply(kept.get(key.name).unwrap_or(""), globals).is_ok();
        let (code, effect) = match key.fails_closed() {
            false => (Code::IgnoredSetting, "it has no effect"),
            true if last_good.is_some_and(|kept| restore(kept, &mut globals)) => {
                (Code::StaleConfigMap, "the last good value is used")
            }
            true => (Code::UnusableConfigMap, "nothing is served"),
        };
        diagnostics.push(blame(map, key.name, Diagnostic::new(code, format!("{cause}, so {effect}"), fix)));
    }
    let notices = globals.snippets.notices(["location-snippet", "server-snippet", "global-auth-snippet"]);
    diagnostics.extend(notices.into_iter().map(|(key, notice)| blame(map, key, notice)));
    diagnostics.extend(Snippets::notices_of(&globals.http.snippet).map(|it| blame(map, "http-snippet", it)));
    for variable in globals.proxy.log_format.iter().flat_map(|format| format.variables()) {
        if matches!(variable, postern_core::spec::Variable::Own(name) if !globals.defaults.defined.contains(name))
        {
            let cause = format!(
                "`{variable}` is not a variable that we know, so its field is empty unless a snippet sets it"
            );
            let diagnostic = Diagnostic::new(Code::IgnoredSetting, cause, "remove it from the format");
            diagnostics.push(blame(map, "log-format-upstream", diagnostic));
        }
    }
    for (name, _) in map.iter().filter(|(name, _)| Key::all().all(|key| key.name != *name)) {
        let fix = match suggest::nearest(name, Key::all().map(|key| key.name)) {
            Some(meant) => format!("write `{meant}`, if that was meant"),
            None => "check that your applications work without it, then remove it".to_owned(),
        };
        let diagnostic =
            Diagnostic::new(Code::IgnoredSetting, "this key is not supported, so it has no effect", fix);
        diagnostics.push(blame(map, name, diagnostic));
    }
    (globals, diagnostics)
}

/// What was in force while `map` stood and fell back on `kept`, if anything was.
pub(crate) fn in_force(
    map: &Arc<ConfigMap>,
    kept: Option<&Arc<ConfigMap>>,
    capabilities: &Capabilities,
) -> Option<Arc<ConfigMap>> {
    let invalid = invalid_fail_closed_keys(map, capabilities);
    if invalid.is_empty() {
        return Some(map.clone());
    }
    let values = map.iter().filter(|(name, _)| !invalid.contains(name));
    let values = values.chain(kept?.iter().filter(|(name, _)| invalid.contains(name)));
    Some(Arc::new(ConfigMap::new(map.key(), values)))
}

/// A key may depend on those before it, as a snippet does on the variables of another.
pub(crate) fn invalid_fail_closed_keys(map: &ConfigMap, capabilities: &Capabilities) -> Vec<&'static str> {
    let mut globals = Globals::new(capabilities);
    let is_invalid = |key: &&Key| {
        map.get(key.name).is_some_and(|value| key.apply(value, &mut globals).is_err() && key.fails_closed())
    };
    Key::all().filter(is_invalid).map(|key| key.name).collect()
}

/// Says that `diagnostic` is about one key of `map`.
pub(crate) fn blame(map: &ConfigMap, key: &str, diagnostic: Diagnostic) -> Diagnostic {
    diagnostic.about(map.reference()).in_field(Field::Other(format!("data[{key}]").into()))
}
