//! Gathers the writes of one turn of the event loop.

use std::future::poll_fn;
use std::task::Poll;

/// Lets the worker's other ready tasks run first. Called before a write, it makes the writes of a busy worker
/// follow each other, so that the peer is woken once for all of them and not once for each.
///
/// Unlike tokio's `yield_now`, it does not wait for another poll of the sockets, which is a system call.
pub async fn after_the_others() {
    let mut has_waited = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
