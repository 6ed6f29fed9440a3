//! The annotations that name other objects. One that cannot be honoured closes what it would have covered.
//!
//! A reference stays in the Ingress's namespace, unless the operator's ConfigMap allows otherwise.

use std::sync::Arc;

use postern_core::spec::{
    BackendTls, BasicAuth, Builtin, ClientAuth, Demand, ErrorPages, ExternalAuth, FastCgi, Firewall,
    HeaderEdit, Mirror, Piece, Policies, Template, Variable, WeightedBackend,
};

use super::translate::Translator;
use super::{auth, backend, firewall};
use crate::annotations::{ClosedScope, Protocol, Url};
use crate::diagnostic::quoted;
use crate::objects::{ConfigMap, Secret, SecretError};
use crate::store::lookups::Read;
use crate::values::{Parsed, Reference, Refusal, header_name, header_value, invalid, template};
use crate::{Code, Diagnostic, Dialect, NamespacedName, Options};

/// What the references led to.
#[derive(Default)]
pub(crate) struct Resolved {
    pub client_auth: Option<Arc<ClientAuth>>,
    pub backend_tls: Option<BackendTls>,
    basic_auth: Option<Arc<BasicAuth>>,
    external_auth: Option<Arc<ExternalAuth>>,
    fallback_backend: Option<WeightedBackend>,
    error_pages: Option<Arc<ErrorPages>>,
    mirror: Option<Arc<Mirror>>,
    fastcgi: Option<Arc<FastCgi>>,
    firewall: Option<Arc<Firewall>>,
    response_edits: Vec<HeaderEdit>,
}

/// Why a rule cannot be honoured.
pub(crate) struct RuleError {
    pub cause: String,
    pub fix: &'static str,
}

impl Resolved {
    pub fn new(translator: &mut Translator) -> Self {
        let fallback_backend = fallback_backend(translator);
        translator.honour("auth-url", ClosedScope::Authenticated, |translator| {
            check_host(translator.settings.external_auth.url.as_ref(), translator.options)
                .map(|()| None::<()>)
        });
        let blamed = if translator.settings.firewall.rules.is_some() {
            "modsecurity-snippet"
        } else {
            "enable-modsecurity"
        };
        Self {
            firewall: translator.honour(blamed, ClosedScope::Routes, firewall::load),
            fastcgi: translator
                .honour("fastcgi-params-configmap", ClosedScope::Routes, fastcgi)
                .map(Arc::new),
            client_auth: translator.honour("auth-tls-secret", ClosedScope::Hosts, client_auth).map(Arc::new),
            backend_tls: translator.honour("proxy-ssl-secret", ClosedScope::Routes, backend_tls),
            basic_auth: translator
                .honour("auth-secret", ClosedScope::Authenticated, auth::basic)
                .map(Arc::new),
            external_auth: translator
                .honour("auth-proxy-set-headers", ClosedScope::Authenticated, auth::external)
                .map(Arc::new),
            error_pages: error_pages(translator, fallback_backend.as_ref()).map(Arc::new),
            fallback_backend,
            mirror: mirror(translator).map(Arc::new),
            response_edits: translator
                .honour("custom-headers", ClosedScope::Routes, custom_headers)
                .unwrap_or_default(),
        }
    }

    pub fn add_to(&self, policies: &mut Policies) {
        policies.routing.client_auth = self.client_auth.clone();
        policies.access.firewall = self.firewall.clone();
        policies.upstream.fastcgi = self.fastcgi.clone();
        policies.access.basic_auth = self.basic_auth.clone();
        policies.access.external_auth = self.external_auth.clone();
        policies.backend.fallback_backend = self.fallback_backend.clone().map(Box::new);
        policies.upstream.error_pages = self.error_pages.clone();
        policies.body.mirrors = Vec::from_iter(self.mirror.clone());
        policies.response.response_edits.extend_from_slice(&self.response_edits);
    }
}

impl<'a> Translator<'a> {
    pub fn secret(&mut self, reference: &Reference) -> Result<&'a Secret, RuleError> {
        let key = self.resolve(reference)?;
        self.reader.secret(&key).map(|secret| &**secret).ok_or_else(|| missing("Secret", &key))
    }

    /// Each entry of a ConfigMap, as `read` takes its name and its value.
    pub fn entries<T>(
        &mut self,
        reference: &Reference,
        read: impl Fn(&str, &str) -> Parsed<T>,
    ) -> Result<Vec<T>, RuleError> {
        let key = self.resolve(reference)?;
        let map: &ConfigMap = self.reader.config_map(&key).ok_or_else(|| missing("ConfigMap", &key))?;
        let error = |name: &str, refusal| {
            let why =
                if let Refusal::Invalid(why) = refusal { why } else { "it is not supported".to_owned() };
            let cause = format!("the key {} of the ConfigMap `{key}` is unusable: {why}", quoted(name));
            RuleError { cause, fix: "correct or remove that key" }
        };
        map.iter().map(|(name, value)| read(name, value).map_err(|refusal| error(name, refusal))).collect()
    }

    fn honour<T>(
        &mut self,
        annotation: &str,
        closed_scope: ClosedScope,
        make: fn(&mut Self) -> Result<Option<T>, RuleError>,
    ) -> Option<T> {
        let earlier = self.reader.reads.len();
        make(self).unwrap_or_else(|RuleError { cause, fix }| {
            let lacked = self.reader.reads[earlier..].last().and_then(Read::lacked);
            self.settings.close(closed_scope);
            let cause = format!("{cause}, so {}", closed_scope.effect());
            self.report_annotation(
                annotation,
                Diagnostic::new(Code::RouteClosed, cause, fix).lacking(lacked),
            );
            None
        })
    }

    fn resolve(&self, reference: &Reference) -> Result<NamespacedName, RuleError> {
        let own = &self.ingress.metadata.namespace;
        let key =
            NamespacedName::new(reference.namespace.as_ref().unwrap_or(own).clone(), reference.name.clone());
        if key.namespace == *own || self.globals.allow_cross_namespace {
            return Ok(key);
        }
        Err(RuleError {
            cause: format!("`{key}` is in another namespace"),
            fix: "copy it into the Ingress's, or set `allow-cross-namespace-resources` in the ConfigMap",
        })
    }
}

pub(crate) fn unusable(secret: &Secret, error: &SecretError, fix: &'static str) -> RuleError {
    RuleError { cause: format!("the Secret `{}` is unusable: {error}", secret.key), fix }
}

pub(crate) fn missing(kind: &str, key: &NamespacedName) -> RuleError {
    RuleError { cause: format!("the {kind} `{key}` does not exist"), fix: "create it, or correct the name" }
}

const STORE_AUTHORITIES: &str = "store the authorities' certificates as PEM under `ca.crt`";

fn client_auth(translator: &mut Translator) -> Result<Option<ClientAuth>, RuleError> {
    let hosts = translator.settings.hosts.clone();
    let (Some(reference), Some(demand)) =
        (&hosts.authorities, hosts.demand.unwrap_or(Some(Demand::Required)))
    else {
        return Ok(None);
    };
    let secret = translator.secret(reference)?;
    Ok(Some(ClientAuth {
        roots: secret.authorities().map_err(|error| unusable(secret, error, STORE_AUTHORITIES))?.clone(),
        demand,
        depth: hosts.depth.unwrap_or(1),
        subject: hosts.subject,
        error_page: hosts.error_page,
        pass_certificate: hosts.pass_certificate,
        judges_unnamed: translator.standing.dialect == Dialect::IngressNginx,
        per_connection: false,
    }))
}

/// Without `proxy-ssl-name`, the name is left for each backend to fill in.
fn backend_tls(translator: &mut Translator) -> Result<Option<BackendTls>, RuleError> {
    let asked = translator.settings.backends.clone();
    let Some(reference) = &asked.tls_secret else {
        if asked.send_name {
            let cause = "without `proxy-ssl-secret` this has no effect, as in ingress-nginx";
            let diagnostic = Diagnostic::new(Code::InvalidAnnotation, cause, "add `proxy-ssl-secret`");
            translator.report_annotation("proxy-ssl-server-name", diagnostic);
        }
        return Ok(None);
    };
    let secret = translator.secret(reference)?;
    let roots = asked
        .verify
        .then(|| secret.authorities().map_err(|error| unusable(secret, error, STORE_AUTHORITIES)));
    let client_certificate = match secret.certificate() {
        Ok(certificate) => Some(certificate.clone()),
        Err(SecretError::NoKey(_)) => None,
        Err(error) => {
            return Err(unusable(secret, error, "store a PEM chain as `tls.crt` and its key as `tls.key`"));
        }
    };
    let (name, name_follows_host) = match asked.tls_name.as_ref().map(Template::pieces) {
        None => (None, false),
        Some([Piece::Text(name)]) => (Some(name.clone()), false),
        Some([Piece::Variable(Variable::Builtin(Builtin::Host))]) => (None, true),
        Some(_) => {
            return Err(RuleError {
                cause: "`proxy-ssl-name` has a variable".to_owned(),
                fix: "write a name, or `$host` alone",
            });
        }
    };
    Ok(Some(BackendTls {
        name,
        name_follows_host,
        accepts_common_name: translator.standing.dialect == Dialect::IngressNginx,
        send_name: asked.send_name,
        roots: roots.transpose()?.cloned(),
        depth: Some(asked.depth.unwrap_or(1)),
        client_certificate,
        suites: asked.suites,
        ..BackendTls::default()
    }))
}

fn custom_headers(translator: &mut Translator) -> Result<Option<Vec<HeaderEdit>>, RuleError> {
    let allowed = &translator.globals.allowed_response_headers;
    let edit = |name: &str, value: &str| {
        let name = Some(header_name(name)?).filter(|name| allowed.contains(name));
        let name = name.ok_or_else(|| invalid("`global-allowed-response-headers` does not list it"))?;
        header_value(value).map(|_| HeaderEdit::set(name, Template::literal(value.trim())))
    };
    let reference = translator.settings.responses.headers.clone();
    reference.map(|reference| translator.entries(&reference, edit)).transpose()
}

fn fallback_backend(translator: &mut Translator) -> Option<WeightedBackend> {
    let key = translator.ingress.key().sibling(translator.settings.responses.default_backend.as_ref()?);
    let may_be_external = translator.allows_external_names(translator.standing.dialect);
    let is_refused = translator
        .reader
        .store
        .service(&key)
        .is_some_and(|service| service.spec.external_name.is_some() && !may_be_external);
    let target = backend::first_port(&mut translator.reader, &key).filter(|_| !is_refused);
    if target.is_none() {
        let cause = format!("there is no usable Service `{key}` with a TCP port, so this has no effect");
        let diagnostic = Diagnostic::new(Code::MissingService, cause, "create it, or correct the name");
        translator.report_annotation("default-backend", diagnostic);
    }
    target
}

/// The ConfigMap's statuses go to the controller's default backend, and `auth-signin` hides them.
fn error_pages(translator: &mut Translator, own: Option<&WeightedBackend>) -> Option<ErrorPages> {
    let (settings, is_own) = (&translator.settings, translator.ingress.sets("custom-http-errors"));
    let signs_in = settings.external_auth.url.is_some() && settings.external_auth.sign_in.is_some();
    (!settings.responses.error_statuses.is_empty() && (is_own || !signs_in)).then(|| ErrorPages {
        statuses: settings.responses.error_statuses.clone(),
        target: own
            .filter(|_| is_own)
            .cloned()
            .or_else(|| backend::global_default(&mut translator.reader, translator.options)),
    })
}

fn fastcgi(translator: &mut Translator) -> Result<Option<FastCgi>, RuleError> {
    let asked = &translator.settings.backends;
    if asked.protocol != Some(Protocol::FastCgi) {
        return Ok(None);
    }
    let (index, reference, mut defined) =
        (asked.fastcgi_index.clone(), asked.fastcgi_params.clone(), translator.settings.defined.clone());
    // It is empty in ingress-nginx too, which splits no path.
    defined.insert("fastcgi_path_info".into());
    let param = |name: &str, value: &str| {
        Ok((
            name.into(),
            if value.trim().is_empty() { Template::default() } else { template(value, &defined)? },
        ))
    };
    let params = reference.map(|reference| translator.entries(&reference, param)).transpose()?;
    Ok(Some(FastCgi { index, params: params.unwrap_or_default() }))
}

pub(crate) fn check_host(url: Option<&Url>, options: &Options) -> Result<(), RuleError> {
    if url
        .and_then(|url| url.authority.as_ref())
        .is_none_or(|authority| authority.is_among(&options.url_hosts))
    {
        return Ok(());
    }
    let cause = "the URL's host is not among `--allow-url-hosts`".to_owned();
    Err(RuleError { cause, fix: "use a host that is, or have the operator add this one" })
}

fn mirror(translator: &mut Translator) -> Option<Mirror> {
    if let Err(RuleError { cause, fix }) =
        check_host(translator.settings.requests.mirror.as_ref(), translator.options)
    {
        let diagnostic =
            Diagnostic::new(Code::InvalidAnnotation, format!("{cause}, so nothing is mirrored"), fix);
        translator.report_annotation("mirror-target", diagnostic);
        return None;
    }
    let requests = &translator.settings.requests;
    let url = requests.mirror.as_ref()?;
    let authority = url.authority.as_ref()?;
    // As nginx's `proxy_pass` does with a path that has no variable.
    let keeps_query = matches!(url.target.pieces(), [Piece::Text(path)] if !path.contains('?'));
    let query = [Builtin::HasArguments, Builtin::Arguments].map(|part| Piece::Variable(part.into()));
    let target =
        url.target.pieces().iter().cloned().chain(query.into_iter().filter(|_| keeps_query)).collect();
    Some(Mirror {
        target: authority.target(&translator.ingress.metadata.namespace),
        url: Some((requests.mirror_host.as_ref().unwrap_or(&authority.header).clone(), target)),
        share: (1, 1),
        with_body: requests.mirror_body.unwrap_or(true),
    })
}
