//! What both sides of the proxy are built on: streams, bodies, deadlines and shared limits. It knows no route.

pub mod body;
pub mod body_rate;
pub mod budget;
pub mod fair_queue;
pub mod grpc;
pub mod header_case;
pub mod http2_body;
pub mod input;
pub mod limits;
pub mod log_limit;
pub mod signature;
pub mod spool;
pub mod stream;
pub mod timer;
pub mod trace_context;
pub mod yielding;
