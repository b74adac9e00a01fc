//! A CUDA stream that reports which of its jobs have finished.

use std::collections::VecDeque;
use std::ptr::null_mut;

use bench_core::Result;
use bench_core::case::{Case, Op};
use cudarc::driver::sys::{self, CUevent_flags, CUresult, CUstream_flags};

use crate::gpu::{Gpu, Kernels, call, check};

/// An event costs about as much as a small copy, so in a burst one covers this share of the window.
/// The rest of the window keeps the GPU busy meanwhile.
const EVENTS_PER_WINDOW: u32 = 4;

/// Each job carries a tag, which `poll` hands back.
pub struct Stream<Tag> {
    gpu: &'static Gpu,
    stream: sys::CUstream,
    /// With these a kernel does the work; without, a copy engine.
    kernels: Option<&'static Kernels>,
    jobs: VecDeque<Tag>,
    /// Recorded events, each with the number of jobs that it ends.
    marks: VecDeque<(sys::CUevent, usize)>,
    spare_events: Vec<sys::CUevent>,
    unmarked: usize,
    jobs_per_event: usize,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl<Tag: Send> Send for Stream<Tag> {}

impl<Tag> Stream<Tag> {
    /// At most `depth` jobs may be unfinished at once.
    pub fn new(gpu: &'static Gpu, case: &Case, depth: usize) -> Result<Self> {
        gpu.enter()?;
        let mut stream = Self {
            gpu,
            stream: null_mut(),
            kernels: super::route::uses_kernel(case).then(|| gpu.kernels()).transpose()?,
            jobs: VecDeque::with_capacity(depth),
            marks: VecDeque::with_capacity(depth),
            spare_events: Vec::with_capacity(depth),
            unmarked: 0,
            jobs_per_event: case.window.div_ceil(EVENTS_PER_WINDOW) as usize,
        };
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the output is live.
        unsafe { call!(cuStreamCreate(&mut stream.stream, flags)) }?;
        for _ in 0..depth {
            let mut event = null_mut();
            // SAFETY: the output is live.
            unsafe {
                call!(cuEventCreate(&mut event, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))
            }?;
            stream.spare_events.push(event);
        }
        Ok(stream)
    }

    pub fn gpu(&self) -> &'static Gpu {
        self.gpu
    }

    /// The address by which this stream's jobs reach pinned host memory.
    pub fn view_of_pinned(&self, address: usize) -> Result<usize> {
        if self.kernels.is_none() {
            return Ok(address);
        }
        let mut view = 0;
        self.gpu.enter()?;
        // SAFETY: the driver validates the address, and the output is live.
        unsafe { call!(cuMemHostGetDevicePointer_v2(&mut view, address as *mut _, 0)) }?;
        Ok(view as usize)
    }

    /// # Safety
    /// This GPU can reach both ranges, and they live until the job has finished.
    #[inline(always)]
    pub unsafe fn copy(
        &mut self,
        from: usize,
        to: usize,
        len: usize,
        tag: Tag,
        more: bool,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.kernels {
                Some(kernels) => kernels.copy(self.stream, from, to, len),
                None => call!(cuMemcpyAsync(to as u64, from as u64, len, self.stream)),
            }
        }?;
        self.submitted(tag, more)
    }

    /// # Safety
    /// As for [`Kernels::atomic`].
    #[inline(always)]
    pub unsafe fn atomic(
        &mut self,
        (op, size): (Op, usize),
        addresses: [usize; 2],
        values: [u64; 2],
        tag: Tag,
        more: bool,
    ) -> Result<()> {
        let kernels = self.kernels.expect("atomics use kernels");
        // SAFETY: the caller's promise.
        unsafe { kernels.atomic(self.stream, op, size, addresses, values) }?;
        self.submitted(tag, more)
    }

    #[inline(always)]
    fn submitted(&mut self, tag: Tag, more: bool) -> Result<()> {
        self.jobs.push_back(tag);
        self.unmarked += 1;
        if more && self.unmarked < self.jobs_per_event { Ok(()) } else { self.mark() }
    }

    #[inline(always)]
    fn mark(&mut self) -> Result<()> {
        let event = self.spare_events.pop().expect("there is an event for every unfinished job");
        self.marks.push_back((event, std::mem::take(&mut self.unmarked)));
        // SAFETY: both handles are live.
        unsafe { call!(cuEventRecord(event, self.stream)) }
    }

    #[inline(always)]
    pub fn poll(&mut self, finished: impl FnMut(Tag)) -> Result<()> {
        if self.unmarked > 0 {
            self.mark()?;
        }
        let mut count = 0;
        while let Some(&(event, jobs)) = self.marks.front() {
            // SAFETY: the event is live.
            match unsafe { sys::cuEventQuery(event) } {
                CUresult::CUDA_ERROR_NOT_READY => break,
                result => check(result, "a copy on the GPU")?,
            }
            self.marks.pop_front();
            self.spare_events.push(event);
            count += jobs;
        }
        self.jobs.drain(..count).for_each(finished);
        Ok(())
    }
}

impl<Tag> Drop for Stream<Tag> {
    fn drop(&mut self) {
        let _ = self.gpu.enter();
        let recorded = self.marks.iter().map(|(event, _)| event);
        // SAFETY: the handles are this stream's, and the driver defers freeing busy ones.
        unsafe {
            for &event in self.spare_events.iter().chain(recorded) {
                sys::cuEventDestroy_v2(event);
            }
            if !self.stream.is_null() {
                sys::cuStreamDestroy_v2(self.stream);
            }
        }
    }
}
