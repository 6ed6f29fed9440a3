//! A real etcd and kube-apiserver, with RBAC enforced. They use fixed ports, so a cluster lives inside
//! [`in_own_network`](crate::in_own_network).

mod api;
mod check;
mod gateway_api;
mod node;
mod relay;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

pub use api::Api;
pub use check::{Check, run_in_group};
pub use node::{Node, deployment};
pub use relay::{Call, Fault, Relay};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::Mutex;

use crate::{Authority, Objects, Process, Source, documents, network, object, until, write_atomically};

const ETCD: &str = "--data-dir=etcd --unsafe-no-fsync --listen-client-urls=http://127.0.0.1:2379
    --advertise-client-urls=http://127.0.0.1:2379";
const API_SERVER: &str = "--etcd-servers=http://127.0.0.1:2379 --bind-address=127.0.0.1
    --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16
    --tls-cert-file=server.crt --tls-private-key-file=server.key --token-auth-file=tokens.csv
    --authorization-mode=RBAC --service-account-issuer=https://kubernetes.default.svc
    --service-account-key-file=server.crt --service-account-signing-key-file=server.key
    --disable-admission-plugins=ServiceAccount --enable-priority-and-fairness=false --profiling=false";

/// Clones share one cluster, which stops with the last of them.
#[derive(Clone)]
pub struct Cluster {
    pub api: Api,
    shared: Arc<Shared>,
}

struct Shared {
    api_server: Mutex<Option<Process>>,
    _etcd: Process,
    authority: Authority,
    /// What each owner last asked for, by path.
    owned: Mutex<BTreeMap<&'static str, BTreeMap<String, Value>>>,
    folder: TempDir,
}

impl Cluster {
    pub async fn start() -> Self {
        assert!(network::is_own(), "a cluster needs `in_own_network`");
        let folder = TempDir::new().expect("a temporary folder");
        let authority = Authority::new("cluster");
        // The second is the `kubernetes` Service's address.
        let server = authority.server(["127.0.0.1", "10.96.0.1"]);
        let api = Api { address: (Ipv4Addr::LOCALHOST, 6443).into(), token: "admin".into() };
        let write = |name, content: &str| write_atomically(folder.path().join(name), content);
        write("ca.crt", &authority.pem());
        write("server.crt", &server.pem);
        write("server.key", &server.key_pem);
        write("tokens.csv", &format!("{},admin,1,system:masters\n", api.token));
        write("admin.token", &api.token);

        let _etcd = spawn(folder.path(), "etcd", ETCD);
        let shared =
            Shared { api_server: Mutex::default(), _etcd, authority, owned: Mutex::default(), folder };
        let cluster = Self { api, shared: Arc::new(shared) };
        cluster.resume().await;
        cluster.apply(reader_role()).await;
        cluster.grant("postern").await;
        cluster
    }

    /// Kills the API server. etcd keeps the objects.
    pub async fn stop(&self) {
        self.shared.api_server.lock().await.take();
    }

    /// Starts the API server and waits until it is ready.
    pub async fn resume(&self) {
        *self.shared.api_server.lock().await = Some(self.start_api_server(&self.api).await);
    }

    /// Writes to etcd through a second API server, which no proxy knows of.
    pub async fn apply_while_stopped(&self, objects: impl Objects) {
        let api = Api { address: (Ipv4Addr::LOCALHOST, 6444).into(), ..self.api.clone() };
        let _server = self.start_api_server(&api).await;
        for object in objects.objects() {
            api.apply(&object).await;
        }
    }

    /// For a proxy that runs as the ServiceAccount `postern`, which can only read.
    pub fn source(&self) -> Source {
        Source::Cluster(self.clone(), self.kubeconfig("postern", self.api.address))
    }

    pub async fn apply(&self, objects: impl Objects) {
        for object in objects.objects() {
            self.api.apply(&object).await;
        }
    }

    pub async fn delete(&self, objects: impl Objects) {
        for object in objects.objects() {
            self.api.delete(&Api::path(&object)).await;
        }
    }

    /// Deletes what earlier proxies were given, so that the next starts afresh.
    pub async fn clear(&self) {
        let owned = std::mem::take(&mut *self.shared.owned.lock().await);
        for path in owned.values().flat_map(BTreeMap::keys) {
            self.api.delete(path).await;
        }
    }

    /// Runs kubectl as an administrator, with `objects` as the file `objects.yaml`, and returns its stdout.
    pub async fn kubectl(&self, arguments: &str, objects: impl Objects) -> String {
        write_atomically(self.folder().join("objects.yaml"), documents(objects));
        let config = self.kubeconfig("admin", self.api.address);
        let arguments = format!("--kubeconfig={} --cache-dir=cache {arguments}", config.display());
        let mut process = spawn(self.folder(), "kubectl", &arguments);
        assert!(process.exit().await.success(), "kubectl {arguments} failed");
        process.stdout()
    }

    /// Starts kube-controller-manager with only these controllers, such as `deployment`.
    pub fn controller_manager(&self, controllers: &[&str]) -> Process {
        let config = self.kubeconfig("admin", self.api.address);
        let arguments = format!(
            "--kubeconfig={} --leader-elect=false --secure-port=0 --controllers={}-controller",
            config.display(),
            controllers.join("-controller,")
        );
        spawn(self.folder(), "kube-controller-manager", &arguments)
    }

    /// Makes a ServiceAccount that can read what postern watches, and puts its token in the
    /// [`token_file`](Self::token_file) of that name.
    pub async fn grant(&self, account: &str) {
        let binding = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": account},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "postern"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "postern", "name": account}],
        });
        self.apply((object("v1", "ServiceAccount", account, json!({})).in_namespace("postern"), binding))
            .await;
        write_atomically(self.token_file(account), self.token("postern", account).await);
    }

    /// Takes the account's permissions away. Open watches continue, as they do in any cluster.
    pub async fn revoke(&self, account: &str) {
        self.api.delete(&format!("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/{account}")).await;
    }

    /// A new token for an existing ServiceAccount.
    pub async fn token(&self, namespace: &str, account: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let issued = self.api.post(&path, json!({"spec": {}})).await;
        issued["status"]["token"].as_str().expect("the response holds a token").to_owned()
    }

    pub fn token_file(&self, user: &str) -> PathBuf {
        self.folder().join(format!("{user}.token"))
    }

    /// A kubeconfig that reads the user's [`token_file`](Self::token_file). The administrator is `admin`.
    pub fn kubeconfig(&self, user: &str, server: SocketAddr) -> PathBuf {
        let authority = self.folder().join("ca.crt");
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{
                "name": "test",
                "cluster": {"server": format!("https://{server}"), "certificate-authority": authority},
            }],
            "users": [{"name": user, "user": {"tokenFile": self.token_file(user)}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        });
        let path = self.folder().join(format!("{user}-{}.kubeconfig", server.port()));
        write_atomically(&path, config.to_string());
        path
    }

    /// Makes `objects` the only ones that `owner` has: applies what changed, then deletes the rest.
    pub(crate) async fn replace(&self, owner: &'static str, mut objects: Vec<Value>) {
        let mut owned = self.shared.owned.lock().await;
        let mut stale = owned.remove(owner).unwrap_or_default();
        let created = |object: &Value| object["metadata"]["creationTimestamp"].as_str().map(str::to_owned);
        objects.sort_by_key(created);
        let mut last_created = None;
        for object in &objects {
            let before = stale.remove(&Api::path(object));
            if before.is_none() && created(object).is_some() {
                if last_created.is_some() && last_created != created(object) {
                    // The server sets creation times, in whole seconds.
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                last_created = created(object);
            }
            if before.as_ref() != Some(object) {
                self.api.apply(object).await;
            }
        }
        for path in stale.keys() {
            self.api.delete(path).await;
        }
        owned.insert(owner, objects.into_iter().map(|object| (Api::path(&object), object)).collect());
    }

    async fn start_api_server(&self, api: &Api) -> Process {
        let arguments = format!("{API_SERVER} --secure-port={}", api.address.port());
        let mut process = spawn(self.folder(), "kube-apiserver", &arguments);
        until("the API server to be ready", async || {
            assert_eq!(process.status(), None, "the API server exited");
            api.request("GET", "/readyz").try_send().await.is_ok_and(|response| response.status == 200)
        })
        .await;
        process
    }

    fn folder(&self) -> &Path {
        self.shared.folder.path()
    }
}

fn spawn(folder: &Path, program: &str, arguments: &str) -> Process {
    // The collector's work is a good part of the time that these programs take to start.
    let mut command = Command::new(program);
    Process::spawn(command.args(arguments.split_whitespace()).current_dir(folder).env("GOGC", "300"))
}

fn reader_role() -> Value {
    let verbs = ["get", "list", "watch"];
    let rule = |group, kinds: &[&str]| json!({"apiGroups": [group], "resources": kinds, "verbs": verbs});
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "postern"},
        "rules": [
            rule("", &["services", "secrets", "configmaps", "namespaces", "pods", "nodes"]),
            rule("gateway.networking.k8s.io", &["*"]),
            rule("networking.k8s.io", &["ingresses", "ingressclasses"]),
            rule("postern.dev", &["routepolicies"]),
            rule("discovery.k8s.io", &["endpointslices"]),
        ],
    })
}
