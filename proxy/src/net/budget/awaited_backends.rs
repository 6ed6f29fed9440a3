//! The backends that one multiplexed client connection waits on. It counts once against each, however many streams wait.

use std::cell::RefCell;
use std::sync::Arc;

use super::{BackendHolders, BackendPermit, Budget, Holder, PermitState};

#[derive(Default)]
pub struct AwaitedBackends(RefCell<Vec<AwaitedBackend>>);

struct AwaitedBackend {
    backend: Holder,
    streams: u32,
    _permit: BackendPermit,
}

impl AwaitedBackends {
    /// Gives what the stream must pass to [`Occupants::leave`], or `None` when there is no room for it.
    pub fn join(
        &self,
        budget: &'static Budget,
        holders: BackendHolders,
        connection: &Arc<PermitState>,
    ) -> Option<Holder> {
        let ([_, backend, _], mut awaited_backends) = (holders, self.0.borrow_mut());
        if let Some(awaited) = awaited_backends.iter_mut().find(|awaited| awaited.backend == backend) {
            awaited.streams += 1;
            return Some(backend);
        }
        let _permit = match awaited_backends.is_empty() {
            true => budget.occupy(holders, connection)?,
            false => budget.occupy_too(holders, connection)?,
        };
        awaited_backends.push(AwaitedBackend { backend, streams: 1, _permit });
        Some(backend)
    }

    pub fn leave(&self, backend: Holder) {
        self.0.borrow_mut().retain_mut(|awaited| {
            awaited.streams -= u32::from(awaited.backend == backend);
            awaited.streams > 0
        });
    }
}
