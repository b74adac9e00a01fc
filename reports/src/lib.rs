//! Everything that reads records. Each report is a pure function of a run.
#![forbid(unsafe_code)]

mod columns;
mod csv_file;
mod expect;
mod findings;
mod html;
pub mod perftest;
mod summary;
mod table;

pub use csv_file::csv;
pub use html::html;
pub use summary::Summary;
pub use table::{table, warnings};

#[cfg(test)]
mod tests;
