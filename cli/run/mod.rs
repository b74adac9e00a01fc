//! `putget run`

pub mod peer;

use std::path::PathBuf;
use std::process::ExitCode;

use bench_core::journal::Journal;

use crate::cases::Selection;
use crate::{BadInput, FAILED, folder, measure, output};

/// Measure and verify cases, print a table, and write results.jsonl, results.csv and report.html
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  putget run
  putget run gpu --out results
  putget run --transport shm,tcp,ucx --op send --size 8..4MiB
  putget run --transport cuda --memory pinned:cuda --option engine=copy --option engine=sm
  putget run --transport ucx --op get --memory cuda --env UCX_CUDA_IPC_ENABLE_GET_ZCOPY=on
  putget run --transport ucx --option library=old/libucp.so.0 --option library=new/libucp.so.0

A case flag overrides the same key in every test of the scenarios.")]
pub struct Arguments {
    /// The folder for the results; it must not hold a run already [default: putget-runs/TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    peer: peer::Peer,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let mut plan = arguments.selection.plan()?;
    arguments.peer.adapt(&mut plan.cases);
    // A server that cannot be reached leaves no folder that would stand in the way of a second try.
    let mut supervisor = arguments.peer.supervisor()?;
    let header = measure::header(plan);
    let folder = match arguments.out {
        Some(folder) => folder::chosen(folder),
        None => folder::new(&header.started.replace(':', "")),
    }?;
    let mut journal =
        Journal::create(&folder, header).map_err(|error| BadInput(error.to_string()))?;

    let ran = measure::run(&mut supervisor, &mut journal);
    let was_interrupted = supervisor.is_interrupted();
    drop(supervisor);

    // What was measured is shown even if the run broke off.
    let reported = folder::report(journal.run(), &folder);
    ran?;
    if was_interrupted {
        output::note("putget: interrupted; the results so far are kept");
    }
    Ok(if reported? && !was_interrupted { ExitCode::SUCCESS } else { ExitCode::from(FAILED) })
}
