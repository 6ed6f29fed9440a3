//! W3C Trace Context's `traceparent` header.

use http::{HeaderMap, HeaderValue};
use postern_core::request::names::TRACEPARENT;

const LENGTH: usize = 55;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Context {
    pub trace_id: u128,
    pub span_id: u64,
    pub is_sampled: bool,
}

impl Context {
    /// Nothing unless there is exactly one, and it is valid.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let mut values = headers.get_all(TRACEPARENT).iter();
        let text = values.next().filter(|_| values.next().is_none())?.to_str().ok()?;
        let mut fields = text.split('-');
        let mut field = |digits: usize| {
            let is_hex = |text: &&str| text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(fields.next().filter(|text| text.len() == digits).filter(is_hex)?, 16).ok()
        };
        let (version, trace_id, span_id, flags) = (field(2)?, field(32)?, field(16)? as u64, field(2)?);
        // A later version may have more fields.
        let is_valid =
            version != 0xff && (version > 0 || text.len() == LENGTH) && trace_id != 0 && span_id != 0;
        is_valid.then_some(Self { trace_id, span_id, is_sampled: flags & 1 == 1 })
    }

    /// Another span of the same trace. Its id leaves room to count up from.
    pub fn child(self) -> Self {
        Self { span_id: fastrand::u64(1..u64::MAX - 256), ..self }
    }

    /// That of a later attempt, given the first one's.
    pub fn resent(self, earlier: usize) -> Self {
        Self { span_id: self.span_id.wrapping_add(earlier as u64), ..self }
    }

    pub fn write(self, headers: &mut HeaderMap) {
        let mut text = *b"00-00000000000000000000000000000000-0000000000000000-00";
        hex(&self.trace_id.to_be_bytes(), &mut text[3..35]);
        hex(&self.span_id.to_be_bytes(), &mut text[36..52]);
        text[LENGTH - 1] += u8::from(self.is_sampled);
        headers.insert(TRACEPARENT, HeaderValue::from_bytes(&text).expect("it is visible ASCII"));
    }
}

/// Without `fmt`, since a request that is not sampled pays for it too.
fn hex(bytes: &[u8], out: &mut [u8]) {
    for (byte, digits) in bytes.iter().zip(out.as_chunks_mut().0) {
        *digits = [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALID: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

    fn read(values: &[&str]) -> Option<Context> {
        Context::of(&values.iter().map(|value| (TRACEPARENT, value.parse().unwrap())).collect())
    }

    #[test]
    fn writes_what_it_read() {
        let mut headers = HeaderMap::new();
        read(&[VALID]).unwrap().write(&mut headers);
        assert_eq!(headers[TRACEPARENT], VALID);
        assert_eq!(read(&[&format!("01{}-later", &VALID[2..])]), read(&[VALID]));
    }

    #[test]
    fn refuses_what_the_specification_does() {
        let zero = VALID.replace("b7ad6b7169203331", "0000000000000000");
        for text in [
            &zero,
            &VALID.to_uppercase(),
            &format!("{VALID}-more"),
            &format!("ff{}", &VALID[2..]),
            &VALID[1..],
        ] {
            assert_eq!(read(&[text]), None, "{text}");
        }
        assert_eq!(read(&[VALID, VALID]), None);
    }
}
