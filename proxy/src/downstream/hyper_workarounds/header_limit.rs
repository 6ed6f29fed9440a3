//! Lets a request have more headers than hyper has room for on its stack.
//!
//! Raising hyper's limit costs two large allocations for every request. So it is raised only for a connection that
//! has exceeded it: hyper's 431 is held back, and a new hyper reads the same head again.

use std::io::IoSlice;

pub const HYPER_DEFAULT_HEADERS: usize = 100;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum HeaderLimit {
    #[default]
    Default,
    /// hyper has refused a head, and the client has not been told.
    Exceeded,
    Raised,
}

impl HeaderLimit {
    /// For what hyper writes while a head has begun and is not yet a request. Gives its length if it is held back.
    pub fn hold_back(&mut self, written: &[IoSlice<'_>]) -> Option<usize> {
        let [only] = written else { return None };
        let is_refusal = only.starts_with(b"HTTP/1.") && only.get(8..13) == Some(b" 431 ");
        (*self == Self::Default && is_refusal).then(|| {
            *self = Self::Exceeded;
            only.len()
        })
    }
}
