//! A client for each version of HTTP. The URL gives the scheme, Host, SNI and target; it never picks the socket.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::SupportedProtocolVersion;
use rustls::pki_types::CertificateDer;

use crate::raw::Tls;
use crate::{Certificate, Echo, Raw, within};

/// Where a proxy listens, be it postern or a peer.
#[derive(Clone, Copy, Debug)]
pub struct Sockets {
    pub http: SocketAddr,
    pub https: SocketAddr,
}

impl Sockets {
    pub fn get(&self, url: &str) -> Request {
        self.request("GET", url)
    }

    pub fn request(&self, method: &str, url: &str) -> Request {
        Request::new(if url.starts_with("https:") { self.https } else { self.http }, method, url)
    }

    /// Checks lines like `"http://a.test/x -> app"` and `"http://b.test/ -> 404"`, and reports every miss.
    pub async fn expect(&self, lines: impl IntoIterator<Item = impl AsRef<str>>) {
        let mut misses = Vec::new();
        for line in lines {
            let (url, wanted) = line.as_ref().split_once(" -> ").expect("a line reads `URL -> outcome`");
            let outcome = self.get(url).await.outcome();
            if outcome != wanted {
                misses.push(format!("{url} -> {outcome}, expected {wanted}"));
            }
        }
        assert!(misses.is_empty(), "{}", misses.join("\n"));
    }

    /// Waits until one such line holds.
    pub async fn expect_soon(&self, line: &str) {
        let (url, wanted) = line.split_once(" -> ").expect("a line reads `URL -> outcome`");
        crate::until(line, async || self.get(url).await.outcome() == wanted).await;
    }
}

/// Await it to send it on a new connection.
#[derive(Clone)]
#[must_use]
pub struct Request {
    address: SocketAddr,
    source: Option<IpAddr>,
    tls: Option<Tls>,
    h2: bool,
    method: String,
    authority: String,
    target: String,
    headers: Vec<(String, String)>,
    body: Bytes,
}

impl Request {
    pub fn new(address: SocketAddr, method: &str, url: &str) -> Self {
        let (scheme, rest) = url.split_once("://").expect("the URL has a scheme");
        let (authority, target) = rest.find('/').map_or((rest, "/"), |at| rest.split_at(at));
        Self {
            address,
            source: None,
            tls: (scheme == "https").then(|| Tls::new(authority.split(':').next().unwrap_or_default())),
            h2: false,
            method: method.into(),
            authority: authority.into(),
            target: target.into(),
            headers: Vec::new(),
            body: Bytes::new(),
        }
    }

    /// Adds a header, even if there is one of that name.
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.into(), value.to_string()));
        self
    }

    pub fn body(mut self, body: impl Into<Bytes>) -> Self {
        self.body = body.into();
        self
    }

    /// Connects from this address of our own, such as `[127, 0, 0, 2]`.
    pub fn source(mut self, address: impl Into<IpAddr>) -> Self {
        self.source = Some(address.into());
        self
    }

    /// By ALPN on TLS, and by prior knowledge without.
    pub fn h2(mut self) -> Self {
        self.h2 = true;
        self.tls.iter_mut().for_each(|tls| tls.alpn = "h2");
        self
    }

    /// Over QUIC, to the same port.
    pub fn h3(mut self) -> Self {
        (self.h2, self.tls().alpn) = (true, "h3");
        self
    }

    /// `""` sends none.
    pub fn sni(mut self, name: &str) -> Self {
        self.tls().sni = name.into();
        self
    }

    pub fn tls_version(mut self, version: &'static SupportedProtocolVersion) -> Self {
        self.tls().versions = vec![version];
        self
    }

    pub fn client_certificate(mut self, certificate: &Certificate) -> Self {
        self.tls().identity = Some(certificate.clone());
        self
    }

    /// Like awaiting the request, but a broken connection is an error and not a panic.
    pub async fn try_send(self) -> Result<Response> {
        self.connect().await?.send(self).await
    }

    /// Opens the connection that this request would use, and sends nothing.
    pub async fn connect(&self) -> Result<Connection> {
        let Raw { stream, certificate } = self.raw().await?;
        let io = TokioIo::new(stream);
        let sender = if self.h2 {
            let mut builder = http2::Builder::new(TokioExecutor::new());
            let (sender, connection) = builder.max_header_list_size(1 << 20).handshake(io).await?;
            tokio::spawn(connection);
            Sender::Http2(sender)
        } else {
            let (sender, connection) = http1::handshake(io).await?;
            tokio::spawn(connection.with_upgrades());
            Sender::Http1(sender)
        };
        Ok(Connection { sender, certificate })
    }

    /// The same connection, with nothing but the TLS handshake done. One over QUIC takes HTTP/2's frames.
    pub async fn raw(&self) -> Result<Raw> {
        if let Some(tls) = self.tls.as_ref().filter(|tls| tls.alpn == "h3") {
            return within("a connection", crate::http3::open(self.address, self.source, tls)).await;
        }
        Ok(within("a connection", Raw::open(self.address, self.source, self.tls.as_ref())).await?)
    }

    fn tls(&mut self) -> &mut Tls {
        self.tls.as_mut().expect("TLS settings need an https URL")
    }
}

impl IntoFuture for Request {
    type Output = Response;
    type IntoFuture = BoxFuture<'static, Response>;

    fn into_future(self) -> Self::IntoFuture {
        let name = format!("{} {}{}", self.method, self.authority, self.target);
        Box::pin(async move { self.try_send().await.unwrap_or_else(|error| panic!("{name}: {error:#}")) })
    }
}

/// One connection, for several requests.
pub struct Connection {
    sender: Sender,
    certificate: Option<CertificateDer<'static>>,
}

impl Connection {
    /// A second handle on an HTTP/2 connection, for requests side by side.
    pub fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        Some(Self { sender: Sender::Http2(sender.clone()), certificate: self.certificate.clone() })
    }

    pub async fn send(&mut self, request: Request) -> Result<Response> {
        within("a response", async {
            let (head, body) = self.stream(request).await?.into_parts();
            let body = body.collect().await?.to_bytes();
            let certificate = self.certificate.clone();
            Ok(Response { status: head.status.as_u16(), headers: head.headers, body, certificate })
        })
        .await
    }

    /// Returns as soon as the response's head has arrived.
    pub async fn stream(&mut self, request: Request) -> Result<http::Response<Incoming>> {
        let Request { method, authority, target, .. } = &request;
        let mut builder = http::Request::builder().method(method.as_str());
        builder = match (&self.sender, &request.tls) {
            (Sender::Http1(_), _) => builder.uri(target).header("host", authority),
            (Sender::Http2(_), None) => builder.uri(format!("http://{authority}{target}")),
            (Sender::Http2(_), Some(_)) => builder.uri(format!("https://{authority}{target}")),
        };
        for (name, value) in &request.headers {
            builder = builder.header(name, value);
        }
        let request = builder.body(Full::new(request.body))?;
        Ok(match &mut self.sender {
            Sender::Http1(sender) => {
                sender.ready().await?;
                sender.send_request(request).await?
            }
            Sender::Http2(sender) => sender.send_request(request).await?,
        })
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// The leaf that the server showed.
    pub certificate: Option<CertificateDer<'static>>,
}

impl Response {
    /// The name of the echo backend that answered, or else the status.
    pub fn outcome(&self) -> String {
        serde_json::from_slice::<Echo>(&self.body)
            .map_or_else(|_| self.status.to_string(), |echo| echo.backend)
    }

    /// What the backend received.
    #[track_caller]
    pub fn echo(&self) -> Echo {
        match serde_json::from_slice(&self.body) {
            Ok(echo) => echo,
            Err(_) => panic!("no echo backend answered: {} {:?}", self.status, self.text()),
        }
    }

    /// The first header of that name.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().expect("the header is text"))
    }

    pub fn header_values(&self, name: &str) -> Vec<&str> {
        self.headers.get_all(name).iter().map(|value| value.to_str().expect("the header is text")).collect()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {:?}", self.text()))
    }

    /// Whether the server showed this certificate.
    pub fn shows(&self, certificate: &Certificate) -> bool {
        self.certificate.as_ref() == Some(&certificate.der)
    }
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}
