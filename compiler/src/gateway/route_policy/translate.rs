//! One RoutePolicy as the policies that annotations also compile to, with their parsers.

use std::sync::Arc;

use postern_core::spec::{Balance, Name, Policies};

use crate::configmap::Globals;
use crate::context::Context;
use crate::gateway::error::ConditionError;
use crate::gateway::grants::Grants;
use crate::ingress::quota::Limit;
use crate::ingress::references::RuleError;
use crate::ingress::translate::group_names;
use crate::objects::Kind;
use crate::objects::gateway::{Body, Reference, Resource, Stamp};
use crate::objects::route_policy::RoutePolicy;
use crate::store::lookups::{Read, Reader};
use crate::values::{Defined, Refusal, size};
use crate::{Code, Field, NamespacedName, Options, Store};

pub(super) type Outcome<T> = Result<T, ConditionError>;

pub(super) struct Policy {
    pub resource: Arc<Resource>,
    pub is_over_budget: bool,
    pub reads: Vec<Read>,
    pub effects: Outcome<Effects>,
    pub warnings: Vec<ConditionError>,
}

#[derive(Default, PartialEq)]
pub(crate) struct Effects {
    pub policies: Policies,
    pub balance: Balance,
}

pub(super) struct PolicyTranslator<'a> {
    pub resource: &'a Arc<Resource>,
    /// Without them, every reference is taken to be granted.
    grants: Option<&'a Grants>,
    pub options: &'a Options,
    pub globals: &'a Globals,
    pub reader: Reader<'a>,
    /// The variables that the policy or the operator defines.
    pub defined: Defined,
    warnings: Vec<ConditionError>,
}

/// What a policy would do in `namespace` without the ConfigMap. `None` if any of it is refused.
pub(crate) fn try_out(
    spec: &Arc<RoutePolicy>,
    namespace: &Name,
    store: &Store,
    options: &Options,
) -> Option<Effects> {
    let (name, namespace, annotations) = (Name::default(), namespace.clone(), Default::default());
    let metadata = Stamp { name, namespace, uid: None, generation: None, created: None, annotations };
    let resource = Arc::new(Resource {
        kind: Kind::RoutePolicy,
        metadata,
        body: Body::Policy(spec.clone()),
        lines: None,
    });
    // Whether snippets are allowed is for the Gateway's operator to say.
    let globals = Globals { allow_snippets: true, ..Globals::default() };
    let context = Context { store, options, globals: &globals, pool: &mut Default::default() };
    let policy = PolicyTranslator::new(&resource, None, &context).translate(spec, false);
    policy
        .effects
        .ok()
        .filter(|_| policy.warnings.iter().all(|it| it.diagnostic.code == Code::InvalidAnnotation))
}

impl<'a> PolicyTranslator<'a> {
    pub fn new(resource: &'a Arc<Resource>, grants: Option<&'a Grants>, context: &Context<'a>) -> Self {
        let Context { store, options, globals, .. } = *context;
        let (reader, defined) = (Reader::new(store), globals.defaults.defined.clone());
        Self { resource, grants, options, globals, reader, defined, warnings: Vec::new() }
    }

    pub fn translate(mut self, spec: &RoutePolicy, is_over_budget: bool) -> Policy {
        let effects = if is_over_budget {
            Err(ConditionError::from_diagnostic("Invalid", Limit::Patterns.diagnostic(self.options)))
        } else if spec.is_unreadable() {
            Err(invalid(
                "it has a field or a value that this version of postern does not know",
                "remove that, or upgrade postern",
            ))
        } else {
            self.effects(spec)
        };
        let effects = effects.map_err(|error| match error.diagnostic.field {
            Some(_) => error,
            None => error.of(self.resource, Field::Other("spec".into())),
        });
        let effects = effects.map_err(|error| error.so("every route that it covers is closed"));
        Policy {
            resource: self.resource.clone(),
            is_over_budget,
            reads: self.reader.reads,
            effects,
            warnings: self.warnings,
        }
    }

    /// Says which field an error is about.
    pub fn field<T>(&mut self, name: &str, make: impl FnOnce(&mut Self) -> Outcome<T>) -> Outcome<T> {
        let earlier = self.reader.reads.len();
        make(self).map_err(|error| {
            let lacked = self.reader.reads[earlier..].last().and_then(Read::lacked);
            let error = if lacked.is_some() {
                ConditionError { reason: "InvalidReference", ..error.lacking(lacked) }
            } else {
                error
            };
            error.of(self.resource, Field::Other(format!("spec.{name}").into()))
        })
    }

    /// The same for a field that may be absent.
    pub fn optional<W, T>(
        &mut self,
        name: &str,
        written: &Option<W>,
        make: impl FnOnce(&mut Self, &W) -> Outcome<T>,
    ) -> Outcome<Option<T>> {
        written.as_ref().map(|written| self.field(name, |this| make(this, written))).transpose()
    }

    pub fn warn(&mut self, name: &str, warning: ConditionError) {
        self.warnings.push(warning.of(self.resource, Field::Other(format!("spec.{name}").into())));
    }

    pub fn follow(&self, reference: &Reference, kind: Kind) -> Outcome<NamespacedName> {
        match self.grants {
            Some(grants) => {
                grants.follow(self.resource, reference, &[kind], "InvalidKind").map(|(_, key)| key)
            }
            None => Ok(reference.key(&self.resource.metadata.namespace)),
        }
    }

    fn effects(&mut self, spec: &RoutePolicy) -> Outcome<Effects> {
        let assignments = spec.actions().flat_map(|action| &action.set);
        let assignments = assignments.chain(spec.external_auth.iter().flat_map(|auth| &auth.variables));
        self.defined.extend(
            assignments.map(|it| it.name.to_ascii_lowercase().into()).chain(group_names(spec.patterns())),
        );

        let mut policies = Policies { sources: [self.resource.reference()].into(), ..Policies::default() };
        policies.access = self.access(spec)?.into();
        policies.routing.script = self.script(spec)?;
        let limit = self.optional("maxBodySize", &spec.max_body_size, |_, text| Ok(size(text)?))?;
        policies.routing.max_body_bytes = limit.filter(|bytes| *bytes > 0);
        policies.upstream.request_edits =
            self.field("requestHeaders", |this| this.edits(&spec.request_headers))?;
        policies.response.response_edits =
            self.field("responseHeaders", |this| this.edits(&spec.response_headers))?;
        policies.response.substitutions =
            self.optional("replaceText", &spec.replace_text, Self::substitutions)?.map(Arc::new);

        policies.response.compression =
            self.tuning("compression", &spec.compression, Self::compression).map(Arc::new);
        policies.upstream.error_pages =
            self.tuning("errorPages", &spec.error_pages, Self::error_pages).map(Arc::new);
        policies.upstream.intercepts_errors = policies.upstream.error_pages.is_some()
            && spec.error_pages.as_ref().is_some_and(|pages| pages.only_own_errors != Some(true));
        policies.backend.fallback_backend =
            self.tuning("fallbackBackend", &spec.fallback_backend, Self::service).map(Box::new);
        let (cookie, hash) = (
            self.tuning("affinity", &spec.affinity, Self::affinity),
            self.tuning("hash", &spec.hash, Self::hash),
        );
        let effects = Effects { policies, balance: cookie.or(hash).unwrap_or_default() };
        match effects.obstacle_to_targets().filter(|_| !spec.target_refs.is_empty()) {
            Some(cause) => {
                self.field("targetRefs", |_| Err(invalid(cause, "move that to a policy which a rule names")))
            }
            None => Ok(effects),
        }
    }

    /// A field that keeps nobody out is left out if it is invalid.
    fn tuning<W, T>(
        &mut self,
        name: &str,
        written: &Option<W>,
        make: impl FnOnce(&mut Self, &W) -> Outcome<T>,
    ) -> Option<T> {
        self.optional(name, written, make).unwrap_or_else(|error| {
            let mut warning = error.so("it has no effect");
            Arc::make_mut(&mut warning.diagnostic).code = Code::IgnoredField;
            self.warnings.push(warning);
            None
        })
    }
}

pub(super) fn invalid(cause: impl Into<String>, fix: impl Into<String>) -> ConditionError {
    ConditionError::new("Invalid", Code::PolicyRefused, cause, fix)
}

impl From<Refusal> for ConditionError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(cause) => {
                invalid(cause, "correct it; `kubectl explain routepolicy.spec` shows each field")
            }
            Refusal::WithFix { cause, fix } => invalid(cause, fix),
            Refusal::Unsupported => invalid("it is not supported", "remove it"),
        }
    }
}

impl From<RuleError> for ConditionError {
    fn from(RuleError { cause, fix }: RuleError) -> Self {
        invalid(cause, fix)
    }
}

/// What it read shows in the rest.
impl PartialEq for Policy {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (&self.resource, &self.effects, &self.warnings)
                == (&other.resource, &other.effects, &other.warnings)
    }
}
