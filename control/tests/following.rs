//! A controller over real files as they change.
#![allow(clippy::unwrap_used)]

#[path = "../../compiler/tests/compiler/world.rs"]
#[allow(dead_code)]
mod world;

extern crate compiler as postern_compiler;

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use compiler::Options;
use postern_control::{Controller, Metrics, Sink, Source};
use postern_core::spec::{BackendId, Destination, Spec};
use prometheus::core::Collector;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};

use crate::world::SITE;
use crate::world::{ingress, service, slice};

const TIMEOUT: Duration = Duration::from_secs(20);

struct Recorder(UnboundedSender<String>);

impl Sink for Recorder {
    fn apply(&self, spec: &Spec, _: &[BackendId]) {
        self.0.send(spec.ingress().hosts().iter().map(|host| host.pattern.to_string()).collect()).unwrap();
    }

    fn set_destination(&self, id: &BackendId, destination: Destination) {
        self.0.send(format!("{id} {destination:?}")).unwrap();
    }
}

fn follow(path: &std::path::Path) -> (UnboundedReceiver<String>, Metrics) {
    let (sender, calls) = unbounded_channel();
    let controller = Controller::new(Source::Files(vec![path.to_owned()]), Options::default());
    let metrics = controller.metrics();
    tokio::spawn(controller.run(Recorder(sender)));
    (calls, metrics)
}

async fn next(calls: &mut UnboundedReceiver<String>) -> String {
    timeout(TIMEOUT, calls.recv()).await.unwrap().unwrap()
}

async fn gauge_reaches(metrics: &Metrics, name: &str, wanted: f64) {
    let families = || metrics.collect().into_iter().filter(|family| family.name() == name);
    let sum = || {
        families()
            .flat_map(|mut family| family.take_metric())
            .map(|one| one.get_gauge().get_value())
            .sum::<f64>()
    };
    let reached = async {
        while sum() != wanted {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(TIMEOUT, reached).await.unwrap();
}

#[tokio::test]
async fn a_broken_or_emptied_file_keeps_the_table() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("site.yaml");
    fs::write(&file, SITE).unwrap();
    let (mut calls, metrics) = follow(&file);
    assert_eq!(next(&mut calls).await, "a.test");
    for (broken, host) in [(&SITE[..SITE.len() - 5], "b.test"), ("", "c.test")] {
        fs::write(&file, broken).unwrap();
        gauge_reaches(&metrics, "postern_last_good_in_use", 1.0).await;
        fs::write(folder.path().join("new"), SITE.replace("a.test", host)).unwrap();
        fs::rename(folder.path().join("new"), &file).unwrap();
        assert_eq!(next(&mut calls).await, host);
    }
}

#[tokio::test]
async fn a_mounted_configmap_is_read_once_and_an_endpoint_change_makes_no_table() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let publish = |version: &str, address: &str| {
        let (ports, endpoints) = (json!([{"port": 80}]), json!([{"addresses": [address]}]));
        let text = format!(
            "{SITE}---\n{}\n---\n{}",
            service("app", ports.clone()),
            slice("app", "app", ports, endpoints)
        );
        fs::create_dir(at(version)).unwrap();
        fs::write(at(version).join("site.yaml"), text).unwrap();
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
    };
    publish("..1", "10.0.0.1");
    symlink("..data/site.yaml", at("site.yaml")).unwrap();
    let (mut calls, metrics) = follow(folder.path());
    assert_eq!(next(&mut calls).await, "a.test");
    publish("..2", "10.0.0.2");
    assert_eq!(next(&mut calls).await, "default/app:80 Endpoints([10.0.0.2:80])");
    gauge_reaches(&metrics, "postern_diagnostics", 0.0).await;
}

#[tokio::test]
async fn a_replaced_folder_is_followed() {
    let parent = tempfile::tempdir().unwrap();
    let (live, next_up) = (parent.path().join("live"), parent.path().join("next"));
    for (folder, host) in [(&live, "a.test"), (&next_up, "b.test")] {
        fs::create_dir_all(folder.join("nested")).unwrap();
        fs::write(folder.join("nested").join(format!("{host}.yml")), SITE.replace("a.test", host)).unwrap();
    }
    let (mut calls, metrics) = follow(&live);
    assert_eq!(next(&mut calls).await, "a.test");
    fs::rename(&live, parent.path().join("old")).unwrap();
    gauge_reaches(&metrics, "postern_last_good_in_use", 1.0).await;
    fs::rename(&next_up, &live).unwrap();
    assert_eq!(next(&mut calls).await, "b.test");
}

#[tokio::test]
async fn a_backend_stays_while_any_route_names_it_and_follows_its_service() {
    struct Backends(UnboundedSender<String>);

    impl Sink for Backends {
        fn apply(&self, spec: &Spec, _: &[BackendId]) {
            let lines =
                spec.backends.iter().map(|(id, destination)| format!("{} {destination:?}", id.service));
            self.0.send(Vec::from_iter(lines).join(", ")).unwrap();
        }

        fn set_destination(&self, id: &BackendId, _: Destination) {
            panic!("no slice of {id} has changed");
        }
    }

    let folder = tempfile::tempdir().unwrap();
    let publish = |routes: &[(&str, &str)], port: u16| {
        let routes = routes
            .iter()
            .map(|(name, to)| ingress(name, &format!("{name}.test"), &[&format!("Prefix / {to}")]));
        let others = [
            service("app", json!([{"port": port}])),
            slice("app", "app", json!([{"port": 8080}]), json!([{"addresses": ["10.0.0.1"]}])),
        ];
        let text: String = routes.chain(others).map(|object| format!("---\n{object}\n")).collect();
        fs::write(folder.path().join("new"), text).unwrap();
        fs::rename(folder.path().join("new"), folder.path().join("site.yaml")).unwrap();
    };
    let (app, other) = ("app Endpoints([10.0.0.1:8080])", "other Unavailable(NoService)");
    publish(&[("a", "app"), ("b", "app")], 80);
    let (sender, mut calls) = unbounded_channel();
    let source = Source::Files(vec![folder.path().join("site.yaml")]);
    tokio::spawn(Controller::new(source, Options::default()).run(Backends(sender)));
    assert_eq!(next(&mut calls).await, app);
    for (routes, port, wanted) in [
        (&[("a", "app"), ("b", "other")][..], 80, format!("{app}, {other}")),
        (&[("a", "app"), ("b", "other")], 81, format!("app Unavailable(NoPort), {other}")),
        (&[("b", "other")], 81, other.to_owned()),
        (&[("b", "app")], 80, app.to_owned()),
    ] {
        publish(routes, port);
        assert_eq!(next(&mut calls).await, wanted);
    }
}
