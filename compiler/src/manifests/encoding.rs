//! Bytes to text: UTF-8, or the UTF-16 that PowerShell writes, with or without a byte-order mark.

use super::ParseError;

const FIX: &str = "save the file as UTF-8";

pub(super) fn decode(bytes: Vec<u8>) -> Result<String, ParseError> {
    let mut text = match bytes[..] {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            return Err(ParseError::new(1, "the file is UTF-32", FIX));
        }
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] => {
            return Err(ParseError::new(1, "the file is compressed", "unpack it"));
        }
        [0xff, 0xfe, ..] | [1..=127, 0, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=127, ..] => utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            ParseError::new(line_after(valid), "this line is not valid UTF-8", FIX)
        })?,
    };
    // The YAML parser would take it for the end of the file.
    if let Some(position) = text.find('\0') {
        let cause = "this line has a NUL byte, as a half-written file or one of mixed encodings does";
        return Err(ParseError::new(line_after(&text.as_bytes()[..position]), cause, FIX));
    }
    // Files joined by `cat` have a mark at the start of each.
    if text.contains("\n\u{feff}") {
        text = text.replace("\n\u{feff}", "\n");
    }
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

/// The number of the line that follows on from `start`.
pub(super) fn line_after(start: &[u8]) -> usize {
    1 + start.iter().filter(|byte| **byte == b'\n').count()
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, ParseError> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    let broken =
        |text: &str| ParseError::new(line_after(text.as_bytes()), "this line is not valid UTF-16", FIX);
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| broken(&text))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(broken(&text)) }
}
