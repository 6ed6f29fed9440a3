//! Text with variables in it, under the names that nginx gave them. It is only ever expanded, never run.

use http::HeaderName;

use super::Name;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Template(Box<[Piece]>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(Name),
    Variable(Variable),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Variable {
    Builtin(Builtin),
    /// `$1` to `$9`, from the last pattern that matched: at first, the route's own.
    Capture(u8),
    /// `$arg_NAME`, still encoded.
    Argument(Name),
    Cookie(Name),
    /// `$http_NAME`, as the client sent it.
    Header(HeaderName),
    /// `$upstream_http_NAME`: of the response being edited, or the auth service's.
    ResponseHeader(HeaderName),
    /// `$sent_http_NAME`. It differs from that only in the access log, which has the response as it was sent.
    SentHeader(HeaderName),
    /// `$upstream_cookie_NAME`, from that response's Set-Cookie.
    ResponseCookie(Name),
    /// One that a script sets, or else that the operator defines. It is empty if neither does.
    Own(Name),
    /// The date this many seconds from now, for Expires. No name stands for it.
    Date(i64),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("`${0}` is not a variable that we know")]
    UnknownVariable(String),
    #[error("a `$` is not followed by a variable's name")]
    MissingName,
}

macro_rules! builtins {
    ($($variant:ident $($name:literal)|+,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Builtin { $($variant,)* }

        impl Builtin {
            /// Each variable's names. It prints as the first.
            pub const NAMES: &[(Self, &[&str])] = &[$((Self::$variant, &[$($name),+]),)*];
        }
    };
}

builtins! {
    Host "host",
    BestHost "best_http_host",
    ServerName "server_name",
    Scheme "scheme",
    ClientScheme "pass_access_scheme",
    Https "https",
    Port "server_port" | "pass_server_port",
    ClientPort "pass_port",
    Protocol "server_protocol",
    Method "request_method",
    RequestLine "request",
    RequestUri "request_uri",
    EscapedRequestUri "escaped_request_uri",
    Uri "uri" | "document_uri",
    Arguments "args" | "query_string",
    HasArguments "is_args",
    ClientAddress "remote_addr" | "binary_remote_addr" | "the_real_ip",
    PeerAddress "realip_remote_addr",
    PeerPort "remote_port" | "realip_remote_port",
    ServerAddress "server_addr",
    ProxiedAddress "proxy_protocol_addr",
    ProxiedPort "proxy_protocol_port",
    ProxiedServerAddress "proxy_protocol_server_addr",
    ProxiedServerPort "proxy_protocol_server_port",
    Http2 "http2",
    ScriptName "fastcgi_script_name",
    DocumentRoot "document_root",
    Software "nginx_version",
    ForwardedChain "proxy_add_x_forwarded_for" | "full_x_forwarded_for",
    User "remote_user",
    RequestId "req_id" | "request_id",
    ConnectionUpgrade "connection_upgrade",
    Namespace "namespace",
    Ingress "ingress_name",
    Service "service_name",
    ServicePort "service_port",
    DeclaredPath "location_path",
    BackendName "proxy_upstream_name" | "proxy_host",
    CanaryName "proxy_alternative_upstream_name",
    TlsProtocol "ssl_protocol",
    TlsCipher "ssl_cipher",
    TlsServerName "ssl_server_name",
    TlsResumed "ssl_session_reused",
    ClientVerify "ssl_client_verify",
    ClientSubject "ssl_client_s_dn",
    ClientIssuer "ssl_client_i_dn",
    ClientSerial "ssl_client_serial",
    ClientFingerprint "ssl_client_fingerprint",
    ClientCertificate "ssl_client_escaped_cert",
    Status "status",
    TimeSeconds "msec",
    // From here on, only the access log has them.
    TimeLocal "time_local",
    TimeIso "time_iso8601",
    RequestLength "request_length",
    RequestTime "request_time",
    BodyBytesSent "body_bytes_sent" | "bytes_sent",
    UpstreamAddress "upstream_addr",
    UpstreamLength "upstream_response_length",
    UpstreamTime "upstream_response_time",
    UpstreamHeaderTime "upstream_header_time",
    UpstreamStatus "upstream_status",
    UpstreamConnectTime "upstream_connect_time",
    CacheStatus "upstream_cache_status",
    RequestCompletion "request_completion",
    UpstreamBytesSent "upstream_bytes_sent",
    UpstreamBytesReceived "upstream_bytes_received",
    TlsSessionId "ssl_session_id",
    Pipelined "pipe",
    Connection "connection",
    ConnectionRequests "connection_requests",
    Hostname "hostname",
    ProcessId "pid",
    Reason "postern_reason",
}

impl Builtin {
    pub fn is_only_logged(self) -> bool {
        self as usize >= Self::TimeLocal as usize
    }

    /// Of those, a response's headers may have these too.
    pub fn is_known_at_response(self) -> bool {
        use Builtin::*;
        matches!(
            self,
            RequestTime | UpstreamAddress | UpstreamStatus | UpstreamConnectTime | UpstreamHeaderTime
        )
    }
}

impl Template {
    /// `is_own` says which other names a script defines. Names are caseless.
    pub fn parse(text: &str, is_own: impl Fn(&str) -> bool) -> Result<Self, TemplateError> {
        let (mut pieces, mut rest) = (Vec::new(), text);
        while let Some((before, after)) = rest.split_once('$') {
            let is_name = |next: char| next.is_ascii_alphanumeric() || next == '_';
            let (name, after) = match after.strip_prefix('{') {
                Some(braced) => braced.split_once('}').ok_or(TemplateError::MissingName)?,
                None if after.starts_with(|next: char| next.is_ascii_digit()) => after.split_at(1),
                None => after.split_at(after.find(|next| !is_name(next)).unwrap_or(after.len())),
            };
            if name.is_empty() || !name.chars().all(is_name) {
                return Err(TemplateError::MissingName);
            }
            let variable = Variable::named(&name.to_ascii_lowercase(), &is_own);
            let variable = variable.ok_or_else(|| TemplateError::UnknownVariable(name.to_owned()))?;
            pieces.extend([Piece::Text(before.into()), Piece::Variable(variable)]);
            rest = after;
        }
        pieces.push(Piece::Text(rest.into()));
        Ok(pieces.into_iter().collect())
    }

    /// Takes every name that is not built in for one that a script may define.
    pub fn parse_leniently(text: &str) -> Result<Self, TemplateError> {
        Self::parse(text, |name| !Variable::is_built_in(name))
    }

    /// Text in which `$` is only a character.
    pub fn literal(text: &str) -> Self {
        [Piece::Text(text.into())].into_iter().collect()
    }

    pub fn pieces(&self) -> &[Piece] {
        &self.0
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.0
            .iter()
            .filter_map(|piece| if let Piece::Variable(variable) = piece { Some(variable) } else { None })
    }

    pub fn reads_response_headers(&self) -> bool {
        self.variables().any(|it| {
            matches!(it, Variable::ResponseHeader(_) | Variable::SentHeader(_) | Variable::ResponseCookie(_))
        })
    }

    /// Whether it needs the client's own headers, which forwarding overwrites.
    pub fn reads_client_headers(&self) -> bool {
        self.variables().any(|variable| match variable {
            Variable::Header(name) => !matches!(name.as_str(), "referer" | "user-agent" | "origin"),
            other => matches!(other, Variable::Cookie(_) | Variable::Builtin(Builtin::ForwardedChain)),
        })
    }
}

impl FromIterator<Piece> for Template {
    fn from_iter<I: IntoIterator<Item = Piece>>(pieces: I) -> Self {
        // Neighbouring texts are joined, so that templates which say the same are equal.
        let mut joined = Vec::new();
        for piece in pieces {
            match (joined.last_mut(), piece) {
                (_, Piece::Text(text)) if text.is_empty() => {}
                (Some(Piece::Text(last)), Piece::Text(text)) => *last = format!("{last}{text}").into(),
                (_, piece) => joined.push(piece),
            }
        }
        Self(joined.into())
    }
}

impl<V: Into<Variable>> From<V> for Template {
    fn from(variable: V) -> Self {
        Self([Piece::Variable(variable.into())].into())
    }
}

impl From<Builtin> for Variable {
    fn from(builtin: Builtin) -> Self {
        Self::Builtin(builtin)
    }
}

impl Variable {
    /// `name` is in lower case.
    pub fn is_built_in(name: &str) -> bool {
        Self::named(name, |_| false).is_some()
    }

    fn named(name: &str, is_own: impl Fn(&str) -> bool) -> Option<Self> {
        let header = |name: &str| HeaderName::try_from(name.replace('_', "-")).ok();
        if let Some((builtin, _)) = Builtin::NAMES.iter().find(|(_, names)| names.contains(&name)) {
            return Some(Self::Builtin(*builtin));
        }
        if let [digit @ b'1'..=b'9'] = name.as_bytes() {
            return Some(Self::Capture(digit - b'0'));
        }
        if is_own(name) {
            return Some(Self::Own(name.into()));
        }
        if matches!(name, "content_type" | "content_length") {
            return header(name).map(Self::Header);
        }
        let after = |prefix: &str| name.strip_prefix(prefix).filter(|rest| !rest.is_empty());
        (after("arg_").map(|rest| Self::Argument(rest.into())))
            .or_else(|| after("cookie_").map(|rest| Self::Cookie(rest.into())))
            .or_else(|| after("upstream_cookie_").map(|rest| Self::ResponseCookie(rest.into())))
            .or_else(|| after("http_").and_then(header).map(Self::Header))
            .or_else(|| after("upstream_http_").and_then(header).map(Self::ResponseHeader))
            .or_else(|| after("sent_http_").and_then(header).map(Self::SentHeader))
    }
}

impl std::fmt::Display for Variable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Builtin(builtin) => write!(f, "${}", Builtin::NAMES[*builtin as usize].1[0]),
            Self::Capture(number) => write!(f, "${number}"),
            Self::Argument(name) => write!(f, "$arg_{name}"),
            Self::Cookie(name) => write!(f, "$cookie_{name}"),
            Self::Header(name) => write!(f, "$http_{}", name.as_str().replace('-', "_")),
            Self::ResponseHeader(name) => write!(f, "$upstream_http_{}", name.as_str().replace('-', "_")),
            Self::SentHeader(name) => write!(f, "$sent_http_{}", name.as_str().replace('-', "_")),
            Self::ResponseCookie(name) => write!(f, "$upstream_cookie_{name}"),
            Self::Own(name) => write!(f, "${name}"),
            Self::Date(seconds) => write!(f, "(the date in {seconds} s)"),
        }
    }
}

impl std::fmt::Display for Template {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => f.write_str(text),
            Piece::Variable(variable) => variable.fmt(f),
        })
    }
}

impl std::fmt::Debug for Template {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?}", self.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<String, TemplateError> {
        Template::parse(text, |name| name == "mine").map(|template| template.to_string())
    }

    #[test]
    fn names_end_where_nginx_ends_them() {
        assert_eq!(
            parse("/$12/${HOST}.$mine-$http_x_a?$query_string").unwrap(),
            "/$12/$host.$mine-$http_x_a?$args"
        );
        assert_eq!(Template::parse("$12", |_| false).unwrap().pieces().len(), 2);
    }

    #[test]
    fn an_unknown_or_missing_name_is_an_error() {
        assert_eq!(parse("$geoip_city"), Err(TemplateError::UnknownVariable("geoip_city".to_owned())));
        for text in ["a$", "$/", "${host", "${}", "${a b}"] {
            assert_eq!(parse(text), Err(TemplateError::MissingName), "{text}");
        }
    }
}
