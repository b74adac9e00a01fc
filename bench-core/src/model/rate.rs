//! The load that an open loop offers: how many operations it starts, and how evenly.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

/// The load in each direction.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Rate {
    PerSecond(f64),
    Bandwidth {
        bytes_per_s: f64,
    },
    /// A share of the rate that the trial's fastest batch of warm-up has reached.
    OfMaximum {
        percent: f64,
    },
}

impl Rate {
    /// The operations in a second, unless the trial must first find its maximum.
    pub fn per_second(self, bytes_of_each: u64) -> Option<f64> {
        match self {
            Self::PerSecond(rate) => Some(rate),
            Self::Bandwidth { bytes_per_s } => Some(bytes_per_s / bytes_of_each as f64),
            Self::OfMaximum { .. } => None,
        }
    }
}

/// This is the spelling in a case's id.
impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::PerSecond(rate) => write!(f, "{rate}/s"),
            Self::Bandwidth { bytes_per_s } => {
                let units = [(1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
                let (scale, unit) = units
                    .into_iter()
                    .find(|(scale, _)| bytes_per_s >= *scale)
                    .unwrap_or((1.0, "B"));
                write!(f, "{}{unit}/s", bytes_per_s / scale)
            }
            Self::OfMaximum { percent } => write!(f, "{percent}%"),
        }
    }
}

/// How the starts of operations are spread over time.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Arrivals {
    #[default]
    Uniform,
    /// At random and independently of each other, as the requests of many users come.
    Poisson,
}
