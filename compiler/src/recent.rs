//! Lets the objects that are decoded one after another share what they repeat: namespaces, ports, paths and the like.

use std::cell::RefCell;
use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;
use postern_core::spec::Name;
use serde::{Deserialize, Deserializer};

const SLOTS: usize = 256;
/// Larger values are not kept, since they would outlive their objects.
const MAX_NAME_BYTES: usize = 253;
pub const MAX_ITEMS: usize = 16;

/// A value replaces the one in its slot, so nothing has to be swept, and a collision costs only a copy.
pub struct Recent<T>(RefCell<Vec<Option<T>>>);

impl<T: Clone + Hash + Eq> Recent<T> {
    pub fn new() -> Self {
        Self(RefCell::new(vec![None; SLOTS]))
    }

    pub fn share(&self, value: T) -> T {
        let slot = &mut self.0.borrow_mut()[FixedState::default().hash_one(&value) as usize % SLOTS];
        slot.take_if(|known| *known != value);
        slot.get_or_insert(value).clone()
    }
}

pub fn share(name: Name) -> Name {
    thread_local!(static RECENT: Recent<Name> = Recent::new());
    if name.len() > MAX_NAME_BYTES { name } else { RECENT.with(|recent| recent.share(name)) }
}

/// Null is the empty name.
pub fn name<'de, D: Deserializer<'de>>(input: D) -> Result<Name, D::Error> {
    optional_name(input).map(Option::unwrap_or_default)
}

pub fn optional_name<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Name>, D::Error> {
    Ok(Option::deserialize(input)?.map(share))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_comes_back_equal_and_shares_with_its_latest_twin() {
        for number in (0..4 * SLOTS).cycle().take(10 * SLOTS) {
            let text = format!("name-{number}");
            let (first, second) = (share(text.as_str().into()), share(text.as_str().into()));
            assert_eq!(first, text);
            assert!(Name::ptr_eq(&first, &second));
        }
    }
}
