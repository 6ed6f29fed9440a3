//! The backend. It does as little as it can, in blocking threads, so that it is cheap even when built without
//! optimisation. It only ever answers 200, and counts its responses and connections.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use crate::site;

pub const LARGE_BYTES: usize = 1 << 20;
pub const PAGE_BYTES: usize = 4096;
/// With `Server`, `Date` and `Content-Length`, they are ten.
pub const PAGE_HEADERS: &str = "Content-Type: text/html; charset=utf-8\r\n\
    Cache-Control: private, max-age=0, must-revalidate\r\nETag: \"5f3c9a1e7b2d4c68\"\r\n\
    Last-Modified: Wed, 31 Dec 2025 12:00:00 GMT\r\nVary: Accept-Encoding, Cookie\r\n\
    X-Content-Type-Options: nosniff\r\nX-Frame-Options: SAMEORIGIN\r\n";
const PLAIN_HEADERS: &str = "Content-Type: text/plain\r\n";
const SMALL_BYTES: usize = 60;
/// More than the sockets on the way can hold.
const HUGE_BYTES: usize = 16_000_000;

pub struct Origin {
    pub address: SocketAddr,
    state: Arc<State>,
}

struct State {
    small: Vec<u8>,
    large: Vec<u8>,
    huge: Vec<u8>,
    page: Vec<u8>,
    page_request: String,
    discarded: AtomicUsize,
    responses: AtomicUsize,
    connections: AtomicUsize,
}

impl Origin {
    /// `GET /large` gets 1 MiB, `/huge` 16 MB, the site's page 4 KiB, `/head` its own head, `/endpoint` the address
    /// that it came to, and anything else 60 bytes. A POST must bring 1 MiB. A PUT is read and never answered.
    pub fn start(address: Ipv4Addr) -> io::Result<Self> {
        let listener = TcpListener::bind((address, 0))?;
        let filled = |headers, length| response(headers, &vec![b'x'; length]);
        let state = Arc::new(State {
            small: filled(PLAIN_HEADERS, SMALL_BYTES),
            large: filled(PLAIN_HEADERS, LARGE_BYTES),
            huge: filled(PLAIN_HEADERS, HUGE_BYTES),
            page: filled(PAGE_HEADERS, PAGE_BYTES),
            page_request: format!("GET {} ", site::PAGE),
            discarded: 0.into(),
            responses: 0.into(),
            connections: 0.into(),
        });
        let address = (Ipv4Addr::LOCALHOST, listener.local_addr()?.port()).into();
        let origin = Self { address, state: state.clone() };
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                state.connections.fetch_add(1, Ordering::Relaxed);
                let state = state.clone();
                thread::spawn(move || serve(socket, &state));
            }
        });
        Ok(origin)
    }

    pub fn responses(&self) -> usize {
        self.state.responses.load(Ordering::Relaxed)
    }

    /// The bytes of all PUTs.
    pub fn discarded(&self) -> usize {
        self.state.discarded.load(Ordering::Relaxed)
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(Ordering::Relaxed)
    }
}

fn serve(mut socket: TcpStream, state: &State) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let (mut buffer, mut filled) = (vec![0; 256 << 10], 0);
    loop {
        filled += read(&mut socket, &mut buffer[filled..])?;
        let received = &buffer[..filled];
        let own;
        let answer = if received.starts_with(b"POST ") {
            let Some(end) = received.windows(4).position(|bytes| bytes == b"\r\n\r\n") else { continue };
            let mut missing = LARGE_BYTES - (filled - end - 4);
            while missing > 0 {
                let room = missing.min(buffer.len());
                missing -= read(&mut socket, &mut buffer[..room])?;
            }
            &state.small
        } else if received.starts_with(b"PUT ") {
            loop {
                state.discarded.fetch_add(filled, Ordering::Relaxed);
                filled = read(&mut socket, &mut buffer)?;
            }
        } else if !received.ends_with(b"\r\n\r\n") {
            continue;
        } else if received.starts_with(state.page_request.as_bytes()) {
            &state.page
        } else if received.starts_with(b"GET / ") {
            &state.small
        } else if received.starts_with(b"GET /huge ") {
            &state.huge
        } else if received.starts_with(b"GET /endpoint ") {
            own = response(PLAIN_HEADERS, socket.local_addr()?.to_string().as_bytes());
            &own
        } else if received.starts_with(b"GET /large ") {
            &state.large
        } else if received.starts_with(b"GET /head ") {
            own = response(PLAIN_HEADERS, received);
            &own
        } else {
            &state.small
        };
        state.responses.fetch_add(1, Ordering::Relaxed);
        socket.write_all(answer)?;
        filled = 0;
    }
}

fn read(socket: &mut TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
    match socket.read(buffer)? {
        0 => Err(ErrorKind::UnexpectedEof.into()),
        count => Ok(count),
    }
}

fn response(headers: &str, body: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 200 OK\r\nServer: origin\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\n\
         {headers}Content-Length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}
