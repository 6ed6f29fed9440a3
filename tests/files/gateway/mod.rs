//! Traffic through Gateway API's routes.

mod filters;
mod listeners;
mod matching;
mod policies;
mod servers;
mod streams;
mod tls;
mod tokens;

use testkit::gateway::{gateway, http_route, listener};
use testkit::{Objects, Proxy, Value};

/// The Gateway `edge`, with HTTP for any name.
fn edge() -> Value {
    gateway("edge", [listener("http HTTP 80")])
}

/// One route for `a.test`.
fn site(rules: impl IntoIterator<Item = Value>) -> Vec<Value> {
    (edge(), http_route("site", "edge", &["a.test"], rules)).objects()
}

async fn serve(objects: impl Objects) -> Proxy {
    crate::postern().serve(objects).await
}
