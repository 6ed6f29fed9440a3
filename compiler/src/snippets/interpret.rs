//! Gives each directive its meaning, where nginx would have allowed it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use postern_core::spec::{
    AddressRule, Anchor, Case, Name, Pattern, Satisfy, Step, Template, Variable, Verdict, parse_network,
};

use super::syntax::Directive;
use super::{Block, Context, Snippet, SnippetDiagnostic, unsupported, upstream};
use crate::diagnostic::quoted;
use crate::values::{size, time};

/// Of patterns, locations, header rules and variables, each. They multiply one another's cost in memory.
pub(super) const MAX_OF_A_KIND: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Server,
    ServerIf,
    /// One of the Ingress's paths.
    Path,
    /// A `location` that a server snippet adds.
    Location,
    /// An `if` in either of those.
    LocationIf,
    Auth,
}

#[derive(Default)]
pub(super) struct Interpreter {
    pub snippet: Snippet,
    counts: BTreeMap<&'static str, usize>,
}

pub(super) fn snippet(directives: &[Directive], context: Context) -> Result<Snippet, SnippetDiagnostic> {
    let scope = match context {
        Context::Server => Scope::Server,
        Context::Location => Scope::Path,
        Context::Auth => Scope::Auth,
    };
    let mut interpreter = Interpreter::default();
    let block = interpreter.block(directives, scope)?;
    let mut snippet = Snippet { block, ..interpreter.snippet };
    snippet.borrowed.retain(|(name, _)| !snippet.defined.contains(name));
    Ok(snippet)
}

impl Interpreter {
    pub fn block(&mut self, directives: &[Directive], scope: Scope) -> Result<Block, SnippetDiagnostic> {
        let mut block = Block::default();
        for directive in directives {
            scope.admit(directive)?;
            self.directive(directive, scope, &mut block)?;
        }
        Ok(block)
    }

    pub fn template(&mut self, directive: &Directive, text: &str) -> Result<Template, SnippetDiagnostic> {
        let borrowed = RefCell::new(Vec::<Name>::new());
        let is_own = |name: &str| {
            let is_foreign = !self.snippet.defines(name) && !Variable::is_built_in(name);
            borrowed.borrow_mut().extend(is_foreign.then(|| name.into()));
            is_foreign || self.snippet.defines(name)
        };
        let template = Template::parse(text, is_own)
            .map_err(|error| directive.diagnostic(error.to_string(), "write `$name` or `${name}`"))?;
        for name in borrowed.into_inner() {
            let cause = format!("no snippet sets {}, and it is not built in", quoted(&format!("${name}")));
            self.snippet
                .borrowed
                .push((name, directive.diagnostic(cause, "`set` it, or use another variable")));
        }
        if let Some(variable) = template.variables().find(|variable| is_only_logged(variable)) {
            let cause = format!("`{variable}` is known only to the access log");
            if matches!(&*directive.name, "if" | "set" | "rewrite") {
                return Err(directive.diagnostic(cause, "use another variable"));
            }
            self.notice(directive, format!("{cause}, and is empty here"), "read it there");
        }
        Ok(template)
    }

    /// Takes a name without its `$`.
    pub fn define(&mut self, directive: &Directive, name: &str) -> Result<Name, SnippetDiagnostic> {
        let name = name.to_ascii_lowercase();
        let is_valid = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.chars().all(|next| next.is_ascii_alphanumeric() || next == '_');
        if !is_valid || Variable::is_built_in(&name) || name == "limit_rate" {
            let cause = format!("{} cannot be set", quoted(&format!("${name}")));
            return Err(directive.diagnostic(cause, "use a name of your own"));
        }
        if self.snippet.defined.insert(name.as_str().into()) {
            self.count(directive, "variables")?;
        }
        Ok(name.into())
    }

    pub fn pattern(
        &mut self,
        directive: &Directive,
        source: &str,
        case: Case,
    ) -> Result<Pattern, SnippetDiagnostic> {
        self.count(directive, "patterns")?;
        let pattern = Pattern::new(source, Anchor::Anywhere, case).map_err(|error| {
            directive.diagnostic(format!("its pattern is invalid: {error}"), "correct the pattern")
        })?;
        for (_, name) in pattern.named_groups() {
            self.define(directive, name)?;
        }
        Ok(pattern)
    }

    pub fn count(&mut self, directive: &Directive, kind: &'static str) -> Result<(), SnippetDiagnostic> {
        let count = self.counts.entry(kind).or_default();
        *count += 1;
        if *count > MAX_OF_A_KIND {
            return Err(directive
                .diagnostic(format!("the snippet has more than {MAX_OF_A_KIND} {kind}"), "shorten it"));
        }
        Ok(())
    }

    pub fn notice(&mut self, directive: &Directive, cause: impl Into<String>, fix: impl Into<String>) {
        self.snippet.notices.push(directive.diagnostic(cause, fix));
    }

    fn directive(
        &mut self,
        directive: &Directive,
        scope: Scope,
        block: &mut Block,
    ) -> Result<(), SnippetDiagnostic> {
        let name = directive.name.as_str();
        if unsupported::ignore(directive).is_some()
            || name == "access_log"
            || name.ends_with("_ssl_protocols")
        {
            unsupported::check_unread(directive)?;
        }
        match (name, &directive.words()[..]) {
            ("location", _) => self.location(directive)?,
            ("if", _) => self.branch(directive, scope, block)?,
            ("return", _) => block.push(self.response(directive)?),
            ("rewrite", _) => block.push(self.rewrite(directive)?),
            ("break", []) => block.push(Step::Break),
            ("set", _) => {
                let (name, value) = self.assignment(directive)?;
                block.push(Step::Set(name, value));
            }
            ("auth_request_set", _) => block.auth_variables.push(self.assignment(directive)?),
            ("add_header", _) => self.add_header(directive, block)?,
            ("expires", _) => block.expires = Some(super::headers::expires(directive)?),
            ("more_set_headers" | "more_clear_headers", _) => block.replaced.extend(self.more(directive)?),
            ("more_set_input_headers" | "more_clear_input_headers", _) => {
                block.incoming.extend(self.more(directive)?);
            }
            ("default_type", [media_type]) => {
                block.default_type = Some(super::headers::checked(directive, Template::literal(media_type))?);
            }
            ("allow", _) => block.addresses.push(address_rule(directive, Verdict::Allow)?),
            ("deny", _) => block.addresses.push(address_rule(directive, Verdict::Deny)?),
            ("satisfy", ["all"]) => block.satisfy = Some(Satisfy::All),
            ("satisfy", ["any"]) => block.satisfy = Some(Satisfy::Any),
            ("satisfy", _) => return Err(directive.misused("all|any")),
            ("internal", []) => super::location::make_internal(block),
            // Such a location has no authentication to turn off.
            ("auth_basic" | "auth_request", ["off"]) if scope == Scope::Location => {}
            // They keep some verdicts out of the cache, so we keep all of them out.
            ("proxy_no_cache" | "proxy_cache_bypass", _) if scope == Scope::Auth => {
                block.skips_auth_cache = true
            }
            ("proxy_cache", ["off"]) => {}
            ("access_log", _) if scope == Scope::LocationIf => {
                self.notice(
                    directive,
                    "a path is logged whole or not at all, so this is ignored",
                    "remove it",
                );
            }
            ("access_log", words) => block.logged = Some(words != ["off"]),
            ("absolute_redirect", _) => block.absolute_redirects = Some(directive.switch()?),
            ("client_max_body_size", _) => {
                block.max_body_bytes = Some(directive.value("8m", |word| size(word).ok())?);
                self.note_overridden(directive, scope, "the `proxy-body-size` annotation");
            }
            ("client_body_timeout", _) => {
                block.body_timeout = Some(directive.value("60s", |word| time(word).ok())?);
            }
            ("sub_filter" | "sub_filter_once" | "sub_filter_types" | "sub_filter_last_modified", _) => {
                self.sub_filter(directive, &mut block.sub_filter)?;
            }
            _ if self.upstream(directive, scope, block)? => {}
            _ => {
                let notice = unsupported::ignore(directive).ok_or_else(|| unsupported::refuse(directive))?;
                self.snippet.notices.push(notice);
            }
        }
        Ok(())
    }

    /// For what ingress-nginx writes into every path's own block.
    pub fn note_overridden(&mut self, directive: &Directive, scope: Scope, instead: &str) {
        if scope == Scope::Server {
            let cause = "each path has its own setting, so here it has no effect, as in ingress-nginx";
            self.notice(directive, cause, format!("use {instead}"));
        }
    }
}

impl Scope {
    fn admit(self, directive: &Directive) -> Result<(), SnippetDiagnostic> {
        let name = directive.name.as_str();
        let is_step = matches!(name, "return" | "rewrite" | "set" | "break");
        let edits_headers = matches!(name, "add_header" | "expires") || name.starts_with("more_");
        let is_ignored = unsupported::ignore(directive).is_some();
        let (place, fix) = match self {
            Self::ServerIf if !is_step => {
                ("in a server's `if`", "move the `if` to a `configuration-snippet`")
            }
            Self::LocationIf if !(is_step || edits_headers || is_ignored || name == "access_log") => {
                ("in an `if`", "`set` a variable in the `if`, and use it outside")
            }
            Self::Auth if !(is_ignored || upstream::suits_auth(name)) => {
                ("on the auth request", "move it to a `configuration-snippet`, or to the auth service")
            }
            Self::Path | Self::Location if name == "location" => {
                ("inside a location", "move it to the top of a `server-snippet`")
            }
            Self::Server | Self::Path if name == "internal" => ("outside a `location`", "write `return 404`"),
            _ => return Ok(()),
        };
        Err(directive.diagnostic(format!("it is not supported {place}"), fix))
    }
}

fn is_only_logged(variable: &Variable) -> bool {
    use postern_core::spec::Builtin::*;
    matches!(
        variable,
        Variable::Builtin(
            TimeLocal
                | TimeIso
                | RequestLength
                | RequestTime
                | BodyBytesSent
                | UpstreamAddress
                | UpstreamLength
                | UpstreamTime
                | UpstreamHeaderTime
                | UpstreamConnectTime
                | CacheStatus
                | RequestCompletion
                | Connection
                | ConnectionRequests
                | Hostname
                | ProcessId
                | UpstreamStatus
                | Reason
        )
    )
}

fn address_rule(directive: &Directive, verdict: Verdict) -> Result<AddressRule, SnippetDiagnostic> {
    let read = |word: &str| if word == "all" { Some(None) } else { parse_network(word).map(Some) };
    Ok(AddressRule { verdict, network: directive.value("ADDRESS|CIDR|all", read)? })
}
