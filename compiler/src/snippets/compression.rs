//! The `gzip*` and `brotli*` directives.

use std::sync::Arc;

use http::header::{USER_AGENT, VIA};
use postern_core::spec::{
    Builtin, Case, Compression, Condition, ContentCoding, Name, Pattern, Template, Test, Variable,
};

use super::inherited::{Inherited, either, media_types, with_html};
use super::interpret::Interpreter;
use super::syntax::Directive;
use super::{SnippetDiagnostic, unsupported};
use crate::values::size;

/// What is left out has nginx's default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coding {
    pub is_on: Option<bool>,
    pub level: Option<u32>,
    pub min_bytes: Option<u64>,
    pub types: Vec<Name>,
    pub varies: Option<bool>,
    /// For a request with Via.
    pub serves_proxies: Option<bool>,
    pub serves_http_10: Option<bool>,
    pub skipped_agents: Vec<Pattern>,
}

impl Coding {
    pub(super) fn within(&self, outer: &Self) -> Self {
        Self {
            is_on: self.is_on.or(outer.is_on),
            level: self.level.or(outer.level),
            min_bytes: self.min_bytes.or(outer.min_bytes),
            types: either(&self.types, &outer.types),
            varies: self.varies.or(outer.varies),
            serves_proxies: self.serves_proxies.or(outer.serves_proxies),
            serves_http_10: self.serves_http_10.or(outer.serves_http_10),
            skipped_agents: either(&self.skipped_agents, &outer.skipped_agents),
        }
    }

    fn policy(&self) -> Option<ContentCoding> {
        let is_old = Condition::new(Builtin::Protocol, Test::Equals(Template::literal("HTTP/1.0")));
        let is_proxied = Condition::new(Variable::Header(VIA), Test::IsSet);
        let refused = [(self.serves_http_10, is_old), (self.serves_proxies, is_proxied)];
        let refused = refused.into_iter().filter_map(|(serves, it)| (serves != Some(true)).then_some(it));
        let is_agent = |it: &Pattern| Condition::new(Variable::Header(USER_AGENT), Test::Matches(it.clone()));
        (self.is_on == Some(true)).then(|| ContentCoding {
            level: self.level.unwrap_or(1),
            min_bytes: self.min_bytes.unwrap_or(20),
            types: with_html(&self.types),
            varies: self.varies.unwrap_or(false),
            unless: refused.chain(self.skipped_agents.iter().map(is_agent)).collect(),
        })
    }
}

impl Inherited {
    pub fn compression(&self) -> Option<Arc<Compression>> {
        // Without Vary, a cache would hand Brotli to the many clients that cannot read it.
        let always = Some(true);
        let brotli = Coding {
            varies: always,
            serves_proxies: always,
            serves_http_10: always,
            level: self.brotli.level.or(Some(6)),
            ..self.brotli.clone()
        };
        let compression = Compression { brotli: brotli.policy(), gzip: self.gzip.policy() };
        (compression != Compression::default()).then(|| Arc::new(compression))
    }
}

impl Interpreter {
    /// Says whether the directive is one of these.
    pub(super) fn coding(
        &mut self,
        directive: &Directive,
        own: &mut Inherited,
    ) -> Result<bool, SnippetDiagnostic> {
        let (name, setting) = directive.name.split_once('_').unwrap_or((&directive.name, ""));
        let (coding, levels) = match name {
            "gzip" => (&mut own.gzip, 1..=9),
            "brotli" => (&mut own.brotli, 0..=11),
            _ => return Ok(false),
        };
        match (setting, &directive.words()[..]) {
            ("", _) => coding.is_on = Some(directive.switch()?),
            ("comp_level", _) => {
                coding.level =
                    Some(directive.value("5", |word| word.parse().ok().filter(|it| levels.contains(it)))?);
            }
            ("min_length", _) => coding.min_bytes = Some(directive.value("256", |word| size(word).ok())?),
            ("types", [_, ..]) => coding.types.extend(media_types(directive)?),
            ("vary", _) => coding.varies = Some(directive.switch()?),
            ("http_version", [version @ ("1.0" | "1.1")]) => coding.serves_http_10 = Some(*version == "1.0"),
            // Any other list allows it only for some responses, and leaving those as they are is never wrong.
            ("proxied", words @ [_, ..]) => {
                unsupported::check_unread(directive)?;
                coding.serves_proxies = Some(words.contains(&"any"));
            }
            ("disable", sources @ [_, ..]) => {
                unsupported::check_unread(directive)?;
                for source in sources {
                    coding.skipped_agents.push(self.pattern(
                        directive,
                        Coding::agent_pattern(source),
                        Case::Insensitive,
                    )?);
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

impl Coding {
    /// What a word of `gzip_disable` stands for.
    pub fn agent_pattern(word: &str) -> &str {
        if word == "msie6" { r"MSIE [4-6]\." } else { word }
    }
}
