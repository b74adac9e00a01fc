//! The parts of NIXL's C interface that putget calls. Its wheel has no header to generate them from.
#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_uint, c_void};

use crate::common::loader::functions;

/// Every object of the interface is an opaque pointer.
pub type Handle = *mut c_void;
pub type Status = c_int;

pub const SUCCESS: Status = 0;
pub const IN_PROGRESS: Status = 1;

pub const MEM_DRAM: c_int = 0;
pub const MEM_VRAM: c_int = 1;

pub const XFER_READ: c_int = 0;
pub const XFER_WRITE: c_int = 1;

/// `nixl_capi_agent_config_t`. All zeros mean an agent without threads or locks.
#[repr(C)]
#[derive(Default)]
pub struct agent_config {
    enable_prog_thread: bool,
    enable_listen_thread: bool,
    listen_port: c_int,
    thread_sync: c_int,
    num_workers: c_uint,
    pthr_delay_us: u64,
    lthr_delay_us: u64,
    capture_telemetry: bool,
    /// Room for fields that later versions may add.
    padding: [u64; 8],
}

functions! {
    nixl_capi_create_configured_agent(*const c_char, *const agent_config, *mut Handle) -> Status;
    nixl_capi_destroy_agent(Handle) -> Status;
    nixl_capi_get_available_plugins(Handle, *mut Handle) -> Status;
    nixl_capi_string_list_get(Handle, usize, *mut *const c_char) -> Status;
    nixl_capi_destroy_string_list(Handle) -> Status;
    nixl_capi_create_params(*mut Handle) -> Status;
    nixl_capi_params_add(Handle, *const c_char, *const c_char) -> Status;
    nixl_capi_destroy_params(Handle) -> Status;
    nixl_capi_create_backend(Handle, *const c_char, Handle, *mut Handle) -> Status;
    nixl_capi_destroy_backend(Handle) -> Status;
    nixl_capi_get_local_md(Handle, *mut *mut c_void, *mut usize) -> Status;
    nixl_capi_load_remote_md(Handle, *const c_void, usize, *mut *mut c_char) -> Status;
    nixl_capi_invalidate_remote_md(Handle, *const c_char) -> Status;
    nixl_capi_create_reg_dlist(c_int, *mut Handle) -> Status;
    nixl_capi_reg_dlist_add_desc(Handle, usize, usize, u64, *const c_void, usize) -> Status;
    nixl_capi_destroy_reg_dlist(Handle) -> Status;
    nixl_capi_register_mem(Handle, Handle, Handle) -> Status;
    nixl_capi_deregister_mem(Handle, Handle, Handle) -> Status;
    nixl_capi_create_xfer_dlist(c_int, *mut Handle) -> Status;
    nixl_capi_xfer_dlist_add_desc(Handle, usize, usize, u64) -> Status;
    nixl_capi_destroy_xfer_dlist(Handle) -> Status;
    nixl_capi_prep_xfer_dlist(Handle, *const c_char, Handle, *mut Handle, Handle) -> Status;
    nixl_capi_release_xfer_dlist_handle(Handle, Handle) -> Status;
    nixl_capi_make_xfer_req(Handle, c_int, Handle, *const c_int, usize, Handle, *const c_int, usize, *mut Handle, Handle) -> Status;
    nixl_capi_post_xfer_req(Handle, Handle, Handle) -> Status;
    nixl_capi_get_xfer_status(Handle, Handle) -> Status;
    nixl_capi_release_xfer_req(Handle, Handle) -> Status;
    nixl_capi_destroy_xfer_req(Handle) -> Status;
    nixl_capi_create_opt_args(*mut Handle) -> Status;
    nixl_capi_opt_args_set_notif_msg(Handle, *const c_void, usize) -> Status;
    nixl_capi_opt_args_set_has_notif(Handle, bool) -> Status;
    nixl_capi_destroy_opt_args(Handle) -> Status;
    nixl_capi_gen_notif(Handle, *const c_char, *const c_void, usize, Handle) -> Status;
    nixl_capi_create_notif_map(*mut Handle) -> Status;
    nixl_capi_get_notifs(Handle, Handle, Handle) -> Status;
    nixl_capi_notif_map_size(Handle, *mut usize) -> Status;
    nixl_capi_notif_map_get_notifs_size(Handle, *const c_char, *mut usize) -> Status;
    nixl_capi_notif_map_get_notif(Handle, *const c_char, usize, *mut *const c_void, *mut usize) -> Status;
    nixl_capi_notif_map_clear(Handle) -> Status;
    nixl_capi_destroy_notif_map(Handle) -> Status;
}
