//! The data model: cases, outcomes, records and their units. Nothing in this module does I/O.

pub mod canary;
pub mod case;
pub(crate) mod cause;
pub mod choices;
pub mod cpu_list;
pub(crate) mod error;
pub mod facts;
pub mod finding;
pub mod histogram;
pub mod imported;
pub mod local_ranks;
pub mod memory;
pub mod options;
pub mod outcome;
pub mod path;
pub mod payload;
pub mod placement;
pub mod progress;
pub mod rate;
pub mod record;
pub mod secrets;
pub mod side;
pub mod traffic;
pub mod units;
