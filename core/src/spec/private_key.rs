//! A private key that is parsed at its first use. A parsed RSA key takes several times the memory, and many hosts
//! never see a handshake.

use std::sync::{Arc, OnceLock};

use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::{PrivateKeyDer, SubjectPublicKeyInfoDer};
use rustls::sign::{Signer, SigningKey};
use rustls::{SignatureAlgorithm, SignatureScheme};

#[derive(Debug)]
pub(super) struct PrivateKey {
    der: PrivateKeyDer<'static>,
    parsed: OnceLock<Arc<dyn SigningKey>>,
}

impl PrivateKey {
    /// With its public key. `None` if rustls cannot sign with it.
    pub fn new(der: PrivateKeyDer<'static>) -> Option<(Self, Vec<u8>)> {
        let public = any_supported_type(&der).ok()?.public_key()?.to_vec();
        Some((Self { der, parsed: OnceLock::new() }, public))
    }

    fn parsed(&self) -> &dyn SigningKey {
        &**self.parsed.get_or_init(|| any_supported_type(&self.der).expect("`new` has parsed this key"))
    }
}

impl SigningKey for PrivateKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.parsed().choose_scheme(offered)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        self.parsed().public_key()
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.parsed().algorithm()
    }
}
