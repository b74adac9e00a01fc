//! A case's cost: the single number by which it is compared and tracked over time. Lower is better.

use bench_core::model::case::{Case, Mode};
use bench_core::model::record::{Measurement, TrialRecord};
use bench_core::model::traffic::PairStats;
use bench_core::model::units::{format_bandwidth, format_time};
use serde::{Deserialize, Serialize};

use crate::stats::{ns_per_operation, side_by_side};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    Ns,
    NsPerByte,
}

impl Unit {
    /// The unit of [`Metric::Mean`] for this case.
    pub fn of(case: &Case) -> Self {
        let is_stream = case.mode == Mode::Bandwidth
            && case.rate.is_none()
            && case.size > 0
            && case.op.moves_data();
        if is_stream { Self::NsPerByte } else { Self::Ns }
    }

    /// Converts a cost to the unit that is displayed: nanoseconds, or bytes per second.
    pub fn figure(self, cost: f64) -> f64 {
        match self {
            Self::Ns => cost,
            Self::NsPerByte => 1e9 / cost,
        }
    }

    pub fn show(self, cost: f64) -> String {
        match self {
            Self::Ns => format_time(self.figure(cost)),
            Self::NsPerByte => format_bandwidth(self.figure(cost)),
        }
    }
}

/// Selects which of a launch's results is its cost.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Metric {
    /// The mean time, or in bandwidth mode the time per byte. With a `rate` it is the median time,
    /// because a single pause would dominate the mean of the queued operations.
    #[default]
    Mean,
    P50,
    P99,
    P999,
}

impl Metric {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn unit(self, case: &Case) -> Unit {
        if self == Self::Mean { Unit::of(case) } else { Unit::Ns }
    }

    /// The percentile that gives the cost, or `None` if the cost comes from the elapsed time.
    pub(crate) fn percent(self, case: &Case) -> Option<f64> {
        match self {
            Self::Mean => case.rate.map(|_| 50.0),
            Self::P50 => Some(50.0),
            Self::P99 => Some(99.0),
            Self::P999 => Some(99.9),
        }
    }

    /// The cost of one launch. With a traffic pattern, it is the cost of the slowest pair.
    pub fn cost(self, case: &Case, trial: &TrialRecord) -> Option<f64> {
        let measurement = trial.measurement.as_ref()?;
        let pairs = trial.traffic.iter().flat_map(|traffic| &traffic.pairs);
        let slowest = pairs.filter_map(|pair| self.cost_of_pair(case, pair)).reduce(f64::max);
        slowest.or_else(|| self.cost_of_whole(case, measurement))
    }

    /// The cost of the measurement as a whole. If there are too few samples for the percentile, the
    /// maximum is used instead.
    pub(crate) fn cost_of_whole(self, case: &Case, measurement: &Measurement) -> Option<f64> {
        let Some(percent) = self.percent(case) else {
            return Some(from_elapsed_time(case, ns_per_operation(measurement)));
        };
        let time = match &measurement.imported {
            Some(imported) => imported.percentiles.iter().find(|(at, _)| *at == percent)?.1,
            None => {
                let histogram = measurement.histogram.as_ref()?.decode().ok()?;
                histogram.percentile(percent).or(histogram.max())?
            }
        };
        Some(time.max(1) as f64)
    }

    pub(crate) fn cost_of_pair(self, case: &Case, pair: &PairStats) -> Option<f64> {
        let from_elapsed = (pair.operations > 0 && pair.elapsed_ns > 0)
            .then(|| from_elapsed_time(case, pair.elapsed_ns as f64 / pair.operations as f64));
        let time = |time: Option<u64>| time.map(|time| time.max(1) as f64);
        match self {
            Self::Mean => time(case.rate.and(pair.p50_ns)).or(from_elapsed),
            Self::P50 => time(pair.p50_ns),
            Self::P99 => time(pair.p99_ns.or(pair.p50_ns)),
            Self::P999 => time(pair.p999_ns.or(pair.p99_ns).or(pair.p50_ns)),
        }
    }
}

fn from_elapsed_time(case: &Case, ns_per_operation: f64) -> f64 {
    match Unit::of(case) {
        Unit::NsPerByte => ns_per_operation / case.bytes() as f64,
        Unit::Ns => ns_per_operation * side_by_side(case),
    }
}

/// Formats a ratio of costs as a gain or a loss, such as `9.26× faster`.
pub fn format_change(ratio: f64) -> String {
    format!(
        "{}× {}",
        format_ratio(ratio.max(1.0 / ratio)),
        if ratio > 1.0 { "slower" } else { "faster" }
    )
}

/// Formats a ratio of costs with at least three significant digits.
pub fn format_ratio(ratio: f64) -> String {
    let decimals = (2.0 - ratio.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{ratio:.decimals$}")
}
