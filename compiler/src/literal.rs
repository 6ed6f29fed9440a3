//! Declared paths as the bytes that a normalised request path is compared with.

/// Decodes valid escapes, and refuses what no normalised path can hold. The error completes a sentence about
/// the path.
pub(crate) fn parse(declared: &str) -> Result<Vec<u8>, &'static str> {
    let path = decode(declared);
    if !path.starts_with(b"/") {
        Err("does not start with `/`")
    } else if declared.contains(char::is_control) || path.contains(&0) {
        Err("has a control character")
    } else if path.windows(2).any(|pair| pair == b"//") {
        Err("has `//`")
    } else if segments(&path).any(|segment| segment == b"." || segment == b"..") {
        Err("has a `.` or `..` segment")
    } else {
        Ok(path)
    }
}

/// A path to put in a request's target, if `written` is fit for that. Gateway API reads the empty one as `/`.
pub(crate) fn replacement(written: &str) -> Option<&str> {
    let path = if written.is_empty() { "/" } else { written };
    let is_path_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~!$&'()*+,;=:@%".contains(&byte);
    let escapes_are_valid = path.split('%').skip(1).all(|rest| escaped_byte(rest.as_bytes()).is_some());
    (path.bytes().all(is_path_byte) && escapes_are_valid && parse(path).is_ok()).then_some(path)
}

/// The normal form of any declared path, without a final slash.
pub(crate) fn normalise(declared: &str) -> Vec<u8> {
    let path = decode(declared.trim_matches(|character: char| character.is_control() || character == ' '));
    let mut kept = Vec::new();
    for segment in segments(&path) {
        match segment {
            b"" | b"." => {}
            b".." => kept.truncate(kept.len().saturating_sub(2)),
            segment => kept.extend([&b"/"[..], segment]),
        }
    }
    kept.concat()
}

/// The byte that the two digits after a `%` stand for.
pub(crate) fn escaped_byte(after_percent: &[u8]) -> Option<u8> {
    let digit = |position: usize| char::from(*after_percent.get(position)?).to_digit(16);
    u8::try_from(digit(0)? * 16 + digit(1)?).ok()
}

fn decode(declared: &str) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(declared.len());
    let mut rest = declared.as_bytes();
    while let [first, tail @ ..] = rest {
        let escaped = (*first == b'%').then(|| escaped_byte(tail)).flatten();
        decoded.push(escaped.unwrap_or(*first));
        rest = if escaped.is_some() { &tail[2..] } else { tail };
    }
    decoded
}

fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.split(|byte| *byte == b'/')
}
