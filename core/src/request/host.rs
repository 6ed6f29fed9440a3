//! The host that a request names.

use http::header::HOST;
use http::{HeaderMap, HeaderValue, Uri, Version};

use crate::spec::Reason;

/// A valid Host value. The default stands for an HTTP/1.0 request that named none.
#[derive(Clone, Debug)]
pub struct HostName {
    as_sent: HeaderValue,
    /// The length of the name, without a port or final dot.
    length: usize,
    /// Only when the name had capitals.
    lowered: Option<Box<str>>,
}

impl Default for HostName {
    fn default() -> Self {
        // HTTP/1.1 backends need some Host, and this one names no site.
        Self { as_sent: HeaderValue::from_static("_"), length: 0, lowered: None }
    }
}

impl HostName {
    pub fn parse(as_sent: HeaderValue) -> Result<Self, Reason> {
        let bytes = as_sent.as_bytes();
        if is_normal(bytes) {
            return Ok(Self { length: bytes.len(), lowered: None, as_sent });
        }
        let name_length = match bytes {
            [b'[', rest @ ..] => {
                let inside =
                    rest.iter().take_while(|byte| byte.is_ascii_hexdigit() || b":.".contains(byte)).count();
                if inside == 0 || rest.get(inside) != Some(&b']') {
                    return Err(Reason::BadHost);
                }
                inside + 2
            }
            _ => bytes.iter().take_while(|byte| is_name_byte(**byte)).count(),
        };
        let (name, port) = bytes.split_at(name_length);
        let port_is_valid = match port {
            [] => true,
            [b':', digits @ ..] => digits.len() <= 5 && digits.iter().all(u8::is_ascii_digit),
            _ => false,
        };
        let name = name.strip_suffix(b".").unwrap_or(name);
        if !port_is_valid || name.split(|byte| *byte == b'.').any(<[u8]>::is_empty) {
            return Err(Reason::BadHost);
        }
        let lowered = name
            .iter()
            .any(u8::is_ascii_uppercase)
            .then(|| String::from_utf8_lossy(name).to_ascii_lowercase().into_boxed_str());
        Ok(Self { length: name.len(), lowered, as_sent })
    }

    pub(super) fn of_request(uri: &Uri, headers: &HeaderMap, version: Version) -> Result<Self, Reason> {
        let mut values = headers.get_all(HOST).iter();
        let header = values.next();
        if values.next().is_some() || (header.is_none() && version == Version::HTTP_11) {
            return Err(Reason::BadHost);
        }
        match (uri.authority().map(|authority| authority.as_str().as_bytes()), header) {
            (Some(authority), Some(header))
                if super::is_multiplexed(version) && !authority.eq_ignore_ascii_case(header.as_bytes()) =>
            {
                Err(Reason::BadHost)
            }
            (Some(authority), _) => {
                Self::parse(HeaderValue::from_bytes(authority).map_err(|_| Reason::BadHost)?)
            }
            (None, Some(header)) => Self::parse(header.clone()),
            (None, None) if version == Version::HTTP_10 => Ok(Self::default()),
            (None, None) => Err(Reason::BadHost),
        }
    }

    pub fn as_sent(&self) -> &HeaderValue {
        &self.as_sent
    }

    /// In lower case, without a port or final dot. Empty when the request named none.
    pub fn name(&self) -> &str {
        match &self.lowered {
            Some(lowered) => lowered,
            None => str::from_utf8(&self.as_sent.as_bytes()[..self.length]).unwrap_or_default(),
        }
    }
}

/// RFC 3986's `reg-name`, less the percent sign: no client escapes a host, and backends may decode it.
/// As most are: in lower case, with no port and no empty label. It takes one pass to tell.
fn is_normal(host: &[u8]) -> bool {
    let follows = |previous: u8, byte: &u8| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'-' => Some(*byte),
        b'.' if previous != b'.' => Some(*byte),
        _ => None,
    };
    host.iter().try_fold(b'.', follows).is_some_and(|last| last != b'.')
}

fn is_name_byte(byte: u8) -> bool {
    matches!(byte, b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'&'..=b'.' | b'_' | b'~' | b'!' | b'$' | b';' | b'=')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn name(text: &str) -> Result<String, Reason> {
        HostName::parse(HeaderValue::from_str(text).unwrap()).map(|host| host.name().to_owned())
    }

    #[test]
    fn case_port_and_final_dot_are_dropped() {
        for text in ["a.test", "A.Test", "a.test:8080", "a.test.", "A.TEST.:443", "a.test:"] {
            assert_eq!(name(text).as_deref(), Ok("a.test"), "{text}");
        }
        assert_eq!(name("[2001:DB8::1]:80").as_deref(), Ok("[2001:db8::1]"));
    }

    #[test]
    fn malformed_hosts_are_refused() {
        for text in [
            "", ".", "a..test", "a.test..", "u@a.test", "a.test/x", "a b", "a:b", "a:1:2", "[::1", "[]",
            "a%2e",
        ] {
            assert_eq!(name(text), Err(Reason::BadHost), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_accepted_name_is_its_own_normal_form(text in "[aB1.:@/\\[\\]_-]{0,8}") {
            if let Ok(first) = name(&text) {
                prop_assert!(!first.contains(['/', '@']));
                prop_assert_eq!(name(&first), Ok(first));
            }
        }
    }
}
