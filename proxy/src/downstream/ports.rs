//! The sockets that open and close with the table: TCP and UDP services', and Gateways' own.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use postern_core::spec::BindId;
use socket2::Type;
use tokio::sync::watch;

use super::accept::{self, BindProtocol, Listener};
use super::worker::WorkerContext;
use super::{StartError, udp};

const BIND_RETRY: Duration = Duration::from_secs(5);

/// Keeps one socket open for each of the table's ports, until `stop`. Connections outlive their socket.
pub async fn follow(context: Rc<WorkerContext>, mut stop: watch::Receiver<bool>) -> std::io::Result<()> {
    let mut wanted = context.server.ports.subscribe();
    // Dropping a sender closes its socket.
    let mut sockets: BTreeMap<BindId, watch::Sender<bool>> = BTreeMap::new();
    loop {
        let ports = wanted.borrow_and_update().clone();
        let (has_table, ports, mut unbound) = (ports.is_some(), ports.unwrap_or_default(), BTreeMap::new());
        sockets.retain(|port, _| ports.contains(port));
        for port in ports {
            let Entry::Vacant(free) = sockets.entry(port) else { continue };
            let (close, closed) = watch::channel(false);
            match open(&context, port, closed) {
                Ok(()) => _ = free.insert(close),
                Err(error) => _ = unbound.insert(port, describe(error)),
            }
        }
        let is_lacking = !unbound.is_empty();
        context.server.unbound_ports.send_replace(unbound);
        if has_table {
            context.server.awaits_ports.store(false, Ordering::SeqCst);
        }
        tokio::select! {
            _ = wanted.changed() => {}
            () = tokio::time::sleep(BIND_RETRY), if is_lacking => {}
            _ = stop.wait_for(|stop| *stop) => return Ok(()),
        }
    }
}

fn open(context: &Rc<WorkerContext>, bind: BindId, closed: watch::Receiver<bool>) -> Result<(), StartError> {
    let ip = context.server.addresses.http.ip();
    match bind {
        BindId::Port(port) => {
            let listener = Listener::bind((ip, port).into(), BindProtocol::Port(port))?;
            tokio::task::spawn_local(listener.serve(context.clone(), closed));
        }
        BindId::UdpPort(port) => {
            let socket = accept::bind((ip, port).into(), Type::DGRAM)?;
            tokio::task::spawn_local(udp::serve(context.worker.clone(), socket.into(), port, closed));
        }
        BindId::Http | BindId::Https => {}
    }
    Ok(())
}

fn describe(error: StartError) -> String {
    let StartError::Listen { protocol, address, cause } = error else { return error.to_string() };
    format!("cannot listen on the {protocol} port {}: {cause}", address.port())
}
