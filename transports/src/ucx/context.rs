//! The loaded library, its contexts, and memory registered with them.

use std::ffi::{CStr, CString, OsString, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use bench_core::model::case::{Case, Op};
use bench_core::model::memory::{Memory, MemoryKind};
use bench_core::{Cause, Error, Result};

use super::fence::{self, flags_puts};
use super::options::{MAP, MapMode, WAIT, WAKEUP, Wait};
use super::sys::*;

/// Calls a UCP function that returns a status. On failure, the error names the function.
macro_rules! call {
    ($library:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $library.check(($library.api.$function)($($argument),*), stringify!($function))
    };
}
pub(super) use call;

/// A loaded libucp. It is never unloaded, because UCX hooks the memory allocator and starts a thread.
pub struct Library {
    pub api: Ucp,
    /// The major and minor version numbers.
    pub version: (u32, u32),
    about: String,
}

impl Library {
    pub fn open(name: &str) -> Result<&'static Self> {
        let library = crate::common::loader::open(
            name,
            "install UCX (Debian: libucx0; conda-forge: ucx), or name its libucp.so with \
             `--option library=PATH`",
        )?;
        // SAFETY: the declarations are those of UCX 1.13, which later versions keep.
        let api = unsafe { Ucp::from_library(library) };
        let api =
            api.map_err(|error| crate::common::loader::unfit(name, "libucp of UCX 1.13", &error))?;
        let (mut major, mut minor, mut release) = (0, 0, 0);
        // SAFETY: the outputs are live integers.
        unsafe { api.ucp_get_version(&mut major, &mut minor, &mut release) };
        let file = crate::common::loader::file_of(api.ucp_get_version as *const c_void);
        let about = format!("UCX {major}.{minor}.{release} at {}", file.as_deref().unwrap_or(name));
        if (major, minor) < (UCP_API_MAJOR, UCP_API_MINOR) {
            return Err(Error::unsupported(format!(
                "{about} is too old; putget needs 1.13 or later"
            )));
        }
        Ok(Box::leak(Box::new(Self { api, version: (major, minor), about })))
    }

    pub fn about(&self) -> &str {
        &self.about
    }

    #[inline(always)]
    pub fn check(&self, status: ucs_status_t, tried: &str) -> Result<()> {
        if status == UCS_OK { Ok(()) } else { Err(self.failure(status, tried)) }
    }

    #[cold]
    pub fn failure(&self, status: ucs_status_t, tried: &str) -> Error {
        // SAFETY: the library returns a static string for any status.
        let text = unsafe { CStr::from_ptr(self.api.ucs_status_string(status)) };
        Error::library(tried, text.to_string_lossy())
    }
}

/// The settings that a context is created with. UCX selects transports by the requested features, so
/// each case requests only those that it needs, as an application would.
#[derive(PartialEq)]
pub struct ContextParams {
    features: ucp_feature,
    /// The value for `RNDV_THRESH`. UCP has no flag that forces the protocol of a tagged send, so
    /// putget moves the threshold instead.
    rendezvous_from: Option<&'static CStr>,
    threaded: bool,
    net_devices: Option<CString>,
    fences: bool,
    map_flags: u32,
}

impl ContextParams {
    pub fn of(case: &Case) -> Self {
        let feature = match case.op {
            Op::Send | Op::Eager | Op::Rendezvous => UCP_FEATURE_TAG,
            Op::Stream => UCP_FEATURE_STREAM,
            Op::Am => UCP_FEATURE_AM,
            op if op.is_atomic() && case.size == 4 => UCP_FEATURE_AMO32,
            op if op.is_atomic() => UCP_FEATURE_AMO64,
            _ => UCP_FEATURE_RMA,
        };
        let rendezvous_from = match case.op {
            Op::Eager => Some(c"inf"),
            Op::Rendezvous => Some(c"0"),
            _ => None,
        };
        let wakes = WAKEUP.get(case) || WAIT.get(case) == Wait::Event;
        Self {
            // Every case needs active messages, because they carry putget's notifications.
            features: feature | UCP_FEATURE_AM | if wakes { UCP_FEATURE_WAKEUP } else { 0 },
            rendezvous_from,
            threaded: case.threads > 1,
            net_devices: None,
            fences: flags_puts(case),
            map_flags: if MAP.get(case) == MapMode::Nonblocking { UCP_MEM_MAP_NONBLOCK } else { 0 },
        }
    }

    pub fn with_devices(self, list: Option<&str>) -> Self {
        Self { net_devices: list.and_then(|list| CString::new(list).ok()), ..self }
    }
}

pub struct Context {
    pub library: &'static Library,
    pub handle: ucp_context_h,
    map_flags: u32,
}

// SAFETY: a context that several threads use is created with `mt_workers_shared`.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

/// This never returns `UCS_MEMORY_TYPE_UNKNOWN`, whose number means something else in later versions.
pub fn memory_type(memory: Memory) -> ucs_memory_type_t {
    match memory.kind {
        MemoryKind::Cuda | MemoryKind::CudaVmm | MemoryKind::CudaPool => UCS_MEMORY_TYPE_CUDA,
        MemoryKind::CudaManaged => UCS_MEMORY_TYPE_CUDA_MANAGED,
        MemoryKind::Rocm => UCS_MEMORY_TYPE_ROCM,
        MemoryKind::Host | MemoryKind::Huge | MemoryKind::Pinned => UCS_MEMORY_TYPE_HOST,
    }
}

/// Adds advice to the error if a `UCX_*` variable contains a comma. The user may have meant a list of
/// values to try, but UCX reads it as one value.
pub fn advise_on_lists(error: Error) -> Error {
    let is_list = |(name, value): (OsString, OsString)| {
        name.as_encoded_bytes().starts_with(b"UCX_") && value.as_encoded_bytes().contains(&b',')
    };
    if !std::env::vars_os().any(is_list) {
        return error;
    }
    error.with_advice(
        "a comma is part of a variable's value, so to try several values, repeat the flag --env",
    )
}

impl Context {
    pub fn new(library: &'static Library, context_params: &ContextParams) -> Result<Self> {
        let params = ucp_params_t {
            field_mask: (UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED).into(),
            features: context_params.features.into(),
            mt_workers_shared: context_params.threaded.into(),
            ..Default::default()
        };
        let fence_mode = fence::Environment::read()
            .chosen_mode(library.version)
            .filter(|_| context_params.fences);
        let settings = [
            context_params.rendezvous_from.map(|size| (c"RNDV_THRESH", size)),
            // Without this, UCX does not print its protocol tables for one-sided operations.
            Some((c"PROTO_INFO", c"y")),
            context_params.net_devices.as_deref().map(|list| (c"NET_DEVICES", list)),
            fence_mode.map(|mode| (c"FENCE_MODE", mode)),
        ];
        let (mut config, mut handle) = (null_mut(), null_mut());
        // SAFETY: every pointer is live, and the configuration is released once.
        unsafe {
            call!(library, ucp_config_read(null(), null(), &mut config))
                .map_err(advise_on_lists)?;
            let modified = settings.into_iter().flatten().try_for_each(|(name, value)| {
                call!(library, ucp_config_modify(config, name.as_ptr(), value.as_ptr()))
            });
            let (major, minor) = (UCP_API_MAJOR, UCP_API_MINOR);
            let created = modified.and_then(|()| {
                call!(library, ucp_init_version(major, minor, &params, config, &mut handle))
            });
            library.api.ucp_config_release(config);
            created?;
        }
        Ok(Self { library, handle, map_flags: context_params.map_flags })
    }

    /// Refuses GPU memory if this context does not support it. UCX would otherwise treat it as host
    /// memory and crash.
    pub fn check_support(&self, memory: Memory) -> Result<()> {
        let field_mask = UCP_ATTR_FIELD_MEMORY_TYPES.into();
        let mut attributes = ucp_context_attr_t { field_mask, ..Default::default() };
        // SAFETY: the library fills only the field that the mask names.
        unsafe { call!(self.library, ucp_context_query(self.handle, &mut attributes)) }?;
        if !memory.on_device() || attributes.memory_types & 1 << memory_type(memory) != 0 {
            return Ok(());
        }
        let about = &self.library.about;
        let rebuild = "name a UCX built with CUDA with `--option library=PATH`";
        let message = match std::env::var("UCX_TLS") {
            Ok(list) => format!(
                "{about} has no transport for GPU memory with UCX_TLS={list}; add cuda to that \
                 list, or {rebuild}"
            ),
            Err(_) => format!("{about} has no CUDA transports; {rebuild}"),
        };
        Err(Error::unsupported(message).with_cause(Cause::NoGpuTransport))
    }

    fn map(self: &Arc<Self>, mut params: ucp_mem_map_params_t) -> Result<Registration> {
        params.field_mask |= u64::from(UCP_MEM_MAP_PARAM_FIELD_FLAGS);
        params.flags |= self.map_flags;
        let mut handle = null_mut();
        // SAFETY: the pointers are live. Registering neither reads nor writes the range.
        unsafe { call!(self.library, ucp_mem_map(self.handle, &params, &mut handle)) }?;
        Ok(Registration { context: self.clone(), handle, address: params.address as usize })
    }

    /// Registers a range. The caller must keep it mapped for as long as the registration lives.
    pub fn register(
        self: &Arc<Self>,
        address: usize,
        length: usize,
        memory: Memory,
    ) -> Result<Registration> {
        let fields = UCP_MEM_MAP_PARAM_FIELD_ADDRESS
            | UCP_MEM_MAP_PARAM_FIELD_LENGTH
            | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
        self.map(ucp_mem_map_params_t {
            field_mask: fields.into(),
            address: address as *mut c_void,
            length,
            memory_type: memory_type(memory),
            ..Default::default()
        })
    }

    /// Allocates host memory that UCX's shared-memory transports can reach directly.
    pub fn allocate(self: &Arc<Self>, length: usize) -> Result<Registration> {
        let mut registration = self.map(ucp_mem_map_params_t {
            field_mask: UCP_MEM_MAP_PARAM_FIELD_LENGTH.into(),
            length,
            flags: UCP_MEM_MAP_ALLOCATE,
            ..Default::default()
        })?;
        let field_mask = UCP_MEM_ATTR_FIELD_ADDRESS.into();
        let mut attributes = ucp_mem_attr_t { field_mask, ..Default::default() };
        // SAFETY: the library fills only the field that the mask names.
        unsafe { call!(self.library, ucp_mem_query(registration.handle, &mut attributes)) }?;
        registration.address = attributes.address as usize;
        Ok(registration)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every worker and registration holds a reference to this, so none is left.
        unsafe { self.library.api.ucp_cleanup(self.handle) };
    }
}

pub struct Registration {
    context: Arc<Context>,
    handle: ucp_mem_h,
    address: usize,
}

// SAFETY: a memory handle belongs to the context, not to a thread.
unsafe impl Send for Registration {}
// SAFETY: as above.
unsafe impl Sync for Registration {}

impl Registration {
    pub fn address(&self) -> usize {
        self.address
    }

    pub fn handle(&self) -> ucp_mem_h {
        self.handle
    }

    /// Calls `read` with the packed remote key, which the other side needs to access this memory.
    pub fn with_key<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let library = self.context.library;
        let (mut key, mut len) = (null_mut(), 0);
        // SAFETY: the library returns `len` bytes, which are released after use.
        unsafe {
            call!(library, ucp_rkey_pack(self.context.handle, self.handle, &mut key, &mut len))?;
            let result = read(std::slice::from_raw_parts(key.cast(), len));
            library.api.ucp_rkey_buffer_release(key);
            Ok(result)
        }
    }

    pub fn release(&mut self) -> Result<()> {
        let handle = std::mem::replace(&mut self.handle, null_mut());
        if handle.is_null() {
            return Ok(());
        }
        // SAFETY: the handle is live, and no operation is using it.
        unsafe { call!(self.context.library, ucp_mem_unmap(self.context.handle, handle)) }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let _ = self.release();
    }
}
