//! The name of an object within its kind.

use std::fmt;
use std::str::FromStr;

use postern_core::spec::{Name, ObjectRef};

/// The two parts are never joined into one key, so `a-b/c` cannot be mistaken for `a/b-c`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NamespacedName {
    /// Empty for a cluster-scoped object.
    pub namespace: Name,
    pub name: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("write it as NAMESPACE/NAME, such as `default/my-tls`")]
pub struct NamespacedNameError;

impl NamespacedName {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Another name in the same namespace: the only kind of reference that an object may make.
    pub fn sibling(&self, name: &Name) -> Self {
        Self { namespace: self.namespace.clone(), name: name.clone() }
    }

    pub fn is_valid(&self) -> bool {
        is_dns_name(&self.namespace) && is_dns_name(&self.name)
    }

    pub fn of_kind(&self, kind: &'static str) -> ObjectRef {
        ObjectRef { kind, namespace: self.namespace.clone(), name: self.name.clone() }
    }
}

impl FromStr for NamespacedName {
    type Err = NamespacedNameError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let key = text.split_once('/').map(|(namespace, name)| Self::new(namespace, name));
        key.filter(Self::is_valid).ok_or(NamespacedNameError)
    }
}

impl fmt::Display for NamespacedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Whether `name` is a DNS subdomain as Kubernetes has them. Such a name is safe in a URL's path.
pub fn is_dns_name(name: &str) -> bool {
    let mut previous = b'.';
    let may_follow = |byte: u8| match (std::mem::replace(&mut previous, byte), byte) {
        (b'.', b'.' | b'-') | (b'-', b'.') => false,
        _ => matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'),
    };
    name.len() <= 253 && name.bytes().all(may_follow) && !matches!(previous, b'.' | b'-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_label_starts_and_ends_with_a_letter_or_digit() {
        for name in ["a", "0", "a-b.c", "a--b", "1.2.x", &"a".repeat(253)] {
            assert!(is_dns_name(name), "{name}");
        }
        for name in
            ["", ".", "-", ".a", "a.", "-a", "a-", "a..b", "a-.b", "a.-b", "A", "a_b", "é", &"a".repeat(254)]
        {
            assert!(!is_dns_name(name), "{name}");
        }
    }
}
