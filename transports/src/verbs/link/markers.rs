//! Flushes on UC queue pairs, where a completion says only that a put has left.
//!
//! A flush is a marker, which is an empty write with immediate data, behind the puts of each queue
//! pair. The other side answers with a notification once the marker has arrived on all of them.

use std::collections::VecDeque;

use bench_core::Result;
use bench_core::measure::link::{PostStatus, RequestId};

use crate::verbs::config::MAX_MARKERS;
use crate::verbs::queues::Queues;
use crate::verbs::send_queue::id;
use crate::verbs::sys::*;

/// The immediate data of a marker. That of a put is 0.
const MARKER: u32 = !0;

pub struct Markers {
    in_flight: VecDeque<RequestId>,
    completed: u64,
    /// How many markers have arrived on each queue pair, and how many flushes have been answered.
    arrived: Vec<u64>,
    pub answered: u64,
}

impl Markers {
    pub fn new(qps: usize) -> Self {
        let in_flight = VecDeque::with_capacity(MAX_MARKERS);
        Self { in_flight, completed: 0, arrived: vec![0; qps], answered: 0 }
    }

    /// Posts a marker to each queue pair, whose earlier requests must have been posted. `remote` is
    /// an address and a key that the other side accepts.
    pub fn post(
        &mut self,
        queues: &Queues,
        remote: (u64, u32),
        request_id: RequestId,
    ) -> Result<PostStatus> {
        // Half of the room is left for markers that are answered but whose completions are not polled.
        if self.in_flight.len() == MAX_MARKERS / 2 {
            return Ok(PostStatus::Busy);
        }
        for qp in 0..self.arrived.len() {
            let (wr_id, opcode) = (id::of(id::SENT, qp, 0), IBV_WR_RDMA_WRITE_WITH_IMM);
            let mut request =
                ibv_send_wr { wr_id, opcode, send_flags: IBV_SEND_SIGNALED, ..Default::default() };
            request.__bindgen_anon_1.imm_data = MARKER;
            (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = remote;
            // SAFETY: the request refers to no memory, and the provider copies it before returning.
            unsafe { queues.sender(qp).post(&mut request) }?;
        }
        self.in_flight.push_back(request_id);
        Ok(PostStatus::Pending)
    }

    /// Counts a received completion if it is that of a marker, and returns whether it is.
    pub fn note(&mut self, completion: &ibv_wc, qp: usize) -> bool {
        // SAFETY: both members of the union are integers.
        let is_marker = unsafe { completion.__bindgen_anon_1.imm_data } == MARKER;
        self.arrived[qp] += u64::from(is_marker);
        is_marker
    }

    pub fn owes_answer(&self) -> bool {
        self.arrived.iter().all(|&count| count > self.answered)
    }

    /// Completes the flushes that the other side's `answers` cover.
    pub fn complete(&mut self, answers: u64, completed: impl FnMut(RequestId)) {
        let count = (answers - std::mem::replace(&mut self.completed, answers)) as usize;
        self.in_flight.drain(..count.min(self.in_flight.len())).for_each(completed);
    }
}
