//! Makes Gateway API's order of precedence agree with the table's, in which the first match wins.
//!
//! An Exact match beats a regex, which beats a PathPrefix, and the longer of two of a kind wins. Where that would
//! let a later entry take an earlier one's requests, the earlier one gets a regex that is long enough.

use std::cell::OnceCell;

use proxy::spec::PathMatch;

use super::api::Rule;
use super::language::Language;
use super::paths::Matcher;

/// It matches nothing, and makes a regex longer.
const PADDING: &str = "(?:)";

/// One match, and what happens to its requests.
pub struct Entry<T> {
    pub matcher: Matcher,
    /// They lack their path. One without a backend or a filter refuses.
    pub rules: Vec<Rule>,
    /// It must stay a PathPrefix, and the only match of its rule.
    pub replaces_prefix: bool,
    pub comment: Option<String>,
    pub about: T,
    compiled: PathMatch,
    language: OnceCell<Language>,
}

impl<T> Entry<T> {
    /// `None` if the API would refuse the match.
    pub fn new(matcher: Matcher, rules: Vec<Rule>, about: T) -> Option<Self> {
        let (compiled, language) = (matcher.compile()?, OnceCell::new());
        Some(Self { matcher, rules, replaces_prefix: false, comment: None, about, compiled, language })
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        self.compiled.matches(path) != Ok(false)
    }

    pub fn forwards(&self) -> bool {
        self.rules.iter().any(|rule| !rule.backend_refs.is_empty())
    }

    pub fn language(&self) -> &Language {
        self.language.get_or_init(|| Language::of(&self.matcher.regex()))
    }

    pub fn may_overlap(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|entry| entry.compiled.required_start());
        ours.iter().zip(theirs).all(|(ours, theirs)| ours.eq_ignore_ascii_case(theirs))
            && !self.language().is_apart_from(other.language())
    }

    /// Whether it takes every request of a later plain match, which is then never reached.
    fn hides(&self, later: &Self) -> bool {
        match (&self.matcher, &later.matcher) {
            (_, Matcher::Exact(path)) | (Matcher::Prefix(_), Matcher::Prefix(path)) => self.matches(path),
            (earlier, later) => earlier == later,
        }
    }
}

/// Gives the entries in the same order, and those that a later regex takes requests from all the same.
pub fn settle<T: Clone>(entries: Vec<Entry<T>>) -> (Vec<Entry<T>>, Vec<T>) {
    let mut reached = Vec::<Entry<T>>::with_capacity(entries.len());
    for entry in entries {
        if !reached.iter().any(|earlier| earlier.hides(&entry)) {
            reached.push(entry);
        }
    }
    let (mut settled, mut outranked) = (Vec::<Entry<T>>::with_capacity(reached.len()), Vec::new());
    for mut entry in reached.into_iter().rev() {
        let is_rival = |later: &&Entry<T>| {
            matches!(later.matcher, Matcher::Regex(_))
                && later.rules != entry.rules
                && entry.may_overlap(later)
        };
        let rivals =
            settled.iter().take_while(|_| !matches!(entry.matcher, Matcher::Exact(_))).filter(is_rival);
        let strongest = rivals.map(|rival| rival.matcher.rank()).max();
        if let Some((_, length)) = strongest.filter(|rank| *rank >= entry.matcher.rank()) {
            match lengthened(&entry, length) {
                Some(longer) if matches!(entry.matcher, Matcher::Regex(_)) => entry = longer,
                Some(longer) => settled.push(longer),
                None => outranked.push(entry.about.clone()),
            }
        }
        settled.push(entry);
    }
    settled.reverse();
    (settled, outranked)
}

fn lengthened<T: Clone>(entry: &Entry<T>, length: usize) -> Option<Entry<T>> {
    let regex = entry.matcher.regex();
    let padding = PADDING.repeat((length + 1).saturating_sub(regex.len()).div_ceil(PADDING.len()));
    let longer = Entry::new(Matcher::Regex(regex + &padding), entry.rules.clone(), entry.about.clone());
    let comment =
        entry.comment.clone().unwrap_or("It must come before a regex, and the longest regex wins.".into());
    longer.filter(|_| !entry.replaces_prefix).map(|longer| Entry { comment: Some(comment), ..longer })
}
