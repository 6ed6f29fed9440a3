//! Paths that are regexes without meaning to be, or mean to be and are not, and captures that do not exist.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use postern_core::spec::{
    Action, Host, HostPattern, ObjectRef, Origin, PathMatch, Reason, Route, Rule, Spec, Step, Variable,
};

use super::declared::Declared;
use super::{blame, counted};
use crate::annotations::NGINX;
use crate::diagnostic::quoted;
use crate::objects::{Ingress, PathType};
use crate::{Code, Diagnostic, Dialect};

/// A host on which ingress-nginx reads every path as a caseless regex.
#[derive(Clone, Debug, PartialEq)]
pub struct RegexHost {
    pub host: HostPattern,
    /// Each with the annotation that does it.
    pub caused_by: BTreeMap<ObjectRef, &'static str>,
    /// The paths that match more than they say.
    pub widened: Vec<Origin>,
}

/// A path as its own Ingress has it, before the host's other rules had a say.
struct Written<'a> {
    kind: Option<PathType>,
    dialect: Dialect,
    route: &'a Route,
}

pub(super) fn analyse(spec: &Spec, declared: &[Declared], found: &mut Vec<Diagnostic>) -> Vec<RegexHost> {
    let mut written = HashMap::default();
    for ingress in declared {
        for (rule, route) in ingress.routes() {
            let path = Written { kind: path_type(&ingress.ingress, route), dialect: rule.dialect, route };
            written.insert((&route.origin.object, route.origin.rule), (path, &*ingress.ingress));
        }
    }
    let mut regex_hosts = Vec::new();
    for host in spec.ingress().hosts() {
        let (mut caused_by, mut bystanders) = (BTreeMap::new(), Vec::new());
        for route in &host.routes {
            // What a dialect adds, such as an implied `/`, is not its author's to mend.
            let Some((path, ingress)) = written.get(&(&route.origin.object, route.origin.rule)) else {
                continue;
            };
            found.extend(missing_capture(route));
            match (is_pattern(route), is_pattern(path.route)) {
                (true, true) if path.dialect == Dialect::IngressNginx => {
                    caused_by.insert(route.origin.object.clone(), regex_annotation(ingress));
                }
                (true, false) if path.dialect == Dialect::IngressNginx => bystanders.push(path),
                (false, false) if route.action != Action::Respond(Reason::RouteClosed) => {
                    found.extend(regex_taken_literally(path))
                }
                _ => {}
            }
        }
        regex_hosts.extend(regex_host(host, caused_by, &bystanders, found));
    }
    regex_hosts
}

fn regex_host(
    host: &Host,
    caused_by: BTreeMap<ObjectRef, &'static str>,
    bystanders: &[&Written],
    found: &mut Vec<Diagnostic>,
) -> Option<RegexHost> {
    let (culprit, annotation) = caused_by.first_key_value()?;
    let mut widened = Vec::new();
    for path in bystanders {
        let origin = &path.route.origin;
        let Some(effect) = widening(&origin.declared_path, path.kind) else { continue };
        let cause = format!(
            "{} {effect}, because `{annotation}` on {culprit} makes every path of `{}` a caseless regex",
            quoted(&origin.declared_path),
            host.pattern
        );
        let fix = "make sure that no client relies on this: it ends if that Ingress or the dialect changes";
        found.push(blame(origin, Diagnostic::new(Code::WidenedPath, cause, fix)));
        widened.push(origin.clone());
    }
    Some(RegexHost { host: host.pattern.clone(), caused_by, widened })
}

/// What a path matches as a regex, that it would not match otherwise.
fn widening(path: &str, kind: Option<PathType>) -> Option<String> {
    if looks_like_regex(path) {
        return Some("is a regex only by chance".to_owned());
    }
    let is_closed = kind == Some(PathType::Exact) || !(path.is_empty() || path.ends_with('/'));
    let longer = is_closed.then(|| format!("{path}{}", if path.ends_with('/') { "x" } else { "-x" }));
    let other_case = [path.to_ascii_uppercase(), path.to_ascii_lowercase()].into_iter().find(|it| it != path);
    let examples = Vec::from_iter(other_case.into_iter().chain(longer).map(|example| quoted(&example)));
    (!examples.is_empty()).then(|| format!("also matches {}", examples.join(" and ")))
}

fn regex_taken_literally(path: &Written) -> Option<Diagnostic> {
    let origin = &path.route.origin;
    let (kind, fix) = match (path.dialect, path.kind) {
        (Dialect::IngressNginx, _) => (
            "the Ingress has no `use-regex`",
            "write a plain path, or add `use-regex`, which makes every path of the host a caseless regex",
        ),
        (_, Some(PathType::Exact)) => ("its type is Exact", USE_IMPLEMENTATION_SPECIFIC),
        (_, Some(PathType::Prefix)) => ("its type is Prefix", USE_IMPLEMENTATION_SPECIFIC),
        _ => return None,
    };
    let cause = format!(
        "{} looks like a pattern, but {kind}, so it is matched literally",
        quoted(&origin.declared_path)
    );
    looks_like_regex(&origin.declared_path)
        .then(|| blame(origin, Diagnostic::new(Code::LiteralRegex, cause, fix)))
}

const USE_IMPLEMENTATION_SPECIFIC: &str = "write a plain path, or use `pathType: ImplementationSpecific`";

/// `$` and `+` alone are common in real paths, such as `/$metadata` and `/c++`.
fn looks_like_regex(path: &str) -> bool {
    path.contains(['*', '(', '[', '^', '|', '\\', '?']) || path.ends_with('$') || path.contains(".+")
}

fn missing_capture(route: &Route) -> Option<Diagnostic> {
    route.policies.routing.script.iter().find_map(|step| {
        let Step::Rewrite(rewrite) = step else { return None };
        let groups = rewrite.pattern.groups();
        let variables =
            rewrite.path.variables().chain(rewrite.query.iter().flat_map(|query| query.variables()));
        let missing = variables.filter_map(|variable| match variable {
            Variable::Capture(number) if usize::from(*number) > groups => Some(format!("`${number}`")),
            _ => None,
        });
        let missing = Vec::from_iter(missing.collect::<BTreeSet<_>>());
        let cause = format!(
            "the rewrite uses {}, but {} has {}, so nothing is put there",
            missing.join(" and "),
            quoted(rewrite.pattern.source()),
            if groups == 0 {
                "no group".to_owned()
            } else {
                format!("only {}", counted(groups, "group", "groups"))
            },
        );
        let fix = "add the group, as in `/app(/|$)(.*)`, or move this path to an Ingress without the rewrite";
        (!missing.is_empty()).then(|| blame(&route.origin, Diagnostic::new(Code::MissingCapture, cause, fix)))
    })
}

fn is_pattern(route: &Route) -> bool {
    matches!(route.path, PathMatch::Pattern(_))
}

fn path_type(ingress: &Ingress, route: &Route) -> Option<PathType> {
    let Rule::Path { rule, path } = route.origin.rule else { return None };
    ingress.spec.rules.get(rule as usize)?.paths.get(path as usize)?.path_type
}

fn regex_annotation(ingress: &Ingress) -> &'static str {
    let rewrites = ingress.metadata.annotations.get(&format!("{NGINX}rewrite-target")).is_some();
    if rewrites { "rewrite-target" } else { "use-regex" }
}
