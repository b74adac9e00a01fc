//! The transports and devices that carried a trial's data.

use serde::{Deserialize, Serialize};

/// The words by which a path says that a one-sided operation was emulated with messages.
const EMULATION: &str = "software emulation";

/// Only `text` is stored in the results. The other fields give the same information to putget's own
/// code.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DataPath {
    /// The path as a row shows it, or `unknown`.
    pub text: String,
    /// Each transport that carries or may carry the data, as far as the library reports it.
    pub lanes: Vec<Lane>,
    /// The NICs of this side that carry the data.
    pub nics: Vec<String>,
    /// Whether the library emulates a one-sided operation with messages.
    pub emulated: bool,
    /// The line rate of this side's port in bytes per second and direction, if the data crosses a
    /// port.
    pub line_rate: Option<f64>,
}

/// A transport on a device, such as `rc_mlx5` on `mlx5_0:1`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    pub transport: String,
    pub device: String,
}

impl Lane {
    pub fn new(transport: &str, device: &str) -> Self {
        Self { transport: transport.into(), device: device.into() }
    }
}

impl DataPath {
    /// Creates a path for which only the description is known.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Creates a path from a text such as `zero-copy over rc_mlx5/mlx5_0:1`, as UCX words it.
    pub fn parse(text: String) -> Self {
        let transports = text.split_once(" over ").unwrap_or_default().1;
        let lanes = transports.split([' ', ',']).filter_map(|word| word.split_once('/'));
        let lanes = lanes.map(|(transport, device)| Lane::new(transport, device)).collect();
        Self { lanes, emulated: text.contains(EMULATION), ..Self::new(text) }
    }

    /// Adds a remark to the end of the text.
    pub fn with_remark(self, remark: &str) -> Self {
        Self { text: format!("{}, {remark}", self.text), ..self }
    }
}
