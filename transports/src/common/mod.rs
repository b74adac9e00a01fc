//! Code that several back ends share.

pub mod arrivals;
pub mod blocks;
pub mod cpu_atomics;
pub mod loader;
pub mod mailbox;
pub mod rendezvous;
