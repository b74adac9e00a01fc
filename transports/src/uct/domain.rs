//! The loaded library, its transports and devices, and the memory domain that one of them uses.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use bench_core::model::memory::Memory;
use bench_core::{Error, Result};

use super::sys::*;
use crate::common::loader;
use crate::ucx;

/// Calls a UCT function that returns a status. On failure, the error names the function.
macro_rules! call {
    ($library:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $library.ucx.check(($library.api.$function)($($argument),*), stringify!($function))
    };
}
pub(super) use call;

/// An output of UCT, with room for the fields that later versions add to it.
#[repr(C)]
#[derive(Default)]
pub struct WithRoom<T>(pub T, [u64; 32]);

pub struct Library {
    pub ucx: &'static ucx::Library,
    pub api: Uct,
    /// From UCX 1.16 on, cuda_ipc packs a key only through this, which no installed header declares.
    pack_key_of_range: Option<MkeyPackV2>,
}

/// `uct_md_mkey_pack_v2`. Its parameters are a field mask and flags.
type MkeyPackV2 =
    unsafe extern "C" fn(uct_md_h, uct_mem_h, usize, usize, &[u64; 2], *mut u8) -> ucs_status_t;

/// A transport on a device, and the memory domain that offers it.
#[derive(Clone, PartialEq)]
pub struct Resource {
    pub tl: String,
    pub device: String,
    component: uct_component_h,
    md_name: CString,
}

// SAFETY: a component is a static object of the library.
unsafe impl Send for Resource {}

fn name(characters: &[c_char]) -> &CStr {
    // SAFETY: UCT ends each name with a zero.
    unsafe { CStr::from_ptr(characters.as_ptr()) }
}

impl Library {
    /// Loads libuct by way of the libucp that depends on it, because only libucp tells the version.
    pub fn open(name: &str) -> Result<&'static Self> {
        let ucx = ucx::Library::open(name)?;
        // SAFETY: the declarations are those of UCX 1.13, which later versions keep.
        let (pack, api) = unsafe {
            let library = loader::open(name, "install UCX")?;
            (
                library.get(b"uct_md_mkey_pack_v2\0").ok().map(|function| *function),
                Uct::from_library(library),
            )
        };
        let api = api.map_err(|error| loader::unfit(name, "libucp of UCX 1.13", &error))?;
        Ok(Box::leak(Box::new(Self {
            ucx,
            api,
            pack_key_of_range: pack.filter(|_| ucx.version >= (1, 16)),
        })))
    }

    /// Lists the transports of every memory domain that can be opened.
    pub fn resources(&'static self) -> Result<Vec<Resource>> {
        let (mut list, mut count, mut resources) = (null_mut(), 0, Vec::new());
        // SAFETY: the list has `count` components, and is released once they are copied.
        let components = unsafe {
            call!(self, uct_query_components(&mut list, &mut count))?;
            let components = std::slice::from_raw_parts(list, count as usize).to_vec();
            self.api.uct_release_component_list(list);
            components
        };
        for component in components {
            for md_name in self.md_names(component)? {
                if let Ok(domain) = Domain::open_md(self, component, &md_name) {
                    let resource =
                        |(tl, device)| Resource { tl, device, component, md_name: md_name.clone() };
                    resources.extend(domain.transports()?.into_iter().map(resource));
                }
            }
        }
        Ok(resources)
    }

    fn md_names(&self, component: uct_component_h) -> Result<Vec<CString>> {
        let field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT.into();
        let mut attr = uct_component_attr_t { field_mask, ..Default::default() };
        // SAFETY: the second call fills as many entries as the first has counted.
        unsafe {
            call!(self, uct_component_query(component, &mut attr))?;
            let mut mds = vec![uct_md_resource_desc_t::default(); attr.md_resource_count as usize];
            attr.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES.into();
            attr.md_resources = mds.as_mut_ptr();
            call!(self, uct_component_query(component, &mut attr))?;
            Ok(mds.iter().map(|md| name(&md.md_name).into()).collect())
        }
    }
}

/// An open memory domain.
pub struct Domain {
    pub library: &'static Library,
    pub md: uct_md_h,
    component: uct_component_h,
    attr: uct_md_attr_t,
}

// SAFETY: UCT lets the interfaces of several threads share a memory domain.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

impl Domain {
    pub fn open(library: &'static Library, resource: &Resource) -> Result<Self> {
        Self::open_md(library, resource.component, &resource.md_name)
    }

    fn open_md(library: &'static Library, component: uct_component_h, name: &CStr) -> Result<Self> {
        let (mut config, mut md) = (null_mut(), null_mut());
        let mut attr = WithRoom::<uct_md_attr_t>::default();
        // SAFETY: the outputs are live, and the configuration is released after its last use.
        unsafe {
            call!(library, uct_md_config_read(component, null(), null(), &mut config))?;
            let opened = call!(library, uct_md_open(component, name.as_ptr(), config, &mut md));
            library.api.uct_config_release(config.cast());
            opened?;
            call!(library, uct_md_query(md, (&raw mut attr).cast()))?;
        }
        Ok(Self { library, md, component, attr: attr.0 })
    }

    fn transports(&self) -> Result<Vec<(String, String)>> {
        let (mut list, mut count) = (null_mut(), 0);
        // SAFETY: the list has `count` entries, and is released once they are copied.
        unsafe {
            call!(self.library, uct_md_query_tl_resources(self.md, &mut list, &mut count))?;
            let text = |characters: &[c_char]| name(characters).to_string_lossy().into_owned();
            let entries = (0..count as usize).map(|index| &*list.add(index));
            let names =
                entries.map(|entry| (text(&entry.tl_name), text(&entry.dev_name))).collect();
            self.library.api.uct_release_tl_resource_list(list);
            Ok(names)
        }
    }

    fn has(&self, flag: u32) -> bool {
        self.attr.cap.flags & u64::from(flag) != 0
    }

    /// Whether the transport can reach this kind of memory when putget has allocated it.
    pub fn can_register(&self, memory: Memory) -> bool {
        self.has(UCT_MD_FLAG_REG)
            && self.attr.cap.reg_mem_types >> ucx::memory_type(memory) & 1 == 1
    }

    /// Whether the transport reaches this memory without a key, as cma does host memory.
    pub fn needs_no_key(&self, memory: Memory) -> bool {
        !memory.on_device() && !self.has(UCT_MD_FLAG_NEED_RKEY | UCT_MD_FLAG_NEED_MEMH)
    }

    /// Whether the transport reaches only host memory that it has allocated, as posix and sysv do.
    pub fn must_allocate(&self) -> bool {
        self.has(UCT_MD_FLAG_ALLOC) && !self.has(UCT_MD_FLAG_REG)
    }

    /// Allocates host memory as ucx_perftest does: from the domain if that is needed, and otherwise in
    /// transparent huge pages, which [`Self::register`] must then register.
    pub fn allocate(self: &Arc<Self>, len: usize) -> Result<Registration> {
        let methods: &[_] = if self.must_allocate() {
            &[UCT_ALLOC_METHOD_MD]
        } else {
            &[UCT_ALLOC_METHOD_THP, UCT_ALLOC_METHOD_MMAP]
        };
        let fields = UCT_MEM_ALLOC_PARAM_FIELD_FLAGS
            | UCT_MEM_ALLOC_PARAM_FIELD_MEM_TYPE
            | UCT_MEM_ALLOC_PARAM_FIELD_MDS;
        let mut params = uct_mem_alloc_params_t {
            field_mask: fields.into(),
            flags: UCT_MD_MEM_ACCESS_ALL,
            mem_type: UCS_MEMORY_TYPE_HOST,
            ..Default::default()
        };
        (params.mds.mds, params.mds.count) = (&self.md, 1);
        let mut memory = Box::<WithRoom<uct_allocated_memory_t>>::default();
        let output = (&raw mut *memory).cast();
        // SAFETY: the parameters and the output are live.
        unsafe {
            call!(
                self.library,
                uct_mem_alloc(len, methods.as_ptr(), methods.len() as u32, &params, output)
            )
        }?;
        let (address, memh) = (memory.0.address as usize, memory.0.memh);
        Ok(Registration { domain: self.clone(), address, len, memh, allocated: Some(memory) })
    }

    /// The caller must keep the memory alive as long as the registration.
    pub fn register(self: &Arc<Self>, address: usize, len: usize) -> Result<Registration> {
        let (mut memh, start) = (null_mut(), address as *mut c_void);
        // SAFETY: the range is that of a live buffer.
        unsafe {
            call!(
                self.library,
                uct_md_mem_reg(self.md, start, len, UCT_MD_MEM_ACCESS_ALL, &mut memh)
            )
        }?;
        Ok(Registration { domain: self.clone(), address, len, memh, allocated: None })
    }

    /// Unpacks what [`Registration::packed_key`] returned on the other side.
    pub fn unpack_key(self: &Arc<Self>, packed: &[u8]) -> Result<RemoteKey> {
        if packed.len() != self.key_len() {
            return Err(Error::failed(
                "the two sides' versions of UCT pack their keys differently",
            ));
        }
        let mut bundle = uct_rkey_bundle_t::default();
        if !packed.is_empty() {
            let packed = packed.as_ptr().cast();
            // SAFETY: the key has the length that this domain expects.
            unsafe { call!(self.library, uct_rkey_unpack(self.component, packed, &mut bundle)) }?;
        }
        Ok(RemoteKey { domain: (!packed.is_empty()).then(|| self.clone()), bundle })
    }

    fn key_len(&self) -> usize {
        if self.has(UCT_MD_FLAG_NEED_RKEY) { self.attr.rkey_packed_size } else { 0 }
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: everything that uses the domain holds a reference to it.
        unsafe { self.library.api.uct_md_close(self.md) }
    }
}

/// Memory that a domain has registered or allocated.
pub struct Registration {
    domain: Arc<Domain>,
    pub address: usize,
    len: usize,
    pub memh: uct_mem_h,
    allocated: Option<Box<WithRoom<uct_allocated_memory_t>>>,
}

// SAFETY: a memory handle belongs to no thread, and is not changed.
unsafe impl Send for Registration {}
// SAFETY: as above.
unsafe impl Sync for Registration {}

impl Registration {
    pub fn packed_key(&self) -> Result<Vec<u8>> {
        let (Domain { library, md, .. }, mut key) = (&*self.domain, vec![0; self.domain.key_len()]);
        // SAFETY: the key has the length that the domain asks for.
        let status = unsafe {
            match library.pack_key_of_range {
                _ if key.is_empty() => UCS_OK,
                Some(pack) => {
                    pack(*md, self.memh, self.address, self.len, &[0; 2], key.as_mut_ptr())
                }
                None => library.api.uct_md_mkey_pack(*md, self.memh, key.as_mut_ptr().cast()),
            }
        };
        library.ucx.check(status, "uct_md_mkey_pack")?;
        Ok(key)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let Domain { library, md, .. } = &*self.domain;
        // SAFETY: no operation on the memory is in flight any more.
        unsafe {
            match &self.allocated {
                Some(memory) => library.api.uct_mem_free((&raw const **memory).cast()),
                None => library.api.uct_md_mem_dereg(*md, self.memh),
            }
        };
    }
}

#[derive(Default)]
pub struct RemoteKey {
    /// It is `None` if the transport needs no key.
    domain: Option<Arc<Domain>>,
    pub bundle: uct_rkey_bundle_t,
}

impl RemoteKey {
    /// Returns the local address of `remote`, if the domain has mapped that memory into this process.
    pub fn mapping_of(&mut self, remote: u64) -> Option<usize> {
        let Domain { library, component, .. } = **self.domain.as_ref()?;
        let mut near = null_mut();
        // SAFETY: the key and the output are live.
        let status =
            unsafe { library.api.uct_rkey_ptr(component, &mut self.bundle, remote, &mut near) };
        (status == UCS_OK).then_some(near as usize)
    }
}

impl Drop for RemoteKey {
    fn drop(&mut self) {
        if let Some(domain) = &self.domain {
            // SAFETY: the endpoint that used the key has been destroyed.
            unsafe { domain.library.api.uct_rkey_release(domain.component, &self.bundle) };
        }
    }
}
