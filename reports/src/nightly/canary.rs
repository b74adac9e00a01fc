//! Cases that use none of the libraries under test, and so tell the state of the machine.

use std::time::Duration;

use bench_core::case::{Case, Length, Mode, Op};
use bench_core::{Result, Sides};
use serde::{Deserialize, Serialize};

use super::Bench;
use crate::cost::cost;
use crate::statistics::quantile;

/// The clock's is a loop of copies too small to leave the core. The memcpy's size is one that
/// nobody tunes for.
const CANARIES: [(&str, Mode, u64); 3] = [
    ("the cache-line", Mode::Latency, 8),
    ("the clock", Mode::Bandwidth, 8),
    ("the memcpy", Mode::Bandwidth, 200_000),
];
const DURATION: Duration = Duration::from_millis(10);
/// Up to this many times their usual cost, the machine counts as calm.
pub const CALM: f64 = 1.15;

/// The cost of each, where it could be measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Canaries(pub(super) [Option<f64>; 3]);

impl Canaries {
    pub fn measure(bench: &mut impl Bench) -> Result<Self> {
        let cases = CANARIES.map(|(_, mode, size)| {
            let mut case = Case::new("shm", Op::Put, mode, size);
            // One process keeps them on the initiator's host, wherever the target is.
            case.options = Sides::from_fn(|_| [("processes".into(), "1".into())].into());
            case.window = if mode == Mode::Bandwidth { 32 } else { 1 };
            case.effort.length = Length::Duration(DURATION);
            case
        });
        let trials = bench.launch(&cases.each_ref())?;
        Ok(Self(std::array::from_fn(|n| Some(cost(&cases[n], trials[n].measurement.as_ref()?)))))
    }

    /// The slower reading of each.
    pub fn worst(self, other: Self) -> Self {
        Self(std::array::from_fn(|n| self.0[n].into_iter().chain(other.0[n]).reduce(f64::max)))
    }

    /// What each costs on the calmer of these nights.
    pub(super) fn usual(nights: impl Iterator<Item = Self> + Clone) -> Self {
        Self(std::array::from_fn(|n| {
            let costs: Vec<f64> = nights.clone().filter_map(|night| night.0[n]).collect();
            (!costs.is_empty()).then(|| quantile(costs, 0.25))
        }))
    }

    /// How many times slower than usual the worst of them is, at least 1, and its name.
    pub(super) fn disturbance(self, usual: Self) -> (f64, &'static str) {
        let ratio = |n: usize| Some((self.0[n]? / usual.0[n]?, CANARIES[n].0));
        let worse = |a: (f64, _), b: (f64, _)| if b.0 > a.0 { b } else { a };
        (0..CANARIES.len()).filter_map(ratio).fold((1.0, "no"), worse)
    }
}
