//! One Ingress, translated on its own: everything that does not depend on the other Ingresses.

use std::net::IpAddr;
use std::sync::Arc;

use proxy::spec::{Action, HostPattern, Name, Origin, PathMatch, Policies, Reason, Route, Rule};

use super::lookups::Read;
use super::{backend, standard};
use crate::annotations::{self, Closure, NGINX, Settings};
use crate::diagnostic::quoted;
use crate::key::is_dns_name;
use crate::objects::{Backend, HttpPath, Ingress, IngressRule};
use crate::{Code, Diagnostic, Field, Options, Store};

pub(super) struct Translated {
    pub ingress: Arc<Ingress>,
    pub rules: Box<[HostRule]>,
    pub default_backend: Option<Arc<Route>>,
    pub tls: Box<[TlsEntry]>,
    /// It has a host-wide rule that cannot be honoured.
    pub closes_hosts: bool,
    pub diagnostics: Box<[Arc<Diagnostic>]>,
    pub reads: Box<[Read]>,
    over_limit: bool,
}

pub(super) struct HostRule {
    pub position: u32,
    pub host: HostPattern,
    pub routes: Box<[Arc<Route>]>,
}

pub(super) struct TlsEntry {
    pub position: u32,
    pub secret: Name,
    /// Absent when the entry lists none.
    pub hosts: Option<Box<[HostPattern]>>,
}

/// The state of one translation.
pub(super) struct Translator<'a> {
    pub ingress: &'a Ingress,
    pub store: &'a Store,
    pub options: &'a Options,
    pub settings: Settings,
    pub reads: Vec<Read>,
    policies: Arc<Policies>,
    over_limit: bool,
    diagnostics: Vec<Arc<Diagnostic>>,
}

/// What an Ingress counts for against its namespace's limit. A host without paths still takes room.
pub(super) fn route_count(ingress: &Ingress) -> usize {
    let paths: usize = ingress.spec.rules.iter().map(|rule| rule.paths.len().max(1)).sum();
    paths + usize::from(ingress.spec.default_backend.is_some())
}

/// Capitals and a final dot are forgiven. Anything else that the API server refuses is refused.
pub(super) fn host_pattern(host: &Name) -> Option<HostPattern> {
    let lower = host.strip_suffix('.').unwrap_or(host).to_ascii_lowercase();
    match lower.strip_prefix("*.") {
        Some(parent) => is_dns_name(parent).then(|| HostPattern::OneLabel(parent.into())),
        None if !is_dns_name(&lower) || lower.parse::<IpAddr>().is_ok() => None,
        None => Some(HostPattern::Exact(if lower == **host { host.clone() } else { lower.into() })),
    }
}

impl Translated {
    pub fn new(
        ingress: &Arc<Ingress>,
        over_limit: bool,
        store: &Store,
        options: &Options,
        plain: &Arc<Policies>,
    ) -> Self {
        let mut translator = Translator::new(ingress, over_limit, store, options, plain);
        let served = translator.admit();
        // Without its routes, a protected Ingress's paths would fall through to broader ones.
        let has_routes = served || (!translator.settings.canary && translator.policies.restricts_access());
        let rules = (0..).zip(&ingress.spec.rules).filter(|_| has_routes);
        let rules = rules.filter_map(|(position, rule)| translator.rule(position, rule)).collect();
        let default_backend = ingress.spec.default_backend.as_ref().filter(|_| has_routes);
        Self {
            ingress: ingress.clone(),
            rules,
            default_backend: default_backend.map(|backend| translator.default_route(backend)),
            tls: if served { translator.tls() } else { Box::default() },
            closes_hosts: translator.settings.closure == Some(Closure::Hosts),
            diagnostics: translator.diagnostics.into(),
            reads: translator.reads.into(),
            over_limit,
        }
    }

    pub fn is_current(&self, ingress: &Arc<Ingress>, over_limit: bool, store: &Store) -> bool {
        Arc::ptr_eq(&self.ingress, ingress)
            && self.over_limit == over_limit
            && self.reads.iter().all(|read| read.is_current(store))
    }

    pub fn namespace(&self) -> &Name {
        &self.ingress.metadata.namespace
    }
}

impl<'a> Translator<'a> {
    pub fn report(&mut self, field: Field, diagnostic: Diagnostic) {
        self.diagnostics.push(Arc::new(self.ingress.blame(field, diagnostic)));
    }

    fn new(
        ingress: &'a Ingress,
        over_limit: bool,
        store: &'a Store,
        options: &'a Options,
        plain: &Arc<Policies>,
    ) -> Self {
        let last_valid = store.last_good().annotations(&ingress.key());
        let (settings, diagnostics) = annotations::parse(&ingress.metadata.annotations, last_valid);
        let diagnostics = diagnostics.into_iter();
        let diagnostics =
            diagnostics.map(|(key, found)| Arc::new(ingress.blame(Field::Annotation(key), found))).collect();
        let policies = Policies { preserve_header_case: options.preserve_header_case, ..settings.policies() };
        let policies = if policies == **plain { plain.clone() } else { Arc::new(policies) };
        Self { ingress, store, options, settings, reads: Vec::new(), policies, over_limit, diagnostics }
    }

    /// Whether the Ingress may have traffic at all.
    fn admit(&mut self) -> bool {
        if self.settings.canary {
            let cause = "canaries are not supported, so this Ingress gets no traffic";
            let diagnostic = Diagnostic::new(
                Code::UnsupportedAnnotation,
                cause,
                "give the canary a host or path of its own",
            );
            self.report(Field::Annotation(format!("{NGINX}canary").into()), diagnostic);
        } else if self.over_limit {
            let limit = self.options.max_routes_per_namespace;
            let cause = format!("it would take its namespace past {limit} routes, so it is not served");
            let fix = "remove some routes, or raise `--max-routes-per-namespace`";
            self.report(Field::Other("spec.rules".into()), Diagnostic::new(Code::TooManyRoutes, cause, fix));
        }
        !self.settings.canary && !self.over_limit
    }

    fn rule(&mut self, position: u32, rule: &IngressRule) -> Option<HostRule> {
        let host = match rule.host.as_ref().filter(|host| !host.is_empty()) {
            Some(host) => self.host(host, Field::Host { rule: position })?,
            None => HostPattern::Any,
        };
        let routes = (0..).zip(&rule.paths);
        let routes =
            routes.filter_map(|(path, declared)| self.route(Rule::Path { rule: position, path }, declared));
        Some(HostRule { position, host, routes: routes.map(Arc::new).collect() })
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

    fn route(&mut self, rule: Rule, declared: &HttpPath) -> Option<Route> {
        if self.over_limit {
            return Some(self.closed_route(rule, declared));
        }
        if declared.path_type.is_none() {
            let cause = "`pathType` is missing, so it is read as ImplementationSpecific";
            let fix = "add `pathType: Prefix` or `pathType: Exact`";
            self.report(Field::Route(rule), Diagnostic::new(Code::MissingPathType, cause, fix));
        }
        let path = match standard::path_match(declared, &self.settings) {
            Ok(path) => path,
            Err(invalid) => {
                let protected = self.policies.restricts_access();
                let effect = if protected { "what it starts with answers 503" } else { "it is dropped" };
                let cause = format!("{} {}, so {effect}", quoted(&declared.path), invalid.cause);
                self.report(Field::Route(rule), Diagnostic::new(Code::InvalidPath, cause, invalid.fix));
                return protected.then(|| self.closed_route(rule, declared));
            }
        };
        let is_pattern = matches!(path, PathMatch::Pattern(_));
        if is_pattern && self.policies.rewrite.is_some() {
            let cause =
                "a pattern has no prefix for `replace-prefix` to replace, so this path is not rewritten";
            self.report(
                Field::Route(rule),
                Diagnostic::new(Code::InvalidAnnotation, cause, "use a Prefix path"),
            );
        }
        let policies = self.policies(!is_pattern, standard::is_acme_challenge(declared, &path));
        let action = backend::action(self, rule, &declared.backend);
        Some(Route { origin: self.origin(rule, declared.path.clone()), path, policies, action })
    }

    fn closed_route(&self, rule: Rule, declared: &HttpPath) -> Route {
        Route {
            origin: self.origin(rule, declared.path.clone()),
            path: standard::literal_cover(declared, &self.settings),
            policies: Arc::new(Policies { closed: Some(Reason::RouteClosed), ..Policies::default() }),
            action: Action::Respond(Reason::RouteClosed),
        }
    }

    fn default_route(&mut self, backend: &Backend) -> Arc<Route> {
        let rule = Rule::DefaultBackend;
        let action = match self.over_limit {
            true => Action::Respond(Reason::RouteClosed),
            false => backend::action(self, rule, backend),
        };
        let (origin, policies) = (self.origin(rule, Name::default()), self.policies(false, false));
        Arc::new(Route { origin, path: PathMatch::Prefix(Box::default()), policies, action })
    }

    /// The Ingress's own, shared, unless this route is an exception.
    fn policies(&self, has_prefix: bool, is_acme_challenge: bool) -> Arc<Policies> {
        let mut policies = self.policies.clone();
        if !has_prefix && policies.rewrite.is_some() {
            Arc::make_mut(&mut policies).rewrite = None;
        }
        if is_acme_challenge {
            self.settings.exempt_acme(Arc::make_mut(&mut policies));
        }
        policies
    }

    fn origin(&self, rule: Rule, declared_path: Name) -> Origin {
        Origin {
            object: self.ingress.reference(),
            rule,
            declared_path,
            place: self.ingress.place(&Field::Route(rule)),
        }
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
