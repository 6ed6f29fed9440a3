//! Header rules as modifiers. A modifier may name a header once, so only the net effect on each is kept.

use std::collections::BTreeMap;

use http::HeaderName;
use http::header::{HOST, STRICT_TRANSPORT_SECURITY};
use postern_core::spec::{HeaderEdit, HeaderRules, Piece, Policies, Route};

use super::Kind;
use super::api::{Header, HeaderModifier};
use super::rules::{Remark, Writer};
use super::simulator::names_host;
use crate::is_dns_name;

const MAX_PER_LIST: usize = 16;

#[derive(Default)]
struct Effects(BTreeMap<String, Effect>);

#[derive(Default)]
struct Effect {
    /// What the header had is gone.
    replaces: bool,
    values: Vec<String>,
}

/// With the new Host, which is not a modifier's to set.
pub fn of_request(
    writer: &mut Writer,
    route: &Route,
) -> Result<(Option<HeaderModifier>, Option<String>), Remark> {
    let (mut effects, policies) = (Effects::default(), &route.policies);
    for edit in &policies.request_edits {
        if keeps_host(edit) || effects.edit(writer, Some(route), edit) {
            continue;
        }
        // The backend may trust it, so the client must not get to choose it. A Gateway writes the others itself.
        let name = edit.name.as_str();
        let is_gateways =
            matches!(name.strip_prefix("x-forwarded-"), Some("for" | "proto" | "host" | "port"))
                || matches!(name, "host" | "x-request-id");
        let is_removed = !edit.append && !is_gateways;
        if is_removed {
            effects.add(&edit.name, None, true);
        }
        let fate = if is_removed { "removed" } else { "left as it is" };
        writer.remark(
            Kind::Dropped,
            format!("the request header {name} depends on the request, so it is {fate}"),
        );
    }
    effects.rules(policies.request_headers.as_ref());
    let host = effects.0.remove(HOST.as_str()).map(|host| host.values.concat().to_ascii_lowercase());
    let hostname = host.clone().filter(|host| is_dns_name(host));
    if host != hostname {
        writer.remark(Kind::Dropped, "its new Host is not a name alone, so the client's is sent");
    }
    Ok((effects.modifier(writer)?, hostname))
}

pub fn of_response(
    writer: &mut Writer,
    route: Option<&Route>,
    policies: &Policies,
    is_forwarded: bool,
) -> Result<Option<HeaderModifier>, Remark> {
    let mut effects = Effects::default();
    for name in policies.hidden_headers.iter().filter(|name| is_forwarded && !is_transport_header(name)) {
        effects.add(name, None, true);
    }
    if let Some(value) = policies.hsts.as_ref().filter(|_| writer.simulator.is_secure) {
        effects.add(&STRICT_TRANSPORT_SECURITY, Some(value.as_bytes()), true);
    }
    for edit in &policies.response_edits {
        if !effects.edit(writer, route, edit) {
            let cause =
                format!("the response header {} depends on the request, so it is left as it is", edit.name);
            writer.remark(Kind::Dropped, cause);
        }
    }
    effects.rules(policies.response_headers.as_ref());
    effects.modifier(writer)
}

/// Whether it is one of the response headers that nginx keeps to itself, as a matter of transport.
pub fn is_transport_header(name: &HeaderName) -> bool {
    matches!(name.as_str(), "server" | "date" | "x-pad") || name.as_str().starts_with("x-accel-")
}

/// Whether the edit only sets Host to the request's host.
pub fn keeps_host(edit: &HeaderEdit) -> bool {
    edit.name == HOST && matches!(edit.value.pieces(), [Piece::Variable(variable)] if names_host(variable))
}

/// Whether the API takes a header of this size.
pub fn fits(name: &str, value: &str) -> bool {
    name.len() <= 256 && (1..=4096).contains(&value.len())
}

impl Effects {
    /// Says whether the edit is the same for every request.
    fn edit(&mut self, writer: &Writer, route: Option<&Route>, edit: &HeaderEdit) -> bool {
        let value = writer.simulator.constant(&edit.value, route).filter(|_| edit.conditions.is_empty());
        if let Some(value) = value.as_ref().filter(|value| !value.is_empty() || !edit.append) {
            self.add(&edit.name, (!value.is_empty()).then_some(value.as_bytes()), !edit.append);
        }
        value.is_some()
    }

    fn rules(&mut self, rules: Option<&HeaderRules>) {
        let Some(HeaderRules { remove, set, add }) = rules else { return };
        remove.iter().for_each(|name| self.add(name, None, true));
        set.iter().for_each(|(name, value)| self.add(name, Some(value.as_bytes()), true));
        add.iter().for_each(|(name, value)| self.add(name, Some(value.as_bytes()), false));
    }

    fn add(&mut self, name: &HeaderName, value: Option<&[u8]>, replaces: bool) {
        let effect = self.0.entry(name.to_string()).or_default();
        if replaces {
            *effect = Effect { replaces, values: Vec::new() };
        }
        effect.values.extend(value.map(|value| String::from_utf8_lossy(value).into_owned()));
    }

    fn modifier(self, writer: &mut Writer) -> Result<Option<HeaderModifier>, Remark> {
        let mut modifier = HeaderModifier::default();
        for (name, Effect { replaces, values }) in self.0 {
            let value = values.join(", ");
            if fits(&name, &value) {
                if replaces { &mut modifier.set } else { &mut modifier.add }.push(Header { name, value });
                continue;
            }
            if !values.is_empty() {
                writer.remark(Kind::Dropped, format!("the value of the header {name} is empty or too long"));
            }
            modifier.remove.extend(replaces.then_some(name));
        }
        if [modifier.set.len(), modifier.add.len(), modifier.remove.len()]
            .into_iter()
            .any(|it| it > MAX_PER_LIST)
        {
            return Err((
                Kind::Unserved,
                format!("a filter can set, add or remove only {MAX_PER_LIST} headers"),
            ));
        }
        Ok((modifier != HeaderModifier::default()).then_some(modifier))
    }
}
