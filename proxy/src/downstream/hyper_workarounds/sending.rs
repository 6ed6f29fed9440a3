//! A response's body as hyper takes it.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use postern_core::spec::Reason;

use crate::net::body::Part;
use crate::service::exchange::ResponseBody;

pub enum Sending {
    Body(ResponseBody),
    Tended(Rc<RefCell<ResponseBody>>),
    /// On an error hyper discards what it has not written yet, so it first gets to write. A close with
    /// no response at all would look like a stale connection, and the client would send its request again.
    Failing(Reason),
    Done,
}

impl Sending {
    /// Points `tended` at the body if it needs [`ResponseBody::while_blocked`].
    pub fn new(body: ResponseBody, tended: &mut Weak<RefCell<ResponseBody>>) -> Self {
        if !body.download.needs_tending(&body.exchange.body) {
            return Self::Body(body);
        }
        let body = Rc::new(RefCell::new(body));
        *tended = Rc::downgrade(&body);
        Self::Tended(body)
    }
}

impl Body for Sending {
    type Data = Bytes;
    type Error = Reason;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Reason>>> {
        let next = match &mut *self {
            Self::Body(body) => ready!(body.poll_next(cx)),
            Self::Tended(body) => ready!(body.borrow_mut().poll_next(cx)),
            Self::Failing(reason) => return Poll::Ready(Some(Err(*reason))),
            Self::Done => Ok(None),
        };
        let frame = |part| match part {
            Part::Data(data) => Frame::data(data),
            Part::Trailers(trailers) => Frame::trailers(*trailers),
        };
        match next {
            Ok(part) => Poll::Ready(part.map(frame).map(Ok)),
            Err(reason) => {
                *self = Self::Failing(reason);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Body(body) => body.is_exhausted(),
            Self::Tended(body) => body.borrow().is_exhausted(),
            Self::Failing(_) => false,
            Self::Done => true,
        }
    }

    fn size_hint(&self) -> SizeHint {
        let remaining = match self {
            Self::Body(body) => body.remaining(),
            Self::Tended(body) => body.borrow().remaining(),
            Self::Failing(_) | Self::Done => None,
        };
        remaining.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
