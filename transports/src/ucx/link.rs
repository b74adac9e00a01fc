//! Posting requests, and learning that they are complete.

use std::ffi::c_void;
use std::ptr::null;
use std::sync::Arc;

use bench_core::backend::Setup;
use bench_core::buffer::Buffer;
use bench_core::case::{Case, Op};
use bench_core::link::{Completion, Link, Posted, Signal, Token, Work};
use bench_core::memory::Pair;
use bench_core::{Peer, Result};

use super::context::{Context, Registration, call};
use super::endpoint::{Endpoint, outcome};
use super::inbox::{self, Meaning, Wanted};
use super::options::is;
use super::request::{Call, End, Prepared, Slot};
use super::sys::*;
use super::{path, stream};
use crate::flags::Flags;

const TAG: ucp_tag_t = 0x7067;

/// A byte's address here is a source of its own value, which stays valid however late UCX reads it.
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
    // Fields drop in order: the worker before what it points to, registrations before their memory.
    endpoint: Endpoint,
    case: Case,
    size: usize,
    remote: u64,
    tag_mask: ucp_tag_t,
    sleeps: bool,
    /// For the data of an announced put, whose completion tells the loops nothing.
    quiet: Box<Prepared>,
    signal: Box<Prepared>,
    announced: Flags,
    arrived: Flags,
    arrivals_taken: u64,
    path_of_key: Option<String>,
    stream: Option<stream::Reader>,
    ends: Pair<End>,
    buffers: Pair<Option<Buffer>>,
}

// SAFETY: one thread at a time uses the worker, and the inbox is shared only with its callbacks.
unsafe impl Send for UcxLink {}

impl UcxLink {
    pub fn connect(
        context: Arc<Context>,
        ends: Pair<End>,
        setup: &Setup,
        peer: &mut Peer,
    ) -> Result<Self> {
        let case = setup.case;
        // Some versions set up their GPU transports for the device that is current now.
        setup.buffers.enter()?;
        let mut endpoint = Endpoint::connect(context, setup, peer)?;

        let exposed =
            &if case.op == Op::Get { &ends.source } else { &ends.destination }.registration;
        let pack =
            |exposed: &Arc<Registration>| exposed.with_key(|key| (exposed.address(), key.to_vec()));
        let mine = exposed.as_ref().filter(|_| !case.op.is_message()).map(pack).transpose()?;
        let theirs = endpoint.exchange(&mine, peer)?;
        let mut path_of_key = None;
        if let Some((_, key)) = &theirs {
            let before = endpoint.worker_info()?;
            endpoint.unpack_key(key)?;
            path_of_key = path::of_key(case, &before, &endpoint.worker_info()?);
        }
        // Unpacking a key can start another exchange between the workers.
        endpoint.exchange(&(), peer)?;

        let [mut quiet, mut signal] =
            [(); 2].map(|()| Prepared::new(&endpoint.inbox, Meaning::Nothing));
        quiet.offer_handle(case, &ends.source);
        signal.set_flags(UCP_AM_SEND_FLAG_EAGER);
        let destination = setup.buffers.destination.clone();
        Ok(Self {
            case: case.clone(),
            size: setup.size(),
            remote: theirs.map_or(0, |(address, _)| address as u64),
            tag_mask: if is(case, "wildcard", "on") { 0 } else { !0 },
            sleeps: is(case, "wait", "event"),
            quiet,
            signal,
            endpoint,
            announced: Flags::new(setup),
            arrived: Flags::new(setup),
            arrivals_taken: 0,
            path_of_key,
            stream: destination.map(|buffer| stream::Reader::new(buffer, setup.size())),
            ends,
            buffers: setup.buffers.clone(),
        })
    }

    #[inline(always)]
    fn posted(&self, request: ucs_status_ptr_t, tried: &str) -> Result<Posted> {
        match outcome(request) {
            UCS_OK => Ok(Posted::Done),
            UCS_INPROGRESS => Ok(Posted::Pending),
            status => Err(self.endpoint.library.failure(status, tried)),
        }
    }

    /// Gives a receive the oldest active message that has come. `None` means that none has.
    #[inline(always)]
    fn claim_message(&self, wanted: Wanted) -> Result<Option<Posted>> {
        let Endpoint { library, worker, ref inbox, .. } = self.endpoint;
        let held = inbox.held.borrow_mut().pop_front();
        let Some(data) = held else {
            let left = inbox.seen_in_place.get().checked_sub(1);
            return Ok(left.map(|left| inbox.seen_in_place.set(left)).map(|()| Posted::Done));
        };
        let Wanted { to, count, params, .. } = wanted;
        // SAFETY: UCX has held this message for us, and `buffers` keeps the row.
        let request =
            unsafe { library.api.ucp_am_recv_data_nbx(worker, data, to as *mut _, count, params) };
        self.posted(request, "ucp_am_recv_data_nbx").map(Some)
    }

    fn match_messages(&self) -> Result<()> {
        let inbox = &self.endpoint.inbox;
        loop {
            let Some(wanted) = inbox.wanted.borrow().front().copied() else { return Ok(()) };
            let Some(posted) = self.claim_message(wanted)? else { return Ok(()) };
            inbox.wanted.borrow_mut().pop_front();
            if posted == Posted::Done {
                inbox.settle(Meaning::Completes(wanted.token));
            }
        }
    }

    fn has_tagged_message(&self) -> bool {
        let Endpoint { library, worker, .. } = self.endpoint;
        let mut info = ucp_tag_recv_info_t::default();
        // SAFETY: the worker and the output are live, and the message stays where it is.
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
    type Slot = Slot;

    fn prepare(&mut self, work: Work, token: Token) -> Result<Slot> {
        let receives =
            matches!(work, Work::Arrival { .. } | Work::Get { .. } | Work::Receive { .. });
        let end = if receives { &self.ends.destination } else { &self.ends.source };
        Ok(Slot::new(work, token, &self.case, end, &self.endpoint.inbox))
    }

    #[inline(always)]
    fn post(&mut self, slot: &mut Slot, _more: bool) -> Result<Posted> {
        let Endpoint { library, worker, ep, key, .. } = self.endpoint;
        let (api, size, remote) = (&library.api, slot.count, self.remote + slot.at as u64);
        let (local, params) = (slot.local as *mut c_void, &raw const slot.prepared.params);
        macro_rules! start {
            ($function:ident($($argument:expr),*)) => {
                self.posted((api.$function)($($argument),*), stringify!($function))
            };
        }
        // SAFETY: both addresses are rows of registered buffers that live as long as the two links,
        // with a spare byte behind them in a put ping-pong. The parameters outlive the worker.
        unsafe {
            match slot.call {
                Call::Put => start!(ucp_put_nbx(ep, local, size, remote, key, params)),
                Call::Get => start!(ucp_get_nbx(ep, local, size, remote, key, params)),
                Call::TagSend => start!(ucp_tag_send_nbx(ep, local, size, TAG, params)),
                Call::SyncSend => start!(ucp_tag_send_sync_nbx(ep, local, size, TAG, params)),
                Call::ProbedReceive if !self.has_tagged_message() => Ok(Posted::Busy),
                Call::TagReceive | Call::ProbedReceive => {
                    start!(ucp_tag_recv_nbx(worker, local, size, TAG, self.tag_mask, params))
                }
                Call::StreamSend => start!(ucp_stream_send_nbx(ep, local, size, params)),
                Call::AmSend => {
                    let (id, header) = (inbox::MESSAGE_ID, &self.endpoint.inbox.header);
                    let (header, len) = (header.as_ptr().cast(), header.len());
                    start!(ucp_am_send_nbx(ep, id, header, len, local, size, params))
                }
                Call::Flush => start!(ucp_ep_flush_nbx(ep, params)),
                Call::Atomic(op) => {
                    let value = (&raw const slot.prepared.value).cast();
                    start!(ucp_atomic_op_nbx(ep, op, value, 1, remote, key, params))
                }
                Call::StreamReceive => {
                    let mut length = self.size;
                    let posted = start!(ucp_stream_recv_nbx(ep, local, size, &mut length, params))?;
                    if posted == Posted::Done {
                        self.endpoint.inbox.note_length(length);
                    }
                    Ok(posted)
                }
                Call::StreamInPlace => {
                    let reader = self.stream.as_mut().expect("a receiver holds a destination");
                    reader.take(&self.endpoint, slot.at)
                }
                Call::AmReceive => {
                    let inbox = &self.endpoint.inbox;
                    let wanted = Wanted { to: slot.local, count: size, token: slot.token, params };
                    let is_next = inbox.wanted.borrow().is_empty();
                    if is_next && let Some(posted) = self.claim_message(wanted)? {
                        return Ok(posted);
                    }
                    inbox.wanted.borrow_mut().push_back(wanted);
                    Ok(Posted::Pending)
                }
                Call::FlaggedPut => {
                    start!(ucp_put_nbx(ep, local, size, remote, key, &self.quiet.params))?;
                    call!(library, ucp_worker_fence(worker))?;
                    let flag = byte(self.announced.value());
                    self.announced.advance();
                    start!(ucp_put_nbx(ep, flag, 1, remote + size as u64, key, params))
                }
                Call::SignalledPut => {
                    start!(ucp_put_nbx(ep, local, size, remote, key, &self.quiet.params))?;
                    if start!(ucp_ep_flush_nbx(ep, params))? == Posted::Pending {
                        return Ok(Posted::Pending);
                    }
                    self.signal(Signal::Arrived).map(|_| Posted::Done)
                }
                Call::FlagArrival if self.arrived.take(slot.local + size) => Ok(Posted::Done),
                Call::SignalArrival if self.signals(Signal::Arrived) > self.arrivals_taken => {
                    self.arrivals_taken += 1;
                    Ok(Posted::Done)
                }
                Call::FlagArrival | Call::SignalArrival => Ok(Posted::Busy),
                Call::Register => self.register(slot.local).map(|()| Posted::Done),
            }
        }
    }

    #[inline(always)]
    fn poll(&mut self, mut completed: impl FnMut(Token)) -> Result<()> {
        let progressed = self.endpoint.progress();
        if self.case.op == Op::Am {
            self.match_messages()?;
        }
        self.endpoint
            .library
            .check(self.endpoint.inbox.failure.get(), "a request completed with an error")?;
        for _ in 0..self.endpoint.inbox.announcements_owed.take() {
            self.signal(Signal::Arrived)?;
        }
        if self.sleeps && !progressed && self.endpoint.inbox.completed.borrow().is_empty() {
            self.endpoint.sleep()?;
        }
        let mut finished = self.endpoint.inbox.completed.borrow_mut();
        while let Some(token) = finished.pop_front() {
            completed(token);
        }
        Ok(())
    }

    #[inline(always)]
    fn signal(&mut self, signal: Signal) -> Result<bool> {
        let Endpoint { library, ep, .. } = self.endpoint;
        let (header, params) = (byte(signal as u8), &self.signal.params);
        // SAFETY: the header is static, and the parameters outlive the worker.
        let request = unsafe {
            library.api.ucp_am_send_nbx(ep, inbox::SIGNAL_ID, header, 1, null(), 0, params)
        };
        self.posted(request, "ucp_am_send_nbx").map(|_| true)
    }

    #[inline(always)]
    fn signals(&self, signal: Signal) -> u64 {
        self.endpoint.inbox.signals[signal as usize].get()
    }

    fn completion(&self) -> Completion {
        Completion::Local
    }

    fn path(&mut self, peer: &mut Peer) -> Result<String> {
        let (endpoint, worker) = (self.endpoint.info()?, self.endpoint.worker_info()?);
        // In a rendezvous the receiver has the last word on how the data moves.
        let fetch = self.endpoint.exchange(&path::of_fetch(&self.case, &worker), peer)?;
        Ok(self
            .path_of_key
            .take()
            .unwrap_or_else(|| path::of_sender(&self.case, &endpoint, &worker, fetch)))
    }

    fn enter(&mut self) -> Result<()> {
        self.endpoint.inbox.to_verify.set(self.case.buffers());
        self.buffers.enter()
    }

    fn close(&mut self, peer: &mut Peer) -> Result<()> {
        self.endpoint.close(peer)
    }
}
