//! Bounds a set of admin connections by closing old ones, so that a new one never waits for room.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};

use tokio::sync::oneshot;

/// The oldest is first.
#[derive(Default)]
pub struct Connections<const MAX: usize>(Mutex<VecDeque<(IpAddr, oneshot::Sender<()>)>>);

impl<const MAX: usize> Connections<MAX> {
    /// The receiver resolves when the connection must close, and dropping it leaves the set.
    pub fn join(&self, client: IpAddr) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        let mut open = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|(_, sender)| !sender.is_closed());
        open.push_back((client, sender));
        if open.len() > MAX {
            let held =
                |position: &usize| open.iter().filter(|(other, _)| *other == open[*position].0).count();
            // The oldest of the client that has the most.
            let closed = (0..open.len()).rev().max_by_key(held);
            closed.and_then(|position| open.remove(position));
        }
        receiver
    }
}
