//! Operations as prebuilt UCP requests.

use std::ffi::c_void;
use std::ptr::null;
use std::rc::Rc;
use std::sync::Arc;

use bench_core::backend::Setup;
use bench_core::buffer::Buffer;
use bench_core::case::{Case, Mode, Op};
use bench_core::link::{Completion, Link, Posted, Signal, Token, Work};
use bench_core::memory::Pair;
use bench_core::{Peer, Result};

use super::context::{Context, Registration, call};
use super::endpoint::{Endpoint, outcome};
use super::inbox::{self, Meaning, Ticket, Wanted};
use super::path;
use super::sys::*;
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

#[derive(Clone, Copy)]
enum Call {
    Put,
    /// A put, a fence, and a put of the flag behind it.
    FlaggedPut,
    /// A put and a flush, whose completion sends a signal. A fence does not order the transports
    /// that GPU memory takes, and the CPU cannot watch a flag there.
    SignalledPut,
    FlagArrival,
    SignalArrival,
    Get,
    Atomic(ucp_atomic_op_t),
    TagSend,
    TagReceive,
    StreamSend,
    StreamReceive,
    AmSend,
    AmReceive,
    Register,
    Flush,
}

/// UCX keeps pointers into a request's parameters, so they have a fixed address.
struct Prepared {
    params: ucp_request_param_t,
    ticket: Ticket,
    /// An atomic's input.
    value: u64,
}

pub struct Slot {
    call: Call,
    local: usize,
    remote: u64,
    token: Token,
    prepared: Box<Prepared>,
}

// SAFETY: the pointers lead to the slot's own box and to its link's inbox, which move with it.
unsafe impl Send for Slot {}

pub struct UcxLink {
    // Fields drop in order: the worker before what it points to, registrations before their memory.
    endpoint: Endpoint,
    case: Case,
    size: usize,
    local: Pair<usize>,
    remote: u64,
    /// For requests whose completion tells the loops nothing.
    quiet: Box<Prepared>,
    signal: Box<Prepared>,
    announced: Flags,
    arrived: Flags,
    arrivals_taken: u64,
    path_of_key: Option<String>,
    _registrations: Pair<Option<Arc<Registration>>>,
    buffers: Pair<Option<Buffer>>,
}

// SAFETY: the worker is in serialized mode, and the inbox is shared only with its callbacks.
unsafe impl Send for UcxLink {}

fn prepare(endpoint: &Endpoint, meaning: Meaning) -> Box<Prepared> {
    let params = ucp_request_param_t {
        op_attr_mask: UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        cb: ucp_request_param_t__bindgen_ty_1 { send: Some(inbox::sent) },
        ..Default::default()
    };
    let ticket = Ticket { inbox: Rc::as_ptr(&endpoint.inbox), meaning };
    let mut prepared = Box::new(Prepared { params, ticket, value: 0 });
    prepared.params.user_data = (&raw mut prepared.ticket).cast();
    prepared
}

impl UcxLink {
    pub fn connect(
        context: Arc<Context>,
        registrations: Pair<Option<Arc<Registration>>>,
        setup: &Setup,
        peer: &mut Peer,
    ) -> Result<Self> {
        let case = setup.case;
        // Some versions set up their GPU transports for the device that is current now.
        setup.buffers.enter()?;
        let mut endpoint = Endpoint::connect(context, setup, peer)?;

        let exposed =
            if case.op == Op::Get { &registrations.source } else { &registrations.destination };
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

        let mut signal = prepare(&endpoint, Meaning::Nothing);
        signal.params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        signal.params.flags = UCP_AM_SEND_FLAG_EAGER;
        Ok(Self {
            case: case.clone(),
            size: setup.size(),
            local: setup.addresses(),
            remote: theirs.map_or(0, |(address, _)| address as u64),
            quiet: prepare(&endpoint, Meaning::Nothing),
            signal,
            endpoint,
            announced: Flags::new(setup),
            arrived: Flags::new(setup),
            arrivals_taken: 0,
            path_of_key,
            _registrations: registrations,
            buffers: setup.buffers.clone(),
        })
    }

    fn call_for(&self, work: Work) -> (Call, usize, usize) {
        let Pair { source, destination } = self.local;
        let on_device = self.case.memory.on_device();
        match (work, self.case.op) {
            (Work::Put { at, announce: false }, _) => (Call::Put, source, at),
            (Work::Put { at, .. }, _) if on_device => (Call::SignalledPut, source, at),
            (Work::Put { at, .. }, _) => (Call::FlaggedPut, source, at),
            (Work::Arrival { at }, _) if on_device => (Call::SignalArrival, destination, at),
            (Work::Arrival { at }, _) => (Call::FlagArrival, destination, at),
            (Work::Get { at }, _) => (Call::Get, destination, at),
            (Work::Send { at }, Op::Am) => (Call::AmSend, source, at),
            (Work::Send { at }, Op::Stream) => (Call::StreamSend, source, at),
            (Work::Send { at }, _) => (Call::TagSend, source, at),
            (Work::Receive { at }, Op::Am) => (Call::AmReceive, destination, at),
            (Work::Receive { at }, Op::Stream) => (Call::StreamReceive, destination, at),
            (Work::Receive { at }, _) => (Call::TagReceive, destination, at),
            (Work::Atomic { at, .. }, Op::Swap) => (Call::Atomic(UCP_ATOMIC_OP_SWAP), source, at),
            (Work::Atomic { at, .. }, Op::CompareSwap) => {
                (Call::Atomic(UCP_ATOMIC_OP_CSWAP), source, at)
            }
            (Work::Atomic { at, .. }, _) => (Call::Atomic(UCP_ATOMIC_OP_ADD), source, at),
            (Work::Register { at }, _) => (Call::Register, source, at),
            (Work::Flush, _) => (Call::Flush, 0, 0),
        }
    }

    #[inline(always)]
    fn posted(&self, request: ucs_status_ptr_t, tried: &str) -> Result<Posted> {
        match outcome(request) {
            UCS_OK => Ok(Posted::Done),
            UCS_INPROGRESS => Ok(Posted::Pending),
            status => Err(self.endpoint.library.failure(status, tried)),
        }
    }

    /// Starts moving a held active message to a posted receive.
    #[inline(always)]
    fn fetch_message(&self, data: *mut c_void, wanted: Wanted) -> Result<Posted> {
        let Endpoint { library, worker, .. } = self.endpoint;
        let to = wanted.to as *mut c_void;
        // SAFETY: UCX has held this message for us, and `buffers` keeps the row.
        let request =
            unsafe { library.api.ucp_am_recv_data_nbx(worker, data, to, self.size, wanted.params) };
        self.posted(request, "ucp_am_recv_data_nbx")
    }

    fn match_messages(&self) -> Result<()> {
        let inbox = &self.endpoint.inbox;
        while !inbox.wanted.borrow().is_empty() {
            let Some(data) = inbox.held.borrow_mut().pop_front() else { break };
            let Some(wanted) = inbox.wanted.borrow_mut().pop_front() else { break };
            if self.fetch_message(data, wanted)? == Posted::Done {
                inbox.settle(Meaning::Completes(wanted.token));
            }
        }
        Ok(())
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
        let (call, buffer, at) = self.call_for(work);
        let announces = matches!(call, Call::SignalledPut);
        let meaning = if announces { Meaning::Announces(token) } else { Meaning::Completes(token) };
        let mut prepared = prepare(&self.endpoint, meaning);
        let params = &mut prepared.params;
        match call {
            Call::TagReceive => params.cb.recv = Some(inbox::received_tagged),
            Call::AmReceive => params.cb.recv_am = Some(inbox::received),
            Call::StreamReceive => {
                params.cb.recv_stream = Some(inbox::received);
                params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
                params.flags = UCP_STREAM_RECV_FLAG_WAITALL;
            }
            Call::Flush => {}
            // As in ucx_perftest: UCX then picks protocols for throughput, not latency.
            _ if self.case.mode == Mode::Bandwidth => {
                params.op_attr_mask |= UCP_OP_ATTR_FLAG_MULTI_SEND
            }
            _ => {}
        }
        if let Work::Atomic { operand, compare, .. } = work {
            const CONTIGUOUS_SHIFT: u64 = 3;
            params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
            params.datatype = self.case.size << CONTIGUOUS_SHIFT;
            if self.case.op != Op::Add {
                params.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
                params.reply_buffer = (buffer + at) as *mut c_void;
            }
            // For compare-swap, UCX takes the value to swap in from the reply buffer.
            prepared.value = if self.case.op == Op::CompareSwap { compare } else { operand };
        }
        Ok(Slot { call, local: buffer + at, remote: self.remote + at as u64, token, prepared })
    }

    #[inline(always)]
    fn post(&mut self, slot: &mut Slot, _more: bool) -> Result<Posted> {
        let Endpoint { library, worker, ep, key, .. } = self.endpoint;
        let (api, size, remote) = (&library.api, self.size, slot.remote);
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
                Call::TagReceive => start!(ucp_tag_recv_nbx(worker, local, size, TAG, !0, params)),
                Call::StreamSend => start!(ucp_stream_send_nbx(ep, local, size, params)),
                Call::AmSend => {
                    start!(ucp_am_send_nbx(ep, inbox::MESSAGE_ID, null(), 0, local, size, params))
                }
                Call::Flush => start!(ucp_ep_flush_nbx(ep, params)),
                Call::Atomic(op) => {
                    let value = (&raw const slot.prepared.value).cast();
                    start!(ucp_atomic_op_nbx(ep, op, value, 1, remote, key, params))
                }
                Call::StreamReceive => {
                    let mut length = size;
                    let posted = start!(ucp_stream_recv_nbx(ep, local, size, &mut length, params))?;
                    if posted == Posted::Done {
                        self.endpoint.inbox.note_length(length);
                    }
                    Ok(posted)
                }
                Call::AmReceive => {
                    let inbox = &self.endpoint.inbox;
                    let wanted = Wanted { to: slot.local, token: slot.token, params };
                    let is_next = inbox.wanted.borrow().is_empty();
                    if let Some(data) =
                        is_next.then(|| inbox.held.borrow_mut().pop_front()).flatten()
                    {
                        return self.fetch_message(data, wanted);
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
        self.endpoint.progress();
        if self.case.op == Op::Am {
            self.match_messages()?;
        }
        self.endpoint
            .library
            .check(self.endpoint.inbox.failure.get(), "a request completed with an error")?;
        for _ in 0..self.endpoint.inbox.announcements_owed.take() {
            self.signal(Signal::Arrived)?;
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
        self.buffers.enter()
    }

    fn close(&mut self, peer: &mut Peer) -> Result<()> {
        self.endpoint.close(peer)
    }
}
