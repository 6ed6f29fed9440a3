//! The memory of hosts as people configure them: each with its own RSA Secret and Service, three regex paths, a
//! rewrite, CORS and a snippet.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Command;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use rcgen::{KeyPair, PKCS_RSA_SHA256};
use testkit::{Certificate, Objects, Sockets, ingress, service};
use tokio::time::sleep;

use crate::Rig;
use crate::contender::{Contender, Program};
use crate::measure::SETTLING_TIME;
use crate::rows::Row;
use crate::table::{Settings, Table, Visit};

/// RSA keys are slow to make. Each Secret has its own certificate, and postern shares nothing between Secrets that differ.
const KEYS: usize = 8;
const CLIENTS: usize = 8;
const SNIPPET: &str = "if ($http_user_agent ~* \"(badbot|scraper)\") {\n  return 403;\n}\n\
    more_set_headers \"X-Frame-Options: DENY\";\n";

pub struct Sizes {
    pub idle_mib: f64,
    pub used_mib: f64,
    pub peak_mib: f64,
    pub scrape_mib: f64,
}

pub async fn measure(rig: &Rig, row: Row) -> Result<(Contender, Sizes)> {
    let has_auth = row == Row::ConfiguredAuth;
    let hosts = if has_auth { 5000 } else { 1000 };
    let (table, certificates) = table(rig, hosts, has_auth)?;
    let contender = Contender::start(rig, Program::Postern, table).await?;
    sleep(SETTLING_TIME).await;
    let (idle_mib, responses) = (contender.process.resident_mib(), rig.origin.responses());

    let visits = certificates.iter().enumerate().map(|(n, shown)| visit(contender.sockets, n, shown));
    stream::iter(visits).buffer_unordered(CLIENTS).try_collect::<()>().await?;
    let (responses, wanted) = (rig.origin.responses() - responses, hosts * if has_auth { 6 } else { 3 });
    ensure!(responses == wanted, "the backend made {responses} responses, not {wanted}");
    sleep(SETTLING_TIME).await;
    let used_mib = contender.process.resident_mib();

    contender.process.reset_peak();
    let scrape_mib = scrape(&contender, hosts)?;
    let peak_mib = contender.process.peak_mib();
    Ok((contender, Sizes { idle_mib, used_mib, peak_mib, scrape_mib }))
}

fn host(number: usize) -> String {
    format!("shop-{number}.example.test")
}

fn table(rig: &Rig, hosts: usize, has_auth: bool) -> Result<(Table, Vec<Certificate>)> {
    let keys = (0..KEYS).map(|_| KeyPair::generate_for(&PKCS_RSA_SHA256)).collect::<Result<Vec<_>, _>>()?;
    let (mut objects, mut certificates) = (Vec::new(), Vec::new());
    for n in 0..hosts {
        let (host, name) = (host(n), format!("shop-{n}"));
        let certificate = Certificate::self_signed(&Certificate::params([&*host]), &keys[n % KEYS]);
        // Two patterns are the same on every host, and one is its own.
        let paths = ["/api(/|$)(.*)", "/(v[0-9]+)/(.*)", &format!("/app-{n}(/|$)(.*)")];
        let mut site = ingress(&name)
            .host(&host, paths.map(|path| format!("ImplementationSpecific {path} -> {name}")))
            .tls(&name, [&*host])
            .annotate("nginx/use-regex", true)
            .annotate("nginx/rewrite-target", "/$2")
            .annotate("nginx/enable-cors", true)
            .annotate("nginx/cors-allow-origin", format!("https://www.{host}"))
            .annotate("nginx/configuration-snippet", SNIPPET);
        if has_auth {
            // The backend listens on all of the namespace's addresses.
            let url = format!("http://10.244.0.1:{}/auth", rig.origin.address.port());
            site = site.annotate("nginx/auth-url", url);
        }
        objects
            .extend((site, service(&name).endpoint(rig.origin.address), certificate.secret(&name)).objects());
        certificates.push(certificate);
    }
    Ok((
        Table { extra: None, settings: Settings::Site, objects, visits: vec![Visit::new(&host(0), "/api/")] },
        certificates,
    ))
}

/// Asks for each of a host's paths, and sees each of its settings at work.
async fn visit(sockets: Sockets, number: usize, certificate: &Certificate) -> Result<()> {
    let host = host(number);
    let origin = format!("https://www.{host}");
    let get = |path: &str| sockets.get(&format!("https://{host}{path}/head")).header("origin", &origin);
    let mut connection = get("").connect().await?;
    for path in ["/api", "/v2", &format!("/app-{number}")] {
        let response = connection.send(get(path).header("user-agent", "Mozilla/5.0")).await?;
        ensure!(response.shows(certificate), "{host} shows another certificate");
        ensure!(response.text().starts_with("GET /head "), "{host}{path} is not rewritten: {response:?}");
        ensure!(response.header("access-control-allow-origin") == Some(&origin), "{host}{path} has no CORS");
        ensure!(response.header("x-frame-options") == Some("DENY"), "{host}{path} has no snippet");
    }
    // On one host only, since each status adds series.
    if number == 0 {
        let status = connection.send(get("/api").header("user-agent", "BadBot")).await?.status;
        ensure!(status == 403, "the snippet's `if` gave {status}");
    }
    Ok(())
}

/// Scrapes with gzip offered, as Prometheus does, and then without. Returns the text's MiB.
fn scrape(contender: &Contender, hosts: usize) -> Result<f64> {
    let file = contender.folder.path().join("metrics");
    for encoding in ["--compressed", "--no-compressed"] {
        let output = Command::new("curl")
            .args(["--fail", "--silent", "--show-error", "--noproxy", "*", "--max-time", "120", encoding])
            .args([&format!("http://{}/metrics", contender.admin), "--output"])
            .arg(&file)
            .output()?;
        ensure!(output.status.success(), "the scrape failed: {output:?}");
        let lines = BufReader::new(File::open(&file)?).lines().map_while(Result::ok);
        let series = lines.filter(|line| line.starts_with("nginx_ingress_controller_requests{")).count();
        ensure!(series >= 3 * hosts, "the scrape counts requests on {series} of {} paths", 3 * hosts);
    }
    Ok(file.metadata()?.len() as f64 / f64::from(1 << 20))
}
