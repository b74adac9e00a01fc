//! HDR histograms of nanoseconds, and their stored form.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer};
use serde::{Deserialize, Serialize};

use crate::{Context, Result};

/// An hour. Longer times are recorded as this.
const LONGEST_NS: u64 = 3_600_000_000_000;
const SIGNIFICANT_DIGITS: u8 = 3;

#[derive(Clone, Debug, PartialEq)]
pub struct Histogram(hdrhistogram::Histogram<u64>);

/// Base64 of HdrHistogram's compressed V2 encoding, which its libraries in every language read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Encoded(String);

impl Default for Histogram {
    fn default() -> Self {
        let fixed = hdrhistogram::Histogram::new_with_bounds(1, LONGEST_NS, SIGNIFICANT_DIGITS);
        Self(fixed.expect("the bounds are valid"))
    }
}

impl Histogram {
    /// Never allocates. A time too short for the clock counts as 1 ns.
    #[inline]
    pub fn record(&mut self, nanoseconds: u64) {
        self.0.saturating_record(nanoseconds.max(1));
    }

    /// Also touches every page, so that recording causes no page fault.
    pub(crate) fn reset(&mut self) {
        self.0.reset();
    }

    pub fn merge(&mut self, other: &Self) -> Result<()> {
        self.0.add(&other.0).context("merging histograms")
    }

    pub fn samples(&self) -> u64 {
        self.0.len()
    }

    pub fn min(&self) -> Option<u64> {
        (!self.0.is_empty()).then(|| self.0.min())
    }

    pub fn max(&self) -> Option<u64> {
        (!self.0.is_empty()).then(|| self.0.max())
    }

    pub fn stdev(&self) -> f64 {
        self.0.stdev()
    }

    /// `None` unless there are enough samples for one to lie above it: 100 for the 99th.
    pub fn percentile(&self, percent: f64) -> Option<u64> {
        let above = self.samples() as f64 * (100.0 - percent) / 100.0;
        (above >= 1.0 - 1e-9).then(|| self.0.value_at_percentile(percent))
    }

    pub fn encode(&self) -> Encoded {
        let mut bytes = Vec::new();
        let written = V2DeflateSerializer::new().serialize(&self.0, &mut bytes);
        written.expect("counts fit the encoding, and a vector takes any length");
        Encoded(STANDARD.encode(bytes))
    }
}

impl Encoded {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn decode(&self) -> Result<Histogram> {
        let bytes = STANDARD.decode(&self.0).context("decoding a histogram")?;
        let histogram = Deserializer::new().deserialize(&mut bytes.as_slice());
        histogram.map(Histogram).context("decoding a histogram")
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn of(samples: impl IntoIterator<Item = u64>) -> Histogram {
        let mut histogram = Histogram::default();
        samples.into_iter().for_each(|sample| histogram.record(sample));
        histogram
    }

    #[test]
    fn a_percentile_needs_enough_samples() {
        assert_eq!(of(1..=99).percentile(99.0), None);
        assert_eq!(of(1..=100).percentile(99.0), Some(99));
        assert_eq!(of(1..=999).percentile(99.9), None);
        assert!(of(1..=1000).percentile(99.9).is_some());
        assert_eq!((of([]).min(), of([]).max(), of([7]).percentile(50.0)), (None, None, None));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded() })]

        #[test]
        fn stored_parts_merge_to_the_whole(
            a in vec(1..1u64 << 36, 1..200),
            b in vec(1..5000u64, 1..200),
        ) {
            let mut merged = of(a.clone()).encode().decode().unwrap();
            merged.merge(&of(b.clone()).encode().decode().unwrap()).unwrap();

            let mut all = [a, b].concat();
            all.sort_unstable();
            let median = all[all.len().div_ceil(2) - 1];
            prop_assert_eq!(merged.samples(), all.len() as u64);
            prop_assert!(merged.percentile(50.0).unwrap().abs_diff(median) <= median / 1000);
        }
    }
}
