//! The UCX link, which posts requests and polls for their completion.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use bench_core::Result;
use bench_core::measure::blocks::BlockList;
use bench_core::measure::buffer::Buffer;
use bench_core::measure::layout::{CACHE_LINE, RowOrder};
use bench_core::measure::link::{Link, Notification, PostStatus, RequestId, WorkRequest};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::{Case, Mode, Op};
use bench_core::model::memory::SrcDst;
use bench_core::model::path::DataPath;
use bench_core::model::record::Completion;

use super::callbacks::{self, OnCompletion, PostedRecv};
use super::context::{Context, Registration, call};
use super::endpoint::Endpoint;
use super::fence::{self, Fence, flags_puts};
use super::messages::Matcher;
use super::options::{WAIT, WILDCARD, Wait};
use super::request::{Call, End, Prepared, PreparedRequest};
use super::sgl::{self, Sgl};
use super::sys::*;
use super::{path, stream};
use crate::common::arrivals::{ArrivalCounter, ArrivalFlags, arrival_status, set_mapped_flag};
use crate::common::blocks::BlockLink;

const TAG: ucp_tag_t = 0x7067;

/// Holds each byte value at its own index. Flags and notifications are sent from here, so their
/// source stays valid however late UCX reads it.
static BYTES: [u8; 256] = {
    let mut bytes = [0; 256];
    let mut value = 0;
    while value < 256 {
        bytes[value] = value as u8;
        value += 1;
    }
    bytes
};

fn byte(value: u8) -> *const c_void {
    (&raw const BYTES[usize::from(value)]).cast()
}

pub struct UcxLink {
    // Fields drop in order. The worker must drop before what it points to, and registrations before
    // their memory.
    endpoint: Endpoint,
    case: Case,
    size: usize,
    remote: u64,
    /// The local address of the remote buffer, if UCX has mapped it as shared memory.
    mapped: Option<usize>,
    /// Whether a put to `mapped` is one byte longer, and so writes the flag's old value again. The
    /// copy then fetches the flag's cache line while it runs, and the store of the new value need not
    /// wait for it. That makes a leg of 4 KiB up to 7% shorter.
    covers_flag: bool,
    in_order: bool,
    fence: Fence,
    fills_socket: bool,
    tag_mask: ucp_tag_t,
    sleeps: bool,
    /// The parameters for the data of an announced put, whose completion is not reported to the
    /// loops.
    quiet: Box<Prepared>,
    notification: Box<Prepared>,
    announced: ArrivalFlags,
    arrived: ArrivalFlags,
    taken: ArrivalCounter,
    path_of_key: Option<DataPath>,
    matcher: Option<Matcher>,
    stream: Option<stream::Reader>,
    ends: SrcDst<End>,
    buffers: SrcDst<Option<Buffer>>,
}

// SAFETY: one thread at a time uses the worker, and only its callbacks share the callback state.
unsafe impl Send for UcxLink {}

impl UcxLink {
    pub fn connect(
        context: Arc<Context>,
        ends: SrcDst<End>,
        config: &LinkConfig,
        peer: &mut OobChannel,
    ) -> Result<Self> {
        let case = config.case;
        // Some versions of UCX set up their GPU transports for the device that is current now.
        config.buffers.make_current()?;
        let mut endpoint = Endpoint::connect(context, config, peer)?;

        let exposed =
            &if case.op == Op::Get { &ends.source } else { &ends.destination }.registration;
        let pack =
            |exposed: &Arc<Registration>| exposed.with_key(|key| (exposed.address(), key.to_vec()));
        let mine = exposed.as_ref().filter(|_| !case.op.is_message()).map(pack).transpose()?;
        let theirs = endpoint.exchange(&mine, peer)?;
        let (mut path_of_key, mut in_order, mut mapped) = (None, false, None);
        let (mut fence, mut fills_socket, mut covers_flag) = (Fence::Weak, false, false);
        if let Some((address, key)) = &theirs {
            let before = endpoint.worker_info()?;
            endpoint.unpack_key(key)?;
            let after = endpoint.worker_info()?;
            path_of_key = path::of_key(case, &before, &after);
            let mut needs_mapping = case.op == Op::Add;
            let lanes = endpoint.info()?;
            let path_of = |size| {
                let case = &Case { size, ..case.clone() };
                path::of_key(case, &before, &after)
                    .unwrap_or_else(|| path::of_sender(case, &lanes, &after, None))
            };
            fills_socket = case.op == Op::Put && path::is_emulated_over_tcp(&path_of(case.size));
            if flags_puts(case) {
                let [data, flag, both] = [case.size, 1, case.size + 1].map(path_of);
                in_order = path::is_in_order(&both);
                needs_mapping = path::is_by_stores(&data);
                covers_flag = config.size() >= CACHE_LINE && both == data;
                let one_lane = path::share_a_lane(&data, &flag);
                fence = fence::Environment::read().fence(endpoint.library.version, one_lane);
                if fence.takes_a_round_trip() && path::is_by_kernel_copy(&data) {
                    fence = Fence::Completion;
                }
            }
            if needs_mapping {
                mapped = endpoint.mapping_of(*address);
            }
        }
        // Unpacking a key can start another exchange between the workers.
        endpoint.exchange(&(), peer)?;

        let [mut quiet, mut notification] =
            [(); 2].map(|()| Prepared::new(&endpoint.callback_state, OnCompletion::Nothing));
        quiet.offer_handle(case, &ends.source);
        if fence == Fence::Completion {
            quiet.remove_callback();
        }
        notification.set_flags(UCP_AM_SEND_FLAG_EAGER);
        let destination = config.buffers.destination.clone();
        Ok(Self {
            case: case.clone(),
            size: config.size(),
            remote: theirs.map_or(0, |(address, _)| address as u64),
            mapped,
            covers_flag: covers_flag && mapped.is_some(),
            in_order,
            fence,
            fills_socket,
            tag_mask: if WILDCARD.get(case) { 0 } else { !0 },
            sleeps: WAIT.get(case) == Wait::Event,
            quiet,
            notification,
            endpoint,
            announced: ArrivalFlags::new(config),
            arrived: ArrivalFlags::new(config),
            taken: ArrivalCounter::default(),
            path_of_key,
            matcher: (destination.clone().filter(|_| case.op == Op::Am))
                .map(|destination| Matcher { destination, size: config.size() }),
            stream: destination.map(|buffer| stream::Reader::new(buffer, config.size())),
            ends,
            buffers: config.buffers.clone(),
        })
    }

    /// The slow path of `poll`. It matches active messages, reports errors, sends pending
    /// notifications, and sleeps if `wait=event` is set.
    fn slow_poll(&mut self, progressed: bool) -> Result<()> {
        self.matcher.iter().try_for_each(|matcher| matcher.catch_up(&self.endpoint))?;
        let failure = self.endpoint.callback_state.failure.get();
        self.endpoint.library.check(failure, "a request completed with an error")?;
        for _ in 0..self.endpoint.callback_state.announcements_owed.take() {
            self.notify(Notification::Arrived)?;
        }
        if self.sleeps && !progressed && !self.endpoint.callback_state.has_completions() {
            self.endpoint.sleep()?;
        }
        Ok(())
    }

    fn has_tagged_message(&self) -> bool {
        let Endpoint { library, worker, .. } = self.endpoint;
        let mut info = ucp_tag_recv_info_t::default();
        // SAFETY: the worker and the output are live, and the probe does not remove the message.
        !unsafe { library.api.ucp_tag_probe_nb(worker, TAG, self.tag_mask, 0, &mut info) }.is_null()
    }

    fn register(&self, address: usize) -> Result<()> {
        let mut registration =
            self.endpoint.context.register(address, self.size, self.case.memory.source)?;
        registration.with_key(|_| ())?;
        registration.release()
    }
}

impl Link for UcxLink {
    type PreparedRequest = PreparedRequest;

    fn prepare(&mut self, work: WorkRequest, request_id: RequestId) -> Result<PreparedRequest> {
        let end = if work.uses_destination() { &self.ends.destination } else { &self.ends.source };
        let mut request = PreparedRequest::new(
            work,
            request_id,
            &self.case,
            end,
            &self.endpoint.callback_state,
            self.in_order,
        );
        // Before 1.16, UCX reports an add as complete while it is still queued, so the window would
        // not limit the adds in flight.
        let is_windowed = self.case.op == Op::Add && self.case.mode == Mode::Bandwidth;
        let may_queue = self.mapped.is_none() && self.endpoint.library.version < (1, 16);
        if is_windowed && may_queue && work != WorkRequest::Flush {
            request.prepared.params.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
        }
        if let (Call::SglPut, Some(registration)) = (request.call, &end.registration) {
            let blocks = self.case.blocks as usize;
            let list = Sgl::new(blocks, self.size, registration.handle(), self.endpoint.key);
            request.set_sgl(list, blocks);
        }
        Ok(request)
    }

    #[inline(always)]
    fn post(&mut self, request: &mut PreparedRequest, _more: bool) -> Result<PostStatus> {
        let Endpoint { library, worker, ep, key, .. } = self.endpoint;
        let (api, size, remote) = (&library.api, request.count, self.remote + request.at as u64);
        let (local, params) = (request.local as *mut c_void, &raw const request.prepared.params);
        macro_rules! start {
            ($function:ident($($argument:expr),*)) => {
                self.endpoint.posted((api.$function)($($argument),*), stringify!($function))
            };
        }
        // SAFETY: both addresses are rows of registered buffers that live as long as the two links,
        // with a spare byte behind them in a put ping-pong. The parameters outlive the worker.
        unsafe {
            match request.call {
                Call::Put => start!(ucp_put_nbx(ep, local, size, remote, key, params)),
                Call::SglPut => {
                    start!(ucp_put_nbx(ep, local, size, sgl::NO_ADDRESS, null_mut(), params))
                }
                Call::Get => start!(ucp_get_nbx(ep, local, size, remote, key, params)),
                Call::TagSend => start!(ucp_tag_send_nbx(ep, local, size, TAG, params)),
                Call::SyncSend => start!(ucp_tag_send_sync_nbx(ep, local, size, TAG, params)),
                Call::ProbedReceive if !self.has_tagged_message() => Ok(PostStatus::Busy),
                Call::TagReceive | Call::ProbedReceive => {
                    start!(ucp_tag_recv_nbx(worker, local, size, TAG, self.tag_mask, params))
                }
                Call::StreamSend => start!(ucp_stream_send_nbx(ep, local, size, params)),
                Call::AmSend => {
                    let (id, header) =
                        (callbacks::MESSAGE_ID, &self.endpoint.callback_state.header);
                    let (header, len) = (header.as_ptr().cast(), header.len());
                    start!(ucp_am_send_nbx(ep, id, header, len, local, size, params))
                }
                Call::Flush => start!(ucp_ep_flush_nbx(ep, params)),
                Call::Atomic(op) => {
                    let value = (&raw const request.prepared.value).cast();
                    start!(ucp_atomic_op_nbx(ep, op, value, 1, remote, key, params))
                }
                Call::StreamReceive => {
                    let mut length = self.size;
                    let posted = start!(ucp_stream_recv_nbx(ep, local, size, &mut length, params))?;
                    if posted == PostStatus::Done {
                        self.endpoint.callback_state.note_length(length);
                    }
                    Ok(posted)
                }
                Call::StreamInPlace => {
                    let reader = self.stream.as_mut().expect("a receiver holds a destination");
                    reader.take(&self.endpoint, request.at)
                }
                Call::AmReceive => {
                    let PreparedRequest { local: to, at, request_id, .. } = *request;
                    let matcher = self.matcher.as_ref().expect("a receiver holds a destination");
                    matcher.receive(
                        &self.endpoint,
                        PostedRecv { to, at, count: size, request_id, params },
                    )
                }
                Call::OrderedPut => {
                    local.cast::<u8>().add(size).write(self.announced.next(request.row));
                    start!(ucp_put_nbx(ep, local, size + 1, remote, key, params))
                }
                Call::FlaggedPut => {
                    let flag = self.announced.next(request.row);
                    if self.covers_flag {
                        local.cast::<u8>().add(size).write(flag.wrapping_sub(1));
                    }
                    let len = size + usize::from(self.covers_flag);
                    let put = api.ucp_put_nbx(ep, local, len, remote, key, &self.quiet.params);
                    let status = self.endpoint.posted(put, "ucp_put_nbx")?;
                    if let (PostStatus::Done, Some(mapped)) = (status, self.mapped) {
                        set_mapped_flag(mapped + request.at, size, flag);
                        return Ok(PostStatus::Done);
                    }
                    match self.fence {
                        Fence::Completion => self.endpoint.wait(put, "ucp_put_nbx")?,
                        Fence::Flush => self.endpoint.flush()?,
                        Fence::Weak | Fence::Strong => call!(library, ucp_worker_fence(worker))?,
                    }
                    start!(ucp_put_nbx(ep, byte(flag), 1, remote + size as u64, key, params))
                }
                Call::NotifiedPut => {
                    start!(ucp_put_nbx(ep, local, size, remote, key, &self.quiet.params))?;
                    if start!(ucp_ep_flush_nbx(ep, params))? == PostStatus::Pending {
                        return Ok(PostStatus::Pending);
                    }
                    self.notify(Notification::Arrived).map(|_| PostStatus::Done)
                }
                Call::FlagArrival => Ok(arrival_status(self.mapped.is_some(), || {
                    self.arrived.take(request.row, request.local + size)
                })),
                Call::NotifiedArrival => {
                    Ok(self.taken.next(self.notifications(Notification::Arrived)))
                }
                Call::Register => self.register(request.local).map(|()| PostStatus::Done),
            }
        }
    }

    #[inline(always)]
    fn poll(&mut self, completed: impl FnMut(RequestId)) -> Result<()> {
        let progressed = self.endpoint.progress();
        if self.endpoint.callback_state.needs_slow_poll.get() {
            self.slow_poll(progressed)?;
        }
        self.endpoint.callback_state.report(completed);
        Ok(())
    }

    #[inline(always)]
    fn notify(&mut self, notification: Notification) -> Result<bool> {
        let Endpoint { library, ep, .. } = self.endpoint;
        let (header, params) = (byte(notification as u8), &self.notification.params);
        // SAFETY: the header is static, and the parameters outlive the worker.
        let request = unsafe {
            library.api.ucp_am_send_nbx(
                ep,
                callbacks::NOTIFICATION_ID,
                header,
                1,
                null(),
                0,
                params,
            )
        };
        self.endpoint.posted(request, "ucp_am_send_nbx").map(|_| true)
    }

    #[inline(always)]
    fn notifications(&self, notification: Notification) -> u64 {
        self.endpoint.callback_state.notifications[notification as usize].get()
    }

    fn completion(&self) -> Completion {
        Completion::Local
    }

    fn needs_long_batches(&self) -> bool {
        self.fills_socket
    }

    fn path(&mut self, peer: &mut OobChannel) -> Result<DataPath> {
        let (endpoint, worker) = (self.endpoint.info()?, self.endpoint.worker_info()?);
        // In a rendezvous, the receiver decides how the data moves.
        let own_fetch = path::of_fetch(&self.case, &worker);
        let fetch = self.endpoint.exchange(&own_fetch, peer)?;
        let of_key = self.path_of_key.take();
        let [path, own] = [fetch, own_fetch].map(|fetch| {
            of_key.clone().unwrap_or_else(|| path::of_sender(&self.case, &endpoint, &worker, fetch))
        });
        // The other side's lanes name its own devices, so this side's NICs come from its own fetch.
        let DataPath { nics, line_rate, .. } = crate::placement::with_nics(own, peer);
        let path = DataPath { nics, line_rate, ..path };
        let is_fenced = !self.in_order && self.mapped.is_none() && self.fence.takes_a_round_trip();
        let waits = self.case.op == Op::Put
            && self.case.is_ping_pong()
            && (is_fenced || self.case.memory.on_device());
        Ok(if waits { path.with_remark("and a round trip to flush each put") } else { path })
    }

    fn begin_batch(&mut self, order: RowOrder, _: u64) -> Result<()> {
        self.endpoint.callback_state.to_verify.set(order.period as u64);
        super::make_gpus_current(&self.case);
        self.buffers.make_current()
    }

    fn close(&mut self, peer: &mut OobChannel) -> Result<()> {
        self.endpoint.close(peer)
    }
}

impl BlockLink for UcxLink {
    #[inline(always)]
    fn set_blocks(
        &mut self,
        request: &mut PreparedRequest,
        work: WorkRequest,
        blocks: BlockList,
    ) -> Result<()> {
        let (source, destination) = (self.ends.source.address, self.ends.destination.address);
        let ends = |at: SrcDst<usize>| match work {
            WorkRequest::Get { .. } | WorkRequest::Receive { .. } => {
                (destination + at.destination, at.source)
            }
            _ => (source + at.source, at.destination),
        };
        if let Some(list) = &mut request.prepared.sgl {
            list.set_blocks(SrcDst { source, destination: self.remote as usize }, blocks);
        } else if request.prepared.iov.is_empty() {
            (request.local, request.at) = ends(blocks.offsets(0));
        }
        for (entry, at) in request.prepared.iov.iter_mut().zip(blocks.iter()) {
            entry.buffer = ends(at).0 as *mut c_void;
        }
        Ok(())
    }
}
