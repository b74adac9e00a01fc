//! Detects the arrival of announced puts one at a time, by counting them or by a flag byte after each
//! row.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

use bench_core::measure::layout::CACHE_LINE;
use bench_core::measure::link::PostStatus;
use bench_core::measure::link_config::LinkConfig;

use crate::memory::cache::prefetch_for_write;

/// The status of a request that waits for the other side of a ping-pong.
///
/// Where the other side's CPU writes into shared memory, a spin-loop hint between the looks makes each
/// leg up to a quarter shorter, on Intel and on AMD. Behind a NIC, it would only delay the next look.
#[inline(always)]
pub fn arrival_status(has_arrived: bool, is_in_shared_memory: bool) -> PostStatus {
    if has_arrived {
        return PostStatus::Done;
    }
    if is_in_shared_memory {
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
