//! The GPUs that this process sees. putget uses each GPU's primary context, which other libraries
//! share.

mod driver;
mod facts;
mod gpudirect;
mod kernels;
mod pinned;
mod pool;
pub(crate) mod symbols;
mod vmm;

use std::ffi::{CStr, CString};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use bench_core::measure::backend::{Device, GpuLimits};
use bench_core::measure::devices::local_ranks;
use bench_core::model::cpu_list;
use bench_core::model::memory::{GpuChoice, Memory};
use bench_core::os::host;
use bench_core::{Context, Error, Result};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use crate::placement;
pub(crate) use driver::driver;
pub use facts::facts;
pub use kernels::{CopyLimit, Gather, Kernels};
pub use pinned::{Pin, PinnedBlock};
pub use pool::PoolAllocation;
pub(crate) use symbols::{Status, call, status};
pub use vmm::VmmMapping;

/// VMM and pool memory is shared between processes through this kind of handle.
const DESCRIPTOR_HANDLE: sys::CUmemAllocationHandleType =
    sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

pub struct Gpu {
    device: sys::CUdevice,
    context: sys::CUcontext,
    bus_id: String,
    kernels: OnceLock<Result<Kernels>>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Gpu {}
// SAFETY: the driver's calls are thread-safe.
unsafe impl Sync for Gpu {}

fn device(number: u16) -> Result<sys::CUdevice> {
    let count = driver()?.gpus;
    if i32::from(number) >= count {
        return Err(Error::unsupported(format!(
            "there is no GPU {number}: this side sees {count}, numbered from 0; choose one with \
             `cuda@N`, or write `cuda` for the rank's own GPU"
        )));
    }
    let mut device = 0;
    // SAFETY: the output is a live integer.
    unsafe { call!(cuDeviceGet(&mut device, number.into())) }?;
    Ok(device)
}

fn text(get: impl FnOnce(*mut std::ffi::c_char, i32) -> Result<()>) -> Result<String> {
    let mut bytes = [0u8; 256];
    get(bytes.as_mut_ptr().cast(), 255)?;
    Ok(CStr::from_bytes_until_nul(&bytes).unwrap_or_default().to_string_lossy().into_owned())
}

fn model(device: sys::CUdevice) -> Result<String> {
    // SAFETY: the buffer is as long as the driver is told.
    text(|bytes, len| unsafe { call!(cuDeviceGetName(bytes, len, device)) })
}

fn bus_id(device: sys::CUdevice) -> Result<String> {
    // SAFETY: the buffer is as long as the driver is told.
    let bus_id = text(|bytes, len| unsafe { call!(cuDeviceGetPCIBusId(bytes, len, device)) })?;
    Ok(bus_id.to_lowercase())
}

/// The number that this process has for the GPU that provides this memory.
pub fn number_of(memory: Memory) -> Result<u16> {
    static OWN: LazyLock<Result<u16>> = LazyLock::new(|| {
        let near = (0..driver()?.gpus as u16).map(|n| Ok(near_cpus(&bus_id(device(n)?)?)));
        Ok(placement::own_gpu(&near.collect::<Result<Vec<_>>>()?) as u16)
    });
    match memory.gpu {
        GpuChoice::Own => OWN.clone(),
        GpuChoice::Number(number) => Ok(number),
        GpuChoice::LocalRank => Ok(u16::try_from(local_ranks().number).unwrap_or(u16::MAX)),
    }
}

fn sysfs(bus_id: &str, file: &str) -> Option<String> {
    host::read(format!("/sys/bus/pci/devices/{bus_id}/{file}"))
}

fn near_cpus(bus_id: &str) -> Vec<usize> {
    let list = sysfs(bus_id, "local_cpulist").unwrap_or_default();
    cpu_list::parse_cpus(&list).unwrap_or_default()
}

/// Reads a device attribute. One that this driver does not know is returned as 0.
fn attribute(device: sys::CUdevice, attribute: Attribute) -> i32 {
    let mut value = 0;
    // SAFETY: the output is a live integer.
    unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map_or(0, |()| value)
}

/// Describes the driver's version and the visible GPUs, without creating a context.
pub fn about() -> Result<String> {
    let driver = driver()?;
    let models: Result<Vec<_>> = (0..driver.gpus as u16).map(|n| model(device(n)?)).collect();
    let (major, minor) = (driver.version / 1000, driver.version % 1000 / 10);
    Ok(format!("CUDA driver {major}.{minor} with {}", models?.join(", ")))
}

impl Gpu {
    /// Returns the GPU that provides this memory, and makes it current on the calling thread.
    pub fn of(memory: Memory) -> Result<&'static Self> {
        Self::open(device(number_of(memory)?)?)
    }

    /// Returns the GPU at this PCI address, unless it is hidden from this process. The other side may
    /// know the same GPU by another number.
    pub fn at(bus_id: &str) -> Result<Option<&'static Self>> {
        driver()?;
        let name = CString::new(bus_id).context("reading a GPU's bus address")?;
        let mut device = 0;
        // SAFETY: the name ends in a zero, and the output is a live integer.
        let found = unsafe { call!(cuDeviceGetByPCIBusId(&mut device, name.as_ptr())) };
        found.ok().map(|()| Self::open(device)).transpose()
    }

    fn open(device: sys::CUdevice) -> Result<&'static Self> {
        static OPEN: Mutex<Vec<&'static Gpu>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = open.iter().find(|gpu| gpu.device == device) {
            return gpu.make_current().map(|()| *gpu);
        }
        let mut context = std::ptr::null_mut();
        // SAFETY: the output is a live pointer.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, device)) }.map_err(|error| {
            error.with_advice("a GPU in exclusive compute mode needs processes=1")
        })?;
        let gpu = Self { device, context, bus_id: bus_id(device)?, kernels: OnceLock::new() };
        let gpu: &'static Self = Box::leak(Box::new(gpu));
        open.push(gpu);
        gpu.make_current().map(|()| gpu)
    }

    pub fn make_current(&self) -> Result<()> {
        // SAFETY: the context is never released.
        unsafe { call!(cuCtxSetCurrent(self.context)) }
    }

    pub fn bus_id(&self) -> &str {
        &self.bus_id
    }

    fn attribute(&self, which: Attribute) -> i32 {
        attribute(self.device, which)
    }

    /// Fails as unsupported unless the GPU has this attribute. `what` names the kind of allocation.
    fn require(&self, which: Attribute, what: &str) -> Result<()> {
        if self.attribute(which) != 0 {
            return Ok(());
        }
        Err(Error::unsupported(format!(
            "this GPU and its driver have no {what} that processes can share; use memory cuda"
        )))
    }

    fn location(&self) -> sys::CUmemLocation {
        let type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        sys::CUmemLocation { type_, id: self.device }
    }

    fn read_and_write(&self) -> sys::CUmemAccessDesc {
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        sys::CUmemAccessDesc { location: self.location(), flags }
    }

    /// The GPU's number in this process.
    pub fn number(&self) -> Result<u16> {
        let is_this = |number: &u16| device(*number).is_ok_and(|found| found == self.device);
        (0..driver()?.gpus as u16)
            .find(is_this)
            .ok_or_else(|| Error::failed(format!("CUDA does not list the GPU at {}", self.bus_id)))
    }

    /// Returns the device pointer through which this GPU's kernels access pinned host memory.
    pub fn view_of_pinned(&self, address: usize) -> Result<usize> {
        let mut view = 0;
        self.make_current()?;
        // SAFETY: the driver validates the address, and the output is live.
        unsafe { call!(cuMemHostGetDevicePointer_v2(&mut view, address as *mut _, 0)) }?;
        Ok(view as usize)
    }

    pub fn multiprocessors(&self) -> usize {
        self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT).max(1) as usize
    }

    /// The bandwidth in one direction of the link to the host, if that is PCIe.
    pub fn pcie_bytes_per_s(&self) -> Option<f64> {
        let read = |name: &str| sysfs(&self.bus_id, name);
        // A GPU that shares the host's page tables moves its data over a link other than PCIe.
        let coherent = Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES;
        // Use the maximum link speed, because an idle GPU lowers the current one.
        let link = ceiling(&read("max_link_speed")?, &read("current_link_width")?);
        link.filter(|_| self.attribute(coherent) == 0)
    }

    pub fn describe(&self) -> Result<Device> {
        Ok(Device {
            name: format!("{} at {}", model(self.device)?, self.bus_id),
            near_cpus: near_cpus(&self.bus_id),
            bus_id: self.bus_id.clone(),
            gpu: Some(GpuLimits {
                pcie_bytes_per_s: self.pcie_bytes_per_s(),
                copy_bytes_per_s: copy_limit(
                    self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE),
                    self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH),
                ),
                cache_bytes: self.attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE) as u64,
                free_bytes: self.free_bytes()? as u64,
            }),
        })
    }

    /// Returns the GPU's free memory, and makes the GPU current.
    pub fn free_bytes(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        self.make_current()?;
        // SAFETY: the outputs are live integers.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }.map(|()| free)
    }

    /// Returns the kernels, which are loaded on first use, and makes the GPU current.
    pub fn kernels(&self) -> Result<&Kernels> {
        self.make_current()?;
        self.kernels.get_or_init(Kernels::load).as_ref().map_err(Error::clone)
    }

    /// Enables peer access from this GPU to another. Returns `false` if the two do not support it.
    pub fn reach(&self, other: &Self) -> Result<bool> {
        if self.device == other.device {
            return Ok(true);
        }
        self.make_current()?;
        let mut possible = 0;
        // SAFETY: the output is a live integer, and both contexts live for ever.
        unsafe {
            call!(cuDeviceCanAccessPeer(&mut possible, self.device, other.device))?;
            if possible != 0 {
                let status = status!(cuCtxEnablePeerAccess(other.context, 0));
                if !status.is(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) {
                    status.check("cuCtxEnablePeerAccess")?;
                }
            }
        }
        Ok(possible != 0)
    }
}

/// The ceiling for a copy within a GPU, in bytes per second. The memory bus moves data twice in each
/// clock cycle and a copy crosses it twice, so the two factors cancel.
fn copy_limit(clock_khz: i32, bus_bits: i32) -> Option<f64> {
    Some(f64::from(clock_khz) * 1e3 * f64::from(bus_bits) / 8.0).filter(|&limit| limit > 0.0)
}

/// A PCIe link's ceiling in bytes per second, from sysfs values such as `32.0 GT/s PCIe` and `16`.
fn ceiling(speed: &str, width: &str) -> Option<f64> {
    let gigatransfers: f64 = speed.split_whitespace().next()?.parse().ok()?;
    let lanes: u8 = width.parse().ok().filter(|lanes| (1..=32).contains(lanes))?;
    Some(host::pcie_bytes_per_s(gigatransfers, lanes))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// NVIDIA gives 3.35 TB/s for an H100 SXM's memory, counting reads and writes.
    #[test]
    fn a_copy_gets_half_of_the_memory_bus() {
        assert_eq!(copy_limit(2_619_000, 5120), Some(1_676_160e6));
        assert_eq!(copy_limit(0, 5120), None);
    }

    #[test]
    fn link_ceilings_match_the_standard() {
        assert_eq!(ceiling("5.0 GT/s PCIe", "16"), Some(8e9));
        assert_eq!(ceiling("32.0 GT/s PCIe", "16").map(|b| (b / 1e8).round()), Some(630.0));
        assert_eq!(ceiling("Unknown", "16"), None);
        assert_eq!(ceiling("2.5 GT/s PCIe", "255"), None);
    }
}
