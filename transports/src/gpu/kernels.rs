//! Launches the kernels of kernels.cu. The GPU that loaded them must be current.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use bench_core::Result;
use bench_core::case::Op;
use bench_core::layout::Rows;
use bench_core::pattern::{Mismatch, Pattern};
use cudarc::driver::sys::{CUfunction, CUstream};

use super::call;

const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");
const THREADS_PER_BLOCK: usize = 256;
const MOST_BLOCKS: usize = 1 << 20;
const BYTES_PER_THREAD: usize = 16;

pub struct Kernels {
    fill: CUfunction,
    check: CUfunction,
    copy: CUfunction,
    atomic: CUfunction,
    /// Two words of device memory for a check's answer.
    answer: Mutex<u64>,
}

/// # Safety
/// The arguments are what the kernel takes; each is 8 bytes.
#[inline(always)]
unsafe fn launch<const N: usize>(
    kernel: CUfunction,
    bytes: usize,
    stream: CUstream,
    mut arguments: [u64; N],
) -> Result<()> {
    let wanted = bytes.div_ceil(BYTES_PER_THREAD).max(1);
    let blocks = wanted.div_ceil(THREADS_PER_BLOCK).min(MOST_BLOCKS) as u32;
    let threads = wanted.min(THREADS_PER_BLOCK) as u32;
    let mut pointers = arguments.each_mut().map(|argument| (&raw mut *argument).cast::<c_void>());
    let pointers = pointers.as_mut_ptr();
    // SAFETY: the caller's promise. The driver copies the arguments before it returns.
    unsafe {
        call!(cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, pointers, null_mut()))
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
            atomic: find(c"atomic")?,
            answer: Mutex::new(answer),
        })
    }

    /// Returns when the data is there.
    ///
    /// # Safety
    /// The rows lie in a live device buffer at `base`.
    pub unsafe fn fill(&self, base: usize, rows: Rows, pattern: Pattern) -> Result<()> {
        let [base, start, len, stride, count] = describe(base, rows);
        let arguments = [base, start, len, stride, count, pattern.seed, pattern.round.into()];
        // SAFETY: the caller's promise.
        unsafe {
            launch(self.fill, rows.len * rows.count, null_mut(), arguments)?;
            call!(cuCtxSynchronize())
        }
    }

    /// # Safety
    /// The rows lie in a live device buffer at `base`.
    pub unsafe fn check(
        &self,
        base: usize,
        rows: Rows,
        pattern: Pattern,
    ) -> Result<Option<Mismatch>> {
        let answer = self.answer.lock().unwrap_or_else(PoisonError::into_inner);
        let [base, start, len, stride, count] = describe(base, rows);
        let arguments =
            [base, start, len, stride, count, pattern.seed, pattern.round.into(), *answer];
        let mut words = [u64::MAX, 0];
        // SAFETY: the caller's promise. The default stream runs the three in order.
        unsafe {
            call!(cuMemcpyHtoD_v2(*answer, words.as_ptr().cast(), 16))?;
            launch(self.check, rows.len * rows.count, null_mut(), arguments)?;
            call!(cuMemcpyDtoH_v2(words.as_mut_ptr().cast(), *answer, 16))?;
        }
        let [first, wrong_bytes] = words;
        Ok((wrong_bytes > 0).then_some(Mismatch { first: first as usize, wrong_bytes }))
    }

    /// # Safety
    /// This GPU can reach both ranges, and they live until the stream has finished.
    #[inline(always)]
    pub unsafe fn copy(&self, stream: CUstream, from: usize, to: usize, len: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { launch(self.copy, len, stream, [to as u64, from as u64, len as u64]) }
    }

    /// # Safety
    /// `word` and `fetched` are aligned words of `size` bytes, as for [`Kernels::copy`].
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
        // SAFETY: the caller's promise.
        unsafe { launch(self.atomic, size, stream, arguments) }
    }
}

fn describe(base: usize, rows: Rows) -> [u64; 5] {
    [base, rows.start, rows.len, rows.stride, rows.count].map(|number| number as u64)
}
