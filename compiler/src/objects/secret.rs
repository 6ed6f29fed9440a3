//! Secret. Its values never reach `Debug` output or an error.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use postern_core::spec::{Certificate, CertificateError, Name, TrustRoots};
use serde::Deserialize;

use crate::NamespacedName;

#[derive(Deserialize)]
#[serde(from = "Written")]
pub struct Secret {
    pub key: NamespacedName,
    values: Result<Box<[(Name, Value)]>, SecretError>,
    /// Its `tls.crt` and `tls.key` are kept only in this form, which is a third the size.
    certificate: Result<Arc<Certificate>, SecretError>,
    authorities: OnceLock<Result<Arc<TrustRoots>, SecretError>>,
}

/// Absent when it is not valid base64. That spoils only the rules that use it.
type Value = Option<Box<[u8]>>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SecretError {
    #[error("the API server does not give it to us ({0})")]
    Unreadable(Box<str>),
    #[error("it has no key `{0}`")]
    NoKey(&'static str),
    #[error("its `{0}` is not base64, which `data` needs and `stringData` does not")]
    NotBase64(&'static str),
    #[error(transparent)]
    Certificate(#[from] CertificateError),
}

impl Secret {
    /// Stands for a Secret that may exist, but that we cannot fetch.
    pub fn unreadable(key: NamespacedName, why: String) -> Self {
        let error = SecretError::Unreadable(why.into());
        Self { key, values: Err(error.clone()), certificate: Err(error), authorities: OnceLock::new() }
    }

    pub fn value(&self, key: &'static str) -> Result<&[u8], SecretError> {
        let values = self.values.as_ref().map_err(Clone::clone)?;
        let (_, value) = values.iter().find(|(name, _)| &**name == key).ok_or(SecretError::NoKey(key))?;
        value.as_deref().ok_or(SecretError::NotBase64(key))
    }

    /// Those that are valid base64, with their keys.
    pub fn values(&self) -> Result<impl Iterator<Item = (&Name, &[u8])>, SecretError> {
        let values = self.values.as_ref().map_err(Clone::clone)?;
        Ok(values.iter().filter_map(|(name, value)| Some((name, value.as_deref()?))))
    }

    /// `ca.crt`, with any `ca.crl`.
    pub fn authorities(&self) -> Result<&Arc<TrustRoots>, &SecretError> {
        let parse = || {
            let lists = match self.value("ca.crl") {
                Err(SecretError::NoKey(_)) => &[],
                lists => lists?,
            };
            Ok(Arc::new(TrustRoots::for_whole_chains(self.value("ca.crt")?, lists)?))
        };
        self.authorities.get_or_init(parse).as_ref()
    }

    pub fn certificate(&self) -> Result<&Arc<Certificate>, &SecretError> {
        self.certificate.as_ref()
    }

    fn parse_certificate(&self) -> Result<Arc<Certificate>, SecretError> {
        let chain = self.value("tls.crt")?;
        let key = match self.value("tls.key") {
            Err(SecretError::NoKey(_)) => chain,
            key => key?,
        };
        Ok(Arc::new(Certificate::from_pem(chain, key)?))
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        (&self.key, &self.values, &self.certificate) == (&other.key, &other.values, &other.certificate)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secret({})", self.key)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written {
    metadata: NamespacedName,
    #[serde(default)]
    data: BTreeMap<Name, Option<String>>,
    #[serde(default)]
    string_data: BTreeMap<Name, Option<String>>,
}

impl From<Written> for Secret {
    fn from(secret: Written) -> Self {
        let encoded = secret.data.into_iter().map(|(key, text)| (key, decode(&text.unwrap_or_default())));
        let plain = secret.string_data.into_iter();
        let plain = plain.map(|(key, text)| (key, Some(text.unwrap_or_default().into_bytes().into())));
        let values: BTreeMap<Name, Value> = encoded.chain(plain).collect();
        let mut secret = Self {
            key: secret.metadata,
            values: Ok(values.into_iter().collect()),
            certificate: Err(SecretError::NoKey("tls.crt")),
            authorities: OnceLock::new(),
        };
        secret.certificate = secret.parse_certificate();
        let is_kept = |(name, _): &(Name, Value)| !matches!(&**name, "tls.crt" | "tls.key");
        secret.values = secret.values.map(|values| values.into_iter().filter(is_kept).collect());
        secret
    }
}

/// `base64` wraps its output, and people paste it that way.
fn decode(text: &str) -> Value {
    let packed: String = text.split_whitespace().collect();
    STANDARD_NO_PAD.decode(packed.trim_end_matches('=')).ok().map(Into::into)
}
