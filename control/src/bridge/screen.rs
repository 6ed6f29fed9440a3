//! Which Ingresses are managed, and what makes one invalid before it is even compiled.

use std::sync::Arc;

use compiler::Field;
use compiler::annotations::{BRIDGE, LEGACY_CLASS, POSTERN, needs_last_valid};
use compiler::diagnostic::quoted;
use compiler::objects::Ingress;
use foldhash::HashMap;

use super::config::{Binding, TlsPolicy};
use super::note::Note;

pub(super) struct Screened {
    /// Without its invalid header rules. A compile would close its paths for those, which looks like an access rule.
    pub ingress: Arc<Ingress>,
    pub errors: Vec<Note>,
}

/// There is no default class.
pub(super) fn class_of(ingress: &Ingress) -> Option<&str> {
    ingress.spec.ingress_class_name.as_deref().filter(|name| !name.is_empty()).or(legacy_class(ingress))
}

pub(super) fn screen(ingress: &Arc<Ingress>, binding: &Binding, wildcards: bool) -> Screened {
    let checks = [class(ingress), tls(ingress, binding), redirect(ingress, binding), repeated_path(ingress)];
    let mut errors =
        Vec::from_iter(checks.into_iter().chain([wildcard(ingress).filter(|_| !wildcards)]).flatten());
    let (mut kept, mut ingress) = (Vec::new(), ingress.clone());
    for (key, value) in ingress.metadata.annotations.iter() {
        match needs_last_valid(key, value) {
            Some(found) => errors
                .push(Note::of_diagnostic(&ingress.blame(Field::Annotation(key.clone()), found), &ingress)),
            None => kept.push((key.clone(), value)),
        }
    }
    let annotations = kept.into_iter().collect();
    if annotations != ingress.metadata.annotations {
        Arc::make_mut(&mut ingress).metadata.annotations = annotations;
    }
    Screened { ingress, errors }
}

fn legacy_class(ingress: &Ingress) -> Option<&str> {
    ingress.metadata.annotations.get(LEGACY_CLASS).filter(|name| !name.is_empty())
}

fn class(ingress: &Ingress) -> Option<Note> {
    let other = legacy_class(ingress).filter(|legacy| Some(*legacy) != class_of(ingress))?;
    let cause = format!("`{LEGACY_CLASS}` says {}, and `spec.ingressClassName` does not", quoted(other));
    Some(Note::warning("ClassConflict", cause, "remove the annotation"))
}

fn tls(ingress: &Ingress, binding: &Binding) -> Option<Note> {
    let fix = "remove it, or set `tlsPolicy: External` for the class once the Gateway has the certificates";
    (!ingress.spec.tls.is_empty() && binding.tls_policy == TlsPolicy::Reject)
        .then(|| Note::warning("TlsRejected", "the class does not accept `spec.tls`", fix))
}

/// ingress-nginx's redirects are not held to this, since charts ask for them wherever they are installed.
fn redirect(ingress: &Ingress, binding: &Binding) -> Option<Note> {
    let get =
        |prefix: &str, name: &str| ingress.metadata.annotations.get(&[prefix, name].concat()).map(str::trim);
    let (cause, fix) =
        match [BRIDGE, POSTERN].iter().any(|prefix| get(prefix, "https-redirect") == Some("true")) {
            false if get(BRIDGE, "https-redirect-status-code").is_some() => (
                "`https-redirect-status-code` is set, and `https-redirect` is not `true`",
                "set both or neither",
            ),
            true if ingress.spec.tls.is_empty() => ("`https-redirect` needs `spec.tls`", "add that"),
            true if binding.http_redirect_parent_refs.is_empty() => (
                "the class has no listener for `https-redirect`",
                "remove the annotation, or give the class `httpRedirectParentRefs`",
            ),
            _ => return None,
        };
    Some(Note::warning("InvalidRedirect", cause, fix))
}

fn repeated_path(ingress: &Ingress) -> Option<Note> {
    let mut backends = HashMap::default();
    let mut paths =
        ingress.spec.rules.iter().flat_map(|rule| rule.paths.iter().map(move |path| (rule, path)));
    let (_, repeat) = paths.find(|(rule, path)| {
        let key = (&rule.host, path.path_type.map(|kind| kind as u8), &path.path);
        *backends.entry(key).or_insert(&path.backend) != &path.backend
    })?;
    let cause = format!("{} has two different backends on one host", quoted(&repeat.path));
    Some(Note::warning("ContestedPath", cause, "remove one of the two"))
}

fn wildcard(ingress: &Ingress) -> Option<Note> {
    let host =
        ingress.spec.rules.iter().filter_map(|rule| rule.host.as_ref()).find(|host| host.starts_with('*'))?;
    let cause = format!("{} covers one label here, and would cover any number in a route", quoted(host));
    Some(Note::warning(
        "WildcardHost",
        cause,
        "list the hosts, or run the bridge with `--allow-wildcard-hosts`",
    ))
}
