//! A real Prometheus that scrapes every second. Its port is fixed, so it needs `in_own_network`.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Process, Request, until, write_atomically};

pub struct Prometheus {
    address: SocketAddr,
    _process: Process,
    pub folder: TempDir,
}

impl Prometheus {
    pub async fn start(targets: impl IntoIterator<Item = SocketAddr>, rule_files: &[&str]) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let (address, targets) = (SocketAddr::from((Ipv4Addr::LOCALHOST, 9090)), Vec::from_iter(targets));
        let config = json!({
            "global": {"scrape_interval": "1s"},
            "rule_files": rule_files,
            "scrape_configs": [{"job_name": "postern", "honor_labels": true, "static_configs": [{"targets": targets}]}],
        });
        write_atomically(folder.path().join("prometheus.yml"), config.to_string());
        let arguments = [
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            &format!("--web.listen-address={address}"),
        ];
        let _process = Process::spawn(Command::new("prometheus").args(arguments).current_dir(folder.path()));
        let ready = Request::new(address, "GET", &format!("http://{address}/-/ready"));
        until("Prometheus", async || {
            ready.clone().try_send().await.is_ok_and(|response| response.status == 200)
        })
        .await;
        Self { address, _process, folder }
    }

    /// The `data` of a call to its API.
    pub async fn get(&self, target: &str) -> Value {
        let response = Request::new(self.address, "GET", &format!("http://{}{target}", self.address)).await;
        assert_eq!(response.status, 200, "{target}: {}", response.text());
        response.json()["data"].take()
    }

    /// The series that an instant query finds.
    pub async fn query(&self, query: &str) -> Vec<Value> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let data = self.get(&format!("/api/v1/query?query={escaped}")).await;
        data["result"].as_array().cloned().unwrap_or_default()
    }
}
