//! Keeps hyper's read buffer small. hyper doubles it whenever a read fills it, and keeps it through a pause.
//!
//! So reads are cut short of a power of two. A few connections of each worker may have long ones.

use std::cell::Cell;

use crate::net::input::LONG_READ_BYTES;

const SHORT_BYTES: usize = (16 << 10) - 1;
const LONG_READERS: usize = 8;

thread_local! {
    static FREE: Cell<usize> = const { Cell::new(LONG_READERS) };
}

/// It lasts as long as hyper's buffer does.
#[derive(Default)]
pub struct ReadLimit {
    is_long: bool,
}

impl ReadLimit {
    pub fn bytes(&self) -> usize {
        if self.is_long { LONG_READ_BYTES } else { SHORT_BYTES }
    }

    pub fn note_read(&mut self, bytes: usize) {
        if bytes == SHORT_BYTES && !self.is_long && FREE.get() > 0 {
            FREE.set(FREE.get() - 1);
            self.is_long = true;
        }
    }
}

impl Drop for ReadLimit {
    fn drop(&mut self) {
        if self.is_long {
            FREE.set(FREE.get() + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_uploads_at_a_time_have_long_reads() {
        let upload = || {
            let mut limit = ReadLimit::default();
            limit.note_read(limit.bytes());
            limit
        };
        let mut uploads = Vec::from_iter(std::iter::repeat_with(upload).take(LONG_READERS));
        assert!(uploads.iter().all(|limit| limit.bytes() == LONG_READ_BYTES));
        assert_eq!(upload().bytes(), SHORT_BYTES);
        uploads.pop();
        assert_eq!(upload().bytes(), LONG_READ_BYTES);
    }
}
