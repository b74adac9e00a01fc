//! One side's results, which the two sides exchange at the end of a trial.

use serde::{Deserialize, Serialize};

use super::ceiling::Hardware;
use crate::model::histogram::Encoded;
use crate::model::path::DataPath;
use crate::model::record::{RequestTimes, SideFacts};

/// What one side has measured and recorded by the end of a trial.
#[derive(Serialize, Deserialize)]
pub struct SideResult {
    pub facts: SideFacts,
    pub path: DataPath,
    pub histogram: Encoded,
    pub device_ns: Option<u64>,
    pub request_times: Option<RequestTimes>,
    /// The rate of each thread, if this side has several that send in bandwidth mode.
    pub thread_ops_per_s: Vec<f64>,
    /// Whether two spinning threads have the same core.
    pub crowded: bool,
    pub hardware: Hardware,
}

impl SideResult {
    /// Adds the rate of each of the other side's threads to that of its counterpart on this side.
    pub fn thread_rates_with(&self, other: &Self) -> Vec<f64> {
        let theirs = other.thread_ops_per_s.iter().chain(std::iter::repeat(&0.0));
        self.thread_ops_per_s.iter().zip(theirs).map(|(own, theirs)| own + theirs).collect()
    }
}
