//! The `server` blocks of `http-snippet`, each as a listener on ports of its own.

use std::sync::Arc;

use postern_core::spec::{
    BindId, Dialect, Host, HostPattern, Listener, ListenerOrigin, ObjectRef, Origin, Rule, Security, Socket,
    Traffic,
};

use super::policies;
use crate::configmap::Globals;
use crate::context::Report;
use crate::objects::Kind;
use crate::snippets::{OwnServer, Ranking};
use crate::{Code, Diagnostic, Field, Options};

/// Adds them to `sockets`, which hold the ports that are taken.
pub(crate) fn add(sockets: &mut Vec<Socket>, globals: &Globals, options: &Options, report: &mut Report) {
    let Some(owner) = options.config_map.as_ref().map(|key| key.of_kind(Kind::ConfigMap.name())) else {
        return;
    };
    for server in &globals.http.servers {
        let host = host(server, &owner, globals);
        for &(port, _) in &server.ports {
            let is_free = options.gateways.fixed_ports().all(|it| it != port)
                && sockets.iter().all(|it| it.bind != BindId::Port(port));
            let Some(host) = host.clone().filter(|_| is_free) else {
                let cause = match is_free {
                    true => {
                        format!("the `server` on the port {port} has too many locations under one with `^~`")
                    }
                    false => format!("the port {port} of its `server` is in use by postern or a TCP service"),
                };
                let diagnostic = Diagnostic::new(Code::PortNotServed, cause, "change that `server`");
                report
                    .add(diagnostic.about(owner.clone()).in_field(Field::Other("data[http-snippet]".into())));
                continue;
            };
            let listener = Listener {
                origin: ListenerOrigin {
                    parent: owner.clone(),
                    owner: owner.clone(),
                    name: port.to_string().into(),
                },
                hostname: HostPattern::Any,
                security: Security::Plain,
                traffic: Traffic::Hosts([host].into_iter().collect()),
            };
            sockets.push(Socket::new(BindId::Port(port), port, Arc::new(listener)));
        }
    }
}

fn host(server: &OwnServer, owner: &ObjectRef, globals: &Globals) -> Option<Arc<Host>> {
    let snippet = server.snippet.clone().within(&globals.http);
    let mut policies = policies::for_local_responses(Dialect::IngressNginx, globals);
    let origin = Origin { object: owner.clone(), rule: Rule::Implied, declared_path: "".into(), place: None };
    let mut host = Host::new(HostPattern::Any, Vec::new());
    snippet.add_locations(&[(&snippet, origin)], &mut host.routes, Ranking::AsNginx, &policies).ok()?;
    policies.routing.script = snippet.steps();
    snippet.apply_to_host(&mut policies);
    Some(Arc::new(Host { policies: Some(Arc::new(policies)), ..host }))
}
