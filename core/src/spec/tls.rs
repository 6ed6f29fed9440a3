//! How TLS is negotiated, with clients and with backends.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustls::CipherSuite;

use super::{BackendId, Pattern, Template, TrustRoots};

/// What a handshake for a host does, where that differs from the listener's.
#[derive(Clone, Debug, PartialEq)]
pub enum HostTls {
    Terminate(ServerTls),
    /// The connection goes to this backend as it is. Only an exact host can ask for it.
    Passthrough(BackendId),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServerTls {
    pub suites: Suites,
    pub prefer_our_order: bool,
    /// Resume no session.
    pub refuses_tickets: bool,
    /// Ask for a certificate.
    pub client_auth: Option<Arc<ClientAuth>>,
}

/// The keys for session tickets that all replicas share, by the Unix time from which each seals new tickets.
#[derive(Clone, PartialEq, Eq)]
pub struct TicketKeys(pub BTreeMap<u64, [u8; Self::KEY_BYTES]>);

impl TicketKeys {
    pub const KEY_BYTES: usize = 32;
}

impl std::fmt::Debug for TicketKeys {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// The default allows all that we have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Suites {
    pub versions: TlsVersions,
    /// For TLS 1.2, in order of preference. Empty is all.
    pub ciphers: Vec<Cipher>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum TlsVersions {
    #[default]
    Both,
    Only12,
    Only13,
}

/// A TLS 1.2 cipher suite that we have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cipher(u16);

impl Cipher {
    /// OpenSSL's name for a negotiated suite of either version.
    pub(crate) fn name_of(suite: CipherSuite) -> String {
        let known = Self::all().find(|(_, cipher)| cipher.0 == u16::from(suite));
        known.map_or_else(|| format!("{suite:?}").replace("TLS13_", "TLS_"), |(name, _)| name.to_owned())
    }

    /// With OpenSSL's names.
    pub fn all() -> impl Iterator<Item = (&'static str, Self)> {
        [
            ("ECDHE-ECDSA-AES128-GCM-SHA256", CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
            ("ECDHE-RSA-AES128-GCM-SHA256", CipherSuite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
            ("ECDHE-ECDSA-AES256-GCM-SHA384", CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
            ("ECDHE-RSA-AES256-GCM-SHA384", CipherSuite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
            ("ECDHE-ECDSA-CHACHA20-POLY1305", CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
            ("ECDHE-RSA-CHACHA20-POLY1305", CipherSuite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
        ]
        .into_iter()
        .map(|(name, suite)| (name, Self(suite.into())))
    }
}

impl Suites {
    /// `all`, less what these leave out.
    pub fn narrow(&self, all: &rustls::crypto::CryptoProvider) -> rustls::crypto::CryptoProvider {
        let mut provider = all.clone();
        let rank = |suite: &rustls::SupportedCipherSuite| {
            self.ciphers.iter().position(|cipher| cipher.0 == u16::from(suite.suite()))
        };
        provider.cipher_suites.retain(|suite| match suite.tls13() {
            Some(_) => self.versions != TlsVersions::Only12,
            None => {
                self.versions != TlsVersions::Only13 && (self.ciphers.is_empty() || rank(suite).is_some())
            }
        });
        provider.cipher_suites.sort_by_key(rank);
        provider
    }
}

impl TlsVersions {
    pub fn list(self) -> &'static [&'static rustls::SupportedProtocolVersion] {
        static ONLY_12: &[&rustls::SupportedProtocolVersion] = &[&rustls::version::TLS12];
        static ONLY_13: &[&rustls::SupportedProtocolVersion] = &[&rustls::version::TLS13];
        match self {
            Self::Both => rustls::ALL_VERSIONS,
            Self::Only12 => ONLY_12,
            Self::Only13 => ONLY_13,
        }
    }
}

/// A request passes only on a connection whose handshake was made for an equal value, and else gets 421.
/// The backend is told the outcome in `ssl-client-*` headers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientAuth {
    pub roots: Arc<TrustRoots>,
    pub demand: Demand,
    /// The most certificates between the client's and a root.
    pub depth: u8,
    /// Searched for in the subject, as RFC 4514 writes it. Without a match the answer is 403.
    pub subject: Option<Pattern>,
    /// Where to redirect instead of answering 400.
    pub error_page: Option<Template>,
    pub pass_certificate: bool,
    /// A handshake that named no host counts as one without a certificate, and does not get 421.
    pub judges_unnamed: bool,
    /// Holds for all of a connection's routes, and a refusal fails the handshake. Otherwise the handshake
    /// completes either way, and each route's policy judges the certificate.
    pub per_connection: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    Required,
    /// None is fine, but a bad one is not.
    Optional,
    /// Any is fine. The backend judges.
    Unchecked,
}
