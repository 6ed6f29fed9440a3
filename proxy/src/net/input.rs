//! What has been read from a socket and not yet used. It is large while bytes flow, and small when they stall.
//!
//! Nobody knows which read will be the last before a stall. So a read takes only the memory that it fills, except in
//! one of the few large buffers that each worker lends to transfers whose consumer keeps up.

use std::cell::RefCell;
use std::io;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

/// A buffer up to this size is kept for the next message.
const KEPT_BYTES: usize = 8 << 10;
const READ_BYTES: usize = 32 << 10;
/// What one read may take while bytes flow, and so what the next write gives. Linux sends a little under 64 KiB at a
/// time, so a power of two would leave a few bytes for a packet of their own.
pub const LONG_READ_BYTES: usize = 240 << 10;
const LENT_BUFFERS: usize = 8;
/// A consumer that takes longer than this over one read would only keep a large buffer from others.
const BRISK: Duration = Duration::from_millis(50);

thread_local! {
    /// Each is free again when the last piece of it has been dropped.
    static LENT: RefCell<[BytesMut; LENT_BUFFERS]> =
        RefCell::new(std::array::from_fn(|_| BytesMut::with_capacity(LONG_READ_BYTES)));
}

#[derive(Default)]
pub struct Input {
    pub bytes: BytesMut,
    is_large: bool,
    /// When the last read ended, if it was long enough to suggest that more is waiting.
    flowed: Option<Instant>,
}

impl Input {
    /// Gives the number of bytes added, which is zero at the end of the stream.
    pub fn poll_fill<R: AsyncRead + Unpin>(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut R,
    ) -> Poll<io::Result<usize>> {
        self.shrink();
        let is_flowing = self.flowed.is_some_and(|flowed| flowed.elapsed() < BRISK);
        let read = match is_flowing.then(|| self.poll_fill_lent(cx, source)).flatten() {
            Some(poll) => ready!(poll)?,
            None => {
                let mut space = [MaybeUninit::uninit(); READ_BYTES];
                let mut buffer = ReadBuf::uninit(&mut space);
                ready!(Pin::new(source).poll_read(cx, &mut buffer))?;
                self.bytes.extend_from_slice(buffer.filled());
                buffer.filled().len()
            }
        };
        self.is_large |= self.bytes.len() > KEPT_BYTES;
        self.flowed = (read >= READ_BYTES / 2).then(Instant::now);
        Poll::Ready(Ok(read))
    }

    /// Lets go of a large buffer that has been emptied.
    pub fn shrink(&mut self) {
        if self.is_large && self.bytes.is_empty() {
            (self.bytes, self.is_large) = (BytesMut::new(), false);
        }
    }

    /// `None` when every large buffer is in use.
    fn poll_fill_lent<R: AsyncRead + Unpin>(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut R,
    ) -> Option<Poll<io::Result<usize>>> {
        LENT.with_borrow_mut(|lent| {
            let buffer =
                lent.iter_mut().find_map(|buffer| buffer.try_reclaim(LONG_READ_BYTES).then_some(buffer))?;
            let poll = pin!(source.read_buf(buffer)).poll(cx);
            if !buffer.is_empty() {
                self.bytes.unsplit(buffer.split());
                self.is_large = true;
            }
            Some(poll)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn only_a_few_stalled_transfers_hold_a_large_buffer() {
        let sent = Vec::from_iter((0..4 * LONG_READ_BYTES).map(|at| (at % 251) as u8));
        let second_read = || {
            let (mut input, mut source, mut cx) =
                (Input::default(), &sent[..], Context::from_waker(Waker::noop()));
            assert!(input.poll_fill(&mut cx, &mut source).is_ready());
            assert_eq!(input.bytes.split(), sent[..READ_BYTES]);
            input.flowed = Some(Instant::now() + Duration::from_secs(3600));
            assert!(input.poll_fill(&mut cx, &mut source).is_ready());
            assert!(sent[READ_BYTES..].starts_with(&input.bytes));
            input.bytes
        };
        let mut stalled = Vec::from_iter(std::iter::repeat_with(second_read).take(LENT_BUFFERS + 1));
        assert!(stalled[..LENT_BUFFERS].iter().all(|held| held.len() == LONG_READ_BYTES));
        assert_eq!(stalled[LENT_BUFFERS].len(), READ_BYTES);
        stalled.remove(1);
        assert_eq!(second_read().len(), LONG_READ_BYTES);
    }
}
