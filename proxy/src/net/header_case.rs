//! Restores the case of HTTP/1 header names, which a `HeaderMap` folds to lower case.
//!
//! Only the case of letters changes, so a head keeps its length and its meaning.

/// Names of ours that title case would get wrong.
const USUAL: [&[u8]; 4] = [b"X-Real-IP", b"X-Request-ID", b"WWW-Authenticate", b"TE"];

/// Spells each name in `head` as `model` does, or else in the usual way. Both start with a first line.
pub fn respell(head: &mut [u8], model: &[u8]) {
    let known: Vec<&[u8]> = names(model).map(|name| &model[name]).chain(USUAL).collect();
    for name in names(head).collect::<Vec<_>>() {
        let name = &mut head[name];
        match known.iter().find(|known| known.eq_ignore_ascii_case(name)) {
            Some(known) => name.copy_from_slice(known),
            None => name
                .split_mut(|byte| *byte == b'-')
                .filter_map(<[u8]>::first_mut)
                .for_each(u8::make_ascii_uppercase),
        }
    }
}

/// The length of the head that `bytes` starts with, through its blank line, looking no earlier than `from`.
pub fn head_length(bytes: &[u8], from: usize) -> Option<usize> {
    memchr::memchr_iter(b'\n', &bytes[from..]).map(|end| from + end + 1).find_map(|line| {
        match bytes[line..] {
            [b'\r', b'\n', ..] => Some(line + 2),
            [b'\n', ..] => Some(line + 1),
            _ => None,
        }
    })
}

fn names(head: &[u8]) -> impl Iterator<Item = std::ops::Range<usize>> {
    memchr::memchr_iter(b'\n', head).map_while(|end| {
        let line = &head[end + 1..];
        let length = memchr::memchr2(b':', b'\n', line).filter(|stop| line[*stop] == b':')?;
        Some(end + 1..end + 1 + length)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_model_and_nothing_else_changes() {
        let mut head =
            b"GET /a:b HTTP/1.1\r\nsoapaction: x\r\nx-real-ip: y\r\nx-new: z\r\n\r\nx-body: 1".to_vec();
        respell(&mut head, b"GET / HTTP/1.1\r\nSOAPAction: X\r\n\r\nX-NEW: 1");
        assert_eq!(head, b"GET /a:b HTTP/1.1\r\nSOAPAction: x\r\nX-Real-IP: y\r\nX-New: z\r\n\r\nx-body: 1");
    }
}
