//! Copies the blocks of a request on a GPU.

use bench_core::Result;
use bench_core::measure::blocks::BlockList;
use bench_core::model::case::{BlockLayout, Case};
use bench_core::model::memory::SrcDst;
use cudarc::driver::sys::CUstream;

use super::copy_plan::{CopyPlan, has_pageable, is_device_timed};
use super::engine::batch::BatchCopy;
use super::engine::task::Task;
use super::options::{ENGINE, EngineKind};
use crate::common::blocks::{BLOCKS_PER_ROUND, Split};
use crate::gpu::{Gather, Gpu, Kernels, PinnedBlock, call};

/// A launch of the gather kernel takes at most this many blocks, so that the GPU copies one part of a
/// very long request while the host lists the next.
const BLOCKS_PER_LAUNCH: usize = 1 << 17;

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    Gather,
    /// One thread loads each block after the one before it has arrived.
    Serial,
    Batch,
    EachBlock,
    /// One copy of blocks that are contiguous in both buffers.
    Merged,
}

impl Method {
    pub fn of(case: &Case) -> Self {
        match Some(ENGINE.get(case)).filter(|_| ENGINE.is_set(case)) {
            Some(EngineKind::Sm) => Self::Gather,
            Some(EngineKind::Serial) => Self::Serial,
            Some(EngineKind::Batch) => Self::Batch,
            Some(EngineKind::Copy) => Self::EachBlock,
            _ if case.block_layout == BlockLayout::Contiguous => Self::Merged,
            _ if has_pageable(case) => Self::EachBlock,
            _ => Self::Gather,
        }
    }

    fn blocks_per_part(self, case: &Case) -> usize {
        let most = match self {
            Self::Gather => BLOCKS_PER_LAUNCH,
            Self::EachBlock => BLOCKS_PER_ROUND,
            Self::Serial | Self::Batch | Self::Merged => usize::MAX,
        };
        most.min(case.blocks as usize)
    }
}

pub fn split(case: &Case) -> Split {
    if CopyPlan::of(case) == CopyPlan::Eager {
        return Split::new(1, "a message for each block");
    }
    Split::new(Method::of(case).blocks_per_part(case), "")
}

/// The blocks of one part of a request.
pub enum List {
    /// For a kernel: the slots of the source and then those of the destination, in pinned memory.
    Slots {
        memory: PinnedBlock,
        gather: Gather,
    },
    Addresses {
        sources: Vec<u64>,
        destinations: Vec<u64>,
    },
}

/// Writes the slots of the source and then those of the destination. Returns the bytes of one slot.
///
/// # Safety
/// There is room for both at `address`, and nothing else uses that memory meanwhile.
#[inline]
unsafe fn write_list<T: Copy>(address: usize, slots: SrcDst<&[T]>) -> usize {
    for (half, slots) in slots.both().into_iter().enumerate() {
        // SAFETY: the caller guarantees the room.
        unsafe {
            let place = (address as *mut T).add(half * slots.len());
            place.copy_from_nonoverlapping(slots.as_ptr(), slots.len());
        }
    }
    size_of::<T>()
}

pub struct BlockCopier {
    method: Method,
    gpu: &'static Gpu,
    kernels: &'static Kernels,
    batch: Option<(BatchCopy, Vec<usize>)>,
    bases: SrcDst<usize>,
    size: usize,
    blocks_per_part: usize,
}

impl BlockCopier {
    /// Without `direct` access to both buffers, only the driver's own copies work.
    pub fn new(task: Task, direct: bool) -> Result<Self> {
        let (chosen, size) = (Method::of(task.case), task.case.size as usize);
        let blocks_per_part = chosen.blocks_per_part(task.case);
        let method = if direct || chosen == Method::Merged { chosen } else { Method::EachBlock };
        let batch = (method == Method::Batch).then(BatchCopy::find).transpose()?;
        Ok(Self {
            method,
            gpu: task.gpu,
            kernels: task.gpu.kernels()?,
            batch: batch.map(|function| (function, vec![size; blocks_per_part])),
            bases: if matches!(method, Method::Gather | Method::Serial) {
                task.views
            } else {
                task.bases
            },
            size,
            blocks_per_part,
        })
    }

    /// Whether launches should alternate between two streams, so that each starts while the last
    /// tiles of the one before it end.
    pub fn overlaps(&self, case: &Case) -> bool {
        self.method == Method::Gather && case.window > 1 && !is_device_timed(case)
    }

    pub fn describe(&self) -> String {
        String::from(match self.method {
            Method::Gather => "gather kernel",
            Method::Serial => "one thread of a kernel, which loads one block at a time",
            Method::Batch => "batched copies, all blocks in a call",
            Method::EachBlock => "copy engine, a call for each block",
            Method::Merged => "copy engine, one call for all blocks",
        })
    }

    pub fn new_list(&self) -> Result<List> {
        if !matches!(self.method, Method::Gather | Method::Serial) {
            let count = if self.method == Method::Merged { 1 } else { self.blocks_per_part };
            let [sources, destinations] = [(); 2].map(|()| Vec::with_capacity(count));
            return Ok(List::Addresses { sources, destinations });
        }
        let memory = PinnedBlock::allocate(self.gpu, 2 * self.blocks_per_part * size_of::<u32>())?;
        let slots = self.gpu.view_of_pinned(memory.address)?;
        Ok(List::Slots { memory, gather: Gather::new(slots, self.size) })
    }

    #[inline]
    pub fn set_blocks(&self, list: &mut List, blocks: BlockList) {
        let SrcDst { source, destination } = self.bases;
        match list {
            List::Slots { memory, gather } => {
                assert!(blocks.len() <= self.blocks_per_part);
                // SAFETY: the memory has room for the list in 32 bits, and no kernel is reading it.
                gather.slot_bytes = unsafe {
                    match blocks.short_slots {
                        Some(slots) => write_list(memory.address, slots),
                        None => write_list(memory.address, blocks.slots),
                    }
                };
                gather.set_list(blocks.slots);
                gather.pitch = blocks.pitch;
                gather.rows =
                    SrcDst { source: source + blocks.at, destination: destination + blocks.at };
            }
            List::Addresses { sources, destinations } => {
                let count = if self.method == Method::Merged { 1 } else { blocks.len() };
                sources.clear();
                destinations.clear();
                for at in blocks.iter().take(count) {
                    sources.push((source + at.source) as u64);
                    destinations.push((destination + at.destination) as u64);
                }
            }
        }
    }

    /// # Safety
    /// Both buffers and the list live, and the list stays unchanged, until the stream has finished.
    #[inline]
    pub unsafe fn copy(&self, stream: CUstream, list: &List) -> Result<()> {
        // SAFETY: the caller guarantees that the memory is valid.
        unsafe {
            match (list, &self.batch) {
                (List::Slots { gather, .. }, _) if self.method == Method::Serial => {
                    self.kernels.load_serially(stream, gather)
                }
                (List::Slots { gather, .. }, _) => self.kernels.gather(stream, gather),
                (List::Addresses { sources, destinations }, Some((batch, sizes))) => {
                    batch.copy(stream, destinations, sources, sizes)
                }
                (List::Addresses { sources, destinations }, None) => {
                    let blocks =
                        if self.method == Method::Merged { self.blocks_per_part } else { 1 };
                    (destinations.iter().zip(sources)).try_for_each(|(&to, &from)| {
                        call!(cuMemcpyAsync(to, from, blocks * self.size, stream))
                    })
                }
            }
        }
    }
}
