//! What each kind of snippet does to traffic.

mod access;
mod bodies;
mod errors;
mod headers;
mod http_block;
mod inherited;
mod locations;
mod scripts;

use testkit::{Ingress, Objects, Proxy, Response};

use crate::{dialect, site};

async fn serve(objects: impl Objects) -> Proxy {
    dialect().flags("--allow-snippets").serve(objects).await
}

/// All of `NAME.test`, with a `configuration-snippet`.
fn on_path(name: &str, snippet: &str) -> Ingress {
    site(name, &[("configuration-snippet", snippet)])
}

/// All of `NAME.test`, with a `server-snippet`.
fn on_host(name: &str, snippet: &str) -> Ingress {
    site(name, &[("server-snippet", snippet)])
}

/// Every value of a response's header, joined by `|`.
fn values(response: &Response, name: &str) -> String {
    Vec::from_iter(response.headers.get_all(name).iter().map(|value| value.to_str().unwrap())).join("|")
}

/// `app /target` for a request that was passed on, `301 URL` for a redirect, and else the status.
pub fn summary(response: &Response) -> String {
    match (response.outcome(), response.header("location")) {
        (status, Some(location)) => format!("{status} {location}"),
        (status, None) if status == response.status.to_string() => status,
        (backend, None) => format!("{backend} {}", response.echo().target),
    }
}

/// Checks lines like `"http://a.test/x -> app /y"` against each response's [`summary`].
pub async fn expect(proxy: &Proxy, lines: &[&str]) {
    let mut found = Vec::new();
    for line in lines {
        let (url, _) = line.split_once(" -> ").unwrap();
        found.push(format!("{url} -> {}", summary(&proxy.get(url).await)));
    }
    let misses: Vec<_> = found.iter().zip(lines).filter(|(found, line)| found != *line).collect();
    assert!(misses.is_empty(), "found, then expected: {misses:#?}");
}
