//! The engines that make one call on a stream for a group of messages.

use bench_core::Result;
use bench_core::measure::layout::{Purpose, RowOrder, StridedRange};
use bench_core::model::memory::{MemoryKind, SrcDst};

use super::Tag;
use super::batch::Batch;
use super::graph::Graphs;
use super::task::{Task, copy_row, half_window};
use crate::cuda::stream::Stream;
use crate::gpu::{CopyLimit, Kernels};

/// A kernel that fills the GPU would keep that of the opposite direction waiting. This many bytes in
/// flight leave room for it.
const SHARED_GRID_BYTES: usize = 512 << 10;
/// The requests of one kernel's loads leave the GPU through the same PCIe lanes as the other kernel's
/// stores, and wait behind them. Both are fastest if each has in flight only what the link carries in
/// this time. The values were measured on PCIe 5 x16.
const PCIE_LOAD_SECONDS: f64 = 2.6e-6;
const PCIE_STORE_SECONDS: f64 = 2.3e-6;

/// The limit for a kernel that shares the GPU with that of the opposite direction. `pcie_bytes_per_s`
/// is set if their data crosses PCIe.
fn shared_limit(pcie_bytes_per_s: Option<f64>, stores_to_host: bool) -> CopyLimit {
    let seconds = if stores_to_host { PCIE_STORE_SECONDS } else { PCIE_LOAD_SECONDS };
    match pcie_bytes_per_s {
        Some(rate) => CopyLimit { bytes: (rate * seconds) as usize, reads_back: stores_to_host },
        None => CopyLimit { bytes: SHARED_GRID_BYTES, reads_back: false },
    }
}

pub enum Call {
    Copy,
    Kernel(&'static Kernels),
    Batch(Batch),
    /// One set of graphs for each of the layout's row orders.
    Graph([Graphs; 2]),
}

pub struct Grouped {
    pub stream: Stream<Tag>,
    call: Call,
    bases: SrcDst<usize>,
    rows: StridedRange,
    half_window: usize,
    limit: CopyLimit,
    /// The current batch's order, and the most messages that one of its calls carries.
    order: RowOrder,
    most: usize,
    /// Positions wrap around to 0 at this value, which is a multiple of the order's period.
    period: usize,
    /// The number of messages that are posted but not yet submitted, and the position of the first.
    held: usize,
    first: usize,
}

impl Grouped {
    pub fn new(task: Task, call: Call) -> Result<Self> {
        let limit = if task.case.is_opposite && !task.case.may_stream_within_a_gpu() {
            let pcie = task.gpu.pcie_bytes_per_s();
            shared_limit(pcie.filter(|_| task.case.memory.has(MemoryKind::Pinned)), !task.is_local)
        } else {
            CopyLimit::NONE
        };
        let mut engine = Self {
            stream: Stream::new(task.gpu, task.case, task.depth)?,
            bases: if matches!(call, Call::Kernel(_)) { task.views } else { task.bases },
            call,
            rows: task.layout.rows,
            half_window: half_window(task),
            limit,
            order: task.layout.rotation,
            most: 0,
            period: 0,
            held: 0,
            first: 0,
        };
        engine.start(task.layout.rotation);
        Ok(engine)
    }

    pub fn start(&mut self, order: RowOrder) {
        (self.most, self.period) = match &self.call {
            Call::Copy => (1, order.period),
            // One call never copies a buffer twice, because its copies run in no fixed order and
            // could share one read of the source.
            Call::Kernel(_) | Call::Batch(_) => (self.half_window.min(order.rows), order.period),
            Call::Graph(graphs) => {
                let graphs = &graphs[order.purpose as usize];
                (graphs.length, graphs.period)
            }
        };
        (self.order, self.first) = (order, order.first);
    }

    /// Describes the engine for the path. Call it before the first batch, while the row order is
    /// still that of the timed loop.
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
        let (order, end) = (self.order, self.first + self.held);
        let is_full = match &self.call {
            Call::Graph(graphs) => graphs[order.purpose as usize].ends_at(end),
            // From its last row on, a verification round sends every message to that row.
            _ => {
                self.held == self.most
                    || order.purpose == Purpose::Verification && end >= order.rows
            }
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
        let (stream, bases, order) = (self.stream.begin()?, self.bases, self.order);
        // SAFETY: the link keeps both buffers alive, and the GPU can access them.
        unsafe {
            match &mut self.call {
                Call::Kernel(kernels) => {
                    let rows = rows.slice(0, order.rows);
                    kernels.copy(
                        stream,
                        bases,
                        rows,
                        first.min(order.rows - 1),
                        count,
                        self.limit,
                    )?
                }
                Call::Batch(batch) => batch.copy(stream, order.purpose, first, count)?,
                Call::Graph(graphs) if graphs[order.purpose as usize].is_whole(first, count) => {
                    graphs[order.purpose as usize].launch(stream, first)?
                }
                _ => (first..first + count).try_for_each(|position| {
                    copy_row(stream, bases, rows, order.row_at(position))
                })?,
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
