//! Finds ingress-nginx's ConfigMap when no flag names it, since its access rules would be dropped without a word.
//!
//! It is looked for once, before the first table, so one that appears later stops nothing that is running.

use std::collections::BTreeSet;
use std::time::Duration;

use compiler::annotations::LEGACY_CLASS;
use compiler::configmap::Key;
use compiler::objects::ConfigMap;
use compiler::{Dialect, NamespacedName, Options, Provenance, Store};
use http::StatusCode;
use serde_json::Value;

use crate::Error;
use crate::cluster::api::{Api, ApiError, JSON};

/// Where ingress-nginx is usually installed.
const USUAL_NAMESPACES: [&str; 2] = ["ingress-nginx", "kube-system"];
/// Keys that any program might have. They count only in a ConfigMap that is named for nginx.
const COMMON_KEYS: [&str; 2] = ["plugins", "bind-address"];
const RETRY_AFTER: Duration = Duration::from_secs(1);
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// Where to look.
pub(crate) enum Search {
    /// For a command that someone watches: in all that it reads.
    Source { watched: Option<String> },
    /// For a server, which no tenant may stop: in its own namespace, and in those that the operator names.
    Operators { own: Option<String>, named: Vec<NamespacedName> },
}

impl Search {
    /// `api` is the cluster's, if that is the source.
    pub async fn run(&self, store: &Store, api: Option<&Api>, options: &Options) -> Result<(), Error> {
        if options.config_map.is_some() || options.no_config_map || !reads_nginx_class(store, options) {
            return Ok(());
        }
        let namespaces = self.namespaces(api, options);
        let Some(api) = api else {
            let is_searched =
                |map: &&ConfigMap| namespaces.as_ref().is_none_or(|all| all.contains(&*map.key().namespace));
            let mut maps = Vec::from_iter(store.config_maps().filter(is_searched));
            maps.sort_by_key(|map| (!is_named_for_nginx(&map.key()), map.key()));
            return maps.into_iter().try_for_each(|map| refuse(map, is_named_for_nginx(&map.key())));
        };
        let paths = namespaces.map_or(vec!["/api/v1/configmaps".to_owned()], |all| {
            all.iter().map(|namespace| format!("/api/v1/namespaces/{namespace}/configmaps")).collect()
        });
        for path in paths {
            for key in permitted(candidates(api, &path).await)?.unwrap_or_default() {
                let target = format!("/api/v1/namespaces/{}/configmaps/{}", key.namespace, key.name);
                let body = permitted(api.get(&target, JSON).await)?;
                if let Some(map) = body.and_then(|body| serde_json::from_slice(&body).ok()) {
                    refuse(&map, true)?;
                }
            }
        }
        Ok(())
    }

    /// For a server, which outwaits an API server's errors.
    pub async fn run_patiently(
        &self,
        store: &Store,
        api: Option<&Api>,
        options: &Options,
    ) -> Result<(), Error> {
        loop {
            match self.run(store, api, options).await {
                Err(Error::Unreachable(why)) => tracing::warn!("{why}; trying again"),
                outcome => return outcome,
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    /// `None` is all of them.
    fn namespaces(&self, api: Option<&Api>, options: &Options) -> Option<BTreeSet<String>> {
        let (first, named) = match self {
            Self::Source { watched } => (Some(watched.as_deref()?), &[][..]),
            Self::Operators { own, named } => {
                (own.as_deref().or(api.map(Api::default_namespace)), &named[..])
            }
        };
        let by_flags = [
            &options.default_certificate,
            &options.default_backend,
            &options.tcp_services,
            &options.udp_services,
            &options.gateways.services,
        ];
        let named = by_flags.into_iter().flatten().chain(named).map(|key| &*key.namespace);
        Some(named.chain(first).chain(USUAL_NAMESPACES).map(str::to_owned).collect())
    }
}

fn reads_nginx_class(store: &Store, options: &Options) -> bool {
    let (class, controller) = (Dialect::IngressNginx.class(), Dialect::IngressNginx.controller());
    let is_forced = options.dialect == Some(Dialect::IngressNginx);
    // A second installation's controller has another name, such as `k8s.io/internal-ingress-nginx`.
    let is_theirs = |name: &String| name == controller || (is_forced && name.contains(class));
    if options.controller_classes.iter().any(is_theirs)
        || options.ingress_classes.iter().any(|name| name == class)
    {
        return true;
    }
    if !options.controller_classes.is_empty() {
        return false;
    }
    // From files with no class and no class flag, every Ingress is managed.
    let takes_all = store.provenance() == Provenance::Files
        && store.classes().next().is_none()
        && options.ingress_classes.is_empty();
    let is_by_name =
        |name: &str| options.class_by_name && options.ingress_classes.iter().any(|own| own == name);
    is_forced
        || store.classes().any(|it| &*it.spec.controller == controller && is_by_name(&it.metadata.name))
        || (takes_all
            && store.ingresses().any(|it| {
                it.spec.ingress_class_name.as_deref().or(it.metadata.annotations.get(LEGACY_CLASS))
                    == Some(class)
            }))
}

/// A cluster's ConfigMaps are too many to fetch, so only those named or labelled for nginx are.
async fn candidates(api: &Api, path: &str) -> Result<Vec<NamespacedName>, ApiError> {
    let candidate = |item: &Value| {
        let text = |field: &str| item["metadata"][field].as_str().unwrap_or_default();
        let key = NamespacedName::new(text("namespace"), text("name"));
        let label = item["metadata"]["labels"]["app.kubernetes.io/name"].as_str();
        (is_named_for_nginx(&key) || label.is_some_and(|name| name.contains("nginx"))).then_some(key)
    };
    Ok(api.list(path, METADATA_LIST).await?.iter().filter_map(candidate).collect())
}

/// What we may not read is not in our source.
fn permitted<T>(outcome: Result<T, ApiError>) -> Result<Option<T>, Error> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.is(StatusCode::FORBIDDEN) || error.is(StatusCode::NOT_FOUND) => Ok(None),
        Err(error) => Err(Error::Unreachable(format!("cannot look for ingress-nginx's ConfigMap: {error}"))),
    }
}

fn is_named_for_nginx(key: &NamespacedName) -> bool {
    key.name.contains("nginx") || key.namespace.contains("nginx")
}

fn refuse(map: &ConfigMap, is_for_nginx: bool) -> Result<(), Error> {
    let rules = Key::all().filter(|key| map.get(key.name).is_some_and(|value| key.restricts_access(value)));
    let rules = rules.filter(|key| is_for_nginx || !COMMON_KEYS.contains(&key.name));
    match Vec::from_iter(rules.map(|key| format!("`{}`", key.name))) {
        keys if keys.is_empty() => Ok(()),
        keys => Err(Error::ForgottenConfigMap { map: map.key(), keys: keys.join(", ") }),
    }
}
