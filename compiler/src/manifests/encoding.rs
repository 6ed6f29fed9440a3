//! Bytes to text: UTF-8, or the UTF-16 that PowerShell writes, with or without a byte-order mark.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::ParseError;

const FIX: &str = "save the file as UTF-8";

/// The encoding of a file that starts with these bytes, by YAML's rule. `None` is UTF-32, which is not read.
pub fn encoding_of(start: &[u8]) -> Option<&'static Encoding> {
    match start {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => None,
        [0xff, 0xfe, ..] | [1..=127, 0, ..] => Some(UTF_16LE),
        [0xfe, 0xff, ..] | [0, 1..=127, ..] => Some(UTF_16BE),
        _ => Some(UTF_8),
    }
}

pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, ParseError> {
    if let [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] = bytes {
        return Err(ParseError::new(1, "the file is compressed", "unpack it"));
    }
    let encoding = encoding_of(bytes).ok_or_else(|| ParseError::new(1, "the file is UTF-32", FIX))?;
    let (mut text, is_malformed) = encoding.decode_with_bom_removal(bytes);
    if is_malformed {
        let valid = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let cause = format!("this line is not valid {}", encoding.name());
        return Err(ParseError::new(line_after(valid.as_bytes()), cause, FIX));
    }
    // The YAML parser would take it for the end of the file.
    if let Some(position) = text.find('\0') {
        let cause = "this line has a NUL byte, as a half-written file or one of mixed encodings does";
        return Err(ParseError::new(line_after(&text.as_bytes()[..position]), cause, FIX));
    }
    // Files joined by `cat` have a mark at the start of each.
    if text.starts_with('\u{feff}') || text.contains("\n\u{feff}") {
        text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n").into();
    }
    Ok(text)
}

/// The number of the line that follows on from `start`.
pub(super) fn line_after(start: &[u8]) -> usize {
    1 + start.iter().filter(|byte| **byte == b'\n').count()
}
