//! Bodies on HTTP/2 streams, with clients and backends alike. Flow control carries backpressure across.

use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};

use super::body::Part;

/// Reads a body from an HTTP/2 stream. The peer gets its window back only as parts are taken.
pub struct Http2Reader {
    stream: h2::RecvStream,
    gathered: BytesMut,
    /// Comes after what was gathered.
    failure: Option<Box<h2::Error>>,
}

impl Http2Reader {
    /// For h2's count of unread small frames, past which it closes the whole connection. This allows one
    /// stream's window of gRPC's smallest messages to arrive before we have had time to take any.
    pub const SMALL_FRAME_BUDGET: usize = 16 << 20;

    pub fn new(stream: h2::RecvStream) -> Self {
        Self { stream, gathered: BytesMut::new(), failure: None }
    }

    pub fn is_end_stream(&self) -> bool {
        self.gathered.is_empty() && self.failure.is_none() && self.stream.is_end_stream()
    }

    /// Merges the frames that have nowhere to go yet, so that stalled streams do not use up the budget.
    pub fn gather(&mut self, cx: &mut Context<'_>) {
        while self.failure.is_none()
            && let Poll::Ready(Some(frame)) = self.stream.poll_data(cx)
        {
            match frame {
                Ok(data) => self.gathered.extend_from_slice(&data),
                Err(error) => self.failure = Some(Box::new(error)),
            }
        }
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Part>, h2::Error>> {
        let data = if !self.gathered.is_empty() {
            Some(std::mem::take(&mut self.gathered).freeze())
        } else if let Some(error) = self.failure.take() {
            return Poll::Ready(Err(*error));
        } else {
            ready!(self.stream.poll_data(cx)).transpose()?
        };
        if let Some(data) = data {
            // A stream that has just closed has no window to give back.
            let _ = self.stream.flow_control().release_capacity(data.len());
            return Poll::Ready(Ok(Some(Part::Data(data))));
        }
        self.stream
            .poll_trailers(cx)
            .map_ok(|trailers| trailers.map(|trailers| Part::Trailers(Box::new(trailers))))
    }
}

/// Writes a body to an HTTP/2 stream no faster than the peer's window opens.
pub struct Http2Writer {
    pub stream: h2::SendStream<Bytes>,
    unsent: Bytes,
    /// The end of the body has been given to us, though perhaps not yet to the stream.
    ended: bool,
}

impl Http2Writer {
    /// A last piece this small is queued without waiting for window. The stream limit bounds how many are.
    const SMALL_END_BYTES: usize = 16 << 10;

    pub fn new(stream: h2::SendStream<Bytes>, ended: bool) -> Self {
        Self { stream, unsent: Bytes::new(), ended }
    }

    pub fn is_done(&self) -> bool {
        self.ended && self.unsent.is_empty()
    }

    pub fn is_blocked(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Takes the next part, when not blocked. `last` says that no other follows.
    pub fn push(&mut self, part: Option<Part>, last: bool) -> Result<(), h2::Error> {
        self.ended = last || !matches!(part, Some(Part::Data(_)));
        match part {
            None => self.stream.send_data(Bytes::new(), true),
            Some(Part::Trailers(trailers)) => self.stream.send_trailers(*trailers),
            Some(Part::Data(data)) if last && data.len() <= Self::SMALL_END_BYTES => {
                self.stream.send_data(data, true)
            }
            Some(Part::Data(data)) => {
                self.unsent = data;
                Ok(())
            }
        }
    }

    /// Sends some of what is blocked.
    pub fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        self.stream.reserve_capacity(self.unsent.len());
        while self.stream.capacity() == 0 {
            ready!(self.stream.poll_capacity(cx)).ok_or(h2::Reason::STREAM_CLOSED)??;
        }
        let piece = self.unsent.split_to(self.stream.capacity().min(self.unsent.len()));
        Poll::Ready(self.stream.send_data(piece, self.is_done()))
    }
}
