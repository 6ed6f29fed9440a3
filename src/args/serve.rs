//! The flags of `serve`.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use clap::{Args, Parser, ValueEnum};
use compiler::NamespacedName;
use ipnet::IpNet;
use postern_core::request::{ForwardingConfig, PublicPorts};
use proxy::config::{Config, StoreUrl};
use proxy::telemetry::{AccessLogConfig, Field, LogFormat, NginxIdentity};

use super::admin::AdminFlags;
use super::limits::{LimitFlags, TimeoutFlags};
use super::nginx::Switch;
use super::publish::PublishFlags;
use super::source::SourceFlags;
use super::values::{Credential, address, duration, network};
use super::webhook::WebhookFlags;

const MAX_WORKERS_WITHOUT_QUOTA: NonZeroUsize = NonZeroUsize::new(4).expect("4 is not zero");

#[derive(Parser)]
pub struct ServeFlags {
    #[command(flatten)]
    pub source: SourceFlags,

    #[command(flatten)]
    pub sockets: SocketFlags,

    #[command(flatten)]
    pub edge: EdgeFlags,

    #[command(flatten)]
    pub admin: AdminFlags,

    #[command(flatten)]
    pub publish: PublishFlags,

    #[command(flatten)]
    pub webhook: WebhookFlags,

    #[command(flatten)]
    pub process: ProcessFlags,

    #[command(flatten)]
    pub replicas: ReplicaFlags,

    #[command(flatten)]
    limits: LimitFlags,

    #[command(flatten)]
    timeouts: TimeoutFlags,

    #[command(flatten)]
    access_log: AccessLogFlags,

    /// Also export ingress-nginx's metrics. POD_NAMESPACE and POD_NAME fill in their labels
    #[arg(
        long,
        env = "POSTERN_NGINX_METRICS",
        alias = "enable-metrics",
        help_heading = "Logs",
        value_name = "BOOL"
    )]
    #[arg(action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value = "false", default_missing_value = "true")]
    nginx_metrics: bool,

    /// With `false`, ingress-nginx's metrics have no `host` label
    #[arg(long, env = "POSTERN_METRICS_PER_HOST", help_heading = "Logs", switch = true)]
    metrics_per_host: bool,

    /// Follow every Service's zone hints, and not only those of a Service with `trafficDistribution`
    #[arg(
        long,
        env = "POSTERN_ENABLE_TOPOLOGY_AWARE_ROUTING",
        help_heading = "ingress-nginx",
        switch = false
    )]
    pub enable_topology_aware_routing: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Sockets")]
pub struct SocketFlags {
    /// Where to serve HTTP
    #[arg(long, env = "POSTERN_HTTP_ADDR", value_name = "ADDR", default_value = "[::]:8080", value_parser = address)]
    #[arg(alias = "http-port")]
    pub http_addr: SocketAddr,

    /// Where to serve HTTPS
    #[arg(long, env = "POSTERN_HTTPS_ADDR", value_name = "ADDR", default_value = "[::]:8443", value_parser = address)]
    #[arg(alias = "https-port")]
    pub https_addr: SocketAddr,

    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "POSTERN_ADMIN_ADDR", value_name = "ADDR", default_value = "[::]:10254", value_parser = address)]
    #[arg(alias = "healthz-port")]
    pub admin_addr: SocketAddr,

    /// One more plain socket, whose requests count as HTTPS. For a TCP balancer that ends TLS
    #[arg(long, env = "POSTERN_SECURE_HTTP_ADDR", value_name = "ADDR", value_parser = address)]
    secure_http_addr: Option<SocketAddr>,

    /// Also serve HTTP/3, on UDP at --https-addr, and offer it with Alt-Svc
    #[arg(long, env = "POSTERN_HTTP3", switch = false)]
    http3: bool,

    /// Expect a PROXY protocol header, version 1 or 2, from --trusted-proxies. Other peers are served without one
    #[arg(long, env = "POSTERN_PROXY_PROTOCOL", requires = "trusted_proxies")]
    proxy_protocol: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Sockets")]
pub struct EdgeFlags {
    /// The balancers that are trusted about the client's address, scheme and port [default: none]
    #[arg(long, env = "POSTERN_TRUSTED_PROXIES", value_name = "CIDR,...", value_delimiter = ',', value_parser = network)]
    trusted_proxies: Vec<IpNet>,

    #[command(flatten)]
    pub ports: PortFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Sockets")]
pub struct PortFlags {
    /// The HTTP port that clients use, for headers, redirects and Gateways' listeners
    #[arg(long, env = "POSTERN_PUBLIC_HTTP_PORT", value_name = "PORT", default_value = "80")]
    public_http_port: u16,

    /// The HTTPS port that clients use, for headers, redirects and Gateways' listeners
    #[arg(long, env = "POSTERN_PUBLIC_HTTPS_PORT", value_name = "PORT", default_value = "443")]
    public_https_port: u16,
}

#[derive(Args)]
#[command(next_help_heading = "Shared by replicas")]
pub struct ReplicaFlags {
    /// Valkey or Redis, for limits that are `shared`: `redis://[USER:PASSWORD@]HOST[:PORT][/DB]`, or `rediss://` for TLS
    #[arg(long, env = "POSTERN_RATE_LIMIT_STORE", value_name = "URL", hide_env_values = true, value_parser = Credential::<StoreUrl>::default())]
    pub rate_limit_store: Option<StoreUrl>,

    /// A Secret for the keys of TLS session tickets, so that a session resumes on any replica. postern fills and rotates it
    #[arg(long, env = "POSTERN_SESSION_TICKET_SECRET", value_name = "NS/NAME")]
    pub session_ticket_secret: Option<NamespacedName>,
}

#[derive(Args)]
#[command(next_help_heading = "Process")]
pub struct ProcessFlags {
    /// Threads that serve requests [default: the CPU quota, or at most 4 without one]
    #[arg(long, env = "POSTERN_WORKERS", value_name = "N")]
    workers: Option<NonZeroUsize>,

    /// After SIGTERM, how long to keep accepting while balancers notice that we are not ready. A cloud balancer needs about 30s
    #[arg(long, env = "POSTERN_DRAIN_DELAY", value_name = "TIME", default_value = "5s", value_parser = duration)]
    #[arg(alias = "shutdown-grace-period")]
    pub drain_delay: Duration,

    /// After that, how long open requests have to finish
    #[arg(long, env = "POSTERN_DRAIN_TIMEOUT", value_name = "TIME", default_value = "240s", value_parser = duration)]
    pub drain_timeout: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Logs")]
struct AccessLogFlags {
    /// The format of the access log, on stdout
    #[arg(long, env = "POSTERN_ACCESS_LOG", value_name = "FORMAT", default_value = "json")]
    access_log: AccessLogFormat,

    /// The fields of the JSON access log, in order [default: all]
    #[arg(long, env = "POSTERN_ACCESS_LOG_FIELDS", value_name = "FIELD,...", value_delimiter = ',')]
    access_log_fields: Vec<Field>,

    /// Log only statuses from 400 up, and responses that were cut short
    #[arg(long, env = "POSTERN_ACCESS_LOG_ERRORS_ONLY")]
    access_log_errors_only: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum AccessLogFormat {
    Json,
    /// ingress-nginx's line, or the ConfigMap's `log-format-upstream`
    Nginx,
    Off,
}

impl ServeFlags {
    /// `other_sockets` are the admin port and the webhook's, as they were bound.
    pub fn proxy_config(
        &self,
        other_sockets: Vec<SocketAddr>,
        descriptors: usize,
        allow_loopback: bool,
    ) -> Config {
        Config {
            http: self.sockets.http_addr,
            https: self.sockets.https_addr,
            secure_http: self.sockets.secure_http_addr,
            http3: self.sockets.http3,
            limit_store: self.replicas.rate_limit_store.clone(),
            other_sockets,
            workers: self.process.workers.unwrap_or_else(default_workers),
            edge: self.edge.edge(),
            proxy_protocol: self.sockets.proxy_protocol,
            allow_loopback,
            access_log: self.access_log.config(),
            nginx_metrics: self.nginx_metrics.then(|| self.nginx_identity()),
            give_back_memory: crate::memory::give_back,
            limits: self.limits.limits(descriptors),
            timeouts: self.timeouts.timeouts(),
        }
    }

    /// Each with its flag. Those for HTTP and HTTPS come first.
    pub fn addresses(&self) -> impl Iterator<Item = (&'static str, SocketAddr)> {
        let all = [
            ("--http-addr", Some(self.sockets.http_addr)),
            ("--https-addr", Some(self.sockets.https_addr)),
            ("--admin-addr", Some(self.sockets.admin_addr)),
            ("--secure-http-addr", self.sockets.secure_http_addr),
            ("--webhook-addr", self.webhook.address()),
        ];
        all.into_iter().filter_map(|(flag, address)| Some((flag, address?)))
    }

    fn nginx_identity(&self) -> NginxIdentity {
        let class = self.source.compile.options().controller_classes.into_iter().next();
        let publishing = self.publish.publishing();
        NginxIdentity {
            controller_class: class.unwrap_or_else(|| "k8s.io/ingress-nginx".to_owned()),
            namespace: std::env::var("POD_NAMESPACE")
                .ok()
                .or(publishing.election.namespace)
                .unwrap_or_default(),
            pod: std::env::var("POD_NAME").unwrap_or(publishing.election.pod_name),
            labels_hosts: self.metrics_per_host,
        }
    }
}

impl EdgeFlags {
    pub fn edge(&self) -> ForwardingConfig {
        ForwardingConfig { trusted_proxies: self.trusted_proxies.clone(), ports: self.ports.public() }
    }
}

impl PortFlags {
    fn public(&self) -> PublicPorts {
        PublicPorts { http: self.public_http_port, https: self.public_https_port }
    }

    /// For a command that reads a table and serves nothing.
    pub fn offline(&self, mut options: compiler::Options) -> compiler::Options {
        (options.gateways.public_ports, options.gateways.is_offline) = (self.public(), true);
        options
    }
}

impl AccessLogFlags {
    fn config(&self) -> Option<AccessLogConfig> {
        let fields = if self.access_log_fields.is_empty() { Field::ALL } else { &self.access_log_fields };
        let format = match self.access_log {
            AccessLogFormat::Json => LogFormat::Json(fields.to_vec()),
            AccessLogFormat::Nginx => LogFormat::Line,
            AccessLogFormat::Off => return None,
        };
        Some(AccessLogConfig { format, errors_only: self.access_log_errors_only })
    }
}

/// Without a quota, a pod sees all of its node's cores, and a worker for each would only cost memory.
fn default_workers() -> NonZeroUsize {
    let available = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    // The quota is a number when there is one, and `max` or -1 when there is not.
    let has_quota = ["/sys/fs/cgroup/cpu.max", "/sys/fs/cgroup/cpu/cpu.cfs_quota_us"]
        .iter()
        .any(|file| std::fs::read(file).is_ok_and(|quota| quota.first().is_some_and(u8::is_ascii_digit)));
    if has_quota { available } else { available.min(MAX_WORKERS_WITHOUT_QUOTA) }
}
