//! JSON Web Tokens that a route demands, and the keys that may sign them.

use std::fmt;
use std::sync::Arc;

use http::HeaderName;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Validation};
use serde_json::Value;

use super::{Name, Remote};

/// Each that may have signed a token without a `kid` is tried.
const MAX_KEYS: usize = 64;
const CLOCK_SKEW_SECONDS: u64 = 60;

/// A bearer token must be signed by one of the keys, and must not have expired.
#[derive(Clone, Debug, PartialEq)]
pub struct Jwt {
    pub issuer: Name,
    /// The token must have one of them.
    pub audiences: Vec<Name>,
    pub keys: KeySource,
    /// Each claim with the header that tells it to the backend. The client's own are always removed.
    pub headers: Vec<(Name, HeaderName)>,
    /// Each claim with the script variable that gets it.
    pub variables: Vec<(Name, Name)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum KeySource {
    Fixed(Arc<KeySet>),
    Remote(Box<Remote>),
}

/// The public keys of a JWKS. It is compared by its text.
pub struct KeySet {
    source: Box<[u8]>,
    keys: Vec<Key>,
}

struct Key {
    id: Option<String>,
    algorithm: Option<Algorithm>,
    public: DecodingKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeySetError {
    #[error("it is not a JSON object with a list of `keys`")]
    Malformed,
    #[error("it has no RSA, EC or Ed25519 key for signatures")]
    NoKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenError {
    /// A newer key set may have its key.
    UnknownKey,
    Invalid,
}

pub struct Claims(Value);

impl Jwt {
    /// It reads the clock.
    pub fn verify(&self, token: &[u8], keys: &KeySet) -> Result<Claims, TokenError> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| TokenError::Invalid)?;
        let mut validation = Validation::new(header.alg);
        (validation.leeway, validation.validate_nbf) = (CLOCK_SKEW_SECONDS, true);
        validation.set_issuer(&[&self.issuer]);
        validation.set_audience(&self.audiences);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        let is_named = |key: &&Key| header.kid.is_none() || key.id.is_none() || key.id == header.kid;
        let mut named = keys.keys.iter().filter(is_named).peekable();
        named.peek().ok_or(TokenError::UnknownKey)?;
        // We understand no extension, so one that is critical refuses the token.
        let mut usable = named.filter(|key| {
            header.crit.is_none()
                && key.public.family().algorithms().contains(&header.alg)
                && key.algorithm.is_none_or(|algorithm| algorithm == header.alg)
        });
        let verified = usable.find_map(|key| jsonwebtoken::decode(token, &key.public, &validation).ok());
        verified.map(|token| Claims(token.claims)).ok_or(TokenError::Invalid)
    }
}

impl KeySet {
    /// Keys of other kinds are passed over. So are shared secrets, with which any reader of the set could sign.
    pub fn parse(json: &[u8]) -> Result<Self, KeySetError> {
        let text = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let set: Value = serde_json::from_slice(text).map_err(|_| KeySetError::Malformed)?;
        let key = |written: &Value| {
            let jwk: Jwk = serde::Deserialize::deserialize(written).ok()?;
            let public = DecodingKey::from_jwk(&jwk).ok()?;
            let signs = jwk.common.public_key_use.is_none_or(|it| it == PublicKeyUse::Signature);
            let algorithm = written["alg"].as_str().map(str::parse).transpose().ok()?;
            (signs && public.family() != AlgorithmFamily::Hmac).then_some(Key {
                id: jwk.common.key_id,
                algorithm,
                public,
            })
        };
        let written = set["keys"].as_array().ok_or(KeySetError::Malformed)?;
        match Vec::from_iter(written.iter().filter_map(key).take(MAX_KEYS)) {
            keys if keys.is_empty() => Err(KeySetError::NoKey),
            keys => Ok(Self { source: json.into(), keys }),
        }
    }
}

impl Claims {
    /// A list is joined by commas. Dots lead into objects, unless a claim has that very name.
    pub fn text(&self, name: &str) -> Option<String> {
        let nested = || name.split('.').try_fold(&self.0, |object, part| object.get(part));
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match self.0.get(name).or_else(nested)? {
            Value::Null => None,
            Value::Array(items) => Some(Vec::from_iter(items.iter().map(text)).join(",")),
            other => Some(text(other)),
        }
    }
}

impl PartialEq for KeySet {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl fmt::Debug for KeySet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KeySet({} keys)", self.keys.len())
    }
}
