//! The UCT link. Each request is one call from the interface's table of operations.

mod calls;

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use bench_core::Result;
use bench_core::measure::blocks::BlockList;
use bench_core::measure::buffer::Buffer;
use bench_core::measure::layout::{RowOrder, StridedRange};
use bench_core::measure::link::{Link, Notification, PostStatus, RequestId, WorkRequest};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::{Case, Mode, Op};
use bench_core::model::memory::SrcDst;
use bench_core::model::path::{DataPath, Lane};
use bench_core::model::record::Completion;

use super::callbacks::{self, NOTIFICATION_ID, Operation};
use super::capabilities;
use super::domain::{Registration, RemoteKey};
use super::iface::Iface;
use super::options::{AM_HEADER, AM_WINDOW, DataLayout, RECEIVE, ReceiveMethod};
use super::sys::*;
use crate::common::arrivals::{ArrivalCounter, ArrivalFlags};
use crate::common::blocks::BlockLink;
use crate::common::mailbox::Mailbox;
use crate::{placement, ucx};
use calls::op;

/// How a put of a ping-pong tells the other side that it has arrived.
#[derive(Clone, Copy, PartialEq)]
enum Announcement {
    /// A flag is the put's last segment, on a transport that writes segments in order.
    LastSegment,
    /// The put is this thread's own stores to shared memory, and one more store sets the flag.
    FlagAfterStores,
    /// A fence and a put of the flag follow the put.
    FlagAfterFence,
    /// A flush and a notification follow the put, because the CPU cannot poll GPU memory.
    NotificationAfterFlush,
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Put,
    AnnouncedPut,
    /// An announced put with [`Announcement::FlagAfterStores`].
    MappedPut,
    Get,
    Send,
    /// A short active message without flow control.
    ShortSend,
    Receive,
    FlagArrival,
    NotifiedArrival,
    AddArrival,
    /// An add of 64 bits.
    Add,
    Atomic,
    Flush,
}

pub struct PreparedRequest {
    call: Call,
    /// The address of the local buffer.
    base: usize,
    /// The offset in the remote buffer.
    at: usize,
    row: usize,
    operand: u64,
    compare: u64,
    /// How many steps of an announced put are done. Each step may find the transport busy.
    steps_done: u8,
    iov: Vec<uct_iov_t>,
    operation: Box<Operation>,
}

// SAFETY: a request is used only by its link's thread.
unsafe impl Send for PreparedRequest {}

pub struct UctLink {
    // Fields drop in order. The interface must drop before the key and the registrations.
    iface: Iface,
    key: RemoteKey,
    remote: u64,
    /// With [`Announcement::FlagAfterStores`], the local address of the remote buffer.
    mapped: usize,
    size: usize,
    layout: DataLayout,
    header: usize,
    announcement: Announcement,
    /// Whether the case is a ping-pong in which each side's own CPU writes into shared memory.
    is_ping_pong_by_stores: bool,
    announced: ArrivalFlags,
    arrived: ArrivalFlags,
    /// In a ping-pong of adds, the value that the lowest byte of each row's word last had.
    seen: Vec<u8>,
    taken: ArrivalCounter,
    flow_control: Option<FlowControl>,
    /// It carries the notifications if the transport has no active messages.
    mailbox: Option<Mailbox>,
    /// The operation that moves the data. A rendezvous uses a put or a get.
    op: Op,
    segments: Vec<u64>,
    case: Case,
    copies_all: bool,
    prepared: usize,
    rows: StridedRange,
    registrations: SrcDst<Option<Arc<Registration>>>,
    buffers: SrcDst<Option<Buffer>>,
}

// SAFETY: one thread at a time uses the worker, and only its callbacks share their state.
unsafe impl Send for UctLink {}

/// Keeps a sender of active messages within `window` of its receiver, which acknowledges each half.
struct FlowControl {
    window: u64,
    sent: u64,
    acknowledged: u64,
}

impl UctLink {
    pub fn connect(
        mut iface: Iface,
        op: Op,
        registrations: SrcDst<Option<Arc<Registration>>>,
        config: &LinkConfig,
        peer: &mut OobChannel,
    ) -> Result<Self> {
        let case = config.case;
        let segments = super::segments(case).map_err(bench_core::Error::unsupported)?;
        let layout = match op.is_atomic() {
            true => capabilities::check_atomic(&iface, case).map(|()| DataLayout::Auto),
            false => capabilities::layout(&iface, case, op, &segments),
        }?;
        let loops_back = iface.connect(case.in_one_process() && op != Op::Am, peer)?;

        let exposed = usize::from(op != Op::Get);
        let registration = registrations.both()[exposed].as_ref().filter(|_| op != Op::Am);
        let packed = registration.map(|registration| registration.packed_key()).transpose()?;
        let (remote, packed) =
            peer.exchange(&(*config.addresses().both()[exposed] as u64, packed))?;
        let mut key =
            packed.map(|packed| iface.domain.unpack_key(&packed)).transpose()?.unwrap_or_default();
        let needs_mailbox = loops_back || !iface.has(UCT_IFACE_FLAG_AM_SHORT);
        // tcp writes what it reads from one stream. The kernel copies each segment of cma with an
        // instruction of its own, and x86 keeps those in order.
        let tl = iface.resource.tl.as_str();
        let is_in_order = tl == "tcp" || (tl == "cma" && cfg!(target_arch = "x86_64"));
        let is_by_stores = ucx::is_shared_memory(tl) && layout != DataLayout::Zcopy;
        let mapped = is_by_stores.then(|| key.mapping_of(remote)).flatten();
        let announcement = if case.memory.on_device() {
            Announcement::NotificationAfterFlush
        } else if mapped.is_some() {
            Announcement::FlagAfterStores
        } else if is_in_order && segments.len() < capabilities::max_iov(&iface, op) {
            Announcement::LastSegment
        } else {
            Announcement::FlagAfterFence
        };
        let is_stream = op == Op::Am && case.mode == Mode::Bandwidth;
        let rows = config.layout.rows;
        Ok(Self {
            mailbox: needs_mailbox.then(|| Mailbox::connect(peer)).transpose()?,
            iface,
            key,
            remote,
            mapped: mapped.unwrap_or_default(),
            size: config.size(),
            layout,
            header: if (op, layout) == (Op::Am, DataLayout::Zcopy) {
                AM_HEADER.get(case)
            } else {
                0
            },
            announcement,
            is_ping_pong_by_stores: is_by_stores && case.is_ping_pong(),
            announced: ArrivalFlags::new(config),
            arrived: ArrivalFlags::new(config),
            seen: vec![0; if op == Op::Add && case.is_ping_pong() { rows.count } else { 0 }],
            taken: ArrivalCounter::default(),
            flow_control: is_stream.then(|| FlowControl {
                window: AM_WINDOW.get(case),
                sent: 0,
                acknowledged: 0,
            }),
            op,
            segments,
            case: case.clone(),
            copies_all: RECEIVE.get(case) == ReceiveMethod::Copy,
            prepared: 0,
            rows,
            registrations,
            buffers: config.buffers.clone(),
        })
    }

    /// Reports errors and completions, and acknowledges the messages that flow control counts.
    #[inline(always)]
    fn slow_poll(&mut self, mut completed: impl FnMut(RequestId)) -> Result<()> {
        self.iface.check()?;
        self.iface.callback_state.needs_slow_poll.set(self.flow_control.is_some());
        if let Some(FlowControl { window, acknowledged, .. }) = self.flow_control
            && self.iface.callback_state.messages.get() - acknowledged >= window / 2
            && self.notify(Notification::Cleared)?
            && let Some(flow_control) = &mut self.flow_control
        {
            flow_control.acknowledged += window / 2;
        }
        for request_id in self.iface.callback_state.completed.borrow_mut().drain(..) {
            completed(request_id);
        }
        Ok(())
    }

    /// Builds the iov of the row at `local`.
    fn iov(&self, local: usize, memh: uct_mem_h, ends_with_flag: bool) -> Vec<uct_iov_t> {
        let mut end = local;
        let entry = |length: u64| {
            let start = end.max(local + self.header);
            end += length as usize;
            uct_iov_t {
                buffer: start as *mut c_void,
                length: end - start,
                memh,
                stride: 0,
                count: 1,
            }
        };
        self.segments.iter().copied().chain(ends_with_flag.then_some(1)).map(entry).collect()
    }
}

impl Link for UctLink {
    type PreparedRequest = PreparedRequest;

    fn prepare(&mut self, work: WorkRequest, request_id: RequestId) -> Result<PreparedRequest> {
        let is_short = self.layout == DataLayout::Short && self.flow_control.is_none();
        let call = match (work, self.announcement) {
            (WorkRequest::Put { announce: false, .. }, _) => Call::Put,
            (WorkRequest::Put { .. }, Announcement::FlagAfterStores) => Call::MappedPut,
            (WorkRequest::Put { .. }, _) => Call::AnnouncedPut,
            (WorkRequest::Arrival { .. }, _) if self.op == Op::Add => Call::AddArrival,
            (WorkRequest::Arrival { .. }, Announcement::NotificationAfterFlush) => {
                Call::NotifiedArrival
            }
            (WorkRequest::Arrival { .. }, _) => Call::FlagArrival,
            (WorkRequest::Get { .. }, _) => Call::Get,
            (WorkRequest::Send { .. }, _) if is_short => Call::ShortSend,
            (WorkRequest::Send { .. }, _) => Call::Send,
            (WorkRequest::Receive { .. }, _) => Call::Receive,
            (WorkRequest::Atomic { .. }, _) if (self.op, self.size) == (Op::Add, 8) => Call::Add,
            (WorkRequest::Atomic { .. }, _) => Call::Atomic,
            (WorkRequest::Flush, _) => Call::Flush,
            (WorkRequest::Register { .. }, _) => return Err(crate::unexpected(work)),
        };
        let (operand, compare) = match work {
            WorkRequest::Atomic { operand, compare, .. } => (operand, compare),
            _ => (0, 0),
        };
        let end = usize::from(work.uses_destination());
        let (buffer, registration) = (self.buffers.both()[end], self.registrations.both()[end]);
        let (base, at) = (buffer.as_ref().map_or(0, |buffer| buffer.address()), work.offset());
        let memh = registration.as_ref().map_or(null_mut(), |registration| registration.memh);
        let state = &self.iface.callback_state;
        // Every request may complete in one call of progress.
        state.completed.borrow_mut().reserve(self.prepared + 1);
        self.prepared += 1;
        let ends_with_flag =
            call == Call::AnnouncedPut && self.announcement == Announcement::LastSegment;
        Ok(PreparedRequest {
            call,
            base,
            at,
            row: self.rows.index_of(at.max(self.rows.start)),
            operand,
            compare,
            steps_done: 0,
            iov: self.iov(base + at, memh, ends_with_flag),
            operation: Box::new(Operation {
                completion: uct_completion_t {
                    func: Some(match call {
                        Call::AnnouncedPut => callbacks::record_status,
                        _ => callbacks::on_completion,
                    }),
                    ..Default::default()
                },
                request_id,
                local: base + at,
                device_base: buffer
                    .as_ref()
                    .filter(|buffer| buffer.memory().on_device())
                    .map(|_| base),
                state: &**state,
            }),
        })
    }

    #[inline(always)]
    fn post(&mut self, request: &mut PreparedRequest, _more: bool) -> Result<PostStatus> {
        match request.call {
            Call::Put => {
                let completion = request.operation.new_completion();
                self.put(request, completion)
            }
            Call::AnnouncedPut => self.put_and_announce(request),
            Call::MappedPut => self.put_and_store_flag(request),
            Call::Get => self.get(request),
            Call::ShortSend => self.send_short(request),
            Call::Send => self.send(request),
            Call::Receive => Ok(self.receive()),
            Call::FlagArrival => Ok(self.flag_arrival(request)),
            Call::NotifiedArrival => Ok(self.taken.next(self.notifications(Notification::Arrived))),
            Call::AddArrival => Ok(self.add_arrival(request)),
            Call::Add => self.add(request),
            Call::Atomic => self.atomic(request),
            // SAFETY: the completion outlives the interface.
            Call::Flush => self.posted(
                unsafe { op!(self, ep_flush(0, request.operation.new_completion())) },
                true,
            ),
        }
    }

    #[inline(always)]
    fn poll(&mut self, completed: impl FnMut(RequestId)) -> Result<()> {
        self.iface.progress();
        if self.iface.callback_state.needs_slow_poll.get() {
            self.slow_poll(completed)
        } else {
            Ok(())
        }
    }

    #[inline(always)]
    fn notify(&mut self, notification: Notification) -> Result<bool> {
        if let Some(mailbox) = &mut self.mailbox {
            mailbox.notify(notification);
            return Ok(true);
        }
        // SAFETY: without a mailbox, the interface has short active messages.
        let status =
            unsafe { op!(self, ep_am_short(NOTIFICATION_ID, notification as u64, null(), 0)) };
        Ok(self.posted(status, false)? == PostStatus::Done)
    }

    #[inline(always)]
    fn notifications(&self, notification: Notification) -> u64 {
        match &self.mailbox {
            Some(mailbox) => mailbox.notifications(notification),
            None => self.iface.callback_state.notifications[notification as usize].get(),
        }
    }

    fn completion(&self) -> Completion {
        Completion::Local
    }

    fn path(&mut self, peer: &mut OobChannel) -> Result<DataPath> {
        let (tl, device) = (&self.iface.resource.tl, &self.iface.resource.device);
        let call = match self.layout {
            DataLayout::Auto => "atomic".into(),
            layout => format!("{} {layout}", self.op),
        };
        let lanes = vec![Lane::new(tl, device)];
        let path = DataPath { lanes, ..DataPath::new(format!("{tl}/{device} {call}")) };
        let path = placement::with_nics(path, peer);
        let is_announced = self.case.op == Op::Put && self.case.is_ping_pong();
        Ok(match self.announcement {
            Announcement::NotificationAfterFlush if is_announced => {
                path.with_remark("and a flush and a notification after each put")
            }
            Announcement::FlagAfterFence if is_announced => {
                path.with_remark("and a fence and a flag after each put")
            }
            _ => path,
        })
    }

    fn begin_batch(&mut self, order: RowOrder, _: u64) -> Result<()> {
        self.iface.callback_state.begin_batch(order, self.copies_all);
        // Verification sets the words anew between batches.
        if let Some(destination) = &self.buffers.destination {
            for (row, seen) in self.seen.iter_mut().enumerate() {
                destination.read(self.rows.at(row), std::slice::from_mut(seen))?;
            }
        }
        ucx::make_gpus_current(&self.case);
        self.buffers.make_current()
    }

    fn close(&mut self, peer: &mut OobChannel) -> Result<()> {
        self.iface.settle(peer)
    }
}

impl BlockLink for UctLink {
    #[inline(always)]
    fn set_blocks(
        &mut self,
        request: &mut PreparedRequest,
        _: WorkRequest,
        blocks: BlockList,
    ) -> Result<()> {
        let SrcDst { source, destination } = blocks.offsets(0);
        let (local, remote) =
            if request.call == Call::Get { (destination, source) } else { (source, destination) };
        (request.operation.local, request.at) = (request.base + local, remote);
        request.iov[0].buffer = request.operation.local as *mut c_void;
        Ok(())
    }
}
