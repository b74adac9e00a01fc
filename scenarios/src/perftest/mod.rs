//! Translates the command lines of ucx_perftest and perftest into cases.
//!
//! Every flag of the original tools is listed in a table. putget either obeys it, warns that it has
//! no effect, or refuses it and says what to use instead.

mod flags;
pub mod ib;
pub mod ucx;

pub use flags::{Common, Phrases, Request};

#[cfg(test)]
mod tests;
