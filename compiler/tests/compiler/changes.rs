//! A compiler that remembers does little for a small change, and always agrees with a new one.

use fastrand::Rng;
use postern_compiler::annotations::NGINX;
use postern_compiler::{Compiler, Options, compile};
use serde_json::{Value, json};

use crate::properties::{DIALECTS, both_dialects};
use crate::world::{Edit, World, backend, ingress, manifest, object, service};

const HOSTS: [&str; 7] = ["a.test", "b.test", "www.a.test", "*.test", "", "c.other", "auth.test"];
const PATHS: [&str; 10] = ["/", "/p", "/p/", "/p/q", "/q", "/q/", "/r", "/long/path", "/p/(x)", "/("];
const ANNOTATIONS: [(&str, &str); 17] = [
    ("server-snippet", "x"),
    ("allowlist-source-range", "::1"),
    ("canary", "true"),
    ("server-alias", "b.test, c.other, *.test"),
    ("server-alias", "www.a.test"),
    ("from-to-www-redirect", "true"),
    ("rewrite-target", "/p"),
    ("use-regex", "true"),
    ("affinity", "cookie"),
    ("upstream-hash-by", "$uri"),
    ("service-upstream", "true"),
    ("app-root", "/p"),
    ("auth-url", "http://auth.test/p"),
    ("auth-url", "http://$host/q"),
    ("auth-tls-secret", "x/wild"),
    ("proxy-ssl-secret", "x/wild"),
    ("backend-protocol", "HTTPS"),
];

/// What one history of changes is like. Plain Ingresses on few hosts make large hosts, and odd ones couple hosts.
struct Cluster {
    random: Rng,
    hosts: usize,
    namespaces: usize,
    dialects: std::ops::Range<usize>,
    /// One feature in this many is odd.
    oddity: u32,
}

impl Cluster {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let dialects = [0..1, 1..2, 0..2][random.usize(..3)].clone();
        let (hosts, namespaces) = ([1, 2, HOSTS.len()][random.usize(..3)], random.usize(1..=2));
        Self { hosts, namespaces, dialects, oddity: [4, 15, 80, 1000][random.usize(..4)], random }
    }

    fn any<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.random.usize(..all.len())]
    }

    fn is_odd(&mut self) -> bool {
        self.random.u32(..self.oddity) == 0
    }

    fn rule(&mut self) -> Value {
        let paths = Vec::from_iter((0..self.random.usize(0..3)).map(|_| {
            let known = if self.is_odd() { &PATHS[..] } else { &PATHS[..8] };
            format!(
                "{} {} {}",
                self.any(&["Prefix", "Exact", "Any"]),
                self.any(known),
                self.any(&["a", "b", "c"])
            )
        }));
        let host = self.any(&HOSTS[..self.hosts]);
        ingress("a", host, &Vec::from_iter(paths.iter().map(String::as_str)))["spec"]["rules"][0].take()
    }

    fn object(&mut self, pairs: &[Value]) -> Value {
        let namespace = self.any(&["x", "y"][..self.namespaces]);
        match self.random.u8(..12) {
            0 => {
                let name = format!("{namespace}/{}", self.any(&["a", "b"]));
                return service(&name, json!([{"port": self.any(&[80, 80, 81])}]));
            }
            1 => {
                let name = format!("{namespace}/{}", self.any(&["wild", "one"]));
                return object("v1", "Secret", &name)
                    .with("stringData", pairs[self.random.usize(..pairs.len())].clone());
            }
            _ => {}
        }
        let position = self.random.usize(..12);
        let rules = Vec::from_iter((0..self.any(&[1, 1, 1, 2])).map(|_| self.rule()));
        let age = if self.is_odd() { self.random.usize(..4) } else { position % 4 };
        let mut object = ingress(&format!("{namespace}/i{position}"), "", &[])
            .with("spec.rules", rules)
            .with("metadata.creationTimestamp", format!("2026-01-01T00:00:0{age}Z"))
            .with("spec.ingressClassName", DIALECTS[self.random.usize(self.dialects.clone())].class());
        for _ in 0..2 {
            if self.is_odd() {
                let (name, value) = self.any(&ANNOTATIONS);
                object = object.annotated(NGINX, name, value);
            }
        }
        if self.is_odd() || self.random.u8(..8) == 0 {
            let hosts = Vec::from_iter((0..self.random.usize(..2)).map(|_| self.any(&HOSTS[..4])));
            object =
                object.with("spec.tls", json!([{"hosts": hosts, "secretName": self.any(&["wild", "one"])}]));
        }
        match self.is_odd().then(|| self.random.u8(..3)) {
            Some(0) => object.with("spec.defaultBackend", backend("b")),
            Some(1) => object.with("spec.defaultBackend", backend("a")).with("spec.rules", json!([])),
            Some(_) => object.with("spec.ingressClassName", "another"),
            None => object,
        }
    }
}

#[test]
fn after_any_history_the_table_is_that_of_a_new_compiler() {
    let pair = |name: &str| {
        let issued = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        json!({"tls.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem(), "ca.crt": issued.cert.pem()})
    };
    let pairs = [pair("*.test"), pair("a.test"), json!({"tls.crt": "bad", "tls.key": "bad"})];
    for seed in 0..80 {
        let (mut cluster, (mut store, mut options)) = (Cluster::new(seed), both_dialects());
        options.host_ownership = seed % 3 != 0;
        if seed % 5 == 0 {
            options.max_routes_per_namespace = 12;
        }
        let mut compiler = Compiler::new(options.clone());
        for step in 0..50 {
            let changes = Vec::from_iter((0..cluster.any(&[1, 1, 1, 3])).map(|_| cluster.object(&pairs)));
            for (object, _) in manifest(&changes).objects {
                if cluster.random.u8(..6) == 0 {
                    store.remove(object.kind(), &object.key())
                } else {
                    store.insert(object)
                }
            }
            let (kept, fresh) = (compiler.compile(&store), compile(&store, &options));
            if kept != fresh {
                let (kept, fresh) = (format!("{kept:#?}"), format!("{fresh:#?}"));
                let same = kept.lines().zip(fresh.lines()).take_while(|(kept, fresh)| kept == fresh).count();
                let around = |text: &str| {
                    Vec::from_iter(text.lines().skip(same.saturating_sub(12)).take(36).map(str::trim))
                        .join(" ")
                };
                panic!("seed {seed}, step {step}: {}\n{}\n{}", json!(changes), around(&kept), around(&fresh));
            }
        }
    }
}

#[test]
fn a_change_looks_at_few_ingresses_however_many_there_are() {
    for dialect in DIALECTS {
        for is_one_host in [false, true] {
            let with = |position: usize, service: &str| {
                let host = format!("h{}.test", if is_one_host { 0 } else { position });
                ingress(&format!("i{position:03}"), &host, &[&format!("Prefix /p{position} {service}")])
            };
            let mut world = World::of(&Vec::from_iter((0..300).map(|position| with(position, "a"))));
            let options = Options { dialect: Some(dialect), ..Options::default() };
            let mut compiler = Compiler::new(options.clone());
            compiler.compile(&world.store);
            assert_eq!(compiler.batch_size(), 300);
            for position in [0, 150, 300] {
                world.set(&[with(position, "b")]);
                assert_eq!(compiler.compile(&world.store), compile(&world.store, &options));
                assert!(
                    (1..=4).contains(&compiler.batch_size()),
                    "{dialect:?} {position}: {}",
                    compiler.batch_size()
                );
            }
        }
    }
}
