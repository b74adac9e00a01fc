//! The few parts of Mercury 2.4's API that putget uses, declared by hand from its documentation.
//! Where its headers are found, a test confirms every offset and constant here.
#![allow(non_camel_case_types, non_snake_case)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::offset_of;

/// Any of Mercury's opaque objects.
pub type Handle = *mut c_void;
pub type Status = c_int;
pub type Callback = unsafe extern "C" fn(*const hg_cb_info) -> Status;
pub type Handler = unsafe extern "C" fn(Handle) -> Status;
pub type Codec = unsafe extern "C" fn(Handle, *mut c_void) -> Status;

pub const HG_SUCCESS: Status = 0;
pub const HG_NOMEM: Status = 5;
pub const HG_PROTONOSUPPORT: Status = 15;
pub const HG_OPNOTSUPPORTED: Status = 16;
pub const HG_BULK_PUSH: c_int = 0;
pub const HG_BULK_PULL: c_int = 1;
pub const HG_BULK_READWRITE: u8 = 3;
pub const HG_MEM_TYPE_HOST: c_int = 0;
pub const HG_MEM_TYPE_CUDA: c_int = 1;
pub const NA_NO_BLOCK: u8 = 1;
pub const NA_THREAD_MODE_SINGLE: u8 = 3;

/// Zero means the default in every field that has no name here.
#[repr(C)]
#[derive(Default)]
pub struct na_init_info_4_0 {
    _addresses_and_sizes: [usize; 4],
    pub progress_mode: u8,
    _addr_format: c_int,
    pub max_contexts: u8,
    pub thread_mode: u8,
    pub request_mem_device: bool,
}

#[repr(C)]
#[derive(Default)]
pub struct hg_init_info {
    pub na_init_info: na_init_info_4_0,
    _na_class: usize,
    pub request_post_init: u32,
    _shared_memory: [usize; 2],
    _checksum_level: c_int,
    pub no_bulk_eager: bool,
    _rest: [usize; 16],
}

#[repr(C)]
pub struct hg_bulk_attr {
    pub mem_type: c_int,
    pub device: u64,
}

#[repr(C)]
pub struct hg_cb_info {
    _info: [usize; 4],
    pub arg: *mut c_void,
    _type: c_int,
    pub ret: Status,
}

/// An entry in the list of the protocols that work on this host.
#[repr(C)]
pub struct na_protocol_info {
    pub next: *mut na_protocol_info,
    pub class_name: *const c_char,
    pub protocol_name: *const c_char,
    pub device_name: *const c_char,
}

/// An RPC's handle starts with this; the header's `HG_Get_info` is that cast.
#[repr(C)]
pub struct hg_info {
    _hg_class: Handle,
    _context: Handle,
    _addr: Handle,
    pub id: u64,
}

/// A context starts with this, which the header's `HG_Event_progress` passes on.
#[repr(C)]
pub struct hg_context {
    pub core_context: Handle,
}

#[allow(clippy::identity_op, reason = "the test reads the offset")]
const _: () = {
    ["Offset of field: hg_context::core_context"][offset_of!(hg_context, core_context) - 0usize];
    ["Offset of field: na_init_info_4_0::thread_mode"]
        [offset_of!(na_init_info_4_0, thread_mode) - 41usize];
    ["Offset of field: hg_init_info::request_post_init"]
        [offset_of!(hg_init_info, request_post_init) - 56usize];
    ["Offset of field: hg_init_info::no_bulk_eager"]
        [offset_of!(hg_init_info, no_bulk_eager) - 84usize];
    ["Offset of field: na_init_info_4_0::progress_mode"]
        [offset_of!(na_init_info_4_0, progress_mode) - 32usize];
    ["Offset of field: na_init_info_4_0::max_contexts"]
        [offset_of!(na_init_info_4_0, max_contexts) - 40usize];
    ["Offset of field: na_init_info_4_0::request_mem_device"]
        [offset_of!(na_init_info_4_0, request_mem_device) - 42usize];
    ["Offset of field: hg_bulk_attr::device"][offset_of!(hg_bulk_attr, device) - 8usize];
    ["Offset of field: hg_cb_info::arg"][offset_of!(hg_cb_info, arg) - 32usize];
    ["Offset of field: hg_cb_info::ret"][offset_of!(hg_cb_info, ret) - 44usize];
    ["Offset of field: hg_info::id"][offset_of!(hg_info, id) - 24usize];
    ["Offset of field: na_protocol_info::class_name"]
        [offset_of!(na_protocol_info, class_name) - 8usize];
    ["Offset of field: na_protocol_info::protocol_name"]
        [offset_of!(na_protocol_info, protocol_name) - 16usize];
};

crate::common::loader::functions! {
    HG_Version_get(*mut c_uint, *mut c_uint, *mut c_uint) -> Status;
    HG_Error_to_string(Status) -> *const c_char;
    HG_Core_get_na_protocol_info(*const c_char, *mut *mut na_protocol_info) -> Status;
    HG_Core_free_na_protocol_info(*mut na_protocol_info) -> ();
    HG_Init_opt2(*const c_char, u8, c_uint, *const hg_init_info) -> Handle;
    HG_Finalize(Handle) -> Status;
    HG_Context_create(Handle) -> Handle;
    HG_Context_destroy(Handle) -> Status;
    HG_Register(Handle, u64, Option<Codec>, Option<Codec>, Handler) -> Status;
    HG_Registered_disable_response(Handle, u64, u8) -> Status;
    HG_Addr_self(Handle, *mut Handle) -> Status;
    HG_Addr_to_string(Handle, *mut c_char, *mut u64, Handle) -> Status;
    HG_Addr_lookup2(Handle, *const c_char, *mut Handle) -> Status;
    HG_Addr_free(Handle, Handle) -> Status;
    HG_Create(Handle, Handle, u64, *mut Handle) -> Status;
    HG_Destroy(Handle) -> Status;
    HG_Forward(Handle, Callback, *mut c_void, *mut c_void) -> Status;
    HG_Respond(Handle, Callback, *mut c_void, *mut c_void) -> Status;
    HG_Get_input(Handle, *mut c_void) -> Status;
    HG_Free_input(Handle, *mut c_void) -> Status;
    HG_Core_event_progress(Handle, *mut c_uint) -> Status;
    HG_Core_event_trigger(Handle, c_uint, *mut c_uint) -> Status;
    HG_Bulk_create_attr(Handle, u32, *mut *mut c_void, *const u64, u8, *const hg_bulk_attr, *mut Handle) -> Status;
    HG_Bulk_free(Handle) -> Status;
    HG_Bulk_get_serialize_size(Handle, std::ffi::c_ulong) -> u64;
    HG_Bulk_serialize(*mut c_void, u64, std::ffi::c_ulong, Handle) -> Status;
    HG_Bulk_deserialize(Handle, *mut Handle, *const c_void, u64) -> Status;
    HG_Bulk_transfer(Handle, Callback, *mut c_void, c_int, Handle, Handle, u64, Handle, u64, u64, *mut Handle) -> Status;
    hg_proc_save_ptr(Handle, u64) -> *mut c_void;
    hg_proc_restore_ptr(Handle, *mut c_void, u64) -> Status;
    hg_proc_hg_bulk_t(Handle, *mut c_void) -> Status;
}
