//! The CUDA driver, opened at run time, and its errors in words.

use std::ffi::{CStr, c_char};
use std::sync::LazyLock;

use bench_core::{Error, Result};
use cudarc::driver::sys::{self, CUresult};

/// cudarc panics at a call that the driver lacks.
const OLDEST: i32 = 11000;

/// Calls a driver function. An error names it.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::gpu::check(cudarc::driver::sys::$function($($argument),*), stringify!($function))
    };
}
pub(crate) use call;

#[inline(always)]
pub fn check(result: CUresult, function: &str) -> Result<()> {
    if result == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(failure(result, function)) }
}

#[cold]
fn failure(result: CUresult, function: &str) -> Error {
    let text = |get: unsafe fn(CUresult, *mut *const c_char) -> CUresult| {
        let mut text = std::ptr::null();
        // SAFETY: the driver answers with a static string or with null.
        unsafe {
            get(result, &mut text);
            (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
        }
    };
    let name =
        text(sys::cuGetErrorName).unwrap_or_else(|| format!("error {}", result as u32).into());
    let meaning = text(sys::cuGetErrorString).map(|text| format!(" ({text})")).unwrap_or_default();
    Error::failed(format!("{function}: {name}{meaning}"))
}

pub struct Driver {
    pub gpus: i32,
    /// As in 12080 for 12.8.
    pub version: i32,
}

pub fn driver() -> Result<&'static Driver> {
    static DRIVER: LazyLock<Result<Driver>> = LazyLock::new(start);
    DRIVER.as_ref().map_err(Error::clone)
}

fn start() -> Result<Driver> {
    // SAFETY: opening the driver runs only its own initialisers. Without this test cudarc panics.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::unsupported(
            "no CUDA driver (libcuda.so.1) was found; GPU memory needs an NVIDIA GPU and its \
             driver, and in a container `--gpus all`",
        ));
    }
    let mut driver = Driver { gpus: 0, version: 0 };
    // SAFETY: the symbol is not called, and the outputs are live integers.
    unsafe {
        if sys::culib().get::<unsafe extern "C" fn()>(b"cuDriverGetVersion\0").is_err() {
            let message = "the libcuda.so that was found is no CUDA driver; check LD_LIBRARY_PATH";
            return Err(Error::unsupported(message));
        }
        let started = sys::cuInit(0);
        check(started, "cuInit").map_err(|error| {
            let remedy = match std::env::var("CUDA_VISIBLE_DEVICES") {
                _ if started == CUresult::CUDA_ERROR_STUB_LIBRARY => {
                    "this libcuda.so is the toolkit's stub; take `stubs` out of LD_LIBRARY_PATH"
                        .into()
                }
                Ok(list) => format!("CUDA_VISIBLE_DEVICES is {list:?}"),
                Err(_) => "check nvidia-smi".into(),
            };
            Error::unsupported(format!("no GPU can be used: {error}; {remedy}"))
        })?;
        call!(cuDeviceGetCount(&mut driver.gpus))?;
        call!(cuDriverGetVersion(&mut driver.version))?;
    }
    if driver.version < OLDEST {
        let (major, minor) = (driver.version / 1000, driver.version % 1000 / 10);
        return Err(Error::unsupported(format!(
            "the driver for CUDA {major}.{minor} is too old; putget needs one for 11.0 or later"
        )));
    }
    Ok(driver)
}
