//! GPU memory from the virtual memory management (VMM) calls, as PyTorch's expandable segments and
//! vLLM's own allocator have it. Another process maps it through a file descriptor.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use bench_core::Result;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use super::{DESCRIPTOR_HANDLE, Gpu, call, status};

/// An allocation that is mapped into this process.
pub struct VmmMapping {
    gpu: &'static Gpu,
    handle: sys::CUmemGenericAllocationHandle,
    pub address: u64,
    pub len: usize,
}

impl VmmMapping {
    pub fn allocate(gpu: &'static Gpu, len: usize) -> Result<Self> {
        gpu.require(
            Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
            "VMM allocations",
        )?;
        let rdma = Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED;
        let minimum = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let (mut granularity, mut handle) = (1, 0);
        // SAFETY: zero is a valid value of every field, and the outputs are live.
        unsafe {
            let mut properties: sys::CUmemAllocationProp = std::mem::zeroed();
            properties.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            (properties.requestedHandleTypes, properties.location) =
                (DESCRIPTOR_HANDLE, gpu.location());
            // Without this flag a NIC cannot register the memory.
            properties.allocFlags.gpuDirectRDMACapable = (gpu.attribute(rdma) != 0).into();
            call!(cuMemGetAllocationGranularity(&mut granularity, &properties, minimum))?;
            let len = len.next_multiple_of(granularity);
            call!(cuMemCreate(&mut handle, len, &properties, 0))?;
            Self::map(gpu, handle, len)
        }
    }

    /// Maps all of another process's allocation, which is `len` bytes long, for `gpu`.
    pub fn import(gpu: &'static Gpu, descriptor: BorrowedFd, len: usize) -> Result<Self> {
        let (mut handle, descriptor) = (0, descriptor.as_raw_fd() as usize as *mut _);
        gpu.make_current()?;
        // SAFETY: the driver validates the descriptor, and the output is live.
        unsafe {
            call!(cuMemImportFromShareableHandle(&mut handle, descriptor, DESCRIPTOR_HANDLE))
        }?;
        Self::map(gpu, handle, len)
    }

    fn map(gpu: &'static Gpu, handle: u64, len: usize) -> Result<Self> {
        let mut mapping = Self { gpu, handle, address: 0, len };
        // SAFETY: the output is live, and the driver checks the length against the allocation.
        unsafe {
            call!(cuMemAddressReserve(&mut mapping.address, len, 0, 0, 0))?;
            call!(cuMemMap(mapping.address, len, 0, handle, 0))?;
        }
        gpu.allow_mapping(mapping.address as usize, len).map(|()| mapping)
    }

    pub fn export(&self) -> Result<OwnedFd> {
        let mut descriptor = -1;
        // SAFETY: the handle is live, and the driver returns a descriptor that the caller owns.
        unsafe {
            let output = (&raw mut descriptor).cast();
            call!(cuMemExportToShareableHandle(output, self.handle, DESCRIPTOR_HANDLE, 0))?;
            Ok(OwnedFd::from_raw_fd(descriptor))
        }
    }
}

impl Gpu {
    /// Lets this GPU read and write a whole VMM mapping.
    pub fn allow_mapping(&self, address: usize, len: usize) -> Result<()> {
        // SAFETY: the driver validates the range, and reads one description.
        unsafe { call!(cuMemSetAccess(address as u64, len, &self.read_and_write(), 1)) }
    }
}

impl Drop for VmmMapping {
    fn drop(&mut self) {
        let _ = self.gpu.make_current();
        // SAFETY: nothing refers to the mapping any more. The driver refuses to undo a step that was
        // not done.
        unsafe {
            status!(cuMemUnmap(self.address, self.len));
            status!(cuMemAddressFree(self.address, self.len));
            status!(cuMemRelease(self.handle));
        }
    }
}
