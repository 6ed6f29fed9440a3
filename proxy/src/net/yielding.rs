//! Cooperative scheduling on a worker: gathers its tasks' writes, and cuts long work into slices.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

const SLICE: Duration = Duration::from_micros(500);
/// After this many yields in a row that gathered nothing, only one write in `RETRY_EVERY` yields.
const LONELY_YIELDS: u32 = 8;
const RETRY_EVERY: u32 = 16;

thread_local! {
    static WRITES: Cell<u32> = const { Cell::new(0) };
    static LONELY: Cell<u32> = const { Cell::new(0) };
    /// The tasks that wait for a slice. One task serves it for as long as it is not empty.
    static QUEUE: RefCell<VecDeque<oneshot::Sender<()>>> = const { RefCell::new(VecDeque::new()) };
}

/// Lets the worker's other ready tasks run first. Called before a write, it makes the writes of a busy worker
/// follow each other, so that the peer is woken once for all of them and not once for each.
///
/// Unlike tokio's `yield_now`, it does not wait for another poll of the sockets, which is a system call.
pub async fn yield_before_write() {
    let write = WRITES.get().wrapping_add(1);
    WRITES.set(write);
    if LONELY.get() == LONELY_YIELDS && !write.is_multiple_of(RETRY_EVERY) {
        return;
    }
    let mut has_waited = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
    LONELY.set(if WRITES.get() == write { LONELY_YIELDS.min(LONELY.get() + 1) } else { 0 });
}

/// Cuts one task's long work into slices. The first is free. For each other, the task queues with the worker's other
/// long work, of which one slice runs between two polls of the sockets, however many tasks there are.
#[derive(Default)]
pub struct Slices {
    spent: Duration,
    next: Option<oneshot::Receiver<()>>,
}

impl Slices {
    /// Ready when the task may do a little more.
    pub fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.spent >= SLICE {
            let _ = ready!(Pin::new(self.next.get_or_insert_with(queue)).poll(cx));
            *self = Self::default();
        }
        Poll::Ready(())
    }

    pub fn spend<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let outcome = work();
        self.spent += began.elapsed();
        outcome
    }
}

/// A slice is announced and not handed over, so a task that never uses its own holds up nobody.
fn queue() -> oneshot::Receiver<()> {
    let (sender, receiver) = oneshot::channel();
    let is_first = QUEUE.with_borrow_mut(|queue| {
        queue.push_back(sender);
        queue.len() == 1
    });
    if is_first {
        tokio::task::spawn_local(async {
            while QUEUE.with_borrow(|queue| !queue.is_empty()) {
                tokio::task::yield_now().await;
                let _ = QUEUE.with_borrow_mut(VecDeque::pop_front).map(|next| next.send(()));
            }
        });
    }
    receiver
}
