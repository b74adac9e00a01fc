//! Taking announced puts one by one: by their count, or by a flag byte behind each.

use std::sync::atomic::{AtomicU8, Ordering::Acquire};

use bench_core::backend::Setup;
use bench_core::layout::Rows;
use bench_core::link::Posted;

/// How many of the puts or messages that have come the loops know of.
#[derive(Default)]
pub struct Taken(u64);

impl Taken {
    /// Takes the next, if more than those have come.
    #[inline(always)]
    pub fn next(&mut self, arrived: u64) -> Posted {
        if self.0 == arrived {
            return Posted::Busy;
        }
        self.0 += 1;
        Posted::Done
    }
}

/// Counts the announced puts of one direction. They visit the buffers in turn, so the number of
/// completed tours gives a value that differs from the one that the flag holds.
pub struct Flags {
    buffers: usize,
    left_in_tour: usize,
    value: u8,
}

impl Flags {
    pub fn new(setup: &Setup) -> Self {
        let buffers = Rows::of(setup.case).count;
        // The flags start at 0.
        Self { buffers, left_in_tour: buffers, value: 1 }
    }

    /// The value for the next put.
    #[inline(always)]
    pub fn value(&self) -> u8 {
        self.value
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        self.left_in_tour -= 1;
        if self.left_in_tour == 0 {
            (self.left_in_tour, self.value) = (self.buffers, self.value.wrapping_add(1));
        }
    }

    /// Whether the next put has come to the buffer whose flag is at this address. If so, counts it.
    ///
    /// # Safety
    /// `flag` is a byte of live host memory.
    #[inline(always)]
    pub unsafe fn take(&mut self, flag: usize) -> bool {
        // SAFETY: the caller's promise.
        let arrived = unsafe { AtomicU8::from_ptr(flag as *mut u8) }.load(Acquire) == self.value;
        if arrived {
            self.advance();
        }
        arrived
    }
}
