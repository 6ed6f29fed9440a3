//! Compiles a set of Ingresses as if there were no others. The [memo](super::memo) chooses the set.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use postern_core::spec::{HostPattern, Hosts, Name, ServedCertificate};

use super::aliases::{self, Certificates};
use super::broad_hosts::OlderHosts;
use super::certificates::{self, Sources};
use super::class::Classes;
use super::host_index::HostIndex;
use super::hosts::{MergedHosts, OlderCatchAlls};
use super::ownership::{Owners, RouteClaim, RouteClaims, seniority};
use super::quota::{Quotas, Usage};
use super::sharing::Sharing;
use super::translate::{Translated, rule_host};
use crate::context::{Context, Report};
use crate::objects::Ingress;
use crate::{Dialect, NamespacedName};

pub(crate) struct Batch {
    /// Those that are managed, oldest first.
    pub ingresses: Vec<Arc<Translated>>,
    pub merged: MergedHosts,
    pub certificates: Certificates,
    pub default_hosts: Vec<Name>,
    /// Those that were looked up for each Ingress's certificates.
    pub secrets: HashMap<NamespacedName, Box<[NamespacedName]>>,
    pub older_hosts: OlderHosts,
    pub broad: BroadRules,
    /// Without the hosts' diagnostics, or the Ingresses' look-ups.
    pub report: Report,
}

/// All that can affect an exact host without naming it. While this stays equal, such hosts stay as they are.
#[derive(Clone, Default)]
pub(crate) struct BroadRules {
    /// The Ingresses that decide anything for a wildcard, or for the names that no rule has.
    pub authors: Vec<Arc<Translated>>,
    /// The hosts that the authors' diagnostics give as examples.
    pub examples: Vec<HostPattern>,
    certificates: Vec<(HostPattern, ServedCertificate)>,
    /// The claims of Gateway API's routes on wildcards, if it has any claim at all.
    routed: Option<Vec<(HostPattern, RouteClaim)>>,
}

/// What a batch is made from, beside its Ingresses.
pub(crate) struct Inputs<'a> {
    pub classes: &'a Classes<'a>,
    pub routed: &'a RouteClaims,
    pub previous_hosts: &'a Hosts,
    /// The earlier translations of an Ingress, which may still be current.
    pub known: &'a dyn Fn(&NamespacedName) -> [Option<Arc<Translated>>; 2],
}

impl Batch {
    /// `reserve` settles the hosts that routes have claimed, while ownership is known.
    pub fn compile<'a>(
        ingresses: impl Iterator<Item = &'a Arc<Ingress>>,
        inputs: &Inputs,
        context: &mut Context,
        reserve: impl FnOnce(&Hosts, &Owners, &mut OlderCatchAlls, &mut Context, &mut Report) -> OlderHosts,
    ) -> Self {
        let (Context { store, options, .. }, mut report) = (&*context, Report::default());
        let (store, options, previous) = (*store, *options, inputs.previous_hosts);
        let managed = ingresses.filter_map(|it| Some((it, inputs.classes.dialect_of(it, &mut report)?)));
        let mut managed = Vec::from_iter(managed);
        managed.sort_by_cached_key(|(ingress, dialect)| seniority(ingress, *dialect));

        let owners = Owners::new(&managed, inputs.routed, options, &mut report);
        let host_index = HostIndex::new(&managed, &owners, options);
        let all = translate(&managed, &host_index, inputs, context, &mut report);
        let (canaries, ingresses): (Vec<_>, Vec<_>) = all.iter().cloned().partition(|it| it.is_canary);
        let sharing = Sharing::new(&ingresses, &canaries, &owners, &mut report);
        let catch_all = host_index.catch_all();
        let mut merged =
            MergedHosts::new(&ingresses, catch_all, (&owners, &sharing), previous, context, &mut report);
        let mut sources = Sources::default();
        let mut certificates = certificates::by_host(&ingresses, &owners, store, &mut sources, &mut report);
        aliases::add(
            (&mut merged.hosts, previous),
            &mut certificates,
            &ingresses,
            &owners,
            context,
            &mut report,
        );
        let default_hosts =
            certificates::withheld_wildcards(&certificates, &ingresses, &owners, &mut sources, &mut report);
        let mut catch_alls = OlderCatchAlls::new(&ingresses, &sharing);
        let older_hosts = reserve(&merged.hosts, &owners, &mut catch_alls, context, &mut report);

        let broad = BroadRules::new(&all, &merged, &certificates, &sources, inputs.routed);
        let secrets = sources.secrets;
        Self { ingresses: all, merged, certificates, default_hosts, secrets, older_hosts, broad, report }
    }
}

impl BroadRules {
    fn new(
        all: &[Arc<Translated>],
        merged: &MergedHosts,
        certificates: &Certificates,
        sources: &Sources,
        routed: &RouteClaims,
    ) -> Self {
        let certifiers = BTreeSet::from_iter(&sources.wildcard_authors);
        let is_broad = |host: &HostPattern| host.exact_name().is_none();
        let is_author = |Translated { ingress, host_wide, .. }: &Translated| {
            // For a route's host, any default backend may be the oldest that counts.
            let may_be_fallback = || {
                ingress.spec.rules.is_empty()
                    || !routed.is_empty()
                    || merged.fallback == Some(ingress.reference())
            };
            ingress.spec.rules.iter().filter_map(rule_host).any(|host| is_broad(&host))
                || host_wide.as_ref().is_some_and(|wide| wide.asked.aliases.iter().any(is_broad))
                || (ingress.spec.default_backend.is_some() && may_be_fallback())
                || (!certifiers.is_empty() && certifiers.contains(&ingress.key()))
        };
        let wildcards = routed.iter().filter(|(host, _)| is_broad(host));
        let mut wildcards = Vec::from_iter(wildcards.map(|(host, claim)| (host.clone(), claim.clone())));
        wildcards.sort_by(|a, b| a.0.cmp(&b.0));
        let certificates = certificates.range(HostPattern::first_broad()..);
        Self {
            authors: all.iter().filter(|it| is_author(it)).cloned().collect(),
            examples: merged.withheld.iter().chain(&sources.withheld).cloned().collect(),
            certificates: certificates.map(|(host, served)| (host.clone(), served.clone())).collect(),
            routed: (!routed.is_empty()).then_some(wildcards),
        }
    }
}

impl PartialEq for BroadRules {
    fn eq(&self, other: &Self) -> bool {
        let Self { authors, examples, certificates, routed } = self;
        authors.iter().map(Arc::as_ptr).eq(other.authors.iter().map(Arc::as_ptr))
            && (examples, certificates, routed) == (&other.examples, &other.certificates, &other.routed)
    }
}

fn translate(
    managed: &[(&Arc<Ingress>, Dialect)],
    host_index: &HostIndex,
    inputs: &Inputs,
    context: &mut Context,
    report: &mut Report,
) -> Vec<Arc<Translated>> {
    let mut quotas = Quotas::default();
    let mut translations = Vec::with_capacity(managed.len());
    for &(ingress, dialect) in managed {
        let known = (inputs.known)(&ingress.key());
        let mut known = known.iter().flatten().filter(|known| Arc::ptr_eq(&known.ingress, ingress));
        let usage = known.clone().next().map_or_else(|| Usage::of(ingress), |known| known.usage);
        let over_limit = quotas.take(&ingress.metadata.namespace, usage, context.options);
        let standing = host_index.standing(ingress, dialect, over_limit);
        let translated = known.find(|known| known.is_current(&standing, context.store)).cloned();
        let translated =
            translated.unwrap_or_else(|| Arc::new(Translated::new(ingress, standing, usage, context)));
        report.diagnostics.extend_from_slice(&translated.diagnostics);
        translations.push(translated);
    }
    translations
}
