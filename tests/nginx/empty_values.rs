//! Values as Helm charts render them when a setting is left out.

use crate::basic_auth::users;
use crate::{check, configured, dialect, named, postern, settings, site};

const EMPTY: [(&str, &str); 9] = [
    ("whitelist-source-range", ""),
    ("auth-url", ""),
    ("auth-type", ""),
    ("auth-secret", ""),
    ("auth-tls-secret", " "),
    ("limit-rps", ""),
    ("limit-whitelist", ""),
    ("permanent-redirect", ""),
    ("custom-headers", ""),
];

#[tokio::test]
async fn an_empty_annotation_is_unset() {
    let sites = [
        site("empty", &EMPTY),
        site("unlimited", &[("limit-rps", "-1"), ("limit-connections", "-1")]),
        site("cors", &[("enable-cors", "true"), ("cors-allow-origin", "")]),
    ];
    for postern in [dialect(), postern()] {
        let proxy = postern.serve(&sites).await;
        proxy.expect(["http://empty.test/ -> app", "http://unlimited.test/ -> app"]).await;
        let response = proxy.get("http://cors.test/").header("origin", "https://b.test").await;
        assert_eq!(response.header("access-control-allow-origin"), Some("*"));
    }
}

#[test]
fn check_warns_of_an_empty_access_rule() {
    let found = check(site("a", &[("allowlist-source-range", "")]), "");
    assert_eq!(named(&found, "invalid_annotation").len(), 1, "{found:?}");
}

#[tokio::test]
async fn an_empty_annotation_turns_no_other_rule_off() {
    let sites = [
        site("global", &[("allowlist-source-range", "")]),
        site("listed", &[("allowlist-source-range", "127.0.0.1, ::1")]),
        site("older", &[("whitelist-source-range", "192.0.2.2"), ("allowlist-source-range", "")]),
        site("secretless", &[("auth-type", "basic"), ("auth-secret", "")]),
        site("typeless", &[("auth-type", ""), ("auth-secret", "users")]),
    ];
    let proxy =
        configured().serve((sites, users(), settings([("whitelist-source-range", "192.0.2.1,")]))).await;
    let lines = [
        "http://global.test/ -> 403",
        "http://listed.test/ -> app",
        "http://older.test/ -> 403",
        "http://secretless.test/ -> 503",
        "http://typeless.test/ -> 503",
    ];
    proxy.expect(lines).await;
}
