//! The real binary at the level of the wire: what each side sends, and what the other receives.
#![cfg(test)]

mod frames;
mod origin;
mod rig;

mod balancing;
mod buffering;
mod deadlines;
mod descriptors;
mod drain;
mod edge;
mod extensions;
mod fairness;
mod framing;
mod grpc;
mod headers;
mod http2;
mod http3;
mod limits;
mod lookups;
mod retries;
mod sign_in;
mod streaming;
mod targets;
mod tls;
mod tunnels;
mod workers;

const BINARY: &str = env!("CARGO_BIN_EXE_postern");

/// One worker has one pool, so a test knows which connection a request will reuse.
fn postern(flags: &str) -> testkit::Postern {
    testkit::Postern::new(BINARY).flags("--workers 1").flags(flags)
}

fn site() -> testkit::Ingress {
    testkit::ingress("site").host("a.test", ["Prefix / -> app"])
}
