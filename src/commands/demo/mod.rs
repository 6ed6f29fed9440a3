//! `demo`: the real compiler and proxy, over built-in manifests and echo backends on loopback.

mod echo;

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Parser};
use control::Source;
use proxy::Addresses;
use serde_json::json;

use super::serve::Server;
use crate::args::ServeFlags;
use crate::logging::Log;

const INGRESSES: &str = include_str!("ingresses.yaml");
const SERVICES: [&str; 5] = ["site", "api", "api-index", "tenants", "checkout"];

#[derive(Args)]
pub struct DemoFlags {
    /// Where to serve HTTP [default: 127.0.0.1:8080, or any free port]
    #[arg(long, value_name = "ADDR")]
    http_addr: Option<SocketAddr>,

    /// Where to serve HTTPS [default: 127.0.0.1:8443, or any free port]
    #[arg(long, value_name = "ADDR")]
    https_addr: Option<SocketAddr>,

    /// Where to serve the admin port [default: 127.0.0.1:10254, or any free port]
    #[arg(long, value_name = "ADDR")]
    admin_addr: Option<SocketAddr>,
}

pub async fn run(demo: DemoFlags, log: &Log) -> anyhow::Result<ExitCode> {
    let mut flags =
        ServeFlags::try_parse_from(["serve", "--workers=1", "--drain-delay=0s", "--drain-timeout=2s"])?;
    flags.sockets.http_addr = demo.http_addr.map_or_else(|| free_address(8080), Ok)?;
    flags.sockets.https_addr = demo.https_addr.map_or_else(|| free_address(8443), Ok)?;
    flags.sockets.admin_addr = demo.admin_addr.map_or_else(|| free_address(10254), Ok)?;

    let source = Source::Text { name: "demo.yaml".to_owned(), text: manifests().await? };
    let server = Server::start(&flags, source, log)?;
    let (proxy, admin) = (server.proxy.clone(), server.admin_address);
    tokio::spawn(async move {
        while proxy.version() == 0 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let _ = std::io::stdout().write_all(tour(proxy.addresses(), admin).as_bytes());
    });
    server.run().await
}

fn free_address(usual_port: u16) -> std::io::Result<SocketAddr> {
    let usual = SocketAddr::from((Ipv4Addr::LOCALHOST, usual_port));
    TcpListener::bind([usual, (Ipv4Addr::LOCALHOST, 0).into()].as_slice())?.local_addr()
}

async fn manifests() -> anyhow::Result<String> {
    let issued = rcgen::generate_simple_self_signed(["pay.test".to_owned()])?;
    let mut objects = vec![json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "pay"},
        "stringData": {"tls.crt": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem()},
    })];
    for name in SERVICES {
        let address = echo::start(name).await?;
        objects.push(json!({
            "apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"ports": [{"port": 80}]},
        }));
        objects.push(json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
            "ports": [{"port": address.port()}], "endpoints": [{"addresses": [address.ip()]}],
        }));
    }
    Ok(objects.iter().fold(INGRESSES.to_owned(), |text, object| format!("{text}---\n{object}\n")))
}

fn tour(Addresses { http, https, .. }: Addresses, admin: SocketAddr) -> String {
    format!(
        "
postern is serving three example Ingresses. Try these in another terminal, and press Ctrl-C here to stop.

# A wildcard host covers one label: the first reaches `tenants`, and the second is a 404.
curl -H 'Host: blue.apps.test' http://{http}/
curl -H 'Host: a.blue.apps.test' http://{http}/

# Exact beats Prefix, and a Prefix takes whole path elements: `api-index`, `api`, then `site`.
curl -H 'Host: shop.test' http://{http}/api
curl -H 'Host: shop.test' http://{http}/api/orders
curl -H 'Host: shop.test' http://{http}/apiary

# A header rule sets X-Env and removes X-Debug.
curl -H 'Host: shop.test' -H 'X-Debug: 1' http://{http}/

# Plain HTTP is redirected to HTTPS, with the path and query kept.
curl -i -H 'Host: pay.test' 'http://{http}/cart?id=7'

# TLS, with the certificate chosen by SNI. It is self-signed, hence -k.
curl -k --noproxy pay.test --connect-to pay.test:443:{https} 'https://pay.test/cart?id=7'

# Metrics, for Prometheus.
curl http://{admin}/metrics

Open http://{admin}/ in a browser to see the routes, and to ask why a URL goes where it does.

The access log follows.
"
    )
}
