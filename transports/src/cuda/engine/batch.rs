//! The `batch` engine. It calls cuMemcpyBatchAsync, which drivers have from CUDA 12.8 on.

use std::ffi::c_uint;

use bench_core::measure::layout::Purpose;
use bench_core::{Error, Result};
use cudarc::driver::sys::{self, CUstream};

use super::task::{Task, half_window};
use crate::gpu::Status;

/// CUmemcpyAttributes: the order of access to the source, two hints for managed memory, and flags.
type Attributes = [c_uint; 6];
const IN_STREAM_ORDER: Attributes = [1, 0, 0, 0, 0, 0];

/// The signature of cuMemcpyBatchAsync. CUDA 13 adds a second version, but keeps this one.
type Function = unsafe extern "C" fn(
    destinations: *const u64,
    sources: *const u64,
    sizes: *const usize,
    count: usize,
    attributes: *const Attributes,
    first_with_each: *const usize,
    attribute_count: usize,
    failed: *mut usize,
    CUstream,
) -> Status;

pub struct BatchCopy(Function);

impl BatchCopy {
    pub fn find() -> Result<Self> {
        // SAFETY: the driver is open, and the type is that of cuda.h.
        let function = unsafe { sys::culib().get::<Function>(b"cuMemcpyBatchAsync\0") };
        function.map(|function| Self(*function)).map_err(|_| {
            Error::unsupported("engine batch needs a driver for CUDA 12.8 or later; use engine=sm")
        })
    }

    /// Makes one copy for each entry of `to`.
    ///
    /// # Safety
    /// The GPU can access all the ranges, and they live until the stream has finished.
    #[inline(always)]
    pub unsafe fn copy(
        &self,
        stream: CUstream,
        to: &[u64],
        from: &[u64],
        sizes: &[usize],
    ) -> Result<()> {
        let count = to.len();
        let (to, from, sizes) = (to.as_ptr(), from[..count].as_ptr(), sizes[..count].as_ptr());
        // SAFETY: the caller guarantees that the ranges are valid, and each array has `count` entries.
        let status =
            unsafe { (self.0)(to, from, sizes, count, &IN_STREAM_ORDER, &0, 1, &mut 0, stream) };
        status.check("cuMemcpyBatchAsync")
    }
}

pub struct Batch {
    function: BatchCopy,
    /// For each of the layout's row orders, the address at every position. The first positions are
    /// repeated at the end, so that a group that wraps around is still one slice.
    destinations: [Vec<u64>; 2],
    sources: [Vec<u64>; 2],
    sizes: Vec<usize>,
}

impl Batch {
    pub fn new(task: Task) -> Result<Self> {
        let function = BatchCopy::find()?;
        let (rows, most) = (task.layout.rows, half_window(task));
        let addresses = |base: usize| {
            task.layout.orders().map(|order| {
                let positions = 0..order.period + most;
                positions.map(|position| (base + rows.at(order.row_at(position))) as u64).collect()
            })
        };
        let (destinations, sources) =
            (addresses(task.bases.destination), addresses(task.bases.source));
        Ok(Self { function, destinations, sources, sizes: vec![rows.len; most] })
    }

    /// # Safety
    /// The GPU can access the rows of both buffers, and they live until the stream has finished.
    #[inline(always)]
    pub unsafe fn copy(
        &self,
        stream: CUstream,
        purpose: Purpose,
        first: usize,
        count: usize,
    ) -> Result<()> {
        let [to, from] =
            [&self.destinations, &self.sources].map(|all| &all[purpose as usize][first..][..count]);
        // SAFETY: the caller guarantees that the buffers are valid.
        unsafe { self.function.copy(stream, to, from, &self.sizes) }
    }
}
