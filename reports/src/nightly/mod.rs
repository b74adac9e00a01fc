//! A regression job: screen a run against its history, confirm suspects on fresh launches, and
//! show the trend.
//!
//! Other programs on a machine only ever slow a launch down, so a night's figure for a case is its
//! fastest launch. Nothing here starts a process: a [`Bench`] does, so that tests can simulate one.

mod baseline;
mod canary;
mod changes;
mod confirm;
mod history;
mod judge;
mod junit;
mod store;
mod summary;
mod trend;

use bench_core::Result;
use bench_core::case::Case;
use bench_core::record::Trial;

pub use canary::Canaries;
pub use history::{History, Night};
pub use judge::{Rules, judge};
pub use store::Store;

/// What measures for a night.
pub trait Bench {
    /// One trial of each case, in workers that have served no earlier launch.
    fn launch(&mut self, cases: &[&Case]) -> Result<Vec<Trial>>;

    /// Waits a moment for a busy machine to calm down, or says that it has waited long enough.
    fn wait(&mut self) -> bool;
}

/// The files that [`History::reports`] fills.
pub const REPORTS: [&str; 3] = ["trend.html", "junit.xml", "summary.md"];

impl History {
    /// On the latest night, if there is one.
    pub fn reports(&self) -> Option<[String; 3]> {
        let night = self.latest.as_ref()?;
        Some([trend::page(self, night), junit::xml(night), summary::markdown(self, night)])
    }
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
