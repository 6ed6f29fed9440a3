//! Manifests in, tables and diagnostics out. One binary, because each takes seconds to link.
#![allow(clippy::unwrap_used)]

mod annotations;
mod backends;
mod certificates;
mod changes;
mod config_map;
mod dialect;
mod files;
mod gateways;
mod properties;
mod protections;
mod routing;
mod tenants;
mod world;
