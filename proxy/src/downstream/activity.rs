//! What a client's connection is doing. Its socket and its exchanges report here, and its deadlines follow.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use bytes::Bytes;
use tokio::time::Instant;

use super::hyper_workarounds::raw_head::RawHeadCapture;
use crate::net::budget::PermitState;
use crate::service::ConnectionActivity;

pub struct Activity {
    requests: Cell<u32>,
    /// Of its permit. A client's idle connections are shed before its busy ones.
    pub status: Arc<PermitState>,
    idle_since: Cell<Instant>,
    /// When the first byte of an HTTP/1 head that is still incomplete arrived.
    pub(super) head_since: Cell<Option<Instant>>,
    /// Since when the socket has refused our writes.
    pub(super) blocked_since: Cell<Option<Instant>>,
    /// Whether the last read was as large as those of an upload.
    pub(super) has_read_much: Cell<bool>,
    /// The bytes of response bodies that hyper has taken since the socket was last flushed.
    pub(super) unflushed: Rc<Cell<usize>>,
    timed_out: Cell<bool>,
    /// For HTTP/2, whose requests end in tasks of their own.
    pub(super) wake_when_idle: RefCell<Option<Waker>>,
    pub(super) raw_head: RefCell<RawHeadCapture>,
    /// A head whose header case the next response follows.
    pub(super) response_case: Cell<Option<Bytes>>,
}

impl Activity {
    pub(super) fn new(status: Arc<PermitState>) -> Self {
        Self {
            status,
            requests: Cell::new(0),
            idle_since: Cell::new(Instant::now()),
            head_since: Cell::new(None),
            blocked_since: Cell::new(None),
            has_read_much: Cell::new(false),
            unflushed: Rc::default(),
            timed_out: Cell::new(false),
            wake_when_idle: RefCell::new(None),
            raw_head: RefCell::default(),
            response_case: Cell::new(None),
        }
    }

    pub(super) fn time_out(&self) {
        self.timed_out.set(true);
    }

    pub(super) fn requests(&self) -> u32 {
        self.requests.get()
    }

    /// `None` while a request is open.
    pub(super) fn idle_since(&self) -> Option<Instant> {
        (self.requests.get() == 0).then(|| self.idle_since.get())
    }
}

impl ConnectionActivity for Activity {
    fn request_began(&self) {
        self.requests.set(self.requests.get() + 1);
        self.status.set_busy(true);
        self.status.end_idle();
        self.head_since.set(None);
    }

    fn request_ended(&self, now: Instant) {
        self.requests.set(self.requests.get() - 1);
        self.status.set_busy(self.requests.get() > 0);
        self.idle_since.set(now);
        self.raw_head.borrow_mut().clear();
        if self.requests.get() == 0
            && let Some(waker) = self.wake_when_idle.take()
        {
            waker.wake();
        }
    }

    fn raw_head(&self) -> Bytes {
        self.raw_head.borrow_mut().head().clone()
    }

    fn has_timed_out(&self) -> bool {
        self.timed_out.get()
    }

    fn status(&self) -> &Arc<PermitState> {
        &self.status
    }
}
