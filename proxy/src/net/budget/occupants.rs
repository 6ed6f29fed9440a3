//! The backends that one multiplexed client connection waits on. It counts once against each, however many streams wait.

use std::cell::RefCell;
use std::sync::Arc;

use super::{BackendHolders, BackendPermit, Budget, Holder, Status};

#[derive(Default)]
pub struct Occupants(RefCell<Vec<Occupant>>);

struct Occupant {
    backend: Holder,
    streams: u32,
    _permit: BackendPermit,
}

impl Occupants {
    /// Gives what the stream must pass to [`Occupants::leave`], or `None` when there is no room for it.
    pub fn join(
        &self,
        budget: &'static Budget,
        holders: BackendHolders,
        connection: &Arc<Status>,
    ) -> Option<Holder> {
        let ([_, backend, _], mut occupants) = (holders, self.0.borrow_mut());
        if let Some(occupant) = occupants.iter_mut().find(|occupant| occupant.backend == backend) {
            occupant.streams += 1;
            return Some(backend);
        }
        let _permit = match occupants.is_empty() {
            true => budget.occupy(holders, connection)?,
            false => budget.occupy_too(holders, connection)?,
        };
        occupants.push(Occupant { backend, streams: 1, _permit });
        Some(backend)
    }

    pub fn leave(&self, backend: Holder) {
        self.0.borrow_mut().retain_mut(|occupant| {
            occupant.streams -= u32::from(occupant.backend == backend);
            occupant.streams > 0
        });
    }
}
