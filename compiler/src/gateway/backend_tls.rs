//! BackendTLSPolicy. A backend whose policy is unusable gets no request, rather than one in the clear.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use postern_core::spec::{BackendTls, HostPattern, Name, PeerIdentity};

use super::error::{ConditionError, item};
use super::grants::Grants;
use super::parents::Parents;
use super::routes::Translated;
use super::status::{self, Status};
use super::{attach, certificates};
use crate::context::Report;
use crate::objects::Kind;
use crate::objects::gateway::{BackendValidation, Body, Resource};
use crate::store::lookups::{Read, Reader};
use crate::{Code, Diagnostic, Field, NamespacedName, Store};

#[derive(Default, PartialEq)]
pub(super) struct BackendPolicies {
    /// The most senior first, each with the reason why it has no hold on a target.
    all: Vec<(Arc<Policy>, Option<ConditionError>)>,
    /// For each Service, the port name and the position of every policy on it.
    targets: HashMap<NamespacedName, Vec<(Option<Name>, usize)>>,
    /// The namespaces with a policy whose targets cannot be read. It may be meant for any of their Services.
    closed: HashSet<Name>,
}

struct Policy {
    resource: Arc<Resource>,
    reads: Vec<Read>,
    tls: Result<BackendTls, ConditionError>,
    unresolved: Option<ConditionError>,
}

impl BackendPolicies {
    /// Parsing authorities is slow, so a policy whose objects are as they were is kept.
    pub fn updated(&self, store: &Store, grants: &Grants, report: &mut Report) -> Self {
        let known: HashMap<_, _> =
            self.all.iter().map(|(policy, _)| (Arc::as_ptr(&policy.resource), policy)).collect();
        let mut resources = Vec::from_iter(store.resources(Kind::BackendTlsPolicy));
        resources.sort_by(|a, b| a.seniority(b));
        let (mut next, mut reader) = (Self::default(), Reader::new(store));
        for resource in resources {
            let Body::BackendTls(spec) = &resource.body else { continue };
            if spec.target_refs.is_empty() || spec.target_refs.iter().any(|target| target.name.is_empty()) {
                let cause =
                    "its targets cannot be read, so no Service of its namespace gets a route's request";
                let fix = "name each Service in `targetRefs`, as version `v1` has it, or delete the policy";
                let diagnostic = Diagnostic::new(Code::PolicyRefused, cause, fix);
                report.add(resource.blame(Field::Other("spec.targetRefs".into()), diagnostic));
                next.closed.insert(resource.metadata.namespace.clone());
                continue;
            }
            let policy = known
                .get(&Arc::as_ptr(resource))
                .filter(|it| it.reads.iter().all(|read| read.is_current(store)));
            let policy = policy.map_or_else(
                || Arc::new(Policy::new(resource, &spec.validation, grants, store)),
                |it| Arc::clone(it),
            );
            report.lookups.extend(&policy.reads);
            report.diagnostics.extend(
                policy.unresolved.iter().chain(policy.tls.as_ref().err()).map(|it| it.diagnostic.clone()),
            );
            if !spec.options.is_empty() {
                let diagnostic =
                    Diagnostic::new(Code::IgnoredField, "no option has an effect", "remove them");
                report.add(resource.blame(Field::Other("spec.options".into()), diagnostic));
            }

            let mut detached = None;
            for (position, target) in spec.target_refs.iter().enumerate() {
                let key = resource.key().sibling(&target.name);
                let lacks_port = |reader: &mut Reader, name: &Name| {
                    reader.service(&key).is_some_and(|it| it.spec.ports.iter().all(|port| port.name != *name))
                };
                let (reason, cause, fix) = if target.kind_or(Kind::Service) != Some(Kind::Service) {
                    ("Invalid", "its target is not a Service", "name a Service")
                } else {
                    let competitors = next.targets.entry(key.clone()).or_default();
                    let is_taken = competitors.iter().any(|(section, _)| *section == target.section_name);
                    competitors.push((target.section_name.clone(), next.all.len()));
                    match &target.section_name {
                        _ if is_taken => {
                            ("Conflicted", "an older policy has the same target", "keep one of the two")
                        }
                        Some(name) if lacks_port(&mut reader, name) => (
                            "TargetNotFound",
                            "the Service has no port of that name",
                            "correct `sectionName`",
                        ),
                        _ => continue,
                    }
                };
                let error = ConditionError::new(reason, Code::PolicyRefused, cause, fix)
                    .so("this has no effect there");
                detached.get_or_insert(error.of(resource, item("targetRefs", position)).reported(report));
            }
            next.all.push((policy, detached));
        }
        report.lookups.extend(&reader.reads);
        next
    }

    /// The positions of all that name the Service.
    pub fn targeting(&self, service: &NamespacedName) -> impl Iterator<Item = usize> {
        self.targets.get(service).into_iter().flatten().map(|(_, position)| *position)
    }

    /// What the policy on this port asks for, if there is one and it is usable. One for the port itself comes
    /// before one for the whole Service.
    pub fn governing(&self, service: &NamespacedName, port: Option<&Name>) -> Option<Option<&BackendTls>> {
        if self.closed.contains(&service.namespace) {
            return Some(None);
        }
        let competitors = self.targets.get(service)?;
        let on = |wanted: Option<&Name>| competitors.iter().find(|(section, _)| section.as_ref() == wanted);
        on(port).or_else(|| on(None)).map(|(_, position)| self.all[*position].0.tls.as_ref().ok())
    }

    /// A policy's status has an entry for each Gateway with a route to its Service.
    pub fn statuses(&self, routes: &[Arc<Translated>], parents: &Parents) -> Vec<Arc<Status>> {
        let mut gateways: BTreeMap<usize, BTreeSet<usize>> = BTreeMap::new();
        for route in routes {
            for position in &route.policies {
                let used =
                    route.attachments.iter().map(|attachment| parents.all[attachment.listener.0].gateway);
                gateways.entry(*position).or_default().extend(used);
            }
        }
        let status = |(position, gateways): (usize, BTreeSet<usize>)| {
            let (policy, detached) = &self.all[position];
            let refusal = detached.as_ref().or(policy.tls.as_ref().err());
            let gateways = gateways.into_iter().map(|gateway| &*parents.all[gateway].resource);
            status::of_policy(&policy.resource, gateways, refusal, policy.unresolved.as_ref())
        };
        gateways.into_iter().map(status).collect()
    }
}

impl Policy {
    fn new(resource: &Arc<Resource>, written: &BackendValidation, grants: &Grants, store: &Store) -> Self {
        let mut reader = Reader::new(store);
        let (roots, unresolved) = certificates::authorities(
            resource,
            &written.ca_certificate_refs,
            "InvalidKind",
            grants,
            &mut reader,
        );
        let refuse = |reason, cause: &str, fix: &str| {
            Err(ConditionError::new(reason, Code::PolicyRefused, cause, fix)
                .so("its backends get no request"))
        };
        let identities = written.subject_alt_names.iter().map(|name| match &*name.r#type {
            "Hostname" if !name.hostname.is_empty() => Some(PeerIdentity::Dns(name.hostname.clone())),
            "URI" if !name.uri.is_empty() => Some(PeerIdentity::Uri(name.uri.clone())),
            _ => None,
        });
        let system_roots =
            written.ca_certificate_refs.is_empty() && written.well_known.as_deref() == Some("System");
        let tls = match (attach::host_pattern(&written.hostname), identities.collect()) {
            _ if written.ca_certificate_refs.is_empty() && !system_roots => refuse(
                "Invalid",
                "it names no authority",
                "give `caCertificateRefs`, or `wellKnownCACertificates: System`",
            ),
            _ if roots.is_none() && !system_roots => refuse(
                "NoValidCACertificate",
                "none of its authorities is usable",
                "mend `caCertificateRefs`",
            ),
            (Some(HostPattern::Exact(name)), Some(identities)) => Ok(BackendTls {
                name: Some(name),
                send_name: true,
                roots,
                system_roots,
                identities,
                ..BackendTls::default()
            }),
            (_, None) => refuse(
                "Invalid",
                "one of its `subjectAltNames` is incomplete",
                "give each a Hostname or a URI",
            ),
            _ => refuse(
                "Invalid",
                "its `hostname` is not valid",
                "write the DNS name in the backend's certificate",
            ),
        };
        let place = |error: ConditionError| error.of(resource, Field::Other("spec.validation".into()));
        Self {
            resource: resource.clone(),
            reads: reader.reads,
            tls: tls.map_err(place),
            unresolved: unresolved.map(place),
        }
    }
}

/// What it read shows in the rest.
impl PartialEq for Policy {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || (&self.resource, &self.tls, &self.unresolved)
                == (&other.resource, &other.tls, &other.unresolved)
    }
}
