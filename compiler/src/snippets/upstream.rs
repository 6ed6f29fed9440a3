//! The `proxy_*` and `grpc_*` directives: how a request is passed on.

use http::{HeaderName, Method};
use postern_core::spec::{Builtin, Piece, ResponseHeaderRewrite, Template, Variable};

use super::block::TlsName;
use super::headers::{checked, header_name};
use super::interpret::{Interpreter, Scope};
use super::syntax::Directive;
use super::{Block, SnippetDiagnostic};
use crate::values::{duration, tls_versions};

/// Where ingress-nginx's image has the public authorities. No file is read for a snippet.
const SYSTEM_BUNDLES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/cert.pem"];

impl Interpreter {
    /// Says whether the directive is one of these.
    pub fn upstream(
        &mut self,
        directive: &Directive,
        scope: Scope,
        block: &mut Block,
    ) -> Result<bool, SnippetDiagnostic> {
        let (upstream, setting, is_grpc) = match directive.name.split_once('_') {
            Some(("proxy", setting)) => (&mut block.http, setting, false),
            Some(("grpc", setting)) => (&mut block.grpc, setting, true),
            _ => return Ok(false),
        };
        match (setting, &directive.words()[..]) {
            ("set_header", [name, value]) => {
                let edit = self.edit(directive, name, value)?;
                if scope == Scope::Path && edit.as_ref().is_some_and(|edit| is_forwarding_header(&edit.name))
                {
                    let cause = "the backend gets this value after our own, as it did from ingress-nginx";
                    self.notice(directive, cause, "remove it, or replace postern's with `request-headers`");
                }
                upstream.headers.extend(edit);
                self.note_overridden(directive, scope, "a `configuration-snippet`");
            }
            ("set_header", _) => return Err(directive.misused("NAME VALUE")),
            ("hide_header", [name]) => upstream.hidden.push(header_name(directive, name)?),
            ("hide_header", _) => return Err(directive.misused("NAME")),
            ("connect_timeout" | "read_timeout" | "send_timeout", _) => {
                let timeout = directive.value("60s", |word| duration(word).filter(|time| !time.is_zero()))?;
                match setting {
                    "connect_timeout" => upstream.timeouts.connect = Some(timeout),
                    "read_timeout" => upstream.timeouts.read = Some(timeout),
                    _ => upstream.timeouts.send = Some(timeout),
                }
                if !is_grpc {
                    let instead = format!("the `{}` annotation", directive.name.replace('_', "-"));
                    self.note_overridden(directive, scope, &instead);
                }
            }
            ("ssl_server_name", _) => upstream.sends_tls_name = Some(directive.switch()?),
            ("ssl_name", _) => upstream.tls_name = Some(directive.value("$host|NAME", tls_name)?),
            ("ssl_protocols", words) => {
                upstream.tls_versions =
                    Some(tls_versions(&words.join(" ")).map_err(|_| directive.misused("TLSv1.2 TLSv1.3"))?)
            }
            // It is the default, and must not undo an annotation that verifies.
            ("ssl_verify", ["off"]) => {}
            ("ssl_verify", ["on"]) => upstream.verifies = true,
            ("ssl_trusted_certificate", [file]) if SYSTEM_BUNDLES.contains(file) => {
                upstream.trusts_system = true
            }
            ("ssl_verify_depth", _) => {
                upstream.verify_depth = Some(directive.value("2", |word| word.parse().ok())?)
            }
            ("ssl_session_reuse", ["on"]) => {}
            _ if is_grpc => return Ok(false),
            ("method", _) if scope == Scope::Auth => {
                block.auth_method = Some(directive.value("GET", |word| match word.starts_with('$') {
                    true => None,
                    false => {
                        Method::from_bytes(word.as_bytes()).ok().filter(|method| method != Method::CONNECT)
                    }
                })?);
            }
            ("request_buffering", _) => {
                block.streams_bodies = !directive.switch()?;
                self.note_overridden(directive, scope, "the `proxy-request-buffering` annotation");
            }
            ("redirect" | "cookie_path" | "cookie_domain", ["off"]) | ("pass_request_headers", ["on"]) => {}
            ("pass_request_body", ["off"]) if scope == Scope::Auth => {}
            ("redirect" | "cookie_path" | "cookie_domain", _) => {
                block.header_rewrites.push(self.header_rewrite(directive, setting)?);
                let instead = format!("the `{}` annotations", directive.name.replace('_', "-"));
                self.note_overridden(directive, scope, &instead);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn header_rewrite(
        &mut self,
        directive: &Directive,
        setting: &str,
    ) -> Result<ResponseHeaderRewrite, SnippetDiagnostic> {
        let misused = || directive.misused("TEXT REPLACEMENT");
        let [from, to] = directive.words()[..] else { return Err(misused()) };
        let mut template = |text| checked(directive, self.template(directive, text)?);
        let (from_template, to_template) = (template(from)?, template(to)?);
        match setting {
            _ if from.starts_with('~') => Err(misused()),
            "redirect" => Ok(ResponseHeaderRewrite::Location { from: from_template, to: to_template }),
            _ if [from, to].iter().any(|text| text.contains(['$', '\n'])) => Err(misused()),
            "cookie_path" => Ok(ResponseHeaderRewrite::CookiePath { from: from.into(), to: to.into() }),
            _ => Ok(ResponseHeaderRewrite::CookieDomain { from: from.into(), to: to.into() }),
        }
    }
}

/// Fails if the block asks for verification and names no authority.
pub(super) fn check_verification(directives: &[Directive], block: &Block) -> Result<(), SnippetDiagnostic> {
    let is_unmet = [&block.http, &block.grpc].iter().any(|it| it.verifies && !it.trusts_system);
    let Some(directive) = directives.iter().find(|it| is_unmet && it.name.ends_with("_ssl_verify")) else {
        return Ok(());
    };
    let fix = format!(
        "use the `proxy-ssl-secret` annotation, or add `proxy_ssl_trusted_certificate {};`",
        SYSTEM_BUNDLES[0]
    );
    Err(directive.diagnostic("it names no authorities to trust", fix))
}

/// Whether the directive means something on the request to an auth service.
pub(super) fn suits_auth(directive: &str) -> bool {
    let settings = [
        "set_header",
        "method",
        "ssl_server_name",
        "ssl_name",
        "ssl_protocols",
        "ssl_verify",
        "ssl_verify_depth",
        "ssl_trusted_certificate",
        "pass_request_body",
        "pass_request_headers",
    ];
    directive.strip_prefix("proxy_").is_some_and(|setting| settings.contains(&setting))
}

/// Those that we write for every request, in either dialect.
pub(super) fn is_forwarding_header(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "x-forwarded-for" | "x-forwarded-host" | "x-forwarded-port" | "x-forwarded-proto" | "x-real-ip"
    )
}

fn tls_name(text: &str) -> Option<TlsName> {
    if ["$host", "$http_host", "$best_http_host", "$server_name", "$ssl_server_name"].contains(&text) {
        return Some(TlsName::RequestHost);
    }
    let template = Template::parse(text, |_| false).ok()?;
    let is_fixed = |piece: &Piece| match piece {
        Piece::Text(text) => text.chars().all(|next| next.is_ascii_alphanumeric() || "-._".contains(next)),
        Piece::Variable(variable) => {
            matches!(variable, Variable::Builtin(Builtin::Service | Builtin::Namespace))
        }
    };
    (!text.is_empty() && template.pieces().iter().all(is_fixed)).then_some(TlsName::Fixed(template))
}
