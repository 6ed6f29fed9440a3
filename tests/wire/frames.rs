//! HTTP/2 frame by frame, for what a library would not send or would not show.

use testkit::{Bare, Proxy, Raw, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;

use crate::origin::Fields;
use crate::rig::Wire;

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 1;
pub const ACK: u8 = 1;
pub const END_HEADERS: u8 = 4;

const PREFACE: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub struct Frames(pub Raw);

#[derive(Debug)]
pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub stream: u32,
    pub payload: Vec<u8>,
}

impl Frames {
    pub async fn connect(proxy: &Proxy) -> Self {
        Self::greet(Wire::Http2Tls.raw(proxy).await).await
    }

    /// In the clear, and with little room for what it does not read.
    pub async fn with_small_buffers(proxy: &Proxy) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(1024).unwrap();
        Self::greet(Raw { stream: Box::new(socket.connect(proxy.http).await.unwrap()), certificate: None })
            .await
    }

    async fn greet(mut raw: Raw) -> Self {
        raw.send([PREFACE.as_bytes(), &frame(SETTINGS, 0, 0, &[])].concat()).await;
        Self(raw)
    }

    pub async fn accept(backend: &Bare, settings: &[u8]) -> Self {
        let mut frames = Self(backend.accept().await);
        frames.0.read_until(PREFACE).await;
        frames.send(SETTINGS, 0, 0, settings).await;
        frames
    }

    pub async fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
        self.0.send(frame(kind, flags, stream, payload)).await;
    }

    /// A whole response with no body.
    pub async fn response(&mut self, stream: u32, status: &str) {
        self.send(HEADERS, END_HEADERS | END_STREAM, stream, &block(&[(":status", status)])).await;
    }

    /// `None` once the peer has closed. Settings and pings are acknowledged.
    pub async fn next(&mut self) -> Option<Frame> {
        let mut head = [0; 9];
        within("a frame", self.0.stream.read_exact(&mut head)).await.ok()?;
        let mut payload = vec![0; number(&head[..3]) as usize];
        self.0.stream.read_exact(&mut payload).await.ok()?;
        let (kind, flags) = (head[3], head[4]);
        if matches!(kind, SETTINGS | PING) && flags != ACK {
            self.offer(&frame(kind, ACK, 0, if kind == PING { &payload } else { &[] })).await;
        }
        Some(Frame { kind, flags, stream: number(&head[5..]), payload })
    }

    /// Sends to a peer that may have left.
    pub async fn offer(&mut self, bytes: &[u8]) {
        let _ = self.0.stream.write_all(bytes).await;
        let _ = self.0.stream.flush().await;
    }

    pub async fn until(&mut self, kind: u8) -> Frame {
        loop {
            let frame = self.next().await.unwrap_or_else(|| panic!("closed before a frame of type {kind}"));
            if frame.kind == kind {
                return frame;
            }
        }
    }

    /// Closes without a reset, which could overtake the last frames.
    pub async fn hang_up(mut self) {
        self.0.stream.shutdown().await.unwrap();
        self.0.read_to_end().await;
    }

    pub async fn closed(&mut self) {
        within("the connection to close", async { while self.next().await.is_some() {} }).await;
    }
}

impl Frame {
    /// Of a GOAWAY or an RST_STREAM.
    pub fn reason(&self) -> h2::Reason {
        number(&self.payload[if self.kind == GOAWAY { 4..8 } else { 0..4 }]).into()
    }
}

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// The header block of a request for `a.test`.
pub fn request(method: &str, path: &str, fields: Fields) -> Vec<u8> {
    let pseudo = [(":method", method), (":scheme", "https"), (":authority", "a.test"), (":path", path)];
    [block(&pseudo), block(fields)].concat()
}

/// HPACK at its plainest: literal names and values, each under 127 bytes.
pub fn block(fields: Fields) -> Vec<u8> {
    let literal = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    fields.iter().flat_map(|(name, value)| [vec![0], literal(name), literal(value)].concat()).collect()
}

pub fn code(reason: h2::Reason) -> [u8; 4] {
    u32::from(reason).to_be_bytes()
}

fn number(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0, |number, byte| number << 8 | u32::from(*byte))
}
