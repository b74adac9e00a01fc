//! What an RPC carries, and how Mercury's callbacks reach the link.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;

use super::class::Library;
use super::sys::*;
use crate::memory::copy;

/// The RPC ids. Every RPC carries a number: for this one the notification, and for the others the
/// offset of the row, or with `blocks`, the number of the list.
pub const NOTIFICATION: u64 = 1;
/// This RPC also carries the row's data.
pub const PAYLOAD: u64 = 2;
/// This RPC also carries a bulk handle, through which the server transfers the row.
pub const BULK: u64 = 3;
/// The server transfers the row through the bulk handle that it already has.
pub const KNOWN_BULK: u64 = 4;

/// Mercury calls one proc function to encode, decode and free arguments. The function that tells which
/// of these is wanted is inline in Mercury's header, so the link passes the direction itself.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Encode,
    Decode,
    Free,
}

#[derive(Clone, Copy)]
pub struct Arguments {
    pub library: &'static Library,
    pub direction: Direction,
    pub rpc: u64,
    pub number: u64,
    pub bulk: Handle,
    /// For a [`PAYLOAD`] RPC: the address and length of this side's buffer, and the length of a row.
    pub buffer: usize,
    pub extent: usize,
    pub size: usize,
}

impl Arguments {
    /// # Safety
    /// `address` must point to `len` bytes of valid host memory.
    unsafe fn bytes(&self, codec: Handle, address: usize, len: usize) -> Status {
        let api = &self.library.api;
        // SAFETY: the caller guarantees `address`, and Mercury provides `len` bytes of the message.
        unsafe {
            let place = (api.hg_proc_save_ptr)(codec, len as u64);
            match self.direction {
                _ if place.is_null() => return HG_NOMEM,
                Direction::Encode => copy(address, place as usize, len),
                _ => copy(place as usize, address, len),
            }
            (api.hg_proc_restore_ptr)(codec, place, len as u64)
        }
    }
}

pub unsafe extern "C" fn code(codec: Handle, arguments: *mut c_void) -> Status {
    // SAFETY: Mercury passes the pointer that the link gave it, and a payload's offset is checked
    // against the length of the buffer.
    unsafe {
        let arguments = &mut *arguments.cast::<Arguments>();
        let mut status = HG_SUCCESS;
        if arguments.direction != Direction::Free {
            let mut number = arguments.number;
            status = arguments.bytes(codec, &raw mut number as usize, 8);
            arguments.number = number;
        }
        let at = arguments.number as usize;
        match arguments.rpc {
            _ if status != HG_SUCCESS => status,
            BULK => {
                (arguments.library.api.hg_proc_hg_bulk_t)(codec, (&raw mut arguments.bulk).cast())
            }
            PAYLOAD if arguments.direction == Direction::Free => HG_SUCCESS,
            PAYLOAD if at.saturating_add(arguments.size) > arguments.extent => HG_NOMEM,
            PAYLOAD => arguments.bytes(codec, arguments.buffer + at, arguments.size),
            _ => HG_SUCCESS,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Event {
    /// An RPC has arrived.
    Request(Handle),
    /// The operation that was started with this callback argument has completed with this status.
    Ended(usize, Status),
    ResponseFailed(Status),
}

/// The most callbacks that one poll may run.
pub const MAX_EVENTS: usize = 64;

thread_local! {
    /// Callbacks run inside a poll, on the polling thread, and only record their events here.
    pub static EVENTS: RefCell<(usize, [Event; MAX_EVENTS])> =
        const { RefCell::new((0, [Event::Ended(0, 0); MAX_EVENTS])) };
}

fn record(event: Event) -> Status {
    EVENTS.with_borrow_mut(|(count, events)| match events.get_mut(*count) {
        Some(place) => {
            (*place, *count) = (event, *count + 1);
            HG_SUCCESS
        }
        None => HG_NOMEM,
    })
}

pub unsafe extern "C" fn requested(handle: Handle) -> Status {
    record(Event::Request(handle))
}

pub unsafe extern "C" fn ended(info: *const hg_cb_info) -> Status {
    // SAFETY: Mercury keeps `info` valid for the duration of the callback.
    record(unsafe { Event::Ended((*info).arg as usize, (*info).ret) })
}

/// The callback's argument is the count of the responses in flight.
pub unsafe extern "C" fn responded(info: *const hg_cb_info) -> Status {
    // SAFETY: as in `ended`. The count belongs to the link that is polling on this thread.
    let (responses, status) = unsafe { (&*(*info).arg.cast::<Cell<usize>>(), (*info).ret) };
    responses.set(responses.get() - 1);
    if status == HG_SUCCESS { status } else { record(Event::ResponseFailed(status)) }
}
