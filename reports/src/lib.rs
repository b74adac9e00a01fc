//! Everything that reads the records of a run: tables, CSV, HTML, comparisons and nightly histories.
//!
//! Each report is a pure function of runs. `import` converts other tools' output into a run, so the
//! same reports work on it.
#![forbid(unsafe_code)]

pub mod accept;
mod answer;
mod axes;
mod chart;
mod columns;
mod compare;
mod cost;
mod csv_file;
mod environment;
mod expect;
mod export;
pub mod files;
mod findings;
pub mod gate;
mod html;
pub mod import;
pub mod nightly;
mod percentiles;
pub mod perftest;
mod placement;
mod plots;
mod ranks;
mod report;
mod row;
mod statistics;
mod stats;
mod summary;
mod table;
mod terminal;
mod text;

pub use compare::{Comparison, SameStack, VERDICT_FILES, verdicts_json, write_verdicts};
pub use csv_file::csv;
pub use export::Export;
pub use placement::placement_table;
pub use ranks::{PAIR_FILES, pair_files};
pub use report::Report;
pub use summary::Summary;
pub use table::{conclusion, table, warnings};
pub use terminal::Terminal;

#[cfg(test)]
mod tests;
