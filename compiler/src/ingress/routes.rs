//! One declared path or default backend as routes, in the dialect of its host.

use std::sync::Arc;

use http::HeaderName;
use postern_core::spec::{
    Action, Encoding, HeaderEdit, Name, Origin, PathMatch, Policies, Reason, Route, Rule, Step,
};

use super::host_index::{HostInfo, Standing};
use super::translate::Translator;
use super::{backend, nginx, policies, standard};
use crate::annotations::ClosedScope;
use crate::objects::{Backend, HttpPath, PathType};
use crate::{Code, Diagnostic, Dialect, Field, literal};

impl Translator<'_> {
    /// None for an invalid path, and seldom two.
    pub fn routes(&mut self, rule: Rule, declared: &HttpPath, host_info: HostInfo) -> Vec<Route> {
        let origin = self.origin(rule, declared.path.clone());
        if self.standing.over_limit.is_some() {
            return vec![self.closed_route(origin, declared, host_info.dialect)];
        }
        if declared.path_type.is_none() {
            let cause = "`pathType` is missing, so it is read as ImplementationSpecific";
            let fix = "add `pathType: Prefix` or `pathType: Exact`";
            self.report(Field::Route(rule), Diagnostic::new(Code::MissingPathType, cause, fix));
        }
        let matches = match host_info.dialect {
            Dialect::IngressNginx => nginx::path_matches(declared, &self.settings),
            Dialect::Standard => standard::path_match(declared, &self.settings)
                .map(|path| vec![(path, nginx::declared_text(&declared.path).to_owned())]),
        };
        let matches = match matches {
            Ok(matches) => matches,
            Err(invalid) => {
                let protected = self.is_restricted();
                self.report(Field::Route(rule), invalid.diagnostic(&declared.path, protected));
                return protected
                    .then(|| self.closed_route(origin, declared, host_info.dialect))
                    .into_iter()
                    .collect();
            }
        };
        if self.settings.replace_prefix.is_some() && matches!(matches[..], [(PathMatch::Pattern(_), _), ..]) {
            let cause =
                "a pattern has no prefix for `replace-prefix` to replace, so this path is not rewritten";
            self.report(
                Field::Route(rule),
                Diagnostic::new(Code::InvalidAnnotation, cause, "use a Prefix path"),
            );
        }
        let action = backend::action(self, rule, &declared.path, &declared.backend, host_info.dialect);
        let route = |(path, source): (PathMatch, String)| {
            let policies = self.policies_of(&path, &source, host_info);
            Route {
                origin: origin.clone(),
                path,
                policies: self.pool.share(policies),
                action: action.clone(),
                predicates: None,
            }
        };
        matches.into_iter().map(route).collect()
    }

    /// The route that serves a default backend, but for ingress-nginx's implied `/`.
    pub fn default_route(&mut self, backend: &Backend) -> Option<Arc<Route>> {
        let Standing { dialect, hosts, .. } = self.standing;
        let standard =
            || hosts.iter().map(|(host_info, _)| host_info.dialect).find(|it| *it == Dialect::Standard);
        let dialect = if hosts.is_empty() { *dialect } else { standard()? };
        let has_tls = !hosts.is_empty() && hosts.iter().all(|(host_info, _)| host_info.has_tls);
        let mut policies = self.base_policies(HostInfo { dialect, has_tls });
        policies.routing.rewrite = None;
        if dialect == Dialect::IngressNginx {
            policies.routing.script.retain(|step| !matches!(step, Step::Redirect { .. }));
            policies.routing.https_redirect.take_if(|_| self.settings.https_redirect.is_none());
        }
        Some(Arc::new(Route {
            origin: self.origin(Rule::DefaultBackend, Name::default()),
            path: PathMatch::Prefix(Box::default()),
            policies: self.pool.share(policies),
            action: self.default_action(backend, dialect),
            predicates: None,
        }))
    }

    /// ingress-nginx's `/` for a host that declares none. It has the Ingress's annotations.
    pub fn implied_root(&mut self, rule: u32, host_info: HostInfo) -> Route {
        let root =
            HttpPath { path: "/".into(), path_type: Some(PathType::Prefix), backend: Backend::default() };
        let path = nginx::path_matches(&root, &self.settings).ok().and_then(|mut matches| matches.pop());
        let path = path.map_or(PathMatch::Prefix(Box::default()), |(path, _)| path);
        let (origin, action) = match &self.ingress.spec.default_backend {
            Some(backend) => (
                self.origin(Rule::DefaultBackend, root.path),
                self.default_action(backend, host_info.dialect),
            ),
            None => {
                let origin = Origin {
                    place: self.ingress.place(&Field::Host { rule }),
                    ..self.origin(Rule::Implied, root.path)
                };
                (origin, backend::or_not_found(backend::global_default(&mut self.reader, self.options)))
            }
        };
        let mut policies = self.policies_of(&path, "/", host_info);
        policies.routing.rewrite = None;
        // ingress-nginx gives `default-backend` only to the paths that the Ingress declares.
        if let Some(pages) = policies.upstream.error_pages.as_mut().filter(|_| origin.rule == Rule::Implied) {
            Arc::make_mut(pages).target = backend::global_default(&mut self.reader, self.options);
        }
        Route { origin, policies: self.pool.share(policies), path, action, predicates: None }
    }

    pub fn is_restricted(&self) -> bool {
        !self.settings.snippets.is_empty()
            || self
                .base_policies(HostInfo { dialect: self.standing.dialect, has_tls: false })
                .restricts_access()
    }

    fn default_action(&mut self, backend: &Backend, dialect: Dialect) -> Action {
        match self.standing.over_limit.is_some() {
            true => Action::Respond(Reason::RouteClosed),
            false => backend::action(self, Rule::DefaultBackend, "/", backend, dialect),
        }
    }

    fn closed_route(&self, origin: Origin, declared: &HttpPath, dialect: Dialect) -> Route {
        let text = nginx::declared_text(&declared.path);
        let cover = match dialect {
            Dialect::IngressNginx if self.settings.makes_regex(text) => standard::caseless_cover(text),
            Dialect::IngressNginx => PathMatch::Prefix(literal::normalise(text).into()),
            Dialect::Standard => standard::literal_cover(declared, &self.settings),
        };
        standard::closed_route(origin, cover)
    }

    fn base_policies(&self, host_info: HostInfo) -> Policies {
        let mut policies = policies::build(&self.settings, host_info, self.globals, self.options);
        self.resolved.add_to(&mut policies);
        policies
    }

    /// The Ingress's own, with what depends on the path. `source` is the text that `path` was made from.
    fn policies_of(&self, path: &PathMatch, source: &str, host_info: HostInfo) -> Policies {
        let mut policies = self.base_policies(host_info);
        let mut is_rewritten = policies.routing.rewrite.is_some();
        if let PathMatch::Pattern(pattern) = path {
            let step = self.settings.rewrite_of(source).map(|target| match host_info.dialect {
                Dialect::IngressNginx => {
                    target.step(nginx::rewrite_pattern(pattern, source), Encoding::Minimal)
                }
                Dialect::Standard => target.step(pattern.clone(), Encoding::AsSent),
            });
            (policies.routing.rewrite, is_rewritten) = (None, step.is_some());
            policies.routing.script.extend(step);
        }
        if let Some(prefix) = self.settings.requests.forwarded_prefix.clone().filter(|_| is_rewritten) {
            policies
                .upstream
                .request_edits
                .push(HeaderEdit::set(HeaderName::from_static("x-forwarded-prefix"), prefix));
        }

        // A certificate authority can get past neither. Address lists stay.
        let is_exempt = |starts: &[Name]| standard::is_exempt(source, path, starts);
        if is_exempt(&self.globals.paths_without_redirect) {
            policies.routing.https_redirect = None;
        }
        if is_exempt(&self.globals.paths_without_auth) {
            (policies.access.basic_auth, policies.access.external_auth) = (None, None);
            if self.settings.closed_scope == Some(ClosedScope::Authenticated) {
                policies.routing.closed = None;
            }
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
}
