//! `putget run`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::Context;
use bench_core::journal::{self, Journal};
use bench_core::process::{Event, Supervisor, run_plan};
use bench_core::record::{FORMAT, Header, Run};
use indicatif::{ProgressBar, ProgressStyle};
use reports::Summary;
use signal_hook::consts::{SIGINT, SIGTERM};
use transports::REGISTRY;

use crate::cases::Selection;
use crate::{BadInput, FAILED, output};

const CSV: &str = "results.csv";
const PAGE: &str = "report.html";
const DEFAULT_PARENT: &str = "putget-runs";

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
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let plan = arguments.selection.plan()?;
    let started = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let folder = match arguments.out {
        Some(folder) => chosen_folder(folder),
        None => new_folder(&started.replace(':', "")),
    }?;
    let bar = progress_bar(plan.cases.iter().map(|case| u64::from(case.effort.repeats)).sum())?;
    let putget = env!("CARGO_PKG_VERSION").into();
    let header = Header { format: FORMAT, putget, name: plan.name, started, plan: plan.cases };
    let mut journal =
        Journal::create(&folder, header).map_err(|error| BadInput(error.to_string()))?;

    // The first signal ends the run with its results so far; a second ends the program at once.
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, interrupted.clone())?;
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    let mut supervisor = Supervisor::start(interrupted)?;
    let ran = run_plan(&mut supervisor, REGISTRY, &mut journal, |event| match event {
        Event::Starting(case) => bar.set_message(case.id()),
        Event::Settled(trials) => bar.inc(trials.into()),
    });
    let was_interrupted = supervisor.is_interrupted();
    drop(supervisor);
    bar.finish_and_clear();

    // What was measured is shown even if the run broke off.
    let reported = report(journal.run(), &folder);
    ran?;
    if was_interrupted {
        output::note("putget: interrupted; the results so far are kept");
    }
    Ok(if reported? && !was_interrupted { ExitCode::SUCCESS } else { ExitCode::from(FAILED) })
}

fn chosen_folder(folder: PathBuf) -> Result<PathBuf, BadInput> {
    let name = folder.display();
    if let Some(file) =
        [journal::FILE_NAME, CSV, PAGE].iter().find(|file| folder.join(file).exists())
    {
        return Err(BadInput(format!("{name} already holds a run ({file}); choose another --out")));
    }
    fs::create_dir_all(&folder)
        .map_err(|error| BadInput(format!("cannot make the folder {name}: {error}")))?;
    Ok(folder)
}

fn new_folder(name: &str) -> Result<PathBuf, BadInput> {
    let cannot = |error| {
        BadInput(format!(
            "cannot make a folder in {DEFAULT_PARENT}: {error}; choose one with --out"
        ))
    };
    fs::create_dir_all(DEFAULT_PARENT).map_err(cannot)?;
    let (mut folder, mut number) = (Path::new(DEFAULT_PARENT).join(name), 1);
    loop {
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => number += 1,
            result => return result.map(|()| folder).map_err(cannot),
        }
        folder.set_file_name(format!("{name}-{number}"));
    }
}

/// It draws only on a terminal, and only between trials, so that it disturbs none.
fn progress_bar(trials: u64) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len} trials, {elapsed}  {wide_msg}")?;
    Ok(ProgressBar::new(trials).with_style(style))
}

/// Prints the table and writes the files. Returns whether the run was a success.
fn report(run: &Run, folder: &Path) -> anyhow::Result<bool> {
    let summary = Summary::of(run)?;
    let printed = output::print(reports::table(&summary));
    reports::warnings(&summary)
        .iter()
        .for_each(|warning| output::note(format_args!("warning: {warning}")));
    for (name, bytes) in
        [(CSV, reports::csv(&summary)?), (PAGE, reports::html(&summary)?.into_bytes())]
    {
        let path = folder.join(name);
        fs::write(&path, bytes).with_context(|| format!("writing {}", path.display()))?;
    }
    output::note(format_args!(
        "Wrote {}, with {CSV} and {} beside it.",
        folder.join(PAGE).display(),
        journal::FILE_NAME
    ));
    printed.map(|()| summary.is_success())
}
