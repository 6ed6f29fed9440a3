//! One object's annotations, as they are stored.

use std::borrow::Cow;
use std::fmt;

use postern_core::spec::Name;
use serde::de::{Error, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{has_nginx_name, may_matter};
use crate::recent;

/// What deployment tools note on every object that they apply.
const BOOKKEEPING: [&str; 3] = ["kubectl.kubernetes.io/", "meta.helm.sh/", "argocd.argoproj.io/tracking-id"];

/// Sorted by key. Other programs' have no value here: only `convert` reads them, to say that it left them behind.
#[derive(Clone, Default, PartialEq)]
pub struct Annotations(Box<[(Name, Box<str>)]>);

impl Annotations {
    pub fn get(&self, key: &str) -> Option<&str> {
        let position = self.0.binary_search_by(|(other, _)| (**other).cmp(key)).ok()?;
        Some(&self.0[position].1)
    }

    pub fn with_prefix(&self, prefix: &str, name: &str) -> Option<&str> {
        self.iter().find(|(key, _)| key.strip_prefix(prefix) == Some(name)).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &str)> {
        self.0.iter().map(|(key, value)| (key, &**value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<K: Into<Name>, V: Into<Box<str>>> FromIterator<(K, V)> for Annotations {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut pairs: Vec<(Name, Box<str>)> =
            pairs.into_iter().map(|(key, value)| (recent::share(key.into()), value.into())).collect();
        pairs.sort();
        pairs.dedup();
        Self(pairs.into())
    }
}

/// Keys only: a header rule's value may be a credential.
impl fmt::Debug for Annotations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(|(key, _)| key)).finish()
    }
}

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(KeepRelevant)
    }
}

struct KeepRelevant;

impl<'de> Visitor<'de> for KeepRelevant {
    type Value = Annotations;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping of annotations")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Annotations, A::Error> {
        let mut pairs = Vec::new();
        while let Some(key) = map.next_key::<Cow<'de, str>>()? {
            if may_matter(&key) || has_nginx_name(&key) {
                // A key without a value is kept: an empty allow-list must not read as no allow-list.
                pairs.push((key, map.next_value::<Option<String>>()?.unwrap_or_default()));
            } else {
                map.next_value::<IgnoredAny>()?;
                pairs.extend(
                    (!BOOKKEEPING.iter().any(|prefix| key.starts_with(prefix))).then(|| (key, String::new())),
                );
            }
        }
        let annotations: Annotations = pairs.into_iter().collect();
        match annotations.0.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(A::Error::custom(format!("`{}` is given two different values", pair[0].0))),
            None => Ok(annotations),
        }
    }
}
