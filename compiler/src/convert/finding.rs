//! What a translation could not carry over as it was. No finding holds a header's value.

use std::fmt;

use postern_core::spec::{Name, ObjectRef};
use serde::{Serialize, Serializer};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub kind: Kind,
    #[serde(serialize_with = "as_text")]
    pub object: ObjectRef,
    /// As the Ingress has it. Absent for what holds on each of the object's hosts.
    pub host: Option<Name>,
    pub cause: String,
}

/// The gravest first. The names appear in JSON output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The whole host has one rule, without backends, for the sake of an access rule.
    Withheld,
    /// A restricted path has a rule without backends.
    Closed,
    /// A path or a host is not served, because what it did cannot be said.
    Unserved,
    /// The same, because the number of a named port is not known.
    UnknownPort,
    /// It works once someone has done what the cause says.
    Manual,
    /// A path no longer matches every variant that it did, or no longer comes first.
    Narrowed,
    /// A wildcard host matches any number of labels.
    Deeper,
    /// What no path of the host matches goes to a broader host.
    FallsThrough,
    /// A host without a certificate is no longer served over HTTPS with a self-signed one.
    PlainOnly,
    /// It is carried over with a slightly different meaning.
    Changed,
    /// It has no equivalent.
    Dropped,
}

impl Kind {
    pub fn is_access_rule(self) -> bool {
        self <= Self::Closed
    }

    /// Whether some requests that were served now fail, until someone acts.
    pub fn stops_traffic(self) -> bool {
        self <= Self::Manual
    }
}

impl Finding {
    /// Such as `Ingress shop/site on shop.test`.
    pub fn subject(&self) -> String {
        self.host
            .as_ref()
            .map_or_else(|| self.object.to_string(), |host| format!("{} on {host}", self.object))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.subject(), self.cause)
    }
}

fn as_text<S: Serializer>(object: &ObjectRef, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(object)
}
