//! `bridge`: keeps HTTPRoutes for Ingresses until a signal. It has an admin port, and carries no traffic.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::output;
use anyhow::Context;
use clap::Args;
use compiler::{Dialect, NamespacedName, Options};
use control::bridge::{Bridge, BridgeMetrics, Config, Setup};
use http::StatusCode;
use http::request::Parts;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::admin::Scrapes;
use crate::admin::port::{self, Figures, text};
use crate::args::{ClusterFlags, ElectionFlags, Switch, address};
use crate::logging::Log;
use crate::memory;

const EXAMPLES: &str = "\
The configuration is ingress-gateway-bridge's:
  classes:
    public:                       # an IngressClass whose controller is managed
      tlsPolicy: External         # or Reject, the default, which refuses spec.tls
      parentRefs:
        - {namespace: infra, name: edge, sectionName: https}
      httpRedirectParentRefs:     # optional
        - {namespace: infra, name: edge, sectionName: http}
  controllerName: ingress-gateway-bridge.colah16.github.io/controller   # the default";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("election_id", |flag| flag.default_value("postern-bridge-leader")))]
pub struct BridgeFlags {
    /// The map from IngressClass to Gateway. It is read once
    #[arg(long, env = "POSTERN_CONFIG", value_name = "FILE")]
    config: PathBuf,

    /// Print the configuration as it was understood, and exit. It needs no cluster
    #[arg(long)]
    print_config: bool,

    /// Log the writes that are due, and make none
    #[arg(long, env = "POSTERN_DRY_RUN", switch = false)]
    dry_run: bool,

    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "POSTERN_ADMIN_ADDR", value_name = "ADDR", default_value = "[::]:10254", value_parser = address)]
    admin_addr: SocketAddr,

    #[command(flatten)]
    ingresses: IngressFlags,

    #[command(flatten)]
    writes: WriteFlags,

    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Ingresses")]
struct IngressFlags {
    /// Accept wildcard hosts. In a route, `*.example.com` also covers `a.b.example.com`
    #[arg(long, env = "POSTERN_ALLOW_WILDCARD_HOSTS")]
    allow_wildcard_hosts: bool,

    /// Withhold each host that has an access rule [default: unless all of its class's Gateways are postern's]
    #[arg(long, env = "POSTERN_WITHHOLD_PROTECTED", switch = true, default_value = None)]
    withhold_protected: Option<bool>,

    /// Write `ExternalAuth` filters for the Gateways that get no RoutePolicies. They must have that experimental filter
    #[arg(long, env = "POSTERN_EXTERNAL_AUTH_FILTER", switch = false)]
    external_auth_filter: bool,

    /// Let other namespaces use a host as its owner does: a name, `*.name` (any depth) or `*`. `HOST=NAMESPACE` lets only that one [default: none]
    #[arg(long, env = "POSTERN_SHARE_HOST", value_name = "HOST,...", value_delimiter = ',')]
    share_host: Vec<compiler::SharedHost>,

    /// Refuse other namespaces' paths on a host in the ingress-nginx dialect too, as the standard one always does
    #[arg(long, env = "POSTERN_HOST_OWNERSHIP")]
    host_ownership: bool,

    /// Read every Ingress by these rules, `standard` or `ingress-nginx` [default: by its class]
    #[arg(long, env = "POSTERN_DIALECT", value_name = "NAME")]
    dialect: Option<Dialect>,

    /// ingress-nginx's ConfigMap of settings
    #[arg(long, env = "POSTERN_CONFIGMAP", value_name = "NS/NAME")]
    configmap: Option<NamespacedName>,

    /// Do without that ConfigMap, even if the cluster holds one with access rules
    #[arg(long, env = "POSTERN_NO_CONFIGMAP", conflicts_with = "configmap")]
    no_configmap: bool,

    /// Interpret the safe subset of snippet annotations
    #[arg(long, env = "POSTERN_ALLOW_SNIPPETS", switch = false)]
    allow_snippets: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Status and Events")]
struct WriteFlags {
    /// Copy the Gateway's addresses to each Ingress's status
    #[arg(long, env = "POSTERN_UPDATE_STATUS", switch = true)]
    update_status: bool,

    /// Record each route's acceptance, and each error, as an Event on its Ingress
    #[arg(long, env = "POSTERN_RECORD_EVENTS", switch = true)]
    record_events: bool,

    #[command(flatten)]
    election: ElectionFlags,
}

pub async fn run(flags: BridgeFlags, log: &Log) -> anyhow::Result<ExitCode> {
    // First, because a process with ID 1 ignores the signals that it does not handle.
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let file = flags.config.display().to_string();
    let bytes = std::fs::read(&flags.config).with_context(|| format!("cannot read --config {file}"))?;
    let config = Config::parse(&file, bytes)?;
    if flags.print_config {
        output::write((serde_json::to_string_pretty(&config)? + "\n").as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    let socket = proxy::listen(flags.admin_addr)?;
    tracing::info!(admin = %socket.local_addr()?, "postern {} starting as a bridge", env!("CARGO_PKG_VERSION"));
    let (bridge, step_down_sender) = Bridge::new(flags.cluster.cluster(), flags.setup(config));
    let figures = Figures::new(bridge.metrics(), log.clone())?;
    spawn_admin(socket, bridge.metrics(), Scrapes::new(move |out| figures.write(out).map(drop)))?;
    tokio::spawn(memory::keep_giving_back());
    let leave = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        step_down_sender.submit().await;
    };
    tokio::select! {
        outcome = bridge.run() => outcome?,
        () = leave => {}
    }
    Ok(ExitCode::SUCCESS)
}

impl BridgeFlags {
    fn setup(&self, config: Config) -> Setup {
        let Self { ingresses, writes, .. } = self;
        Setup {
            config,
            options: Options {
                dialect: ingresses.dialect,
                host_ownership: ingresses.host_ownership,
                shared_hosts: ingresses.share_host.clone(),
                config_map: ingresses.configmap.clone(),
                no_config_map: ingresses.no_configmap,
                allow_snippets: ingresses.allow_snippets,
                ..Options::default()
            },
            wildcards: ingresses.allow_wildcard_hosts,
            withhold_protected: ingresses.withhold_protected,
            external_auth_filter: ingresses.external_auth_filter,
            update_status: writes.update_status,
            record_events: writes.record_events,
            is_dry_run: self.dry_run,
            election: writes.election.election(),
        }
    }
}

/// On a thread of its own, so that no probe waits for a large translation.
fn spawn_admin(
    socket: std::net::TcpListener,
    metrics: BridgeMetrics,
    scrapes: Scrapes,
) -> std::io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let socket = {
        let _context = runtime.enter();
        TcpListener::from_std(socket)?
    };
    let serving = port::serve(socket, move |request, _| {
        answer(request.into_parts().0, metrics.clone(), scrapes.clone())
    });
    std::thread::Builder::new().name("admin".to_owned()).spawn(move || runtime.block_on(serving)).map(drop)
}

async fn answer(
    Parts { uri, headers, .. }: Parts,
    metrics: BridgeMetrics,
    scrapes: Scrapes,
) -> port::Response {
    match uri.path() {
        "/healthz" => text(StatusCode::OK, "ok\n"),
        "/readyz" if metrics.is_ready() => text(StatusCode::OK, "ready\n"),
        "/readyz" => text(StatusCode::SERVICE_UNAVAILABLE, "waiting for a complete view of the cluster\n"),
        "/metrics" => scrapes.answer(&headers).await,
        _ => text(StatusCode::NOT_FOUND, "a bridge serves /healthz, /readyz and /metrics\n"),
    }
}
