//! A prebuilt operation, with everything that its libfabric call needs.

use std::ffi::c_void;

use bench_core::measure::link::RequestId;

use crate::fabric::endpoint::Access;
use crate::fabric::sys::*;

/// The most ranges in one operation. Few providers allow more.
pub const MAX_IOV: usize = 4;

#[derive(Clone, Copy)]
pub enum OnCompletion {
    Completes(RequestId),
    /// A put has been delivered, and a notification must now tell the other side.
    Delivered(RequestId),
    Received(RequestId),
    NotificationSent(usize),
    NotificationReceived(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Write,
    /// A write with remote CQ data, through the call that takes no flags.
    WriteData,
    Read,
    Send,
    /// A send whose data the provider copies at once. It generates no completion.
    Inject,
    Receive,
    Atomic,
}

/// An operation's context and everything that its `fi_msg` points to. It stays at a fixed address.
#[repr(C)]
pub struct Operation {
    /// Scratch space for the provider, which expects it at the start of the context.
    pub context: fi_context2,
    pub on_completion: OnCompletion,
    pub call: Call,
    pub flags: u64,
    /// `None` for an untagged message.
    pub tag: Option<u64>,
    /// How many entries of the three arrays are used. Only a part of a request of blocks has several.
    pub count: usize,
    pub local: [iovec; MAX_IOV],
    pub descriptors: [*mut c_void; MAX_IOV],
    pub remote: [fi_rma_iov; MAX_IOV],
}

impl Operation {
    pub fn new(
        call: Call,
        on_completion: OnCompletion,
        address: usize,
        len: usize,
        access: Access,
    ) -> Self {
        Self {
            context: Default::default(),
            on_completion,
            call,
            flags: FI_COMPLETION.into(),
            tag: None,
            count: 1,
            local: [iovec { iov_base: address as *mut c_void, iov_len: len }; MAX_IOV],
            descriptors: [access.descriptor; MAX_IOV],
            remote: Default::default(),
        }
    }
}
