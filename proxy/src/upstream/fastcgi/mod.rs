//! FastCGI to a backend, with a connection for each request, as in ingress-nginx.

pub mod record;

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, Response};
use postern_core::spec::Reason;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::http1::decode::{Decoded, Decoder};
use super::http1::head::{HeadReader, MAX_HEAD_BYTES};
use super::{BodySource, Call, Failure, Lease, Leg, Stage, UpstreamBody};
use crate::net::body::{Next, Part, RequestBody};
use crate::net::header_case::head_length;
use crate::net::input::Input;
use crate::net::stream::Stream;
use crate::net::timer::InactivityTimer;

struct Transfer {
    stream: Stream,
    lease: Lease,
    input: Input,
    /// The application's output, out of its records.
    output: BytesMut,
    has_ended: bool,
    decoder: Decoder,
    inactivity: InactivityTimer,
    timeout: Duration,
}

/// The body's length is known.
pub(super) async fn send(
    leg: Leg<'_>,
    call: &Call<'_>,
    body: &mut RequestBody,
) -> Result<Response<UpstreamBody>, Failure> {
    let unanswered = |reason| Failure { reason, stage: Stage::Sent { reused: false } };
    let head = request_head(call, body.length().unwrap_or_default()).map_err(unanswered)?;
    let permit = leg.permit()?;
    let (mut stream, _descriptor) = leg.dial(&permit, call.timeouts).await?;
    let sent = permit.unless_shed(pin!(upload(&mut stream, head, body, call))).await;
    sent.ok_or(Failure::SHED)?.map_err(unanswered)?;

    let mut transfer = Transfer {
        stream,
        lease: Lease { _descriptor, permit },
        input: Input::default(),
        output: BytesMut::new(),
        has_ended: false,
        decoder: Decoder::UntilClose,
        inactivity: InactivityTimer::default(),
        timeout: call.timeouts.backend,
    };
    let invalid = |reason| Failure { reason, stage: Stage::Responding };
    let length = loop {
        match head_length(&transfer.output, 0) {
            Some(length) => break length,
            None if transfer.has_ended || transfer.output.len() > MAX_HEAD_BYTES => {
                return Err(invalid(Reason::BadResponse));
            }
            None => poll_fn(|cx| transfer.poll_fill(cx)).await.map_err(unanswered)?,
        }
    };
    let mut head = as_http(&transfer.output.split_to(length));
    let head = HeadReader::new(call.method, None).read(&mut head, &mut HeaderMap::new()).map_err(invalid)?;
    let head = head.ok_or(invalid(Reason::BadResponse))?;
    transfer.lease.permit.set_busy();
    transfer.decoder = head.decoder;
    Ok(head.response.map(|()| UpstreamBody::Other(Box::new(transfer))))
}

/// A CGI response's head, as the HTTP/1.0 head that it stands for.
pub fn as_http(head: &[u8]) -> BytesMut {
    let lines = || head.split_inclusive(|byte| *byte == b'\n');
    let is = |name: &str, line: &[u8]| {
        line.get(..name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name.as_bytes()))
    };
    let status = match lines().find(|line| is("status:", line)) {
        Some(line) => line["status:".len()..].trim_ascii(),
        None if lines().any(|line| is("location:", line)) => b"302",
        None => b"200",
    };
    let fields = lines().filter(|line| !is("status:", line) && !is("transfer-encoding:", line));
    [b"HTTP/1.0 ", status, b"\r\n"].into_iter().chain(fields).flatten().collect()
}

fn request_head(call: &Call<'_>, length: u64) -> Result<BytesMut, Reason> {
    let (mut out, own) = (BytesMut::new(), call.params.map_or(&[][..], Vec::as_slice));
    record::push_begin(&mut out);
    own.iter().try_for_each(|(name, value)| record::push_param(name.as_bytes(), value, &mut out))?;
    let mut push = |name: &str, value: &[u8]| match own.iter().any(|(taken, _)| taken == name) {
        true => Ok(()),
        false => record::push_param(name.as_bytes(), value, &mut out),
    };
    push("REQUEST_METHOD", call.method.as_str().as_bytes())?;
    push("CONTENT_LENGTH", if length > 0 { length.to_string() } else { String::new() }.as_bytes())?;
    let mut headers = call.headers.clone();
    for (name, value) in call.added_by.iter().flat_map(|request| request.added_headers()) {
        headers.insert(name, value.clone());
    }
    for name in headers.keys().filter(|name| ![CONTENT_LENGTH, CONTENT_TYPE].contains(name)) {
        let values = Vec::from_iter(headers.get_all(name).iter().map(|value| value.as_bytes()));
        let separator = if name == http::header::COOKIE { "; " } else { ", " };
        let name = format!("HTTP_{}", name.as_str().to_ascii_uppercase().replace('-', "_"));
        push(&name, &values.join(separator.as_bytes()))?;
    }
    record::push(record::PARAMS, &[], &mut out);
    Ok(out)
}

/// An application may answer and close without reading the body, so a failed write is left for the read to judge.
async fn upload(
    stream: &mut Stream,
    mut out: BytesMut,
    body: &mut RequestBody,
    call: &Call<'_>,
) -> Result<(), Reason> {
    loop {
        let next = timeout(call.timeouts.client, poll_fn(|cx| body.poll_next(cx))).await;
        let data = match next.map_err(|_| Reason::ClientTimeout)?? {
            Some(Part::Data(data)) if data.is_empty() => continue,
            Some(Part::Data(data)) => data,
            Some(Part::Trailers(_)) | None => Default::default(),
        };
        record::push(record::STDIN, &data, &mut out);
        let written = timeout(call.timeouts.send, stream.write_all_buf(&mut out)).await;
        if written.map_err(|_| Reason::BackendTimeout)?.is_err() || data.is_empty() {
            return Ok(());
        }
    }
}

impl Transfer {
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Reason>> {
        self.check_permit(cx)?;
        match self.input.poll_fill(cx, &mut self.stream) {
            Poll::Pending => {
                self.inactivity.poll_exceeds(cx, self.timeout).map(|()| Err(Reason::BackendTimeout))
            }
            Poll::Ready(Ok(0) | Err(_)) => Poll::Ready(Err(Reason::BackendClosed)),
            Poll::Ready(Ok(_)) => {
                self.inactivity.reset();
                self.has_ended = record::decode(&mut self.input.bytes, &mut self.output)?;
                Poll::Ready(Ok(()))
            }
        }
    }
}

impl BodySource for Transfer {
    fn poll_next(&mut self, cx: &mut Context<'_>, _: &mut RequestBody) -> Poll<Next> {
        loop {
            match self.decoder.decode(&mut self.output)? {
                Decoded::Data(data) => return Poll::Ready(Ok(Some(Part::Data(data)))),
                Decoded::End(_) => return Poll::Ready(Ok(None)),
                Decoded::NeedMore if self.has_ended => self.decoder.end_of_stream()?,
                Decoded::NeedMore => ready!(self.poll_fill(cx))?,
            }
        }
    }

    fn while_blocked(&mut self, cx: &mut Context<'_>, _: &mut RequestBody) -> Result<(), Reason> {
        self.check_permit(cx)
    }

    fn check_permit(&self, cx: &mut Context<'_>) -> Result<(), Reason> {
        if self.lease.permit.poll_shed(cx).is_ready() { Err(Reason::Overloaded) } else { Ok(()) }
    }

    fn remaining(&self) -> Option<u64> {
        self.decoder.remaining()
    }
}
