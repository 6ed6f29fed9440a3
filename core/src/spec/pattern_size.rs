//! How large a pattern's automaton will be, known from its syntax before any is built.

use fancy_regex::Expr;
use regex_syntax::hir::{Class, Hir, HirKind};
use regex_syntax::utf8::Utf8Sequences;

use super::pattern::{MAX_SOURCE_BYTES, from_pcre};

/// About the most that an engine accepts. A larger pattern is invalid, and takes no memory.
const MAX_STATES: usize = 1 << 15;
/// What is inside a look-around, and what follows it, each get an engine of their own.
const SUBPATTERN_STATES: usize = 5;

/// About one state for each character, with counted repeats written out. An invalid pattern has none.
pub fn pattern_states(source: &str) -> usize {
    if source.len() > MAX_SOURCE_BYTES {
        return 0;
    }
    let source = from_pcre(source);
    let states = match regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(&source) {
        Ok(hir) => linear(&hir),
        Err(_) => Expr::parse_tree(&source).map_or(0, |tree| backtracking(&tree.expr)),
    };
    states.min(MAX_STATES)
}

fn linear(hir: &Hir) -> usize {
    let inner = hir.kind().subs().iter().map(linear).fold(0, usize::saturating_add);
    match hir.kind() {
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Repetition(repeat) => repeated(inner, repeat.max.unwrap_or(repeat.min) as usize),
        // Each range takes several states as UTF-8.
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().flat_map(|it| Utf8Sequences::new(it.start(), it.end())).count()
        }
        _ => inner.saturating_add(1),
    }
}

fn backtracking(expr: &Expr) -> usize {
    let inner = expr.children_iter().map(backtracking).fold(0, usize::saturating_add);
    match expr {
        Expr::LookAround(..) | Expr::AtomicGroup(_) => inner.saturating_add(SUBPATTERN_STATES),
        Expr::Repeat { lo, hi, .. } => repeated(inner, if *hi == usize::MAX { *lo } else { *hi }),
        _ => inner.saturating_add(1),
    }
}

fn repeated(states: usize, times: usize) -> usize {
    states.saturating_add(1).saturating_mul(times.max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counted_repeats_multiply_in_both_engines() {
        assert!(pattern_states("/api(/|$)(.*)") < 20);
        assert!(pattern_states("/(?!metrics)(.*)") < 20);
        assert!(pattern_states("/([a-z]{1,100}/){1,50}") > 10_000);
        assert!(pattern_states("/(?!x)([a-z]{1,100}/){50,}") > 10_000);
        assert_eq!(pattern_states("((((a{999}){999}){999}){999}){999}"), MAX_STATES);
        assert!(pattern_states(&r"\b(?=x)[ab]".repeat(14)) > 100);
        assert!(pattern_states("/(?u)[^/]{1,17}") > 150);
        assert_eq!(pattern_states("/("), 0);
    }
}
