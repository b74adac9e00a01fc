//! What a comparison or a night says of one case.

use serde::{Deserialize, Serialize};

/// From most to least in need of a look.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    /// It used to be measured, and is not.
    Broken,
    /// It would fail a plain run.
    Failed,
    Worse,
    Better,
    /// It is measured, and used not to be.
    Fixed,
    Inconclusive,
    Same,
    /// There is nothing to hold it against yet.
    New,
    Unmeasured,
}

impl Verdict {
    pub fn is_failure(self) -> bool {
        self <= Self::Worse
    }

    /// Its class in a page.
    pub fn class(self) -> Option<&'static str> {
        match self {
            Self::Better | Self::Fixed => Some("good"),
            _ => self.is_failure().then_some("bad"),
        }
    }
}
