//! Makes Gateway API's order of precedence agree with the table's, in which the first match wins.
//!
//! An Exact match beats a regex, which beats a PathPrefix, and the longer of two of a kind wins. Where that would
//! let a later entry take an earlier one's requests, the earlier one gets a regex that is long enough.

use std::cell::OnceCell;

use postern_core::spec::{Name, ObjectRef, PathMatch, Route};

use super::claims::MatchCandidate;
use super::effect::Effect;
use super::language::Language;
use super::overlaps::{Outline, Overlaps};
use super::paths::Matcher;
use crate::objects::gateway::RouteRule;

/// It matches nothing, and makes a regex longer.
const PADDING: &str = "(?:)";

/// One match, and what happens to its requests.
pub struct Entry<'a> {
    pub matcher: Matcher,
    /// They lack their path. One without a backend or a filter refuses.
    pub rules: Vec<RouteRule>,
    pub comment: Option<String>,
    pub about: About<'a>,
    pub outline: Outline,
    compiled: PathMatch,
    language: OnceCell<Language>,
}

/// Where an entry came from.
#[derive(Clone)]
pub struct About<'a> {
    pub owner: ObjectRef,
    pub label: String,
    pub fails_closed: bool,
    /// The names of the Services that its requests went to.
    pub services: Vec<Name>,
    /// Absent when it refuses.
    pub effect: Option<Effect<'a>>,
}

impl<'a> About<'a> {
    pub fn of(claim: &MatchCandidate, effect: Option<Effect<'a>>) -> Self {
        let targets = claim.route.into_iter().flat_map(|route| route.targets());
        Self {
            owner: claim.owner.clone(),
            label: claim.label.clone(),
            fails_closed: claim.access_rule.is_some(),
            services: targets.map(|target| target.backend.service.clone()).collect(),
            effect,
        }
    }

    /// The route whose backends it has.
    pub fn route(&self) -> Option<&'a Route> {
        if let Some(Effect::Forward(route, _) | Effect::Scripted(Some(route))) = self.effect {
            Some(route)
        } else {
            None
        }
    }

    pub fn is_upgrade(&self) -> bool {
        matches!(&self.effect, Some(Effect::Redirect(to, _)) if to.is_upgrade())
    }
}

impl<'a> Entry<'a> {
    /// `None` if the API would refuse the match.
    pub fn new(matcher: Matcher, rules: Vec<RouteRule>, about: About<'a>) -> Option<Self> {
        let (compiled, language) = (matcher.compile()?, OnceCell::new());
        let outline = match &matcher {
            Matcher::Exact(start) | Matcher::Prefix(start) => Outline::of_start(start),
            Matcher::Regex(regex) => Outline::of_regex(regex),
        };
        Some(Self { matcher, rules, comment: None, about, outline, compiled, language })
    }

    pub fn refusal(matcher: Matcher, about: About<'a>, comment: String) -> Option<Self> {
        Some(Self { comment: Some(comment), ..Self::new(matcher, vec![RouteRule::default()], about)? })
    }

    /// Whether it must stay a PathPrefix, and the only match of its rule.
    pub fn replaces_prefix(&self) -> bool {
        self.about.effect.as_ref().is_some_and(Effect::replaces_prefix)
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
        let [own, theirs] = [self, other].map(|entry| entry.compiled.required_start());
        own.iter().zip(theirs).all(|(own, theirs)| own.eq_ignore_ascii_case(theirs))
            && !self.language().is_apart_from(other.language())
    }

    /// Backends are named from their route's namespace.
    fn acts_like(&self, other: &Self) -> bool {
        self.rules == other.rules
            && (!self.forwards() || self.about.owner.namespace == other.about.owner.namespace)
    }

    /// Whether it plainly takes every request of a later match, which is then never reached.
    fn hides(&self, later: &Self) -> bool {
        match (&self.matcher, &later.matcher) {
            (_, Matcher::Exact(path)) | (Matcher::Prefix(_), Matcher::Prefix(path)) => self.matches(path),
            (earlier, later) => earlier == later || *earlier == Matcher::ROOT,
        }
    }
}

/// Gives the entries in the same order, and those that a later regex takes requests from all the same.
pub fn settle(entries: Vec<Entry>) -> (Vec<Entry>, Vec<About>) {
    let (mut reached, mut overlaps) = (Vec::<Entry>::with_capacity(entries.len()), Overlaps::default());
    for entry in entries {
        if !overlaps.near(&entry.outline).into_iter().any(|earlier| reached[earlier].hides(&entry)) {
            overlaps.insert(&entry.outline, reached.len());
            reached.push(entry);
        }
    }
    let (mut settled, mut outranked) = (Vec::<Entry>::with_capacity(reached.len()), Vec::new());
    let (mut regexes, mut indexed) = (Overlaps::default(), 0);
    for mut entry in reached.into_iter().rev() {
        for (later, position) in settled[indexed..].iter().zip(indexed..) {
            if matches!(later.matcher, Matcher::Regex(_)) {
                regexes.insert(&later.outline, position);
            }
        }
        indexed = settled.len();
        let near = if matches!(entry.matcher, Matcher::Exact(_)) {
            Vec::new()
        } else {
            regexes.near(&entry.outline)
        };
        let competitors = near
            .into_iter()
            .map(|later| &settled[later])
            .filter(|later| !entry.acts_like(later) && entry.may_overlap(later));
        let strongest = competitors.map(|competitor| competitor.matcher.rank()).max();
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

/// The last entries need no rule of their own if they redirect just as `/` does.
pub fn drop_repeats_of_root(entries: &mut Vec<Entry>) {
    let is_redirect = |rule: &RouteRule| rule.redirect().is_some();
    let Some(root) = entries.pop_if(|last| last.matcher == Matcher::ROOT) else { return };
    if root.rules.iter().all(is_redirect) && !root.replaces_prefix() {
        while entries.pop_if(|entry| entry.rules == root.rules).is_some() {}
    }
    entries.push(root);
}

fn lengthened<'a>(entry: &Entry<'a>, length: usize) -> Option<Entry<'a>> {
    let regex = entry.matcher.regex();
    let padding = PADDING.repeat((length + 1).saturating_sub(regex.len()).div_ceil(PADDING.len()));
    let longer = Entry::new(Matcher::Regex(regex + &padding), entry.rules.clone(), entry.about.clone());
    let comment =
        entry.comment.clone().unwrap_or("It must come before a regex, and the longest regex wins.".into());
    longer.filter(|_| !entry.replaces_prefix()).map(|longer| Entry { comment: Some(comment), ..longer })
}
