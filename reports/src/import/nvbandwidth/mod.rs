//! Reads nvbandwidth's matrices, as text and as JSON. Its GB is 10^9 bytes.

pub mod json;

use bench_core::model::case::{Mode, Op};

use super::builder::{CUT_OFF, ImportBuilder, ImportedRow, Reader, after, flag};
use super::figure::{Figure, is_cut, number};

/// nvbandwidth does not print its buffer size. This is its default.
const DEFAULT_SIZE: u64 = 512 << 20;
/// nvbandwidth's latency tests chase pointers, so each access reads this many bytes.
const POINTER_SIZE: u64 = 8;
/// The device list is limited to this length, because every imported row holds a copy of it.
const MAX_DEVICES: usize = 72;

#[derive(Default)]
pub struct Nvbandwidth {
    version: String,
    devices: Vec<String>,
    /// The buffer size, if a pasted command line or the JSON gives it.
    size: Option<u64>,
    test: String,
    /// The description line above a matrix, and the GPU of each column once the header has been read.
    description: String,
    columns: Vec<usize>,
    /// The rows of the current matrix, each with its line and its GPU. They wait for the `SUM` line,
    /// which names the test.
    rows: Vec<(usize, usize, Vec<String>)>,
}

fn is_test(name: &&str) -> bool {
    name.ends_with("_ce") || name.ends_with("_sm") || *name == "device_local_copy"
}

fn test_name(line: &str) -> Option<&str> {
    line.strip_prefix("Running ")?.strip_suffix('.').filter(is_test)
}

/// The test that a matrix's description stands for, if only one kind of test prints that description.
fn described_test(description: &str) -> Option<String> {
    let directions = [("CPU(row) -> GPU", "host_to_device"), ("CPU(row) <- GPU", "device_to_host")];
    let (_, direction) = directions.iter().find(|(words, _)| description.contains(words))?;
    Some(format!("{direction}_memcpy_{}", if description.contains(" SM ") { "sm" } else { "ce" }))
}

impl Reader for Nvbandwidth {
    fn claims(&self, line: &str) -> bool {
        line.contains("nvbandwidth") || test_name(line).is_some() || line.contains("GPU(column)")
    }

    fn read(&mut self, line: &str, builder: &mut ImportBuilder) -> Result<(), String> {
        let words: Vec<&str> = line.split_whitespace().collect();
        let is_cell = |word: &&str| *word == "N/A" || number(word).is_some();
        let is_heading = line.ends_with("(GB/s)") || line.ends_with("(ns)");
        if let Some(name) = line.strip_prefix("SUM ").and_then(|rest| rest.split(' ').next()) {
            self.test = Some(name).filter(is_test).map_or(self.test.clone(), String::from);
        }
        if is_heading || line.starts_with("SUM ") || self.claims(line) {
            self.pause(builder);
        }
        if let Some(version) = after(line, "nvbandwidth Version:") {
            builder.commands.begin_table();
            (self.version, self.devices) = (version.into(), Vec::new());
        } else if let Some((_, flags)) = line.split_once("nvbandwidth") {
            let size = flag(flags, "--bufferSize").or(flag(flags, "-b"));
            self.size =
                size.and_then(|size| size.parse::<u32>().ok()).map(|size| u64::from(size) << 20);
        } else if let Some((_, name)) =
            line.strip_prefix("Device ").and_then(|rest| rest.split_once(": "))
        {
            self.devices.push(name.into());
        } else if let Some(name) = test_name(line) {
            self.test = name.into();
        } else if is_heading && line.contains("(column)") {
            if builder.commands.has_new() {
                builder.commands.begin_table();
            }
            (self.description, self.columns) = (line.into(), Vec::new());
        } else if line.starts_with("Error:") && !self.test.is_empty() {
            builder.leave_out(&format!("{} failed: {line}", self.test));
        } else if self.description.is_empty() || words.is_empty() || !words.iter().all(is_cell) {
        } else if self.columns.is_empty() {
            self.columns = words.iter().map_while(|word| word.parse().ok()).collect();
        } else if let Ok(row) = words[0].parse()
            && self.continues_with(row)
            && words.len() <= self.columns.len() + 1
        {
            if words.len() <= self.columns.len()
                || words[1..].iter().any(|w| *w != "N/A" && is_cut(w))
            {
                builder.leave_out(CUT_OFF);
            } else {
                builder.understood = builder.line;
                self.rows.push((
                    builder.line,
                    row,
                    words[1..].iter().map(|&cell| cell.into()).collect(),
                ));
            }
        }
        Ok(())
    }

    fn pause(&mut self, builder: &mut ImportBuilder) {
        if self.description.is_empty() {
            return;
        }
        let is_named = !self.test.is_empty();
        if !is_named {
            self.test = described_test(&self.description).unwrap_or_default();
        }
        let (line, understood) = (builder.line, builder.understood);
        for (number, row, cells) in std::mem::take(&mut self.rows) {
            builder.line = number;
            if self.test.is_empty() {
                builder.leave_out("neither a `Running` nor a `SUM` line names this matrix's test");
                continue;
            }
            self.columns
                .iter()
                .zip(cells)
                .for_each(|(&column, cell)| self.add(row, column, &cell, builder));
        }
        (builder.line, builder.understood) = (line, understood);
        // One `Running` line names all three matrices of a test that has two halves and their total.
        if !is_named || !is_half(&self.description) {
            self.test.clear();
        }
        self.description.clear();
    }
}

fn is_half(description: &str) -> bool {
    ["Read1", "Read2", "Write1", "Write2"].iter().any(|word| description.contains(word))
}

impl Nvbandwidth {
    /// Whether a row with this number belongs to the current matrix, whose rows count upward.
    fn continues_with(&self, row: usize) -> bool {
        let most = if self.description.contains("GPU(row)") { self.columns.len() } else { 1 };
        self.rows.len() < most && self.rows.last().is_none_or(|(_, last, _)| *last < row)
    }

    fn add(&self, row: usize, column: usize, cell: &str, builder: &mut ImportBuilder) {
        let (test, is_latency) = (self.test.as_str(), self.description.ends_with("(ns)"));
        let Some(figure) = Figure::read(cell, if is_latency { 1.0 } else { 1e9 })
            .filter(|_| !is_half(&self.description))
        else {
            return;
        };
        let mut imported = ImportedRow::new("nvbandwidth", "cuda");
        let reads = is_latency || test.contains("_read_");
        imported.case.op = if reads { Op::Get } else { Op::Put };
        imported.set_memory(&match () {
            () if test.starts_with("host") => format!("pinned:cuda@{column}"),
            () if test.contains("_host") => format!("cuda@{column}:pinned"),
            () if test.contains("all") || !self.description.contains("(row)") => {
                format!("cuda@{column}")
            }
            () if reads => format!("cuda@{column}:cuda@{row}"),
            () => format!("cuda@{row}:cuda@{column}"),
        });
        // Only a "Total" matrix is bidirectional in putget's sense. The other bidirectional results
        // cover one direction.
        imported.case.bidirectional = self.description.contains(" Total ");
        let is_one_way = test.contains("bidirectional") && !imported.case.bidirectional;
        let is_plain = ["host_to_device_", "device_"].iter().any(|lead| test.starts_with(lead));
        if is_latency || is_one_way || !is_plain {
            imported.set("test", test);
        }
        if test.ends_with("_sm") {
            imported.set("engine", "sm");
        }
        imported.path = Some(if test.ends_with("_sm") { "kernel" } else { "copy engine" }.into());
        imported.version = self.version.trim_start_matches('v').into();
        imported.devices.extend(self.devices.iter().take(MAX_DEVICES).cloned());
        if is_latency {
            imported.case.size = POINTER_SIZE;
            return builder.add(imported, Ok(figure));
        }
        imported.set_mode(Mode::Bandwidth, 0);
        imported.case.size = self.size.or(builder.hints.size).unwrap_or_else(|| {
            imported.assumed.push("size");
            DEFAULT_SIZE
        });
        let time = Figure::best([figure.time_for(imported.case.size)]);
        builder.add(imported, time);
    }
}
