//! Chart values while they are being gathered, with what could not be carried.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use super::Controller;
use super::objects::{INSTANCE_LABEL, NAME_LABEL, Object, is_empty, of_kind};

#[derive(Serialize)]
pub struct Note {
    pub what: String,
    pub why: String,
    /// Whether traffic would differ, or the move would fail, if nobody did anything.
    pub needs_action: bool,
}

pub(super) struct Draft<'a> {
    pub old: &'a Controller<'a>,
    pub others: Vec<Controller<'a>>,
    pub objects: &'a [Value],
    pub release: String,
    /// Those that no step has taken yet.
    pub flags: BTreeMap<String, String>,
    pub values: Value,
    pub notes: Vec<Note>,
    /// The old objects that the new release has its own of.
    pub replaced: Vec<&'a Value>,
}

impl<'a> Draft<'a> {
    /// `path` is like `service.name`. An empty value leaves the chart's default.
    pub fn set(&mut self, path: &str, value: impl Into<Value>) {
        let value = value.into();
        if !is_empty(&value) {
            *path.split('.').fold(&mut self.values, |parent, key| &mut parent[key]) = value;
        }
    }

    pub fn push(&mut self, list: &str, item: impl Into<Value>) {
        let items = [self.values[list].items(), &[item.into()]].concat();
        self.set(list, items);
    }

    pub fn pass_on(&mut self, flag: &str, value: impl std::fmt::Display) {
        self.push("extraArgs", format!("--{flag}={value}"));
    }

    pub fn note(&mut self, what: impl Into<String>, why: impl Into<String>) {
        self.notes.push(Note { what: what.into(), why: why.into(), needs_action: false });
    }

    pub fn needs_action(&mut self, what: impl Into<String>, why: impl Into<String>) {
        self.notes.push(Note { what: what.into(), why: why.into(), needs_action: true });
    }

    /// Those of this kind in the old controller's namespace.
    pub fn beside(&self, kind: &'a str) -> impl Iterator<Item = &'a Value> + use<'a> {
        let namespace = self.old.namespace();
        of_kind(self.objects, kind).filter(move |object| object.namespace() == namespace)
    }

    /// The labels of postern's Pods.
    pub fn selector(&self) -> Value {
        json!({NAME_LABEL: "postern", INSTANCE_LABEL: self.release})
    }
}
