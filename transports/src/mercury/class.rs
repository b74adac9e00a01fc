//! Loads Mercury, and holds one class with its context, the peer's address and its handles.

use std::ffi::{CStr, CString, c_void};
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::oob::OobChannel;
use bench_core::model::memory::Memory;
use bench_core::{Cause, Context, Error, ErrorKind, Result};

use super::sys::*;
use crate::common::loader;
use crate::gpu;

const VERSION: (u32, u32) = (2, 4);

/// Calls a Mercury function that returns a status. A failure becomes an error that names the function.
macro_rules! call {
    ($library:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $library.check(($library.api.$function)($($argument),*), stringify!($function))
    };
}
pub(super) use call;

/// The loaded Mercury library. It is never unloaded.
pub struct Library {
    pub api: Api,
    pub about: String,
    protocols: OnceLock<Result<Vec<(String, String)>>>,
}

impl Library {
    pub fn open(name: &str) -> Result<&'static Self> {
        let library = Box::leak(Box::new(loader::open(
            name,
            "give the path of Mercury's library with `--option library=PATH`",
        )?));
        // SAFETY: a library that exports all of Mercury's functions is assumed to be Mercury.
        let api = unsafe { Api::load(library) }
            .map_err(|error| loader::unfit(name, "library of Mercury 2.4", &error))?;
        let (mut major, mut minor, mut patch) = (0, 0, 0);
        // SAFETY: the outputs are live integers.
        unsafe { (api.HG_Version_get)(&mut major, &mut minor, &mut patch) };
        let file = loader::file_of(api.HG_Version_get as *const c_void);
        let about =
            format!("Mercury {major}.{minor}.{patch} at {}", file.as_deref().unwrap_or(name));
        if (major, minor) < VERSION {
            return Err(Error::unsupported(format!(
                "{about} is too old; putget needs 2.4 or later"
            )));
        }
        Ok(Box::leak(Box::new(Self { api, about, protocols: OnceLock::new() })))
    }

    /// The protocols that work on this host, as `hg_info` lists them, such as `ofi+verbs;ofi_rxm`.
    /// Each is listed once with each of its devices. Mercury is asked only once, because it probes
    /// every provider to answer.
    pub fn protocols(&self) -> Result<&[(String, String)]> {
        self.protocols.get_or_init(|| self.list_protocols()).as_deref().map_err(Clone::clone)
    }

    fn list_protocols(&self) -> Result<Vec<(String, String)>> {
        let mut list = null_mut();
        // SAFETY: Mercury returns a list whose entries have all three names. It is freed once, after use.
        unsafe {
            call!(self, HG_Core_get_na_protocol_info(null(), &mut list))?;
            let text = |name| CStr::from_ptr(name).to_string_lossy();
            let names = std::iter::successors(list.as_ref(), |entry| entry.next.as_ref())
                .map(|entry| {
                    let name = format!("{}+{}", text(entry.class_name), text(entry.protocol_name));
                    (name, text(entry.device_name).into_owned())
                })
                .collect();
            (self.api.HG_Core_free_na_protocol_info)(list);
            Ok(names)
        }
    }

    #[inline(always)]
    pub fn check(&self, status: Status, tried: &str) -> Result<()> {
        if status == HG_SUCCESS { Ok(()) } else { Err(self.failure(status, tried)) }
    }

    #[cold]
    fn failure(&self, status: Status, tried: &str) -> Error {
        // SAFETY: the status came from Mercury, which returns a static string for it.
        let name = unsafe { CStr::from_ptr((self.api.HG_Error_to_string)(status)) };
        Error::library(tried, name.to_string_lossy())
    }
}

pub struct Class {
    pub library: &'static Library,
    pub class: Handle,
    pub context: Handle,
    pub peer: Handle,
    /// The protocol, as it appears in the address that Mercury reports for this side.
    pub protocol: String,
    /// The RPC handles and bulk handles that are freed with the class.
    handles: Vec<Handle>,
    pub bulks: Vec<Handle>,
}

impl Class {
    /// A class that `listens` posts this many `receives`, and Mercury posts more whenever they run out.
    pub fn open(
        library: &'static Library,
        address: &str,
        listens: bool,
        receives: usize,
        config: &LinkConfig,
    ) -> Result<Self> {
        let name = CString::new(address).context("reading the protocol")?;
        let on_device = config.case.memory.on_device();
        let mut options = hg_init_info::default();
        // Without busy polling, Mercury stalls on some versions of libfabric.
        options.na_init_info.progress_mode = NA_NO_BLOCK;
        options.na_init_info.max_contexts = 1;
        options.na_init_info.thread_mode = NA_THREAD_MODE_SINGLE;
        options.na_init_info.request_mem_device = on_device;
        options.request_post_init = receives as u32;
        // Otherwise Mercury sends a small buffer inside the RPC. That is not a rendezvous, and the
        // server's CPU then copies the data to the destination, which crashes on GPU memory.
        options.no_bulk_eager = true;
        // SAFETY: the pointers are live, and `options` is at least as large as that version's
        // structure.
        let class = unsafe {
            (library.api.HG_Init_opt2)(
                name.as_ptr(),
                listens.into(),
                VERSION.0 << 16 | VERSION.1,
                &options,
            )
        };
        if class.is_null() {
            let purpose = if on_device { " for device memory" } else { "" };
            return Err(Error::unsupported(format!(
                "{} cannot start {address}{purpose}; `hg_info` lists the available protocols",
                library.about
            ))
            .with_cause(Cause::NoProvider));
        }
        let (context, peer, handles, bulks) = (null_mut(), null_mut(), Vec::new(), Vec::new());
        Ok(Self { library, class, context, peer, protocol: String::new(), handles, bulks })
    }

    /// Creates the context, and looks up the peer's address if this side `calls` it. RPCs must be
    /// registered before this is called.
    pub fn meet(&mut self, calls: bool, peer: &mut OobChannel) -> Result<()> {
        let (library, class) = (self.library, self.class);
        let (mut own, mut text, mut len) = (null_mut(), [0u8; 1024], 1023);
        // SAFETY: the outputs are live, `text` has room for `len` bytes, and `own` is freed once.
        unsafe {
            self.context = (library.api.HG_Context_create)(class);
            if self.context.is_null() {
                return Err(Error::failed("HG_Context_create failed"));
            }
            call!(library, HG_Addr_self(class, &mut own))?;
            let written =
                call!(library, HG_Addr_to_string(class, text.as_mut_ptr().cast(), &mut len, own));
            call!(library, HG_Addr_free(class, own)).and(written)?;
        }
        let mine = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_owned();
        self.protocol = mine.to_string_lossy().split("://").next().unwrap_or_default().into();
        let theirs: CString = peer.exchange(&mine)?;
        if !calls {
            return Ok(());
        }
        // SAFETY: the name is NUL-terminated, and the output is live.
        unsafe { call!(library, HG_Addr_lookup2(class, theirs.as_ptr(), &mut self.peer)) }
    }

    /// Creates a reusable handle for calling an RPC on the peer.
    pub fn handle(&mut self, rpc: u64) -> Result<Handle> {
        let mut handle = null_mut();
        // SAFETY: the context and the address are live.
        unsafe { call!(self.library, HG_Create(self.context, self.peer, rpc, &mut handle)) }?;
        self.handles.push(handle);
        Ok(handle)
    }

    /// The caller must free the bulk handle, and must keep the range mapped until then.
    pub fn register(&self, address: usize, len: usize, memory: Memory) -> Result<Handle> {
        self.register_segments(&mut [address as *mut c_void], &[len as u64], memory)
    }

    pub fn register_segments(
        &self,
        starts: &mut [*mut c_void],
        lens: &[u64],
        memory: Memory,
    ) -> Result<Handle> {
        let mem_type = if memory.on_device() { HG_MEM_TYPE_CUDA } else { HG_MEM_TYPE_HOST };
        let device = if memory.on_device() { gpu::number_of(memory)?.into() } else { 0 };
        let attributes = hg_bulk_attr { mem_type, device };
        let (count, mut bulk) = (starts.len().min(lens.len()) as u32, null_mut());
        let (starts, lens) = (starts.as_mut_ptr(), lens.as_ptr());
        let create = self.library.api.HG_Bulk_create_attr;
        // SAFETY: the pointers are live. Registering neither reads nor writes the range.
        let status = unsafe {
            create(self.class, count, starts, lens, HG_BULK_READWRITE, &attributes, &mut bulk)
        };
        self.library.check(status, "HG_Bulk_create_attr").map(|()| bulk).map_err(|error| {
            match status {
                _ if !memory.on_device() => error,
                HG_PROTONOSUPPORT => (error.with_kind(ErrorKind::Unsupported))
                    .with_causes([Cause::BuiltWithoutCuda, Cause::CudaNotStarted])
                    .with_advice(
                        "the libfabric or UCX that Mercury uses was built without CUDA, or could not \
                         initialise it; put a build with CUDA on LD_LIBRARY_PATH",
                    ),
                HG_OPNOTSUPPORTED => (error.with_kind(ErrorKind::Unsupported))
                    .with_cause(Cause::ProviderWithoutGpu)
                    .with_advice(format!(
                        "{} cannot move device memory; use protocol ofi+shm, ofi+verbs or ucx",
                        self.protocol
                    )),
                _ => {
                    error.with_advice("the libfabric or UCX that Mercury uses must be built with CUDA")
                }
            }
        })
    }

    /// Registers a range for as long as the class lives.
    pub fn expose(&mut self, address: usize, len: usize, memory: Memory) -> Result<Handle> {
        self.register(address, len, memory).inspect(|&bulk| self.bulks.push(bulk))
    }

    /// Sends this side's bulk handle, if it has one, and returns the peer's.
    pub fn exchange(
        &mut self,
        mine: Option<Handle>,
        peer: &mut OobChannel,
    ) -> Result<Option<Handle>> {
        let library = self.library;
        // SAFETY: the handle is live, and the buffer has the size that Mercury asked for.
        let pack = |bulk| unsafe {
            let mut bytes = vec![0u8; (library.api.HG_Bulk_get_serialize_size)(bulk, 0) as usize];
            call!(
                library,
                HG_Bulk_serialize(bytes.as_mut_ptr().cast(), bytes.len() as u64, 0, bulk)
            )
            .map(|()| bytes)
        };
        let Some(bytes) = peer.exchange(&mine.map(pack).transpose()?)? else { return Ok(None) };
        let mut bulk = null_mut();
        // SAFETY: the bytes are what the peer's Mercury serialised.
        unsafe {
            call!(
                library,
                HG_Bulk_deserialize(
                    self.class,
                    &mut bulk,
                    bytes.as_ptr().cast(),
                    bytes.len() as u64
                )
            )
        }?;
        self.bulks.push(bulk);
        Ok(Some(bulk))
    }
}

impl Drop for Class {
    fn drop(&mut self) {
        let api = &self.library.api;
        // SAFETY: each object is live unless it is null, and is freed before the object that it was
        // created from.
        unsafe {
            self.handles.iter().for_each(|&handle| _ = (api.HG_Destroy)(handle));
            self.bulks.iter().for_each(|&bulk| _ = (api.HG_Bulk_free)(bulk));
            (!self.peer.is_null()).then(|| (api.HG_Addr_free)(self.class, self.peer));
            (!self.context.is_null()).then(|| (api.HG_Context_destroy)(self.context));
            (api.HG_Finalize)(self.class);
        }
    }
}
