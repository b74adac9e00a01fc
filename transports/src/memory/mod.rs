//! The allocators for every memory kind, which all back ends share.

pub mod cache;
mod descriptors;
mod device;
mod host;
mod mapped;
mod numa;

use std::sync::Arc;

use bench_core::Result;
use bench_core::measure::backend::Device;
use bench_core::measure::buffer::{AllocRequest, Buffer};
use bench_core::model::memory::Memory;

use crate::gpu::Gpu;
pub use host::{HostBuffer, check_room, copy, huge_page_size};
pub use mapped::{Mapped, RemoteBuffer, allow_ptrace, open_export};
pub use numa::allocating_on;

/// Whether another process must be able to map a host buffer.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    Private,
    Shared,
}

pub fn allocate(request: AllocRequest, sharing: Sharing) -> Result<Buffer> {
    Ok(if request.memory.on_device() {
        Arc::new(device::DeviceBuffer::allocate(request)?)
    } else {
        Arc::new(HostBuffer::allocate(request, sharing)?)
    })
}

/// The GPU that provides this memory, if one does.
pub fn gpu(memory: Memory) -> Result<Option<Device>> {
    memory.needs_cuda().then(|| Gpu::of(memory)?.describe()).transpose()
}

/// Returns the address of `len` bytes at offset `at` of a buffer. Panics if they go beyond its end.
fn within(buffer: &dyn bench_core::measure::buffer::Storage, at: usize, len: usize) -> usize {
    assert!(at.checked_add(len).is_some_and(|end| end <= buffer.len()), "range exceeds the buffer");
    buffer.address() + at
}
