//! The body of a gRPC call with one message each way, for the calls that we make ourselves.

use bytes::{BufMut, Bytes};
use http::HeaderValue;
use prost::Message;

pub const CONTENT_TYPE: HeaderValue = HeaderValue::from_static("application/grpc");

pub fn frame(message: &impl Message) -> Bytes {
    // Not compressed.
    let mut body = vec![0];
    body.put_u32(message.encoded_len() as u32);
    message.encode_raw(&mut body);
    body.into()
}

/// `None` unless the body is exactly one message. A call that fails has none.
pub fn unframe<M: Message + Default>(body: &[u8]) -> Option<M> {
    let ([0, length @ ..], message) = body.split_first_chunk::<5>()? else { return None };
    M::decode(message).ok().filter(|_| u32::from_be_bytes(*length) as usize == message.len())
}
