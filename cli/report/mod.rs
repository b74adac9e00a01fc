//! `putget report`

mod destination;
mod stored;

use std::path::PathBuf;
use std::process::ExitCode;

use reports::nightly::Store;
use reports::{Comparison, Report};

use crate::by_axis::ByAxisArgs;
use crate::{BadInput, folder, nightly, output};
pub use destination::Destination;
pub use stored::Stored;

/// Write a self-contained HTML report of one or more runs, and optionally export it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  putget report before after --out both     show runs side by side, compared with the first
  putget report results --by library        compare the values of one axis within a run
  putget report results --export svg,md     also write the charts and the text as files
  putget report history                     write a nightly history's trend.html again

Without --out, the files go to a new folder under putget-runs/. The exit status is 0 whatever \
the report says. Use `putget compare` to fail on a slowdown.")]
pub struct Arguments {
    /// Results folders from `run` or `import`, or one history folder from `nightly`
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    by_axis: ByAxisArgs,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { folders, destination, by_axis } = arguments;
    if let [history] = &folders[..]
        && Store::is_history(history)
    {
        if by_axis.by.is_some() || !destination.export.is_empty() {
            let message = "--by and --export are for runs, not for a history; name a folder under the \
                 history's nights/";
            return Err(BadInput(message.into()).into());
        }
        let out = destination.out.as_ref().unwrap_or(history);
        nightly::check_reports(out)?;
        nightly::report(&nightly::read(history, None)?, out)?;
        return Ok(ExitCode::SUCCESS);
    }

    let stored = Stored::read(&folders)?;
    let summaries = stored.summaries()?;
    let runs = stored.named(&summaries);
    let comparisons = match by_axis.along(&runs)? {
        Some(comparisons) => comparisons,
        // Runs with no case in common are still shown in one report.
        None => (runs[1..].iter())
            .flat_map(|&run| Comparison::of_runs([runs[0], run], by_axis.gate.rules()))
            .collect(),
    };
    let mut report = Report::new(runs, comparisons);
    if let [folder] = &folders[..]
        && let Some((number, night)) = Store::night_of(folder)
    {
        report = report.of_night(number, &night);
    }
    let out = destination.write(&report, &folders)?;
    // A run that was killed left only results.jsonl, so write its CSV files too.
    if Stored::is_only(&folders, &out) && !out.join(folder::CSV).exists() {
        folder::write_tables(&summaries[0], &out)?;
    }
    output::print(report.text(output::terminal()))?;
    Ok(ExitCode::SUCCESS)
}
