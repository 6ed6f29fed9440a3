//! The router, the normaliser and the compiler, without any I/O.

mod shape;

use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use compiler::manifests::{Manifest, fill};
use compiler::{Compiler, Options, Store, compile};
use criterion::{Criterion, criterion_group, criterion_main};
use postern_core::request::{ForwardingConfig, NormalPath, Peer, Request, other_readings};
use postern_core::routing::RouteTable;
use shape::Shape;
use testkit::{Objects, documents, ingress, service};

criterion_main!(all);
criterion_group! {
    name = all;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20);
    targets = router, normaliser, compiler
}

fn router(criterion: &mut Criterion) {
    let mut look_up = |name: String, routes: &dyn Fn() -> Store, places: Vec<(String, String)>| {
        let mut router = None;
        let requests: Vec<_> = places.iter().map(|(host, prefix)| request(host, prefix)).collect();
        criterion.bench_function(&name, |bencher| {
            let router =
                router.get_or_insert_with(|| RouteTable::new(&compile(&routes(), &Options::default()).spec));
            let mut requests = requests.iter().cycle();
            bencher.iter(|| {
                let request = black_box(requests.next().expect("there are requests"));
                let site = router.virtual_host(request).ok().flatten().expect("the host is routed");
                site.route(request).expect("the path is routed")
            });
        });
    };
    for shape in Shape::ALL {
        for size in [1, 500, 50_000] {
            let routes =
                || store((shape.parents(), Vec::from_iter((0..size).map(|route| shape.route(route, 0)))));
            let places = (0..size).step_by(size.div_ceil(500)).map(|route| shape.place(route));
            look_up(format!("router/{}/{size}", shape.name()), &routes, places.collect());
        }
    }
    let patterns = || (0..200).map(|n| format!("ImplementationSpecific /api/v[0-9]+/r{n}/ -> app"));
    let places = (0..200).map(|n| ("a.test".into(), format!("/api/v2/r{n}/")));
    look_up(
        "router/regex/200".into(),
        &|| store(ingress("site").host("a.test", patterns())),
        places.collect(),
    );
}

fn normaliser(criterion: &mut Criterion) {
    for (name, path) in [
        ("plain", "/api/v2/customers/1234/orders/latest.json"),
        ("escaped", "/api/v2/customers/caf%C3%A9%20bar/orders/a%2Fb"),
        ("dotted", "/api//v2/./customers/1234/../5678/orders;v=1"),
    ] {
        criterion.bench_function(&format!("normaliser/{name}"), |bencher| {
            bencher.iter(|| NormalPath::of(black_box(path.as_bytes())).expect("the path is valid"));
        });
        criterion.bench_function(&format!("normaliser/readings/{name}"), |bencher| {
            bencher.iter(|| other_readings(black_box(path.as_bytes())));
        });
    }
}

fn compiler(criterion: &mut Criterion) {
    for shape in Shape::ALL {
        for size in [500, 5000] {
            let route =
                |n| (shape.route(n, n), service(&format!("app-{n}")).endpoint(([10, 0, 0, 1], 8080).into()));
            let mut store = store((shape.parents(), Vec::from_iter((0..size).map(route))));
            criterion.bench_function(&format!("compiler/whole/{}/{size}", shape.name()), |bencher| {
                bencher.iter(|| compile(&store, &Options::default()));
            });
            let mut compiler = Compiler::new(Options::default());
            let versions = [1, 0].map(|service| manifest(shape.route(0, service)).objects.remove(0).0);
            let mut versions = versions.iter().cycle();
            compiler.compile(&store);
            criterion.bench_function(&format!("compiler/one change/{}/{size}", shape.name()), |bencher| {
                bencher.iter(|| {
                    store.insert(versions.next().expect("there are versions").clone());
                    compiler.compile(&store)
                });
            });
        }
    }
}

fn manifest(objects: impl Objects) -> Manifest {
    Manifest::parse("routes", documents(objects).into()).expect("the objects are valid")
}

fn store(objects: impl Objects) -> Store {
    let mut store = Store::default();
    fill(&mut store, &[Arc::new(manifest(objects))]);
    store
}

fn request(host: &str, prefix: &str) -> Request {
    let head = http::Request::get(format!("{prefix}orders/1234")).header("host", host).body(());
    let (head, ()) = head.expect("the request is valid").into_parts();
    let mut request = Request::new(
        head,
        Peer::new([192, 0, 2, 1].into(), false).into(),
        &ForwardingConfig::default(),
        &Default::default(),
    );
    request.check().expect("the request is valid");
    request
}
