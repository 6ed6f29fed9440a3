//! Shares one limit fairly. Anyone may use all of it, and once it is reached the largest holder gives way.
//!
//! Holders nest, as in namespace, backend, client, so that having many at one level gains nothing at the one above.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::{Context, Poll, Waker};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Holder;

/// Requests are only counted until they take this fraction of the limit, so that ordinary ones take no lock.
const UNLISTED_FRACTION: usize = 8;
/// When no holder has more than this fraction of the limit, size no longer tells who causes the shortage.
const SMALL_FRACTION: usize = 16;
/// How many permits are looked at to find one that is not busy.
const SEARCH: usize = 512;
/// A holder with this fraction of the limit loses its idle connections even before a larger one loses a busy one.
const LARGE_FRACTION: usize = 4;
/// When this fraction of the limit is shed and has not left, a worker is stalled, and shedding more frees nothing.
const LEAVING_FRACTION: usize = 4;
/// How many of the holders with the most idle connections are looked at.
const IDLE_HOLDERS: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// A holder loses its oldest, which is the likeliest to be forgotten or stalled.
    Connection,
    /// A holder loses its newest, which has had the least work done.
    Request,
    /// A request that stands for its client's connection, and has that connection's status.
    BackendWait,
}

pub struct Ledger<const DEPTH: usize> {
    unit: Unit,
    /// Every permit that exists.
    count: AtomicUsize,
    /// Those of them that were shed, and whose owners have yet to let go.
    leaving: AtomicUsize,
    book: Mutex<Option<Box<Book<DEPTH>>>>,
}

/// One unit of a limit. Its owner must watch [`Permit::poll_shed`].
pub struct Permit<'a, const DEPTH: usize> {
    ledger: &'a Ledger<DEPTH>,
    listing: Option<Box<Listing>>,
}

/// What a permit's owner and the ledger tell each other.
#[derive(Default)]
pub struct PermitState {
    /// In the ledger of client connections.
    number: AtomicU64,
    is_busy: AtomicBool,
    /// A keep-alive connection with nothing to read or write. One that has yet to send a request is not idle.
    is_idle: AtomicBool,
    is_listed_idle: AtomicBool,
    is_shed: AtomicBool,
    waker: Mutex<Option<Waker>>,
}

impl<const DEPTH: usize> Ledger<DEPTH> {
    pub fn new(unit: Unit) -> Self {
        Self { unit, count: AtomicUsize::new(0), leaving: AtomicUsize::new(0), book: Mutex::new(None) }
    }

    /// `None` when the limit is reached and nobody has to give way to these holders.
    pub fn enter(&self, holders: [Holder; DEPTH], limit: usize) -> Option<Permit<'_, DEPTH>> {
        let is_full = |others: usize| others.saturating_sub(self.leaving()) >= limit;
        self.enter_with(holders, limit, is_full, Arc::default)
    }

    /// `is_full` gets the number of other permits. Neither function is called for a permit that is only counted.
    pub fn enter_with(
        &self,
        holders: [Holder; DEPTH],
        limit: usize,
        is_full: impl FnOnce(usize) -> bool,
        status: impl FnOnce() -> Arc<PermitState>,
    ) -> Option<Permit<'_, DEPTH>> {
        let before = self.count.fetch_add(1, Relaxed);
        let mut permit = Permit { ledger: self, listing: None };
        if self.unit != Unit::Connection && before < limit / UNLISTED_FRACTION {
            return Some(permit);
        }
        let mut book = self.book.lock();
        let book = book.get_or_insert_default();
        if is_full(before.min(self.count() - 1)) && !self.shed(book, &holders, limit) {
            return None;
        }
        let (number, status) = (book.next_number, status());
        book.next_number += 1;
        if self.unit == Unit::Connection {
            status.number.store(number, Relaxed);
        }
        book.insert(number, Entry { holders, status: status.clone() });
        permit.listing = Some(Box::new(Listing { number, status, waker: RefCell::new(None) }));
        Some(permit)
    }

    /// For holders that were let in, but find that those who gave way are slow to leave.
    pub fn shed_another(&self, holders: &[Holder; DEPTH], limit: usize) {
        if self.count() > limit
            && self.leaving() < limit.div_ceil(LEAVING_FRACTION)
            && let Some(book) = &mut *self.book.lock()
        {
            self.shed(book, holders, limit);
        }
    }

    /// Lasts until [`PermitState::end_idle`]. It takes the lock only the first time, and after a search found it in use.
    pub fn begin_idle(&self, status: &PermitState) {
        status.is_idle.store(true, SeqCst);
        if !status.is_listed_idle.load(SeqCst)
            && let Some(book) = &mut *self.book.lock()
        {
            status.is_listed_idle.store(true, SeqCst);
            book.list_idle(status.number.load(Relaxed));
        }
    }

    /// For a connection that finds the limit exceeded, sheds an idle one or one of a larger holder. False if none
    /// has to give way.
    pub fn shed_for(&self, connection: &PermitState, limit: usize) -> bool {
        let Some(book) = &mut *self.book.lock() else { return false };
        let holders = book.entries.get(&connection.number.load(Relaxed)).map(|entry| entry.holders);
        holders.is_some_and(|holders| self.shed(book, &holders, limit))
    }

    pub fn count(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub fn leaving(&self) -> usize {
        self.leaving.load(Relaxed)
    }

    fn shed(&self, book: &mut Book<DEPTH>, newcomer: &[Holder; DEPTH], limit: usize) -> bool {
        let victim = book.idle_victim(newcomer[0], limit).or_else(|| {
            let search = Search { book, unit: self.unit, small: (limit / SMALL_FRACTION).max(1) };
            search.victim(&book.all, 0, Some(newcomer))
        });
        self.evict(book, victim)
    }

    fn evict(&self, book: &mut Book<DEPTH>, victim: Option<u64>) -> bool {
        let Some(entry) = victim.and_then(|number| book.remove(number)) else { return false };
        self.leaving.fetch_add(1, Relaxed);
        entry.status.is_shed.store(true, SeqCst);
        entry.status.waker.lock().take().into_iter().for_each(Waker::wake);
        true
    }
}

impl<const DEPTH: usize> Permit<'_, DEPTH> {
    /// Ready once the permit has gone to someone else.
    pub fn poll_shed(&self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(listing) = &self.listing else { return Poll::Pending };
        let mut known = listing.waker.borrow_mut();
        if !known.as_ref().is_some_and(|known| known.will_wake(cx.waker())) {
            *known = Some(cx.waker().clone());
            listing.status.waker.lock().clone_from(&known);
        }
        if listing.status.is_shed() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// `work` is pinned by the caller, since a future that is moved in here would take its size twice.
    pub fn unless_shed<F: Future>(&self, mut work: Pin<&mut F>) -> impl Future<Output = Option<F::Output>> {
        poll_fn(move |cx| match self.poll_shed(cx) {
            Poll::Ready(()) => Poll::Ready(None),
            Poll::Pending => work.as_mut().poll(cx).map(Some),
        })
    }

    /// `None` for a permit that is never shed.
    pub fn status(&self) -> Option<&Arc<PermitState>> {
        self.listing.as_ref().map(|listing| &listing.status)
    }

    pub fn set_busy(&self) {
        self.status().into_iter().for_each(|status| status.set_busy(true));
    }

    /// For when the real holders become known.
    pub fn transfer(&self, holders: [Holder; DEPTH]) {
        if let Some(listing) = &self.listing
            && let Some(book) = &mut *self.ledger.book.lock()
            && let Some(entry) = book.remove(listing.number)
        {
            book.insert(listing.number, Entry { holders, ..entry });
        }
    }
}

impl<const DEPTH: usize> Drop for Permit<'_, DEPTH> {
    fn drop(&mut self) {
        let mut book = self.listing.is_some().then(|| self.ledger.book.lock());
        if let (Some(listing), Some(Some(book))) = (&self.listing, book.as_deref_mut())
            && book.remove(listing.number).is_none()
        {
            self.ledger.leaving.fetch_sub(1, Relaxed);
        }
        self.ledger.count.fetch_sub(1, Relaxed);
    }
}

impl PermitState {
    /// A holder's busy permits are shed after its others.
    pub fn set_busy(&self, is_busy: bool) {
        self.is_busy.store(is_busy, Relaxed);
    }

    pub fn end_idle(&self) {
        self.is_idle.store(false, Relaxed);
    }

    pub fn is_shed(&self) -> bool {
        self.is_shed.load(SeqCst)
    }
}

struct Listing {
    number: u64,
    status: Arc<PermitState>,
    /// A copy of the one in `status`, which spares each poll the lock.
    waker: RefCell<Option<Waker>>,
}

#[derive(Default)]
struct Book<const DEPTH: usize> {
    next_number: u64,
    entries: HashMap<u64, Entry<DEPTH>>,
    all: Account,
    /// Every idle connection, and those that have been used again since a search last met them.
    idle: Account,
}

struct Entry<const DEPTH: usize> {
    holders: [Holder; DEPTH],
    status: Arc<PermitState>,
}

/// What one holder has, and how that divides among the holders within it.
#[derive(Default)]
struct Account {
    numbers: BTreeSet<u64>,
    within: HashMap<Holder, Account>,
    by_size: BTreeSet<(usize, Holder)>,
}

impl<const DEPTH: usize> Book<DEPTH> {
    fn insert(&mut self, number: u64, entry: Entry<DEPTH>) {
        self.all.edit(&entry.holders, &|numbers| numbers.insert(number));
        self.entries.insert(number, entry);
    }

    fn remove(&mut self, number: u64) -> Option<Entry<DEPTH>> {
        let entry = self.entries.remove(&number)?;
        self.all.edit(&entry.holders, &|numbers| numbers.remove(&number));
        if self.idle.numbers.contains(&number) {
            self.idle.edit(&entry.holders, &|numbers| numbers.remove(&number));
        }
        give_back_room(&mut self.entries);
        Some(entry)
    }

    fn list_idle(&mut self, number: u64) {
        if let Some(entry) = self.entries.get(&number) {
            self.idle.edit(&entry.holders, &|numbers| numbers.insert(number));
        }
    }

    fn idle_victim(&mut self, newcomer: Holder, limit: usize) -> Option<u64> {
        loop {
            let number = *self.idle_account(newcomer, limit)?.numbers.first()?;
            let Entry { holders, status } = self.entries.get(&number)?;
            self.idle.edit(holders, &|numbers| numbers.remove(&number));
            // In this order, so that one that becomes idle just now is either seen here or lists itself again.
            status.is_listed_idle.store(false, SeqCst);
            if status.is_idle.load(SeqCst) {
                return Some(number);
            }
        }
    }

    /// Never that of a smaller holder than the newcomer, or a flood would close everyone else's.
    fn idle_account(&self, newcomer: Holder, limit: usize) -> Option<&Account> {
        let size = |holder: &Holder| self.all.within.get(holder).map_or(0, |account| account.numbers.len());
        let (own, &(most, largest)) = (size(&newcomer), self.all.by_size.last()?);
        let least = if most > own + 1 { (limit / LARGE_FRACTION).clamp(own, most) } else { own };
        let idlest = self.idle.by_size.iter().rev().take(IDLE_HOLDERS).map(|(_, holder)| *holder);
        let mut holders = idlest.chain([largest, newcomer]).filter(|holder| size(holder) >= least);
        holders.find_map(|holder| self.idle.within.get(&holder))
    }
}

impl Account {
    fn edit(&mut self, holders: &[Holder], change: &impl Fn(&mut BTreeSet<u64>) -> bool) {
        change(&mut self.numbers);
        let [holder, rest @ ..] = holders else { return };
        let account = self.within.entry(*holder).or_default();
        self.by_size.remove(&(account.numbers.len(), *holder));
        account.edit(rest, change);
        if account.numbers.is_empty() {
            self.within.remove(holder);
            give_back_room(&mut self.within);
        } else {
            self.by_size.insert((account.numbers.len(), *holder));
        }
    }
}

fn give_back_room<T>(map: &mut HashMap<u64, T>) {
    if map.capacity() > 8 * map.len().max(32) {
        map.shrink_to(2 * map.len());
    }
}

struct Search<'a, const DEPTH: usize> {
    book: &'a Book<DEPTH>,
    unit: Unit,
    small: usize,
}

impl<const DEPTH: usize> Search<'_, DEPTH> {
    /// `newcomer` is `None` inside a holder that has to give way.
    fn victim(&self, account: &Account, level: usize, newcomer: Option<&[Holder; DEPTH]>) -> Option<u64> {
        let is_idle = |number: &u64| {
            self.unit == Unit::BackendWait
                || self.book.entries.get(number).is_some_and(|entry| !entry.status.is_busy.load(Relaxed))
        };
        let numbers = account.numbers.iter().copied();
        let Some((most, largest)) = account.by_size.last() else {
            if newcomer.is_some() {
                return None;
            }
            let idle = match self.unit {
                Unit::Connection => numbers.take(SEARCH).find(is_idle),
                Unit::Request | Unit::BackendWait => numbers.rev().take(SEARCH).find(is_idle),
            };
            return idle.or(account.numbers.last().copied());
        };
        // Among hundreds of hung backends a healthy one may be the largest, but its requests are the youngest.
        // Not among the clients of one backend: were it merely slow, no request would live to be answered.
        if level + 1 < DEPTH
            && *most <= self.small
            && let Some(oldest) = numbers.take(SEARCH.min(account.numbers.len() / 2)).find(is_idle)
        {
            return Some(oldest);
        }
        let own = newcomer.and_then(|holders| account.within.get(&holders[level]));
        // Equals do not shed each other.
        if newcomer.is_none() || *most > own.map_or(0, |own| own.numbers.len()) + 1 {
            return self.victim(account.within.get(largest)?, level + 1, None);
        }
        self.victim(own?, level + 1, newcomer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shed<const DEPTH: usize>(permits: &[Permit<'_, DEPTH>]) -> Vec<usize> {
        let mut cx = Context::from_waker(Waker::noop());
        (0..permits.len()).filter(|at| permits[*at].poll_shed(&mut cx).is_ready()).collect()
    }

    #[test]
    fn one_holder_may_take_all_and_gives_way_down_to_an_equal_share() {
        let ledger = Ledger::new(Unit::Connection);
        let first = Vec::from_iter(std::iter::from_fn(|| ledger.enter([1], 6)));
        first[0].set_busy();
        let second = Vec::from_iter(std::iter::from_fn(|| ledger.enter([2], 6)));
        assert_eq!((first.len(), second.len(), shed(&first)), (6, 3, vec![1, 2, 3]));
        assert!(ledger.enter([1], 6).is_none());
        drop((first, second));
        assert_eq!((ledger.count(), ledger.leaving()), (0, 0));
        assert!(ledger.book.lock().as_ref().unwrap().all.within.is_empty());
    }

    #[test]
    fn past_the_limit_a_larger_holder_gives_way_though_it_has_sent_no_request() {
        let ledger = Ledger::new(Unit::Connection);
        let modest = [ledger.enter([2], 8).unwrap()];
        let silent = Vec::from_iter(std::iter::from_fn(|| ledger.enter([1], 8)));
        assert!(!ledger.shed_for(silent[3].status().unwrap(), 6));
        assert!(ledger.shed_for(modest[0].status().unwrap(), 6));
        assert_eq!((shed(&silent), shed(&modest)), (vec![0], vec![]));
    }

    #[test]
    fn an_idle_connection_is_found_behind_any_number_of_busy_ones_but_not_taken_from_a_smaller_holder() {
        let (ledger, limit) = (Ledger::new(Unit::Connection), 2 * SEARCH);
        let modest = [ledger.enter([2], limit).unwrap()];
        let balancer = Vec::from_iter(std::iter::from_fn(|| ledger.enter([1], limit)));
        for permit in modest.iter().chain(&balancer) {
            ledger.begin_idle(permit.status().unwrap());
        }
        balancer[..1000]
            .iter()
            .chain(&balancer[1001..])
            .for_each(|permit| permit.status().unwrap().end_idle());
        let mut more = Vec::from_iter(std::iter::from_fn(|| ledger.enter([1], limit)));
        assert_eq!((more.len(), shed(&balancer)), (1, vec![1000]));

        ledger.begin_idle(balancer[7].status().unwrap());
        more.extend(ledger.enter([1], limit));
        assert_eq!((shed(&balancer), shed(&modest)), (vec![7, 1000], vec![]));
        drop((modest, balancer, more));
        assert!(ledger.book.lock().as_ref().unwrap().idle.within.is_empty());
    }

    #[test]
    fn waiting_for_a_stalled_worker_never_sheds_a_small_holder() {
        let (ledger, limit) = (Ledger::new(Unit::Request), 112);
        let hung = Vec::from_iter((0..limit).map(|at| ledger.enter([1, at as u64 % 5, 0], limit).unwrap()));
        let quiet = Vec::from_iter((0..4).map(|_| ledger.enter([2, 0, 0], limit).unwrap()));
        let _others = Vec::from_iter((0..16).map(|at| ledger.enter([3, at, 0], limit).unwrap()));
        // None of those that were shed leaves, so every waiter asks again and again.
        for _ in 0..limit {
            [[2, 0, 0], [3, 0, 0], [1, 0, 0]].iter().for_each(|holders| ledger.shed_another(holders, limit));
        }
        assert_eq!((shed(&quiet), shed(&hung).len()), (vec![], limit / LEAVING_FRACTION));
    }

    #[test]
    fn many_backends_gain_a_namespace_nothing() {
        let ledger = Ledger::new(Unit::Request);
        let _many = Vec::from_iter((0..64).map(|backend| ledger.enter([1, backend, 0], 64).unwrap()));
        let one = Vec::from_iter(std::iter::from_fn(|| ledger.enter([2, 0, 0], 64)));
        let _more = Vec::from_iter((64..200).filter_map(|backend| ledger.enter([1, backend, 0], 64)));
        assert_eq!((one.len(), shed(&one)), (28, vec![]));
    }

    #[test]
    fn among_many_small_holders_the_longest_wait_gives_way() {
        for spread in [|number| [number, 0, 0], |number| [0, number, 0]] {
            let ledger = Ledger::new(Unit::Request);
            let hung = |numbers: std::ops::Range<u64>| {
                Vec::from_iter(numbers.map(|number| ledger.enter(spread(number), 160).unwrap()))
            };
            let _before = hung(1..400);
            let healthy = Vec::from_iter((0..8).map(|_| ledger.enter(spread(0), 160).unwrap()));
            let _after = hung(400..500);
            assert!(shed(&healthy).is_empty());
        }
    }
}
