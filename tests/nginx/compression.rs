//! Brotli, and gzip as a snippet sets it.

use std::io::Read;

use testkit::Proxy;

use crate::{configured, dialect, settings, site};

fn answer_with_text(proxy: &Proxy) -> String {
    let text = String::from_iter((0..20_000).map(|number| format!("line {number}\n")));
    proxy.backend("app").behave(|it| {
        (it.body, it.headers) =
            (Some(text.clone().into()), vec![("content-type".into(), "text/plain".into())]);
    });
    text
}

#[tokio::test]
async fn brotli_is_preferred_and_decodes_to_the_backends_body() {
    let keys = settings([("enable-brotli", "true"), ("use-gzip", "true"), ("brotli-level", "11")]);
    let proxy = configured().serve((keys, site("a", &[]))).await;
    let text = answer_with_text(&proxy);
    let get = |method, accepted| proxy.request(method, "http://a.test/").header("accept-encoding", accepted);
    let response = get("GET", "gzip, br").await;
    assert_eq!(
        (response.header("content-encoding"), response.header("vary")),
        (Some("br"), Some("Accept-Encoding"))
    );
    let mut decoded = String::new();
    brotli::Decompressor::new(&response.body[..], 4096).read_to_string(&mut decoded).unwrap();
    assert!(decoded == text && response.body.len() < text.len() / 4);
    assert_eq!(get("GET", "gzip, br;q=0").await.header("content-encoding"), Some("gzip"));
    assert_eq!(get("GET", "identity").await.text(), text);
    let head = get("HEAD", "br").await;
    assert_eq!((head.header("content-encoding"), head.header("content-length")), (Some("br"), None));
}

#[tokio::test]
async fn a_snippets_gzip_has_the_defaults_of_nginx() {
    let with = |name, snippet| site(name, &[("server-snippet", snippet)]);
    let sites = [
        with("html", "gzip on;"),
        with("text", "gzip on; gzip_types text/plain; gzip_disable ^old;"),
        with("long", "gzip on; gzip_types *; gzip_min_length 1m;"),
    ];
    let proxy = dialect().flags("--allow-snippets").serve(sites).await;
    answer_with_text(&proxy);
    for (host, agent, coding) in
        [("html", "new", None), ("text", "new", Some("gzip")), ("text", "old", None), ("long", "new", None)]
    {
        let request = proxy.get(&format!("http://{host}.test/")).header("accept-encoding", "gzip");
        assert_eq!(
            request.header("user-agent", agent).await.header("content-encoding"),
            coding,
            "{host} {agent}"
        );
    }
}
