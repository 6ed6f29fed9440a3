//! Writes the metrics away from the probes' thread, as fast as the scraper reads them. No page is ever whole in memory.
//!
//! Scrapes take turns piece by piece, so that together they use one core, and a stalled one holds up no other.

use std::io::{self, BufWriter, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, VARY};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use postern_core::request::accepts_encoding;
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc};
use tokio::task::JoinHandle;

use super::port::{Response, response};
use crate::memory;

const PIECE_BYTES: usize = 32 << 10;

type WritePage = dyn Fn(&mut dyn Write) -> io::Result<()> + Send + Sync;

#[derive(Clone)]
pub struct Scrapes {
    write_page: Arc<WritePage>,
    lock: Arc<Mutex<()>>,
}

/// Sends what is written as the pieces of a [`Page`].
struct Pieces {
    sender: mpsc::Sender<Bytes>,
    lock: Arc<Mutex<()>>,
    guard: Option<OwnedMutexGuard<()>>,
}

struct Page {
    pieces: mpsc::Receiver<Bytes>,
    writer: JoinHandle<io::Result<()>>,
}

impl Scrapes {
    pub fn new(write_page: impl Fn(&mut dyn Write) -> io::Result<()> + Send + Sync + 'static) -> Self {
        Self { write_page: Arc::new(write_page), lock: Arc::default() }
    }

    pub async fn answer(&self, headers: &HeaderMap) -> Response {
        let (Self { write_page, lock }, compresses) = (self.clone(), accepts_encoding(headers, "gzip"));
        let (sender, pieces) = mpsc::channel(1);
        let out = Pieces { sender, guard: Some(lock.clone().lock_owned().await), lock };
        let writer = tokio::task::spawn_blocking(move || {
            let written = write(&*write_page, out, compresses);
            memory::give_back();
            written
        });
        let mut response = response(StatusCode::OK, prometheus::TEXT_FORMAT, "")
            .map(|_| Page { pieces, writer }.boxed_unsync());
        response.headers_mut().insert(VARY, HeaderValue::from_static("accept-encoding"));
        if compresses {
            response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        response
    }
}

fn write(write_page: &WritePage, pieces: Pieces, compresses: bool) -> io::Result<()> {
    let mut pieces = BufWriter::with_capacity(PIECE_BYTES, pieces);
    if compresses {
        let mut text =
            BufWriter::with_capacity(PIECE_BYTES, GzEncoder::new(&mut pieces, Compression::fast()));
        write_page(&mut text)?;
        text.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
    } else {
        write_page(&mut pieces)?;
    }
    pieces.flush()
}

impl Write for Pieces {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        self.guard = None;
        self.sender.blocking_send(Bytes::copy_from_slice(piece)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        self.guard = Some(self.lock.clone().blocking_lock_owned());
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Body for Page {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if let Some(piece) = ready!(self.pieces.poll_recv(cx)) {
            return Poll::Ready(Some(Ok(Frame::data(piece))));
        }
        // A page that was cut short must not look whole.
        ready!(Pin::new(&mut self.writer).poll(cx))??;
        Poll::Ready(None)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use testkit::{Raw, Request};

    use super::*;
    use crate::admin::port::{self, text};

    #[tokio::test]
    async fn a_probe_is_answered_while_more_scrapes_wait_than_the_port_holds() {
        let (release, released) = mpsc::channel::<()>();
        let released = std::sync::Mutex::new(released);
        let scrapes = Scrapes::new(move |_| {
            let _ = released.lock().unwrap().recv_timeout(testkit::TIMEOUT);
            Ok(())
        });
        let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        tokio::spawn(port::serve(socket, move |request, _| {
            let (scrapes, is_probe) = (scrapes.clone(), request.uri() == "/readyz");
            async move {
                if is_probe { text(StatusCode::OK, "") } else { scrapes.answer(request.headers()).await }
            }
        }));
        let mut waiting = Vec::new();
        for position in 0..100 {
            waiting.push(Raw::connect(address).await);
            waiting[position].send("GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n").await;
        }
        assert_eq!(Request::new(address, "GET", "http://localhost/readyz").await.status, 200);
        drop(release);
        assert!(waiting[99].read_to_end().await.starts_with("HTTP/1.1 200 "));
    }

    #[tokio::test]
    async fn a_scrape_that_is_not_read_holds_up_no_other() {
        let scrapes = Scrapes::new(|out| (0..200_000).try_for_each(|line| writeln!(out, "m {line}")));
        let _stalled = scrapes.answer(&HeaderMap::new()).await;
        let page =
            async |headers| scrapes.answer(&headers).await.into_body().collect().await.unwrap().to_bytes();
        let plain = page(HeaderMap::new()).await;
        assert!(plain.starts_with(b"m 0\n") && plain.ends_with(b"m 199999\n"));
        let gzip = (http::header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        let compressed = page(HeaderMap::from_iter([gzip])).await;
        assert_eq!(io::read_to_string(flate2::read::GzDecoder::new(&compressed[..])).unwrap(), plain);
    }
}
