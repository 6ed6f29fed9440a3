//! One Ingress, translated on its own: everything that does not depend on the other Ingresses.

use std::net::Ipv4Addr;
use std::sync::Arc;

use postern_core::spec::{HostPattern, Name, Route, Rule};
use thin_vec::ThinVec;

use super::host_index::{HostInfo, Standing};
use super::host_wide::HostWide;
use super::ownership::Rights;
use super::quota::Usage;
use super::references::Resolved;
use super::sharing::Offer;
use crate::annotations::{self, NGINX, Settings, Snippets};
use crate::configmap::Globals;
use crate::context::{Context, Pool};
use crate::diagnostic::quoted;
use crate::key::is_dns_name;
use crate::objects::{Ingress, IngressRule, PathType};
use crate::store::lookups::{Read, Reader};
use crate::values::Defined;
use crate::{Code, Diagnostic, Dialect, Field, Options, Provenance, Store};

pub(crate) struct Translated {
    pub ingress: Arc<Ingress>,
    pub standing: Standing,
    pub usage: Usage,
    pub rules: Box<[HostRule]>,
    pub default_backend: Option<Arc<Route>>,
    pub tls: Box<[TlsEntry]>,
    pub host_wide: Option<Box<HostWide>>,
    pub offer: Option<Box<Offer>>,
    /// Not yet in its routes.
    pub snippets: Arc<Snippets>,
    /// Its routes only say what share of others' traffic goes where.
    pub is_canary: bool,
    /// Its HTTPS redirect does not depend on a certificate.
    pub forces_https: bool,
    pub diagnostics: ThinVec<Arc<Diagnostic>>,
    pub reads: Box<[Read]>,
}

pub(crate) struct HostRule {
    pub position: u32,
    pub host: HostPattern,
    pub dialect: Dialect,
    pub rights: Rights,
    pub routes: Box<[Arc<Route>]>,
    /// The `/` that the ingress-nginx dialect implies, if the rule declares none.
    pub root: Option<Arc<Route>>,
}

pub(crate) struct TlsEntry {
    pub position: u32,
    pub secret: Name,
    /// Absent when the entry lists none.
    pub hosts: Option<Box<[HostPattern]>>,
}

/// The state of one translation.
pub(crate) struct Translator<'a> {
    pub ingress: &'a Ingress,
    pub standing: &'a Standing,
    pub options: &'a Options,
    pub globals: &'a Globals,
    pub pool: &'a mut Pool,
    pub reader: Reader<'a>,
    pub settings: Settings,
    pub resolved: Resolved,
    diagnostics: Vec<Arc<Diagnostic>>,
}

/// `None` if its host is invalid.
pub(crate) fn rule_host(rule: &IngressRule) -> Option<HostPattern> {
    rule.host.as_ref().filter(|host| !host.is_empty()).map_or(Some(HostPattern::Any), host_pattern)
}

/// Capitals and a final dot are forgiven. Anything else that the API server refuses is refused.
pub(crate) fn host_pattern(host: &Name) -> Option<HostPattern> {
    // Every compile comes here for every host, and nearly all are plain names.
    if is_dns_name(host) && !host.ends_with(|last: char| last.is_ascii_digit()) {
        return Some(HostPattern::Exact(host.clone()));
    }
    let lower = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
    match lower.strip_prefix("*.") {
        Some(parent) => is_dns_name(parent).then(|| HostPattern::OneLabel(parent.into())),
        None if !is_dns_name(&lower) || lower.parse::<Ipv4Addr>().is_ok() => None,
        None => Some(HostPattern::Exact(if *lower == **host { host.clone() } else { lower.into() })),
    }
}

/// The names of the groups in some regexes, read without building them.
pub(crate) fn group_names<'a>(sources: impl Iterator<Item = &'a str>) -> Defined {
    let groups = sources.flat_map(|source| source.split("(?").skip(1));
    let names = groups.filter_map(|group| group.trim_start_matches('P').strip_prefix('<')?.split_once('>'));
    names.map(|(name, _)| name.to_ascii_lowercase().into()).collect()
}

impl Translated {
    /// Whether snippets or host-wide rules come with its default backend.
    pub fn lends_rules(&self) -> bool {
        !self.snippets.is_empty() || self.host_wide.is_some()
    }

    pub fn new(ingress: &Arc<Ingress>, standing: Standing, usage: Usage, context: &mut Context) -> Self {
        let mut translator = Translator::new(ingress, &standing, context);
        let is_canary = translator.settings.canary.is_on;
        let served = translator.admit();
        // Without its routes, a restricted Ingress's paths would fall through to broader ones.
        let has_routes = served || (!is_canary && translator.is_restricted());
        let rules = (0..).zip(&ingress.spec.rules).zip(&standing.hosts).filter(|_| has_routes);
        let rules = rules
            .filter_map(|((position, rule), host_info)| {
                translator.rule(position, rule, host_info.0, host_info.1)
            })
            .collect();
        let default_backend = ingress.spec.default_backend.as_ref().filter(|_| has_routes);
        let default_backend = default_backend.and_then(|backend| translator.default_route(backend));
        let tls = if served && !is_canary { translator.tls() } else { Box::default() };
        let Translator { settings, resolved, diagnostics, reader, globals, .. } = translator;
        Self {
            ingress: ingress.clone(),
            rules,
            default_backend,
            tls,
            host_wide: HostWide::new(&settings, resolved),
            offer: Offer::new(&settings, &globals.defaults),
            is_canary,
            forces_https: settings.redirects.is_forced || settings.https_redirect.is_some(),
            snippets: settings.snippets.shared(),
            diagnostics: diagnostics.into(),
            reads: reader.reads.into(),
            standing,
            usage,
        }
    }

    pub fn is_current(&self, standing: &Standing, store: &Store) -> bool {
        self.standing == *standing && self.reads.iter().all(|read| read.is_current(store))
    }

    pub fn namespace(&self) -> &Name {
        &self.ingress.metadata.namespace
    }

    /// Says that `diagnostic` is about one of its ingress-nginx annotations, named without the prefix.
    pub fn blame(&self, annotation: &str, diagnostic: Diagnostic) -> Arc<Diagnostic> {
        Arc::new(self.ingress.blame(Field::Annotation([NGINX, annotation].concat().into()), diagnostic))
    }

    /// As it was declared for one of this Ingress's routes.
    pub fn path_type(&self, route: &Route) -> Option<PathType> {
        let Rule::Path { rule, path } = route.origin.rule else { return None };
        self.ingress.spec.rules.get(rule as usize)?.paths.get(path as usize)?.path_type
    }
}

impl<'a> Translator<'a> {
    /// One path may become two routes, which must not report an error twice.
    pub fn report(&mut self, field: Field, diagnostic: Diagnostic) {
        let diagnostic = self.ingress.blame(field, diagnostic);
        if self.diagnostics.last().is_none_or(|last| **last != diagnostic) {
            self.diagnostics.push(Arc::new(diagnostic));
        }
    }

    /// `name` is an ingress-nginx annotation's, without the prefix.
    pub fn report_annotation(&mut self, name: &str, diagnostic: Diagnostic) {
        self.report(Field::Annotation([NGINX, name].concat().into()), diagnostic);
    }

    pub fn allows_external_names(&self, dialect: Dialect) -> bool {
        dialect == Dialect::IngressNginx
            || self.options.allow_external_name
            || self.reader.store.provenance() == Provenance::Files
    }

    fn new(ingress: &'a Ingress, standing: &'a Standing, context: &'a mut Context) -> Self {
        let Context { store, options, globals, pool } = context;
        let last_valid = store.last_good().annotations(&ingress.key());
        let mut defaults = globals.defaults.clone();
        defaults.snippets.are_forbidden = !globals.allow_snippets;
        defaults.path_groups =
            group_names(ingress.spec.rules.iter().flat_map(|rule| &rule.paths).map(|it| &*it.path));
        let is_served = standing.over_limit.is_none();
        let (settings, found) =
            annotations::parse(&ingress.metadata.annotations, last_valid, defaults, is_served);
        let (reader, resolved, diagnostics) = (Reader::new(store), Resolved::default(), Vec::new());
        let mut translator =
            Self { ingress, standing, options, globals, pool, reader, settings, resolved, diagnostics };
        // A canary's requests follow its primary's rules, so its own close nothing.
        let is_canary = translator.settings.canary.is_on;
        for (key, diagnostic) in found
            .into_iter()
            .filter(|(_, found)| is_served && (!is_canary || found.code != Code::RouteClosed))
        {
            translator.report(Field::Annotation(key), diagnostic);
        }
        translator.validate();
        if !is_canary {
            translator.resolved = Resolved::new(&mut translator);
            let names = ["configuration-snippet", "server-snippet", "auth-snippet"];
            for (name, notice) in translator.settings.snippets.notices(names) {
                translator.report_annotation(name, notice);
            }
        }
        translator
    }

    /// Drops the values that ingress-nginx ignores when it validates annotations.
    fn validate(&mut self) {
        if self.standing.dialect != Dialect::IngressNginx || !self.options.validate_annotations {
            return;
        }
        let is_unusual =
            |text: &str| !text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._~/:$".contains(&byte));
        let Settings { rewrite_target, hosts, external_auth, .. } = &mut self.settings;
        let unusual = "a target with characters beyond letters, digits and `-._~/:$`";
        let ignored = [
            ("rewrite-target", unusual, rewrite_target.take_if(|it| is_unusual(&it.text)).is_some()),
            ("app-root", unusual, hosts.app_root.take_if(|it| is_unusual(&it.to_string())).is_some()),
            (
                "auth-signin",
                "a URL with `#`",
                external_auth.sign_in.take_if(|it| it.to_string().contains('#')).is_some(),
            ),
        ];
        for (name, what, _) in ignored.into_iter().filter(|(.., is_ignored)| *is_ignored) {
            let fix = "remove them, or pass `--enable-annotation-validation=false`";
            let cause = format!("ingress-nginx ignores {what}, and so do we");
            self.report_annotation(name, Diagnostic::new(Code::InvalidAnnotation, cause, fix));
        }
    }

    /// Whether the Ingress may have traffic at all.
    fn admit(&mut self) -> bool {
        let Some(limit) = self.standing.over_limit else { return true };
        self.report(Field::Other("spec.rules".into()), limit.diagnostic(self.options));
        false
    }

    fn rule(
        &mut self,
        position: u32,
        rule: &IngressRule,
        host_info: HostInfo,
        rights: Rights,
    ) -> Option<HostRule> {
        let host = match rule.host.as_ref().filter(|host| !host.is_empty()) {
            Some(host) => self.host(host, Field::Host { rule: position })?,
            None => HostPattern::Any,
        };
        let routes = (0..).zip(&rule.paths);
        let routes = routes.flat_map(|(path, declared)| {
            self.routes(Rule::Path { rule: position, path }, declared, host_info)
        });
        let routes: Box<[_]> = routes.map(Arc::new).collect();
        let is_root = |route: &Arc<Route>| {
            let Rule::Path { path, .. } = route.origin.rule else { return false };
            matches!(&*route.origin.declared_path, "" | "/")
                && rule.paths[path as usize].path_type != Some(PathType::Exact)
        };
        let implies_root = host_info.dialect == Dialect::IngressNginx
            && host != HostPattern::Any
            && !self.settings.canary.is_on
            && !routes.iter().any(is_root);
        let root = implies_root.then(|| Arc::new(self.implied_root(position, host_info)));
        Some(HostRule { position, host, dialect: host_info.dialect, rights, routes, root })
    }

    fn host(&mut self, host: &Name, field: Field) -> Option<HostPattern> {
        let pattern = host_pattern(host);
        if pattern.is_none() {
            let cause = format!("{} is not a DNS name, so it is skipped", quoted(host));
            let fix = "write a name such as `shop.example.com` or `*.example.com`, with no port, scheme or IP address";
            self.report(field, Diagnostic::new(Code::InvalidHost, cause, fix));
        }
        pattern
    }

    /// An entry without a Secret asks for the default certificate, which needs no entry.
    fn tls(&mut self) -> Box<[TlsEntry]> {
        let entries = (0..).zip(&self.ingress.spec.tls).filter_map(|(position, entry)| {
            let secret = entry.secret_name.clone().filter(|name| !name.is_empty())?;
            let hosts = entry.hosts.iter().filter_map(|host| self.host(host, Field::Tls(position)));
            Some(TlsEntry { position, secret, hosts: (!entry.hosts.is_empty()).then(|| hosts.collect()) })
        });
        entries.collect()
    }
}
