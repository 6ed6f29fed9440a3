//! The sockets that open and close with the table: TCP services' and Gateways' own.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::watch;

use super::accept::{BindProtocol, Listener};
use super::worker::WorkerContext;

const BIND_RETRY: Duration = Duration::from_secs(5);

/// Keeps one socket open for each of the table's ports, until `stop`. Connections outlive their socket.
pub async fn follow(context: Rc<WorkerContext>, mut stop: watch::Receiver<bool>) -> std::io::Result<()> {
    let mut wanted = context.server.ports.subscribe();
    // Dropping a sender closes its socket. A port that could not be bound has none.
    let mut sockets: BTreeMap<u16, Option<watch::Sender<bool>>> = BTreeMap::new();
    loop {
        let ports = wanted.borrow_and_update().clone();
        let (has_table, ports) = (ports.is_some(), ports.unwrap_or_default());
        sockets.retain(|port, _| ports.contains(port));
        for port in ports {
            if let Some(Some(_)) = sockets.get(&port) {
                continue;
            }
            let listener =
                Listener::bind((context.server.addresses.http.ip(), port).into(), BindProtocol::Port(port));
            if let (Err(error), false) = (&listener, sockets.contains_key(&port)) {
                tracing::error!("{error}");
            }
            let serve = |listener: Listener| {
                let (close, closed) = watch::channel(false);
                tokio::task::spawn_local(listener.serve(context.clone(), closed));
                close
            };
            sockets.insert(port, listener.ok().map(serve));
        }
        let unbound = sockets.iter().filter(|(_, socket)| socket.is_none()).map(|(port, _)| *port);
        context.server.unbound_ports.send_replace(unbound.collect());
        if has_table {
            context.server.awaits_ports.store(false, Ordering::SeqCst);
        }
        tokio::select! {
            _ = wanted.changed() => {}
            () = tokio::time::sleep(BIND_RETRY), if sockets.values().any(Option::is_none) => {}
            _ = stop.wait_for(|stop| *stop) => return Ok(()),
        }
    }
}
