//! Password hashes as htpasswd files hold them.

use std::fmt;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha_crypt::PasswordVerifier;

const SHA1_BYTES: usize = 20;
/// Tenants choose the cost, and every tenant's sign-ins share the threads that pay it.
const MAX_BCRYPT_COST: u32 = 15;
const MAX_SHA_ROUNDS: u32 = 1_000_000;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PasswordHash(Scheme);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Scheme {
    Plain(Box<str>),
    /// The digest, then any salt.
    Sha1(Box<[u8]>),
    Crypt(Box<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PasswordError {
    #[error(
        "its hash is not bcrypt, apr1, MD5, SHA-256, SHA-512 or DES crypt, {{SHA}}, {{SSHA}} or {{PLAIN}}"
    )]
    Unknown,
    #[error("its hash costs more than bcrypt's {MAX_BCRYPT_COST} or {MAX_SHA_ROUNDS} rounds of SHA")]
    TooCostly,
}

impl PasswordHash {
    pub fn parse(text: &str) -> Result<Self, PasswordError> {
        if let Some(plain) = text.strip_prefix("{PLAIN}") {
            return Ok(Self(Scheme::Plain(plain.into())));
        }
        if let Some(encoded) = text.strip_prefix("{SHA}").or(text.strip_prefix("{SSHA}")) {
            let bytes = STANDARD.decode(encoded).ok().filter(|bytes| bytes.len() >= SHA1_BYTES);
            return Ok(Self(Scheme::Sha1(bytes.ok_or(PasswordError::Unknown)?.into())));
        }
        let is_digest = |digest: &str, length| {
            digest.len() == length
                && digest.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"./".contains(&byte))
        };
        let within = |cost: Option<&str>, limit| match cost.and_then(|cost| cost.parse::<u32>().ok()) {
            Some(cost) if cost > limit => Err(PasswordError::TooCostly),
            cost => Ok(cost.is_some()),
        };
        let sha_length = |id| if id == "5" { 43 } else { 86 };
        let is_valid = match text.split('$').collect::<Vec<_>>()[..] {
            [des] => is_digest(des, 13),
            ["", "apr1" | "1", _, digest] => is_digest(digest, 22),
            ["", "2a" | "2b" | "2y", cost, digest] => {
                within(Some(cost), MAX_BCRYPT_COST)? && is_digest(digest, 53)
            }
            ["", id @ ("5" | "6"), salt, digest] => {
                !salt.starts_with("rounds=") && is_digest(digest, sha_length(id))
            }
            ["", id @ ("5" | "6"), rounds, _, digest] => {
                within(rounds.strip_prefix("rounds="), MAX_SHA_ROUNDS)? && is_digest(digest, sha_length(id))
            }
            _ => false,
        };
        if is_valid && text.is_ascii() {
            Ok(Self(Scheme::Crypt(text.into())))
        } else {
            Err(PasswordError::Unknown)
        }
    }

    /// Whether [`PasswordHash::verify`] takes too long for a request thread.
    pub fn is_slow(&self) -> bool {
        matches!(self.0, Scheme::Crypt(_))
    }

    pub fn verify(&self, password: &[u8]) -> bool {
        match &self.0 {
            Scheme::Plain(plain) => verify_slices_are_equal(plain.as_bytes(), password).is_ok(),
            Scheme::Sha1(stored) => {
                let (expected, salt) = stored.split_at(SHA1_BYTES);
                let actual = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[password, salt].concat());
                verify_slices_are_equal(expected, actual.as_ref()).is_ok()
            }
            Scheme::Crypt(hash) => match hash.split('$').nth(1) {
                None => crypt3_rs::crypt::unix::verify(password, hash),
                Some("apr1") => crypt3_rs::crypt::apr1::verify(password, hash),
                Some("1") => crypt3_rs::crypt::md5::verify(password, hash),
                Some("5" | "6") => sha_crypt::ShaCrypt::default().verify_password(password, &**hash).is_ok(),
                Some(_) => bcrypt::verify(password, hash).unwrap_or(false),
            },
        }
    }
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PasswordHash")
    }
}
