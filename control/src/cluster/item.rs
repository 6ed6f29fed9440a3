//! One object from a list or a watch, decoded on its own so that a bad one costs only itself.

use compiler::objects::gateway::StatusPrint;
use compiler::objects::route_policy::{RoutePolicy, TargetRef};
use compiler::objects::{Kind, Object};
use compiler::{Code, Diagnostic, NamespacedName};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::api::items;

pub(super) struct Item {
    pub key: NamespacedName,
    pub content: Content,
}

pub(super) enum Content {
    Object(Object),
    /// One of Gateway API's, whose status is kept apart.
    Resource(Object, StatusPrint),
    /// The resource version, for a kind that is watched by its metadata.
    Version(Option<Box<str>>),
    /// As it was sent, for a [`Mirror`](super::Mirror).
    Whole(Box<RawValue>),
    Undecodable(Box<Diagnostic>),
}

impl Item {
    pub fn whole(kind: Kind, raw: &RawValue) -> Option<Self> {
        Some(Self { key: key(kind, raw)?, content: Content::Whole(raw.to_owned()) })
    }

    /// Nothing, if it lacks even a name.
    pub fn decode(kind: Kind, raw: &RawValue) -> Option<Self> {
        if super::ON_DEMAND.contains(&kind) {
            return Some(Self {
                key: key(kind, raw)?,
                content: Content::Version(version(raw.get().as_bytes())),
            });
        }
        match kind.decode(raw) {
            Ok(object) if kind.is_custom() => {
                Some(Self { key: object.key(), content: Content::Resource(object, status(kind, raw)) })
            }
            Ok(object) => Some(Self { key: object.key(), content: Content::Object(object) }),
            Err(error) => {
                if kind.is_read_in_any_version()
                    && let Some(object) = unreadable(kind, raw)
                {
                    return Some(Self {
                        key: object.key(),
                        content: Content::Resource(object, status(kind, raw)),
                    });
                }
                let key = key(kind, raw)?;
                // serde's own message may quote a value.
                let cause = format!(
                    "its JSON has an unexpected shape at byte {}, so this version is ignored",
                    error.column()
                );
                let diagnostic =
                    Diagnostic::new(Code::UndecodableObject, cause, "apply it again from its manifest");
                Some(Self {
                    content: Content::Undecodable(Box::new(diagnostic.about(key.of_kind(kind.name())))),
                    key,
                })
            }
        }
    }
}

/// A policy that closes all that it may cover.
fn unreadable(kind: Kind, raw: &RawValue) -> Option<Object> {
    let whole: Value = serde_json::from_str(raw.get()).ok()?;
    let mut stand_in = json!({"metadata": whole["metadata"]});
    if kind == Kind::RoutePolicy {
        let target = |it: &Value| {
            let text = |field: &str| it[field].as_str().map(str::to_owned);
            Some(TargetRef {
                group: text("group"),
                kind: text("kind")?,
                name: text("name")?,
                section_name: text("sectionName"),
            })
        };
        stand_in["spec"] =
            json!(RoutePolicy::unreadable(items(&whole["spec"]["targetRefs"]).filter_map(target).collect()));
    }
    kind.decode(stand_in).ok()
}

pub(super) fn key(kind: Kind, raw: &RawValue) -> Option<NamespacedName> {
    Some(kind.key(&metadata(raw.get().as_bytes())?))
}

pub(super) fn version(json: &[u8]) -> Option<Box<str>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Versioned {
        resource_version: Box<str>,
    }
    metadata::<Versioned>(json).map(|metadata| metadata.resource_version)
}

fn status(kind: Kind, raw: &RawValue) -> StatusPrint {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Envelope {
        status: Value,
    }
    StatusPrint::of(kind, &serde_json::from_str::<Envelope>(raw.get()).unwrap_or_default().status)
}

fn metadata<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Option<T> {
    #[derive(Deserialize)]
    struct Envelope<T> {
        metadata: T,
    }
    serde_json::from_slice::<Envelope<T>>(json).ok().map(|envelope| envelope.metadata)
}
