//! Each operation is a prebuilt work request. Notifications are zero-length sends with immediate data,
//! on a separate queue pair.
//!
//! Receives are posted in advance, many more than the window, so that a message always finds one. This
//! is safe because the buffer of every message in a batch is known when the batch starts.

mod describe;
mod markers;
mod receives;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bench_core::measure::blocks::{BlockList, BlockTable};
use bench_core::measure::buffer::{AllocRequest, Buffer};
use bench_core::measure::layout::RowOrder;
use bench_core::measure::link::{Link, Notification, PostStatus, RequestId, WorkRequest};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::Op;
use bench_core::model::facts::Facts;
use bench_core::model::memory::{Memory, MemoryKind, SrcDst};
use bench_core::model::path::DataPath;
use bench_core::model::record::Completion;
use bench_core::{Error, Result};

use super::cm::RdmaCm;
use super::config::{CREDIT_PARTS, VerbsConfig};
use super::connect::{NOTIFICATION_DEPTH, PathAttrs, QKEY, check_limits, create_queues};
use super::device::Port;
use super::memory_region::{MemoryRegion, RegMethod, Registrar};
use super::options::{MR_PER_QP, POLL_BATCH, QpType, SEND, SendOpcode};
use super::pkey::Pkey;
use super::queues::Queues;
use super::send_queue::{SendQueue, id};
use super::status::{cause, meaning};
use super::sys::*;
use crate::common::arrivals::ArrivalCounter;
use crate::common::blocks::BlockLink;
use crate::memory::{self, Sharing};
use markers::Markers;
use receives::Receives;

/// A port can go down without failing any work request. The link therefore queries the port after this
/// long without a completion.
const SILENCE: Duration = Duration::from_millis(500);
const POLLS_PER_CLOCK_READING: u32 = 256;

struct Prepared {
    request: ibv_send_wr,
    piece: ibv_sge,
}

pub struct PreparedRequest(Action);

enum Action {
    Transmit(Box<Prepared>, RequestId),
    /// Takes the next arrival, which is a message or the immediate data of a write.
    Take,
    Register(usize),
    Flush(RequestId),
}

// SAFETY: the pointers refer to the request's own box and to its link's objects, which move between
// threads together with it.
unsafe impl Send for PreparedRequest {}

pub struct VerbsLink {
    // Fields drop in order, so the queue pairs are destroyed before the memory that they refer to.
    queues: Queues,
    rdma_cm: Option<RdmaCm>,
    regions: SrcDst<Option<MemoryRegion>>,
    /// With `mr-per-qp`, the regions of the queue pairs after the first.
    more_regions: Vec<SrcDst<Option<MemoryRegion>>>,
    _header: Option<(MemoryRegion, Buffer)>,
    _buffers: SrcDst<Option<Buffer>>,
    registrar: Registrar,
    verbs_config: VerbsConfig,
    path_attrs: PathAttrs,
    op: Op,
    size: usize,
    source: Memory,
    local: SrcDst<usize>,
    /// The address of each of the other side's buffers.
    remote: SrcDst<u64>,
    /// The keys of this side's and the other side's buffers for each queue pair.
    keys: Vec<[SrcDst<u32>; 2]>,
    send_opcode: ibv_wr_opcode,
    /// The port of the other threads, with `second-port`.
    other_port: Option<Arc<Port>>,
    inline: bool,
    inline_limit: u32,
    /// The registration method that op `register` measures.
    method: RegMethod,
    send_queues: Vec<SendQueue>,
    receives: Receives,
    markers: Option<Markers>,
    completions: Box<[ibv_wc]>,
    /// Whether each message of this batch waits for the one before it.
    is_serial: bool,
    /// Whether every request goes to a single RC queue pair.
    is_plain: bool,
    holding: bool,
    sent: u64,
    arrived: u64,
    taken: ArrivalCounter,
    cleared: u64,
    notifications_in_flight: usize,
    notifications: [u64; Notification::COUNT],
    empty_polls: u32,
    silent_since: Option<Instant>,
}

// SAFETY: libibverbs' objects may be used from any thread.
unsafe impl Send for VerbsLink {}

fn piece(address: usize, length: usize, region: &MemoryRegion) -> ibv_sge {
    ibv_sge { addr: address as u64, length: length as u32, lkey: region.lkey }
}

impl VerbsLink {
    pub fn connect(
        port: &Arc<Port>,
        other_port: Option<Arc<Port>>,
        config: &LinkConfig,
        peer: &mut OobChannel,
    ) -> Result<Self> {
        let (case, verbs_config, size) = (config.case, VerbsConfig::of(config), config.size());
        let registrar = Registrar::new(port, config);
        let register =
            |buffer: &Buffer| registrar.register(buffer.address(), buffer.len(), buffer.memory());
        let mut regions = config.buffers.try_map(register)?;
        let method = regions.source.as_ref().map_or(RegMethod::Host, |region| region.method);
        if case.op == Op::Register {
            regions.source = None;
        }
        let more =
            if MR_PER_QP.get(config) && case.op.moves_data() { verbs_config.qps - 1 } else { 0 };
        let more_regions: Vec<_> =
            (0..more).map(|_| config.buffers.try_map(register)).collect::<Result<_>>()?;
        let keys_of = |qp: usize, key: fn(&MemoryRegion) -> u32| {
            let own =
                qp.checked_sub(1).and_then(|index| more_regions.get(index)).unwrap_or(&regions);
            let [source, destination] = own.both().map(|region| region.as_ref().map_or(0, key));
            SrcDst { source, destination }
        };
        let all_keys = |key| Vec::from_iter((0..verbs_config.qps).map(|qp| keys_of(qp, key)));
        let (local_keys, exposed_keys) =
            (all_keys(|region| region.lkey), all_keys(|region| region.rkey));
        let header = verbs_config.datagrams().then(|| {
            let request = AllocRequest {
                memory: Memory::of(MemoryKind::Host),
                len: size_of::<ibv_grh>(),
                numa: None,
            };
            let buffer = memory::allocate(request, Sharing::Private)?;
            Ok::<_, Error>((register(&buffer)?, buffer))
        });
        let header = header.transpose()?;

        let pkey = Pkey::choose(port, verbs_config.pkey_index)?;
        let (mut queues, inline) = create_queues(port, pkey, config, &verbs_config)?;
        let path_attrs = PathAttrs::agree(&queues, pkey, &verbs_config, peer)?;
        check_limits(port, config, &verbs_config, &path_attrs)?;
        let rdma_cm = verbs_config
            .uses_cm
            .then(|| RdmaCm::connect(&queues, &path_attrs, &verbs_config, config, peer))
            .transpose()?;
        for qp in (0..=verbs_config.qps).filter(|_| !verbs_config.uses_cm) {
            if verbs_config.datagrams() && qp < verbs_config.qps {
                path_attrs.open_datagram(&mut queues, qp, &verbs_config)?;
            } else {
                path_attrs.connect(&queues, qp, &verbs_config)?;
            }
        }

        let local = config.addresses();
        let source = config.buffers.source.as_ref().map_or(case.memory.source, |b| b.memory());
        let first_row = |keys: &SrcDst<u32>| ibv_sge {
            addr: local.destination as u64,
            length: size as u32,
            lkey: keys.destination,
        };
        let has_data = regions.destination.is_some() && case.op.is_message();
        let send_queue = |qp| SendQueue::new(&queues, qp, &verbs_config);
        let mut link = Self {
            send_queues: (0..verbs_config.qps).map(send_queue).collect(),
            is_plain: verbs_config.qps == 1 && !verbs_config.uses_credits,
            markers: verbs_config.uses_markers.then(|| Markers::new(verbs_config.qps)),
            is_serial: false,
            receives: Receives {
                rows: config.layout.rows,
                blocks: case.has_blocks().then(|| (BlockTable::of(case), case.blocks.into())),
                batch: 0..0,
                order: config.layout.rotation,
                data: local_keys.iter().filter(|_| has_data).map(first_row).collect(),
                header: header
                    .as_ref()
                    .map(|(region, buffer)| piece(buffer.address(), size_of::<ibv_grh>(), region)),
                depth: (verbs_config.receives * verbs_config.qps) as u64,
                lists: (0..verbs_config.qps)
                    .map(|_| Vec::with_capacity(verbs_config.receive_list))
                    .collect(),
                list_len: verbs_config.receive_list,
            },
            // The CPU copies inline data, and must never read a GPU's memory.
            inline: size <= inline as usize && !source.on_device(),
            inline_limit: inline,
            queues,
            rdma_cm,
            regions,
            more_regions,
            _header: header,
            _buffers: config.buffers.clone(),
            registrar,
            verbs_config,
            path_attrs,
            op: case.op,
            size,
            source,
            local,
            remote: SrcDst::default(),
            keys: Vec::new(),
            send_opcode: if SEND.get(config) == SendOpcode::SendImm {
                IBV_WR_SEND_WITH_IMM
            } else {
                IBV_WR_SEND
            },
            other_port,
            method,
            completions: vec![ibv_wc::default(); POLL_BATCH.get(config)].into(),
            holding: false,
            sent: 0,
            arrived: 0,
            taken: ArrivalCounter::default(),
            cleared: 0,
            notifications_in_flight: 0,
            notifications: [0; Notification::COUNT],
            empty_polls: 0,
            silent_since: None,
        };
        (0..NOTIFICATION_DEPTH).try_for_each(|_| link.await_immediate(link.verbs_config.qps))?;
        if link.markers.is_some() {
            // Markers and writes with immediate take the same empty receives, so those stay posted.
            let VerbsConfig { qps, receives, takes_receives, .. } = link.verbs_config;
            let each = link.verbs_config.markers() + if takes_receives { receives } else { 0 };
            (0..each * qps).try_for_each(|number| link.await_immediate(number % qps))?;
        }
        // Because this exchange comes last, it also tells each side that the peer is ready to receive.
        let (addresses, remote_keys) = peer.exchange(&(local, exposed_keys))?;
        link.remote =
            SrcDst { source: addresses.source as u64, destination: addresses.destination as u64 };
        link.keys = local_keys.into_iter().zip(remote_keys).map(Into::into).collect();
        Ok(link)
    }

    /// Posts a receive for immediate data. On the last queue pair, that is a notification.
    #[inline(always)]
    fn await_immediate(&self, qp: usize) -> Result<()> {
        self.queues.post_empty_receive(qp, id::of(id::RECEIVED, qp, 0))
    }

    #[inline(always)]
    fn flush(&mut self) -> Result<()> {
        self.holding = false;
        self.send_queues.iter_mut().try_for_each(SendQueue::flush)
    }

    fn post_marker(&mut self, request_id: RequestId) -> Result<PostStatus> {
        self.flush()?;
        let remote = (self.remote.destination, self.keys[0][1].destination);
        let markers = self.markers.as_mut().expect("only puts on UC need a flush");
        markers.post(&self.queues, remote, request_id)
    }

    fn register(&self, address: usize) -> Result<()> {
        self.registrar.by(self.method, address, self.size, self.source)?.release()
    }

    #[inline(always)]
    fn may_send(&self) -> bool {
        if self.is_serial {
            return self.send_queues.iter().all(SendQueue::is_idle);
        }
        let cleared =
            self.notifications(Notification::Cleared) * (self.receives.depth / CREDIT_PARTS);
        // Half of the receives are kept in reserve, in case some queue pairs lag behind the others.
        !self.verbs_config.uses_credits || self.sent < self.receives.depth / 2 + cleared
    }

    /// Chooses the queue pair for the next request, and gives the request what belongs to that one.
    #[inline(always)]
    fn direct(&mut self, Prepared { request, piece }: &mut Prepared) -> usize {
        let qp = (self.sent % self.verbs_config.qps as u64) as usize;
        self.sent += 1;
        let [local, remote] = self.keys[qp];
        let reads = request.opcode == IBV_WR_RDMA_READ;
        piece.lkey = if reads { local.destination } else { local.source };
        if self.verbs_config.datagrams() {
            request.wr.ud.remote_qpn = self.path_attrs.theirs.numbers[qp];
        } else if self.op.is_atomic() {
            request.wr.atomic.rkey = remote.destination;
        } else {
            request.wr.rdma.rkey = if reads { remote.source } else { remote.destination };
        }
        qp
    }

    #[inline(always)]
    fn note(&mut self, completion: &ibv_wc, completed: &mut impl FnMut(RequestId)) -> Result<()> {
        if completion.status != IBV_WC_SUCCESS {
            return Err(self.failure(completion));
        }
        let (kind, qp, number) = id::parts(completion.wr_id);
        match (kind, self.send_queues.get_mut(qp)) {
            (id::SENT, Some(send_queue)) => send_queue.completed(number, completed),
            (id::SENT, None) => self.notifications_in_flight -= 1,
            (_, Some(_)) if self.markers.is_some() => {
                let is_marker = self.markers.as_mut().is_some_and(|all| all.note(completion, qp));
                self.arrived += u64::from(!is_marker);
                self.await_immediate(qp)?;
            }
            (_, Some(_)) => {
                if self.receives.expected_len().is_some_and(|len| completion.byte_len != len) {
                    return Err(Error::corrupt(format!(
                        "a received message has the wrong length of {} bytes",
                        completion.byte_len
                    )));
                }
                self.arrived += 1;
                self.receives.post(&self.queues, number + self.receives.depth)?;
            }
            (_, None) => {
                // SAFETY: both members of the union are integers.
                let notification = u32::from_be(unsafe { completion.__bindgen_anon_1.imm_data });
                let count = self.notifications.get_mut(notification as usize);
                *count.ok_or_else(|| {
                    Error::failed(format!(
                        "the other side sent the unknown notification {notification}"
                    ))
                })? += 1;
                self.await_immediate(qp)?;
            }
        }
        Ok(())
    }

    /// Returns credits and answers markers, on a queue pair type that has no acknowledgements.
    fn acknowledge(&mut self, completed: impl FnMut(RequestId)) -> Result<()> {
        if self.arrived / (self.receives.depth / CREDIT_PARTS) > self.cleared
            && self.notify(Notification::Cleared)?
        {
            self.cleared += 1;
        }
        let has_answered = self.markers.as_ref().is_some_and(Markers::owes_answer)
            && self.notify(Notification::Moved)?;
        if let Some(markers) = &mut self.markers {
            markers.answered += u64::from(has_answered);
            markers.complete(self.notifications[Notification::Moved as usize], completed);
        }
        Ok(())
    }

    #[cold]
    fn failure(&self, completion: &ibv_wc) -> Error {
        let ibv_wc { status, vendor_err, .. } = *completion;
        let trouble = self.queues.port.trouble_behind_failure();
        let port = trouble.as_ref().map(|trouble| format!("{trouble}; ")).unwrap_or_default();
        let causes = trouble.iter().flat_map(|trouble| trouble.causes().iter().cloned());
        Error::failed(format!(
            "{port}a work request completed with status {status}, vendor error {vendor_err:#x} \
             ({}), from GID {} to {}",
            meaning(status),
            self.path_attrs.mine.gid,
            self.path_attrs.theirs.gid
        ))
        .with_causes(causes.chain(cause(status)))
    }

    #[inline(always)]
    fn idle(&mut self) -> Result<()> {
        self.empty_polls = self.empty_polls.wrapping_add(1);
        // Do not sleep on the first empty poll. The loop may have polled only to start its next step.
        if self.verbs_config.sleeps && self.empty_polls > 1 {
            self.queues.sleep()?;
        }
        if self.empty_polls.is_multiple_of(POLLS_PER_CLOCK_READING) {
            self.watch_port()
        } else {
            Ok(())
        }
    }

    #[cold]
    fn watch_port(&mut self) -> Result<()> {
        if self.silent_since.get_or_insert_with(Instant::now).elapsed() < SILENCE {
            return Ok(());
        }
        self.silent_since = None;
        self.queues.port.trouble().map_or(Ok(()), Err)
    }
}

impl Link for VerbsLink {
    type PreparedRequest = PreparedRequest;

    fn prepare(&mut self, work: WorkRequest, request_id: RequestId) -> Result<PreparedRequest> {
        let (opcode, at) = match work {
            WorkRequest::Put { at, announce } if announce || self.verbs_config.always_immediate => {
                (IBV_WR_RDMA_WRITE_WITH_IMM, at)
            }
            WorkRequest::Put { at, .. } => (IBV_WR_RDMA_WRITE, at),
            WorkRequest::Get { at } => (IBV_WR_RDMA_READ, at),
            WorkRequest::Send { at } => (self.send_opcode, at),
            WorkRequest::Atomic { at, .. } if self.op == Op::CompareSwap => {
                (IBV_WR_ATOMIC_CMP_AND_SWP, at)
            }
            WorkRequest::Atomic { at, .. } => (IBV_WR_ATOMIC_FETCH_AND_ADD, at),
            WorkRequest::Arrival { .. } | WorkRequest::Receive { .. } => {
                return Ok(PreparedRequest(Action::Take));
            }
            WorkRequest::Register { at } => {
                return Ok(PreparedRequest(Action::Register(self.local.source + at)));
            }
            WorkRequest::Flush => return Ok(PreparedRequest(Action::Flush(request_id))),
        };
        let (local, region, base, rkey) = match (work, self.keys[0][1]) {
            (WorkRequest::Get { .. }, keys) => {
                (self.local.destination, &self.regions.destination, self.remote.source, keys.source)
            }
            (_, keys) => {
                (self.local.source, &self.regions.source, self.remote.destination, keys.destination)
            }
        };
        let region = region.as_ref().ok_or_else(|| crate::unexpected(work))?;
        let inline =
            self.inline && matches!(work, WorkRequest::Put { .. } | WorkRequest::Send { .. });
        let send_flags = if inline { IBV_SEND_INLINE } else { 0 };
        let mut request = ibv_send_wr { opcode, send_flags, num_sge: 1, ..Default::default() };
        let remote_addr = base + at as u64;
        match work {
            WorkRequest::Atomic { operand, compare, .. } => {
                let compare_add = if self.op == Op::CompareSwap { compare } else { operand };
                request.wr.atomic = ibv_send_wr__bindgen_ty_2__bindgen_ty_2 {
                    remote_addr,
                    compare_add,
                    swap: operand,
                    rkey,
                };
            }
            _ if self.verbs_config.datagrams() => {
                request.wr.ud = ibv_send_wr__bindgen_ty_2__bindgen_ty_3 {
                    ah: self.queues.ah,
                    remote_qpn: 0,
                    remote_qkey: QKEY,
                };
            }
            _ => request.wr.rdma = ibv_send_wr__bindgen_ty_2__bindgen_ty_1 { remote_addr, rkey },
        }
        let mut prepared =
            Box::new(Prepared { request, piece: piece(local + at, self.size, region) });
        prepared.request.sg_list = &raw mut prepared.piece;
        Ok(PreparedRequest(Action::Transmit(prepared, request_id)))
    }

    #[inline(always)]
    fn post(
        &mut self,
        PreparedRequest(action): &mut PreparedRequest,
        more: bool,
    ) -> Result<PostStatus> {
        match action {
            Action::Transmit(prepared, request_id) => {
                let qp = match self.is_plain {
                    true => 0,
                    false if self.may_send() => self.direct(prepared),
                    false => return Ok(PostStatus::Busy),
                };
                // SAFETY: the request is boxed and is not posted again until it completes. The link
                // keeps the queues and the memory regions that it refers to.
                unsafe { self.send_queues[qp].push(&raw mut prepared.request, *request_id) }?;
                self.holding = true;
                if !more {
                    self.flush()?;
                }
                Ok(PostStatus::Pending)
            }
            Action::Take => Ok(self.taken.next(self.arrived)),
            Action::Flush(request_id) => self.post_marker(*request_id),
            Action::Register(address) => self.register(*address).map(|()| PostStatus::Done),
        }
    }

    #[inline(always)]
    fn poll(&mut self, mut completed: impl FnMut(RequestId)) -> Result<()> {
        if self.holding {
            self.flush()?;
        }
        let count = self.queues.poll(&mut self.completions)?;
        for index in 0..count {
            self.note(&{ self.completions[index] }, &mut completed)?;
        }
        if self.verbs_config.qp_type != QpType::Rc {
            self.acknowledge(completed)?;
        }
        if count == 0 {
            return self.idle();
        }
        (self.empty_polls, self.silent_since) = (0, None);
        Ok(())
    }

    fn notify(&mut self, notification: Notification) -> Result<bool> {
        if self.notifications_in_flight == NOTIFICATION_DEPTH {
            return Ok(false);
        }
        let qp = self.verbs_config.qps;
        let (wr_id, opcode) = (id::of(id::SENT, qp, 0), IBV_WR_SEND_WITH_IMM);
        let mut request =
            ibv_send_wr { wr_id, opcode, send_flags: IBV_SEND_SIGNALED, ..Default::default() };
        request.__bindgen_anon_1.imm_data = (notification as u32).to_be();
        self.notifications_in_flight += 1;
        // SAFETY: the request refers to no memory, and the provider copies it before returning.
        unsafe { self.queues.sender(qp).post(&mut request) }.map(|()| true)
    }

    #[inline(always)]
    fn notifications(&self, notification: Notification) -> u64 {
        self.notifications[notification as usize]
    }

    fn completion(&self) -> Completion {
        // On an RC queue pair, a completion means that the remote HCA has acknowledged the request.
        if self.verbs_config.qp_type == QpType::Rc { Completion::Remote } else { Completion::Local }
    }

    fn begin_batch(&mut self, order: RowOrder, count: u64) -> Result<()> {
        // A shared receive queue fills its buffers in the order in which messages arrive over all
        // queue pairs. That matters only in verification, where the messages differ.
        let VerbsConfig { shares_receives, qps, takes_receives, .. } = self.verbs_config;
        self.is_serial = shares_receives && qps > 1 && self.op.is_message() && order.rows > 1;
        if !takes_receives || self.markers.is_some() {
            return Ok(());
        }
        let first = self.receives.batch.end;
        (self.receives.batch, self.receives.order) = (first..first + count, order);
        (first..first + count.min(self.receives.depth))
            .try_for_each(|message| self.receives.post(&self.queues, message))
    }

    fn facts(&self) -> Facts {
        describe::facts(self)
    }

    fn path(&mut self, peer: &mut OobChannel) -> Result<DataPath> {
        describe::path(self, peer)
    }
}

impl BlockLink for VerbsLink {
    #[inline(always)]
    fn set_blocks(
        &mut self,
        PreparedRequest(action): &mut PreparedRequest,
        work: WorkRequest,
        blocks: BlockList,
    ) -> Result<()> {
        let (Action::Transmit(prepared, _), at) = (action, blocks.offsets(0)) else {
            return Ok(());
        };
        let (local, remote) = match work {
            WorkRequest::Get { .. } => {
                (self.local.destination + at.destination, self.remote.source + at.source as u64)
            }
            _ => (self.local.source + at.source, self.remote.destination + at.destination as u64),
        };
        prepared.piece.addr = local as u64;
        if !self.verbs_config.datagrams() {
            prepared.request.wr.rdma.remote_addr = remote;
        }
        Ok(())
    }
}
