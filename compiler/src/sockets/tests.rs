//! The compiled rules against a reference that holds the contest for each request, on random sockets.

use std::collections::BTreeMap;
use std::rc::Rc;

use postern_core::request::{ForwardingConfig, OwnPort, Peer, Request, TlsSession};
use postern_core::routing::{ListenerRouter, RouteTable, VirtualHost};
use postern_core::spec::{
    Action, Anchor, Case, Certificate, HostCertificates, ListenerOrigin, ObjectRef, Origin, PathMatch,
    Pattern, Reason, Route, Rule, ServedCertificate, ServerTls, Spec, Traffic,
};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use super::*;
use crate::gateway::intersection;

const NAMES: [&str; 7] = ["a.x", "b.x", "a.b.x", "c.a.b.x", "x", "a.y", ""];
const BINDS: [BindId; 3] = [BindId::Http, BindId::Https, BindId::Port(1)];

type Found<'a> = Option<&'a Arc<VirtualHost>>;

struct Reference<'a> {
    ingress: Option<&'a ListenerRouter>,
    listeners: HostMap<&'a ListenerRouter>,
}

impl<'a> Reference<'a> {
    fn new(table: &'a RouteTable, bind: BindId) -> Self {
        let listeners = table.gateway_listeners().filter(|(socket, _)| socket.bind == bind);
        Self {
            ingress: bind.is_shared().then(|| table.ingress()),
            listeners: listeners.map(|(_, it)| (&it.listener.hostname, it)).collect(),
        }
    }

    fn contestants(&self, name: &str) -> (Found<'a>, Option<&'a ListenerRouter>) {
        (
            self.ingress.and_then(|it| it.router.virtual_host(name).unwrap()),
            self.listeners.covering(name).next().copied(),
        )
    }

    fn host(&self, request: &Request) -> Result<Found<'a>, Reason> {
        let (ingress, listener) = self.contestants(request.host.name());
        let Some(listener) = listener else { return Ok(ingress) };
        let mut hosts = listener.covering(request.host.name()).peekable();
        let Some(&nearest) = hosts.peek() else {
            return if ingress.is_some() {
                Ok(ingress)
            } else {
                self.check(listener, &request.peer).map(|()| None)
            };
        };
        if let Some(ingress) = ingress {
            let is_declared =
                ingress.route(request).is_ok_and(|it| !ingress.routes()[it].origin.rule.is_fallback());
            if wins(ingress, &nearest.host.pattern)
                || (nearest.host.pattern == HostPattern::Any && is_declared)
            {
                return Ok(Some(ingress));
            }
        }
        self.check(listener, &request.peer)?;
        while let Some(host) = hosts.next() {
            let is_last =
                hosts.peek().is_none() && (ingress.is_none() || host.host.pattern != HostPattern::Any);
            if is_last || host.route(request).is_ok() {
                return Ok(Some(host));
            }
        }
        Ok(ingress.filter(|_| nearest.host.pattern == HostPattern::Any).or(Some(nearest)))
    }

    fn handshake(&self, name: &str) -> Option<(&'a ListenerRouter, Found<'a>)> {
        let (host, listener) = self.contestants(name);
        let of_ingress = self.ingress.map(|ingress| (ingress, host));
        let Some(listener) = listener else { return of_ingress };
        let nearest = listener.covering(name).next().map(|it| &it.host.pattern);
        let passes_any_name = listener.listener.hostname == HostPattern::Any
            && listener.listener.certificates().next().is_none();
        let is_ingress = host.is_some_and(|host| wins(host, nearest.unwrap_or(&HostPattern::Any)))
            || (nearest.is_none()
                && self.ingress.is_some_and(|it| it.certificate(name).is_some() || passes_any_name));
        if is_ingress { of_ingress } else { Some((listener, None)) }
    }

    fn check(&self, listener: &ListenerRouter, peer: &Peer) -> Result<(), Reason> {
        let is_suitable = match (&listener.listener.security, &peer.tls) {
            (Security::Passthrough, _) => false,
            (Security::Terminated { .. }, None) => peer.bind() == BindId::Https,
            (Security::Terminated { .. }, Some(session)) => {
                let by_sni = self.contestants(session.server_name.as_deref().unwrap()).1;
                by_sni.is_some_and(|it| std::ptr::eq(it, listener))
            }
            (_, session) => session.is_none(),
        };
        if is_suitable { Ok(()) } else { Err(Reason::Misdirected) }
    }
}

fn wins(ingress: &VirtualHost, routed: &HostPattern) -> bool {
    match ingress.host.pattern {
        HostPattern::Exact(_) => true,
        HostPattern::Any => false,
        _ => !matches!(routed, HostPattern::Exact(_)),
    }
}

fn object(kind: &'static str) -> ObjectRef {
    ObjectRef { kind, namespace: "n".into(), name: "o".into() }
}

fn certificate() -> ServedCertificate {
    static CERTIFICATE: std::sync::LazyLock<Arc<Certificate>> = std::sync::LazyLock::new(|| {
        let issued = rcgen::generate_simple_self_signed(["x".to_owned()]).unwrap();
        let (chain, key) = (issued.cert.pem(), issued.signing_key.serialize_pem());
        Arc::new(Certificate::from_pem(chain.as_bytes(), key.as_bytes()).unwrap())
    });
    ServedCertificate { secret: object("Secret"), certificate: CERTIFICATE.clone() }
}

fn gateway_patterns() -> Vec<HostPattern> {
    let exact = ["a.b.x", "a.x", "b.x"].map(|name| HostPattern::Exact(name.into()));
    let suffixes = ["b.x", "x"].map(|name| HostPattern::Suffix(name.into()));
    exact.into_iter().chain(suffixes).chain([HostPattern::Any]).collect()
}

fn ingress_patterns() -> Vec<HostPattern> {
    let pattern = Pattern::new(r"^c\.", Anchor::Anywhere, Case::Sensitive).unwrap();
    let mut all = gateway_patterns();
    all.extend(["b.x", "x"].map(|name| HostPattern::OneLabel(name.into())));
    all.extend([HostPattern::Leading("a".into()), HostPattern::regex("r".into(), pattern)]);
    all.sort();
    all
}

fn hosts(patterns: Vec<HostPattern>) -> impl Strategy<Value = Vec<Arc<Host>>> {
    let declared = Rule::Path { rule: 0, path: 0 };
    let routes = [("/p", declared), ("/q", declared), ("", Rule::DefaultBackend)].map(|(path, rule)| {
        Arc::new(Route {
            origin: Origin { object: object("Ingress"), rule, declared_path: path.into(), place: None },
            path: PathMatch::Prefix(path.as_bytes().into()),
            predicates: None,
            policies: Arc::default(),
            action: Action::Respond(Reason::NoService),
        })
    });
    prop::collection::btree_map(select(patterns), subsequence(routes.to_vec(), 0..3), 0..4).prop_map(
        |hosts| hosts.into_iter().map(|(pattern, routes)| Arc::new(Host::new(pattern, routes))).collect(),
    )
}

fn gateway_socket(bind: BindId) -> impl Strategy<Value = GatewaySocket> {
    let terminated =
        Security::Terminated { certificates: vec![certificate()], settings: ServerTls::default() };
    let securities = match bind {
        BindId::Http => vec![Security::Plain, Security::Plain, Security::Closed],
        _ => vec![terminated.clone(), terminated, Security::Passthrough, Security::Closed],
    };
    let parts = (select(securities), hosts(gateway_patterns()));
    prop::collection::btree_map(select(gateway_patterns()), parts, 0..4).prop_map(move |listeners| {
        let listeners = listeners.into_iter().map(|(hostname, (security, mut hosts))| {
            hosts.retain(|host| intersection(&host.pattern, &hostname) == Some(&host.pattern));
            let origin = ListenerOrigin {
                owner: object("Gateway"),
                parent: object("Gateway"),
                name: hostname.label(),
            };
            Arc::new(Listener {
                origin,
                hostname,
                security,
                traffic: Traffic::Hosts(hosts.into_iter().collect()),
            })
        });
        GatewaySocket { listeners: listeners.collect(), ..GatewaySocket::new(bind, 1) }
    })
}

fn request(bind: BindId, sni: Option<&str>, name: &str, path: &str) -> Request {
    let head = http::Request::get(path).header("host", name).body(()).unwrap().into_parts().0;
    let peer = Peer {
        tls: sni.map(|name| TlsSession { server_name: Some(name.into()), ..TlsSession::default() }),
        own_port: (!bind.is_shared()).then_some(OwnPort { listening: 1, public: 1 }),
        ..Peer::new([192, 0, 2, 1].into(), bind != BindId::Http)
    };
    let mut request = Request::new(head, Rc::new(peer), &ForwardingConfig::default(), &Default::default());
    request.check().unwrap();
    request
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_compiled_rules_choose_what_a_contest_for_each_request_would(
        ingress_hosts in hosts(ingress_patterns()),
        certified in subsequence(vec![HostPattern::Exact("a.x".into()), HostPattern::OneLabel("b.x".into())], 0..3),
        gateways in BINDS.map(gateway_socket),
        sni in select(&NAMES[..]),
    ) {
        let named = certified.into_iter().map(|host| (host, certificate())).collect();
        let security = Security::PerHost(HostCertificates { named, ..HostCertificates::default() });
        let ingress = Listener::of_ingresses(ingress_hosts.into_iter().collect(), security);
        let sockets = assemble(ingress, &BTreeMap::new(), gateways.into(), Vec::new(), PublicPorts::default());
        let table = RouteTable::new(&Spec { sockets, ..Spec::default() });
        let address = |host: Found| host.map(Arc::as_ptr);
        for bind in BINDS {
            let reference = Reference::new(&table, bind);
            for name in NAMES {
                let found = table.sni_match(bind, name).unwrap().map(|it| (it.listener, it.host));
                let [found, expected] = [found, reference.handshake(name)]
                    .map(|it| it.map(|(listener, host)| (std::ptr::from_ref(listener), address(host))));
                prop_assert_eq!(found, expected, "the handshake for {:?} on {:?}", name, bind);
                for sni in [None, Some(name), Some(sni)].into_iter().filter(|_| !name.is_empty()) {
                    for request in ["/p", "/q", "/"].map(|path| request(bind, sni, name, path)) {
                        let (found, expected) = (table.virtual_host(&request), reference.host(&request));
                        prop_assert_eq!(found.map(address), expected.map(address), "{} on {:?}", name, bind);
                    }
                }
            }
        }
    }
}
