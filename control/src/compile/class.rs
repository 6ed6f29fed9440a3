//! Which Ingresses are ours.

use super::Report;
use crate::annotations::{DEFAULT_CLASS, LEGACY_CLASS};
use crate::diagnostic::quoted;
use crate::objects::{Ingress, IngressClass, Kind};
use crate::{Code, Diagnostic, Field, Options, Provenance, Store};

const CLASS: &str = "postern";
const CONTROLLER: &str = "postern.dev/ingress-controller";
const NGINX_CONTROLLER: &str = "k8s.io/ingress-nginx";

pub(super) struct Classes<'a> {
    /// The names that the operator gave, or the default.
    names: Vec<&'a str>,
    controllers: Vec<&'a str>,
    /// The IngressClasses that name one of our controllers.
    ours: Vec<&'a IngressClass>,
    /// Files often hold an application's manifests and nothing of the controller's.
    files_without_classes: bool,
    flags_given: bool,
}

impl<'a> Classes<'a> {
    pub fn new(store: &'a Store, options: &'a Options, report: &mut Report) -> Self {
        let or_default = |given: &'a [String], default| match given {
            [] => vec![default],
            given => given.iter().map(String::as_str).collect(),
        };
        let controllers = or_default(&options.controller_classes, CONTROLLER);
        let classes = store.classes().map(|class| &**class);
        let ours: Vec<_> = classes.filter(|class| controllers.contains(&&*class.spec.controller)).collect();
        for class in &ours {
            check(class, options, report);
        }
        Self {
            names: or_default(&options.ingress_classes, CLASS),
            controllers,
            ours,
            files_without_classes: store.provenance() == Provenance::Files
                && store.classes().next().is_none(),
            flags_given: !options.ingress_classes.is_empty() || !options.controller_classes.is_empty(),
        }
    }

    pub fn serves(&self, ingress: &Ingress, report: &mut Report) -> bool {
        if self.files_without_classes && !self.flags_given {
            return true;
        }
        let is_our_object = |name: &str| self.ours.iter().any(|class| &*class.metadata.name == name);
        let field = ingress.spec.ingress_class_name.as_deref().filter(|name| !name.is_empty());
        let annotation = ingress.metadata.annotations.get(LEGACY_CLASS).filter(|name| !name.is_empty());
        match (field, annotation) {
            (Some(name), _) if self.files_without_classes => self.names.contains(&name),
            (Some(name), _) => {
                if !is_our_object(name) && self.names.contains(&name) {
                    report.add(self.missing(ingress, name));
                }
                is_our_object(name)
            }
            (None, Some(name)) => self.names.contains(&name) || is_our_object(name),
            (None, None) => {
                self.ours.iter().any(|class| class.metadata.annotations.get(DEFAULT_CLASS) == Some("true"))
            }
        }
    }

    fn missing(&self, ingress: &Ingress, name: &str) -> Diagnostic {
        let cause =
            format!("no IngressClass {} names our controller, so the Ingress is not served", quoted(name));
        let fix = format!("create it with `spec.controller: {}`", self.controllers[0]);
        ingress.blame(
            Field::Other("spec.ingressClassName".into()),
            Diagnostic::new(Code::MissingClass, cause, fix),
        )
    }
}

fn check(class: &IngressClass, options: &Options, report: &mut Report) {
    let mut add = |field: &str, diagnostic: Diagnostic| {
        let object = class.key().of_kind(Kind::IngressClass.name());
        report.add(diagnostic.about(object).in_field(Field::Other(field.into())).at(class.place.clone()));
    };
    if class.spec.parameters.is_some() {
        add(
            "spec.parameters",
            Diagnostic::new(Code::ClassParameters, "a class's parameters are ignored", "remove them"),
        );
    }
    if &*class.spec.controller == NGINX_CONTROLLER && options.dialect.is_none() {
        let cause =
            "this class's Ingresses are read by the standard rules, which differ from ingress-nginx's";
        let fix = "check their paths, then pass `--dialect standard`";
        add("spec.controller", Diagnostic::new(Code::UnsupportedDialect, cause, fix));
    }
}
