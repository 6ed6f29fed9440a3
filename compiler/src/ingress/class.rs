//! Which Ingresses are managed.

use postern_core::spec::Rule;

use crate::annotations::{DEFAULT_CLASS, LEGACY_CLASS};
use crate::context::Report;
use crate::diagnostic::quoted;
use crate::objects::{Ingress, IngressClass, Kind};
use crate::{Code, Diagnostic, Dialect, Field, NamespacedName, Options, Provenance, Store};

pub(crate) struct Classes<'a> {
    /// The names that the operator gave, or the default.
    names: Vec<&'a str>,
    controllers: Vec<&'a str>,
    /// The IngressClasses that name one of our controllers.
    managed: Vec<&'a IngressClass>,
    /// Files often hold an application's manifests and nothing of the controller's.
    files_without_classes: bool,
    store: &'a Store,
    options: &'a Options,
}

impl<'a> Classes<'a> {
    pub fn new(store: &'a Store, options: &'a Options, report: &mut Report) -> Self {
        let or_default = |given: &'a [String], default| match given {
            [] => vec![default],
            given => given.iter().map(String::as_str).collect(),
        };
        let usual = options.dialect.unwrap_or(Dialect::Standard);
        let names = or_default(&options.ingress_classes, usual.class());
        let controllers = or_default(&options.controller_classes, usual.controller());
        let is_managed = |class: &&IngressClass| {
            controllers.contains(&&*class.spec.controller)
                || (options.class_by_name && names.contains(&&*class.metadata.name))
        };
        let managed: Vec<_> = store.classes().map(|class| &**class).filter(is_managed).collect();
        for class in managed.iter().filter(|class| class.spec.parameters.is_some()) {
            let diagnostic =
                Diagnostic::new(Code::ClassParameters, "a class's parameters are ignored", "remove them");
            let diagnostic = diagnostic.about(class.key().of_kind(Kind::IngressClass.name()));
            report.add(diagnostic.in_field(Field::Other("spec.parameters".into())).at(class.place.clone()));
        }
        let files_without_classes =
            store.provenance() == Provenance::Files && store.classes().next().is_none();
        report.lookups.all_namespaces = options.namespace_selector.is_some();
        Self { names, controllers, managed, files_without_classes, store, options }
    }

    /// The Ingress's dialect, if it is managed.
    pub fn dialect_of(&self, ingress: &Ingress, report: &mut Report) -> Option<Dialect> {
        let dialect =
            is_selected(ingress, self.store, self.options).then(|| self.by_class(ingress, report))??;
        if self.options.disable_catch_all && ingress.spec.default_backend.is_some() {
            let cause = "it has a default backend and `--disable-catch-all` is on, so none of it is served";
            let diagnostic = Diagnostic::new(
                Code::CatchAllDisabled,
                cause,
                "replace `defaultBackend` with a rule for `/`",
            );
            report.add(ingress.blame(Field::Route(Rule::DefaultBackend), diagnostic));
            return None;
        }
        Some(dialect)
    }

    fn by_class(&self, ingress: &Ingress, report: &mut Report) -> Option<Dialect> {
        let options = self.options;
        let unnamed = options.dialect.unwrap_or(Dialect::Standard);
        if self.files_without_classes
            && options.ingress_classes.is_empty()
            && options.controller_classes.is_empty()
        {
            return Some(unnamed);
        }
        let object = |name: &str| {
            self.managed.iter().find(|class| &*class.metadata.name == name).map(|class| self.dialect(class))
        };
        let field = ingress.spec.ingress_class_name.as_deref().filter(|name| !name.is_empty());
        let annotation = ingress.metadata.annotations.get(LEGACY_CLASS).filter(|name| !name.is_empty());
        let is_standard = |dialect: &Dialect| *dialect == Dialect::Standard;
        match (field, annotation) {
            (Some(name), _) if self.files_without_classes => self.names.contains(&name).then_some(unnamed),
            (Some(name), _) => {
                if object(name).is_none() && self.names.contains(&name) {
                    report.add(self.missing(ingress, name));
                }
                object(name)
            }
            (None, Some(name)) if self.names.contains(&name) => object(name).or(Some(unnamed)),
            // ingress-nginx reads neither a class's name nor its mark as the default.
            (None, Some(name)) => object(name).filter(is_standard),
            (None, None) => {
                let defaults = self
                    .managed
                    .iter()
                    .filter(|class| class.metadata.annotations.get(DEFAULT_CLASS) == Some("true"));
                let by_default = defaults.map(|class| self.dialect(class)).find(is_standard);
                // To ingress-nginx, an empty annotation names another class.
                let is_unnamed = |it: &Dialect| {
                    is_standard(it) || ingress.metadata.annotations.get(LEGACY_CLASS).is_none()
                };
                by_default.or_else(|| {
                    options.serve_without_class.then(|| options.default_dialect()).filter(is_unnamed)
                })
            }
        }
    }

    fn dialect(&self, class: &IngressClass) -> Dialect {
        let is_nginx = &*class.spec.controller == Dialect::IngressNginx.controller();
        self.options.dialect.unwrap_or(if is_nginx { Dialect::IngressNginx } else { Dialect::Standard })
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

/// Whether `--watch-namespace-selector` lets it be served.
pub(crate) fn is_selected(ingress: &Ingress, store: &Store, options: &Options) -> bool {
    let name = &ingress.metadata.namespace;
    let namespace = || store.namespace(&NamespacedName::new("", name.clone())).map(|it| &**it);
    options.namespace_selector.as_ref().is_none_or(|selector| selector.selects(name, namespace()))
}
