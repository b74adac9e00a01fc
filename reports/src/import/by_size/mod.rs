//! Reads tables with a `# Size` header, which both the OSU benchmarks and Mercury's tools print. In
//! both, MB is 10^6 bytes.

mod mercury;
mod osu;

use bench_core::model::case::Mode;
use bench_core::model::outcome::Outcome;

use super::builder::{CUT_OFF, ImportBuilder, ImportedRow, Reader};
use super::figure::{self, Figure, MIB, number};

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Microseconds,
    /// Holds the column's unit, in bytes per second.
    Bandwidth(f64),
    Rate,
    Percentile(f64),
    Other,
}

impl Column {
    fn titled(title: &str) -> Self {
        let title = title.to_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| title.contains(word));
        let rank = title.split_whitespace().find_map(|word| number(word.strip_prefix('p')?));
        match rank {
            Some(rank) if has(&["(us"]) => Self::Percentile(rank),
            Some(_) => Self::Other,
            None if has(&["reg time", "min ", "max ", "rank"]) => Self::Other,
            None if has(&["(us"]) => Self::Microseconds,
            None if has(&["mib/s"]) => Self::Bandwidth(MIB),
            None if has(&["mb/s"]) => Self::Bandwidth(1e6),
            None if has(&["/s"]) => Self::Rate,
            None => Self::Other,
        }
    }

    /// Parses the column titles that follow `Size` in the header.
    fn all(titles: &str) -> Vec<Self> {
        let titles: Vec<&str> = match () {
            () if titles.contains('"') => titles.split('"').skip(1).step_by(2).collect(),
            () if titles.contains(')') => {
                titles.split_inclusive(')').filter(|t| t.ends_with(')')).collect()
            }
            () => titles.split_whitespace().filter(|title| title.contains('/')).collect(),
        };
        titles.into_iter().map(Self::titled).collect()
    }
}

#[derive(Default)]
pub struct BySize {
    /// The comments since the last title, or since the last row if no title followed it.
    comments: Vec<String>,
    /// The size of the table's last row. The sizes of one table rise.
    last_size: Option<u64>,
    columns: Vec<Column>,
}

fn header(line: &str) -> Option<&str> {
    line.strip_prefix('#')?.trim_start().strip_prefix("Size")
}

fn starts_run(line: &str) -> bool {
    osu::is_title(line) || mercury::is_title(line) || mercury::protocol(line).is_some()
}

impl Reader for BySize {
    fn claims(&self, line: &str) -> bool {
        header(line).is_some() || starts_run(line)
    }

    fn read(&mut self, line: &str, builder: &mut ImportBuilder) -> Result<(), String> {
        if let Some(titles) = header(line) {
            builder.commands.begin_table();
            (self.columns, self.last_size) = (Column::all(titles), None);
        } else if line.starts_with('#') {
            let has_title = self.comments.iter().any(|c| osu::is_title(c) || mercury::is_title(c));
            if starts_run(line) && (self.last_size.is_some() || has_title) {
                *self = Self::default();
            }
            // No tool prints this many comment lines. The rest would be a log, and would slow down
            // every row.
            if self.comments.len() < 64 || starts_run(line) {
                self.comments.push(line.into());
            }
        } else if let Some(words) = figure::row(&line.replace("Pass", "").replace("Fail", ""))
            && let (Ok(size), false) = (words[0].parse(), self.columns.is_empty())
            && self.last_size.is_none_or(|last| last < size)
        {
            self.last_size = Some(size);
            match self.imported_row(builder) {
                Err(why) => builder.leave_out(&why),
                Ok(_) if words.len() <= self.columns.len() => builder.leave_out(CUT_OFF),
                Ok(_) if self.columns.len() == 1 && figure::is_cut(words[1]) => {
                    builder.leave_out(CUT_OFF)
                }
                Ok(mut imported) => {
                    imported.case.size = size;
                    if line.contains("Fail") {
                        imported.outcome = Outcome::Corrupt;
                    }
                    self.add(imported, &words[1..], builder);
                }
            }
        }
        Ok(())
    }
}

impl BySize {
    fn imported_row(&self, builder: &ImportBuilder) -> Result<ImportedRow, String> {
        let mode =
            if self.columns[0] == Column::Microseconds { Mode::Latency } else { Mode::Bandwidth };
        let untitled = || {
            let mut imported = ImportedRow::new("unknown", "unknown");
            imported.set_op(None, builder.hints);
            imported.set_mode(mode, 0);
            Ok(imported)
        };
        osu::imported_row(&self.comments, builder.commands.last(), mode)
            .or_else(|| mercury::imported_row(&self.comments).map(Ok))
            .unwrap_or_else(untitled)
    }

    fn add(&self, mut imported: ImportedRow, words: &[&str], builder: &mut ImportBuilder) {
        let mut times = Vec::new();
        for (&column, word) in self.columns.iter().zip(words) {
            match column {
                Column::Microseconds => times.push(Figure::read(word, 1e3)),
                Column::Bandwidth(unit) => times.push(
                    Figure::read(word, unit).and_then(|speed| speed.time_for(imported.case.size)),
                ),
                Column::Rate => {
                    times.push(Figure::read(word, 1.0).and_then(|rate| rate.time_for(1)))
                }
                Column::Percentile(rank) => {
                    imported.add_percentile(rank, Figure::read(word, 1e3), 0)
                }
                Column::Other => {}
            }
        }
        builder.add(imported, Figure::best(times));
    }
}

/// Splits a title into its text, without the leading `#`, and the version at its end.
fn split_version(title: &str) -> (&str, &str) {
    let title = title.trim_start_matches(['#', ' ']);
    let parts =
        title.rsplit_once(" v").filter(|(_, end)| end.starts_with(|c: char| c.is_ascii_digit()));
    parts.unwrap_or((title, ""))
}
