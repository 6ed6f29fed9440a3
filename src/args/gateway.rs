//! The flags that say which Gateways are managed, and at which address each is served.

use clap::Args;
use compiler::{GatewayOptions, NamespacedName, Options};
use control::Source;

#[derive(Args)]
#[command(next_help_heading = "Gateways")]
pub struct GatewayFlags {
    /// The `spec.controllerName` of the GatewayClasses that are managed [default: postern.dev/gateway-controller]
    #[arg(long, env = "POSTERN_GATEWAY_CONTROLLER", value_name = "NAME", value_parser = controller)]
    gateway_controller: Option<String>,

    /// Our own Service. Each Gateway of --gateway-service-namespaces gets one like it, and so its own address [default: all share the Ingress address]
    #[arg(long, env = "POSTERN_GATEWAY_SERVICES", value_name = "NS/NAME")]
    gateway_services: Option<NamespacedName>,

    /// The namespaces whose Gateways get a Service, and so may order a load balancer. `*` is all [default: that of --gateway-services]
    #[arg(long, env = "POSTERN_GATEWAY_SERVICE_NAMESPACES", value_name = "NAME,...", value_delimiter = ',')]
    #[arg(value_parser = namespace_or_all)]
    gateway_service_namespaces: Vec<String>,

    /// A Gateway that shares the Ingress address, even with --gateway-services. Repeatable
    #[arg(long, env = "POSTERN_SHARED_GATEWAY", value_name = "NS/NAME", value_delimiter = ',')]
    shared_gateway: Vec<NamespacedName>,
}

impl GatewayFlags {
    pub fn options(&self) -> GatewayOptions {
        GatewayOptions {
            controller: self.gateway_controller.clone(),
            services: self.gateway_services.clone(),
            service_namespaces: self.gateway_service_namespaces.clone(),
            shared: self.shared_gateway.clone(),
            ..GatewayOptions::default()
        }
    }
}

/// Naming a Gateway says that each has an address of its own, which files cannot say themselves.
pub fn with_own_addresses(mut options: Options, source: &Source, named: Option<&NamespacedName>) -> Options {
    if named.is_some() && !matches!(source, Source::Cluster(_)) && options.gateways.services.is_none() {
        options.gateways.services = Some(NamespacedName::new("postern", "postern"));
        if options.gateways.service_namespaces.is_empty() {
            options.gateways.service_namespaces.push("*".to_owned());
        }
    }
    options
}

pub fn namespace_or_all(text: &str) -> Result<String, &'static str> {
    let is_valid = text == "*" || (compiler::is_dns_name(text) && !text.contains('.'));
    is_valid.then(|| text.to_owned()).ok_or("write namespaces' names, such as `shop,blog`, or `*` for all")
}

/// The API server would refuse any other in a status.
fn controller(text: &str) -> Result<String, &'static str> {
    let is_valid =
        text.split_once('/').is_some_and(|(domain, path)| compiler::is_dns_name(domain) && !path.is_empty());
    is_valid
        .then(|| text.to_owned())
        .ok_or("write a domain and a path, such as `example.com/gateway-controller`")
}
