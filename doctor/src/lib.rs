//! Says why a transfer fails or crawls, and what fixes it.
//!
//! There are two kinds of evidence: facts about each side's machine, and attempts, which are cases
//! with their outcomes. Rules turn them into findings. `putget doctor` makes its own attempts,
//! layer by layer, and `putget run` brings those of its scenario. Nothing here changes a setting.
#![forbid(unsafe_code)]

mod annotate;
mod attempt;
mod diff;
mod exam;
mod facts;
mod ladder;
mod layer;
mod machine;
mod remedies;
mod rules;
mod snapshot;
mod text;

pub use annotate::annotate;
pub use diff::diff;
pub use exam::{Exam, Progress};
pub use facts::{survey, survey_copy};
pub use ladder::Wishes;
pub use snapshot::Snapshot;
pub use text::{fact_list, findings, matrix};

#[cfg(test)]
mod fixtures;
