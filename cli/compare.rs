//! `putget compare`

use std::path::PathBuf;
use std::process::ExitCode;

use bench_core::units::parse_percentage;
use reports::{Comparison, Report, Summary};

use crate::report::{Destination, Stored};
use crate::{BadInput, FAILED, output};

/// Say for each case whether it got better or worse, between two runs or along an axis of one
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  putget compare before after
  putget compare results --by library --out versions
  putget compare results --by UCX_RNDV_SCHEME --base get_zcopy --threshold 10%

Exit status: 1 if a case is significantly slower by more than the threshold, or stopped working.")]
pub struct Arguments {
    /// The run to hold the other against; with --by, the only run
    #[arg(value_name = "BASE")]
    first: PathBuf,
    #[arg(value_name = "NEW", required_unless_present = "by", conflicts_with = "by")]
    second: Option<PathBuf>,
    #[command(flatten)]
    contrast: Contrast,
    #[command(flatten)]
    destination: Destination,
}

#[derive(clap::Args)]
pub struct Contrast {
    /// Compare within one run along this: transport, op, memory, window, an option or a variable
    #[arg(long, value_name = "AXIS")]
    pub by: Option<String>,
    /// The axis's value to hold the others against, or a part of it [default: the first]
    #[arg(long, value_name = "VALUE", requires = "by")]
    base: Option<String>,
    /// The least difference that matters
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = parse_percentage)]
    pub threshold: f64,
}

impl Contrast {
    /// The comparisons that --by asks for, if it was given.
    pub fn along<'s>(
        &self,
        runs: &[(&str, &'s Summary<'s>)],
    ) -> Result<Option<Vec<Comparison<'s>>>, BadInput> {
        let Some(axis) = &self.by else { return Ok(None) };
        let [(name, summary)] = runs else {
            return Err(BadInput("--by compares within one run; name one folder".into()));
        };
        let comparisons = Comparison::along(summary, axis, self.base.as_deref(), self.threshold);
        comparisons.map(Some).map_err(|error| BadInput(format!("{name}: {error}")))
    }
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { first, second, contrast, destination } = arguments;
    let folders: Vec<PathBuf> = [first].into_iter().chain(second).collect();
    let stored = Stored::read(&folders)?;
    let summaries = stored.summaries()?;
    let runs = stored.named(&summaries);
    let comparisons = match contrast.along(&runs)? {
        Some(comparisons) => comparisons,
        None => vec![Comparison::of_runs(runs[0], runs[1], contrast.threshold).map_err(BadInput)?],
    };
    output::print(comparisons.iter().map(Comparison::text).collect::<Vec<_>>().join("\n\n"))?;
    let is_success = comparisons.iter().all(Comparison::is_success);
    if destination.is_given() {
        destination.write(&Report::new(runs, comparisons), &folders)?;
    }
    Ok(if is_success { ExitCode::SUCCESS } else { ExitCode::from(FAILED) })
}
