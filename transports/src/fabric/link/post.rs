//! The libfabric call that starts each kind of operation.

use std::ffi::c_void;

use bench_core::Result;
use bench_core::measure::link::PostStatus;
use bench_core::model::case::Op;

use super::operation::{Call, Operation};
use super::{COMPARE, FabricLink, OPERAND};
use crate::fabric::library::invoke;
use crate::fabric::sys::*;

impl FabricLink {
    /// # Safety
    /// The operation and the memory that it refers to must not move or be freed until it has completed.
    #[inline(always)]
    pub(super) unsafe fn start(&self, operation: *mut Operation) -> Result<PostStatus> {
        // SAFETY: the caller's promise.
        let (call, (status, tried)) = unsafe { ((*operation).call, self.call(operation)) };
        self.post_status(call, status, tried)
    }

    #[inline(always)]
    pub(super) fn post_status(&self, call: Call, status: isize, tried: &str) -> Result<PostStatus> {
        if status == -(FI_EAGAIN as isize) {
            return Ok(PostStatus::Busy);
        }
        self.endpoint.library.check(status, tried)?;
        Ok(if call == Call::Inject { PostStatus::Done } else { PostStatus::Pending })
    }

    /// Returns the status and the name of the function that was called.
    ///
    /// # Safety
    /// As for `start`.
    #[inline(always)]
    pub(super) unsafe fn call(&self, operation: *mut Operation) -> (isize, &'static str) {
        let (ep, addr, context) =
            (self.endpoint.ep.0, self.endpoint.peer, operation.cast::<c_void>());
        // SAFETY: the caller's promise.
        let Operation { call, flags, tag, count: iov_count, local: [local, ..], .. } =
            *unsafe { &*operation };
        // SAFETY: the caller's promise. The provider reads the message before it returns.
        unsafe {
            let msg_iov = &raw const (*operation).local[0];
            let desc = &raw mut (*operation).descriptors[0];
            let rma_iov = &raw const (*operation).remote[0];
            let rma = || fi_msg_rma {
                msg_iov,
                desc,
                iov_count,
                addr,
                rma_iov,
                rma_iov_count: iov_count,
                context,
                data: 0,
            };
            let plain = || fi_msg { msg_iov, desc, iov_count, addr, context, data: 0 };
            let tagged = |tag| fi_msg_tagged {
                msg_iov,
                desc,
                iov_count,
                addr,
                tag,
                ignore: 0,
                context,
                data: 0,
            };
            match (call, tag) {
                (Call::Write, _) => {
                    (invoke!(ep, rma => writemsg(ep, &rma(), flags)), "fi_writemsg")
                }
                (Call::WriteData, _) => {
                    let (iovec { iov_base, iov_len }, remote) = (local, *rma_iov);
                    let status = invoke!(ep, rma => writedata(ep, iov_base, iov_len, *desc, 0, addr, remote.addr, remote.key, context));
                    (status, "fi_writedata")
                }
                (Call::Read, _) => (invoke!(ep, rma => readmsg(ep, &rma(), flags)), "fi_readmsg"),
                (Call::Send, Some(tag)) => {
                    (invoke!(ep, tagged => sendmsg(ep, &tagged(tag), flags)), "fi_tsendmsg")
                }
                (Call::Receive, Some(tag)) => {
                    (invoke!(ep, tagged => recvmsg(ep, &tagged(tag), flags)), "fi_trecvmsg")
                }
                (Call::Send, None) => {
                    (invoke!(ep, msg => sendmsg(ep, &plain(), flags)), "fi_sendmsg")
                }
                (Call::Receive, None) => {
                    (invoke!(ep, msg => recvmsg(ep, &plain(), flags)), "fi_recvmsg")
                }
                (Call::Inject, Some(tag)) => (
                    invoke!(ep, tagged => inject(ep, local.iov_base, local.iov_len, addr, tag)),
                    "fi_tinject",
                ),
                (Call::Inject, None) => (
                    invoke!(ep, msg => inject(ep, local.iov_base, local.iov_len, addr)),
                    "fi_inject",
                ),
                (Call::Atomic, _) => (self.start_atomic(operation), "fi_atomicmsg"),
            }
        }
    }

    /// # Safety
    /// As for `start`.
    #[inline(always)]
    unsafe fn start_atomic(&self, operation: *mut Operation) -> isize {
        let (ep, (base, own)) = (self.endpoint.ep.0, self.scratch);
        let word = |address: usize| fi_ioc { addr: address as *mut c_void, count: 1 };
        // SAFETY: the caller's promise; the link keeps the scratch buffer.
        unsafe {
            let Operation { flags, local: [local, ..], remote: [remote, ..], .. } = *operation;
            let mut descriptor = (*operation).descriptors[0];
            let (operand, compare, mut result) =
                (word(base + OPERAND), word(base + COMPARE), word(local.iov_base as usize));
            let (target, mut input) =
                (fi_rma_ioc { addr: remote.addr, count: 1, key: remote.key }, own.descriptor);
            let message = fi_msg_atomic {
                msg_iov: &operand,
                desc: &mut input,
                iov_count: 1,
                addr: self.endpoint.peer,
                rma_iov: &target,
                rma_iov_count: 1,
                datatype: if self.size == 4 { FI_UINT32 } else { FI_UINT64 },
                op: match self.op {
                    Op::Swap => FI_ATOMIC_WRITE,
                    Op::CompareSwap => FI_CSWAP,
                    _ => FI_SUM,
                },
                context: operation.cast(),
                data: 0,
            };
            match self.op {
                Op::Add if !self.add_fetches => {
                    invoke!(ep, atomic => writemsg(ep, &message, flags))
                }
                Op::CompareSwap => {
                    invoke!(ep, atomic => compwritemsg(ep, &message, &compare, message.desc, 1, &mut result, &mut descriptor, 1, flags))
                }
                _ => {
                    invoke!(ep, atomic => readwritemsg(ep, &message, &mut result, &mut descriptor, 1, flags))
                }
            }
        }
    }
}
