//! Who may use the admin port.

use clap::Args;
use ipnet::IpNet;

use super::values::network;
use crate::admin::AdminAccess;

#[derive(Args, Clone)]
#[command(next_help_heading = "Sockets")]
pub struct AdminFlags {
    /// Clients beside loopback that may see the admin page and its API [default: none]
    #[arg(long, env = "POSTERN_ADMIN_ALLOW", value_name = "CIDR,...", value_delimiter = ',', value_parser = network)]
    admin_allow: Vec<IpNet>,

    /// Names beside `localhost` and its own address that the admin page answers to [default: none]
    #[arg(long, env = "POSTERN_ADMIN_HOST", value_name = "NAME,...", value_delimiter = ',')]
    admin_host: Vec<String>,
}

impl AdminFlags {
    pub fn access(&self) -> AdminAccess {
        AdminAccess { networks: self.admin_allow.clone(), hosts: self.admin_host.clone() }
    }
}
