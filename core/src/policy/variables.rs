//! Expands templates and tests conditions against one request.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use base64::Engine;
use http::header::{AUTHORIZATION, COOKIE, SET_COOKIE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::{definition, forwarded};
use crate::request::{
    Capture, ClientCertificate, Request, is_reserved_in_component, protocol_name, push_escaped,
};
use crate::spec::{
    Builtin, Cipher, Condition, Definition, Forwarding, HeaderEdit, PathMatch, Pattern, Piece, Reason, Route,
    Template, Test, Variable, WeightedBackend,
};

/// For one value, and for one list of header edits. Scripts can double a value with each step.
const MAX_EXPANSION_BYTES: usize = 128 << 10;

#[derive(Clone, Copy)]
pub struct Variables<'a> {
    pub request: &'a Request,
    pub route: Option<&'a Route>,
    /// The chosen one of the route's targets.
    pub target: usize,
    pub response: Option<(StatusCode, &'a HeaderMap)>,
    pub progress: Option<&'a Progress>,
}

/// What has happened by the time that a response starts. All but `elapsed` are of the last attempt.
pub struct Progress {
    pub elapsed: Duration,
    pub endpoint: Option<SocketAddr>,
    pub status: Option<StatusCode>,
    pub connecting: Option<Duration>,
    pub latency: Option<Duration>,
}

/// Edits whose values are known, so that they can be applied to the headers that they read.
pub struct Edits<'a>(Vec<(&'a HeaderEdit, Option<HeaderValue>)>);

impl<'a> Variables<'a> {
    pub fn new(request: &'a Request, route: Option<&'a Route>) -> Self {
        Self { request, route, target: 0, response: None, progress: None }
    }

    pub fn expand(&self, template: &Template) -> Result<Vec<u8>, Reason> {
        self.expand_with(template, None)
    }

    /// For a value that may decide who gets in. Its `$remote_addr` is the address that access rules judge.
    pub fn expand_for_access(&self, template: &Template) -> Result<Vec<u8>, Reason> {
        self.expand_with(template, Some(self.request.client.address))
    }

    fn expand_with(&self, template: &Template, address: Option<IpAddr>) -> Result<Vec<u8>, Reason> {
        let mut out = Vec::new();
        for piece in template.pieces() {
            match (piece, address) {
                (Piece::Variable(Variable::Builtin(Builtin::ClientAddress)), Some(address)) => {
                    out.extend_from_slice(address.to_string().as_bytes());
                }
                (Piece::Text(text), _) => out.extend_from_slice(text.as_bytes()),
                (Piece::Variable(Variable::Own(name)), _) if let Some(defined) = self.definition(name) => {
                    definition::push(defined, self, &mut out)?;
                }
                (Piece::Variable(variable), _) => drop(self.push(variable, &mut out)),
            }
            if out.len() > MAX_EXPANSION_BYTES {
                return Err(Reason::RewriteFailed);
            }
        }
        Ok(out)
    }

    pub fn holds(&self, condition: &Condition) -> Result<bool, Reason> {
        let subject = self.expand_for_access(&condition.subject)?;
        let outcome = match &condition.test {
            Test::IsSet => !matches!(subject[..], [] | [b'0']),
            Test::Equals(other) => subject == self.expand_for_access(other)?,
            Test::OneOf(values) => values.iter().any(|value| value.as_bytes() == subject),
            Test::Matches(pattern) => pattern.is_match(&subject)?,
        };
        Ok(outcome != condition.negated)
    }

    pub fn evaluate<'e>(&self, edits: &'e [HeaderEdit]) -> Result<Edits<'e>, Reason> {
        let (mut ready, mut room) = (Vec::new(), MAX_EXPANSION_BYTES);
        'edits: for edit in edits {
            for condition in &edit.conditions {
                if !self.holds(condition)? {
                    continue 'edits;
                }
            }
            let value = header_value(&self.expand(&edit.value)?);
            room = room.checked_sub(value.len()).ok_or(Reason::RewriteFailed)?;
            ready.push((edit, Some(value).filter(|value| !value.is_empty())));
        }
        Ok(Edits(ready))
    }

    /// The groups of `pattern` in the request's current path, if it matches.
    pub fn capture_path(&self, pattern: &Pattern) -> Result<Option<Vec<Capture>>, Reason> {
        let capture = |group: std::ops::Range<usize>| {
            let mut as_sent = Vec::new();
            self.request.push_path_as_sent(group.clone(), &mut as_sent);
            Capture { decoded: self.request.path()[group].to_vec(), as_sent: Some(as_sent) }
        };
        Ok(pattern
            .captures(self.request.path())?
            .map(|groups| groups.into_iter().skip(1).map(capture).collect()))
    }

    pub fn capture(&self, number: u8) -> Option<Capture> {
        let position = usize::from(number).checked_sub(1)?;
        match (
            self.request.scope().and_then(|scope| scope.captures.as_ref()),
            self.route.map(|route| &route.path),
        ) {
            (Some(captures), _) => captures.get(position).cloned(),
            (None, Some(PathMatch::Pattern(pattern))) => {
                self.capture_path(pattern).ok()??.into_iter().nth(position)
            }
            (None, _) => None,
        }
    }

    pub fn cookie(&self, name: &str) -> Option<&'a [u8]> {
        let lines = self.request.client_headers().get_all(COOKIE).into_iter();
        let pairs = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
        // In nginx a name may also follow a comma, though no value ends at one.
        let readings = |pair: &'a [u8]| {
            [pair].into_iter().chain(memchr::memchr_iter(b',', pair).map(move |comma| &pair[comma + 1..]))
        };
        find_pair(pairs.flat_map(readings), name)
    }

    /// Appends a variable's value. `None` when it has none.
    pub fn push(&self, variable: &Variable, out: &mut Vec<u8>) -> Option<()> {
        let value = match variable {
            Variable::Builtin(builtin) => return self.push_builtin(*builtin, out),
            Variable::Header(name) => return push_header(self.request.client_headers(), name, out),
            Variable::ResponseHeader(name) | Variable::SentHeader(name) => {
                return push_header(self.response?.1, name, out);
            }
            Variable::Capture(number) => &self.capture(*number)?.decoded[..],
            Variable::Argument(name) => find_pair(self.arguments()?.split(|byte| *byte == b'&'), name)?,
            Variable::Cookie(name) => self.cookie(name)?,
            Variable::ResponseCookie(name) => {
                let lines = self.response?.1.get_all(SET_COOKIE).into_iter();
                find_pair(lines.filter_map(|line| line.as_bytes().split(|byte| *byte == b';').next()), name)?
            }
            Variable::Own(name) => match self.definition(name) {
                Some(defined) => return definition::push(defined, self, out).ok(),
                None => self.set_value(name)?,
            },
            Variable::Date(seconds) => {
                let time = std::time::UNIX_EPOCH.elapsed().ok()?.as_secs().saturating_add_signed(*seconds);
                &httpdate::fmt_http_date(std::time::UNIX_EPOCH + Duration::from_secs(time)).into_bytes()
            }
        };
        out.extend_from_slice(value);
        Some(())
    }

    fn set_value(&self, name: &str) -> Option<&'a [u8]> {
        Some(&self.request.scope()?.variables.iter().find(|(known, _)| known == name)?.1)
    }

    /// Unless a script has set the variable.
    fn definition(&self, name: &str) -> Option<&'a Definition> {
        self.request.definitions.as_ref()?.get(name).filter(|_| self.set_value(name).is_none())
    }

    /// `None` too for those that only the access log has.
    fn push_builtin(&self, builtin: Builtin, out: &mut Vec<u8>) -> Option<()> {
        let request = self.request;
        let mut put = |value: &[u8]| out.extend_from_slice(value);
        let primary = || self.route?.targets().first().map(|target| &target.backend);
        let session = request.peer.tls.as_ref();
        let certificate = |field: fn(&ClientCertificate) -> &str| session?.certificate.as_deref().map(field);
        match builtin {
            Builtin::Host | Builtin::ServerName => put(request.host.name().as_bytes()),
            Builtin::BestHost => put(request.best_host().as_sent().as_bytes()),
            Builtin::Scheme => put(if request.peer.secure { b"https" } else { b"http" }),
            Builtin::ClientScheme => put(request.client.scheme().as_bytes()),
            Builtin::Https => put(if request.peer.secure { b"on" } else { b"" }),
            Builtin::Port => put(request.ports.of(request.peer.secure).to_string().as_bytes()),
            Builtin::ClientPort => put(request.ports.of(request.client.secure).to_string().as_bytes()),
            Builtin::Protocol => put(protocol_name(request.version).as_bytes()),
            Builtin::Method => put(request.method.as_str().as_bytes()),
            Builtin::RequestLine if request.target.as_bytes().is_empty() => return None,
            Builtin::RequestLine => {
                let (method, protocol) = (request.method.as_str(), protocol_name(request.version));
                [method.as_bytes(), b" ", request.target.as_bytes(), b" ", protocol.as_bytes()]
                    .into_iter()
                    .for_each(put);
            }
            Builtin::RequestUri => put(request.target.as_bytes()),
            Builtin::EscapedRequestUri => {
                push_escaped(request.target.as_bytes(), is_reserved_in_component, out)
            }
            Builtin::Uri => put(request.path()),
            Builtin::Arguments => put(self.arguments()?),
            Builtin::HasArguments => put(if self.arguments().is_some() { b"?" } else { b"" }),
            Builtin::ClientAddress => put(request.client.text.as_bytes()),
            Builtin::PeerAddress => put(request.peer.text.as_bytes()),
            Builtin::PeerPort => put(itoa::Buffer::new().format(request.peer.port).as_bytes()),
            Builtin::ServerAddress => put(request.peer.local_address?.to_string().as_bytes()),
            Builtin::ProxiedAddress => put(request.peer.balancer.and(Some(&request.peer.text))?.as_bytes()),
            Builtin::ProxiedPort => {
                put(request.peer.balancer.and(Some(request.peer.port))?.to_string().as_bytes())
            }
            Builtin::ProxiedServerAddress => put(request.peer.proxied_to?.ip().to_string().as_bytes()),
            Builtin::ProxiedServerPort => put(request.peer.proxied_to?.port().to_string().as_bytes()),
            Builtin::Http2 if request.version != http::Version::HTTP_2 => {}
            Builtin::Http2 => put(if session.is_some() { b"h2" } else { b"h2c" }),
            Builtin::ScriptName => {
                put(request.path());
                let fastcgi = self.route?.policies.upstream.fastcgi.as_ref();
                fastcgi.filter(|_| request.path().ends_with(b"/")).inspect(|it| put(it.index.as_bytes()));
            }
            // That of ingress-nginx's image, which a FastCGI backend may have been built around.
            Builtin::DocumentRoot => put(b"/usr/local/nginx/html"),
            Builtin::Software => put(b"postern"),
            Builtin::TlsResumed => put(if session?.is_resumed { b"r" } else { b"." }),
            Builtin::ForwardedChain => {
                put(forwarded::chain(request.client_headers(), &request.peer).as_bytes())
            }
            Builtin::User => match request.scope().and_then(|scope| scope.user.as_ref()) {
                Some(user) => put(user),
                None => put(&basic_credentials(&request.headers)?.0),
            },
            Builtin::RequestId => put(self.request_id().as_bytes()),
            Builtin::ConnectionUpgrade => put(if request.upgrade.is_some() { b"upgrade" } else { b"" }),
            Builtin::Namespace => put(self.route?.origin.object.namespace.as_bytes()),
            Builtin::Ingress => put(self.route?.origin.object.name.as_bytes()),
            Builtin::DeclaredPath => put(self.route?.origin.declared_path.as_bytes()),
            Builtin::Service => put(primary()?.service.as_bytes()),
            Builtin::ServicePort => put(primary()?.port.to_string().as_bytes()),
            Builtin::BackendName => primary()?.for_dashed_parts(|part| put(part.as_bytes())),
            Builtin::CanaryName => {
                put(self.canary().map(|canary| canary.backend.dashed()).unwrap_or_default().as_bytes())
            }
            Builtin::TlsProtocol if session?.protocol? == rustls::ProtocolVersion::TLSv1_2 => put(b"TLSv1.2"),
            Builtin::TlsProtocol => put(b"TLSv1.3"),
            Builtin::TlsCipher => put(Cipher::name_of(session?.cipher?).as_bytes()),
            Builtin::TlsServerName => put(session?.server_name.as_ref()?.as_bytes()),
            Builtin::ClientVerify => put(session?.verdict().as_bytes()),
            Builtin::ClientSubject => put(certificate(|found| &found.subject)?.as_bytes()),
            Builtin::ClientIssuer => put(certificate(|found| &found.issuer)?.as_bytes()),
            Builtin::ClientSerial => put(certificate(|found| &found.serial)?.as_bytes()),
            Builtin::ClientFingerprint => put(certificate(|found| &found.fingerprint)?.as_bytes()),
            Builtin::ClientCertificate => put(certificate(|found| &found.pem)?.as_bytes()),
            Builtin::Status => put(self.response?.0.as_str().as_bytes()),
            Builtin::TimeSeconds => {
                push_seconds(std::time::UNIX_EPOCH.elapsed().unwrap_or_default(), out);
            }
            Builtin::RequestTime => push_seconds(self.progress?.elapsed, out),
            Builtin::UpstreamAddress => put(self.progress?.endpoint?.to_string().as_bytes()),
            Builtin::UpstreamStatus => put(self.progress?.status?.as_str().as_bytes()),
            Builtin::UpstreamConnectTime => push_seconds(self.progress?.connecting?, out),
            Builtin::UpstreamHeaderTime => push_seconds(self.progress?.latency?, out),
            _ => return None,
        }
        Some(())
    }

    pub fn request_id(&self) -> &'a HeaderValue {
        self.request
            .id(self.route.is_some_and(|route| route.policies.upstream.forwarding != Forwarding::Strict))
    }

    fn arguments(&self) -> Option<&'a [u8]> {
        self.request.current_target().query().get(1..).filter(|arguments| !arguments.is_empty())
    }

    fn canary(&self) -> Option<&'a WeightedBackend> {
        self.route?.targets().get(self.target).filter(|target| target.canary.is_some())
    }
}

impl Edits<'_> {
    pub fn apply(self, headers: &mut HeaderMap) {
        for (edit, value) in self.0 {
            match (value, edit.append) {
                (Some(value), true) => drop(headers.append(&edit.name, value)),
                (Some(value), false) => drop(headers.insert(&edit.name, value)),
                (None, false) => drop(headers.remove(&edit.name)),
                (None, true) => {}
            }
        }
    }
}

/// A decoded path may hold a line break. Escaped, it stays text.
pub fn header_value(text: &[u8]) -> HeaderValue {
    let mut safe = Vec::with_capacity(text.len());
    push_escaped(text.trim_ascii(), |byte| byte.is_ascii_control() && byte != b'\t', &mut safe);
    HeaderValue::try_from(safe).expect("only control characters are invalid in a header value")
}

/// The user and the password.
pub fn basic_credentials(headers: &HeaderMap) -> Option<(Vec<u8>, Vec<u8>)> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.as_bytes().split_at_checked(6)?;
    let encoded = str::from_utf8(encoded).ok().filter(|_| scheme.eq_ignore_ascii_case(b"basic "))?;
    let mut user =
        base64::engine::general_purpose::STANDARD_NO_PAD.decode(encoded.trim().trim_end_matches('=')).ok()?;
    let password = user.split_off(memchr::memchr(b':', &user)? + 1);
    user.pop();
    Some((user, password))
}

/// With three decimals.
pub fn push_seconds(time: Duration, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(time.as_secs()).as_bytes());
    out.push(b'.');
    out.extend([100, 10, 1].map(|place| b'0' + (time.subsec_millis() / place % 10) as u8));
}

fn push_header(headers: &HeaderMap, name: &HeaderName, out: &mut Vec<u8>) -> Option<()> {
    let mut values = headers.get_all(name).iter();
    out.extend_from_slice(values.next()?.as_bytes());
    for value in values {
        out.extend_from_slice(if name == COOKIE { b"; " } else { b", " });
        out.extend_from_slice(value.as_bytes());
    }
    Some(())
}

/// The value of the first `name=value`, ignoring the name's case.
fn find_pair<'a>(mut pairs: impl Iterator<Item = &'a [u8]>, name: &str) -> Option<&'a [u8]> {
    pairs.find_map(|pair| {
        let (found, rest) = pair.trim_ascii().split_at_checked(name.len())?;
        rest.strip_prefix(b"=").filter(|_| found.eq_ignore_ascii_case(name.as_bytes()))
    })
}
