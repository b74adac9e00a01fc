//! Data moves on a stream; signals go through shared host memory.

use bench_core::backend::Setup;
use bench_core::buffer::Buffer;
use bench_core::case::{Case, Op};
use bench_core::link::{Completion, Link, Posted, Signal, Token, Work};
use bench_core::memory::{Kind, Memory, Pair};
use bench_core::{Error, Peer, Result};
use cudarc::driver::sys;

use super::bounce::Cells;
use super::route::{self, Route};
use super::stream::Stream;
use crate::gpu::{Gpu, Pin, call};
use crate::mailbox::Mailbox;
use crate::memory::{Mapped, Remote, copy};

/// A finished job completes its token, and may owe the other side a signal.
type Tag = (Token, Option<Signal>);

pub enum Slot {
    Copy { from: usize, to: usize, tag: Tag },
    Arrival,
    Send { from: usize, token: Token },
    Receive { to: usize, token: Token },
    Atomic { addresses: [usize; 2], values: [u64; 2], token: Token },
    Register { address: usize },
}

pub struct CudaLink {
    /// Absent on a side that gives no GPU any work.
    stream: Option<Stream<Tag>>,
    mailbox: Mailbox,
    op: Op,
    is_eager: bool,
    size: usize,
    memory: Pair<Memory>,
    /// Addresses as the side's jobs, or its CPU, reach them.
    local: Pair<usize>,
    /// The other side's mapped buffer, or its cells.
    remote: usize,
    own_cells: usize,
    cells: Cells,
    sent: u64,
    /// Eager messages, or announced puts.
    taken: u64,
    path: String,
    _memory: (Option<Mapped>, Option<Buffer>, Pair<Option<Buffer>>),
}

impl CudaLink {
    pub fn connect(setup: &Setup, route: Route, peer: &mut Peer) -> Result<Self> {
        let (case, buffers) = (setup.case, &setup.buffers);
        let mailbox = Mailbox::connect(peer)?;
        let cells = Cells::of(setup);
        let (own_cells, theirs) = match route {
            Route::Eager => cells.exchange(setup, peer)?,
            Route::Register => (None, None),
            _ if route.pulls() => (None, Remote::exchange(buffers.source.as_ref(), peer)?),
            _ => (None, Remote::exchange(buffers.destination.as_ref(), peer)?),
        };

        let works = route.works(case, setup.side);
        let (gpu, direct) = works.then(|| choose_gpu(setup, theirs.as_ref())).transpose()?.unzip();
        let stream = gpu.map(|gpu| Stream::new(gpu, case, 2 * setup.depth())).transpose()?;
        let mapped = theirs.as_ref().map(|theirs| map(theirs, case, route, gpu)).transpose()?;
        let direct = direct.unwrap_or(true);
        let direct = peer.exchange(&direct)? && direct;

        // With eager messages, only the cells are host memory that a GPU touches.
        let view = |address, pinned: bool| match &stream {
            Some(stream) if pinned && address != 0 => stream.view_of_pinned(address),
            _ => Ok(address),
        };
        let (pair, addresses, eager) = (case.memory, setup.addresses(), route == Route::Eager);
        let is_pinned = |memory: Memory| memory.kind == Kind::Pinned;
        let remote_is_pinned = theirs.is_some_and(|theirs| pins(&theirs, case, route));
        let cells_are_pinned = own_cells.as_ref().is_some_and(|cells| is_pinned(cells.memory()));
        Ok(Self {
            local: Pair {
                source: view(addresses.source, is_pinned(pair.source) && !eager)?,
                destination: view(addresses.destination, is_pinned(pair.destination) && !eager)?,
            },
            remote: view(mapped.as_ref().map_or(0, Mapped::address), remote_is_pinned)?,
            own_cells: view(
                own_cells.as_ref().map_or(0, |cells| cells.address()),
                cells_are_pinned,
            )?,
            stream,
            mailbox,
            op: case.op,
            is_eager: eager,
            size: setup.size(),
            memory: pair,
            cells,
            sent: 0,
            taken: 0,
            path: describe(case, route, direct),
            _memory: (mapped, own_cells, buffers.clone()),
        })
    }

    #[inline(always)]
    fn stream(&mut self) -> &mut Stream<Tag> {
        self.stream.as_mut().expect("a side that gives a GPU work has a stream")
    }

    /// One of an eager message's two copies: by the GPU if the buffer is on one, else by the CPU.
    #[inline(always)]
    fn bounce(
        &mut self,
        [from, to]: [usize; 2],
        on_device: bool,
        tag: Tag,
        more: bool,
    ) -> Result<Posted> {
        let size = self.size;
        // SAFETY: one address is a row and the other a cell, and `_memory` keeps both.
        unsafe {
            if on_device {
                return self.stream().copy(from, to, size, tag, more).map(|()| Posted::Pending);
            }
            copy(from, to, size);
        }
        tag.1.into_iter().for_each(|signal| self.mailbox.signal(signal));
        Ok(Posted::Done)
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

/// The GPU that does this side's work, and whether it reaches all the memory involved directly.
fn choose_gpu(setup: &Setup, theirs: Option<&Remote>) -> Result<(&'static Gpu, bool)> {
    let own = setup.buffers.both().into_iter().flatten().map(|buffer| buffer.memory());
    let own = own.filter(|memory| memory.on_device()).map(|memory| Gpu::get(memory.device));
    let other = theirs.filter(|theirs| theirs.memory.on_device()).map(Remote::gpu);
    let involved = own.chain(other).collect::<Result<Vec<_>>>()?;
    let gpu = involved.first().copied().map_or_else(|| Gpu::get(0), Ok)?;
    let mut direct = true;
    for other in involved {
        direct &= gpu.reach(other)?;
    }
    if !direct && (!setup.case.in_one_process() || route::uses_kernel(setup.case)) {
        return Err(Error::unsupported(
            "the two GPUs have no peer access (see `nvidia-smi topo -p2p r`); with processes=1 and \
             engine=copy the driver stages through the host",
        ));
    }
    Ok((gpu, direct))
}

/// Whether this side pins its mapping of the other side's host memory.
fn pins(theirs: &Remote, case: &Case, route: Route) -> bool {
    match route {
        Route::Eager => case.memory.source.on_device() && !theirs.memory.on_device(),
        _ => theirs.memory.kind == Kind::Pinned,
    }
}

fn map(theirs: &Remote, case: &Case, route: Route, gpu: Option<&'static Gpu>) -> Result<Mapped> {
    match gpu {
        Some(gpu) if theirs.memory.on_device() => Mapped::device(theirs, gpu),
        _ => Mapped::host(theirs, gpu.filter(|_| pins(theirs, case, route))),
    }
}

fn describe(case: &Case, route: Route, direct: bool) -> String {
    let pair = case.memory;
    let both_on_device = pair.source.on_device() && pair.destination.on_device();
    let across = match route.mapped(case).map_or(both_on_device, Memory::on_device) {
        _ if route == Route::Register && pair.source.on_device() => {
            return "cuIpcGetMemHandle".into();
        }
        _ if route == Route::Register => return "cuMemHostRegister and cuMemHostUnregister".into(),
        _ if case.in_one_process() => "one process",
        true => "cuda_ipc",
        false => "shared host memory",
    };
    let engine = if route::uses_kernel(case) { "sm kernel" } else { "copy engine" };
    let pageable = pair.has(Kind::Host) || pair.has(Kind::Huge);
    let notes = [
        (route == Route::Eager && both_on_device).then_some("eager, staged in GPU memory"),
        (route == Route::Eager && !both_on_device).then_some("eager, staged in pinned memory"),
        (route != Route::Eager && pageable).then_some("pageable memory staged by the driver"),
        (!direct).then_some("staged through the host (no peer access)"),
    ];
    [across, engine].into_iter().chain(notes.into_iter().flatten()).collect::<Vec<_>>().join(", ")
}

impl Link for CudaLink {
    type Slot = Slot;

    fn prepare(&mut self, work: Work, token: Token) -> Result<Slot> {
        let (local, remote) = (self.local, self.remote);
        Ok(match work {
            Work::Put { at, announce } => {
                let tag = (token, announce.then_some(Signal::Arrived));
                Slot::Copy { from: local.source + at, to: remote + at, tag }
            }
            Work::Get { at } => {
                Slot::Copy { from: remote + at, to: local.destination + at, tag: (token, None) }
            }
            Work::Arrival { .. } => Slot::Arrival,
            Work::Send { at } => Slot::Send { from: local.source + at, token },
            Work::Receive { at } => Slot::Receive { to: local.destination + at, token },
            Work::Atomic { at, operand, compare } => {
                let addresses = [remote + at, local.source + at];
                Slot::Atomic { addresses, values: [operand, compare], token }
            }
            Work::Register { at } => Slot::Register { address: local.source + at },
            Work::Flush => return Err(crate::unexpected(work)),
        })
    }

    #[inline(always)]
    fn post(&mut self, slot: &mut Slot, more: bool) -> Result<Posted> {
        let (op, size) = (self.op, self.size);
        match *slot {
            Slot::Copy { from, to, tag } => {
                // SAFETY: both are rows of buffers that `_memory` keeps, and the GPU reaches them.
                unsafe { self.stream().copy(from, to, size, tag, more) }.map(|()| Posted::Pending)
            }
            Slot::Atomic { addresses, values, token } => {
                // SAFETY: as for a copy, and the layout aligns the words.
                unsafe { self.stream().atomic((op, size), addresses, values, (token, None), more) }
                    .map(|()| Posted::Pending)
            }
            Slot::Arrival if self.signals(Signal::Arrived) > self.taken => {
                self.taken += 1;
                Ok(Posted::Done)
            }
            Slot::Send { from, token }
                if self.sent - self.signals(Signal::Cleared) < self.cells.count =>
            {
                let cell = self.remote + self.cells.at(self.sent);
                self.sent += 1;
                let tag = (token, Some(Signal::Offered));
                self.bounce([from, cell], self.memory.source.on_device(), tag, more)
            }
            Slot::Receive { to, token } if self.signals(Signal::Offered) > self.taken => {
                let cell = self.own_cells + self.cells.at(self.taken);
                self.taken += 1;
                let tag = (token, Some(Signal::Cleared));
                let more = self.signals(Signal::Offered) > self.taken;
                self.bounce([cell, to], self.memory.destination.on_device(), tag, more)
            }
            Slot::Register { address } => self.register(address).map(|()| Posted::Done),
            Slot::Arrival | Slot::Send { .. } | Slot::Receive { .. } => Ok(Posted::Busy),
        }
    }

    #[inline(always)]
    fn poll(&mut self, mut completed: impl FnMut(Token)) -> Result<()> {
        let Some(stream) = &mut self.stream else { return Ok(()) };
        stream.poll(|(token, signal)| {
            signal.into_iter().for_each(|signal| self.mailbox.signal(signal));
            completed(token);
        })
    }

    #[inline(always)]
    fn signal(&mut self, signal: Signal) -> Result<bool> {
        self.mailbox.signal(signal);
        Ok(true)
    }

    #[inline(always)]
    fn signals(&self, signal: Signal) -> u64 {
        self.mailbox.signals(signal)
    }

    fn completion(&self) -> Completion {
        if self.is_eager { Completion::Local } else { Completion::Remote }
    }

    fn path(&mut self, _: &mut Peer) -> Result<String> {
        Ok(self.path.clone())
    }

    fn enter(&mut self) -> Result<()> {
        self.stream.as_ref().map_or(Ok(()), |stream| stream.gpu().enter())
    }
}
