//! Which certificate each host gets.
//!
//! A certificate serves only the hosts that its own Ingress names, whatever other names it holds.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use k8s_openapi::jiff::Timestamp;
use postern_core::spec::{Certificate, HostPattern, Name, ServedCertificate, Spec};

use super::aliases::Certificates;
use super::host_index::wildcard_over;
use super::ownership::{Owners, Rights, created, how_to_share};
use super::translate::{TlsEntry, Translated, host_pattern};
use crate::context::Report;
use crate::objects::{IngressTls, Kind, SecretError};
use crate::store::lookups::Read;
use crate::{Code, Diagnostic, Dialect, Field, NamespacedName, Options, Store};

/// Warns of certificates that clients will refuse at `now`, in seconds since the Unix epoch. It stands apart
/// from the compile because it needs the time.
pub fn expired_certificates(spec: &Spec, now: i64) -> Vec<Arc<Diagnostic>> {
    let invalid = spec
        .certificates()
        .map(|(_, served)| served)
        .filter(|served| !(served.certificate.not_before..=served.certificate.not_after).contains(&now));
    let invalid: BTreeMap<_, _> = invalid.map(|served| (&served.secret, &served.certificate)).collect();
    let time = |seconds| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
    let report = invalid.into_iter().map(|(secret, certificate)| {
        let cause = match now > certificate.not_after {
            true => format!("its certificate expired at {}", time(certificate.not_after)),
            false => format!("its certificate is not valid until {}", time(certificate.not_before)),
        };
        Diagnostic::new(Code::CertificateExpired, cause, "issue a new one").about(secret.clone())
    });
    report.map(Arc::new).collect()
}

/// Which Ingresses the choice of certificates depended on.
#[derive(Default)]
pub(crate) struct Sources {
    /// The Secrets that were looked up for each.
    pub secrets: HashMap<NamespacedName, Box<[NamespacedName]>>,
    /// Those that decide for a wildcard.
    pub wildcard_authors: Vec<NamespacedName>,
    /// For each wildcard, the first host that it is withheld from. Its Ingress is told of that one only.
    pub withheld: Vec<HostPattern>,
}

/// `ingresses` are oldest first, and the oldest with a usable certificate keeps a host.
pub(crate) fn by_host(
    ingresses: &[Arc<Translated>],
    owners: &Owners,
    store: &Store,
    sources: &mut Sources,
    report: &mut Report,
) -> Certificates {
    let others = std::mem::take(&mut report.lookups);
    let (mut chosen, mut decided) = (BTreeMap::new(), HashSet::default());
    let rules = ingresses.iter().flat_map(|translated| &translated.rules);
    let nginx_rules =
        rules.filter(|rule| rule.dialect == Dialect::IngressNginx && rule.rights != Rights::None);
    let nginx_hosts = HashSet::from_iter(nginx_rules.map(|rule| &rule.host));
    let mut guests = Vec::new();
    for translated in ingresses.iter().filter(|translated| !translated.ingress.spec.tls.is_empty()) {
        for rule in translated.rules.iter().filter(|rule| rule.host != HostPattern::Any) {
            let host = &rule.host;
            guests.extend((rule.rights == Rights::Paths).then_some((translated, host)));
            if nginx_hosts.contains(host) && rule.rights == Rights::Full && decided.insert(host) {
                chosen.extend(
                    as_nginx_chooses(translated, host, store, report).map(|served| (host.clone(), served)),
                );
            }
        }
        let is_standard = |dialect: Dialect| dialect == Dialect::Standard;
        let has_standard_hosts = translated.rules.iter().any(|rule| is_standard(rule.dialect))
            || (translated.rules.is_empty() && is_standard(translated.standing.dialect));
        for entry in translated.tls.iter().filter(|_| has_standard_hosts) {
            let mut diagnostics = Vec::new();
            let offers = offers(translated, entry, store, report, &mut diagnostics);
            let offers = offers.into_iter().flat_map(|offer| narrowed(offer, translated, &chosen, owners));
            for (host, served) in Vec::from_iter(offers) {
                match chosen.entry(host) {
                    entry if nginx_hosts.contains(entry.key()) => {}
                    Entry::Vacant(free) if may_certify(free.key(), translated, owners) => {
                        if free.key().exact_name().is_none() {
                            sources.wildcard_authors.push(translated.ingress.key());
                        }
                        free.insert(served);
                    }
                    Entry::Occupied(taken) if may_certify(taken.key(), translated, owners) => {
                        diagnostics.extend(contested(taken.key(), &served, taken.get()));
                    }
                    _ => {}
                }
            }
            for diagnostic in diagnostics {
                report.add(translated.ingress.blame(Field::Tls(entry.position), diagnostic));
            }
        }
        let secrets = std::mem::take(&mut report.lookups).of_kind(Kind::Secret).cloned().collect();
        sources.secrets.insert(translated.ingress.key(), secrets);
    }
    report.lookups = others;
    for (guest, host) in guests.into_iter().filter(|(_, host)| !decided.contains(host)) {
        let cause = format!(
            "{}, which has no `tls` for it, so this certificate is not served",
            owners.describe(host)
        );
        let fix = format!("have the owner add `tls`, or {}", how_to_share(guest.namespace()));
        report.add(guest.ingress.blame(Field::Tls(0), Diagnostic::new(Code::HostRuleIgnored, cause, fix)));
    }
    chosen
}

/// The names that keep the default certificate, because a younger Ingress of another namespace brought the wildcard
/// that covers them. Its certificate could be any, and would take their HTTPS down.
pub(crate) fn withheld_wildcards(
    certificates: &Certificates,
    ingresses: &[Arc<Translated>],
    owners: &Owners,
    sources: &mut Sources,
    report: &mut Report,
) -> Vec<Name> {
    let wildcards = certificates.range(HostPattern::OneLabel(Name::default())..);
    let authors = BTreeMap::from_iter(wildcards.filter_map(|(wildcard, served)| {
        let uses = |author: &&Arc<Translated>| {
            *author.namespace() == served.secret.namespace
                && author.tls.iter().any(|it| it.secret == served.secret.name)
        };
        Some((wildcard, ingresses.iter().find(uses)?))
    }));
    sources.wildcard_authors.extend(authors.values().map(|author| author.ingress.key()));
    let withheld = owners.hosts().take_while(|_| !authors.is_empty()).filter_map(|host| {
        let (wildcard, author) = authors.get_key_value(&wildcard_over(host)?)?;
        let is_served = certificates.contains_key(host)
            || owners.admits_broader(host, author.namespace(), created(&author.ingress));
        (!is_served).then_some((host, (wildcard, author)))
    });
    let (withheld, mut told) = (BTreeMap::from_iter(withheld), HashSet::default());
    for (host, (wildcard, author)) in &withheld {
        if told.insert(wildcard) {
            sources.withheld.push(HostPattern::clone(host));
            let cause = format!(
                "{}, so the certificate for `{wildcard}` serves neither it nor other namespaces' older hosts",
                owners.describe(host)
            );
            let diagnostic = Diagnostic::new(Code::HostRuleIgnored, cause, how_to_share(author.namespace()));
            report.add(author.ingress.blame(Field::Tls(0), diagnostic));
        }
    }
    withheld.into_keys().map(HostPattern::label).collect()
}

/// A wildcard's certificate also serves exact hosts, so a younger wildcard rule does not displace it.
fn may_certify(host: &HostPattern, author: &Translated, owners: &Owners) -> bool {
    match host {
        HostPattern::Exact(_) => owners.admits(host, author.namespace()),
        _ => owners.admits_broader(host, author.namespace(), created(&author.ingress)),
    }
}

/// A copy of a wildcard's certificate serves its Ingress's own hosts, where another namespace has the wildcard.
fn narrowed(
    (host, served): (HostPattern, ServedCertificate),
    translated: &Translated,
    chosen: &Certificates,
    owners: &Owners,
) -> Vec<(HostPattern, ServedCertificate)> {
    let namespace = translated.namespace();
    let is_foreign = chosen.get(&host).is_some_and(|it| it.secret.namespace != *namespace)
        || !may_certify(&host, translated, owners);
    if !matches!(host, HostPattern::OneLabel(_)) || !is_foreign {
        return vec![(host, served)];
    }
    let own = translated
        .rules
        .iter()
        .map(|rule| &rule.host)
        .filter(|own| wildcard_over(own).as_ref() == Some(&host));
    own.map(|own| (own.clone(), served.clone())).collect()
}

pub(crate) fn default(options: &Options, store: &Store, report: &mut Report) -> Option<ServedCertificate> {
    let key = options.default_certificate.as_ref()?;
    let (served, error) = look_up(key, store, report);
    if let Some(error) = error {
        let diagnostic = error.diagnostic(key, served.is_some(), "a self-signed certificate");
        report.add(
            diagnostic
                .about(key.of_kind(Kind::Secret.name()))
                .in_field(Field::Other("--default-certificate".into())),
        );
    }
    served
}

/// The entry that lists the host, or else the first whose certificate covers it. No other Ingress has a say.
fn as_nginx_chooses(
    translated: &Translated,
    host: &HostPattern,
    store: &Store,
    report: &mut Report,
) -> Option<ServedCertificate> {
    let secret = |entry: &TlsEntry| translated.ingress.key().sibling(&entry.secret);
    let lists_host =
        |entry: &IngressTls| entry.hosts.iter().any(|name| host_pattern(name).as_ref() == Some(host));
    let listed = match translated.ingress.spec.tls.iter().position(lists_host) {
        // An entry without a Secret asks for the default certificate.
        Some(position) => Some(translated.tls.iter().find(|entry| entry.position as usize == position)?),
        None => None,
    };
    let Some(entry) = listed else {
        let mut candidates =
            translated.tls.iter().filter_map(|entry| look_up(&secret(entry), store, report).0);
        let found = candidates.find(|served| covers(&served.certificate, host));
        if let Some(first) = translated.tls.first().filter(|_| found.is_none()) {
            let cause = format!(
                "no entry lists `{host}` or has a certificate for it, so the default certificate is served"
            );
            let read = |key: NamespacedName| Read::Secret(key.clone(), store.secret(&key).cloned());
            let lacked = translated.tls.iter().find_map(|entry| read(secret(entry)).lacked());
            let diagnostic =
                Diagnostic::new(Code::CertificateNames, cause, "list it in an entry").lacking(lacked);
            report.add(translated.ingress.blame(Field::Tls(first.position), diagnostic));
        }
        return found;
    };
    let key = secret(entry);
    let (served, error) = look_up(&key, store, report);
    let served = served.or_else(|| previous(translated, host, store, report));
    let served = served.filter(|served| covers(&served.certificate, host));
    let diagnostic = match error {
        Some(error) => error.diagnostic(&key, served.is_some(), "the default certificate"),
        None if served.is_some() => return served,
        None => {
            let cause = format!(
                "the certificate in the Secret `{key}` does not cover `{host}`, so the default one is served"
            );
            Diagnostic::new(Code::CertificateNames, cause, "issue one with that name")
        }
    };
    report.add(translated.ingress.blame(Field::Tls(entry.position), diagnostic));
    served
}

/// The hosts that one `tls` entry has a certificate for.
fn offers(
    translated: &Translated,
    entry: &TlsEntry,
    store: &Store,
    report: &mut Report,
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<(HostPattern, ServedCertificate)> {
    let key = translated.ingress.key().sibling(&entry.secret);
    let (served, error) = look_up(&key, store, report);
    let rule_hosts = translated.rules.iter().map(|rule| &rule.host).filter(|host| **host != HostPattern::Any);
    let hosts: Vec<_> =
        entry.hosts.as_ref().map_or_else(|| rule_hosts.collect(), |hosts| hosts.iter().collect());

    let mut offers = Vec::new();
    for host in hosts {
        let Some(served) = served.clone().or_else(|| previous(translated, host, store, report)) else {
            continue;
        };
        if !covers(&served.certificate, host) {
            if entry.hosts.is_none() {
                continue;
            }
            let cause = format!(
                "the certificate in the Secret `{key}` does not cover `{host}`, so clients will refuse it"
            );
            diagnostics.push(Diagnostic::new(Code::CertificateNames, cause, "issue one with that name"));
        }
        offers.push((host.clone(), served));
    }
    if let Some(error) = error {
        diagnostics.push(error.diagnostic(&key, !offers.is_empty(), "the default certificate"));
    } else if offers.is_empty() && entry.hosts.is_none() {
        let cause = format!(
            "the certificate in the Secret `{key}` covers none of this Ingress's hosts, so it is unused"
        );
        let fix = "list `hosts`, or pass it as `--default-certificate` to serve it for any name";
        diagnostics.push(Diagnostic::new(Code::CertificateNames, cause, fix));
    }
    offers
}

/// The certificate that the Ingress gave this host before it was pointed at an unusable Secret.
fn previous(
    translated: &Translated,
    host: &HostPattern,
    store: &Store,
    report: &mut Report,
) -> Option<ServedCertificate> {
    let ingress = translated.ingress.key();
    store.last_good().tls(&ingress).iter().find_map(|entry| {
        let is_listed = entry.hosts.iter().any(|name| host_pattern(name).as_ref() == Some(host));
        let secret = entry.secret_name.as_ref().filter(|_| is_listed || entry.hosts.is_empty())?;
        look_up(&ingress.sibling(secret), store, report)
            .0
            .filter(|served| is_listed || covers(&served.certificate, host))
    })
}

/// With an error, the certificate is the Secret's last good one.
pub(crate) fn look_up(
    key: &NamespacedName,
    store: &Store,
    report: &mut Report,
) -> (Option<ServedCertificate>, Option<CertificateError>) {
    report.lookups.insert(Kind::Secret, key.clone());
    let (certificate, error) = match store.secret(key).map(|secret| secret.certificate()) {
        Some(Ok(certificate)) => (Some(certificate), None),
        Some(Err(error)) => {
            (store.last_good().certificate(key), Some(CertificateError::Unusable(error.clone())))
        }
        None => (None, Some(CertificateError::Missing)),
    };
    let serve = |certificate: &Arc<Certificate>| ServedCertificate {
        secret: key.of_kind(Kind::Secret.name()),
        certificate: certificate.clone(),
    };
    (certificate.map(serve), error)
}

pub(crate) fn covers(certificate: &Certificate, host: &HostPattern) -> bool {
    match host {
        HostPattern::Exact(name) => certificate.covers(name),
        wildcard => certificate.covers(&wildcard.to_string()),
    }
}

fn contested(
    host: &HostPattern,
    loser: &ServedCertificate,
    winner: &ServedCertificate,
) -> Option<Diagnostic> {
    (loser.certificate != winner.certificate).then(|| {
        let cause =
            format!("`{host}` already gets its certificate from {}, so this one is unused", winner.secret);
        Diagnostic::new(Code::ContestedCertificate, cause, "use one Secret for the host")
    })
}

pub(crate) enum CertificateError {
    Missing,
    Unusable(SecretError),
}

impl CertificateError {
    pub fn diagnostic(&self, secret: &NamespacedName, has_last_good: bool, otherwise: &str) -> Diagnostic {
        let (code, error, fix) = match self {
            Self::Missing => {
                (Code::MissingSecret, "does not exist".to_owned(), "create it, or wait for its issuer")
            }
            Self::Unusable(error) => {
                let fix = match error {
                    SecretError::Unreadable(_) => "let our ServiceAccount get, list and watch Secrets there",
                    _ => "store a PEM chain as `tls.crt` and its unencrypted key as `tls.key`",
                };
                (Code::InvalidCertificate, format!("is unusable: {error}"), fix)
            }
        };
        let (code, served) = if has_last_good {
            (Code::StaleCertificate, "the last good certificate")
        } else {
            (code, otherwise)
        };
        let is_lacking = matches!(self, Self::Missing | Self::Unusable(SecretError::Unreadable(_)));
        Diagnostic::new(code, format!("the Secret `{secret}` {error}, so {served} is served"), fix)
            .lacking(is_lacking.then(|| secret.of_kind(Kind::Secret.name())))
    }
}
