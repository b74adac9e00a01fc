//! Converts other tools' output into a run.
//!
//! The readers of all formats see the same cleaned lines, and each heading selects the reader that
//! gets the rows below it. The user therefore never has to name a format, and one file may hold
//! several formats.

mod builder;
mod by_size;
mod commands;
mod fabtests;
mod figure;
mod nccl;
mod nixlbench;
mod nvbandwidth;
mod perftest;
mod repeats;
mod strip_prefixes;
mod ucx;

use bench_core::Sides;
use bench_core::model::case::{Case, Mode, Op};
use bench_core::model::choices;
use bench_core::model::outcome::Outcome;
use bench_core::model::record::{Measurement, SideFacts, TrialRecord};
use bench_core::os::text::plain;
use strum::VariantArray;

use crate::axes::group;
use crate::text::count;
pub use builder::Hints;
use builder::{ImportBuilder, ImportedRow, MAX_ROWS, Reader};

/// At most this many of a file's omitted rows are listed individually.
const MAX_NAMED: usize = 5;
/// The memory that one row needs in the run and its report.
const ROW_BYTES: u64 = 10_000;

pub fn parse_op(word: &str) -> Result<Op, String> {
    choices::choose("op", word, Op::VARIANTS)
}

pub fn parse_mode(word: &str) -> Result<Mode, String> {
    choices::choose("mode", word, Mode::VARIANTS)
}

#[derive(Debug, Default)]
pub struct Import {
    pub plan: Vec<Case>,
    pub trials: Vec<TrialRecord>,
    /// A message for each row or file that gave no result, with the reason.
    pub left_out: Vec<String>,
}

/// Each entry of `files` is a file's name and its text.
pub fn import(files: &[(String, String)], hints: &Hints) -> Result<Import, String> {
    let (mut imported_rows, mut left_out, mut rows) = (Vec::new(), Vec::new(), 0);
    for (file, text) in files {
        let mut builder = ImportBuilder {
            hints,
            file,
            line: 0,
            understood: 0,
            commands: Default::default(),
            imported_rows: Vec::new(),
            left_out: Vec::new(),
            rows,
        };
        let is_known = read(text, &mut builder)
            .map_err(|why| plain(&format!("{file}:{}: {why}", builder.line)))?;
        if builder.is_overfull() {
            return Err(plain(&format!(
                "{file}: an import has at most {MAX_ROWS} rows; import fewer at a time"
            )));
        }
        rows = builder.rows;
        bench_core::os::memory_limits::check(
            &format!("a report of {rows} rows"),
            ROW_BYTES * rows as u64,
        )?;
        if builder.imported_rows.is_empty() && builder.left_out.is_empty() {
            let name = |why: &str| plain(&format!("{file}: {why}"));
            builder.left_out.push(emptiness(text, is_known).map(name).map_err(name)?);
        }
        let more = builder.left_out.len().saturating_sub(MAX_NAMED);
        left_out.extend(builder.left_out.iter().take(MAX_NAMED).map(|why| plain(why)));
        left_out.extend(
            (more > 0).then(|| plain(&format!("{file}: left out: {}", count(more, "more row")))),
        );
        imported_rows.extend(builder.imported_rows.into_iter().map(|row| (file.as_str(), row)));
    }
    if imported_rows.is_empty() {
        return Err(format!("there is nothing to import\n{}", left_out.join("\n")));
    }
    perftest::ends::join(&mut imported_rows);
    let mut imported_rows: Vec<_> = group(imported_rows, |(file, _)| *file)
        .into_iter()
        .flat_map(|(file, rows)| {
            let mut rows: Vec<_> = rows.into_iter().map(|(_, row)| finish(row, hints)).collect();
            repeats::within_file(&mut rows);
            rows.into_iter().map(move |row| (file, row))
        })
        .collect();
    if hints.merge {
        repeats::check_merged(&mut imported_rows);
    } else {
        repeats::between_files(&mut imported_rows);
    }
    let mut import = Import { left_out, ..Import::default() };
    for (_, repeats) in group(imported_rows.into_iter().map(|(_, one)| one), |one| one.case.id()) {
        let mut case = repeats[0].case.clone();
        case.effort.repeats = repeats.len() as u32;
        import.plan.push(case);
        import.trials.extend((0..).zip(repeats).map(trial));
    }
    Ok(import)
}

/// Reads one file, and returns whether any reader recognised any of its lines.
fn read(text: &str, builder: &mut ImportBuilder) -> Result<bool, String> {
    let mut readers: [Box<dyn Reader>; 7] = [
        Box::<nccl::Nccl>::default(),
        Box::<nixlbench::Nixlbench>::default(),
        Box::<ucx::Ucx>::default(),
        Box::<perftest::Perftest>::default(),
        Box::<nvbandwidth::Nvbandwidth>::default(),
        Box::<by_size::BySize>::default(),
        Box::<fabtests::Fabtests>::default(),
    ];
    let (mut active, lines) = (None, strip_prefixes::lines(text));
    for strip_prefixes::Line { number, text: line, .. } in &lines {
        let number = *number;
        builder.line = number;
        let claimed = readers.iter().position(|reader| reader.claims(line)).or(active);
        if let Some(before) = active.filter(|_| active != claimed) {
            readers[before].pause(builder);
        }
        active = claimed;
        builder.commands.read(line);
        active.map_or(Ok(()), |active| readers[active].read(line, builder))?;
        if active.is_some() && builder.understood != number && figure::looks_like_row(line) {
            builder.leave_out("it looks like a row, but does not fit a header above it");
        }
        if builder.is_overfull() {
            break;
        }
    }
    active.into_iter().for_each(|active| readers[active].pause(builder));
    nvbandwidth::json::read(&lines, builder);
    Ok(active.is_some())
}

/// Explains why a file gave no rows. A server's output is not an error, because a shell wildcard may
/// match it along with the client's files.
fn emptiness(text: &str, is_known: bool) -> Result<&'static str, &'static str> {
    let is_servers =
        ["Waiting for connection", "Waiting for client"].iter().any(|w| text.contains(w));
    match () {
        () if is_servers => {
            Ok("this is a server's output, which has no results; import the client's")
        }
        () if text.trim().is_empty() => Err("the file is empty"),
        () if text.contains("{\"record\":") || text.contains("mean_ns") => {
            Err("this is putget's own output; pass its folder to `putget report` instead")
        }
        () if is_known => Err("the file has a tool's heading but no whole row; it may be cut off"),
        () => {
            Err("no output of ucx_perftest, perftest (ib_*), nvbandwidth, nixlbench, nccl-tests, \
                   OSU, fi_pingpong, fabtests or Mercury was found; a table needs its header lines")
        }
    }
}

/// Applies the user's `--memory`, and marks the parameters that neither the output nor the user gave.
fn finish(mut imported: ImportedRow, hints: &Hints) -> ImportedRow {
    if let Some(memory) = hints.memory {
        imported.case.memory = memory;
        imported.assumed.retain(|name| *name != "memory");
    }
    for name in imported.assumed.clone() {
        let axes = crate::axes::of(&imported.case);
        let value = axes.iter().find(|axis| axis.0 == name).map_or("", |axis| &axis.1);
        let note =
            format!("the output does not give the {name}, so {value} is assumed; --{name} sets it");
        imported.reported.notes.push(note);
    }
    if !imported.assumed.is_empty() {
        imported.set("assumed", imported.assumed.join("+"));
    }
    imported
}

fn trial((repeat, imported): (u32, ImportedRow)) -> TrialRecord {
    let ImportedRow { case, reported, version, iterations, path, devices, outcome, .. } = imported;
    let facts = SideFacts {
        library: format!("{} {version}", reported.tool).trim().into(),
        devices,
        ..Default::default()
    };
    if outcome != Outcome::Measured {
        let reason = format!("{}'s own validation failed ({})", reported.tool, reported.source);
        return TrialRecord::unmeasured(&case, repeat, outcome, reason);
    }
    let measurement = Measurement {
        path: path.unwrap_or("unknown".into()),
        iterations,
        sides: Sides { initiator: facts, target: SideFacts::default() },
        imported: Some(reported),
        ..Measurement::default()
    };
    TrialRecord::measured(&case, repeat, measurement)
}

#[cfg(test)]
mod pasted_tests;
#[cfg(test)]
mod tests;
