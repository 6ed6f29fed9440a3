//! Bytes to text: UTF-8, or the UTF-16 with a byte-order mark that PowerShell writes.

use std::borrow::Cow;

use encoding_rs::UTF_8;

use super::ParseError;

const FIX: &str = "save the file as UTF-8";

pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, ParseError> {
    if let [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] = bytes {
        return Err(ParseError::new(1, "the file is compressed", "unpack it"));
    }
    let (mut text, encoding, is_malformed) = UTF_8.decode(bytes);
    // The YAML parser would take it for the end of the file.
    if let Some(position) = text.find('\0') {
        let cause = "this line has a NUL byte, so the file is UTF-16 without a byte-order mark, UTF-32, or \
                     only partly written";
        return Err(ParseError::new(line_after(&text.as_bytes()[..position]), cause, FIX));
    }
    if is_malformed {
        let valid = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let cause = format!("this line is not valid {}", encoding.name());
        return Err(ParseError::new(line_after(valid.as_bytes()), cause, FIX));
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
