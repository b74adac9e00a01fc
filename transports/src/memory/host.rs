//! Buffers in host memory, of the kinds `host`, `huge` and `pinned`.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::{io, slice};

use bench_core::measure::buffer::{AllocRequest, IpcHandle, Storage};
use bench_core::measure::fill_pattern::{FillPattern, Mismatch, Origins};
use bench_core::measure::layout::StridedRange;
use bench_core::model::memory::{Memory, MemoryKind};
use bench_core::os::host;
use bench_core::{Context, Error, Result};
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, memfd_create};

use super::{Sharing, numa, within};
use crate::gpu::{Gpu, Pin, PinnedBlock};

/// Other processes and devices share a buffer, so it is never borrowed as `&mut [u8]`. Instead, the
/// fill pattern is generated in blocks of this size, which stay in the cache, and copied in.
const FILL_BLOCK: usize = 8 << 10;

pub struct HostBuffer {
    address: usize,
    len: usize,
    memory: Memory,
    file: Option<File>,
    // Fields drop in order, and the pages must be unpinned before they are unmapped.
    _pin: Option<Pin>,
    _owner: Box<dyn Send + Sync>,
}

/// Copies between host addresses.
///
/// # Safety
/// Both ranges are live and do not overlap.
#[inline(always)]
pub unsafe fn copy(from: usize, to: usize, len: usize) {
    // SAFETY: the caller guarantees that the ranges are live and do not overlap.
    unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, len) }
}

/// Checks that `len` more bytes of host memory fit. A trial checks its own buffers together
/// beforehand, so this matters for the buffers that a back end adds.
pub fn check_room(len: usize) -> Result<()> {
    bench_core::os::memory_limits::check("a buffer", len as u64).map_err(|why| {
        Error::unsupported(format!("{why}; lower `size`, `working-set` or `window`"))
    })
}

impl HostBuffer {
    pub fn allocate(request: AllocRequest, sharing: Sharing) -> Result<Self> {
        // Memory from `cuMemHostAlloc` copies a little faster than pages that are pinned afterwards,
        // but it can neither be shared nor be bound to a NUMA node.
        if (request.memory.kind, sharing, request.numa)
            == (MemoryKind::Pinned, Sharing::Private, None)
        {
            check_room(request.len)?;
            let block = PinnedBlock::allocate(Gpu::of(request.memory)?, request.len)?;
            // SAFETY: the block is that long, and lives as long as the buffer.
            return unsafe { Self::adopt(block.address, request, block) };
        }
        let (mapping, file) = match (request.memory.kind, sharing) {
            (MemoryKind::Huge, _) => map_huge(request.len)?,
            (_, Sharing::Shared) => {
                check_room(request.len)?;
                map_file(request.len, MemfdFlags::empty()).context("mapping shared memory")?
            }
            (_, Sharing::Private) => {
                check_room(request.len)?;
                let mapping = MmapOptions::new().len(request.len).map_anon();
                (mapping.context("mapping memory")?.into(), None)
            }
        };
        let (address, len) = (mapping.as_ptr() as usize, mapping.len());
        // SAFETY: the mapping is that long, and lives as long as the buffer.
        let mut buffer = unsafe { Self::adopt(address, AllocRequest { len, ..request }, mapping) }?;
        buffer.file = file;
        if request.memory.kind == MemoryKind::Pinned {
            buffer._pin = Some(Pin::new(Gpu::of(request.memory)?, address, len)?);
        }
        Ok(buffer)
    }

    /// Wraps memory that something else allocated.
    ///
    /// # Safety
    /// `address` is `request.len` bytes of writable host memory for as long as `owner` lives.
    pub unsafe fn adopt(
        address: usize,
        request: AllocRequest,
        owner: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let AllocRequest { memory, len, numa } = request;
        numa.map_or(Ok(()), |node| numa::bind(address, len, node))?;
        Ok(Self { address, len, memory, file: None, _pin: None, _owner: Box::new(owner) })
    }

    /// Borrows part of the buffer. The verifier calls this only while no transfer is in flight.
    fn bytes(&self, at: usize, len: usize) -> &[u8] {
        // SAFETY: the range is inside the buffer, and nothing writes to it meanwhile.
        unsafe { slice::from_raw_parts(within(self, at, len) as *const u8, len) }
    }
}

fn map_file(len: usize, flags: MemfdFlags) -> io::Result<(MmapRaw, Option<File>)> {
    let file = File::from(memfd_create("putget", flags | MemfdFlags::CLOEXEC)?);
    file.set_len(len as u64)?;
    Ok((MmapRaw::map_raw(&file)?, Some(file)))
}

pub fn huge_page_size() -> usize {
    host::bytes_field("/proc/meminfo", "Hugepagesize").unwrap_or(2 << 20) as usize
}

/// Maps reserved huge pages. Transparent ones are not used, because the kernel may silently give
/// small pages instead.
fn map_huge(len: usize) -> Result<(MmapRaw, Option<File>)> {
    let page = huge_page_size();
    map_file(len.next_multiple_of(page), MemfdFlags::HUGETLB).map_err(|error| {
        Error::unsupported(format!(
            "too few huge pages are free ({error}); reserve {} for each buffer of each side with \
             `sysctl vm.nr_hugepages=N`",
            len.div_ceil(page)
        ))
    })
}

impl Storage for HostBuffer {
    fn address(&self) -> usize {
        self.address
    }

    fn len(&self) -> usize {
        self.len
    }

    fn memory(&self) -> Memory {
        self.memory
    }

    fn export(&self) -> Result<IpcHandle> {
        let process = std::process::id();
        let file = |file: &File| IpcHandle::File { process, descriptor: file.as_raw_fd() };
        Ok(self.file.as_ref().map_or(IpcHandle::Private, file))
    }

    fn make_current(&self) -> Result<()> {
        if self.memory.needs_cuda() { Gpu::of(self.memory).map(drop) } else { Ok(()) }
    }

    fn fill(&self, rows: StridedRange, pattern: FillPattern, origins: Origins) -> Result<()> {
        let mut block = [0; FILL_BLOCK];
        for row in 0..rows.count {
            let origin = origins.of(rows, row);
            for skip in (0..rows.len).step_by(FILL_BLOCK) {
                let block = &mut block[..FILL_BLOCK.min(rows.len - skip)];
                pattern.fill(origin + skip, block);
                self.write(rows.at(row) + skip, block)?;
            }
        }
        Ok(())
    }

    #[cfg(target_arch = "x86_64")]
    fn evict(&self, rows: StridedRange) {
        let len = rows.end() - rows.start;
        // SAFETY: the range is inside the buffer, and no transfer is in flight.
        unsafe { super::cache::evict(within(self, rows.start, len), len) }
    }

    fn check(
        &self,
        rows: StridedRange,
        pattern: FillPattern,
        origins: Origins,
    ) -> Result<Option<Mismatch>> {
        let check = |row| {
            let (at, origin) = (rows.at(row), origins.of(rows, row));
            let found = pattern.check(origin, self.bytes(at, rows.len))?;
            Some(Mismatch { first: at + (found.first - origin), ..found })
        };
        Ok((0..rows.count).map(check).fold(None, Mismatch::then))
    }

    fn read(&self, at: usize, into: &mut [u8]) -> Result<()> {
        into.copy_from_slice(self.bytes(at, into.len()));
        Ok(())
    }

    fn write(&self, at: usize, from: &[u8]) -> Result<()> {
        // SAFETY: the range is inside the buffer, and no slice of the buffer outlives a call.
        unsafe { copy(from.as_ptr() as usize, within(self, at, from.len()), from.len()) };
        Ok(())
    }
}
