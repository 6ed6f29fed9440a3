//! The ConfigMap's `http-snippet`: what every server inherits, the variables and zones that all snippets share, and
//! servers on ports of their own.

use std::collections::BTreeSet;

use postern_core::spec::{Definitions, Template};

use super::inherited::Inherited;
use super::interpret::{Interpreter, Scope};
use super::limits::Zones;
use super::syntax::{self, Directive};
use super::{Block, Snippet, SnippetDiagnostic};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HttpBlock {
    pub snippet: Snippet,
    pub definitions: Definitions,
    pub servers: Vec<OwnServer>,
    /// What the ConfigMap's other keys say. Routes have it already, so it only completes a snippet's own.
    pub defaults: Inherited,
    /// For a `return` with text.
    pub default_type: Option<Template>,
    pub(super) zones: Zones,
}

/// It has no backend, and answers every name on its ports in the clear.
#[derive(Clone, Debug, PartialEq)]
pub struct OwnServer {
    /// Each with whether its connections start with a PROXY protocol header.
    pub ports: BTreeSet<(u16, bool)>,
    pub snippet: Snippet,
}

impl HttpBlock {
    pub fn parse(text: &str) -> Result<Self, SnippetDiagnostic> {
        let mut interpreter = Interpreter::new(syntax::HTTP_SNIPPET);
        let block = interpreter.block(&syntax::parse(text, syntax::HTTP_SNIPPET)?, Scope::Http)?;
        let (definitions, zones, servers) = (
            std::mem::take(&mut interpreter.definitions),
            std::mem::take(&mut interpreter.zones),
            std::mem::take(&mut interpreter.servers),
        );
        Ok(Self { snippet: interpreter.finish(block), definitions, zones, servers, ..Self::default() })
    }

    /// Whether a server inherits anything from its text.
    pub fn has_rules(&self) -> bool {
        self.snippet.block != Block::default()
    }
}

impl Interpreter {
    pub(super) fn server(&mut self, directive: &Directive) -> Result<(), SnippetDiagnostic> {
        const FIX: &str = "give it a `listen` on a port of its own, or write an Ingress for its host";
        let body = directive.block.as_ref().ok_or_else(|| directive.misused("{ ... }"))?;
        let (mut ports, mut own, mut block) =
            (BTreeSet::new(), Self::new(syntax::ANNOTATION), Block::default());
        for inner in body {
            match inner.name.as_str() {
                "listen" => drop(ports.insert(listen(inner)?)),
                // A port's only server answers every name.
                "server_name" => super::unsupported::check_unread(inner)?,
                _ => own.directive(inner, Scope::Server, &mut block)?,
            }
        }
        let is_taken = |port: u16| {
            matches!(port, 80 | 443) || self.servers.iter().flat_map(|it| &it.ports).any(|it| it.0 == port)
        };
        if ports.is_empty() || ports.iter().any(|(port, _)| is_taken(*port)) {
            return Err(directive.diagnostic("it would share a port with other servers", FIX));
        }
        let mut snippet = own.finish(block);
        self.snippet.notices.append(&mut snippet.notices);
        self.snippet.borrowed.extend(snippet.borrowed.iter().cloned());
        self.servers.push(OwnServer { ports, snippet });
        Ok(())
    }
}

fn listen(directive: &Directive) -> Result<(u16, bool), SnippetDiagnostic> {
    let misused = || directive.misused("PORT [proxy_protocol]");
    let (address, options) = directive.arguments.split_first().ok_or_else(misused)?;
    let port =
        ["[::]:", "0.0.0.0:", "*:"].iter().find_map(|any| address.strip_prefix(any)).unwrap_or(address);
    let is_known = |option: &String| {
        let name = option.split('=').next().unwrap_or(option);
        matches!(
            name,
            "proxy_protocol" | "default_server" | "reuseport" | "backlog" | "ipv6only" | "deferred"
        )
    };
    let port =
        port.parse().ok().filter(|port| *port != 0 && options.iter().all(is_known)).ok_or_else(misused)?;
    Ok((port, options.iter().any(|option| option == "proxy_protocol")))
}
