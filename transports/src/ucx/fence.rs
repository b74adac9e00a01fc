//! In a ping-pong, a flag tells the other side that a put has arrived. This module decides how to
//! keep the flag from overtaking the data, and what that costs.
//!
//! Within one lane a weak fence keeps the order and costs nothing. Between two lanes the data must
//! be flushed first, which takes a round trip. From 1.16 on, UCX's default fence always flushes.

use std::ffi::CStr;

use bench_core::model::case::{Case, Op};

/// What putget does between the put of the data and the put of its flag.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fence {
    /// `ucp_worker_fence`, in a mode in which it returns at once.
    Weak,
    /// `ucp_worker_fence`, in a mode in which UCX waits for a round trip.
    Strong,
    /// `ucp_ep_flush_nbx`, because a weak fence does not order operations on different lanes.
    Flush,
    /// No call. putget waits for the put's own completion, on a path where that proves its arrival.
    Completion,
}

impl Fence {
    pub fn takes_a_round_trip(self) -> bool {
        matches!(self, Self::Strong | Self::Flush)
    }
}

/// The user's `UCX_FENCE_MODE`, and whether they have set `UCX_PROTO_ENABLE`.
pub struct Environment {
    mode: Option<String>,
    sets_proto_enable: bool,
}

impl Environment {
    pub fn read() -> Self {
        let mode = std::env::var("UCX_FENCE_MODE").ok().map(|mode| mode.to_lowercase());
        Self { mode, sets_proto_enable: std::env::var_os("UCX_PROTO_ENABLE").is_some() }
    }

    /// The `FENCE_MODE` that putget sets on a context, if any. `ep_based` needs UCX's newer
    /// protocols, which `UCX_PROTO_ENABLE` can turn off.
    pub fn chosen_mode(&self, version: (u32, u32)) -> Option<&'static CStr> {
        match version {
            _ if self.mode.is_some() || version < (1, 16) => None,
            _ if version >= (1, 19) && !self.sets_proto_enable => Some(c"ep_based"),
            _ => Some(c"weak"),
        }
    }

    /// `one_lane` says that the data and the flag are known to take the same lane.
    pub fn fence(&self, version: (u32, u32), one_lane: bool) -> Fence {
        let chosen = self.chosen_mode(version).and_then(|mode| mode.to_str().ok());
        match (chosen.or(self.mode.as_deref()), one_lane) {
            // Before 1.15, `UCX_FENCE_MODE` does not exist, and puts use only one lane.
            _ if version < (1, 15) => Fence::Weak,
            (Some("weak"), false) => Fence::Flush,
            (Some("ep_based"), false) | (Some("strong"), _) => Fence::Strong,
            (Some("auto"), _) if version >= (1, 16) => Fence::Strong,
            _ => Fence::Weak,
        }
    }
}

/// Whether a flag in the other side's memory announces each put.
pub fn flags_puts(case: &Case) -> bool {
    case.op == Op::Put && case.is_ping_pong() && !case.memory.on_device()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fences(mode: Option<&str>, minor: u32) -> [Fence; 2] {
        let environment = Environment { mode: mode.map(String::from), sets_proto_enable: false };
        [true, false].map(|one_lane| environment.fence((1, minor), one_lane))
    }

    #[test]
    fn by_default_no_version_waits_a_round_trip_within_one_lane() {
        assert_eq!(fences(None, 13), [Fence::Weak, Fence::Weak]);
        assert_eq!(fences(None, 16), [Fence::Weak, Fence::Flush]);
        assert_eq!(fences(None, 18), [Fence::Weak, Fence::Flush]);
        assert_eq!(fences(None, 19), [Fence::Weak, Fence::Strong]);
        assert_eq!(fences(Some("auto"), 18), [Fence::Strong, Fence::Strong]);
    }
}
