//! Finds and loads NIXL's C interface, and owns its objects.

use std::ffi::c_void;
use std::path::PathBuf;
use std::ptr::null_mut;

use bench_core::{Error, Result};

use super::options::LIBRARY_FILE;
use super::sys::*;
use crate::common::loader;

/// Calls a NIXL function. On failure, the error names the function.
macro_rules! call {
    ($library:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $crate::nixl::library::check(($library.api.$function)($($argument),*), stringify!($function))
    };
}
pub(super) use call;

#[inline(always)]
pub fn check(status: Status, tried: &str) -> Result<()> {
    if status >= SUCCESS { Ok(()) } else { Err(failure(status, tried)) }
}

#[cold]
fn failure(status: Status, tried: &str) -> Error {
    let name = match status {
        -1 => "NIXL_CAPI_ERROR_INVALID_PARAM",
        -2 => "NIXL_CAPI_ERROR_BACKEND",
        -3 => "NIXL_CAPI_ERROR_INVALID_STATE",
        -4 => "NIXL_CAPI_ERROR_EXCEPTION",
        -6 => "NIXL_CAPI_ERROR_NOT_FOUND",
        _ => return Error::library(tried, format!("status {status}")),
    };
    Error::library(tried, name)
}

/// A loaded libnixl_capi. It is never unloaded, because its plugins start threads.
pub struct Library {
    pub api: Api,
    pub about: String,
}

/// The library in NIXL's wheel, if the active Python environment has one. Most users get NIXL that
/// way, and the dynamic loader does not look there.
fn in_wheel() -> Option<PathBuf> {
    let prefixes = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os);
    let folders = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten();
    (prefixes.map(PathBuf::from).chain([PathBuf::from("/usr/local")]))
        .flat_map(|prefix| folders(prefix.join("lib")))
        .filter(|python| python.file_name().as_encoded_bytes().starts_with(b"python3"))
        .flat_map(|python| ["site-packages", "dist-packages"].map(|name| python.path().join(name)))
        .flat_map(|packages| {
            ["13", "12"].map(|cuda| packages.join(format!(".nixl_cu{cuda}.mesonpy.libs")))
        })
        .map(|folder| folder.join(LIBRARY_FILE))
        .find(|file| file.exists())
}

impl Library {
    pub fn open(name: &str) -> Result<&'static Self> {
        let remedy = "install NIXL (`pip install nixl`) and activate its Python environment, or name \
                      its libnixl_capi.so with `--option library=PATH`";
        let library = loader::open(name, remedy).or_else(|error| {
            let file = (name == LIBRARY_FILE).then(in_wheel).flatten().ok_or(error)?;
            loader::open(&file.to_string_lossy(), remedy)
        })?;
        // SAFETY: the declarations are those of NIXL's wrapper.h, and the library is never unloaded.
        let api = unsafe { Api::load(Box::leak(Box::new(library))) };
        let api = api.map_err(|error| loader::unfit(name, "libnixl_capi of NIXL 1.0", &error))?;
        let file = loader::file_of(api.nixl_capi_destroy_agent as *const c_void);
        let about = format!("NIXL at {}", file.as_deref().unwrap_or(name));
        Ok(Box::leak(Box::new(Self { api, about })))
    }
}

/// An object that a single call destroys.
pub struct Object {
    pub handle: Handle,
    destroy: unsafe extern "C" fn(Handle) -> Status,
}

impl Object {
    /// `create` is given the place for the handle.
    ///
    /// # Safety
    /// `destroy` is the function for the kind of object that `create` makes.
    pub unsafe fn new(
        create: impl FnOnce(&mut Handle) -> Result<()>,
        destroy: unsafe extern "C" fn(Handle) -> Status,
    ) -> Result<Self> {
        let mut handle = null_mut();
        create(&mut handle).map(|()| Self { handle, destroy })
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: the object is live, and `new` was given its function.
        unsafe { (self.destroy)(self.handle) };
    }
}

/// Creates an [`Object`]. The last parameter of the creating function is left out.
macro_rules! object {
    ($library:expr, $create:ident($($argument:expr),*), $destroy:ident) => {
        $crate::nixl::library::Object::new(
            |handle| call!($library, $create($($argument,)* handle)),
            $library.api.$destroy,
        )
    };
}
pub(super) use object;
