//! A request body held whole: in a file with no name, but for its last part, which stays in memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::spec::Reason;

/// However much a route asks to keep in memory.
const MAX_MEMORY_BYTES: u64 = 1 << 20;
const BLOCK_BYTES: usize = 64 << 10;

/// The bytes of disk that spools may still take.
pub struct Disk(Arc<AtomicU64>);

impl Disk {
    pub fn new(bytes: u64) -> Self {
        Self(Arc::new(AtomicU64::new(bytes)))
    }
}

pub struct Spool {
    memory_limit: u64,
    file: Option<Arc<File>>,
    on_disk: u64,
    /// What follows the bytes on disk.
    tail: BytesMut,
    free: Arc<AtomicU64>,
}

impl Spool {
    pub fn new(memory_limit: u64, disk: &Disk) -> Self {
        let memory_limit = memory_limit.clamp(BLOCK_BYTES as u64, MAX_MEMORY_BYTES);
        Self { memory_limit, file: None, on_disk: 0, tail: BytesMut::new(), free: disk.0.clone() }
    }

    pub async fn push(&mut self, data: &[u8]) -> Result<(), Reason> {
        self.tail.extend_from_slice(data);
        let length = self.tail.len() as u64;
        if length <= self.memory_limit {
            return Ok(());
        }
        self.free
            .fetch_update(Relaxed, Relaxed, |free| free.checked_sub(length))
            .map_err(|_| Reason::SpoolFull)?;
        let (file, block, offset) = (self.file.take(), self.tail.split(), self.on_disk);
        self.on_disk += length;
        let write = spawn_blocking(move || {
            let file = file.map_or_else(|| tempfile::tempfile().map(Arc::new), Ok)?;
            file.write_all_at(&block, offset).map(|()| file)
        });
        self.file = Some(write.await.map_err(io::Error::from).flatten().map_err(disk_failed)?);
        Ok(())
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.free.fetch_add(self.on_disk, Relaxed);
    }
}

pub struct SpoolReader {
    spool: Rc<Spool>,
    offset: u64,
    reading: Option<JoinHandle<io::Result<Vec<u8>>>>,
}

impl SpoolReader {
    pub fn new(spool: Spool) -> Self {
        Self { spool: Rc::new(spool), offset: 0, reading: None }
    }

    /// Another reader, at the start.
    pub fn rewound(&self) -> Self {
        Self { spool: self.spool.clone(), offset: 0, reading: None }
    }

    pub fn length(&self) -> u64 {
        self.spool.on_disk + self.spool.tail.len() as u64
    }

    pub fn is_exhausted(&self) -> bool {
        self.offset == self.length()
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Reason>> {
        let (offset, left_on_disk) = (self.offset, self.spool.on_disk.saturating_sub(self.offset));
        let block = match self.spool.file.clone().filter(|_| left_on_disk > 0) {
            None if self.is_exhausted() => return Poll::Ready(Ok(None)),
            None => Bytes::copy_from_slice(&self.spool.tail),
            Some(file) => {
                let reading = self.reading.get_or_insert_with(|| {
                    let mut block = vec![0; left_on_disk.min(BLOCK_BYTES as u64) as usize];
                    spawn_blocking(move || file.read_exact_at(&mut block, offset).map(|()| block))
                });
                let read = ready!(Pin::new(reading).poll(cx));
                self.reading = None;
                read.map_err(io::Error::from).flatten().map_err(disk_failed)?.into()
            }
        };
        self.offset += block.len() as u64;
        Poll::Ready(Ok(Some(block)))
    }
}

fn disk_failed(error: io::Error) -> Reason {
    tracing::warn!(%error, "cannot spool a request body; make TMPDIR a writable folder with room");
    Reason::SpoolFull
}
