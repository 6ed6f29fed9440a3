//! Message bodies on their way through. Nothing here holds more than a few frames.

use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http::HeaderMap;
use http_body::Body;

use crate::request::strip_trailers;
use crate::spec::Reason;

/// A body up to this size is kept until the reply starts, so that a refused request can be sent again.
const REPLAY_BYTES: u64 = 64 << 10;

/// The next part of a body. `None` is its clean end.
pub type Next = Result<Option<Part>, Reason>;

#[derive(Clone)]
pub enum Part {
    Data(Bytes),
    /// Always the last part.
    Trailers(Box<HeaderMap>),
}

/// The client's body.
pub struct RequestBody {
    source: Source,
    /// `None` when the client did not say.
    length: Option<u64>,
    received: u64,
    /// Every part so far, while they fit.
    kept: Option<Vec<Part>>,
    replayed: usize,
    /// For an HTTP/2 client that awaits `100 Continue`. It is called before the first read.
    on_first_read: Option<Box<dyn FnOnce()>>,
}

enum Source {
    Finished,
    Http1(hyper::body::Incoming),
    Http2(Http2Reader),
}

impl RequestBody {
    pub fn empty() -> Self {
        Self::new(Source::Finished, Some(0))
    }

    pub fn http1(body: hyper::body::Incoming) -> Self {
        match body.size_hint().exact() {
            Some(0) => Self::empty(),
            length => Self::new(Source::Http1(body), length),
        }
    }

    /// h2 has checked `length` against the frames, or will.
    pub fn http2(body: h2::RecvStream, length: Option<u64>) -> Self {
        if body.is_end_stream() {
            Self::empty()
        } else {
            Self::new(Source::Http2(Http2Reader::new(body)), length)
        }
    }

    fn new(source: Source, length: Option<u64>) -> Self {
        Self { source, length, received: 0, kept: Some(Vec::new()), replayed: 0, on_first_read: None }
    }

    pub fn on_first_read(&mut self, call: impl FnOnce() + 'static) {
        self.on_first_read = Some(Box::new(call));
    }

    pub fn length(&self) -> Option<u64> {
        self.length
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    /// What the client sends through a tunnel counts as its body.
    pub fn count_tunnelled(&mut self, bytes: u64) {
        self.received += bytes;
    }

    /// Whether the client has nothing more to send.
    pub fn is_received(&self) -> bool {
        matches!(self.source, Source::Finished)
    }

    /// Whether [`RequestBody::poll_next`] has nothing more to give.
    pub fn is_exhausted(&self) -> bool {
        self.is_received() && self.kept.as_ref().is_none_or(|kept| self.replayed == kept.len())
    }

    /// Starts again from the first byte, if all that was read is still here.
    pub fn rewind(&mut self) -> bool {
        self.replayed = 0;
        self.kept.is_some()
    }

    /// For when the backend has no room for more.
    pub fn while_blocked(&mut self, cx: &mut Context<'_>) {
        if let Source::Http2(body) = &mut self.source {
            body.gather(cx);
        }
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        if let Some(part) = self.kept.as_ref().and_then(|kept| kept.get(self.replayed)) {
            self.replayed += 1;
            return Poll::Ready(Ok(Some(part.clone())));
        }
        let mut part = ready!(self.poll_source(cx))?;
        match &mut part {
            Some(Part::Data(data)) => self.received += data.len() as u64,
            Some(Part::Trailers(trailers)) => strip_trailers(trailers),
            None => {}
        }
        // The count is bounded too, because each small frame may pin a whole read buffer.
        self.kept.take_if(|kept| self.received > REPLAY_BYTES || kept.len() >= 16);
        if let (Some(kept), Some(part)) = (&mut self.kept, &part) {
            kept.push(part.clone());
            self.replayed += 1;
        }
        Poll::Ready(Ok(part))
    }

    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Next> {
        let (part, ended) = match &mut self.source {
            Source::Finished => (None, true),
            Source::Http1(body) => {
                let frame = ready!(std::pin::Pin::new(&mut *body).poll_frame(cx));
                let part = frame.transpose().map_err(|_| Reason::BadRequestBody)?.map(|frame| {
                    match frame.into_data() {
                        Ok(data) => Part::Data(data),
                        Err(other) => Part::Trailers(Box::new(other.into_trailers().unwrap_or_default())),
                    }
                });
                (part, body.is_end_stream())
            }
            Source::Http2(body) => {
                self.on_first_read.take().into_iter().for_each(|call| call());
                let blame = |error: h2::Error| match error.is_library() {
                    true => Reason::BadRequestBody,
                    false => Reason::ClientClosed,
                };
                (ready!(body.poll_next(cx)).map_err(blame)?, body.is_end_stream())
            }
        };
        if ended || !matches!(part, Some(Part::Data(_))) {
            self.source = Source::Finished;
        }
        Poll::Ready(Ok(part))
    }
}

pub fn declared_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(http::header::CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}

/// Reads a body from an HTTP/2 stream. The peer gets its window back only as parts are taken.
pub struct Http2Reader {
    stream: h2::RecvStream,
    gathered: BytesMut,
    /// Comes after what was gathered.
    failure: Option<Box<h2::Error>>,
}

impl Http2Reader {
    /// For h2's count of unread small frames, past which it closes the whole connection. This allows one
    /// stream's window of gRPC's smallest messages to arrive before we have had a turn to take any.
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
