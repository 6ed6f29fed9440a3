//! Cuts a QUIC stream at the edges of its HTTP/3 frames, before h3 sees it.
//!
//! By itself h3 holds a frame of any declared length in memory, reads ahead without a bound when frames are small, and
//! takes an empty or a truncated DATA frame for the end of a body.

use bytes::Bytes;

use super::qpack;

const DATA: u64 = 0;
const HEADERS: u64 = 1;

pub struct Frames {
    /// The most that a frame other than DATA may declare.
    limit: u64,
    /// A unidirectional stream starts with its type.
    awaits_type: bool,
    header: Vec<u8>,
    /// Of the current frame's payload.
    left: u64,
    /// What has come of a HEADERS frame's payload.
    section: Option<Vec<u8>>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a frame is too large")]
    TooLarge,
    #[error("the stream ends inside a frame")]
    Truncated,
}

impl Frames {
    pub fn new(limit: usize, is_unidirectional: bool) -> Self {
        Self {
            limit: limit as u64,
            awaits_type: is_unidirectional,
            header: Vec::new(),
            left: 0,
            section: None,
        }
    }

    /// Takes a frame's header, a part of its payload, or a whole HEADERS frame. `None` once `input` is empty.
    pub fn next(&mut self, input: &mut Bytes) -> Result<Option<Bytes>, FrameError> {
        while !input.is_empty() {
            if self.left > 0 {
                let part = input.split_to(input.len().min(self.left.try_into().unwrap_or(usize::MAX)));
                self.left -= part.len() as u64;
                let Some(section) = &mut self.section else { return Ok(Some(part)) };
                section.extend_from_slice(&part);
                match self.section.take_if(|_| self.left == 0) {
                    Some(section) => return Ok(Some(headers_frame(&section))),
                    None => continue,
                }
            }
            self.header.push(bytes::Buf::get_u8(input));
            let Some((kind, rest)) = integer(&self.header) else { continue };
            if !std::mem::take(&mut self.awaits_type) {
                let Some((length, _)) = integer(rest) else { continue };
                self.left = length;
                if kind != DATA && length > self.limit {
                    return Err(FrameError::TooLarge);
                } else if (kind == DATA && length == 0) || (kind == HEADERS && length > 0) {
                    self.section = (kind == HEADERS).then(Vec::new);
                    self.header.clear();
                    continue;
                }
            }
            return Ok(Some(std::mem::take(&mut self.header).into()));
        }
        Ok(None)
    }

    pub fn end(&self) -> Result<(), FrameError> {
        (self.left == 0 && self.header.is_empty()).then_some(()).ok_or(FrameError::Truncated)
    }
}

fn headers_frame(section: &[u8]) -> Bytes {
    // The type, and a length of eight bytes.
    const START: usize = 9;
    let mut frame = Vec::with_capacity(START + 2 * section.len());
    frame.resize(START, HEADERS as u8);
    if qpack::expand(section, &mut frame).is_none() {
        frame.splice(START.., section.iter().copied());
    }
    let length = 0b11 << 62 | (frame.len() - START) as u64;
    frame[1..START].copy_from_slice(&length.to_be_bytes());
    frame.into()
}

/// QUIC's, whose first two bits give its length. It comes with the bytes that follow it.
fn integer(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let (first, _) = bytes.split_first()?;
    let (own, rest) = bytes.split_at_checked(1 << (first >> 6))?;
    Some((own[1..].iter().fold(u64::from(first & 0x3f), |sum, byte| sum << 8 | u64::from(*byte)), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(mut frames: Frames, stream: &[u8], read: usize) -> Result<Vec<Vec<u8>>, FrameError> {
        let mut pieces = Vec::new();
        for mut input in stream.chunks(read).map(Bytes::copy_from_slice) {
            while let Some(piece) = frames.next(&mut input)? {
                pieces.push(piece.to_vec());
            }
        }
        frames.end().map(|()| pieces)
    }

    #[test]
    fn headers_and_payloads_come_apart_and_empty_data_is_left_out() {
        const HEAD: [u8; 11] = [1, 0xc0, 0, 0, 0, 0, 0, 0, 2, 9, 9];
        let stream = [1, 2, 9, 9, 0, 0, 0, 0x40, 1, 7];
        assert_eq!(pieces(Frames::new(2, false), &stream, 99).unwrap(), [&HEAD[..], &[0, 0x40, 1], &[7]]);
        assert_eq!(
            pieces(Frames::new(2, false), &stream, 1).unwrap().concat(),
            [&HEAD[..], &[0, 0x40, 1, 7]].concat()
        );
        assert_eq!(pieces(Frames::new(2, true), &[0, 4, 0], 99).unwrap(), [&[0][..], &[4, 0]]);
    }

    #[test]
    fn a_large_or_truncated_frame_is_an_error() {
        assert_eq!(pieces(Frames::new(2, false), &[1, 3], 99), Err(FrameError::TooLarge));
        assert_eq!(pieces(Frames::new(2, false), &[0, 3, 7], 99), Err(FrameError::Truncated));
        assert_eq!(pieces(Frames::new(2, false), &[0], 99), Err(FrameError::Truncated));
    }
}
