//! Everything that yields cases: scenario files, the built-in scenarios, and case flags.
//!
//! A file's `[defaults]`, each of its `[[test]]` tables and the command line are layers with the
//! same keys. Later layers override earlier ones, and a test is the product of its axes.
#![forbid(unsafe_code)]

mod budget;
mod cases;
mod effort;
mod entry;
mod expand;
mod extent;
mod file;
mod keys;
mod layer;
mod library;
pub mod perftest;
mod plan;
mod values;

pub use entry::Mistake;
pub use keys::{KEYS, Key};
pub use library::built_in;
pub use plan::{Plan, plan, remove_without_effect, unread_variables};
pub use values::{assignment, read_variable};

#[cfg(test)]
mod tests;
