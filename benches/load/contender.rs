//! A proxy under test: one process with one worker, on its own core, shown to do the same work as the others.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::process::Command;

use anyhow::{Result, ensure};
use testkit::{Process, Sockets, TempDir, documents, service, tempdir, until};

use crate::rows::Table;
use crate::{HOST, Rig};

const FORWARDED: [&str; 6] = [
    "x-forwarded-for",
    "x-forwarded-proto",
    "x-forwarded-host",
    "x-forwarded-port",
    "x-real-ip",
    "x-request-id",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Postern,
    Nginx,
    Haproxy,
    Traefik,
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::Postern => "postern",
            Self::Nginx => "nginx",
            Self::Haproxy => "HAProxy",
            Self::Traefik => "Traefik",
        }
    }
}

pub struct Contender {
    pub name: &'static str,
    pub process: Process,
    pub sockets: Sockets,
    pub table: Table,
    pub folder: TempDir,
}

/// How a proxy is run.
pub struct Launch {
    /// The command that it runs under, in its own folder.
    pub under: String,
    /// The peers always have one.
    pub workers: usize,
    pub logs: bool,
}

impl Contender {
    /// Only postern reads `table`. The others have the route of [`Table::one_route`].
    pub async fn start(rig: &Rig, program: Program, table: Table, logs: bool) -> Result<Self> {
        let under = format!("taskset -c {}", rig.flags.proxy_core);
        Self::launch(rig, program, table, Launch { under, workers: 1, logs }).await
    }

    pub async fn launch(rig: &Rig, program: Program, table: Table, launch: Launch) -> Result<Self> {
        let Launch { under, workers, logs } = launch;
        let (folder, sockets) = (tempdir()?, free_sockets()?);
        let write = |name: &str, text: &str| fs::write(folder.path().join(name), text);
        let configure = |name: &str, template: &str| {
            let text = template
                .replace("@HTTP@", &sockets.http.to_string())
                .replace("@HTTPS@", &sockets.https.to_string())
                .replace("@BACKEND@", &rig.origin.address.to_string());
            write(name, &if logs { text.replace("#log ", "") } else { text })
        };
        let certificate = &rig.certificate;
        write("tls.crt", &certificate.pem)?;
        write("tls.key", &certificate.key_pem)?;
        write("tls.pem", &format!("{}{}", certificate.pem, certificate.key_pem))?;

        let mut command = with_openssl_settings("env");
        command.args(under.split_whitespace()).current_dir(&folder);
        match program {
            Program::Postern => {
                let app = service("app").endpoint(rig.origin.address);
                write("site.yaml", &documents((&table.ingresses, app, certificate.secret("site"))))?;
                command
                    .arg(&rig.flags.binary)
                    .args(["serve", "--manifests=site.yaml", "--admin-addr=127.0.0.1:0"])
                    .args([
                        format!("--workers={workers}"),
                        format!("--http-addr={}", sockets.http),
                        format!("--https-addr={}", sockets.https),
                    ])
                    .args(["--access-log", if logs { "json" } else { "off" }])
            }
            Program::Nginx => {
                configure("nginx.conf", include_str!("peers/nginx.conf"))?;
                command.args(["nginx", "-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder.path())
            }
            Program::Haproxy => {
                configure("haproxy.cfg", include_str!("peers/haproxy.cfg"))?;
                command.args(["haproxy", "-db", "-f", "haproxy.cfg"])
            }
            Program::Traefik => {
                configure("traefik.yaml", include_str!("peers/traefik.yaml"))?;
                command.args(["traefik", "--configFile=traefik.yaml"])
            }
        };
        let log = File::options().create(true).append(true).open(folder.path().join("access.log"))?;
        let process = Process::spawn_with(&mut command, |command| _ = command.stdout(log));
        let mut contender = Self { name: program.name(), process, sockets, table, folder };
        contender.ready().await;
        if contender.table.requests == Table::one_route().requests {
            contender.check_work(rig, program).await?;
        }
        Ok(contender)
    }

    /// Waits until the access log has a line for each request, since dropping lines would be cheaper.
    pub async fn logged(&self, requests: usize) {
        until(&format!("{} to log {requests} requests", self.name), async || {
            let output = Command::new("wc").args(["-l", "access.log"]).current_dir(&self.folder).output();
            let output = String::from_utf8(output.expect("wc runs").stdout).unwrap_or_default();
            output.split(' ').next().and_then(|lines| lines.parse().ok()) >= Some(requests)
        })
        .await;
    }

    async fn ready(&mut self) {
        let (host, path) = &self.table.requests[0];
        let request = self.sockets.get(&format!("http://{host}{path}"));
        until(&format!("{} to serve", self.name), async || {
            assert_eq!(self.process.status(), None, "{} exited", self.name);
            request.clone().try_send().await.is_ok_and(|response| response.status == 200)
        })
        .await;
    }

    async fn check_work(&self, rig: &Rig, program: Program) -> Result<()> {
        let response = self.sockets.get(&format!("https://{HOST}/head")).await;
        ensure!(response.shows(&rig.certificate), "{} shows another certificate", self.name);
        let head = response.text().to_lowercase();
        // Traefik needs a plugin to make a request id.
        for name in FORWARDED.iter().filter(|name| (program, **name) != (Program::Traefik, "x-request-id")) {
            ensure!(head.contains(&format!("\n{name}: ")), "{} does not send {name}:\n{head}", self.name);
        }
        Ok(())
    }
}

pub fn with_openssl_settings(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("OPENSSL_CONF", concat!(env!("CARGO_MANIFEST_DIR"), "/benches/load/peers/openssl.cnf"));
    command
}

fn free_sockets() -> Result<Sockets> {
    let any = SocketAddr::from(([127, 0, 0, 1], 0));
    let (http, https) = (TcpListener::bind(any)?, TcpListener::bind(any)?);
    Ok(Sockets { http: http.local_addr()?, https: https.local_addr()? })
}
