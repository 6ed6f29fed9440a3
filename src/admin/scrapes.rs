//! Renders the metrics away from the probes' thread, one page at a time. Scrapes that wait together share one.

use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use http::StatusCode;
use prometheus::TextEncoder;
use prometheus::proto::MetricFamily;
use tokio::sync::Mutex;

use super::port::{Response, response, text};
use crate::memory;

#[derive(Clone)]
pub struct Scrapes {
    gather: Arc<dyn Fn() -> Vec<MetricFamily> + Send + Sync>,
    last: Arc<Mutex<Option<Rendered>>>,
}

struct Rendered {
    began: Instant,
    /// It lasts only while a response holds it.
    page: Weak<String>,
}

struct Page(Arc<String>);

impl Scrapes {
    pub fn new(gather: impl Fn() -> Vec<MetricFamily> + Send + Sync + 'static) -> Self {
        Self { gather: Arc::new(gather), last: Arc::default() }
    }

    pub async fn answer(&self) -> Response {
        match self.page().await {
            Ok(page) => response(StatusCode::OK, prometheus::TEXT_FORMAT, Bytes::from_owner(Page(page))),
            Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        }
    }

    async fn page(&self) -> anyhow::Result<Arc<String>> {
        let asked = Instant::now();
        let mut last = self.last.clone().lock_owned().await;
        if let Some(page) = last.as_ref().filter(|it| it.began > asked).and_then(|it| it.page.upgrade()) {
            return Ok(page);
        }
        let gather = self.gather.clone();
        let render = move || {
            let began = Instant::now();
            let page = Arc::new(TextEncoder::new().encode_to_string(&gather())?);
            *last = Some(Rendered { began, page: Arc::downgrade(&page) });
            memory::give_back();
            Ok(page)
        };
        tokio::task::spawn_blocking(render).await?
    }
}

impl AsRef<[u8]> for Page {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use testkit::{Raw, Request};

    use super::*;
    use crate::admin::port;

    #[tokio::test]
    async fn a_probe_is_answered_while_more_scrapes_wait_than_the_port_holds() {
        let (release, released) = mpsc::channel::<()>();
        let released = std::sync::Mutex::new(released);
        let scrapes = Scrapes::new(move || {
            let _ = released.lock().unwrap().recv_timeout(testkit::TIMEOUT);
            Vec::new()
        });
        let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        tokio::spawn(port::serve(socket, move |request, _| {
            let (scrapes, is_probe) = (scrapes.clone(), request.uri() == "/readyz");
            async move { if is_probe { text(StatusCode::OK, "") } else { scrapes.answer().await } }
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
}
