//! A buffer: an address, a length and a kind of memory, with untimed access to its contents.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fill_pattern::{FillPattern, Mismatch, Origins};
use super::layout::StridedRange;
use crate::Result;
use crate::model::memory::{Memory, SrcDst};

/// What a back end is asked to allocate.
#[derive(Clone, Copy, Debug)]
pub struct AllocRequest {
    pub memory: Memory,
    pub len: usize,
    pub numa: Option<u32>,
}

/// A shared reference to a buffer. A link must keep one for each buffer that it uses, so that no
/// address outlives its memory.
pub type Buffer = Arc<dyn Storage>;

/// The memory of a buffer. An offset beyond [`Storage::len`] is a bug, and causes a panic.
#[allow(clippy::len_without_is_empty, reason = "no buffer is empty")]
pub trait Storage: Send + Sync {
    /// The address to pass to libraries. The CPU may not be able to access it.
    fn address(&self) -> usize;

    fn len(&self) -> usize;

    fn memory(&self) -> Memory;

    /// Returns a handle with which another process on this host can map the buffer.
    fn export(&self) -> Result<IpcHandle>;

    /// Makes the buffer's GPU the current device of this thread, because libraries use the current
    /// one.
    fn make_current(&self) -> Result<()> {
        Ok(())
    }

    fn fill(&self, rows: StridedRange, pattern: FillPattern, origins: Origins) -> Result<()>;

    /// Takes the rows out of the CPU's caches, as far as it can, and leaves their bytes as they are.
    fn evict(&self, _rows: StridedRange) {}

    /// Compares the rows with the pattern. The comparison runs on the device that owns the buffer,
    /// after writes by other devices have been made visible.
    fn check(
        &self,
        rows: StridedRange,
        pattern: FillPattern,
        origins: Origins,
    ) -> Result<Option<Mismatch>>;

    fn read(&self, at: usize, bytes: &mut [u8]) -> Result<()>;

    fn write(&self, at: usize, bytes: &[u8]) -> Result<()>;
}

impl SrcDst<Option<Buffer>> {
    /// Calls [`Storage::make_current`] for each of a side's buffers.
    pub fn make_current(&self) -> Result<()> {
        self.try_map(|buffer| buffer.make_current()).map(drop)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum IpcHandle {
    /// Only the owning process can use it.
    Private,
    /// An anonymous file, identified by the owning process and its file descriptor.
    File { process: u32, descriptor: i32 },
    /// A GPU driver's IPC handle, and the bus address of the GPU that has the memory.
    Device { handle: Vec<u8>, bus_id: String },
    /// A file descriptor of the GPU driver, which the owner must send over a socket. It stands for
    /// the allocation itself, or for its pool, within which `pointer` identifies the allocation.
    Descriptor { descriptor: i32, pointer: Option<Vec<u8>>, bus_id: String },
}
