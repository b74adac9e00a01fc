//! What the driver tells of each GPU. It creates no context.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};

use bench_core::Result;
use bench_core::host::Facts;
use cudarc::driver::sys::CUdevice_attribute as Attribute;
use libloading::Library;

use super::{attribute, bus_id, device, driver, model};

const CAPABILITIES: [(&str, Attribute); 5] = [
    ("gpudirect", Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED),
    ("gpudirect-with-vmm", Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED),
    ("dmabuf", Attribute::CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED),
    ("integrated", Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED),
    ("write-flush", Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS),
];

/// Named `NUMBER/NAME`.
pub fn facts() -> Result<Facts> {
    let (mut facts, nvml) = (Facts::new(), Nvml::open());
    for number in 0..driver()?.gpus as u16 {
        let (gpu, mut own) = (device(number)?, Vec::new());
        for (name, which) in CAPABILITIES {
            own.push((name, if attribute(gpu, which) == 0 { "no" } else { "yes" }.to_owned()));
        }
        let ordering =
            match attribute(gpu, Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) {
                0 => "none",
                100 => "for its own kernels",
                _ => "for all devices",
            };
        let address = bus_id(gpu)?;
        own.extend(nvml.iter().filter_map(|nvml| nvml.facts(&address)).flatten());
        own.extend([("model", model(gpu)?), ("pci", address), ("write-ordering", ordering.into())]);
        facts.extend(own.into_iter().map(|(name, value)| (format!("{number}/{name}"), value)));
    }
    Ok(facts)
}

/// The management library that comes with the driver. It alone knows how much of BAR1 is in use.
struct Nvml(&'static Library);

impl Nvml {
    /// It is never unloaded, since it starts a thread.
    fn open() -> Option<Self> {
        let library = Box::leak(Box::new(crate::loader::open("libnvidia-ml.so.1", "").ok()?));
        // SAFETY: the type is that of nvml.h.
        let status =
            unsafe { library.get::<unsafe extern "C" fn() -> c_int>(b"nvmlInit_v2\0").ok()?() };
        (status == 0).then_some(Self(library))
    }

    fn facts(&self, address: &str) -> Option<Vec<(&'static str, String)>> {
        type Find = unsafe extern "C" fn(*const c_char, *mut *mut c_void) -> c_int;
        type Bar = unsafe extern "C" fn(*mut c_void, *mut [u64; 3]) -> c_int;
        type Link = unsafe extern "C" fn(*mut c_void, c_uint, *mut c_uint) -> c_int;
        const MOST_LINKS: c_uint = 18;
        let (address, mut gpu, mut sizes) =
            (CString::new(address).ok()?, std::ptr::null_mut(), [0; 3]);
        // SAFETY: the types are those of nvml.h, and the outputs are live.
        unsafe {
            if self.0.get::<Find>(b"nvmlDeviceGetHandleByPciBusId_v2\0").ok()?(
                address.as_ptr(),
                &mut gpu,
            ) != 0
            {
                return None;
            }
            let link_state = self.0.get::<Link>(b"nvmlDeviceGetNvLinkState\0").ok()?;
            let is_active = |link: &c_uint| {
                let mut state = 0;
                link_state(gpu, *link, &mut state) == 0 && state == 1
            };
            let mut facts =
                vec![("nvlinks", (0..MOST_LINKS).filter(is_active).count().to_string())];
            if self.0.get::<Bar>(b"nvmlDeviceGetBAR1MemoryInfo\0").ok()?(gpu, &mut sizes) == 0 {
                let [total, free, _used] = sizes;
                facts.extend([
                    ("bar1-bytes", total.to_string()),
                    ("bar1-free-bytes", free.to_string()),
                ]);
            }
            Some(facts)
        }
    }
}
