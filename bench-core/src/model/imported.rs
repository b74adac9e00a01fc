//! Results that were imported from another tool, which reports less than putget measures.
//!
//! In an imported measurement, a count of 0 means that the tool did not print that count.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Imported {
    pub tool: String,
    /// The file and line that the result came from.
    pub source: String,
    /// It replaces the elapsed time divided by the number of operations, which few tools print.
    pub ns_per_operation: f64,
    /// Whether the tool printed no mean, so that `ns_per_operation` is its median.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_mean: bool,
    pub min_ns: Option<u64>,
    pub max_ns: Option<u64>,
    /// Each entry is a percentile, such as 99.9, and its value in nanoseconds.
    pub percentiles: Vec<(f64, u64)>,
    /// Notes on what the file did not state, and what the import assumed instead.
    pub notes: Vec<String>,
}
