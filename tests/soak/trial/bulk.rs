//! Large bodies in both directions. The sender goes flat out, and the reader is slow and checks every byte.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use testkit::{Raw, Service, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{HOST, streams};

/// A body repeats this. Its length is prime, so a lost or repeated buffer shifts all that follows.
static BLOCK: LazyLock<Vec<u8>> = LazyLock::new(|| (0..131_071).map(|_| fastrand::u8(..)).collect());
const PAUSE_PER_BLOCK: Duration = Duration::from_millis(1);

/// Serves `/bulk/LENGTH`.
pub async fn service() -> Service {
    streams::serve("bulk", |socket| async {
        let mut peer = Raw { stream: Box::new(socket), certificate: None };
        let head = peer.read_until("\r\n\r\n").await;
        let length = head.split([' ', '/']).nth(3).context("no length in the path")?.parse()?;
        let (incoming, outgoing) = if head.starts_with("GET") { (0, length) } else { (length, 0) };
        read_slowly(&mut peer, incoming).await?;
        peer.send(format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {outgoing}\r\n\r\n"))
            .await;
        write(&mut peer, outgoing).await
    })
    .await
}

pub async fn upload(proxy: SocketAddr, length: usize) -> Result<()> {
    let mut peer = Raw::connect(proxy).await;
    peer.send(format!("PUT /bulk/{length} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {length}\r\n\r\n"))
        .await;
    write(&mut peer, length).await.context("the upload")?;
    accepted(&mut peer).await
}

/// A response whose head has arrived.
pub struct Download {
    peer: Raw,
    length: usize,
}

impl Download {
    pub async fn start(proxy: SocketAddr, length: usize) -> Result<Self> {
        let mut peer = Raw::connect(proxy).await;
        peer.send(format!("GET /bulk/{length} HTTP/1.1\r\nHost: {HOST}\r\n\r\n")).await;
        accepted(&mut peer).await?;
        Ok(Self { peer, length })
    }

    pub async fn finish(mut self) -> Result<()> {
        read_slowly(&mut self.peer, self.length).await.context("the download")
    }
}

async fn accepted(peer: &mut Raw) -> Result<()> {
    let head = peer.read_until("\r\n\r\n").await;
    ensure!(head.starts_with("HTTP/1.1 200"), "the response was {head:?}");
    Ok(())
}

async fn write(peer: &mut Raw, length: usize) -> Result<()> {
    for block in blocks(length) {
        within("room for a body", peer.stream.write_all(block)).await?;
    }
    Ok(())
}

async fn read_slowly(peer: &mut Raw, length: usize) -> Result<()> {
    let mut buffer = vec![0; BLOCK.len()];
    for (number, block) in blocks(length).enumerate() {
        within("more of a body", peer.stream.read_exact(&mut buffer[..block.len()])).await?;
        ensure!(buffer.starts_with(block), "block {number} is damaged");
        tokio::time::sleep(PAUSE_PER_BLOCK).await;
    }
    Ok(())
}

fn blocks(length: usize) -> impl Iterator<Item = &'static [u8]> {
    (0..length).step_by(BLOCK.len()).map(move |at| &BLOCK[..BLOCK.len().min(length - at)])
}
