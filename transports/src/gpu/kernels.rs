//! Launches the kernels of kernels.cu. The GPU that loaded them must be current.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use bench_core::Result;
use bench_core::measure::fill_pattern::{FillPattern, Mismatch, Origins};
use bench_core::measure::layout::StridedRange;
use bench_core::model::case::Op;
use bench_core::model::memory::SrcDst;
use cudarc::driver::sys::{CUfunction, CUstream};

use super::{call, status};

const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");
const THREADS_PER_BLOCK: usize = 256;
const MAX_BLOCKS: usize = 1 << 20;
const BYTES_PER_THREAD: usize = 16;

/// A thread block of `gather` copies a tile of about this many bytes, from at most `MAX_TILE_BLOCKS`
/// of a request's blocks. kernels.cu has the same limits.
const TILE_BYTES: usize = 32 << 10;
const THREADS_PER_TILE: usize = 512;
const MAX_TILE_BLOCKS: usize = 256;

/// This many of a list's first blocks are also an argument of `gather`, as `ListHead` in kernels.cu.
const HEAD_BLOCKS: usize = 256;

/// Limits how much a copy kernel has in flight.
#[derive(Clone, Copy)]
pub struct CopyLimit {
    /// The most bytes that the grid covers at a time.
    pub bytes: usize,
    /// Whether the kernel waits for its stores to arrive, so that they count towards the limit.
    pub reads_back: bool,
}

impl CopyLimit {
    pub const NONE: Self = Self { bytes: usize::MAX, reads_back: false };
}

/// The blocks for one launch of `gather` or `load_serially`.
pub struct Gather {
    /// The address of the row in each buffer.
    pub rows: SrcDst<usize>,
    /// The address of `count` slots of the source, which are followed by those of the destination.
    pub slots: usize,
    pub count: usize,
    pub slot_bytes: usize,
    pub size: usize,
    pub pitch: usize,
    head: Box<[[u32; HEAD_BLOCKS]; 2]>,
}

impl Gather {
    pub fn new(slots: usize, size: usize) -> Self {
        let head = Box::new([[0; HEAD_BLOCKS]; 2]);
        Self { rows: SrcDst::default(), slots, count: 0, slot_bytes: 0, size, pitch: 0, head }
    }

    /// Takes the list's length and its first entries. The caller writes all of it to `slots`.
    #[inline]
    pub fn set_list(&mut self, list: SrcDst<&[u32]>) {
        self.count = list.source.len();
        let len = self.count.min(HEAD_BLOCKS);
        self.head[0][..len].copy_from_slice(&list.source[..len]);
        self.head[1][..len].copy_from_slice(&list.destination[..len]);
    }
}

/// A copy of the table of [`Origins`] in device memory.
struct DeviceOrigins(u64);

impl DeviceOrigins {
    fn new(table: &[u32]) -> Result<Self> {
        let mut copy = Self(0);
        if !table.is_empty() {
            // SAFETY: the output is live, and both ranges are that long.
            unsafe {
                call!(cuMemAlloc_v2(&mut copy.0, size_of_val(table)))?;
                call!(cuMemcpyHtoD_v2(copy.0, table.as_ptr().cast(), size_of_val(table)))?;
            }
        }
        Ok(copy)
    }
}

impl Drop for DeviceOrigins {
    fn drop(&mut self) {
        // SAFETY: the kernel that read the table has finished.
        (self.0 != 0).then(|| unsafe { status!(cuMemFree_v2(self.0)) });
    }
}

pub struct Kernels {
    fill: CUfunction,
    check: CUfunction,
    copy: CUfunction,
    copy_with_read_back: CUfunction,
    gather: CUfunction,
    load_serially: CUfunction,
    atomic: CUfunction,
    resident: CUfunction,
    /// The address of two words of device memory, in which the `check` kernel leaves its result.
    answer: Mutex<u64>,
}

// SAFETY: the driver's handles may be used from any thread, and its calls are thread-safe.
unsafe impl Sync for Kernels {}

/// Launches a kernel with a grid that covers `layers` ranges of `bytes` bytes each.
///
/// # Safety
/// The arguments match the kernel's parameters, each of which is 8 bytes.
#[inline(always)]
unsafe fn launch<const N: usize>(
    kernel: CUfunction,
    (bytes, layers): (usize, usize),
    stream: CUstream,
    mut arguments: [u64; N],
) -> Result<()> {
    let mut pointers = arguments.each_mut().map(|argument| (&raw mut *argument).cast::<c_void>());
    let wanted = bytes.div_ceil(BYTES_PER_THREAD).max(1);
    let blocks = wanted.div_ceil(THREADS_PER_BLOCK).min(MAX_BLOCKS);
    let shape = [blocks, layers, wanted.min(THREADS_PER_BLOCK)];
    // SAFETY: the caller guarantees valid arguments.
    unsafe { launch_with(kernel, shape, stream, &mut pointers) }
}

/// `shape` has the thread blocks of a layer, the layers, and the threads of a block.
///
/// # Safety
/// There is a pointer to a valid argument for each of the kernel's parameters.
#[inline(always)]
unsafe fn launch_with(
    kernel: CUfunction,
    shape: [usize; 3],
    stream: CUstream,
    pointers: &mut [*mut c_void],
) -> Result<()> {
    let ([blocks, layers, threads], pointers) =
        (shape.map(|count| count as u32), pointers.as_mut_ptr());
    // SAFETY: the caller guarantees valid arguments, and the driver copies them before it returns.
    unsafe {
        call!(cuLaunchKernel(
            kernel,
            blocks,
            layers,
            1,
            threads,
            1,
            1,
            0,
            stream,
            pointers,
            null_mut()
        ))
    }
}

impl Kernels {
    pub fn load() -> Result<Self> {
        let (mut module, mut answer) = (null_mut(), 0);
        // SAFETY: the text ends in a zero, and the outputs are live. The module is never unloaded.
        unsafe {
            call!(cuModuleLoadData(&mut module, PTX.as_ptr().cast()))?;
            call!(cuMemAlloc_v2(&mut answer, 16))?;
        }
        let find = |name: &CStr| {
            let mut kernel = null_mut();
            // SAFETY: the module is loaded, and the output is live.
            unsafe { call!(cuModuleGetFunction(&mut kernel, module, name.as_ptr())) }
                .map(|()| kernel)
        };
        Ok(Self {
            fill: find(c"fill")?,
            check: find(c"check")?,
            copy: find(c"copy")?,
            copy_with_read_back: find(c"copy_with_read_back")?,
            gather: find(c"gather")?,
            load_serially: find(c"load_serially")?,
            atomic: find(c"atomic")?,
            resident: find(c"resident")?,
            answer: Mutex::new(answer),
        })
    }

    /// Fills the rows with the pattern, and waits until the kernel has finished.
    ///
    /// # Safety
    /// The rows lie in a live device buffer at `base`.
    pub unsafe fn fill(
        &self,
        base: usize,
        rows: StridedRange,
        pattern: FillPattern,
        origins: Origins,
    ) -> Result<()> {
        let table = DeviceOrigins::new(origins.table)?;
        let arguments = describe(base, rows, pattern, (origins, &table), 0);
        // SAFETY: the caller guarantees that the memory is valid.
        unsafe {
            launch(self.fill, (rows.len * rows.count, 1), null_mut(), arguments)?;
            call!(cuCtxSynchronize())
        }
    }

    /// # Safety
    /// The rows lie in a live device buffer at `base`.
    pub unsafe fn check(
        &self,
        base: usize,
        rows: StridedRange,
        pattern: FillPattern,
        origins: Origins,
    ) -> Result<Option<Mismatch>> {
        let answer = self.answer.lock().unwrap_or_else(PoisonError::into_inner);
        let table = DeviceOrigins::new(origins.table)?;
        let arguments = describe(base, rows, pattern, (origins, &table), *answer);
        let mut words = [u64::MAX, 0];
        // SAFETY: the caller guarantees that the rows are valid. The default stream runs the three
        // calls in order.
        unsafe {
            call!(cuMemcpyHtoD_v2(*answer, words.as_ptr().cast(), 16))?;
            launch(self.check, (rows.len * rows.count, 1), null_mut(), arguments)?;
            call!(cuMemcpyDtoH_v2(words.as_mut_ptr().cast(), *answer, 16))?;
        }
        let [first, wrong_bytes] = words;
        Ok((wrong_bytes > 0).then_some(Mismatch { first: first as usize, wrong_bytes }))
    }

    /// Copies `count` rows, starting at row `first` and wrapping around to row 0. `count` may exceed
    /// neither the number of rows nor 65,535.
    ///
    /// # Safety
    /// This GPU can reach the rows of both buffers, and they live until the stream has finished.
    #[inline(always)]
    pub unsafe fn copy(
        &self,
        stream: CUstream,
        bases: SrcDst<usize>,
        rows: StridedRange,
        first: usize,
        count: usize,
        limit: CopyLimit,
    ) -> Result<()> {
        let [to, from] = [bases.destination, bases.source].map(|base| base + rows.start);
        let arguments =
            [to, from, rows.len, rows.stride, first, rows.count].map(|number| number as u64);
        let kernel = if limit.reads_back { self.copy_with_read_back } else { self.copy };
        // SAFETY: the caller guarantees that the memory is valid.
        unsafe { launch(kernel, (rows.len.min(limit.bytes / count), count), stream, arguments) }
    }

    /// Copies scattered blocks, with a thread block for each tile.
    ///
    /// # Safety
    /// This GPU can reach both rows and the slots, and they live until the stream has finished.
    #[inline]
    pub unsafe fn gather(&self, stream: CUstream, blocks: &Gather) -> Result<()> {
        let Gather { rows, slots, count, slot_bytes, size, pitch, ref head } = *blocks;
        let per_tile = ((TILE_BYTES + size / 2) / size).clamp(1, MAX_TILE_BLOCKS);
        let tiles = count.div_ceil(per_tile) * size.div_ceil(TILE_BYTES);
        let words =
            [rows.destination, rows.source, slots, count, slot_bytes, pitch, size, per_tile];
        let mut pointers = [head.as_ptr().cast_mut().cast::<c_void>(); 9];
        for (pointer, word) in pointers.iter_mut().zip(&words) {
            *pointer = std::ptr::from_ref(word).cast_mut().cast();
        }
        // SAFETY: the caller guarantees that the memory is valid.
        unsafe { launch_with(self.gather, [tiles, 1, THREADS_PER_TILE], stream, &mut pointers) }
    }

    /// Copies blocks of one aligned word with a single thread, which loads each after the one before
    /// it has arrived.
    ///
    /// # Safety
    /// As for `gather`.
    pub unsafe fn load_serially(&self, stream: CUstream, blocks: &Gather) -> Result<()> {
        let Gather { rows, slots, count, slot_bytes, pitch, .. } = *blocks;
        let arguments = [rows.destination, rows.source, slots, count, slot_bytes, pitch, 0];
        let one_block = (THREADS_PER_BLOCK * BYTES_PER_THREAD, 1);
        // SAFETY: the caller guarantees that the memory is valid.
        unsafe {
            launch(self.load_serially, one_block, stream, arguments.map(|number| number as u64))
        }
    }

    /// # Safety
    /// `args` has the layout of `struct KernelArgs` in kernels.cu, and everything that it points to
    /// outlives the kernel.
    pub unsafe fn resident<T>(
        &self,
        stream: CUstream,
        blocks: u32,
        threads: u32,
        args: &T,
    ) -> Result<()> {
        let pointer = std::ptr::from_ref(args).cast_mut().cast::<c_void>();
        // SAFETY: the caller guarantees a valid argument.
        unsafe {
            launch_with(
                self.resident,
                [blocks as usize, 1, threads as usize],
                stream,
                &mut [pointer],
            )
        }
    }

    /// # Safety
    /// `word` and `fetched` are aligned words of `size` bytes. This GPU can access them, and they
    /// live until the stream has finished.
    #[inline(always)]
    pub unsafe fn atomic(
        &self,
        stream: CUstream,
        op: Op,
        size: usize,
        [word, fetched]: [usize; 2],
        [operand, compare]: [u64; 2],
    ) -> Result<()> {
        let op = match op {
            Op::FetchAdd => 1,
            Op::Swap => 2,
            Op::CompareSwap => 3,
            _ => 0,
        };
        let arguments = [word as u64, fetched as u64, size as u64, op, operand, compare];
        // SAFETY: the caller guarantees that the memory is valid.
        unsafe { launch(self.atomic, (size, 1), stream, arguments) }
    }
}

/// The arguments of `fill` and `check`. Only the latter has an `answer`.
fn describe(
    base: usize,
    rows: StridedRange,
    pattern: FillPattern,
    (origins, table): (Origins, &DeviceOrigins),
    answer: u64,
) -> [u64; 11] {
    let [base, start, len, stride, count, slots, first] =
        [base, rows.start, rows.len, rows.stride, rows.count, origins.table.len(), origins.first]
            .map(|number| number as u64);
    let FillPattern { seed, round } = pattern;
    [base, start, len, stride, count, seed, round.into(), table.0, slots, first, answer]
}
