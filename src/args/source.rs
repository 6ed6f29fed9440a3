//! The flags that say where objects come from and how to read them. Every command shares them.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use compiler::{Dialect, NamespacedName, Options, SharedHost};
use control::{ClusterSource, Source};

use super::gateway::{GatewayFlags, namespace_or_all};
use super::nginx::{NginxFlags, Switch};
use super::values;

#[derive(Args)]
#[command(next_help_heading = "Source")]
pub struct SourceFlags {
    /// Read a file, a folder or `-` instead of a cluster. Repeatable
    #[arg(long, env = "POSTERN_MANIFESTS", value_name = "PATH")]
    pub manifests: Vec<PathBuf>,

    #[command(flatten)]
    pub cluster: ClusterFlags,

    #[command(flatten)]
    pub compile: CompileFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Source")]
pub struct ClusterFlags {
    /// The kubeconfig file [default: as in kubectl, or the pod's own credentials]
    #[arg(long, env = "POSTERN_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, env = "POSTERN_CONTEXT", value_name = "NAME")]
    context: Option<String>,

    /// Watch one namespace [default: all]
    #[arg(long, env = "POSTERN_WATCH_NAMESPACE", value_name = "NAME")]
    watch_namespace: Option<String>,

    /// The deadline for one call to the API server
    #[arg(long, env = "POSTERN_API_TIMEOUT", value_name = "TIME", default_value = "30s", value_parser = values::timeout)]
    api_timeout: Duration,

    /// How long one watch lasts. One that stays silent for longer is replaced
    #[arg(long, env = "POSTERN_WATCH_TIMEOUT", value_name = "TIME", default_value = "60s", value_parser = values::timeout)]
    watch_timeout: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Ingresses")]
pub struct CompileFlags {
    /// Read every Ingress by these rules, `standard` or `ingress-nginx` [default: by its class]
    #[arg(long, env = "POSTERN_DIALECT", value_name = "NAME")]
    dialect: Option<Dialect>,

    /// A value of the `kubernetes.io/ingress.class` annotation that is managed. Repeatable [default: postern, or nginx in that dialect]
    #[arg(long, env = "POSTERN_INGRESS_CLASS", value_name = "NAME", value_delimiter = ',')]
    ingress_class: Vec<String>,

    /// An IngressClass's `spec.controller` that is managed. Repeatable [default: postern.dev/ingress-controller, or k8s.io/ingress-nginx in that dialect]
    #[arg(long, env = "POSTERN_CONTROLLER_CLASS", value_name = "NAME", value_delimiter = ',')]
    controller_class: Vec<String>,

    /// The TLS Secret for names that have none [default: a self-signed certificate]
    #[arg(
        long,
        env = "POSTERN_DEFAULT_CERTIFICATE",
        value_name = "NS/NAME",
        alias = "default-ssl-certificate"
    )]
    default_certificate: Option<NamespacedName>,

    /// Serve a cluster's ExternalName Services, which let any tenant point a route at any outside name. The ingress-nginx dialect always does
    #[arg(long, env = "POSTERN_ALLOW_EXTERNAL_NAME")]
    allow_external_name: bool,

    /// Refuse every ExternalName Service, in both dialects
    #[arg(long, env = "POSTERN_DISABLE_SVC_EXTERNAL_NAME", switch = false)]
    disable_svc_external_name: bool,

    /// The namespaces whose EndpointSlices and ExternalNames may lead to other namespaces' Pods and to nodes. `*` is all [default: none]
    #[arg(
        long,
        env = "POSTERN_ALLOW_CROSS_NAMESPACE_ENDPOINTS",
        value_name = "NAME,...",
        value_delimiter = ','
    )]
    #[arg(value_parser = namespace_or_all)]
    allow_cross_namespace_endpoints: Vec<String>,

    /// The only hosts that an Ingress's auth-url and mirror-target may name. `*.name` covers any depth [default: any]
    #[arg(long, env = "POSTERN_ALLOW_URL_HOSTS", value_name = "HOST,...", value_delimiter = ',')]
    allow_url_hosts: Vec<String>,

    /// Let other namespaces use a host as its owner does: a name, `*.name` (any depth) or `*`. `HOST=NAMESPACE` lets only that one [default: none]
    #[arg(long, env = "POSTERN_SHARE_HOST", value_name = "HOST,...", value_delimiter = ',')]
    share_host: Vec<SharedHost>,

    /// Refuse other namespaces' paths on a host in the ingress-nginx dialect too, as the standard one always does
    #[arg(long, env = "POSTERN_HOST_OWNERSHIP")]
    host_ownership: bool,

    /// Keep the case of HTTP/1 header names, instead of lower case
    #[arg(long, env = "POSTERN_PRESERVE_HEADER_CASE")]
    preserve_header_case: bool,

    /// The most routes that one namespace may have
    #[arg(long, env = "POSTERN_MAX_ROUTES_PER_NAMESPACE", value_name = "N")]
    #[arg(default_value_t = Options::DEFAULT_MAX_ROUTES_PER_NAMESPACE)]
    max_routes_per_namespace: usize,

    /// The most regular expressions that one namespace may have. A large one counts as several
    #[arg(long, env = "POSTERN_MAX_PATTERNS_PER_NAMESPACE", value_name = "N")]
    #[arg(default_value_t = Options::DEFAULT_MAX_PATTERNS_PER_NAMESPACE)]
    max_patterns_per_namespace: usize,

    #[command(flatten)]
    pub nginx: NginxFlags,

    #[command(flatten)]
    gateways: GatewayFlags,
}

impl SourceFlags {
    pub fn source(&self) -> Source {
        if self.manifests.is_empty() { self.cluster.source() } else { Source::Files(self.manifests.clone()) }
    }
}

impl ClusterFlags {
    pub fn source(&self) -> Source {
        Source::Cluster(self.cluster())
    }

    pub fn cluster(&self) -> ClusterSource {
        ClusterSource {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            watch_namespace: self.watch_namespace.clone().filter(|name| !name.is_empty()),
            api_timeout: self.api_timeout,
            watch_timeout: self.watch_timeout,
            ..ClusterSource::default()
        }
    }
}

impl CompileFlags {
    pub fn options(&self) -> Options {
        Options {
            dialect: self.dialect,
            ingress_classes: self.ingress_class.clone(),
            controller_classes: self.controller_class.clone(),
            default_certificate: self.default_certificate.clone(),
            allow_external_name: self.allow_external_name,
            host_ownership: self.host_ownership,
            shared_hosts: self.share_host.clone(),
            disable_external_name: self.disable_svc_external_name,
            cross_namespace_endpoints: self.allow_cross_namespace_endpoints.clone(),
            url_hosts: self.allow_url_hosts.clone(),
            preserve_header_case: self.preserve_header_case,
            max_routes_per_namespace: self.max_routes_per_namespace,
            max_patterns_per_namespace: self.max_patterns_per_namespace,
            gateways: self.gateways.options(),
            ..self.nginx.options()
        }
    }
}
