//! Where a loop records the times that it measures.
//!
//! The loop only appends clock ticks to a list. They are converted and enter the histogram after the
//! batch, when the clock has stopped.

use super::Batch;
use crate::model::case::MAX_KEPT_SAMPLES;
use crate::model::histogram::Histogram;
use crate::os::clock::{Clock, Ticks};

/// The list holds at most this many samples, which is more than a batch takes by default. Any further
/// ones enter the histogram at once.
const MAX_LISTED: usize = MAX_KEPT_SAMPLES as usize;

pub(crate) struct Samples {
    /// The samples of the running batch.
    listed: Vec<Ticks>,
    /// Untimed batches also take samples, to warm up that code, but those are dropped.
    is_timed: bool,
    clock: Clock,
    kept: usize,
    pub histogram: Histogram,
    /// The first `kept` samples in order, in nanoseconds.
    pub in_order: Vec<u64>,
}

impl Samples {
    pub fn keeping(kept: usize) -> Self {
        let (listed, is_timed, histogram, in_order) = Default::default();
        Self { listed, is_timed, clock: Clock::get(), kept, histogram, in_order }
    }

    pub fn begin_batch(&mut self, batch: &Batch) {
        self.is_timed = batch.timed;
        let expected = match batch.least_time {
            Some(_) => MAX_LISTED,
            None => (batch.count / batch.sample_every + 1).min(MAX_LISTED as u64) as usize,
        };
        if self.listed.capacity() < expected {
            // Filling the list first touches its pages, so that recording causes no page fault.
            self.listed = vec![1; expected.next_power_of_two().min(MAX_LISTED)];
            self.listed.clear();
        }
    }

    #[inline(always)]
    pub fn record(&mut self, ticks: Ticks) {
        if self.listed.len() != self.listed.capacity() {
            self.listed.push(ticks);
        } else {
            self.record_at_once(ticks);
        }
    }

    #[cold]
    fn record_at_once(&mut self, ticks: Ticks) {
        if self.is_timed {
            self.histogram.record(self.clock.nanoseconds(0, ticks));
        }
    }

    pub fn end_batch(&mut self) {
        for ticks in self.listed.drain(..).filter(|_| self.is_timed) {
            let nanoseconds = self.clock.nanoseconds(0, ticks);
            self.histogram.record(nanoseconds);
            if self.in_order.len() < self.kept {
                self.in_order.push(nanoseconds);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::layout::{Purpose, RowOrder};

    #[test]
    fn every_sample_of_a_timed_batch_is_counted_and_no_other() {
        let (mut samples, clock) = (Samples::keeping(3), Clock::get());
        let order = RowOrder { purpose: Purpose::Rotation, rows: 1, period: 1, first: 0 };
        let beyond = MAX_LISTED as u64 + 5;
        for (count, timed) in [(beyond, false), (2, true), (beyond, true)] {
            samples.begin_batch(&Batch { timed, ..Batch::untimed(count, order, 1) });
            (1..=count).for_each(|number| samples.record(number * 1000));
            samples.end_batch();
        }
        assert_eq!(samples.histogram.samples(), 2 + beyond);
        assert_eq!(samples.in_order, [1000, 2000, 1000].map(|ticks| clock.nanoseconds(0, ticks)));
    }
}
