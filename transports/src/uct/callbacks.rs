//! The functions that UCT calls back, and the state that they share with the link.

use std::cell::{Cell, RefCell};
use std::ffi::{c_uint, c_void};

use bench_core::measure::buffer::Buffer;
use bench_core::measure::layout::{RowOrder, StridedRange};
use bench_core::measure::link::{Notification, RequestId};
use bench_core::measure::link_config::LinkConfig;
use bench_core::model::memory::SrcDst;
use bench_core::{Error, Result};

use super::domain::Library;
use super::sys::*;

pub const MESSAGE_ID: u8 = 1;
pub const NOTIFICATION_ID: u8 = 2;
pub const HANDLERS: [(u8, uct_am_callback_t); 2] =
    [(MESSAGE_ID, Some(on_message)), (NOTIFICATION_ID, Some(on_notification))];

pub struct CallbackState {
    pub completed: RefCell<Vec<RequestId>>,
    /// Whether a poll has more to do than to progress the worker.
    pub needs_slow_poll: Cell<bool>,
    pub notifications: [Cell<u64>; Notification::COUNT],
    /// The active messages that have arrived since the link was created.
    pub messages: Cell<u64>,
    /// The rows of the current batch, and the number of messages that had arrived before it.
    batch: Cell<(RowOrder, u64)>,
    /// A message is copied to its row while fewer than this many have arrived.
    copies_until: Cell<u64>,
    status: Cell<ucs_status_t>,
    failure: Cell<Option<Error>>,
    rows: StridedRange,
    size: usize,
    buffers: SrcDst<Option<Buffer>>,
}

impl CallbackState {
    pub fn new(config: &LinkConfig) -> Self {
        Self {
            completed: RefCell::default(),
            needs_slow_poll: Cell::new(true),
            notifications: Default::default(),
            messages: Cell::new(0),
            batch: Cell::new((config.layout.rotation, 0)),
            copies_until: Cell::new(0),
            status: Cell::new(UCS_OK),
            failure: Cell::new(None),
            rows: config.layout.rows,
            size: config.size(),
            buffers: config.buffers.clone(),
        }
    }

    /// Even when messages stay in place, the first to use each row is copied, so that it is verified.
    pub fn begin_batch(&self, order: RowOrder, copies_all: bool) {
        let before = self.messages.get();
        self.batch.set((order, before));
        self.copies_until.set(if copies_all { u64::MAX } else { before + order.period as u64 });
    }

    /// Fails if a callback has met an error.
    #[inline(always)]
    pub fn check(&self, library: &Library) -> Result<()> {
        if self.status.get() == UCS_OK { Ok(()) } else { Err(self.error(library)) }
    }

    #[cold]
    fn error(&self, library: &Library) -> Error {
        let of_uct =
            || library.ucx.failure(self.status.get(), "an operation completed with an error");
        self.failure.take().unwrap_or_else(of_uct)
    }

    fn note(&self, result: Result<()>) {
        if let Err(error) = result {
            self.failure.set(Some(error));
            self.fail(UCS_ERR_IO_ERROR);
        }
    }

    fn fail(&self, status: ucs_status_t) {
        self.status.set(status);
        self.needs_slow_poll.set(true);
    }

    /// Checks a message's length, and copies it to its row. It is not inlined, so that the handler
    /// saves no registers for a message that stays in place.
    #[inline(never)]
    fn take_message(&self, number: u64, bytes: &[u8]) {
        let (order, before) = self.batch.get();
        if bytes.len() == self.size {
            self.store(self.rows.at(order.row_of(number - before)), bytes);
        } else {
            let message = format!("a message of {} bytes arrived with {}", self.size, bytes.len());
            self.note(Err(Error::failed(message)));
        }
    }

    fn store(&self, at: usize, bytes: &[u8]) {
        let destination = self.buffers.destination.as_ref();
        self.note(destination.map_or(Ok(()), |buffer| buffer.write(at, bytes)));
    }
}

/// What UCT points to while an operation is in flight.
#[repr(C)]
pub struct Operation {
    /// It comes first, so that its address is that of the operation.
    pub completion: uct_completion_t,
    pub request_id: RequestId,
    /// The address of the local data.
    pub local: usize,
    /// If the local buffer is on a GPU, its address.
    pub device_base: Option<usize>,
    pub state: *const CallbackState,
}

impl Operation {
    /// Makes the completion ready for another post, and returns its address.
    #[inline(always)]
    pub fn new_completion(&mut self) -> *mut uct_completion_t {
        self.completion.count = 1;
        (&raw mut *self).cast()
    }
}

/// The callback of an operation that is only one step of its request.
pub unsafe extern "C" fn record_status(completion: *mut uct_completion_t) {
    // SAFETY: every completion is that of an operation, which outlives the interface.
    let (operation, state) = unsafe { operation(completion.cast()) };
    if operation.completion.status != UCS_OK {
        state.fail(operation.completion.status);
    }
}

pub unsafe extern "C" fn on_completion(completion: *mut uct_completion_t) {
    // SAFETY: as in `record_status`.
    let (operation, state) = unsafe {
        record_status(completion);
        operation(completion.cast())
    };
    state.completed.borrow_mut().push(operation.request_id);
    state.needs_slow_poll.set(true);
}

/// # Safety
/// `argument` must point to a live [`Operation`].
unsafe fn operation<'o>(argument: *mut c_void) -> (&'o Operation, &'o CallbackState) {
    // SAFETY: the caller's promise. The state outlives the interface, and so every callback.
    unsafe { (&*argument.cast(), &*(*argument.cast::<Operation>()).state) }
}

pub unsafe extern "C" fn pack(to: *mut c_void, argument: *mut c_void) -> usize {
    // SAFETY: the link has checked that UCT's buffer holds a message, and `local` is a whole row.
    unsafe {
        let (Operation { local, device_base, .. }, state) = operation(argument);
        match (device_base, &state.buffers.source) {
            (Some(base), Some(source)) => {
                let bytes = std::slice::from_raw_parts_mut(to.cast(), state.size);
                state.note(source.read(local - base, bytes));
            }
            _ => to.cast::<u8>().copy_from_nonoverlapping(*local as *const u8, state.size),
        }
        state.size
    }
}

pub unsafe extern "C" fn unpack(argument: *mut c_void, data: *const c_void, len: usize) {
    // SAFETY: UCT passes the `len` bytes that the get asked for, and `local` is a row of that length.
    unsafe {
        let (Operation { local, device_base, .. }, state) = operation(argument);
        match device_base {
            Some(base) => state.store(local - base, std::slice::from_raw_parts(data.cast(), len)),
            None => (*local as *mut u8).copy_from_nonoverlapping(data.cast(), len),
        }
    }
}

unsafe extern "C" fn on_message(
    argument: *mut c_void,
    data: *mut c_void,
    len: usize,
    _: c_uint,
) -> ucs_status_t {
    // SAFETY: the argument is the interface's state, and UCT passes `len` bytes of host memory.
    let (state, bytes) = unsafe {
        (&*argument.cast::<CallbackState>(), std::slice::from_raw_parts(data.cast(), len))
    };
    let number = state.messages.replace(state.messages.get() + 1);
    if len != state.size || number < state.copies_until.get() {
        state.take_message(number, bytes);
    }
    UCS_OK
}

unsafe extern "C" fn on_notification(
    argument: *mut c_void,
    data: *mut c_void,
    _: usize,
    _: c_uint,
) -> ucs_status_t {
    // SAFETY: the argument is the interface's state, and a short message starts with its header.
    let (state, kind) =
        unsafe { (&*argument.cast::<CallbackState>(), data.cast::<u64>().read_unaligned()) };
    if let Some(count) = state.notifications.get(kind as usize) {
        count.set(count.get() + 1);
    }
    UCS_OK
}

pub unsafe extern "C" fn on_error(
    argument: *mut c_void,
    _: uct_ep_h,
    status: ucs_status_t,
) -> ucs_status_t {
    // SAFETY: the argument is the interface's state.
    unsafe { &*argument.cast::<CallbackState>() }.fail(status);
    UCS_OK
}
