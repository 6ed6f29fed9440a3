//! Basic and external authentication, from their annotations and the objects that those name.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderName, HeaderValue, StatusCode};
use postern_core::spec::{
    AuthCache, BasicAuth, ExternalAuth, HeaderEdit, Name, PasswordHash, Piece, Remote, RemoteHost, Template,
};

use super::globals;
use super::references::{RuleError, unusable};
use super::translate::Translator;
use crate::annotations::External;
use crate::configmap::Globals;
use crate::objects::{Secret, SecretError};
use crate::snippets::Snippet;
use crate::{Code, Diagnostic};

/// What a page for signing in is told to lead back to.
pub(crate) const OWN_URL: &str = "$pass_access_scheme://$http_host$escaped_request_uri";
const STORE_USERS: &str = "store the output of `htpasswd` under the key `auth`";

pub(crate) fn basic(translator: &mut Translator) -> Result<Option<BasicAuth>, RuleError> {
    let asked = translator.settings.basic_auth.clone();
    let reference = match (asked.is_on, &asked.secret) {
        (true, Some(reference)) => reference,
        (false, None) => return Ok(None),
        // An invalid half has been reported already.
        _ if translator.settings.closed_scope.is_some() => return Ok(None),
        _ => {
            let cause = "basic auth needs both `auth-type` and `auth-secret`".to_owned();
            return Err(RuleError { cause, fix: "set both, or neither" });
        }
    };
    let secret = translator.secret(reference)?;
    let (auth, warning) = from_secret(secret, asked.is_map, asked.challenge);
    warning.into_iter().for_each(|diagnostic| translator.report_annotation("auth-secret", diagnostic));
    auth.map(Some)
}

/// It comes with a warning if some user cannot sign in.
pub(crate) fn from_secret(
    secret: &Secret,
    is_map: bool,
    challenge: Option<HeaderValue>,
) -> (Result<BasicAuth, RuleError>, Option<Diagnostic>) {
    let entries = match entries(secret, is_map) {
        Ok(entries) => entries,
        Err(error) => return (Err(unusable(secret, &error, STORE_USERS)), None),
    };
    let (mut users, mut first_error) = (BTreeMap::new(), None);
    for (position, (user, hash)) in entries.iter().enumerate() {
        match PasswordHash::parse(hash) {
            Ok(hash) => drop(users.entry(user.clone()).or_insert(hash)),
            Err(error) => drop(first_error.get_or_insert((position + 1, error))),
        }
    }
    let warning = first_error.map(|(number, error)| {
        let cause = format!("user number {number} in the Secret `{}` cannot sign in: {error}", secret.key);
        Diagnostic::new(Code::InvalidAnnotation, cause, "make the hash with `htpasswd -B`")
    });
    if users.is_empty() {
        let cause = format!("the Secret `{}` has no usable user", secret.key);
        return (Err(RuleError { cause, fix: STORE_USERS }), warning);
    }
    let challenge = challenge.unwrap_or(HeaderValue::from_static("Basic realm=\"\""));
    (Ok(BasicAuth { challenge, users }), warning)
}

pub(crate) fn external(translator: &mut Translator) -> Result<Option<ExternalAuth>, RuleError> {
    let (own, global) = (translator.settings.external_auth.clone(), &translator.globals.auth.external_auth);
    let (asked, snippet) = match own.url.is_none() && own.use_global.unwrap_or(true) {
        true => (global, translator.globals.snippets.auth.clone()),
        false => (&own, translator.settings.snippets.auth.clone()),
    };
    if asked.url.is_none() {
        if own.sign_in.is_some() && translator.settings.closed_scope.is_none() {
            let cause = "there is no `auth-url`, so nobody is asked to sign in";
            translator.report_annotation(
                "auth-signin",
                Diagnostic::new(Code::InvalidAnnotation, cause, "add `auth-url`"),
            );
        }
        return Ok(None);
    }
    let defined = translator.settings.defined.clone();
    let extra_edits = match &asked.extra_headers {
        Some(reference) => {
            translator.entries(reference, |name, value| globals::edit(name, value, &defined))?
        }
        None => Vec::new(),
    };
    Ok(build(asked, extra_edits, snippet.as_deref(), &translator.ingress.metadata.namespace))
}

/// The ConfigMap's, for a route of `namespace` that has no annotations.
pub(crate) fn global(globals: &Globals, namespace: &Name) -> Option<ExternalAuth> {
    build(&globals.auth.external_auth, Vec::new(), globals.snippets.auth.as_deref(), namespace)
}

pub(crate) fn build(
    asked: &External,
    extra_edits: Vec<HeaderEdit>,
    snippet: Option<&Snippet>,
    namespace: &Name,
) -> Option<ExternalAuth> {
    let url = asked.url.as_ref()?;
    let request_edits = [request_edits(asked), extra_edits].concat();
    let host = url.authority.as_ref().map_or(RemoteHost::Same, |authority| RemoteHost::Named {
        name: authority.header.clone(),
        target: authority.target(namespace),
    });
    let usual_lifetimes = || {
        let statuses = [StatusCode::OK, StatusCode::ACCEPTED, StatusCode::UNAUTHORIZED];
        statuses.map(|status| (Some(status), Duration::from_secs(300))).into()
    };
    let cache =
        |key| AuthCache { key, lifetimes: asked.cache_lifetimes.clone().unwrap_or_else(usual_lifetimes) };
    let mut auth = ExternalAuth {
        service: Remote { is_https: url.is_https, host, target: url.target.clone() },
        method: asked.method.clone().unwrap_or_default(),
        request_edits,
        copied_headers: asked.copied_headers.clone(),
        variables: Vec::new(),
        sign_in: asked
            .sign_in
            .as_ref()
            .map(|page| sign_in(page, asked.sign_in_parameter.as_deref().unwrap_or("rd"))),
        always_set_cookie: asked.always_set_cookie,
        cache: asked.cache_key.clone().map(cache),
        ext_authz: None,
    };
    if let Some(snippet) = snippet {
        snippet.apply_to_auth(&mut auth);
    }
    Some(auth)
}

/// Each user and their hash. A comment may follow a hash, after a colon.
fn entries(secret: &Secret, is_map: bool) -> Result<Vec<(Name, String)>, SecretError> {
    let entry =
        |user: &str, rest: &str| (user.into(), rest.split(':').next().unwrap_or(rest).trim().to_owned());
    if is_map {
        return Ok(secret
            .values()?
            .map(|(user, hash)| entry(user, &String::from_utf8_lossy(hash)))
            .collect());
    }
    let text = String::from_utf8_lossy(secret.value("auth")?);
    let lines = text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#'));
    Ok(lines
        .map(|line| line.split_once(':').unwrap_or((line, "")))
        .map(|(user, rest)| entry(user, rest))
        .collect())
}

/// An empty value removes the client's header, which the service might otherwise take for postern's.
pub(crate) fn request_edits(asked: &External) -> Vec<HeaderEdit> {
    let with_method = |text| fixed(if asked.method.is_some() { text } else { "" });
    let edits = [
        ("x-original-url", fixed("$scheme://$http_host$request_uri")),
        ("x-original-method", fixed("$request_method")),
        ("x-sent-from", fixed("nginx-ingress-controller")),
        ("x-auth-request-redirect", asked.request_redirect.clone().unwrap_or_else(|| fixed("$request_uri"))),
        ("x-forwarded-proto", Template::default()),
        ("x-original-uri", with_method("$request_uri")),
        ("x-scheme", with_method("$pass_access_scheme")),
    ];
    edits.map(|(name, value)| HeaderEdit::set(HeaderName::from_static(name), value)).into()
}

fn sign_in(page: &Template, parameter: &str) -> Template {
    let text = page.to_string();
    let query = text.split_once('?').map(|(_, query)| query);
    let is_set =
        |pair: &str| pair.split_once('=').is_some_and(|(name, value)| name == parameter && !value.is_empty());
    if query.is_some_and(|query| query.split('&').any(is_set)) {
        return page.clone();
    }
    let joint = Piece::Text(format!("{}{parameter}=", if query.is_some() { '&' } else { '?' }).into());
    let own_url = fixed(OWN_URL);
    page.pieces().iter().chain([&joint]).chain(own_url.pieces()).cloned().collect()
}

/// A template of our own.
pub(crate) fn fixed(text: &'static str) -> Template {
    Template::parse(text, |_| false).expect("our own templates use only built-in variables")
}
