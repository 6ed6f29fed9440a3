//! Steps that may answer a request or change its target. They have no loops, so they always end.

use std::sync::Arc;

use http::StatusCode;

use super::{AddressRule, Name, PathMatch, Pattern, Policies, Template};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Gives a [`Variable::Own`](super::Variable::Own) its value.
    Set(Name, Template),
    If(Condition, Box<[Step]>),
    /// A location that starts with `/` is made absolute, unless the route's redirects are relative.
    Redirect {
        status: StatusCode,
        location: Template,
        /// Drop one final slash from the location.
        trim_slash: bool,
    },
    /// Without text, the usual short body.
    Respond(StatusCode, Option<Template>),
    Rewrite(Box<PathRewrite>),
    /// Ends the script, and keeps the route.
    Break,
    /// 404, unless the request was rewritten or redirected by us.
    Internal,
    /// The first rule that covers the client decides.
    CheckAddresses(Box<[AddressRule]>),
    Location(Box<NestedLocation>),
}

/// Takes the requests whose path matches. It has no backend: what its script and its address rules let through
/// gets 404. The response has its policies in place of the route's.
#[derive(Clone, Debug, PartialEq)]
pub struct NestedLocation {
    /// As it was written, with its modifier.
    pub declared: Name,
    pub path: PathMatch,
    pub policies: Arc<Policies>,
}

impl Eq for NestedLocation {}

impl Step {
    pub fn may_deny(&self) -> bool {
        match self {
            Self::If(_, steps) => steps.iter().any(Self::may_deny),
            Self::Respond(status, _) => status.as_u16() >= 400,
            Self::Internal | Self::CheckAddresses(_) | Self::Location(_) => true,
            Self::Set(..) | Self::Redirect { .. } | Self::Rewrite(_) | Self::Break => false,
        }
    }

    /// Whether a request may go on to a backend without the later steps.
    pub fn may_end_script(&self) -> bool {
        match self {
            Self::If(_, steps) => steps.iter().any(Self::may_end_script),
            Self::Rewrite(rewrite) => !matches!(rewrite.then, AfterRewrite::Redirect(_)),
            other => matches!(other, Self::Break | Self::Location(_)),
        }
    }

    /// Also counts a conditional rewrite and a redirect of some requests, which may well lead to a page for signing in.
    pub fn may_deny_or_divert(&self) -> bool {
        let diverts = |step: &Self| matches!(step, Self::Redirect { .. } | Self::Rewrite(_) | Self::If(..));
        match self {
            Self::If(_, steps) => self.may_deny() || steps.iter().any(diverts),
            Self::Rewrite(rewrite) => matches!(rewrite.then, AfterRewrite::Redirect(_)),
            _ => self.may_deny(),
        }
    }
}

/// If the pattern matches the normalised path, replaces the whole path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathRewrite {
    pub pattern: Pattern,
    /// Or, for a redirect, the location up to its query.
    pub path: Template,
    /// What stood after the `?`, if anything did.
    pub query: Option<Template>,
    /// Whether the request's query follows.
    pub keep_query: bool,
    pub encoding: Encoding,
    pub then: AfterRewrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Captures are the client's bytes, so `%2F` stays `%2F`.
    AsSent,
    /// Captures are decoded, and the result is escaped only where it must be.
    Minimal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterRewrite {
    /// The script goes on, and at its end the new path is routed again.
    Continue,
    /// The script ends, and the route stays.
    Break,
    /// The script ends, and the new path is routed again.
    Last,
    Redirect(StatusCode),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub subject: Template,
    pub test: Test,
    pub negated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Test {
    /// Neither empty nor `0`.
    IsSet,
    Equals(Template),
    OneOf(Box<[Name]>),
    /// In a script, a match of a pattern with groups also sets the captures.
    Matches(Pattern),
}

impl Condition {
    pub fn new(subject: impl Into<Template>, test: Test) -> Self {
        Self { subject: subject.into(), test, negated: false }
    }
}
