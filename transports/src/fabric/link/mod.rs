//! Posts operations and reads their completions. Notifications are one-byte messages.

mod announce;
mod operation;
mod post;

use std::ffi::c_void;

use bench_core::measure::blocks::BlockList;
use bench_core::measure::buffer::{AllocRequest, Buffer};
use bench_core::measure::layout::RowOrder;
use bench_core::measure::link::{Link, Notification, PostStatus, RequestId, WorkRequest};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::{Mode, Op};
use bench_core::model::memory::{Memory, MemoryKind, SrcDst};
use bench_core::model::path::DataPath;
use bench_core::model::record::Completion;
use bench_core::{Error, Result};

use super::endpoint::{Access, Endpoint};
use super::info::Info;
use super::library::Library;
use super::options::{MESSAGES, Messages};
use super::sys::*;
use crate::common::arrivals::ArrivalCounter;
use crate::common::blocks::BlockLink;
use crate::common::rendezvous::Scheme;
use crate::memory::{self, Sharing};
use announce::Announcement;
pub use operation::MAX_IOV;
use operation::{Call, OnCompletion, Operation};

const TAG: u64 = 1;
const NOTIFICATION_DEPTH: usize = 32;

/// Offsets into the registered scratch buffer. It holds the two inputs of an atomic, one byte with the
/// number of each notification, and one byte for each posted notification receive.
const OPERAND: usize = 0;
const COMPARE: usize = 8;
const NOTIFICATION_NUMBERS: usize = 16;
const NOTIFICATION_RECEIVES: usize = NOTIFICATION_NUMBERS + Notification::COUNT;

pub struct PreparedRequest(Action);

enum Action {
    Post(Box<Operation>),
    AnnouncedPut(Box<Operation>, RequestId),
    Arrival,
    Register(usize),
}

// SAFETY: the pointers refer to its link's buffers and memory regions, which move between threads
// together with it.
unsafe impl Send for PreparedRequest {}

pub struct FabricLink {
    // The endpoint is dropped first, because it refers to the operations and the buffers.
    endpoint: Endpoint,
    op: Op,
    size: usize,
    source: Memory,
    on_device: bool,
    /// Whether op `add` uses a fetching atomic. The shm provider frees a buffer twice after a
    /// non-fetching add with FI_DELIVERY_COMPLETE.
    add_fetches: bool,
    data_tag: Option<u64>,
    injects: bool,
    /// Whether the data moves by writes, as opposed to reads.
    pushes: bool,
    announcement: Announcement,
    announcements_owed: u64,
    local: SrcDst<usize>,
    access: SrcDst<Option<Access>>,
    remote: SrcDst<(u64, u64)>,
    scratch: (usize, Access),
    notification_sends: Box<[Operation]>,
    free_sends: Vec<usize>,
    notification_receives: Box<[Operation]>,
    unposted_receives: Vec<usize>,
    notifications: [u64; Notification::COUNT],
    taken: ArrivalCounter,
    /// How many more receives may be posted. When the receive queue is full, some providers return an
    /// error instead of FI_EAGAIN.
    receives_left: usize,
    entries: [fi_cq_data_entry; 32],
    buffers: (SrcDst<Option<Buffer>>, Buffer),
}

// SAFETY: only this link uses the domain, and only one thread uses the link at a time.
unsafe impl Send for FabricLink {}

impl FabricLink {
    pub fn connect(
        library: &'static Library,
        info: Info,
        config: &LinkConfig,
        peer: &mut OobChannel,
    ) -> Result<Self> {
        let case = config.case;
        if config.size() > info.longest_message() && case.op != Op::Register {
            let (provider, most) = (info.describe(), info.longest_message());
            return Err(Error::unsupported(format!(
                "{provider} supports messages of at most {most} bytes; lower `size`"
            )));
        }
        let request = AllocRequest {
            memory: Memory::of(MemoryKind::Host),
            len: NOTIFICATION_RECEIVES + NOTIFICATION_DEPTH,
            numa: None,
        };
        let scratch = memory::allocate(request, Sharing::Private)?;
        scratch.write(NOTIFICATION_NUMBERS, &(0..Notification::COUNT as u8).collect::<Vec<_>>())?;

        let mut endpoint =
            Endpoint::open(library, info, 2 * (config.depth() + NOTIFICATION_DEPTH))?;
        let mut expose =
            |buffer: &Buffer| endpoint.expose(buffer.address(), buffer.len(), buffer.memory());
        let (base, own) = (scratch.address(), expose(&scratch)?);
        // If the buffer were already registered, op `register` would only measure the registration
        // cache.
        let access = if case.op == Op::Register {
            SrcDst::default()
        } else {
            config.buffers.try_map(expose)?
        };
        endpoint.meet(peer)?;

        let [source, destination] =
            access.both().map(|access| access.map_or((0, 0), |a| (a.base, a.key)));
        // Notifications are untagged if the data is tagged, and tagged otherwise. In one queue, every
        // message would be matched against all the notification receives.
        let (data_tag, tag) = match MESSAGES.get(config) {
            Messages::Untagged => (None, Some(TAG)),
            Messages::Tagged => (Some(TAG), None),
        };
        let notification = |call, on_completion, at| Operation {
            tag,
            ..Operation::new(call, on_completion, at, 1, own)
        };
        let send = |index| notification(Call::Send, OnCompletion::NotificationSent(index), 0);
        let receive = |index| {
            notification(
                Call::Receive,
                OnCompletion::NotificationReceived(index),
                base + NOTIFICATION_RECEIVES + index,
            )
        };
        Ok(Self {
            op: case.op,
            size: config.size(),
            source: case.memory.source,
            on_device: case.memory.on_device(),
            add_fetches: endpoint.info.lane().transport.starts_with("shm"),
            data_tag,
            pushes: case.op == Op::Put || Scheme::chosen(case, Scheme::Pull) == Scheme::Push,
            // Only latency mode injects. In the other modes, the send completion is what is timed and
            // what limits the window.
            injects: (case.op, case.mode) == (Op::Send, Mode::Latency)
                && !case.memory.on_device()
                && config.size() <= endpoint.info.longest_injection(),
            announcement: Announcement::WriteMsg,
            announcements_owed: 0,
            local: config.addresses(),
            access,
            remote: peer.exchange(&SrcDst { source, destination })?,
            scratch: (base, own),
            notification_sends: (0..NOTIFICATION_DEPTH).map(send).collect(),
            free_sends: (0..NOTIFICATION_DEPTH).collect(),
            notification_receives: (0..NOTIFICATION_DEPTH).map(receive).collect(),
            unposted_receives: (0..NOTIFICATION_DEPTH).collect(),
            notifications: [0; Notification::COUNT],
            taken: ArrivalCounter::default(),
            receives_left: endpoint.info.most_receives().saturating_sub(NOTIFICATION_DEPTH).max(1),
            entries: [Default::default(); 32],
            buffers: (config.buffers.clone(), scratch),
            endpoint,
        })
    }

    #[inline(always)]
    fn note(
        &mut self,
        entry: fi_cq_data_entry,
        completed: &mut impl FnMut(RequestId),
    ) -> Result<()> {
        // Providers differ in whether they set FI_REMOTE_WRITE or FI_REMOTE_CQ_DATA for an announced
        // put. Some also set FI_REMOTE_CQ_DATA on the writer's own completion, which has FI_WRITE.
        let flagged = |flags: u32| entry.flags & u64::from(flags) != 0;
        if flagged(FI_REMOTE_WRITE) || flagged(FI_REMOTE_CQ_DATA) && !flagged(FI_WRITE) {
            self.notifications[Notification::Arrived as usize] += 1;
            return Ok(());
        }
        let operation = entry.op_context.cast::<Operation>();
        if operation.is_null() {
            return Err(Error::failed(format!(
                "a completion with the flags {:#x} has no context",
                entry.flags
            )));
        }
        // SAFETY: the context is that of an operation which this link started.
        let Operation { on_completion, count, .. } = *unsafe { &*operation };
        match on_completion {
            OnCompletion::Received(_) if entry.len != count * self.size => {
                return Err(Error::corrupt(format!(
                    "a received message has the wrong length of {} bytes",
                    entry.len
                )));
            }
            OnCompletion::Completes(request_id) => completed(request_id),
            OnCompletion::Delivered(request_id) => {
                self.announcements_owed += 1;
                completed(request_id);
            }
            OnCompletion::Received(request_id) => {
                self.receives_left += 1;
                completed(request_id);
            }
            OnCompletion::NotificationSent(index) => self.free_sends.push(index),
            OnCompletion::NotificationReceived(index) => {
                // SAFETY: the byte is in the scratch buffer, and its receive has completed.
                let notification = unsafe {
                    ((self.scratch.0 + NOTIFICATION_RECEIVES + index) as *const u8).read_volatile()
                };
                let count = self.notifications.get_mut(usize::from(notification));
                *count.ok_or_else(|| {
                    Error::failed(format!(
                        "the other side sent the unknown notification {notification}"
                    ))
                })? += 1;
                self.unposted_receives.push(index);
            }
        }
        Ok(())
    }
}

impl Link for FabricLink {
    type PreparedRequest = PreparedRequest;

    fn prepare(&mut self, work: WorkRequest, request_id: RequestId) -> Result<PreparedRequest> {
        let (call, flags, at) = match work {
            WorkRequest::Put { at, .. } => (Call::Write, FI_DELIVERY_COMPLETE, at),
            WorkRequest::Get { at } => (Call::Read, 0, at),
            WorkRequest::Send { at } if self.injects => (Call::Inject, 0, at),
            WorkRequest::Send { at } => (Call::Send, 0, at),
            WorkRequest::Receive { at } => (Call::Receive, 0, at),
            WorkRequest::Atomic { at, operand, compare } => {
                self.buffers.1.write(OPERAND, &operand.to_le_bytes())?;
                self.buffers.1.write(COMPARE, &compare.to_le_bytes())?;
                (Call::Atomic, FI_DELIVERY_COMPLETE, at)
            }
            WorkRequest::Arrival { .. } => return Ok(PreparedRequest(Action::Arrival)),
            WorkRequest::Register { at } => {
                return Ok(PreparedRequest(Action::Register(self.local.source + at)));
            }
            WorkRequest::Flush => return Err(crate::unexpected(work)),
        };
        let (address, access, (base, key)) = match call {
            Call::Read | Call::Receive => {
                (self.local.destination, self.access.destination, self.remote.source)
            }
            _ => (self.local.source, self.access.source, self.remote.destination),
        };
        let on_completion = if call == Call::Receive {
            OnCompletion::Received(request_id)
        } else {
            OnCompletion::Completes(request_id)
        };
        let access = access.ok_or_else(|| crate::unexpected(work))?;
        let operation = Box::new(Operation {
            flags: (FI_COMPLETION | flags).into(),
            tag: self.data_tag,
            remote: [fi_rma_iov { addr: base + at as u64, len: self.size, key }; MAX_IOV],
            ..Operation::new(call, on_completion, address + at, self.size, access)
        });
        Ok(PreparedRequest(match work {
            WorkRequest::Put { announce: true, .. } => Action::AnnouncedPut(operation, request_id),
            _ => Action::Post(operation),
        }))
    }

    #[inline(always)]
    fn post(
        &mut self,
        PreparedRequest(action): &mut PreparedRequest,
        _more: bool,
    ) -> Result<PostStatus> {
        match action {
            Action::Post(operation)
                if operation.call == Call::Receive && self.receives_left == 0 =>
            {
                Ok(PostStatus::Busy)
            }
            Action::Post(operation) => {
                let receives = operation.call == Call::Receive;
                // SAFETY: the operation is boxed and outlives the link, which keeps the buffers.
                let posted = unsafe { self.start(&raw mut **operation) }?;
                self.receives_left -= usize::from(receives && posted == PostStatus::Pending);
                Ok(posted)
            }
            // SAFETY: as for the other operations.
            Action::AnnouncedPut(put, request_id) => unsafe {
                self.start_announced(put, *request_id)
            },
            Action::Arrival => Ok(self.taken.next(self.notifications(Notification::Arrived))),
            Action::Register(address) => {
                let closed = self.endpoint.register(*address, self.size, self.source)?.close();
                self.endpoint.library.check(closed, "fi_close").map(|()| PostStatus::Done)
            }
        }
    }

    #[inline(always)]
    fn poll(&mut self, mut completed: impl FnMut(RequestId)) -> Result<()> {
        while let Some(&index) = self.unposted_receives.last() {
            let operation = &raw mut self.notification_receives[index];
            // SAFETY: the operation and its byte of the scratch buffer outlive the endpoint.
            if unsafe { self.start(operation) }? == PostStatus::Busy {
                break;
            }
            self.unposted_receives.pop();
        }
        let count = self.endpoint.read(&mut self.entries)?;
        (0..count).try_for_each(|index| self.note(self.entries[index], &mut completed))?;
        self.announce_delivered()
    }

    fn notify(&mut self, notification: Notification) -> Result<bool> {
        let Some(&index) = self.free_sends.last() else { return Ok(false) };
        self.notification_sends[index].local[0].iov_base =
            (self.scratch.0 + NOTIFICATION_NUMBERS + notification as usize) as *mut c_void;
        let operation = &raw mut self.notification_sends[index];
        // SAFETY: the operation and the byte with the notification's number outlive the endpoint.
        let posted = unsafe { self.start(operation) }?;
        Ok(posted != PostStatus::Busy && self.free_sends.pop().is_some())
    }

    #[inline(always)]
    fn notifications(&self, notification: Notification) -> u64 {
        self.notifications[notification as usize]
    }

    fn completion(&self) -> Completion {
        // Writes and atomics ask for delivery completion.
        if self.op == Op::Send { Completion::Local } else { Completion::Remote }
    }

    fn path(&mut self, peer: &mut OobChannel) -> Result<DataPath> {
        let operation = match self.op {
            Op::Put => "write",
            Op::Get => "read",
            Op::Rendezvous => "RMA",
            Op::Register => "fi_mr_regattr and fi_close",
            Op::Add if self.add_fetches => "fetching atomic",
            Op::Send if self.data_tag.is_some() => "tagged message",
            Op::Send => "untagged message",
            _ => "atomic",
        };
        let device =
            if self.on_device { ", FI_HMEM (whether it is staged is unknown)" } else { "" };
        let injected = if self.injects { "injected " } else { "" };
        let emulated = self.endpoint.is_emulated_by_efa(self.op, self.pushes);
        let emulation = match emulated {
            Some(false) => "",
            Some(true) => ", by software emulation",
            None => " (whether it is emulated is unknown)",
        };
        let announcement = match self.announcement {
            Announcement::Message => {
                ", and a round trip to confirm each put before a message announces it"
            }
            Announcement::WriteMsg | Announcement::WriteData => "",
        };
        let info = &self.endpoint.info;
        let provider = info.describe();
        let text =
            format!("{injected}{operation} over {provider}{emulation}{device}{announcement}");
        let (lanes, emulated) = (vec![info.lane()], emulated == Some(true));
        Ok(crate::placement::with_nics(DataPath { lanes, emulated, ..DataPath::new(text) }, peer))
    }

    fn begin_batch(&mut self, _: RowOrder, _: u64) -> Result<()> {
        self.buffers.0.make_current()
    }
}

impl BlockLink for FabricLink {
    #[inline(always)]
    fn set_blocks(
        &mut self,
        PreparedRequest(action): &mut PreparedRequest,
        work: WorkRequest,
        blocks: BlockList,
    ) -> Result<()> {
        let Action::Post(operation) = action else { return Err(crate::unexpected(work)) };
        operation.count = blocks.len();
        for (index, at) in blocks.iter().enumerate() {
            let (local, remote) = match operation.call {
                Call::Read | Call::Receive => (
                    self.local.destination + at.destination,
                    self.remote.source.0 + at.source as u64,
                ),
                _ => (
                    self.local.source + at.source,
                    self.remote.destination.0 + at.destination as u64,
                ),
            };
            operation.local[index].iov_base = local as *mut c_void;
            operation.remote[index].addr = remote;
        }
        Ok(())
    }
}
