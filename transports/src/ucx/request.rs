//! UCP requests that are built before the clock starts, so that posting one costs only the UCP call.

use std::ffi::c_void;
use std::rc::Rc;
use std::sync::Arc;

use bench_core::measure::layout::StridedRange;
use bench_core::measure::link::{RequestId, WorkRequest};
use bench_core::model::case::{Case, Mode, Op};

use super::callbacks::{self, CallbackState, OnCompletion, UserData};
use super::context::Registration;
use super::iov::IovLayout;
use super::options::{MEMORY_HANDLE, RECEIVE, ReceiveMethod, SGL, SYNC};
use super::sgl::{self, RemoteParams, Sgl};
use super::sys::*;

#[derive(Clone, Copy)]
pub enum Call {
    Put,
    SglPut,
    /// A single put of the data followed by the flag, on a path that delivers bytes in order.
    OrderedPut,
    /// A put, a fence, and a put of the flag. If UCX performs the put as this thread's own stores to
    /// shared memory, one more store sets the flag instead.
    FlaggedPut,
    /// A put and a flush, whose completion sends a notification. GPU memory needs this, because a
    /// fence does not order its transports, and the CPU cannot poll a flag there.
    NotifiedPut,
    FlagArrival,
    NotifiedArrival,
    Get,
    Atomic(ucp_atomic_op_t),
    TagSend,
    SyncSend,
    TagReceive,
    /// A receive that is posted only after its message has arrived, so that UCX takes the path for
    /// unexpected messages.
    ProbedReceive,
    StreamSend,
    StreamReceive,
    StreamInPlace,
    AmSend,
    AmReceive,
    Register,
    Flush,
}

impl Call {
    fn of(work: WorkRequest, case: &Case, in_order: bool) -> Self {
        let on_device = case.memory.on_device();
        let receives = |method| RECEIVE.get(case) == method;
        match (work, case.op) {
            (WorkRequest::Put { .. }, _) if case.has_blocks() && SGL.get(case) => Self::SglPut,
            (WorkRequest::Put { announce: false, .. }, _) => Self::Put,
            (WorkRequest::Put { .. }, _) if on_device => Self::NotifiedPut,
            (WorkRequest::Put { .. }, _) if in_order => Self::OrderedPut,
            (WorkRequest::Put { .. }, _) => Self::FlaggedPut,
            (WorkRequest::Arrival { .. }, _) if on_device => Self::NotifiedArrival,
            (WorkRequest::Arrival { .. }, _) => Self::FlagArrival,
            (WorkRequest::Get { .. }, _) => Self::Get,
            (WorkRequest::Send { .. }, Op::Am) => Self::AmSend,
            (WorkRequest::Send { .. }, Op::Stream) => Self::StreamSend,
            (WorkRequest::Send { .. }, _) if SYNC.get(case) => Self::SyncSend,
            (WorkRequest::Send { .. }, _) => Self::TagSend,
            (WorkRequest::Receive { .. }, Op::Am) => Self::AmReceive,
            (WorkRequest::Receive { .. }, Op::Stream) if receives(ReceiveMethod::InPlace) => {
                Self::StreamInPlace
            }
            (WorkRequest::Receive { .. }, Op::Stream) => Self::StreamReceive,
            (WorkRequest::Receive { .. }, _) if receives(ReceiveMethod::Probe) => {
                Self::ProbedReceive
            }
            (WorkRequest::Receive { .. }, _) => Self::TagReceive,
            (WorkRequest::Atomic { .. }, Op::Swap) => Self::Atomic(UCP_ATOMIC_OP_SWAP),
            (WorkRequest::Atomic { .. }, Op::CompareSwap) => Self::Atomic(UCP_ATOMIC_OP_CSWAP),
            (WorkRequest::Atomic { .. }, _) => Self::Atomic(UCP_ATOMIC_OP_ADD),
            (WorkRequest::Register { .. }, _) => Self::Register,
            (WorkRequest::Flush, _) => Self::Flush,
        }
    }
}

/// One of a side's two buffers.
#[derive(Default)]
pub struct End {
    pub address: usize,
    pub registration: Option<Arc<Registration>>,
    pub iov_layout: Option<IovLayout>,
}

/// A request's parameters. They are boxed, because UCX keeps pointers into them.
#[repr(C)]
pub struct Prepared {
    pub params: ucp_request_param_t,
    /// It must directly follow `params`.
    remote: RemoteParams,
    user_data: UserData,
    /// The input value of an atomic.
    pub value: u64,
    pub iov: Vec<ucp_dt_iov_t>,
    pub sgl: Option<Box<Sgl>>,
}

impl Prepared {
    pub fn new(callback_state: &Rc<CallbackState>, on_completion: OnCompletion) -> Box<Self> {
        let params = ucp_request_param_t {
            op_attr_mask: UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
            cb: ucp_request_param_t__bindgen_ty_1 { send: Some(callbacks::sent) },
            ..Default::default()
        };
        let user_data = UserData { callback_state: Rc::as_ptr(callback_state), on_completion };
        let (remote, iov) = (RemoteParams::UNUSED, Vec::new());
        let mut prepared = Box::new(Self { params, remote, user_data, value: 0, iov, sgl: None });
        prepared.params.user_data = (&raw mut prepared.user_data).cast();
        prepared
    }

    /// Leaves it to the caller to wait for the request and to free it.
    pub fn remove_callback(&mut self) {
        self.params.op_attr_mask &= !(UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA);
    }

    pub fn set_flags(&mut self, flags: u32) {
        self.params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        self.params.flags = flags;
    }

    fn set_datatype(&mut self, datatype: ucp_datatype_t) {
        self.params.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        self.params.datatype = datatype;
    }

    /// Adds the buffer's memory handle to the parameters, if `memory-handle` is on.
    pub fn offer_handle(&mut self, case: &Case, end: &End) {
        if let Some(registration) = &end.registration
            && MEMORY_HANDLE.get(case)
        {
            self.params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
            self.params.memh = registration.handle();
        }
    }
}

pub struct PreparedRequest {
    pub call: Call,
    /// The address and length of the data, or the address of an iov and its number of segments.
    pub local: usize,
    pub count: usize,
    pub at: usize,
    pub row: usize,
    pub request_id: RequestId,
    pub prepared: Box<Prepared>,
}

// SAFETY: the pointers refer to the request's own box and to its link's objects, which move to
// another thread together with it.
unsafe impl Send for PreparedRequest {}

impl PreparedRequest {
    pub fn new(
        work: WorkRequest,
        request_id: RequestId,
        case: &Case,
        end: &End,
        callback_state: &Rc<CallbackState>,
        in_order: bool,
    ) -> Self {
        let (call, at) = (Call::of(work, case, in_order), work.offset());
        let announces = matches!(call, Call::NotifiedPut);
        let on_completion = if announces {
            OnCompletion::Announces(request_id)
        } else {
            OnCompletion::Completes(request_id)
        };
        let mut prepared = Prepared::new(callback_state, on_completion);
        match call {
            Call::TagReceive | Call::ProbedReceive => {
                prepared.params.cb.recv = Some(callbacks::received_tagged);
            }
            Call::AmReceive => prepared.params.cb.recv_am = Some(callbacks::received),
            Call::StreamReceive => {
                prepared.params.cb.recv_stream = Some(callbacks::received);
                prepared.set_flags(UCP_STREAM_RECV_FLAG_WAITALL);
            }
            Call::Flush => {}
            // ucx_perftest sets this flag too. It makes UCX select protocols for throughput.
            _ if case.mode == Mode::Bandwidth => {
                prepared.params.op_attr_mask |= UCP_OP_ATTR_FLAG_MULTI_SEND;
            }
            _ => {}
        }
        // For an announced put, these parameters belong to the flag or flush after the data.
        if !matches!(call, Call::FlaggedPut | Call::NotifiedPut | Call::SglPut | Call::Flush) {
            prepared.offer_handle(case, end);
        }

        let (mut local, mut count) = (end.address + at, case.size as usize);
        if let Some(iov_layout) = &end.iov_layout {
            prepared.iov = iov_layout.iov(end.address, at);
        } else if case.has_blocks() && case.op.is_message() {
            let block = ucp_dt_iov_t { buffer: local as *mut c_void, length: count };
            prepared.iov = vec![block; case.blocks as usize];
        }
        if !prepared.iov.is_empty() {
            prepared.set_datatype(UCP_DATATYPE_IOV.into());
            (local, count) = (prepared.iov.as_ptr() as usize, prepared.iov.len());
        }
        if let WorkRequest::Atomic { operand, compare, .. } = work {
            prepared.set_datatype(case.size << UCP_DATATYPE_SHIFT);
            if case.op != Op::Add {
                prepared.params.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
                prepared.params.reply_buffer = local as *mut c_void;
            }
            // For compare-swap, UCX takes the value to swap in from the reply buffer.
            prepared.value = if case.op == Op::CompareSwap { compare } else { operand };
        }
        // A flush has no offset, and so no row.
        let rows = StridedRange::of(case, 1);
        let row = rows.index_of(at.max(rows.start));
        Self { call, local, count, at, row, request_id, prepared }
    }

    pub fn set_sgl(&mut self, list: Box<Sgl>, blocks: usize) {
        (self.local, self.count, self.prepared.remote) = (list.local(), blocks, list.remote());
        self.prepared.set_datatype(sgl::DATATYPE);
        self.prepared.params.op_attr_mask |= sgl::REMOTE_FIELDS;
        self.prepared.sgl = Some(list);
    }
}
