//! The routes in the cluster, and the API server's own speed.

use std::fs;
use std::ops::Range;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testkit::{
    Api, Backend, CONTROLLER, Cluster, Connection, Objects, Service, Value, ingress_class, service,
};
use tokio::task::JoinSet;

use crate::shape::Shape;

const WRITERS: usize = 16;
const LISTS: [&str; 4] = [
    "apis/networking.k8s.io/v1/ingresses",
    "apis/gateway.networking.k8s.io/v1/httproutes",
    "api/v1/services",
    "apis/discovery.k8s.io/v1/endpointslices",
];

pub struct Site {
    pub cluster: Cluster,
    /// Even Services lead to the first, and odd ones to the second.
    pub backends: [Backend; 2],
    shape: Shape,
    size: usize,
}

impl Site {
    pub async fn start() -> Self {
        let cluster = Cluster::start().await;
        cluster.install_gateway_api().await;
        // The Service only brings the namespace into being.
        cluster.apply((ingress_class("postern", CONTROLLER, true), service("unused"))).await;
        Self { cluster, backends: ["even", "odd"].map(Backend::start), shape: Shape::Hosts, size: 0 }
    }

    pub fn service(&self, number: usize, backend: usize) -> Service {
        service(&format!("app-{number}")).endpoint(self.backends[backend % 2].address)
    }

    pub fn objects(&self) -> Vec<Value> {
        (self.shape.parents(), self.services(0..self.size), self.routes(0..self.size)).objects()
    }

    /// Gives the existing routes this shape, and adds new ones up to `size`.
    pub async fn grow(&mut self, shape: Shape, size: usize) -> Result<()> {
        let mut kept = self.size;
        if shape.parents() != self.shape.parents() {
            self.write_all("DELETE", self.routes(0..std::mem::take(&mut kept))).await?;
            self.cluster.delete(self.shape.parents()).await;
            self.cluster.apply(shape.parents()).await;
        }
        self.shape = shape;
        self.write_all("PATCH", self.routes(0..kept)).await?;
        self.write_all("POST", (self.services(self.size..size), self.routes(kept..size)).objects()).await?;
        self.size = size;
        Ok(())
    }

    /// The better of two tries at fetching the large lists at once, with nothing decoded.
    pub fn list_time(&self) -> Result<Duration> {
        let token = fs::read_to_string(self.cluster.token_file("admin"))?;
        let mut curl = Command::new("curl");
        curl.args([
            "--fail",
            "--silent",
            "--insecure",
            "--noproxy",
            "*",
            "--parallel",
            "--oauth2-bearer",
            &token,
        ]);
        for list in LISTS {
            curl.args(["--output", "/dev/null", &format!("https://{}/{list}", self.cluster.api.address)]);
        }
        let mut fetch = || {
            let start = Instant::now();
            let status = curl.output()?.status;
            ensure!(status.success(), "curl could not list the objects: {status}");
            Ok(start.elapsed())
        };
        Ok(fetch()?.min(fetch()?))
    }

    fn services(&self, numbers: Range<usize>) -> Vec<Service> {
        numbers.map(|n| self.service(n, n)).collect()
    }

    fn routes(&self, numbers: Range<usize>) -> Vec<Value> {
        numbers.map(|n| self.shape.route(n, n)).collect()
    }

    async fn write_all(&self, method: &'static str, objects: Vec<Value>) -> Result<()> {
        let mut writers = JoinSet::new();
        for share in objects.chunks(objects.len().div_ceil(WRITERS).max(1)) {
            let (mut writer, share) = (Writer::connect(&self.cluster.api).await?, share.to_vec());
            writers.spawn(async move {
                for object in &share {
                    writer.write(method, object).await?;
                }
                Ok(())
            });
        }
        writers.join_all().await.into_iter().collect()
    }
}

/// One kept-alive connection to the API server.
pub struct Writer {
    api: Api,
    connection: Connection,
}

impl Writer {
    pub async fn connect(api: &Api) -> Result<Self> {
        Ok(Self { api: api.clone(), connection: api.request("GET", "/").connect().await? })
    }

    /// POST creates, PATCH replaces the fields that `object` has, and DELETE reads only its name.
    pub async fn write(&mut self, method: &str, object: &Value) -> Result<()> {
        let mut path = Api::path(object);
        if method == "POST" {
            path.truncate(path.rfind('/').unwrap_or_default());
        }
        let content_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = self.api.request(method, &path).header("content-type", content_type);
        let body = if method == "DELETE" { String::new() } else { object.to_string() };
        let response = self.connection.send(request.body(body)).await?;
        ensure!(response.status < 300, "{method} {path}: {}", response.text());
        Ok(())
    }
}
