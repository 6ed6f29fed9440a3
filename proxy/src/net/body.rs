//! Message bodies on their way through. Nothing here holds more than a few frames.

use std::future::poll_fn;
use std::num::NonZeroU32;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName};
use http_body::Body;
use postern_core::request::strip_trailers;
use postern_core::spec::Reason;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::body_rate::BodyRate;
use super::http2_body::Http2Reader;
use super::spool::{Spool, SpoolReader};
use super::timer::InactivityTimer;

/// A body up to this size is kept until the response starts, so that a refused request can be sent again.
const REPLAY_BYTES: u64 = 64 << 10;

/// A copy that falls this many parts behind is cut short, so that it never slows the original.
const COPY_PARTS: usize = 64;

const SPOOL_PAUSE: Duration = Duration::from_millis(100);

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
    /// Comes before what is left in `source`.
    spooled: Option<Box<SpoolReader>>,
    source: Source,
    /// `None` when the client did not say.
    length: Option<u64>,
    received: u64,
    limit: u64,
    rate: BodyRate,
    refused_trailers: Box<[HeaderName]>,
    /// Every part so far, while they fit.
    kept: Option<Vec<Part>>,
    replayed: usize,
    /// For an HTTP/2 client that awaits `100 Continue`. It is called before the first read.
    on_first_read: Option<Box<dyn FnOnce()>>,
    copies: Vec<mpsc::Sender<Option<Part>>>,
}

enum Source {
    Finished,
    Http1(hyper::body::Incoming),
    Http2(Http2Reader),
    Other(Box<dyn BodyReader>),
    /// Another body's parts as they are read, and then `None`.
    Copied(mpsc::Receiver<Option<Part>>),
    /// We stopped reading before the client had finished.
    Abandoned,
}

/// A protocol's body that is too rare for a variant of its own.
pub trait BodyReader {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Next>;
}

impl RequestBody {
    /// `reader` fails unless it has `length` bytes.
    pub fn other(reader: impl BodyReader + 'static, length: Option<u64>) -> Self {
        Self::new(Source::Other(Box::new(reader)), length)
    }

    pub fn whole(bytes: Bytes) -> Self {
        let length = Some(bytes.len() as u64);
        let kept = Some(Vec::from_iter((!bytes.is_empty()).then_some(Part::Data(bytes))));
        Self { kept, ..Self::new(Source::Finished, length) }
    }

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
        Self {
            spooled: None,
            source,
            length,
            received: 0,
            limit: u64::MAX,
            rate: BodyRate::default(),
            refused_trailers: Box::default(),
            kept: Some(Vec::new()),
            replayed: 0,
            on_first_read: None,
            copies: Vec::new(),
        }
    }

    /// For a body that is never sent again.
    pub fn keep_nothing(&mut self) {
        self.kept = None;
    }

    pub fn on_first_read(&mut self, call: impl FnOnce() + 'static) {
        self.on_first_read = Some(Box::new(call));
    }

    pub fn limit_to(&mut self, bytes: Option<u64>) {
        self.limit = bytes.unwrap_or(u64::MAX);
    }

    pub fn require_rate(&mut self, bytes_a_second: Option<NonZeroU32>) {
        self.rate.minimum = bytes_a_second;
    }

    /// For when only the client holds the request up. Gives how much of `stall` its next part may take.
    pub fn await_client(&mut self, stall: Duration) -> Duration {
        self.rate.wait(stall)
    }

    /// For the names that only an auth service may give.
    pub fn refuse_trailers(&mut self, names: Vec<HeaderName>) {
        self.refused_trailers = names.into();
    }

    /// Reads as much of an unread body as `spool` holds. If that is all, the body then has a length and can always
    /// be sent again, and its trailers are dropped.
    pub async fn spool(&mut self, mut spool: Spool<'_>, stall: Duration) -> Result<(), Reason> {
        if self.spooled.is_some()
            || self.is_received()
            || self.length.is_some_and(|length| !spool.could_hold(length))
        {
            return Ok(());
        }
        let mut inactivity = InactivityTimer::default();
        self.keep_nothing();
        loop {
            let next = self.next_within(stall, &mut inactivity);
            let next =
                if spool.has_unwritten_tail() { timeout(SPOOL_PAUSE, next).await } else { Ok(next.await) };
            let has_room = match next {
                Ok(next) => {
                    let Some(Part::Data(data)) = next? else { break };
                    spool.push(&data, self.is_received()).await
                }
                // So that a large body holds no memory while it pauses.
                Err(_) => spool.write_tail().await,
            };
            if !has_room {
                break;
            }
        }
        let reader = spool.into_reader();
        if self.is_received() {
            self.length = Some(reader.length());
        }
        self.spooled = Some(Box::new(reader));
        Ok(())
    }

    /// Reads a small body into memory, from where it can still be sent on. Its trailers are dropped.
    pub async fn read_whole(&mut self, most: usize, stall: Duration) -> Result<Bytes, Reason> {
        let (mut inactivity, mut bytes) = (InactivityTimer::default(), Vec::new());
        while let Some(Part::Data(data)) = self.next_within(stall, &mut inactivity).await? {
            bytes.extend_from_slice(&data);
            (bytes.len() <= most).then_some(()).ok_or(Reason::BodyTooLarge)?;
        }
        let bytes = Bytes::from(bytes);
        *self = Self { received: self.received, ..Self::whole(bytes.clone()) };
        Ok(bytes)
    }

    async fn next_within(&mut self, stall: Duration, inactivity: &mut InactivityTimer) -> Next {
        let next = poll_fn(|cx| match self.poll_next(cx) {
            Poll::Pending => {
                inactivity.poll_exceeds(cx, self.await_client(stall)).map(|()| Err(Reason::ClientTimeout))
            }
            ready => ready,
        });
        next.await.inspect(|_| inactivity.reset())
    }

    /// A second reader of a body that has been read no further than into its spool.
    pub fn copy(&mut self) -> Self {
        let source = match &self.source {
            Source::Finished if self.spooled.is_some() => Source::Finished,
            Source::Finished if let Some([Part::Data(whole)]) = self.kept.as_deref() => {
                return Self::whole(whole.clone());
            }
            Source::Finished | Source::Abandoned => return Self::empty(),
            Source::Http1(_) | Source::Http2(_) | Source::Other(_) | Source::Copied(_) => {
                let (sender, parts) = mpsc::channel(COPY_PARTS);
                self.copies.push(sender);
                Source::Copied(parts)
            }
        };
        let spooled = self.spooled.as_ref().map(|reader| Box::new(reader.rewound()));
        Self { spooled, kept: None, ..Self::new(source, self.length) }
    }

    /// Gives up what an HTTP/2 client has yet to send.
    pub fn abandon_http2(&mut self) -> Option<Http2Reader> {
        match std::mem::replace(&mut self.source, Source::Abandoned) {
            Source::Http2(reader) => Some(reader),
            _ => None,
        }
    }

    /// Makes it an empty body from here on.
    pub fn discard(&mut self) {
        let source = if self.is_received() { Source::Finished } else { Source::Abandoned };
        *self = Self { received: self.received, ..Self::new(source, Some(0)) };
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
        match &self.source {
            Source::Finished | Source::Abandoned => {
                self.kept.as_ref().is_none_or(|kept| self.replayed == kept.len())
                    && self.spooled.as_ref().is_none_or(|reader| reader.is_exhausted())
            }
            Source::Http1(_) | Source::Http2(_) | Source::Other(_) | Source::Copied(_) => false,
        }
    }

    /// Whether all that was read is still here.
    pub fn can_rewind(&self) -> bool {
        self.kept.is_some() || self.spooled.is_some()
    }

    /// Starts again from the first byte.
    pub fn rewind(&mut self) {
        self.replayed = 0;
        self.rate.interrupt();
        if let Some(reader) = &mut self.spooled {
            **reader = reader.rewound();
        }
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
        if let Some(reader) = &mut self.spooled {
            if !reader.is_exhausted() || matches!(self.source, Source::Finished) {
                return reader.poll_next(cx).map_ok(|data| data.map(Part::Data));
            }
            self.spooled = None;
        }
        let mut part = ready!(self.poll_source(cx))?;
        match &mut part {
            Some(Part::Data(data)) => {
                self.received += data.len() as u64;
                self.rate.received(data.len());
            }
            Some(Part::Trailers(trailers)) => strip_trailers(trailers, &self.refused_trailers),
            None => {}
        }
        if self.received > self.limit {
            return Poll::Ready(Err(Reason::BodyTooLarge));
        }
        let ended = matches!(self.source, Source::Finished);
        self.copies
            .retain(|copy| copy.try_send(part.clone()).is_ok() && (!ended || copy.try_send(None).is_ok()));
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
            Source::Finished | Source::Abandoned => return Poll::Ready(Ok(None)),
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
            Source::Other(reader) => {
                self.on_first_read.take().into_iter().for_each(|call| call());
                (ready!(reader.poll_next(cx))?, false)
            }
            Source::Copied(parts) => (ready!(parts.poll_recv(cx)).ok_or(Reason::ClientClosed)?, false),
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
