//! Writes log lines from a thread of its own. When the reader falls behind, lines are dropped and counted.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;

const MAX_SHARD_BYTES: usize = 4 << 20;
/// How long lines gather before one write takes them all.
const BATCH_TIME: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct LogSink {
    queue: Arc<Queue>,
    writer: Thread,
}

struct Queue {
    shards: Box<[Mutex<Vec<u8>>]>,
    /// Held for as long as a write lasts.
    output: Mutex<Output>,
    dropped: AtomicU64,
}

struct Output {
    destination: Box<dyn Write + Send>,
    batch: Vec<u8>,
}

impl LogSink {
    /// Each of `shards` keeps its own order, and its writers contend only with each other.
    pub fn spawn(name: &str, shards: usize, destination: impl Write + Send + 'static) -> io::Result<Self> {
        let queue = Arc::new(Queue {
            shards: (0..shards).map(|_| Mutex::default()).collect(),
            output: Mutex::new(Output { destination: Box::new(destination), batch: Vec::new() }),
            dropped: AtomicU64::new(0),
        });
        let theirs = queue.clone();
        let writer = thread::Builder::new().name(name.to_owned()).spawn(move || {
            loop {
                thread::park();
                thread::sleep(BATCH_TIME);
                theirs.write_out(&mut theirs.output.lock());
            }
        })?;
        Ok(Self { queue, writer: writer.thread().clone() })
    }

    /// `line` appends one whole line, and is not called if that would be dropped.
    pub fn push(&self, shard: usize, line: impl FnOnce(&mut Vec<u8>)) {
        let mut lines = self.queue.shards[shard].lock();
        if lines.len() >= MAX_SHARD_BYTES {
            self.queue.dropped.fetch_add(1, Relaxed);
            return;
        }
        if lines.is_empty() {
            self.writer.unpark();
        }
        line(&mut lines);
    }

    pub fn dropped(&self) -> u64 {
        self.queue.dropped.load(Relaxed)
    }

    /// Writes what is queued, and gives up after `timeouts` if the reader is stuck.
    pub fn flush(&self, timeouts: Duration) {
        let (queue, (done, finished)) = (self.queue.clone(), std::sync::mpsc::channel());
        let flusher = thread::Builder::new().spawn(move || {
            queue.write_out(&mut queue.output.lock());
            done.send(())
        });
        if flusher.is_ok() {
            let _ = finished.recv_timeout(timeouts);
        }
    }
}

impl Queue {
    fn write_out(&self, Output { destination, batch }: &mut Output) {
        for shard in &self.shards {
            std::mem::swap(&mut *shard.lock(), batch);
            if destination.write_all(batch).and_then(|()| destination.flush()).is_err() {
                self.dropped.fetch_add(memchr::memchr_iter(b'\n', batch).count() as u64, Relaxed);
            }
            // Gives back what a burst or a stall took.
            batch.shrink_to(batch.len() * 2);
            batch.clear();
        }
    }
}
