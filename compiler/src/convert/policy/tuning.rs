//! What a RoutePolicy says of a route that forwards, beside its access rules.

use std::time::Duration;

use postern_core::spec::{
    Affinity, Balance, Compression, ContentCoding, ErrorPages, Name, Route, Substitutions, Template,
    WeightedBackend,
};

use super::Draft;
use crate::convert::backends::service_key;
use crate::ingress::policies::NGINX_BODY_BYTES;
use crate::objects::route_policy as written;

impl Draft<'_, '_> {
    /// Names what it had to leave out.
    pub fn tune(&mut self, route: &Route) -> Vec<&'static str> {
        let (policies, mut lost) = (&route.policies, Vec::new());
        macro_rules! carry {
            ($field:ident, $what:literal, $value:expr, $write:expr) => {
                self.spec.$field = $value.and_then($write);
                lost.extend(($value.is_some() && self.spec.$field.is_none()).then_some($what));
            };
        }
        let (upstream, response) = (&policies.upstream, &policies.response);
        carry!(error_pages, "the backend for errors", upstream.error_pages.as_deref(), |it| self
            .error_pages(it, upstream.intercepts_errors));
        carry!(fallback_backend, "the standby backend", policies.backend.fallback_backend.as_deref(), |it| {
            self.service(it)
        });
        carry!(replace_text, "a snippet's `sub_filter`", response.substitutions.as_deref(), |it| self
            .replacements(it));
        carry!(compression, "compression", response.compression.as_deref(), |it| self.compression(it));
        match route.targets().first().map(|target| &target.balance) {
            Some(Balance::Cookie(cookie)) => self.spec.affinity = Some(affinity(cookie)),
            Some(Balance::Hash { key, subset }) => {
                let subset_size = subset.map(|size| size.get().into());
                carry!(hash, "the hash key", Some(key), |it| Some(written::Hash {
                    key: self.printer.text(it)?,
                    subset_size
                }));
            }
            _ => {}
        }
        // ingress-nginx's default would give every rule a policy.
        self.spec.max_body_size =
            policies.routing.max_body_bytes.filter(|it| *it != NGINX_BODY_BYTES).map(size);
        // The listener tells the backend the rest of what it has verified.
        if policies.routing.client_auth.as_ref().is_some_and(|auth| auth.pass_certificate) {
            let (name, value) = ("ssl-client-cert".to_owned(), "$ssl_client_escaped_cert".to_owned());
            self.spec.request_headers.push(written::HeaderEdit { name, value, ..Default::default() });
        }
        lost
    }

    pub(super) fn foreign(&self, namespace: &Name) -> Option<String> {
        (*namespace != self.owner.namespace).then(|| namespace.to_string())
    }

    fn service(&self, target: &WeightedBackend) -> Option<written::ServiceRef> {
        let (source, id) = (self.simulator.source, &target.backend);
        let is_external =
            source.store.service(&service_key(id)).is_some_and(|it| it.spec.external_name.is_some());
        let port = source.port(id).filter(|_| !is_external && target.transport.tls.is_none())?;
        Some(written::ServiceRef {
            name: id.service.to_string(),
            namespace: self.foreign(&id.namespace),
            port: port.into(),
        })
    }

    fn error_pages(&self, pages: &ErrorPages, intercepts: bool) -> Option<written::ErrorPages> {
        let statuses = Vec::from_iter(pages.statuses.iter().map(|status| i32::from(status.as_u16())));
        let backend_ref =
            pages.target.as_ref().map_or(Some(None), |target| self.service(target).map(Some))?;
        (!statuses.is_empty() && statuses.iter().all(|status| (400..600).contains(status))).then(|| {
            written::ErrorPages { statuses, backend_ref, only_own_errors: (!intercepts).then_some(true) }
        })
    }

    fn replacements(&mut self, all: &Substitutions) -> Option<written::ReplaceText> {
        let rule = |(from, to): &(Template, Template)| {
            Some(written::Replacement { from: self.printer.text(from)?, to: self.printer.text(to)? })
        };
        Some(written::ReplaceText {
            replacements: all.rules.iter().map(rule).collect::<Option<_>>()?,
            once: all.once.then_some(true),
            types: media_types(all.types.as_deref()),
            keep_last_modified: all.keeps_last_modified.then_some(true),
        })
    }

    fn compression(&mut self, compression: &Compression) -> Option<written::Compression> {
        let mut coding = |coding: &Option<ContentCoding>| {
            let Some(coding) = coding else { return Some(None) };
            Some(Some(written::Coding {
                level: coding.level.try_into().ok(),
                min_size: Some(size(coding.min_bytes)),
                types: media_types(coding.types.as_deref()),
                unless: self.printer.conditions(&coding.unless)?,
            }))
        };
        Some(written::Compression { brotli: coding(&compression.brotli)?, gzip: coding(&compression.gzip)? })
    }
}

fn affinity(cookie: &Affinity) -> written::Affinity {
    let time = |time: Duration| format!("{}s", time.as_secs());
    written::Affinity {
        name: cookie.name.to_string(),
        path: Some(cookie.path.to_string()).filter(|path| path != "/"),
        domain: cookie.domain.as_ref().map(ToString::to_string),
        expires: cookie.expires.map(time),
        max_age: cookie.max_age.map(time),
        same_site: cookie.same_site.as_ref().map(ToString::to_string),
        spare_old_browsers: cookie.spare_old_browsers.then_some(true),
        secure: cookie.always_secure.then_some(true),
        persistent: cookie.persistent.then_some(true),
        change_on_failure: cookie.change_on_failure.then_some(true),
    }
}

fn size(bytes: u64) -> String {
    let unit = [(30, "g"), (20, "m"), (10, "k")]
        .into_iter()
        .find(|(bits, _)| bytes > 0 && bytes.trailing_zeros() >= *bits);
    unit.map_or(bytes.to_string(), |(bits, unit)| format!("{}{unit}", bytes >> bits))
}

fn media_types(types: Option<&[Name]>) -> Vec<String> {
    types.map_or(vec!["*".to_owned()], |types| types.iter().map(ToString::to_string).collect())
}
