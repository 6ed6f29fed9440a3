//! Gives a response's header names the backend's case, on their way from hyper to the socket.
//!
//! hyper writes only in slices, and a response's head is always the whole of its first slice.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use tokio::io::AsyncWrite;

use crate::net::header_case::{Spellings, head_length};
use crate::net::stream::Stream;

#[derive(Default)]
pub struct HeaderCaseWriter {
    /// Goes out in place of as many of the next bytes.
    rewritten: Bytes,
}

impl HeaderCaseWriter {
    /// With a `model`, `bufs` start a response, whose names take the case that they have in that head.
    #[inline]
    pub fn poll_write(
        &mut self,
        stream: &mut Stream,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
        model: Option<Bytes>,
    ) -> Poll<io::Result<usize>> {
        if let (Some(model), Some(first)) = (model, bufs.first()) {
            self.rewrite_head(first, &model);
        }
        let stream = Pin::new(stream);
        let poll = match bufs {
            [first, rest @ ..] if (1..=first.len()).contains(&self.rewritten.len()) => {
                let next = rest.first().map_or(&[][..], |next| next);
                let slices = [&self.rewritten, &first[self.rewritten.len()..], next].map(IoSlice::new);
                stream.poll_write_vectored(cx, &slices)
            }
            _ => stream.poll_write_vectored(cx, bufs),
        };
        if let Poll::Ready(Ok(written)) = poll {
            self.rewritten.advance(written.min(self.rewritten.len()));
        }
        poll
    }

    /// `bytes` start with a response's head, perhaps after a `100 Continue`.
    fn rewrite_head(&mut self, bytes: &[u8], model: &[u8]) {
        let start = if bytes.starts_with(b"HTTP/1.1 100 ") { head_length(bytes, 0).unwrap_or(0) } else { 0 };
        if let Some(end) = head_length(bytes, start).filter(|_| bytes[start..].starts_with(b"HTTP/1.")) {
            let mut head = bytes[..end].to_vec();
            Spellings::of(model).apply_to_head(&mut head[start..]);
            self.rewritten = head.into();
        }
    }
}
