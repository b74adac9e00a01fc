//! A NIXL agent with one plugin, and its connection to the other side's agent.

use std::ffi::{CStr, CString, c_int};
use std::ptr::{null, null_mut};

use bench_core::measure::layout::StridedRange;
use bench_core::measure::link::Notification;
use bench_core::measure::oob::OobChannel;
use bench_core::model::memory::Memory;
use bench_core::os::random::random;
use bench_core::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::library::{Library, Object, call, object};
use super::sys::*;
use crate::gpu;

/// A buffer as NIXL's descriptors name it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Region {
    pub address: usize,
    memory_type: c_int,
    device: u64,
}

impl Region {
    pub fn new(address: usize, memory: Memory) -> Result<Self> {
        Ok(if memory.on_device() {
            Self { address, memory_type: MEM_VRAM, device: gpu::number_of(memory)?.into() }
        } else {
            Self { address, memory_type: MEM_DRAM, device: 0 }
        })
    }
}

pub struct Agent {
    pub library: &'static Library,
    /// The other side's name. It is empty until the agents have met.
    peer: CString,
    /// The transfer requests. An entry is null while it has none.
    requests: Vec<Handle>,
    prepared_lists: Vec<Handle>,
    registered: Vec<Object>,
    received: Object,
    _backend: Option<Object>,
    // Fields drop in order, and everything else refers to the agent.
    agent: Object,
}

impl Agent {
    pub fn new(library: &'static Library) -> Result<Self> {
        let name = CString::new(format!("putget-{:x}", random()?)).context("naming an agent")?;
        let config = agent_config::default();
        // SAFETY: the pointers are live, and each object has its own function to destroy it.
        unsafe {
            Ok(Self {
                library,
                peer: CString::default(),
                requests: Vec::new(),
                prepared_lists: Vec::new(),
                registered: Vec::new(),
                received: object!(
                    library,
                    nixl_capi_create_notif_map(),
                    nixl_capi_destroy_notif_map
                )?,
                _backend: None,
                agent: object!(
                    library,
                    nixl_capi_create_configured_agent(name.as_ptr(), &config),
                    nixl_capi_destroy_agent
                )?,
            })
        }
    }

    pub fn plugins(&self) -> Result<Vec<String>> {
        let (library, agent) = (self.library, self.agent.handle);
        // SAFETY: the agent is live, and the list owns its strings. An index beyond it gives an error.
        unsafe {
            let list = object!(
                library,
                nixl_capi_get_available_plugins(agent),
                nixl_capi_destroy_string_list
            )?;
            let name_at = |index| {
                let mut name = null();
                call!(library, nixl_capi_string_list_get(list.handle, index, &mut name)).ok()?;
                Some(CStr::from_ptr(name).to_string_lossy().into_owned())
            };
            Ok((0..).map_while(name_at).collect())
        }
    }

    /// Starts a plugin. `device` restricts the UCX plugin to one HCA.
    pub fn start(&mut self, plugin: &str, device: Option<&str>) -> Result<()> {
        let (library, agent) = (self.library, self.agent.handle);
        let text = |text: &str| CString::new(text).context("reading an option");
        let name = text(plugin)?;
        // SAFETY: the pointers are live, and NIXL copies the strings.
        let backend = unsafe {
            let params = object!(library, nixl_capi_create_params(), nixl_capi_destroy_params)?;
            if let Some(device) = device.map(text).transpose()? {
                let key = c"device_list".as_ptr();
                call!(library, nixl_capi_params_add(params.handle, key, device.as_ptr()))?;
            }
            object!(
                library,
                nixl_capi_create_backend(agent, name.as_ptr(), params.handle),
                nixl_capi_destroy_backend
            )
        };
        self._backend = Some(backend.map_err(|error| match self.plugins() {
            Ok(plugins) if !plugins.iter().any(|known| known == plugin) => {
                Error::unsupported(format!(
                    "{} has no plugin {plugin}; set the option `plugin` to one of {}",
                    library.about,
                    plugins.join(", ")
                ))
            }
            _ => error.with_advice(format!("the plugin {plugin} could not start on this machine")),
        })?);
        Ok(())
    }

    /// Builds the list that names a range for registration.
    pub fn registration_list(&self, region: Region, len: usize) -> Result<Object> {
        let (library, Region { address, memory_type, device }) = (self.library, region);
        // SAFETY: the list is live, and only stores the numbers.
        unsafe {
            let list = object!(
                library,
                nixl_capi_create_reg_dlist(memory_type),
                nixl_capi_destroy_reg_dlist
            )?;
            call!(
                library,
                nixl_capi_reg_dlist_add_desc(list.handle, address, len, device, null(), 0)
            )?;
            Ok(list)
        }
    }

    /// Registers a range and deregisters it again.
    pub fn register_briefly(&self, list: &Object) -> Result<()> {
        let (library, agent) = (self.library, self.agent.handle);
        // SAFETY: both objects are live. Registering neither reads nor writes the range.
        unsafe {
            call!(library, nixl_capi_register_mem(agent, list.handle, null_mut()))?;
            call!(library, nixl_capi_deregister_mem(agent, list.handle, null_mut()))
        }
    }

    /// Registers a range for as long as the agent lives. The caller must keep it mapped that long.
    pub fn register(&mut self, region: Region, len: usize) -> Result<()> {
        let (list, agent) = (self.registration_list(region, len)?, self.agent.handle);
        // SAFETY: both objects are live. Registering neither reads nor writes the range.
        unsafe { call!(self.library, nixl_capi_register_mem(agent, list.handle, null_mut())) }?;
        self.registered.push(list);
        Ok(())
    }

    /// Exchanges metadata with the other side. It covers the memory that is registered by now.
    pub fn meet(&mut self, peer: &mut OobChannel) -> Result<()> {
        let (library, agent) = (self.library, self.agent.handle);
        let (mut data, mut len, mut name) = (null_mut(), 0, null_mut());
        // SAFETY: both outputs come from malloc and are freed once. The metadata that is loaded is
        // what the other side's NIXL gave.
        unsafe {
            call!(library, nixl_capi_get_local_md(agent, &mut data, &mut len))?;
            let mine = std::slice::from_raw_parts(data.cast::<u8>(), len).to_vec();
            libc::free(data);
            let theirs = peer.exchange(&mine)?;
            let (data, len) = (theirs.as_ptr().cast(), theirs.len());
            call!(library, nixl_capi_load_remote_md(agent, data, len, &mut name))?;
            self.peer = CStr::from_ptr(name).into();
            libc::free(name.cast());
        }
        Ok(())
    }

    /// Prepares a descriptor for each of these ranges of a buffer, as an inference server does for the
    /// blocks of its cache. A request then names its blocks by their indices.
    pub fn prepare_list(
        &mut self,
        region: Region,
        is_remote: bool,
        ranges: StridedRange,
    ) -> Result<Handle> {
        let (library, agent) = (self.library, self.agent.handle);
        let (owner, mut prepared) = (if is_remote { &self.peer } else { c"" }, null_mut());
        let Region { address, memory_type, device } = region;
        // SAFETY: the pointers are live, and NIXL checks the ranges against the registered memory.
        unsafe {
            let list = object!(
                library,
                nixl_capi_create_xfer_dlist(memory_type),
                nixl_capi_destroy_xfer_dlist
            )?;
            for start in (0..ranges.count).map(|index| address + ranges.at(index)) {
                call!(
                    library,
                    nixl_capi_xfer_dlist_add_desc(list.handle, start, ranges.len, device)
                )?;
            }
            call!(
                library,
                nixl_capi_prep_xfer_dlist(
                    agent,
                    owner.as_ptr(),
                    list.handle,
                    &mut prepared,
                    null_mut()
                )
            )?;
        }
        self.prepared_lists.push(prepared);
        Ok(prepared)
    }

    /// Returns the number of a new place for a transfer request.
    pub fn add_request(&mut self) -> usize {
        self.requests.push(null_mut());
        self.requests.len() - 1
    }

    fn release(&mut self, number: usize) -> Result<()> {
        let request = std::mem::replace(&mut self.requests[number], null_mut());
        if request.is_null() {
            return Ok(());
        }
        // SAFETY: the request is live, and is released once.
        unsafe {
            call!(self.library, nixl_capi_release_xfer_req(self.agent.handle, request))?;
            call!(self.library, nixl_capi_destroy_xfer_req(request))
        }
    }

    /// Replaces a request that is not in flight. `ends` are the local and the remote list, each with
    /// indices into it. If there is a `notification`, NIXL sends it when the data has arrived.
    #[inline]
    pub fn make_request(
        &mut self,
        number: usize,
        operation: c_int,
        [(local, near), (remote, far)]: [(Handle, &[c_int]); 2],
        notification: Option<Notification>,
    ) -> Result<()> {
        self.release(number)?;
        let library = self.library;
        // SAFETY: the lists are this agent's, and NIXL checks the indices and copies all inputs.
        unsafe {
            let with = |notification: Notification| {
                let extra =
                    object!(library, nixl_capi_create_opt_args(), nixl_capi_destroy_opt_args)?;
                let text = [notification as u8];
                call!(
                    library,
                    nixl_capi_opt_args_set_notif_msg(extra.handle, text.as_ptr().cast(), 1)
                )?;
                call!(library, nixl_capi_opt_args_set_has_notif(extra.handle, true)).map(|()| extra)
            };
            let extra = notification.map(with).transpose()?;
            call!(
                library,
                nixl_capi_make_xfer_req(
                    self.agent.handle,
                    operation,
                    local,
                    near.as_ptr(),
                    near.len(),
                    remote,
                    far.as_ptr(),
                    far.len(),
                    &mut self.requests[number],
                    extra.as_ref().map_or(null_mut(), |extra| extra.handle)
                )
            )
        }
    }

    /// Starts a request, and returns whether it has already completed.
    #[inline]
    pub fn post(&self, number: usize) -> Result<bool> {
        let (api, request) = (&self.library.api, self.requests[number]);
        // SAFETY: the request is live or null, and NIXL refuses a null one.
        let status =
            unsafe { (api.nixl_capi_post_xfer_req)(self.agent.handle, request, null_mut()) };
        super::library::check(status, "nixl_capi_post_xfer_req").map(|()| status != IN_PROGRESS)
    }

    /// Progresses the plugin, and returns whether the request has completed.
    #[inline]
    pub fn has_completed(&self, number: usize) -> Result<bool> {
        let (api, request) = (&self.library.api, self.requests[number]);
        // SAFETY: as for `post`.
        let status = unsafe { (api.nixl_capi_get_xfer_status)(self.agent.handle, request) };
        super::library::check(status, "nixl_capi_get_xfer_status").map(|()| status != IN_PROGRESS)
    }

    #[inline]
    pub fn notify(&self, notification: Notification) -> Result<()> {
        let (agent, peer, text) = (self.agent.handle, self.peer.as_ptr(), [notification as u8]);
        // SAFETY: the pointers are live, and NIXL copies the text.
        unsafe {
            call!(
                self.library,
                nixl_capi_gen_notif(agent, peer, text.as_ptr().cast(), 1, null_mut())
            )
        }
    }

    /// Progresses the plugin, and adds the notifications that have arrived to their counts.
    #[inline]
    pub fn receive(&self, counts: &mut [u64; Notification::COUNT]) -> Result<()> {
        let (library, map, peer) = (self.library, self.received.handle, self.peer.as_ptr());
        let (mut count, mut text, mut len) = (0, null(), 0);
        // SAFETY: the pointers are live, and the map owns each text until it is cleared.
        unsafe {
            call!(library, nixl_capi_get_notifs(self.agent.handle, map, null_mut()))?;
            call!(library, nixl_capi_notif_map_size(map, &mut count))?;
            if count == 0 {
                return Ok(());
            }
            call!(library, nixl_capi_notif_map_get_notifs_size(map, peer, &mut count))?;
            for index in 0..count {
                call!(
                    library,
                    nixl_capi_notif_map_get_notif(map, peer, index, &mut text, &mut len)
                )?;
                let number = (len == 1).then(|| usize::from(*text.cast::<u8>()));
                *number.and_then(|number| counts.get_mut(number)).ok_or_else(|| {
                    Error::failed("the other side sent an unknown notification")
                })? += 1;
            }
            call!(library, nixl_capi_notif_map_clear(map))
        }
    }

    /// Releases everything that refers to the other side. Nothing may be in flight.
    pub fn disconnect(&mut self) -> Result<()> {
        let (library, agent) = (self.library, self.agent.handle);
        (0..self.requests.len()).try_for_each(|number| self.release(number))?;
        let peer = std::mem::take(&mut self.peer);
        // SAFETY: each list is live, and is released once.
        unsafe {
            for list in self.prepared_lists.drain(..) {
                call!(library, nixl_capi_release_xfer_dlist_handle(agent, list))?;
            }
            if peer.is_empty() {
                return Ok(());
            }
            call!(library, nixl_capi_invalidate_remote_md(agent, peer.as_ptr()))
        }
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.disconnect();
        for list in &self.registered {
            // SAFETY: the list is registered, and no request refers to it any more.
            unsafe {
                (self.library.api.nixl_capi_deregister_mem)(
                    self.agent.handle,
                    list.handle,
                    null_mut(),
                )
            };
        }
    }
}
