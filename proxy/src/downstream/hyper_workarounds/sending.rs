//! A response's body as hyper takes it.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use postern_core::spec::Reason;

use crate::net::body::Part;
use crate::service::exchange::ResponseBody;

/// hyper gets no more of a body while this much is unsent. By itself it takes as much as the largest head.
pub const UNFLUSHED_BYTES: usize = 16 << 10;

pub struct Sending {
    state: State,
    /// The bytes that hyper has taken since the socket was last flushed.
    unflushed: Rc<Cell<usize>>,
}

enum State {
    Body(ResponseBody),
    Tended(Rc<RefCell<ResponseBody>>),
    /// On an error hyper discards what it has not written yet, so it first gets to write. A close with
    /// no response at all would look like a stale connection, and the client would send its request again.
    Failing(Reason),
    Done,
}

impl Sending {
    /// Points `tended` at the body if it needs [`ResponseBody::while_blocked`].
    pub fn new(
        unflushed: Rc<Cell<usize>>,
        body: ResponseBody,
        tended: &mut Weak<RefCell<ResponseBody>>,
    ) -> Self {
        if !body.download.needs_tending(&body.exchange.body) {
            return Self { state: State::Body(body), unflushed };
        }
        let body = Rc::new(RefCell::new(body));
        *tended = Rc::downgrade(&body);
        Self { state: State::Tended(body), unflushed }
    }

    pub fn empty(unflushed: Rc<Cell<usize>>) -> Self {
        Self { state: State::Done, unflushed }
    }
}

impl Body for Sending {
    type Data = Bytes;
    type Error = Reason;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Reason>>> {
        let Self { state, unflushed } = self.get_mut();
        // The socket wakes this task when it has been flushed.
        if unflushed.get() >= UNFLUSHED_BYTES {
            return Poll::Pending;
        }
        let next = match state {
            State::Body(body) => ready!(body.poll_next(cx)),
            State::Tended(body) => ready!(body.borrow_mut().poll_next(cx)),
            State::Failing(reason) => return Poll::Ready(Some(Err(*reason))),
            State::Done => Ok(None),
        };
        let frame = |part| match part {
            Part::Data(data) => {
                unflushed.set(unflushed.get() + data.len());
                Frame::data(data)
            }
            Part::Trailers(trailers) => Frame::trailers(*trailers),
        };
        match next {
            Ok(part) => Poll::Ready(part.map(frame).map(Ok)),
            Err(reason) => {
                *state = State::Failing(reason);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.state {
            State::Body(body) => body.is_exhausted(),
            State::Tended(body) => body.borrow().is_exhausted(),
            State::Failing(_) => false,
            State::Done => true,
        }
    }

    fn size_hint(&self) -> SizeHint {
        let remaining = match &self.state {
            State::Body(body) => body.remaining(),
            State::Tended(body) => body.borrow().remaining(),
            State::Failing(_) | State::Done => None,
        };
        remaining.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
