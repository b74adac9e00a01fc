//! Fills rows with a case's `payload`, and compares them with it. The host does this work, even for
//! GPU memory.

use crate::measure::buffer::Storage;
use crate::measure::layout::StridedRange;
use crate::model::payload::Payload;
use crate::os::heartbeat::Heartbeat;
use crate::{Error, Result};

/// About this many bytes are written or read at a time.
const PIECE: usize = 1 << 20;

pub struct PayloadRows<'h> {
    /// The payload, repeated a whole number of times.
    data: Vec<u8>,
    heartbeat: &'h Heartbeat,
}

impl<'h> PayloadRows<'h> {
    pub fn new(payload: &Payload, heartbeat: &'h Heartbeat) -> Self {
        let bytes = payload.bytes();
        Self { data: bytes.repeat(PIECE / bytes.len()), heartbeat }
    }

    /// Returns the offset and the length of each piece of the rows.
    fn pieces(&self, rows: StridedRange) -> impl Iterator<Item = (usize, usize)> {
        let (most, heartbeat) = (self.data.len(), self.heartbeat);
        let of_row = move |row| {
            let piece = move |skip| (rows.at(row) + skip, most.min(rows.len - skip));
            (0..rows.len).step_by(most).map(piece)
        };
        (0..rows.count).flat_map(of_row).inspect(move |_| heartbeat.beat())
    }

    pub fn fill(&self, buffer: &dyn Storage, rows: StridedRange) -> Result<()> {
        self.pieces(rows).try_for_each(|(at, len)| buffer.write(at, &self.data[..len]))
    }

    /// Fills the rows with the complement of every byte of the payload.
    pub fn poison(&self, buffer: &dyn Storage, rows: StridedRange) -> Result<()> {
        let data = self.data.iter().map(|byte| !byte).collect();
        Self { data, ..*self }.fill(buffer, rows)
    }

    /// `place_of` describes an offset in the error.
    pub fn check(
        &self,
        buffer: &dyn Storage,
        rows: StridedRange,
        place_of: impl Fn(usize) -> String,
    ) -> Result<()> {
        let mut found = vec![0; self.data.len()];
        for (at, len) in self.pieces(rows) {
            buffer.read(at, &mut found[..len])?;
            if let Some(index) = found[..len].iter().zip(&self.data).position(|(a, b)| a != b) {
                return Err(Error::corrupt(format!(
                    "the payload in {} memory is wrong; {} is {:#04x}, not {:#04x}",
                    buffer.memory(),
                    place_of(at + index),
                    found[index],
                    self.data[index]
                )));
            }
        }
        Ok(())
    }
}
