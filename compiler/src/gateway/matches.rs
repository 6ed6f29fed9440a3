//! A rule's matches, and their order of precedence.

use http::{HeaderName, Method};
use postern_core::spec::{Anchor, Case, Name, PathMatch, Pattern, Predicates, ValueMatch};

use super::error::ConditionError;
use crate::diagnostic::quoted;
use crate::ingress::standard::literal_start;
use crate::literal;
use crate::objects::Kind;
use crate::objects::gateway::{Match, MethodMatch, NamedValue, PathValue, Word};

const REGEX: &str = "RegularExpression";

type Builder = fn(&str) -> Result<Pattern, ConditionError>;

/// The greater wins. Its fields are the specification's criteria, in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    /// For HTTP, the type of path and its length. For gRPC, the lengths of the service and the method.
    path: (u16, u16),
    has_method: bool,
    headers: u8,
    query: u8,
}

pub(super) struct Matcher {
    pub rank: Rank,
    pub declared: Name,
    pub path: PathMatch,
    pub predicates: Option<Box<Predicates>>,
}

/// The source of each of its regular expressions.
pub(super) fn patterns(written: &Match) -> impl Iterator<Item = &str> {
    let is_regex = |kind: &Option<Word>| kind.as_deref() == Some(REGEX);
    let grpc = match written.method.as_deref() {
        Some(MethodMatch::Grpc { r#type, service, method }) if is_regex(r#type) || service.is_none() => {
            [service.as_deref(), method.as_deref()]
        }
        _ => [None, None],
    };
    let path = written.path.value.as_deref().filter(|_| is_regex(&written.path.r#type));
    let values = written.headers.iter().chain(&written.query_params).filter(move |it| is_regex(&it.r#type));
    grpc.into_iter().flatten().chain(path).chain(values.map(|it| &*it.value))
}

/// With an error, the matcher is a broader one that needs none of the invalid parts. Unless `builds_patterns`, each
/// regular expression is an error.
pub(super) fn translate(
    kind: Kind,
    written: &Match,
    builds_patterns: bool,
) -> (Matcher, Option<ConditionError>) {
    let pattern: Builder = if builds_patterns { pattern } else { no_pattern };
    let mut errors = Vec::new();
    let mut predicates = Predicates::default();
    let mut matcher = match (kind, written.method.as_deref()) {
        (Kind::GrpcRoute, Some(MethodMatch::Grpc { r#type, service, method })) => grpc(
            r#type.as_deref(),
            service.as_deref().unwrap_or_default(),
            method.as_deref().unwrap_or_default(),
            pattern,
            &mut errors,
        ),
        (Kind::GrpcRoute, None) => Matcher::new((0, 0), "/".into(), PathMatch::Prefix(Box::default())),
        (_, method) => {
            predicates.method = method.and_then(|method| match method {
                MethodMatch::Http(name)
                    if kind == Kind::HttpRoute && name.bytes().all(|byte| byte.is_ascii_uppercase()) =>
                {
                    Method::from_bytes(name.as_bytes()).ok()
                }
                _ => None,
            });
            if method.is_some() && predicates.method.is_none() {
                let fix = "write one such as GET in an HTTPRoute, and `service` and `method` in a GRPCRoute";
                errors.push(ConditionError::unsupported("its `method` is not valid", fix));
            }
            http(&written.path, pattern, &mut errors)
        }
    };
    // Of entries with the same name, only the first counts.
    for entry in &written.headers {
        let name = HeaderName::try_from(&*entry.name).map_err(|_| {
            ConditionError::unsupported(
                format!("{} is not a header's name", quoted(&entry.name)),
                "correct it",
            )
        });
        match name.and_then(|name| Ok((name, value(entry, pattern)?))) {
            Ok((name, _)) if predicates.headers.iter().any(|(known, _)| *known == name) => {}
            Ok(predicate) => predicates.headers.push(predicate),
            Err(error) => errors.push(error),
        }
    }
    for entry in &written.query_params {
        match value(entry, pattern) {
            Ok(_) if predicates.query.iter().any(|(known, _)| *known == entry.name) => {}
            Ok(value) => predicates.query.push((entry.name.clone(), value)),
            Err(error) => errors.push(error),
        }
    }
    let count = |length: usize| u8::try_from(length).unwrap_or(u8::MAX);
    (matcher.rank.has_method, matcher.rank.headers, matcher.rank.query) =
        (predicates.method.is_some(), count(predicates.headers.len()), count(predicates.query.len()));
    matcher.predicates = (predicates != Predicates::default()).then(|| Box::new(predicates));
    (matcher, errors.into_iter().next())
}

impl Matcher {
    fn new((first, second): (usize, usize), declared: Name, path: PathMatch) -> Self {
        let [first, second] = [first, second].map(|length| u16::try_from(length).unwrap_or(u16::MAX));
        Self { rank: Rank { path: (first, second), ..Rank::default() }, declared, path, predicates: None }
    }
}

fn http(written: &PathValue, pattern: Builder, errors: &mut Vec<ConditionError>) -> Matcher {
    let declared = written.value.clone().unwrap_or_else(|| "/".into());
    let parsed = || {
        let fix = "write a path such as `/api/v1`, as it is after slashes are merged and dots resolved";
        literal::parse(&declared).map_err(|error| {
            ConditionError::unsupported(format!("the path {} {error}", quoted(&declared)), fix)
        })
    };
    let broader = || PathMatch::Prefix(literal::normalise(&declared).into());
    let (order, length, path) = match written.r#type.as_deref().unwrap_or("PathPrefix") {
        "Exact" => (2, 0, parsed().map(|path| PathMatch::Exact(path.into()))),
        REGEX => (1, declared.len(), pattern(&declared).map(PathMatch::Pattern)),
        "PathPrefix" => {
            let prefix = parsed().map(|path| Box::<[u8]>::from(path.strip_suffix(b"/").unwrap_or(&path)));
            (0, prefix.as_ref().map_or(declared.len(), |prefix| prefix.len()), prefix.map(PathMatch::Prefix))
        }
        other => (1, 0, Err(unknown_type(other, "Exact, PathPrefix or RegularExpression"))),
    };
    let path = path.unwrap_or_else(|error| {
        errors.push(error);
        if order == 1 { PathMatch::StartsWith(literal_start(&declared).as_bytes().into()) } else { broader() }
    });
    Matcher::new((order, length), declared, path)
}

/// A call's path is `/service/method`, and a part that is empty here stands for any.
fn grpc(
    r#type: Option<&str>,
    service: &str,
    method: &str,
    pattern: Builder,
    errors: &mut Vec<ConditionError>,
) -> Matcher {
    let declared = format!("/{service}/{method}");
    let joined = |service: &str, method: &str| {
        let [service, method] = [service, method].map(|part| match part {
            "" => Ok("[^/]+".to_owned()),
            // An anchor would be in the middle of the whole.
            _ => pattern(part).map(|_| format!("(?:{})", part.trim_start_matches('^').trim_end_matches('$'))),
        });
        pattern(&format!("/{}/{}", service?, method?)).map(PathMatch::Pattern)
    };
    let is_name = |part: &str| part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte));
    let service_prefix = format!("/{}", service.trim_start_matches('.'));
    let path = match (r#type.unwrap_or("Exact"), service, method) {
        (REGEX, ..) => joined(service, method),
        ("Exact", ..) if !is_name(service) || !is_name(method) => Err(ConditionError::unsupported(
            format!("{} is not a gRPC method", quoted(&declared)),
            "use letters, digits, `_` and `.`",
        )),
        ("Exact", "", _) => joined("", method),
        ("Exact", _, "") => Ok(PathMatch::Prefix(service_prefix.into_bytes().into())),
        ("Exact", ..) => Ok(PathMatch::Exact(format!("{service_prefix}/{method}").into_bytes().into())),
        (other, ..) => Err(unknown_type(other, "Exact or RegularExpression")),
    };
    let path = path.unwrap_or_else(|error| {
        errors.push(error);
        PathMatch::Prefix(Box::default())
    });
    Matcher::new((service.len(), method.len()), declared.into(), path)
}

fn value(entry: &NamedValue, pattern: Builder) -> Result<ValueMatch, ConditionError> {
    match entry.r#type.as_deref().unwrap_or("Exact") {
        "Exact" => Ok(ValueMatch::Exact(entry.value.clone())),
        REGEX => pattern(&entry.value).map(ValueMatch::Pattern),
        other => Err(unknown_type(other, "Exact or RegularExpression")),
    }
}

fn pattern(source: &str) -> Result<Pattern, ConditionError> {
    Pattern::new(source, Anchor::Whole, Case::Sensitive).map_err(|error| {
        ConditionError::unsupported(
            format!("{} is not a valid regex ({error})", quoted(source)),
            "mend the pattern",
        )
    })
}

fn no_pattern(_: &str) -> Result<Pattern, ConditionError> {
    Err(ConditionError::unsupported(
        "its namespace is over its budget for regular expressions",
        "remove some",
    ))
}

fn unknown_type(written: &str, known: &str) -> ConditionError {
    ConditionError::unsupported(
        format!("the type {} is not supported", quoted(written)),
        format!("use {known}"),
    )
}
