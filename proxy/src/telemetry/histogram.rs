//! A histogram that one thread writes.

const MAX_BOUNDS: usize = 13;

/// The upper bounds of a histogram's buckets, in the unit that it counts in.
pub struct Scale {
    pub bounds: &'static [u64],
    /// How many of that unit make the exported one.
    pub per_unit: f64,
}

/// The sum shares a cache line with the lowest buckets, where most values fall.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Histogram {
    pub sum: u64,
    /// Not cumulative. The one after the last bound is for everything above.
    pub counts: [u64; MAX_BOUNDS + 1],
}

impl Histogram {
    pub fn observe(&mut self, scale: &Scale, value: u64) {
        self.counts[scale.bounds.iter().take(MAX_BOUNDS).take_while(|bound| value > **bound).count()] += 1;
        self.sum = self.sum.wrapping_add(value);
    }

    pub fn observe_time(&mut self, scale: &Scale, time: std::time::Duration) {
        self.observe(scale, u64::try_from(time.as_micros()).unwrap_or(u64::MAX));
    }

    pub fn add(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.sum = self.sum.wrapping_add(other.sum);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}
