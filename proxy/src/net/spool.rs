//! A request body that is held back: in a file with no name, but for its last part, which stays in memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;
use parking_lot::Mutex;
use postern_core::spec::Reason;
use tokio::task::{JoinHandle, spawn_blocking};

use super::budget::Holder;

/// However much a route asks to keep in memory.
const MAX_MEMORY_BYTES: u64 = 1 << 20;
/// For all spools together. Past it, bodies go to disk however small they are.
const SHARED_MEMORY_BYTES: usize = 32 << 20;
/// Any request costs about this much. Not counting it spares small bodies the disk, and a trickle a write for each byte.
const UNCOUNTED_BYTES: usize = 4 << 10;
const BLOCK_BYTES: usize = 64 << 10;
/// A client may hold this many times what is still free. So the largest is the first to find the disk full.
const HELD_TO_FREE: u64 = 7;

/// The room that spools share.
#[derive(Clone)]
pub struct Disk(Arc<Room>);

struct Room {
    shares: Mutex<Shares>,
    free_memory: AtomicUsize,
    is_failing: AtomicBool,
}

struct Shares {
    free: Amount,
    held: HashMap<Holder, Amount>,
}

#[derive(Clone, Copy, Default)]
struct Amount {
    bytes: u64,
    files: u64,
}

impl Disk {
    pub fn new(bytes: u64, files: usize) -> Self {
        let shares = Shares { free: Amount { bytes, files: files as u64 }, held: HashMap::default() };
        Self(Arc::new(Room {
            shares: Mutex::new(shares),
            free_memory: SHARED_MEMORY_BYTES.into(),
            is_failing: AtomicBool::new(false),
        }))
    }

    fn take(&self, client: Holder, more: Amount) -> bool {
        let mut shares = self.0.shares.lock();
        if !shares.allow(client, more) {
            return false;
        }
        let Shares { free, held } = &mut *shares;
        more.transfer(free, held.entry(client).or_default());
        true
    }

    fn give_back(&self, client: Holder, amount: Amount) {
        let Shares { free, held } = &mut *self.0.shares.lock();
        let own = held.entry(client).or_default();
        amount.transfer(own, free);
        if own.files == 0 {
            held.remove(&client);
        }
    }
}

impl Shares {
    fn allow(&self, client: Holder, more: Amount) -> bool {
        let held = self.held.get(&client).copied().unwrap_or_default();
        let fits = |held: u64, more: u64, free: u64| {
            more == 0
                || free.checked_sub(more).is_some_and(|left| held + more <= left.saturating_mul(HELD_TO_FREE))
        };
        fits(held.bytes, more.bytes, self.free.bytes) && fits(held.files, more.files, self.free.files)
    }
}

impl Amount {
    fn transfer(self, from: &mut Self, to: &mut Self) {
        (from.bytes, from.files) = (from.bytes - self.bytes, from.files - self.files);
        (to.bytes, to.files) = (to.bytes + self.bytes, to.files + self.files);
    }
}

pub struct Spool<'a> {
    disk: &'a Disk,
    client: Holder,
    memory_limit: u64,
    stored: Option<Stored>,
    /// What follows the bytes on disk.
    tail: BytesMut,
    reservation: Option<Reservation>,
}

/// A tail's part of the shared memory.
struct Reservation {
    bytes: usize,
    disk: Disk,
}

/// Stays counted for as long as any reader or backend connection has its bytes.
struct CountedTail {
    bytes: BytesMut,
    _reservation: Reservation,
}

/// The part of a body that is on disk.
struct Stored {
    /// `None` until the first write has succeeded.
    file: Option<Arc<File>>,
    length: u64,
    taken: Amount,
    disk: Disk,
    client: Holder,
}

impl<'a> Spool<'a> {
    pub fn new(memory_limit: u64, disk: &'a Disk, client: Holder) -> Self {
        let memory_limit = memory_limit.clamp(BLOCK_BYTES as u64, MAX_MEMORY_BYTES);
        Self { disk, client, memory_limit, stored: None, tail: BytesMut::new(), reservation: None }
    }

    /// Whether a body of this length would fit now.
    pub fn could_hold(&self, bytes: u64) -> bool {
        bytes <= self.memory_limit || self.disk.0.shares.lock().allow(self.client, Amount { bytes, files: 1 })
    }

    /// Keeps `data` whatever happens. False when it can take no more.
    ///
    /// The last piece needs no shared memory, since a streamed request would hold it as well.
    pub async fn push(&mut self, data: &[u8], is_last: bool) -> bool {
        self.tail.extend_from_slice(data);
        (self.tail.len() as u64 <= self.memory_limit && (is_last || self.reserve_memory()))
            || self.write_tail().await
    }

    /// Whether the body has a file, and more in memory than any request costs.
    pub fn has_unwritten_tail(&self) -> bool {
        self.stored.is_some() && self.tail.len() > UNCOUNTED_BYTES
    }

    /// False when the disk has no room for it.
    pub async fn write_tail(&mut self) -> bool {
        let (disk, client) = (self.disk, self.client);
        let more = Amount { bytes: self.tail.len() as u64, files: self.stored.is_none().into() };
        if !disk.take(client, more) {
            return false;
        }
        let stored = self.stored.get_or_insert_with(|| {
            let taken = Amount { bytes: 0, files: 1 };
            Stored { file: None, length: 0, taken, disk: disk.clone(), client }
        });
        stored.taken.bytes += more.bytes;
        let block = std::mem::take(&mut self.tail).freeze();
        let (file, offset, copy) = (stored.file.clone(), stored.length, block.clone());
        let write = spawn_blocking(move || {
            let file = file.map_or_else(|| tempfile::tempfile().map(Arc::new), Ok)?;
            file.write_all_at(&copy, offset).map(|()| file)
        });
        let written = write.await.map_err(io::Error::from).flatten();
        let was_failing = disk.0.is_failing.swap(written.is_err(), Relaxed);
        match written {
            Ok(file) => (stored.file, stored.length) = (Some(file), offset + more.bytes),
            Err(error) => {
                if !was_failing {
                    tracing::warn!(%error, "cannot spool a request body; make TMPDIR a writable folder with room");
                }
                self.tail = block.into();
                return false;
            }
        }
        self.reservation = None;
        true
    }

    pub fn into_reader(self) -> SpoolReader {
        let tail = match self.reservation {
            Some(_reservation) => Bytes::from_owner(CountedTail { bytes: self.tail, _reservation }),
            None => self.tail.freeze(),
        };
        SpoolReader { stored: self.stored.map(Rc::new), tail, offset: 0, reading: None }
    }

    /// Whether the shared memory covers all that the tail has allocated.
    fn reserve_memory(&mut self) -> bool {
        let reserved = self.reservation.as_ref().map_or(0, |reservation| reservation.bytes);
        let more = self.tail.capacity().saturating_sub(UNCOUNTED_BYTES + reserved);
        if more == 0 {
            return true;
        }
        if self.disk.0.free_memory.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(more)).is_err() {
            return false;
        }
        self.reservation.get_or_insert_with(|| Reservation { bytes: 0, disk: self.disk.clone() }).bytes +=
            more;
        true
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.disk.0.free_memory.fetch_add(self.bytes, Relaxed);
    }
}

impl AsRef<[u8]> for CountedTail {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Stored {
    fn drop(&mut self) {
        self.file = None;
        self.disk.give_back(self.client, self.taken);
    }
}

pub struct SpoolReader {
    stored: Option<Rc<Stored>>,
    tail: Bytes,
    offset: u64,
    reading: Option<JoinHandle<io::Result<Vec<u8>>>>,
}

impl SpoolReader {
    /// Another reader, at the start.
    pub fn rewound(&self) -> Self {
        Self { stored: self.stored.clone(), tail: self.tail.clone(), offset: 0, reading: None }
    }

    pub fn length(&self) -> u64 {
        self.on_disk() + self.tail.len() as u64
    }

    pub fn is_exhausted(&self) -> bool {
        self.offset == self.length()
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Reason>> {
        let (offset, left_on_disk) = (self.offset, self.on_disk().saturating_sub(self.offset));
        let block = match self.stored.as_ref().filter(|_| left_on_disk > 0).and_then(|it| it.file.clone()) {
            None if self.is_exhausted() => return Poll::Ready(Ok(None)),
            None => self.tail.clone(),
            Some(file) => {
                let reading = self.reading.get_or_insert_with(|| {
                    let mut block = vec![0; left_on_disk.min(BLOCK_BYTES as u64) as usize];
                    spawn_blocking(move || file.read_exact_at(&mut block, offset).map(|()| block))
                });
                let read = ready!(Pin::new(reading).poll(cx));
                self.reading = None;
                read.map_err(io::Error::from).flatten().map_err(read_failed)?.into()
            }
        };
        self.offset += block.len() as u64;
        Poll::Ready(Ok(Some(block)))
    }

    fn on_disk(&self) -> u64 {
        self.stored.as_ref().map_or(0, |stored| stored.length)
    }
}

fn read_failed(error: io::Error) -> Reason {
    tracing::warn!(%error, "cannot read a spooled request body back; check the disk under TMPDIR");
    Reason::SpoolFull
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_holder_finds_the_disk_full_first() {
        for disk in [Disk::new(80, 1000), Disk::new(1000, 80)] {
            let piece = Amount { bytes: 1, files: 1 };
            let fill = |client| std::iter::repeat(()).take_while(|()| disk.take(client, piece)).count();
            assert_eq!((fill(1), fill(2), fill(1)), (70, 8, 0));
            disk.give_back(2, Amount { bytes: 8, files: 8 });
            assert_eq!(disk.0.shares.lock().held.len(), 1);
        }
    }
}
