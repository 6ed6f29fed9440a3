//! Gives each directive its meaning, where nginx would have allowed it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use postern_core::spec::{
    AddressRule, Anchor, Case, Definitions, Name, Pattern, Satisfy, Step, Template, Variable, Verdict,
    parse_network,
};

use super::limits::Zones;
use super::syntax::{self, Bounds, Directive};
use super::{Block, Context, OwnServer, Snippet, SnippetDiagnostic, unsupported, upstream};
use crate::diagnostic::quoted;
use crate::values::{size, time};

/// ingress-nginx sets these again after the snippet has run.
const OVERWRITTEN: [&str; 3] = ["$best_http_host", "$pass_access_scheme", "$pass_port"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    Http,
    Server,
    ServerIf,
    /// One of the Ingress's paths.
    Path,
    /// A `location` that a snippet adds.
    Location,
    NamedLocation,
    /// An `if` in any of those.
    LocationIf,
    LimitExcept,
    Auth,
}

pub(super) struct Interpreter {
    pub snippet: Snippet,
    pub bounds: Bounds,
    counts: BTreeMap<&'static str, usize>,
    /// Only `http-snippet` has these.
    pub definitions: Definitions,
    pub zones: Zones,
    pub servers: Vec<OwnServer>,
}

pub(super) fn snippet(directives: &[Directive], context: Context) -> Result<Snippet, SnippetDiagnostic> {
    let scope = match context {
        Context::Server => Scope::Server,
        Context::Location => Scope::Path,
        Context::Auth => Scope::Auth,
    };
    let mut interpreter = Interpreter::new(syntax::ANNOTATION);
    let block = interpreter.block(directives, scope)?;
    Ok(interpreter.finish(block))
}

impl Interpreter {
    pub fn new(bounds: Bounds) -> Self {
        let (snippet, counts, definitions, zones, servers) = Default::default();
        Self { snippet, bounds, counts, definitions, zones, servers }
    }

    pub fn finish(self, block: Block) -> Snippet {
        let mut snippet = Snippet { block, ..self.snippet };
        snippet.borrowed.retain(|(name, _)| !snippet.defined.contains(name));
        snippet
    }

    pub fn block(&mut self, directives: &[Directive], scope: Scope) -> Result<Block, SnippetDiagnostic> {
        let mut block = Block::default();
        directives.iter().try_for_each(|directive| self.directive(directive, scope, &mut block))?;
        upstream::check_verification(directives, &block)?;
        super::location::rank_nested(&mut block.nested)?;
        Ok(block)
    }

    /// Notes that this or another snippet must define `name`.
    pub fn borrow(&mut self, name: &str, error: SnippetDiagnostic) {
        self.snippet.borrowed.push((name.into(), error));
    }

    pub fn template(&mut self, directive: &Directive, text: &str) -> Result<Template, SnippetDiagnostic> {
        self.template_with(directive, text, |_| false)
    }

    /// `is_local` says which names have a meaning in this text alone.
    pub fn template_with(
        &mut self,
        directive: &Directive,
        text: &str,
        is_local: impl Fn(&str) -> bool,
    ) -> Result<Template, SnippetDiagnostic> {
        let borrowed = RefCell::new(Vec::<Name>::new());
        let is_own = |name: &str| {
            if is_local(name) {
                return true;
            }
            let is_foreign = !self.snippet.defines(name) && !Variable::is_built_in(name);
            borrowed.borrow_mut().extend(is_foreign.then(|| name.into()));
            is_foreign || self.snippet.defines(name)
        };
        let template = Template::parse(text, is_own)
            .map_err(|error| directive.diagnostic(error.to_string(), "write `$name` or `${name}`"))?;
        for name in borrowed.into_inner() {
            let cause = format!("no snippet sets {}, and it is not built in", quoted(&format!("${name}")));
            let fix = match name.starts_with("geoip2_") {
                true => "set `use-geoip2` in the ConfigMap, and put the database in `--geoip-dir`",
                false => "`set` it, or use another variable",
            };
            self.borrow(&name, directive.diagnostic(cause, fix));
        }
        let is_for_response = matches!(&*directive.name, "add_header" | "more_set_headers");
        let is_only_logged = |it: &&Variable| matches!(it, Variable::Builtin(it) if it.is_only_logged() && !(is_for_response && it.is_known_at_response()));
        if let Some(variable) = template.variables().find(is_only_logged) {
            let cause = format!("`{variable}` is known only to the access log");
            if matches!(&*directive.name, "if" | "set" | "rewrite" | "limit_req_zone" | "limit_conn_zone") {
                return Err(directive.diagnostic(cause, "use another variable"));
            }
            self.snippet.notices.push(unsupported::visible(
                directive.diagnostic(format!("{cause}, and is empty here"), "read it there"),
            ));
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

    /// Its named groups become variables.
    pub fn pattern(
        &mut self,
        directive: &Directive,
        source: &str,
        case: Case,
    ) -> Result<Pattern, SnippetDiagnostic> {
        let pattern = self.build_pattern(directive, source, case)?;
        for (_, name) in pattern.named_groups() {
            self.define(directive, name)?;
        }
        Ok(pattern)
    }

    pub fn build_pattern(
        &mut self,
        directive: &Directive,
        source: &str,
        case: Case,
    ) -> Result<Pattern, SnippetDiagnostic> {
        self.count(directive, "patterns")?;
        Pattern::new(source, Anchor::Anywhere, case).map_err(|error| {
            directive.diagnostic(format!("its pattern is invalid: {error}"), "correct the pattern")
        })
    }

    pub fn count(&mut self, directive: &Directive, kind: &'static str) -> Result<(), SnippetDiagnostic> {
        let (count, most) = (self.counts.entry(kind).or_default(), self.bounds.of_a_kind);
        *count += 1;
        if *count > most {
            return Err(
                directive.diagnostic(format!("the snippet has more than {most} {kind}"), "shorten it")
            );
        }
        Ok(())
    }

    pub fn notice(&mut self, directive: &Directive, cause: impl Into<String>, fix: impl Into<String>) {
        self.snippet.notices.push(directive.diagnostic(cause, fix));
    }

    pub fn directive(
        &mut self,
        directive: &Directive,
        scope: Scope,
        block: &mut Block,
    ) -> Result<(), SnippetDiagnostic> {
        scope.admit(directive)?;
        let name = directive.name.as_str();
        if unsupported::ignore(directive).is_some()
            || name == "access_log"
            || name.ends_with("_ssl_protocols")
        {
            unsupported::check_unread(directive)?;
        }
        match (name, &directive.words()[..]) {
            ("map" | "geo", _) => self.definition(directive)?,
            ("limit_req_zone" | "limit_conn_zone", _) => self.zone(directive)?,
            ("server", _) => self.server(directive)?,
            ("location", _) => self.location(directive, scope, block)?,
            ("limit_except", _) => block.guards.push(self.limit_except(directive)?),
            ("if", _) => self.branch(directive, scope, block)?,
            ("return", _) => block.push(self.response(directive)?),
            ("rewrite", _) => block.push(self.rewrite(directive)?),
            ("break", []) => block.push(Step::Break),
            ("set", [name, _]) if OVERWRITTEN.contains(name) => {
                let cause =
                    "the variable is set again after the snippet, so this has no effect, as in ingress-nginx";
                self.notice(
                    directive,
                    cause,
                    "remove it, or use the `upstream-vhost` or `request-headers` annotation",
                );
            }
            ("set", _) => {
                let (name, value) = self.assignment(directive)?;
                block.push(Step::Set(name, value));
            }
            ("auth_request_set", _) => block.auth_variables.push(self.assignment(directive)?),
            ("add_header", _) => self.add_header(directive, block)?,
            ("expires", _) => block.expires = Some(super::headers::expires(directive)?),
            ("more_clear_headers", names)
                if scope != Scope::LocationIf && names.iter().any(|it| it.ends_with('*')) =>
            {
                self.clear_by_prefix(directive, block)?;
            }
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
            ("internal", []) => block.guards.insert(0, Step::Internal),
            // Such a location has no authentication to turn off.
            ("auth_basic" | "auth_request", ["off"])
                if matches!(scope, Scope::Location | Scope::NamedLocation) => {}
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
            ("access_log", [_, _, ..]) => {
                let cause = "its format and its condition are ignored, and the usual line is logged";
                self.notice(
                    directive,
                    cause,
                    "use `log-format-upstream` and `skip-access-log-urls` in the ConfigMap",
                );
                block.logged = Some(true);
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
            _ if self.inherited(directive, scope, &mut block.inherited)? => {}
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
        if matches!(scope, Scope::Http | Scope::Server) {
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
        let is_for_http = matches!(name, "map" | "geo" | "limit_req_zone" | "limit_conn_zone" | "server");
        let is_for_location = matches!(name, "internal" | "limit_except");
        let (place, fix) = match self {
            Self::Http if is_step || is_for_location || matches!(name, "if" | "location") => {
                ("outside a `server`", "move it to the ConfigMap's `server-snippet` or `location-snippet`")
            }
            Self::Http => return Ok(()),
            _ if is_for_http => ("here", "move it to the ConfigMap's `http-snippet`"),
            Self::LimitExcept if !matches!(name, "allow" | "deny") => {
                ("in `limit_except`", "write only `allow` and `deny` there")
            }
            Self::ServerIf if !is_step => {
                ("in a server's `if`", "move the `if` to a `configuration-snippet`")
            }
            Self::LocationIf if !(is_step || edits_headers || is_ignored || name == "access_log") => {
                ("in an `if`", "`set` a variable in the `if`, and use it outside")
            }
            Self::Auth if !(is_ignored || name == "auth_request_set" || upstream::suits_auth(name)) => {
                ("on the auth request", "move it to a `configuration-snippet`, or to the auth service")
            }
            Self::NamedLocation if name == "location" => {
                ("in a named location", "move it to the top of the snippet")
            }
            Self::Server if is_for_location => {
                ("outside a `location`", "move it to a `configuration-snippet`")
            }
            _ => return Ok(()),
        };
        Err(directive.diagnostic(format!("it is not supported {place}"), fix))
    }
}

fn address_rule(directive: &Directive, verdict: Verdict) -> Result<AddressRule, SnippetDiagnostic> {
    let read = |word: &str| if word == "all" { Some(None) } else { parse_network(word).map(Some) };
    Ok(AddressRule { verdict, network: directive.value("ADDRESS|CIDR|all", read)? })
}
