//! Works out a variable that the operator defines. Any of them may decide who gets in, so each sees the address
//! that access rules judge.

use std::net::Ipv4Addr;

use super::Variables;
use crate::spec::{Definition, Map, Piece, Reason, Template, Variable};

pub fn push(definition: &Definition, variables: &Variables<'_>, out: &mut Vec<u8>) -> Result<(), Reason> {
    let client = variables.request.client.address;
    match definition {
        Definition::Map(map) => out.extend(look_up(map, variables)?),
        Definition::Geo(geo) => {
            let subject = geo.subject.as_ref().map(|it| variables.expand_for_access(it)).transpose()?;
            // As in nginx, text that is no address stands for the last one.
            let parse = |text| String::from_utf8(text).ok()?.trim().parse().ok();
            let address = subject.map_or(Some(client), parse).unwrap_or(Ipv4Addr::BROADCAST.into());
            out.extend_from_slice(geo.value_of(address).as_bytes());
        }
        Definition::GeoIp(field) => field.push(client, out),
    }
    Ok(())
}

fn look_up(map: &Map, variables: &Variables<'_>) -> Result<Vec<u8>, Reason> {
    let subject = variables.expand_for_access(&map.subject)?;
    if let Some(value) = map.exact.get(&subject.to_ascii_lowercase()) {
        return variables.expand_for_access(value);
    }
    for (pattern, value) in map.patterns.iter().filter(|_| !subject.is_empty()) {
        let Some(groups) = pattern.captures(&subject)? else { continue };
        let expand = |piece: &Piece| match piece {
            Piece::Variable(Variable::Capture(number)) => Ok(groups
                .get(usize::from(*number))
                .map_or(Vec::new(), |group| subject[group.clone()].to_vec())),
            other => variables.expand_for_access(&Template::from_iter([other.clone()])),
        };
        return Ok(value.pieces().iter().map(expand).collect::<Result<Vec<_>, _>>()?.concat());
    }
    variables.expand_for_access(&map.default)
}
