//! What putget needs from the operating system: facts, limits, clocks, files, sockets and signals.

pub mod atomic_file;
pub(crate) mod channel;
pub mod clock;
pub mod error_counters;
pub(crate) mod fault_injection;
pub(crate) mod heartbeat;
pub mod host;
pub mod memory_limits;
pub mod random;
pub mod results_file;
pub mod signals;
pub mod text;
