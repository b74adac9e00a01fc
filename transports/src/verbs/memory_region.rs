//! Registers memory with the HCA. GPU memory is registered through dma-buf, peer memory or Data
//! Direct.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use bench_core::measure::link_config::LinkConfig;
use bench_core::model::memory::{Memory, MemoryKind};
use bench_core::{Cause, Error, ErrorKind, Result};

use super::data_direct::DataDirect;
use super::device::Port;
use super::options::{GPU_REGISTRATION, GpuRegistration, ODP, RELAXED_ORDERING};
use super::status::{checked, failure};
use super::sys::*;
use crate::gpu::Gpu;

#[derive(Clone, Copy, PartialEq)]
pub enum RegMethod {
    Host,
    Dmabuf,
    PeerMemory,
    DataDirect,
}

impl RegMethod {
    /// The text that tells in a row's path how GPU memory was registered.
    pub fn note(self) -> Option<&'static str> {
        match self {
            Self::Host => None,
            Self::Dmabuf => Some("GPUDirect by dma-buf"),
            Self::PeerMemory => Some("GPUDirect by peer memory"),
            Self::DataDirect => Some("GPUDirect by dma-buf over Data Direct"),
        }
    }
}

#[derive(Clone)]
pub struct Registrar {
    port: Arc<Port>,
    access: ibv_access_flags,
    on_demand: bool,
    gpu_methods: &'static [RegMethod],
    /// `None` unless this side has GPU memory.
    data_direct: Option<Result<DataDirect>>,
}

pub struct MemoryRegion {
    port: Arc<Port>,
    mr: *mut ibv_mr,
    pub lkey: u32,
    pub rkey: u32,
    pub method: RegMethod,
}

impl Registrar {
    pub fn new(port: &Arc<Port>, config: &LinkConfig) -> Self {
        let flag = |wanted: bool, flag| if wanted { flag } else { 0 };
        let access = IBV_ACCESS_LOCAL_WRITE
            | IBV_ACCESS_REMOTE_WRITE
            | IBV_ACCESS_REMOTE_READ
            | flag(config.case.op.is_atomic(), IBV_ACCESS_REMOTE_ATOMIC)
            | flag(RELAXED_ORDERING.get(config), IBV_ACCESS_RELAXED_ORDERING);
        let gpu_methods: &[RegMethod] = match GPU_REGISTRATION.get(config) {
            GpuRegistration::Dmabuf => &[RegMethod::Dmabuf],
            GpuRegistration::Peermem => &[RegMethod::PeerMemory],
            GpuRegistration::DataDirect => &[RegMethod::DataDirect],
            GpuRegistration::Auto => &[RegMethod::Dmabuf, RegMethod::PeerMemory],
        };
        let mut buffers = config.buffers.both().into_iter().flatten();
        let has_gpu_memory = buffers.any(|buffer| buffer.memory().kind.stays_on_gpu());
        let data_direct = has_gpu_memory.then(|| DataDirect::of(port));
        Self { port: port.clone(), access, on_demand: ODP.get(config), gpu_methods, data_direct }
    }

    /// The text that tells in a row's path that the HCA has a Data Direct link, which was not used.
    pub fn note(&self) -> Option<&'static str> {
        let has_link = matches!(self.data_direct, Some(Ok(_)));
        (has_link && self.gpu_methods != [RegMethod::DataDirect])
            .then_some("without the HCA's Data Direct link (gpu-registration=data-direct uses it)")
    }

    /// The caller must keep the range mapped for as long as the region exists.
    pub fn register(&self, address: usize, len: usize, memory: Memory) -> Result<MemoryRegion> {
        if !memory.kind.stays_on_gpu() {
            return self.by(RegMethod::Host, address, len, memory);
        }
        if self.gpu_methods == [RegMethod::DataDirect] {
            return self.by(RegMethod::DataDirect, address, len, memory).map_err(|error| {
                error.with_kind(ErrorKind::Unsupported).with_advice(
                    "use an HCA whose Data Direct link leads to this GPU and a driver for CUDA 12.8, \
                     or remove the option `gpu-registration`",
                )
            });
        }
        let mut errors = Vec::new();
        for &method in self.gpu_methods {
            match self.by(method, address, len, memory) {
                Ok(region) => return Ok(region),
                Err(error) => errors.push(error),
            }
        }
        let causes = errors.iter().flat_map(|error| error.causes().iter().cloned());
        let error = Error::unsupported(format!(
            "{} cannot register GPU memory: {}; dma-buf needs Linux 5.12 and NVIDIA's open kernel \
             modules, peer memory needs `modprobe nvidia-peermem`, and the memory kind `pinned` \
             needs neither",
            self.port.name,
            Vec::from_iter(errors.iter().map(Error::to_string)).join("; ")
        ));
        Err(error.with_cause(Cause::GpuRegistration).with_causes(causes))
    }

    pub fn by(
        &self,
        method: RegMethod,
        address: usize,
        len: usize,
        memory: Memory,
    ) -> Result<MemoryRegion> {
        let Port { api, pd, register_dmabuf, .. } = *self.port;
        let on_demand = self.on_demand && method == RegMethod::Host;
        let access = self.access | if on_demand { IBV_ACCESS_ON_DEMAND } else { 0 };
        // Read errno at once, because closing the dma-buf's file descriptor could change it.
        let made =
            |mr: *mut ibv_mr| if mr.is_null() { Err(io::Error::last_os_error()) } else { Ok(mr) };
        let (tried, mr) = if method == RegMethod::Dmabuf {
            let register = register_dmabuf
                .ok_or_else(|| Error::failed("this libibverbs is too old for dma-buf"))?;
            let (file, offset) = Gpu::of(memory)?.export_dmabuf(address, len, false)?;
            // SAFETY: the kernel validates the descriptor and the range.
            let mr = unsafe {
                register(pd, offset, len, address as u64, file.as_raw_fd(), access as i32)
            };
            ("ibv_reg_dmabuf_mr", made(mr))
        } else if let (RegMethod::DataDirect, Some(data_direct)) = (method, &self.data_direct) {
            let data_direct = data_direct.clone()?;
            let (file, offset) = Gpu::of(memory)?.export_dmabuf(address, len, true)?;
            // SAFETY: the protection domain is never freed.
            let mr =
                unsafe { data_direct.register(pd, (file.as_fd(), offset), address, len, access) };
            ("mlx5dv_reg_dmabuf_mr", made(mr))
        } else {
            // The driver has no such attribute for the memory of VMM and of pools.
            if method == RegMethod::PeerMemory && memory.kind == MemoryKind::Cuda {
                Gpu::of(memory)?.prepare_for_peers(address)?;
            }
            // SAFETY: the kernel validates the range.
            (
                "ibv_reg_mr",
                made(unsafe {
                    api.ibv_reg_mr_iova2(pd, address as *mut _, len, address as u64, access)
                }),
            )
        };
        let mr = mr.map_err(|error| match error.raw_os_error() {
            Some(libc::EOPNOTSUPP | libc::EINVAL) if on_demand => Error::unsupported(format!(
                "{} has no on-demand paging ({tried}: {error}); use odp=off",
                self.port.name
            )),
            _ => failure(tried, error),
        })?;
        // SAFETY: libibverbs has just returned this region, and it is not null.
        let ibv_mr { lkey, rkey, .. } = unsafe { *mr };
        Ok(MemoryRegion { port: self.port.clone(), mr, lkey, rkey, method })
    }
}

impl MemoryRegion {
    pub fn release(&mut self) -> Result<()> {
        let mr = std::mem::replace(&mut self.mr, std::ptr::null_mut());
        if mr.is_null() {
            return Ok(());
        }
        // SAFETY: the region is live, and no work request is using it.
        checked(unsafe { self.port.api.ibv_dereg_mr(mr) }, "ibv_dereg_mr")
    }
}

impl Drop for MemoryRegion {
    fn drop(&mut self) {
        let _ = self.release();
    }
}
