//! The timed loops. They are generic over the link, and [`Connection`] hides that type from other
//! code.

mod allocations;
mod in_flight;
mod ring;
mod sampler;
mod samples;
mod timed_loop;
pub(crate) mod watchdog;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::layout::RowOrder;
use super::link::Link;
use super::link_config::LinkConfig;
use super::oob::OobChannel;
use crate::Result;
use crate::model::facts::Facts;
use crate::model::path::DataPath;
use crate::model::record::{Completion, RequestTimes};
use crate::os::clock::Ticks;
use samples::Samples;
use watchdog::Watchdog;

/// A series of iterations that both sides start together, and that ends when all data is delivered.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub count: u64,
    /// The count of the target, if it differs from that of the initiator.
    pub target_count: Option<u64>,
    pub order: RowOrder,
    pub sample_every: u64,
    /// In an open loop (a case with a `rate`), the scheduled time between the starts of iterations.
    pub period_ns: Option<f64>,
    /// The pause before each iteration.
    pub gap: Option<Duration>,
    /// If it is set, a sliding window posts `count` operations again and again, with no flush between
    /// them, until this time has passed.
    pub least_time: Option<Duration>,
    /// How long a passive target sleeps before it starts to progress. The initiator's clock runs
    /// meanwhile.
    pub target_delay: Duration,
    /// Whether the batch counts towards the results. Warm-up and verification batches do not.
    pub timed: bool,
}

impl Batch {
    /// A batch that runs as fast as it can, with the same count on both sides.
    pub fn untimed(count: u64, order: RowOrder, sample_every: u64) -> Self {
        let (target_count, period_ns, gap, least_time, target_delay, timed) = Default::default();
        Self {
            count,
            target_count,
            order,
            sample_every,
            period_ns,
            gap,
            least_time,
            target_delay,
            timed,
        }
    }
}

/// The clock readings at the start and the end of a batch. The end is earlier by the batch's gaps.
#[derive(Clone, Copy)]
pub(crate) struct BatchTime {
    pub start: Ticks,
    pub end: Ticks,
    /// The operations that were added to the batch's count to reach its `least_time`.
    pub added: u64,
}

/// A link with its prepared requests, ready to run batches.
pub struct Connection(pub(crate) Box<dyn DynTimedLoop>);

impl Connection {
    pub fn new(link: impl Link, config: &LinkConfig) -> Result<Self> {
        Ok(Self(Box::new(timed_loop::TimedLoop::new(link, config)?)))
    }
}

pub(crate) trait DynTimedLoop: Send {
    fn run(&mut self, batch: &Batch, watchdog: &mut Watchdog) -> Result<BatchTime>;
    /// Polls the link between batches, for libraries that make progress only when they are called.
    fn idle(&mut self) -> Result<()>;
    fn samples(&self) -> &Samples;
    /// Whether the histogram's samples end at local or at remote completion.
    fn completion(&self) -> Completion;
    fn needs_long_batches(&self) -> bool;
    fn path(&mut self, peer: &mut OobChannel) -> Result<DataPath>;
    /// The time that the link's device worked during the timed batches.
    fn device_ns(&self) -> Option<u64>;
    fn request_times(&self) -> Option<RequestTimes>;
    fn facts(&self) -> Facts;
    fn close(&mut self, peer: &mut OobChannel) -> Result<()>;
}

/// Times the loop over a link that needs no other side, to measure the harness's own cost.
pub fn time_alone(
    connection: &mut Connection,
    order: RowOrder,
    count: u64,
    sample_every: u64,
) -> Result<Duration> {
    let mut watchdog = Watchdog::alone();
    let batch = Batch { timed: true, ..Batch::untimed(count, order, sample_every) };
    let time = connection.0.run(&batch, &mut watchdog)?;
    Ok(Duration::from_nanos(watchdog.clock.nanoseconds(time.start, time.end)))
}
