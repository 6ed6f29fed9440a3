//! The flags for what is written back to the cluster: the Lease, status and Events.

use std::time::Duration;

use clap::{ArgAction, Args};
use compiler::NamespacedName;
use control::{Address, AddressSource, Election, Publishing};

use super::nginx::Switch;
use super::values::duration;

#[derive(Args)]
#[command(next_help_heading = "Status and Events")]
pub struct PublishFlags {
    /// Put this Service's addresses in each Ingress's status [default: those of the nodes that we run on]
    #[arg(long, env = "POSTERN_PUBLISH_SERVICE", value_name = "NS/NAME", conflicts_with = "publish_address")]
    publish_service: Option<NamespacedName>,

    /// Put these IP addresses or names there instead
    #[arg(long, env = "POSTERN_PUBLISH_ADDRESS", value_name = "ADDRESS,...", value_delimiter = ',')]
    #[arg(alias = "publish-status-address")]
    publish_address: Vec<Address>,

    /// Of the nodes that we run on, publish the internal addresses even where there are external ones
    #[arg(long, env = "POSTERN_REPORT_NODE_INTERNAL_IP_ADDRESS", switch = false)]
    report_node_internal_ip_address: bool,

    /// Write each Ingress's status. Turn it off beside another controller of the same class
    #[arg(long, env = "POSTERN_UPDATE_STATUS", value_name = "BOOL", default_value = "true")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    update_status: bool,

    /// Write the status of Gateway API's resources even with --update-status off
    #[arg(long, env = "POSTERN_UPDATE_GATEWAY_STATUS")]
    update_gateway_status: bool,

    /// Record each diagnostic as an Event. With this and --update-status off, nothing is written to the cluster
    #[arg(long, env = "POSTERN_RECORD_EVENTS", value_name = "BOOL", default_value = "true")]
    #[arg(action = ArgAction::Set, num_args = 0..=1, default_missing_value = "true")]
    record_events: bool,

    #[command(flatten)]
    election: ElectionFlags,
}

#[derive(Args)]
pub struct ElectionFlags {
    /// The Lease that picks the replica that writes. Each installation needs its own
    #[arg(long, env = "POSTERN_ELECTION_ID", value_name = "NAME", default_value = "postern-leader", value_parser = name)]
    election_id: String,

    /// How long a leader that vanishes keeps the Lease
    #[arg(long, env = "POSTERN_LEASE_DURATION", value_name = "TIME", default_value = "15s", value_parser = lease)]
    lease_duration: Duration,

    /// The namespace of our Pod and of the Lease [default: the pod's own, or the kubeconfig context's]
    #[arg(long, env = "POSTERN_POD_NAMESPACE", value_name = "NAME", value_parser = name)]
    pod_namespace: Option<String>,

    /// Our Pod's name [default: the host name]
    #[arg(long, env = "POSTERN_POD_NAME", value_name = "NAME", value_parser = name)]
    pod_name: Option<String>,
}

impl PublishFlags {
    pub fn publishing(&self) -> Publishing {
        let addresses = match (&self.publish_service, &self.publish_address[..]) {
            (Some(service), _) => AddressSource::Service(service.clone()),
            (None, []) => AddressSource::Nodes,
            (None, addresses) => AddressSource::Fixed(addresses.to_vec()),
        };
        Publishing {
            addresses: (self.update_status || self.update_gateway_status).then_some(addresses),
            ingress_status: self.update_status,
            prefers_internal_addresses: self.report_node_internal_ip_address,
            events: self.record_events,
            election: self.election.election(),
        }
    }
}

impl ElectionFlags {
    pub fn election(&self) -> Election {
        let host_name = || name(std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?.trim()).ok();
        Election {
            lease_name: self.election_id.clone(),
            namespace: self.pod_namespace.clone(),
            lease_duration: self.lease_duration,
            pod_name: self.pod_name.clone().or_else(host_name).unwrap_or_else(|| "postern".to_owned()),
        }
    }
}

pub(super) fn name(text: &str) -> Result<String, &'static str> {
    compiler::is_dns_name(text)
        .then(|| text.to_owned())
        .ok_or("write lower-case letters, digits, `-` and `.`")
}

fn lease(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|duration| (1..=3600).contains(&duration.as_secs()))
        .ok_or_else(|| "write a duration from `1s` to `1h`".to_owned())
}
