//! Calls into the CUDA driver.
//!
//! cudarc declares the functions, but with an enum of CUDA 12.0's codes as their result. Later
//! drivers return other codes too, and such a value in an enum is undefined behaviour. So putget
//! takes only the parameters' types from cudarc, and calls each symbol with an integer result.

use std::ffi::{CStr, c_char, c_uint};
use std::sync::LazyLock;

use bench_core::{Error, Result};
use cudarc::driver::sys::{self, CUresult};

/// A `CUresult` as a plain integer, so that it can hold the codes of any driver version.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Status(c_uint);

impl Status {
    pub const fn of(code: CUresult) -> Self {
        Self(code as c_uint)
    }

    pub fn is(self, code: CUresult) -> bool {
        self == Self::of(code)
    }

    /// Turns a failure into an error, in which `tried` names the call.
    #[inline(always)]
    pub fn check(self, tried: &str) -> Result<()> {
        if self.is(CUresult::CUDA_SUCCESS) { Ok(()) } else { Err(self.failure(tried)) }
    }

    #[cold]
    fn failure(self, tried: &str) -> Error {
        type Describe = unsafe extern "C" fn(Status, *mut *const c_char) -> Status;
        let text = |function: &[u8]| {
            let mut text = std::ptr::null();
            // SAFETY: the type is that of cuda.h, and the driver returns a static string or null.
            unsafe {
                sys::culib().get::<Describe>(function).ok()?(self, &mut text);
                (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
            }
        };
        let name = text(b"cuGetErrorName\0").unwrap_or_else(|| format!("error {}", self.0).into());
        let meaning = text(b"cuGetErrorString\0").map(|text| format!(" ({text})"));
        Error::library(tried, format!("{name}{}", meaning.unwrap_or_default()))
    }
}

macro_rules! symbols {
    ($($function:ident)*) => {
        /// The address of each function that putget calls, if this driver has it.
        #[allow(non_snake_case)]
        pub struct Symbols {
            $(pub $function: Option<usize>),*
        }

        /// All symbols are looked up at once, so that no lookup happens inside a timed loop.
        pub static SYMBOLS: LazyLock<Symbols> = LazyLock::new(|| Symbols {
            $($function: address_of(concat!(stringify!($function), "\0"))),*
        });
    };
}

symbols! {
    cuCtxEnablePeerAccess cuCtxSetCurrent cuCtxSynchronize cuDeviceCanAccessPeer cuDeviceGet
    cuDeviceGetAttribute cuDeviceGetByPCIBusId cuDeviceGetCount cuDeviceGetName cuDeviceGetPCIBusId
    cuDevicePrimaryCtxRetain cuDriverGetVersion cuEventCreate cuEventDestroy_v2 cuEventElapsedTime
    cuEventQuery cuEventRecord cuFlushGPUDirectRDMAWrites cuGraphDestroy cuGraphExecDestroy
    cuGraphInstantiateWithFlags cuGraphLaunch cuInit cuIpcCloseMemHandle cuIpcGetMemHandle
    cuIpcOpenMemHandle_v2 cuLaunchKernel cuMemAllocManaged cuMemAlloc_v2 cuMemFreeHost cuMemFree_v2
    cuMemGetHandleForAddressRange cuMemGetInfo_v2 cuMemHostAlloc cuMemHostGetDevicePointer_v2
    cuMemHostRegister_v2 cuMemHostUnregister cuMemcpyAsync cuMemcpyDtoH_v2 cuMemcpyHtoD_v2
    cuMemsetD8Async cuModuleGetFunction cuModuleLoadData cuPointerSetAttribute
    cuStreamBeginCapture_v2 cuStreamCreate cuStreamDestroy_v2 cuStreamEndCapture cuStreamQuery
    cuStreamSynchronize

    cuMemAddressFree cuMemAddressReserve cuMemCreate cuMemExportToShareableHandle
    cuMemGetAllocationGranularity cuMemImportFromShareableHandle cuMemMap cuMemRelease cuMemSetAccess
    cuMemUnmap

    cuMemAllocFromPoolAsync cuMemPoolCreate cuMemPoolDestroy cuMemPoolExportPointer
    cuMemPoolExportToShareableHandle cuMemPoolImportFromShareableHandle cuMemPoolImportPointer
    cuMemPoolSetAccess cuPointerGetAttribute
}

fn address_of(name: &str) -> Option<usize> {
    // SAFETY: the symbol is not called here, and cudarc never unloads the driver.
    let symbol = unsafe { sys::culib().get::<unsafe extern "C" fn()>(name.as_bytes()) };
    symbol.ok().map(|function| *function as usize)
}

/// One of cudarc's functions, which serves only to give the types of the parameters.
pub trait Declaration {
    /// The driver's function, with the same parameters and an integer result.
    type Function;

    /// # Safety
    /// `address` is that of the driver's function which this one declares.
    unsafe fn at(self, address: usize) -> Self::Function;
}

macro_rules! declarations {
    ($($all:ident)*) => {
        impl<$($all),*> Declaration for unsafe fn($($all),*) -> CUresult {
            type Function = unsafe extern "C" fn($($all),*) -> Status;

            #[inline(always)]
            unsafe fn at(self, address: usize) -> Self::Function {
                // SAFETY: the caller guarantees that the address has this function type.
                unsafe { std::mem::transmute::<usize, Self::Function>(address) }
            }
        }
        declarations!(@shorter $($all)*);
    };
    (@shorter) => {};
    (@shorter $first:ident $($rest:ident)*) => { declarations!($($rest)*); };
}
declarations!(A B C D E F G H I J K);

/// Calls a driver function, and returns its [`Status`].
macro_rules! status {
    (@type $argument:expr) => { _ };
    ($function:ident($($argument:expr),* $(,)?)) => {{
        use cudarc::driver::sys as declared;
        let declaration: unsafe fn($($crate::gpu::status!(@type $argument)),*) -> _ = declared::$function;
        match $crate::gpu::symbols::SYMBOLS.$function {
            Some(address) => $crate::gpu::symbols::Declaration::at(declaration, address)($($argument),*),
            None => $crate::gpu::Status::of(declared::CUresult::CUDA_ERROR_NOT_SUPPORTED),
        }
    }};
}
pub(crate) use status;

/// Calls a driver function. On failure, the error names the function.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::gpu::status!($function($($argument),*)).check(stringify!($function))
    };
}
pub(crate) use call;
