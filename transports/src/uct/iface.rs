//! One thread's worker and interface, and its endpoint to the other side.

use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use bench_core::measure::oob::OobChannel;
use bench_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::callbacks::{self, CallbackState};
use super::domain::{Domain, Resource, WithRoom, call};
use super::sys::*;

#[derive(Serialize, Deserialize)]
struct Addresses {
    device: Vec<u8>,
    iface: Vec<u8>,
    ep: Vec<u8>,
}

pub struct Iface {
    pub domain: Arc<Domain>,
    pub resource: Resource,
    pub attr: uct_iface_attr_t,
    /// A copy of the interface's table, which saves two loads in each call.
    pub ops: uct_iface_ops_t,
    pub ep: uct_ep_h,
    pub callback_state: Box<CallbackState>,
    /// The size of an element of the worker's queue of progress callbacks, in pointers.
    callback_stride: usize,
    async_context: *mut ucs_async_context_t,
    worker: uct_worker_h,
    iface: uct_iface_h,
}

impl Iface {
    pub fn open(domain: Arc<Domain>, resource: Resource, state: CallbackState) -> Result<Self> {
        let (library, md) = (domain.library, domain.md);
        let c_string = |text: &str| CString::new(text).expect("the name came from UCT");
        let (tl, device) = (c_string(&resource.tl), c_string(&resource.device));
        let mut this = Self {
            domain,
            resource,
            attr: Default::default(),
            ops: Default::default(),
            ep: null_mut(),
            callback_state: Box::new(state),
            // UCX 1.16 removed the flags and the id from each element.
            callback_stride: if library.ucx.version < (1, 16) { 3 } else { 2 },
            async_context: null_mut(),
            worker: null_mut(),
            iface: null_mut(),
        };
        let state = (&raw const *this.callback_state).cast_mut().cast::<c_void>();
        let fields = UCT_IFACE_PARAM_FIELD_OPEN_MODE
            | UCT_IFACE_PARAM_FIELD_DEVICE
            | UCT_IFACE_PARAM_FIELD_ERR_HANDLER
            | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
        let mut params = uct_iface_params_t {
            field_mask: fields.into(),
            open_mode: UCT_IFACE_OPEN_MODE_DEVICE.into(),
            err_handler: Some(callbacks::on_error),
            err_handler_arg: state,
            ..Default::default()
        };
        (params.mode.device.tl_name, params.mode.device.dev_name) = (tl.as_ptr(), device.as_ptr());
        let (mut config, mut attr) = (null_mut(), WithRoom::<uct_iface_attr_t>::default());
        // SAFETY: each call gets what the calls before it made. The callbacks' state is dropped after
        // the interface is closed.
        unsafe {
            let (context, worker) = (&mut this.async_context, &mut this.worker);
            call!(library, ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, context))?;
            call!(library, uct_worker_create(*context, UCS_THREAD_MODE_SERIALIZED, worker))?;
            call!(library, uct_md_iface_config_read(md, tl.as_ptr(), null(), null(), &mut config))?;
            let opened =
                call!(library, uct_iface_open(md, *worker, &params, config, &mut this.iface));
            library.api.uct_config_release(config.cast());
            opened?;
            call!(library, uct_iface_query(this.iface, (&raw mut attr).cast()))?;
            (this.attr, this.ops) = (attr.0, (*this.iface).ops);
            if this.has(UCT_IFACE_FLAG_AM_SHORT) {
                for (id, handler) in callbacks::HANDLERS {
                    call!(library, uct_iface_set_am_handler(this.iface, id, handler, state, 0))?;
                }
            }
            let enable = this.ops.iface_progress_enable.expect("every interface has it");
            enable(this.iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
        }
        Ok(this)
    }

    pub fn has(&self, flag: impl Into<u64>) -> bool {
        self.attr.cap.flags & flag.into() != 0
    }

    /// Connects to the other side. With `may_loop_back`, an interface that reaches only itself, such
    /// as that of cuda_copy, connects to itself. Returns whether it did.
    pub fn connect(&mut self, may_loop_back: bool, peer: &mut OobChannel) -> Result<bool> {
        let (library, iface, to_ep) =
            (self.domain.library, self.iface, self.has(UCT_IFACE_FLAG_CONNECT_TO_EP));
        let uct_iface_attr_t { device_addr_len, iface_addr_len, ep_addr_len, .. } = self.attr;
        let [device, iface_address, ep] =
            [device_addr_len, iface_addr_len, ep_addr_len].map(|len| vec![0; len]);
        let mut mine = Addresses { device, iface: iface_address, ep };
        let field_mask = UCT_EP_PARAM_FIELD_IFACE.into();
        let mut params = uct_ep_params_t { field_mask, iface, ..Default::default() };
        // SAFETY: each address has the length that the interface asks for.
        unsafe {
            call!(library, uct_iface_get_device_address(iface, mine.device.as_mut_ptr().cast()))?;
            if iface_addr_len > 0 {
                call!(library, uct_iface_get_address(iface, mine.iface.as_mut_ptr().cast()))?;
            }
            if to_ep {
                call!(library, uct_ep_create(&params, &mut self.ep))?;
                call!(library, uct_ep_get_address(self.ep, mine.ep.as_mut_ptr().cast()))?;
            }
        }
        let theirs = peer.exchange(&mine)?;
        let reaches = |other: &Addresses| {
            let (device, address) = (other.device.as_ptr().cast(), other.iface.as_ptr().cast());
            // SAFETY: an interface of the same transport wrote these addresses.
            unsafe { library.api.uct_iface_is_reachable(iface, device, address) != 0 }
        };
        let loops_back = !reaches(&theirs);
        if loops_back && !(may_loop_back && reaches(&mine)) {
            let Resource { tl, device, .. } = &self.resource;
            return Err(Error::unsupported(format!(
                "{tl}/{device} cannot reach the other side; self and cuda_copy work only with \
                 processes=1, and shared memory only within a host"
            )));
        }
        let other = if loops_back { &mine } else { &theirs };
        params.field_mask |= u64::from(UCT_EP_PARAM_FIELD_DEV_ADDR | UCT_EP_PARAM_FIELD_IFACE_ADDR);
        (params.dev_addr, params.iface_addr) =
            (other.device.as_ptr().cast(), other.iface.as_ptr().cast());
        // SAFETY: as above.
        unsafe {
            match to_ep {
                true => call!(
                    library,
                    uct_ep_connect_to_ep(self.ep, params.dev_addr, other.ep.as_ptr().cast())
                ),
                false => call!(library, uct_ep_create(&params, &mut self.ep)),
            }
        }?;
        self.settle(peer).map(|()| loops_back)
    }

    /// Progresses the worker until neither side has anything in flight.
    pub fn settle(&mut self, peer: &mut OobChannel) -> Result<()> {
        let flush = self.ops.iface_flush.expect("every interface has it");
        loop {
            // SAFETY: the interface is open.
            let status = unsafe { flush(self.iface, 0, null_mut()) };
            let is_done = !matches!(status, UCS_INPROGRESS | UCS_ERR_NO_RESOURCE);
            if is_done {
                self.domain.library.ucx.check(status, "uct_iface_flush")?;
            }
            // The exchange also notices if the other side has gone.
            let progress = || {
                std::thread::yield_now();
                self.progress();
                // Once both sides are done, the other may disconnect before its answer is read here.
                if is_done { Ok(()) } else { self.check() }
            };
            if peer.exchange_polling(&is_done, progress)? && is_done {
                return Ok(());
            }
            self.progress();
            self.check()?;
        }
    }

    /// Does what the inline function `uct_worker_progress` does.
    #[inline(always)]
    pub fn progress(&self) {
        let mut element = self.worker.cast::<*mut c_void>();
        // SAFETY: a worker starts with its callbacks. Each is a function and its argument, and a null
        // function follows the last. A callback may change the queue, so each is read anew.
        unsafe {
            while let Some(callback) = element.cast::<ucs_callback_t>().read_volatile() {
                callback(element.add(1).read_volatile());
                element = element.add(self.callback_stride);
            }
        }
    }

    /// Fails if a callback has met an error.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        self.callback_state.check(self.domain.library)
    }
}

impl Drop for Iface {
    fn drop(&mut self) {
        let api = &self.domain.library.api;
        // SAFETY: each object that exists is destroyed once, before the one that it was made from.
        unsafe {
            if !self.ep.is_null() {
                api.uct_ep_destroy(self.ep);
            }
            if !self.iface.is_null() {
                api.uct_iface_close(self.iface);
            }
            if !self.worker.is_null() {
                api.uct_worker_destroy(self.worker);
            }
            if !self.async_context.is_null() {
                api.ucs_async_context_destroy(self.async_context);
            }
        }
    }
}
