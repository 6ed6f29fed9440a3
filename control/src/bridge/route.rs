//! An HTTPRoute or its RoutePolicy as we want it and as the cluster has it. Both are JSON with the API's defaults written out, so that
//! equal routes compare equal, and a field that someone else added is seen.

use compiler::NamespacedName;
use compiler::annotations::BRIDGE;
use compiler::convert::{Manifest, RuleSet, Shield, fits_a_route, to_json};
use compiler::objects::gateway::{GROUP, RouteRule};
use compiler::objects::{Ingress, Kind};
use postern_core::spec::Name;
use serde::Deserialize;
use serde_json::{Value, json};

use super::config::Parent;
use super::note::Note;
use super::screen::class_of;
use crate::cluster::api::items;

const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "ingress-gateway-bridge");

#[derive(Clone)]
pub(super) struct Route {
    pub kind: Kind,
    pub key: NamespacedName,
    pub spec: Spec,
    /// It redirects to HTTPS.
    pub upgrades: bool,
}

#[derive(Clone, PartialEq, Hash)]
pub(super) struct Spec(pub Value);

/// A route that an Ingress owns, and that has our controller's mark.
pub(super) struct Existing {
    pub kind: Kind,
    /// The Ingress's name and UID.
    pub owner: (Name, Box<str>),
    pub spec: Spec,
    pub metadata: Value,
    status: Value,
}

/// What a route's Gateways say of its present version. The worst answer counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Acceptance {
    Accepted,
    Unanswered,
    Rejected,
}

impl Route {
    pub fn new(key: NamespacedName, set: &RuleSet, parents: &[Parent]) -> Self {
        let mut spec = json!({"parentRefs": parents, "rules": to_json(&set.rules)});
        if let Some(hostname) = &set.hostname {
            spec["hostnames"] = json!([hostname]);
        }
        each(&mut spec, "parentRefs").for_each(|parent| refer(parent, GROUP, Kind::Gateway));
        for rule in each(&mut spec, "rules") {
            for backend in each(rule, "backendRefs") {
                refer(backend, "", Kind::Service);
                backend["weight"] = backend["weight"].as_u64().unwrap_or(1).into();
            }
            for filter in each(rule, "filters") {
                for pointer in ["/requestMirror/backendRef", "/externalAuth/backendRef"] {
                    filter
                        .pointer_mut(pointer)
                        .into_iter()
                        .for_each(|backend| refer(backend, "", Kind::Service));
                }
            }
        }
        Self { kind: Kind::HttpRoute, key, spec: Spec(spec), upgrades: false }
    }

    pub fn policy(policy: &Manifest) -> Self {
        Self {
            kind: policy.kind,
            key: policy.key.clone(),
            spec: Spec(to_json(&policy.content)["spec"].take()),
            upgrades: false,
        }
    }

    /// The same matches, all refused.
    pub fn sealed(&self) -> Self {
        let mut spec = self.spec.clone();
        each(&mut spec.0, "rules").for_each(|rule| *rule = json!({"matches": rule["matches"]}));
        Self { kind: self.kind, key: self.key.clone(), spec, upgrades: false }
    }

    /// What to write, unless `existing` is right already. Other people's labels and annotations stay.
    pub fn body(
        &self,
        owner: &Ingress,
        controller: &str,
        installation: &str,
        existing: Option<&Existing>,
    ) -> Option<Value> {
        let mut metadata = existing.map_or_else(
            || {
                let owner = json!({
                    "apiVersion": Kind::Ingress.api_version(),
                    "kind": Kind::Ingress.name(),
                    "name": owner.metadata.name,
                    "uid": owner.metadata.uid,
                    "controller": true,
                    "blockOwnerDeletion": false,
                });
                json!({"name": self.key.name, "ownerReferences": [owner]})
            },
            |existing| existing.metadata.clone(),
        );
        metadata["labels"][MANAGED_BY.0] = MANAGED_BY.1.into();
        metadata["annotations"][format!("{BRIDGE}controller")] = controller.into();
        metadata["annotations"][installation_key()] = installation.into();
        metadata["annotations"][format!("{BRIDGE}class")] = class_of(owner).into();
        metadata["annotations"][format!("{BRIDGE}source")] = owner.key().to_string().into();
        existing
            .is_none_or(|existing| existing.spec != self.spec || existing.metadata != metadata)
            .then(|| whole(self.kind, &metadata, &self.spec))
    }
}

impl Spec {
    pub fn hostname(&self) -> Option<Name> {
        self.0["hostnames"][0].as_str().map(Name::from)
    }

    pub fn parents(&self) -> impl Iterator<Item = Parent> {
        items(&self.0["parentRefs"]).map(parent)
    }

    /// The matches of the rules that may refuse their requests, each with the filter that decides, if one does.
    pub fn protected(&self) -> impl Iterator<Item = (&Value, Option<&Value>)> {
        items(&self.0["rules"]).flat_map(|rule| {
            let decides =
                |filter: &&Value| filter["type"] == "ExtensionRef" || filter["type"] == "ExternalAuth";
            let filter = items(&rule["filters"]).find(decides);
            items(&rule["matches"])
                .filter(move |_| filter.is_some() || refuses(&rule))
                .map(move |it| (it, filter))
        })
    }

    pub fn rules(&self) -> Vec<RouteRule> {
        items(&self.0["rules"]).filter_map(|rule| RouteRule::deserialize(rule).ok()).collect()
    }

    pub fn forwarded(&self) -> impl Iterator<Item = &Value> {
        self.matches(|rule| !rule["backendRefs"][0].is_null())
    }

    pub fn all_matches(&self) -> impl Iterator<Item = &Value> {
        self.matches(|_| true)
    }

    /// The closed rules that it lacks.
    pub fn missing(&self, shield: &Shield) -> Vec<Value> {
        shield.missing(&self.rules()).iter().map(to_json).collect()
    }

    /// With those rules, if there is room for them.
    pub fn shielded(&self, shield: &Shield) -> Option<Self> {
        let mut spec = self.clone();
        // Only an earlier list of restricted hosts is closed by a header.
        let is_outdated = |rule: &Value| refuses(&rule) && !rule["matches"][0]["headers"].is_null();
        spec.0["rules"].as_array_mut()?.retain(|rule| !is_outdated(rule));
        let missing = spec.missing(shield);
        let rules = spec.0["rules"].as_array_mut()?;
        rules.splice(..0, missing);
        fits_a_route(rules.iter().map(|rule| items(&rule["matches"]).count())).then_some(spec)
    }

    fn matches(&self, of_rule: fn(&&Value) -> bool) -> impl Iterator<Item = &Value> {
        items(&self.0["rules"]).filter(of_rule).flat_map(|rule| items(&rule["matches"]))
    }
}

impl Existing {
    pub fn new(kind: Kind, mut route: Value, controller: &str) -> Option<Self> {
        let mut metadata = route.get_mut("metadata")?.take();
        metadata.as_object_mut()?.remove("managedFields");
        let owner = items(&metadata["ownerReferences"]).find(|owner| owner["controller"] == true)?;
        let is_managed = owner["apiVersion"] == Kind::Ingress.api_version()
            && owner["kind"] == Kind::Ingress.name()
            && metadata["annotations"][format!("{BRIDGE}controller")] == controller;
        let owner = (owner["name"].as_str()?.into(), owner["uid"].as_str()?.into());
        is_managed.then(|| Self {
            kind,
            owner,
            spec: Spec(route["spec"].take()),
            status: route["status"].take(),
            metadata,
        })
    }

    /// The IngressClass that it was written for.
    pub fn class(&self) -> Option<&str> {
        self.metadata["annotations"][format!("{BRIDGE}class")].as_str()
    }

    /// The bridge that owns it. Any may adopt one that names none, as ingress-gateway-bridge's do not.
    pub fn installation(&self) -> Option<&str> {
        self.metadata["annotations"][installation_key()].as_str().filter(|name| !name.is_empty())
    }

    /// What to write so that it names no bridge. Nothing if it names none already.
    pub fn released(&self) -> Option<Value> {
        let mut metadata = self.metadata.clone();
        metadata["annotations"].as_object_mut()?.remove(&installation_key())?;
        Some(whole(self.kind, &metadata, &self.spec))
    }

    /// With a note for each answer.
    pub fn acceptance(&self, notes: &mut Vec<Note>) -> Acceptance {
        let name = self.metadata["name"].as_str().unwrap_or_default();
        let route =
            format!("HTTPRoute {name}, for {},", self.spec.hostname().as_deref().unwrap_or("any host"));
        let mut judge = |wanted: Parent| {
            let entries =
                items(&self.status["parents"]).filter(|entry| parent(&entry["parentRef"]) == wanted);
            let conditions =
                Vec::from_iter(entries.flat_map(|entry| items(&entry["conditions"])).filter(|it| {
                    it.get("observedGeneration").is_none_or(|seen| *seen == self.metadata["generation"])
                }));
            let find = |kind: &str, status: &str| {
                conditions.iter().find(|it| it["type"] == kind && it["status"] == status)
            };
            let mut note = |is_warning, reason: &str, verb: &str, condition: &Value| {
                let why = ["reason", "message"]
                    .map(|field| condition[field].as_str().filter(|text| !text.is_empty()));
                let why = String::from_iter(why.into_iter().flatten().flat_map(|text| [": ", text]));
                notes.push(Note {
                    is_warning,
                    reason: reason.to_owned(),
                    text: format!("{route} {verb} {wanted}{why}"),
                });
            };
            if let Some(condition) = find("ResolvedRefs", "False") {
                note(true, "RouteUnresolved", "has a backend that cannot be used by", condition);
            }
            if let Some(condition) = find("Accepted", "False") {
                note(true, "RouteRejected", "is rejected by", condition);
                return Acceptance::Rejected;
            }
            find("Accepted", "True").map_or(Acceptance::Unanswered, |_| {
                note(false, "RouteAccepted", "is accepted by", &Value::Null);
                Acceptance::Accepted
            })
        };
        self.spec.parents().map(&mut judge).max().unwrap_or(Acceptance::Unanswered)
    }
}

/// The annotation that names the Lease of a route's bridge.
pub(super) fn installation_key() -> String {
    format!("{BRIDGE}installation")
}

fn whole(kind: Kind, metadata: &Value, spec: &Spec) -> Value {
    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata, "spec": spec.0})
}

fn refuses(rule: &&Value) -> bool {
    rule["backendRefs"][0].is_null() && rule["filters"][0].is_null()
}

fn each<'a>(object: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

fn refer(reference: &mut Value, group: &str, kind: Kind) {
    (reference["group"], reference["kind"]) = (group.into(), kind.name().into());
}

fn parent(reference: &Value) -> Parent {
    let text = |field: &str| reference[field].as_str().map(Name::from);
    let [name, namespace] = ["name", "namespace"].map(|field| text(field).unwrap_or_default());
    Parent { name, namespace, section_name: text("sectionName") }
}
