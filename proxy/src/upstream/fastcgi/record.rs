//! FastCGI's records, for a connection that carries one request.

use bytes::{Buf, BufMut, BytesMut};
use postern_core::spec::Reason;

pub const PARAMS: u8 = 4;
pub const STDIN: u8 = 5;

const VERSION: u8 = 1;
const BEGIN_REQUEST: u8 = 1;
const END_REQUEST: u8 = 3;
const STDOUT: u8 = 6;
const STDERR: u8 = 7;
const REQUEST_ID: u16 = 1;
const HEADER_BYTES: usize = 8;
const MAX_CONTENT_BYTES: usize = u16::MAX as usize;

/// For the responder's role. The application closes the connection when it has answered.
pub fn push_begin(out: &mut BytesMut) {
    push(BEGIN_REQUEST, &[0, 1, 0, 0, 0, 0, 0, 0], out);
}

/// Empty content ends the stream.
pub fn push(kind: u8, content: &[u8], out: &mut BytesMut) {
    for piece in content.chunks(MAX_CONTENT_BYTES).chain(content.is_empty().then_some(content)) {
        out.put_slice(&[VERSION, kind]);
        out.put_u16(REQUEST_ID);
        out.put_u16(piece.len() as u16);
        out.put_slice(&[0, 0]);
        out.put_slice(piece);
    }
}

/// Each has a record of its own, since PHP cannot read one that is split between two.
pub fn push_param(name: &[u8], value: &[u8], out: &mut BytesMut) -> Result<(), Reason> {
    let mut pair = Vec::new();
    for length in [name.len(), value.len()] {
        match u8::try_from(length) {
            Ok(short @ ..0x80) => pair.put_u8(short),
            _ => pair.put_u32(length as u32 | 1 << 31),
        }
    }
    pair.extend([name, value].concat());
    (pair.len() <= MAX_CONTENT_BYTES).then(|| push(PARAMS, &pair, out)).ok_or(Reason::HeadTooLarge)
}

/// Moves the output in each whole record from `input` to `output`. True once the application has ended the request.
pub fn decode(input: &mut BytesMut, output: &mut BytesMut) -> Result<bool, Reason> {
    while let [version, kind, id_high, id_low, high, low, padding, _, ref rest @ ..] = input[..] {
        if (version, u16::from_be_bytes([id_high, id_low])) != (VERSION, REQUEST_ID) {
            return Err(Reason::BadResponse);
        }
        let (length, padding) = (usize::from(u16::from_be_bytes([high, low])), usize::from(padding));
        if rest.len() < length + padding {
            break;
        }
        match kind {
            STDOUT => output.extend_from_slice(&rest[..length]),
            STDERR => tracing::debug!("a FastCGI backend reports: {}", rest[..length].escape_ascii()),
            END_REQUEST => return Ok(true),
            _ => return Err(Reason::BadResponse),
        }
        input.advance(HEADER_BYTES + length + padding);
    }
    Ok(false)
}
