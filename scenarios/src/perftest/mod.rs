//! The command lines of ucx_perftest and perftest, as cases.
//!
//! Every flag of the originals is in a table. It is obeyed, or said to have no effect, or refused
//! with what to use instead.

mod flags;
pub mod ib;
pub mod ucx;

pub use flags::{Common, Request};

#[cfg(test)]
mod tests;
