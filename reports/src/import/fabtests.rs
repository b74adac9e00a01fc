//! Reads the output of fi_pingpong and fabtests. Their MB is 10^6 bytes, but the `k` and `m` suffixes
//! of a size are binary.

use bench_core::model::case::{Mode, Op};

use super::builder::{CUT_OFF, ImportBuilder, ImportedRow, Reader, flag};
use super::figure::{self, Figure, number};

#[derive(Default)]
pub struct Fabtests {
    columns: Vec<String>,
}

fn is_header(line: &str) -> bool {
    line.contains("MB/sec") && line.contains("usec/xfer") && line.contains("bytes")
}

/// The first word that names one of the programs.
fn program(text: &str) -> Option<&str> {
    let mut words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    words
        .find(|word| word.starts_with("fi_") && (word.contains("pingpong") || word.contains("_bw")))
}

/// Parses a quantity such as `1.5k`, which the tools round down.
fn abbreviated(word: &str, base: f64) -> Option<Figure> {
    let digits = word.trim_end_matches(['k', 'm', 'g', 'b']);
    let unit = match &word[digits.len()..] {
        "" => return number(digits).map(Figure::exactly),
        "k" => base,
        "m" => base.powi(2),
        _ => base.powi(3),
    };
    let value = number(digits)?;
    // A size below ten of its unit is printed with one decimal, unless that decimal is 0.
    let step = if base == 1024.0 && value < 10.0 { 0.1 } else { 1.0 };
    Some(Figure { value: value * unit, low: value * unit, high: (value + step) * unit })
}

impl Reader for Fabtests {
    fn claims(&self, line: &str) -> bool {
        is_header(line)
    }

    fn read(&mut self, line: &str, builder: &mut ImportBuilder) -> Result<(), String> {
        let words: Vec<&str> = line.split_whitespace().collect();
        if is_header(line) {
            self.columns = words.iter().map(|word| word.to_string()).collect();
            builder.commands.begin_table();
        } else if let Some(first) = self.columns.iter().position(|name| name == "bytes") {
            let is_figure = |word: &&str| {
                word.trim_start_matches(['=', '+', '-']).starts_with(|c: char| c.is_ascii_digit())
                    || number(word).is_some()
            };
            if words.len() > first + 1 && words[first..].iter().all(is_figure) {
                let cell =
                    |name: &str| words.get(self.columns.iter().position(|c| c == name)?).copied();
                match self.row(&cell, builder).filter(|_| words.len() == self.columns.len()) {
                    Some((imported, time)) => builder.add(imported, time),
                    None => builder.leave_out(CUT_OFF),
                }
            }
        }
        Ok(())
    }
}

impl Fabtests {
    fn row<'l>(
        &self,
        cell: &dyn Fn(&str) -> Option<&'l str>,
        builder: &ImportBuilder,
    ) -> Option<(ImportedRow, Result<Figure, &'static str>)> {
        let is_pingpong = cell("#sent").is_some();
        let mut imported =
            ImportedRow::new(if is_pingpong { "fi_pingpong" } else { "fabtests" }, "fabric");
        let bandwidth = Figure::read(cell("MB/sec")?, 1e6);
        let time = Figure::read(cell("usec/xfer").filter(|word| !figure::is_cut(word))?, 1e3);

        let shown = abbreviated(cell("bytes")?, 1024.0)?;
        let implied = bandwidth.zip(time).map(|(a, b)| a.times(b).times(Figure::exactly(1e-9)));
        let size = match implied.filter(|implied| !implied.admits(Figure::exactly(shown.value))) {
            Some(implied) if implied.admits(shown) => {
                let note = "a size that the output abbreviates is inferred from bandwidth and time";
                imported.reported.notes.push(note.into());
                let fits = |size: &u64| implied.admits(Figure::exactly(*size as f64));
                builder
                    .hints
                    .size
                    .filter(fits)
                    .or(implied.roundest())
                    .unwrap_or(implied.value as u64)
            }
            _ => shown.value as u64,
        };
        let count = abbreviated(cell("#sent").or(cell("iters"))?, 1000.0)?;
        (imported.case.size, imported.iterations) = (size, count.value as u64);

        let (command, file) = (builder.commands.last(), builder.file_stem());
        let command = if program(command).is_some() { command } else { "" };
        let name = program(command).or(program(&file));
        let op = name.map(|name| match flag(command, "-o") {
            _ if !name.contains("rma") => Op::Send,
            Some("read") => Op::Get,
            _ => Op::Put,
        });
        // A file name has no flags, so the user's --op takes precedence over it.
        let op = op.filter(|_| !command.is_empty() || builder.hints.op.is_none());
        imported.set_op(op.or(is_pingpong.then_some(Op::Send)), builder.hints);
        // The total of a ping-pong counts both directions.
        let has_two_legs =
            abbreviated(cell("total")?, 1024.0)?.high >= 2.0 * count.value * size as f64;
        let is_latency = is_pingpong || name.map_or(has_two_legs, |name| name.contains("pingpong"));
        let window = flag(command, "-W").and_then(|window| window.parse().ok());
        imported.set_mode(
            if is_latency { Mode::Latency } else { Mode::Bandwidth },
            window.unwrap_or(0),
        );
        if let Some(provider) = flag(command, "-p") {
            imported.set("provider", provider);
        }
        if let Some(kind) = flag(command, "-D") {
            imported.set_memory(kind);
        }
        Some((imported, Figure::best([time, bandwidth.and_then(|speed| speed.time_for(size))])))
    }
}
