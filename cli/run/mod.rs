//! `putget run`

pub mod peer;
pub mod ranks;

use std::path::PathBuf;
use std::process::ExitCode;

use bench_core::os::results_file::ResultsWriter;

use crate::cases::Selection;
use crate::{BadInput, FAILED, folder, measure, output, settings};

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
  putget run --peer node2 --token-file token --transport ucx,verbs
  mpirun -n 8 putget run --transport ucx --pattern all-pairs --mode bandwidth --size 1MiB

A case flag overrides the same key in every test of the scenarios.")]
pub struct Arguments {
    /// The folder for the results; it must not already contain a run [default: putget-runs/TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    peer: peer::Peer,
    #[command(flatten)]
    ranks: ranks::Ranks,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    // Connect the ranks first, so that the others exit at once if rank 0 finds an error in the plan.
    let Some(leader) = arguments.ranks.join(&arguments.peer)? else { return Ok(ExitCode::SUCCESS) };
    let mut plan = arguments.selection.plan()?;
    // Connect before creating the folder, so that an unreachable server leaves no folder behind that
    // would block a second attempt.
    let mut supervisor = leader.supervisor(&arguments.peer)?;
    settings::settle(&mut plan, &mut supervisor);
    let header = measure::header(plan);
    let folder = match arguments.out {
        Some(folder) => folder::chosen(folder),
        None => folder::new(&header.started.replace(':', "")),
    }?;
    let mut writer =
        ResultsWriter::create(&folder, header).map_err(|error| BadInput(error.to_string()))?;

    let ran = measure::run(&mut supervisor, &mut writer);
    let (was_interrupted, losses) = (supervisor.is_interrupted(), supervisor.losses());
    drop(supervisor);

    // Report the results so far even if the run ended early.
    let reported = folder::report(writer.run(), &folder);
    ran?;
    losses.iter().for_each(|loss| output::note(format_args!("putget: {loss}")));
    if was_interrupted {
        output::note("putget: interrupted; the results so far are kept");
    }
    let is_whole = !was_interrupted && losses.is_empty();
    Ok(if reported? && is_whole { ExitCode::SUCCESS } else { ExitCode::from(FAILED) })
}
