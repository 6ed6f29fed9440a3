//! A resource's status, reduced to numbers. That is enough to see whether it needs writing, and thousands of
//! routes hold no second copy of their messages.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use crate::objects::Kind;

/// For each entry, a hash of its controller's name and one of its content.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StatusPrint(Box<[(u64, u64)]>);

/// The list in which each controller has its own entries. Without one, the whole status is one controller's.
pub fn entries_field(kind: Kind) -> Option<&'static str> {
    match kind {
        kind if Kind::ROUTES.contains(&kind) => Some("parents"),
        Kind::BackendTlsPolicy | Kind::RoutePolicy => Some("ancestors"),
        _ => None,
    }
}

impl StatusPrint {
    const ANYONE: u64 = 0;

    pub fn of(kind: Kind, status: &Value) -> Self {
        let Some(field) = entries_field(kind) else { return Self([(Self::ANYONE, print(status))].into()) };
        let entries = status[field].as_array().into_iter().flatten();
        Self(entries.map(|entry| (print(&entry["controllerName"]), print(entry))).collect())
    }

    /// Of one controller's entries, in any order. Zero if it has none.
    pub fn share(&self, controller: &str) -> u64 {
        let owners = [Self::ANYONE, print(&controller.into())];
        self.0
            .iter()
            .filter(|(owner, _)| owners.contains(owner))
            .fold(0, |sum, (_, it)| sum.wrapping_add(*it))
    }
}

/// Blind to the order of fields and items, and to the times of transitions.
fn print(value: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    match value {
        Value::Object(fields) => {
            let fields = fields.iter().filter(|(name, _)| *name != "lastTransitionTime");
            let mut fields = Vec::from_iter(fields.map(|(name, value)| (name, print(value))));
            fields.sort_unstable();
            fields.hash(&mut hasher);
        }
        Value::Array(items) => items.iter().map(print).fold(0, u64::wrapping_add).hash(&mut hasher),
        scalar => scalar.hash(&mut hasher),
    }
    hasher.finish()
}
