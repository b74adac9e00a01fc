//! Requests of many blocks, for any link whose own requests can be pointed at some blocks.
//!
//! A request is split into parts, each with as many blocks as the library takes in one call. `post`
//! lists a few parts, posts them, and answers `Busy` until it has posted the last. The request
//! completes when all of its parts have.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use bench_core::measure::backend::WithoutEffect;
use bench_core::measure::blocks::{BlockList, BlockTable};
use bench_core::measure::layout::RowOrder;
use bench_core::measure::link::{Link, Notification, PostStatus, RequestId, WorkRequest};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::loops::Connection;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::{Case, Mode, Op};
use bench_core::model::facts::Facts;
use bench_core::model::options::{TypedOption, choice};
use bench_core::model::path::DataPath;
use bench_core::model::record::{Completion, RequestTimes};
use bench_core::{Result, Side};
use strum::{EnumString, VariantNames};

use super::arrivals::ArrivalCounter;
use super::rendezvous::{self, Scheme};

/// The most parts that are in flight in one direction, unless the window is larger.
const MAX_PARTS_IN_FLIGHT: usize = 512;
/// At least this many blocks are listed before any of them is posted. That keeps the clock readings
/// between the two steps rare, and lets a link submit the parts together.
pub const BLOCKS_PER_ROUND: usize = 128;
/// A library's list takes about this many bytes for each block.
const LIST_BYTES_PER_BLOCK: usize = 16;

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum ListUse {
    New,
    Reuse,
}

pub const BLOCK_LIST: TypedOption<ListUse> = choice(
    "block-list",
    "whether each request builds a new list of its blocks on the clock, or reuses one",
);

/// Lists the `block-list` option as having no effect, unless the library takes a list of the case's
/// blocks.
pub fn without_effect(case: &Case, takes_a_list: bool) -> Option<WithoutEffect> {
    (!case.has_blocks() || !takes_a_list).then_some((
        BLOCK_LIST.spec.name,
        "it applies only where the library takes a list of blocks",
    ))
}

pub trait BlockLink: Link {
    /// Points a request at these blocks. It was prepared for `work`, and is not in flight. This runs
    /// inside the timed loop, so `prepare` must have allocated what it needs.
    fn set_blocks(
        &mut self,
        request: &mut Self::PreparedRequest,
        work: WorkRequest,
        blocks: BlockList,
    ) -> Result<()>;
}

/// How a back end divides a request. Both sides must divide it alike.
pub struct Split {
    pub blocks_per_part: usize,
    /// How the blocks are given to the library, for the row's path.
    pub remark: String,
}

impl Split {
    pub fn new(blocks_per_part: usize, remark: impl Into<String>) -> Self {
        Self { blocks_per_part, remark: remark.into() }
    }
}

/// Connects a link, and gives it blocks if the case has them. `scheme` is as for
/// [`rendezvous::connect`].
pub fn connect<L: BlockLink>(
    config: &LinkConfig,
    scheme: Option<Scheme>,
    split: Split,
    connect_link: impl FnOnce(&LinkConfig) -> Result<L>,
) -> Result<Connection> {
    let case = config.case;
    if !case.has_blocks() {
        return rendezvous::connect(connect_link(config)?, scheme, config);
    }
    let parts = (case.blocks as usize).div_ceil(split.blocks_per_part);
    let capacity = (config.depth() * parts).min(MAX_PARTS_IN_FLIGHT).max(config.depth());
    let reuses = BLOCK_LIST.get(case) == ListUse::Reuse;
    let listed = if reuses {
        let requests = config.layout.orders().map(|o| config.depth().next_multiple_of(o.period));
        requests.iter().sum::<usize>() * case.blocks as usize
    } else {
        capacity * split.blocks_per_part.min(case.blocks as usize)
    };
    crate::memory::check_room(listed * LIST_BYTES_PER_BLOCK)?;

    let of_parts = case_of_parts(case, (parts > 1).then_some(capacity));
    let buffers = config.buffers.clone();
    let link = connect_link(&LinkConfig { case: &of_parts, buffers, ..*config })?;
    let blocks = Blocks {
        link,
        parts: Vec::new(),
        requests: Vec::new(),
        queues: [(); 2].map(|()| Queue::new(capacity)),
        table: BlockTable::of(case),
        blocks: case.blocks as usize,
        split,
        capacity,
        reuses,
        announces: case.op == Op::Put && case.is_ping_pong(),
        announcements_owed: 0,
        arrivals: ArrivalCounter::default(),
        parts_posted: 0,
        times: RequestTimes::default(),
    };
    rendezvous::connect(blocks, scheme, config)
}

/// The case as the link sees it. Its operations are the parts, of which `window` may be in flight. It
/// sees no ping-pong, because a whole request is announced here.
fn case_of_parts(case: &Case, window: Option<usize>) -> Case {
    let mode = match case.mode {
        _ if window.is_some() => Mode::Bandwidth,
        Mode::Latency => Mode::Completion,
        mode => mode,
    };
    let window = window.map_or(case.window, |window| window as u32);
    Case { mode, window, bidirectional: case.posts(Side::Target), ..case.clone() }
}

struct Part<S> {
    prepared: S,
    /// The index of the request that the part was last posted for.
    request: usize,
    is_flush: bool,
}

struct Request {
    request_id: RequestId,
    work: WorkRequest,
    /// The offset of the row, if the request moves blocks.
    at: Option<usize>,
    /// With `block-list=reuse`, the parts that keep this request's list.
    kept_parts: Range<usize>,
    /// The part that is posted after all the blocks, if the request needs a flush.
    flush: Option<usize>,
    /// The parts in flight, and one more until the last part has been posted.
    unfinished: usize,
}

/// The parts of one direction, and the state of the request that is being posted in it.
struct Queue {
    /// The parts that any request may use. The last one is used first, because it is in the cache.
    free: Vec<usize>,
    /// The number of parts that are listed or in flight.
    in_use: usize,
    listed: VecDeque<usize>,
    /// How many requests have been listed in full, and how many blocks of the next one.
    requests_listed: u64,
    blocks_listed: usize,
    /// When the request was first posted, and how long its lists have taken since.
    started: Option<Instant>,
    prepare_ns: u64,
}

impl Queue {
    fn new(capacity: usize) -> Self {
        Self {
            free: Vec::with_capacity(capacity),
            in_use: 0,
            listed: VecDeque::with_capacity(BLOCKS_PER_ROUND + 1),
            requests_listed: 0,
            blocks_listed: 0,
            started: None,
            prepare_ns: 0,
        }
    }

    #[inline(always)]
    fn release(&mut self, part: usize, reuses: bool) {
        self.in_use -= 1;
        self.free.extend((!reuses).then_some(part));
    }
}

const OUTBOUND: usize = 0;
const INBOUND: usize = 1;

fn direction(work: WorkRequest) -> usize {
    if matches!(work, WorkRequest::Receive { .. }) { INBOUND } else { OUTBOUND }
}

struct Blocks<L: Link> {
    // The link is dropped first, because its library may point into the parts.
    link: L,
    parts: Vec<Part<L::PreparedRequest>>,
    requests: Vec<Request>,
    queues: [Queue; 2],
    table: BlockTable,
    blocks: usize,
    split: Split,
    capacity: usize,
    reuses: bool,
    announces: bool,
    announcements_owed: u64,
    arrivals: ArrivalCounter,
    parts_posted: u64,
    times: RequestTimes,
}

impl<L: BlockLink> Blocks<L> {
    fn add_part(&mut self, work: WorkRequest) -> Result<usize> {
        let prepared = self.link.prepare(work, self.parts.len() as RequestId)?;
        self.parts.push(Part { prepared, request: 0, is_flush: work == WorkRequest::Flush });
        Ok(self.parts.len() - 1)
    }

    /// Prepares the parts that a request of blocks will use, and returns those that it keeps.
    fn add_parts(&mut self, work: WorkRequest, at: usize) -> Result<Range<usize>> {
        let (first_part, per_part) = (self.parts.len(), self.split.blocks_per_part);
        if !self.reuses {
            while self.queues[direction(work)].free.len() < self.capacity {
                let part = self.add_part(work)?;
                self.queues[direction(work)].free.push(part);
            }
            return Ok(0..0);
        }
        for first in (0..self.blocks).step_by(per_part) {
            let part = self.add_part(work)?;
            let list = self.table.list(at, 0, first..self.blocks.min(first + per_part));
            self.link.set_blocks(&mut self.parts[part].prepared, work, list)?;
        }
        Ok(first_part..self.parts.len())
    }

    /// Lists the next parts of a request, if there is room for a whole round of them.
    #[inline(always)]
    fn list_round(&mut self, index: usize, at: usize) -> Result<()> {
        let (request, per_part) = (&self.requests[index], self.split.blocks_per_part);
        let queue = &mut self.queues[direction(request.work)];
        let count = (self.blocks - queue.blocks_listed).min(BLOCKS_PER_ROUND).div_ceil(per_part);
        if queue.in_use + count > self.capacity {
            return Ok(());
        }
        queue.in_use += count;
        let start = (!self.reuses).then(Instant::now);
        for _ in 0..count {
            let range = queue.blocks_listed..self.blocks.min(queue.blocks_listed + per_part);
            queue.blocks_listed = range.end;
            if self.reuses {
                queue.listed.push_back(request.kept_parts.start + range.start / per_part);
                continue;
            }
            let part = queue.free.pop().expect("a part that is not in use is free");
            let list = self.table.list(at, queue.requests_listed, range);
            self.link.set_blocks(&mut self.parts[part].prepared, request.work, list)?;
            queue.listed.push_back(part);
        }
        queue.prepare_ns += start.map_or(0, |start| start.elapsed().as_nanos() as u64);
        queue.listed.extend(request.flush.filter(|_| queue.blocks_listed == self.blocks));
        Ok(())
    }

    /// Posts one more round of a request's parts. Returns whether the last part has been posted.
    #[inline(always)]
    fn post_round(&mut self, index: usize, at: usize, more: bool) -> Result<bool> {
        let direction = direction(self.requests[index].work);
        if self.queues[direction].listed.is_empty() {
            self.list_round(index, at)?;
        }
        let queue = &mut self.queues[direction];
        let is_listed = queue.blocks_listed == self.blocks;
        while let Some(&number) = queue.listed.front() {
            let (part, more) =
                (&mut self.parts[number], queue.listed.len() > 1 || is_listed && more);
            part.request = index;
            match self.link.post(&mut part.prepared, more)? {
                PostStatus::Busy => return Ok(false),
                PostStatus::Pending => self.requests[index].unfinished += 1,
                PostStatus::Done if part.is_flush => {}
                PostStatus::Done => queue.release(number, self.reuses),
            }
            queue.listed.pop_front();
            self.parts_posted += 1;
        }
        Ok(is_listed)
    }

    fn post_blocks(&mut self, index: usize, at: usize, more: bool) -> Result<PostStatus> {
        let direction = direction(self.requests[index].work);
        let started = *self.queues[direction].started.get_or_insert_with(|| {
            self.requests[index].unfinished = 1;
            Instant::now()
        });
        if !self.post_round(index, at, more)? {
            return Ok(PostStatus::Busy);
        }
        let queue = &mut self.queues[direction];
        (queue.started, queue.blocks_listed) = (None, 0);
        queue.requests_listed += 1;
        let prepare_ns = std::mem::take(&mut queue.prepare_ns);
        // A receive is posted while the sender works, and mostly waits for it, so its time is left out.
        if direction == OUTBOUND {
            let post_ns = (started.elapsed().as_nanos() as u64).saturating_sub(prepare_ns);
            self.times = self.times + RequestTimes { prepare_ns, post_ns };
        }
        self.requests[index].unfinished -= 1;
        if self.requests[index].unfinished > 0 {
            return Ok(PostStatus::Pending);
        }
        self.announcements_owed += u64::from(self.announces);
        self.announce().map(|()| PostStatus::Done)
    }

    #[inline(always)]
    fn announce(&mut self) -> Result<()> {
        while self.announcements_owed > 0 && self.link.notify(Notification::Arrived)? {
            self.announcements_owed -= 1;
        }
        Ok(())
    }
}

#[deny(clippy::missing_trait_methods)]
impl<L: BlockLink> Link for Blocks<L> {
    /// An index in `requests`.
    type PreparedRequest = usize;

    fn prepare(&mut self, work: WorkRequest, request_id: RequestId) -> Result<usize> {
        let needs_flush = self.announces && self.link.completion() == Completion::Local;
        let (work, at, flushes) = match work {
            WorkRequest::Put { at, .. } => {
                (WorkRequest::Put { at, announce: false }, Some(at), needs_flush)
            }
            WorkRequest::Get { at } | WorkRequest::Send { at } | WorkRequest::Receive { at } => {
                (work, Some(at), false)
            }
            WorkRequest::Arrival { .. } => (work, None, false),
            WorkRequest::Flush => (work, None, true),
            _ => return Err(crate::unexpected(work)),
        };
        let kept_parts = at.map_or(Ok(0..0), |at| self.add_parts(work, at))?;
        let flush = flushes.then(|| self.add_part(WorkRequest::Flush)).transpose()?;
        self.requests.push(Request { request_id, work, at, kept_parts, flush, unfinished: 0 });
        Ok(self.requests.len() - 1)
    }

    fn post(&mut self, &mut index: &mut usize, more: bool) -> Result<PostStatus> {
        match self.requests[index] {
            Request { at: Some(at), .. } => self.post_blocks(index, at, more),
            Request { flush: Some(part), .. } => {
                (self.parts[part].request, self.requests[index].unfinished) = (index, 1);
                self.link.post(&mut self.parts[part].prepared, more)
            }
            _ => Ok(self.arrivals.next(self.link.notifications(Notification::Arrived))),
        }
    }

    fn poll(&mut self, mut completed: impl FnMut(RequestId)) -> Result<()> {
        self.link.poll(|number| {
            let part = &self.parts[number as usize];
            let request = &mut self.requests[part.request];
            if !part.is_flush {
                self.queues[direction(request.work)].release(number as usize, self.reuses);
            }
            request.unfinished -= 1;
            if request.unfinished == 0 {
                self.announcements_owed += u64::from(self.announces && request.at.is_some());
                completed(request.request_id);
            }
        })?;
        self.announce()
    }

    fn notify(&mut self, notification: Notification) -> Result<bool> {
        self.link.notify(notification)
    }

    fn notifications(&self, notification: Notification) -> u64 {
        self.link.notifications(notification)
    }

    fn completion(&self) -> Completion {
        self.link.completion()
    }

    fn needs_long_batches(&self) -> bool {
        false
    }

    fn path(&mut self, peer: &mut OobChannel) -> Result<DataPath> {
        let remarks = [
            Some(self.split.remark.as_str()).filter(|remark| !remark.is_empty()),
            self.announces.then_some("and a message to announce each request"),
        ];
        Ok(remarks.into_iter().flatten().fold(self.link.path(peer)?, DataPath::with_remark))
    }

    fn facts(&self) -> Facts {
        self.link.facts()
    }

    fn begin_batch(&mut self, order: RowOrder, count: u64) -> Result<()> {
        let parts = self.blocks.div_ceil(self.split.blocks_per_part) as u64;
        self.link.begin_batch(order, count * parts)
    }

    fn end_batch(&mut self) -> Result<()> {
        self.link.end_batch()
    }

    fn device_ns(&self) -> Option<u64> {
        self.link.device_ns()
    }

    fn take_request_times(&mut self) -> Option<RequestTimes> {
        Some(std::mem::take(&mut self.times))
    }

    fn progress(&self) -> u64 {
        self.parts_posted
    }

    fn close(&mut self, peer: &mut OobChannel) -> Result<()> {
        self.link.close(peer)
    }
}
