//! Manifests as people have them.

use testkit::{Backend, Certificate, Objects, documents, ingress, json, tempdir, write_atomically};

use crate::following::follow;

/// Shaped like the output of `helm template`, with no namespace.
const RENDERED: &str = "\
---
# Source: chart/templates/empty.yaml
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: NAME # a comment
  annotations:
spec:
  rules:
    - host: first.NAME.test
      http: &paths
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: app, port: {number: 80}}}}
    - host: NAME.test
      http: *paths
";

#[tokio::test]
async fn every_usual_shape_and_encoding_is_read() {
    let (folder, app) = (tempdir().unwrap(), Backend::start("app"));
    let rendered = |name| RENDERED.replace("NAME", name);
    let windows = |name| format!("\u{feff}{}", rendered(name).replace('\n', "\r\n"));
    let listed = ingress("list").namespace("default").host("list.test", ["Prefix / -> app"]);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": (listed, &app).in_namespace("default")});
    for (name, content) in [
        ("plain.yaml", rendered("plain").into_bytes()),
        ("marked.yaml", windows("marked").into_bytes()),
        ("wide.yaml", windows("wide").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("list.json", format!("{list:#}").into_bytes()),
        ("README.md", b"not: a: manifest".into()),
    ] {
        write_atomically(folder.path().join(name), content);
    }
    let proxy = follow(folder.path()).await;
    proxy.expect(["plain", "marked", "wide", "list"].map(|name| format!("http://{name}.test/ -> app"))).await;
}

#[tokio::test]
async fn a_secret_may_use_string_data() {
    let certificate = Certificate::new(["a.test"]);
    let data = json!({"stringData": {"tls.crt": certificate.pem, "tls.key": certificate.key_pem}});
    let objects = (crate::scenarios::site().tls("a", ["a.test"]), testkit::object("v1", "Secret", "a", data));
    assert!(crate::postern().serve(objects).await.get("https://a.test/").await.shows(&certificate));
}

#[tokio::test]
async fn the_old_ingress_version_gets_a_message_that_says_what_to_use() {
    let folder = tempdir().unwrap();
    let proxy = follow(folder.path()).await;
    let old = testkit::object("extensions/v1beta1", "Ingress", "old", json!({"spec": {}}));
    write_atomically(folder.path().join("old.yaml"), documents(old));
    let message = proxy.process.logged("v1beta1").await;
    assert!(message.contains("old.yaml") && message.contains("networking.k8s.io/v1"), "{message}");
}
