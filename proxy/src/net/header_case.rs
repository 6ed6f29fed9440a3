//! Restores the case of HTTP/1 header names, which a `HeaderMap` folds to lower case.
//!
//! Only the case of letters changes, so a head keeps its length and its meaning.

use std::ops::Range;

use smallvec::SmallVec;

/// Names of ours that title case would get wrong.
const USUAL: [&[u8]; 4] = [b"X-Real-IP", b"X-Request-ID", b"WWW-Authenticate", b"TE"];
const BUCKETS: usize = 128;

/// The header names of one head, as it spells them: a hash table that an ordinary head fits without allocating.
pub struct Spellings<'a> {
    /// Positions in `names`, counted from 1.
    buckets: [u32; BUCKETS],
    /// Each with the position of the next in its bucket.
    names: SmallVec<[(&'a [u8], u32); 32]>,
}

impl<'a> Spellings<'a> {
    /// `head` starts with a first line.
    pub fn of(head: &'a [u8]) -> Self {
        let (mut spellings, mut from) = (Self { buckets: [0; BUCKETS], names: SmallVec::new() }, 0);
        while let Some(name) = next_name(head, from) {
            from = name.end;
            let name = &head[name];
            if spellings.find(name).is_none() {
                let next =
                    std::mem::replace(&mut spellings.buckets[bucket(name)], spellings.names.len() as u32 + 1);
                spellings.names.push((name, next));
            }
        }
        spellings
    }

    /// Gives `name` the case that it first has in the head, or else the usual one.
    pub fn apply(&self, name: &mut [u8]) {
        let usual = || USUAL.into_iter().find(|usual| is_same_name(usual, name));
        if let Some(known) = self.find(name).or_else(usual) {
            return name.copy_from_slice(known);
        }
        let mut starts_word = true;
        for byte in name {
            if starts_word {
                byte.make_ascii_uppercase();
            }
            starts_word = *byte == b'-';
        }
    }

    /// The same for each name in `head`, which starts with a first line.
    pub fn apply_to_head(&self, head: &mut [u8]) {
        let mut from = 0;
        while let Some(name) = next_name(head, from) {
            from = name.end;
            self.apply(&mut head[name]);
        }
    }

    fn find(&self, name: &[u8]) -> Option<&'a [u8]> {
        let mut position = self.buckets[bucket(name)];
        loop {
            let (known, next) = self.names[position.checked_sub(1)? as usize];
            if is_same_name(known, name) {
                return Some(known);
            }
            position = next;
        }
    }
}

/// As `eq_ignore_ascii_case`, eight bytes at a time. Names are ASCII.
#[inline]
fn is_same_name(one: &[u8], other: &[u8]) -> bool {
    const EACH: u64 = u64::from_ne_bytes([1; 8]);
    let lower = |bytes: &[u8; 8]| {
        let word = u64::from_ne_bytes(*bytes);
        let at_least = |byte: u8| word.wrapping_add(EACH * u64::from(0x80 - byte));
        word | (at_least(b'A') & !at_least(b'Z' + 1) & (EACH * 0x80)) >> 2
    };
    one.len() == other.len()
        && match one.last_chunk().zip(other.last_chunk()) {
            Some(last) => {
                let mut words = one.as_chunks().0.iter().zip(other.as_chunks().0);
                lower(last.0) == lower(last.1) && words.all(|(one, other)| lower(one) == lower(other))
            }
            None => one.eq_ignore_ascii_case(other),
        }
}

/// Names that share a long start, such as `X-Amz-Meta-1`, differ in their length or their end.
fn bucket(name: &[u8]) -> usize {
    name.iter().rev().take(3).fold(name.len(), |hash, byte| hash * 37 + usize::from(byte | 0x20)) % BUCKETS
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

/// The name on the line after the one that `from` is in.
fn next_name(head: &[u8], from: usize) -> Option<Range<usize>> {
    let start = from + memchr::memchr(b'\n', &head[from..])? + 1;
    let end = start + memchr::memchr2(b':', b'\n', &head[start..])?;
    (head[end] == b':').then_some(start..end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_model_and_nothing_else_changes() {
        let mut head =
            b"GET /a:b HTTP/1.1\r\nsoapaction: x\r\nx-real-ip: y\r\nx-new: z\r\n\r\nx-body: 1".to_vec();
        Spellings::of(b"GET / HTTP/1.1\r\nSOAPAction: X\r\nsoapACTION: Y\r\n\r\nX-NEW: 1")
            .apply_to_head(&mut head);
        assert_eq!(head, b"GET /a:b HTTP/1.1\r\nSOAPAction: x\r\nX-Real-IP: y\r\nX-New: z\r\n\r\nx-body: 1");
    }

    #[test]
    fn names_are_the_same_only_if_they_differ_in_case() {
        for (one, other) in (0..128).flat_map(|one| (0..128).map(move |other| (one, other))) {
            for at in [0, 8, 10] {
                let [mut first, mut second] = [*b"x-some-name"; 2];
                (first[at], second[at]) = (one, other);
                assert_eq!(is_same_name(&first, &second), first.eq_ignore_ascii_case(&second));
            }
        }
    }

    #[test]
    fn every_name_of_a_long_head_keeps_its_case() {
        let model =
            (0..500).fold("GET / HTTP/1.1\r\n".to_owned(), |head, at| head + &format!("x-NAME{at}: 1\r\n"));
        let mut head = model.replace("NAME", "name").into_bytes();
        Spellings::of(model.as_bytes()).apply_to_head(&mut head);
        assert_eq!(head, model.as_bytes());
    }
}
