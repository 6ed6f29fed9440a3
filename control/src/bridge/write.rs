//! One step of a plan as calls to the API server.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use compiler::objects::Kind;
use compiler::{NamespacedName, is_dns_name};
use http::{Method, StatusCode};
use postern_core::spec::Name;
use serde_json::Value;

use super::note::Note;
use super::orphans::Unseen;
use super::plan::Step;
use crate::cluster::api::{ApiError, collection, items};
use crate::cluster::publish::Writer;
use crate::cluster::publish::reconciler::Write;

pub(super) struct RouteWrite {
    pub step: Arc<Step>,
    pub unseen: Unseen,
    pub controller: Name,
}

impl Write for RouteWrite {
    /// The route, and whether it is deleted. A refused update must not delay the deletion that makes up for it.
    type Key = (NamespacedName, bool);
    /// The API server's response, unless the plan was out of date.
    type Output = Option<Value>;
    const PEACE: Duration = Duration::from_secs(60);
    /// The first is also the time that a watch has to show our write.
    const WAITS: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(120);

    fn key(&self) -> Self::Key {
        (self.step.route.clone(), self.step.method == Method::DELETE)
    }

    fn namespace(&self) -> &Name {
        &self.step.route.namespace
    }

    fn describe(&self) -> String {
        describe(&self.step)
    }

    async fn send(&self, writer: &Writer) -> Result<Option<Value>, ApiError> {
        let Step { kind, route: NamespacedName { namespace, name }, method, body, .. } = &*self.step;
        if let Some(class) = self.unseen.class.as_ref().filter(|it| is_dns_name(it)) {
            let named =
                format!("{}?fieldSelector=metadata.name%3D{class}", collection(Kind::IngressClass, None));
            let list = writer.get::<Value>(&named).await?;
            if items(&list["items"]).any(|class| class["spec"]["controller"] == *self.controller) {
                return Ok(None);
            }
        }
        if let Some((owner, uid)) = &self.unseen.owner {
            // The watch of Ingresses may only be behind that of routes.
            match writer
                .get::<Value>(&format!("{}/{owner}", collection(Kind::Ingress, Some(namespace))))
                .await
            {
                Ok(ingress) if ingress["metadata"]["uid"] == **uid => return Ok(None),
                Err(error) if !error.is(StatusCode::NOT_FOUND) => return Err(error),
                _ => {}
            }
        }
        let routes = collection(*kind, Some(namespace));
        let target = if self.creates() { routes } else { format!("{routes}/{name}") };
        writer.write(kind.name(), method.clone(), &target, body).await.map(Some)
    }

    fn aim(&self) -> u64 {
        self.step.aim
    }

    fn creates(&self) -> bool {
        self.step.method == Method::POST
    }

    fn warning(&self, error: &ApiError) -> Option<String> {
        Some(failure(&self.step, error).text)
    }
}

pub(super) fn describe(step: &Step) -> String {
    let verb = match step.method {
        Method::POST => "create",
        Method::PUT => "update",
        _ => "delete",
    };
    match step.kind {
        Kind::HttpRoute => {
            format!("{verb} HTTPRoute {}, for {}", step.route, step.hostname.as_deref().unwrap_or("any host"))
        }
        other => format!("{verb} {} {}", other.name(), step.route),
    }
}

pub(super) fn failure(step: &Step, error: &ApiError) -> Note {
    let (reason, fix) = match error.is(StatusCode::FORBIDDEN) {
        true if step.kind == Kind::RoutePolicy => {
            ("WriteDenied", "let the bridge create, update and delete RoutePolicies in this namespace")
        }
        true => ("WriteDenied", "let the bridge create, update and delete HTTPRoutes in this namespace"),
        false => ("WriteFailed", "if it lasts, check the API server and the version of its Gateway API"),
    };
    // The API server quotes a value that it refuses, and a header's may be a credential.
    let why = error.to_string();
    let why =
        why.split_once(".value: Invalid value").map_or(why.clone(), |(field, _)| format!("{field}.value"));
    Note::warning(reason, format!("cannot {}: {why}", describe(step)), fix)
}
