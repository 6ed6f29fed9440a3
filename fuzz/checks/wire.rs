//! Readers of bytes from a socket. None may depend on where the bytes were split.

use bytes::BytesMut;
use http::{HeaderMap, Method};
use postern_core::request::is_unusual_in_target;
use postern_core::spec::is_reserved_header;
use proxy::parsers::{Decoded, Decoder, HeadReader, RawHeadCapture, parse_proxy_header};

const STEPS: [usize; 2] = [1, 7];

/// A header is found at the same length however much has arrived, and no start of it is refused.
pub fn proxy_header(input: &[u8]) -> bool {
    let parse = |bytes| {
        parse_proxy_header(bytes).ok().map(|found| found.map(|(header, length)| (header.source, length)))
    };
    let Some(Some((source, length))) = parse(input) else { return false };
    assert!(input.starts_with(b"PROXY ") || input.starts_with(b"\r\n\r\n\0\r\nQUIT\n"));
    assert_eq!(parse(&input[..length]), Some(Some((source, length))));
    for cut in 1..length {
        assert_eq!(parse(&input[..cut]), Some(None), "the first {cut} bytes");
    }
    true
}

/// The tap changes only unusual bytes, only in the target, and can give the original back.
pub fn tap(input: &[u8]) -> bool {
    let observe = |step: usize| {
        let (mut tap, mut shown) = (RawHeadCapture::default(), input.to_vec());
        shown.chunks_mut(step).for_each(|piece| tap.observe(piece));
        (tap, shown)
    };
    let (mut tap, shown) = observe(usize::MAX);
    assert!(STEPS.iter().all(|step| observe(*step).1 == shown));

    let start = input.iter().position(|byte| *byte == b' ').map_or(input.len(), |space| space + 1);
    let length = input[start..].iter().take_while(|byte| **byte > b' ' && **byte != b'#').count();
    let target = start..start + length;
    for at in (0..input.len()).filter(|at| input[*at] != shown[*at]) {
        assert!(target.contains(&at) && is_unusual_in_target(input[at]) && shown[at] == b'_');
    }
    let original = tap.original_target(&shown[target.clone()]);
    assert_eq!(original.as_deref(), (shown != input).then_some(&input[target]));
    assert!(input.starts_with(tap.head()));
    original.is_some()
}

/// The client is told of one framing, the one that we use, and of nothing about the backend's connection.
pub fn response(input: &[u8]) -> bool {
    let read = |step: usize| {
        let (mut reader, mut buffer) = (HeadReader::new(&Method::GET, None), BytesMut::new());
        let mut pieces = input.chunks(step);
        loop {
            buffer.extend_from_slice(pieces.next()?);
            if let Some(head) = reader.read(&mut buffer, &mut HeaderMap::new()).ok()? {
                let (parts, rest) = (head.response.into_parts().0, buffer.len() + pieces.flatten().count());
                return Some((parts.status, parts.headers, head.decoder, head.keep_alive, rest));
            }
        }
    };
    let whole = read(usize::MAX);
    STEPS.iter().for_each(|step| assert_eq!(read(*step), whole));
    let Some((status, headers, decoder, keep_alive, rest)) = whole else { return false };

    let head = &input[..input.len() - rest];
    assert!(head.ends_with(b"\n\n") || head.ends_with(b"\n\r\n"));
    assert!(!status.is_informational());
    for name in ["transfer-encoding", "connection", "keep-alive", "upgrade"] {
        assert!(!headers.contains_key(name), "{name}");
    }
    let lengths = headers.get_all("content-length").iter();
    let lengths: Vec<_> = lengths.map(|value| value.to_str().ok()?.parse::<u64>().ok()).collect();
    match (status.as_u16(), decoder) {
        (204 | 304, _) => assert_eq!(decoder, Decoder::Length(0)),
        (_, Decoder::Length(length)) => assert_eq!(lengths, [Some(length)]),
        _ => assert_eq!(lengths, []),
    }
    assert!(!(keep_alive && decoder == Decoder::UntilClose));
    true
}

/// A chunked body ends at one place, never sooner, and holds what a plain reference finds.
pub fn chunks(input: &[u8]) -> bool {
    let whole = decode(input, usize::MAX);
    STEPS.iter().for_each(|step| assert_eq!(decode(input, *step), whole));
    let Some((body, trailers, length)) = whole else { return false };
    assert_eq!(decode(&input[..length - 1], usize::MAX), None);
    assert!(trailers.iter().all(|trailers| !trailers.keys().any(is_reserved_header)));
    assert_eq!(Some(body), reference(input));
    true
}

/// The body, the trailers and the bytes used, or `None` if it is broken or cut short.
fn decode(input: &[u8], step: usize) -> Option<(Vec<u8>, Option<Box<HeaderMap>>, usize)> {
    let (mut decoder, mut buffer, mut body) = (Decoder::ChunkSize, BytesMut::new(), Vec::new());
    let mut pieces = input.chunks(step);
    loop {
        match decoder.decode(&mut buffer).ok()? {
            Decoded::Data(data) => body.extend_from_slice(&data),
            Decoded::End(trailers) => {
                return Some((body, trailers, input.len() - buffer.len() - pieces.flatten().count()));
            }
            Decoded::NeedMore => match pieces.next() {
                Some(piece) => buffer.extend_from_slice(piece),
                None => decoder.end_of_stream().ok()?,
            },
        }
    }
}

/// A size line ends at its first line feed, which must follow a carriage return.
fn reference(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        let (line, after) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')? + 1);
        let digits = line.strip_suffix(b"\r\n")?.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
        let size = usize::from_str_radix(str::from_utf8(&line[..digits]).ok()?, 16).ok()?;
        if size == 0 {
            return Some(body);
        }
        let (data, after) = after.split_at_checked(size)?;
        body.extend_from_slice(data);
        rest = after.strip_prefix(b"\r\n")?;
    }
}

/// Records give the same output however they are split, and a CGI head cannot choose a transfer coding.
pub fn fastcgi(input: &[u8]) -> bool {
    let read = |size: usize| {
        let (mut unread, mut output) = (BytesMut::new(), BytesMut::new());
        let mut outcomes = input.chunks(size).map(|piece| {
            unread.extend_from_slice(piece);
            proxy::parsers::decode_fastcgi(&mut unread, &mut output)
        });
        (outcomes.find(|outcome| *outcome != Ok(false)), output)
    };
    let (outcome, output) = read(usize::MAX);
    assert_eq!((outcome, output.clone()), read(1));
    let head = proxy::parsers::cgi_head_as_http(&output).to_ascii_lowercase();
    assert!(
        head.starts_with(b"http/1.0 ")
            && super::lines(&head).all(|line| !line.starts_with(b"transfer-encoding:"))
    );
    outcome == Some(Ok(true))
}
