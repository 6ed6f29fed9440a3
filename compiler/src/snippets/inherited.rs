//! Directives that a block takes from the one around it, unless it has its own. The ConfigMap's keys are the
//! outermost.

use std::sync::Arc;

use http::HeaderName;
use ipnet::IpNet;
use postern_core::spec::{
    Case, Cipher, CookieFlags, HeaderNames, Name, RealIp, ServerTls, TlsVersions, parse_network,
};

use super::compression::Coding;
use super::errors::ErrorPage;
use super::headers::header_name;
use super::interpret::{Interpreter, Scope};
use super::limits::Limits;
use super::syntax::Directive;
use super::{SnippetDiagnostic, precedence, unsupported};
use crate::values::{ciphers, tls_versions, token};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inherited {
    pub gzip: Coding,
    pub brotli: Coding,
    pub real_ip: RealIpSettings,
    pub limits: Limits,
    pub allows_underscores: Option<bool>,
    pub ignores_invalid_headers: Option<bool>,
    pub error_pages: Vec<ErrorPage>,
    pub intercepts_errors: Option<bool>,
    /// `Some(None)` is `off`.
    pub charset: Option<Option<Name>>,
    pub charset_types: Vec<Name>,
    /// `Some` and empty is `off`.
    pub cookie_flags: Option<Vec<CookieFlags>>,
    pub sends_chunks: Option<bool>,
    pub follows_internal_redirects: Option<bool>,
    pub tls_versions: Option<TlsVersions>,
    pub ciphers: Option<Vec<Cipher>>,
    pub prefers_our_ciphers: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RealIpSettings {
    pub peers: Vec<IpNet>,
    /// `Some(None)` is the PROXY protocol, which is read before any snippet applies.
    pub header: Option<Option<HeaderName>>,
    pub is_recursive: Option<bool>,
}

impl Inherited {
    pub fn within(&self, outer: &Self) -> Self {
        Self {
            gzip: self.gzip.within(&outer.gzip),
            brotli: self.brotli.within(&outer.brotli),
            real_ip: RealIpSettings {
                peers: either(&self.real_ip.peers, &outer.real_ip.peers),
                header: self.real_ip.header.clone().or(outer.real_ip.header.clone()),
                is_recursive: self.real_ip.is_recursive.or(outer.real_ip.is_recursive),
            },
            limits: self.limits.within(&outer.limits),
            allows_underscores: self.allows_underscores.or(outer.allows_underscores),
            ignores_invalid_headers: self.ignores_invalid_headers.or(outer.ignores_invalid_headers),
            error_pages: either(&self.error_pages, &outer.error_pages),
            intercepts_errors: self.intercepts_errors.or(outer.intercepts_errors),
            charset: self.charset.clone().or(outer.charset.clone()),
            charset_types: either(&self.charset_types, &outer.charset_types),
            cookie_flags: self.cookie_flags.clone().or(outer.cookie_flags.clone()),
            sends_chunks: self.sends_chunks.or(outer.sends_chunks),
            follows_internal_redirects: self.follows_internal_redirects.or(outer.follows_internal_redirects),
            tls_versions: self.tls_versions.or(outer.tls_versions),
            ciphers: self.ciphers.clone().or(outer.ciphers.clone()),
            prefers_our_ciphers: self.prefers_our_ciphers.or(outer.prefers_our_ciphers),
        }
    }

    /// As if `later` were written at the end of the same block, where lists add up.
    pub(super) fn extend(&mut self, mut later: Self) {
        later.real_ip.peers.splice(..0, self.real_ip.peers.drain(..));
        later.error_pages.splice(..0, self.error_pages.drain(..));
        later.limits.rates.splice(..0, self.limits.rates.drain(..));
        later.limits.concurrent.splice(..0, self.limits.concurrent.drain(..));
        if let Some(flags) = &mut later.cookie_flags {
            flags.splice(..0, self.cookie_flags.take().unwrap_or_default());
        }
        *self = later.within(self);
    }

    pub fn header_names(&self) -> HeaderNames {
        HeaderNames::new(
            self.allows_underscores.unwrap_or(false),
            self.ignores_invalid_headers.unwrap_or(true),
        )
    }

    pub(super) fn real_ip(&self) -> Option<Arc<RealIp>> {
        let RealIpSettings { peers, header, is_recursive } = self.real_ip.clone();
        let header = header.unwrap_or(Some(HeaderName::from_static("x-real-ip")))?;
        (!peers.is_empty())
            .then(|| Arc::new(RealIp { peers, header, is_recursive: is_recursive.unwrap_or(false) }))
    }

    pub(super) fn apply_to_tls(&self, tls: &mut ServerTls) {
        tls.suites.versions = self.tls_versions.unwrap_or(tls.suites.versions);
        tls.suites.ciphers.clone_from(self.ciphers.as_ref().unwrap_or(&tls.suites.ciphers.clone()));
        tls.prefer_our_order = self.prefers_our_ciphers.unwrap_or(tls.prefer_our_order);
    }
}

impl Interpreter {
    /// Says whether the directive is one of these.
    pub(super) fn inherited(
        &mut self,
        directive: &Directive,
        scope: Scope,
        own: &mut Inherited,
    ) -> Result<bool, SnippetDiagnostic> {
        let is_for_host = matches!(scope, Scope::Http | Scope::Server);
        match (directive.name.as_str(), &directive.words()[..]) {
            ("set_real_ip_from", _) => {
                own.real_ip.peers.push(directive.value("ADDRESS|CIDR", parse_network)?)
            }
            ("real_ip_header", ["proxy_protocol"]) => own.real_ip.header = Some(None),
            ("real_ip_header", [name]) => own.real_ip.header = Some(Some(header_name(directive, name)?)),
            ("real_ip_recursive", _) => own.real_ip.is_recursive = Some(directive.switch()?),
            ("underscores_in_headers", _) if is_for_host => {
                own.allows_underscores = Some(directive.switch()?)
            }
            ("ignore_invalid_headers", _) if is_for_host => {
                own.ignores_invalid_headers = Some(directive.switch()?)
            }
            ("error_page", _) => own.error_pages.push(self.error_page(directive)?),
            ("proxy_intercept_errors" | "grpc_intercept_errors" | "fastcgi_intercept_errors", _) => {
                own.intercepts_errors = Some(directive.switch()?);
            }
            ("recursive_error_pages", ["off"]) => {}
            ("charset", ["off"]) => own.charset = Some(None),
            ("charset", _) => {
                own.charset = Some(Some(
                    directive.value("utf-8|off", |word| token(word).ok().filter(|_| !word.contains('$')))?,
                ))
            }
            ("charset_types", [_, ..]) => own.charset_types.extend(media_types(directive)?),
            ("proxy_cookie_flags", ["off"]) => own.cookie_flags = Some(Vec::new()),
            ("proxy_cookie_flags", _) => {
                own.cookie_flags.get_or_insert_default().push(self.cookie_flags(directive)?)
            }
            ("chunked_transfer_encoding", _) => own.sends_chunks = Some(directive.switch()?),
            // The others are about caching and buffering.
            ("proxy_ignore_headers", names) => {
                unsupported::check_unread(directive)?;
                if names.iter().any(|name| name.eq_ignore_ascii_case("x-accel-redirect")) {
                    own.follows_internal_redirects = Some(false);
                }
            }
            ("ssl_protocols", words) if is_for_host => {
                unsupported::check_unread(directive)?;
                own.tls_versions =
                    Some(tls_versions(&words.join(" ")).map_err(|_| directive.misused("TLSv1.2 TLSv1.3"))?);
            }
            ("ssl_ciphers", _) if is_for_host => {
                own.ciphers = Some(directive.value("ECDHE+AESGCM", |list| ciphers(list).ok())?)
            }
            ("ssl_prefer_server_ciphers", _) if is_for_host => {
                own.prefers_our_ciphers = Some(directive.switch()?)
            }
            _ => return Ok(self.coding(directive, own)? || self.limit(directive, &mut own.limits)?),
        }
        Ok(true)
    }

    fn cookie_flags(&mut self, directive: &Directive) -> Result<CookieFlags, SnippetDiagnostic> {
        let misused =
            || directive.misused("NAME|~PATTERN [no]secure [no]httponly samesite=strict|lax|none nosamesite");
        let (name, flags) = directive
            .arguments
            .split_first()
            .filter(|(name, _)| name.starts_with('~') || !name.contains('$'))
            .ok_or_else(misused)?;
        let attribute = |flag: &String| {
            Some(match flag.to_ascii_lowercase().as_str() {
                "secure" => ("Secure", Some("Secure")),
                "nosecure" => ("Secure", None),
                "httponly" => ("HttpOnly", Some("HttpOnly")),
                "nohttponly" => ("HttpOnly", None),
                "samesite=strict" => ("SameSite", Some("SameSite=Strict")),
                "samesite=lax" => ("SameSite", Some("SameSite=Lax")),
                "samesite=none" => ("SameSite", Some("SameSite=None")),
                "nosamesite" => ("SameSite", None),
                _ => return None,
            })
        };
        let attributes = flags.iter().map(attribute).collect::<Option<_>>().ok_or_else(misused)?;
        let source = name
            .strip_prefix('~')
            .map_or_else(|| format!("^{}$", precedence::escaped(name.as_bytes())), str::to_owned);
        Ok(CookieFlags { name: self.pattern(directive, &source, Case::Insensitive)?, attributes })
    }
}

/// A block's own list hides the one around it.
pub(super) fn either<T: Clone>(own: &[T], outer: &[T]) -> Vec<T> {
    if own.is_empty() { outer } else { own }.to_vec()
}

pub(super) fn media_types(directive: &Directive) -> Result<Vec<Name>, SnippetDiagnostic> {
    unsupported::check_unread(directive)?;
    Ok(directive.arguments.iter().map(|name| name.to_ascii_lowercase().into()).collect())
}

/// Each of nginx's lists of media types has `text/html`. `None` is all of them.
pub(super) fn with_html(types: &[Name]) -> Option<Vec<Name>> {
    types.iter().all(|name| name != "*").then(|| [types, &["text/html".into()]].concat())
}
