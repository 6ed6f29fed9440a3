//! A map from host patterns, searched by name. Routes and certificates both use it.

use foldhash::HashMap;

use crate::spec::{HostPattern, Name, Pattern, ServedCertificate, StepLimit};

pub struct HostMap<T> {
    exact: HashMap<Name, T>,
    suffix: HashMap<Name, T>,
    leading: HashMap<Name, T>,
    one_label: HashMap<Name, T>,
    /// Each with its rank.
    regex: Vec<(Name, Pattern, T)>,
    any: Option<T>,
}

impl<T> HostMap<T> {
    /// The value of the first pattern, in order of precedence, that covers `name`.
    pub fn find(&self, name: &str) -> Result<Option<&T>, StepLimit> {
        if let Some(found) = self.exact.get(name).or_else(|| self.find_wildcard(name)) {
            return Ok(Some(found));
        }
        // A wildcard rule and the regexes are tried in the order of their rule hosts.
        let one_label = self.find_one_label(name);
        let is_earlier = |rank: &str| {
            one_label.is_none_or(|(parent, _)| rank.strip_prefix("*.").is_some_and(|own| own < parent))
        };
        for (_, pattern, value) in self.regex.iter().filter(|(rank, ..)| is_earlier(rank)) {
            if pattern.is_match(name.as_bytes())? {
                return Ok(Some(value));
            }
        }
        Ok(one_label.map(|(_, value)| value).or(self.any.as_ref()))
    }

    /// The exact, suffix and catch-all values that cover `name`, the most specific first.
    pub fn covering<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a T> {
        let suffixes = dots(if self.suffix.is_empty() { "" } else { name });
        let suffixes = suffixes.filter_map(move |dot| self.suffix.get(&name[dot + 1..]));
        self.exact.get(name).into_iter().chain(suffixes).chain(&self.any)
    }

    pub fn get(&self, pattern: &HostPattern) -> Option<&T> {
        match pattern {
            HostPattern::Exact(name) => self.exact.get(name),
            HostPattern::Suffix(parent) => self.suffix.get(parent),
            HostPattern::Leading(start) => self.leading.get(start),
            HostPattern::OneLabel(parent) => self.one_label.get(parent),
            HostPattern::Regex { pattern, .. } => {
                self.regex.iter().find(|(_, known, _)| known == pattern).map(|(.., value)| value)
            }
            HostPattern::Any => self.any.as_ref(),
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        let named =
            [&self.exact, &self.suffix, &self.leading, &self.one_label].into_iter().flat_map(HashMap::values);
        named.chain(self.regex.iter().map(|(.., value)| value)).chain(&self.any)
    }

    /// All but the regexes and the catch-all, which no certificate has.
    pub fn entries(&self) -> impl Iterator<Item = (HostPattern, &T)> {
        let kinds: [fn(Name) -> HostPattern; 4] =
            [HostPattern::Exact, HostPattern::Suffix, HostPattern::Leading, HostPattern::OneLabel];
        let maps = kinds.into_iter().zip([&self.exact, &self.suffix, &self.leading, &self.one_label]);
        maps.flat_map(|(kind, map)| map.iter().map(move |(name, value)| (kind(name.clone()), value)))
    }

    fn find_wildcard(&self, name: &str) -> Option<&T> {
        (dots(name).find_map(|dot| self.suffix.get(&name[dot + 1..])))
            .or_else(|| dots(name).rev().find_map(|dot| self.leading.get(&name[..dot])))
    }

    /// With the name's parent.
    fn find_one_label<'a>(&self, name: &'a str) -> Option<(&'a str, &T)> {
        let (label, parent) = name.split_once('.')?;
        let is_label = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
        Some((parent, self.one_label.get(parent).filter(|_| is_label)?))
    }
}

impl HostMap<ServedCertificate> {
    /// None for the names in `default_hosts`, which is sorted.
    pub fn find_certificate(&self, name: &str, default_hosts: &[Name]) -> Option<&ServedCertificate> {
        self.find(name)
            .ok()
            .flatten()
            .filter(|_| default_hosts.binary_search_by(|host| (**host).cmp(name)).is_err())
    }
}

/// None in what is longer than any DNS name, because each costs a hash of the rest.
fn dots(name: &str) -> impl DoubleEndedIterator<Item = usize> {
    name.match_indices('.').map(|(dot, _)| dot).filter(|_| name.len() <= 253)
}

impl<T> Default for HostMap<T> {
    fn default() -> Self {
        let map = HashMap::default;
        Self { exact: map(), suffix: map(), leading: map(), one_label: map(), regex: Vec::new(), any: None }
    }
}

/// The patterns are sorted.
impl<'a, T> FromIterator<(&'a HostPattern, T)> for HostMap<T> {
    fn from_iter<I: IntoIterator<Item = (&'a HostPattern, T)>>(entries: I) -> Self {
        let (entries, mut map) = (entries.into_iter(), Self::default());
        map.exact.reserve(entries.size_hint().0);
        for (pattern, value) in entries {
            match pattern {
                HostPattern::Exact(name) => drop(map.exact.insert(name.clone(), value)),
                HostPattern::Suffix(parent) => drop(map.suffix.insert(parent.clone(), value)),
                HostPattern::Leading(start) => drop(map.leading.insert(start.clone(), value)),
                HostPattern::OneLabel(parent) => drop(map.one_label.insert(parent.clone(), value)),
                HostPattern::Regex { rank, pattern } => {
                    map.regex.push((rank.clone(), pattern.clone(), value))
                }
                HostPattern::Any => map.any = Some(value),
            }
        }
        map
    }
}
