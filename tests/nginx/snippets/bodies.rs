//! `sub_filter`. The backend's echo is JSON, and holds the request's headers.

use super::{on_host, on_path, serve};

#[tokio::test]
async fn sub_filter_replaces_text_in_the_listed_types() {
    let rule = "sub_filter 'OLD-TEXT' 'new-$host';";
    let proxy = serve([
        on_path("html", rule),
        on_path("once", &format!("{rule} sub_filter_types *;")),
        on_host("all", &format!("{rule} sub_filter_types *; sub_filter_once off;")),
    ])
    .await;
    for (name, expected) in [
        ("html", "old-text old-text"),
        ("once", "new-once.test old-text"),
        ("all", "new-all.test new-all.test"),
    ] {
        let request = proxy.get(&format!("https://{name}.test/")).header("x-text", "old-text old-text");
        for response in [request.clone().await, request.h2().await] {
            assert_eq!(response.echo().header("x-text"), Some(expected));
            assert_eq!(response.header("content-length").is_some(), name == "html");
        }
    }
}
