//! A copy-on-write group of policies. Routes differ in few groups, and leave most of them unset, so they share the rest.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

/// Reads and writes as a `T`. Reading costs no branch, and a write never reaches another holder.
#[derive(Clone)]
pub struct Shared<T>(Arc<T>);

/// Implements `Default` for `Shared<T>` with one allocation for the whole process. A generic cannot have a static.
macro_rules! shared_default {
    ($($group:ty),+) => {$(
        impl Default for Shared<$group> {
            fn default() -> Self {
                static UNSET: std::sync::LazyLock<Shared<$group>> =
                    std::sync::LazyLock::new(|| Shared::new(<$group>::default()));
                UNSET.clone()
            }
        }
    )+};
}
pub(super) use shared_default;

impl<T: PartialEq> Shared<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Arc::new(value))
    }

    pub(super) fn share_with(&mut self, other: &Self) {
        if self == other {
            self.0 = other.0.clone();
        }
    }
}

impl<T: PartialEq> From<T> for Shared<T>
where
    Self: Default,
{
    fn from(value: T) -> Self {
        let unset = Self::default();
        if *unset == value { unset } else { Self::new(value) }
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

impl<T: PartialEq> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl<T: fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use std::ptr;

    use crate::spec::{Policies, Reason};

    #[test]
    fn a_write_reaches_no_other_holder() {
        let open = Policies::default();
        let closed = open.clone().closed_for(Reason::RouteClosed);
        assert_eq!((open.routing.closed, closed.routing.closed), (None, Some(Reason::RouteClosed)));
        assert_eq!(Policies::default().routing.closed, None);
        assert!(ptr::eq(&*open.access, &*closed.access));
    }

    #[test]
    fn only_equal_groups_are_shared() {
        let (first, mut second) =
            (Policies::closed(Reason::RouteClosed), Policies::closed(Reason::RouteClosed));
        second.response.unlogged = true;
        second.share_with(&first);
        assert!(ptr::eq(&*first.routing, &*second.routing));
        assert!(second.response.unlogged && !first.response.unlogged);
    }
}
