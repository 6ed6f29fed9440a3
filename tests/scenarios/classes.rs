//! Which Ingresses are ours.

use testkit::{CONTROLLER, Ingress, Postern, ingress, ingress_class};

const LEGACY: &str = "kubernetes.io/ingress.class";

async fn only_ingresses_of_our_class_are_served(postern: Postern) {
    let classes =
        [ingress_class("postern", CONTROLLER, false), ingress_class("theirs", "other.test/proxy", false)];
    let ingresses = [
        named("ours").class("postern"),
        named("theirs").class("theirs"),
        named("unknown").class("unknown"),
        named("legacy-ours").annotate(LEGACY, "postern"),
        named("legacy-theirs").annotate(LEGACY, "theirs"),
        named("classless"),
    ];
    let proxy = postern.serve((classes, ingresses)).await;
    proxy.expect(["ours", "legacy-ours"].map(|name| format!("http://{name}.test/ -> app"))).await;
    let foreign = ["theirs", "unknown", "legacy-theirs", "classless"];
    proxy.expect(foreign.map(|name| format!("http://{name}.test/ -> 404"))).await;
}

async fn a_class_that_becomes_the_default_takes_classless_ingresses(postern: Postern) {
    let mut proxy = postern.serve((ingress_class("postern", CONTROLLER, false), named("classless"))).await;
    proxy.expect(["http://classless.test/ -> 404"]).await;
    proxy.apply((ingress_class("postern", CONTROLLER, true), named("classless"))).await;
    proxy.expect(["http://classless.test/ -> app"]).await;
}

async fn the_class_field_overrules_the_legacy_annotation(postern: Postern) {
    let classes =
        [ingress_class("postern", CONTROLLER, false), ingress_class("theirs", "other.test/proxy", false)];
    let [ours, theirs] = [named("ours").class("postern"), named("theirs").class("theirs")];
    let mut proxy = postern.serve((&classes, &ours, &theirs)).await;
    // The API server lets the two disagree only after creation.
    proxy.apply((classes, ours.annotate(LEGACY, "theirs"), theirs.annotate(LEGACY, "postern"))).await;
    proxy.expect(["http://ours.test/ -> app", "http://theirs.test/ -> 404"]).await;
}

fn named(name: &str) -> Ingress {
    ingress(name).host(&format!("{name}.test"), ["Prefix / -> app"])
}

scenarios![
    only_ingresses_of_our_class_are_served,
    a_class_that_becomes_the_default_takes_classless_ingresses,
    the_class_field_overrules_the_legacy_annotation,
];
