//! Rules that cover a whole host: its other names, its TLS and its client certificates.

use postern_core::spec::{Case, Cipher, Demand, HostPattern, Name, Pattern, Template};

use super::{Annotation, Annotations, ClosedScope, Group, NGINX, POSTERN, fail_closed, set, tuning};
use crate::diagnostic::quoted;
use crate::key::is_dns_name;
use crate::values::Refusal;
use crate::values::{
    Parsed, Reference, boolean, choice, ciphers, integer, items, location, not_one_of, pattern, reference,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hosts {
    pub app_root: Option<Template>,
    pub aliases: Vec<HostPattern>,
    pub www_twin: bool,
    /// [`Hosts::shared_with`] says with whom.
    pub is_shared: bool,
    pub passthrough: bool,
    pub ciphers: Option<Vec<Cipher>>,
    pub prefer_our_order: Option<bool>,
    pub authorities: Option<Reference>,
    /// `Some(None)` turns client certificates off.
    pub demand: Option<Option<Demand>>,
    pub depth: Option<u8>,
    pub pass_certificate: bool,
    pub error_page: Option<Template>,
    pub subject: Option<Pattern>,
}

pub(super) const HOSTS: Group = Group {
    title: "Hosts",
    introduction: "These cover each of the Ingress's hosts whole. The oldest Ingress that sets one decides. They \
                   have no effect on a host that [another namespace owns](routing.md#tenants).",
    annotations: &[
        Annotation {
            prefix: POSTERN,
            ..tuning("share-hosts-with", "blog, docs", set!(hosts.is_shared = |value| namespaces(value).map(|_| true)))
                .doc("These namespaces, or `*` for all, may use the Ingress's hosts as if they owned them. Only the owner \
                      can share a host.")
        },
        tuning("app-root", "/ui", set!(hosts.app_root = app_root)).convertible()
            .doc("`/` gets a 302 to this path, without its query."),
        tuning("server-alias", "shop.example.org, *.example.net", set!(hosts.aliases = aliases)).convertible()
            .doc("More names for the host: exact, `*.name` or `name.*` (any number of labels), or `~regex` without \
                  look-arounds or backreferences. Each shares the certificate if that covers it. A name that a rule declares is dropped."),
        tuning("from-to-www-redirect", "true", set!(hosts.www_twin = boolean)).convertible()
            .doc("Redirects the host's twin, with or without `www.`, to the host, unless a rule declares the twin."),
        tuning("ssl-passthrough", "true", set!(hosts.passthrough = boolean)).convertible()
            .doc("With `--enable-ssl-passthrough`, TLS connections go as they are to the Service of the path `/`. A host \
                  with access rules is not passed through, because they could not be applied."),
        tuning("ssl-ciphers", "ECDHE+AESGCM:!AES128", set!(hosts.ciphers = ciphers))
            .doc("An OpenSSL list that narrows our TLS 1.2 suites."),
        tuning("ssl-prefer-server-ciphers", "true", set!(hosts.prefer_our_order = boolean))
            .doc("Choose the suite by our order, not the client's."),
    ],
};

pub(super) const CLIENT_CERTIFICATES: Group = Group {
    title: "Client certificates",
    introduction: "These cover the whole host. The handshake completes, and a missing or bad certificate gets 400. The \
                   backend is told the outcome in `ssl-client-verify`, `-subject-dn` and `-issuer-dn`.",
    annotations: &[
        fail_closed(ClosedScope::Hosts, "auth-tls-secret", "shop/ca", set!(hosts.authorities = reference))
            .in_policy()
            .doc("A Secret with `ca.crt`, and perhaps `ca.crl`."),
        fail_closed(
            ClosedScope::Hosts,
            "auth-tls-verify-client",
            "optional",
            set!(hosts.demand = |value| choice(value, DEMANDS)),
        )
        .in_policy()
        .doc("`on` (default), `off`, `optional` or `optional_no_ca`."),
        tuning("auth-tls-verify-depth", "2", set!(hosts.depth = integer::<u8>))
            .doc("The most certificates between the client's and a root (1)."),
        tuning("auth-tls-pass-certificate-to-upstream", "true", set!(hosts.pass_certificate = boolean))
            .doc("Send it as URL-encoded PEM in `ssl-client-cert`."),
        tuning("auth-tls-error-page", "https://example.com/help", set!(hosts.error_page = location))
            .doc("Redirect there instead of answering 400."),
        fail_closed(ClosedScope::Hosts, "auth-tls-match-cn", "CN=(ann|bob)", set!(hosts.subject = subject))
            .doc("A regex that is searched for in the subject. Without a match the answer is 403."),
    ],
};

const DEMANDS: &[(&str, Option<Demand>)] = &[
    ("on", Some(Demand::Required)),
    ("off", None),
    ("optional", Some(Demand::Optional)),
    ("optional_no_ca", Some(Demand::Unchecked)),
];

/// These read one annotation each, because ownership is settled before the rest are parsed.
impl Hosts {
    pub(super) fn restricts_access(&self) -> bool {
        // No `..`: whoever adds a field must say here whether it can refuse a client.
        let Self {
            authorities,
            demand,
            app_root: _,
            aliases: _,
            www_twin: _,
            is_shared: _,
            passthrough: _,
            ciphers: _,
            prefer_our_order: _,
            depth: _,
            pass_certificate: _,
            error_page: _,
            subject: _,
        } = self;
        authorities.is_some() || demand.flatten().is_some()
    }

    pub(crate) fn shared_with(annotations: &Annotations) -> Vec<&str> {
        annotations
            .with_prefix(POSTERN, "share-hosts-with")
            .and_then(|list| namespaces(list).ok())
            .unwrap_or_default()
    }

    pub(crate) fn exact_aliases(annotations: &Annotations) -> Vec<HostPattern> {
        let names = alias_names(annotations.with_prefix(NGINX, "server-alias").unwrap_or_default());
        names.filter(|name| !name.contains(['~', '*'])).filter_map(|name| alias(name).ok()).collect()
    }

    pub(crate) fn has_www_twin(annotations: &Annotations) -> bool {
        annotations.with_prefix(NGINX, "from-to-www-redirect").is_some_and(|value| boolean(value) == Ok(true))
    }
}

fn namespaces(list: &str) -> Parsed<Vec<&str>> {
    let namespace = |item| {
        (item == "*" || is_dns_name(item))
            .then_some(item)
            .ok_or_else(|| not_one_of(item, "a namespace or `*`"))
    };
    items(list).map(namespace).collect()
}

fn app_root(value: &str) -> Parsed<Template> {
    match value.trim().as_bytes() {
        [b'/', second, ..] if !b"/\\$".contains(second) => location(value),
        _ => Err(not_one_of(value, "a path below `/`")),
    }
}

fn subject(value: &str) -> Parsed<Pattern> {
    if !value.trim().starts_with("CN=") {
        return Err(not_one_of(value, "a regex that starts with `CN=`"));
    }
    pattern(value.trim(), Case::Sensitive)
}

fn aliases(list: &str) -> Parsed<Vec<HostPattern>> {
    alias_names(list).map(alias).collect()
}

/// nginx also takes a space between names.
pub(super) fn alias_names(list: &str) -> impl Iterator<Item = &str> {
    items(list).flat_map(str::split_whitespace)
}

fn alias(item: &str) -> Parsed<HostPattern> {
    if let Some(source) = item.strip_prefix('~') {
        let pattern = pattern(source, Case::Insensitive)?;
        // It is tried on names that other namespaces serve, and at its step limit their requests would get 500.
        if pattern.backtracks() {
            return Err(Refusal::WithFix {
                cause: format!("{} needs backtracking, which a host's regex may not use", quoted(item)),
                fix: "write it without look-arounds, backreferences or other PCRE-only syntax. To leave a name out, \
                      give that name a rule of its own"
                    .to_owned(),
            });
        }
        return Ok(HostPattern::regex(Name::default(), pattern));
    }
    let lower = item.strip_suffix('.').unwrap_or(item).to_ascii_lowercase();
    let (kind, name): (fn(Name) -> HostPattern, _) =
        match (lower.strip_prefix("*."), lower.strip_suffix(".*")) {
            (Some(parent), _) => (HostPattern::Suffix, parent),
            (_, Some(start)) => (HostPattern::Leading, start),
            _ => (HostPattern::Exact, &*lower),
        };
    is_dns_name(name).then(|| kind(name.into())).ok_or_else(|| not_one_of(item, "a host's name or pattern"))
}
