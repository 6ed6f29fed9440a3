//! Changes to a response's body on its way out: substitutions, compression, a limit on its speed, and a deadline.

use std::io::Write;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use flate2::write::GzEncoder;
use http::header::{ACCEPT_RANGES, CONTENT_ENCODING, CONTENT_LENGTH, VARY};
use http::{HeaderValue, Response};
use postern_core::request::accepts_gzip;
use postern_core::request::{Request, declared_length, has_token};
use postern_core::spec::{Compression, Policies, Reason, Throttle};
use tokio::time::Instant;

use super::exchange::Exchange;
use super::representation;
use super::substitution::Substitution;
use crate::net::body::{Next, Part};
use crate::net::timer::Timer;
use crate::net::yielding::Slices;
use crate::upstream::UpstreamBody;

/// A throttled response goes out in this many pieces a second.
const PIECES_PER_SECOND: u64 = 10;
/// Compressed in one go. At level 9, the worst data takes about a millisecond for this much.
const GZIP_PIECE_BYTES: usize = 2048;

pub struct Filter {
    substitution: Option<Substitution>,
    gzip: Option<Gzip>,
    pace: Option<Pace>,
    deadline: Option<(Instant, Timer)>,
}

impl Filter {
    /// Also edits the response's headers to match. `None` when the body goes out as it is.
    pub fn new(
        policies: &Policies,
        exchange: &Exchange,
        response: &mut Response<UpstreamBody>,
    ) -> Option<Box<Self>> {
        if (policies.response.substitutions.is_none()
            && policies.response.compression.is_none()
            && policies.response.throttle.is_none()
            && policies.upstream.deadlines.is_none())
            || response.body().remaining() == Some(0)
        {
            return None;
        }
        let request = &exchange.request;
        let deadlines = policies
            .upstream
            .deadlines
            .as_ref()
            .filter(|_| !matches!(response.body(), UpstreamBody::Whole(_)));
        let deadline = deadlines.and_then(|it| it.due(exchange.started, exchange.trace.started?));
        let substitutions = policies.response.substitutions.as_ref();
        let substitution =
            substitutions.and_then(|it| Substitution::new(it, &exchange.variables(), response));
        let gzip = policies
            .response
            .compression
            .as_ref()
            .and_then(|compression| Gzip::new(compression, request, response));
        let pace = policies.response.throttle.map(|throttle| Pace {
            throttle,
            started: Instant::now(),
            sent: 0,
            held: Bytes::new(),
            timer: Timer::default(),
        });
        (substitution.is_some() || gzip.is_some() || pace.is_some() || deadline.is_some()).then(|| {
            Box::new(Self { substitution, gzip, pace, deadline: deadline.map(|due| (due, Timer::default())) })
        })
    }

    pub fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        mut source: impl FnMut(&mut Context<'_>) -> Poll<Next>,
    ) -> Poll<Next> {
        if let Some((due, timer)) = &mut self.deadline
            && timer.poll_until(cx, *due).is_ready()
        {
            return Poll::Ready(Err(Reason::BackendTimeout));
        }
        let mut source = |cx: &mut Context<'_>| match &mut self.substitution {
            Some(substitution) => substitution.poll_next(cx, &mut source),
            None => source(cx),
        };
        let mut compressed = |cx: &mut Context<'_>| match &mut self.gzip {
            Some(gzip) => gzip.poll_next(cx, &mut source),
            None => source(cx),
        };
        match &mut self.pace {
            Some(pace) => pace.poll_next(cx, compressed),
            None => compressed(cx),
        }
    }
}

struct Gzip {
    encoder: GzEncoder<Vec<u8>>,
    /// Taken from the source, and not yet compressed.
    held: Bytes,
    slices: Slices,
    has_unflushed: bool,
    /// What ended the source, to follow our last bytes.
    end: Option<Option<Part>>,
}

impl Gzip {
    fn new(
        compression: &Compression,
        request: &Request,
        response: &mut Response<UpstreamBody>,
    ) -> Option<Self> {
        let is_eligible = matches!(response.status().as_u16(), 200 | 403 | 404);
        let headers = response.headers_mut();
        if !is_eligible
            || headers.contains_key(CONTENT_ENCODING)
            || declared_length(headers).is_some_and(|length| length < compression.min_bytes)
            || !representation::has_type(headers, compression.types.as_deref())
        {
            return None;
        }
        if !has_token(headers, &VARY, b"accept-encoding") {
            headers.append(VARY, HeaderValue::from_static("Accept-Encoding"));
        }
        // The backend's copy may have been removed, so that it leaves the compressing to us.
        accepts_gzip(request.client_headers()).then_some(())?;
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        headers.remove(CONTENT_LENGTH);
        headers.remove(ACCEPT_RANGES);
        representation::weaken_etag(headers);
        let encoder = GzEncoder::new(Vec::new(), flate2::Compression::new(compression.level.clamp(1, 9)));
        Some(Self { encoder, held: Bytes::new(), slices: Slices::default(), has_unflushed: false, end: None })
    }

    fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        mut source: impl FnMut(&mut Context<'_>) -> Poll<Next>,
    ) -> Poll<Next> {
        while self.encoder.get_ref().is_empty() {
            if let Some(end) = &mut self.end {
                return Poll::Ready(Ok(end.take()));
            }
            if !self.held.is_empty() {
                ready!(self.slices.poll_ready(cx));
                let piece = self.held.split_to(self.held.len().min(GZIP_PIECE_BYTES));
                self.slices.spend(|| self.encoder.write_all(&piece)).map_err(|_| Reason::BadResponse)?;
                continue;
            }
            let written = match source(cx)? {
                Poll::Ready(Some(Part::Data(data))) => {
                    (self.held, self.has_unflushed) = (data, true);
                    Ok(())
                }
                Poll::Ready(end) => {
                    self.end = Some(end);
                    self.encoder.try_finish()
                }
                // Whenever the backend pauses, so that no event of a stream is held back.
                Poll::Pending if std::mem::take(&mut self.has_unflushed) => self.encoder.flush(),
                Poll::Pending => return Poll::Pending,
            };
            written.map_err(|_| Reason::BadResponse)?;
        }
        Poll::Ready(Ok(Some(Part::Data(std::mem::take(self.encoder.get_mut()).into()))))
    }
}

struct Pace {
    throttle: Throttle,
    started: Instant,
    sent: u64,
    held: Bytes,
    timer: Timer,
}

impl Pace {
    fn poll_next(
        &mut self,
        cx: &mut Context<'_>,
        mut source: impl FnMut(&mut Context<'_>) -> Poll<Next>,
    ) -> Poll<Next> {
        if self.held.is_empty() {
            match ready!(source(cx))? {
                Some(Part::Data(data)) => self.held = data,
                end => return Poll::Ready(Ok(end)),
            }
        }
        let Throttle { bytes_per_second: rate, free_bytes } = self.throttle;
        if let Some(counted @ 1..) = self.sent.checked_sub(free_bytes) {
            let due = Duration::from_millis(counted.saturating_mul(1000) / rate);
            ready!(self.timer.poll_until(cx, self.started + due));
        }
        let piece = free_bytes.saturating_sub(self.sent).max(rate.get().div_ceil(PIECES_PER_SECOND));
        let piece = self.held.split_to(piece.min(self.held.len() as u64) as usize);
        self.sent += piece.len() as u64;
        Poll::Ready(Ok(Some(Part::Data(piece))))
    }
}
