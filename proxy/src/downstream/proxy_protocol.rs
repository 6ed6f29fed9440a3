//! Reads a PROXY protocol header, version 1 or 2, and not a byte beyond it.

use std::net::SocketAddr;

use proxy_header::{Error, ParseConfig, ProxyHeader};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::telemetry::Dropped;

/// Balancers add extensions of a few hundred bytes at most.
const MAX_HEADER_BYTES: usize = 4096;
/// The specification's limit for version 1.
const MAX_LINE_BYTES: usize = 107;

pub struct Header {
    /// `None` for the balancer's own connections, such as health checks.
    pub source: Option<SocketAddr>,
    pub destination: Option<SocketAddr>,
}

/// `None` when the peer closed without sending anything.
pub(super) async fn read(tcp: &mut TcpStream) -> Result<Option<Header>, Dropped> {
    let (mut buffer, mut consumed) = (vec![0; MAX_HEADER_BYTES], 0);
    loop {
        let seen = match tcp.peek(&mut buffer[consumed..]).await {
            Ok(more @ 1..) => consumed + more,
            _ if consumed == 0 => return Ok(None),
            _ => return Err(Dropped::BadProxyHeader),
        };
        let parsed = parse(&buffer[..seen]).map_err(|_| Dropped::BadProxyHeader)?;
        let end = parsed.as_ref().map_or(seen, |(_, length)| *length).max(consumed);
        tcp.read_exact(&mut buffer[consumed..end]).await.map_err(|_| Dropped::BadProxyHeader)?;
        consumed = end;
        if let Some((header, _)) = parsed {
            return Ok(Some(header));
        }
    }
}

/// The header and its length, or `None` if more bytes are needed.
pub fn parse(bytes: &[u8]) -> Result<Option<(Header, usize)>, Error> {
    // The parser skips the byte after `PROXY` unseen, and limits a line only while it is incomplete.
    let bytes = match bytes {
        [b'P', _, _, _, _, separator, ..] if *separator != b' ' => return Err(Error::Invalid),
        [b'P', ..] => &bytes[..bytes.len().min(MAX_LINE_BYTES)],
        _ => bytes,
    };
    match ProxyHeader::parse(bytes, ParseConfig { include_tlvs: false, ..ParseConfig::default() }) {
        Ok((header, length)) => {
            let (source, destination) =
                header.proxied_address().map(|ends| (ends.source, ends.destination)).unzip();
            Ok(Some((Header { source, destination }, length)))
        }
        Err(Error::BufferTooShort) => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_needs_its_space_and_must_fit_the_limit() {
        let unknown = |length: usize| format!("{:1$}\r\nGET /", "PROXY UNKNOWN", length - 2);
        assert_eq!(parse(unknown(107).as_bytes()).unwrap().unwrap().1, 107);
        assert!(parse(unknown(108).as_bytes()).is_err());
        assert!(parse(b"PROXY_TCP4 192.0.2.1 192.0.2.2 1234 443\r\n").is_err());
    }
}
