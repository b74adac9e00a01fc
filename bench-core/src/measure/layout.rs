//! Where a case's messages lie inside a buffer. A buffer is divided into rows, and each row holds one
//! message. The source and the destination have the same layout.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::blocks;
use crate::model::case::{Case, Op};

pub const CACHE_LINE: usize = 64;

/// `count` rows of `len` bytes each. The first begins at offset `start`, and they are `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StridedRange {
    pub start: usize,
    pub len: usize,
    pub stride: usize,
    pub count: usize,
}

impl StridedRange {
    /// Returns the rows for `count` messages of a case. In a put ping-pong, a spare byte follows
    /// every row, which a back end may use as the flag that announces the put. With
    /// `blocks`, a row holds all the blocks of a request and the gaps after them.
    pub fn of(case: &Case, count: usize) -> Self {
        const GPU_ALIGNMENT: usize = 256;
        if case.has_blocks() {
            let len = case.blocks as usize * blocks::pitch(case);
            return Self { start: case.offset as usize, len, stride: len, count };
        }
        let len = case.size as usize;
        let flag = usize::from(case.op == Op::Put && case.is_ping_pong());
        let alignment = if len < GPU_ALIGNMENT { CACHE_LINE } else { GPU_ALIGNMENT };
        let stride = (len + flag).next_multiple_of(alignment);
        Self { start: case.offset as usize, len, stride, count }
    }

    /// The offset of a row.
    pub fn at(&self, row: usize) -> usize {
        self.start + row * self.stride
    }

    /// The row that starts at this offset.
    pub fn index_of(&self, at: usize) -> usize {
        (at - self.start) / self.stride
    }

    /// The length of a buffer that holds all the rows.
    pub fn extent(&self) -> usize {
        self.at(self.count)
    }

    /// The offset just after the last byte of the last row.
    pub fn end(&self) -> usize {
        self.extent().saturating_sub(self.stride) + self.len
    }

    pub fn slice(&self, first: usize, count: usize) -> Self {
        Self { start: self.at(first), count, ..*self }
    }

    /// Splits the range into pieces of at most `limit` bytes.
    pub(crate) fn pieces(self, limit: usize) -> impl Iterator<Item = Self> {
        let rows_per_piece = (limit / self.len).max(1);
        (0..self.count).step_by(rows_per_piece).flat_map(move |first| {
            let rows = self.slice(first, rows_per_piece.min(self.count - first));
            (0..self.len).step_by(limit).map(move |skip| Self {
                start: rows.start + skip,
                len: limit.min(rows.len - skip),
                ..rows
            })
        })
    }
}

/// The rows of a trial's buffers, and the two orders in which its messages visit them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub rows: StridedRange,
    /// The order of the warm-up and the timed loop, which rotate through the working set.
    pub rotation: RowOrder,
    /// The order of the verification rounds, in which messages in flight have different rows.
    pub verification: RowOrder,
}

impl Layout {
    /// In a verification round, `own_rows` messages each get a row of their own. A whole window of
    /// other messages is sent before or after them to keep the link under load, and those share one
    /// more row.
    pub fn new(case: &Case, working_set: usize, own_rows: usize) -> Self {
        let order = |purpose, rows, period| RowOrder { purpose, rows, period, first: 0 };
        let period = own_rows + case.window as usize;
        Self {
            rows: StridedRange::of(case, working_set.max(own_rows + 1)),
            rotation: order(Purpose::Rotation, working_set, working_set),
            verification: order(Purpose::Verification, own_rows + 1, period),
        }
    }

    /// Returns both orders. A [`Purpose`] is an index into the array.
    pub fn orders(&self) -> [RowOrder; 2] {
        [self.rotation, self.verification]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Rotation,
    Verification,
}

/// Which row each message of a batch uses.
///
/// Messages take consecutive positions, starting at `first` and wrapping to 0 at `period`. Position n
/// uses row n, and all positions beyond the last row share the last row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowOrder {
    pub purpose: Purpose,
    pub rows: usize,
    pub period: usize,
    pub first: usize,
}

impl RowOrder {
    /// The position of the batch's n-th message.
    #[inline(always)]
    pub fn position(&self, message: u64) -> usize {
        ((self.first as u64 + message) % self.period as u64) as usize
    }

    /// The row for a position. A position beyond the period wraps around.
    #[inline(always)]
    pub fn row_at(&self, position: usize) -> usize {
        (position % self.period).min(self.rows - 1)
    }

    /// The row of the batch's n-th message.
    #[inline(always)]
    pub fn row_of(&self, message: u64) -> usize {
        self.position(message).min(self.rows - 1)
    }

    /// The order for the batch that continues after a batch of `count` messages.
    pub fn after(self, count: u64) -> Self {
        Self { first: self.position(count), ..self }
    }

    /// How many of the first `count` messages use a row.
    pub(crate) fn uses(&self, row: usize, count: u64) -> u64 {
        let period = self.period as u64;
        let positions = row..if row + 1 == self.rows { self.period } else { row + 1 };
        let uses = |position: usize| {
            let turn = (position + self.period - self.first) as u64 % period;
            count / period + u64::from(turn < count % period)
        };
        positions.map(uses).sum()
    }

    /// The rows that the first `count` messages use, as two ranges in ascending order.
    pub(crate) fn used_rows(&self, count: u64) -> [Range<usize>; 2] {
        let end = self.first + count.min(self.period as u64) as usize;
        let wrapped = 0..end.saturating_sub(self.period).min(self.rows);
        let start = self.first.min(self.rows - 1).max(wrapped.end);
        let end = if count == 0 { start } else { end.min(self.rows) };
        [wrapped, start..end]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn bytes(rows: StridedRange) -> impl Iterator<Item = usize> {
        (0..rows.count).flat_map(move |row| rows.at(row)..rows.at(row) + rows.len)
    }

    proptest! {
        #[test]
        fn counts_of_rows_agree_with_the_messages(
            rows in 1..9usize, shared in 0..5usize, skipped in 0..20u64, count in 0..40u64,
        ) {
            let order = RowOrder { purpose: Purpose::Verification, rows, period: rows + shared, first: 0 };
            let order = order.after(skipped);
            let uses = |row| (0..count).filter(|&message| order.row_of(message) == row).count() as u64;
            prop_assert!((0..rows).all(|row| order.uses(row, count) == uses(row)));
            let used = order.used_rows(count).into_iter().flatten();
            prop_assert!(used.eq((0..rows).filter(|&row| uses(row) > 0)));
        }

        #[test]
        fn pieces_cover_each_byte_once(len in 1..50usize, count in 0..9usize, limit in 1..120usize) {
            let rows = StridedRange { start: 3, len, stride: 64, count };
            prop_assert!(rows.pieces(limit).flat_map(bytes).eq(bytes(rows)));
            prop_assert!(rows.pieces(limit).all(|piece| piece.len * piece.count <= limit));
        }
    }
}
