//! The real `postern serve`, on ports of its own choosing.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::Value;

use crate::{
    Backend, CONTROLLER, Certificate, Metrics, Objects, Process, Request, Response, Sockets, Source,
    eventually, ingress, ingress_class, pod_address, service, until,
};

const DEFAULTS: [(&str, &str); 3] =
    [("--http-addr", "127.0.0.1:0"), ("--https-addr", "127.0.0.1:0"), ("--admin-addr", "127.0.0.1:0")];

/// How to start a proxy.
#[derive(Clone)]
#[must_use]
pub struct Postern {
    binary: PathBuf,
    source: Source,
    flags: Vec<String>,
    descriptors: Option<usize>,
}

impl Postern {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self { binary: binary.into(), source: Source::files(), flags: Vec::new(), descriptors: None }
    }

    /// Flags for `serve`, split at white space.
    pub fn flags(mut self, flags: &str) -> Self {
        self.flags.extend(flags.split_whitespace().map(str::to_owned));
        self
    }

    /// Its limit on open files, both soft and hard.
    pub fn descriptors(mut self, limit: usize) -> Self {
        self.descriptors = Some(limit);
        self
    }

    pub fn source(mut self, source: Source) -> Self {
        self.source = source;
        self
    }

    /// Starts with these objects, completed as [`Proxy::apply`] describes, and waits until it is ready.
    pub async fn serve(self, objects: impl Objects) -> Proxy {
        self.serve_with(objects, |_| {}).await
    }

    /// `adjust` can set variables or redirect stdout.
    pub async fn serve_with(self, objects: impl Objects, adjust: impl FnOnce(&mut Command)) -> Proxy {
        let mut backends = BTreeMap::new();
        self.publish(objects, &mut backends).await;
        let mut proxy = self.start_with(adjust).await;
        proxy.backends = backends;
        proxy.ready().await;
        proxy
    }

    /// Starts on whatever the source holds, or on the source in the flags, and waits only for the sockets.
    pub async fn start(self) -> Proxy {
        self.start_with(|_| {}).await
    }

    pub async fn start_with(self, adjust: impl FnOnce(&mut Command)) -> Proxy {
        let mut command = Command::new(&self.binary);
        if let Some(limit) = self.descriptors {
            command = Command::new("sh");
            command.arg("-c").arg(format!(r#"ulimit -n {limit} && exec "$0" "$@""#)).arg(&self.binary);
        }
        command.arg("serve").args(&self.flags);
        for (flag, value) in DEFAULTS.into_iter().filter(|(flag, _)| self.flag(flag).is_none()) {
            command.args([flag, value]);
        }
        if self.flag("--manifests").or(self.flag("--kubeconfig")).is_none() {
            let (flag, path) = self.source.flag();
            command.arg(flag).arg(path);
        }
        self.adopt(Process::spawn_with(&mut command, adjust)).await
    }

    /// Takes over a proxy that the test started in its own way.
    pub async fn adopt(self, mut process: Process) -> Proxy {
        let line = eventually("postern to listen", async || {
            assert_eq!(process.status(), None, "postern exited");
            process.stderr().lines().find(|line| line.contains("listening http=")).map(str::to_owned)
        })
        .await;
        let address = |key| {
            let value = line.split_whitespace().find_map(|word| word.strip_prefix(key));
            value.and_then(|value| value.parse().ok()).unwrap_or_else(|| panic!("no {key} in {line:?}"))
        };
        let (sockets, admin) =
            (Sockets { http: address("http="), https: address("https=") }, address("admin="));
        Proxy { process, sockets, admin, postern: self, backends: BTreeMap::new() }
    }

    /// Returns the name of the marker that went last.
    async fn publish(&self, objects: impl Objects, backends: &mut BTreeMap<String, Backend>) -> String {
        static MARKERS: AtomicUsize = AtomicUsize::new(0);
        let marker = format!("marker-{}", MARKERS.fetch_add(1, Ordering::Relaxed));
        let mut objects = objects.objects();
        for (namespace, name) in undefined_services(&objects) {
            let backend = backends.entry(name).or_insert_with_key(|name| Backend::start(name));
            objects.extend(backend.in_namespace(&namespace));
        }
        let (class, controller) = match self.flag("--dialect") {
            Some("ingress-nginx") => ("nginx", "k8s.io/ingress-nginx"),
            _ => ("postern", CONTROLLER),
        };
        let controller = self.flag("--controller-class").unwrap_or(controller);
        let mut has_class = objects.iter().any(|object| object["kind"] == "IngressClass");
        if !has_class && self.source.is_cluster() {
            objects.insert(0, ingress_class(class, controller, true));
            has_class = true;
        }
        let mut marking = self.marker(&marker);
        // From files, a class of the marker's own would change whose the other Ingresses are.
        if has_class || self.flag("--ingress-class").or(self.flag("--controller-class")).is_some() {
            marking.insert(0, ingress_class(&marker, controller, false));
        }
        let namespace = self.flag("--watch-namespace").unwrap_or("marker");
        self.source.replace(objects, marking.in_namespace(namespace)).await;
        marker
    }

    /// One object of each kind that a cluster reports separately. No request ever goes to it.
    fn marker(&self, name: &str) -> Vec<Value> {
        let host = "marker.invalid";
        let route = ingress("marker").class(name).host(host, [format!("Prefix / -> {name}")]);
        let service = service(name).endpoint((pod_address(), 9).into());
        match self.source.is_cluster() {
            true => (Certificate::new([host]).secret(name), service, route.tls(name, [host])).objects(),
            false => (service, route).objects(),
        }
    }

    fn flag(&self, name: &str) -> Option<&str> {
        self.flags.iter().skip_while(|flag| *flag != name).nth(1).map(String::as_str)
    }
}

/// A running proxy, killed when dropped. Requests go through its [`Sockets`].
pub struct Proxy {
    pub process: Process,
    pub sockets: Sockets,
    pub admin: SocketAddr,
    postern: Postern,
    backends: BTreeMap<String, Backend>,
}

impl Proxy {
    /// Replaces all objects and waits until they are live.
    ///
    /// A Service that an Ingress or a route names and `objects` lacks gets an echo backend, unless its name starts with
    /// `missing`. A cluster gets a default IngressClass unless `objects` has a class. A route for
    /// `marker.invalid` goes last, and its metrics show when everything before it has arrived.
    pub async fn apply(&mut self, objects: impl Objects) {
        let marker = self.postern.publish(objects, &mut self.backends).await;
        let endpoints = format!(r#"postern_backend_endpoints{{service="{marker}"}}"#);
        let certificate = format!(r#"postern_certificate_expiry_timestamp_seconds{{secret="{marker}"}}"#);
        until("the objects to be live", async || {
            let metrics = self.metrics().await;
            metrics.get(&endpoints) == Some(1.0)
                && (!self.postern.source.is_cluster() || metrics.get(&certificate).is_some())
        })
        .await;
    }

    /// Like [`Proxy::apply`], but without waiting.
    pub async fn publish(&mut self, objects: impl Objects) {
        self.postern.publish(objects, &mut self.backends).await;
    }

    /// Kills the process and starts another on the same objects and backends, without waiting for readiness.
    pub async fn restart(self) -> Self {
        let Self { process, postern, backends, .. } = self;
        drop(process);
        Self { backends, ..postern.start().await }
    }

    /// An echo backend that was started for a Service.
    pub fn backend(&self, service: &str) -> &Backend {
        self.backends.get(service).unwrap_or_else(|| panic!("no backend was started for {service}"))
    }

    pub async fn admin(&self, path: &str) -> Response {
        Request::new(self.admin, "GET", &format!("http://{}{path}", self.admin)).await
    }

    pub async fn is_ready(&self) -> bool {
        self.admin("/readyz").await.status == 200
    }

    pub async fn ready(&self) {
        until("postern to be ready", async || self.is_ready().await).await;
    }

    pub async fn metrics(&self) -> Metrics {
        Metrics { text: self.admin("/metrics").await.text() }
    }

    /// Waits until the series that match `selector` add up to a value that `accept` takes.
    pub async fn metric(&self, selector: &str, accept: impl Fn(f64) -> bool) -> f64 {
        eventually(selector, async || self.metrics().await.get(selector).filter(|&value| accept(value))).await
    }

    /// The JSON access log so far.
    pub fn access_log(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line:?}"));
        self.process.stdout().lines().map(parse).collect()
    }

    /// Waits for the access log's first line about this target.
    pub async fn access(&self, target: &str) -> Value {
        let find = async || self.access_log().into_iter().find(|line| line["target"] == target);
        eventually(&format!("{target} in the access log"), find).await
    }
}

impl Deref for Proxy {
    type Target = Sockets;

    fn deref(&self) -> &Sockets {
        &self.sockets
    }
}

/// The namespace and name of each Service that should get an echo backend.
fn undefined_services(objects: &[Value]) -> Vec<(String, String)> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let of_kind = |kind: &'static str| objects.iter().filter(move |object| object["kind"] == kind);
    let mut named = std::collections::BTreeSet::new();
    for ingress in of_kind("Ingress") {
        let paths = items(&ingress["spec"]["rules"]).flat_map(|rule| items(&rule["http"]["paths"]));
        for backend in paths.map(|path| &path["backend"]).chain([&ingress["spec"]["defaultBackend"]]) {
            named.insert((text(&ingress["metadata"]["namespace"]), text(&backend["service"]["name"])));
        }
    }
    for route in of_kind("HTTPRoute").chain(of_kind("GRPCRoute")) {
        for backend in items(&route["spec"]["rules"]).flat_map(|rule| items(&rule["backendRefs"])) {
            let namespace = backend.get("namespace").unwrap_or(&route["metadata"]["namespace"]);
            named.insert((text(namespace), text(&backend["name"])));
        }
    }
    for service in of_kind("Service") {
        named.remove(&(text(&service["metadata"]["namespace"]), text(&service["metadata"]["name"])));
    }
    named.into_iter().filter(|(_, name)| !name.is_empty() && !name.starts_with("missing")).collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
