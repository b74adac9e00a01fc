//! A UCP worker and its single endpoint. This file has the connection setup and the calls that may
//! block.

use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::Arc;

use bench_core::measure::link::PostStatus;
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::oob::OobChannel;
use bench_core::{Context as _, Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::callbacks::{self, CallbackState};
use super::context::{Context, Library, call};
use super::options::{ERROR_HANDLING, ErrorHandling, THREAD_MODE, ThreadMode};
use super::sys::*;

/// A sleep ends after this long, so that the loops' watchdog can run.
const MAX_SLEEP: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };

pub struct Endpoint {
    pub library: &'static Library,
    pub worker: ucp_worker_h,
    pub ep: ucp_ep_h,
    /// The remote key of the other side's buffer, for one-sided operations.
    pub key: ucp_rkey_h,
    /// Shared only with the worker's callbacks.
    pub callback_state: Rc<CallbackState>,
    pub context: Arc<Context>,
}

/// Converts the pointer that a non-blocking UCP call returns to a status.
#[inline(always)]
pub fn outcome(request: ucs_status_ptr_t) -> ucs_status_t {
    match request as isize {
        0 => UCS_OK,
        error @ -100..0 => error as ucs_status_t,
        _ => UCS_INPROGRESS,
    }
}

impl Endpoint {
    pub fn connect(
        context: Arc<Context>,
        config: &LinkConfig,
        peer: &mut OobChannel,
    ) -> Result<Self> {
        let library = context.library;
        let params = ucp_worker_params_t {
            field_mask: UCP_WORKER_PARAM_FIELD_THREAD_MODE.into(),
            thread_mode: match THREAD_MODE.get(config.case) {
                ThreadMode::Single => UCS_THREAD_MODE_SINGLE,
                ThreadMode::Multi => UCS_THREAD_MODE_MULTI,
                // One thread sets a link up and another may run it, but never two at once.
                ThreadMode::Serialized => UCS_THREAD_MODE_SERIALIZED,
            },
            ..Default::default()
        };
        let mut worker = null_mut();
        // SAFETY: the pointers are live.
        unsafe { call!(library, ucp_worker_create(context.handle, &params, &mut worker)) }?;
        let callback_state = Rc::new(CallbackState::new(library, config));
        let mut endpoint =
            Self { library, worker, ep: null_mut(), key: null_mut(), callback_state, context };
        endpoint.check_granted(params.thread_mode)?;
        endpoint.handle(
            callbacks::NOTIFICATION_ID,
            UCP_AM_FLAG_WHOLE_MSG,
            Some(callbacks::on_notification),
        )?;
        let persistent = UCP_AM_FLAG_WHOLE_MSG | UCP_AM_FLAG_PERSISTENT_DATA;
        endpoint.handle(callbacks::MESSAGE_ID, persistent, Some(callbacks::on_message))?;

        let theirs: Vec<u8> = peer.exchange(&endpoint.address()?)?;
        let mut params = ucp_ep_params_t {
            field_mask: UCP_EP_PARAM_FIELD_REMOTE_ADDRESS.into(),
            address: theirs.as_ptr().cast(),
            ..Default::default()
        };
        // Peer error handling is off by default, because it turns most of UCX's shared-memory
        // transports off, and putget detects a dead peer by itself.
        if ERROR_HANDLING.get(config.case) == ErrorHandling::Peer {
            let fields = UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
            let arg = Rc::as_ptr(&endpoint.callback_state) as *mut c_void;
            params.field_mask |= u64::from(fields);
            params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
            params.err_handler = ucp_err_handler_t { cb: Some(callbacks::peer_failed), arg };
        }
        // SAFETY: the address is what the other side's UCX packed.
        unsafe { call!(library, ucp_ep_create(worker, &params, &mut endpoint.ep)) }?;
        // A flush needs the other side to progress, so first wait until it has created its endpoint.
        endpoint.barrier(peer)?;
        endpoint.flush()?;
        endpoint.barrier(peer)?;
        Ok(endpoint)
    }

    /// Checks the worker that UCX created. UCX may grant another thread mode than the one requested,
    /// and an active message header that is too long is a fatal error.
    fn check_granted(&self, thread_mode: ucs_thread_mode_t) -> Result<()> {
        let fields = UCP_WORKER_ATTR_FIELD_THREAD_MODE | UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER;
        let mut granted = ucp_worker_attr_t { field_mask: fields.into(), ..Default::default() };
        // SAFETY: the library fills only the fields that the mask names.
        unsafe { call!(self.library, ucp_worker_query(self.worker, &mut granted)) }?;
        let reason = if self.callback_state.header.len() > granted.max_am_header {
            format!(
                "allows an active message header of at most {} bytes here; lower am-header",
                granted.max_am_header
            )
        } else if thread_mode == UCS_THREAD_MODE_MULTI && granted.thread_mode != thread_mode {
            "was built without --enable-mt; use thread-mode=serialized".into()
        } else {
            return Ok(());
        };
        Err(Error::unsupported(format!("{} {reason}", self.library.about())))
    }

    fn handle(&self, id: u32, flags: u32, cb: ucp_am_recv_callback_t) -> Result<()> {
        let fields = UCP_AM_HANDLER_PARAM_FIELD_ID
            | UCP_AM_HANDLER_PARAM_FIELD_FLAGS
            | UCP_AM_HANDLER_PARAM_FIELD_CB
            | UCP_AM_HANDLER_PARAM_FIELD_ARG;
        let arg = Rc::as_ptr(&self.callback_state) as *mut c_void;
        let params = ucp_am_handler_param_t { field_mask: fields.into(), id, flags, cb, arg };
        // SAFETY: the callback state outlives the worker.
        unsafe { call!(self.library, ucp_worker_set_am_recv_handler(self.worker, &params)) }
    }

    fn address(&self) -> Result<Vec<u8>> {
        let (mut address, mut len) = (null_mut(), 0);
        // SAFETY: the library returns `len` bytes, which are released after the copy.
        unsafe {
            call!(self.library, ucp_worker_get_address(self.worker, &mut address, &mut len))?;
            let bytes = std::slice::from_raw_parts(address.cast::<u8>(), len).to_vec();
            self.library.api.ucp_worker_release_address(self.worker, address);
            Ok(bytes)
        }
    }

    pub fn unpack_key(&mut self, packed: &[u8]) -> Result<()> {
        // SAFETY: the key is what the other side's UCX packed.
        unsafe {
            call!(self.library, ucp_ep_rkey_unpack(self.ep, packed.as_ptr().cast(), &mut self.key))
        }
    }

    /// Returns the local address of `remote`, if UCX has mapped that memory into this process.
    pub fn mapping_of(&self, remote: usize) -> Option<usize> {
        let mut near = null_mut();
        // SAFETY: the key and the output are live.
        let status = unsafe { self.library.api.ucp_rkey_ptr(self.key, remote as u64, &mut near) };
        (status == UCS_OK).then_some(near as usize)
    }

    /// Converts the result of a non-blocking UCP call to a `PostStatus`. `tried` names the call in an
    /// error.
    #[inline(always)]
    pub fn posted(&self, request: ucs_status_ptr_t, tried: &str) -> Result<PostStatus> {
        match outcome(request) {
            UCS_OK => Ok(PostStatus::Done),
            UCS_INPROGRESS => Ok(PostStatus::Pending),
            status => Err(self.library.failure(status, tried)),
        }
    }

    /// Progresses the worker, and returns whether any communication progressed.
    #[inline(always)]
    pub fn progress(&self) -> bool {
        // SAFETY: the worker is live.
        unsafe { self.library.api.ucp_worker_progress(self.worker) != 0 }
    }

    /// Sleeps until the worker has an event, like `ucp_worker_wait`, but for at most `MAX_SLEEP`.
    pub fn sleep(&self) -> Result<()> {
        let mut descriptor = 0;
        // SAFETY: the worker is live, and keeps its descriptor open.
        let descriptor = unsafe {
            match self.library.api.ucp_worker_arm(self.worker) {
                UCS_ERR_BUSY => return Ok(()),
                status => self.library.check(status, "ucp_worker_arm")?,
            }
            call!(self.library, ucp_worker_get_efd(self.worker, &mut descriptor))?;
            BorrowedFd::borrow_raw(descriptor)
        };
        // The result does not matter, because the caller progresses the worker next in any case.
        let _ = poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&MAX_SLEEP));
        Ok(())
    }

    /// Exchanges a message with the other side, and progresses the worker while it waits.
    pub fn exchange<T>(&self, mine: &T, peer: &mut OobChannel) -> Result<T>
    where
        T: serde::Serialize + serde::de::DeserializeOwned,
    {
        peer.exchange_polling(mine, || {
            self.progress();
            std::thread::yield_now();
            Ok(())
        })
    }

    fn barrier(&self, peer: &mut OobChannel) -> Result<()> {
        self.exchange(&(), peer)
    }

    /// Waits for a request to complete. There is no timeout here, because the agent enforces one.
    pub fn wait(&self, request: ucs_status_ptr_t, tried: &str) -> Result<()> {
        /// The flush after a put waits here while the clock runs, so an early yield would add a
        /// system call to the measured time.
        const POLLS_BEFORE_YIELDING: u64 = 1000;
        let mut status = outcome(request);
        if status == UCS_INPROGRESS {
            let mut polls = 0u64;
            while status == UCS_INPROGRESS {
                self.progress();
                polls += 1;
                if polls > POLLS_BEFORE_YIELDING {
                    std::thread::yield_now();
                }
                // SAFETY: the request is live.
                status = unsafe { self.library.api.ucp_request_check_status(request) };
            }
            // SAFETY: the request is live, and freed once.
            unsafe { self.library.api.ucp_request_free(request) };
        }
        self.library.check(status, tried)
    }

    pub fn flush(&self) -> Result<()> {
        // SAFETY: the endpoint is live.
        let request = unsafe { self.library.api.ucp_ep_flush_nbx(self.ep, &Default::default()) };
        self.wait(request, "ucp_ep_flush_nbx")
    }

    fn destroy_key(&mut self) {
        let key = std::mem::replace(&mut self.key, null_mut());
        if !key.is_null() {
            // SAFETY: the key is live, and no operation is using it.
            unsafe { self.library.api.ucp_rkey_destroy(key) };
        }
    }

    pub fn close(&mut self, peer: &mut OobChannel) -> Result<()> {
        self.flush()?;
        self.barrier(peer)?;
        self.destroy_key();
        let ep = std::mem::replace(&mut self.ep, null_mut());
        // SAFETY: the endpoint is live, and closed once.
        let request = unsafe { self.library.api.ucp_ep_close_nbx(ep, &Default::default()) };
        self.wait(request, "ucp_ep_close_nbx")?;
        self.barrier(peer)
    }

    /// Returns the output of `ucp_ep_print_info`.
    pub fn info(&self) -> Result<String> {
        // SAFETY: the endpoint is live, and so is the stream.
        printed(|stream| unsafe { self.library.api.ucp_ep_print_info(self.ep, stream) })
    }

    pub fn worker_info(&self) -> Result<String> {
        // SAFETY: the worker is live, and so is the stream.
        printed(|stream| unsafe { self.library.api.ucp_worker_print_info(self.worker, stream) })
    }
}

pub(super) fn printed(print: impl FnOnce(*mut libc::FILE)) -> Result<String> {
    let (mut text, mut len) = (null_mut(), 0);
    // SAFETY: after `fclose`, `text` is `len` bytes from malloc.
    unsafe {
        let stream = libc::open_memstream(&mut text, &mut len);
        if stream.is_null() {
            return Err(std::io::Error::last_os_error()).context("opening a stream in memory");
        }
        print(stream);
        libc::fclose(stream);
        let copy =
            String::from_utf8_lossy(std::slice::from_raw_parts(text.cast(), len)).into_owned();
        libc::free(text.cast());
        Ok(copy)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.destroy_key();
        // SAFETY: the worker is live. Destroying it also destroys an endpoint that was not closed.
        unsafe { self.library.api.ucp_worker_destroy(self.worker) };
    }
}
