//! Explains why a transfer fails or is slow, and how to fix it.
//!
//! There are two kinds of evidence: facts about each side's machine, and probe results, which are
//! cases with their outcomes. Rules turn this evidence into findings. `putget doctor` runs its own
//! probes, layer by layer, and `putget run` supplies the results of its scenario. Nothing in this
//! crate changes a system setting.
#![forbid(unsafe_code)]

mod annotate;
mod diagnostics;
mod diff;
mod facts;
pub mod fleet;
mod layer;
mod machine;
mod probe_plan;
mod probe_result;
mod remedies;
mod rules;
mod snapshot;
mod table;
mod text;

pub use annotate::{annotate, annotate_stored};
pub use diagnostics::{Diagnostics, Progress};
pub use diff::diff;
pub use facts::{survey, survey_copy};
pub use probe_plan::DoctorOptions;
pub use snapshot::Snapshot;
pub use text::{fact_list, findings, matrix};

#[cfg(test)]
mod fixtures;
