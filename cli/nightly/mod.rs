//! `putget nightly`

mod launcher;
mod stack;

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use bench_core::journal::{self, Journal};
use bench_core::remote::Terms;
use bench_core::secrets::Labels;
use bench_core::units::{parse_duration, parse_percentage};
use reports::nightly::{self, Canaries, History, REPORTS, Rules, Store};
use reports::{Summary, files};

use crate::cases::Selection;
use crate::folder::{self, bad_input};
use crate::run::peer::Peer;
use crate::run::ranks::{Ranks, Role};
use crate::{BadInput, FAILED, measure, output, settings};
use launcher::Launcher;
use stack::Stack;

/// Run a scenario, hold it against its history, confirm slowdowns, and write the trend
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  putget nightly sweep --history history
  putget nightly my.toml --history history --baseline-option library=good/libucp.so.0
  putget nightly my.toml --history history --accept

It writes trend.html, junit.xml and summary.md to the history's folder. Exit status: 1 if a \
slowdown is confirmed, a case fails or stopped working, or an expectation is missed.")]
pub struct Arguments {
    /// The folder that keeps the nights; it is made on the first
    #[arg(long, value_name = "DIR")]
    history: PathBuf,
    /// Take tonight as the start of a new baseline
    #[arg(long)]
    accept: bool,
    /// The least slowdown that matters
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = parse_percentage)]
    threshold: f64,
    /// How long to wait in all for a busy machine, before calling its suspects inconclusive
    #[arg(long, value_name = "TIME", default_value = "1min", value_parser = parse_duration)]
    patience: Duration,
    #[command(flatten)]
    stack: Stack,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    peer: Peer,
    #[command(flatten)]
    ranks: Ranks,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { history: home, accept, threshold, patience, stack, selection, peer, ranks } =
        arguments;
    let leader = match ranks.role(&peer)? {
        Role::Alone => None,
        Role::Leader(supervisor) => Some(*supervisor),
        Role::Done => return Ok(ExitCode::SUCCESS),
    };
    let mut plan = selection.plan()?;
    stack.check(&plan.cases)?;
    if home.join(journal::FILE_NAME).exists() {
        let message = format!("{} holds a run; give --history a folder of its own", home.display());
        return Err(BadInput(message).into());
    }
    check_reports(&home)?;
    // Two jobs at once would also disturb each other's figures, so they take turns.
    let waiting = || output::note(format_args!("Waiting for another job on {}.", home.display()));
    let store = Store::lock(&home, waiting).map_err(bad_input)?;
    let mut history = read(&home)?;

    let mut supervisor = leader.map_or_else(|| peer.supervisor(), Ok)?;
    settings::settle(&mut plan, &mut supervisor);
    let (number, folder) = store.begin().map_err(bad_input)?;
    let header = measure::header(plan);
    let mut journal = Journal::create(&folder, header.clone())?;
    let mut launcher = Launcher::new(supervisor, &folder, header, patience)?;
    let before = Canaries::measure(&mut launcher)?;
    measure::run(launcher.fresh(), &mut journal)?;
    launcher.mark_used();
    let after = Canaries::measure(&mut launcher)?;

    let summary = Summary::of(journal.run())?;
    let twin = |case: &_| {
        let mut twin = stack.twin(case)?;
        Labels::default().hide(&mut twin);
        if peer.is_given() {
            Terms::keep_library_here(&mut twin);
        }
        Some(twin)
    };
    let rules = Rules { threshold, accept, twin: &twin, seed: RandomState::new().hash_one(()) };
    let night = nightly::judge(&history, &summary, [before, after], &rules, &mut launcher)?;
    let losses = launcher.fresh().losses();
    drop(launcher);
    folder::write_reports(&summary, &folder)?;
    if !losses.is_empty() {
        anyhow::bail!("{}; the night does not count", losses.join("; "));
    }
    store.commit(number, &night)?;

    let is_success = night.is_success();
    history.add(number, night);
    report(&history, &home)?;
    Ok(if is_success { ExitCode::SUCCESS } else { ExitCode::from(FAILED) })
}

pub fn read(home: &Path) -> Result<History, BadInput> {
    Store::read(home, |warning| output::note(format_args!("warning: {warning}"))).map_err(bad_input)
}

pub fn check_reports(out: &Path) -> Result<(), BadInput> {
    REPORTS.iter().try_for_each(|name| files::check_replaceable(&out.join(name))).map_err(bad_input)
}

/// Writes the reports, and prints the latest night.
pub fn report(history: &History, out: &Path) -> anyhow::Result<()> {
    let texts = history.reports().ok_or(BadInput("the history has no finished night".into()))?;
    folder::make(out)?;
    for (name, text) in REPORTS.iter().zip(texts) {
        files::write_report(&out.join(name), text.as_bytes())?;
    }
    let [page, xml, markdown] = REPORTS;
    output::note(format_args!(
        "Wrote {}, with {xml} and {markdown} beside it.",
        out.join(page).display()
    ));
    output::print(history.text())
}
