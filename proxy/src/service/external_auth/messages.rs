//! The part of Envoy's `envoy.service.auth.v3` that we use. The numbers are those of its definition.

use std::collections::BTreeMap;

use prost::Message;

#[derive(Message)]
pub struct CheckRequest {
    #[prost(message, tag = "1")]
    pub attributes: Option<Attributes>,
}

#[derive(Message)]
pub struct Attributes {
    #[prost(message, tag = "1")]
    pub source: Option<Peer>,
    #[prost(message, tag = "4")]
    pub request: Option<Request>,
}

#[derive(Message)]
pub struct Peer {
    #[prost(message, tag = "1")]
    pub address: Option<Address>,
}

#[derive(Message)]
pub struct Address {
    #[prost(message, tag = "1")]
    pub socket_address: Option<SocketAddress>,
}

#[derive(Message)]
pub struct SocketAddress {
    #[prost(string, tag = "2")]
    pub address: String,
    #[prost(uint32, tag = "3")]
    pub port: u32,
}

#[derive(Message)]
pub struct Request {
    #[prost(message, tag = "2")]
    pub http: Option<HttpRequest>,
}

#[derive(Message)]
pub struct HttpRequest {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub method: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub headers: BTreeMap<String, String>,
    #[prost(string, tag = "4")]
    pub path: String,
    #[prost(string, tag = "5")]
    pub host: String,
    #[prost(string, tag = "6")]
    pub scheme: String,
    #[prost(int64, tag = "9")]
    pub size: i64,
    #[prost(string, tag = "10")]
    pub protocol: String,
    #[prost(string, tag = "11")]
    pub body: String,
    #[prost(bytes, tag = "12")]
    pub raw_body: Vec<u8>,
}

#[derive(Message)]
pub struct CheckResponse {
    #[prost(message, tag = "1")]
    pub status: Option<Status>,
    #[prost(message, tag = "2")]
    pub denied: Option<Denied>,
    #[prost(message, tag = "3")]
    pub ok: Option<Allowed>,
}

/// Both gRPC's status and HTTP's have this shape.
#[derive(Message)]
pub struct Status {
    #[prost(int32, tag = "1")]
    pub code: i32,
}

#[derive(Message)]
pub struct Denied {
    #[prost(message, tag = "1")]
    pub status: Option<Status>,
    #[prost(message, repeated, tag = "2")]
    pub headers: Vec<HeaderOption>,
    #[prost(bytes, tag = "3")]
    pub body: Vec<u8>,
}

#[derive(Message)]
pub struct Allowed {
    #[prost(message, repeated, tag = "2")]
    pub headers: Vec<HeaderOption>,
    #[prost(string, repeated, tag = "5")]
    pub headers_to_remove: Vec<String>,
    #[prost(message, repeated, tag = "6")]
    pub response_headers_to_add: Vec<HeaderOption>,
}

#[derive(Message)]
pub struct HeaderOption {
    #[prost(message, tag = "1")]
    pub header: Option<Header>,
}

#[derive(Message)]
pub struct Header {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(bytes, tag = "2")]
    pub value: Vec<u8>,
    #[prost(bytes, tag = "3")]
    pub raw_value: Vec<u8>,
}
