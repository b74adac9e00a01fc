//! The CUDA link. Data moves on a stream, and notifications go through shared host memory.

use bench_core::measure::blocks::BlockList;
use bench_core::measure::buffer::Buffer;
use bench_core::measure::layout::{RowOrder, StridedRange};
use bench_core::measure::link::{Link, Notification, PostStatus, RequestId, WorkRequest};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::Op;
use bench_core::model::memory::{Memory, MemoryKind, SrcDst};
use bench_core::model::path::DataPath;
use bench_core::model::record::Completion;
use bench_core::{Error, Result};
use cudarc::driver::sys;

use super::Tag;
use super::blocks::{BlockCopier, List};
use super::bounce::BounceBuffers;
use super::copy_plan::{self, CopyPlan};
use super::engine::Engine;
use super::engine::task::Task;
use super::options::{ENGINE, EngineKind};
use super::peer_access::{choose_gpu, describe, map, pins};
use super::stream::Stream;
use crate::common::blocks::BlockLink;
use crate::common::mailbox::Mailbox;
use crate::gpu::{CopyLimit, Gpu, Kernels, Pin, call};
use crate::memory::{Mapped, RemoteBuffer, copy};

pub enum PreparedRequest {
    /// A copy of the next row in the batch's order.
    Copy(Tag),
    Blocks(List, RequestId),
    Arrival,
    Send {
        from: usize,
        request_id: RequestId,
    },
    Receive {
        to: usize,
        request_id: RequestId,
    },
    Atomic {
        addresses: [usize; 2],
        values: [u64; 2],
        request_id: RequestId,
    },
    Register {
        address: usize,
    },
}

pub struct CudaLink {
    /// `None` on a side that submits no work to a GPU.
    gpu: Option<&'static Gpu>,
    /// Copies rows between the buffers.
    engine: Option<Engine>,
    /// Copies lists of blocks, in place of the engine.
    block_copier: Option<BlockCopier>,
    /// Runs the jobs that need no engine: blocks, atomics, and copies to and from bounce buffers.
    stream: Option<Stream<Tag>>,
    /// The stream that takes turns with `stream`, if copies of blocks overlap.
    second_stream: Option<Stream<Tag>>,
    /// Present if the stream's jobs are kernels rather than the driver's copies.
    kernels: Option<&'static Kernels>,
    mailbox: Mailbox,
    op: Op,
    is_eager: bool,
    size: usize,
    memory: SrcDst<Memory>,
    /// The addresses of this side's buffers, as its jobs or its CPU access them.
    local: SrcDst<usize>,
    /// The address of the other side's mapped buffer, or of its bounce buffers.
    remote: usize,
    own_bounce_buffers: usize,
    bounce_buffers: BounceBuffers,
    sent: u64,
    /// The number of eager messages or announced puts that this side has received.
    taken: u64,
    path: String,
    _memory: (Option<Mapped>, Option<Buffer>, SrcDst<Option<Buffer>>),
}

impl CudaLink {
    pub fn connect(config: &LinkConfig, plan: CopyPlan, peer: &mut OobChannel) -> Result<Self> {
        let (case, buffers) = (config.case, &config.buffers);
        let mailbox = Mailbox::connect(peer)?;
        let bounce_buffers = BounceBuffers::of(config);
        let (own_bounce_buffers, theirs) = match plan {
            CopyPlan::Eager => bounce_buffers.exchange(config, peer)?,
            CopyPlan::Register => (None, None),
            _ if plan.pulls() => (None, RemoteBuffer::exchange(buffers.source.as_ref(), peer)?),
            _ => (None, RemoteBuffer::exchange(buffers.destination.as_ref(), peer)?),
        };

        let works = plan.works(case, config.side);
        let (gpu, direct) = works.then(|| choose_gpu(config, theirs.as_ref())).transpose()?.unzip();
        let mapped = theirs.as_ref().map(|theirs| map(theirs, case, plan, gpu)).transpose()?;
        let direct = direct.unwrap_or(true);

        // Kernels access pinned host memory through a device pointer. With eager messages, the bounce
        // buffers are the only host memory that a GPU accesses.
        let view = |address, pinned: bool| match gpu {
            Some(gpu) if pinned && address != 0 => gpu.view_of_pinned(address),
            _ => Ok(address),
        };
        let (pair, addresses, eager) = (case.memory, config.addresses(), plan == CopyPlan::Eager);
        let is_pinned = |memory: Memory| memory.kind == MemoryKind::Pinned;
        let far = mapped.as_ref().map_or(0, Mapped::address);
        let remote_is_pinned = theirs.as_ref().is_some_and(|theirs| pins(theirs, case, plan));
        let bounce_buffers_are_pinned = own_bounce_buffers
            .as_ref()
            .is_some_and(|bounce_buffers| is_pinned(bounce_buffers.memory()));
        let kernels = gpu.filter(|_| copy_plan::uses_kernel(case)).map(Gpu::kernels).transpose()?;

        let (depth, copies_rows) = (2 * config.depth(), plan.copies_rows(case));
        let task = |gpu: &'static Gpu| {
            let bases = if plan.pulls() {
                SrcDst { source: far, ..addresses }
            } else {
                SrcDst { destination: far, ..addresses }
            };
            let views = SrcDst {
                source: view(bases.source, is_pinned(pair.source))?,
                destination: view(bases.destination, is_pinned(pair.destination))?,
            };
            let owner = match theirs.as_ref().filter(|_| !plan.pulls()) {
                _ if !pair.destination.kind.stays_on_gpu() => None,
                Some(theirs) => theirs.gpu()?,
                None => Some(Gpu::of(pair.destination)?),
            };
            let is_local = owner.is_some_and(|owner| owner.bus_id() == gpu.bus_id());
            let layout = config.layout;
            gpu.make_current().map(|()| Task { case, layout, gpu, bases, views, is_local, depth })
        };
        let task = gpu.filter(|_| copies_rows).map(task).transpose()?;
        // Without peer access, only the driver's own copies work.
        let kind = if direct { ENGINE.get(case) } else { EngineKind::Copy };
        let (engine, block_copier) = match task {
            Some(task) if case.has_blocks() => (None, Some(BlockCopier::new(task, direct)?)),
            task => (task.map(|task| Engine::new(task, kind)).transpose()?, None),
        };
        let stream = gpu
            .filter(|_| engine.is_none())
            .map(|gpu| Stream::new(gpu, case, depth))
            .transpose()?;
        let overlaps = block_copier.as_ref().is_some_and(|copier| copier.overlaps(case));
        let second_stream =
            gpu.filter(|_| overlaps).map(|gpu| Stream::new(gpu, case, depth)).transpose()?;
        let mine = (engine.as_ref().map(Engine::describe))
            .or(block_copier.as_ref().map(BlockCopier::describe));
        let (is_direct_there, its) = peer.exchange(&(direct, mine.clone()))?;

        let own = buffers.try_map(|buffer| Ok::<_, Error>(buffer.memory()))?;
        let is_pinned = |memory: Option<Memory>| memory.is_some_and(is_pinned);
        let for_stream = |address, pinned: bool| view(address, pinned && kernels.is_some());
        Ok(Self {
            local: SrcDst {
                source: for_stream(addresses.source, is_pinned(own.source) && !eager)?,
                destination: for_stream(
                    addresses.destination,
                    is_pinned(own.destination) && !eager,
                )?,
            },
            remote: for_stream(far, remote_is_pinned)?,
            own_bounce_buffers: for_stream(
                own_bounce_buffers.as_ref().map_or(0, |bounce_buffers| bounce_buffers.address()),
                bounce_buffers_are_pinned,
            )?,
            gpu,
            engine,
            block_copier,
            stream,
            second_stream,
            kernels,
            mailbox,
            op: case.op,
            is_eager: eager,
            size: config.size(),
            memory: pair,
            bounce_buffers,
            sent: 0,
            taken: 0,
            path: describe(case, plan, mine.or(its), direct && is_direct_there),
            _memory: (mapped, own_bounce_buffers, buffers.clone()),
        })
    }

    #[inline(always)]
    fn stream(&mut self) -> &mut Stream<Tag> {
        self.stream.as_mut().expect("a side that gives a GPU work has a stream")
    }

    /// Submits one job to the stream.
    #[inline(always)]
    fn submit(
        &mut self,
        tag: Tag,
        more: bool,
        job: impl FnOnce(sys::CUstream, Option<&Kernels>) -> Result<()>,
    ) -> Result<PostStatus> {
        let kernels = self.kernels;
        let stream = self.stream();
        stream.add(tag);
        job(stream.begin()?, kernels)?;
        stream.submitted(1, more).map(|()| PostStatus::Pending)
    }

    /// Makes one of an eager message's two copies. The GPU copies if the buffer is in GPU memory, and
    /// otherwise the CPU does.
    #[inline(always)]
    fn bounce(
        &mut self,
        [from, to]: [usize; 2],
        on_device: bool,
        tag: Tag,
        more: bool,
    ) -> Result<PostStatus> {
        let size = self.size;
        // SAFETY: one address is a row and the other a bounce buffer, and `_memory` keeps both alive.
        unsafe {
            if on_device {
                return self.submit(tag, more, |stream, kernels| match kernels {
                    Some(kernels) => {
                        let row = StridedRange { start: 0, len: size, stride: 0, count: 1 };
                        kernels.copy(
                            stream,
                            SrcDst { source: from, destination: to },
                            row,
                            0,
                            1,
                            CopyLimit::NONE,
                        )
                    }
                    None => call!(cuMemcpyAsync(to as u64, from as u64, size, stream)),
                });
            }
            copy(from, to, size);
        }
        tag.1.into_iter().for_each(|notification| self.mailbox.notify(notification));
        Ok(PostStatus::Done)
    }

    fn register(&mut self, address: usize) -> Result<()> {
        if !self.memory.source.on_device() {
            return Pin::new(self.stream().gpu(), address, self.size)?.release();
        }
        let mut handle = sys::CUipcMemHandle { reserved: [0; 64] };
        // SAFETY: the source's address is the start of a live allocation.
        unsafe { call!(cuIpcGetMemHandle(&mut handle, self.local.source as u64)) }
    }
}

impl Link for CudaLink {
    type PreparedRequest = PreparedRequest;

    fn prepare(&mut self, work: WorkRequest, request_id: RequestId) -> Result<PreparedRequest> {
        if let Some(copier) = &self.block_copier {
            return Ok(PreparedRequest::Blocks(copier.new_list()?, request_id));
        }
        let (local, remote) = (self.local, self.remote);
        Ok(match work {
            WorkRequest::Put { announce, .. } => {
                PreparedRequest::Copy((request_id, announce.then_some(Notification::Arrived)))
            }
            WorkRequest::Get { .. } => PreparedRequest::Copy((request_id, None)),
            WorkRequest::Arrival { .. } => PreparedRequest::Arrival,
            WorkRequest::Send { at } => {
                PreparedRequest::Send { from: local.source + at, request_id }
            }
            WorkRequest::Receive { at } => {
                PreparedRequest::Receive { to: local.destination + at, request_id }
            }
            WorkRequest::Atomic { at, operand, compare } => {
                let addresses = [remote + at, local.source + at];
                PreparedRequest::Atomic { addresses, values: [operand, compare], request_id }
            }
            WorkRequest::Register { at } => {
                PreparedRequest::Register { address: local.source + at }
            }
            WorkRequest::Flush => return Err(crate::unexpected(work)),
        })
    }

    #[inline(always)]
    fn post(&mut self, request: &mut PreparedRequest, more: bool) -> Result<PostStatus> {
        let (op, size) = (self.op, self.size);
        match *request {
            PreparedRequest::Copy(tag) => {
                let engine = self.engine.as_mut().expect("a side that copies has an engine");
                engine.post(tag, more).map(|()| PostStatus::Pending)
            }
            PreparedRequest::Blocks(ref list, request_id) => {
                if self.second_stream.is_some() {
                    std::mem::swap(&mut self.stream, &mut self.second_stream);
                }
                let copier = self.block_copier.as_ref().expect("a list is made by the copier");
                let stream = self.stream.as_mut().expect("a side that copies blocks has a stream");
                stream.add((request_id, None));
                // SAFETY: `_memory` keeps the buffers, and a request in flight is not changed.
                unsafe { copier.copy(stream.begin()?, list) }?;
                stream.submitted(1, more).map(|()| PostStatus::Pending)
            }
            PreparedRequest::Atomic { addresses, values, request_id } => {
                self.submit((request_id, None), more, |stream, kernels| {
                    // SAFETY: both are aligned words of buffers that `_memory` keeps alive, and the
                    // GPU can access them.
                    unsafe {
                        kernels
                            .expect("atomics use kernels")
                            .atomic(stream, op, size, addresses, values)
                    }
                })
            }
            PreparedRequest::Arrival if self.notifications(Notification::Arrived) > self.taken => {
                self.taken += 1;
                Ok(PostStatus::Done)
            }
            PreparedRequest::Send { from, request_id }
                if self.sent - self.notifications(Notification::Cleared)
                    < self.bounce_buffers.count =>
            {
                let bounce_buffer = self.remote + self.bounce_buffers.at(self.sent);
                self.sent += 1;
                let tag = (request_id, Some(Notification::Offered));
                self.bounce([from, bounce_buffer], self.memory.source.on_device(), tag, more)
            }
            PreparedRequest::Receive { to, request_id }
                if self.notifications(Notification::Offered) > self.taken =>
            {
                let bounce_buffer = self.own_bounce_buffers + self.bounce_buffers.at(self.taken);
                self.taken += 1;
                let tag = (request_id, Some(Notification::Cleared));
                let more = self.notifications(Notification::Offered) > self.taken;
                self.bounce([bounce_buffer, to], self.memory.destination.on_device(), tag, more)
            }
            PreparedRequest::Register { address } => {
                self.register(address).map(|()| PostStatus::Done)
            }
            PreparedRequest::Arrival
            | PreparedRequest::Send { .. }
            | PreparedRequest::Receive { .. } => Ok(PostStatus::Busy),
        }
    }

    #[inline(always)]
    fn poll(&mut self, mut completed: impl FnMut(RequestId)) -> Result<()> {
        let mut finished = |(request_id, notification): Tag| {
            notification.into_iter().for_each(|notification| self.mailbox.notify(notification));
            completed(request_id);
        };
        match (&mut self.engine, &mut self.stream) {
            (Some(engine), _) => engine.poll(finished),
            (_, Some(stream)) => {
                stream.poll(&mut finished)?;
                self.second_stream.as_mut().map_or(Ok(()), |stream| stream.poll(finished))
            }
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn notify(&mut self, notification: Notification) -> Result<bool> {
        self.mailbox.notify(notification);
        Ok(true)
    }

    #[inline(always)]
    fn notifications(&self, notification: Notification) -> u64 {
        self.mailbox.notifications(notification)
    }

    fn completion(&self) -> Completion {
        if self.is_eager { Completion::Local } else { Completion::Remote }
    }

    fn path(&mut self, _: &mut OobChannel) -> Result<DataPath> {
        Ok(DataPath::new(&self.path))
    }

    fn begin_batch(&mut self, order: RowOrder, _: u64) -> Result<()> {
        self.gpu.map_or(Ok(()), Gpu::make_current)?;
        self.engine.as_mut().map_or(Ok(()), |engine| engine.start(order))
    }

    fn end_batch(&mut self) -> Result<()> {
        self.engine.as_mut().map_or(Ok(()), Engine::stop)
    }

    fn device_ns(&self) -> Option<u64> {
        self.engine.as_ref().and_then(Engine::stream).or(self.stream.as_ref())?.busy_ns()
    }
}

impl BlockLink for CudaLink {
    #[inline(always)]
    fn set_blocks(
        &mut self,
        request: &mut PreparedRequest,
        work: WorkRequest,
        blocks: BlockList,
    ) -> Result<()> {
        let at = blocks.offsets(0);
        match (request, &self.block_copier) {
            (PreparedRequest::Blocks(list, _), Some(copier)) => copier.set_blocks(list, blocks),
            (PreparedRequest::Send { from, .. }, _) => *from = self.local.source + at.source,
            (PreparedRequest::Receive { to, .. }, _) => {
                *to = self.local.destination + at.destination
            }
            _ => return Err(crate::unexpected(work)),
        }
        Ok(())
    }
}
