//! The flags of the admission webhook.

use std::net::SocketAddr;
use std::time::Duration;

use clap::Args;
use control::WebhookOptions;

use super::publish::name;
use super::values::address;

#[derive(Args)]
#[command(next_help_heading = "Admission webhook")]
pub struct WebhookFlags {
    /// Answer for this ValidatingWebhookConfiguration, and keep its certificate. It needs a cluster [default: no webhook]
    #[arg(long, env = "POSTERN_WEBHOOK", value_name = "NAME", value_parser = name)]
    webhook: Option<String>,

    /// Where to serve it
    #[arg(long, env = "POSTERN_WEBHOOK_ADDR", value_name = "ADDR", default_value = "[::]:10250", value_parser = address)]
    webhook_addr: SocketAddr,

    /// Deny nothing, and give every finding as a warning
    #[arg(long, env = "POSTERN_WEBHOOK_WARN_ONLY")]
    webhook_warn_only: bool,
}

impl WebhookFlags {
    pub fn address(&self) -> Option<SocketAddr> {
        self.webhook.is_some().then_some(self.webhook_addr)
    }

    pub fn options(&self, interval: Duration) -> Option<WebhookOptions> {
        Some(WebhookOptions {
            configuration: self.webhook.clone()?,
            warns_only: self.webhook_warn_only,
            interval,
        })
    }
}
