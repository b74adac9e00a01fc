//! `putget import`

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use bench_core::model::case::{Mode, Op};
use bench_core::model::memory::{Memory, SrcDst};
use bench_core::model::record::Record;
use bench_core::model::units::parse_size;
use bench_core::os::results_file::ResultsWriter;
use bench_core::os::{memory_limits, text};
use reports::import::{Hints, Import, import, parse_mode, parse_op};
use scenarios::Plan;

use crate::folder::{self, bad_input};
use crate::{BadInput, measure, output};

const MAX_BYTES: u64 = 64 << 20;
/// Parsed JSON needs at most this many times as much memory as its text.
const GROWTH: u64 = 40;

/// Convert the output of ucx_perftest, perftest, nvbandwidth, nixlbench, OSU and others to a run
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  putget import write_bw.txt nvbandwidth.json --out theirs
  putget import tag_lat.csv --size 8 --op send --mode latency --out theirs
  putget report theirs ours --out both

The format is detected automatically. Other text and log lines around the tables are ignored.")]
pub struct Arguments {
    /// A file with a tool's output, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The folder for the results; it must not already contain a run [default: putget-runs/import]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The message size in bytes, such as 8 or 4KiB, if the output does not state it [default:
    /// inferred from bandwidth and rate]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    size: Option<u64>,
    /// The operation, such as put or send, if the output does not name it
    #[arg(long, value_parser = parse_op)]
    op: Option<Op>,
    /// The mode, latency or bandwidth, if the output does not show it
    #[arg(long, value_parser = parse_mode)]
    mode: Option<Mode>,
    /// The memory kinds as SOURCE:DESTINATION; this overrides the output [default: as in the output,
    /// otherwise host]
    #[arg(long, value_name = "KINDS", value_parser = |text: &str| SrcDst::parse(text, str::parse::<Memory>))]
    memory: Option<SrcDst<Memory>>,
    /// Treat the files as repeats of the same tests, instead of keeping their results apart
    #[arg(long)]
    merge: bool,
}

fn size(text: &str) -> Result<u64, String> {
    Some(parse_size(text)?)
        .filter(|&size| size > 0)
        .ok_or("the size must be at least 1 byte".into())
}

/// Returns the file's name and its text.
fn read(path: &Path) -> Result<(String, String), BadInput> {
    let is_input = path == Path::new("-");
    let name = if is_input { "stdin".into() } else { path.display().to_string() };
    let bytes = if is_input {
        text::bytes(Ok(std::io::stdin()), MAX_BYTES)
    } else {
        text::bytes(File::open(path), MAX_BYTES)
    };
    let bytes = bytes.map_err(|why| BadInput(format!("{name}: {why}")))?;
    memory_limits::check(&format!("reading {name}"), GROWTH * bytes.len() as u64)
        .map_err(BadInput)?;
    Ok((name, text::decode(&bytes)))
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { mut files, out, size, op, mode, memory, merge } = arguments;
    let mut seen = std::collections::HashSet::new();
    files.retain(|path| seen.insert(path.clone()));
    let files = files.iter().map(|path| read(path)).collect::<Result<Vec<_>, _>>()?;
    let Import { plan, trials, left_out } =
        import(&files, &Hints { size, op, mode, memory, merge }).map_err(BadInput)?;
    left_out.iter().for_each(|why| output::note(format_args!("warning: {why}")));

    let name = match &files[..] {
        [(only, _)] => only.clone(),
        _ => format!("{} and {} more", files[0].0, files.len() - 1),
    };
    let folder = out.map_or_else(|| folder::new("import"), folder::chosen)?;
    let header = measure::header(Plan { name, cases: plan, ..Plan::default() });
    let mut writer = ResultsWriter::create(&folder, header).map_err(bad_input)?;
    trials.into_iter().try_for_each(|trial| writer.append(Record::Trial(trial.into())))?;
    folder::report(writer.run(), &folder)?;
    Ok(ExitCode::SUCCESS)
}
