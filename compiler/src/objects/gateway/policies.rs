//! ReferenceGrant and BackendTLSPolicy.

use postern_core::spec::Name;
use serde::{Deserialize, Serialize};

use super::{Labels, Reference, Word};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReferenceGrant {
    pub from: Box<[Reference]>,
    /// An empty name is every object of the kind.
    pub to: Box<[Reference]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(from = "WrittenPolicy", rename_all = "camelCase")]
pub struct BackendTlsPolicy {
    pub target_refs: Box<[Reference]>,
    pub validation: BackendValidation,
    pub options: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackendValidation {
    #[serde(alias = "caCertRefs")]
    pub ca_certificate_refs: Box<[Reference]>,
    #[serde(rename = "wellKnownCACertificates", alias = "wellKnownCACerts")]
    pub well_known: Option<Word>,
    pub hostname: Name,
    pub subject_alt_names: Box<[SubjectAltName]>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SubjectAltName {
    pub r#type: Word,
    pub hostname: Name,
    pub uri: Name,
}

/// `v1alpha2` has one `targetRef`, and other names for the rest.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenPolicy {
    target_ref: Option<Reference>,
    target_refs: Vec<Reference>,
    #[serde(alias = "tls")]
    validation: BackendValidation,
    options: Labels,
}

impl From<WrittenPolicy> for BackendTlsPolicy {
    fn from(WrittenPolicy { target_ref, target_refs, validation, options }: WrittenPolicy) -> Self {
        Self { target_refs: target_refs.into_iter().chain(target_ref).collect(), validation, options }
    }
}
