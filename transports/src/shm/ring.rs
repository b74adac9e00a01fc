//! Eager messages. The sender copies a message into a ring of cells in the receiver's memory, and the
//! receiver copies it out.
//!
//! A cell starts with its sequence number. A small message shares that cache line, so it moves between
//! the cores in one transfer. In the first line of each side's region, the peer writes how many cells
//! it has emptied.

use std::sync::atomic::Ordering::{Acquire, Release};

use bench_core::Result;
use bench_core::measure::layout::CACHE_LINE;
use bench_core::measure::oob::OobChannel;

use crate::common::mailbox::{LINE, Shared, counter};
use crate::memory::copy;

/// A fragment is small enough that the two copies of a large message overlap and stay in the cache.
const MAX_FRAGMENT: usize = 32 << 10;
const RING_BYTES: usize = 512 << 10;
const MAX_CELLS: usize = 512;

/// The position of the writer or the reader: cells since the start, and bytes of the current message.
#[derive(Default)]
struct Cursor {
    cells: u64,
    bytes: usize,
}

pub struct Ring {
    shared: Shared,
    size: usize,
    fragment: usize,
    header: usize,
    stride: usize,
    /// The number of cells, which is a power of two.
    cells: u64,
    writer: Cursor,
    reader: Cursor,
    /// How many cells the peer had emptied when its count was last read. Reading it costs a cache miss.
    emptied: u64,
}

impl Ring {
    pub fn connect(size: usize, peer: &mut OobChannel) -> Result<Self> {
        let fragment = size.min(MAX_FRAGMENT);
        let header = if fragment <= CACHE_LINE - 8 { 8 } else { CACHE_LINE };
        let stride = (header + fragment).next_multiple_of(CACHE_LINE);
        let cells = (RING_BYTES / stride).next_power_of_two().min(MAX_CELLS);
        let shared = Shared::connect(LINE + cells * stride, peer)?;
        let (writer, reader, cells) = (Cursor::default(), Cursor::default(), cells as u64);
        Ok(Self { shared, size, fragment, header, stride, cells, writer, reader, emptied: 0 })
    }

    #[inline(always)]
    fn cell(&self, region: usize, cursor: &Cursor) -> usize {
        region + LINE + (cursor.cells & (self.cells - 1)) as usize * self.stride
    }

    /// Sends as much as fits. Returns `true` when the whole message has been sent. Otherwise call it
    /// again.
    ///
    /// # Safety
    /// `from` must point to `size` bytes of valid host memory.
    #[inline(always)]
    pub unsafe fn write(&mut self, from: usize) -> bool {
        // The core's store buffer limits how many small messages are on their way, so a message of one
        // cell skips the stores that keep the position within a message.
        if self.size == self.fragment {
            // SAFETY: the caller's promise.
            return unsafe { self.write_cell(from, self.size) };
        }
        while self.writer.bytes < self.size {
            let len = self.fragment.min(self.size - self.writer.bytes);
            // SAFETY: the fragment is a part of the message.
            if !unsafe { self.write_cell(from + self.writer.bytes, len) } {
                return false;
            }
            self.writer.bytes += len;
        }
        self.writer.bytes = 0;
        true
    }

    /// Fills the next cell, and returns `false` if it has not been emptied yet.
    ///
    /// # Safety
    /// `from` must point to `len` bytes of valid host memory, which are at most a fragment.
    #[inline(always)]
    unsafe fn write_cell(&mut self, from: usize, len: usize) -> bool {
        if self.writer.cells - self.emptied == self.cells {
            // SAFETY: the counter is the first word of the region.
            self.emptied = unsafe { counter(self.shared.local) }.load(Acquire);
            if self.writer.cells - self.emptied == self.cells {
                return false;
            }
        }
        let cell = self.cell(self.shared.remote, &self.writer);
        self.writer.cells += 1;
        // SAFETY: the cell is inside the region, holds a fragment, and has been emptied.
        unsafe {
            copy(from, cell + self.header, len);
            counter(cell).store(self.writer.cells, Release);
        }
        true
    }

    /// Receives what has arrived. Returns `true` when the message is complete. Otherwise call it again.
    ///
    /// # Safety
    /// `to` must point to `size` bytes of valid host memory.
    #[inline(always)]
    pub unsafe fn read(&mut self, to: usize) -> bool {
        while self.reader.bytes < self.size {
            let cell = self.cell(self.shared.local, &self.reader);
            let len = self.fragment.min(self.size - self.reader.bytes);
            // SAFETY: the cell is inside the region, and its number shows that it has been filled.
            unsafe {
                if counter(cell).load(Acquire) != self.reader.cells + 1 {
                    return false;
                }
                copy(cell + self.header, to + self.reader.bytes, len);
                self.reader.cells += 1;
                counter(self.shared.remote).store(self.reader.cells, Release);
            }
            self.reader.bytes += len;
        }
        self.reader.bytes = 0;
        true
    }
}
