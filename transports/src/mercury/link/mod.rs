//! Bulk transfers and RPCs. Notifications are RPCs without a response.
//!
//! In a rendezvous the client's RPC carries a bulk handle, and the server moves the data and then
//! responds. For a pull the client is the sender; for a push it is the receiver.

mod blocks;
mod callbacks;
mod server;

use std::collections::VecDeque;
use std::ffi::c_void;
use std::ptr::null_mut;

use bench_core::measure::buffer::{AllocRequest, Buffer};
use bench_core::measure::layout::RowOrder;
use bench_core::measure::link::{Link, Notification, PostStatus, RequestId, WorkRequest};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::{Mode, Op};
use bench_core::model::memory::{Memory, MemoryKind, SrcDst};
use bench_core::model::path::{DataPath, Lane};
use bench_core::model::record::Completion;
use bench_core::{Error, Result, Side};

use super::class::{Class, Library, call};
use super::options::{BULK_HANDLE, BulkHandle};
use super::protocol::Protocol;
use super::request::{self, Arguments, BULK, Direction, KNOWN_BULK, NOTIFICATION, PAYLOAD};
use super::sys::*;
use crate::common::arrivals::ArrivalCounter;
use crate::common::mailbox::Mailbox;
use crate::common::rendezvous::Scheme;
use crate::memory::{self, Sharing};
pub use blocks::SEGMENTS;

const NOTIFICATION_DEPTH: usize = 32;
/// The default of Mercury's `request_post_init`.
const DEFAULT_RECEIVES: usize = 512;
/// `HG_OP_ID_IGNORE`
const NO_OPERATION_ID: *mut Handle = std::ptr::without_provenance_mut(1);

/// What to do when a bulk transfer or an RPC completes. Its index in the link's
/// `on_completions` table is the callback's argument.
#[derive(Clone, Copy)]
enum OnCompletion {
    Completes(RequestId),
    /// A put has completed locally. A read must follow it to prove that the data has arrived.
    Left(RequestId),
    /// A put has arrived, and the peer must be notified.
    Landed(RequestId),
    NotificationSent(Handle),
    /// The server's push has completed locally. A read must follow it to prove that the data has
    /// arrived.
    Pushed(Handle, Arguments, RequestId),
    /// The server has moved a request's data.
    Served(Handle, Arguments, RequestId),
}

#[derive(Clone, Copy)]
pub struct PreparedRequest {
    action: Action,
    /// For a rendezvous of blocks, the index of its handle among the class's.
    own_bulk: Option<usize>,
}

/// The server's end of a rendezvous, which waits for the RPC that carries this number.
#[derive(Clone, Copy)]
struct Offer {
    number: u64,
    request_id: RequestId,
    bulk: Option<Handle>,
    at: usize,
    len: usize,
}

#[derive(Clone, Copy)]
enum Action {
    Transfer { direction: i32, at: SrcDst<usize>, on_completion: OnCompletion },
    Call { handle: Handle, arguments: Arguments, request_id: RequestId },
    Serve(Offer),
    Flush(RequestId),
    Arrival,
    Register(usize),
}

// SAFETY: the handles belong to its link, and move between threads together with it.
unsafe impl Send for PreparedRequest {}

pub struct MercuryLink {
    // The class is dropped first, because it refers to the buffers.
    class: Class,
    op: Op,
    scheme: Scheme,
    memory: SrcDst<Memory>,
    has_blocks: bool,
    /// The RPC of a rendezvous.
    bulk_rpc: u64,
    /// Whether completions are reported only once half of the operations in flight have finished.
    moderates: bool,
    /// Whether the protocol is na+sm, whose queues are in shared memory.
    is_own: bool,
    /// The operations that were posted and have not been reported yet.
    unreported: usize,
    /// The responses that have not completed.
    responses: usize,
    /// The first error that a callback has met since the last poll.
    failure: Option<Error>,
    /// How many lists of blocks have been made for receives and for sends.
    lists: [u64; 2],
    /// The NIC or interface that the class was opened on. It is empty if that is not known.
    device: String,
    polls_in_a_row: u32,
    /// The template for every RPC's arguments.
    blank: Arguments,
    local: SrcDst<usize>,
    bulks: SrcDst<Option<Handle>>,
    /// The other side's buffer, for a plain put or get, or with `bulk-handle=once`.
    remote: Option<Handle>,
    /// Over UCX, a push completes as soon as its source can be reused. A one-byte pull into this buffer
    /// then follows it, to prove that the data has arrived.
    probe: Option<Handle>,
    on_completions: Vec<OnCompletion>,
    free_indices: Vec<usize>,
    idle_notifications: Vec<Handle>,
    /// If there is one, it carries the notifications in place of RPCs.
    mailbox: Option<Mailbox>,
    /// The peer's rendezvous requests, and this side's posted operations, that are not yet matched.
    requests: VecDeque<(Handle, Arguments)>,
    offers: VecDeque<Offer>,
    finished: VecDeque<RequestId>,
    notifications: [u64; Notification::COUNT],
    announcements_owed: u64,
    taken: ArrivalCounter,
    buffers: (SrcDst<Option<Buffer>>, Buffer),
}

// SAFETY: only this link uses the class, and only one thread uses the link at a time.
unsafe impl Send for MercuryLink {}

impl MercuryLink {
    pub fn connect(
        library: &'static Library,
        address: &str,
        device: String,
        config: &LinkConfig,
        peer: &mut OobChannel,
    ) -> Result<Self> {
        let (case, depth) = (config.case, config.depth());
        config.buffers.make_current()?;
        let scratch = memory::allocate(
            AllocRequest { memory: Memory::of(MemoryKind::Host), len: 1, numa: None },
            Sharing::Private,
        )?;
        // na+sm polls each of its connections in turn, so a second one for the server's notifications
        // would slow every RPC. They use a mailbox instead.
        let is_own = Protocol(address.into()).is_own();
        let is_one_way_rpc = is_own && case.op == Op::Rpc && !case.bidirectional;
        let mailbox = is_one_way_rpc.then(|| Mailbox::connect(peer)).transpose()?;
        let calls = !is_one_way_rpc || config.side == Side::Initiator;
        let listens = !is_one_way_rpc || config.side == Side::Target;
        // na+sm uses its posted receives in turn, so spare ones only push the others out of the CPU's
        // cache. A receive is posted again after its response, when the next RPC may already be there.
        let needed = 2 * depth + NOTIFICATION_DEPTH;
        let receives = if is_own { needed.min(DEFAULT_RECEIVES) } else { DEFAULT_RECEIVES };
        let mut class = Class::open(library, address, listens, receives, config)?;
        // SAFETY: the class is live.
        unsafe {
            for rpc in [NOTIFICATION, PAYLOAD, BULK, KNOWN_BULK] {
                call!(
                    library,
                    HG_Register(class.class, rpc, Some(request::code), None, callbacks::requested)
                )?;
            }
            call!(library, HG_Registered_disable_response(class.class, NOTIFICATION, 1))?;
        }
        class.meet(calls, peer)?;

        let scheme = Scheme::chosen(case, Scheme::Pull);
        let pushes = case.op == Op::Put || case.op == Op::Rendezvous && scheme == Scheme::Push;
        let probes = pushes && Protocol(class.protocol.clone()).is_ucx();
        let mut expose =
            |buffer: &Buffer| class.expose(buffer.address(), buffer.len(), buffer.memory());
        let probe = probes.then(|| expose(&scratch)).transpose()?;
        let bulks = if matches!(case.op, Op::Rpc | Op::Register) {
            SrcDst::default()
        } else {
            config.buffers.try_map(expose)?
        };
        let is_known = BULK_HANDLE.get(case) == BulkHandle::Once && !case.has_blocks();
        let remote = match case.op {
            Op::Put => class.exchange(bulks.destination, peer)?,
            Op::Get => class.exchange(bulks.source, peer)?,
            Op::Rendezvous if is_known => {
                class.exchange(if pushes { bulks.destination } else { bulks.source }, peer)?
            }
            _ => None,
        };
        let is_client = match case.op {
            Op::Rendezvous => (config.side == Side::Initiator) == (scheme == Scheme::Pull),
            op => op == Op::Rpc,
        };
        let is_one_way_stream = case.mode == Mode::Bandwidth
            && case.rate.is_none()
            && !case.bidirectional
            && !case.has_blocks();
        // The table needs entries for this side's sends and receives, a flush, and notifications.
        let entries = 2 * depth + 1 + NOTIFICATION_DEPTH;
        let link = Self {
            idle_notifications: (0..if is_one_way_rpc { 0 } else { NOTIFICATION_DEPTH })
                .map(|_| class.handle(NOTIFICATION))
                .collect::<Result<_>>()?,
            mailbox,
            class,
            op: case.op,
            scheme,
            memory: case.memory,
            has_blocks: case.has_blocks(),
            bulk_rpc: if is_known { KNOWN_BULK } else { BULK },
            moderates: is_one_way_stream && is_client && is_own,
            is_own,
            unreported: 0,
            responses: 0,
            failure: None,
            lists: [0; 2],
            polls_in_a_row: case.window,
            device,
            blank: Arguments {
                library,
                direction: Direction::Encode,
                rpc: NOTIFICATION,
                number: 0,
                bulk: null_mut(),
                buffer: 0,
                extent: config.layout.rows.extent(),
                size: config.size(),
            },
            local: config.addresses(),
            bulks,
            remote,
            probe,
            on_completions: vec![OnCompletion::Completes(0); entries],
            free_indices: (0..entries).collect(),
            requests: VecDeque::with_capacity(depth),
            offers: VecDeque::with_capacity(depth),
            finished: VecDeque::with_capacity(2 * depth + 1),
            notifications: [0; Notification::COUNT],
            announcements_owed: 0,
            taken: ArrivalCounter::default(),
            buffers: (config.buffers.clone(), scratch),
        };
        peer.exchange(&()).map(|()| link)
    }

    /// Starts an operation and records what to do when it completes. `start` is given the callback's
    /// argument.
    #[inline(always)]
    fn begin(
        &mut self,
        on_completion: OnCompletion,
        tried: &str,
        start: impl FnOnce(&Class, *mut c_void) -> Status,
    ) -> Result<()> {
        let place = self
            .free_indices
            .pop()
            .ok_or_else(|| Error::failed("Mercury has too many unfinished operations"))?;
        self.on_completions[place] = on_completion;
        self.class.library.check(start(&self.class, place as *mut c_void), tried)
    }

    /// Transfers `len` bytes between the remote and the local bulk handle, at these offsets in the two.
    #[inline(always)]
    fn transfer(
        &mut self,
        direction: i32,
        [far, near]: [Option<Handle>; 2],
        [far_at, near_at]: [usize; 2],
        len: usize,
        on_completion: OnCompletion,
    ) -> Result<()> {
        let (Some(far), Some(near)) = (far, near) else {
            return Err(Error::failed("a bulk handle is missing"));
        };
        self.begin(on_completion, "HG_Bulk_transfer", |class, place| {
            let (transfer, context) = (class.library.api.HG_Bulk_transfer, class.context);
            // SAFETY: both handles are live, and Mercury checks the range against them.
            unsafe {
                transfer(
                    context,
                    callbacks::ended,
                    place,
                    direction,
                    class.peer,
                    far,
                    far_at as u64,
                    near,
                    near_at as u64,
                    len as u64,
                    NO_OPERATION_ID,
                )
            }
        })
    }

    #[inline(always)]
    fn read_behind_puts(&mut self, on_completion: OnCompletion) -> Result<()> {
        self.transfer(HG_BULK_PULL, [self.remote, self.probe], [0, 0], 1, on_completion)
    }

    #[inline(always)]
    fn forward(
        &mut self,
        handle: Handle,
        arguments: &mut Arguments,
        on_completion: OnCompletion,
    ) -> Result<()> {
        // SAFETY: the handle is idle, and the arguments are encoded before the call returns.
        self.begin(on_completion, "HG_Forward", |class, place| unsafe {
            (class.library.api.HG_Forward)(
                handle,
                callbacks::ended,
                place,
                (&raw mut *arguments).cast(),
            )
        })
    }
}

impl Link for MercuryLink {
    type PreparedRequest = PreparedRequest;

    fn prepare(&mut self, work: WorkRequest, request_id: RequestId) -> Result<PreparedRequest> {
        let mut call = |rpc, at: usize, bulk: Option<Handle>| {
            let (number, bulk, buffer) = (at as u64, bulk.unwrap_or(null_mut()), self.local.source);
            let arguments = Arguments { rpc, number, bulk, buffer, ..self.blank };
            self.class.handle(rpc).map(|handle| Action::Call { handle, arguments, request_id })
        };
        let transfer = |direction, at: usize, on_completion| Action::Transfer {
            direction,
            at: SrcDst::same(at),
            on_completion,
        };
        let action = match (work, self.scheme) {
            (WorkRequest::Put { at, announce: false }, _) => {
                transfer(HG_BULK_PUSH, at, OnCompletion::Completes(request_id))
            }
            (WorkRequest::Put { at, .. }, _) if self.probe.is_some() => {
                transfer(HG_BULK_PUSH, at, OnCompletion::Left(request_id))
            }
            (WorkRequest::Put { at, .. }, _) => {
                transfer(HG_BULK_PUSH, at, OnCompletion::Landed(request_id))
            }
            (WorkRequest::Get { at }, _) => {
                transfer(HG_BULK_PULL, at, OnCompletion::Completes(request_id))
            }
            (WorkRequest::Send { at }, _) if self.op == Op::Rpc => call(PAYLOAD, at, None)?,
            (WorkRequest::Send { at }, Scheme::Pull) => call(self.bulk_rpc, at, self.bulks.source)?,
            (WorkRequest::Receive { at }, Scheme::Push) => {
                call(self.bulk_rpc, at, self.bulks.destination)?
            }
            (WorkRequest::Send { at } | WorkRequest::Receive { at }, _) => {
                let pulls = self.scheme == Scheme::Pull;
                let bulk = if pulls { self.bulks.destination } else { self.bulks.source };
                Action::Serve(Offer {
                    number: at as u64,
                    request_id,
                    bulk,
                    at,
                    len: self.blank.size,
                })
            }
            (WorkRequest::Arrival { .. }, _) => Action::Arrival,
            (WorkRequest::Register { at }, _) => Action::Register(self.local.source + at),
            (WorkRequest::Flush, _) => Action::Flush(request_id),
            (WorkRequest::Atomic { .. }, _) => return Err(crate::unexpected(work)),
        };
        let own_bulk = (self.has_blocks && self.op == Op::Rendezvous).then(|| {
            self.class.bulks.push(null_mut());
            self.class.bulks.len() - 1
        });
        Ok(PreparedRequest { action, own_bulk })
    }

    #[inline(always)]
    fn post(&mut self, request: &mut PreparedRequest, _more: bool) -> Result<PostStatus> {
        match request.action {
            Action::Transfer { direction, at, on_completion } => {
                let (near, at) = if direction == HG_BULK_PUSH {
                    (self.bulks.source, [at.destination, at.source])
                } else {
                    (self.bulks.destination, [at.source, at.destination])
                };
                self.transfer(direction, [self.remote, near], at, self.blank.size, on_completion)?;
            }
            Action::Call { handle, ref mut arguments, request_id } => {
                self.forward(handle, arguments, OnCompletion::Completes(request_id))?
            }
            Action::Serve(offer) => {
                self.offers.push_back(offer);
                self.serve()?;
            }
            Action::Flush(request_id) => {
                self.read_behind_puts(OnCompletion::Completes(request_id))?
            }
            Action::Arrival => {
                return Ok(self.taken.next(self.notifications(Notification::Arrived)));
            }
            Action::Register(address) => {
                let bulk = self.class.register(address, self.blank.size, self.memory.source)?;
                // SAFETY: the handle was just made.
                return unsafe { call!(self.class.library, HG_Bulk_free(bulk)) }
                    .map(|()| PostStatus::Done);
            }
        }
        self.unreported += 1;
        Ok(PostStatus::Pending)
    }

    #[inline(always)]
    fn poll(&mut self, mut completed: impl FnMut(RequestId)) -> Result<()> {
        // With a window, handle every event that has arrived before posting more. If events were
        // handled one at a time, the two sides would pull each other's queues out of their CPU caches
        // for every message.
        let mut polls = 0;
        while polls < self.polls_in_a_row && self.run_callbacks()? {
            polls += 1;
        }
        // Reading an empty queue without a pause delays the other core's store to it.
        if polls == 0 && self.is_own {
            std::hint::spin_loop();
        }
        while self.announcements_owed > 0 && self.notify(Notification::Arrived)? {
            self.announcements_owed -= 1;
        }
        // na+sm's queues are lines of shared memory. A client that posts after every response takes
        // them from the server's cache each time, and one that posts in bursts does not.
        let count = self.finished.len();
        if count > 0 && (!self.moderates || 2 * count >= self.unreported) {
            self.unreported -= count;
            while let Some(request_id) = self.finished.pop_front() {
                completed(request_id);
            }
        }
        Ok(())
    }

    fn notify(&mut self, notification: Notification) -> Result<bool> {
        if let Some(mailbox) = &mut self.mailbox {
            mailbox.notify(notification);
            return Ok(true);
        }
        let Some(handle) = self.idle_notifications.pop() else { return Ok(false) };
        let arguments = &mut Arguments { number: notification as u64, ..self.blank };
        self.forward(handle, arguments, OnCompletion::NotificationSent(handle)).map(|()| true)
    }

    fn notifications(&self, notification: Notification) -> u64 {
        match &self.mailbox {
            Some(mailbox) => mailbox.notifications(notification),
            None => self.notifications[notification as usize],
        }
    }

    fn completion(&self) -> Completion {
        let needs_flush = self.op == Op::Put && self.probe.is_some();
        if needs_flush { Completion::Local } else { Completion::Remote }
    }

    fn path(&mut self, peer: &mut OobChannel) -> Result<DataPath> {
        let is_known = self.bulk_rpc == KNOWN_BULK;
        let operation = match (self.op, self.scheme) {
            (Op::Put, _) => "bulk push",
            (Op::Get, _) => "bulk pull",
            (Op::Rpc, _) => "RPC",
            (Op::Register, _) => "HG_Bulk_create and HG_Bulk_free",
            (_, Scheme::Pull) if is_known => "RPC with an offset, which the server pulls from,",
            (_, Scheme::Push) if is_known => "RPC with an offset, which the server pushes to,",
            (_, Scheme::Pull) => "RPC with a bulk handle, which the server pulls,",
            (_, Scheme::Push) => "RPC with a bulk handle, which the server pushes to,",
        };
        let device = if self.memory.on_device() {
            ", device memory (whether it is staged is unknown)"
        } else {
            ""
        };
        let protocol = &self.class.protocol;
        let path = DataPath::new(format!("{operation} over {protocol}{device}"));
        let lanes = vec![Lane::new(protocol, &self.device)];
        Ok(crate::placement::with_nics(DataPath { lanes, ..path }, peer))
    }

    fn begin_batch(&mut self, _: RowOrder, _: u64) -> Result<()> {
        self.buffers.0.make_current()
    }

    /// Waits for everything in flight, because Mercury cannot free a handle whose RPC or response has
    /// not completed.
    fn close(&mut self, peer: &mut OobChannel) -> Result<()> {
        while self.free_indices.len() < self.on_completions.len() || self.responses > 0 {
            self.poll(|_| ())?;
        }
        peer.exchange_polling(&(), || self.poll(|_| ()))?;
        peer.exchange(&())
    }
}
