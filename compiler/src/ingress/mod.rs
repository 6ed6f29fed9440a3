//! Ingresses in, hosts out. Each Ingress is translated alone, and then the rules that name each host are merged.

pub(crate) mod aliases;
pub(crate) mod auth;
pub(crate) mod auth_routes;
pub(crate) mod backend;
pub(crate) mod backend_tls;
pub(crate) mod batch;
pub(crate) mod broad_hosts;
pub(crate) mod certificates;
pub(crate) mod class;
pub(crate) mod default_backends;
pub(crate) mod firewall;
pub(crate) mod globals;
pub(crate) mod host_index;
pub(crate) mod host_wide;
pub(crate) mod hosts;
pub(crate) mod memo;
pub(crate) mod nginx;
pub(crate) mod own_servers;
pub(crate) mod ownership;
pub(crate) mod policies;
pub(crate) mod quota;
pub(crate) mod references;
pub(crate) mod routes;
pub(crate) mod sharing;
pub(crate) mod snippets;
pub(crate) mod standard;
pub(crate) mod streams;
pub(crate) mod translate;

pub(crate) use translate::host_pattern;
