//! The short form of the soak. `benches/run soak` runs the same code at full size.

mod trial;

use std::time::Duration;

#[test]
fn no_request_is_lost_on_a_bad_day() {
    let plan = trial::Plan {
        route_changes: 10,
        transfer_bytes: 8 << 20,
        stalled_clients: 20,
        deadline: Duration::from_secs(4),
        pause: Duration::from_millis(100),
        measured: false,
    };
    let binary = env!("CARGO_BIN_EXE_postern").as_ref();
    testkit::in_own_network(async { trial::run(binary, plan).await.unwrap() });
}

#[test]
fn a_quiet_host_loses_no_request_among_bad_neighbours() {
    let plan = trial::neighbourhood::Plan {
        descriptors: 400,
        idle_services: 150,
        slow_bodies: 8,
        download_bytes: 64 << 10,
        duration: Duration::ZERO,
        measured: false,
    };
    let binary = env!("CARGO_BIN_EXE_postern").as_ref();
    testkit::in_own_network(async { trial::neighbourhood::run(binary, plan).await.unwrap() });
}
