//! HDR histograms of nanoseconds, and their stored form.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::ZlibDecoder;
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer};
use serde::{Deserialize, Serialize};

use crate::{Context, Error, Result};

/// One hour. Longer times are recorded as this value.
const MAX_NS: u64 = 3_600_000_000_000;
const SIGNIFICANT_DIGITS: u8 = 3;
/// The limit on the uncompressed encoding. With the largest count in every bucket, it takes 305 kB.
const MAX_BYTES: u64 = 512 << 10;
/// About a century of samples at a billion per second. Sums of such counts do not overflow.
const MAX_SAMPLES: u64 = 1 << 61;

#[derive(Clone, Debug, PartialEq)]
pub struct Histogram(hdrhistogram::Histogram<u64>);

/// Base64 of HdrHistogram's compressed V2 encoding, which its libraries in every language read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Encoded(String);

impl Default for Histogram {
    fn default() -> Self {
        let fixed = hdrhistogram::Histogram::new_with_bounds(1, MAX_NS, SIGNIFICANT_DIGITS);
        Self(fixed.expect("the bounds are valid"))
    }
}

impl Histogram {
    /// Records a sample, and never allocates. A time too short for the clock counts as 1 ns.
    #[inline]
    pub fn record(&mut self, nanoseconds: u64) {
        // Recording cannot fail for a value within the bounds.
        let _ = self.0.record(nanoseconds.clamp(1, MAX_NS));
    }

    pub fn merge(&mut self, other: &Self) -> Result<()> {
        if self.samples().saturating_add(other.samples()) > MAX_SAMPLES {
            return Err(Error::failed("merging histograms: they have impossibly many samples"));
        }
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

    pub fn mean(&self) -> Option<f64> {
        (!self.0.is_empty()).then(|| self.0.mean())
    }

    pub fn stdev(&self) -> f64 {
        self.0.stdev()
    }

    /// Returns `None` unless there are enough samples for one to lie above the percentile. For
    /// example, the 99th needs 100 samples.
    pub fn percentile(&self, percent: f64) -> Option<u64> {
        let above = self.samples() as f64 * (100.0 - percent) / 100.0;
        (above >= 1.0 - 1e-9).then(|| self.0.value_at_percentile(percent))
    }

    /// Returns every sample in ascending order, each as the middle of its bucket.
    pub fn sorted(&self) -> impl Iterator<Item = u64> {
        self.0.iter_recorded().flat_map(|bucket| {
            let middle = self.0.median_equivalent(bucket.value_iterated_to());
            std::iter::repeat_n(middle, bucket.count_at_value() as usize)
        })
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
        let bytes = inflate(&STANDARD.decode(&self.0).context(DECODING)?)?;
        let histogram = Deserializer::new().deserialize(&mut bytes.as_slice());
        let histogram = histogram.map(Histogram).context(DECODING)?;
        if histogram.samples() > MAX_SAMPLES {
            return Err("it has impossibly many samples").context(DECODING);
        }
        Ok(histogram)
    }
}

const DECODING: &str = "decoding a histogram";

/// Returns the uncompressed encoding. It validates the header, because the decoder allocates as much
/// memory as a header asks for.
fn inflate(compressed: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let stream = ZlibDecoder::new(compressed.get(8..).unwrap_or_default());
    stream.take(MAX_BYTES).read_to_end(&mut bytes).context(DECODING)?;
    let length = (bytes.len() as u32).wrapping_sub(40);
    let header = [
        &0x1c84_9313_u32.to_be_bytes()[..],
        &length.to_be_bytes(),
        &u64::from(SIGNIFICANT_DIGITS).to_be_bytes(),
        &1_u64.to_be_bytes(),
        &MAX_NS.to_be_bytes(),
    ];
    if !bytes.starts_with(&header.concat()) {
        return Err("it is truncated, or its range is not the one that putget uses")
            .context(DECODING);
    }
    Ok(bytes)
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

    #[test]
    fn the_fullest_decodes_and_a_larger_one_is_refused() {
        let mut full = Histogram::default();
        let mut value = 1;
        while value < MAX_NS {
            full.0.record_n(value, 1 << 45).unwrap();
            value = full.0.next_non_equivalent(value);
        }
        assert_eq!(full.encode().decode().unwrap(), full);
        assert!(full.clone().merge(&full).unwrap_err().to_string().contains("impossibly many"));

        let wide = Histogram(hdrhistogram::Histogram::new_with_max(1 << 62, 5).unwrap());
        assert!(wide.encode().decode().unwrap_err().to_string().contains("its range"));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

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
