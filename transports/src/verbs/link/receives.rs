//! The receives that are posted in advance, and the buffers that they scatter into.

use std::ops::Range;
use std::ptr::null_mut;

use bench_core::Result;
use bench_core::measure::blocks::BlockTable;
use bench_core::measure::layout::{RowOrder, StridedRange};

use crate::verbs::queues::Queues;
use crate::verbs::send_queue::id;
use crate::verbs::sys::{ibv_recv_wr, ibv_sge};

pub struct Receives {
    pub rows: StridedRange,
    /// With `blocks`, each block is a message. This has their table, and how many a request has.
    pub blocks: Option<(BlockTable, u64)>,
    /// The first row for each queue pair, which may have a key of its own. The list is empty if the
    /// receives are consumed by writes with immediate, which need no buffer.
    pub data: Vec<ibv_sge>,
    /// The buffer for the GRH that precedes every UD message.
    pub header: Option<ibv_sge>,
    /// How many receives are posted in advance over all queue pairs, unless the batch ends sooner.
    pub depth: u64,
    /// The sequence numbers of the current batch's messages, counted since the link was created.
    /// `order` gives the row of each.
    pub batch: Range<u64>,
    pub order: RowOrder,
    /// For each queue pair, the receives that wait for their list to fill.
    pub lists: Vec<Vec<(ibv_recv_wr, [ibv_sge; 2])>>,
    pub list_len: usize,
}

impl Receives {
    /// The offset in the destination for the message with this sequence number.
    #[inline(always)]
    fn offset_of(&self, message: u64) -> usize {
        let row = |number| self.rows.at(self.order.row_of(number));
        let Some((table, count)) = &self.blocks else { return row(message - self.batch.start) };
        let (at, block) = (row((message - self.batch.start) / count), (message % count) as usize);
        table.list(at, message / count, block..block + 1).offsets(0).destination
    }

    /// The length that the completion of a message must report, if it has data.
    #[inline(always)]
    pub fn expected_len(&self) -> Option<u32> {
        Some(self.data.first()?.length + self.header.map_or(0, |header| header.length))
    }

    /// Posts the receive for the message with this sequence number, if it belongs to the current
    /// batch. The receive is held back until its list is full or the batch has no more for the list.
    #[inline(always)]
    pub fn post(&mut self, queues: &Queues, message: u64) -> Result<()> {
        if message >= self.batch.end {
            return Ok(());
        }
        let qps = self.lists.len() as u64;
        let qp = (message % qps) as usize;
        let at = self.offset_of(message) as u64;
        let data = self.data.get(qp).map(|row| ibv_sge { addr: row.addr + at, ..*row });
        let (pieces, num_sge) = match (self.header, data) {
            (Some(header), Some(data)) => ([header, data], 2),
            (_, Some(data)) => ([data; 2], 1),
            _ => Default::default(),
        };
        let (list, wr_id) = (&mut self.lists[qp], id::of(id::RECEIVED, qp, message));
        list.push((ibv_recv_wr { wr_id, num_sge, ..Default::default() }, pieces));
        if list.len() < self.list_len && message + qps < self.batch.end {
            return Ok(());
        }
        let mut first = null_mut();
        for (request, pieces) in list.iter_mut().rev() {
            (request.next, request.sg_list) = (first, pieces.as_mut_ptr());
            first = request;
        }
        // SAFETY: both buffers outlive the link's queue pairs.
        let posted = unsafe { queues.post_receives(qp, first) };
        list.clear();
        posted
    }
}
