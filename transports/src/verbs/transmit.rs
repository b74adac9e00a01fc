//! One queue pair's send queue, with post lists and selective signalling.

use std::collections::VecDeque;
use std::ptr::null_mut;

use bench_core::Result;
use bench_core::link::Token;

use super::queues::Queues;
use super::sys::*;

/// A work request's identifier: its kind, its queue pair, and a number.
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

pub struct Transmitter {
    qp: usize,
    /// Requests that have not been posted. The newest is always held back, because only the next
    /// event shows whether it must be signalled.
    first: *mut ibv_send_wr,
    last: *mut ibv_send_wr,
    held: usize,
    unsignalled: usize,
    /// The tokens of held and posted requests. A queue pair completes them in order.
    tokens: VecDeque<Token>,
    post_list: usize,
    moderation: usize,
}

impl Transmitter {
    pub fn new(qp: usize, depth: usize, post_list: usize, moderation: usize) -> Self {
        let (first, last, tokens) = (null_mut(), null_mut(), VecDeque::with_capacity(depth));
        Self { qp, first, last, held: 0, unsignalled: 0, tokens, post_list, moderation }
    }

    /// # Safety
    /// The request, and what it names, stay valid and untouched until its token comes back.
    #[inline(always)]
    pub unsafe fn push(
        &mut self,
        queues: &Queues,
        request: *mut ibv_send_wr,
        token: Token,
    ) -> Result<()> {
        // SAFETY: the caller's promise, for this request and for the held ones.
        unsafe {
            if self.held > 0 && self.unsignalled >= self.moderation {
                self.signal_last();
            }
            if self.held == self.post_list {
                self.post(queues)?;
            }
            (*request).next = null_mut();
            (*request).send_flags &= !IBV_SEND_SIGNALED;
            (*request).wr_id = id::of(id::SENT, self.qp, 0);
            *(if self.held == 0 { &mut self.first } else { &mut (*self.last).next }) = request;
        }
        self.last = request;
        self.held += 1;
        self.unsignalled += 1;
        self.tokens.push_back(token);
        Ok(())
    }

    /// Posts what is held, so that everything pushed will complete.
    #[inline(always)]
    pub fn flush(&mut self, queues: &Queues) -> Result<()> {
        if self.held == 0 {
            return Ok(());
        }
        // SAFETY: a request is held, and `push` has its caller's promise for it.
        unsafe {
            self.signal_last();
            self.post(queues)
        }
    }

    #[inline(always)]
    unsafe fn signal_last(&mut self) {
        let covered = std::mem::take(&mut self.unsignalled) as u64;
        // SAFETY: the caller knows that a request is held.
        unsafe {
            (*self.last).send_flags |= IBV_SEND_SIGNALED;
            (*self.last).wr_id = id::of(id::SENT, self.qp, covered);
        }
    }

    #[inline(always)]
    unsafe fn post(&mut self, queues: &Queues) -> Result<()> {
        self.held = 0;
        // SAFETY: the caller knows that requests are held.
        unsafe { queues.post_send(self.qp, self.first) }
    }

    /// The tokens that a completion with this number ends.
    #[inline(always)]
    pub fn completed(&mut self, covered: u64) -> impl Iterator<Item = Token> {
        self.tokens.drain(..self.tokens.len().min(covered as usize))
    }
}
