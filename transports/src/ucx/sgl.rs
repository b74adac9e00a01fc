//! A put of many blocks in one call, with the scatter-gather list (SGL) datatype of UCX 1.23.
//!
//! The generated declarations are those of UCX 1.13, so the few that this needs are written here.

use std::ffi::c_void;
use std::ptr::null;

use bench_core::measure::blocks::BlockList;
use bench_core::model::memory::SrcDst;

use super::sys::*;

/// UCX 1.22 declares the datatype, but finds no protocol for it.
pub const FIRST_VERSION: (u32, u32) = (1, 23);
pub const DATATYPE: ucp_datatype_t = 4;
/// `UCP_OP_ATTR_FIELD_REMOTE_DATATYPE`, `_REMOTE` and `_REMOTE_COUNT`
pub const REMOTE_FIELDS: u32 = 0b111 << 9;
/// `UCP_REMOTE_ADDR_INVALID`
pub const NO_ADDRESS: u64 = u64::MAX;

/// The fields that later versions have at the end of `ucp_request_param_t`.
#[repr(C)]
pub struct RemoteParams {
    datatype: ucp_datatype_t,
    list: *const c_void,
    count: usize,
}

impl RemoteParams {
    pub const UNUSED: Self = Self { datatype: 0, list: null(), count: 0 };
}

/// `ucp_dt_local_sgl_t` and `ucp_dt_remote_sgl_t`, which start alike. `handles` are the memory handles
/// or the remote keys.
#[repr(C)]
struct Descriptor {
    field_mask: u64,
    addresses: *const usize,
    lengths: *const usize,
    handles: *const usize,
    unused: [usize; 2],
}

pub struct Sgl {
    descriptors: SrcDst<Descriptor>,
    addresses: SrcDst<Box<[usize]>>,
    _constants: [Box<[usize]>; 3],
}

impl Sgl {
    pub fn new(blocks: usize, size: usize, handle: ucp_mem_h, key: ucp_rkey_h) -> Box<Self> {
        let array = |value: usize| vec![value; blocks].into_boxed_slice();
        let addresses = SrcDst { source: array(0), destination: array(0) };
        let [lengths, handles, keys] = [size, handle as usize, key as usize].map(array);
        let describe = |addresses: &[usize], handles: &[usize]| Descriptor {
            field_mask: 0b111,
            addresses: addresses.as_ptr(),
            lengths: lengths.as_ptr(),
            handles: handles.as_ptr(),
            unused: [0; 2],
        };
        let descriptors = SrcDst {
            source: describe(&addresses.source, &handles),
            destination: describe(&addresses.destination, &keys),
        };
        Box::new(Self { descriptors, addresses, _constants: [lengths, handles, keys] })
    }

    /// The address to give to `ucp_put_nbx` as its buffer.
    pub fn local(&self) -> usize {
        &raw const self.descriptors.source as usize
    }

    pub fn remote(&self) -> RemoteParams {
        let list = (&raw const self.descriptors.destination).cast();
        RemoteParams { datatype: DATATYPE, list, count: self.addresses.source.len() }
    }

    pub fn set_blocks(&mut self, bases: SrcDst<usize>, blocks: BlockList) {
        let places = self.addresses.source.iter_mut().zip(&mut self.addresses.destination);
        for ((from, to), at) in places.zip(blocks.iter()) {
            (*from, *to) = (bases.source + at.source, bases.destination + at.destination);
        }
    }
}
