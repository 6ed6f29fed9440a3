//! A small client for the API server, independent of the one that postern uses.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::{Request, Response};

/// Calls as an administrator.
#[derive(Clone)]
pub struct Api {
    pub address: SocketAddr,
    pub(super) token: String,
}

impl Api {
    pub fn request(&self, method: &str, path: &str) -> Request {
        Request::new(self.address, method, &format!("https://{}{path}", self.address))
            .header("authorization", format!("Bearer {}", self.token))
    }

    pub async fn get(&self, path: &str) -> Value {
        succeeded(path, self.request("GET", path).await)
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        succeeded(path, self.send("POST", path, "application/json", &body).await)
    }

    /// A JSON merge patch.
    pub async fn patch(&self, path: &str, body: Value) -> Value {
        succeeded(path, self.send("PATCH", path, "application/merge-patch+json", &body).await)
    }

    /// Creates or updates the object, and its namespace if that is missing.
    pub async fn apply(&self, object: &Value) -> Value {
        let mut object = object.clone();
        object["metadata"].as_object_mut().map(|metadata| metadata.remove("creationTimestamp"));
        let path = format!("{}?fieldManager=testkit&force=true", Self::path(&object));
        let apply = || self.send("PATCH", &path, "application/apply-patch+yaml", &object);
        let mut response = apply().await;
        if let (404, Some(name)) = (response.status, object["metadata"]["namespace"].as_str()) {
            self.send("POST", "/api/v1/namespaces", "application/json", &json!({"metadata": {"name": name}}))
                .await;
            response = apply().await;
        }
        succeeded(&path, response)
    }

    /// Deletes what is at `path`, if anything.
    pub async fn delete(&self, path: &str) {
        let response = self.request("DELETE", path).await;
        if response.status != 404 {
            succeeded(path, response);
        }
    }

    /// Where an object lives.
    pub fn path(object: &Value) -> String {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let (Some(version), Some(kind), Some(name)) =
            (text("/apiVersion"), text("/kind"), text("/metadata/name"))
        else {
            panic!("an object needs an apiVersion, a kind and a name: {object}");
        };
        let root = if version == "v1" { "api" } else { "apis" };
        let scope = text("/metadata/namespace").map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        let plural = match kind.to_lowercase() {
            kind if kind.ends_with("policy") => kind.replace("policy", "policies"),
            kind if kind.ends_with('s') => kind + "es",
            kind => kind + "s",
        };
        format!("/{root}/{version}{scope}/{plural}/{name}")
    }

    pub(super) fn send(&self, method: &str, path: &str, content_type: &str, body: &Value) -> Request {
        self.request(method, path).header("content-type", content_type).body(body.to_string())
    }
}

fn succeeded(path: &str, response: Response) -> Value {
    assert!(response.status < 300, "{path}: {} {}", response.status, response.text());
    response.json()
}
