//! What a gate says of one case, and of all of them.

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
    /// A history has followed it, and tonight's plan lacks it.
    Vanished,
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

    pub fn has_moved(self) -> bool {
        matches!(self, Self::Worse | Self::Better)
    }

    /// Its class in a page.
    pub fn class(self) -> Option<&'static str> {
        match self {
            Self::Better | Self::Fixed => Some("good"),
            _ => self.is_failure().then_some("bad"),
        }
    }
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Passed,
    /// Nothing is worse, but some cases are undecided.
    NothingWorse,
    /// Nothing is proved worse, but an undecided case looks much slower, or the gate is strict.
    Undecided,
    Failed,
}

impl Status {
    /// Each case is its verdict, and whether it keeps the gate from passing if it is undecided.
    pub(crate) fn of(cases: impl Iterator<Item = (Verdict, bool)>) -> Self {
        let status = |(verdict, blocks): (Verdict, bool)| match verdict {
            Verdict::Unmeasured => None,
            Verdict::Inconclusive if blocks => Some(Self::Undecided),
            Verdict::Inconclusive => Some(Self::NothingWorse),
            _ => Some(Self::of_success(!verdict.is_failure())),
        };
        cases.filter_map(status).max().unwrap_or(Self::Failed)
    }

    pub(crate) fn of_success(is_success: bool) -> Self {
        if is_success { Self::Passed } else { Self::Failed }
    }

    /// What goes before a headline.
    pub(crate) fn mark(self) -> &'static str {
        match self {
            Self::Passed => "✓ ",
            Self::NothingWorse => "",
            Self::Undecided => "? ",
            Self::Failed => "✕ ",
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Passed | Self::NothingWorse => 0,
            Self::Failed => 1,
            Self::Undecided => 3,
        }
    }
}
