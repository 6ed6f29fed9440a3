//! UDP services and UDPRoutes. Each client address and port has a session: a socket of its own, to one endpoint.
//!
//! A datagram that cannot be sent at once is dropped, as the network may do.

use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use postern_core::spec::{BackendId, BindId, Reason};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::task::coop::consume_budget;
use tokio::time::{Instant, sleep_until};

use super::relay;
use crate::net::budget::{ClientPermit, PermitState, client_holder};
use crate::service::Worker;
use crate::telemetry::{Dropped, StreamRecord};
use crate::upstream::{self, Backend};

const IDLE: Duration = Duration::from_secs(60);
const DATAGRAM_BYTES: usize = 64 << 10;
/// While a session's socket is being opened, datagrams wait until there are this many bytes or this many of them.
const WAITING_BYTES: u64 = 16 << 10;
const WAITING_DATAGRAMS: usize = 64;

struct Port {
    worker: Rc<Worker>,
    socket: UdpSocket,
    number: u16,
    sessions: RefCell<HashMap<SocketAddr, Rc<Session>>>,
    /// Every datagram passes through it, between two awaits.
    buffer: RefCell<Vec<u8>>,
}

struct Session {
    backend: Arc<Backend>,
    status: Arc<PermitState>,
    upstream: OnceCell<(UdpSocket, SocketAddr)>,
    waiting: RefCell<Vec<Vec<u8>>>,
    received_bytes: Cell<u64>,
    last_used: Cell<Instant>,
    replaced: Notify,
}

/// Sessions end with their port.
pub async fn serve(
    worker: Rc<Worker>,
    socket: std::net::UdpSocket,
    number: u16,
    mut closed: watch::Receiver<bool>,
) -> io::Result<()> {
    let (socket, buffer) = (UdpSocket::from_std(socket)?, Vec::with_capacity(DATAGRAM_BYTES).into());
    let port = Rc::new(Port { worker, socket, number, sessions: RefCell::default(), buffer });
    let mut tasks = JoinSet::new();
    loop {
        consume_budget().await;
        tokio::select! {
            ready = port.socket.readable() => ready.map(|()| port.receive(&mut tasks))?,
            Some(_) = tasks.join_next() => {}
            _ = closed.wait_for(|closed| *closed) => return Ok(()),
        }
    }
}

impl Port {
    fn receive(self: &Rc<Self>, tasks: &mut JoinSet<()>) {
        let mut datagram = self.buffer.borrow_mut();
        datagram.clear();
        if let Ok((_, client)) = self.socket.try_recv_buf_from(&mut *datagram) {
            match self.session(client, tasks) {
                Ok(session) => session.send(&datagram),
                Err(dropped) => self.worker.shared.counters.count(dropped),
            }
        }
    }

    fn session(self: &Rc<Self>, client: SocketAddr, tasks: &mut JoinSet<()>) -> Result<Rc<Session>, Dropped> {
        let table = self.worker.shared.table.load();
        let bind = BindId::UdpPort(self.number);
        let (service, listener) =
            (table.route_table.socket(bind).and_then(|it| it.stream()), table.route_table.raw_listener(bind));
        let targets = listener.map_or(&[][..], |listener| listener.relay_targets(""));
        let is_wanted = |id: &BackendId| {
            service.is_some_and(|it| it.backend == *id)
                || targets.iter().any(|it| it.backend == *id && it.refusal().is_none())
        };
        let mut sessions = self.sessions.borrow_mut();
        if let Some(session) = sessions.get(&client) {
            let current = table.backend(&session.backend.id).filter(|it| is_wanted(&it.id));
            if current.is_some_and(|backend| session.leads_to(backend)) {
                return Ok(session.clone());
            }
            session.replaced.notify_one();
        }
        let id = match listener {
            Some(listener) => Some(relay::choose(listener, "")?),
            None => service.map(|route| &route.backend),
        };
        let backend = id.and_then(|id| table.backend(id)).ok_or(Dropped::NoBackend)?;
        let permit =
            self.worker.shared.budget.admit_udp_session(client.ip()).ok_or(Dropped::ConnectionLimit)?;
        let session = Rc::new(Session {
            backend: backend.clone(),
            status: permit.status().cloned().unwrap_or_default(),
            upstream: OnceCell::new(),
            waiting: RefCell::default(),
            received_bytes: Cell::new(0),
            last_used: Cell::new(Instant::now()),
            replaced: Notify::new(),
        });
        sessions.insert(client, session.clone());
        tasks.spawn_local(self.clone().run(client, session.clone(), permit));
        Ok(session)
    }

    async fn run(self: Rc<Self>, client: SocketAddr, session: Rc<Session>, permit: ClientPermit) {
        let canonical = SocketAddr::new(client.ip().to_canonical(), client.port());
        let mut record = StreamRecord::new("UDP", self.number, canonical, session.backend.id.clone());
        let outcome = permit.unless_shed(pin!(self.relay(client, &session, &mut record))).await;
        record.reason = outcome.unwrap_or(Err(Reason::Overloaded)).err();
        record.received_bytes = session.received_bytes.get();
        self.worker.record_stream(&record);
        let mut sessions = self.sessions.borrow_mut();
        if sessions.get(&client).is_some_and(|known| Rc::ptr_eq(known, &session)) {
            sessions.remove(&client);
        }
    }

    async fn relay(
        &self,
        client: SocketAddr,
        session: &Session,
        record: &mut StreamRecord,
    ) -> Result<(), Reason> {
        let (shared, holder) = (&self.worker.shared, client_holder(client.ip()));
        let (socket, lease, endpoint) =
            upstream::associate(&self.worker.pool, &session.backend, holder, shared.config.timeouts.connect)
                .await?;
        record.connected(endpoint.address);
        let (socket, _) = session.upstream.get_or_init(|| (socket, endpoint.address));
        session.waiting.take().iter().for_each(|datagram| drop(SockRef::from(socket).send(datagram)));
        let idle = shared.table.load().settings.streams.idle_timeout.unwrap_or(IDLE);
        let answers = async {
            while session.last_used.get().elapsed() < idle {
                consume_budget().await;
                tokio::select! {
                    _ = socket.ready(Interest::READABLE | Interest::ERROR) => {}
                    () = sleep_until(session.last_used.get() + idle) => continue,
                    () = session.replaced.notified() => break,
                }
                // The kernel reports an ICMP error this way, when nothing listens on the endpoint's port.
                if socket
                    .try_io(Interest::ERROR, || socket.take_error()?.ok_or(io::ErrorKind::WouldBlock.into()))
                    .is_ok()
                {
                    session.backend.blame(&endpoint, Reason::ConnectRefused);
                    return Err(Reason::ConnectRefused);
                }
                let mut datagram = self.buffer.borrow_mut();
                datagram.clear();
                if socket.try_recv_buf(&mut *datagram).is_ok() {
                    if record.sent_bytes == 0 {
                        endpoint.answered(record.started, record.started.elapsed());
                    }
                    record.sent_bytes +=
                        SockRef::from(&self.socket).send_to(&datagram, &client.into()).unwrap_or(0) as u64;
                    session.last_used.set(Instant::now());
                    shared.budget.begin_udp_idle(&session.status);
                }
            }
            Ok(())
        };
        lease.permit.unless_shed(pin!(answers)).await.unwrap_or(Err(Reason::Overloaded))
    }
}

impl Session {
    /// A client that never pauses must not stay with an endpoint that is gone.
    fn leads_to(&self, backend: &Arc<Backend>) -> bool {
        Arc::ptr_eq(&self.backend, backend)
            && !self.status.is_shed()
            && self.upstream.get().is_none_or(|(_, endpoint)| backend.has_endpoint(*endpoint))
    }

    fn send(&self, datagram: &[u8]) {
        let mut waiting = self.waiting.borrow_mut();
        match self.upstream.get() {
            Some((socket, _)) => drop(SockRef::from(socket).send(datagram)),
            None if self.received_bytes.get() < WAITING_BYTES && waiting.len() < WAITING_DATAGRAMS => {
                waiting.push(datagram.to_vec());
            }
            None => return,
        }
        self.received_bytes.update(|bytes| bytes + datagram.len() as u64);
        self.last_used.set(Instant::now());
        self.status.end_idle();
    }
}
