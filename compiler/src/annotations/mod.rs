//! Annotations. Each is declared once, with its name, its documentation, its parser, what an invalid value
//! does and whether `convert` carries it. The compiler, `convert` and the reference page all read the declarations.
//!
//! To add one, declare it in its topic's file and give it a field in [`Settings`]. A new file goes in `GROUPS`.

mod access;
mod auth;
mod backend;
mod balance;
mod canary;
mod cors;
mod firewall;
mod headers;
mod hosts;
mod map;
mod paths;
mod patterns;
mod redirect;
mod requests;
mod responses;
mod settings;
mod snippets;
mod tracing;
mod unsupported;
mod url;

use std::sync::LazyLock;

pub(crate) use access::Access;
pub(crate) use auth::{External, challenge, lifetimes, method};
pub(crate) use backend::Protocol;
pub(crate) use balance::{Cookie, same_site};
pub use canary::Canary;
pub(crate) use firewall::{FirewallSettings, needs_engine};
use foldhash::HashMap;
pub(crate) use hosts::Hosts;
pub(crate) use patterns::patterns_in;
use postern_core::spec::Name;
pub use settings::{ClosedScope, Settings};
pub(crate) use snippets::Snippets;
pub(crate) use url::Url;

pub use self::map::Annotations;
use crate::values::Refusal;
use crate::{Code, Diagnostic, suggest};

pub const POSTERN: &str = "postern.ingress.kubernetes.io/";
pub const BRIDGE: &str = "ingress-gateway-bridge.colah16.github.io/";
pub const NGINX: &str = "nginx.ingress.kubernetes.io/";
pub const LEGACY_CLASS: &str = "kubernetes.io/ingress.class";
pub(crate) const DEFAULT_CLASS: &str = "ingressclass.kubernetes.io/is-default-class";

/// Parsers run in this order, so of two annotations that set the same thing the later wins.
pub(crate) const GROUPS: &[Group] = &[
    redirect::HTTPS,
    redirect::OTHERS,
    paths::GROUP,
    hosts::HOSTS,
    headers::GROUP,
    access::ADDRESSES,
    access::LIMITS,
    auth::BASIC,
    auth::EXTERNAL,
    hosts::CLIENT_CERTIFICATES,
    cors::GROUP,
    requests::GROUP,
    responses::GROUP,
    backend::GROUP,
    backend::TLS,
    balance::GROUP,
    canary::GROUP,
    snippets::GROUP,
    firewall::GROUP,
    tracing::GROUP,
    unsupported::GROUP,
];

pub struct Annotation {
    pub prefix: &'static str,
    pub name: &'static str,
    /// Markdown, on one line.
    pub doc: &'static str,
    pub example: &'static str,
    pub state: State,
    /// Whether `convert` carries its effect to Gateway API. Whatever of it cannot be said has a finding of its own.
    pub is_convertible: bool,
    /// Whether a RoutePolicy has a field for it.
    pub is_in_policy: bool,
    pub on_invalid: OnInvalid,
    pub parse: Parser,
}

/// Leaves the settings untouched when it fails.
pub type Parser = fn(&str, &mut Settings) -> Result<(), Refusal>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Supported,
    /// It tunes something that we don't have. Its documentation says why.
    NotNeeded,
    Unsupported,
}

/// What happens when a value is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnInvalid {
    UseDefault,
    /// With no earlier valid value, the Ingress's routes are closed.
    KeepLastValid,
    Close(ClosedScope),
}

/// A section of the reference page.
pub struct Group {
    pub title: &'static str,
    pub introduction: &'static str,
    pub annotations: &'static [Annotation],
}

/// A parser that stores what `$parse` makes of the value in one field.
macro_rules! set {
    ($($field:ident).+ = $parse:path, with variables) => {
        |value, settings| $parse(value, &settings.defined).map(|parsed| settings.$($field).+ = parsed.into())
    };
    ($($field:ident).+ = $parse:expr) => {
        |value, settings| {
            let parse: fn(&str) -> Result<_, $crate::values::Refusal> = $parse;
            parse(value).map(|parsed| settings.$($field).+ = parsed.into())
        }
    };
}
pub(crate) use set;

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Supported => "supported",
            Self::NotNeeded => "not needed",
            Self::Unsupported => "not supported",
        }
    }
}

impl Annotation {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        GROUPS.iter().flat_map(|group| group.annotations)
    }

    pub fn key(&self) -> String {
        [self.prefix, self.name].concat()
    }

    /// One of ingress-nginx's, by the name after its prefix.
    pub fn of_nginx(name: &str) -> Option<&'static Self> {
        declaration(&[NGINX, name].concat()).map(|(_, annotation)| annotation)
    }

    /// Whether an empty value counts as unset. ingress-nginx refuses an empty deny list.
    pub fn may_be_empty(&self) -> bool {
        self.prefix == NGINX && self.name != "denylist-source-range"
    }

    const fn doc(self, doc: &'static str) -> Self {
        Self { doc, ..self }
    }

    const fn convertible(self) -> Self {
        Self { is_convertible: true, ..self }
    }

    const fn in_policy(self) -> Self {
        Self { is_in_policy: true, ..self }
    }

    fn accepts(&self, value: &str) -> bool {
        (self.parse)(value, &mut Settings::default()).is_ok()
    }
}

/// Reads one object's annotations on top of `settings`. Each diagnostic comes with the key that it is about.
/// Unless `builds_patterns`, an annotation with a regular expression is invalid.
pub fn parse(
    annotations: &Annotations,
    last_valid: Option<&Annotations>,
    mut settings: Settings,
    builds_patterns: bool,
) -> (Settings, Vec<(Name, Diagnostic)>) {
    let mut diagnostics = Vec::new();
    let mut declared = Vec::new();
    for (key, value) in annotations.iter() {
        let is_blocked = |word: &&Name| key.starts_with(NGINX) && value.contains(&***word);
        if let Some(word) = settings.blocked_words.iter().find(is_blocked) {
            let closed_scope = match declaration(key).map(|(_, annotation)| annotation.on_invalid) {
                Some(OnInvalid::Close(own)) => own.max(ClosedScope::Routes),
                _ => ClosedScope::Routes,
            };
            let (word, effect) = (crate::diagnostic::quoted(word), closed_scope.effect());
            let cause =
                format!("the ConfigMap's `annotation-value-word-blocklist` forbids {word}, so {effect}");
            diagnostics
                .push((key.clone(), Diagnostic::new(Code::RouteClosed, cause, "do without that word")));
            settings.close(closed_scope);
            continue;
        }
        match declaration(key) {
            // Charts render a value that was left out in this way, and ingress-nginx reads it as unset.
            Some((_, annotation)) if annotation.may_be_empty() && value.trim().is_empty() => {
                if matches!(annotation.on_invalid, OnInvalid::Close(_)) {
                    let cause = "it is empty, so it counts as unset, as in ingress-nginx";
                    let fix = format!("remove it, or write a value such as `{}`", annotation.example);
                    diagnostics.push((key.clone(), Diagnostic::new(Code::InvalidAnnotation, cause, fix)));
                }
            }
            Some((order, annotation)) => declared.push((order, annotation, key, value)),
            None => diagnostics.extend(undeclared(key).map(|diagnostic| (key.clone(), diagnostic))),
        }
    }
    // Snippets come first, since other annotations may read their variables.
    declared.sort_by_key(|(order, annotation, ..)| (!annotation.name.ends_with("-snippet"), *order));
    for (_, annotation, key, value) in declared {
        let parsed = match builds_patterns || patterns_in(key, value).is_empty() {
            true => (annotation.parse)(value, &mut settings),
            false => Err(Refusal::Unsupported),
        };
        if let Err(refusal) = parsed {
            let last_valid = last_valid.and_then(|values| values.get(key));
            diagnostics.push((key.clone(), recover(annotation, refusal, last_valid, &mut settings)));
        }
    }
    (settings, diagnostics)
}

/// Whether an annotation is meant for us, so that the store should keep its value.
pub(crate) fn may_matter(key: &str) -> bool {
    [POSTERN, BRIDGE, NGINX].iter().any(|prefix| key.starts_with(prefix))
        || [LEGACY_CLASS, DEFAULT_CLASS].contains(&key)
        || with_prefix_mended(key).is_some()
}

/// Whether it would be one of ingress-nginx's under another `--annotations-prefix`.
fn has_nginx_name(key: &str) -> bool {
    key.rsplit_once('/').is_some_and(|(_, name)| Annotation::of_nginx(name).is_some())
}

/// The values to fall back on now that `new` replaces `old`, which itself fell back on `kept`.
pub(crate) fn last_valid_values(
    new: &Annotations,
    old: &Annotations,
    kept: Option<&Annotations>,
) -> Annotations {
    let fallback = |(key, value): (&Name, &str)| {
        let (_, annotation) = declaration(key)?;
        if annotation.on_invalid != OnInvalid::KeepLastValid || annotation.accepts(value) {
            return None;
        }
        let valid = old.get(key).filter(|value| annotation.accepts(value)).or_else(|| kept?.get(key))?;
        Some((key.clone(), valid))
    };
    new.iter().filter_map(fallback).collect()
}

/// Why a value cannot be used, if it is of an annotation that falls back on its last valid one.
pub fn needs_last_valid(key: &str, value: &str) -> Option<Diagnostic> {
    let (_, annotation) = declaration(key).filter(|(_, it)| it.on_invalid == OnInvalid::KeepLastValid)?;
    let (cause, fix) = explain(annotation, (annotation.parse)(value, &mut Settings::default()).err()?);
    Some(Diagnostic::new(Code::InvalidAnnotation, cause, fix))
}

fn declaration(key: &str) -> Option<(usize, &'static Annotation)> {
    static BY_KEY: LazyLock<HashMap<String, (usize, &Annotation)>> =
        LazyLock::new(|| Annotation::all().enumerate().map(|entry| (entry.1.key(), entry)).collect());
    BY_KEY.get(key).copied()
}

/// The declared key that this one would be, but for a slip in its prefix.
fn with_prefix_mended(key: &str) -> Option<String> {
    let (written, name) = key.split_at(key.find('/')? + 1);
    let prefix = suggest::nearest(written, [POSTERN, BRIDGE, NGINX].into_iter())?;
    Some([prefix, name].concat()).filter(|meant| declaration(meant).is_some())
}

fn undeclared(key: &str) -> Option<Diagnostic> {
    let Some(prefix) = [POSTERN, BRIDGE, NGINX].into_iter().find(|prefix| key.starts_with(prefix)) else {
        let fix = format!("write `{}`", with_prefix_mended(key)?);
        return Some(Diagnostic::new(
            Code::UnknownAnnotation,
            "its prefix is misspelt, so it has no effect",
            fix,
        ));
    };
    let names = || Annotation::all().filter(|known| known.prefix == prefix).map(|known| known.name);
    let name = &key[prefix.len()..];
    let fix = match suggest::nearest(name, names()) {
        Some(meant) => format!("write `{meant}`, if that was meant"),
        None if prefix == NGINX => "remove it; ingress-nginx 1.15 ignores it too".to_owned(),
        None if Annotation::of_nginx(name).is_some() => format!("write `{NGINX}{name}`"),
        None => format!("use one of {}", names().collect::<Vec<_>>().join(", ")),
    };
    Some(Diagnostic::new(Code::UnknownAnnotation, "there is no such annotation, so it has no effect", fix))
}

/// Does what the declaration says for a refused value, and reports it.
fn recover(
    annotation: &Annotation,
    refusal: Refusal,
    last_valid: Option<&str>,
    settings: &mut Settings,
) -> Diagnostic {
    if refusal == Refusal::Unsupported && annotation.on_invalid == OnInvalid::UseDefault {
        let cause = "this annotation is not supported, so it has no effect";
        let fix = "check that the application works without it";
        return Diagnostic::new(Code::UnsupportedAnnotation, cause, fix);
    }
    let (cause, fix) = explain(annotation, refusal);
    let closed_scope = match annotation.on_invalid {
        OnInvalid::UseDefault => {
            return Diagnostic::new(Code::InvalidAnnotation, format!("{cause}, so the default is used"), fix);
        }
        OnInvalid::KeepLastValid
            if last_valid.is_some_and(|value| (annotation.parse)(value, settings).is_ok()) =>
        {
            return Diagnostic::new(
                Code::StaleAnnotation,
                format!("{cause}, so the last valid value is used"),
                fix,
            );
        }
        OnInvalid::KeepLastValid => ClosedScope::Routes,
        OnInvalid::Close(closed_scope) => closed_scope,
    };
    settings.close(closed_scope);
    Diagnostic::new(Code::RouteClosed, format!("{cause}, so {}", closed_scope.effect()), fix)
}

/// The cause and the fix.
fn explain(annotation: &Annotation, refusal: Refusal) -> (String, String) {
    match refusal {
        Refusal::Invalid(cause) => (cause, format!("write a value such as `{}`", annotation.example)),
        Refusal::WithFix { cause, fix } => (cause, fix),
        Refusal::Unsupported => (
            "this access rule is not supported".to_owned(),
            "provide it elsewhere, then remove the annotation".to_owned(),
        ),
    }
}

/// An ingress-nginx annotation whose invalid value gives way to the default.
const fn tuning(name: &'static str, example: &'static str, parse: Parser) -> Annotation {
    let (state, on_invalid) = (State::Supported, OnInvalid::UseDefault);
    Annotation {
        prefix: NGINX,
        name,
        doc: "",
        example,
        state,
        is_convertible: false,
        is_in_policy: false,
        on_invalid,
        parse,
    }
}

/// An ingress-nginx annotation whose default would let in more than its author meant.
const fn fail_closed(
    closed_scope: ClosedScope,
    name: &'static str,
    example: &'static str,
    parse: Parser,
) -> Annotation {
    Annotation { on_invalid: OnInvalid::Close(closed_scope), ..tuning(name, example, parse) }
}

const fn not_needed(name: &'static str, example: &'static str, reason: &'static str) -> Annotation {
    Annotation { state: State::NotNeeded, ..tuning(name, example, |_, _| Ok(())).doc(reason) }
}
