//! What an RPC carries, and how it is encoded.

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
    /// Encodes or decodes the number, and the row's data if the RPC carries it.
    ///
    /// # Safety
    /// `buffer` must point to `extent` bytes of valid host memory.
    unsafe fn code_number_and_data(&mut self, codec: Handle) -> Status {
        let api = &self.library.api;
        let size = if self.rpc == PAYLOAD { self.size } else { 0 };
        let len = (size_of::<u64>() + size) as u64;
        // SAFETY: Mercury provides `len` bytes of the message, and the row's offset is checked against
        // the length of the buffer.
        unsafe {
            let place = (api.hg_proc_save_ptr)(codec, len);
            if place.is_null() {
                return HG_NOMEM;
            }
            let (number, data) = (place.cast::<u64>(), place as usize + size_of::<u64>());
            match self.direction {
                Direction::Encode => number.write_unaligned(self.number),
                _ => self.number = number.read_unaligned(),
            }
            let at = self.number as usize;
            match self.direction {
                _ if self.rpc != PAYLOAD => {}
                _ if at.saturating_add(size) > self.extent => return HG_NOMEM,
                Direction::Encode => copy(self.buffer + at, data, size),
                _ => copy(data, self.buffer + at, size),
            }
            (api.hg_proc_restore_ptr)(codec, place, len)
        }
    }
}

pub unsafe extern "C" fn code(codec: Handle, arguments: *mut c_void) -> Status {
    // SAFETY: Mercury passes the pointer that the link gave it, and the link keeps the buffer.
    unsafe {
        let arguments = &mut *arguments.cast::<Arguments>();
        let status = match arguments.direction {
            Direction::Free => HG_SUCCESS,
            _ => arguments.code_number_and_data(codec),
        };
        if status != HG_SUCCESS || arguments.rpc != BULK {
            return status;
        }
        (arguments.library.api.hg_proc_hg_bulk_t)(codec, (&raw mut arguments.bulk).cast())
    }
}
