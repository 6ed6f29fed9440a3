//! `serve`: wires the control half to the proxy, and runs both until a signal.
//!
//! The main thread has the admin server and the signals, one thread the control half, and each worker its own.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use compiler::Options;
use compiler::store::UnboundPorts;
use control::{Controller, Source, StepDownSender};
use postern_core::request::PublicPorts;
use postern_core::spec::{BackendId, Destination, Spec};
use proxy::Proxy;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use crate::admin::{Admin, webhook};
use crate::args::ServeFlags;
use crate::logging::Log;
use crate::memory;

pub async fn run(flags: ServeFlags, log: &Log) -> anyhow::Result<ExitCode> {
    Server::start(&flags, flags.source.source(), log)?.run().await
}

pub struct Server {
    pub proxy: Proxy,
    pub admin_address: SocketAddr,
    admin: Arc<Admin>,
    /// Closes without a value if the control thread panics.
    control_ended: oneshot::Receiver<anyhow::Error>,
    step_down_sender: StepDownSender,
    terminate: Signal,
    interrupt: Signal,
    drain_delay: Duration,
    drain_timeout: Duration,
}

impl Server {
    pub fn start(flags: &ServeFlags, source: Source, log: &Log) -> anyhow::Result<Self> {
        // First, because a process with ID 1 ignores the signals that it does not handle.
        let (terminate, interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut options = flags.source.compile.options();
        check_gateway_services(&source, &options)?;
        let admin_socket = tokio::net::TcpListener::from_std(proxy::listen(flags.sockets.admin_addr)?)?;
        let admin_address = admin_socket.local_addr()?;
        let from_files = !matches!(source, Source::Cluster(_));
        let webhook_socket =
            flags.webhook.address().filter(|_| !from_files).map(proxy::listen).transpose()?;
        let webhook_address = webhook_socket.as_ref().map(std::net::TcpListener::local_addr).transpose()?;
        let other_sockets = Vec::from_iter([admin_address].into_iter().chain(webhook_address));
        let config = flags.proxy_config(other_sockets.clone(), raise_descriptor_limit(), from_files);
        tracing::info!(
            workers = config.workers,
            max_connections = config.limits.connections,
            "postern {} starting",
            env!("CARGO_PKG_VERSION")
        );
        let proxy = Proxy::start(config)?;
        let bound = proxy.addresses();
        let secure_http = bound.secure_http.map(tracing::field::display);
        let webhook = webhook_address.map(tracing::field::display);
        tracing::info!(http = %bound.http, https = %bound.https, admin = %admin_address, secure_http, webhook, "listening");

        options.gateways.public_ports = proxy.edge().ports;
        options.gateways.listening = Some(PublicPorts { http: bound.http.port(), https: bound.https.port() });
        options.gateways.reserved =
            bound.secure_http.iter().chain(&other_sockets).map(SocketAddr::port).collect();
        options.follows_all_hints |= flags.enable_topology_aware_routing;
        options.tracing = crate::args::tracing::from_environment();
        options.ticket_secret.clone_from(&flags.replicas.session_ticket_secret);
        options.capabilities.lacks_limit_store = flags.replicas.rate_limit_store.is_none();
        let mut controller = Controller::new(source, options);
        let step_down_sender = controller.publish(flags.publish.publishing());
        controller.follow_topology(flags.publish.publishing().election);
        let webhook = flags.webhook.options(flags.publish.publishing().election.lease_duration);
        if let Some((socket, options)) = webhook_socket.zip(webhook) {
            webhook::spawn(socket, options, flags.source.cluster.cluster(), &controller)?;
        }
        flags.source.compile.nginx.geoip_dir.clone().follow()?;
        let admin = Arc::new(Admin::new(proxy.clone(), &controller, log.clone(), flags.admin.access())?);
        tokio::spawn(memory::keep_giving_back());
        tokio::spawn(admin.clone().serve(admin_socket));
        Ok(Self {
            control_ended: spawn_control(controller, Tables { proxy: proxy.clone(), log: log.clone() })?,
            drain_delay: flags.process.drain_delay,
            drain_timeout: flags.process.drain_timeout,
            proxy,
            admin,
            admin_address,
            step_down_sender,
            terminate,
            interrupt,
        })
    }

    pub async fn run(mut self) -> anyhow::Result<ExitCode> {
        let delay = tokio::select! {
            _ = self.terminate.recv() => self.drain_delay,
            // Someone at a terminal has no balancer to wait for.
            _ = self.interrupt.recv() => Duration::ZERO,
            error = &mut self.control_ended => return Err(error.context("the control thread died")?),
            () = self.proxy.failed() => return Err(anyhow!("a worker thread died")),
        };
        self.admin.leave();
        tracing::info!(?delay, timeout = ?self.drain_timeout, "draining");
        let drain = async {
            // Tables still arrive meanwhile: in a rollout, backends are moving too.
            tokio::time::sleep(delay).await;
            self.proxy.drain(self.drain_timeout).await
        };
        tokio::select! {
            (left, ()) = async { tokio::join!(drain, self.step_down_sender.submit()) } => match left {
                0 => tracing::info!("drained"),
                left => tracing::warn!("closing {left} connections that outlasted --drain-timeout"),
            },
            _ = self.interrupt.recv() => tracing::warn!("interrupted while draining"),
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Every replica reads each Gateway's ports from its Service, so they must be able to see it.
fn check_gateway_services(source: &Source, options: &Options) -> anyhow::Result<()> {
    if let (Source::Cluster(cluster), Some(service)) = (source, &options.gateways.services)
        && cluster.watch_namespace.as_deref().is_some_and(|watched| *watched != *service.namespace)
    {
        anyhow::bail!(
            "--gateway-services {service} is outside --watch-namespace. Fix: run in the namespace that is watched, \
             or drop the flag so that Gateways share the Ingress address"
        );
    }
    Ok(())
}

struct Tables {
    proxy: Proxy,
    log: Log,
}

impl control::Sink for Tables {
    fn apply(&self, spec: &Spec, changed: &[BackendId]) {
        self.log.set_level(spec.settings.process.log_level.and_then(|name| name.parse().ok()));
        let version = self.proxy.apply(spec, changed);
        let hosts: usize = spec.listeners().map(|listener| listener.hosts().len()).sum();
        let backends = spec.backends.len();
        tracing::info!(version, hosts, backends, "table applied");
    }

    fn set_destination(&self, id: &BackendId, destination: Destination) {
        self.proxy.set_destination(id, &destination);
        tracing::debug!(backend = %id, ?destination, "endpoints changed");
    }

    fn review_external_names(&self, reviewer: control::Reviewer) {
        proxy::review_external_names(reviewer);
    }

    async fn unbound_ports(&self, known: UnboundPorts) -> UnboundPorts {
        self.proxy.unbound_ports(&known).await
    }
}

fn spawn_control(
    controller: Controller,
    tables: Tables,
) -> std::io::Result<oneshot::Receiver<anyhow::Error>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.spawn(memory::keep_giving_back());
    let (report, ended) = oneshot::channel();
    std::thread::Builder::new().name("control".to_owned()).spawn(move || {
        let Err(error) = runtime.block_on(controller.run(tables));
        let _ = report.send(error.into());
    })?;
    Ok(ended)
}

/// Gives the limit in force afterwards. Container runtimes often start with a soft limit of 1,024.
fn raise_descriptor_limit() -> usize {
    let hard = getrlimit(Resource::Nofile).maximum;
    // Some systems report no hard limit, and then refuse more than these.
    let wishes = [hard, Some(1 << 20), Some(10_240)];
    if !wishes
        .iter()
        .any(|soft| setrlimit(Resource::Nofile, Rlimit { current: *soft, maximum: hard }).is_ok())
    {
        tracing::warn!("cannot raise the limit on open files");
    }
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}
