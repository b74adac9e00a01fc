//! `putget compare`

use std::path::PathBuf;
use std::process::ExitCode;

use reports::gate::Status;
use reports::{Comparison, Report};

use crate::by_axis::ByAxisArgs;
use crate::folder::bad_input;
use crate::report::{Destination, Stored};
use crate::{BadInput, output};

/// Report which cases got better or worse, between two runs or along one axis of a run
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  putget compare before after
  putget compare results --by library --out versions
  putget compare results --by UCX_RNDV_SCHEME --base get_zcopy --threshold 10%

With --out, it also writes verdicts.json and verdicts.csv. The exit status is 1 if a case is \
significantly slower by more than the threshold, or has stopped working. It is 3 if a case looks \
1.5 times slower and could not be decided.")]
pub struct Arguments {
    /// The folder of the baseline run; with --by, the folder of the only run
    #[arg(value_name = "BASE")]
    first: PathBuf,
    /// The folder of the run to compare with the baseline
    #[arg(value_name = "NEW", required_unless_present = "by", conflicts_with = "by")]
    second: Option<PathBuf>,
    #[command(flatten)]
    by_axis: ByAxisArgs,
    /// Print the verdicts as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    destination: Destination,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { first, second, by_axis, json, destination } = arguments;
    let folders: Vec<PathBuf> = [first].into_iter().chain(second).collect();
    let stored = Stored::read(&folders)?;
    let summaries = stored.summaries()?;
    let runs = stored.named(&summaries);
    let comparisons = match by_axis.along(&runs)? {
        Some(comparisons) => comparisons,
        None => {
            vec![Comparison::of_runs([runs[0], runs[1]], by_axis.gate.rules()).map_err(BadInput)?]
        }
    };
    output::print(match json {
        true => reports::verdicts_json(&comparisons)?,
        false => comparisons
            .iter()
            .map(|one| one.text(output::terminal()))
            .collect::<Vec<_>>()
            .join("\n\n"),
    })?;
    let status = comparisons.iter().map(Comparison::status).max().unwrap_or(Status::Failed);
    if destination.is_given() {
        let report = Report::new(runs, comparisons);
        let out = destination.write(&report, &folders)?;
        reports::write_verdicts(report.comparisons(), &out).map_err(bad_input)?;
    }
    Ok(ExitCode::from(status.exit_code()))
}
