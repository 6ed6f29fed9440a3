//! Keeps a copy of an HTTP/1 head as it arrived, for two things that hyper does not give back.
//!
//! One is the case of header names. The other is a target with bytes that nginx accepts and `http::Uri`
//! does not, such as `?filter={"a":1}`: hyper is shown stand-ins for those, and the request then gets the
//! original. The capture never changes a length or a delimiter, so it has no say in framing.

use bytes::{Bytes, BytesMut};
use postern_core::request::is_unusual_in_target;

use crate::net::header_case::head_length;

const STAND_IN: u8 = b'_';
/// A longer read is mostly a body, which costs more to copy than the end of the head does to find.
const LONG_READ_BYTES: usize = 4096;

#[derive(Default)]
pub struct RawHeadCapture {
    copy: BytesMut,
    /// Taken from `copy` when it is first asked for.
    head: Option<Bytes>,
    stage: Stage,
    /// Where the target is in `copy`.
    target: std::ops::Range<usize>,
    masked: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Method,
    Target,
    Rest,
}

impl RawHeadCapture {
    /// Takes the next bytes that arrive between requests.
    pub fn observe(&mut self, bytes: &mut [u8]) {
        let offset = self.copy.len();
        let head = if bytes.len() > LONG_READ_BYTES { head_length(bytes, 0) } else { None };
        self.copy.extend_from_slice(&bytes[..head.unwrap_or(bytes.len())]);
        for (at, byte) in (offset..).zip(bytes) {
            match (self.stage, *byte) {
                (Stage::Rest, _) => break,
                (Stage::Method, b' ') => (self.stage, self.target) = (Stage::Target, at + 1..at + 1),
                (Stage::Method, b'A'..=b'Z' | b'-' | b'_') => {}
                (Stage::Method, _) | (Stage::Target, ..=b' ' | b'#') => self.stage = Stage::Rest,
                (Stage::Target, first) if self.target.is_empty() && first != b'/' => self.stage = Stage::Rest,
                (Stage::Target, original) => {
                    self.target.end = at + 1;
                    if is_unusual_in_target(original) {
                        (*byte, self.masked) = (STAND_IN, true);
                    }
                }
            }
        }
    }

    /// The client's own target, if `parsed` is what hyper made of our stand-ins.
    pub fn original_target(&self, parsed: &[u8]) -> Option<Bytes> {
        let original = self.copy.get(self.target.clone()).filter(|_| self.masked)?;
        let shown = original.iter().map(|byte| if is_unusual_in_target(*byte) { &STAND_IN } else { byte });
        shown.eq(parsed).then(|| Bytes::copy_from_slice(original))
    }

    /// Empty unless a whole head was seen. Ask for [`Self::original_target`] first.
    pub fn head(&mut self) -> &Bytes {
        self.head.get_or_insert_with(|| self.copy.split_to(head_length(&self.copy, 0).unwrap_or(0)).freeze())
    }

    pub fn clear(&mut self) {
        self.head = None;
        self.copy.clear();
        (self.stage, self.masked) = (Stage::Method, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_target_is_masked_however_it_is_split() {
        for step in 1..40 {
            let (mut capture, mut wire) =
                (RawHeadCapture::default(), b"GET /<a>?q=\"\xff\" HTTP/1.1\r\nA: \"b\"\r\n\r\n<".to_vec());
            wire.chunks_mut(step).for_each(|piece| capture.observe(piece));
            assert_eq!(wire, b"GET /_a_?q=___ HTTP/1.1\r\nA: \"b\"\r\n\r\n<");
            assert_eq!(capture.original_target(b"/_a_?q=___").unwrap(), &b"/<a>?q=\"\xff\""[..]);
            assert_eq!(capture.original_target(b"/other"), None);
        }
    }
}
