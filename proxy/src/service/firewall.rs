//! Shows a request and its response to the firewall, off the workers and in a fair queue. A request that cannot be
//! inspected is refused.

use std::future::poll_fn;
use std::net::Ipv4Addr;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, LOCATION, TRANSFER_ENCODING};
use http::{HeaderValue, Response};
use postern_core::policy::{LocalResponse, header_value};
use postern_core::request::push_escaped;
use postern_core::spec::{Firewall, InspectedHead, Intervention, Reason, Transaction};
use tokio::time::{Instant, timeout_at};

use super::exchange::Exchange;
use super::matching::party;
use super::{Outcome, buffering, representation};
use crate::net::body::{Next, Part, RequestBody};
use crate::net::fair_queue::{FairQueue, Permit};
use crate::upstream::{BodySource, UpstreamBody};

const MAX_WAITING: usize = 4096;
/// Of a body, for one job.
const BATCH_BYTES: usize = 256 << 10;
/// The engine holds what it inspects in memory, whatever its own limits say.
const MAX_REQUEST_BYTES: usize = 128 << 20;
const MAX_RESPONSE_BYTES: usize = 1 << 20;
/// How long a response of unknown length is held back. It may be a stream that never ends.
const STREAM_WAIT: Duration = Duration::from_secs(1);

pub struct Inspections(FairQueue);

impl Inspections {
    pub fn new(workers: usize) -> Self {
        // A thread for each worker, since every request may need one.
        Self(FairQueue::new(2 * workers, MAX_WAITING))
    }
}

pub async fn inspect_request(firewall: &Firewall, exchange: &mut Exchange) -> Result<(), LocalResponse> {
    exchange.body.limit_to(exchange.policies().and_then(|policies| policies.routing.max_body_bytes));
    let has_body = exchange.body.length() != Some(0) && !buffering::is_stream(exchange);
    let (rules, head) = (firewall.rules.clone(), head(firewall, exchange)?);
    let mut transaction = run(turn(exchange).await?, move || {
        let mut transaction = rules.inspect(&head)?;
        (!has_body).then(|| transaction.end_request()).transpose().map(|_| transaction)
    })
    .await?;
    if has_body {
        transaction = inspect_request_body(transaction, exchange).await?;
    }
    // After an internal redirect, only the last route's rules see the response.
    if exchange.request.is_redirected() {
        exchange.inspections.clear();
    }
    exchange.inspections.push(transaction);
    Ok(())
}

async fn inspect_request_body(
    mut transaction: Box<dyn Transaction>,
    exchange: &mut Exchange,
) -> Result<Box<dyn Transaction>, LocalResponse> {
    buffering::prepare(exchange);
    buffering::spool(exchange).await?;
    if !exchange.body.is_received() {
        return Err(Reason::SpoolFull.into());
    }
    let (mut body, mut given, mut is_done) = (exchange.body.copy(), 0, false);
    while !is_done {
        // First, so that a request holds no batch while it waits.
        let (permit, mut batch) = (turn(exchange).await?, Vec::new());
        while batch.len() < BATCH_BYTES
            && let Some(Part::Data(data)) = poll_fn(|cx| body.poll_next(cx)).await?
        {
            batch.extend_from_slice(&data);
        }
        given += batch.len();
        if given > MAX_REQUEST_BYTES {
            return Err(Reason::BodyTooLarge.into());
        }
        let is_last = body.is_exhausted();
        (transaction, is_done) = run(permit, move || {
            let is_done = transaction.add_request_body(&batch)? < given || is_last;
            is_done.then(|| transaction.end_request()).transpose().map(|_| (transaction, is_done))
        })
        .await?;
    }
    Ok(transaction)
}

/// The start of the body is held back until the firewall has seen it. Our own responses are not inspected.
pub async fn inspect_response(exchange: &mut Exchange, outcome: Outcome) -> Outcome {
    let Some(mut transaction) = exchange.inspections.pop() else { return outcome };
    let (head, rest) = outcome?.into_parts();
    let is_stream = !representation::has_type(&head.headers, None)
        || representation::has_type(&head.headers, Some(&["text/event-stream".into()]))
        || matches!(rest, UpstreamBody::Tunnel(_));
    let deadline = (!head.headers.contains_key(CONTENT_LENGTH)).then(|| Instant::now() + STREAM_WAIT);
    let mut body = HeldBack { start: Vec::new(), trailers: None, rest };
    let (mut unseen_head, mut is_done) = (Some((head.status, head.headers.clone())), false);
    while !is_done {
        let seen = body.start.len();
        let is_last = is_stream || !body.gather(&mut exchange.body, deadline).await?;
        let (head, batch, given) = (unseen_head.take(), body.start[seen..].to_vec(), body.start.len());
        (transaction, is_done) = run(turn(exchange).await?, move || {
            head.map(|(status, headers)| transaction.begin_response(status, &headers)).transpose()?;
            let is_done =
                transaction.add_response_body(&batch)? < given || is_last || given >= MAX_RESPONSE_BYTES;
            is_done.then(|| transaction.end_response()).transpose().map(|_| (transaction, is_done))
        })
        .await?;
    }
    let is_untouched = body.start.is_empty() && body.trailers.is_none();
    Ok(Response::from_parts(head, if is_untouched { body.rest } else { UpstreamBody::Other(Box::new(body)) }))
}

fn head(firewall: &Firewall, exchange: &Exchange) -> Result<InspectedHead, Reason> {
    let (request, variables) = (&exchange.request, exchange.variables());
    let id = firewall.transaction_id.as_ref().map(|id| variables.expand(id)).transpose()?;
    let (mut target, mut headers) = (Vec::new(), request.headers.clone());
    push_escaped(request.target.as_bytes(), |byte| !byte.is_ascii_graphic(), &mut target);
    // It left with the hop-by-hop headers, and rules expect a body to be framed.
    if exchange.body.length().is_none() {
        headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    let own = request.peer.local_address.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    Ok(InspectedHead {
        id: id.as_deref().unwrap_or(variables.request_id().as_bytes()).escape_ascii().to_string(),
        client: (request.client.address, request.peer.port).into(),
        server: (own, request.ports.of(request.peer.secure)).into(),
        method: request.method.clone(),
        target: String::from_utf8_lossy(&target).into_owned(),
        version: request.version,
        headers,
    })
}

async fn turn(exchange: &Exchange) -> Result<Permit, Reason> {
    let queue = &exchange.connection.worker.shared.access.inspections.0;
    queue.acquire(party(exchange)).await.ok_or(Reason::FirewallFailed)
}

async fn run<T: Send + 'static>(
    permit: Permit,
    job: impl FnOnce() -> Result<T, Intervention> + Send + 'static,
) -> Result<T, LocalResponse> {
    match permit.run(job).await {
        Some(Ok(result)) => Ok(result),
        Some(Err(Intervention::Deny { status, location })) => {
            let headers = Vec::from_iter(location.map(|url| (LOCATION, header_value(url.as_bytes()))));
            Err(LocalResponse { status, headers, ..Reason::FirewallDenied.into() })
        }
        Some(Err(Intervention::Failed)) | None => Err(Reason::FirewallFailed.into()),
    }
}

/// A body whose start has been read.
struct HeldBack {
    start: Vec<u8>,
    trailers: Option<Part>,
    rest: UpstreamBody,
}

impl HeldBack {
    /// Reads one more batch. False if the body ends first, or the deadline passes.
    async fn gather(&mut self, upload: &mut RequestBody, deadline: Option<Instant>) -> Result<bool, Reason> {
        let wanted = self.start.len() + BATCH_BYTES;
        while self.start.len() < wanted {
            let next = poll_fn(|cx| self.rest.poll_next(cx, upload));
            let next = match deadline {
                Some(deadline) => timeout_at(deadline, next).await.unwrap_or(Ok(None)),
                None => next.await,
            };
            match next? {
                Some(Part::Data(data)) => self.start.extend_from_slice(&data),
                end => {
                    self.trailers = end;
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

impl BodySource for HeldBack {
    fn poll_next(&mut self, cx: &mut Context<'_>, upload: &mut RequestBody) -> Poll<Next> {
        if !self.start.is_empty() {
            return Poll::Ready(Ok(Some(Part::Data(Bytes::from(std::mem::take(&mut self.start))))));
        }
        self.trailers
            .take()
            .map_or_else(|| self.rest.poll_next(cx, upload), |last| Poll::Ready(Ok(Some(last))))
    }

    fn while_blocked(&mut self, cx: &mut Context<'_>, upload: &mut RequestBody) -> Result<(), Reason> {
        self.rest.while_blocked(cx, upload)
    }

    fn check_permit(&self, cx: &mut Context<'_>) -> Result<(), Reason> {
        self.rest.check_permit(cx)
    }

    fn remaining(&self) -> Option<u64> {
        self.rest.remaining().filter(|_| self.trailers.is_none()).map(|rest| rest + self.start.len() as u64)
    }
}
