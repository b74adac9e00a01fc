//! The engines, which are the methods by which a GPU can copy a case's rows. Each follows the batch's
//! row order, as the loops do.
//!
//! The `copy` engine makes one driver call for each message, so the cost of a call limits its rate.
//! The other engines put several messages in one call, or need no call at all.

mod auto;
pub mod batch;
mod graph;
mod grouped;
mod resident;
pub mod task;

use bench_core::measure::layout::RowOrder;
use bench_core::model::case::Case;
use bench_core::{Result, Side};

use super::Tag;
use super::copy_plan::CopyPlan;
use super::options::EngineKind;
use super::stream::Stream;
use grouped::{Call, Grouped};
use resident::Resident;
use task::Task;

pub enum Engine {
    Grouped(Grouped),
    Resident(Resident),
}

/// Whether both sides' processes submit GPU work, so that one's resident kernel could block the
/// other.
fn is_contended(case: &Case) -> bool {
    !case.in_one_process()
        && Side::BOTH.into_iter().all(|side| CopyPlan::of(case).works(case, side))
}

impl Engine {
    pub fn new(task: Task, kind: EngineKind) -> Result<Self> {
        let call = match kind {
            EngineKind::Auto => return auto::fastest(task),
            EngineKind::Resident => return Resident::new(task).map(Self::Resident),
            EngineKind::Sm => Call::Kernel(task.gpu.kernels()?),
            EngineKind::Batch => Call::Batch(batch::Batch::new(task)?),
            EngineKind::Graph => {
                let [rotation, verification] =
                    task.layout.orders().map(|order| graph::Graphs::new(task, order));
                Call::Graph([rotation?, verification?])
            }
            // `check_engine` allows `serial` only with blocks, which need no engine.
            EngineKind::Copy | EngineKind::Serial => Call::Copy,
        };
        Grouped::new(task, call).map(Self::Grouped)
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Grouped(engine) => engine.describe(),
            Self::Resident(engine) => engine.describe(),
        }
    }

    /// The stream that runs the copies, unless the resident kernel makes them.
    pub fn stream(&self) -> Option<&Stream<Tag>> {
        match self {
            Self::Grouped(engine) => Some(&engine.stream),
            Self::Resident(_) => None,
        }
    }

    /// Copies the next row.
    #[inline(always)]
    pub fn post(&mut self, tag: Tag, more: bool) -> Result<()> {
        match self {
            Self::Grouped(engine) => engine.post(tag, more),
            Self::Resident(engine) => {
                engine.post(tag, more);
                Ok(())
            }
        }
    }

    #[inline(always)]
    pub fn poll(&mut self, finished: impl FnMut(Tag)) -> Result<()> {
        match self {
            Self::Grouped(engine) => engine.poll(finished),
            Self::Resident(engine) => engine.poll(finished),
        }
    }

    /// Prepares for a batch, before its clock starts.
    pub fn start(&mut self, order: RowOrder) -> Result<()> {
        match self {
            Self::Grouped(engine) => {
                engine.start(order);
                Ok(())
            }
            Self::Resident(engine) => engine.start(order),
        }
    }

    /// Frees the GPU for the verification kernels. Call it after a batch, when no copy is in flight.
    pub fn stop(&mut self) -> Result<()> {
        if let Self::Resident(engine) = self { engine.stop() } else { Ok(()) }
    }
}
