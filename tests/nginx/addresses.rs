//! Address lists.

use crate::{dialect, postern, site};

#[tokio::test]
async fn address_lists_admit_and_deny_in_both_dialects() {
    let sites = [
        site("near", &[("whitelist-source-range", "192.0.2.0/24, 127.0.0.0/8")]),
        site("far", &[("whitelist-source-range", "192.0.2.0/24")]),
        site("newer", &[("allowlist-source-range", "192.0.2.1"), ("whitelist-source-range", "127.0.0.1")]),
        site("banned", &[("denylist-source-range", "127.0.0.1"), ("allowlist-source-range", "127.0.0.0/8")]),
        site("spared", &[("denylist-source-range", "192.0.2.0/24")]),
        site("comma", &[("allowlist-source-range", "127.0.0.1,")]),
    ];
    for postern in [dialect(), postern()] {
        let proxy = postern.serve(&sites).await;
        proxy
            .expect([
                "http://near.test/ -> app",
                "http://far.test/ -> 403",
                "http://newer.test/ -> 403",
                "http://banned.test/ -> 403",
                "http://spared.test/ -> app",
                "http://comma.test/ -> 503",
            ])
            .await;
        assert_eq!(proxy.get("http://far.test/").header("x-forwarded-for", "192.0.2.1").await.status, 403);
    }
}
