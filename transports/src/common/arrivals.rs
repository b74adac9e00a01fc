//! Detects the arrival of announced puts one at a time, by counting them or by a flag byte after each
//! row.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

use bench_core::measure::layout::CACHE_LINE;
use bench_core::measure::link::PostStatus;
use bench_core::measure::link_config::LinkConfig;

use crate::memory::cache::prefetch_for_write;

/// With a spin-loop hint after each, this many checks take one to three microseconds.
const CHECKS_PER_POST: u32 = 64;

/// The status of a request that waits for the other side of a ping-pong.
///
/// `is_by_stores` means that each side writes into the other's memory with its own CPU, so the library
/// needs no progress. A short loop with a spin-loop hint then makes each leg up to a third shorter than
/// a loop that also polls the library. Behind a NIC, the hint would only delay the next check.
#[inline(always)]
pub fn arrival_status(is_by_stores: bool, mut has_arrived: impl FnMut() -> bool) -> PostStatus {
    for _ in 0..CHECKS_PER_POST {
        if has_arrived() {
            return PostStatus::Done;
        }
        if !is_by_stores {
            break;
        }
        std::hint::spin_loop();
    }
    PostStatus::Busy
}

/// Counts the arrived puts or messages that have been reported to the loops.
#[derive(Default)]
pub struct ArrivalCounter(u64);

impl ArrivalCounter {
    /// Reports the next arrival, if `arrived` is more than the number reported so far.
    #[inline(always)]
    pub fn next(&mut self, arrived: u64) -> PostStatus {
        if self.0 == arrived {
            return PostStatus::Busy;
        }
        self.0 += 1;
        PostStatus::Done
    }
}

/// Counts the announced puts of one direction to each row. The count is the value of the flag, so
/// each put changes its row's flag. The flags start at 0.
pub struct ArrivalFlags(Box<[u8]>);

impl ArrivalFlags {
    pub fn new(config: &LinkConfig) -> Self {
        let rows = if config.case.is_ping_pong() { config.layout.rows.count } else { 0 };
        Self(vec![0; rows].into())
    }

    /// Counts a put to this row, and returns the value for its flag.
    #[inline(always)]
    pub fn next(&mut self, row: usize) -> u8 {
        self.0[row] = self.0[row].wrapping_add(1);
        self.0[row]
    }

    /// Returns whether the next put to this row has arrived, and counts it if so.
    ///
    /// # Safety
    /// `flag` must be the address of the row's flag, which is a byte of valid host memory.
    #[inline(always)]
    pub unsafe fn take(&mut self, row: usize, flag: usize) -> bool {
        // SAFETY: the caller's promise.
        let found = unsafe { AtomicU8::from_ptr(flag as *mut u8) }.load(Acquire);
        let arrived = found == self.0[row].wrapping_add(1);
        if arrived {
            self.0[row] = found;
        }
        arrived
    }
}

/// Sets the flag that follows a put of `size` bytes to `data`, in the other side's memory, which is
/// mapped into this process. The library must have performed the put as this thread's own stores.
///
/// The other side polls the flag's cache line, so the store must wait for a transfer between the cores.
/// A prefetch starts that transfer while the put's last stores drain. Before the put it would come too
/// early, because a neighbouring core takes the line back meanwhile.
///
/// # Safety
/// The flag must be a byte of valid host memory.
#[inline(always)]
pub unsafe fn set_mapped_flag(data: usize, size: usize, value: u8) {
    let address = data + size;
    if size >= CACHE_LINE {
        prefetch_for_write(address);
    }
    // SAFETY: the caller's promise.
    unsafe { AtomicU8::from_ptr(address as *mut u8) }.store(value, Release);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_ping_pong_by_stores_checks_again_before_the_library_is_polled() {
        let status_and_checks = |is_by_stores, arrives_at| {
            let mut checks = 0;
            let status = arrival_status(is_by_stores, || {
                checks += 1;
                checks == arrives_at
            });
            (status, checks)
        };
        assert_eq!(status_and_checks(false, 1), (PostStatus::Done, 1));
        assert_eq!(status_and_checks(false, 2), (PostStatus::Busy, 1));
        assert_eq!(status_and_checks(true, 5), (PostStatus::Done, 5));
        assert_eq!(status_and_checks(true, u32::MAX), (PostStatus::Busy, CHECKS_PER_POST));
    }
}
