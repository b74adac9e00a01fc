//! Loads native libraries at run time.

use std::error::Error as _;
use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Once;

use bench_core::model::choices;
use bench_core::model::facts::Facts;
use bench_core::{Cause, Error, Result};
use libloading::Library;

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

/// Distributions link PSM into libfabric. Without this variable, its signal handler turns a crash into
/// an exit and leaves a backtrace file behind.
pub const NO_PSM_HANDLER: (&str, &str) = ("IPATH_NO_BACKTRACE", "1");

/// Declares `Api`, which has a pointer to each of these functions of a library.
macro_rules! functions {
    ($($name:ident($($argument:ty),*) -> $result:ty;)*) => {
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Api {
            /// # Safety
            /// The library has these functions, and is never unloaded.
            pub unsafe fn load(library: &libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: the caller's promise.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)* }) }
            }
        }
    };
}
pub(crate) use functions;

pub fn open(name: &str, remedy: &str) -> Result<Library> {
    // A worker's stdout is a pipe, which C's stdio buffers in blocks. A crash would lose the last
    // lines.
    static LINE_BUFFERING: Once = Once::new();
    // SAFETY: no C code in this process has written to the stream yet.
    LINE_BUFFERING.call_once(|| _ = unsafe { libc::setvbuf(stdout, null_mut(), libc::_IOLBF, 0) });
    // SAFETY: this runs the initialisers of a library that the user installed or named.
    unsafe { Library::new(name) }.map_err(|error| {
        Error::unsupported(format!("cannot load {}; {remedy}", cause(&error)))
            .with_cause(Cause::LibraryMissing)
    })
}

/// The dynamic loader's error message, which starts with the file's name.
fn cause(error: &libloading::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

/// The file that a loaded function came from.
pub fn file_of(function: *const c_void) -> Option<String> {
    // SAFETY: `dladdr` takes any address, and the name lives as long as the library.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(function, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| CStr::from_ptr(info.dli_fname).to_string_lossy().into_owned())
    }
}

/// The error for a library that lacks a function. `wanted` names the oldest version that has them all.
pub fn unfit(name: &str, wanted: &str, error: &libloading::Error) -> Error {
    Error::unsupported(format!("{name} is not the {wanted} or later: {}", cause(error)))
        .with_cause(Cause::LibraryMissing)
}

/// Maps each unused variable to the known variable that was probably meant, or to an empty string.
pub fn with_suggestions(unused: impl Iterator<Item = String>, known: &[String]) -> Facts {
    // All these names share a prefix, so only a very close match is a useful suggestion.
    let meant =
        |name: &str| choices::nearest(name, known, 0.88).filter(|known| *known != name).cloned();
    unused.map(|name| (name.clone(), meant(&name).unwrap_or_default())).collect()
}
