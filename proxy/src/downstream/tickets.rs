//! Seals session tickets with the keys that the replicas share, or without those with this process's own.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::ArcSwap;
use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use rustls::server::ProducesTickets;

use crate::state::table::Table;

pub struct Ticketer {
    table: Arc<ArcSwap<Table>>,
    own: Arc<dyn ProducesTickets>,
}

impl Ticketer {
    pub fn new(table: Arc<ArcSwap<Table>>) -> Result<Self, rustls::Error> {
        Ok(Self { table, own: rustls::crypto::aws_lc_rs::Ticketer::new()? })
    }
}

/// This cipher survives a random nonce that comes twice, however many replicas share the key.
fn cipher(key: &[u8]) -> Option<LessSafeKey> {
    UnboundKey::new(&AES_256_GCM_SIV, key).ok().map(LessSafeKey::new)
}

impl ProducesTickets for Ticketer {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        self.own.lifetime()
    }

    /// A ticket is the name of its key, a nonce, and the sealed session.
    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        let (table, now) = (self.table.load(), SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs());
        let shared = table.settings.ticket_keys.as_ref().and_then(|keys| keys.0.range(..=now).next_back());
        let Some((start, key)) = shared else { return self.own.encrypt(session) };
        let (mut nonce, mut sealed) = ([0; NONCE_LEN], session.to_vec());
        aws_lc_rs::rand::fill(&mut nonce).ok()?;
        cipher(key)?
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed)
            .ok()?;
        Some([&start.to_be_bytes()[..], &nonce, &sealed].concat())
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let (table, (start, rest)) = (self.table.load(), ticket.split_first_chunk()?);
        let shared =
            table.settings.ticket_keys.as_ref().and_then(|keys| keys.0.get(&u64::from_be_bytes(*start)));
        let Some(key) = shared else { return self.own.decrypt(ticket) };
        let (nonce, sealed) = rest.split_first_chunk()?;
        let mut sealed = sealed.to_vec();
        Some(
            cipher(key)?
                .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut sealed)
                .ok()?
                .to_vec(),
        )
    }
}

impl fmt::Debug for Ticketer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Ticketer")
    }
}
