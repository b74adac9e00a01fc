//! The nightly regression job. It compares a run with its history and with a baseline stack, and
//! shows the trend.

mod baseline;
mod case_result;
mod changes;
mod confirm;
mod events;
mod history;
mod judge;
mod junit;
mod night;
mod store;
mod summary;
mod trend;

use std::path::Path;

pub use history::History;
pub use judge::{Job, judge};
pub use night::Night;
pub use store::Store;

use crate::Report;

/// The names of the files whose contents [`History::reports`] returns, in the same order.
pub const REPORTS: [&str; 3] = ["trend.html", "junit.xml", "summary.md"];

impl History {
    /// The reports on the latest night, or `None` if no night has begun. They are for `folder`, and
    /// link only to the nights' pages that are there.
    pub fn reports(&self, folder: &Path) -> Option<[String; 3]> {
        let headline = self.headline()?;
        let (xml, markdown) = match self.latest.as_ref().filter(|_| self.open_night().is_none()) {
            Some(night) => (junit::xml(night), summary::markdown(self, night, &headline)),
            None => (junit::unfinished(&headline), summary::unfinished(&headline)),
        };
        Some([trend::page(self, &headline, folder), xml, markdown])
    }
}

impl Report<'_> {
    /// Adds a night's verdict to the top of the page of that night's run.
    pub fn of_night(self, number: u32, night: &Night) -> Self {
        Self { night: Some(night.headline(number)), ..self }
    }
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
