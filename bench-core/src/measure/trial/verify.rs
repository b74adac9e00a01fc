//! Fills the sources with known data, and checks each destination on the side that owns it.

use super::payload_rows::PayloadRows;
use crate::measure::atomics;
use crate::measure::blocks::{self, BlockTable};
use crate::measure::buffer::{Buffer, Storage};
use crate::measure::fill_pattern::{self, FillPattern, Mismatch, Origins};
use crate::measure::layout::{Layout, Purpose, RowOrder, StridedRange};
use crate::model::case::{Case, Op};
use crate::model::memory::SrcDst;
use crate::os::heartbeat::Heartbeat;
use crate::{Error, Result, Side};

/// The heartbeat advances after each piece of this size, so that filling or checking a huge buffer
/// does not look like a stall.
const PIECE: usize = 256 << 20;

pub struct Verifier<'c> {
    case: &'c Case,
    side: Side,
    seed: u64,
    heartbeat: &'c Heartbeat,
    rows: StridedRange,
    /// With `blocks`, the slot of the source that each slot of the destination is copied from.
    origins: Vec<u32>,
    payload: Option<PayloadRows<'c>>,
    /// The rows of each source that leave the CPU's caches after a refill.
    evicted: StridedRange,
    round: u8,
    /// `order` is the row order of the messages since the last refill, and `since` is their number.
    order: RowOrder,
    since: u64,
}

type Buffers<'b> = &'b SrcDst<Option<Buffer>>;

/// Returns the rows of a source that must not stay in the cache of the core that has filled them.
///
/// If that core has another L3 cache than the one that reads the source, the reader can go on fetching
/// the lines from there in every iteration. On an AMD EPYC, that makes a copy of 2 MiB a quarter slower.
/// A source that fits in the reader's L2 cache is not affected. One that a device reads is left alone,
/// because a device does not bring it back into the cache.
pub fn source_to_evict(case: &Case, layout: &Layout, is_copied_by_cpus: bool) -> StridedRange {
    const FITS_IN_L2: usize = 256 << 10;
    let rows = layout.rows.slice(0, layout.rotation.rows);
    let is_read_by_the_other_core = is_copied_by_cpus
        && case.op != Op::Put
        && case.memory.both().iter().all(|memory| !memory.needs_cuda());
    let is_evicted = is_read_by_the_other_core && rows.count * rows.len > FITS_IN_L2;
    rows.slice(0, if is_evicted { rows.count } else { 0 })
}

impl<'c> Verifier<'c> {
    pub fn new(
        case: &'c Case,
        side: Side,
        layout: Layout,
        evicted: StridedRange,
        seed: u64,
        heartbeat: &'c Heartbeat,
    ) -> Self {
        let (rows, order) = (layout.rows, layout.rotation);
        let origins = if case.has_blocks() { BlockTable::of(case).origins() } else { Vec::new() };
        let payload = case.payload.as_ref().map(|payload| PayloadRows::new(payload, heartbeat));
        Self {
            case,
            side,
            seed,
            heartbeat,
            rows,
            origins,
            payload,
            evicted,
            round: 0,
            order,
            since: 0,
        }
    }

    pub fn ran(&mut self, count: u64) {
        self.since += count;
    }

    /// The case's payload, unless this is a round of verification. Only putget's own pattern shows
    /// stale and misplaced bytes.
    fn payload(&self) -> Option<&PayloadRows<'c>> {
        self.payload.as_ref().filter(|_| self.order.purpose == Purpose::Rotation)
    }

    /// The data in the source of one of `owner`'s threads.
    fn pattern(&self, owner: Side, thread: usize) -> FillPattern {
        let stream = 2 * thread as u64 + owner as u64;
        FillPattern { seed: fill_pattern::mix(self.seed, stream), round: self.round }
    }

    /// Fills the sources with new data and poisons the destinations, for batches that follow `order`.
    pub fn refill<'b>(
        &mut self,
        order: RowOrder,
        threads: impl Iterator<Item = Buffers<'b>>,
    ) -> Result<()> {
        self.round += 1;
        (self.order, self.since) = (order, 0);
        let rows = self.rows.slice(0, order.rows);
        for (thread, buffers) in threads.enumerate() {
            match self.payload() {
                _ if self.case.op.is_atomic() => self.refill_words(buffers)?,
                Some(payload) => {
                    buffers.source.iter().try_for_each(|buffer| payload.fill(&**buffer, rows))?;
                    buffers
                        .destination
                        .iter()
                        .try_for_each(|buffer| payload.poison(&**buffer, rows))?;
                }
                None => self.refill_pattern(buffers, rows, thread)?,
            }
            for piece in self.evicted.pieces(PIECE) {
                buffers.source.iter().for_each(|source| source.evict(piece));
                self.heartbeat.beat();
            }
        }
        Ok(())
    }

    fn refill_pattern(&self, buffers: Buffers, rows: StridedRange, thread: usize) -> Result<()> {
        if let Some(source) = &buffers.source {
            self.fill(source.as_ref(), rows, self.pattern(self.side, thread), &[])?;
        }
        if let Some(destination) = &buffers.destination {
            let poison = self.pattern(self.side.other(), thread).poison();
            self.fill(
                destination.as_ref(),
                blocks::payload(self.case, rows),
                poison,
                &self.origins,
            )?;
            self.fill(destination.as_ref(), self.gaps(rows), poison, &[])?;
        }
        Ok(())
    }

    /// The gaps after the blocks of these rows, which no transfer may write.
    fn gaps(&self, rows: StridedRange) -> StridedRange {
        let blocks = blocks::payload(self.case, rows);
        let len = blocks.stride - blocks.len;
        if !self.case.has_blocks() || len == 0 {
            return rows.slice(0, 0);
        }
        StridedRange { start: blocks.start + blocks.len, len, ..blocks }
    }

    /// The origins for a range that starts in the slot at this offset.
    fn origins_from<'t>(&self, offset: usize, table: &'t [u32]) -> Origins<'t> {
        Origins { table, first: blocks::payload(self.case, self.rows).index_of(offset) }
    }

    fn fill(
        &self,
        buffer: &dyn Storage,
        rows: StridedRange,
        pattern: FillPattern,
        table: &[u32],
    ) -> Result<()> {
        for piece in rows.pieces(PIECE) {
            buffer.fill(piece, pattern, self.origins_from(piece.start, table))?;
            self.heartbeat.beat();
        }
        Ok(())
    }

    fn compare(
        &self,
        buffer: &dyn Storage,
        ranges: [StridedRange; 2],
        pattern: FillPattern,
        table: &[u32],
    ) -> Result<Option<Mismatch>> {
        let mut mismatch = None;
        for piece in ranges.into_iter().flat_map(|rows| rows.pieces(PIECE)) {
            let found = buffer.check(piece, pattern, self.origins_from(piece.start, table))?;
            mismatch = Mismatch::then(mismatch, found);
            self.heartbeat.beat();
        }
        Ok(mismatch)
    }

    pub fn check<'b>(&self, threads: impl Iterator<Item = Buffers<'b>>) -> Result<()> {
        for (thread, buffers) in threads.enumerate() {
            match (self.case.op, &buffers.source, &buffers.destination) {
                (op, ..) if op.is_atomic() => self.check_words(buffers)?,
                // Registration transfers nothing, and must leave the data unchanged.
                (Op::Register, Some(source), _) => {
                    self.check_data(source.as_ref(), self.pattern(self.side, thread))?;
                }
                (.., Some(destination)) => {
                    self.check_data(destination.as_ref(), self.pattern(self.side.other(), thread))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The rows that received a transfer since the last refill, in order of address.
    fn used_rows(&self) -> [StridedRange; 2] {
        self.order.used_rows(self.since).map(|rows| self.rows.slice(rows.start, rows.len()))
    }

    fn check_data(&self, buffer: &dyn Storage, pattern: FillPattern) -> Result<()> {
        if let Some(payload) = self.payload() {
            let check = |rows| payload.check(buffer, rows, |offset| self.place_of(offset));
            return self.used_rows().into_iter().try_for_each(check);
        }
        let payload = self.used_rows().map(|rows| blocks::payload(self.case, rows));
        if let Some(Mismatch { first, wrong_bytes }) =
            self.compare(buffer, payload, pattern, &self.origins)?
        {
            let checked = payload.iter().map(|rows| rows.count * rows.len).sum::<usize>();
            return Err(Error::corrupt(format!(
                "{wrong_bytes} of {checked} bytes in {} memory are wrong; {} {}",
                buffer.memory(),
                self.place_of(first),
                self.explain(buffer, pattern, first)?
            )));
        }
        let gaps = self.used_rows().map(|rows| self.gaps(rows));
        match self.compare(buffer, gaps, pattern.poison(), &[])? {
            None => Ok(()),
            Some(Mismatch { first, wrong_bytes }) => Err(Error::corrupt(format!(
                "{wrong_bytes} bytes between the blocks in {} memory were overwritten; the first is \
                 {}, which is beyond the block's end",
                buffer.memory(),
                self.place_of(first)
            ))),
        }
    }

    fn place_of(&self, offset: usize) -> String {
        let row = self.rows.index_of(offset);
        let (within, pitch) =
            (offset - self.rows.at(row), blocks::payload(self.case, self.rows).stride);
        if self.case.has_blocks() {
            format!("byte {} of block {} of buffer {row}", within % pitch, within / pitch)
        } else {
            format!("byte {within} of buffer {row}")
        }
    }

    /// Says what the wrong byte at this offset holds, and what probably happened to it.
    fn explain(&self, buffer: &dyn Storage, pattern: FillPattern, offset: usize) -> Result<String> {
        let blocks = blocks::payload(self.case, self.rows);
        let from_here = StridedRange { start: offset, ..blocks };
        let origin = self.origins_from(offset, &self.origins).of(from_here, 0);
        // One byte would match some other block by chance, so up to eight are compared.
        let byte = offset - blocks.at(blocks.index_of(offset));
        let found = &mut [0; 8][..(blocks.len - byte).min(8)];
        buffer.read(offset, found)?;
        let row = self.rows.at(self.rows.index_of(offset));
        let is_from = |slot| pattern.check(row + slot * blocks.stride + byte, found).is_none();
        let earlier = |round| FillPattern { round, ..pattern }.byte(origin) == found[0];
        let what = if found.len() >= 4 && (0..self.origins.len()).any(is_from) {
            "it belongs to another block"
        } else if found[0] == pattern.poison().byte(origin) {
            "it was never written"
        } else if (1..pattern.round).any(earlier) {
            "it is stale data from an earlier round"
        } else {
            "it was changed in transit"
        };
        Ok(format!("is {:#04x}, not {:#04x}: {what}", found[0], pattern.byte(origin)))
    }

    fn refill_words(&self, buffers: Buffers) -> Result<()> {
        let (start, operand) = atomics::start_and_operand(self.case.size);
        let unfetched = if self.case.op == Op::CompareSwap { operand } else { !start };
        for (buffer, value) in [(&buffers.source, unfetched), (&buffers.destination, start)] {
            let Some(buffer) = buffer else { continue };
            for row in 0..self.order.rows {
                buffer.write(self.rows.at(row), &value.to_le_bytes()[..self.rows.len])?;
                self.heartbeat.beat();
            }
        }
        Ok(())
    }

    fn check_words(&self, buffers: Buffers) -> Result<()> {
        let Case { op, size, window, .. } = *self.case;
        for row in 0..self.order.rows {
            let count = self.order.uses(row, self.since);
            let read = |buffer: &Buffer| {
                let mut word = [0; 8];
                buffer.read(self.rows.at(row), &mut word[..self.rows.len])?;
                Ok::<_, Error>(u64::from_le_bytes(word))
            };
            if let Some(destination) = &buffers.destination {
                let (found, expected) = (read(destination)?, atomics::word_after(op, size, count));
                if found != expected {
                    return Err(Error::corrupt(format!(
                        "after {count} {op} operations, word {row} is {found:#x}, not {expected:#x}"
                    )));
                }
            }
            if let Some(source) = buffers.source.as_ref().filter(|_| op != Op::Add && count > 0) {
                let fetched = read(source)?;
                if !atomics::may_fetch(op, size, count, window.into(), fetched) {
                    return Err(Error::corrupt(format!(
                        "the last of {count} {op} operations fetched {fetched:#x}, but word {row} \
                         did not hold that value at the time"
                    )));
                }
            }
            self.heartbeat.beat();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::case::Mode;

    #[test]
    fn only_a_large_source_that_another_core_reads_is_evicted() {
        let rows = |op, size, memory: &str, is_copied_by_cpus| {
            let memory = SrcDst::parse(memory, str::parse).unwrap();
            let case = Case { memory, ..Case::new("ucx", op, Mode::Bandwidth, size) };
            source_to_evict(&case, &Layout::new(&case, 3, 8), is_copied_by_cpus).count
        };
        assert_eq!(
            [rows(Op::Get, 1 << 20, "host", true), rows(Op::Send, 1 << 17, "huge", true)],
            [3, 3]
        );
        let kept = [
            rows(Op::Get, 4096, "host", true),
            rows(Op::Put, 1 << 20, "host", true),
            rows(Op::Get, 1 << 20, "host:cuda", true),
            rows(Op::Get, 1 << 20, "host", false),
        ];
        assert_eq!(kept, [0; 4]);
    }
}
