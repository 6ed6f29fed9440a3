//! Reads whole objects of any kind, once.

use http::StatusCode;
use serde_json::Value;

use super::api::{Api, ApiError, JSON};
use crate::{ClusterSource, Error};

pub struct Browser(Api);

impl Browser {
    pub async fn connect(source: &ClusterSource) -> Result<Self, Error> {
        Api::connect(source).await.map(Self)
    }

    /// A kind that the cluster does not have has no objects. `None` means that we may not list it.
    pub async fn list(
        &self,
        version: &str,
        plural: &str,
        namespace: Option<&str>,
    ) -> Result<Option<Vec<Value>>, Error> {
        let root = if version.contains('/') { "apis" } else { "api" };
        let scope = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        match self.0.list(&format!("/{root}/{version}{scope}/{plural}"), JSON).await {
            Ok(objects) => Ok(Some(objects)),
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(Some(Vec::new())),
            Err(error) if error.is(StatusCode::FORBIDDEN) => Ok(None),
            Err(error) => Err(Error::Unreachable(format!("cannot list {plural}: {error}"))),
        }
    }
}

impl Api {
    /// Every page. Each object gets the type that the list gives once.
    pub async fn list(&self, path: &str, accept: &'static str) -> Result<Vec<Value>, ApiError> {
        let (mut all, mut next) = (Vec::new(), String::new());
        loop {
            let query =
                form_urlencoded::Serializer::new(String::new()).append_pair("continue", &next).finish();
            let body = self.get(&format!("{path}?limit=500&{query}"), accept).await?;
            let page: Value = serde_json::from_slice(&body).map_err(|_| ApiError::Malformed)?;
            let kind = page["kind"].as_str().and_then(|kind| kind.strip_suffix("List"));
            for mut object in super::api::items(&page["items"]).filter(|it| it.is_object()).cloned() {
                (object["apiVersion"], object["kind"]) = (page["apiVersion"].clone(), kind.into());
                all.push(object);
            }
            match page["metadata"]["continue"].as_str() {
                None | Some("") => return Ok(all),
                Some(token) => next = token.to_owned(),
            }
        }
    }
}
