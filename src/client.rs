//! A client for running proxies. It dials only the address that it was given, and follows no redirect.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::header::HOST;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_ADMIN_RESPONSE_BYTES: usize = 256 << 20;

/// `http://HOST:PORT` or `https://HOST:PORT`. Without a scheme it is HTTP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub is_https: bool,
    pub host: String,
    pub port: u16,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "write an address with no path, such as `http://localhost:10254`";
        let uri: Uri = text.trim().parse().map_err(|_| EXPECTED)?;
        let is_https = match uri.scheme_str() {
            None | Some("http") => false,
            Some("https") => true,
            Some(_) => return Err(EXPECTED),
        };
        let host =
            uri.host().filter(|host| !host.is_empty() && matches!(uri.path(), "" | "/")).ok_or(EXPECTED)?;
        Ok(Self {
            is_https,
            host: host.to_owned(),
            port: uri.port_u16().unwrap_or(if is_https { 443 } else { 80 }),
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", if self.is_https { "https" } else { "http" }, self.host, self.port)
    }
}

impl Address {
    /// Sends one request on a new connection. Over TLS, its Host is the server name, and any certificate will do.
    /// With a `client`, a PROXY header that names it goes first.
    pub async fn send(
        &self,
        request: Request<Empty<Bytes>>,
        client: Option<IpAddr>,
    ) -> anyhow::Result<Response<Incoming>> {
        let sending = async {
            let mut tcp = TcpStream::connect((self.host.trim_matches(['[', ']']), self.port)).await?;
            if let Some(client) = client {
                tcp.write_all(self.proxy_header(client, tcp.local_addr()?.port()).as_bytes()).await?;
            }
            if !self.is_https {
                return exchange(tcp, request).await;
            }
            let host = request
                .headers()
                .get(HOST)
                .and_then(|host| postern_core::request::HostName::parse(host.clone()).ok());
            exchange(proxy::connect_unverified(tcp, host.unwrap_or_default().name()).await?, request).await
        };
        timeout(TIMEOUT, sending).await.map_err(|_| anyhow!("no answer in {TIMEOUT:?}"))?
    }

    /// As a balancer on the usual port would write it. The port that we dial may be a `port-forward`'s.
    fn proxy_header(&self, client: IpAddr, client_port: u16) -> String {
        let (family, balancer) = if client.is_ipv4() { ("TCP4", "127.0.0.1") } else { ("TCP6", "::1") };
        format!(
            "PROXY {family} {client} {balancer} {client_port} {}\r\n",
            if self.is_https { 443 } else { 80 }
        )
    }

    /// Reads JSON from a postern admin port.
    pub async fn admin<T: DeserializeOwned>(&self, target: &str) -> anyhow::Result<T> {
        let body = self.read(self.open_admin(target).await?).await?;
        serde_json::from_slice(&body).with_context(|| format!("{self} is not a postern admin port"))
    }

    /// The body of a postern admin port's answer, unless it refuses.
    pub async fn open_admin(&self, target: &str) -> anyhow::Result<Incoming> {
        let request =
            Request::get(target).header(HOST, format!("{}:{}", self.host, self.port)).body(Empty::new())?;
        let response = self.send(request, None).await.with_context(|| {
            format!(
                "cannot reach the admin port at {self}; for a pod, run `kubectl port-forward POD 10254` first"
            )
        })?;
        let status = response.status();
        if !status.is_success() {
            let body = self.read(response.into_body()).await?;
            let text = String::from_utf8_lossy(&body[..body.len().min(300)]).into_owned();
            bail!("{self} answered {status}: {}", tools::text::escape(text.trim()));
        }
        Ok(response.into_body())
    }

    async fn read(&self, body: Incoming) -> anyhow::Result<Bytes> {
        let body = timeout(TIMEOUT, Limited::new(body, MAX_ADMIN_RESPONSE_BYTES).collect()).await?;
        Ok(body.map_err(|error| anyhow!("cannot read the answer of {self}: {error}"))?.to_bytes())
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<Empty<Bytes>>,
) -> anyhow::Result<Response<Incoming>> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender.send_request(request).await?)
}
