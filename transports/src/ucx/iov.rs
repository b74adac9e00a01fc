//! Messages with the iov datatype: their segments, and buffers that have gaps between the segments.

use std::ops::Range;
use std::sync::OnceLock;

use bench_core::Result;
use bench_core::measure::backend::MAX_BYTES;
use bench_core::measure::buffer::{Buffer, IpcHandle, Storage};
use bench_core::measure::fill_pattern::{FillPattern, Mismatch, Origins};
use bench_core::measure::layout::StridedRange;
use bench_core::model::case::Case;
use bench_core::model::memory::{Memory, SrcDst};
use bench_core::model::units::parse_size;

use super::options::{LAYOUT, SEGMENTS, STRIDE, iov_ends};
use super::sys::ucp_dt_iov_t;

/// The number of segments is limited because each buffer of the working set has its own iov for every
/// operation in flight.
const MAX_SEGMENTS: u64 = 4096;

/// Maps the contiguous rows that the loops and the verifier work with to their segments in the
/// buffer.
#[derive(Clone)]
pub struct IovLayout {
    rows: StridedRange,
    segments: Vec<Segment>,
    pub row_stride: usize,
}

#[derive(Clone, Copy)]
struct Segment {
    in_message: usize,
    in_row: usize,
    len: usize,
}

/// Reads the option `segments`, and returns the length of each.
pub fn segment_lengths(text: &str, size: u64) -> Result<Vec<u64>, String> {
    let numbers: Vec<u64> = text.split('+').map(parse_size).collect::<Result<_, _>>()?;
    let count = if let [count] = numbers[..] { count } else { numbers.len() as u64 };
    if !(1..=MAX_SEGMENTS).contains(&count) {
        Err(format!("an iov must have 1 to {MAX_SEGMENTS} segments, not {count}"))
    } else if numbers.len() == 1 {
        Ok((0..count).map(|index| size / count + u64::from(index < size % count)).collect())
    } else if numbers.iter().fold(0, |sum, &len| len.saturating_add(sum)) == size {
        Ok(numbers)
    } else {
        Err(format!("the segments {text} do not add up to the size, {size}"))
    }
}

impl IovLayout {
    /// Returns a layout for each end of the case that is an iov.
    pub fn of(case: &Case) -> Result<SrcDst<Option<Self>>, String> {
        if case.has_blocks() {
            return if LAYOUT.is_set(case) || SEGMENTS.is_set(case) || STRIDE.is_set(case) {
                Err("`blocks` makes its own iov; leave out layout, segments and stride".into())
            } else {
                Ok(SrcDst::default())
            };
        }
        let is_iov = iov_ends(case);
        let stride = STRIDE.get(case);
        if !is_iov.source && !is_iov.destination {
            return match (SEGMENTS.is_set(case), stride) {
                (false, None) => Ok(SrcDst::default()),
                _ => Err("segments and stride apply only to an iov; add layout=iov".into()),
            };
        }
        let (mut segments, mut in_message) = (Vec::new(), 0);
        for len in segment_lengths(&SEGMENTS.get(case), case.size)? {
            let len = len as usize;
            if let Some(stride) = stride.filter(|&stride| stride < len) {
                return Err(format!(
                    "a segment of {len} bytes is longer than the stride, {stride}; raise stride"
                ));
            }
            let in_row = stride.map_or(in_message, |stride| stride * segments.len());
            segments.push(Segment { in_message, in_row, len });
            in_message += len;
        }
        let rows = StridedRange::of(case, case.buffers() as usize);
        let row_stride = stride.map_or(rows.stride, |stride| stride * segments.len());
        if row_stride.saturating_mul(rows.count) as u64 > MAX_BYTES {
            return Err("this stride makes the buffers too large; lower stride".into());
        }
        let iov_layout = Self { rows, segments, row_stride };
        Ok(SrcDst {
            source: is_iov.source.then(|| iov_layout.clone()),
            destination: is_iov.destination.then_some(iov_layout),
        })
    }

    /// The buffer length that is needed for the rows that would take `len` bytes if they were
    /// contiguous.
    pub fn extent(&self, len: usize) -> usize {
        self.rows.start + self.rows.index_of(len) * self.row_stride
    }

    /// Splits the `len` bytes at offset `at` by segment. Each item is a part's offset in the buffer
    /// and its range within those bytes.
    fn parts(&self, at: usize, len: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let StridedRange { start, stride, .. } = self.rows;
        let (row, first) = ((at - start) / stride, (at - start) % stride);
        let row = start + row * self.row_stride;
        self.segments.iter().filter_map(move |segment| {
            let from = first.max(segment.in_message);
            let to = (first + len).min(segment.in_message + segment.len);
            let place = row + segment.in_row + (from - segment.in_message);
            (from < to).then(|| (place, from - first..to - first))
        })
    }

    /// Builds the iov for the message at offset `at` of the buffer at `address`.
    pub fn iov(&self, address: usize, at: usize) -> Vec<ucp_dt_iov_t> {
        let piece = |(place, range): (usize, Range<usize>)| ucp_dt_iov_t {
            buffer: (address + place) as *mut _,
            length: range.len(),
        };
        self.parts(at, self.rows.len).map(piece).collect()
    }
}

/// A buffer that fills and checks each row at the positions of its segments.
pub struct IovBuffer {
    pub buffer: Buffer,
    /// Set on connecting, if the buffer's end of the message is an iov. That is not yet known when
    /// the buffer is allocated.
    pub iov_layout: OnceLock<IovLayout>,
}

impl Storage for IovBuffer {
    fn address(&self) -> usize {
        self.buffer.address()
    }

    fn len(&self) -> usize {
        self.buffer.len()
    }

    fn memory(&self) -> Memory {
        self.buffer.memory()
    }

    fn export(&self) -> Result<IpcHandle> {
        self.buffer.export()
    }

    fn make_current(&self) -> Result<()> {
        self.buffer.make_current()
    }

    fn fill(&self, rows: StridedRange, pattern: FillPattern, _: Origins) -> Result<()> {
        let mut bytes = vec![0; rows.len];
        (0..rows.count).map(|row| rows.at(row)).try_for_each(|at| {
            pattern.fill(at, &mut bytes);
            self.write(at, &bytes)
        })
    }

    fn check(
        &self,
        rows: StridedRange,
        pattern: FillPattern,
        _: Origins,
    ) -> Result<Option<Mismatch>> {
        let mut bytes = vec![0; rows.len];
        (0..rows.count).map(|row| rows.at(row)).try_fold(None, |found, at| {
            self.read(at, &mut bytes)?;
            Ok(Mismatch::then(found, pattern.check(at, &bytes)))
        })
    }

    fn read(&self, at: usize, bytes: &mut [u8]) -> Result<()> {
        let Some(iov_layout) = self.iov_layout.get() else { return self.buffer.read(at, bytes) };
        let mut parts = iov_layout.parts(at, bytes.len());
        parts.try_for_each(|(place, range)| self.buffer.read(place, &mut bytes[range]))
    }

    fn write(&self, at: usize, bytes: &[u8]) -> Result<()> {
        let Some(iov_layout) = self.iov_layout.get() else { return self.buffer.write(at, bytes) };
        let mut parts = iov_layout.parts(at, bytes.len());
        parts.try_for_each(|(place, range)| self.buffer.write(place, &bytes[range]))
    }
}

#[cfg(test)]
mod tests {
    use bench_core::model::case::{Mode, Op, WorkingSet};

    use super::*;

    fn iov_layout(size: u64, options: &[(&str, &str)]) -> Result<IovLayout, String> {
        let mut case = Case::new("ucx", Op::Send, Mode::Latency, size);
        (case.working_set, case.offset) = (WorkingSet::Buffers(2), 5);
        let options = options.iter().chain(&[("layout", "iov:contig")]);
        case.options.initiator =
            options.map(|&(name, value)| (name.into(), value.into())).collect();
        IovLayout::of(&case).map(|ends| ends.source.unwrap())
    }

    fn pieces(iov_layout: &IovLayout, row: usize) -> Vec<(usize, usize)> {
        let iov = iov_layout.iov(0, iov_layout.rows.at(row));
        iov.iter().map(|piece| (piece.buffer as usize, piece.length)).collect()
    }

    #[test]
    fn segments_lie_a_stride_apart_or_touch() {
        let strided = iov_layout(30, &[("segments", "10+20"), ("stride", "100")]).unwrap();
        assert_eq!(pieces(&strided, 1), [(205, 10), (305, 20)]);
        assert_eq!(strided.extent(strided.rows.extent()), 405);
        assert!(strided.parts(5 + 8, 4).eq([(13, 0..2), (105, 2..4)]));
        assert_eq!(
            pieces(&iov_layout(8, &[("segments", "3")]).unwrap(), 1),
            [(69, 3), (72, 3), (75, 2)]
        );
    }

    #[test]
    fn segments_that_do_not_fit_are_named() {
        let fault = |options| iov_layout(30, options).err().unwrap();
        assert!(fault(&[("segments", "10+10")]).contains("do not add up"));
        assert!(fault(&[("segments", "0")]).contains("1 to 4096"));
        assert!(fault(&[("stride", "29")]).contains("longer than the stride"));
    }
}
