//! One translation of a class, and what it means for each Ingress before the Gateways and routes are looked at.

use std::collections::BTreeMap;
use std::sync::Arc;

use compiler::annotations::{BRIDGE, NGINX, POSTERN};
use compiler::convert::{self, Extensions, Finding, RuleSet, Settings, Shield};
use compiler::objects::{Ingress, IngressClass, Kind, Object};
use compiler::{Code, Diagnostic, Field, Lookups, Options, Severity, Store, compile};
use foldhash::HashMap;
use postern_core::spec::{Name, ObjectRef};

use super::config::Binding;
use super::note::Note;
use super::route::Route;
use super::screen::Screened;
use super::{Setup, policies, shape};

/// What a class's Gateways can be given.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Target {
    /// Their regexes cannot be relied on, so a host that has an access rule is withheld.
    pub withholds: bool,
    pub extensions: Extensions,
}

#[derive(Default)]
pub(super) struct Draft {
    pub routes: Vec<Route>,
    pub policies: Vec<Route>,
    /// Why the Ingress is invalid.
    pub errors: Vec<Note>,
    /// What it waits for.
    pub obstacles: Vec<Note>,
    pub notes: Vec<Note>,
    /// Some of its rules have an access rule, or are closed for the sake of one.
    pub is_restricted: bool,
    /// It is an invalid canary, and its primary's routes still have its last valid version.
    pub is_kept_canary: bool,
}

#[derive(Default)]
pub(super) struct Restrictions {
    /// The hostnames that have an access rule, each with the gravest kind.
    pub kinds: BTreeMap<Option<Name>, convert::Kind>,
    pub shields: BTreeMap<Option<Name>, Shield>,
}

pub(super) struct Pass {
    pub restrictions: Restrictions,
    pub lookups: Lookups,
    pub global_errors: Vec<Arc<Diagnostic>>,
    shares: HashMap<ObjectRef, Share>,
}

/// One Ingress's part of a translation.
#[derive(Default)]
struct Share {
    sets: Vec<RuleSet>,
    findings: Vec<Finding>,
    diagnostics: Vec<Arc<Diagnostic>>,
    needs_policy: bool,
    is_protected: bool,
}

impl Pass {
    pub fn new(
        class: &Arc<IngressClass>,
        ingresses: impl Iterator<Item = Arc<Ingress>>,
        store: &Store,
        setup: &Setup,
        Target { withholds: withhold_protected, extensions }: Target,
    ) -> Self {
        let objects = ingresses.flat_map(|ingress| {
            let secret =
                policies::stand_in_secret(&ingress).filter(|_| extensions == Extensions::RoutePolicy);
            secret.into_iter().chain([Object::Ingress(ingress)])
        });
        let store = store.with_only(objects.chain([Object::IngressClass(class.clone())]));
        let options = Options {
            ingress_classes: vec![class.metadata.name.to_string()],
            controller_classes: vec![class.spec.controller.to_string()],
            // It is for the Gateway to allow or refuse.
            allow_external_name: true,
            ..setup.options.clone()
        };
        let settings = Settings {
            wildcards: setup.wildcards,
            withhold_protected,
            extensions,
            redirect_whole_host: true,
            ..Settings::default()
        };
        let compiled = compile(&store, &options);
        let translation = convert::translate(&compiled.spec, &store, &options, &settings);

        let mut shares = HashMap::<_, Share>::default();
        let mut restrictions = Restrictions { shields: translation.shields, ..Restrictions::default() };
        for set in translation.rule_sets {
            shares.entry(set.owner.clone()).or_default().sets.push(set);
        }
        for (owner, _) in translation.policies {
            shares.entry(owner).or_default().needs_policy = true;
        }
        for finding in translation.findings {
            if finding.kind.is_access_rule() {
                let hostname = finding.host.as_ref().map(|host| host.replace("**", "*").into());
                restrictions.kinds.entry(hostname).or_insert(finding.kind);
            }
            shares.entry(finding.object.clone()).or_default().findings.push(finding);
        }
        for (owner, hostname) in translation.protected {
            restrictions.kinds.entry(hostname).or_insert(convert::Kind::Closed);
            shares.entry(owner).or_default().is_protected = true;
        }
        let mut global_errors = Vec::new();
        for diagnostic in compiled.diagnostics {
            match diagnostic.object.clone().filter(|object| object.kind == Kind::Ingress.name()) {
                Some(ingress) => shares.entry(ingress).or_default().diagnostics.push(diagnostic),
                None => global_errors.push(diagnostic),
            }
        }
        Self { restrictions, lookups: compiled.lookups, global_errors, shares }
    }

    /// Once for each Ingress.
    pub fn draft(&mut self, Screened { ingress, errors }: &Screened, binding: &Binding) -> Draft {
        let share = self.shares.remove(&ingress.reference()).unwrap_or_default();
        let is_restricted =
            share.is_protected || share.findings.iter().any(|finding| finding.kind.is_access_rule());
        let (routes, notes) = shape::routes(ingress, &share.sets, binding, is_restricted);
        let mut draft = Draft { routes, notes, is_restricted, errors: errors.clone(), ..Draft::default() };
        let policies = share.sets.iter().flat_map(RuleSet::policies).map(|it| (it.key.clone(), it));
        draft.policies = BTreeMap::from_iter(policies).values().map(Route::policy).collect();
        for diagnostic in &share.diagnostics {
            draft.add(diagnostic, ingress);
        }
        for finding in &share.findings {
            let waits = finding.kind == convert::Kind::UnknownPort;
            if waits { &mut draft.obstacles } else { &mut draft.notes }.push(Note::of_finding(finding));
        }
        if share.needs_policy {
            let cause = "a backend expects TLS, and the bridge writes only HTTPRoutes";
            let fix = "create the BackendTLSPolicy that `postern convert` prints";
            draft.notes.push(Note::warning("Manual", cause, fix));
        }
        for host in ingress.spec.rules.iter().filter(|_| !is_restricted).map(|rule| &rule.host) {
            if self.restrictions.kinds.get(host) == Some(&convert::Kind::Withheld) {
                let host = host.as_deref().unwrap_or("*");
                let cause =
                    format!("{host}: the whole host is withheld, for an access rule of another Ingress");
                draft.notes.push(Note::warning(
                    "Withheld",
                    cause,
                    "see the Events of the host's other Ingresses",
                ));
            }
        }
        draft
    }
}

impl Draft {
    fn add(&mut self, diagnostic: &Diagnostic, ingress: &Ingress) {
        let key = if let Some(Field::Annotation(key)) = &diagnostic.field { key } else { "" };
        let lacks_secret = diagnostic.lacks.as_ref().is_some_and(|object| object.kind == Kind::Secret.name());
        let note = Note::of_diagnostic(diagnostic, ingress);
        match diagnostic.code {
            // The Gateway has the certificates.
            Code::MissingSecret => {}
            Code::RouteClosed if lacks_secret => self.notes.push(Note::warning(
                "RouteClosed",
                format!("`{key}` needs a Secret, and the bridge reads none, so the paths are closed"),
                "set this up on the Gateway, then remove the annotation",
            )),
            _ if key.strip_prefix(NGINX) == Some("ssl-passthrough") => self.notes.push(Note::warning(
                "Manual",
                "TLS is not passed through, since the bridge writes only HTTPRoutes",
                "create the TLSRoute that `postern convert --enable-ssl-passthrough` prints",
            )),
            Code::RouteClosed => self.notes.push(note),
            Code::UnknownAnnotation | Code::InvalidAnnotation
                if key.starts_with(BRIDGE) || key.starts_with(POSTERN) =>
            {
                self.errors.push(note)
            }
            _ if diagnostic.severity() == Severity::Error => self.errors.push(note),
            _ => self.notes.push(note),
        }
    }
}
