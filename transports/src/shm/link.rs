//! Every operation completes inside `post`, so there is nothing to poll.

use std::fs::File;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use bench_core::measure::blocks::BlockList;
use bench_core::measure::buffer::Buffer;
use bench_core::measure::layout::StridedRange;
use bench_core::measure::link::{Link, Notification, PostStatus, RequestId, WorkRequest};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::Op;
use bench_core::model::memory::{MemoryKind, SrcDst};
use bench_core::model::path::DataPath;
use bench_core::model::record::Completion;
use bench_core::{Context, Result};
use memmap2::MmapOptions;

use super::ring::Ring;
use crate::common::arrivals::{ArrivalFlags, arrival_status, set_mapped_flag};
use crate::common::blocks::BlockLink;
use crate::common::cpu_atomics;
use crate::common::mailbox::Mailbox;
use crate::memory::{Mapped, RemoteBuffer, copy, open_export};

#[derive(Clone, Copy)]
pub enum PreparedRequest {
    Copy { from: usize, to: usize },
    Announce { from: usize, to: usize, row: usize },
    Arrival { flag: usize, row: usize },
    Send { from: usize },
    Receive { to: usize },
    Atomic { word: usize, fetched: usize, operand: u64, compare: u64 },
    Map { start: u64, len: usize },
    Fence,
}

pub struct ShmLink {
    op: Op,
    size: usize,
    rows: StridedRange,
    local: SrcDst<usize>,
    remote: SrcDst<usize>,
    mailbox: Mailbox,
    ring: Option<Ring>,
    announced: ArrivalFlags,
    arrived: ArrivalFlags,
    /// For op `register`: the source buffer's file and its page size. Registering means mapping that
    /// file, as the peer would.
    file: Option<(File, usize)>,
    _memory: (SrcDst<Option<Buffer>>, SrcDst<Option<Mapped>>),
}

impl ShmLink {
    pub fn connect(config: &LinkConfig, eager: bool, peer: &mut OobChannel) -> Result<Self> {
        let mapped = RemoteBuffer::exchange_both(&config.buffers, peer)?
            .try_map(|theirs| Mapped::host(theirs, None))?;
        let [source, destination] =
            mapped.both().map(|mapped| mapped.as_ref().map_or(0, Mapped::address));
        let file = |source: &Buffer| {
            let huge = source.memory().kind == MemoryKind::Huge;
            let page =
                if huge { crate::memory::huge_page_size() } else { rustix::param::page_size() };
            Ok((open_export(&source.export()?)?, page))
        };
        let registered = config.buffers.source.as_ref().filter(|_| config.case.op == Op::Register);
        Ok(Self {
            op: config.case.op,
            size: config.size(),
            rows: config.layout.rows,
            local: config.addresses(),
            remote: SrcDst { source, destination },
            mailbox: Mailbox::connect(peer)?,
            ring: eager.then(|| Ring::connect(config.size(), peer)).transpose()?,
            announced: ArrivalFlags::new(config),
            arrived: ArrivalFlags::new(config),
            file: registered.map(file).transpose()?,
            _memory: (config.buffers.clone(), mapped),
        })
    }
}

/// Returns once this core's stores are visible to the others. On Arm, Rust's fence only orders them
/// before later accesses, so the clock could stop before the data has arrived.
#[inline(always)]
fn await_stores() {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the barrier changes no register and no memory.
    unsafe {
        std::arch::asm!("dsb ish", options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "aarch64"))]
    std::sync::atomic::fence(SeqCst);
}

impl Link for ShmLink {
    type PreparedRequest = PreparedRequest;

    fn prepare(&mut self, work: WorkRequest, _: RequestId) -> Result<PreparedRequest> {
        let (local, remote) = (self.local, self.remote);
        Ok(match (work, &self.file) {
            (WorkRequest::Put { at, announce }, _) => {
                let (from, to) = (local.source + at, remote.destination + at);
                let row = self.rows.index_of(at);
                if announce {
                    PreparedRequest::Announce { from, to, row }
                } else {
                    PreparedRequest::Copy { from, to }
                }
            }
            (WorkRequest::Arrival { at }, _) => PreparedRequest::Arrival {
                flag: local.destination + at + self.size,
                row: self.rows.index_of(at),
            },
            (WorkRequest::Get { at }, _) => {
                PreparedRequest::Copy { from: remote.source + at, to: local.destination + at }
            }
            (WorkRequest::Send { at }, _) => PreparedRequest::Send { from: local.source + at },
            (WorkRequest::Receive { at }, _) => {
                PreparedRequest::Receive { to: local.destination + at }
            }
            (WorkRequest::Atomic { at, operand, compare }, _) => {
                let (word, fetched) = (remote.destination + at, local.source + at);
                PreparedRequest::Atomic { word, fetched, operand, compare }
            }
            (WorkRequest::Register { at }, Some((_, page))) => {
                let start = at - at % page;
                PreparedRequest::Map {
                    start: start as u64,
                    len: (at + self.size).next_multiple_of(*page) - start,
                }
            }
            (WorkRequest::Flush, _) => PreparedRequest::Fence,
            (WorkRequest::Register { .. }, None) => return Err(crate::unexpected(work)),
        })
    }

    #[inline(always)]
    fn post(&mut self, slot: &mut PreparedRequest, _more: bool) -> Result<PostStatus> {
        let mut done = true;
        // SAFETY: every address is a row of a buffer that `_memory` keeps. The layout aligns
        // atomic words, and puts a spare byte after each row of a put ping-pong.
        unsafe {
            match *slot {
                PreparedRequest::Copy { from, to } => {
                    copy(from, to, self.size);
                    // The compiler must not merge repeated copies of the same bytes.
                    compiler_fence(SeqCst);
                }
                PreparedRequest::Announce { from, to, row } => {
                    copy(from, to, self.size);
                    set_mapped_flag(to, self.size, self.announced.next(row));
                }
                PreparedRequest::Arrival { flag, row } => {
                    return Ok(arrival_status(true, || self.arrived.take(row, flag)));
                }
                PreparedRequest::Send { from } => {
                    done = self.ring.as_mut().is_some_and(|ring| ring.write(from))
                }
                PreparedRequest::Receive { to } => {
                    done = self.ring.as_mut().is_some_and(|ring| ring.read(to))
                }
                PreparedRequest::Atomic { word, fetched, operand, compare } => {
                    let earlier = cpu_atomics::apply(self.op, self.size, word, operand, compare);
                    if self.op != Op::Add {
                        cpu_atomics::store(self.size, fetched, earlier);
                    }
                }
                PreparedRequest::Map { start, len } => {
                    if let Some((file, _)) = &self.file {
                        let mapping =
                            MmapOptions::new().offset(start).len(len).populate().map_raw(file);
                        drop(mapping.context("mapping shared memory")?);
                    }
                }
                PreparedRequest::Fence => await_stores(),
            }
        }
        Ok(if done { PostStatus::Done } else { PostStatus::Busy })
    }

    #[inline(always)]
    fn poll(&mut self, _: impl FnMut(RequestId)) -> Result<()> {
        Ok(())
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
        // A copy may still be in the core's store buffer when it returns, but an atomic instruction is
        // already visible to the peer.
        if self.op == Op::Add { Completion::Remote } else { Completion::Local }
    }

    fn path(&mut self, _: &mut OobChannel) -> Result<DataPath> {
        let how = match self.op {
            Op::Register => "mmap and munmap",
            op if op.is_atomic() => "CPU atomic",
            _ if self.ring.is_some() => "eager, two copies through a ring",
            _ => "one copy",
        };
        Ok(DataPath::new(format!("shm, {how}")))
    }
}

impl BlockLink for ShmLink {
    #[inline(always)]
    fn set_blocks(
        &mut self,
        request: &mut PreparedRequest,
        work: WorkRequest,
        blocks: BlockList,
    ) -> Result<()> {
        let (local, remote, at) = (self.local, self.remote, blocks.offsets(0));
        let (from, to) = (local.source + at.source, local.destination + at.destination);
        *request = match work {
            WorkRequest::Put { .. } => {
                PreparedRequest::Copy { from, to: remote.destination + at.destination }
            }
            WorkRequest::Get { .. } => {
                PreparedRequest::Copy { from: remote.source + at.source, to }
            }
            WorkRequest::Send { .. } => PreparedRequest::Send { from },
            _ => PreparedRequest::Receive { to },
        };
        Ok(())
    }
}
