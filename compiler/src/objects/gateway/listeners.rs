//! GatewayClass, Gateway and ListenerSet, and the Namespace whose labels they select by.

use std::collections::BTreeMap;

use postern_core::spec::Name;
use serde::{Deserialize, Serialize};

use super::{Reference, Word};

/// The API server gives every namespace this label.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

pub type Labels = BTreeMap<Name, Name>;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayClass {
    pub controller_name: Name,
    pub parameters_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Gateway {
    pub gateway_class_name: Name,
    pub listeners: Box<[Listener]>,
    pub addresses: Box<[RequestedAddress]>,
    pub infrastructure: Infrastructure,
    pub allowed_listeners: Allowed,
    pub tls: GatewayTls,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListenerSet {
    pub parent_ref: Reference,
    pub listeners: Box<[Listener]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Listener {
    pub name: Name,
    pub hostname: Option<Name>,
    pub port: i32,
    pub protocol: Word,
    pub tls: ListenerTls,
    pub allowed_routes: Allowed,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListenerTls {
    pub mode: Option<Word>,
    pub certificate_refs: Box<[Reference]>,
    pub options: Labels,
}

/// Whose routes a listener takes, or whose ListenerSets a Gateway does.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Allowed {
    pub namespaces: Namespaces,
    pub kinds: Box<[Reference]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Namespaces {
    pub from: Option<Word>,
    pub selector: Option<Selector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    pub match_labels: Labels,
    pub match_expressions: Box<[Requirement]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Requirement {
    pub key: Name,
    pub operator: Word,
    pub values: Box<[Name]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestedAddress {
    pub r#type: Option<Word>,
    pub value: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Infrastructure {
    pub labels: Labels,
    pub annotations: Labels,
    pub parameters_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayTls {
    pub backend: BackendSide,
    pub frontend: FrontendSide,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackendSide {
    pub client_certificate_ref: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FrontendSide {
    pub default: FrontendTls,
    pub per_port: Box<[PortTls]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PortTls {
    pub port: i32,
    pub tls: FrontendTls,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FrontendTls {
    pub validation: Option<ClientValidation>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClientValidation {
    pub ca_certificate_refs: Box<[Reference]>,
    pub mode: Option<Word>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Namespace {
    pub metadata: Labelled,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Labelled {
    pub name: Name,
    #[serde(default)]
    pub labels: Labels,
}

impl Namespaces {
    /// Whether the namespace `name` is one of them, for an object in `home`. `usual` is the default for `from`.
    pub fn admit<'a>(
        &self,
        name: &'a Name,
        usual: &str,
        home: &Name,
        look_up: impl FnOnce() -> Option<&'a Namespace>,
    ) -> bool {
        match (self.from.as_deref().unwrap_or(usual), &self.selector) {
            ("All", _) => true,
            ("Same", _) => name == home,
            ("Selector", Some(selector)) => selector.selects_namespace(name, look_up()),
            _ => false,
        }
    }
}

impl Selector {
    /// Of a namespace that we cannot see, only the name is known, and no label is known to be absent.
    pub fn selects_namespace(&self, name: &Name, namespace: Option<&Namespace>) -> bool {
        let labels = namespace.map(|namespace| &namespace.metadata.labels);
        let is_decidable = labels.is_some() || self.match_expressions.iter().all(|it| *it.key == *NAME_LABEL);
        is_decidable && self.selects(|key| if key == NAME_LABEL { Some(name) } else { labels?.get(key) })
    }

    /// `label` gives the value of one of the object's labels. An unknown operator selects nothing.
    pub fn selects<'a>(&self, label: impl Fn(&str) -> Option<&'a Name>) -> bool {
        let holds = |Requirement { key, operator, values }: &Requirement| match (&**operator, label(key)) {
            ("In", found) => found.is_some_and(|value| values.contains(value)),
            ("NotIn", found) => found.is_none_or(|value| !values.contains(value)),
            ("Exists", found) => found.is_some(),
            ("DoesNotExist", found) => found.is_none(),
            _ => false,
        };
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }
}
