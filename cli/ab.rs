//! `putget ab`

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use bench_core::control::supervisor::Supervisor;
use bench_core::control::supervisor::schedule::record_hosts;
use bench_core::model::case::Case;
use bench_core::model::record::{Header, Record};
use bench_core::os::results_file::ResultsWriter;
use reports::gate::{GateConfig, PairedCase, Status, TrialLauncher, launch_in_pairs};
use reports::{Comparison, Report, Summary, VERDICT_FILES, files};
use scenarios::Plan;

use crate::cases::Selection;
use crate::folder::{self, PAGE, bad_input};
use crate::gate::{self, GateArgs, Launcher, StackSettings};
use crate::run::peer::Peer;
use crate::run::ranks::Ranks;
use crate::{BadInput, measure, output, settings};

/// The names of the two stacks, used both for their results folders and in the comparison.
const SIDES: [&str; 2] = ["a", "b"];

/// Run two software stacks in paired trials, and report for each case whether B is better or worse
/// than A
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  putget ab --transport ucx --op send --size 8..1MiB --b-env UCX_RNDV_THRESH=64k
  putget ab my.toml --a-option ucx.library=old/libucp.so.0 --b-option ucx.library=new/libucp.so.0
  putget ab my.toml --b-env LD_LIBRARY_PATH=build/lib --metric p99 --budget 10min

Each case is launched on both stacks until it is decided, and at least `repeats` times. The exit \
status is 1 if a case is worse on B, works only on A, or misses an expectation on B. It is 3 if \
a case looks 1.5 times slower and could not be decided.")]
pub struct Arguments {
    /// Set an environment variable for stack A, the baseline that B is compared with
    #[arg(long, value_name = "NAME=VALUE", value_parser = scenarios::read_variable)]
    a_env: Vec<(String, String)>,
    /// Set an environment variable for stack B
    #[arg(long, value_name = "NAME=VALUE", value_parser = scenarios::read_variable)]
    b_env: Vec<(String, String)>,
    /// Set a back-end option for stack A, such as ucx.library=PATH
    #[arg(long, value_name = "NAME=VALUE", value_parser = gate::read_option)]
    a_option: Vec<(String, String)>,
    /// Set a back-end option for stack B
    #[arg(long, value_name = "NAME=VALUE", value_parser = gate::read_option)]
    b_option: Vec<(String, String)>,
    #[command(flatten)]
    gate: GateArgs,
    /// How long to keep launching undecided cases, such as 30s or 10min
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = gate::read_budget)]
    budget: Duration,
    /// The folder for the verdicts, the HTML report and both runs [default: putget-runs/TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    peer: Peer,
    #[command(flatten)]
    ranks: Ranks,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { a_env, b_env, a_option, b_option, gate, budget, out, selection, peer, ranks } =
        arguments;
    let Some(leader) = ranks.join(&peer)? else { return Ok(ExitCode::SUCCESS) };
    let stacks = [
        StackSettings { flag: "--a", options: a_option, env: a_env },
        StackSettings { flag: "--b", options: b_option, env: b_env },
    ];
    if stacks.iter().all(StackSettings::is_empty) {
        let message = "say how the stacks differ, with --a-env, --b-env, --a-option or --b-option";
        return Err(BadInput(message.into()).into());
    }
    let mut plan = selection.plan()?;
    stacks.iter().try_for_each(|stack| stack.check(&plan.cases))?;
    plan.notes.extend(stacks.iter().filter_map(StackSettings::misspelling));
    for case in &mut plan.cases {
        gate.fit(case);
        gate::shorten(case);
    }

    let mut supervisor = leader.supervisor(&peer)?;
    settings::settle(&mut plan, &mut supervisor);
    let plans = plans_of_sides(&mut plan, &stacks, &mut supervisor)?;
    let header =
        Header { pairing: Some(bench_core::os::random::random()? as u32), ..measure::header(plan) };
    let folder = folder_for(out, &header)?;
    let mut writers = Vec::new();
    for (side, plan) in SIDES.iter().zip(plans.clone()) {
        let run_folder = folder::chosen(folder.join(side))?;
        let mut writer = ResultsWriter::create(&run_folder, Header { plan, ..header.clone() })
            .map_err(bad_input)?;
        record_hosts(&supervisor, &mut writer)?;
        writers.push(writer);
    }

    let rules = gate.rules();
    let ran = launch(&mut supervisor, &mut writers, &plans, &rules, budget);
    let mut troubles = supervisor.losses();
    troubles.extend(ran.err().map(|error| error.to_string()));
    for writer in &mut writers {
        if supervisor.is_interrupted() {
            writer.append(Record::Interrupted)?;
        }
        doctor::annotate(&mut supervisor, writer)?;
    }
    drop(supervisor);
    let status = report(&writers, &folder, rules, troubles)?;
    Ok(ExitCode::from(status.exit_code()))
}

/// Returns the cases to which at least one stack applies: first with A's settings, then with B's.
fn plans_of_sides(
    plan: &mut Plan,
    stacks: &[StackSettings; 2],
    supervisor: &mut Supervisor,
) -> Result<[Vec<Case>; 2], BadInput> {
    let planned = plan.cases.len();
    plan.cases.retain(|case| stacks.iter().any(|stack| stack.applied_to(case).is_some()));
    let (count, left_out) = (plan.cases.len(), planned - plan.cases.len());
    if left_out > 0 {
        let note = format!(
            "neither stack's options apply to {left_out} of the {planned} cases, which are left out"
        );
        settings::print_notes(std::slice::from_ref(&note));
        plan.notes.push(note);
    }
    let on = |stack: &StackSettings| {
        Vec::from_iter(plan.cases.iter().map(|case| stack.applied_to(case).unwrap_or(case.clone())))
    };
    let mut cases = stacks.each_ref().map(on).concat();
    settings::settle_stack(&mut cases, supervisor, &mut plan.notes);
    let b = cases.split_off(count);
    for (stack, cases) in stacks.iter().zip([&cases, &b]) {
        let mut ids = HashSet::new();
        if let Some(id) = cases.iter().map(Case::id).find(|id| !ids.insert(id.clone())) {
            return Err(BadInput(format!(
                "{0}-option or {0}-env makes two cases into `{id}`; give that setting one value in the scenario",
                stack.flag
            )));
        }
    }
    Ok([cases, b])
}

fn folder_for(out: Option<PathBuf>, header: &Header) -> Result<PathBuf, BadInput> {
    let Some(out) = out else { return folder::new(&header.started.replace(':', "")) };
    match SIDES.iter().chain(&VERDICT_FILES).find(|name| out.join(name).exists()) {
        Some(name) => {
            Err(BadInput(format!("{} already holds {name}; choose another --out", out.display())))
        }
        None => folder::chosen(out),
    }
}

fn launch(
    supervisor: &mut Supervisor,
    writers: &mut [ResultsWriter],
    [a, b]: &[Vec<Case>; 2],
    rules: &GateConfig,
    budget: Duration,
) -> anyhow::Result<()> {
    let mut paired_cases: Vec<PairedCase> =
        a.iter().zip(b).map(|(a, b)| PairedCase::new([a, b])).collect();
    let mut launcher = Launcher::new(supervisor, writers, rules.metric);
    let bar = output::progress_bar("cases decided")?;
    bar.set_length(a.len() as u64);
    let progress = |open| bar.set_position((a.len() - open) as u64);
    launcher.canaries()?;
    let launched = launch_in_pairs(&mut launcher, &mut paired_cases, rules, budget, progress);
    bar.finish_and_clear();
    Ok(launched.and_then(|()| launcher.canaries()).map(drop)?)
}

/// Prints the comparison and writes the files. `troubles` holds the reasons why the launches ended
/// early, if they did.
fn report(
    writers: &[ResultsWriter],
    folder: &Path,
    rules: GateConfig,
    mut troubles: Vec<String>,
) -> anyhow::Result<Status> {
    let summaries = [Summary::of(writers[0].run())?, Summary::of(writers[1].run())?];
    let runs = [0, 1].map(|side| (SIDES[side], &summaries[side]));
    let comparisons = vec![Comparison::of_runs(runs, rules).map_err(anyhow::Error::msg)?];
    let (text, status) = (comparisons[0].text(output::terminal()), comparisons[0].status());
    for (side, summary) in runs {
        folder::write_tables(summary, &folder.join(side))?;
        let warnings = reports::warnings(summary);
        warnings
            .iter()
            .for_each(|warning| output::note(format_args!("warning: {side}: {warning}")));
    }
    reports::write_verdicts(&comparisons, folder)?;
    files::write_report(
        &folder.join(PAGE),
        Report::new(runs.into(), comparisons).html().as_bytes(),
    )?;
    let [json, csv] = VERDICT_FILES;
    output::note(format_args!(
        "Wrote {}, with {json}, {csv} and both runs beside it.",
        folder.join(PAGE).display()
    ));
    output::print(text)?;

    troubles.extend(
        summaries[1].misses().iter().map(|miss| format!("b missed an expectation: {miss}")),
    );
    for trouble in &troubles {
        output::note(format_args!("putget: {}", bench_core::os::text::plain(trouble)));
    }
    Ok(if troubles.is_empty() { status } else { Status::Failed })
}
