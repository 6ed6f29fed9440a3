//! A backend that a test plays byte by byte.

use std::net::SocketAddr;

use tokio::net::TcpListener;

use crate::{Raw, Service, service, within};

/// A listening socket and nothing more.
pub struct Bare {
    pub listener: TcpListener,
    pub address: SocketAddr,
}

impl Bare {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        Self { address: listener.local_addr().expect("the socket is bound"), listener }
    }

    pub fn service(&self) -> Service {
        self.service_named("app")
    }

    pub fn service_named(&self, name: &str) -> Service {
        service(name).endpoint(self.address)
    }

    pub async fn accept(&self) -> Raw {
        let accepted = within("a connection at the backend", self.listener.accept()).await;
        let (socket, _) = accepted.expect("the socket accepts");
        socket.set_nodelay(true).expect("the socket is open");
        Raw { stream: Box::new(socket), certificate: None }
    }

    /// The next connection, and its first request's head.
    pub async fn request(&self) -> (Raw, String) {
        let mut connection = self.accept().await;
        let head = connection.read_until("\r\n\r\n").await;
        (connection, head)
    }
}
