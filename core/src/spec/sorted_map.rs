//! A sorted map whose copies share what neither has changed. Copying one, and comparing two, cost little more than
//! their differences, so each table can be made from the last.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::iter::FlatMap;
use std::slice::Iter;
use std::sync::Arc;

/// A change copies one chunk of at most this many items.
const CHUNK: usize = if cfg!(test) { 4 } else { 256 };

/// An item that holds its own key, so that no second copy of the key is kept.
pub trait Keyed: Clone {
    type Key: Ord;

    fn key(&self) -> &Self::Key;
}

/// No chunk is empty.
#[derive(Clone)]
pub struct SortedMap<T>(Vec<Chunk<T>>);

type Chunk<T> = Arc<Vec<T>>;
type Items<'a, T> = FlatMap<Iter<'a, Chunk<T>>, Iter<'a, T>, fn(&'a Chunk<T>) -> Iter<'a, T>>;

impl<T> SortedMap<T> {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|chunk| chunk.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> Items<'_, T> {
        self.0.iter().flat_map(|chunk| chunk.iter())
    }
}

impl<T: Keyed> SortedMap<T> {
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&T>
    where
        T::Key: Borrow<Q>,
    {
        let (chunk, position) = self.find(key);
        Some(&self.0.get(chunk)?[position.ok()?])
    }

    /// The items from `key` on.
    pub fn iter_from<'a>(&'a self, key: &T::Key) -> impl Iterator<Item = &'a T> + Clone + use<'a, T> {
        let (chunk, Ok(position) | Err(position)) = self.find(key);
        self.0[chunk..].iter().flat_map(|chunk| chunk.iter()).skip(position)
    }

    /// Gives the item that it replaces.
    pub fn insert(&mut self, item: T) -> Option<T> {
        let (number, position) = self.find(item.key());
        let is_last = number + 1 >= self.0.len();
        // Items that come in order leave full chunks behind them.
        if is_last && (self.0.is_empty() || position == Err(CHUNK)) {
            self.0.push(Arc::new(vec![item]));
            return None;
        }
        let chunk = Arc::make_mut(&mut self.0[number]);
        let position = match position {
            Ok(position) => return Some(std::mem::replace(&mut chunk[position], item)),
            Err(position) => position,
        };
        if chunk.len() == chunk.capacity() {
            chunk.reserve_exact(CHUNK / 16 + 1);
        }
        chunk.insert(position, item);
        if chunk.len() > CHUNK {
            let second = chunk.split_off(CHUNK / 2);
            chunk.shrink_to_fit();
            self.0.insert(number + 1, Arc::new(second));
        }
        None
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<T>
    where
        T::Key: Borrow<Q>,
    {
        let (number, position) = self.find(key);
        let position = position.ok()?;
        let item = Arc::make_mut(&mut self.0[number]).remove(position);
        if self.0[number].is_empty() {
            self.0.remove(number);
        }
        Some(item)
    }

    /// The old and the new item of each key that may have changed since `before`, in order. Some pairs are equal.
    pub fn changes<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = (Option<&'a T>, Option<&'a T>)> {
        let chunks = pair(before.0.iter(), self.0.iter(), |old, new| match Arc::ptr_eq(old, new) {
            true => Ordering::Equal,
            false => old[0].key().cmp(new[0].key()),
        });
        let (old, new): (Vec<_>, Vec<_>) =
            chunks.filter(|(old, new)| old.map(Arc::as_ptr) != new.map(Arc::as_ptr)).unzip();
        let items = |chunks: Vec<Option<&'a Chunk<T>>>| chunks.into_iter().flatten().flat_map(|it| it.iter());
        pair(items(old), items(new), |old, new| old.key().cmp(new.key()))
    }

    /// The chunk that has the key or would get it, and the key's place there.
    fn find<Q: Ord + ?Sized>(&self, key: &Q) -> (usize, Result<usize, usize>)
    where
        T::Key: Borrow<Q>,
    {
        let number = self.0.partition_point(|chunk| chunk[0].key().borrow() <= key).saturating_sub(1);
        let search = |chunk: &Chunk<T>| chunk.binary_search_by(|item| item.key().borrow().cmp(key));
        (number, self.0.get(number).map_or(Err(0), search))
    }
}

impl<K: Ord + Clone, V: Clone> SortedMap<(K, V)> {
    pub fn value<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.get(key).map(|(_, value)| value)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }
}

/// Joins two sorted lists.
fn pair<T>(
    old: impl Iterator<Item = T>,
    new: impl Iterator<Item = T>,
    order: impl Fn(&T, &T) -> Ordering,
) -> impl Iterator<Item = (Option<T>, Option<T>)> {
    let (mut old, mut new) = (old.peekable(), new.peekable());
    std::iter::from_fn(move || {
        let first = match (old.peek(), new.peek()) {
            (None, None) => return None,
            (Some(old), Some(new)) => order(old, new),
            _ => Ordering::Equal,
        };
        Some((old.next_if(|_| first.is_le()), new.next_if(|_| first.is_ge())))
    })
}

impl<K: Ord + Clone, V: Clone> Keyed for (K, V) {
    type Key = K;

    fn key(&self) -> &K {
        &self.0
    }
}

impl<T> Default for SortedMap<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Keyed> FromIterator<T> for SortedMap<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut map = Self::new();
        map.extend(items);
        map
    }
}

impl<T: Keyed> Extend<T> for SortedMap<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        items.into_iter().for_each(|item| drop(self.insert(item)));
    }
}

impl<'a, T> IntoIterator for &'a SortedMap<T> {
    type Item = &'a T;
    type IntoIter = Items<'a, T>;

    fn into_iter(self) -> Items<'a, T> {
        self.iter()
    }
}

impl<T: Keyed + PartialEq> PartialEq for SortedMap<T> {
    fn eq(&self, other: &Self) -> bool {
        self.changes(other).all(|(old, new)| old == new)
    }
}

impl<T: fmt::Debug> fmt::Debug for SortedMap<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_tree_and_its_changes_lead_from_one_copy_to_the_next() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut map, mut tree) = (SortedMap::<(u8, u8)>::new(), BTreeMap::new());
        for _ in 0..2000 {
            let (before, mut replayed) = (map.clone(), tree.clone());
            for _ in 0..random.usize(..4) {
                let (key, value) = (random.u8(..60), random.u8(..));
                match random.bool() {
                    true => assert_eq!(map.insert((key, value)).map(|it| it.1), tree.insert(key, value)),
                    false => assert_eq!(map.remove(&key).map(|it| it.1), tree.remove(&key)),
                }
            }
            assert_eq!(map == before, tree == replayed);
            assert!(map.changes(&before).count() <= 4 * CHUNK);
            for (old, new) in map.changes(&before) {
                assert!(old.is_none_or(|(key, value)| replayed.remove(key) == Some(*value)));
                assert!(new.is_none_or(|(key, value)| replayed.insert(*key, *value).is_none()));
            }
            assert_eq!(replayed, tree);
            let start = random.u8(..60);
            assert!(
                map.iter_from(&start).copied().eq(tree.range(start..).map(|(key, value)| (*key, *value)))
            );
            assert_eq!((map.value(&start), map.len()), (tree.get(&start), tree.len()));
        }
    }
}
