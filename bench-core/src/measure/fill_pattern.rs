//! The data that transfers carry. `transports/src/gpu/kernels.cu` computes the same bytes on a GPU.

use super::layout::StridedRange;

/// Test data in which each byte depends on a seed, a round number and the byte's offset in the
/// buffer.
///
/// The round number is XORed into every byte, so each byte differs from the same byte in any other
/// round. Even a one-byte message that is stale or missing is therefore certain to fail its check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FillPattern {
    pub seed: u64,
    pub round: u8,
}

/// For rows that hold blocks: the slot of the source whose pattern each one holds. The table repeats
/// for each request, and the first row has entry `first`. With an empty table, each row holds the
/// pattern of its own offset.
#[derive(Clone, Copy, Default)]
pub struct Origins<'t> {
    pub table: &'t [u32],
    pub first: usize,
}

impl Origins<'_> {
    /// The offset whose pattern a row holds.
    pub fn of(&self, rows: StridedRange, row: usize) -> usize {
        let Some(slot) = (self.first + row).checked_rem(self.table.len()) else {
            return rows.at(row);
        };
        rows.at(row) + self.table[slot] as usize * rows.stride - slot * rows.stride
    }
}

/// Describes the bytes of a buffer that differ from the pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mismatch {
    /// The offset of the first wrong byte.
    pub first: usize,
    pub wrong_bytes: u64,
}

impl Mismatch {
    /// Combines the results of two checks, where `later` covers the higher offsets.
    pub fn then(earlier: Option<Self>, later: Option<Self>) -> Option<Self> {
        match (earlier, later) {
            (Some(a), Some(b)) => Some(Self { wrong_bytes: a.wrong_bytes + b.wrong_bytes, ..a }),
            _ => earlier.or(later),
        }
    }
}

/// SplitMix64's increment. It is odd, so its multiples all differ.
const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
/// The words of a block share one random number, so that filling runs at the speed of memory.
const WORDS_PER_BLOCK: usize = 64;
const BLOCK: usize = 8 * WORDS_PER_BLOCK;

/// SplitMix64's output function.
pub(crate) fn mix(seed: u64, index: u64) -> u64 {
    let x = seed.wrapping_add(index.wrapping_mul(GOLDEN_RATIO));
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

impl FillPattern {
    /// The pattern that a destination holds before the transfer: the complement of every expected
    /// byte.
    pub(crate) fn poison(self) -> Self {
        Self { round: !self.round, ..self }
    }

    /// The words from index `first` to the end of the block that contains it.
    #[inline(always)]
    fn words(self, first: usize) -> impl Iterator<Item = [u8; 8]> {
        let random = mix(self.seed, (first / WORDS_PER_BLOCK) as u64);
        let round = u64::from_le_bytes([self.round; 8]);
        let word = move |n| random.wrapping_add(GOLDEN_RATIO.wrapping_mul(n as u64)) ^ round;
        (first % WORDS_PER_BLOCK..WORDS_PER_BLOCK).map(move |n| word(n).to_le_bytes())
    }

    pub fn byte(self, offset: usize) -> u8 {
        self.words(offset / 8).next().expect("a block has a word at each of its places")[offset % 8]
    }

    /// Fills `bytes` with the pattern. They start at `offset` in their buffer.
    pub fn fill(self, offset: usize, bytes: &mut [u8]) {
        let (head, body) = bytes.split_at_mut((offset.wrapping_neg() % 8).min(bytes.len()));
        let mut index = (offset + head.len()) / 8;
        (offset..).zip(head).for_each(|(at, byte)| *byte = self.byte(at));
        let (mut words, tail) = body.as_chunks_mut::<8>();
        while !words.is_empty() {
            let count = words.len().min(WORDS_PER_BLOCK - index % WORDS_PER_BLOCK);
            let (block, rest) = words.split_at_mut(count);
            block.iter_mut().zip(self.words(index)).for_each(|(word, value)| *word = value);
            (words, index) = (rest, index + count);
        }
        (8 * index..).zip(tail).for_each(|(at, byte)| *byte = self.byte(at));
    }

    /// Compares `bytes` with the pattern. They start at `offset` in their buffer.
    pub fn check(self, offset: usize, bytes: &[u8]) -> Option<Mismatch> {
        let mut block = [0; BLOCK];
        let mut found = None;
        for (start, actual) in (offset..).step_by(BLOCK).zip(bytes.chunks(BLOCK)) {
            let expected = &mut block[..actual.len()];
            self.fill(start, expected);
            if expected != actual {
                let mut wrong = (0..actual.len()).filter(|&i| expected[i] != actual[i]);
                let first = wrong.next().map(|i| start + i);
                let wrong_bytes = 1 + wrong.count() as u64;
                found = Mismatch::then(found, first.map(|first| Mismatch { first, wrong_bytes }));
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn one_flipped_bit_is_found(seed: u64, offset in 0..99usize, len in 1..2000usize, at: usize) {
            let pattern = FillPattern { seed, round: 1 };
            let mut bytes = vec![0; len];
            pattern.fill(offset, &mut bytes);
            prop_assert!((0..len).all(|i| bytes[i] == pattern.byte(offset + i)));
            prop_assert_eq!(pattern.check(offset, &bytes), None);

            bytes[at % len] ^= 0x10;
            let expected = Mismatch { first: offset + at % len, wrong_bytes: 1 };
            prop_assert_eq!(pattern.check(offset, &bytes), Some(expected));
        }

        #[test]
        fn every_stale_or_poisoned_byte_is_wrong(seed: u64, len in 1..2000usize, round in 2..100u8) {
            let pattern = FillPattern { seed, round };
            for other in [pattern.poison(), FillPattern { seed, round: round - 1 }] {
                let mut bytes = vec![0; len];
                other.fill(5, &mut bytes);
                let expected = Mismatch { first: 5, wrong_bytes: len as u64 };
                prop_assert_eq!(pattern.check(5, &bytes), Some(expected));
            }
        }

        #[test]
        fn shifted_data_is_wrong(seed: u64, shift in 1..5000usize) {
            let pattern = FillPattern { seed, round: 1 };
            let mut bytes = [0; 16];
            pattern.fill(shift, &mut bytes);
            prop_assert!(pattern.check(0, &bytes).is_some());
        }
    }
}
