//! Builds cases from scenario files, the built-in scenarios, case flags, and the command lines of the
//! drop-in commands.
//!
//! A file's `[defaults]`, each of its `[[test]]` tables and the command line all take the same keys,
//! and each overrides the ones before it. A test's cases are the product of its axes.
#![forbid(unsafe_code)]

mod budget;
mod builtin;
mod cases;
mod effort;
mod entry;
mod expand;
mod file;
mod key_set;
mod keys;
mod kv_cache;
pub mod perftest;
mod plan;
mod plan_size;
mod ranges;
mod values;

pub use builtin::built_in;
pub use entry::ScenarioError;
pub use keys::{KEYS, Key};
pub use plan::{Plan, plan, remove_without_effect, unread_variables};
pub use values::{assignment, read_label, read_variable};

#[cfg(test)]
mod tests;
