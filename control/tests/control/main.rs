//! Manifests in, tables and diagnostics out. One binary, because each takes seconds to link.
#![allow(clippy::unwrap_used)]

mod annotations;
mod backends;
mod certificates;
mod files;
mod following;
mod properties;
mod routing;
mod world;
