//! What a RoutePolicy says of endpoints and of responses' bodies.

use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use postern_core::spec::{
    Affinity, BackendId, Balance, Compression, ContentCoding, ErrorPages, Name, ServicePort, Substitutions,
    Transport, Via, WeightedBackend,
};

use super::limits::positive;
use super::rules::{bounded, status};
use super::translate::{Outcome, PolicyTranslator, invalid};
use crate::annotations::same_site;
use crate::objects::{Kind, route_policy as written};
use crate::values::{Parsed, duration, not_one_of, size, token, word};

const COMPRESSED_TYPES: [&str; 9] = [
    "text/html",
    "text/css",
    "text/javascript",
    "text/plain",
    "text/xml",
    "application/javascript",
    "application/json",
    "application/xml",
    "image/svg+xml",
];

impl PolicyTranslator<'_> {
    pub fn affinity(&mut self, written: &written::Affinity) -> Outcome<Balance> {
        let time = |text: &str| -> Parsed<Duration> {
            duration(text).ok_or_else(|| not_one_of(text, "a time such as `48h`"))
        };
        Ok(Balance::Cookie(Arc::new(Affinity {
            name: token(&written.name)?,
            path: word(written.path.as_deref().unwrap_or("/"))?,
            domain: written.domain.as_deref().map(word).transpose()?,
            expires: written.expires.as_deref().map(time).transpose()?,
            max_age: written.max_age.as_deref().map(time).transpose()?,
            same_site: written.same_site.as_deref().map(same_site).transpose()?,
            spare_old_browsers: written.spare_old_browsers == Some(true),
            always_secure: written.secure == Some(true),
            persistent: written.persistent == Some(true),
            change_on_failure: written.change_on_failure == Some(true),
            is_header: false,
            lifetime: None,
        })))
    }

    pub fn hash(&mut self, written: &written::Hash) -> Outcome<Balance> {
        let subset = written.subset_size.map(positive).transpose()?;
        Ok(Balance::Hash {
            key: self.template(&written.key)?.into(),
            subset: subset.map(|it| it.try_into().unwrap_or(NonZeroU16::MAX)),
        })
    }

    pub fn error_pages(&mut self, written: &written::ErrorPages) -> Outcome<ErrorPages> {
        Ok(ErrorPages {
            statuses: written.statuses.iter().map(|code| status(*code, 400, 599)).collect::<Outcome<_>>()?,
            target: written.backend_ref.as_ref().map(|service| self.service(service)).transpose()?,
        })
    }

    /// It is spoken to in plain HTTP. While it is missing, its requests get 503.
    pub fn service(&mut self, written: &written::ServiceRef) -> Outcome<WeightedBackend> {
        let key = self.follow(&written.reference(), Kind::Service)?;
        if self.reader.service(&key).is_some_and(|service| service.spec.external_name.is_some()) {
            return Err(invalid(format!("the Service `{key}` is an ExternalName"), "use one with endpoints"));
        }
        let port = u16::try_from(written.port)
            .map_err(|_| invalid("its port is not valid", "use one from 1 to 65535"))?;
        let id = BackendId {
            namespace: key.namespace,
            service: key.name,
            port: ServicePort::Number(port),
            via: Via::Endpoints,
        };
        Ok(WeightedBackend::new(id, Transport::default()))
    }

    pub fn compression(&mut self, written: &written::Compression) -> Outcome<Compression> {
        let coding = |written: &written::Coding, levels: std::ops::RangeInclusive<u32>| {
            let level = u32::try_from(written.level.unwrap_or(4)).ok().filter(|level| levels.contains(level));
            bounded(written.unless.len())?;
            Outcome::Ok(ContentCoding {
                level: level.ok_or_else(|| {
                    invalid("a level is out of range", "use 1 to 9 for gzip, and 0 to 11 for Brotli")
                })?,
                min_bytes: size(written.min_size.as_deref().unwrap_or("256"))?,
                types: media_types(&written.types, &COMPRESSED_TYPES),
                varies: true,
                unless: written.unless.iter().map(|it| self.condition(it)).collect::<Outcome<_>>()?,
            })
        };
        Ok(Compression {
            brotli: written.brotli.as_ref().map(|it| coding(it, 0..=11)).transpose()?,
            gzip: written.gzip.as_ref().map(|it| coding(it, 1..=9)).transpose()?,
        })
    }

    pub fn substitutions(&mut self, written: &written::ReplaceText) -> Outcome<Substitutions> {
        bounded(written.replacements.len())?;
        let rule = |written::Replacement { from, to }: &written::Replacement| match from.is_empty() {
            true => Err(invalid("a `from` is empty", "write the text to find")),
            false => Ok((self.template(from)?, self.template(to)?)),
        };
        Ok(Substitutions {
            rules: written.replacements.iter().map(rule).collect::<Outcome<_>>()?,
            once: written.once == Some(true),
            types: media_types(&written.types, &["text/html"]),
            keeps_last_modified: written.keep_last_modified == Some(true),
        })
    }
}

/// `None` is all.
fn media_types(written: &[String], usual: &[&str]) -> Option<Vec<Name>> {
    match written {
        [] => Some(usual.iter().map(|name| Name::from(*name)).collect()),
        _ if written.iter().any(|name| name == "*") => None,
        _ => Some(written.iter().map(|name| name.to_ascii_lowercase().into()).collect()),
    }
}
