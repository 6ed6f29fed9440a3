//! A map from host patterns, searched by name. Routes and certificates both use it.

use foldhash::HashMap;

use crate::spec::{HostPattern, Name, Pattern, StepLimit};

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
        self.find_where(name, |_| true)
    }

    /// The same among the values that are `wanted`.
    pub fn find_where(&self, name: &str, wanted: impl Fn(&T) -> bool) -> Result<Option<&T>, StepLimit> {
        let wanted = |value: &&T| wanted(value);
        if let Some(found) = self.exact.get(name).filter(wanted).or_else(|| self.wildcards(name).find(wanted))
        {
            return Ok(Some(found));
        }
        // A wildcard rule and the regexes are tried in the order of their rule hosts.
        let one_label = self.find_one_label(name).filter(|(_, value)| wanted(value));
        let is_earlier = |rank: &str| {
            one_label.is_none_or(|(parent, _)| rank.strip_prefix("*.").is_some_and(|own| own < parent))
        };
        for (_, pattern, value) in self.regex.iter().filter(|(rank, ..)| is_earlier(rank)) {
            if pattern.is_match(name.as_bytes())? && wanted(&value) {
                return Ok(Some(value));
            }
        }
        Ok(one_label.map(|(_, value)| value).or(self.any.as_ref().filter(wanted)))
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
            HostPattern::Regex(regex) => {
                self.regex.iter().find(|(_, known, _)| *known == regex.pattern).map(|(.., value)| value)
            }
            HostPattern::Any => self.any.as_ref(),
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        let named =
            [&self.exact, &self.suffix, &self.leading, &self.one_label].into_iter().flat_map(HashMap::values);
        named.chain(self.regex.iter().map(|(.., value)| value)).chain(&self.any)
    }

    fn wildcards<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a T> {
        (dots(name).filter_map(move |dot| self.suffix.get(&name[dot + 1..])))
            .chain(dots(name).rev().filter_map(move |dot| self.leading.get(&name[..dot])))
    }

    /// With the name's parent.
    fn find_one_label<'a>(&self, name: &'a str) -> Option<(&'a str, &T)> {
        let (label, parent) = name.split_once('.')?;
        let is_label = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
        Some((parent, self.one_label.get(parent).filter(|_| is_label)?))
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
                HostPattern::Regex(regex) => {
                    map.regex.push((regex.rank.clone(), regex.pattern.clone(), value))
                }
                HostPattern::Any => map.any = Some(value),
            }
        }
        map
    }
}
