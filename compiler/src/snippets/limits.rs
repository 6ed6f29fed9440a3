//! `limit_req` and `limit_conn`, and the zones that `http-snippet` declares for them.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use postern_core::spec::{AccessPolicies, Name, Rate, Zone, ZoneLimits, ZoneRate};

use super::SnippetDiagnostic;
use super::inherited::either;
use super::interpret::Interpreter;
use super::syntax::Directive;
use crate::diagnostic::quoted;
use crate::values::status;

/// By the declaring directive and the zone's name. Only a zone of `limit_req` has a rate.
pub(super) type Zones = BTreeMap<Name, (Zone, Option<Rate>)>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub rates: Vec<RateLimit>,
    pub concurrent: Vec<(Name, u32)>,
    pub rate_status: Option<StatusCode>,
    pub concurrent_status: Option<StatusCode>,
    pub only_rehearses_rates: Option<bool>,
    pub only_rehearses_concurrent: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RateLimit {
    zone: Name,
    burst: u32,
    undelayed: u32,
}

impl Limits {
    pub(super) fn within(&self, outer: &Self) -> Self {
        Self {
            rates: either(&self.rates, &outer.rates),
            concurrent: either(&self.concurrent, &outer.concurrent),
            rate_status: self.rate_status.or(outer.rate_status),
            concurrent_status: self.concurrent_status.or(outer.concurrent_status),
            only_rehearses_rates: self.only_rehearses_rates.or(outer.only_rehearses_rates),
            only_rehearses_concurrent: self.only_rehearses_concurrent.or(outer.only_rehearses_concurrent),
        }
    }

    /// `self` is a location's own, and `all` has what it inherits too. ingress-nginx writes the limits of annotations
    /// into the location, where they hide those around it.
    pub(super) fn apply(&self, all: &Self, zones: &Zones, access: &mut AccessPolicies) {
        let [rate_status, concurrent_status] =
            [all.rate_status, all.concurrent_status].map(|it| it.unwrap_or(StatusCode::SERVICE_UNAVAILABLE));
        let (mut rates, mut concurrent) = (&all.rates[..], &all.concurrent[..]);
        if let Some(annotated) = access.limits.as_mut().map(Arc::make_mut) {
            (annotated.rate_status, annotated.concurrent_status) = (rate_status, concurrent_status);
            rates = if annotated.rates.is_empty() { rates } else { &self.rates };
            concurrent = if annotated.concurrent.is_none() { concurrent } else { &self.concurrent };
        }
        let rates = rates.iter().filter(|_| all.only_rehearses_rates != Some(true)).filter_map(|limit| {
            let (zone, rate) = zones.get(&limit.zone)?.clone();
            Some(ZoneRate { zone, rate: Rate { burst: limit.burst, ..rate? }, undelayed: limit.undelayed })
        });
        let concurrent = concurrent.iter().filter(|_| all.only_rehearses_concurrent != Some(true));
        let concurrent = concurrent.filter_map(|(zone, most)| Some((zones.get(zone)?.0.clone(), *most)));
        let limits = ZoneLimits {
            rates: rates.collect(),
            concurrent: concurrent.collect(),
            rate_status,
            concurrent_status,
        };
        access.zone_limits =
            (!limits.rates.is_empty() || !limits.concurrent.is_empty()).then(|| Arc::new(limits));
    }
}

impl Interpreter {
    /// Says whether the directive is one of these.
    pub(super) fn limit(
        &mut self,
        directive: &Directive,
        limits: &mut Limits,
    ) -> Result<bool, SnippetDiagnostic> {
        let status = || directive.value("429", |word| status(word, 400, 599).ok());
        match (directive.name.as_str(), &directive.words()[..]) {
            ("limit_req", words) => limits.rates.push(self.rate_limit(directive, words)?),
            ("limit_conn", words) => {
                let misused = || directive.misused("ZONE NUMBER");
                let [zone, most] = words else { return Err(misused()) };
                let most = most.parse::<NonZeroU32>().map_err(|_| misused())?.get();
                limits.concurrent.push((self.use_zone(directive, zone)?, most));
            }
            ("limit_req_status", _) => limits.rate_status = Some(status()?),
            ("limit_conn_status", _) => limits.concurrent_status = Some(status()?),
            ("limit_req_dry_run", _) => limits.only_rehearses_rates = Some(directive.switch()?),
            ("limit_conn_dry_run", _) => limits.only_rehearses_concurrent = Some(directive.switch()?),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// `limit_req_zone` or `limit_conn_zone`. The size is not needed, since all zones share one bounded table.
    pub(super) fn zone(&mut self, directive: &Directive) -> Result<(), SnippetDiagnostic> {
        let has_rate = directive.name == "limit_req_zone";
        let misused = || {
            directive.misused(if has_rate { "KEY zone=NAME:SIZE rate=10r/s" } else { "KEY zone=NAME:SIZE" })
        };
        let (mut key, mut name, mut rate) = (None, None, None);
        for word in directive.words() {
            match word.split_once('=') {
                Some(("zone", zone)) => name = zone.split_once(':').map(|(name, _)| name),
                Some(("rate", written)) if has_rate => rate = Some(parse_rate(written).ok_or_else(misused)?),
                _ if key.is_none() => key = Some(self.template(directive, word)?),
                _ => return Err(misused()),
            }
        }
        let (key, name) = key.zip(name).filter(|_| rate.is_some() == has_rate).ok_or_else(misused)?;
        let id = Name::from(format!("{} {name}", directive.name));
        if !self.snippet.defined.insert(id.clone()) {
            return Err(directive.diagnostic("an earlier zone has the same name", "rename one of the two"));
        }
        self.zones.insert(id, (Zone { name: name.into(), key }, rate));
        Ok(())
    }

    fn rate_limit(&mut self, directive: &Directive, words: &[&str]) -> Result<RateLimit, SnippetDiagnostic> {
        let misused = || directive.misused("zone=NAME [burst=NUMBER] [nodelay|delay=NUMBER]");
        let (mut zone, mut burst, mut undelayed) = (None, 0, 0);
        for word in words {
            match word.split_once('=') {
                Some(("zone", name)) => zone = Some(self.use_zone(directive, name)?),
                Some(("burst", number)) => burst = number.parse().map_err(|_| misused())?,
                Some(("delay", number)) => undelayed = number.parse().map_err(|_| misused())?,
                None if *word == "nodelay" => undelayed = u32::MAX,
                _ => return Err(misused()),
            }
        }
        Ok(RateLimit { zone: zone.ok_or_else(misused)?, burst, undelayed: undelayed.min(burst) })
    }

    fn use_zone(&mut self, directive: &Directive, name: &str) -> Result<Name, SnippetDiagnostic> {
        self.count(directive, "limits")?;
        let (declaration, cause) =
            (format!("{}_zone", directive.name), format!("there is no zone {}", quoted(name)));
        let fix = format!("declare it with `{declaration}` in the ConfigMap's `http-snippet`");
        let id = format!("{declaration} {name}");
        self.borrow(&id, directive.diagnostic(cause, fix));
        Ok(id.into())
    }
}

fn parse_rate(text: &str) -> Option<Rate> {
    let (count, seconds) = match text.strip_suffix("r/m") {
        Some(count) => (count, 60),
        None => (text.strip_suffix("r/s").unwrap_or(text), 1),
    };
    Some(Rate { requests: count.parse().ok()?, period: Duration::from_secs(seconds), burst: 0 })
}
