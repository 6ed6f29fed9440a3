//! OTLP's one call, over gRPC or HTTP, on a connection that is kept.

use std::error::Error;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST, TE};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use postern_core::spec::{Collector, HttpVersion};
use prost::Message;
use tokio::time::timeout;

use super::messages::{ExportRequest, ExportResponse};
use crate::net::grpc;
use crate::upstream::connect_to_operators;

const GRPC_METHOD: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const MAX_RESPONSE_BYTES: usize = 64 << 10;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Default)]
pub struct Client(Option<(Collector, Connection)>);

enum Connection {
    Http(http1::SendRequest<Full<Bytes>>),
    Grpc(h2::client::SendRequest<Bytes>),
}

impl Client {
    /// Gives the number of spans that the collector rejected.
    pub async fn export(&mut self, collector: &Collector, request: &ExportRequest) -> Outcome<u64> {
        let kept = self.0.take().filter(|(known, _)| known == collector);
        let exchange = async {
            // The collector may have closed it meanwhile.
            if let Some((_, mut connection)) = kept
                && let Ok(response) = connection.call(collector, request).await
            {
                return Ok((connection, response));
            }
            let mut connection = Connection::open(collector).await?;
            connection.call(collector, request).await.map(|response| (connection, response))
        };
        let (connection, response) =
            timeout(collector.timeout, exchange).await.map_err(|_| "it did not answer in time")??;
        self.0 = Some((collector.clone(), connection));
        Ok(response.partial_success.map_or(0, |partial| partial.rejected_spans))
    }
}

impl Connection {
    async fn open(collector: &Collector) -> Outcome<Self> {
        let version = if collector.path.is_some() { HttpVersion::Http1 } else { HttpVersion::Http2 };
        let stream =
            connect_to_operators(&collector.host, collector.port, collector.tls.as_deref(), version).await?;
        if version == HttpVersion::Http2 {
            let (sender, connection) = h2::client::handshake(stream).await?;
            tokio::spawn(connection);
            return Ok(Self::Grpc(sender));
        }
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self::Http(sender))
    }

    async fn call(&mut self, collector: &Collector, message: &ExportRequest) -> Outcome<ExportResponse> {
        let Collector { host, port, .. } = collector;
        let authority =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let head =
            collector.headers.iter().fold(Request::post("/"), |head, (name, value)| head.header(name, value));
        match self {
            Self::Http(sender) => {
                let head = head.uri(collector.path.as_deref().unwrap_or("/")).header(HOST, authority);
                let request = head
                    .header(CONTENT_TYPE, "application/x-protobuf")
                    .body(message.encode_to_vec().into())?;
                sender.ready().await?;
                let response = sender.send_request(request).await?;
                check(response.status())?;
                let body = Limited::new(response.into_body(), MAX_RESPONSE_BYTES).collect().await?;
                Ok(ExportResponse::decode(body.to_bytes()).unwrap_or_default())
            }
            Self::Grpc(sender) => {
                let scheme = if collector.tls.is_some() { "https" } else { "http" };
                let head = head.uri(format!("{scheme}://{authority}{GRPC_METHOD}"));
                let request = head.header(CONTENT_TYPE, grpc::CONTENT_TYPE).header(TE, "trailers").body(())?;
                let (response, mut upload) = sender.clone().ready().await?.send_request(request, false)?;
                upload.send_data(grpc::frame(message), true)?;
                let (head, mut download) = response.await?.into_parts();
                check(head.status)?;
                let mut body = Vec::new();
                while let Some(data) =
                    download.data().await.transpose()?.filter(|_| body.len() < MAX_RESPONSE_BYTES)
                {
                    download.flow_control().release_capacity(data.len())?;
                    body.extend_from_slice(&data);
                }
                match download.trailers().await?.unwrap_or(head.headers).get("grpc-status") {
                    Some(status) if status == "0" => Ok(grpc::unframe(&body).unwrap_or_default()),
                    status => Err(format!("it answered with the gRPC status {status:?}").into()),
                }
            }
        }
    }
}

fn check(status: StatusCode) -> Outcome<()> {
    if status.is_success() { Ok(()) } else { Err(format!("it answered {status}").into()) }
}
