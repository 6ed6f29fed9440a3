//! URLs that the proxy calls. Nothing that a client sends can choose where they lead.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use http::HeaderValue;
use http::header::HOST;
use postern_core::spec::{
    BackendId, BackendTls, Builtin, HttpVersion, Name, Piece, ServicePort, Template, Transport, Variable,
    Via, WeightedBackend,
};

use crate::values::{Parsed, invalid, location};

#[derive(Clone, Debug, PartialEq)]
pub struct Url {
    pub is_https: bool,
    /// Absent for the request's own host.
    pub authority: Option<Authority>,
    /// The path and query.
    pub target: Template,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Authority {
    /// The host as a header has it, without the port.
    pub header: HeaderValue,
    host: Name,
    port: u16,
    is_https: bool,
}

impl Url {
    /// No refusal quotes the value, because a URL may hold a token.
    pub(crate) fn parse(value: &str) -> Parsed<Self> {
        let (is_https, rest) = match value.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("https") => (true, rest),
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("http") => (false, rest),
            _ => return Err(invalid("it does not start with `http://` or `https://`")),
        };
        let mut pieces = location(rest.split('#').next().unwrap_or(rest))?.pieces().to_vec();
        let authority = match pieces.remove(0) {
            Piece::Variable(variable) if is_own_host(&variable) => None,
            Piece::Variable(_) => return Err(invalid(VARIABLE_IN_HOST)),
            Piece::Text(text) => {
                let (authority, path) = text.split_at(text.find(['/', '?']).unwrap_or(text.len()));
                pieces.splice(..0, (!path.is_empty()).then(|| Piece::Text(path.into())));
                let authority = Authority::parse(authority, is_https);
                Some(authority.ok_or_else(|| invalid("its host or port is not valid"))?)
            }
        };
        match pieces.first() {
            None | Some(Piece::Variable(Variable::Builtin(Builtin::RequestUri | Builtin::Uri))) => {}
            Some(Piece::Text(path)) if path.starts_with('/') => {}
            Some(Piece::Text(query)) if query.starts_with('?') => pieces.insert(0, Piece::Text("/".into())),
            Some(_) => return Err(invalid(VARIABLE_IN_HOST)),
        }
        Ok(Self { is_https, authority, target: pieces.into_iter().collect() })
    }
}

impl Authority {
    /// Each of `allowed` is a name or `*.name`. With none, every host is allowed.
    pub(crate) fn is_among(&self, allowed: &[String]) -> bool {
        let host = self.host.trim_end_matches('.').to_ascii_lowercase();
        let covers = |allowed: String| match allowed.strip_prefix('*').filter(|rest| rest.starts_with('.')) {
            Some(suffix) => host.ends_with(suffix),
            None => host == allowed,
        };
        allowed.is_empty() || allowed.iter().map(|name| name.trim().to_ascii_lowercase()).any(covers)
    }

    /// As in ingress-nginx, TLS has SNI and is not verified.
    pub(crate) fn target(&self, namespace: &Name) -> WeightedBackend {
        let name = self.host.parse::<IpAddr>().is_err().then(|| self.host.clone());
        let tls = BackendTls { send_name: name.is_some(), name, ..BackendTls::default() };
        let backend = BackendId {
            namespace: namespace.clone(),
            service: self.host.clone(),
            port: ServicePort::Number(self.port),
            via: Via::Dns,
        };
        WeightedBackend::new(
            backend,
            Transport::new(HttpVersion::Http1, self.is_https.then(|| Arc::new(tls))),
        )
    }

    fn parse(text: &str, is_https: bool) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let (written, port) = match text.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)?),
            None => (&*text, if is_https { 443 } else { 80 }),
        };
        let is_name_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        let host = match written.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')) {
            Some(address) => address.parse::<Ipv6Addr>().is_ok().then_some(address)?,
            None => (!written.is_empty() && written.bytes().all(is_name_byte)).then_some(written)?,
        };
        Some(Self { header: written.try_into().ok()?, host: host.into(), port, is_https })
    }
}

const VARIABLE_IN_HOST: &str = "its host has a variable, and only `$host` as the whole of it is allowed";

fn is_own_host(variable: &Variable) -> bool {
    matches!(variable, Variable::Builtin(Builtin::Host | Builtin::BestHost))
        || *variable == Variable::Header(HOST)
}
