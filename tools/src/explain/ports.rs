//! Where a TCP connection or a UDP datagram goes: to a Gateway's route, or to a ConfigMap's Service.

use postern_core::spec::{Socket, Transport, WeightedBackend};

use super::binds::belongs;
use super::explanation::NO_CONNECTION;
use super::views::{BackendView, ListenerView, RuleView};
use super::{Explanation, Model, Outcome, Query, words};

impl Model {
    pub(super) fn explain_port(&self, query: &Query, transport: &str) -> Explanation {
        let is_there =
            |socket: &&Socket| self.gateway.as_ref().is_none_or(|gateway| belongs(socket, gateway));
        let on_port = self
            .spec
            .sockets
            .iter()
            .filter(|it| (it.public_port, it.bind.protocol()) == (query.port, transport));
        let on_port = Vec::from_iter(on_port.filter(is_there));
        let mut sockets = on_port.iter().filter(|socket| socket.is_raw() || socket.stream().is_some());
        let mut found = Explanation { request: query.to_string(), ..Explanation::default() };
        let refuse = |found: Explanation, why: &str| Explanation {
            status: Some(0),
            reason: Some(NO_CONNECTION.into()),
            notes: vec![why.to_owned()],
            ..found
        };
        let Some(socket) = sockets.next() else {
            let by_name = "the port's routes go by a name, so ask with `http://`, `https://` or `tls://`";
            return refuse(found, if on_port.is_empty() { "nothing listens on the port" } else { by_name });
        };
        let others = words::list(sockets.map(|other| &other.listeners[0].origin.owner));
        found.notes.extend((!others.is_empty()).then(|| {
            format!("this port is also served at another address, by {others}; `--gateway` chooses")
        }));

        let listener = &socket.listeners[0];
        let route = socket.raw_route();
        let targets = match socket.stream() {
            Some(stream) => {
                found.notes.push(format!("{} gives the port to this Service", listener.origin.owner));
                vec![WeightedBackend::new(stream.backend.clone(), Transport::default())]
            }
            None => {
                found.listener = Some(ListenerView::of(socket, listener));
                found.rule = route.map(|route| RuleView::of(route, self.secrecy));
                route.map_or(Vec::new(), |route| route.targets().to_vec())
            }
        };
        if targets.iter().all(|target| target.refusal().is_some()) {
            return refuse(found, "the listener has no route with a backend that may be used");
        }
        let view = |target| BackendView {
            protocol: transport.to_owned(),
            status: None,
            ..BackendView::of(target, None, &self.spec)
        };
        Explanation { outcome: Outcome::Forward, backends: targets.iter().map(view).collect(), ..found }
    }
}
