//! Replaces text in a response's body as it passes. It holds back only what may be the start of a match.

use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use http::header::{ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_LENGTH, ETAG, LAST_MODIFIED};
use http::{Response, StatusCode};
use postern_core::policy::Variables;
use postern_core::spec::Substitutions;

use super::representation;
use crate::net::body::{Next, Part};
use crate::net::yielding::Slices;

/// The bytes compared or written in one go, since a tenant chooses the texts.
const STEP_BYTES: usize = 64 << 10;

pub struct Substitution {
    replacer: Replacer,
    slices: Slices,
    /// What ended the source, to follow our last bytes.
    end: Option<Option<Part>>,
}

struct Replacer {
    /// No text to find is empty.
    rules: Vec<(Vec<u8>, Vec<u8>)>,
    once: bool,
    pending: BytesMut,
    /// Whether what is pending cannot be decided without more.
    is_starved: bool,
}

impl Substitution {
    /// Also edits the response's headers to match. `None` when the body goes out as it is.
    pub fn new<B>(
        spec: &Substitutions,
        variables: &Variables<'_>,
        response: &mut Response<B>,
    ) -> Option<Self> {
        let is_partial =
            matches!(response.status(), StatusCode::PARTIAL_CONTENT | StatusCode::SWITCHING_PROTOCOLS);
        let headers = response.headers_mut();
        if is_partial
            || headers.contains_key(CONTENT_ENCODING)
            || !representation::has_type(headers, spec.types.as_deref())
        {
            return None;
        }
        let expanded = |(from, to): &_| variables.expand(from).ok().zip(variables.expand(to).ok());
        let rules = spec.rules.iter().filter_map(expanded).filter(|(from, _)| !from.is_empty()).collect();
        headers.remove(CONTENT_LENGTH);
        headers.remove(ACCEPT_RANGES);
        if spec.keeps_last_modified {
            representation::weaken_etag(headers);
        } else {
            headers.remove(LAST_MODIFIED);
            headers.remove(ETAG);
        }
        let replacer = Replacer { rules, once: spec.once, pending: BytesMut::new(), is_starved: true };
        Some(Self { replacer, slices: Slices::default(), end: None })
    }

    pub fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        mut source: impl FnMut(&mut Context<'_>) -> Poll<Next>,
    ) -> Poll<Next> {
        loop {
            if !self.replacer.is_starved {
                ready!(self.slices.poll_ready(cx));
                let out = self.slices.spend(|| self.replacer.step(self.end.is_some()));
                if !out.is_empty() {
                    return Poll::Ready(Ok(Some(Part::Data(out.into()))));
                }
            } else if let Some(end) = &mut self.end {
                return Poll::Ready(Ok(end.take()));
            } else {
                match ready!(source(cx))? {
                    Some(Part::Data(data)) => self.replacer.pending.extend_from_slice(&data),
                    end => self.end = Some(end),
                }
                self.replacer.is_starved = false;
            }
        }
    }
}

impl Replacer {
    /// Gives the next of the output. `is_last` says that nothing follows what is pending.
    fn step(&mut self, is_last: bool) -> Vec<u8> {
        let (mut out, mut work) = (Vec::new(), 0);
        while work < STEP_BYTES && !self.is_starved {
            let rest = &self.pending[..];
            let found = self.rules.iter().position(|(from, _)| {
                let same =
                    from.iter().zip(rest).take_while(|(own, other)| own.eq_ignore_ascii_case(other)).count();
                work += same + 1;
                same == from.len() || (same == rest.len() && !is_last)
            });
            match found {
                _ if rest.is_empty() => self.is_starved = true,
                None if self.rules.is_empty() => out.extend_from_slice(&self.pending.split()),
                None => out.push(self.pending.get_u8()),
                Some(rule) if self.rules[rule].0.len() > rest.len() => self.is_starved = true,
                Some(rule) => {
                    let (from, to) = &self.rules[rule];
                    self.pending.advance(from.len());
                    out.extend_from_slice(to);
                    work += to.len();
                    if self.once {
                        self.rules.remove(rule);
                    }
                }
            }
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_does_not_depend_on_how_the_body_is_split() {
        let text = "aab</HEAD>ab</head></hea";
        for (once, expected) in [(true, "a<>ab</head></hea"), (false, "a<><></hea")] {
            for size in 1..=text.len() {
                let rules = vec![(b"ab".to_vec(), b"<".to_vec()), (b"</head>".to_vec(), b">".to_vec())];
                let mut replacer = Replacer { rules, once, pending: BytesMut::new(), is_starved: true };
                let mut out = Vec::new();
                for piece in text.as_bytes().chunks(size).chain([&[][..]]) {
                    replacer.pending.extend_from_slice(piece);
                    replacer.is_starved = false;
                    out.extend(replacer.step(piece.is_empty()));
                }
                assert_eq!(out, expected.as_bytes(), "{once} {size}");
            }
        }
    }
}
