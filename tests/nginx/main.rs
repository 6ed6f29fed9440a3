//! Taking over from ingress-nginx: its routing, annotations, ConfigMap, logs and metrics, seen from outside.
#![cfg(test)]

mod addresses;
mod applications;
mod migrating;
mod snippets;

use testkit::{Ingress, Postern, ingress};

/// In the standard dialect.
fn postern() -> Postern {
    Postern::new(env!("CARGO_BIN_EXE_postern"))
}

/// In the ingress-nginx dialect.
#[allow(dead_code)]
fn dialect() -> Postern {
    postern().flags("--dialect ingress-nginx")
}

/// All of `NAME.test` to the Service `app`, with ingress-nginx annotations.
fn site(name: &str, annotations: &[(&str, &str)]) -> Ingress {
    annotated(name, annotations).host(&format!("{name}.test"), ["Prefix / -> app"])
}

/// An Ingress with ingress-nginx annotations, and no rules yet.
fn annotated(name: &str, annotations: &[(&str, &str)]) -> Ingress {
    annotations
        .iter()
        .fold(ingress(name), |so_far, (key, value)| so_far.annotate(&format!("nginx/{key}"), value))
}
