//! The objects that a translation writes.

use std::sync::Arc;

use postern_core::spec::Name;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::NamespacedName;
use crate::objects::Kind;
use crate::objects::gateway::{BackendTlsPolicy, Gateway, ReferenceGrant, RouteRule, RouteSpec};
use crate::objects::route_policy::RoutePolicy;

#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub kind: Kind,
    pub key: NamespacedName,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Content {
    Gateway { spec: Box<Gateway> },
    Route { spec: RouteSpec },
    Policy { spec: Arc<RoutePolicy> },
    Grant { spec: ReferenceGrant },
    BackendTls { spec: Box<BackendTlsPolicy> },
    Authorities { data: Authorities },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Authorities {
    #[serde(rename = "ca.crt")]
    pub pem: Name,
}

impl Manifest {
    /// None unless it is a route.
    pub fn rules(&self) -> &[RouteRule] {
        match &self.content {
            Content::Route { spec } => spec.rules.as_deref().unwrap_or_default(),
            _ => &[],
        }
    }
}

impl Serialize for Manifest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = to_json(&self.content);
        object["apiVersion"] = self.kind.api_version().into();
        object["kind"] = self.kind.name().into();
        object["metadata"] = json!({"name": self.key.name, "namespace": self.key.namespace});
        object.serialize(serializer)
    }
}

/// Without the fields that are unset or empty, which the API reads the same as absent ones.
pub fn to_json(part: &impl Serialize) -> Value {
    fn prune(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(prune),
            Value::Object(fields) => fields.retain(|_, field| {
                prune(field);
                match field {
                    Value::Null => false,
                    Value::Array(items) => !items.is_empty(),
                    Value::Object(fields) => !fields.is_empty(),
                    _ => true,
                }
            }),
            _ => {}
        }
    }
    let mut value = json!(part);
    prune(&mut value);
    value
}
