//! `putget accept`

mod hosts;
mod nics;
mod plan;
mod runner;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use bench_core::control::supervisor::{Supervisor, schedule};
use bench_core::model::record::{Record, Run};
use bench_core::model::units::parse_percentage;
use bench_core::os::results_file::ResultsWriter;
use reports::accept::{AcceptConfig, FILES, SOAK_FILE, Verdict, Verdicts};
use reports::{Report, Summary};

use crate::cases::Selection;
use crate::run::peer::Peer;
use crate::run::ranks::Ranks;
use crate::{BadInput, FAILED, folder, gate, measure, output};
use hosts::Hosts;
use runner::Runner;

/// The exit status when nothing is unfit, but a host or a link could not be judged.
const UNTESTED: u8 = 3;
/// This is below a half, because one queue pair uses only one of the two members of a RoCE bond.
const MIN_CEILING_SHARE: f64 = 0.4;
const MIN_SOAK: Duration = Duration::from_secs(1);

/// Under mpirun or srun, test every host and say which ones are fit for use
#[derive(clap::Args)]
#[command(
    mut_arg("scenarios", |scenarios| scenarios.help(
        "A TOML file, or the name of a built-in scenario [default: the bandwidth of each back end, \
         kind of memory and RDMA NIC that the hosts have]"
    )),
    mut_arg("peer", |peer| peer.hide(true)),
    mut_arg("alone", |alone| alone.hide(true)),
    after_help = "\
Examples:
  srun -N 64 putget accept --out fit && echo all fit
  srun -N 64 --ntasks-per-node 8 putget accept --soak 1h --out fit
  srun -N 64 putget accept --transport verbs --pattern all-pairs --out fit
  srun -N 60 --exclude=fit/exclude.txt ./train

Besides the files of a run, it writes verdicts.json, exclude.txt and metrics.prom. The exit status \
is 1 if a host or a link is unfit, and 3 if none is but one could not be judged."
)]
pub struct Arguments {
    /// The folder for the results; it must not already contain a run [default: putget-runs/TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Then keep the fit hosts under load for this long, such as 10min, and name every outage
    #[arg(long, value_name = "TIME", value_parser = soak_length)]
    soak: Option<Duration>,
    /// How many partners each host gets; `--pattern all-pairs` tests every link instead [default: 7]
    #[arg(long, value_name = "N", conflicts_with = "pattern", value_parser = clap::value_parser!(u16).range(2..4096))]
    rounds: Option<u16>,
    /// How much of the fleet's usual speed a host or a link may lose
    #[arg(long, value_name = "PERCENT", default_value = "15%", value_parser = tolerance)]
    tolerance: f64,
    /// The share of the link's ceiling that a bandwidth case must reach, except over TCP [default: 40%]
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    min_ceiling_share: Option<f64>,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    peer: Peer,
    #[command(flatten)]
    ranks: Ranks,
}

fn soak_length(text: &str) -> Result<Duration, String> {
    let length = gate::read_budget(text)?;
    (length >= MIN_SOAK).then_some(length).ok_or_else(|| "a soak takes at least 1s".into())
}

fn share(text: &str) -> Result<f64, String> {
    let share = parse_percentage(text)?;
    (share <= 1.0).then_some(share).ok_or_else(|| "the share is at most 100%".into())
}

fn tolerance(text: &str) -> Result<f64, String> {
    let share = parse_percentage(text)?;
    (0.01..=0.99)
        .contains(&share)
        .then_some(share)
        .ok_or_else(|| "it must be from 1% to 99%".into())
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    // Connect the ranks first, so that the others exit at once if rank 0 finds an error in the plan.
    let Some(leader) = arguments.ranks.join(&arguments.peer)? else { return Ok(ExitCode::SUCCESS) };
    let candidates = plan::candidates(&arguments.selection)?;
    let mut supervisor = leader.job.or_else(Supervisor::simulated).ok_or_else(|| {
        let message = "accept compares the hosts of a job; start it on two or more hosts with srun \
                       or mpirun, and without --peer or --alone";
        BadInput(message.into())
    })?;
    let mut hosts = Hosts::of(&supervisor)?;
    let chosen = arguments.out.map(unused_folder).transpose()?;
    let plan = plan::fit(candidates, &arguments.selection, &mut hosts, &mut supervisor)?;
    let header = measure::header(plan);
    let folder = chosen.map_or_else(|| folder::new(&header.started.replace(':', "")), Ok)?;
    let mut writer = ResultsWriter::create(&folder, header.clone()).map_err(folder::bad_input)?;
    schedule::record_hosts(&supervisor, &mut writer)?;
    schedule::record_ranks(&supervisor, &mut writer)?;

    let config = AcceptConfig {
        rounds: arguments.rounds.map_or(AcceptConfig::ROUNDS, usize::from),
        tolerance: arguments.tolerance,
        min_ceiling_share: arguments.min_ceiling_share.unwrap_or(MIN_CEILING_SHARE),
    };
    let mut verdicts = Verdicts::new(&hosts.fleet, header.notes.clone());
    let checks = plan::checks(&header.plan, &arguments.selection, &hosts);
    let mut runner = Runner {
        supervisor: &mut supervisor,
        writer: &mut writer,
        verdicts: &mut verdicts,
        config,
    };
    let ran = runner.check(&checks, 0).and_then(|()| match arguments.soak {
        Some(length) => runner.soak(&plan::soaked(&checks), length, &folder),
        None => Ok(()),
    });

    let was_interrupted = supervisor.is_interrupted();
    let ran = ran.and_then(|()| {
        Ok(was_interrupted.then(|| writer.append(Record::Interrupted)).transpose()?)
    });
    let unfinished = (was_interrupted || ran.is_err()).then_some("the run ended early");
    verdicts.conclude(|rank| supervisor.loss(rank), unfinished);
    drop(supervisor);
    if arguments.min_ceiling_share.is_some() && !verdicts.has_ceiling() {
        verdicts
            .note("--min-ceiling-share had no effect, since no case has a ceiling to judge".into());
    }
    hosts.explain(&header.plan, &mut verdicts);

    // Report the verdicts so far even if the run ended early.
    let reported = report(&verdicts, writer.run(), &folder);
    ran?;
    reported?;
    Ok(match verdicts.worst() {
        Verdict::Pass => ExitCode::SUCCESS,
        Verdict::Untested if !was_interrupted => ExitCode::from(UNTESTED),
        _ => ExitCode::from(FAILED),
    })
}

fn unused_folder(out: PathBuf) -> Result<PathBuf, BadInput> {
    match FILES.iter().chain([&SOAK_FILE]).find(|name| out.join(name).exists()) {
        Some(name) => {
            Err(BadInput(format!("{} already holds {name}; choose another --out", out.display())))
        }
        None => folder::chosen(out),
    }
}

fn report(verdicts: &Verdicts, run: &Run, folder: &Path) -> anyhow::Result<()> {
    let printed = output::print(verdicts.text());
    for (name, text) in verdicts.files(SystemTime::now())? {
        reports::files::replace(&folder.join(name), text.as_bytes())?;
    }
    let summary = Summary::of(run)?;
    folder::write_reports(&summary, &Report::of(&summary), folder)?;
    output::note(format_args!("The verdicts are there too, in {}.", FILES.join(", ")));
    printed
}
