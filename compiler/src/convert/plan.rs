//! The rules for one host over one scheme.
//!
//! No path that an access rule covered reaches a backend without it: an open claim's matches take only paths that the claim took, a
//! restricted claim's take at least those, and they keep their order. Where that cannot be had, the host is withheld.

use std::collections::BTreeSet;

use postern_core::spec::{HostPattern, ObjectRef, PathMatch};

use super::access_rules::{self, ANY_READING, AccessRuleKind};
use super::claims::{self, MatchCandidate};
use super::effect::{self, Effect};
use super::language::Language;
use super::order::{self, About, Entry};
use super::overlaps::{Outline, Overlaps};
use super::paths::{self, Loss, Matcher, encode};
use super::rules::{Note, Writer};
use super::simulator::HostSimulator;
use super::{Finding, Kind};
use crate::objects::gateway::RouteRule;

pub struct Planner<'s, 'a> {
    pub simulator: &'s HostSimulator<'a>,
    pub findings: &'s mut BTreeSet<Finding>,
}

/// For whose sake a host is withheld, and why.
struct Unsafe(ObjectRef, String);

impl<'a> Planner<'_, 'a> {
    /// `used` are normalised paths from a log.
    pub fn plan(&mut self, used: &BTreeSet<Vec<u8>>) -> Vec<Entry<'a>> {
        self.entries(used).unwrap_or_else(|Unsafe(owner, cause)| self.withhold(owner, &cause))
    }

    pub fn withhold(&mut self, owner: ObjectRef, cause: &str) -> Vec<Entry<'a>> {
        self.report(&owner, Kind::Withheld, format!("the whole host is withheld, because {cause}"));
        let about =
            About { owner, label: String::new(), fails_closed: true, services: Vec::new(), effect: None };
        Vec::from_iter(Entry::refusal(Matcher::ROOT, about, format!("Withheld, because {cause}.")))
    }

    fn entries(&mut self, used: &BTreeSet<Vec<u8>>) -> Result<Vec<Entry<'a>>, Unsafe> {
        let mut claims = claims::of(self.simulator)
            .map_err(|access_rule| Unsafe(self.simulator.owner.clone(), format!("it {access_rule}")))?;
        let open = Vec::from_iter(claims.iter_mut().map(|claim| match claim.access_rule {
            None => self.open(claim),
            Some(_) => self.protected(claim),
        }));
        if self.simulator.script.is_needed && self.simulator.script.steps.iter().any(|step| step.may_deny()) {
            let cause = "each of its rules now runs the host's snippet, so a path that a backend may read as another \
                         rule's gets 400";
            self.report(&self.simulator.owner.clone(), Kind::Changed, cause.to_owned());
        }
        let forwards = open.iter().flatten().any(Entry::forwards);
        let regexes =
            Vec::from_iter(open.iter().flatten().filter(|it| matches!(it.matcher, Matcher::Regex(_))));
        let overlaps = Overlaps::from_iter(regexes.iter().map(|entry| &entry.outline));
        let (mut readings, mut all_refusals) = (Vec::new(), Vec::new());
        for claim in &claims {
            let Some(access_rule) = claim.access_rule.filter(|_| !claim.uses_policy) else {
                all_refusals.push(Vec::new());
                continue;
            };
            let refusals = self.closed(claim, access_rule, forwards)?;
            let is_contested = (refusals.iter()).any(|closed| {
                overlaps.near(&closed.outline).into_iter().any(|open| closed.may_overlap(regexes[open]))
            }) || !paths::is_its_start(&claim.path);
            let first = readings.is_empty().then(|| ANY_READING.to_owned());
            for regex in first.into_iter().chain(access_rules::with_parameters(&claim.path, is_contested)) {
                let comment = "Closed: a backend may read these as a restricted path.".to_owned();
                readings.push(
                    Entry::refusal(Matcher::Regex(regex), About::of(claim, None), comment)
                        .ok_or_else(|| too_long(claim))?,
                );
            }
            all_refusals.push(refusals);
        }
        let mut entries = Vec::from_iter(
            open.into_iter().zip(all_refusals).flat_map(|(it, more)| it.into_iter().chain(more)),
        );
        self.cover_with_redirect(&mut entries);
        if forwards || entries.iter().all(|entry| entry.matcher != Matcher::ROOT) {
            entries.splice(..0, readings);
        }

        let (mut entries, outranked) = order::settle(entries);
        for About { owner, label, fails_closed, .. } in outranked {
            if fails_closed {
                return Err(Unsafe(
                    owner,
                    format!("{label} is restricted, and cannot be made to come before a regex"),
                ));
            }
            self.report(
                &owner,
                Kind::Narrowed,
                format!("{label} no longer comes before every regex that it did"),
            );
        }
        order::drop_repeats_of_root(&mut entries);
        let pins = self.pins(&claims, &entries, used);
        let pinned = BTreeSet::from_iter(pins.iter().map(|pin| &pin.matcher));
        entries.retain(|entry| !pinned.contains(&entry.matcher));
        entries.extend(pins);
        Ok(entries)
    }

    /// Filters are tried before a RoutePolicy, since every Gateway has them.
    fn open(&mut self, claim: &mut MatchCandidate<'a>) -> Vec<Entry<'a>> {
        let ways = self.ways(claim);
        let mut served = self.served(claim, &ways);
        if served.is_err()
            && !claim.uses_policy
            && claims::has_script(self.simulator, claim.route.map(|it| &**it))
        {
            claim.uses_policy = true;
            served = self.served(claim, &ways).or(served);
        }
        served.unwrap_or_else(|(kind, cause)| {
            self.report(&claim.owner, kind, format!("{} is not served, because {cause}", claim.label));
            let refusal =
                |it| Entry::refusal(it, About::of(claim, None), format!("Not served, because {cause}."));
            ways.into_iter().take(1).flat_map(|(matchers, _)| matchers).filter_map(refusal).collect()
        })
    }

    /// Nothing if the claim must be closed.
    fn protected(&mut self, claim: &mut MatchCandidate<'a>) -> Vec<Entry<'a>> {
        let served = claim.uses_policy.then(|| self.served(claim, &self.ways(claim)));
        if let Some(Err((Kind::UnknownPort, cause))) = &served {
            self.report(
                &claim.owner,
                Kind::UnknownPort,
                format!("{} is not served, because {cause}", claim.label),
            );
        }
        let entries = served.and_then(Result::ok).unwrap_or_default();
        claim.uses_policy = !entries.is_empty();
        entries
    }

    /// How the claim's paths can be matched, the best first.
    fn ways(&self, claim: &MatchCandidate) -> Vec<(Vec<Matcher>, Loss)> {
        let is_strict = self.simulator.source.settings.full_fidelity || claim.answers();
        let tolerated = if is_strict { Loss::None } else { Loss::Leniency };
        let mut ways = vec![(vec![Matcher::Regex(paths::faithful(&claim.path))], Loss::None)];
        if let Some(plain) = paths::plain(&claim.path, claim.is_exact) {
            ways.insert(usize::from(plain.loss > tolerated), (plain.matchers, plain.loss));
        }
        if matches!(claim.path, PathMatch::Exact(_) | PathMatch::Prefix(_)) {
            ways.truncate(1);
        }
        ways.retain(|(matchers, loss)| {
            (*loss == Loss::None || claim.access_rule.is_none())
                && matchers.iter().all(|it| it.compile().is_some())
        });
        ways
    }

    /// By the first way for which a rule says what the claim does.
    fn served(
        &mut self,
        claim: &MatchCandidate<'a>,
        ways: &[(Vec<Matcher>, Loss)],
    ) -> Result<Vec<Entry<'a>>, Note> {
        let mut failure = (Kind::Unserved, "the API has no match for it".to_owned());
        for (matchers, loss) in ways {
            match matchers
                .iter()
                .map(|matcher| self.entry(claim, matcher.clone()))
                .collect::<Result<Vec<_>, _>>()
            {
                Err(note) => failure = note,
                Ok(entries) => {
                    let entries = Vec::from_iter(entries.into_iter().flatten());
                    self.review(claim, &entries, *loss);
                    return Ok(entries);
                }
            }
        }
        Err(failure)
    }

    fn review(&mut self, claim: &MatchCandidate<'a>, entries: &[Entry<'a>], loss: Loss) {
        let (owner, label) = (&claim.owner, &claim.label);
        if loss != Loss::None && entries.iter().any(|entry| !entry.about.is_upgrade()) {
            let cause = "its paths no longer match other cases, or longer names, as regexes did";
            self.report(owner, Kind::Narrowed, cause.to_owned());
        }
        for entry in entries {
            if matches!(entry.matcher, Matcher::Regex(_)) && !entry.language().is_regular() {
                self.report(
                    owner,
                    Kind::Manual,
                    format!("{label} is a regex that few Gateways take. Fix: simplify it"),
                );
            }
            for how in effect::approximations(self.simulator, claim, &entry.matcher) {
                self.report(owner, Kind::Changed, format!("{label} {how}"));
            }
        }
    }

    /// `None` if the claim leaves these paths to nobody.
    fn entry(&mut self, claim: &MatchCandidate<'a>, matcher: Matcher) -> Result<Option<Entry<'a>>, Note> {
        let effect = effect::of(self.simulator, claim, &matcher)
            .map_err(|cause| (Kind::Unserved, cause.to_owned()))?;
        let rules = self.rules(&claim.owner, &effect)?;
        Ok(Entry::new(matcher, rules, About::of(claim, Some(effect))).filter(|entry| !entry.rules.is_empty()))
    }

    fn rules(&mut self, owner: &ObjectRef, effect: &Effect<'a>) -> Result<Vec<RouteRule>, Note> {
        let mut writer = Writer::new(self.simulator, owner);
        let rules = writer.rules(effect)?;
        let finding = |(kind, cause)| Finding { kind, object: owner.clone(), host: None, cause };
        self.findings.extend(writer.notes.into_iter().map(finding));
        Ok(rules)
    }

    /// Plain matches, which every Gateway understands, and a regex for the variants that those miss.
    fn closed(
        &mut self,
        claim: &MatchCandidate<'a>,
        access_rule: AccessRuleKind,
        forwards: bool,
    ) -> Result<Vec<Entry<'a>>, Unsafe> {
        let (owner, label) = (&claim.owner, &claim.label);
        if self.simulator.source.settings.withhold_protected {
            return Err(Unsafe(owner.clone(), format!("{label} {access_rule}")));
        }
        let plain = paths::plain(&claim.path, false);
        let is_whole = plain.as_ref().is_some_and(|plain| plain.loss == Loss::None);
        let mut matchers = plain.map_or(Vec::new(), |plain| plain.matchers);
        if !is_whole || matchers.iter().any(|matcher| matcher.compile().is_none()) {
            let regex = paths::faithful(&claim.path);
            if !Language::of(&regex).is_regular() {
                return Err(Unsafe(
                    owner.clone(),
                    format!("{label} {access_rule}, and few Gateways take its regex"),
                ));
            }
            matchers.retain(|matcher| matcher.compile().is_some());
            matchers.push(Matcher::Regex(regex));
        }
        self.report(owner, Kind::Closed, format!("{label} {access_rule}, so its rule has no backends"));
        // The redirect came before the access rule. Beside a backend, a Gateway may need to see which paths are closed.
        let upgrade = claim
            .route
            .filter(|_| !forwards && !self.simulator.is_secure && access_rule != AccessRuleKind::Closed);
        let upgrade = upgrade.and_then(|route| effect::upgrade(route));
        let rules = upgrade.as_ref().and_then(|effect| self.rules(owner, effect).ok());
        let entry = |matcher| match &rules {
            Some(rules) => Entry::new(matcher, rules.clone(), About::of(claim, upgrade.clone())),
            None => Entry::refusal(
                matcher,
                About::of(claim, None),
                format!("Closed: {label} {access_rule}, which Gateway API cannot say."),
            ),
        };
        matchers.into_iter().map(entry).collect::<Option<_>>().ok_or_else(|| too_long(claim))
    }

    fn cover_with_redirect(&self, entries: &mut Vec<Entry<'a>>) {
        let upgrade = entries.iter().find(|entry| entry.about.is_upgrade());
        let upgrade = upgrade.filter(|_| self.simulator.source.settings.redirect_whole_host);
        let root = upgrade.and_then(|it| Entry::new(Matcher::ROOT, it.rules.clone(), it.about.clone()));
        entries.extend(root);
    }

    /// Exact matches for the paths, of the log and at each prefix's edge, that the entries would treat otherwise.
    fn pins(
        &mut self,
        claims: &[MatchCandidate<'a>],
        entries: &[Entry<'a>],
        used: &BTreeSet<Vec<u8>>,
    ) -> Vec<Entry<'a>> {
        let edges = entries.iter().filter_map(|entry| match &entry.matcher {
            Matcher::Prefix(prefix) => Some([prefix.clone(), [prefix, &b"/"[..]].concat()]),
            _ => None,
        });
        let edges = BTreeSet::from_iter(edges.flatten().filter(|path| !path.is_empty()));
        let is_restricted = claims.iter().any(|claim| claim.access_rule.is_some());
        let outlines =
            Vec::from_iter(claims.iter().map(|claim| Outline::of_regex(&paths::faithful(&claim.path))));
        let of_claims = Overlaps::from_iter(&outlines);
        let of_entries = Overlaps::from_iter(entries.iter().map(|entry| &entry.outline));
        let mut pins = Vec::new();
        for path in edges.union(used) {
            let outline = Outline::of_start(path);
            let mut near = of_claims.near(&outline).into_iter().map(|position| &claims[position]);
            let Some(claim) = near.find(|claim| claim.path.matches(path) != Ok(false)) else { continue };
            let near = of_entries.near(&outline).into_iter().map(|position| &entries[position]);
            let winner = near.rev().filter(|entry| entry.matches(path)).max_by_key(|it| it.matcher.rank());
            let exact = Matcher::Exact(path.clone());
            if let Some(access_rule) = claim.access_rule.filter(|_| !claim.uses_policy) {
                let comment = format!("Closed: {} {access_rule}, and took this path.", claim.label);
                pins.extend(
                    Entry::refusal(exact, About::of(claim, None), comment)
                        .filter(|_| winner.is_some_and(Entry::forwards)),
                );
                continue;
            }
            if is_restricted && path.iter().any(|byte| b";\\\n".contains(byte)) {
                continue;
            }
            let Ok(Some(mut pin)) = self.entry(claim, exact.clone()) else {
                let comment = format!("Closed: {} is restricted, and took this path.", claim.label);
                pins.extend(
                    Entry::refusal(exact, About::of(claim, None), comment)
                        .filter(|_| claim.access_rule.is_some()),
                );
                continue;
            };
            let now = winner
                .and_then(|it| Some((it.about.effect.as_ref()?.on(&it.matcher, path), &it.about.owner)));
            let now =
                now.filter(|(_, owner)| owner.namespace == claim.owner.namespace || pin.about.is_upgrade());
            if now.and_then(|(effect, owner)| self.rules(owner, &effect).ok()).as_ref() != Some(&pin.rules) {
                self.review(claim, std::slice::from_ref(&pin), Loss::None);
                pin.comment = Some(why_pinned(claim, path, !edges.contains(path)));
                pins.push(pin);
            }
        }
        pins
    }

    fn report(&mut self, object: &ObjectRef, kind: Kind, cause: String) {
        let pattern = &self.simulator.host.pattern;
        let host = (*pattern != HostPattern::Any).then(|| pattern.label());
        self.findings.insert(Finding { kind, object: object.clone(), host, cause });
    }
}

fn too_long(claim: &MatchCandidate) -> Unsafe {
    Unsafe(claim.owner.clone(), format!("{} is restricted, and too long for a match", claim.label))
}

fn why_pinned(claim: &MatchCandidate, path: &[u8], is_from_log: bool) -> String {
    let (label, start) = (&claim.label, claim.path.required_start());
    let how = match path.get(start.len()) {
        _ if !is_from_log => {
            return format!("{label} took `{}`, which a PathPrefix treats otherwise.", encode(path));
        }
        _ if !path.starts_with(start) => "in another case",
        Some(_) if claim.is_exact => "as the start of a longer path",
        Some(next) if *next != b'/' && !start.ends_with(b"/") => "as the start of a longer name",
        _ => "in a way that only one path at a time can be said",
    };
    format!("In real use: {label} matched {how}.")
}
