//! ingress-nginx's flags, under their own names. A switch also takes Go's `--flag=true` and `--flag=false`.

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, Args};
use compiler::{Capabilities, NamespaceSelector, NamespacedName, Options};
use postern_core::spec::Name;

use crate::geoip;

#[derive(Args)]
#[command(next_help_heading = "ingress-nginx")]
pub struct NginxFlags {
    /// ingress-nginx's ConfigMap of settings
    #[arg(long, env = "POSTERN_CONFIGMAP", value_name = "NS/NAME")]
    configmap: Option<NamespacedName>,

    /// Do without that ConfigMap, even if the source holds one with access rules
    #[arg(long, env = "POSTERN_NO_CONFIGMAP", conflicts_with = "configmap")]
    no_configmap: bool,

    /// Interpret the safe subset of snippet annotations
    #[arg(long, env = "POSTERN_ALLOW_SNIPPETS", switch = false)]
    allow_snippets: bool,

    /// Also serve the Ingresses that name no class
    #[arg(long, env = "POSTERN_WATCH_INGRESS_WITHOUT_CLASS", switch = false)]
    watch_ingress_without_class: bool,

    /// An IngressClass is also managed if its name is an --ingress-class
    #[arg(long, env = "POSTERN_INGRESS_CLASS_BY_NAME", switch = false)]
    ingress_class_by_name: bool,

    /// The Service for custom errors, and in that dialect for what no rule matches [default: a plain 404]
    #[arg(long, env = "POSTERN_DEFAULT_BACKEND_SERVICE", value_name = "NS/NAME")]
    default_backend_service: Option<NamespacedName>,

    /// Honour the `ssl-passthrough` annotation
    #[arg(long, env = "POSTERN_ENABLE_SSL_PASSTHROUGH", switch = false)]
    enable_ssl_passthrough: bool,

    /// A ConfigMap of ports, each with the Service that gets its connections
    #[arg(long, env = "POSTERN_TCP_SERVICES_CONFIGMAP", value_name = "NS/NAME")]
    tcp_services_configmap: Option<NamespacedName>,

    /// The same for UDP ports
    #[arg(long, env = "POSTERN_UDP_SERVICES_CONFIGMAP", value_name = "NS/NAME")]
    udp_services_configmap: Option<NamespacedName>,

    /// With `false`, apply the rewrite targets that ingress-nginx ignores when it validates annotations
    #[arg(long, env = "POSTERN_ENABLE_ANNOTATION_VALIDATION", switch = true)]
    enable_annotation_validation: bool,

    /// Read ingress-nginx's annotations under this prefix [default: nginx.ingress.kubernetes.io]
    #[arg(long, env = "POSTERN_ANNOTATIONS_PREFIX", value_name = "DOMAIN", value_parser = prefix)]
    annotations_prefix: Option<Name>,

    /// Serve only the Ingresses of the namespaces with these labels, as in `team=shop,!legacy` [default: all]
    #[arg(long, env = "POSTERN_WATCH_NAMESPACE_SELECTOR", value_name = "SELECTOR")]
    watch_namespace_selector: Option<NamespaceSelector>,

    /// Leave out each Ingress that has a `defaultBackend`
    #[arg(long, env = "POSTERN_DISABLE_CATCH_ALL", switch = false)]
    disable_catch_all: bool,

    /// Prefer the endpoints that Kubernetes hints for this zone
    #[arg(long, env = "POSTERN_ZONE", value_name = "NAME")]
    zone: Option<String>,

    /// The folder of MaxMind's databases, for `use-geoip2`. `serve` follows changes to those that are there at its start
    #[arg(long, env = "POSTERN_GEOIP_DIR", value_name = "PATH", default_value = geoip::USUAL_FOLDER)]
    #[arg(value_parser = geoip::Folder::read)]
    pub geoip_dir: geoip::Folder,
}

/// Lets `#[arg(switch = DEFAULT)]` declare a flag that may be given `=true` or `=false`.
pub trait Switch {
    fn switch(self, default: bool) -> Self;
}

impl Switch for Arg {
    fn switch(self, default: bool) -> Self {
        self.action(ArgAction::Set)
            .value_parser(BoolishValueParser::new())
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .required(false)
            .default_value(if default { "true" } else { "false" })
            .default_missing_value("true")
            .hide_possible_values(true)
    }
}

impl NginxFlags {
    /// Every other option has its default.
    pub fn options(&self) -> Options {
        Options {
            class_by_name: self.ingress_class_by_name,
            serve_without_class: self.watch_ingress_without_class,
            config_map: self.configmap.clone(),
            no_config_map: self.no_configmap,
            tcp_services: self.tcp_services_configmap.clone(),
            udp_services: self.udp_services_configmap.clone(),
            default_backend: self.default_backend_service.clone(),
            ssl_passthrough: self.enable_ssl_passthrough,
            allow_snippets: self.allow_snippets,
            validate_annotations: self.enable_annotation_validation,
            annotations_prefix: self.annotations_prefix.clone(),
            namespace_selector: self.watch_namespace_selector.clone(),
            disable_catch_all: self.disable_catch_all,
            zone: self.zone.as_deref().map(Name::from),
            follows_all_hints: self.zone.is_some(),
            capabilities: Capabilities {
                lacks_limit_store: false,
                geoip: self.geoip_dir.databases(),
                #[cfg(feature = "waf")]
                firewall: Some(&*crate::firewall::ENGINE),
                #[cfg(not(feature = "waf"))]
                firewall: None,
            },
            ..Options::default()
        }
    }
}

fn prefix(text: &str) -> Result<Name, &'static str> {
    let domain = text.trim_end_matches('/');
    compiler::is_dns_name(domain)
        .then(|| format!("{domain}/").into())
        .ok_or("write a domain, such as `ingress.kubernetes.io`")
}
