//! Injects the fault around shm's operations, which all complete inside `post`.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bench_core::measure::blocks::BlockList;
use bench_core::measure::buffer::Buffer;
use bench_core::measure::layout::RowOrder;
use bench_core::measure::link::{Link, Notification, PostStatus, RequestId, WorkRequest};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::Op;
use bench_core::model::facts::Facts;
use bench_core::model::memory::SrcDst;
use bench_core::model::path::DataPath;
use bench_core::model::record::{Completion, RequestTimes};
use bench_core::{Error, Result};

use super::options::{AFTER, FAULT, Fault};
use crate::common::blocks::BlockLink;
use crate::shm::ShmLink;

/// How long after its reported completion the `delay` fault delivers a transfer.
const DELAY: Duration = Duration::from_millis(2);

/// How many operations the `overflow` fault can hold in flight. It drops any further ones.
const QUEUE_DEPTH: usize = 4;

type ShmRequest = <ShmLink as Link>::PreparedRequest;

#[derive(Clone, Copy)]
pub struct PreparedRequest {
    inner: ShmRequest,
    request_id: RequestId,
    /// The offset of the row, if this side initiates the operation.
    at: Option<usize>,
    is_flush: bool,
}

pub struct FaultyLink {
    shm: ShmLink,
    fault: Fault,
    good_posts_left: u64,
    /// The local buffer of this side's operations: the destination for a get, and otherwise the source.
    buffer: Option<Buffer>,
    is_get: bool,
    /// Preallocated space for the current row, its corrupted copy, and the first row that was
    /// transferred.
    row: Vec<u8>,
    spoilt: Vec<u8>,
    first: Option<Vec<u8>>,
    spare: Vec<u8>,
    late: Option<(ShmRequest, Instant)>,
    /// The operations that `overflow` and `overwrite` keep in flight until the next poll.
    in_flight: VecDeque<PreparedRequest>,
    posts: u64,
}

impl FaultyLink {
    pub fn connect(config: &LinkConfig, peer: &mut OobChannel) -> Result<Self> {
        let is_get = config.case.op == Op::Get;
        let buffer = if is_get { &config.buffers.destination } else { &config.buffers.source };
        Ok(Self {
            shm: ShmLink::connect(config, config.case.op == Op::Eager, peer)?,
            fault: FAULT.get(config),
            good_posts_left: AFTER.get(config),
            buffer: buffer.clone(),
            is_get,
            row: vec![0; config.size()],
            spoilt: vec![0; config.size()],
            first: None,
            spare: vec![0; config.size()],
            late: None,
            in_flight: VecDeque::with_capacity(config.depth()),
            posts: 0,
        })
    }

    /// Transfers a corrupted copy of the row instead of the row itself.
    fn spoil(&mut self, slot: &mut ShmRequest, at: usize) -> Result<PostStatus> {
        let buffer = self.buffer.clone().expect("a side that posts has a buffer");
        if self.is_get {
            self.shm.post(slot, false)?;
        }
        buffer.read(at, &mut self.row)?;
        let first = self.first.get_or_insert_with(|| {
            self.spare.copy_from_slice(&self.row);
            std::mem::take(&mut self.spare)
        });
        self.spoilt.copy_from_slice(if self.fault == Fault::Replay { first } else { &self.row });
        match self.fault {
            Fault::Flip => self.spoilt[self.row.len() / 2] ^= 0x10,
            Fault::Misplace => self.spoilt.rotate_left(8.min(self.row.len())),
            Fault::Overwrite => {
                let newest = self.in_flight.back().and_then(|slot| slot.at);
                buffer.read(newest.unwrap_or(at), &mut self.spoilt)?;
            }
            _ => {}
        }
        buffer.write(at, &self.spoilt)?;
        if self.is_get {
            return Ok(PostStatus::Done);
        }
        let posted = self.shm.post(slot, false);
        buffer.write(at, &self.row).and(posted)
    }
}

#[deny(clippy::missing_trait_methods)]
impl Link for FaultyLink {
    type PreparedRequest = PreparedRequest;

    fn prepare(&mut self, work: WorkRequest, request_id: RequestId) -> Result<PreparedRequest> {
        let at = match work {
            WorkRequest::Put { at, .. }
            | WorkRequest::Get { at }
            | WorkRequest::Send { at }
            | WorkRequest::Atomic { at, .. } => Some(at),
            _ => None,
        };
        let inner = self.shm.prepare(work, request_id)?;
        Ok(PreparedRequest { inner, request_id, at, is_flush: work == WorkRequest::Flush })
    }

    fn post(&mut self, slot: &mut PreparedRequest, more: bool) -> Result<PostStatus> {
        if self.late.is_some() && (slot.is_flush || slot.at.is_some()) {
            return Ok(PostStatus::Busy);
        }
        if slot.is_flush && !self.in_flight.is_empty() {
            return Ok(PostStatus::Busy);
        }
        let Some(at) = slot.at else { return self.shm.post(&mut slot.inner, more) };
        if self.good_posts_left > 0 {
            let posted = self.shm.post(&mut slot.inner, more)?;
            self.good_posts_left -= u64::from(posted != PostStatus::Busy);
            return Ok(posted);
        }
        self.posts += 1;
        match self.fault {
            Fault::Drop => return Ok(PostStatus::Done),
            Fault::Skip if !self.posts.is_multiple_of(10) => return Ok(PostStatus::Done),
            Fault::Overflow if self.in_flight.len() == QUEUE_DEPTH => return Ok(PostStatus::Done),
            Fault::Overflow | Fault::Overwrite => {
                self.in_flight.push_back(*slot);
                return Ok(PostStatus::Pending);
            }
            Fault::Flip | Fault::Replay | Fault::Misplace => {
                return self.spoil(&mut slot.inner, at);
            }
            Fault::Delay => {
                self.late = Some((slot.inner, Instant::now() + DELAY));
                return Ok(PostStatus::Done);
            }
            Fault::Allocate => drop(std::hint::black_box(Box::new(at))),
            Fault::Error => return Err(Error::failed("a planted error")),
            Fault::Crash => {
                eprintln!("FATAL: a planted crash");
                std::process::abort();
            }
            Fault::Hang => loop {
                std::thread::park();
            },
            _ => {}
        }
        self.shm.post(&mut slot.inner, more)
    }

    fn poll(&mut self, mut completed: impl FnMut(RequestId)) -> Result<()> {
        while let Some(&PreparedRequest { mut inner, request_id, at: Some(at), .. }) =
            self.in_flight.front()
        {
            if self.spoil(&mut inner, at)? == PostStatus::Busy {
                break;
            }
            self.in_flight.pop_front();
            completed(request_id);
        }
        if let Some((slot, due)) = &mut self.late
            && Instant::now() >= *due
            && self.shm.post(slot, false)? == PostStatus::Done
        {
            self.late = None;
        }
        Ok(())
    }

    fn notify(&mut self, notification: Notification) -> Result<bool> {
        self.shm.notify(notification)
    }

    fn notifications(&self, notification: Notification) -> u64 {
        self.shm.notifications(notification)
    }

    fn completion(&self) -> Completion {
        Completion::Local
    }

    fn needs_long_batches(&self) -> bool {
        false
    }

    fn facts(&self) -> Facts {
        self.shm.facts()
    }

    fn end_batch(&mut self) -> Result<()> {
        self.shm.end_batch()
    }

    fn device_ns(&self) -> Option<u64> {
        self.shm.device_ns()
    }

    fn take_request_times(&mut self) -> Option<RequestTimes> {
        self.shm.take_request_times()
    }

    fn progress(&self) -> u64 {
        self.shm.progress()
    }

    fn begin_batch(&mut self, order: RowOrder, count: u64) -> Result<()> {
        self.shm.begin_batch(order, count)
    }

    fn close(&mut self, peer: &mut OobChannel) -> Result<()> {
        self.shm.close(peer)
    }

    fn path(&mut self, peer: &mut OobChannel) -> Result<DataPath> {
        self.shm.path(peer)
    }
}

impl BlockLink for FaultyLink {
    fn set_blocks(
        &mut self,
        request: &mut PreparedRequest,
        work: WorkRequest,
        blocks: BlockList,
    ) -> Result<()> {
        let at = blocks.offsets(0);
        request.at = request.at.map(|_| if self.is_get { at.destination } else { at.source });
        match (self.fault, blocks.slots.destination) {
            (Fault::SwapBlocks, &[slot @ (0 | 1)]) => {
                let slots = SrcDst { destination: &[1 - slot][..], ..blocks.slots };
                return self.shm.set_blocks(
                    &mut request.inner,
                    work,
                    BlockList { slots, ..blocks },
                );
            }
            (Fault::Overrun, _) => {
                let shifted = BlockList { at: blocks.at + 1, ..blocks };
                self.shm.set_blocks(&mut request.inner, work, shifted)?;
                self.shm.post(&mut request.inner, false)?;
            }
            _ => {}
        }
        self.shm.set_blocks(&mut request.inner, work, blocks)
    }
}
