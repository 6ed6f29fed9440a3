//! One line for each request. Whatever a client sent stays text, and no header that holds a credential is read.

use std::io::Write;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use http::header::{REFERER, USER_AGENT};
use http::{HeaderName, HeaderValue};
use postern_core::request::names::TRACEPARENT;
use postern_core::request::protocol_name;
use postern_core::spec::{Name, Reason, Settings, StreamSettings};

use super::record::Record;
use super::{Clock, LogSink, StreamRecord, line_format};

#[derive(Clone, Debug)]
pub struct AccessLogConfig {
    pub format: LogFormat,
    /// Leave out responses below 400 that went out whole.
    pub errors_only: bool,
}

#[derive(Clone, Debug)]
pub enum LogFormat {
    Json(Vec<Field>),
    /// The table's line, or else ingress-nginx's.
    Line,
}

macro_rules! fields {
    ($($variant:ident $name:literal $meaning:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Field {
            $(#[doc = $meaning] $variant,)*
        }

        impl Field {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub const fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }

            const fn key(self) -> &'static str {
                match self { $(Self::$variant => concat!("\"", $name, "\":"),)* }
            }
        }
    };
}

fields! {
    Time "time" "When the response ended, in UTC.",
    Client "client" "The client's address.",
    Method "method" "The request's method.",
    Scheme "scheme" "`http` or `https`, as the client used it.",
    Host "host" "The Host as sent.",
    Target "target" "The path and query as sent.",
    Protocol "protocol" "The client's HTTP version. `TCP`, `UDP` or `TLS` for a stream, which has one line when it ends.",
    Status "status" "The response's status, or 499 if the client left before it.",
    Reason "reason" "Why postern answered itself, or why the response was cut short.",
    Kind "kind" "The kind of the route's object, such as `Ingress`, `HTTPRoute` or `GRPCRoute`.",
    Namespace "namespace" "That object's namespace.",
    Ingress "ingress" "That object's name, whatever its kind.",
    Route "route" "The route's path as declared, or a stream's port.",
    Service "service" "The Service that was chosen.",
    Endpoint "endpoint" "The last endpoint that was tried.",
    Attempts "attempts" "How many times the request was tried.",
    RequestBytes "request_bytes" "The bytes of the request's body that were read.",
    ResponseBytes "response_bytes" "The bytes of the response's body that were sent.",
    Duration "duration_ms" "From the request's head to the end of the response.",
    Upstream "upstream_ms" "From the start of the last attempt to the head of the backend's response.",
    RequestId "request_id" "The X-Request-ID that the backend got.",
    TraceId "trace_id" "The id of the request's [trace](tracing.md), or else of the client's `traceparent` header.",
    UserAgent "user_agent" "The User-Agent header.",
    Referer "referer" "The Referer header.",
}

impl FromStr for Field {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|field| field.name() == name).ok_or_else(|| {
            let names: Vec<&str> = Self::ALL.iter().map(|field| field.name()).collect();
            format!("the fields are {}", names.join(", "))
        })
    }
}

/// One worker's way into the log.
pub struct AccessLog {
    pub config: AccessLogConfig,
    pub sink: LogSink,
    pub worker: usize,
}

impl AccessLog {
    pub fn write(&self, record: &Record<'_>, settings: &Settings, clock: &Clock) {
        let was_cut = record.reason.is_some_and(|reason| reason.status().as_u16() >= 400);
        if self.config.errors_only && record.status.as_u16() < 400 && !was_cut {
            return;
        }
        if record.policies.is_some_and(|policies| policies.response.unlogged) {
            return;
        }
        let is_skipped = |target: &Name| target.as_bytes() == record.request.target.as_bytes();
        if (record.policies.is_none() && settings.log_only_routed)
            || settings.unlogged_targets.iter().any(is_skipped)
        {
            return;
        }
        self.sink.push(self.worker, |out| match &self.config.format {
            LogFormat::Json(fields) => {
                push_json(fields, out, |field, out| push_value(field, record, clock, out))
            }
            LogFormat::Line => line_format::push_line(settings, record, clock, out),
        });
    }

    pub fn write_stream(&self, record: &StreamRecord, settings: &StreamSettings, clock: &Clock) {
        if settings.unlogged || (self.config.errors_only && record.reason.is_none()) {
            return;
        }
        self.sink.push(self.worker, |out| match &self.config.format {
            LogFormat::Json(fields) => {
                push_json(fields, out, |field, out| push_stream_value(field, record, clock, out))
            }
            LogFormat::Line => record.push_line(settings.log_format.as_ref(), clock, out),
        });
    }
}

fn push_json(fields: &[Field], out: &mut Vec<u8>, push_value: impl Fn(Field, &mut Vec<u8>) -> Option<()>) {
    let mut separator = b'{';
    for &field in fields {
        out.push(std::mem::replace(&mut separator, b','));
        out.extend_from_slice(field.key().as_bytes());
        if push_value(field, out).is_none() {
            out.extend_from_slice(b"null");
        }
    }
    out.extend_from_slice(b"}\n");
}

/// `None`, with nothing written, when the field has no value.
fn push_value(field: Field, record: &Record<'_>, clock: &Clock, out: &mut Vec<u8>) -> Option<()> {
    let request = record.request;
    let header = |name: HeaderName| request.headers.get(name).map(HeaderValue::as_bytes);
    let origin = || record.route.map(|route| &route.origin);
    // A head that could not be parsed has only a stand-in for its first line.
    let parsed = || {
        (!request.target.as_bytes().is_empty() || record.reason == Some(Reason::ConnectMethod)).then_some(())
    };
    match field {
        Field::Time => push_time(clock, out),
        Field::Client => push_text(request.client.text.as_bytes(), out),
        Field::Method => parsed().map(|()| push_text(request.method.as_str().as_bytes(), out))?,
        Field::Scheme => push_word(request.client.scheme(), out),
        Field::Host if request.host.name().is_empty() => push_text(header(http::header::HOST)?, out),
        Field::Host => push_text(request.host.as_sent().as_bytes(), out),
        Field::Target => parsed().map(|()| push_text(request.target.as_bytes(), out))?,
        Field::Protocol => parsed().map(|()| push_word(protocol_name(request.version), out))?,
        Field::Status => push_number(record.status.as_u16().into(), out),
        Field::Reason => push_word(record.reason?.name(), out),
        Field::Kind => push_word(origin()?.object.kind, out),
        Field::Namespace => push_text(origin()?.object.namespace.as_bytes(), out),
        Field::Ingress => push_text(origin()?.object.name.as_bytes(), out),
        Field::Route => push_text(origin()?.declared_path.as_bytes(), out),
        Field::Service => push_text(record.backend?.id.service.as_bytes(), out),
        Field::Endpoint => push_endpoint(record.trace.endpoint?, out),
        Field::Attempts => push_number(record.trace.attempts.into(), out),
        Field::RequestBytes => push_number(record.received_bytes, out),
        Field::ResponseBytes => push_number(record.sent_bytes, out),
        Field::Duration => push_millis(record.duration, out),
        Field::Upstream => push_millis(record.trace.latency?, out),
        Field::RequestId => {
            push_text(request.forwarded_id().filter(|_| record.trace.attempts > 0)?.as_bytes(), out)
        }
        Field::TraceId => push_text(trace_id(header(TRACEPARENT)?)?, out),
        Field::UserAgent => push_text(header(USER_AGENT)?, out),
        Field::Referer => push_text(header(REFERER)?, out),
    }
    Some(())
}

fn push_stream_value(field: Field, record: &StreamRecord, clock: &Clock, out: &mut Vec<u8>) -> Option<()> {
    match field {
        Field::Time => push_time(clock, out),
        Field::Client => push_text(record.client.ip().to_string().as_bytes(), out),
        Field::Protocol => push_word(record.protocol, out),
        Field::Status => push_number(record.status().as_u16().into(), out),
        Field::Reason => push_word(record.reason?.name(), out),
        Field::Namespace => push_text(record.backend.namespace.as_bytes(), out),
        Field::Route => push_text(record.port.to_string().as_bytes(), out),
        Field::Service => push_text(record.backend.service.as_bytes(), out),
        Field::Endpoint => push_endpoint(record.endpoint?, out),
        Field::RequestBytes => push_number(record.received_bytes, out),
        Field::ResponseBytes => push_number(record.sent_bytes, out),
        Field::Duration => push_millis(record.started.elapsed(), out),
        Field::Upstream => push_millis(record.connecting?, out),
        _ => return None,
    }
    Some(())
}

fn push_time(clock: &Clock, out: &mut Vec<u8>) {
    let (second, millis) = clock.now();
    out.push(b'"');
    out.extend_from_slice(second.iso.as_bytes());
    push_thousandths(millis.into(), out);
    out.extend_from_slice(b"Z\"");
}

fn push_endpoint(endpoint: SocketAddr, out: &mut Vec<u8>) {
    out.push(b'"');
    push_address(endpoint, out);
    out.push(b'"');
}

fn trace_id(traceparent: &[u8]) -> Option<&[u8]> {
    let id = traceparent.split(|byte| *byte == b'-').nth(1)?;
    (id.len() == 32 && id.iter().all(u8::is_ascii_hexdigit)).then_some(id)
}

fn push_number(number: u64, out: &mut Vec<u8>) {
    if number < 10 {
        return out.push(b'0' + number as u8);
    }
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// As it prints, but IPv4 without the cost of `fmt`.
pub(super) fn push_address(address: SocketAddr, out: &mut Vec<u8>) {
    let SocketAddr::V4(address) = address else { return drop(write!(out, "{address}")) };
    for (octet, separator) in address.ip().octets().into_iter().zip(*b"...:") {
        push_number(octet.into(), out);
        out.push(separator);
    }
    push_number(address.port().into(), out);
}

fn push_millis(duration: Duration, out: &mut Vec<u8>) {
    let micros = u64::try_from(duration.as_micros()).unwrap_or(u64::MAX);
    push_number(micros / 1000, out);
    push_thousandths(micros % 1000, out);
}

fn push_thousandths(thousandths: u64, out: &mut Vec<u8>) {
    out.push(b'.');
    out.extend([100, 10, 1].map(|place| b'0' + (thousandths / place % 10) as u8));
}

/// One of our own, which needs no escape.
fn push_word(word: &'static str, out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(word.as_bytes());
    out.push(b'"');
}

fn push_text(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    if is_plain(text) {
        out.extend_from_slice(text)
    } else {
        push_escaped(text, out)
    }
    out.push(b'"');
}

/// Whether the text needs no escape in any format. Without an early exit the loop vectorises.
pub(super) fn is_plain(text: &[u8]) -> bool {
    text.iter().fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte) & !matches!(byte, b'"' | b'\\'))
}

/// The inside of a JSON string, with no control character. A byte that is not UTF-8 becomes its percent escape.
pub(super) fn push_escaped(text: &[u8], out: &mut Vec<u8>) {
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            let _ = match character {
                '"' | '\\' => write!(out, "\\{character}"),
                _ if character.is_control() => write!(out, "\\u{:04x}", u32::from(character)),
                _ => write!(out, "{character}"),
            };
        }
        postern_core::request::push_escaped(chunk.invalid(), |_| true, out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_written_as_it_prints() {
        for text in ["0.9.10.255:0", "10.0.100.1:65535", "[2001:db8::1]:80"] {
            let mut out = Vec::new();
            push_address(text.parse().unwrap(), &mut out);
            assert_eq!(out, text.as_bytes());
        }
    }

    #[test]
    fn text_cannot_leave_its_string_or_reach_a_terminal() {
        let mut out = Vec::new();
        push_text(b"a\"\\\n\x1b\x7f\xc2\x9b\xc3\xa9\xff", &mut out);
        assert_eq!(String::from_utf8(out).unwrap(), r#""a\"\\\u000a\u001b\u007f\u009bé%FF""#);
    }
}
