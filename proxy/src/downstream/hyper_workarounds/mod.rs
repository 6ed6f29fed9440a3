//! What hyper's HTTP/1 server does not do for us: give back a head as it arrived, write header names in a given
//! case, keep its buffers small, and send what it holds of a response before it fails.

pub mod header_case;
pub mod header_limit;
pub mod raw_head;
pub mod read_limit;
pub mod sending;
