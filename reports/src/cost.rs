//! The one figure by which a case is compared and followed: less is better.

use bench_core::case::{Case, Mode};
use bench_core::record::Measurement;
use bench_core::units::{format_bandwidth, format_time};
use serde::{Deserialize, Serialize};

use crate::summary::{ns_per_operation, side_by_side};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    Ns,
    NsPerByte,
}

impl Unit {
    pub fn of(case: &Case) -> Self {
        let is_stream = case.mode == Mode::Bandwidth
            && case.rate.is_none()
            && case.size > 0
            && case.op.moves_data();
        if is_stream { Self::NsPerByte } else { Self::Ns }
    }

    /// A cost as people know it: nanoseconds, or bytes per second.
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

/// One trial's, in the case's [`Unit`].
pub fn cost(case: &Case, measurement: &Measurement) -> f64 {
    let time = ns_per_operation(measurement);
    // In an open loop the mean is set by the rate, so only the median can tell a slowdown.
    let median = || case.rate.and(measurement.histogram.as_ref())?.decode().ok()?.percentile(50.0);
    match Unit::of(case) {
        Unit::NsPerByte => time / case.size as f64,
        Unit::Ns => median().map_or(time * side_by_side(case), |median| median as f64),
    }
}

/// A ratio of costs, with three digits or more.
pub fn format_ratio(ratio: f64) -> String {
    let decimals = (2.0 - ratio.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{ratio:.decimals$}")
}
