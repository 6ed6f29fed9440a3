//! How an endpoint is chosen.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use postern_core::spec::{Affinity, Balance, Name, Template};

use super::{Group, set, tuning};
use crate::Dialect;
use crate::values::{Parsed, boolean, choice, integer, seconds, template, token, word};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Balancing {
    pub cluster_ip: bool,
    is_round_robin: Option<bool>,
    hash_key: Option<Template>,
    by_subset: bool,
    subset_size: Option<NonZeroU16>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cookie {
    pub is_on: bool,
    pub path: Option<Name>,
    name: Option<Name>,
    domain: Option<Name>,
    expires: Option<Duration>,
    max_age: Option<Duration>,
    same_site: Option<Name>,
    spare_old_browsers: bool,
    secure: bool,
    persistent: bool,
    change_on_failure: bool,
}

pub(super) const GROUP: Group = Group {
    title: "Balancing and affinity",
    introduction: "Affinity wins over hashing, and hashing over `load-balance`. In the ingress-nginx dialect these \
                   belong to the Service port: the oldest Ingress that uses it decides, and any Ingress's affinity \
                   holds for all.",
    annotations: &[
        tuning("load-balance", "ewma", set!(balancing.is_round_robin = |value| choice(value, ALGORITHMS)))
            .doc("`round_robin`, the default in the ingress-nginx dialect, or `ewma`, which uses a slow endpoint less."),
        tuning("service-upstream", "true", set!(balancing.cluster_ip = boolean))
            .doc("Send to the Service's cluster IP, if it has one, instead of its endpoints."),
        tuning("upstream-hash-by", "$request_uri", set!(balancing.hash_key = template, with variables))
            .in_policy().doc("The same key goes to the same endpoint."),
        tuning("upstream-hash-by-subset", "true", set!(balancing.by_subset = boolean))
            .in_policy().doc("A key goes to a group of endpoints instead."),
        tuning("upstream-hash-by-subset-size", "2", set!(balancing.subset_size = integer::<NonZeroU16>))
            .in_policy().doc("The size of that group (3)."),
        tuning("affinity", "cookie", set!(cookie.is_on = |value| choice(value, &[("cookie", true)])))
            .in_policy().doc("A cookie keeps a client on one endpoint."),
        tuning("affinity-mode", "persistent", set!(cookie.persistent = |value| choice(value, MODES)))
            .in_policy().doc("With `balanced` (default) some sessions move when endpoints are added. With `persistent` none does."),
        tuning("session-cookie-name", "route", set!(cookie.name = token)).in_policy().doc("`INGRESSCOOKIE` by default."),
        tuning("session-cookie-path", "/", set!(cookie.path = word)).in_policy().doc("By default the declared path, even a regex."),
        tuning("session-cookie-domain", "example.com", set!(cookie.domain = word)).in_policy().doc("The cookie's Domain."),
        tuning("session-cookie-expires", "3600", set!(cookie.expires = seconds)).in_policy().doc("Seconds until its Expires."),
        tuning("session-cookie-max-age", "3600", set!(cookie.max_age = seconds)).in_policy().doc("Its Max-Age."),
        tuning("session-cookie-samesite", "Lax", set!(cookie.same_site = same_site)).in_policy().doc("`None`, `Lax` or `Strict`."),
        tuning("session-cookie-conditional-samesite-none", "true", set!(cookie.spare_old_browsers = boolean))
            .in_policy().doc("Leave `SameSite=None` out for the old browsers that misread it."),
        tuning("session-cookie-secure", "true", set!(cookie.secure = boolean)).in_policy().doc("Mark it Secure over plain HTTP too."),
        tuning("session-cookie-change-on-failure", "true", set!(cookie.change_on_failure = boolean))
            .in_policy().doc("Move a session whose endpoint fails."),
    ],
};

const ALGORITHMS: &[(&str, bool)] = &[("round_robin", true), ("ewma", false)];
const MODES: &[(&str, bool)] = &[("balanced", false), ("persistent", true)];
const SUBSET_SIZE: NonZeroU16 = NonZeroU16::new(3).expect("3 is not zero");

impl Balancing {
    pub(crate) fn balance(&self, dialect: Dialect) -> Balance {
        match &self.hash_key {
            Some(key) => {
                let subset = self.by_subset.then(|| self.subset_size.unwrap_or(SUBSET_SIZE));
                Balance::Hash { key: key.clone().into(), subset }
            }
            None if self.is_round_robin.unwrap_or(dialect == Dialect::IngressNginx) => Balance::RoundRobin,
            None => Balance::Adaptive,
        }
    }
}

impl Cookie {
    pub(crate) fn balance(&self, declared_path: &str) -> Option<Balance> {
        let affinity = || Affinity {
            name: self.name.clone().unwrap_or_else(|| "INGRESSCOOKIE".into()),
            path: self.path.clone().or_else(|| word(declared_path).ok()).unwrap_or_else(|| "/".into()),
            domain: self.domain.clone(),
            expires: self.expires,
            max_age: self.max_age,
            same_site: self.same_site.clone(),
            spare_old_browsers: self.spare_old_browsers,
            always_secure: self.secure,
            persistent: self.persistent,
            change_on_failure: self.change_on_failure,
            is_header: false,
            lifetime: None,
        };
        self.is_on.then(|| Balance::Cookie(Arc::new(affinity())))
    }
}

pub(crate) fn same_site(value: &str) -> Parsed<Name> {
    choice(&value.to_ascii_lowercase(), &[("none", "None"), ("lax", "Lax"), ("strict", "Strict")])
        .map(Name::from)
}
