//! Waiting on conditions. The deadline only decides how long a failing test takes to say so.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

/// Long enough for a loaded machine, and for what postern looks at only once a minute, such as a token file.
pub const TIMEOUT: Duration = Duration::from_secs(90);

/// Asks `probe` until it gives a value. `what` completes "timed out waiting for".
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    let mut pause = Duration::from_millis(5);
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {what}");
        sleep(pause).await;
        pause = (pause * 3 / 2).min(Duration::from_millis(200));
    }
}

/// Asks `probe` until it is true.
pub async fn until(what: &str, mut probe: impl AsyncFnMut() -> bool) {
    eventually(what, async || probe().await.then_some(())).await;
}

/// Turns a hang into a failure.
pub async fn within<T>(what: &str, work: impl Future<Output = T>) -> T {
    timeout(TIMEOUT, work).await.unwrap_or_else(|_| panic!("timed out waiting for {what}"))
}
