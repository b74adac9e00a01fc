//! Where the blocks of a request lie in a row, and the order in which each request lists them.
//!
//! A row has one slot for each block. Block n of the table leaves the source from one slot and
//! arrives in another slot of the destination.

use std::ops::Range;

use super::fill_pattern::mix;
use super::layout::StridedRange;
use crate::model::case::{BlockLayout, Case};
use crate::model::memory::SrcDst;

/// The gap after a block is as long as the block, up to this length. It keeps a library from merging
/// two blocks, and verification checks that nothing was written to it.
const MAX_GAP: usize = 4096;
/// The seeds are fixed, so that every run of a case moves the same blocks.
const SEEDS: SrcDst<u64> = SrcDst { source: 1, destination: 2 };
const ORDER_SEED: u64 = 3;

/// The distance between the starts of two slots.
pub fn pitch(case: &Case) -> usize {
    let size = case.size as usize;
    size + if case.block_layout == BlockLayout::Contiguous { 0 } else { size.min(MAX_GAP) }
}

/// The bytes of these rows that a transfer writes. With `blocks`, each block is a row of the result.
pub fn payload(case: &Case, rows: StridedRange) -> StridedRange {
    if !case.has_blocks() {
        return rows;
    }
    let count = rows.count * case.blocks as usize;
    StridedRange { start: rows.start, len: case.size as usize, stride: pitch(case), count }
}

pub struct BlockTable {
    count: usize,
    size: usize,
    pitch: usize,
    is_scattered: bool,
    /// The slot of each block. Each table is stored twice in a row, so that a list which starts in
    /// the middle is still one slice.
    slots: SrcDst<Vec<u32>>,
    /// The same in 16 bits, if they fit.
    short_slots: Option<SrcDst<Vec<u16>>>,
}

/// Some of the blocks of one request.
#[derive(Clone, Copy)]
pub struct BlockList<'t> {
    /// The offset of the row in both buffers.
    pub at: usize,
    pub size: usize,
    pub pitch: usize,
    /// The slot of each block, counted from the start of the row.
    pub slots: SrcDst<&'t [u32]>,
    /// The same in 16 bits, if they fit. Such a list is copied in half the time.
    pub short_slots: Option<SrcDst<&'t [u16]>>,
}

#[inline]
fn part<T>(slots: &SrcDst<Vec<T>>, range: Range<usize>) -> SrcDst<&[T]> {
    SrcDst { source: &slots.source[range.clone()], destination: &slots.destination[range] }
}

impl BlockTable {
    pub fn of(case: &Case) -> Self {
        let is_scattered = case.block_layout == BlockLayout::Scattered;
        let slots = |seed| {
            let mut slots: Vec<u32> = (0..case.blocks).collect();
            for last in (1..slots.len()).rev().filter(|_| is_scattered) {
                slots.swap(last, (mix(seed, last as u64) % (last as u64 + 1)) as usize);
            }
            slots.repeat(2)
        };
        let slots = SrcDst { source: slots(SEEDS.source), destination: slots(SEEDS.destination) };
        let short =
            |slots: &[u32]| slots.iter().map(|&slot| slot.try_into().ok()).collect::<Option<_>>();
        let short_slots = short(&slots.source).zip(short(&slots.destination));
        Self {
            count: case.blocks as usize,
            size: case.size as usize,
            pitch: pitch(case),
            is_scattered,
            slots,
            short_slots: short_slots.map(|(source, destination)| SrcDst { source, destination }),
        }
    }

    /// Returns a range of the list of a link's n-th request, for the row at offset `at`. Each
    /// scattered request starts at another block of the table, so its list differs from the last.
    #[inline(always)]
    pub fn list(&self, at: usize, request: u64, range: Range<usize>) -> BlockList<'_> {
        let first =
            if self.is_scattered { mix(ORDER_SEED, request) % self.count as u64 } else { 0 };
        let range = first as usize + range.start..first as usize + range.end;
        let short_slots = self.short_slots.as_ref().map(|slots| part(slots, range.clone()));
        BlockList {
            at,
            size: self.size,
            pitch: self.pitch,
            slots: part(&self.slots, range),
            short_slots,
        }
    }

    /// For each slot of the destination, the slot of the source that its block comes from.
    pub(crate) fn origins(&self) -> Vec<u32> {
        let mut origins = vec![0; self.count];
        for (&from, &to) in self.slots.source.iter().zip(&self.slots.destination[..self.count]) {
            origins[to as usize] = from;
        }
        origins
    }
}

#[allow(clippy::len_without_is_empty, reason = "no list is empty")]
impl BlockList<'_> {
    #[inline]
    pub fn len(&self) -> usize {
        self.slots.source.len()
    }

    /// The offsets of a block in the two buffers.
    #[inline]
    pub fn offsets(&self, index: usize) -> SrcDst<usize> {
        let at = |slots: &[u32]| self.at + slots[index] as usize * self.pitch;
        SrcDst { source: at(self.slots.source), destination: at(self.slots.destination) }
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = SrcDst<usize>> {
        (0..self.len()).map(|index| self.offsets(index))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use strum::VariantArray;

    use super::*;
    use crate::model::case::{Mode, Op};

    fn case(blocks: u32, size: u64, block_layout: BlockLayout) -> Case {
        Case { blocks, block_layout, ..Case::new("shm", Op::Put, Mode::Completion, size) }
    }

    #[test]
    fn scattered_lists_differ_between_sides_and_requests() {
        let table = BlockTable::of(&case(1000, 64, BlockLayout::Scattered));
        let [first, second] = [0, 1].map(|request| table.list(0, request, 0..1000));
        assert!(first.iter().filter(|at| at.source == at.destination).count() < 10);
        assert!(!first.slots.source.is_sorted() && !first.slots.destination.is_sorted());
        assert_ne!(first.slots, second.slots);
    }

    #[test]
    fn the_other_layouts_keep_the_order_with_and_without_gaps() {
        let offsets = |layout| {
            let table = BlockTable::of(&case(3, 10, layout));
            Vec::from_iter(table.list(100, 7, 0..3).iter().map(|at| (at.source, at.destination)))
        };
        assert_eq!(offsets(BlockLayout::Strided), [(100, 100), (120, 120), (140, 140)]);
        assert_eq!(offsets(BlockLayout::Contiguous), [(100, 100), (110, 110), (120, 120)]);
    }

    proptest! {
        #[test]
        fn every_request_moves_each_block_once_within_its_row(
            blocks in 2..300u32, size in 1..9000u64, layout in 0..3usize, request: u64,
        ) {
            let case = case(blocks, size, BlockLayout::VARIANTS[layout]);
            let (table, rows) = (BlockTable::of(&case), StridedRange::of(&case, 2));
            let list = table.list(rows.at(1), request, 0..blocks as usize);
            for slots in list.slots.both() {
                prop_assert_eq!(BTreeSet::from_iter(slots.iter().copied()), (0..blocks).collect());
            }
            let origins = table.origins();
            let mut pairs = list.slots.source.iter().zip(list.slots.destination);
            prop_assert!(pairs.all(|(&from, &to)| origins[to as usize] == from));
            prop_assert!(list.iter().all(|at| at.source + list.size <= rows.extent()));
        }
    }
}
