//! The buffers that the posted receives scatter into.

use std::ops::Range;

use bench_core::measure::blocks::BlockTable;
use bench_core::measure::layout::{RowOrder, StridedRange};

use crate::verbs::sys::ibv_sge;

pub struct ReceiveLayout {
    pub rows: StridedRange,
    /// With `blocks`, each block is a message. This has their table, and how many a request has.
    pub blocks: Option<(BlockTable, u64)>,
    /// `None` if the receives are consumed by writes with immediate, which need no buffer.
    pub data: Option<ibv_sge>,
    /// The buffer for the GRH that precedes every UD message.
    pub header: Option<ibv_sge>,
    /// How many receives are posted in advance over all queue pairs, unless the batch ends sooner.
    pub depth: u64,
    /// The sequence numbers of the current batch's messages, counted since the link was created.
    /// `order` gives the row of each.
    pub batch: Range<u64>,
    pub order: RowOrder,
}

impl ReceiveLayout {
    /// The offset in the destination for the message with this sequence number.
    #[inline(always)]
    pub fn offset_of(&self, message: u64) -> usize {
        let row = |number| self.rows.at(self.order.row_of(number));
        let Some((table, count)) = &self.blocks else { return row(message - self.batch.start) };
        let (at, block) = (row((message - self.batch.start) / count), (message % count) as usize);
        table.list(at, message / count, block..block + 1).offsets(0).destination
    }
}
