//! The builder that collects the rows from the readers of all formats.

use std::collections::BTreeMap;

use bench_core::Side;
use bench_core::model::case::{Case, Mode, Op};
use bench_core::model::imported::Imported;
use bench_core::model::memory::{Memory, SrcDst};
use bench_core::model::outcome::Outcome;

use super::commands::Commands;
use super::figure::Figure;

/// This equals the maximum number of cases in a run.
pub const MAX_ROWS: usize = 100_000;

/// Reads one format a line at a time, so that prose and log lines between rows are ignored.
pub trait Reader {
    /// Whether this line is a heading of the reader's format. If so, the reader gets all lines from
    /// here on, until another reader claims one.
    fn claims(&self, line: &str) -> bool;

    /// Returns an error if a row contradicts what the user has said, which ends the import.
    fn read(&mut self, line: &str, builder: &mut ImportBuilder) -> Result<(), String>;

    /// Called when another reader claims a line, and at the end of the file.
    fn pause(&mut self, _: &mut ImportBuilder) {}
}

/// One result row from another tool's output.
#[derive(Clone)]
pub struct ImportedRow {
    pub case: Case,
    pub reported: Imported,
    /// The parameters that the output does not give.
    pub assumed: Vec<&'static str>,
    /// Settings that join the case's id only if they tell its rows apart.
    pub traits: BTreeMap<&'static str, String>,
    /// Set if the tool prints a table at both ends.
    pub end: Option<End>,
    pub version: String,
    /// The number of iterations, or 0 if it is unknown.
    pub iterations: u64,
    pub path: Option<String>,
    pub devices: Vec<String>,
    pub outcome: Outcome,
}

/// What one end's output says about a test that both ends print.
#[derive(Clone)]
pub struct End {
    pub is_server: bool,
    /// The memory kinds of this end and of the other, as far as they are known.
    pub memory: [Option<String>; 2],
}

impl ImportedRow {
    /// Starts as a zero-byte send in host memory. The reader then fills in what the output says.
    pub fn new(tool: &str, transport: &str) -> Self {
        let mut imported = Self {
            case: Case::new(transport, Op::Send, Mode::Latency, 0),
            reported: Imported { tool: tool.into(), ..Imported::default() },
            assumed: Vec::new(),
            traits: BTreeMap::new(),
            end: None,
            version: String::new(),
            iterations: 0,
            path: None,
            devices: Vec::new(),
            outcome: Outcome::Measured,
        };
        imported.case.effort.repeats = 1;
        imported.set("tool", tool);
        imported
    }

    /// Makes an option part of the case.
    pub fn set(&mut self, name: &str, value: impl ToString) {
        for side in Side::BOTH {
            self.case.options[side].insert(name.into(), value.to_string());
        }
    }

    /// Uses the operation from the output, or else the one from the user. If neither gives one, this
    /// assumes `send` and marks it as assumed.
    pub fn set_op(&mut self, op: Option<Op>, hints: &Hints) {
        self.case.op = op.or(hints.op).unwrap_or_else(|| {
            self.assumed.push("op");
            Op::Send
        });
    }

    /// `window` applies only in bandwidth mode, where 0 means that it is unknown.
    pub fn set_mode(&mut self, mode: Mode, window: u32) {
        (self.case.mode, self.case.window) =
            (mode, if mode == Mode::Bandwidth { window } else { 1 });
    }

    /// Sets the memory from the other tool's names for the source and destination memory kinds.
    pub fn set_memory(&mut self, kinds: &str) {
        match SrcDst::parse(kinds, str::parse) {
            Ok(memory) => self.case.memory = memory,
            Err(_) => {
                self.set("other-memory", kinds);
                self.assumed.push("memory");
            }
        }
    }

    /// Adds a percentile only if there are enough samples for one to lie above it. putget applies the
    /// same rule to its own percentiles. `samples` is 0 if the count is unknown.
    pub fn add_percentile(&mut self, rank: f64, time: Option<Figure>, samples: u64) {
        let has_enough_samples =
            samples == 0 || samples as f64 * (100.0 - rank) / 100.0 >= 1.0 - 1e-9;
        let time = time.filter(|_| has_enough_samples && (0.0..100.0).contains(&rank));
        self.reported.percentiles.extend(time.map(|time| (rank, time.value.round() as u64)));
    }
}

pub struct ImportBuilder<'s> {
    pub hints: &'s Hints,
    pub file: &'s str,
    /// The number of the line that is being read.
    pub line: usize,
    /// The number of the last line that a reader recognised as a row.
    pub understood: usize,
    pub commands: Commands,
    pub imported_rows: Vec<ImportedRow>,
    /// The rows that could not be used, and why.
    pub left_out: Vec<String>,
    /// The number of rows in this file and all earlier files. Rows beyond [`MAX_ROWS`] are not kept.
    pub rows: usize,
}

impl ImportBuilder<'_> {
    pub fn is_overfull(&self) -> bool {
        self.rows > MAX_ROWS
    }

    /// Adds a row with its time per operation, or leaves the row out if `time` is an error.
    pub fn add(&mut self, mut imported: ImportedRow, time: Result<Figure, &str>) {
        match time {
            Ok(time) => {
                self.understood = self.line;
                imported.reported.ns_per_operation = time.value;
                imported.reported.source = format!("{}:{}", self.file, self.line);
                let command = Some(self.commands.last()).filter(|command| !command.is_empty());
                imported.traits.extend(command.map(|command| ("command", command.into())));
                self.rows += 1;
                if !self.is_overfull() {
                    self.imported_rows.push(imported);
                }
            }
            Err(why) => self.leave_out(why),
        }
    }

    pub fn leave_out(&mut self, why: &str) {
        self.understood = self.line;
        self.rows += 1;
        if !self.is_overfull() {
            self.left_out.push(format!("{}:{}: left out: {why}", self.file, self.line));
        }
    }

    /// The file's name without its folder, in lower case. It often contains the name of the test.
    pub fn file_stem(&self) -> String {
        self.file.rsplit('/').next().unwrap_or_default().to_lowercase()
    }
}

pub const CUT_OFF: &str = "the row is cut off";

/// The value of a flag in a pasted command line, either attached to the flag or as the next word.
pub fn flag<'l>(line: &'l str, name: &str) -> Option<&'l str> {
    let mut words = line.split_whitespace().skip_while(|word| !word.starts_with(name));
    let attached = words.next()?[name.len()..].trim_start_matches('=');
    let value = if attached.is_empty() { words.next()? } else { attached };
    Some(value.trim_matches(['`', '"', '\'', '.', ',', ':', ';', ')']))
}

/// The word that follows `lead` in a line.
pub fn after<'l>(line: &'l str, lead: &str) -> Option<&'l str> {
    line.split_once(lead)?.1.split_whitespace().next()
}

/// Parameters that the user gives because the output may not state them.
#[derive(Default)]
pub struct Hints {
    pub size: Option<u64>,
    pub op: Option<Op>,
    pub mode: Option<Mode>,
    /// This overrides the output, which at best knows the memory of its own side.
    pub memory: Option<SrcDst<Memory>>,
    /// Whether rows of the same case in several files are treated as repeats of that case.
    pub merge: bool,
}
