//! Takes a response's body out of its framing.

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue};
use postern_core::spec::{Reason, is_reserved_header};

const MAX_SIZE_LINE_BYTES: usize = 4 << 10;
const MAX_TRAILER_BYTES: usize = 32 << 10;

/// What comes next on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decoder {
    Length(u64),
    UntilClose,
    ChunkSize,
    /// This many bytes, then a line end.
    Chunk(u64),
    Trailers,
}

pub enum Decoded {
    Data(Bytes),
    End(Option<Box<HeaderMap>>),
    NeedMore,
}

impl Decoder {
    pub fn remaining(&self) -> Option<u64> {
        if let Self::Length(remaining) = self { Some(*remaining) } else { None }
    }

    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Decoded, Reason> {
        loop {
            match self {
                Self::Length(0) => return Ok(Decoded::End(None)),
                _ if input.is_empty() => return Ok(Decoded::NeedMore),
                Self::UntilClose => return Ok(Decoded::Data(input.split().freeze())),
                Self::Chunk(0) => match input[..] {
                    [b'\r'] => return Ok(Decoded::NeedMore),
                    [b'\r', b'\n', ..] => {
                        input.advance(2);
                        *self = Self::ChunkSize;
                    }
                    _ => return Err(Reason::BadResponse),
                },
                Self::Length(remaining) | Self::Chunk(remaining) => {
                    let count =
                        usize::try_from(*remaining).map_or(input.len(), |count| count.min(input.len()));
                    *remaining -= count as u64;
                    return Ok(Decoded::Data(input.split_to(count).freeze()));
                }
                Self::ChunkSize => match httparse::parse_chunk_size(input) {
                    Ok(httparse::Status::Complete((line, size))) if is_size_line(&input[..line]) => {
                        input.advance(line);
                        *self = if size == 0 { Self::Trailers } else { Self::Chunk(size) };
                    }
                    Ok(httparse::Status::Partial) if input.len() < MAX_SIZE_LINE_BYTES => {
                        return Ok(Decoded::NeedMore);
                    }
                    _ => return Err(Reason::BadResponse),
                },
                Self::Trailers => return self.decode_trailers(input),
            }
        }
    }

    /// The backend closed the connection, which is a clean end only where nothing else marks one.
    pub fn end_of_stream(&mut self) -> Result<(), Reason> {
        if *self != Self::UntilClose {
            return Err(Reason::BackendClosed);
        }
        *self = Self::Length(0);
        Ok(())
    }

    fn decode_trailers(&mut self, input: &mut BytesMut) -> Result<Decoded, Reason> {
        let mut fields = [httparse::EMPTY_HEADER; 64];
        let (length, fields) = match httparse::parse_headers(input, &mut fields) {
            Ok(httparse::Status::Complete(parsed)) => parsed,
            Ok(httparse::Status::Partial) if input.len() < MAX_TRAILER_BYTES => return Ok(Decoded::NeedMore),
            _ => return Err(Reason::BadResponse),
        };
        let mut trailers = HeaderMap::new();
        for field in fields {
            let name = HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| Reason::BadResponse)?;
            if !is_reserved_header(&name) {
                trailers.append(name, HeaderValue::from_bytes(field.value).map_err(|_| Reason::BadResponse)?);
            }
        }
        input.advance(length);
        *self = Self::Length(0);
        Ok(Decoded::End((!trailers.is_empty()).then(|| Box::new(trailers))))
    }
}

/// httparse takes an empty size for zero, and lets a bare line feed stand in an extension, where the backend
/// may have meant the line to end.
fn is_size_line(line: &[u8]) -> bool {
    line[0].is_ascii_hexdigit() && memchr::memchr(b'\n', line) == Some(line.len() - 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn decode(wire: &[u8], step: usize) -> Result<(Vec<u8>, Option<Box<HeaderMap>>), Reason> {
        let (mut decoder, mut input, mut body) = (Decoder::ChunkSize, BytesMut::new(), Vec::new());
        let mut pieces = wire.chunks(step);
        loop {
            match decoder.decode(&mut input)? {
                Decoded::Data(data) => body.extend_from_slice(&data),
                Decoded::End(trailers) => return Ok((body, trailers)),
                Decoded::NeedMore => match pieces.next() {
                    Some(piece) => input.extend_from_slice(piece),
                    None => decoder.end_of_stream()?,
                },
            }
        }
    }

    #[test]
    fn broken_or_cut_chunks_never_end_cleanly() {
        for wire in [
            "1\r\nab\r\n0\r\n\r\n",
            "\r\n\r\n",
            "x\r\n",
            "1;x\nb\r\na\r\n0\r\n\r\n",
            "1\na\r\n0\r\n\r\n",
            "1\r\na\r\n",
            "1\r\na\r\n0\r\n",
        ] {
            assert!(decode(wire.as_bytes(), 1).is_err(), "{wire:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn chunks_decode_however_they_are_split(chunks in prop::collection::vec("[a0\r\n]{1,20}", 0..5), step in 1..30usize) {
            let wire: String = chunks.iter().map(|chunk| format!("{:X};x=y\r\n{chunk}\r\n", chunk.len())).collect();
            let (body, trailers) = decode(format!("{wire}0\r\nSum: 1\r\n\r\n").as_bytes(), step).unwrap();
            prop_assert_eq!(body, chunks.concat().into_bytes());
            prop_assert_eq!(&trailers.unwrap()["sum"], "1");
        }
    }
}
