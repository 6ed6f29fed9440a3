//! A proxy under test: one process with one worker, on its own core.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testkit::{Process, Signal, Sockets, TempDir, config_map, documents, service, tempdir, until};

use crate::table::{Extra, Settings, Table};
use crate::{HOST, Rig, site};

/// As `scripts/tools` builds it.
pub const NGINX: &str = "nginx-optimised";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    Postern,
    /// Another build of postern.
    Second,
    Nginx,
    Haproxy,
    Traefik,
    /// Ends TLS and copies bytes, but parses nothing.
    Relay,
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::Postern => "postern",
            Self::Nginx => "nginx",
            Self::Haproxy => "HAProxy",
            Self::Traefik => "Traefik",
            Self::Second => "postern, second binary",
            Self::Relay => "TCP relay",
        }
    }

    pub fn is_postern(self) -> bool {
        matches!(self, Self::Postern | Self::Second)
    }
}

pub struct Contender {
    pub name: &'static str,
    pub program: Program,
    pub process: Process,
    pub sockets: Sockets,
    /// Only postern listens there.
    pub admin: SocketAddr,
    pub table: Table,
    pub folder: TempDir,
}

/// How a proxy is run.
pub struct Launch {
    /// The command that it runs under, in its own folder.
    pub under: String,
    /// The peers always have one.
    pub workers: usize,
}

impl Contender {
    pub async fn start(rig: &Rig, program: Program, table: Table) -> Result<Self> {
        // A build may not have two cores to train on.
        let under =
            if rig.flags.train { String::new() } else { format!("taskset -c {}", rig.flags.proxy_core) };
        Self::launch(rig, program, table, Launch { under, workers: 1 }).await
    }

    pub async fn launch(rig: &Rig, program: Program, table: Table, launch: Launch) -> Result<Self> {
        let Launch { under, workers } = launch;
        let (folder, (sockets, admin)) = (tempdir()?, free_sockets()?);
        let write = |name: &str, text: &str| fs::write(folder.path().join(name), text);
        let hosts: Vec<_> =
            if table.settings == Settings::Site { site::hosts().collect() } else { vec![HOST.into()] };
        let configure = |name: &str, template: &str| {
            let server = |host: &String| include_str!("peers/nginx-server.conf").replace("@HOST@", host);
            let text = template
                .replace("@SERVERS@", &hosts.iter().map(server).collect::<String>())
                // Over HTTP/3, this nginx leaves `$http_host` empty.
                .replace(
                    "@HOST_VARIABLE@",
                    if table.extra == Some(Extra::Http3) { "$host" } else { "$http_host" },
                )
                .replace("@HTTP@", &sockets.http.to_string())
                .replace("@HTTPS@", &sockets.https.to_string())
                .replace("@BACKEND@", &rig.origin.address.to_string());
            let marks =
                table.settings.marks().iter().chain((table.extra == Some(Extra::Http3)).then_some(&"#h3 "));
            write(name, &marks.fold(text, |text, mark| text.replace(mark, "")))
        };
        let certificate = &rig.certificate;
        write("tls.crt", &certificate.pem)?;
        write("tls.key", &certificate.key_pem)?;
        write("tls.pem", &format!("{}{}", certificate.pem, certificate.key_pem))?;

        match program {
            Program::Postern => uncache(&rig.flags.binary)?,
            Program::Second => rig.flags.second.iter().try_for_each(uncache)?,
            Program::Nginx | Program::Relay => uncache(NGINX)?,
            Program::Haproxy => uncache("haproxy")?,
            Program::Traefik => uncache("traefik")?,
        }
        let mut command = with_openssl_settings("env");
        let is_tcp = table.extra == Some(Extra::Tcp);
        if table.extra == Some(Extra::Tracing) {
            command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", rig.collector.address));
            command.envs([
                ("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"),
                ("OTEL_TRACES_SAMPLER_ARG", "0.01"),
            ]);
            // So that each round pays for sending its own spans.
            command.env("OTEL_BSP_SCHEDULE_DELAY", "500");
        }
        command.args(under.split_whitespace()).current_dir(&folder);
        match program {
            Program::Postern | Program::Second => {
                let binary = match program {
                    Program::Second => rig.flags.second.as_ref().context("--second names no binary")?,
                    _ => &rig.flags.binary,
                };
                let app = service("app").endpoint(rig.origin.address);
                let ports = config_map("ports", [(&*sockets.http.port().to_string(), "shop/app:80")]);
                write("site.yaml", &documents((&table.objects, app, certificate.secret("site"), ports)))?;
                let http = if is_tcp { SocketAddr::new(sockets.http.ip(), 0) } else { sockets.http };
                command
                    .arg(binary)
                    .args(["serve", "--manifests=site.yaml", "--drain-delay=0s"])
                    .args([
                        format!("--workers={workers}"),
                        format!("--http-addr={http}"),
                        format!("--https-addr={}", sockets.https),
                        format!("--admin-addr={admin}"),
                    ])
                    .args(table.settings.flags())
                    .args((table.extra == Some(Extra::Http3)).then_some("--http3"))
                    .args(is_tcp.then_some("--tcp-services-configmap=shop/ports"))
            }
            Program::Nginx | Program::Relay => {
                let template = match program == Program::Relay || is_tcp {
                    true => include_str!("peers/relay.conf"),
                    false => include_str!("peers/nginx.conf"),
                };
                configure("nginx.conf", template)?;
                command.args([NGINX, "-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path())
            }
            Program::Haproxy => {
                let template = if is_tcp {
                    include_str!("peers/haproxy-tcp.cfg")
                } else {
                    include_str!("peers/haproxy.cfg")
                };
                configure("haproxy.cfg", template)?;
                write("hosts.map", &hosts.iter().map(|host| format!("{host} app\n")).collect::<String>())?;
                command.args(["haproxy", "-db", "-f", "haproxy.cfg"])
            }
            Program::Traefik => {
                configure("traefik.yaml", include_str!("peers/traefik.yaml"))?;
                command.args(["traefik", "--configFile=traefik.yaml"])
            }
        };
        let log = File::options().create(true).append(true).open(folder.path().join("access.log"))?;
        let process = Process::spawn_with(&mut command, |command| _ = command.stdout(log));
        let mut contender = Self { name: program.name(), program, process, sockets, admin, table, folder };
        contender.ready().await;
        Ok(contender)
    }

    /// An instrumented postern writes its profile only when it exits by itself.
    pub async fn stop(mut self) -> Result<()> {
        self.process.signal(Signal::TERM);
        let status = self.process.exit().await;
        ensure!(status.success(), "{} ended with {status}:\n{}", self.name, self.process.stderr());
        Ok(())
    }

    async fn ready(&mut self) {
        // A site redirects plain HTTP.
        let scheme = if self.table.settings == Settings::Site { "https" } else { "http" };
        let request = self.table.visits[0].request(self.sockets, scheme);
        until(&format!("{} to serve", self.name), async || {
            assert_eq!(self.process.status(), None, "{} exited", self.name);
            request.clone().try_send().await.is_ok_and(|response| response.status == 200)
        })
        .await;
    }
}

/// Drops a program from the page cache, as it is after a boot. Linux maps far more of a file that was just written,
/// which would count against whichever proxy was built last.
fn uncache(program: impl AsRef<OsStr>) -> Result<()> {
    let script =
        r#"file=$(command -v "$0") && sync "$file" && dd if="$file" iflag=nocache count=0 status=none"#;
    let status = Command::new("sh").args(["-c", script]).arg(&program).status()?;
    ensure!(status.success(), "cannot drop {} from the page cache", program.as_ref().display());
    Ok(())
}

/// Debugging slows each of nginx's requests, even when it logs nothing.
pub fn check_nginx() -> Result<()> {
    let output = Command::new(NGINX).arg("-V").output().with_context(|| format!("cannot run {NGINX}"))?;
    let build = String::from_utf8_lossy(&output.stderr);
    ensure!(!build.contains("--with-debug"), "{NGINX} is built with --with-debug:\n{build}");
    ensure!(
        build.contains("http_v3_module"),
        "{NGINX} has no HTTP/3; delete it, and scripts/tools builds another"
    );
    ensure!(build.contains("-O2") || build.contains("-O3"), "{NGINX} is not built with -O2:\n{build}");
    Ok(())
}

pub fn with_openssl_settings(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("OPENSSL_CONF", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/load/peers/openssl.cnf"));
    command
}

fn free_sockets() -> Result<(Sockets, SocketAddr)> {
    let bind = || TcpListener::bind("127.0.0.1:0");
    let (http, https, admin) = (bind()?, bind()?, bind()?);
    Ok((Sockets { http: http.local_addr()?, https: https.local_addr()? }, admin.local_addr()?))
}
