//! `putget nightly`

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use bench_core::control::supervisor::Supervisor;
use bench_core::model::case::{Case, Effort};
use bench_core::model::record::Header;
use bench_core::os::results_file::{self, ResultsWriter};
use reports::gate::Metric;
use reports::nightly::{self, History, Job, REPORTS, Store};
use reports::{Report, Summary, files};
use scenarios::Plan;

use crate::cases::Selection;
use crate::folder::{self, bad_input};
use crate::gate::{self, GateArgs, Launcher, StackSettings};
use crate::run::peer::Peer;
use crate::run::ranks::Ranks;
use crate::{BadInput, measure, output, settings};

/// The default budget is this much time for each case, but at least `MIN_BUDGET` in total.
const BUDGET_PER_CASE: Duration = Duration::from_millis(2500);
const MIN_BUDGET: Duration = Duration::from_secs(60);
/// The subfolder of a night that records the extra trials launched after the main run.
const LAUNCHES: &str = "launches";

/// Run a scenario, compare it with its history, confirm any slowdowns, and write a trend report
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  putget nightly sweep --history history
  putget nightly my.toml --history history --baseline-option ucx.library=good/libucp.so.0
  putget nightly my.toml --history history --accept

It writes trend.html, junit.xml and summary.md to the history folder. The exit status is 1 if a \
slowdown is confirmed, if an expectation is missed, or if a case fails, has stopped working or \
is no longer in the plan. It is 3 if a case looks 1.5 times slower and could not be decided.")]
pub struct Arguments {
    /// The folder that stores each night's results; the first run creates it
    #[arg(long, value_name = "DIR")]
    history: PathBuf,
    /// Start a new baseline with this night's results
    #[arg(long)]
    accept: bool,
    #[command(flatten)]
    gate: GateArgs,
    /// The total time to wait for a busy machine to become quiet, before suspected slowdowns are
    /// reported as inconclusive
    #[arg(long, value_name = "TIME", default_value = "1min", value_parser = gate::read_budget)]
    patience: Duration,
    /// Set a back-end option that selects a known good stack to compare each case with, such as
    /// ucx.library=PATH
    #[arg(long, value_name = "NAME=VALUE", value_parser = gate::read_option)]
    baseline_option: Vec<(String, String)>,
    /// Set an environment variable that selects the known good stack, such as LD_LIBRARY_PATH=DIR
    #[arg(long, value_name = "NAME=VALUE", value_parser = scenarios::read_variable)]
    baseline_env: Vec<(String, String)>,
    /// The total time for the paired trials against the known good stack [default: 2.5s for each
    /// case, and at least 1min]
    #[arg(long, value_name = "TIME", value_parser = gate::read_budget)]
    budget: Option<Duration>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    peer: Peer,
    #[command(flatten)]
    ranks: Ranks,
}

impl Arguments {
    /// Returns the plan and the baseline stack, after checking them and the history folder.
    fn checked(&self) -> anyhow::Result<(Plan, StackSettings)> {
        let mut plan = self.selection.plan()?;
        plan.cases.iter_mut().for_each(|case| self.gate.fit(case));
        let (options, env) = (self.baseline_option.clone(), self.baseline_env.clone());
        let stack = StackSettings { flag: "--baseline", options, env };
        stack.check(&plan.cases)?;
        let home = self.history.display();
        let mistakes = [
            stack.misspelling(),
            (stack.is_empty() && self.budget.is_some()).then(|| {
                "--budget is for a baseline stack; name one with --baseline-option or --baseline-env".into()
            }),
            (self.history.join(results_file::FILE_NAME).exists())
                .then(|| format!("{home} holds a run; give --history a folder of its own")),
        ];
        mistakes.into_iter().flatten().next().map_or(Ok(()), |mistake| Err(BadInput(mistake)))?;
        check_reports(&self.history)?;
        Ok((plan, stack))
    }
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Some(leader) = arguments.ranks.join(&arguments.peer)? else { return Ok(ExitCode::SUCCESS) };
    let (mut plan, stack) = arguments.checked()?;
    let Arguments { history: home, accept, gate, patience, budget, peer, .. } = arguments;
    let rules = gate.rules();
    // The lock also makes jobs take turns, since two at once would disturb each other's results.
    let waiting = || output::note(format_args!("Waiting for another job on {}.", home.display()));
    let store = Store::lock(&home, waiting).map_err(bad_input)?;
    let mut history = read(&home, Some(rules.metric))?;
    // Write the reports now, so that they do not still show the last night's pass if this job is
    // killed.
    let (number, folder) = store.begin().map_err(bad_input)?;
    history.begin(number);
    write_reports(&history, &home)?;

    let mut supervisor = leader.supervisor(&peer)?;
    settings::settle(&mut plan, &mut supervisor);
    let stack_pairs = stack_pairs(&mut plan, &stack, &mut supervisor);
    let budget = budget.unwrap_or((BUDGET_PER_CASE * stack_pairs.len() as u32).max(MIN_BUDGET));
    let job = Job { rules, accept, stack_pairs, budget, patience };
    let header = measure::header(plan);
    let mut writer = ResultsWriter::create(&folder, header.clone())?;
    measure::run(&mut supervisor, &mut writer)?;
    let summary = Summary::of(writer.run())?;
    anyhow::ensure!(!supervisor.is_interrupted(), "interrupted; the night does not count");

    folder::make(&folder.join(LAUNCHES))?;
    let launches =
        ResultsWriter::create(&folder.join(LAUNCHES), Header { plan: Vec::new(), ..header });
    let mut launches = [launches?];
    let mut launcher = Launcher::new(&mut supervisor, &mut launches, rules.metric);
    let mut night = nightly::judge(&history, &summary, &job, &mut launcher)?;
    night.note_same_stack(&launcher.same_stack);
    let losses = supervisor.losses();
    drop(supervisor);
    anyhow::ensure!(losses.is_empty(), "{}; the night does not count", losses.join("; "));

    folder::write_reports(&summary, &Report::of(&summary).of_night(number, &night), &folder)?;
    store.commit(number, &night)?;
    let status = night.status();
    history.add(number, night);
    report(&history, &home)?;
    Ok(ExitCode::from(status.exit_code()))
}

/// Maps the id of each case that the stack applies to onto a pair: the case on the baseline stack,
/// and the case on the stack under test.
fn stack_pairs(
    plan: &mut Plan,
    stack: &StackSettings,
    supervisor: &mut Supervisor,
) -> HashMap<String, [Case; 2]> {
    let with_baseline = |case: &Case| {
        let mut case = case.clone();
        gate::shorten(&mut case);
        case.effort.repeats = Effort::default().repeats;
        Some((stack.applied_to(&case)?, case))
    };
    let (mut baselines, own): (Vec<Case>, Vec<Case>) =
        plan.cases.iter().filter_map(with_baseline).unzip();
    settings::settle_stack(&mut baselines, supervisor, &mut plan.notes);
    baselines.into_iter().zip(own).map(|(baseline, own)| (own.id(), [baseline, own])).collect()
}

pub fn read(home: &Path, metric: Option<Metric>) -> Result<History, BadInput> {
    let warn = |warning| output::note(format_args!("warning: {warning}"));
    Store::read(home, metric, warn).map_err(bad_input)
}

pub fn check_reports(out: &Path) -> Result<(), BadInput> {
    REPORTS.iter().try_for_each(|name| files::check_replaceable(&out.join(name))).map_err(bad_input)
}

fn write_reports(history: &History, out: &Path) -> anyhow::Result<()> {
    let texts = history.reports(out).ok_or(BadInput("the history has no nights yet".into()))?;
    folder::make(out)?;
    for (name, text) in REPORTS.iter().zip(texts) {
        files::write_report(&out.join(name), text.as_bytes())?;
    }
    Ok(())
}

/// Writes the reports, and prints the latest night.
pub fn report(history: &History, out: &Path) -> anyhow::Result<()> {
    write_reports(history, out)?;
    let [page, xml, markdown] = REPORTS;
    output::note(format_args!(
        "Wrote {}, with {xml} and {markdown} beside it.",
        out.join(page).display()
    ));
    output::print(history.text())
}
