//! The allocator, and giving freed memory back to the system.

use std::time::Duration;

/// The `modsecurity` crate frees C's strings as if they were Rust's, so that build keeps the system's allocator.
#[cfg(not(feature = "waf"))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const INTERVAL: Duration = Duration::from_secs(1);

/// Returns the calling thread's free pages. By itself the allocator does so only while that thread allocates,
/// so a large compile or a burst of connections would stay resident for as long as all is quiet.
pub fn give_back() {
    mimalloc::collect(true);
}

pub async fn keep_giving_back() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        give_back();
    }
}
