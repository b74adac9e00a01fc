//! Reads sendrecv_perf of nccl-tests. Its GB is 10^9 bytes, and only its out-of-place columns move data.

use bench_core::model::case::Mode;
use bench_core::model::outcome::Outcome;

use super::builder::{CUT_OFF, ImportBuilder, ImportedRow, Reader};
use super::commands::program;
use super::figure::{Figure, number};

#[derive(Default)]
pub struct Nccl {
    /// The number of columns, and the place of the first `time`.
    columns: Option<(usize, usize)>,
    has_refused: bool,
}

fn is_header(line: &str) -> bool {
    line.starts_with('#')
        && ["size", "time", "algbw", "busbw"].iter().all(|word| line.contains(word))
}

impl Reader for Nccl {
    fn claims(&self, line: &str) -> bool {
        is_header(line)
    }

    fn read(&mut self, line: &str, builder: &mut ImportBuilder) -> Result<(), String> {
        let words: Vec<&str> = line.trim_start_matches('#').split_whitespace().collect();
        if is_header(line) {
            builder.commands.begin_table();
            let time = words.iter().position(|word| *word == "time");
            *self = Self { columns: time.map(|time| (words.len(), time)), has_refused: false };
        } else if line.starts_with('#') {
            builder.understood = builder.line;
        } else if let (Some((columns, first)), [size, count, ..]) = (self.columns, &words[..])
            && let (Ok(size), Some(_)) = (size.parse(), number(count))
        {
            match words.get(first..first + 8).filter(|_| words.len() == columns) {
                Some(cells) => self.add(size, cells, builder),
                None => builder.leave_out(CUT_OFF),
            }
        }
        Ok(())
    }
}

impl Nccl {
    /// `cells` holds the time, both bandwidths and the wrong elements, out of place and then in place.
    fn add(&mut self, size: u64, cells: &[&str], builder: &mut ImportBuilder) {
        let named = program(builder.commands.last()).map(|(name, _)| name.to_owned());
        // Only sendrecv checks no in-place result and has a bus bandwidth equal to its own.
        let looks_like_sendrecv = cells[1] == cells[2] && cells[3] != "N/A" && cells[7] == "N/A";
        if !named.as_ref().map_or(looks_like_sendrecv, |name| name == "sendrecv_perf") {
            builder.understood = builder.line;
            if !std::mem::replace(&mut self.has_refused, true) {
                builder.leave_out(&format!(
                    "{} of nccl-tests is a collective, which is not comparable with a transfer \
                     between two ranks; only sendrecv_perf is imported",
                    named.as_deref().unwrap_or("this table")
                ));
            }
            return;
        }
        let mut imported = ImportedRow::new("nccl-tests", "nccl");
        imported.case.size = size;
        imported.set_mode(Mode::Bandwidth, 0);
        imported.set_memory("cuda");
        imported.set("test", "sendrecv");
        if number(cells[3]).is_some_and(|wrong| wrong > 0.0) {
            imported.outcome = Outcome::Corrupt;
        }
        let by_bandwidth = Figure::read(cells[1], 1e9).and_then(|speed| speed.time_for(size));
        builder.add(imported, Figure::best([Figure::read(cells[0], 1e3), by_bandwidth]));
    }
}
