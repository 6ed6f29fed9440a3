//! What is wrong or surprising in the objects, as data. No diagnostic holds a secret or a header rule's value.

use std::fmt::{self, Write};
use std::hash::BuildHasher;

use postern_core::spec::{Name, ObjectRef, Rule, SourceLocation};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub code: Code,
    /// Absent when a file is at fault before any object in it is known.
    pub object: Option<ObjectRef>,
    pub field: Option<Field>,
    /// Known when the object came from a file.
    pub place: Option<SourceLocation>,
    pub cause: String,
    pub fix: String,
    /// The Secret or ConfigMap that it would take, if the cause is that it is absent or kept from us.
    pub lacks: Option<Box<ObjectRef>>,
    pub depends_on: Option<Box<Dependency>>,
    /// For a snippet's notice: whether traffic differs from ingress-nginx's because of it.
    pub changes_traffic: bool,
}

/// Why a route is closed, where its own object is not at fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dependency {
    /// This object has closed the host.
    Closed(ObjectRef),
    /// It needs a rule that no object has.
    MissingRule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Severity {
    /// Traffic is served, but perhaps not as its author meant.
    Warning,
    /// Something that was asked for is not served.
    Error,
}

/// A part of an object. It prints as a field path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Field {
    Annotation(Name),
    Host {
        rule: u32,
    },
    Route(Rule),
    Tls(u32),
    /// An entry of a list in a Gateway API resource's `spec`.
    Item {
        list: &'static str,
        position: u32,
    },
    /// An entry of a list in one of a route's rules.
    RuleItem {
        rule: u32,
        list: &'static str,
        position: u32,
    },
    Other(Name),
}

macro_rules! codes {
    ($($variant:ident = $severity:ident $name:literal $meaning:literal,)*) => {
        /// The names appear in logs and metrics, so they are part of the public interface.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Code {
            $(#[doc = $meaning] $variant,)*
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub const fn severity(self) -> Severity {
                match self { $(Self::$variant => Severity::$severity,)* }
            }

            pub const fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }
        }
    };
}

codes! {
    BrokenFile = Error "broken_file" "A manifest file cannot be read. The last good table keeps serving.",
    OldApiVersion = Error "old_api_version" "The object uses a version that Kubernetes has removed, and is skipped.",
    UnknownField = Warning "unknown_field" "An Ingress or a Gateway API resource in a file has a field that Kubernetes does not know.",
    UnknownKind = Warning "unknown_kind" "An object in a file has a `kind` that its API group lacks, and that looks like a slip for one that we read.",
    DuplicateObject = Warning "duplicate_object" "The files define one object twice. The later one is used.",
    UndecodableObject = Error "undecodable_object" "The API server sent an object that cannot be decoded.",
    MissingClass = Warning "missing_class" "The Ingress names our class, but no such IngressClass is managed.",
    CatchAllDisabled = Warning "catch_all_disabled" "The Ingress has a default backend, and `--disable-catch-all` leaves it out.",
    ClassParameters = Warning "class_parameters" "The class's `parameters` are ignored.",
    InvalidHost = Error "invalid_host" "The host is not a DNS name or a one-label wildcard, and is skipped.",
    InvalidPath = Error "invalid_path" "The path or its pattern is invalid, and is dropped or closed.",
    MissingPathType = Warning "missing_path_type" "The path has no type, and is read as ImplementationSpecific.",
    ContestedPath = Warning "contested_path" "An older rule has the same host and path.",
    HostNotOwned = Error "host_not_owned" "Another namespace claimed the host first.",
    HostRuleIgnored = Warning "host_rule_ignored" "A certificate, default backend or other rule for a whole host has no effect on another namespace's host.",
    TooManyPatterns = Error "too_many_patterns" "The namespace is over its budget for regular expressions.",
    TooManyRoutes = Error "too_many_routes" "The namespace is over its limit of routes.",
    InvalidBackend = Error "invalid_backend" "The backend is a `resource`, or lacks its Service name or port.",
    MissingService = Warning "missing_service" "The Service does not exist.",
    MissingPort = Warning "missing_port" "The Service has no such TCP port.",
    ExternalNameRefused = Error "external_name_refused" "ExternalName Services from a cluster are not allowed.",
    ForbiddenDestination = Error "forbidden_destination" "The Service's EndpointSlice or ExternalName leads to another namespace's Pods or to a node, which get no request.",
    UnknownAnnotation = Warning "unknown_annotation" "The annotation's name is unknown under a prefix that we read, or its prefix is misspelt.",
    UnsupportedAnnotation = Warning "unsupported_annotation" "The annotation is not supported, and has no effect.",
    InvalidAnnotation = Warning "invalid_annotation" "The value is invalid or does not apply, and the default is used.",
    StaleAnnotation = Error "stale_annotation" "The value is invalid, and the last valid one is used.",
    RouteClosed = Error "route_closed" "A rule cannot be honoured, so what it covers returns 503.",
    UnusedCanary = Warning "unused_canary" "The canary has no primary, or an older canary has it.",
    SnippetNotice = Warning "snippet_notice" "A snippet, or one of its directives, has no effect or a surprising one.",
    IgnoredSetting = Warning "ignored_setting" "A ConfigMap's key is unknown, unsupported or invalid, and has no effect.",
    StaleConfigMap = Error "stale_config_map" "The ConfigMap is gone or has an invalid access setting, and the last good value is used.",
    UnusableConfigMap = Error "unusable_config_map" "The ConfigMap is missing or has an invalid access setting, so the proxy cannot become ready.",
    PortNotServed = Error "port_not_served" "An entry of `tcp-services` or `udp-services` is invalid, or two things ask for one port.",
    BindFailed = Error "bind_failed" "A replica cannot listen on a port of the table. It tries again every five seconds.",
    MissingSecret = Warning "missing_secret" "The Secret does not exist.",
    InvalidCertificate = Error "invalid_certificate" "The Secret cannot be read or holds no usable certificate.",
    StaleCertificate = Error "stale_certificate" "The certificate's replacement is unusable, and the last good one is served.",
    CertificateNames = Warning "certificate_names" "The certificate does not cover the host.",
    CertificateExpired = Warning "certificate_expired" "The certificate has expired or is not valid yet. It is served all the same.",
    ContestedCertificate = Warning "contested_certificate" "An older Ingress gives the host another certificate.",
    UnusableAuthorities = Error "unusable_authorities" "`ca.crt` has no current root, or `ca.crl` no current list, so every certificate is refused.",
    UnusableAuthority = Warning "unusable_authority" "The same holds for one of several authorities, whose certificates are refused.",
    GatewayRefused = Error "gateway_refused" "The GatewayClass, Gateway or ListenerSet is not accepted, and serves nothing.",
    GatewayServiceKept = Warning "gateway_service_kept" "The Gateway's namespace may not order a load balancer. Its Service stays, and follows only its ports.",
    ListenerRefused = Error "listener_refused" "The listener is invalid, unsupported or in conflict, and is not served.",
    RouteNotAttached = Error "route_not_attached" "None of a parent's listeners takes the route.",
    InvalidRule = Error "invalid_rule" "A match is invalid and is dropped, or a filter cannot be honoured and its rule answers with an error.",
    IgnoredField = Warning "ignored_field" "A field of a Gateway API resource is not supported, and has no effect.",
    InvalidReference = Error "invalid_reference" "The reference is to a kind that is not supported, or to an object that cannot be used.",
    ReferenceNotPermitted = Error "reference_not_permitted" "No ReferenceGrant allows the reference to another namespace.",
    PolicyRefused = Error "policy_refused" "The BackendTLSPolicy is invalid, or an older one has its target.",
    // The rest are `check`'s own.
    NothingToCheck = Warning "nothing_to_check" "There is no Ingress, Gateway or route, or none is managed.",
    UnclaimedIngress = Warning "unclaimed_ingress" "The Ingress names a class that does not exist, or names none when there is no default.",
    UnclaimedGateway = Warning "unclaimed_gateway" "The Gateway names a class that does not exist.",
    MissingParent = Warning "missing_parent" "The route or ListenerSet names no parent, or one that does not exist.",
    ContestedHost = Warning "contested_host" "An Ingress has the route's host on the shared socket, and gets all of its requests.",
    ShadowedPath = Warning "shadowed_path" "An earlier pattern or an identical match takes all that the rule matches, so it is never reached.",
    ShadowedProtection = Warning "shadowed_protection" "The path takes requests from another namespace's restricted route, without its access rules.",
    LiteralRegex = Warning "literal_regex" "The path looks like a regex or a glob, and is matched literally.",
    WidenedPath = Warning "widened_path" "Another rule puts the host in ingress-nginx's regex mode, so the path ignores case and matches longer paths.",
    MissingCapture = Warning "missing_capture" "A rewrite uses a capture, such as `$2`, that its pattern has no group for.",
    LiteralVariable = Warning "literal_variable" "A filter's new path has a capture or a variable of nginx's, such as `$1`, which is sent as it is.",
    NginxRegex = Warning "nginx_regex" "An HTTPRoute's regex looks written for nginx, where it need not match the whole path.",
    UnlistedProxies = Warning "unlisted_proxies" "No proxy is listed, so address rules, limits and `:PROXY` ports trust only private addresses about the client's.",
    NoEndpoints = Warning "no_endpoints" "The Service has no ready endpoint.",
    PortNotOffered = Warning "port_not_offered" "The Service has endpoints, but none of them has this port.",
    CertificateExpiring = Warning "certificate_expiring" "The certificate expires within 14 days, and is in the last quarter of its life.",
}

impl Code {
    /// Whether only `check` and the admin port look for it. The others are also logged and counted.
    pub fn is_found_on_request(self) -> bool {
        self >= Self::NothingToCheck
    }

    /// Whether this reports a value in use that a restart would forget.
    pub fn uses_last_good(self) -> bool {
        matches!(
            self,
            Self::BrokenFile | Self::StaleAnnotation | Self::StaleCertificate | Self::StaleConfigMap
        )
    }
}

impl Severity {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Warning => "warning",
            Self::Error => "error",
        }
    }
}

impl Diagnostic {
    pub fn severity(&self) -> Severity {
        self.code.severity()
    }

    /// The same for as long as the error is, even if an edit moves its object to another line.
    pub fn fingerprint(&self) -> u64 {
        let place = self.place.as_ref().filter(|_| self.object.is_none());
        foldhash::quality::FixedState::default().hash_one((
            self.code,
            &self.object,
            &self.field,
            place,
            &self.cause,
        ))
    }

    pub fn new(code: Code, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            code,
            object: None,
            field: None,
            place: None,
            cause: cause.into(),
            fix: fix.into(),
            lacks: None,
            depends_on: None,
            changes_traffic: false,
        }
    }

    pub fn about(self, object: ObjectRef) -> Self {
        Self { object: Some(object), ..self }
    }

    pub(crate) fn in_field(self, field: Field) -> Self {
        Self { field: Some(field), ..self }
    }

    pub(crate) fn lacking(self, object: Option<ObjectRef>) -> Self {
        Self { lacks: object.map(Box::new), ..self }
    }

    pub(crate) fn depending_on(self, dependency: Dependency) -> Self {
        Self { depends_on: Some(Box::new(dependency)), ..self }
    }

    pub(crate) fn at(self, place: Option<SourceLocation>) -> Self {
        Self { place, ..self }
    }
}

/// One line, with control characters escaped.
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.place.as_ref().map(ToString::to_string),
            self.object.as_ref().map(ToString::to_string),
            self.field.as_ref().map(ToString::to_string),
            Some(format!("{}. Fix: {} [{}]", self.cause, self.fix, self.code.name())),
        ];
        let line = parts.into_iter().flatten().collect::<Vec<_>>().join(": ");
        line.chars().try_for_each(|character| match character.is_control() {
            true => write!(f, "{}", character.escape_default()),
            false => f.write_char(character),
        })
    }
}

impl std::error::Error for Diagnostic {}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Annotation(key) => write!(f, "metadata.annotations[{key}]"),
            Self::Host { rule } => write!(f, "spec.rules[{rule}].host"),
            Self::Route(rule) => rule.fmt(f),
            Self::Tls(entry) => write!(f, "spec.tls[{entry}]"),
            Self::Item { list, position } => write!(f, "spec.{list}[{position}]"),
            Self::RuleItem { rule, list, position } => write!(f, "spec.rules[{rule}].{list}[{position}]"),
            Self::Other(path) => f.write_str(path),
        }
    }
}

/// A user's text in backticks, cut short so that a message stays readable.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(120) {
        Some((end, _)) => format!("`{}...`", &text[..end]),
        None => format!("`{text}`"),
    }
}
