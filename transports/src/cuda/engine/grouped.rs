//! The engines that make one call on a stream for a group of messages.

use bench_core::Result;
use bench_core::layout::Rows;
use bench_core::memory::Pair;

use super::batch::Batch;
use super::graph::Graphs;
use super::{Tag, Task};
use crate::cuda::stream::Stream;
use crate::gpu::{Kernels, call};

pub enum Call {
    Copy,
    Kernel(&'static Kernels),
    Batch(Batch),
    Graph(Graphs),
}

/// While the GPU works on one half of the window, the host prepares the other.
pub fn half_window(task: Task) -> usize {
    (task.case.window as usize).div_ceil(2)
}

/// A call never has a buffer twice: the copies of one call run in no order, and could share a read.
pub fn most_distinct(task: Task) -> usize {
    half_window(task).min(task.rows().count)
}

pub struct Grouped {
    pub stream: Stream<Tag>,
    call: Call,
    bases: Pair<usize>,
    rows: Rows,
    most: usize,
    /// The rows are counted up to this, and from 0 again. It is a multiple of their number.
    period: usize,
    /// Messages that no call has yet, and where the first of them is in the period.
    held: usize,
    first: usize,
}

impl Grouped {
    pub fn new(task: Task, call: Call) -> Result<Self> {
        let rows = task.rows();
        let (bases, most, period) = match &call {
            Call::Copy => (task.bases, 1, rows.count),
            Call::Kernel(_) => (task.views, most_distinct(task), rows.count),
            Call::Batch(_) => (task.bases, most_distinct(task), rows.count),
            Call::Graph(graphs) => (task.bases, graphs.length, graphs.period),
        };
        let stream = Stream::new(task.gpu, task.case, task.depth)?;
        Ok(Self { stream, call, bases, rows, most, period, held: 0, first: 0 })
    }

    pub fn describe(&self) -> String {
        let (name, each) = match self.call {
            Call::Copy => ("copy engine", "call"),
            Call::Kernel(_) => ("sm kernel", "launch"),
            Call::Batch(_) => ("batched copies", "call"),
            Call::Graph(_) => ("graph of copies", "graph"),
        };
        if self.most == 1 {
            name.into()
        } else {
            format!("{name}, up to {} in a {each}", self.most)
        }
    }

    #[inline(always)]
    pub fn post(&mut self, tag: Tag, more: bool) -> Result<()> {
        self.stream.add(tag);
        self.held += 1;
        let is_full = match &self.call {
            Call::Graph(graphs) => graphs.ends_at(self.first + self.held),
            _ => self.held == self.most,
        };
        // While the GPU has other work, waiting for a full group costs nothing.
        if is_full || !more && self.stream.is_idle() { self.submit(more) } else { Ok(()) }
    }

    #[inline(always)]
    fn submit(&mut self, more: bool) -> Result<()> {
        let (first, count, rows) = (self.first, std::mem::take(&mut self.held), self.rows);
        self.first += count;
        if self.first >= self.period {
            self.first -= self.period;
        }
        let (stream, bases) = (self.stream.begin()?, self.bases);
        // SAFETY: the link keeps both buffers, and the GPU reaches them.
        unsafe {
            match &mut self.call {
                Call::Kernel(kernels) => kernels.copy(stream, bases, rows, first, count)?,
                Call::Batch(batch) => batch.copy(stream, first, count)?,
                Call::Graph(graphs) if graphs.is_whole(first, count) => {
                    graphs.launch(stream, first)?
                }
                _ => copy_each(stream, bases, rows, first, count)?,
            }
        }
        self.stream.submitted(count, more)
    }

    #[inline(always)]
    pub fn poll(&mut self, finished: impl FnMut(Tag)) -> Result<()> {
        if self.held > 0 && self.stream.is_idle() {
            self.submit(false)?;
        }
        self.stream.poll(finished)
    }
}

/// # Safety
/// The GPU reaches the rows of both buffers, and they live until the stream has finished.
#[inline(always)]
pub unsafe fn copy_each(
    stream: cudarc::driver::sys::CUstream,
    Pair { source, destination }: Pair<usize>,
    rows: Rows,
    first: usize,
    count: usize,
) -> Result<()> {
    (first..first + count).map(|row| rows.at(row % rows.count)).try_for_each(|at| {
        // SAFETY: the caller's promise.
        unsafe {
            call!(cuMemcpyAsync((destination + at) as u64, (source + at) as u64, rows.len, stream))
        }
    })
}
