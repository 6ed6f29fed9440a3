//! What nginx's users write in an HTTPRoute, where it is valid and means something else.

use postern_core::spec::{Anchor, Case, Pattern, Rule};
use regex_syntax::hir::literal::Extractor;

use crate::diagnostic::quoted;
use crate::objects::gateway::{Filter, Match, Resource, RouteSpec};
use crate::{Code, Diagnostic, Field};

/// Any other name after a `$` may well be meant, as OData's `$metadata` is.
const VARIABLES: [&str; 6] = ["request_uri", "uri", "host", "is_args", "args", "query_string"];
/// ingress-nginx's way to say "this prefix", with the rest in `$2`.
const ELEMENT_END: &str = "(/|$)";

pub(super) fn analyse(resource: &Resource, route: &RouteSpec, found: &mut Vec<Diagnostic>) {
    let rules = route.rules.as_deref().unwrap_or_default();
    let sources = Vec::from_iter(rules.iter().flat_map(|rule| &rule.matches).filter_map(regex));
    for (rule, written) in (0..).zip(rules) {
        for (position, filter) in (0..).zip(&written.filters) {
            let field = Field::RuleItem { rule, list: "filters", position };
            found.extend(variable(filter).map(|diagnostic| resource.blame(field, diagnostic)));
        }
        for (position, written) in (0..).zip(&written.matches) {
            let field = Field::Route(Rule::Match { rule, position: Some(position) });
            let diagnostic = regex(written).and_then(|source| for_nginx(source, &sources));
            found.extend(diagnostic.map(|diagnostic| resource.blame(field, diagnostic)));
        }
    }
}

fn variable(filter: &Filter) -> Option<Diagnostic> {
    let modifier = filter.url_rewrite.as_ref().or(filter.request_redirect.as_ref())?.path.as_ref()?;
    let path = modifier.replace_full_path.as_ref().or(modifier.replace_prefix_match.as_ref())?;
    let name = path.split('$').skip(1).find_map(|rest| {
        let word = rest.split(|next: char| !next.is_ascii_alphanumeric() && next != '_').next()?;
        let capture = word.get(..1).filter(|first| first.as_bytes()[0].is_ascii_digit());
        capture.or(VARIABLES.contains(&word).then_some(word))
    })?;
    let cause = format!(
        "{} has no captures or variables, so the `${name}` in {} is sent as it is",
        &*modifier.r#type,
        quoted(path)
    );
    let fix =
        "match by PathPrefix and use ReplacePrefixMatch, which keeps the rest of the path, and write no `$`";
    Some(Diagnostic::new(Code::LiteralVariable, cause, fix))
}

fn regex(written: &Match) -> Option<&str> {
    written.path.value.as_deref().filter(|_| written.path.r#type.as_deref() == Some("RegularExpression"))
}

/// `/users/[0-9]+` may be meant either way, so only what makes little sense as a whole path is reported.
/// `siblings` are all of the route's patterns.
fn for_nginx(source: &str, siblings: &[&str]) -> Option<Diagnostic> {
    // The compiler reports one that is invalid.
    let pattern = Pattern::new(source, Anchor::Whole, Case::Sensitive).ok()?;
    let (shown, bare) = (quoted(source), source.strip_prefix('^').unwrap_or(source));
    let is_continued =
        || siblings.iter().any(|other| other.len() > source.len() && other.starts_with(source));
    let (cause, fix) = if !may_start_with_slash(&pattern) {
        (
            format!("{shown} matches nothing, since it must match from the path's first `/`"),
            "start it with `/` or `.*`",
        )
    } else if source.starts_with("(?i)") || source.ends_with('$') {
        // Its author has thought of how it differs.
        return None;
    } else if bare.strip_suffix("(.*)").is_some_and(|start| start.ends_with(ELEMENT_END)) {
        (
            format!(
                "{shown} is written for a `rewrite-target`: here nothing can use its captures, it minds case, and it comes before every PathPrefix"
            ),
            "match by PathPrefix, and strip the prefix with ReplacePrefixMatch",
        )
    } else if is_meant_as_prefix(source) && !is_continued() {
        (
            format!(
                "{shown} must match the whole path here, and minds case; in nginx it also matched longer paths"
            ),
            "end it with `(/.*)?` or match by PathPrefix; if the whole path was meant, end it with `$`",
        )
    } else {
        return None;
    };
    Some(Diagnostic::new(Code::NginxRegex, cause, fix))
}

fn may_start_with_slash(pattern: &Pattern) -> bool {
    let parsed =
        regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(&pattern.respelt());
    let Ok(starts) = parsed.map(|hir| Extractor::new().extract(&hir)) else { return true };
    starts
        .literals()
        .is_none_or(|all| all.iter().any(|it| it.as_bytes().first().is_none_or(|byte| *byte == b'/')))
}

fn is_meant_as_prefix(source: &str) -> bool {
    let end = source.trim_end_matches([')', '?']);
    if end.ends_with(".*") || end.ends_with(".+") || (end.ends_with('$') && !source.ends_with(ELEMENT_END)) {
        return false;
    }
    let last = source.rsplit_once('/').map_or(source, |(_, last)| last);
    let version = last.trim_start_matches('(').strip_prefix('v').map(|rest| rest.trim_start_matches('('));
    let is_version = version.is_some_and(|rest| {
        (rest.starts_with(r"\d") || rest.starts_with('['))
            && !rest.replace(r"\d", "").contains(char::is_alphabetic)
    });
    let is_plain = !source.contains(|next| r"\[](){}|*+?".contains(next));
    is_plain
        || is_version
        || source.starts_with('^')
        || ["/", "/*", ELEMENT_END].iter().any(|it| source.ends_with(it))
}
