//! A rule's filters as policies. The caller closes whatever one that fails would have applied to.

use std::sync::Arc;

use http::header::HOST;
use http::{HeaderName, HeaderValue, StatusCode};
use postern_core::request::HostName;
use postern_core::spec::{
    HeaderRules, HostPattern, Name, Policies, Redirect, Rewrite, TargetFilters, is_reserved_header,
};

use super::error::ConditionError;
use super::{attach, cors};
use crate::diagnostic::quoted;
use crate::objects::gateway::{Filter, HeaderModifier, MirrorFilter, NamedValue, PathModifier, UrlChange};
use crate::{Code, literal};

pub(super) const MIRROR: &str = "RequestMirror";
pub(super) const AUTH: &str = "ExternalAuth";
pub(super) const EXTENSION: &str = "ExtensionRef";

/// Any filter that names no other object. `earlier` are the rule's filters before it.
pub(super) fn apply(
    filter: &Filter,
    earlier: &[Filter],
    has_only_prefixes: bool,
    policies: &mut Policies,
) -> Result<(), ConditionError> {
    check_company(filter, earlier)?;
    match &*filter.r#type {
        "RequestHeaderModifier" | "ResponseHeaderModifier" => {
            modify_headers(
                filter,
                &mut policies.upstream.request_headers,
                &mut policies.response.response_headers,
            )?;
        }
        "RequestRedirect" => {
            let written = settings(&filter.request_redirect, "requestRedirect")?;
            policies.routing.redirect = Some(Box::new(redirect(written, has_only_prefixes)?));
        }
        "URLRewrite" => {
            let written = settings(&filter.url_rewrite, "urlRewrite")?;
            policies.routing.rewrite =
                written.path.as_ref().map(|path| rewrite(path, has_only_prefixes)).transpose()?;
            if let Some(host) = written.hostname.as_ref().map(hostname).transpose()? {
                policies
                    .upstream
                    .request_headers
                    .get_or_insert_default()
                    .set
                    .push((HOST, header_value(&host)?));
            }
        }
        "CORS" => policies.routing.cors = Some(Arc::new(cors::translate(settings(&filter.cors, "cors")?)?)),
        _ => return Err(unknown(filter)),
    }
    Ok(())
}

pub(super) fn apply_to_target(
    filter: &Filter,
    earlier: &[Filter],
    target: &mut TargetFilters,
) -> Result<(), ConditionError> {
    check_company(filter, earlier)?;
    match &*filter.r#type {
        "RequestHeaderModifier" | "ResponseHeaderModifier" => {
            modify_headers(filter, &mut target.request_headers, &mut target.response_headers)
        }
        known @ ("RequestRedirect" | "URLRewrite" | "CORS" | MIRROR | AUTH | EXTENSION) => {
            Err(ConditionError::unsupported(
                format!("{known} is not supported on a backend"),
                "put it in the rule's `filters`",
            ))
        }
        _ => Err(unknown(filter)),
    }
}

/// How many of how many requests are copied.
pub(super) fn share(mirror: &MirrorFilter) -> Result<(u32, u32), ConditionError> {
    let (some, of) = match &mirror.fraction {
        Some(fraction) => (fraction.numerator, fraction.denominator.unwrap_or(100)),
        None => (mirror.percent.unwrap_or(100), 100),
    };
    if of > 0 && (0..=of).contains(&some) {
        return Ok((some.unsigned_abs(), of.unsigned_abs()));
    }
    Err(ConditionError::unsupported(
        format!("{some} in {of} is not a share of requests"),
        "write one from none to all",
    ))
}

pub(super) fn settings<'a, T>(field: &'a Option<Box<T>>, name: &str) -> Result<&'a T, ConditionError> {
    field.as_deref().ok_or_else(|| {
        ConditionError::unsupported(format!("the filter has no `{name}`"), "add it, or correct `type`")
    })
}

fn check_company(filter: &Filter, earlier: &[Filter]) -> Result<(), ConditionError> {
    let changes_url = |filter: &Filter| matches!(&*filter.r#type, "RequestRedirect" | "URLRewrite");
    let competitor = earlier
        .iter()
        .find(|other| other.r#type == filter.r#type || (changes_url(other) && changes_url(filter)));
    competitor.map_or(Ok(()), |competitor| {
        let cause = format!("{} cannot follow {}", quoted(&filter.r#type), quoted(&competitor.r#type));
        Err(ConditionError::new("IncompatibleFilters", Code::InvalidRule, cause, "keep one of the two"))
    })
}

fn unknown(filter: &Filter) -> ConditionError {
    let cause = format!("the filter {} is not supported", quoted(&filter.r#type));
    ConditionError::unsupported(cause, "remove it, or use a RoutePolicy that does the same")
}

fn modify_headers(
    filter: &Filter,
    request: &mut Option<HeaderRules>,
    response: &mut Option<HeaderRules>,
) -> Result<(), ConditionError> {
    let (written, rules): (&HeaderModifier, _) = match &*filter.r#type {
        "RequestHeaderModifier" => {
            (settings(&filter.request_header_modifier, "requestHeaderModifier")?, request)
        }
        _ => (settings(&filter.response_header_modifier, "responseHeaderModifier")?, response),
    };
    let rules = rules.get_or_insert_default();
    for (entries, pairs, may_be_host) in
        [(&written.set, &mut rules.set, true), (&written.add, &mut rules.add, false)]
    {
        for NamedValue { name, value, .. } in entries {
            let (name, value) = (header_name(name, may_be_host)?, header_value(value)?);
            if name == HOST && HostName::parse(value.clone()).is_err() {
                return Err(ConditionError::unsupported(
                    "the value for Host is not a host",
                    "write a name, with or without a port",
                ));
            }
            // Of entries with the same name, only the first counts.
            if pairs.iter().all(|(known, _)| *known != name) {
                pairs.push((name, value));
            }
        }
    }
    rules.remove = written.remove.iter().map(|name| header_name(name, false)).collect::<Result<_, _>>()?;
    Ok(())
}

pub(super) fn header_name(written: &str, may_be_host: bool) -> Result<HeaderName, ConditionError> {
    let (error, fix) = match HeaderName::try_from(written) {
        Ok(name) if is_reserved_header(&name) => {
            ("describes the connection, and only the proxy may write it", "remove the entry")
        }
        Ok(name) if name == HOST && !may_be_host => {
            ("must have exactly one value", "use `set`, or a URLRewrite")
        }
        Ok(name) => return Ok(name),
        Err(_) => ("is not a header's name", "correct it"),
    };
    Err(ConditionError::unsupported(format!("{} {error}", quoted(written)), fix))
}

/// It may be a credential, so neither the error nor `Debug` shows it.
fn header_value(written: &str) -> Result<HeaderValue, ConditionError> {
    let value = HeaderValue::from_bytes(written.trim_matches([' ', '\t']).as_bytes());
    let mut value = value.map_err(|_| {
        ConditionError::unsupported("a header's value has a control character", "remove that")
    })?;
    value.set_sensitive(true);
    Ok(value)
}

fn redirect(written: &UrlChange, has_only_prefixes: bool) -> Result<Redirect, ConditionError> {
    let code = written.status_code.unwrap_or(302);
    let status = u16::try_from(code).ok().filter(|code| matches!(code, 301..=303 | 307 | 308));
    let status = status.and_then(|code| StatusCode::from_u16(code).ok());
    let scheme = |scheme: &str| match scheme {
        "http" | "https" => Ok(scheme == "https"),
        _ => Err(ConditionError::unsupported(
            format!("the scheme {} is not supported", quoted(scheme)),
            "use http or https",
        )),
    };
    let port = |port: i32| {
        let valid = u16::try_from(port).ok().filter(|port| *port != 0);
        valid.ok_or_else(|| {
            ConditionError::unsupported(format!("{port} is not a port"), "use one from 1 to 65535")
        })
    };
    Ok(Redirect {
        status: status.ok_or_else(|| {
            ConditionError::unsupported(format!("{code} is not a redirect"), "use 301, 302, 303, 307 or 308")
        })?,
        to_https: written.scheme.as_deref().map(scheme).transpose()?,
        host: written.hostname.as_ref().map(hostname).transpose()?,
        port: written.port.map(port).transpose()?,
        path: written.path.as_ref().map(|path| rewrite(path, has_only_prefixes)).transpose()?,
    })
}

fn hostname(written: &Name) -> Result<Name, ConditionError> {
    match attach::host_pattern(written) {
        Some(HostPattern::Exact(name)) => Ok(name),
        _ => Err(ConditionError::unsupported(
            format!("{} is not a host name", quoted(written)),
            "write a DNS name, without a port",
        )),
    }
}

fn rewrite(written: &PathModifier, has_only_prefixes: bool) -> Result<Rewrite, ConditionError> {
    let (path, make): (_, fn(Name) -> Rewrite) = match (
        &*written.r#type,
        &written.replace_full_path,
        &written.replace_prefix_match,
    ) {
        ("ReplaceFullPath", Some(path), _) => (path, Rewrite::ReplacePath),
        ("ReplacePrefixMatch", _, Some(path)) if has_only_prefixes => (path, Rewrite::ReplacePrefix),
        ("ReplacePrefixMatch", _, Some(_)) => {
            let cause = "ReplacePrefixMatch has no prefix to replace in a match that is not a PathPrefix";
            return Err(ConditionError::unsupported(cause, "match by PathPrefix, or use ReplaceFullPath"));
        }
        _ => {
            let fix = "write ReplaceFullPath with `replaceFullPath`, or ReplacePrefixMatch with `replacePrefixMatch`";
            return Err(ConditionError::unsupported("its `path` is incomplete", fix));
        }
    };
    let fix = "write a URL path that starts with `/` and has no query, `//` or dot segment";
    let valid = literal::replacement(path).map(|path| make(path.into()));
    valid.ok_or_else(|| {
        ConditionError::unsupported(format!("{} cannot be a request's path", quoted(path)), fix)
    })
}
