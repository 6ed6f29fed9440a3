//! Writes log lines from a thread of its own. When the reader falls behind, lines are dropped and counted.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

const MAX_SHARD_BYTES: usize = 4 << 20;
/// The longest that lines gather before one write takes them all.
const BATCH_TIME: Duration = Duration::from_millis(100);
/// A shard with this much is written at once. Where the writer shares a worker's core, the requests in flight wait
/// for each write, so writes are short.
const BATCH_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct LogSink {
    queue: Arc<Queue>,
    writer: Thread,
}

struct Queue {
    shards: Box<[Mutex<Vec<u8>>]>,
    has_batch: Mutex<bool>,
    batch_filled: Condvar,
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
        Self::gathering_for(BATCH_TIME, name, shards, Box::new(destination))
    }

    fn gathering_for(
        time: Duration,
        name: &str,
        shards: usize,
        destination: Box<dyn Write + Send>,
    ) -> io::Result<Self> {
        let queue = Arc::new(Queue {
            shards: (0..shards).map(|_| Mutex::default()).collect(),
            has_batch: Mutex::new(false),
            batch_filled: Condvar::new(),
            output: Mutex::new(Output { destination, batch: Vec::new() }),
            dropped: AtomicU64::new(0),
        });
        let theirs = queue.clone();
        let writer = thread::Builder::new().name(name.to_owned()).spawn(move || {
            loop {
                theirs.await_batch(time);
                // While lines keep coming it stays unparked, which saves each batch a wake-up.
                if theirs.write_out(&mut theirs.output.lock()) == 0 {
                    thread::park();
                }
            }
        })?;
        Ok(Self { queue, writer: writer.thread().clone() })
    }

    /// `line` appends one whole line, and is not called if that would be dropped.
    pub fn push(&self, shard: usize, line: impl FnOnce(&mut Vec<u8>)) {
        let mut lines = self.queue.shards[shard].lock();
        let before = lines.len();
        if before >= MAX_SHARD_BYTES {
            self.queue.dropped.fetch_add(1, Relaxed);
            return;
        }
        line(&mut lines);
        let has_filled = before < BATCH_BYTES && lines.len() >= BATCH_BYTES;
        // The writer may take this core at once, and needs the lock.
        drop(lines);
        if before == 0 {
            self.writer.unpark();
        }
        if has_filled {
            *self.queue.has_batch.lock() = true;
            self.queue.batch_filled.notify_one();
        }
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
    fn await_batch(&self, time: Duration) {
        let mut has_batch = self.has_batch.lock();
        self.batch_filled.wait_while_for(&mut has_batch, |has_batch| !*has_batch, time);
        *has_batch = false;
    }

    /// Gives the number of bytes that were queued.
    fn write_out(&self, Output { destination, batch }: &mut Output) -> usize {
        let mut queued = 0;
        for shard in &self.shards {
            std::mem::swap(&mut *shard.lock(), batch);
            if destination.write_all(batch).and_then(|()| destination.flush()).is_err() {
                self.dropped.fetch_add(memchr::memchr_iter(b'\n', batch).count() as u64, Relaxed);
            }
            queued += batch.len();
            // Gives back what a burst or a stall took.
            batch.shrink_to(batch.len() * 2);
            batch.clear();
        }
        queued
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn sink(time: Duration) -> (LogSink, UnixStream) {
        let (reader, writer) = UnixStream::pair().unwrap();
        reader.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        (LogSink::gathering_for(time, "log", 2, Box::new(writer)).unwrap(), reader)
    }

    #[test]
    fn a_full_batch_does_not_wait_for_its_time() {
        let (sink, mut reader) = sink(Duration::from_secs(3600));
        let mut batch = vec![0; BATCH_BYTES];
        for round in 0..20 {
            for _ in 0..BATCH_BYTES / 256 {
                sink.push(usize::from(round % 2), |out| out.extend([round; 256]));
            }
            reader.read_exact(&mut batch).unwrap();
            assert!(batch.iter().all(|byte| *byte == round));
            // The next round must not join this write.
            drop(sink.queue.output.lock());
        }
        assert_eq!(sink.dropped(), 0);
    }

    #[test]
    fn a_line_wakes_a_writer_that_had_nothing_to_do() {
        let (sink, mut reader) = sink(Duration::ZERO);
        let mut line = [0; 2];
        for round in 0..=255 {
            sink.push(usize::from(round % 2), |out| out.extend([round, b'\n']));
            reader.read_exact(&mut line).unwrap();
            assert_eq!(line, [round, b'\n']);
        }
    }
}
