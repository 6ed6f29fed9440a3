//! All that a request knows of its client's connection. A protocol implements [`ConnectionActivity`], and then
//! hands each of its requests to [`handle`](super::handle).

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use http::HeaderValue;
use postern_core::request::Peer;
use tokio::time::Instant;

use super::worker::Worker;
use crate::net::budget::{AwaitedBackends, PermitState};
use crate::upstream::PrivatePools;

/// A protocol holds it with its own type of activity, and its requests share the same allocation without that type.
pub struct Connection<A: ?Sized = dyn ConnectionActivity> {
    pub worker: Rc<Worker>,
    pub peer: Rc<Peer>,
    pub private: PrivatePools,
    /// Set when the client could use HTTP/3 instead.
    pub alt_svc: Option<HeaderValue>,
    pub(super) awaited_backends: AwaitedBackends,
    pub(super) serial: u64,
    /// How many have begun.
    pub(super) requests: Cell<u32>,
    pub activity: A,
}

pub trait ConnectionActivity {
    fn request_began(&self);

    fn request_ended(&self, now: Instant);

    /// Of the connection's permit.
    fn status(&self) -> &Arc<PermitState>;

    /// Whether we are closing the connection because the client stopped reading.
    fn has_timed_out(&self) -> bool;

    /// The current request's head as it arrived. Empty where the protocol's heads are not text, and for a request
    /// that was pipelined behind another.
    fn raw_head(&self) -> Bytes;
}

impl<A: ConnectionActivity> Connection<A> {
    pub fn new(worker: Rc<Worker>, peer: Peer, alt_svc: Option<HeaderValue>, activity: A) -> Self {
        let (private, awaited_backends) = (PrivatePools::default(), AwaitedBackends::default());
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let (serial, requests) = (NEXT.fetch_add(1, Ordering::Relaxed), Cell::new(0));
        Self { serial, requests, worker, peer: Rc::new(peer), private, alt_svc, awaited_backends, activity }
    }
}
