//! An annotation counts as supported only when a test here shows its effect on traffic.

use std::fs;
use std::path::Path;

const REFERENCE: &str = include_str!("../../docs/annotations.md");

#[test]
fn every_supported_annotation_is_set_by_a_traffic_test() {
    let folder = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests"));
    let tests = ["nginx", "firewall", "files/tracing.rs"].map(|part| sources(&folder.join(part))).concat();
    let is_set =
        |name: &str| tests.contains(&format!("(\"{name}\",")) || tests.contains(&format!("\"nginx/{name}\""));
    let supported = listed_as("supported");
    let untested: Vec<_> = supported.iter().filter(|name| !is_set(name)).collect();
    assert!(untested.is_empty(), "no test sets {untested:?}");
    assert!(supported.len() + listed_as("not needed").len() >= 110);
}

fn listed_as(state: &str) -> Vec<&'static str> {
    let rows = REFERENCE.lines().filter_map(|line| line.strip_prefix("| nginx | `")?.split_once("` | "));
    rows.filter(|(_, rest)| rest.starts_with(state)).map(|(name, _)| name).collect()
}

fn sources(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}
