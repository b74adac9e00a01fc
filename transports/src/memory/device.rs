//! Buffers in GPU memory, of all the `cuda` kinds. The CPU never accesses them directly.

use std::os::fd::{AsRawFd, OwnedFd};

use bench_core::measure::buffer::{AllocRequest, IpcHandle, Storage};
use bench_core::measure::fill_pattern::{FillPattern, Mismatch, Origins};
use bench_core::measure::layout::StridedRange;
use bench_core::model::memory::{Memory, MemoryKind};
use bench_core::model::units::format_bytes;
use bench_core::{Error, Result};
use cudarc::driver::sys::{self, CUmemAttach_flags};

use super::within;
use crate::gpu::{Gpu, PoolAllocation, VmmMapping, call};

/// The allocation, with the descriptor through which another process maps it if it has one.
enum Owner {
    /// The memory is from `cuMemAlloc` or `cuMemAllocManaged`.
    Driver,
    Vmm {
        descriptor: OwnedFd,
        _mapping: VmmMapping,
    },
    Pool {
        descriptor: OwnedFd,
        pointer: Vec<u8>,
        _allocation: PoolAllocation,
    },
}

pub struct DeviceBuffer {
    gpu: &'static Gpu,
    address: u64,
    len: usize,
    memory: Memory,
    owner: Owner,
}

impl DeviceBuffer {
    pub fn allocate(AllocRequest { memory, len, .. }: AllocRequest) -> Result<Self> {
        let gpu = Gpu::of(memory)?;
        let (free, mut address) = (gpu.free_bytes()?, 0);
        // Managed memory uses no GPU memory until it is touched, and oversubscribing it can hang the
        // GPU. Each buffer therefore gets at most a quarter of the free memory, so that all of a
        // trial's buffers fit together.
        let room = if memory.kind == MemoryKind::CudaManaged { free / 4 } else { free };
        if len > room {
            return Err(Error::unsupported(format!(
                "a {memory} buffer of {} does not fit: the GPU has room for {}; lower `size` or \
                 `working-set`",
                format_bytes(len as f64),
                format_bytes(room as f64),
            )));
        }
        // A NIC maps GPU memory in pages of 64 KiB.
        let mut len = len.next_multiple_of(64 << 10);
        let attach = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32;
        let owner = match memory.kind {
            MemoryKind::CudaVmm => {
                let mapping = VmmMapping::allocate(gpu, len)?;
                (address, len) = (mapping.address, mapping.len);
                Owner::Vmm { descriptor: mapping.export()?, _mapping: mapping }
            }
            MemoryKind::CudaPool => {
                let allocation = PoolAllocation::allocate(gpu, len)?;
                let (descriptor, pointer) = allocation.export()?;
                address = allocation.address;
                Owner::Pool { descriptor, pointer, _allocation: allocation }
            }
            // SAFETY: the output is a live integer.
            MemoryKind::CudaManaged => unsafe {
                call!(cuMemAllocManaged(&mut address, len, attach)).map(|()| Owner::Driver)?
            },
            // SAFETY: the output is a live integer.
            _ => unsafe { call!(cuMemAlloc_v2(&mut address, len)).map(|()| Owner::Driver)? },
        };
        Ok(Self { gpu, address, len, memory, owner })
    }

    /// Checks that `rows` lie inside the buffer, and returns the buffer's address.
    fn base(&self, rows: StridedRange) -> usize {
        within(self, 0, rows.end())
    }
}

impl Storage for DeviceBuffer {
    fn address(&self) -> usize {
        self.address as usize
    }

    fn len(&self) -> usize {
        self.len
    }

    fn memory(&self) -> Memory {
        self.memory
    }

    fn export(&self) -> Result<IpcHandle> {
        let shared = |descriptor: &OwnedFd, pointer| {
            let (descriptor, bus_id) = (descriptor.as_raw_fd(), self.gpu.bus_id().into());
            Ok(IpcHandle::Descriptor { descriptor, pointer, bus_id })
        };
        match &self.owner {
            Owner::Vmm { descriptor, .. } => return shared(descriptor, None),
            Owner::Pool { descriptor, pointer, .. } => {
                return shared(descriptor, Some(pointer.clone()));
            }
            _ if self.memory.kind == MemoryKind::CudaManaged => return Ok(IpcHandle::Private),
            Owner::Driver => {}
        }
        self.make_current()?;
        let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
        // SAFETY: the address is the start of a live allocation.
        unsafe { call!(cuIpcGetMemHandle(&mut handle, self.address)) }?;
        let handle = handle.reserved.iter().flat_map(|byte| byte.to_ne_bytes()).collect();
        Ok(IpcHandle::Device { handle, bus_id: self.gpu.bus_id().into() })
    }

    fn make_current(&self) -> Result<()> {
        self.gpu.make_current()
    }

    fn fill(&self, rows: StridedRange, pattern: FillPattern, origins: Origins) -> Result<()> {
        // SAFETY: `base` checked the rows.
        unsafe { self.gpu.kernels()?.fill(self.base(rows), rows, pattern, origins) }
    }

    fn check(
        &self,
        rows: StridedRange,
        pattern: FillPattern,
        origins: Origins,
    ) -> Result<Option<Mismatch>> {
        self.gpu.flush_remote_writes()?;
        // SAFETY: `base` checked the rows.
        unsafe { self.gpu.kernels()?.check(self.base(rows), rows, pattern, origins) }
    }

    fn read(&self, at: usize, bytes: &mut [u8]) -> Result<()> {
        self.gpu.flush_remote_writes()?;
        let from = within(self, at, bytes.len()) as u64;
        // SAFETY: both ranges are that long.
        unsafe { call!(cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), from, bytes.len())) }
    }

    fn write(&self, at: usize, bytes: &[u8]) -> Result<()> {
        self.make_current()?;
        let to = within(self, at, bytes.len()) as u64;
        // SAFETY: both ranges are that long. The copy may return before the data is on the device.
        unsafe {
            call!(cuMemcpyHtoD_v2(to, bytes.as_ptr().cast(), bytes.len()))?;
            call!(cuCtxSynchronize())
        }
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        let Owner::Driver = self.owner else { return };
        // SAFETY: the allocation is this buffer's, and nothing refers to it any more.
        let _ = self.make_current().and_then(|()| unsafe { call!(cuMemFree_v2(self.address)) });
    }
}
