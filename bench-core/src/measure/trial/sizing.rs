//! Decides how many rows a trial's buffers get, for the working set and for verification.
//!
//! Both numbers depend on the two machines, so the sides agree on them before they allocate.

use rustix::process::{Resource, geteuid, getrlimit};

use crate::measure::backend::{Device, MAX_AUTO_BUFFERS};
use crate::measure::buffer::Buffer;
use crate::measure::layout::Layout;
use crate::measure::observer::CpuShare;
use crate::measure::oob::OobChannel;
use crate::model::case::{Case, TrialLength, WorkingSet};
use crate::model::memory::{MemoryKind, SrcDst};
use crate::os::{host, memory_limits};
use crate::{Error, Result};

/// `working-set=auto` spans this many times the GPU's L2 cache, at the source and at the destination.
const CACHES_PER_WORKING_SET: u64 = 4;
/// Verification adds at most this many bytes to each of a side's buffers, summed over its threads. A
/// message that is larger than this gets one extra row, if there is memory for it.
const MAX_VERIFICATION_BYTES: u64 = 32 << 20;
/// A verification round checks at least this many messages, however small the window is.
const MIN_OWN_ROWS: u64 = 2;
/// Small messages are cheap, so more of them are checked: two windows or `CHEAP_ROWS`, whichever is
/// more, as far as they fit in `CHEAP_BYTES`.
const CHEAP_ROWS: u64 = 64;
const CHEAP_BYTES: u64 = 2 << 20;
/// A case with fewer iterations than this is still verified with this many messages.
const FEW_ITERATIONS: u64 = 8;

/// Agrees on the layout with the other side. `devices` are the devices of the buffers that this side
/// holds, and each row takes `row_bytes`.
pub fn agree(
    case: &Case,
    devices: &SrcDst<Option<Device>>,
    row_bytes: u64,
    share: Option<CpuShare>,
    peer: &mut OobChannel,
) -> Result<Layout> {
    let gpu = devices.both().into_iter().flatten().find(|device| device.gpu.is_some());
    let name = gpu.map(|gpu| gpu.name.clone());
    let cache_bytes = gpu.and_then(|device| device.gpu).map_or(0, |limits| limits.cache_bytes);
    let affordable = buffer_limit(case, devices, share) / row_bytes;
    let (their_gpu, they_afford) = peer.exchange(&(name.clone(), affordable))?;

    let within_one_gpu = peer.shares_machine() && name.is_some() && name == their_gpu;
    let working_set = match case.working_set {
        WorkingSet::Auto if within_one_gpu => beyond_cache(case, cache_bytes),
        _ => case.buffers(),
    };
    let own_rows = own_rows(case, row_bytes, working_set, affordable.min(they_afford));
    let layout = Layout::new(case, working_set as usize, own_rows as usize);
    if peer.exchange(&layout)? != layout {
        let message =
            "the two sides computed different buffer layouts; run the same putget version on both";
        return Err(Error::failed(message));
    }
    Ok(layout)
}

/// Checks that a buffer is large enough for the layout. Every offset that a link is given lies within
/// the layout, and both sides have the same layout. So once each side has checked its buffers, no
/// transfer can go beyond the end of one.
pub fn check_length(buffer: &Buffer, layout: &Layout) -> Result<()> {
    let (len, needed) = (buffer.len(), layout.rows.extent());
    if len < needed {
        return Err(Error::failed(format!(
            "the back end allocated a buffer of {len} bytes, but the case needs {needed}"
        )));
    }
    Ok(())
}

fn beyond_cache(case: &Case, cache_bytes: u64) -> u64 {
    let bytes = CACHES_PER_WORKING_SET * cache_bytes / u64::from(case.threads);
    bytes.div_ceil(case.bytes()).clamp(1, MAX_AUTO_BUFFERS)
}

/// How many messages of a verification round get a row of their own, if a buffer may have
/// `affordable` rows.
fn own_rows(case: &Case, row_bytes: u64, working_set: u64, affordable: u64) -> u64 {
    if !case.op.moves_data() {
        return 0;
    }
    let window = u64::from(case.window);
    let cheap = (2 * window).max(CHEAP_ROWS).min(CHEAP_BYTES / row_bytes);
    let mut wanted = window.max(MIN_OWN_ROWS).max(cheap);
    if let TrialLength::Iterations(count) = case.effort.length {
        wanted = wanted.min(count.max(FEW_ITERATIONS));
    }
    let bounded = (MAX_VERIFICATION_BYTES / u64::from(case.threads) / row_bytes).max(1);
    // The rows of the working set are allocated anyway, so verification may always use them.
    wanted.min(bounded.min(affordable.saturating_sub(1)).max(working_set - 1))
}

/// The size in bytes up to which verification may grow one buffer, so that it never takes memory that
/// the case itself needs.
fn buffer_limit(case: &Case, devices: &SrcDst<Option<Device>>, share: Option<CpuShare>) -> u64 {
    let gpus = devices.both().into_iter().flatten().filter_map(|device| device.gpu);
    let huge_pages = || {
        let free: u64 = host::field("/proc/meminfo", "HugePages_Free")?.parse().ok()?;
        Some(free * host::bytes_field("/proc/meminfo", "Hugepagesize")?)
    };
    let limits = [
        memory_limits::free(),
        case.memory.has(MemoryKind::Huge).then(huge_pages).flatten(),
        memlock(),
    ];
    let limits = limits.into_iter().flatten().chain(gpus.map(|gpu| gpu.free_bytes));
    // Each thread of each worker may hold two buffers, and together they get half of what is free.
    let workers = share.map_or(2, |share| u64::from(share.among).max(2));
    limits.min().unwrap_or(u64::MAX) / (2 * 2 * workers * u64::from(case.threads))
}

/// The limit on locked memory, if it applies: the host has an HCA that may pin the buffers, and the
/// user is not root.
fn memlock() -> Option<u64> {
    let has_nic =
        std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut all| all.next().is_some());
    getrlimit(Resource::Memlock).current.filter(|_| has_nic && !geteuid().is_root())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::case::{Mode, Op};

    fn case(size: u64, window: u32) -> Case {
        Case { window, ..Case::new("shm", Op::Put, Mode::Bandwidth, size) }
    }

    #[test]
    fn every_message_of_a_default_window_has_its_own_row() {
        for (size, rows) in [(64, 64), (602_112, 32), (1 << 20, 32), (16 << 20, 2), (1 << 30, 1)] {
            assert_eq!(own_rows(&case(size, 32), size, 1, u64::MAX), rows, "{size}");
        }
    }

    #[test]
    fn scarce_memory_leaves_only_the_rows_of_the_working_set() {
        assert_eq!(own_rows(&case(2 << 20, 32), 2 << 20, 1, 0), 0);
        assert_eq!(own_rows(&case(2 << 20, 32), 2 << 20, 10, 0), 9);
    }

    #[test]
    fn the_automatic_working_set_is_four_caches() {
        let buffers = |size| beyond_cache(&case(size, 32), 50 << 20);
        assert_eq!([8, 4096, 16 << 20, 512 << 20].map(buffers), [65_536, 51_200, 13, 1]);
    }

    proptest! {
        #[test]
        fn verification_takes_bounded_memory(
            power in 6..36u32, window in 1..=65_536u32, threads in 1..=256u32,
        ) {
            let case = Case { threads, ..case(1 << power, window) };
            let rows = own_rows(&case, case.size, 1, u64::MAX);
            prop_assert!(rows == 1 || rows * case.size * u64::from(threads) <= MAX_VERIFICATION_BYTES);
        }
    }
}
