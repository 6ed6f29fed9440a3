//! What `routes` and `backends` share: where the table comes from, and which part of it to show.

use clap::Args;
use compiler::NamespacedName;
use postern_core::request::HostName;
use postern_core::routing::RouteTable;
use postern_core::spec::{BindId, Host, HostPattern, Listener, Socket, Spec};

use crate::explain::binds;

#[derive(Args, Default)]
pub struct Selection {
    /// Only what serves this name, or this host as it is declared
    #[arg(long, value_name = "NAME")]
    host: Option<String>,

    /// Only what belongs to this namespace
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// Only this Gateway's routes
    #[arg(long, value_name = "NS/NAME", value_parser = binds::parse_gateway)]
    pub gateway: Option<NamespacedName>,
}

/// A host, and the listener that has it unless Ingress does.
pub type Selected<'a> = (&'a Host, Option<(&'a Socket, &'a Listener)>);

impl Selection {
    pub fn of_host(name: &str) -> Self {
        Self { host: Some(name.to_owned()), ..Self::default() }
    }

    /// From a URL's query: any of `host`, `namespace` and `gateway`.
    pub fn decode(query: &str) -> Result<Self, String> {
        let gateway = parameter(query, "gateway").as_deref().map(binds::parse_gateway).transpose()?;
        Ok(Self { host: parameter(query, "host"), namespace: parameter(query, "namespace"), gateway })
    }

    /// A misspelt Gateway must not pass for one without routes.
    pub fn check(&self, spec: &Spec) -> Result<(), String> {
        binds::check_gateway(spec, self.gateway.as_ref())
    }

    /// Whether it leaves some hosts out.
    pub fn narrows_hosts(&self) -> bool {
        self.host.is_some() || self.gateway.is_some()
    }

    pub fn admits(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
    }

    /// Ingress's in order of precedence, and then each listener's.
    pub fn hosts<'a>(&self, spec: &'a Spec) -> Vec<Selected<'a>> {
        let mut all = Vec::from_iter(spec.ingress().hosts().iter().map(|host| (&**host, None)));
        for socket in &spec.sockets {
            for listener in socket.gateway_listeners() {
                let start = all.len();
                all.extend(listener.hosts().iter().map(|host| (&**host, Some((socket, listener)))));
                all[start..].sort_by_key(|(host, _)| order_of_trial(&host.pattern));
            }
        }
        if let Some(gateway) = &self.gateway {
            all.retain(|(_, place)| place.is_some_and(|(_, listener)| binds::is_of(listener, gateway)));
        }
        let Some(wanted) = &self.host else { return all };
        // A Gateway's `*.` is listed as `**.`, since it covers any depth.
        let is_declared = |(host, place): &Selected| {
            let label = host.pattern.label();
            *label == **wanted || (place.is_some() && label.strip_prefix('*') == Some(wanted))
        };
        match wanted
            .parse()
            .ok()
            .and_then(|host| HostName::parse(host).ok())
            .filter(|_| !wanted.contains('*'))
        {
            Some(name) => {
                let route_table = RouteTable::new(spec);
                all.retain(|selected| serves(&route_table, selected, name.name()));
            }
            None => all.retain(is_declared),
        }
        all
    }

    pub fn encode(&self) -> String {
        let gateway = self.gateway.as_ref().map(ToString::to_string);
        let given = [("host", &self.host), ("namespace", &self.namespace), ("gateway", &gateway)];
        let given = given.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
    }
}

/// Of a Gateway's wildcards, the longest is tried first.
fn order_of_trial(pattern: &HostPattern) -> (u8, usize) {
    match pattern {
        HostPattern::Exact(_) => (0, 0),
        HostPattern::Suffix(parent) => (1, usize::MAX - parent.len()),
        _ => (2, 0),
    }
}

/// Whether some request for the name is held against the host's routes.
fn serves(route_table: &RouteTable, (host, place): &Selected, name: &str) -> bool {
    let is_it = |other: &Host| std::ptr::eq(other, *host);
    let router = |bind| {
        Some(route_table.sni_match(bind, name).ok()??.listener).filter(|it| it.listener.is_of_gateway())
    };
    match place {
        Some((socket, _)) => {
            router(socket.bind).is_some_and(|router| router.covering(name).any(|it| is_it(&it.host)))
        }
        None => {
            let nearest = |bind| Some(&router(bind)?.covering(name).next()?.host.pattern);
            let is_taken = |bind| nearest(bind).is_some_and(|pattern| *pattern != HostPattern::Any);
            route_table
                .ingress()
                .router
                .virtual_host(name)
                .is_ok_and(|virtual_host| virtual_host.is_some_and(|virtual_host| is_it(&virtual_host.host)))
                && !(is_taken(BindId::Http) && is_taken(BindId::Https))
        }
    }
}

/// An empty one counts as absent.
pub fn parameter(query: &str, name: &str) -> Option<String> {
    let found =
        form_urlencoded::parse(query.as_bytes()).find(|(key, value)| key == name && !value.is_empty());
    found.map(|(_, value)| value.into_owned())
}
