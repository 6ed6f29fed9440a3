//! Header rules as modifiers. A modifier may name a header once, so only the net effect on each is kept.
//! A header that depends on the request goes to the rule's policy, with all of its edits.

use http::header::HOST;
use postern_core::spec::{HeaderEdit, Name, Policies, Route};

use super::Kind;
use super::header_effects::{HeaderEffects, ResolvedEdit};
use super::rules::{Note, Writer};
use crate::is_dns_name;
use crate::objects::gateway::{HeaderModifier, NamedValue};
use crate::objects::route_policy::{self as written, RoutePolicy};

const MAX_PER_LIST: usize = 16;

/// With the new Host, which is not a modifier's to set.
pub fn of_request(
    writer: &mut Writer,
    route: &Route,
) -> Result<(Option<Box<HeaderModifier>>, Option<Name>), Note> {
    let mut effects = HeaderEffects::of_request(&route.policies, |edit| {
        if let Some(value) = constant(writer, Some(route), edit) {
            return resolved(edit, &value);
        }
        if let Some(varying) = varying(writer, edit) {
            return Some(varying);
        }
        // The backend may trust it, so the client must not get to choose it. A Gateway writes the others itself.
        let name = edit.name.as_str();
        let is_gateways =
            matches!(name.strip_prefix("x-forwarded-"), Some("for" | "proto" | "host" | "port"))
                || matches!(name, "host" | "x-request-id");
        let is_removed = !edit.append && !is_gateways;
        let fate = if is_removed { "removed" } else { "left as it is" };
        writer.note(
            Kind::Dropped,
            format!("the request header {name} depends on the request, so it is {fate}"),
        );
        is_removed.then_some(ResolvedEdit::REMOVE)
    });
    move_to_policy(writer, &mut effects, |policy| &mut policy.request_headers);
    let host = effects.0.remove(HOST.as_str()).map(|edits| values(&edits).concat().to_ascii_lowercase());
    let hostname = host.clone().filter(|host| is_dns_name(host));
    if host != hostname {
        writer.note(Kind::Dropped, "its new Host is not a name alone, so the client's is sent");
    }
    Ok((modifier(writer, effects)?, hostname.map(Name::from)))
}

pub fn of_response(
    writer: &mut Writer,
    route: Option<&Route>,
    policies: &Policies,
    is_forwarded: bool,
) -> Result<Option<Box<HeaderModifier>>, Note> {
    let is_https = writer.simulator.is_secure;
    let mut effects = HeaderEffects::of_response(policies, is_https, is_forwarded, |edit| {
        if let Some(value) = constant(writer, route, edit) {
            return resolved(edit, &value);
        }
        if let Some(varying) = varying(writer, edit) {
            return Some(varying);
        }
        let cause =
            format!("the response header {} depends on the request, so it is left as it is", edit.name);
        writer.note(Kind::Dropped, cause);
        None
    });
    move_to_policy(writer, &mut effects, |policy| &mut policy.response_headers);
    modifier(writer, effects)
}

/// Whether the API takes a header of this size.
pub fn fits(name: &str, value: &str) -> bool {
    name.len() <= 256 && (1..=4096).contains(&value.len())
}

/// The edit's value, if it is the same for every request.
fn constant(writer: &Writer, route: Option<&Route>, edit: &HeaderEdit) -> Option<String> {
    writer.simulator.constant(&edit.value, route).filter(|_| edit.conditions.is_empty())
}

/// The edit with its variables, if the rule's policy can say it.
fn varying<'a>(writer: &mut Writer, edit: &'a HeaderEdit) -> Option<ResolvedEdit<'a>> {
    let printed = writer.policy.as_mut()?.printer.edit(edit)?.value;
    let variables = edit.value.variables().count();
    let value = Some(if variables > 0 { printed } else { edit.value.to_string() });
    Some(ResolvedEdit { value, variables, append: edit.append, conditions: &edit.conditions })
}

fn move_to_policy(
    writer: &mut Writer,
    effects: &mut HeaderEffects,
    list: fn(&mut RoutePolicy) -> &mut Vec<written::HeaderEdit>,
) {
    let Some(policy) = &mut writer.policy else { return };
    let varies = |edit: &ResolvedEdit| edit.variables > 0 || !edit.conditions.is_empty();
    for (name, edits) in effects.0.extract_if(.., |_, edits| edits.iter().any(varies)) {
        list(&mut policy.spec).extend(edits.iter().filter_map(|edit| policy.printer.resolved(name, edit)));
    }
}

fn resolved<'a>(edit: &HeaderEdit, value: &str) -> Option<ResolvedEdit<'a>> {
    match value {
        "" => (!edit.append).then_some(ResolvedEdit::REMOVE),
        _ => Some(ResolvedEdit::fixed(value.as_bytes(), edit.append)),
    }
}

fn values<'a>(edits: &'a [ResolvedEdit]) -> Vec<&'a str> {
    edits.iter().filter_map(|edit| edit.value.as_deref()).collect()
}

fn modifier(writer: &mut Writer, effects: HeaderEffects) -> Result<Option<Box<HeaderModifier>>, Note> {
    let (mut set, mut add, mut remove) = (Vec::new(), Vec::new(), Vec::new());
    for (name, edits) in effects.0 {
        let values = values(&edits);
        let (replaces, value) = (edits.iter().any(|edit| !edit.append), values.join(", "));
        if fits(name, &value) {
            let header = NamedValue { r#type: None, name: name.into(), value: value.into() };
            if replaces { &mut set } else { &mut add }.push(header);
            continue;
        }
        if !values.is_empty() {
            writer.note(Kind::Dropped, format!("the value of the header {name} is empty or too long"));
        }
        remove.extend(replaces.then(|| name.into()));
    }
    if [set.len(), add.len(), remove.len()].into_iter().any(|it| it > MAX_PER_LIST) {
        return Err((Kind::Unserved, format!("a filter can set, add or remove only {MAX_PER_LIST} headers")));
    }
    let modifier = HeaderModifier { set: set.into(), add: add.into(), remove: remove.into() };
    Ok((modifier != HeaderModifier::default()).then(|| modifier.into()))
}
