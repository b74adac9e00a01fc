//! GPU memory from a stream-ordered pool, as `cudaMallocAsync` gives it. Another process maps it
//! through the pool's file descriptor.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;

use bench_core::Result;
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};

use super::{DESCRIPTOR_HANDLE, Gpu, call, status};

/// A pool with one allocation. The default pool cannot be shared, so each buffer has its own.
pub struct PoolAllocation {
    gpu: &'static Gpu,
    pool: sys::CUmemoryPool,
    pub address: u64,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for PoolAllocation {}
// SAFETY: the driver's calls are thread-safe.
unsafe impl Sync for PoolAllocation {}

impl PoolAllocation {
    pub fn allocate(gpu: &'static Gpu, len: usize) -> Result<Self> {
        gpu.require(Attribute::CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES, "memory pools")?;
        let mut allocation = Self { gpu, pool: null_mut(), address: 0 };
        // SAFETY: zero is a valid value of every field, and the outputs are live.
        unsafe {
            let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
            properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
            (properties.handleTypes, properties.location) = (DESCRIPTOR_HANDLE, gpu.location());
            call!(cuMemPoolCreate(&mut allocation.pool, &properties))?;
            let pool = allocation.pool;
            call!(cuMemAllocFromPoolAsync(&mut allocation.address, len, pool, null_mut()))?;
            call!(cuCtxSynchronize())?;
        }
        Ok(allocation)
    }

    /// Maps another process's allocation for `gpu`. The arguments are the results of its `export`.
    pub fn import(gpu: &'static Gpu, descriptor: BorrowedFd, pointer: &[u8]) -> Result<Self> {
        let mut allocation = Self { gpu, pool: null_mut(), address: 0 };
        let descriptor = descriptor.as_raw_fd() as usize as *mut _;
        let mut data = sys::CUmemPoolPtrExportData { reserved: [0; 64] };
        data.reserved.iter_mut().zip(pointer).for_each(|(to, &from)| *to = from);
        gpu.make_current()?;
        // SAFETY: the driver validates the descriptor and the data, and the outputs are live.
        unsafe {
            let pool = &mut allocation.pool;
            call!(cuMemPoolImportFromShareableHandle(pool, descriptor, DESCRIPTOR_HANDLE, 0))?;
            call!(cuMemPoolSetAccess(allocation.pool, &gpu.read_and_write(), 1))?;
            call!(cuMemPoolImportPointer(&mut allocation.address, allocation.pool, &mut data))?;
        }
        Ok(allocation)
    }

    /// Returns the pool's descriptor, and the bytes that identify the allocation within the pool.
    pub fn export(&self) -> Result<(OwnedFd, Vec<u8>)> {
        let (mut descriptor, mut data) = (-1, sys::CUmemPoolPtrExportData { reserved: [0; 64] });
        // SAFETY: the pool is live, and the driver returns a descriptor that the caller owns.
        unsafe {
            let output = (&raw mut descriptor).cast();
            call!(cuMemPoolExportToShareableHandle(output, self.pool, DESCRIPTOR_HANDLE, 0))?;
            let descriptor = OwnedFd::from_raw_fd(descriptor);
            call!(cuMemPoolExportPointer(&mut data, self.address))?;
            Ok((descriptor, data.reserved.into()))
        }
    }
}

impl Gpu {
    /// Lets this GPU read and write the pool of the allocation at this address.
    pub fn allow_pool_of(&self, address: usize) -> Result<()> {
        let attribute = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE;
        let mut pool: sys::CUmemoryPool = null_mut();
        // SAFETY: the driver validates the address, and the output is live.
        unsafe {
            call!(cuPointerGetAttribute((&raw mut pool).cast(), attribute, address as u64))?;
            call!(cuMemPoolSetAccess(pool, &self.read_and_write(), 1))
        }
    }
}

impl Drop for PoolAllocation {
    fn drop(&mut self) {
        let _ = self.gpu.make_current();
        // SAFETY: nothing refers to the allocation any more.
        unsafe {
            (self.address != 0).then(|| status!(cuMemFree_v2(self.address)));
            (!self.pool.is_null()).then(|| status!(cuMemPoolDestroy(self.pool)));
        }
    }
}
