//! `map` and `geo`, which define a variable for every request.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Subnets};
use postern_core::spec::{Case, Definition, Definitions, Geo, Map, Name, Template, Variable, parse_network};

use super::SnippetDiagnostic;
use super::interpret::Interpreter;
use super::precedence::escaped;
use super::script::with_numbered_groups;
use super::syntax::Directive;

impl Interpreter {
    pub(super) fn definition(&mut self, directive: &Directive) -> Result<(), SnippetDiagnostic> {
        let is_map = directive.name == "map";
        let misused =
            || directive.misused(if is_map { "TEXT $NAME { ... }" } else { "[$ADDRESS] $NAME { ... }" });
        let (subject, name) = match directive.words()[..] {
            [subject, name] => (Some(self.template(directive, subject)?), name),
            [name] if !is_map => (None, name),
            _ => return Err(misused()),
        };
        let (name, entries) = name.strip_prefix('$').zip(directive.block.as_ref()).ok_or_else(misused)?;
        // Many manifests repeat ingress-nginx's own map. Its only use is a header that we write ourselves.
        if name == "connection_upgrade" {
            return Ok(());
        }
        // An entry's first word may be a credential, so each error names the block.
        let entries = entries.iter().map(|entry| {
            let words = [entry.name.clone()].into_iter().chain(entry.arguments.iter().cloned());
            Directive {
                line: entry.line,
                name: directive.name.clone(),
                arguments: words.collect(),
                block: None,
            }
        });
        let definition = match is_map {
            true => Definition::Map(self.map(subject.unwrap_or_default(), &Vec::from_iter(entries))?),
            false => Definition::Geo(geo(subject, entries)?),
        };
        let name = self.define(directive, name)?;
        self.definitions.insert(name.clone(), definition);
        if reaches(&self.definitions, &name, &name, &mut BTreeSet::new()) {
            return Err(directive.diagnostic("its variable depends on itself", "break the circle"));
        }
        Ok(())
    }

    fn map(&mut self, subject: Template, entries: &[Directive]) -> Result<Map, SnippetDiagnostic> {
        let has_hostnames = entries.iter().any(|entry| entry.words() == ["hostnames"]);
        let (mut map, mut wildcards) = (Map { subject, ..Map::default() }, Vec::new());
        for entry in entries {
            match entry.words()[..] {
                ["hostnames" | "volatile"] => {}
                ["default", value] => map.default = self.template(entry, value)?,
                [key, value] if key.starts_with('~') => {
                    let (source, case) = key
                        .strip_prefix("~*")
                        .map_or((&key[1..], Case::Sensitive), |it| (it, Case::Insensitive));
                    let pattern = self.build_pattern(entry, source, case)?;
                    let is_group = |name: &str| {
                        pattern.named_groups().iter().any(|(_, it)| it.eq_ignore_ascii_case(name))
                    };
                    let value = with_numbered_groups(&self.template_with(entry, value, is_group)?, &pattern);
                    map.patterns.push((pattern, value));
                }
                [key, value] if has_hostnames && let Some(source) = wildcard(key) => {
                    let rank = (key.ends_with('*'), Reverse(key.len()));
                    wildcards.push((
                        rank,
                        (
                            self.build_pattern(entry, &source, Case::Insensitive)?,
                            self.template(entry, value)?,
                        ),
                    ));
                }
                [key, value] if key != "include" => {
                    let key = key.strip_prefix('\\').unwrap_or(key).to_ascii_lowercase();
                    map.exact.entry(key.into_bytes()).or_insert(self.template(entry, value)?);
                }
                _ => return Err(entry.diagnostic("this entry is not understood", "write `KEY VALUE;`")),
            }
        }
        wildcards.sort_by_key(|(rank, _)| *rank);
        map.patterns.splice(..0, wildcards.into_iter().map(|(_, entry)| entry));
        Ok(map)
    }
}

/// The pattern for `*.name`, `.name` or `name.*`.
fn wildcard(key: &str) -> Option<String> {
    let literal = |text: &str| escaped(text.as_bytes());
    (key.strip_prefix("*.").map(|name| format!(r"\.{}\.?$", literal(name))))
        .or_else(|| key.strip_prefix('.').map(|name| format!(r"(?:^|\.){}\.?$", literal(name))))
        .or_else(|| key.strip_suffix(".*").map(|name| format!(r"^{}\.", literal(name))))
}

fn geo(
    subject: Option<Template>,
    entries: impl Iterator<Item = Directive>,
) -> Result<Geo, SnippetDiagnostic> {
    let mut geo = Geo { subject, ..Geo::default() };
    for entry in entries {
        let misused = || {
            entry.diagnostic("this entry is not understood", "write `ADDRESS|CIDR|FIRST-LAST|default VALUE;`")
        };
        match entry.words()[..] {
            ["ranges"] => {}
            ["default", value] => geo.default = value.into(),
            ["delete", key] => {
                networks(key).ok_or_else(misused)?.iter().for_each(|it| drop(geo.networks.remove(it)))
            }
            [key, value] => geo
                .networks
                .extend(networks(key).ok_or_else(misused)?.into_iter().map(|it| (it, value.into()))),
            _ => return Err(misused()),
        }
    }
    Ok(geo)
}

fn networks(key: &str) -> Option<Vec<IpNet>> {
    let Some((first, last)) = key.split_once('-') else { return Some(vec![parse_network(key)?]) };
    let (first, last): (Ipv4Addr, Ipv4Addr) = (first.parse().ok()?, last.parse().ok()?);
    Some(Ipv4Subnets::new(first, last, 0).map(IpNet::from).collect())
}

/// Whether working out `from` needs `target`.
fn reaches<'a>(all: &'a Definitions, from: &Name, target: &Name, seen: &mut BTreeSet<&'a Name>) -> bool {
    let templates = all.get(from).map(Definition::templates).unwrap_or_default();
    templates.into_iter().flat_map(Template::variables).any(|variable| match variable {
        Variable::Own(name) => name == target || (seen.insert(name) && reaches(all, name, target, seen)),
        _ => false,
    })
}
