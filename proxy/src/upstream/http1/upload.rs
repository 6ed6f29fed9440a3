//! Writes a request's head and body, with the one framing that its head declares.

use std::fmt::Write;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use postern_core::spec::Reason;
use tokio::io::AsyncWrite;

use super::{Connection, head};
use crate::net::body::{Part, RequestBody};

pub struct Upload {
    /// Goes out after the connection's `output`.
    data: Bytes,
    /// The bytes that the head promised and the body has yet to give. `None` when chunked.
    owed: Option<u64>,
    body_ended: bool,
    begun: bool,
    flushed: bool,
    /// The backend stopped reading. It may still have replied, so that is for the reader to report.
    broken: bool,
}

impl Upload {
    pub fn new(body: &RequestBody) -> Self {
        let owed = body.length();
        Self { data: Bytes::new(), owed, body_ended: false, begun: false, flushed: false, broken: false }
    }

    pub fn has_begun(&self) -> bool {
        self.begun
    }

    pub fn is_complete(&self, connection: &Connection) -> bool {
        self.body_ended && self.is_drained(connection)
    }

    pub fn is_blocked(&self, connection: &Connection) -> bool {
        !self.broken && !self.is_drained(connection)
    }

    pub fn awaits_client(&self, connection: &Connection) -> bool {
        !self.body_ended && self.is_drained(connection)
    }

    /// Goes as far as it can. It fails only for the client's errors.
    pub fn advance(
        &mut self,
        cx: &mut Context<'_>,
        connection: &mut Connection,
        body: &mut RequestBody,
    ) -> Result<(), Reason> {
        while !self.broken && !self.is_complete(connection) {
            // Before writing, so that the head and the start of the body leave together.
            let mut starved = false;
            if self.data.is_empty() && !self.body_ended {
                match body.poll_next(cx)? {
                    Poll::Ready(part) => self.take(part, connection, body)?,
                    Poll::Pending => starved = true,
                }
            }
            match self.poll_write(cx, connection) {
                Poll::Ready(Err(_)) => self.broken = true,
                Poll::Ready(Ok(())) if !starved => {}
                Poll::Ready(Ok(())) => break,
                Poll::Pending => {
                    body.while_blocked(cx);
                    break;
                }
            }
        }
        Ok(())
    }

    fn is_drained(&self, connection: &Connection) -> bool {
        self.flushed && self.data.is_empty() && connection.output.is_empty()
    }

    fn take(
        &mut self,
        part: Option<Part>,
        connection: &mut Connection,
        body: &RequestBody,
    ) -> Result<(), Reason> {
        connection.inactivity.reset();
        let output = &mut connection.output;
        match (part, &mut self.owed) {
            (Some(Part::Data(data)), Some(owed)) => {
                *owed = owed.checked_sub(data.len() as u64).ok_or(Reason::BadRequestBody)?;
                self.body_ended = *owed == 0 && body.is_exhausted();
                self.data = data;
            }
            (_, Some(0)) => self.body_ended = true,
            (_, Some(_)) => return Err(Reason::BadRequestBody),
            // An empty chunk would end the body.
            (Some(Part::Data(data)), None) if data.is_empty() => {}
            (Some(Part::Data(data)), None) => {
                let _ = write!(output, "{:x}\r\n", data.len());
                self.data = data;
            }
            (last, None) => {
                output.extend_from_slice(b"0\r\n");
                if let Some(Part::Trailers(trailers)) = last {
                    trailers
                        .iter()
                        .for_each(|(name, value)| head::push_field(output, name.as_str(), value.as_bytes()));
                }
                output.extend_from_slice(b"\r\n");
                self.body_ended = true;
            }
        }
        Ok(())
    }

    /// Writes and flushes all that is waiting.
    fn poll_write(&mut self, cx: &mut Context<'_>, connection: &mut Connection) -> Poll<io::Result<()>> {
        let Connection { stream, output, inactivity, .. } = connection;
        while !output.is_empty() || !self.data.is_empty() {
            self.flushed = false;
            let chunk_end: &[u8] = if self.owed.is_none() && !self.data.is_empty() { b"\r\n" } else { b"" };
            let mut written = ready!(match self.data.is_empty() {
                true => Pin::new(&mut *stream).poll_write(cx, output),
                false => Pin::new(&mut *stream)
                    .poll_write_vectored(cx, &[&output[..], &self.data, chunk_end].map(IoSlice::new)),
            })?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.begun = true;
            inactivity.reset();
            let mut consume = |available: usize| {
                let taken = written.min(available);
                written -= taken;
                taken
            };
            output.advance(consume(output.len()));
            self.data.advance(consume(self.data.len()));
            if self.data.is_empty() {
                output.extend_from_slice(&chunk_end[written..]);
            }
        }
        ready!(Pin::new(stream).poll_flush(cx))?;
        self.flushed = true;
        Poll::Ready(Ok(()))
    }
}
