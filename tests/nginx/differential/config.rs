//! The nginx configuration that ingress-nginx's rules give for a set of Ingresses. It shares nothing with
//! postern's compiler, and leaves all matching, decoding and rewriting to nginx.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::manifests::Manifest;

/// The `server` blocks and the map that they need, or `None` if nginx would refuse a duplicate location.
pub fn servers(set: &[Manifest]) -> Option<String> {
    let mut oldest_first: Vec<_> = set.iter().collect();
    oldest_first.sort_by_key(|found| (found.created, Reverse(format!("{}/{}", found.namespace, found.name))));
    let hosts = hosts(&oldest_first);
    let mut text = String::from("map $host $has_certificate {\n");
    for (name, _) in hosts.iter().filter(|(name, host)| !name.is_empty() && host.has_tls) {
        text += &format!("  {} 1;\n", server_name(name));
    }
    text += "}\n";
    for (name, host) in &hosts {
        let alias = host.alias.filter(|alias| !hosts.contains_key(alias));
        text += &host.server(name, alias.unwrap_or_default())?;
        let twin = name.strip_prefix("www.").map_or_else(|| format!("www.{name}"), str::to_owned);
        if host.has_twin && !hosts.contains_key(&*twin) {
            text += &format!("server {{\n  listen 80; listen 443 ssl; server_name {twin};\n");
            text += &format!("  return 308 $scheme://{name}:$server_port$trimmed_uri;\n}}\n");
        }
    }
    Some(text)
}

#[derive(Default)]
struct Host<'a> {
    /// By the age of their Ingresses, then by position.
    entries: Vec<Entry<'a>>,
    alias: Option<&'static str>,
    has_tls: bool,
    has_twin: bool,
}

#[derive(Clone)]
struct Entry<'a> {
    path: String,
    is_exact: bool,
    /// Until a declared `/` replaces it.
    is_implicit: bool,
    service: &'static str,
    /// Whose rewrite and redirect annotations apply.
    steered_by: Option<&'a Manifest>,
    is_denied: bool,
}

fn hosts<'a>(oldest_first: &[&'a Manifest]) -> BTreeMap<&'static str, Host<'a>> {
    let ruleless = oldest_first.iter().copied().find(|manifest| manifest.rules.is_empty());
    let root = Entry { steered_by: None, is_implicit: ruleless.is_none(), ..Entry::root(ruleless) };
    let mut hosts = BTreeMap::from([("", Host { entries: vec![root], ..Host::default() })]);
    for &manifest in oldest_first {
        for (name, paths) in &manifest.rules {
            let fresh = || Host { entries: vec![Entry::root(Some(manifest))], ..Host::default() };
            let host = hosts.entry(name).or_insert_with(fresh);
            host.alias = host.alias.or(manifest.annotation("server-alias"));
            host.has_tls |= manifest.tls.is_some();
            host.has_twin |= manifest.annotation("from-to-www-redirect").is_some();
            for path in paths {
                host.add(Entry {
                    path: if path.text.is_empty() { "/" } else { path.text }.into(),
                    is_exact: path.kind == "Exact",
                    is_implicit: false,
                    service: path.service,
                    ..Entry::root(Some(manifest))
                });
            }
        }
    }
    hosts
}

fn server_name(host: &str) -> String {
    match host.strip_prefix('*') {
        Some(rest) => format!(r"~^[\w-]+{}$", rest.replace('.', r"\.")),
        None => host.into(),
    }
}

impl<'a> Host<'a> {
    fn add(&mut self, entry: Entry<'a>) {
        let is_same = |old: &Entry| old.path == entry.path && old.is_exact == entry.is_exact;
        match self.entries.iter().position(is_same) {
            Some(implicit) if self.entries[implicit].is_implicit => self.entries[implicit] = entry,
            Some(_) => {}
            None => self.entries.push(entry),
        }
    }

    /// In the order of matching, with each plain Prefix split into its subtree and its bare path.
    fn locations(&self) -> Vec<Entry<'a>> {
        let mut sorted = self.entries.clone();
        sorted.sort_by_key(|entry| Reverse((entry.path.len(), entry.path.clone())));
        let mut locations = Vec::new();
        for entry in sorted {
            if entry.is_exact || entry.path == "/" || entry.wants_regex() {
                locations.push(entry);
                continue;
            }
            let subtree = format!("{}/", entry.path.strip_suffix('/').unwrap_or(&entry.path));
            locations.push(Entry { path: subtree, ..entry.clone() });
            if !self.entries.iter().any(|other| other.is_exact && other.path == entry.path) {
                locations.push(Entry { is_exact: true, ..entry });
            }
        }
        locations
    }

    fn server(&self, name: &str, alias: &str) -> Option<String> {
        let mut text = String::from("server {\n");
        text += &match name {
            "" => "  listen 80 default_server; listen 443 ssl default_server;\n  location /healthz { return 200; }\n"
                .to_owned(),
            _ => format!("  listen 80; listen 443 ssl; server_name {} {alias};\n", server_name(name)),
        };
        if let Some(root) = self.entries.iter().find_map(|entry| entry.annotation("app-root")) {
            text += &format!("  if ($uri = /) {{ return 302 $scheme://$http_host{root}; }}\n");
        }
        let locations = self.locations();
        let is_regex = locations.iter().any(Entry::wants_regex);
        let mut seen = BTreeSet::new();
        for entry in &locations {
            let matcher = match (is_regex, entry.is_exact) {
                (true, _) => "~* \"^",
                (false, true) => "= \"",
                (false, false) => "\"",
            };
            if !seen.insert((matcher, &entry.path)) && !is_regex {
                return None;
            }
            text += &format!("  location {matcher}{}\" {{ {} }}\n", entry.path, entry.directives().join(" "));
        }
        Some(text + "}\n")
    }
}

impl<'a> Entry<'a> {
    fn root(manifest: Option<&'a Manifest>) -> Self {
        Self {
            path: "/".into(),
            is_exact: false,
            is_implicit: true,
            service: manifest.and_then(|manifest| manifest.default_backend).unwrap_or("built-in"),
            steered_by: manifest,
            is_denied: manifest
                .is_some_and(|manifest| manifest.annotation("denylist-source-range").is_some()),
        }
    }

    fn annotation(&self, name: &str) -> Option<&'static str> {
        self.steered_by?.annotation(name)
    }

    fn rewrite(&self) -> Option<&str> {
        self.annotation("rewrite-target")
            .filter(|target| *target != self.path && !target.contains(['?', '=']))
    }

    fn wants_regex(&self) -> bool {
        self.rewrite().is_some() || self.annotation("use-regex").is_some()
    }

    /// ingress-nginx redirects to HTTPS from Lua, after the rewrite. So that plain directives can run there,
    /// the rewrite's `break` stands apart from it.
    fn directives(&self) -> Vec<String> {
        let mut lines = Vec::new();
        lines.extend(self.annotation("temporal-redirect").map(|url| format!("return 302 {url};")));
        lines.extend(self.annotation("permanent-redirect").map(|url| format!("return 301 {url};")));
        lines.extend(self.rewrite().map(|target| format!("rewrite \"(?i){}\" {target};", self.path)));
        let uri = self.annotation("preserve-trailing-slash").map_or("$trimmed_uri", |_| "$request_uri");
        let condition = match (self.annotation("force-ssl-redirect"), self.annotation("ssl-redirect")) {
            _ if self.path.starts_with("/.well-known/acme-challenge") => None,
            (Some(_), _) => Some("$scheme = http"),
            (None, None) => Some("$plain_with_certificate"),
            (None, Some(_)) => None,
        };
        lines.extend(condition.map(|test| format!("if ({test}) {{ return 308 https://$host{uri}; }}")));
        lines.extend((self.service == "missing").then(|| "return 503;".into()));
        lines.extend(self.is_denied.then(|| "deny all;".into()));
        lines.push(format!("break; proxy_pass http://{};", self.service));
        lines
    }
}
