//! Changes to a response's body on its way out: substitutions, compression, a limit on its speed, and a deadline.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response};
use postern_core::spec::{Policies, Reason, Throttle};
use tokio::time::Instant;

use super::compression::Compressor;
use super::exchange::Exchange;
use super::substitution::Substitution;
use crate::net::body::{Next, Part};
use crate::net::timer::Timer;
use crate::upstream::UpstreamBody;

/// A throttled response goes out in this many pieces a second.
const PIECES_PER_SECOND: u64 = 10;

pub struct Filter {
    substitution: Option<Substitution>,
    compressor: Option<Compressor>,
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
        if policies.response.substitutions.is_none()
            && policies.response.compression.is_none()
            && policies.response.throttle.is_none()
            && policies.upstream.deadlines.is_none()
        {
            return None;
        } else if response.body().remaining() == Some(0) {
            // It must describe the body that a GET would get.
            let compression =
                policies.response.compression.as_ref().filter(|_| exchange.request.method == Method::HEAD);
            Compressor::new(compression?, &exchange.variables(), response);
            return None;
        }
        let deadlines = policies
            .upstream
            .deadlines
            .as_ref()
            .filter(|_| !matches!(response.body(), UpstreamBody::Whole(_)));
        let deadline = deadlines.and_then(|it| it.due(exchange.started, exchange.trace.started?));
        let substitutions = policies.response.substitutions.as_ref();
        let substitution =
            substitutions.and_then(|it| Substitution::new(it, &exchange.variables(), response));
        let compressor = policies
            .response
            .compression
            .as_ref()
            .and_then(|compression| Compressor::new(compression, &exchange.variables(), response));
        let pace = policies.response.throttle.map(|throttle| Pace {
            throttle,
            started: Instant::now(),
            sent: 0,
            held: Bytes::new(),
            timer: Timer::default(),
        });
        (substitution.is_some() || compressor.is_some() || pace.is_some() || deadline.is_some()).then(|| {
            Box::new(Self {
                substitution,
                compressor,
                pace,
                deadline: deadline.map(|due| (due, Timer::default())),
            })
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
        let mut compressed = |cx: &mut Context<'_>| match &mut self.compressor {
            Some(compressor) => compressor.poll_next(cx, &mut source),
            None => source(cx),
        };
        match &mut self.pace {
            Some(pace) => pace.poll_next(cx, compressed),
            None => compressed(cx),
        }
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
