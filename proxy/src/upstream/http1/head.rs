//! Writes a request's head and reads a response's. A response whose framing is in any doubt is refused.

use std::mem::MaybeUninit;

use bytes::{Bytes, BytesMut};
use http::header::{CONTENT_LENGTH, HOST, UPGRADE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use hyper::ext::ReasonPhrase;
use postern_core::request::has_token;
use postern_core::spec::{HttpVersion, Reason, Reuse, is_reserved_header};

use super::decode::Decoder;
use crate::net::header_case::{Spellings, head_length};
use crate::upstream::Call;

/// Sign-in flows send tens of kilobytes of Set-Cookie.
pub const MAX_HEAD_BYTES: usize = 256 << 10;
const MAX_HEADERS: usize = 256;

/// `length` is the body's, or `None` for chunks. It alone decides the framing.
pub(super) fn write(call: &Call<'_>, length: Option<u64>, out: &mut BytesMut) {
    out.reserve(512);
    let version =
        if call.transport.version == HttpVersion::Http10 { b" HTTP/1.0\r\n" } else { b" HTTP/1.1\r\n" };
    for part in [call.method.as_str().as_bytes(), b" ", call.target.as_bytes(), version] {
        out.extend_from_slice(part);
    }
    let spellings = call.header_case.map(Spellings::of);
    let mut push = |name: &str, value: &[u8]| {
        let start = out.len();
        push_field(out, name, value);
        if let Some(spellings) = &spellings {
            spellings.apply(&mut out[start..start + name.len()]);
        }
    };
    push("host", call.headers.get(HOST).map_or(b"", HeaderValue::as_bytes));
    let mut declared_length = false;
    for (name, value) in call.headers {
        if name == CONTENT_LENGTH {
            declared_length = true;
        } else if name != HOST {
            push(name.as_str(), value.as_bytes());
        }
    }
    if let Some(request) = call.added_by {
        request.added_headers().for_each(|(name, value)| push(name.as_str(), value.as_bytes()));
    }
    match length {
        None => push("transfer-encoding", b"chunked"),
        Some(0)
            if !declared_length && !matches!(*call.method, Method::POST | Method::PUT | Method::PATCH) => {}
        Some(length) => push("content-length", itoa::Buffer::new().format(length).as_bytes()),
    }
    if let Some(protocol) = call.upgrade {
        push("upgrade", protocol.as_bytes());
        push("connection", b"upgrade");
    } else if asks_to_close(call) {
        push("connection", b"close");
    } else if call.transport.reuse == Reuse::KeepAlive {
        push("connection", b"keep-alive");
    } else if call.accepts_trailers {
        push("te", b"trailers");
        push("connection", b"te");
    }
    out.extend_from_slice(b"\r\n");
}

pub(super) fn asks_to_close(call: &Call<'_>) -> bool {
    match call.transport.reuse {
        Reuse::Close => true,
        Reuse::KeepAlive => false,
        Reuse::Unsaid => call.transport.version == HttpVersion::Http10,
    }
}

pub(super) fn push_field(out: &mut BytesMut, name: &str, value: &[u8]) {
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b": ");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}

pub struct ResponseHead {
    /// Without hop-by-hop headers, but for the Upgrade of a 101.
    pub response: Response<()>,
    pub raw: Bytes,
    pub decoder: Decoder,
    pub keep_alive: bool,
}

pub struct HeadReader<'a> {
    method: &'a Method,
    upgrade: Option<&'a HeaderValue>,
    searched: usize,
    begun: bool,
    /// Gets each interim response, and the number of those before it.
    pub on_interim: Option<&'a dyn Fn(Response<()>, usize)>,
    interim: usize,
}

impl<'a> HeadReader<'a> {
    pub fn new(method: &'a Method, upgrade: Option<&'a HeaderValue>) -> Self {
        Self { method, upgrade, searched: 0, begun: false, on_interim: None, interim: 0 }
    }

    pub fn has_begun(&self) -> bool {
        self.begun
    }

    /// Takes the final head from `input` once it is all there, passing over interim ones.
    pub fn read(
        &mut self,
        input: &mut BytesMut,
        spare: &mut HeaderMap,
    ) -> Result<Option<ResponseHead>, Reason> {
        self.begun = true;
        loop {
            if !b"HTTP/1.".starts_with(&input[..input.len().min(7)]) {
                return Err(Reason::BadResponse);
            }
            let length = head_length(input, self.searched);
            if length.unwrap_or(input.len()) > MAX_HEAD_BYTES {
                return Err(Reason::BadResponse);
            }
            let Some(length) = length else {
                self.searched = input.len().saturating_sub(2);
                return Ok(None);
            };
            self.searched = 0;
            let raw = input.split_to(length).freeze();
            let head = (self.parse(raw.clone(), std::mem::take(spare)))
                .or_else(|| self.parse(without_odd_lines(&raw)?, HeaderMap::new()))
                .ok_or(Reason::BadResponse)?;
            match head.response.status() {
                StatusCode::SWITCHING_PROTOCOLS if !self.asked_for(head.response.headers()) => {
                    return Err(Reason::BadResponse);
                }
                StatusCode::SWITCHING_PROTOCOLS => return Ok(Some(head)),
                status if !status.is_informational() => return Ok(Some(head)),
                _ => {
                    self.on_interim
                        .into_iter()
                        .for_each(|pass_on| pass_on(head.response.clone(), self.interim));
                    self.interim += 1;
                }
            }
        }
    }

    fn asked_for(&self, headers: &HeaderMap) -> bool {
        let mut offers =
            self.upgrade.into_iter().flat_map(|offers| offers.as_bytes().split(|byte| *byte == b','));
        offers.any(|offer| has_token(headers, &UPGRADE, offer.trim_ascii()))
    }

    fn parse(&self, raw: Bytes, mut headers: HeaderMap) -> Option<ResponseHead> {
        let mut fields = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut parsed = httparse::Response::new(&mut []);
        let outcome = httparse::ParserConfig::default()
            .allow_multiple_spaces_in_response_status_delimiters(true)
            .parse_response_with_uninit_headers(&mut parsed, &raw, &mut fields);
        if outcome != Ok(httparse::Status::Complete(raw.len())) {
            return None;
        }
        let status = StatusCode::from_u16(parsed.code?).ok()?;
        let is_http_11 = parsed.version == Some(1);

        let (mut length, mut chunked, mut closes, mut persists) = (None, false, false, is_http_11);
        let mut named = Vec::new();
        for field in &*parsed.headers {
            let name = HeaderName::from_bytes(field.name.as_bytes()).ok()?;
            match name.as_str() {
                "content-length" => match length.replace(parse_length(field.value)?) {
                    None => {}
                    first if first == length => continue,
                    Some(_) => return None,
                },
                "transfer-encoding"
                    if chunked || !is_http_11 || !field.value.eq_ignore_ascii_case(b"chunked") =>
                {
                    return None;
                }
                "transfer-encoding" => {
                    chunked = true;
                    continue;
                }
                "connection" => {
                    for token in field.value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii) {
                        if token.eq_ignore_ascii_case(b"keep-alive") {
                            persists = true;
                        } else if token.eq_ignore_ascii_case(b"close") {
                            closes = true;
                        } else {
                            named.extend(
                                HeaderName::from_bytes(token).ok().filter(|name| !is_reserved_header(name)),
                            );
                        }
                    }
                    continue;
                }
                "upgrade" if status == StatusCode::SWITCHING_PROTOCOLS => {}
                "trailer" => {}
                _ if is_reserved_header(&name) => continue,
                _ => {}
            }
            headers.append(name, HeaderValue::from_maybe_shared(raw.slice_ref(field.value)).ok()?);
        }
        for name in named {
            headers.remove(name);
        }

        let is_empty = status.is_informational() || status == StatusCode::NO_CONTENT;
        if length.is_some() && (chunked || is_empty) {
            headers.remove(CONTENT_LENGTH);
            // The backend may disagree with us about where this response ends.
            closes |= length != Some(0) || chunked;
        }
        let decoder = match length {
            _ if is_empty || status == StatusCode::NOT_MODIFIED || self.method == Method::HEAD => {
                Decoder::Length(0)
            }
            _ if chunked => Decoder::ChunkSize,
            Some(length) => Decoder::Length(length),
            None => Decoder::UntilClose,
        };
        let keep_alive = persists && !closes && decoder != Decoder::UntilClose;

        let mut response = Response::new(());
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        if let Some(phrase) =
            parsed.reason.filter(|phrase| !phrase.is_empty() && Some(*phrase) != status.canonical_reason())
        {
            response.extensions_mut().insert(ReasonPhrase::try_from(phrase.as_bytes()).ok()?);
        }
        Some(ResponseHead { response, raw, decoder, keep_alive })
    }
}

/// The head with its folded lines joined, and without the lines that are no header. `None` if such a line may have
/// been meant to frame the message.
#[cold]
fn without_odd_lines(head: &[u8]) -> Option<Bytes> {
    let mut lines = Vec::<(Vec<u8>, bool)>::new();
    for line in head.split(|byte| *byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line)) {
        match (line, &mut lines[..]) {
            ([], _) => {}
            ([b' ' | b'\t', ..], [_, .., (last, is_folded)]) => {
                last.push(b' ');
                last.extend_from_slice(line.trim_ascii());
                *is_folded = true;
            }
            _ => lines.push((line.to_vec(), false)),
        }
    }
    let mut kept = [&lines.first()?.0[..], b"\r\n"].concat();
    for (line, is_folded) in &lines[1..] {
        let is_header = memchr::memchr(b':', line).is_some_and(|colon| {
            HeaderName::from_bytes(&line[..colon]).is_ok()
                && HeaderValue::from_bytes(&line[colon + 1..]).is_ok()
        });
        let lower = line.to_ascii_lowercase();
        let names = ["content-length", "transfer-encoding", "connection", "content-encoding"];
        if (*is_folded || !is_header)
            && names.iter().any(|name| memchr::memmem::find(&lower, name.as_bytes()).is_some())
        {
            return None;
        }
        if is_header {
            kept.extend(line.iter().chain(b"\r\n"));
        }
    }
    kept.extend(b"\r\n");
    Some(kept.into())
}

/// Digits only: `u64::from_str` would take a sign.
fn parse_length(digits: &[u8]) -> Option<u64> {
    let add =
        |total: u64, digit: &u8| total.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into());
    digits.iter().try_fold(0, add).filter(|length| !digits.is_empty() && i64::try_from(*length).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<(Decoder, bool), Reason> {
        let (mut reader, mut input) = (HeadReader::new(&Method::GET, None), BytesMut::new());
        for byte in text.replace('|', "\r\n").bytes() {
            input.extend_from_slice(&[byte]);
            if let Some(head) = reader.read(&mut input, &mut HeaderMap::new())? {
                return Ok((head.decoder, head.keep_alive));
            }
        }
        panic!("{text} is incomplete");
    }

    #[test]
    fn the_head_decides_the_framing_and_whether_to_reuse() {
        for (text, decoder, keep_alive) in [
            ("HTTP/1.1 200 OK|Content-Length: 5|content-length: 5||", Decoder::Length(5), true),
            ("HTTP/1.1 103 Hints||HTTP/1.1 200|Transfer-Encoding: Chunked||", Decoder::ChunkSize, true),
            ("HTTP/1.1 200 OK|Transfer-Encoding: chunked|Content-Length: 5||", Decoder::ChunkSize, false),
            ("HTTP/1.1 200 OK|Connection: x, close|Content-Length: 0||", Decoder::Length(0), false),
            ("HTTP/1.1 304 Not Modified|Content-Length: 5||", Decoder::Length(0), true),
            ("HTTP/1.1 200 OK|no-cache|X[0]: 1|A: b| c|Content-Length: 1||", Decoder::Length(1), true),
            ("HTTP/1.0 200 OK|Content-Length: 1||", Decoder::Length(1), false),
            ("HTTP/1.1 200 OK\nA: b\n\n", Decoder::UntilClose, false),
        ] {
            assert_eq!(read(text), Ok((decoder, keep_alive)), "{text}");
        }
    }

    #[test]
    fn doubtful_responses_are_refused() {
        for text in [
            "SSH-2.0",
            "HTTP/1.1 200 OK|Content-Length: 1|Content-Length: 2||",
            "HTTP/1.1 200 OK|Content-Length: +1||",
            "HTTP/1.1 200 OK|Content-Length : 1||",
            "HTTP/1.1 200 OK| Content-Length: 1||",
            "HTTP/1.1 200 OK|A: b| Content-Length: 1||",
            "HTTP/1.1 200 OK|A: b\rContent-Length: 1||",
            "HTTP/1.1 200 OK|Transfer-Encoding:| chunked||",
            "HTTP/1.1 200 OK|Transfer-Encoding: gzip, chunked||",
            "HTTP/1.0 200 OK|Transfer-Encoding: chunked||",
            "HTTP/1.1 101 Switching|Upgrade: websocket||",
        ] {
            assert_eq!(read(text), Err(Reason::BadResponse), "{text}");
        }
    }
}
