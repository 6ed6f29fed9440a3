//! Finds the few matches that may share a path with another, so that a host's matches are not compared pair by pair.

use regex_syntax::hir::{Class, Hir, HirKind};

/// Stands for the rest of a segment, with its final slash.
const SEGMENT: u8 = 0;
/// Bounds the depth of the tree.
const MAX_BYTES: usize = 256;

/// How every path of a match starts, in lower case.
#[derive(Default)]
pub struct Outline(Vec<u8>);

impl Outline {
    pub fn of_start(start: &[u8]) -> Self {
        Self(
            start
                .iter()
                .take_while(|byte| **byte != SEGMENT)
                .take(MAX_BYTES)
                .map(u8::to_ascii_lowercase)
                .collect(),
        )
    }

    /// Of a regex on the whole path.
    pub fn of_regex(regex: &str) -> Self {
        let mut outline = Self::default();
        if let Ok(hir) = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(regex) {
            outline.follow(&hir, &mut false);
        }
        outline.0.truncate(MAX_BYTES);
        outline
    }

    /// `None` where nothing more is known. `is_vague` says that the current segment has had something but literals.
    fn follow(&mut self, hir: &Hir, is_vague: &mut bool) -> Option<()> {
        match hir.kind() {
            HirKind::Empty | HirKind::Look(_) => Some(()),
            HirKind::Capture(group) => self.follow(&group.sub, is_vague),
            HirKind::Concat(parts) => parts.iter().try_for_each(|part| self.follow(part, is_vague)),
            HirKind::Literal(literal) => literal.0.iter().try_for_each(|byte| self.push(*byte, is_vague)),
            _ => match letter(hir) {
                Some(letter) => self.push(letter, is_vague),
                None => (!may_have_slash(hir)).then(|| *is_vague = true),
            },
        }
    }

    fn push(&mut self, byte: u8, is_vague: &mut bool) -> Option<()> {
        match (byte, *is_vague) {
            (SEGMENT, _) => return None,
            (b'/', true) => {
                self.0.push(SEGMENT);
                *is_vague = false;
            }
            (_, true) => {}
            (_, false) => self.0.push(byte.to_ascii_lowercase()),
        }
        Some(())
    }
}

/// The letter that a class has in both cases, if it has nothing else.
fn letter(hir: &Hir) -> Option<u8> {
    let HirKind::Class(Class::Bytes(class)) = hir.kind() else { return None };
    let [upper, lower] = class.ranges() else { return None };
    let letter = lower.start();
    (upper.len() == 1 && lower.len() == 1 && upper.start().eq_ignore_ascii_case(&letter)).then_some(letter)
}

fn may_have_slash(hir: &Hir) -> bool {
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.contains(&b'/'),
        HirKind::Class(Class::Bytes(class)) => class.iter().any(|it| (it.start()..=it.end()).contains(&b'/')),
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().any(|it| (it.start()..=it.end()).contains(&'/'))
        }
        other => other.subs().iter().any(may_have_slash),
    }
}

/// Positions in some list, in a tree of their outlines.
#[derive(Default)]
pub struct Overlaps {
    positions: Vec<usize>,
    children: Vec<(u8, Self)>,
}

impl Overlaps {
    pub fn insert(&mut self, outline: &Outline, position: usize) {
        let node = outline.0.iter().fold(self, |node, byte| {
            let at = node.children.iter().position(|(known, _)| known == byte).unwrap_or_else(|| {
                node.children.reserve_exact(1);
                node.children.push((*byte, Self::default()));
                node.children.len() - 1
            });
            &mut node.children[at].1
        });
        node.positions.push(position);
    }

    /// In order: all that share a path with `outline`, and perhaps some more.
    pub fn near(&self, outline: &Outline) -> Vec<usize> {
        let mut found = Vec::new();
        self.collect(&outline.0, &mut found);
        found.sort_unstable();
        found
    }

    fn collect(&self, outline: &[u8], found: &mut Vec<usize>) {
        found.extend(&self.positions);
        let ends_segment = |byte: &u8| matches!(*byte, b'/' | SEGMENT);
        for (byte, child) in &self.children {
            let used = match outline.first() {
                None => 0,
                Some(&SEGMENT) => usize::from(ends_segment(byte)),
                Some(_) if *byte == SEGMENT => {
                    outline.iter().position(ends_segment).map_or(outline.len(), |end| end + 1)
                }
                Some(first) if first == byte => 1,
                Some(_) => continue,
            };
            child.collect(&outline[used..], found);
        }
    }
}

impl<'a> FromIterator<&'a Outline> for Overlaps {
    fn from_iter<I: IntoIterator<Item = &'a Outline>>(outlines: I) -> Self {
        let mut overlaps = Self::default();
        outlines.into_iter().zip(0..).for_each(|(outline, position)| overlaps.insert(outline, position));
        overlaps
    }
}

#[cfg(test)]
mod tests {
    use super::super::language::Language;
    use super::*;

    #[test]
    fn regexes_that_share_a_path_are_always_near() {
        let parts = ["", "/a", "/(?i:A)b", "/[0-9]+", "/1", "/a?b", "(/|$)", "/", ".*", "(x|/a)"];
        let regexes =
            Vec::from_iter(parts.iter().flat_map(|first| parts.map(|second| format!("{first}{second}/a"))));
        let outlines = Vec::from_iter(regexes.iter().map(|regex| Outline::of_regex(regex)));
        let languages = Vec::from_iter(regexes.iter().map(|regex| Language::of(regex)));
        let overlaps = Overlaps::from_iter(&outlines);
        for (own, outline) in outlines.iter().enumerate() {
            let near = overlaps.near(outline);
            for other in (0..regexes.len()).filter(|other| !near.contains(other)) {
                assert!(
                    languages[own].is_apart_from(&languages[other]),
                    "{} {}",
                    regexes[own],
                    regexes[other]
                );
            }
        }
    }

    #[test]
    fn a_literal_after_a_vague_segment_tells_regexes_apart() {
        let outlines =
            Vec::from_iter((0..100).map(|at| Outline::of_regex(&format!("(?i)/api/v[0-9]+/r{at}/(.*)"))));
        let overlaps = Overlaps::from_iter(&outlines);
        assert_eq!(overlaps.near(&outlines[7]), [7]);
        assert_eq!(overlaps.near(&Outline::of_start(b"/API/v2/r42/x")), [42]);
    }
}
