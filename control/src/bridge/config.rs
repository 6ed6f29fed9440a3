//! The map from IngressClass to Gateway, in ingress-gateway-bridge's format.

use std::collections::BTreeMap;
use std::fmt;

use compiler::annotations::BRIDGE;
use compiler::diagnostic::quoted;
use compiler::manifests::settings;
use compiler::{Diagnostic, NamespacedName, is_dns_name};
use postern_core::spec::Name;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

const MAX_PARENTS: usize = 16;
const MAX_LABEL_BYTES: usize = 63;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    /// The `spec.controller` of our IngressClasses. It also marks our routes.
    #[serde(default = "default_controller", deserialize_with = "controller")]
    pub controller_name: String,
    #[serde(deserialize_with = "classes")]
    pub classes: BTreeMap<Name, Binding>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Binding {
    pub parent_refs: Vec<Parent>,
    /// Plain listeners. They get redirects and ACME challenges, and forward nothing else.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub http_redirect_parent_refs: Vec<Parent>,
    #[serde(default, deserialize_with = "tls_policy")]
    pub tls_policy: TlsPolicy,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Parent {
    #[serde(deserialize_with = "name")]
    pub name: Name,
    #[serde(deserialize_with = "namespace")]
    pub namespace: Name,
    #[serde(default, deserialize_with = "section", skip_serializing_if = "Option::is_none")]
    pub section_name: Option<Name>,
}

/// What to do with an Ingress that has `spec.tls`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum TlsPolicy {
    #[default]
    Reject,
    /// Accept it: the Gateway, or something before it, has the certificates.
    External,
}

/// Checked as it is read, so that an error has its class and its line.
#[derive(Deserialize)]
#[serde(try_from = "Binding")]
struct Checked(Binding);

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(transparent)]
struct ClassName(#[serde(deserialize_with = "name")] Name);

impl Config {
    /// `file` is only for messages.
    pub fn parse(file: &str, bytes: Vec<u8>) -> Result<Self, Box<Diagnostic>> {
        settings::parse(file, bytes, "correct it; `postern bridge --help` shows an example")
    }
}

impl Binding {
    pub(super) fn parents(&self) -> impl Iterator<Item = &Parent> + Clone {
        self.parent_refs.iter().chain(&self.http_redirect_parent_refs)
    }
}

impl Parent {
    pub(super) fn gateway(&self) -> NamespacedName {
        NamespacedName::new(self.namespace.clone(), self.name.clone())
    }
}

impl fmt::Display for Parent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gateway {}", self.gateway())?;
        self.section_name.iter().try_for_each(|name| write!(f, " (listener {name})"))
    }
}

impl TryFrom<Binding> for Checked {
    type Error = String;

    fn try_from(binding: Binding) -> Result<Self, String> {
        let Binding { parent_refs, http_redirect_parent_refs: for_redirects, .. } = &binding;
        if !(1..=MAX_PARENTS).contains(&parent_refs.len()) || for_redirects.len() > MAX_PARENTS {
            return Err(format!(
                "`parentRefs` takes 1 to {MAX_PARENTS} entries, and `httpRedirectParentRefs` at most {MAX_PARENTS}"
            ));
        }
        for (position, parent) in binding.parents().enumerate() {
            if parent.section_name.is_none() && !for_redirects.is_empty() {
                return Err(format!(
                    "{parent} needs a `sectionName`, to keep redirects and forwarding apart"
                ));
            }
            for earlier in binding.parents().take(position).filter(|it| it.gateway() == parent.gateway()) {
                if earlier == parent {
                    return Err(format!("{parent} is listed twice"));
                }
                if earlier.section_name.is_some() != parent.section_name.is_some() {
                    return Err(format!(
                        "Gateway {} is listed with and without a `sectionName`",
                        parent.gateway()
                    ));
                }
            }
        }
        Ok(Self(binding))
    }
}

fn default_controller() -> String {
    format!("{BRIDGE}controller")
}

fn controller<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let is_word = |word: &str| {
        word.len() <= MAX_LABEL_BYTES && is_dns_name(&word.to_ascii_lowercase().replace(['_', '.'], "-"))
    };
    let is_qualified =
        |text: &str| text.split_once('/').is_some_and(|(domain, word)| is_dns_name(domain) && is_word(word));
    let text =
        checked(input, |text| text.is_empty() || is_qualified(text), "a name such as `example.com/bridge`")?;
    Ok(if text.is_empty() { default_controller() } else { text.to_string() })
}

fn classes<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<Name, Binding>, D::Error> {
    let classes = BTreeMap::<ClassName, Checked>::deserialize(input)?;
    if classes.is_empty() {
        return Err(D::Error::custom("there must be at least one"));
    }
    Ok(classes.into_iter().map(|(name, binding)| (name.0, binding.0)).collect())
}

fn tls_policy<'de, D: Deserializer<'de>>(input: D) -> Result<TlsPolicy, D::Error> {
    let text = checked(input, |text| ["", "Reject", "External"].contains(&text), "`Reject` or `External`")?;
    Ok(if &*text == "External" { TlsPolicy::External } else { TlsPolicy::Reject })
}

fn name<'de, D: Deserializer<'de>>(input: D) -> Result<Name, D::Error> {
    checked(input, is_dns_name, "a name of lower-case letters, digits, `-` and `.`")
}

fn namespace<'de, D: Deserializer<'de>>(input: D) -> Result<Name, D::Error> {
    let is_label = |text: &str| is_dns_name(text) && !text.contains('.') && text.len() <= MAX_LABEL_BYTES;
    checked(input, is_label, "a namespace's name")
}

fn section<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Name>, D::Error> {
    let name = checked(input, |text| text.is_empty() || is_dns_name(text), "a listener's name")?;
    Ok(Some(name).filter(|name| !name.is_empty()))
}

fn checked<'de, D: Deserializer<'de>>(
    input: D,
    is_valid: impl Fn(&str) -> bool,
    wanted: &str,
) -> Result<Name, D::Error> {
    let text = Name::deserialize(input)?;
    if is_valid(&text) {
        Ok(text)
    } else {
        Err(D::Error::custom(format!("{} is not {wanted}", quoted(&text))))
    }
}
