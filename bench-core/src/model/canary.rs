//! Canaries are three short cases that use none of the libraries under test, so their results show
//! the state of the machine itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::case::{Case, Mode, Op, TrialLength};
use super::options::PROCESSES;
use crate::Sides;

/// What each canary times.
pub const NAMES: [&str; 3] = ["a cache line between two cores", "a loop on one core", "a memcpy"];
const DURATION: Duration = Duration::from_millis(3);
const TIMEOUT: Duration = Duration::from_secs(1);

/// One reading of the canaries. The first is in nanoseconds per operation, and the other two are in
/// nanoseconds per byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Canaries(pub [Option<f64>; 3]);

/// The cases, in the order of [`NAMES`]. The loop's copies are too small to leave the core. The
/// memcpy has an unusual size, which no implementation is tuned for.
pub(crate) fn cases() -> [Case; 3] {
    [(Mode::Latency, 8, 1), (Mode::Bandwidth, 8, 32), (Mode::Bandwidth, 200_000, 1)].map(
        |(mode, size, window)| {
            let mut case = Case { window, ..Case::new("shm", Op::Put, mode, size) };
            // With one process, both sides run on the initiator's host, even if the run's target is
            // remote.
            case.options = Sides::from_fn(|_| [(PROCESSES.spec.name.into(), "1".into())].into());
            (case.effort.length, case.effort.timeout) = (TrialLength::Duration(DURATION), TIMEOUT);
            case
        },
    )
}

pub(crate) fn cost(case: &Case, ns_per_operation: f64) -> f64 {
    ns_per_operation / if case.mode == Mode::Bandwidth { case.bytes() as f64 } else { 1.0 }
}
