//! The UCT call for each kind of request.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Acquire;

use bench_core::Result;
use bench_core::measure::link::{Link, Notification, PostStatus};
use bench_core::model::case::Op;

use super::{Announcement, FlowControl, PreparedRequest, UctLink};
use crate::common::arrivals::{arrival_status, set_mapped_flag};
use crate::uct::callbacks::{self, MESSAGE_ID};
use crate::uct::capabilities::SHORT_HEADER;
use crate::uct::options::DataLayout;
use crate::uct::sys::*;

/// This many polls of an empty queue in shared memory take about a microsecond.
const POLLS_PER_RECEIVE: u32 = 128;

/// Calls one of the interface's operations, and returns its status together with its name.
macro_rules! op {
    ($link:expr, $name:ident($($argument:expr),*)) => {{
        // The capabilities that were checked on connecting promise that the table has it.
        let function = $link.iface.ops.$name.unwrap_unchecked();
        (function($link.iface.ep, $($argument),*) as isize, concat!("uct_", stringify!($name)))
    }};
}
pub(super) use op;

impl UctLink {
    /// Translates the result of [`op!`]. A bcopy returns its length in place of `UCS_OK`.
    #[inline(always)]
    pub(super) fn posted(
        &self,
        (status, name): (isize, &str),
        may_be_pending: bool,
    ) -> Result<PostStatus> {
        match status {
            _ if may_be_pending && status == isize::from(UCS_INPROGRESS) => Ok(PostStatus::Pending),
            0.. => Ok(PostStatus::Done),
            _ if status == isize::from(UCS_ERR_NO_RESOURCE) => Ok(PostStatus::Busy),
            _ => Err(self.iface.domain.library.ucx.failure(status as ucs_status_t, name)),
        }
    }

    /// Puts a request's row. Without a completion, it counts as done once UCT has accepted it.
    #[inline(always)]
    pub(super) fn put(
        &self,
        request: &mut PreparedRequest,
        completion: *mut uct_completion_t,
    ) -> Result<PostStatus> {
        let (remote, key) = (self.remote + request.at as u64, self.key.bundle.rkey);
        let (local, iov) = (request.operation.local as *const c_void, &request.iov);
        let operation = (&raw mut *request.operation).cast();
        // SAFETY: both addresses are rows of buffers that live as long as the two links.
        unsafe {
            match self.layout {
                DataLayout::Short => self
                    .posted(op!(self, ep_put_short(local, self.size as u32, remote, key)), false),
                DataLayout::Bcopy => self.posted(
                    op!(self, ep_put_bcopy(Some(callbacks::pack), operation, remote, key)),
                    false,
                ),
                _ => {
                    let status =
                        op!(self, ep_put_zcopy(iov.as_ptr(), iov.len(), remote, key, completion));
                    self.posted(status, !completion.is_null())
                }
            }
        }
    }

    #[inline(always)]
    pub(super) fn put_and_store_flag(
        &mut self,
        request: &mut PreparedRequest,
    ) -> Result<PostStatus> {
        let status = self.put(request, null_mut())?;
        if status == PostStatus::Done {
            let flag = self.announced.next(request.row);
            // SAFETY: in a put ping-pong, a spare byte follows each row.
            unsafe { set_mapped_flag(self.mapped + request.at, self.size, flag) };
        }
        Ok(status)
    }

    /// In host memory, the reply proves that the put has left its source, so it needs no completion.
    /// A put of GPU memory is awaited, because cuda_ipc's flush can return before the copy is done.
    #[inline(always)]
    pub(super) fn put_and_announce(&mut self, request: &mut PreparedRequest) -> Result<PostStatus> {
        let flag = (request.operation.local + self.size) as *mut u8;
        let (remote, key) = (self.remote + (request.at + self.size) as u64, self.key.bundle.rkey);
        loop {
            // SAFETY: in a put ping-pong, a spare byte follows each row, and flags are used only in
            // host memory.
            let status = unsafe {
                match (request.steps_done, self.announcement) {
                    (0, Announcement::NotificationAfterFlush) => PostStatus::Done,
                    (0, _) => {
                        flag.write(self.announced.next(request.row));
                        PostStatus::Done
                    }
                    (1, Announcement::NotificationAfterFlush) => {
                        let completion = request.operation.new_completion();
                        let status = self.put(request, completion)?;
                        request.operation.completion.count = (status == PostStatus::Pending).into();
                        if status == PostStatus::Busy { status } else { PostStatus::Done }
                    }
                    (1, _) => self.put(request, null_mut())?,
                    (2, Announcement::FlagAfterFence) => {
                        self.posted(op!(self, ep_fence(0)), false)?
                    }
                    (3, Announcement::FlagAfterFence)
                        if self.iface.has(UCT_IFACE_FLAG_PUT_SHORT) =>
                    {
                        self.posted(op!(self, ep_put_short(flag.cast(), 1, remote, key)), false)?
                    }
                    (3, Announcement::FlagAfterFence) => {
                        let iov = uct_iov_t { buffer: flag.cast(), length: 1, ..request.iov[0] };
                        self.posted(
                            op!(self, ep_put_zcopy(&iov, 1, remote, key, null_mut())),
                            false,
                        )?
                    }
                    (2, Announcement::NotificationAfterFlush)
                        if request.operation.completion.count > 0 =>
                    {
                        PostStatus::Busy
                    }
                    (2, Announcement::NotificationAfterFlush) => {
                        self.posted(op!(self, ep_flush(0, null_mut())), true)?
                    }
                    (3, Announcement::NotificationAfterFlush) => {
                        match self.notify(Notification::Arrived)? {
                            true => PostStatus::Done,
                            false => PostStatus::Busy,
                        }
                    }
                    _ => {
                        request.steps_done = 0;
                        return Ok(PostStatus::Done);
                    }
                }
            };
            if status != PostStatus::Done {
                return Ok(PostStatus::Busy);
            }
            request.steps_done += 1;
        }
    }

    #[inline(always)]
    pub(super) fn get(&self, request: &mut PreparedRequest) -> Result<PostStatus> {
        let (remote, key) = (self.remote + request.at as u64, self.key.bundle.rkey);
        let (local, iov) = (request.operation.local as *mut c_void, &request.iov);
        let completion = request.operation.new_completion();
        // SAFETY: as in `put`. The operation, which starts with its completion, outlives the interface.
        let status = unsafe {
            match self.layout {
                DataLayout::Short => op!(self, ep_get_short(local, self.size as u32, remote, key)),
                DataLayout::Bcopy => op!(
                    self,
                    ep_get_bcopy(
                        Some(callbacks::unpack),
                        completion.cast(),
                        self.size,
                        remote,
                        key,
                        completion
                    )
                ),
                _ => op!(self, ep_get_zcopy(iov.as_ptr(), iov.len(), remote, key, completion)),
            }
        };
        self.posted(status, true)
    }

    #[inline(always)]
    pub(super) fn send_short(&self, request: &PreparedRequest) -> Result<PostStatus> {
        let (local, len) = (request.operation.local as *const c_void, self.size - SHORT_HEADER);
        // SAFETY: as in `put`. The layout was chosen so that the message is as long as its header.
        let status = unsafe {
            let header = local.cast::<u64>().read_unaligned();
            op!(self, ep_am_short(MESSAGE_ID, header, local.add(SHORT_HEADER), len as u32))
        };
        self.posted(status, false)
    }

    #[inline(always)]
    pub(super) fn send(&mut self, request: &mut PreparedRequest) -> Result<PostStatus> {
        if let Some(FlowControl { window, sent, .. }) = self.flow_control
            && sent - self.notifications(Notification::Cleared) * (window / 2) >= window
        {
            return Ok(PostStatus::Busy);
        }
        let status = match self.layout {
            DataLayout::Short => self.send_short(request),
            _ => self.send_long(request),
        }?;
        if let Some(flow_control) = &mut self.flow_control {
            flow_control.sent += u64::from(status != PostStatus::Busy);
        }
        Ok(status)
    }

    #[inline(always)]
    fn send_long(&self, request: &mut PreparedRequest) -> Result<PostStatus> {
        let (local, iov) = (request.operation.local as *const c_void, &request.iov);
        let completion = request.operation.new_completion();
        // SAFETY: as in `get` and in `send_short`.
        let status = unsafe {
            match self.layout {
                DataLayout::ShortIov => {
                    op!(self, ep_am_short_iov(MESSAGE_ID, iov.as_ptr(), iov.len()))
                }
                DataLayout::Bcopy => {
                    op!(self, ep_am_bcopy(MESSAGE_ID, Some(callbacks::pack), completion.cast(), 0))
                }
                _ => op!(
                    self,
                    ep_am_zcopy(
                        MESSAGE_ID,
                        local,
                        self.header as u32,
                        iov.as_ptr(),
                        iov.len(),
                        0,
                        completion
                    )
                ),
            }
        };
        self.posted(status, self.layout == DataLayout::Zcopy)
    }

    /// In a ping-pong through shared memory, this progresses the worker a few times by itself. The way
    /// from the handler to the answer is then so short that the CPU overlaps the cache misses of the
    /// two, which makes a leg up to 3% shorter. A spin-loop hint would only delay the next look.
    #[inline(always)]
    pub(super) fn receive(&mut self) -> PostStatus {
        if self.is_ping_pong_by_stores {
            for _ in 0..POLLS_PER_RECEIVE {
                if self.taken.next(self.iface.callback_state.messages.get()) == PostStatus::Done {
                    return PostStatus::Done;
                }
                self.iface.progress();
            }
        }
        self.taken.next(self.iface.callback_state.messages.get())
    }

    #[inline(always)]
    pub(super) fn add(&self, request: &PreparedRequest) -> Result<PostStatus> {
        let (remote, key) = (self.remote + request.at as u64, self.key.bundle.rkey);
        // SAFETY: as in `put`. The word is aligned.
        let status =
            unsafe { op!(self, ep_atomic64_post(UCT_ATOMIC_OP_ADD, request.operand, remote, key)) };
        self.posted(status, false)
    }

    #[inline(always)]
    pub(super) fn atomic(&self, request: &mut PreparedRequest) -> Result<PostStatus> {
        let (remote, key) = (self.remote + request.at as u64, self.key.bundle.rkey);
        let PreparedRequest { operand, compare, .. } = *request;
        let (result, done) =
            (request.operation.local as *mut c_void, request.operation.new_completion());
        let opcode = if self.op == Op::Swap { UCT_ATOMIC_OP_SWAP } else { UCT_ATOMIC_OP_ADD };
        // SAFETY: as in `get`. Both words are aligned, and the result's is in host memory.
        let status = unsafe {
            match (self.op, self.size) {
                (Op::Add, _) => op!(self, ep_atomic32_post(opcode, operand as u32, remote, key)),
                (Op::CompareSwap, 4) => {
                    op!(
                        self,
                        ep_atomic_cswap32(
                            compare as u32,
                            operand as u32,
                            remote,
                            key,
                            result.cast(),
                            done
                        )
                    )
                }
                (Op::CompareSwap, _) => {
                    op!(self, ep_atomic_cswap64(compare, operand, remote, key, result.cast(), done))
                }
                (_, 4) => op!(
                    self,
                    ep_atomic32_fetch(opcode, operand as u32, result.cast(), remote, key, done)
                ),
                _ => {
                    op!(self, ep_atomic64_fetch(opcode, operand, result.cast(), remote, key, done))
                }
            }
        };
        self.posted(status, self.op != Op::Add)
    }

    #[inline(always)]
    pub(super) fn flag_arrival(&mut self, request: &PreparedRequest) -> PostStatus {
        let (row, flag) = (request.row, request.operation.local + self.size);
        // SAFETY: as in `put_and_announce`.
        arrival_status(self.is_ping_pong_by_stores, || unsafe { self.arrived.take(row, flag) })
    }

    #[inline(always)]
    pub(super) fn add_arrival(&mut self, request: &PreparedRequest) -> PostStatus {
        // SAFETY: a ping-pong of adds uses host memory. Its operand is odd, so each add changes the
        // word's lowest byte.
        let byte = unsafe { AtomicU8::from_ptr(request.operation.local as *mut u8) };
        let seen = &mut self.seen[request.row];
        arrival_status(self.is_ping_pong_by_stores, || {
            let now = byte.load(Acquire);
            std::mem::replace(seen, now) != now
        })
    }
}
