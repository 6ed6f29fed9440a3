//! ReferenceGrant and BackendTLSPolicy.

use proxy::spec::Name;
use serde::Deserialize;

use super::{Labels, Reference, Word};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReferenceGrant {
    pub from: Box<[Reference]>,
    /// An empty name is every object of the kind.
    pub to: Box<[Reference]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackendTlsPolicy {
    pub target_refs: Box<[Reference]>,
    pub validation: BackendValidation,
    pub options: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackendValidation {
    pub ca_certificate_refs: Box<[Reference]>,
    #[serde(rename = "wellKnownCACertificates")]
    pub well_known: Option<Word>,
    pub hostname: Name,
    pub subject_alt_names: Box<[SubjectAltName]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SubjectAltName {
    pub r#type: Word,
    pub hostname: Name,
    pub uri: Name,
}
