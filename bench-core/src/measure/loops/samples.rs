//! Where a loop records the times that it measures.

use crate::model::histogram::Histogram;

#[derive(Default)]
pub(crate) struct Samples {
    pub histogram: Histogram,
    /// The first samples in order, as many as its capacity.
    pub in_order: Vec<u64>,
}

impl Samples {
    pub fn keeping(count: usize) -> Self {
        // Filling the list first touches its pages, so that recording causes no page fault.
        let mut in_order = vec![1; count];
        in_order.clear();
        Self { histogram: Histogram::default(), in_order }
    }

    #[inline(always)]
    pub fn record(&mut self, nanoseconds: u64) {
        self.histogram.record(nanoseconds);
        if self.in_order.len() < self.in_order.capacity() {
            self.in_order.push(nanoseconds);
        }
    }
}
