//! `postern convert`. What it prints is served by the real proxy, and applied to a real API server.

mod alone;
mod behaviour;
mod cluster;
mod command;
mod paths;
mod policies;
mod protections;
mod random;

use testkit::{Backend, Objects, Postern, Proxy, Value, documents, tempdir, write_atomically};

use crate::command::{Ran, run_in};

const NGINX: &str = "--dialect ingress-nginx";

struct Converted {
    source: Vec<Value>,
    ran: Ran,
    json: Value,
}

/// The output, served with an echo backend for each Service that the source does not define.
struct Served {
    proxy: Proxy,
    backends: Vec<Backend>,
}

/// The same for a Gateway without RoutePolicies.
fn convert_plainly(source: impl Objects, flags: &str, urls: &str) -> Converted {
    convert(source, &format!("--route-policies=false {flags}"), urls)
}

/// `urls` is the log, unless it is empty. Its paths are on `a.test`.
fn convert(source: impl Objects, flags: &str, urls: &str) -> Converted {
    let (folder, source) = (tempdir().unwrap(), source.objects());
    write_atomically(folder.path().join("site.yaml"), documents(&source));
    write_atomically(folder.path().join("urls"), urls);
    let log = if urls.is_empty() { "" } else { "--requests urls --host a.test" };
    let ran = run_in(&folder, &format!("convert --manifests site.yaml -o json {log} {flags}"));
    Converted { source, json: ran.json(), ran }
}

impl Converted {
    fn items(&self) -> &[Value] {
        self.json["items"].as_array().unwrap()
    }

    fn of_kind(&self, kind: &str) -> Vec<&Value> {
        self.items().iter().filter(|item| item["kind"] == kind).collect()
    }

    /// The output, with all of the source but its Ingresses.
    fn objects(&self) -> Vec<Value> {
        self.source.iter().filter(|it| it["kind"] != "Ingress").chain(self.items()).cloned().collect()
    }

    /// Each as `KIND INGRESS`, but for the one that every host without TLS has.
    fn findings(&self) -> Vec<String> {
        let brief =
            |it: &Value| format!("{} {}", text(&it["kind"]), text(&it["object"]).rsplit('/').next().unwrap());
        list(&self.json["findings"]).filter(|it| it["kind"] != "plain_only").map(brief).collect()
    }

    /// Each match of the routes, as `TYPE VALUE`.
    fn matches(&self) -> Vec<String> {
        let rules = self.of_kind("HTTPRoute").into_iter().flat_map(|route| list(&route["spec"]["rules"]));
        let paths = rules.flat_map(|rule| list(&rule["matches"])).map(|it| &it["path"]);
        paths.map(|path| format!("{} {}", text(&path["type"]), text(&path["value"]))).collect()
    }

    /// The distinct causes of the differences on the `log` or the `probes`.
    fn causes(&self, on: &str) -> Vec<&str> {
        let changes = list(&self.json[on]["differences"]).flat_map(|found| list(&found["changes"]));
        std::collections::BTreeSet::from_iter(changes.map(|change| text(&change["cause"])))
            .into_iter()
            .collect()
    }

    #[track_caller]
    fn assert_faithful(&self) {
        assert_eq!(self.ran.status, 0, "{}", self.ran.stderr);
    }

    async fn serve(&self) -> Served {
        let mut objects = self.objects();
        let mut backends = Vec::new();
        for route in self.items() {
            for backend in list(&route["spec"]["rules"]).flat_map(|rule| list(&rule["backendRefs"])) {
                let namespace = backend.get("namespace").unwrap_or(&route["metadata"]["namespace"]);
                let is_it = |it: &Value| {
                    it["kind"] == "Service"
                        && (&it["metadata"]["name"], &it["metadata"]["namespace"])
                            == (&backend["name"], namespace)
                };
                if !objects.iter().any(is_it) {
                    backends.push(Backend::start(text(&backend["name"])));
                    objects.extend(backends[backends.len() - 1].in_namespace(text(namespace)));
                }
            }
        }
        Served { proxy: Postern::new(crate::BINARY).serve(objects).await, backends }
    }
}

impl Served {
    /// Checks lines such as `/a -> app /b`, `/a -> app` for the same target, `/a -> 301 URL` and `/a -> 500`. A
    /// path alone is on `http://a.test`.
    async fn expect(&self, lines: &[&str]) {
        let mut seen = Vec::new();
        for line in lines {
            let asked = line.split_once(" -> ").unwrap().0;
            let url = if asked.starts_with('/') { format!("http://a.test{asked}") } else { asked.to_owned() };
            let response = self.proxy.get(&url).await;
            let detail = match response.status {
                200 => Some(response.echo().target)
                    .filter(|target| url.splitn(4, '/').nth(3) != Some(&target[1..])),
                _ => response.header("location").map(str::to_owned),
            };
            seen.push(
                format!("{asked} -> {} {}", response.outcome(), detail.unwrap_or_default())
                    .trim_end()
                    .to_owned(),
            );
        }
        assert_eq!(seen, lines);
    }

    fn backend(&self, name: &str) -> Option<&Backend> {
        self.backends.iter().find(|backend| backend.name() == name)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
