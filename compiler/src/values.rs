//! The kinds of value that annotations and ConfigMap keys share, in ingress-nginx's syntax.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode};
use ipnet::IpNet;
use postern_core::spec::{
    Anchor, Case, Cipher, Name, Pattern, Template, TlsVersions, is_reserved_header, parse_network,
};

use crate::key::is_dns_name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Says what is wrong. It quotes the value only where that cannot be a credential.
    Invalid(String),
    /// The same, where an example would not help.
    WithFix {
        cause: String,
        fix: String,
    },
    Unsupported,
}

pub(crate) type Parsed<T> = Result<T, Refusal>;

/// The name of a Secret or ConfigMap, which may start with a namespace.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub namespace: Option<Name>,
    pub name: Name,
}

pub(crate) fn boolean(value: &str) -> Parsed<bool> {
    match value.trim() {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err(not_one_of(value, "`true` or `false`")),
    }
}

pub(crate) fn on_off(value: &str) -> Parsed<bool> {
    choice(value, &[("on", true), ("off", false)])
}

pub(crate) fn choice<T: Copy>(value: &str, choices: &[(&str, T)]) -> Parsed<T> {
    let found = choices.iter().find(|(name, _)| *name == value.trim());
    found.map(|(_, chosen)| *chosen).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("`{name}`")).collect();
        not_one_of(value, &names.join(" or "))
    })
}

pub(crate) fn integer<T: FromStr>(value: &str) -> Parsed<T> {
    value.trim().parse().map_err(|_| not_one_of(value, "a whole number in range, without a unit"))
}

pub(crate) fn seconds(value: &str) -> Parsed<Duration> {
    integer::<u32>(value).map(|seconds| Duration::from_secs(seconds.into()))
}

pub(crate) fn timeout(value: &str) -> Parsed<Duration> {
    let time = seconds(value).ok().filter(|time| !time.is_zero());
    time.ok_or_else(|| not_one_of(value, "a number of seconds above 0, without a unit"))
}

/// nginx's times: `90`, `500ms`, `1h30m`.
pub(crate) fn duration(text: &str) -> Option<Duration> {
    const DAY: u64 = 86_400_000;
    let (mut rest, mut total) = (text, 0u64);
    loop {
        let (digits, after) =
            rest.split_at(rest.find(|next: char| !next.is_ascii_digit()).unwrap_or(rest.len()));
        let (unit, after) =
            after.split_at(after.find(|next: char| next.is_ascii_digit()).unwrap_or(after.len()));
        let milliseconds = match unit.trim_end() {
            "ms" => 1,
            "" | "s" => 1000,
            "m" => 60_000,
            "h" => 3_600_000,
            "d" => DAY,
            "w" => 7 * DAY,
            "M" => 30 * DAY,
            "y" => 365 * DAY,
            _ => return None,
        };
        total = total.checked_add(digits.parse::<u64>().ok()?.checked_mul(milliseconds)?)?;
        if after.is_empty() {
            // nginx's own bound, which also keeps a deadline from overflowing.
            return Some(Duration::from_millis(total)).filter(|total| total.as_secs() <= i32::MAX as u64);
        }
        rest = after;
    }
}

pub(crate) fn time(value: &str) -> Parsed<Duration> {
    let time = duration(value.trim()).filter(|time| !time.is_zero());
    time.ok_or_else(|| not_one_of(value, "a time above 0, such as `90s` or `10m`"))
}

/// Flags take sizes in the same syntax.
pub fn size(value: &str) -> Result<u64, Refusal> {
    let text = value.trim().to_ascii_lowercase();
    let units = [("k", 1 << 10), ("m", 1 << 20), ("g", 1 << 30), ("", 1)];
    let bytes = units.iter().find_map(|(suffix, unit)| {
        text.strip_suffix(suffix)
            .filter(|digits| !digits.starts_with('+'))?
            .parse::<u64>()
            .ok()?
            .checked_mul(*unit)
    });
    bytes.ok_or_else(|| not_one_of(value, "digits with an optional `k`, `m` or `g`"))
}

pub(crate) fn status(value: &str, lowest: u16, highest: u16) -> Parsed<StatusCode> {
    let status = value.trim().parse::<StatusCode>().ok();
    let status = status.filter(|status| (lowest..=highest).contains(&status.as_u16()));
    status.ok_or_else(|| not_one_of(value, &format!("a status from {lowest} to {highest}")))
}

pub(crate) fn redirect_status(value: &str) -> Parsed<StatusCode> {
    let status = status(value, 301, 308).ok().filter(|status| !(303..=306).contains(&status.as_u16()));
    status.ok_or_else(|| not_one_of(value, "301, 302, 307 or 308"))
}

/// The items of a comma-separated list, without the empty ones.
pub(crate) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// Visible ASCII that cannot end a cookie's attribute or a quoted string.
pub(crate) fn word(value: &str) -> Parsed<Name> {
    let text = value.trim();
    let is_word =
        !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() && !b";\"".contains(&byte));
    is_word.then(|| text.into()).ok_or_else(|| not_one_of(value, "one word without `;` or quotes"))
}

pub(crate) fn token(value: &str) -> Parsed<Name> {
    let name = HeaderName::try_from(value.trim()).map(|_| value.trim().into());
    name.map_err(|_| not_one_of(value, "a name of letters, digits, `-` and `_`"))
}

/// A header that a rule may write.
pub(crate) fn header_name(value: &str) -> Parsed<HeaderName> {
    let name = HeaderName::try_from(value.trim()).ok().filter(|name| !is_reserved_header(name));
    name.ok_or_else(|| not_one_of(value, "a header's name, other than a framing or hop-by-hop one"))
}

pub(crate) fn header_names(list: &str) -> Parsed<Vec<HeaderName>> {
    items(list).map(header_name).collect()
}

/// The refusal does not quote the value, which may be a credential.
pub(crate) fn header_value(value: &str) -> Parsed<HeaderValue> {
    HeaderValue::from_bytes(value.trim().as_bytes()).map_err(|_| invalid("it has a control character"))
}

/// The names that snippets and the ConfigMap define, beside the variables that are built in.
pub type Defined = BTreeSet<Name>;

/// Text with variables that is safe in a header.
pub(crate) fn template(value: &str, defined: &Defined) -> Parsed<Template> {
    if header_value(value)?.is_empty() {
        return Err(invalid("it is empty"));
    }
    Template::parse(value.trim(), |name| defined.contains(name)).map_err(|error| invalid(error.to_string()))
}

/// A URL or a path, with built-in variables.
pub(crate) fn location(value: &str) -> Parsed<Template> {
    location_with(value, &Defined::new())
}

pub(crate) fn location_with(value: &str, defined: &Defined) -> Parsed<Template> {
    if !value.trim().bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(invalid("it has a space, or a character that a URL must escape"));
    }
    template(value, defined)
}

pub(crate) fn pattern(source: &str, case: Case) -> Parsed<Pattern> {
    Pattern::new(source, Anchor::Anywhere, case)
        .map_err(|error| invalid(format!("it is not a valid regex ({error})")))
}

pub(crate) fn reference(value: &str) -> Parsed<Reference> {
    let text = value.trim();
    let (namespace, name) = text.split_once('/').map_or((None, text), |(first, name)| (Some(first), name));
    let is_valid = is_dns_name(name) && namespace.is_none_or(is_dns_name);
    let reference = is_valid.then(|| Reference { namespace: namespace.map(Into::into), name: name.into() });
    reference.ok_or_else(|| not_one_of(value, "`NAME` or `NAMESPACE/NAME`"))
}

/// An empty item is an error: an empty allow-list must not read as no allow-list.
pub(crate) fn networks(list: &str) -> Parsed<Vec<IpNet>> {
    let items = list.split(',').map(str::trim);
    items
        .map(|item| parse_network(item).ok_or_else(|| not_one_of(item, "an IP address or a CIDR range")))
        .collect()
}

pub(crate) fn tls_versions(list: &str) -> Parsed<TlsVersions> {
    let has = |version| list.split_whitespace().any(|item| item == version);
    match (has("TLSv1.2"), has("TLSv1.3")) {
        (true, true) => Ok(TlsVersions::Both),
        (true, false) => Ok(TlsVersions::Only12),
        (false, true) => Ok(TlsVersions::Only13),
        (false, false) => Err(not_one_of(list, "a list with `TLSv1.2` or `TLSv1.3`")),
    }
}

/// The suites of an OpenSSL list that we have, in its order. An item is a name, or keywords joined by `+`.
pub(crate) fn ciphers(list: &str) -> Parsed<Vec<Cipher>> {
    let (mut chosen, mut banned) = (Vec::new(), Vec::new());
    for item in list.split([':', ',', ' ']) {
        let selector = item.trim_start_matches(['!', '-']);
        let is_selected = |name: &str| selector.split('+').all(|keyword| has_keyword(name, keyword));
        for (_, cipher) in Cipher::all().filter(|(name, _)| is_selected(name)) {
            if selector.len() < item.len() {
                chosen.retain(|other| *other != cipher);
                banned.extend(item.starts_with('!').then_some(cipher));
            } else if !chosen.contains(&cipher) && !banned.contains(&cipher) {
                chosen.push(cipher);
            }
        }
    }
    if chosen.is_empty() {
        return Err(invalid(
            "it leaves none of our TLS 1.2 suites, which are ECDHE with AES-GCM or ChaCha20",
        ));
    }
    Ok(chosen)
}

pub(crate) fn invalid(cause: impl Into<String>) -> Refusal {
    Refusal::Invalid(cause.into())
}

fn has_keyword(suite: &str, keyword: &str) -> bool {
    let has_part = |part| suite.split('-').any(|own| own == part);
    match keyword {
        "ALL" | "DEFAULT" | "HIGH" | "TLSv1.2" | "EECDH" | "ECDHE" | "ECDH" | "kEECDH" | "kECDHE" => true,
        "AES" | "AESGCM" => has_part("GCM"),
        "aRSA" => has_part("RSA"),
        "aECDSA" | "ECDSA" => has_part("ECDSA"),
        "AES128" | "AES256" | "CHACHA20" => has_part(keyword),
        name => name == suite,
    }
}

/// The refusal of a value that is safe to quote.
pub(crate) fn not_one_of(value: &str, expected: &str) -> Refusal {
    Refusal::Invalid(format!("{} is not {expected}", crate::diagnostic::quoted(value)))
}
