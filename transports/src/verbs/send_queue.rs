//! One queue pair's send queue, with post lists and selective signalling.

use std::ptr::null_mut;

use bench_core::Result;
use bench_core::measure::link::RequestId;

use super::config::VerbsConfig;
use super::queues::{Queues, Sender};
use super::sys::*;

/// Packs and unpacks a `wr_id`, which holds the request's kind, its queue pair and a number.
pub mod id {
    pub const SENT: u64 = 0;
    pub const RECEIVED: u64 = 1;

    pub fn of(kind: u64, qp: usize, number: u64) -> u64 {
        kind | (qp as u64) << 1 | number << 12
    }

    pub fn parts(id: u64) -> (u64, usize, u64) {
        (id & 1, (id >> 1 & 0x7ff) as usize, id >> 12)
    }
}

pub struct SendQueue {
    sender: Sender,
    qp: usize,
    /// The list of work requests that have not been posted yet. The newest is always held back, because
    /// only the next push or flush shows whether it must be signalled.
    first: *mut ibv_send_wr,
    last: *mut ibv_send_wr,
    /// The ids of the held and posted requests, indexed by sequence number modulo the length, which is
    /// a power of two. A queue pair completes its requests in order.
    request_ids: Box<[RequestId]>,
    post_list: usize,
    moderation: usize,
    /// How many requests have been pushed, posted, covered by a signalled request, and completed.
    pushed: usize,
    posted: usize,
    signalled: usize,
    ended: usize,
}

impl SendQueue {
    pub fn new(queues: &Queues, qp: usize, verbs_config: &VerbsConfig) -> Self {
        Self {
            sender: queues.sender(qp),
            qp,
            first: null_mut(),
            last: null_mut(),
            request_ids: vec![0; verbs_config.sends.next_power_of_two()].into(),
            post_list: verbs_config.post_list,
            moderation: verbs_config.moderation,
            pushed: 0,
            posted: 0,
            signalled: 0,
            ended: 0,
        }
    }

    /// # Safety
    /// The [`Queues`] must be alive. The request and the memory that it refers to must stay valid and
    /// unchanged until `completed` reports its id.
    #[inline(always)]
    pub unsafe fn push(&mut self, request: *mut ibv_send_wr, request_id: RequestId) -> Result<()> {
        let number = self.pushed;
        self.request_ids[number & (self.request_ids.len() - 1)] = request_id;
        // SAFETY: the caller's promise, for this request and for the held ones.
        unsafe {
            (*request).next = null_mut();
            (*request).send_flags &= !IBV_SEND_SIGNALED;
            if number - self.signalled >= self.moderation {
                self.signal_last();
            }
            match number - self.posted {
                0 => self.first = request,
                held if held == self.post_list => {
                    self.posted = number;
                    self.sender.post(std::mem::replace(&mut self.first, request))?;
                }
                _ => (*self.last).next = request,
            }
        }
        (self.last, self.pushed) = (request, number + 1);
        Ok(())
    }

    pub fn is_idle(&self) -> bool {
        self.ended == self.pushed
    }

    /// Posts the held requests, so that every pushed request will complete.
    #[inline(always)]
    pub fn flush(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.posted, self.pushed) == self.pushed {
            return Ok(());
        }
        // SAFETY: a request is held, and the caller of `push` guaranteed that it is still valid.
        unsafe {
            self.signal_last();
            self.sender.post(self.first)
        }
    }

    /// # Safety
    /// At least one request must be held. That is always so while any request is not yet covered by a
    /// signalled one.
    #[inline(always)]
    unsafe fn signal_last(&mut self) {
        let covered = self.pushed - std::mem::replace(&mut self.signalled, self.pushed);
        // SAFETY: the caller's promise.
        unsafe {
            (*self.last).send_flags |= IBV_SEND_SIGNALED;
            (*self.last).wr_id = id::of(id::SENT, self.qp, covered as u64);
        }
    }

    /// Calls `completed` with the id of each request that a work completion covers. `covered` is the
    /// number from its `wr_id`.
    #[inline(always)]
    pub fn completed(&mut self, covered: u64, mut completed: impl FnMut(RequestId)) {
        let count = (self.pushed - self.ended).min(covered as usize);
        let (wrapped, next) = self.request_ids.split_at(self.ended & (self.request_ids.len() - 1));
        self.ended += count;
        let next = &next[..count.min(next.len())];
        for part in [next, &wrapped[..count - next.len()]] {
            for &request_id in part {
                completed(request_id);
            }
        }
    }
}
