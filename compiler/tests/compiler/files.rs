//! Files as people have them, and files past the limits.

use postern_compiler::Code;
use postern_compiler::manifests::Manifest;
use postern_compiler::objects::Object;

use crate::world::{Edit, ingress, manifest};

use crate::world::SITE;

fn parse(text: impl Into<Vec<u8>>) -> Result<Manifest, String> {
    Manifest::parse("f.yaml", text.into()).map_err(|broken| broken.to_string())
}

#[test]
fn every_usual_form_gives_the_same_ingress() {
    let site = ingress("site", "a.test", &["Prefix / app"]);
    let item = format!("- {}\n", SITE.trim_end().replace('\n', "\n  "));
    let utf16 =
        |text: String, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let bare = site.clone().with("kind", ()).with("apiVersion", ());
    let texts = [
        format!("\u{feff}# note\n---\n---\n# Source: chart\n{SITE}...\n---\n").replace('\n', "\r\n"),
        format!("apiVersion: v1\nitems:\n{item}kind: List\nmetadata:\n  resourceVersion: \"\"\n"),
        format!(
            "replicas: 2\n---\napiVersion: serving.knative.dev/v1\nkind: Service\nspec: 1\n---\n\u{feff}{SITE}"
        ),
        format!("x: &p {{number: '80'}}\n{}", SITE.replace("{number: 80}", "{<<: *p}")),
        SITE.replace("  name: site", "  name: site\n  annotations:\n  creationTimestamp: null"),
        format!("{site:#}").replace("  ", "\t").replace('/', "\\/"),
        format!("{{\"kind\":\"Other\",\"apiVersion\":\"v1\",\"x\":\"\\ud83d\\ude00\"}}\n{site}"),
        format!(r#"{{"kind":"IngressList","apiVersion":"networking.k8s.io/v1","items":[{bare}]}}"#),
    ];
    let encoded = [
        utf16(format!("\u{feff}{SITE}"), u16::to_le_bytes),
        utf16(format!("\u{feff}{SITE}"), u16::to_be_bytes),
    ];
    let [(Object::Ingress(wanted), _)] = &manifest(&[site]).objects[..] else { panic!() };
    for bytes in texts.map(String::into_bytes).into_iter().chain(encoded) {
        let form = String::from_utf8_lossy(&bytes).into_owned();
        let [(Object::Ingress(found), _)] = &parse(bytes).unwrap().objects[..] else { panic!("{form}") };
        assert_eq!((&found.metadata, &found.spec), (&wanted.metadata, &wanted.spec), "{form}");
    }
}

#[test]
fn a_broken_file_names_its_line_and_cause_and_no_value() {
    let bomb: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    let chain: String = (1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    for (text, message) in [
        (
            SITE.replace("80", "hunter2"),
            "f.yaml:10: Ingress.spec.rules[0].http.paths[0].backend.service.port.number: expected a whole",
        ),
        (
            "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\ndata: hunter2".to_owned(),
            "f.yaml:4: Secret.data: expected a mapping",
        ),
        (SITE.replace("  name: site", "  name: site: x"), "f.yaml:4: this is not valid YAML"),
        (SITE.replace("Ingress", "Ingress."), "f.yaml:1: `kind` or `apiVersion` has a character"),
        (SITE.replace("site", "'site '"), "f.yaml:4: `site ` is not a valid name"),
        (SITE.repeat(2), "f.yaml:12: `kind` is given twice"),
        (SITE[..40].to_owned(), "f.yaml:1: this object ends after its `kind`"),
        (format!("{SITE}\0\0"), "f.yaml:11: this line has a NUL"),
        (format!("a0: &a0 x\n{bomb}"), "aliases expand to more than"),
        (format!("a0: &a0 x\n{chain}"), "nested more than"),
        (format!("a: {}{}", "[".repeat(200), "]".repeat(200)), "nested more than"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.contains(message) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn utf16_without_a_byte_order_mark_is_refused_with_the_cause_and_the_fix() {
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let text = Vec::from_iter(format!("# café\n{SITE}").encode_utf16().flat_map(bytes));
        let error = parse(text).unwrap_err();
        assert!(error.contains("UTF-16 without a byte-order mark"), "{error}");
        assert!(error.contains("ave the file as UTF-8"), "{error}");
    }
}

#[test]
fn an_old_version_or_a_misspelt_field_is_reported_at_its_line() {
    for (text, code, line) in [
        (SITE.replace("/v1", "/v1beta1"), Code::OldApiVersion, 1),
        (SITE.replace("host:", "hosts:"), Code::UnknownField, 7),
    ] {
        let found = &parse(text).unwrap().diagnostics[0];
        assert_eq!((found.code, found.place.as_ref().unwrap().line), (code, line));
    }
}

#[test]
fn an_item_of_a_list_keeps_its_line_among_foreign_kinds() {
    let item = format!("- {{apiVersion: v1, kind: Other, x: [{}]}}\n", "0,".repeat(1000));
    let site = ingress("site", "a.test", &["Prefix / app"]);
    let list = parse(format!("items:\n{}- {site}\nkind: List\n", item.repeat(50))).unwrap();
    assert_eq!(list.objects[0].1, 52);
}
