//! The normal form of a path, and the other ways in which a backend might read it.

use std::ops::Range;

use crate::spec::Reason;

/// A path decoded once, with slashes merged and dot segments resolved. It starts with `/`.
#[derive(Debug)]
pub struct NormalPath {
    bytes: Vec<u8>,
    /// For each byte, where it starts in the path as sent.
    sources: Vec<u32>,
    had_dot_segments: bool,
}

impl NormalPath {
    /// `raw` starts with `/`. `None` means that it is already normal.
    pub fn of(raw: &[u8]) -> Result<Option<Self>, Reason> {
        if !raw.contains(&b'%') && !has_slash_or_dot_after_slash(raw) {
            return Ok(None);
        }
        let mut path = Self {
            bytes: Vec::with_capacity(raw.len()),
            sources: Vec::with_capacity(raw.len()),
            had_dot_segments: false,
        };
        let mut at = 0;
        while at < raw.len() {
            let byte = if raw[at] == b'%' { escape_at(raw, at).ok_or(Reason::BadPath)? } else { raw[at] };
            if byte == 0 {
                return Err(Reason::BadPath);
            }
            if byte == b'/' {
                path.end_segment()?;
            }
            if byte != b'/' || path.bytes.last() != Some(&b'/') {
                path.bytes.push(byte);
                path.sources.push(u32::try_from(at).map_err(|_| Reason::BadPath)?);
            }
            at += width_at(raw, at);
        }
        path.end_segment()?;
        Ok(Some(path))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Appends `part` of this path as it stands in `raw`, the path that this one came from.
    pub fn push_as_sent(&self, raw: &[u8], part: Range<usize>, out: &mut Vec<u8>) {
        let span = |index: usize| {
            let at = self.sources[index] as usize;
            at..at + width_at(raw, at)
        };
        if self.had_dot_segments {
            // A backend that resolved them differently could climb out of a rewritten prefix.
            part.for_each(|index| out.extend_from_slice(&raw[span(index)]));
        } else if !part.is_empty() {
            // Merged slashes come back: to RabbitMQ, `/%2F/` is a name between two slashes.
            let start = part.start.checked_sub(1).map_or(0, |before| span(before).end);
            let end = if part.end == self.bytes.len() { raw.len() } else { span(part.end).start };
            out.extend_from_slice(&raw[start..end]);
        }
    }

    fn end_segment(&mut self) -> Result<(), Reason> {
        let keep = if self.bytes.ends_with(b"/.") {
            self.bytes.len() - 1
        } else if let Some(parent) = self.bytes.strip_suffix(b"/..") {
            memchr::memrchr(b'/', parent).ok_or(Reason::BadPath)? + 1
        } else {
            return Ok(());
        };
        self.bytes.truncate(keep);
        self.sources.truncate(keep);
        self.had_dot_segments = true;
        Ok(())
    }
}

/// The paths that other software may take `raw` for: as sent, without `;parameters`, with `\` as `/`, and with
/// dot segments resolved before or without decoding. Empty for an ordinary path.
pub fn other_readings(raw: &[u8]) -> Vec<Vec<u8>> {
    let mut readings = Vec::new();
    if memchr::memchr3(b'%', b';', b'\\', raw).is_none() && !has_slash_or_dot_after_slash(raw) {
        return readings;
    }
    let mut add = |reading: Vec<u8>| {
        if !readings.contains(&reading) {
            readings.push(reading);
        }
    };
    for spelled in [raw.to_vec(), without_parameters(raw)] {
        for spelled in [with_slashes(&spelled), spelled] {
            let decoded = decode(&spelled, |_| true);
            add(resolve(&with_slashes(&decoded)));
            add(resolve(&without_parameters(&decoded)));
            add(resolve(&decoded));
            add(decode(&resolve(&spelled), |_| true));
            add(resolve(&decode(&spelled, |byte| byte != b'/')));
            add(decoded);
            add(spelled);
        }
    }
    readings
}

/// Whether any common reading of `raw` has a `.` or `..` segment.
pub fn has_dot_segment(raw: &[u8]) -> bool {
    without_parameters(&with_slashes(&decode(raw, |_| true)))
        .split(|byte| *byte == b'/')
        .any(|segment| matches!(segment, b"." | b".."))
}

fn has_slash_or_dot_after_slash(raw: &[u8]) -> bool {
    raw.windows(2).any(|pair| matches!(pair, b"//" | b"/."))
}

fn width_at(raw: &[u8], at: usize) -> usize {
    if raw[at] == b'%' { 3 } else { 1 }
}

fn escape_at(raw: &[u8], at: usize) -> Option<u8> {
    let digit = |offset: usize| char::from(*raw.get(at + offset)?).to_digit(16);
    u8::try_from(digit(1)? * 16 + digit(2)?).ok()
}

/// Decodes the escapes whose value is `wanted`, and leaves the rest.
fn decode(raw: &[u8], wanted: fn(u8) -> bool) -> Vec<u8> {
    let (mut out, mut at) = (Vec::with_capacity(raw.len()), 0);
    while let Some(&byte) = raw.get(at) {
        let decoded = if byte == b'%' { escape_at(raw, at).filter(|byte| wanted(*byte)) } else { None };
        out.push(decoded.unwrap_or(byte));
        at += if decoded.is_some() { 3 } else { 1 };
    }
    out
}

fn without_parameters(path: &[u8]) -> Vec<u8> {
    let segments = path.split(|byte| *byte == b'/');
    let bare: Vec<&[u8]> =
        segments.map(|part| &part[..memchr::memchr(b';', part).unwrap_or(part.len())]).collect();
    bare.join(&b'/')
}

fn with_slashes(path: &[u8]) -> Vec<u8> {
    path.iter().map(|byte| if *byte == b'\\' { b'/' } else { *byte }).collect()
}

/// Merges slashes and resolves dot segments. A climb stops at the root, as it does in lenient servers.
fn resolve(path: &[u8]) -> Vec<u8> {
    let mut out = vec![b'/'];
    let mut segments = path.split(|byte| *byte == b'/').peekable();
    while let Some(segment) = segments.next() {
        match segment {
            b"" | b"." => {}
            b".." => out.truncate(memchr::memrchr(b'/', &out[..out.len() - 1]).unwrap_or(0) + 1),
            name => {
                out.extend_from_slice(name);
                out.extend(segments.peek().map(|_| b'/'));
            }
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn normal(raw: &str) -> Result<String, Reason> {
        let path = NormalPath::of(raw.as_bytes())?;
        Ok(path.map_or(raw.to_owned(), |path| String::from_utf8_lossy(path.as_bytes()).into_owned()))
    }

    fn tail_as_sent(raw: &str, from: usize) -> String {
        let (path, mut out) = (NormalPath::of(raw.as_bytes()).unwrap().unwrap(), Vec::new());
        path.push_as_sent(raw.as_bytes(), from..path.as_bytes().len(), &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn paths_are_decoded_once_merged_and_resolved() {
        for (raw, expected) in [
            ("/a/b", "/a/b"),
            ("//a///b//", "/a/b/"),
            ("/%61%2Fb", "/a/b"),
            ("/%2561", "/%61"),
            ("/a/./b/../c", "/a/c"),
            ("/a/%2e%2E/b", "/b"),
            ("/a/b/..", "/a/"),
            ("/a/.", "/a/"),
            ("/.well-known/..a/...", "/.well-known/..a/..."),
        ] {
            assert_eq!(normal(raw).as_deref(), Ok(expected), "{raw}");
        }
    }

    #[test]
    fn bad_escapes_nul_and_climbs_are_refused() {
        for raw in ["/%", "/%4", "/%zz", "/%+1", "/a%00", "/..", "/a/../..", "/%2e%2e/a"] {
            assert_eq!(normal(raw), Err(Reason::BadPath), "{raw}");
        }
    }

    #[test]
    fn a_part_keeps_the_clients_encoding_but_not_its_dot_segments() {
        assert_eq!(tail_as_sent("/%73vc/q/%2F/a%24b", 5), "q/%2F/a%24b");
        assert_eq!(tail_as_sent("/svc/%2F/", 4), "/%2F/");
        assert_eq!(tail_as_sent("/svc/a%2Fb%2Fc/../../d", 4), "/a%2Fd");
    }

    #[test]
    fn other_readings_include_what_common_servers_do() {
        for (raw, reading) in [
            ("/admin/../x", "/admin/../x"),
            ("/public/..;/admin", "/admin"),
            ("/admin;x=1/users", "/admin/users"),
            ("/x\\..\\admin", "/admin"),
            ("/x%5C..%5Cadmin", "/admin"),
            ("/%61dmin/..%2Fx", "/admin/../x"),
            ("/a%2Fb/../admin", "/admin"),
            ("/a%2Fb/%2e%2e/admin", "/admin"),
        ] {
            assert!(other_readings(raw.as_bytes()).contains(&reading.as_bytes().to_vec()), "{raw}");
        }
        assert!(other_readings(b"/an/ordinary.path").is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 4000, ..Default::default() })]

        #[test]
        fn the_normal_form_agrees_with_a_plain_reference(raw in "/(/|\\.|a|%2[eF5]|%61|;){0,10}") {
            if let Ok(path) = normal(&raw) {
                prop_assert_eq!(path.as_bytes(), resolve(&decode(raw.as_bytes(), |_| true)));
            }
        }
    }
}
