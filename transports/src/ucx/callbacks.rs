//! UCX's callbacks, and the state in which they record completions, messages and errors. They run
//! inside UCP calls, on the link's own thread.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::c_void;

use bench_core::measure::link::{Notification, RequestId};
use bench_core::measure::link_config::LinkConfig;
use bench_core::model::case::Op;

use super::context::Library;
use super::options::{AM_HEADER, RECEIVE, ReceiveMethod, WAIT, Wait, iov_ends};
use super::sys::*;
use crate::memory::copy;

pub const NOTIFICATION_ID: u32 = 0;
pub const MESSAGE_ID: u32 = 1;

/// The limit on active messages that wait for a receive. It is high because one call of
/// `ucp_worker_progress` can deliver far more small messages than fit in a window.
const MAX_HELD: usize = 1 << 16;

/// What to do when a request completes.
#[derive(Clone, Copy)]
pub enum OnCompletion {
    Completes(RequestId),
    /// A put has arrived, and the other side must be notified.
    Announces(RequestId),
    /// Only the request's status is checked.
    Nothing,
}

/// A request's user data.
pub struct UserData {
    pub callback_state: *const CallbackState,
    pub on_completion: OnCompletion,
}

/// A posted receive for an active message.
#[derive(Clone, Copy)]
pub struct PostedRecv {
    pub to: usize,
    pub at: usize,
    pub count: usize,
    pub request_id: RequestId,
    pub params: *const ucp_request_param_t,
}

pub struct CallbackState {
    library: &'static Library,
    size: usize,
    /// Whether the CPU can copy a message to its destination in one piece.
    copies: bool,
    in_place: bool,
    /// The header that is sent with each message of op `am`.
    pub header: Vec<u8>,
    /// The number of messages that must still be copied to the destination. Even with
    /// `receive=in-place`, a batch's first message for each buffer is copied, so that it can be
    /// verified.
    pub to_verify: Cell<u64>,
    /// The number of active messages that were left in place and that no receive has matched yet.
    pub seen_in_place: Cell<u64>,
    completed: Box<[Cell<RequestId>]>,
    completions: Cell<usize>,
    /// Whether a poll may have more to do than report completions.
    pub needs_slow_poll: Cell<bool>,
    /// The first error status, or `UCS_OK`.
    pub failure: Cell<ucs_status_t>,
    pub notifications: [Cell<u64>; Notification::COUNT],
    pub announcements_owed: Cell<u64>,
    pub posted_recvs: RefCell<VecDeque<PostedRecv>>,
    /// Active messages that UCX holds until a receive takes them, each with whether it is eager.
    pub held: RefCell<VecDeque<(*mut c_void, bool)>>,
}

impl CallbackState {
    pub fn new(library: &'static Library, config: &LinkConfig) -> Self {
        let case = config.case;
        let holds = if case.op == Op::Am { MAX_HELD } else { 0 };
        Self {
            library,
            size: case.bytes() as usize,
            copies: !case.memory.destination.on_device() && !iov_ends(case).destination,
            in_place: RECEIVE.get(case) == ReceiveMethod::InPlace,
            header: (0..AM_HEADER.get(case)).map(|at| (at % 251) as u8 + 1).collect(),
            to_verify: Cell::new(0),
            seen_in_place: Cell::new(0),
            completed: vec![Cell::new(0); 2 * config.depth() + 1].into(),
            completions: Cell::new(0),
            needs_slow_poll: Cell::new(case.op == Op::Am || WAIT.get(case) == Wait::Event),
            failure: Cell::new(UCS_OK),
            notifications: Default::default(),
            announcements_owed: Cell::new(0),
            posted_recvs: VecDeque::with_capacity(config.depth()).into(),
            held: VecDeque::with_capacity(holds).into(),
        }
    }

    #[inline(always)]
    fn note(&self, status: ucs_status_t) {
        if status != UCS_OK && self.failure.get() == UCS_OK {
            self.failure.set(status);
            self.needs_slow_poll.set(true);
        }
    }

    #[inline(always)]
    pub fn note_length(&self, length: usize) {
        self.note(if length == self.size { UCS_OK } else { UCS_ERR_MESSAGE_TRUNCATED });
    }

    /// Counts a received message, and returns whether it must be verified.
    #[inline(always)]
    pub fn count_message(&self) -> bool {
        self.to_verify.replace(self.to_verify.get().saturating_sub(1)) > 0
    }

    #[inline(always)]
    pub fn settle(&self, on_completion: OnCompletion) {
        if let OnCompletion::Announces(_) = on_completion {
            self.announcements_owed.set(self.announcements_owed.get() + 1);
            self.needs_slow_poll.set(true);
        }
        if let OnCompletion::Completes(request_id) | OnCompletion::Announces(request_id) =
            on_completion
        {
            self.completed[self.completions.replace(self.completions.get() + 1)].set(request_id);
        }
    }

    pub fn has_completions(&self) -> bool {
        self.completions.get() > 0
    }

    /// Passes each completed request to `completed`, which must not call UCX.
    #[inline(always)]
    pub fn report(&self, mut completed: impl FnMut(RequestId)) {
        if self.has_completions() {
            for request_id in &self.completed[..self.completions.take()] {
                completed(request_id.get());
            }
        }
    }
}

/// # Safety
/// `user_data` points to a live [`UserData`] whose [`CallbackState`] is live, and `request` has
/// completed.
#[inline(always)]
unsafe fn finish(
    request: *mut c_void,
    status: ucs_status_t,
    user_data: *mut c_void,
    length: Option<usize>,
) {
    // SAFETY: the caller guarantees this function's safety conditions.
    unsafe {
        let user_data = &*user_data.cast::<UserData>();
        let callback_state = &*user_data.callback_state;
        callback_state.note(status);
        length.into_iter().for_each(|length| callback_state.note_length(length));
        callback_state.settle(user_data.on_completion);
        callback_state.library.api.ucp_request_free(request);
    }
}

pub unsafe extern "C" fn sent(request: *mut c_void, status: ucs_status_t, user_data: *mut c_void) {
    // SAFETY: UCX passes the user data that the request was posted with, which outlives the worker.
    unsafe { finish(request, status, user_data, None) }
}

pub unsafe extern "C" fn received_tagged(
    request: *mut c_void,
    status: ucs_status_t,
    info: *const ucp_tag_recv_info_t,
    user_data: *mut c_void,
) {
    // SAFETY: as for `sent`; `info` is valid when the status is good.
    unsafe { finish(request, status, user_data, (status == UCS_OK).then(|| (*info).length)) }
}

pub unsafe extern "C" fn received(
    request: *mut c_void,
    status: ucs_status_t,
    length: usize,
    user_data: *mut c_void,
) {
    // SAFETY: as for `sent`.
    unsafe { finish(request, status, user_data, Some(length)) }
}

pub unsafe extern "C" fn peer_failed(
    callback_state: *mut c_void,
    _: ucp_ep_h,
    status: ucs_status_t,
) {
    // SAFETY: the handler was set with the callback state, which outlives the worker.
    unsafe { &*callback_state.cast::<CallbackState>() }.note(status);
}

pub unsafe extern "C" fn on_notification(
    callback_state: *mut c_void,
    header: *const c_void,
    header_length: usize,
    _data: *mut c_void,
    _length: usize,
    _params: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: the handler was set with the callback state, which outlives the worker.
    let callback_state = unsafe { &*callback_state.cast::<CallbackState>() };
    // SAFETY: the header has that length.
    let number = (header_length == 1).then(|| usize::from(unsafe { *header.cast::<u8>() }));
    match number.and_then(|number| callback_state.notifications.get(number)) {
        Some(count) => count.set(count.get() + 1),
        None => callback_state.note(UCS_ERR_INVALID_PARAM),
    }
    UCS_OK
}

pub unsafe extern "C" fn on_message(
    callback_state: *mut c_void,
    header: *const c_void,
    header_length: usize,
    data: *mut c_void,
    length: usize,
    params: *const ucp_am_recv_param_t,
) -> ucs_status_t {
    // SAFETY: the handler was set with the callback state, which outlives the worker. UCX keeps the
    // other arguments valid during the call.
    let (callback_state, attributes) =
        unsafe { (&*callback_state.cast::<CallbackState>(), (*params).recv_attr) };
    let mut held = callback_state.held.borrow_mut();
    let is_verified = callback_state.count_message();
    // SAFETY: the header has that length.
    let header = || unsafe { std::slice::from_raw_parts(header.cast::<u8>(), header_length) };
    let fault = if length != callback_state.size || header_length != callback_state.header.len() {
        UCS_ERR_MESSAGE_TRUNCATED
    } else if is_verified && header_length > 0 && header() != callback_state.header {
        UCS_ERR_IO_ERROR
    } else if held.len() == MAX_HELD {
        UCS_ERR_EXCEEDS_LIMIT
    } else {
        UCS_OK
    };
    if fault != UCS_OK {
        callback_state.note(fault);
        return UCS_OK;
    }
    let is_eager = attributes & u64::from(UCP_AM_RECV_ATTR_FLAG_RNDV) == 0;
    if is_eager && callback_state.in_place && !is_verified {
        callback_state.seen_in_place.set(callback_state.seen_in_place.get() + 1);
        return UCS_OK;
    }
    if is_eager
        && callback_state.copies
        && held.is_empty()
        && let Some(recv) = callback_state.posted_recvs.borrow_mut().pop_front()
    {
        // SAFETY: an eager message's data is `length` bytes of host memory, and so is the row.
        unsafe { copy(data as usize, recv.to, length) };
        callback_state.settle(OnCompletion::Completes(recv.request_id));
        return UCS_OK;
    }
    held.push_back((data, is_eager));
    UCS_INPROGRESS
}
