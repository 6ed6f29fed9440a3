//! The webhook's certificate, and the secret path by which it knows the API server.
//!
//! The replicas share both through a Secret that has the name of the webhook's Service. The first to find it empty
//! fills it. Each write names the version that it was decided on, so a race has one winner and needs no leader.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::digest::{SHA256, digest};
use http::{Method, StatusCode};
use k8s_openapi::ByteString;
use postern_core::spec::Certificate;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::WebhookOptions;
use crate::cluster::api::ApiError;
use crate::cluster::publish::{Trouble, Writer};

const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

pub struct Credentials {
    pub certificate: Certificate,
    pem: ByteString,
    /// Any Pod can reach the port, and could otherwise ask in the name of any namespace.
    path: String,
}

impl Credentials {
    pub fn admits(&self, path: &str) -> bool {
        verify_slices_are_equal(path.as_bytes(), self.path.as_bytes()).is_ok()
    }

    fn of(secret: &Value, name: &str) -> Option<Self> {
        let value = |key| ByteString::deserialize(&secret["data"][key]).ok();
        let (pem, key) = (value("tls.crt")?, value("tls.key")?);
        let certificate = Certificate::from_pem(&pem.0, &key.0).ok().filter(|it| it.covers(name))?;
        let hash = digest(&SHA256, &key.0);
        let token = String::from_iter(hash.as_ref()[..16].iter().map(|byte| format!("{byte:02x}")));
        Some(Self { certificate, pem, path: format!("/{token}") })
    }
}

/// Never returns.
pub(super) async fn keep(
    writer: &Writer,
    options: &WebhookOptions,
    current: &watch::Sender<Option<Arc<Credentials>>>,
) {
    let mut trouble = Trouble::default();
    loop {
        let wait = match register(writer, &options.configuration, current).await {
            Ok(()) => {
                trouble.clear();
                options.interval
            }
            Err(error) if error.is(StatusCode::CONFLICT) => trouble.backoff.fail(),
            Err(error) => {
                trouble.report(format_args!("register the webhook {}", options.configuration), &error)
            }
        };
        tokio::time::sleep(wait).await;
    }
}

async fn register(
    writer: &Writer,
    name: &str,
    current: &watch::Sender<Option<Arc<Credentials>>>,
) -> Result<(), ApiError> {
    let target = format!("{CONFIGURATIONS}/{name}");
    let configuration: Value = writer.get(&target).await?;
    let service = &configuration["webhooks"][0]["clientConfig"]["service"];
    let (Some(namespace), Some(name)) = (service["namespace"].as_str(), service["name"].as_str()) else {
        return Err(ApiError::Transport("its `clientConfig` names no Service".to_owned()));
    };
    let credentials = Arc::new(load(writer, namespace, name).await?);
    current.send_replace(Some(credentials.clone()));

    let mut webhooks = configuration["webhooks"].clone();
    for webhook in webhooks.as_array_mut().into_iter().flatten() {
        webhook["clientConfig"]["caBundle"] = json!(credentials.pem);
        webhook["clientConfig"]["service"]["path"] = json!(credentials.path);
    }
    if webhooks != configuration["webhooks"] {
        let patch = json!({"metadata": version(&configuration), "webhooks": webhooks});
        writer.write("ValidatingWebhookConfiguration", Method::PATCH, &target, &patch).await?;
    }
    Ok(())
}

async fn load(writer: &Writer, namespace: &str, name: &str) -> Result<Credentials, ApiError> {
    let (target, host) =
        (format!("/api/v1/namespaces/{namespace}/secrets/{name}"), format!("{name}.{namespace}.svc"));
    let secret: Value = writer.get(&target).await?;
    if let Some(credentials) = Credentials::of(&secret, &host) {
        return Ok(credentials);
    }
    // It does not expire. Only the API server trusts it, and only for as long as the configuration says so.
    let made = rcgen::generate_simple_self_signed([host.clone()])
        .map_err(|error| ApiError::Transport(format!("cannot make a certificate: {error}")))?;
    let pem = |text: String| ByteString(text.into_bytes());
    let data = json!({"tls.crt": pem(made.cert.pem()), "tls.key": pem(made.signing_key.serialize_pem())});
    let patch = json!({"metadata": version(&secret), "data": data});
    Credentials::of(&writer.write("Secret", Method::PATCH, &target, &patch).await?, &host)
        .ok_or(ApiError::Malformed)
}

fn version(object: &Value) -> Value {
    json!({"resourceVersion": object["metadata"]["resourceVersion"]})
}
