//! Placing host memory on a NUMA node.

use std::ffi::{c_int, c_uint};
use std::io;

use bench_core::{Error, Result, host};

/// One bit for each node that the kernel can have.
type Mask = [u64; 16];
/// The kernel reads one bit less than it is told.
const MASK_BITS: usize = 8 * size_of::<Mask>() + 1;

fn mask(node: u32) -> Result<Mask> {
    let nodes = host::read("/sys/devices/system/node/has_memory").unwrap_or_else(|| "0".into());
    if !host::parse_cpus(&nodes).is_ok_and(|nodes| nodes.contains(&(node as usize))) {
        let message = format!("there is no NUMA node {node} with memory; choose from {nodes}");
        return Err(Error::unsupported(message));
    }
    let mut mask = Mask::default();
    mask[node as usize / 64] = 1 << (node % 64);
    Ok(mask)
}

fn check(status: libc::c_long, node: u32) -> Result<()> {
    let error = io::Error::last_os_error();
    let remedy = match error.raw_os_error() {
        _ if status == 0 => return Ok(()),
        Some(libc::EIO) => "the library has pinned its pages on another node; use allocator=user",
        _ => "a container needs CAP_SYS_NICE and that node in its cpuset",
    };
    Err(Error::unsupported(format!("binding memory to NUMA node {node}: {error}; {remedy}")))
}

/// Puts a range on a node. It fails if pages that lie elsewhere cannot be moved.
pub fn bind(address: usize, len: usize, node: u32) -> Result<()> {
    const MPOL_MF_STRICT: c_uint = 1;
    const MPOL_MF_MOVE: c_uint = 2;
    let (mask, flags) = (mask(node)?, MPOL_MF_STRICT | MPOL_MF_MOVE);
    let start = address - address % rustix::param::page_size();
    let len = address + len - start;
    // SAFETY: mbind changes where pages lie, not what they hold, and it reads only `mask`.
    let status = unsafe {
        libc::syscall(libc::SYS_mbind, start, len, libc::MPOL_BIND, &mask, MASK_BITS, flags)
    };
    check(status, node)
}

/// Does `work` while the calling thread's new pages come from this node, if one is given.
///
/// It is for a library that pins the memory which it allocates, since pinned pages cannot be moved.
pub fn allocating_on<T>(node: Option<u32>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(node) = node else { return work() };
    let set_policy = |mode: c_int, mask: &Mask| {
        // SAFETY: it reads only `mask`.
        check(unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask, MASK_BITS) }, node)
    };
    let (wanted, mut mode, mut before) = (mask(node)?, 0 as c_int, Mask::default());
    // SAFETY: it writes only to `mode` and `before`.
    let status = unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &mut mode, &mut before, MASK_BITS, 0usize, 0usize)
    };
    check(status, node)?;
    set_policy(libc::MPOL_BIND, &wanted)?;
    let result = work();
    set_policy(mode, &before).and(result)
}
