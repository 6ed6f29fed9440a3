//! `with-cluster CHANNEL COMMAND...` runs a command in a new test cluster's network, with `KUBECONFIG` set, the
//! controller manager running and that channel of Gateway API installed. It exits as the command does.

use std::env;
use std::process::ExitCode;

use postern_testkit::{Cluster, move_to_own_network};
use tokio::process::Command;

const CONTROLLERS: [&str; 5] =
    ["deployment", "replicaset", "endpointslice", "garbage-collector", "namespace"];

fn main() -> anyhow::Result<ExitCode> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [channel, program, arguments @ ..] = &arguments[..] else {
        anyhow::bail!("usage: with-cluster standard|experimental COMMAND...");
    };
    move_to_own_network();
    tokio::runtime::Runtime::new()?.block_on(async {
        let cluster = Cluster::start().await;
        cluster.install_gateway_api_channel(channel).await;
        let _controller_manager = cluster.controller_manager(&CONTROLLERS);
        let config = cluster.kubeconfig("admin", cluster.api.address);
        let mut command = Command::new(program);
        command.args(arguments).env("KUBECACHEDIR", config.with_file_name("cache")).env("KUBECONFIG", config);
        let code = command.status().await?.code().and_then(|code| u8::try_from(code).ok());
        Ok(code.map_or(ExitCode::FAILURE, ExitCode::from))
    })
}
