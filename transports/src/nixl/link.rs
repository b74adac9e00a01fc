//! Puts are NIXL's writes and gets are its reads. Notifications are NIXL's own.

use std::collections::VecDeque;
use std::ffi::c_int;

use bench_core::measure::blocks::{self, BlockList};
use bench_core::measure::buffer::Buffer;
use bench_core::measure::layout::{RowOrder, StridedRange};
use bench_core::measure::link::{Link, Notification, PostStatus, RequestId, WorkRequest};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::{BlockLayout, Case, Mode, Op};
use bench_core::model::memory::SrcDst;
use bench_core::model::path::DataPath;
use bench_core::model::record::Completion;
use bench_core::{Result, Side};

use super::agent::{Agent, Region};
use super::library::Object;
use super::options::{PLUGIN, UCX};
use super::printed;
use super::sys::*;
use crate::common::arrivals::ArrivalCounter;
use crate::common::blocks::BlockLink;
use crate::{memory, placement, ucx};

/// NIXL takes about this many bytes for each descriptor of a prepared list, while it builds it.
const DESCRIPTOR_BYTES: usize = 64;

pub enum PreparedRequest {
    /// The number of the agent's request.
    Transfer(usize, RequestId),
    Arrival,
    Register(Object),
}

// SAFETY: a list belongs to no thread.
unsafe impl Send for PreparedRequest {}

pub struct NixlLink {
    // The agent is dropped first, because it has registered the buffers.
    agent: Agent,
    case: Case,
    /// Whether the data moves by reads, as opposed to writes.
    reads: bool,
    /// The messages or blocks of a buffer. Each has a descriptor in both `lists`.
    ranges: StridedRange,
    /// The local and the remote list, on a side that moves data.
    lists: Option<[Handle; 2]>,
    source: Option<Region>,
    indices: SrcDst<Vec<c_int>>,
    in_flight: VecDeque<(usize, RequestId)>,
    /// Whether notifications matter while requests are in flight.
    always_receives: bool,
    notifications: [u64; Notification::COUNT],
    taken: ArrivalCounter,
    /// What UCX printed about this side's transfers.
    ucx_path: Option<DataPath>,
    buffers: SrcDst<Option<Buffer>>,
}

// SAFETY: only this link uses the agent, and only one thread uses the link at a time.
unsafe impl Send for NixlLink {}

impl NixlLink {
    pub fn connect(
        mut agent: Agent,
        reads: bool,
        config: &LinkConfig,
        peer: &mut OobChannel,
    ) -> Result<Self> {
        let (case, buffers) = (config.case, &config.buffers);
        let regions = buffers.try_map(|buffer| Region::new(buffer.address(), buffer.memory()))?;
        // If the buffer were already registered, op `register` would only measure a cache.
        for (region, buffer) in regions.both().into_iter().zip(buffers.both()) {
            if let (Some(region), Some(buffer), true) = (region, buffer, case.op.moves_data()) {
                agent.register(*region, buffer.len())?;
            }
        }
        let theirs = peer.exchange(&regions)?;
        let ranges = blocks::payload(case, config.layout.rows);
        memory::check_room(2 * ranges.count * DESCRIPTOR_BYTES)?;
        agent.meet(peer)?;
        let ends = match reads {
            true => regions.destination.zip(theirs.source),
            false => regions.source.zip(theirs.destination),
        };
        let prepare = |(local, remote)| -> Result<_> {
            Ok([
                agent.prepare_list(local, false, ranges)?,
                agent.prepare_list(remote, true, ranges)?,
            ])
        };
        let indices = || Vec::with_capacity(case.blocks as usize);
        let mut link = Self {
            lists: ends.map(prepare).transpose()?,
            agent,
            case: case.clone(),
            reads,
            ranges,
            source: regions.source,
            indices: SrcDst { source: indices(), destination: indices() },
            in_flight: VecDeque::with_capacity(2 * config.depth()),
            always_receives: case.op.is_message() || case.posts(Side::Target),
            notifications: [0; Notification::COUNT],
            taken: ArrivalCounter::default(),
            ucx_path: None,
            buffers: buffers.clone(),
        };
        // The sides take turns, because they may be threads that share one standard output.
        for side in Side::BOTH {
            if side == config.side && link.lists.is_some() {
                link.ucx_path = link.find_path()?;
            }
            link.wait_for(peer)?;
        }
        Ok(link)
    }

    /// Waits until the other side calls this too, and progresses the plugin meanwhile.
    fn wait_for(&mut self, peer: &mut OobChannel) -> Result<()> {
        peer.exchange_polling(&(), || {
            std::thread::yield_now();
            self.agent.receive(&mut self.notifications)
        })
    }

    /// Makes a request for the descriptors in `indices`.
    #[inline]
    fn make_request(&mut self, number: usize, notification: Option<Notification>) -> Result<()> {
        let [local, remote] = self.lists.expect("a side that moves data has its lists");
        let SrcDst { source, destination } = &self.indices;
        let (operation, ends) = match self.reads {
            true => (XFER_READ, [(local, &destination[..]), (remote, &source[..])]),
            false => (XFER_WRITE, [(local, &source[..]), (remote, &destination[..])]),
        };
        self.agent.make_request(number, operation, ends, notification)
    }

    /// Adds a request for the one descriptor at this offset, and returns its number.
    fn add_request(&mut self, at: usize, notification: Option<Notification>) -> Result<usize> {
        for indices in [&mut self.indices.source, &mut self.indices.destination] {
            indices.clear();
            indices.push(self.ranges.index_of(at) as c_int);
        }
        let number = self.agent.add_request();
        self.make_request(number, notification).map(|()| number)
    }

    /// Makes the first transfers, during which UCX chooses its protocols and prints them. The second is
    /// for the case that the first had to wait for the endpoints to connect.
    fn find_path(&mut self) -> Result<Option<DataPath>> {
        let number = self.add_request(self.ranges.start, None)?;
        let printed = printed::during(|| {
            for _ in 0..2 {
                let mut is_done = self.agent.post(number)?;
                while !is_done {
                    std::thread::yield_now();
                    is_done = self.agent.has_completed(number)?;
                }
            }
            Ok(())
        })?;
        let case = &self.case;
        // NIXL merges adjacent blocks into one descriptor.
        let size =
            if case.block_layout == BlockLayout::Contiguous { case.bytes() } else { case.size };
        // NIXL sets UCP_OP_ATTR_FLAG_MULTI_SEND, as the ucx back end does in bandwidth mode.
        let op = if self.reads { Op::Get } else { Op::Put };
        Ok(ucx::path::of_printed(
            &Case { op, size, mode: Mode::Bandwidth, ..case.clone() },
            &printed,
        ))
    }
}

impl Link for NixlLink {
    type PreparedRequest = PreparedRequest;

    fn prepare(&mut self, work: WorkRequest, request_id: RequestId) -> Result<PreparedRequest> {
        Ok(match (work, self.source) {
            (WorkRequest::Put { at, announce }, _) => {
                let notification = announce.then_some(Notification::Arrived);
                PreparedRequest::Transfer(self.add_request(at, notification)?, request_id)
            }
            (WorkRequest::Get { at }, _) => {
                PreparedRequest::Transfer(self.add_request(at, None)?, request_id)
            }
            (WorkRequest::Arrival { .. }, _) => PreparedRequest::Arrival,
            (WorkRequest::Register { at }, Some(mut region)) => {
                region.address += at;
                PreparedRequest::Register(self.agent.registration_list(region, self.ranges.len)?)
            }
            _ => return Err(crate::unexpected(work)),
        })
    }

    #[inline]
    fn post(&mut self, request: &mut PreparedRequest, _more: bool) -> Result<PostStatus> {
        match *request {
            PreparedRequest::Transfer(number, _) if self.agent.post(number)? => {
                Ok(PostStatus::Done)
            }
            PreparedRequest::Transfer(number, request_id) => {
                self.in_flight.push_back((number, request_id));
                Ok(PostStatus::Pending)
            }
            PreparedRequest::Arrival => {
                Ok(self.taken.next(self.notifications(Notification::Arrived)))
            }
            PreparedRequest::Register(ref list) => {
                self.agent.register_briefly(list).map(|()| PostStatus::Done)
            }
        }
    }

    #[inline]
    fn poll(&mut self, mut completed: impl FnMut(RequestId)) -> Result<()> {
        if self.always_receives || self.in_flight.is_empty() {
            self.agent.receive(&mut self.notifications)?;
        }
        while let Some(&(number, request_id)) = self.in_flight.front()
            && self.agent.has_completed(number)?
        {
            self.in_flight.pop_front();
            completed(request_id);
        }
        Ok(())
    }

    fn notify(&mut self, notification: Notification) -> Result<bool> {
        self.agent.notify(notification).map(|()| true)
    }

    fn notifications(&self, notification: Notification) -> u64 {
        self.notifications[notification as usize]
    }

    fn completion(&self) -> Completion {
        // NIXL flushes the endpoint before it reports a request as complete.
        Completion::Remote
    }

    fn path(&mut self, peer: &mut OobChannel) -> Result<DataPath> {
        let (plugin, mine) = (PLUGIN.get(&self.case), self.ucx_path.take());
        let theirs =
            peer.exchange_polling(&mine, || self.agent.receive(&mut self.notifications))?;
        if self.case.op == Op::Register {
            return Ok(DataPath::new(format!(
                "registerMem and deregisterMem of NIXL's {plugin} plugin"
            )));
        }
        let own_nics = mine.clone().map(|path| placement::with_nics(path, peer));
        let DataPath { nics, line_rate, .. } = own_nics.unwrap_or_default();
        let path = mine.or(theirs).unwrap_or_else(|| {
            let reason = if plugin == UCX { "" } else { " (only the UCX plugin tells it)" };
            DataPath::new(format!("an unknown path{reason}"))
        });
        let operation = if self.reads { "read" } else { "write" };
        let text = format!("{plugin} plugin, {operation} by {}", path.text);
        Ok(DataPath { text, nics, line_rate, ..path })
    }

    fn begin_batch(&mut self, _: RowOrder, _: u64) -> Result<()> {
        ucx::make_gpus_current(&self.case);
        self.buffers.make_current()
    }

    fn close(&mut self, peer: &mut OobChannel) -> Result<()> {
        self.wait_for(peer)?;
        self.agent.disconnect()?;
        self.wait_for(peer)
    }
}

impl BlockLink for NixlLink {
    fn set_blocks(
        &mut self,
        request: &mut PreparedRequest,
        work: WorkRequest,
        blocks: BlockList,
    ) -> Result<()> {
        let PreparedRequest::Transfer(number, _) = *request else {
            return Err(crate::unexpected(work));
        };
        let first = self.ranges.index_of(blocks.at) as c_int;
        let both = [&mut self.indices.source, &mut self.indices.destination];
        for (indices, slots) in both.into_iter().zip(blocks.slots.both()) {
            indices.clear();
            indices.extend(slots.iter().map(|&slot| first + slot as c_int));
        }
        self.make_request(number, None)
    }
}
