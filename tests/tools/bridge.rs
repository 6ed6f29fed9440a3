//! The bridge's configuration file. What it does with one is in the `cluster` suite.

use testkit::{json, tempdir, write_atomically};

use crate::command::{Ran, run, run_in};

fn read(text: impl AsRef<[u8]>) -> Ran {
    let folder = tempdir().unwrap();
    write_atomically(folder.path().join("bridge.yaml"), text);
    run_in(&folder, "bridge --config bridge.yaml --print-config")
}

#[test]
fn the_example_is_read_with_its_defaults_however_it_is_saved() {
    let edge = |listener| json!([{"name": "edge", "namespace": "infra", "sectionName": listener}]);
    let expected = json!({
        "controllerName": "ingress-gateway-bridge.colah16.github.io/controller",
        "classes": {
            "public": {"parentRefs": edge("https"), "httpRedirectParentRefs": edge("http"), "tlsPolicy": "External"},
            "internal": {"parentRefs": [{"name": "office", "namespace": "infra"}], "tlsPolicy": "Reject"},
        },
    });
    assert_eq!(run("bridge --config docs/examples/bridge.yaml --print-config").json(), expected);
    let text = include_str!("../../docs/examples/bridge.yaml");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    let empty_strings =
        format!("---\ncontrollerName: ''\n{text}        sectionName: ''\n    tlsPolicy: ''\n---\n");
    for variant in
        [windows.into_bytes(), utf16, empty_strings.into_bytes(), expected.to_string().into_bytes()]
    {
        assert_eq!(read(variant).json(), expected);
    }
}

#[test]
fn a_fault_is_refused_with_its_line_and_cause() {
    let class = |fields: &str| format!("classes:\n  web:\n    {}\n", fields.replace('\n', "\n    "));
    let (whole, http) = ("{name: a, namespace: b}", "{name: a, namespace: b, sectionName: http}");
    let many = Vec::from_iter((0..17).map(|it| format!("{{name: a{it}, namespace: b}}"))).join(", ");
    let good = class(&format!("parentRefs: [{whole}]"));
    for (text, complaint) in [
        (String::new(), "1: the file is empty"),
        ("classes: {}".to_owned(), "1: classes: there must be at least one"),
        ("controllerName: a.test/b".to_owned(), "1: missing field `classes`"),
        (format!("{good}controllerName: bridge"), "4: controllerName: `bridge` is not a name such as"),
        (format!("{good}    tlspolicy: External"), "4: classes.web: unknown field `tlspolicy`"),
        (
            format!("{good}    tlsPolicy: external"),
            "4: classes.web.tlsPolicy: `external` is not `Reject` or `External`",
        ),
        (format!("{good}  web: {{}}"), "4: `web` is given twice"),
        (format!("{good}---\n{good}"), "5: this is a second document"),
        (good.replace("web", "Web"), "2: classes: `Web` is not a name"),
        (class("parentRefs: []"), "2: classes.web: `parentRefs` takes 1 to 16"),
        (class(&format!("parentRefs: [{many}]")), "2: classes.web: `parentRefs` takes 1 to 16"),
        (class("parentRefs:\n- name: a"), "4: classes.web.parentRefs[0]: missing field `namespace`"),
        (
            class("parentRefs:\n- {name: a, namespace: b.c}"),
            "4: classes.web.parentRefs[0].namespace: `b.c` is not",
        ),
        (
            class(&format!("parentRefs: [{whole}, {http}]")),
            "2: classes.web: Gateway b/a is listed with and without",
        ),
        (
            class(&format!("parentRefs: [{http}]\nhttpRedirectParentRefs: [{http}]")),
            "2: classes.web: Gateway b/a (listener http) is listed twice",
        ),
        (
            class(&format!("parentRefs: [{whole}]\nhttpRedirectParentRefs: [{http}]")),
            "2: classes.web: Gateway b/a needs a `sectionName`",
        ),
    ] {
        let ran = read(&text);
        assert!(
            ran.status == 2 && ran.stderr.contains(&format!("bridge.yaml:{complaint}")),
            "{text}: {ran:#?}"
        );
    }
    let ran = run("bridge --config absent.yaml");
    assert!(ran.status == 2 && ran.stderr.contains("cannot read --config absent.yaml"), "{ran:#?}");
}
