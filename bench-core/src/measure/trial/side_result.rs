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
    /// Whether two spinning threads have the same core.
    pub crowded: bool,
    pub hardware: Hardware,
}
