//! Where a case's messages lie inside a buffer. Source and destination share one layout.

use crate::case::{Case, Op};

/// `count` runs of `len` bytes, `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    pub start: usize,
    pub len: usize,
    pub stride: usize,
    pub count: usize,
}

impl Rows {
    /// One row for each buffer of the working set. In a put ping-pong a spare byte follows every
    /// row, which a back end may use as the flag that announces the put.
    pub fn of(case: &Case) -> Self {
        const CACHE_LINE: usize = 64;
        const GPU_ALIGNMENT: usize = 256;
        let len = case.size as usize;
        let flag = usize::from(case.op == Op::Put && case.is_ping_pong());
        let alignment = if len < GPU_ALIGNMENT { CACHE_LINE } else { GPU_ALIGNMENT };
        let stride = (len + flag).next_multiple_of(alignment);
        Self { start: case.offset as usize, len, stride, count: case.buffers() as usize }
    }

    /// The offset of a row.
    pub fn at(&self, row: usize) -> usize {
        self.start + row * self.stride
    }

    /// The length of a buffer that holds them all.
    pub fn extent(&self) -> usize {
        self.at(self.count)
    }

    /// The offset just after the last byte of the last row.
    pub fn end(&self) -> usize {
        self.extent().saturating_sub(self.stride) + self.len
    }

    pub(crate) fn slice(&self, first: usize, count: usize) -> Self {
        Self { start: self.at(first), count, ..*self }
    }

    /// The same bytes in pieces of at most `limit` bytes.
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn bytes(rows: Rows) -> impl Iterator<Item = usize> {
        (0..rows.count).flat_map(move |row| rows.at(row)..rows.at(row) + rows.len)
    }

    proptest! {
        #[test]
        fn pieces_cover_each_byte_once(len in 1..50usize, count in 0..9usize, limit in 1..120usize) {
            let rows = Rows { start: 3, len, stride: 64, count };
            prop_assert!(rows.pieces(limit).flat_map(bytes).eq(bytes(rows)));
            prop_assert!(rows.pieces(limit).all(|piece| piece.len * piece.count <= limit));
        }
    }
}
