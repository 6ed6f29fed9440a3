//! The backend. It does as little as it can, in blocking threads, so that it is cheap even when built without
//! optimisation. It only ever answers 200, and counts its responses and connections.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

pub const LARGE_BYTES: usize = 1 << 20;
const SMALL_BYTES: usize = 60;

pub struct Origin {
    pub address: SocketAddr,
    state: Arc<State>,
}

struct State {
    small: Vec<u8>,
    large: Vec<u8>,
    responses: AtomicUsize,
    connections: AtomicUsize,
}

impl Origin {
    /// `GET /large` gets 1 MiB, `GET /head` its own head, and anything else 60 bytes. A POST must bring 1 MiB.
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let [small, large] = [SMALL_BYTES, LARGE_BYTES].map(|length| response(&vec![b'x'; length]));
        let state = Arc::new(State { small, large, responses: 0.into(), connections: 0.into() });
        let origin = Self { address: listener.local_addr()?, state: state.clone() };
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
        } else if !received.ends_with(b"\r\n\r\n") {
            continue;
        } else if received.starts_with(b"GET /large ") {
            &state.large
        } else if received.starts_with(b"GET /head ") {
            own = response(received);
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

fn response(body: &[u8]) -> Vec<u8> {
    let head = format!(
        "HTTP/1.1 200 OK\r\nServer: origin\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\n\
         Content-Type: text/plain\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), body].concat()
}
