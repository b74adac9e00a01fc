//! How one side of a trial is set up, timed and verified, and the traits that a back end implements.

mod atomics;
pub mod backend;
pub mod blocks;
pub mod buffer;
pub mod cores;
pub mod devices;
pub mod fill_pattern;
pub mod layout;
pub mod link;
pub mod link_config;
pub mod loops;
pub mod observer;
pub mod oob;
pub(crate) mod trial;
