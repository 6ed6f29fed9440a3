//! Which Secret serves a host, as Secrets come and go.

use postern_compiler::{Code, expired_certificates};
use serde_json::{Value, json};

use crate::world::{Edit, World, ingress, object};

fn secret(name: &str, hosts: &[&str]) -> Value {
    let issued =
        rcgen::generate_simple_self_signed(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())
            .unwrap();
    let data = json!({"tls.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem()});
    object("v1", "Secret", name).with("stringData", data)
}

fn site(secret: &str) -> Value {
    ingress("site", "a.test", &["Prefix / app"]).with("spec.tls", json!([{"secretName": secret}]))
}

fn served(world: &World) -> Vec<String> {
    let spec = world.compile().spec;
    let certificates = Vec::from_iter(spec.certificates().filter_map(|(host, served)| Some((host?, served))));
    certificates.iter().map(|(host, served)| format!("{host} {}", served.secret.name)).collect()
}

#[test]
fn a_bad_replacement_keeps_the_last_good_certificate_until_the_secret_is_deleted() {
    let good = secret("one", &["a.test"]);
    let mut world = World::of(&[site("one"), good.clone()]);
    let before = world.compile().spec;
    assert_eq!(expired_certificates(&before, i64::MAX)[0].code, Code::CertificateExpired);
    for objects in
        [[site("one"), good.clone().with("stringData", json!({"tls.crt": "x"}))], [site("two"), good]]
    {
        world.set(&objects);
        assert_eq!((world.compile().spec, world.codes()), (before.clone(), vec![Code::StaleCertificate]));
    }
    world.set(&[site("two")]);
    assert_eq!((served(&world), world.codes()), (vec![], vec![Code::MissingSecret]));
}

#[test]
fn a_certificate_serves_only_its_own_ingresses_hosts_from_its_own_namespace() {
    assert_eq!(served(&World::of(&[site("one"), secret("one", &["a.test", "b.test"])])), ["a.test one"]);
    assert_eq!(served(&World::of(&[site("one"), secret("other/one", &["a.test"])])), [""; 0]);
}
