//! An endpoint with its domain, its completion queue and its registered memory.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use bench_core::measure::oob::OobChannel;
use bench_core::model::case::Op;
use bench_core::model::memory::Memory;
use bench_core::{Cause, Error, Result};

use super::info::Info;
use super::library::{Library, invoke};
use super::sys::*;
use crate::gpu;

/// Adds spare space after a structure that the caller allocates, because later versions of libfabric
/// have made such structures longer.
#[repr(C)]
#[derive(Default)]
struct Padded<T>(T, [u64; 16]);

/// Closes a libfabric object when dropped. Every object starts with a `fid`.
pub struct Object<T>(pub *mut T);

impl<T> Object<T> {
    fn fid(&self) -> *mut fid {
        self.0.cast()
    }

    pub fn close(&mut self) -> isize {
        let fid = std::mem::replace(&mut self.0, null_mut()).cast::<fid>();
        // SAFETY: the object is open, and closed once.
        if fid.is_null() { 0 } else { unsafe { invoke!(fid, ops => close(fid)) } }
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        self.close();
    }
}

#[derive(Clone, Copy)]
pub struct Access {
    /// The memory descriptor that this side's operations pass.
    pub descriptor: *mut c_void,
    /// What the peer's operations need: the remote address of the region's first byte, and its key.
    pub base: u64,
    pub key: u64,
}

pub struct Endpoint {
    pub library: &'static Library,
    pub peer: fi_addr_t,
    // Fields drop in order, so each object is closed before the one that it was created from or bound
    // to.
    pub ep: Object<fid_ep>,
    regions: Vec<Object<fid_mr>>,
    av: Object<fid_av>,
    cq: Object<fid_cq>,
    domain: Object<fid_domain>,
    _fabric: Object<fid_fabric>,
    pub info: Info,
}

impl Endpoint {
    /// At most `depth` operations complete between two polls.
    pub fn open(library: &'static Library, info: Info, depth: usize) -> Result<Self> {
        fn open<T>(
            library: &Library,
            tried: &str,
            call: impl FnOnce(&mut *mut T) -> isize,
        ) -> Result<Object<T>> {
            let mut object = null_mut();
            library.check(call(&mut object), tried).map(|()| Object(object))
        }
        let mut cq_attributes = Padded::<fi_cq_attr>::default();
        (cq_attributes.0.format, cq_attributes.0.size) = (FI_CQ_FORMAT_DATA, depth.max(4096));
        let mut av_attributes = Padded::<fi_av_attr>::default();
        (av_attributes.0.type_, av_attributes.0.count) = (info.domain().av_type, 2);
        let (raw, none) = (info.raw, null_mut());
        // SAFETY: every object is open when it is used, and every output is live.
        unsafe {
            let fabric = open(library, "fi_fabric", |to| {
                (library.fabric)((*raw).fabric_attr, to, none) as isize
            })?;
            let domain = open(
                library,
                "fi_domain",
                |to| invoke!(fabric.0, ops => domain(fabric.0, raw, to, none)),
            )?;
            let cq = open(
                library,
                "fi_cq_open",
                |to| invoke!(domain.0, ops => cq_open(domain.0, &mut cq_attributes.0, to, none)),
            )?;
            let av = open(
                library,
                "fi_av_open",
                |to| invoke!(domain.0, ops => av_open(domain.0, &mut av_attributes.0, to, none)),
            )?;
            let ep = open(
                library,
                "fi_endpoint",
                |to| invoke!(domain.0, ops => endpoint(domain.0, raw, to, none)),
            )?;
            let (fid, both) = (ep.fid(), u64::from(FI_TRANSMIT | FI_RECV));
            library.check(invoke!(fid, ops => bind(fid, av.fid(), 0)), "fi_ep_bind")?;
            library.check(invoke!(fid, ops => bind(fid, cq.fid(), both)), "fi_ep_bind")?;
            library
                .check(invoke!(fid, ops => control(fid, FI_ENABLE as i32, none)), "fi_enable")?;
            Ok(Self {
                library,
                peer: 0,
                ep,
                regions: Vec::new(),
                av,
                cq,
                domain,
                _fabric: fabric,
                info,
            })
        }
    }

    /// Whether the efa provider emulates the operation with messages, or `None` if it does not report
    /// that.
    pub fn is_emulated_by_efa(&self, op: Op, pushes: bool) -> Option<bool> {
        /// FI_OPT_ENDPOINT, and from fi_ext.h FI_OPT_EFA_EMULATED_READ, _WRITE and _ATOMICS.
        const ENDPOINT: i32 = 0;
        const READ: i32 = -(0xefa << 16) + 1;
        const WRITE: i32 = READ + 1;
        const ATOMICS: i32 = READ + 2;
        let option = match op {
            _ if !self.info.lane().transport.starts_with("efa") => return Some(false),
            Op::Send | Op::Register => return Some(false),
            _ if op.is_atomic() => ATOMICS,
            _ if pushes => WRITE,
            _ => READ,
        };
        let (mut is_emulated, mut len, ep) = (0u8, 1, self.ep.0);
        // SAFETY: the endpoint is live, and the provider writes one bool.
        let status = unsafe {
            invoke!(ep, ops => getopt(&raw mut (*ep).fid, ENDPOINT, option, (&raw mut is_emulated).cast(), &mut len))
        };
        (status == 0).then_some(is_emulated != 0)
    }

    pub fn meet(&mut self, peer: &mut OobChannel) -> Result<()> {
        let (mut name, mut len) = (vec![0u8; 512], 512);
        // SAFETY: libfabric is given the true length of the buffer.
        let status = unsafe {
            invoke!(self.ep.0, cm => getname(self.ep.fid(), name.as_mut_ptr().cast(), &mut len))
        };
        self.library.check(status, "fi_getname")?;
        let (theirs, av): (Vec<u8>, _) = (peer.exchange(&name)?, self.av.0);
        // SAFETY: the name is the address that the peer's provider returned, padded with zeros.
        let inserted = unsafe {
            invoke!(av, ops => insert(av, theirs.as_ptr().cast(), 1, &mut self.peer, 0, null_mut()))
        };
        self.library.check(inserted, "fi_av_insert")?;
        if inserted == 1 {
            Ok(())
        } else {
            Err(Error::failed("fi_av_insert refused the other side's address"))
        }
    }

    /// The caller must keep the range mapped for as long as the region exists.
    pub fn register(&self, address: usize, len: usize, memory: Memory) -> Result<Object<fid_mr>> {
        let (library, range) =
            (self.library, iovec { iov_base: address as *mut c_void, iov_len: len });
        let attributes = fi_mr_attr {
            mr_iov: &range,
            iov_count: 1,
            access: (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
                .into(),
            requested_key: self.regions.len() as u64 + 1,
            iface: if memory.on_device() { FI_HMEM_CUDA } else { FI_HMEM_SYSTEM },
            device: fi_mr_attr__bindgen_ty_1 {
                reserved: if memory.on_device() { gpu::number_of(memory)?.into() } else { 0 },
            },
            ..Default::default()
        };
        let attributes = Padded(attributes, Default::default());
        // This flag says that the memory is not managed. Without it, the shm provider stages the data
        // through the host instead of using CUDA IPC.
        let flags = if memory.kind.stays_on_gpu() { FI_HMEM_DEVICE_ONLY } else { 0 };
        let mut region = Object(null_mut());
        // SAFETY: the pointers are live. Registering neither reads nor writes the range.
        let status = unsafe {
            invoke!(self.domain.0, mr => regattr(self.domain.fid(), &attributes.0, flags, &mut region.0))
        };
        if memory.on_device() && status == -(FI_ENOSYS as isize) {
            return Err(Error::unsupported(format!(
                "this build, {}, supports CUDA but could not initialise it; it must be able to load \
                 the CUDA driver and a file named exactly libcudart.so; set FI_LOG_LEVEL=warn for \
                 details",
                library.about
            )).with_cause(Cause::CudaNotStarted));
        }
        library.check(status, "fi_mr_regattr")?;
        if self.info.needs(FI_MR_ENDPOINT) {
            let fid = region.fid();
            // SAFETY: both objects are open.
            unsafe {
                library.check(invoke!(fid, ops => bind(fid, self.ep.fid(), 0)), "fi_mr_bind")?;
                library.check(
                    invoke!(fid, ops => control(fid, FI_ENABLE as i32, null_mut())),
                    "fi_mr_enable",
                )?;
            }
        }
        Ok(region)
    }

    /// Registers a range for as long as the endpoint lives.
    pub fn expose(&mut self, address: usize, len: usize, memory: Memory) -> Result<Access> {
        let region = self.register(address, len, memory)?;
        // SAFETY: the region is open.
        let (descriptor, key) = unsafe { ((*region.0).mem_desc, (*region.0).key) };
        self.regions.push(region);
        Ok(Access {
            descriptor,
            key,
            base: if self.info.needs(FI_MR_VIRT_ADDR) { address as u64 } else { 0 },
        })
    }

    /// Reads the completion queue. Returns how many of `entries` it filled.
    #[inline(always)]
    pub fn read(&self, entries: &mut [fi_cq_data_entry]) -> Result<usize> {
        let cq = self.cq.0;
        // SAFETY: libfabric is given the true length of the array, whose entries have the queue's
        // format.
        match unsafe { invoke!(cq, ops => read(cq, entries.as_mut_ptr().cast(), entries.len())) } {
            count @ 0.. => Ok(count as usize),
            status if status == -(FI_EAGAIN as isize) => Ok(0),
            status if status == -(FI_EAVAIL as isize) => Err(self.read_error()),
            status => Err(self.library.failure(status, "fi_cq_read")),
        }
    }

    #[cold]
    fn read_error(&self) -> Error {
        let (cq, mut entry, mut text) = (self.cq.0, Padded::<fi_cq_err_entry>::default(), [0; 256]);
        // SAFETY: the outputs are live, and the provider answers with a string or with null.
        let detail = unsafe {
            invoke!(cq, ops => readerr(cq, &mut entry.0, 0));
            let fi_cq_err_entry { prov_errno, err_data, .. } = entry.0;
            let words = (*(*cq).ops)
                .strerror
                .map(|words| words(cq, prov_errno, err_data, text.as_mut_ptr(), 255));
            words
                .filter(|words| !words.is_null())
                .map(|words| CStr::from_ptr(words).to_string_lossy())
        };
        let error =
            self.library.failure(-(entry.0.err as isize), "an operation completed with an error");
        let detail = detail.unwrap_or_default();
        error
            .with_advice(format!("the provider says: {detail}"))
            .with_cause(Cause::Library(detail.into()))
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // cxi refuses to close an endpoint that has regions bound to it.
        if self.info.needs(FI_MR_ENDPOINT) {
            self.regions.clear();
        }
    }
}
