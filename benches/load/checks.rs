//! Shows that each proxy does the same work, since leaving some out would be cheaper.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use testkit::{Metrics, Request, until};

use crate::contender::{Contender, Program};
use crate::origin::{PAGE_BYTES, PAGE_HEADERS};
use crate::table::{Extra, Settings};
use crate::{Rig, site};

const FORWARDED: [&str; 6] = [
    "x-forwarded-for",
    "x-forwarded-proto",
    "x-forwarded-host",
    "x-forwarded-port",
    "x-real-ip",
    "x-request-id",
];
const FORWARDED_BY_INGRESS_NGINX: [&str; 2] = ["x-forwarded-scheme", "x-scheme"];
/// ingress-nginx's line, for a page.
const SITE_LINE: &str = r#"^127\.0\.0\.1 - - \[[^\]]+\] "GET \S+ HTTP/[123]\.[01]" 200 \d+ "https://[^"]+" "Mozilla[^"]+" \d+ [\d.]+ \[shop-app-80\] \[\] 127\.0\.0\.1:\d+ \d+ [\d.]+ 200 \w{16,}$"#;

impl Contender {
    /// For the tables that the peers have too.
    pub async fn check_work(&self, rig: &Rig) -> Result<()> {
        let (name, visit) = (self.name, &self.table.visits[0]);
        let request = visit.to("/head").request(self.sockets, "https");
        let response = match self.table.extra {
            Some(Extra::Tcp) => return Ok(()),
            Some(Extra::Http3) => request.h3().await,
            _ => request.await,
        };
        ensure!(response.shows(&rig.certificate), "{name} shows another certificate");
        if self.program == Program::Relay {
            return Ok(());
        }
        let (head, is_site) = (response.text().to_lowercase(), self.table.settings == Settings::Site);
        let added = FORWARDED.into_iter().chain(FORWARDED_BY_INGRESS_NGINX.into_iter().filter(|_| is_site));
        // Traefik needs a plugin to make a request id.
        for header in added.filter(|header| (self.program, *header) != (Program::Traefik, "x-request-id")) {
            ensure!(head.contains(&format!("\n{header}: ")), "{name} does not send {header}:\n{head}");
        }
        for (header, value) in &visit.headers {
            let line = format!("\n{header}: {value}\r").to_lowercase();
            ensure!(head.contains(&line), "{name} does not pass {header} on:\n{head}");
        }
        if is_site { self.check_pages().await } else { Ok(()) }
    }

    /// Waits until the access log and the metrics account for each request, where the table has them on.
    pub async fn check_records(&self, requests: usize) -> Result<()> {
        let (name, settings) = (self.name, self.table.settings);
        if self.program == Program::Relay || !matches!(settings, Settings::JsonLog | Settings::Site) {
            return Ok(());
        }
        until(&format!("{name} to log {requests} requests"), async || {
            let output = Command::new("wc").args(["-l", "access.log"]).current_dir(&self.folder).output();
            let output = String::from_utf8(output.expect("wc runs").stdout).unwrap_or_default();
            output.split(' ').next().and_then(|lines| lines.parse().ok()) >= Some(requests)
        })
        .await;
        if settings != Settings::Site {
            return Ok(());
        }
        let log = BufReader::new(File::open(self.folder.path().join("access.log"))?);
        // The first requests can come before it is ready.
        let is_page = |line: &String| line.contains(site::PAGE) && line.contains("\" 200 ");
        let line = log.lines().map_while(Result::ok).find(is_page);
        let line = line.with_context(|| format!("{name} logged no page"))?;
        ensure!(Regex::new(SITE_LINE)?.is_match(&line), "{name} logs another line:\n{line}");
        if self.program.is_postern() {
            let text =
                Request::new(self.admin, "GET", &format!("http://{}/metrics", self.admin)).await.text();
            let metrics = Metrics { text };
            let counted = metrics.get("nginx_ingress_controller_requests").unwrap_or(0.0);
            ensure!(counted >= requests as f64, "{name}'s metrics have {counted} of {requests} requests");
            let [exported, dropped] =
                ["exported", "dropped"].map(|it| metrics.get(&format!("postern_spans_{it}_total")));
            let is_traced = exported > Some(0.0) && dropped == Some(0.0);
            ensure!(
                self.table.extra != Some(Extra::Tracing) || is_traced,
                "{exported:?} spans went out, and {dropped:?} were dropped"
            );
        }
        Ok(())
    }

    async fn check_pages(&self) -> Result<()> {
        let mut connection = self.table.visits[0].request(self.sockets, "https").connect().await?;
        for visit in &self.table.visits {
            let (name, host) = (self.name, &visit.host);
            let page = connection.send(visit.request(self.sockets, "https")).await?;
            ensure!((page.status, page.body.len()) == (200, PAGE_BYTES), "{name} has no page for {host}");
            let headers = PAGE_HEADERS.lines().filter_map(|line| Some(line.split_once(':')?.0));
            for header in headers.chain(["Strict-Transport-Security"]) {
                ensure!(page.header(header).is_some(), "{name}'s page for {host} lacks {header}");
            }
        }
        Ok(())
    }
}
