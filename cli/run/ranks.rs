//! The flags for a run under `mpirun`, `srun` or torchrun.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use bench_core::ErrorKind;
use bench_core::control::launcher::environment::Launcher;
use bench_core::control::launcher::{BootstrapMethod, Job};
use bench_core::control::supervisor::Supervisor;
use bench_core::model::units;

use super::peer::{self, Peer};
use crate::{BadInput, measure, output};

#[derive(clap::Args)]
#[command(next_help_heading = "Under mpirun, srun or torchrun (these flags are rarely needed)")]
pub struct Ranks {
    /// The network that the ranks use, given as an interface name on rank 0, such as ib0 [default:
    /// the first that works]
    #[arg(long, value_name = "NAME", conflicts_with_all = ["peer", "meet_at"])]
    interface: Option<String>,
    /// A shared folder in which rank 0 publishes its address [default: the current folder]
    #[arg(long, value_name = "DIR", conflicts_with = "peer")]
    meet_in: Option<PathBuf>,
    /// Rank 0's address, for ranks that share no folder; it requires --token-file
    #[arg(long, value_name = "HOST[:PORT]", requires = "token_file", conflicts_with_all = ["peer", "meet_in"])]
    meet_at: Option<String>,
    /// How long the ranks wait for each other at startup
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = bootstrap_timeout)]
    meet_within: Duration,
    /// Ignore the launcher, so that each rank does its own independent run
    #[arg(long, conflicts_with_all = ["interface", "meet_in", "meet_at"])]
    alone: bool,
}

/// The process that runs the plan: rank 0 of a job, or a process that no launcher started.
pub struct Leader {
    /// The supervisor of the job's ranks, if there is a job.
    pub job: Option<Supervisor>,
}

impl Leader {
    const ALONE: Self = Self { job: None };

    /// Returns the job's supervisor, or else starts the one that `peer` asks for.
    pub fn supervisor(self, peer: &Peer) -> anyhow::Result<Supervisor> {
        self.job.map_or_else(|| peer.supervisor(), Ok)
    }
}

fn bootstrap_timeout(text: &str) -> Result<Duration, String> {
    let time = units::parse_duration(text)?;
    let is_sound = !time.is_zero() && time <= Duration::from_secs(24 * 3600);
    is_sound.then_some(time).ok_or_else(|| "the time must be more than 0 and at most a day".into())
}

impl Ranks {
    fn method(&self, launcher: &Launcher, peer: &Peer) -> Result<BootstrapMethod, BadInput> {
        Ok(match (&self.meet_at, &self.meet_in, launcher.master.clone(), peer.token()?) {
            (Some(text), _, _, Some(token)) => {
                BootstrapMethod::Address(peer::resolve("--meet-at", text)?, token)
            }
            (_, Some(folder), ..) => BootstrapMethod::Folder(folder.clone()),
            (.., Some(_), Some(_)) if self.interface.is_some() => {
                let message = "with --token-file, MASTER_ADDR chooses the network; remove --interface, \
                               and name rank 0's address on another network with --meet-at";
                return Err(BadInput(message.into()));
            }
            (.., Some(master), Some(token)) => BootstrapMethod::Master(master, token),
            _ => BootstrapMethod::Usual,
        })
    }

    /// Connects to the other ranks, if there are any, and returns the leader if this process is it.
    /// Any other rank does its work here, and then gets `None`. It should exit with success, because a
    /// launcher ends the whole job when any rank fails.
    pub fn join(&self, peer: &Peer) -> anyhow::Result<Option<Leader>> {
        if self.alone || peer.is_given() {
            return Ok(Some(Leader::ALONE));
        }
        let Some(launcher) = Launcher::detect().map_err(BadInput)? else {
            if self.interface.is_some() || self.meet_in.is_some() || self.meet_at.is_some() {
                let message = "--interface, --meet-in and --meet-at are for two or more ranks; start \
                               them with mpirun or srun";
                return Err(BadInput(message.into()).into());
            }
            return Ok(Some(Leader::ALONE));
        };
        let method = self.method(&launcher, peer)?;
        let may_be_inherited = launcher.may_be_inherited();
        if may_be_inherited && matches!(method, BootstrapMethod::Usual) {
            // A command that is typed into one container of a job runs only there.
            if std::io::stdin().is_terminal() && self.interface.is_none() {
                output::note(
                    "putget: RANK and WORLD_SIZE are ignored at a terminal; to run as a rank of that \
                     job, add --token-file or --meet-in",
                );
                return Ok(Some(Leader::ALONE));
            }
            output::note(format_args!(
                "putget: running as rank {} of the job in RANK and WORLD_SIZE; --alone ignores them",
                launcher.rank
            ));
        }
        let (rank, interface, timeout) = (launcher.rank, self.interface.clone(), self.meet_within);
        let job =
            Job { launcher, method, interface, timeout, interrupted: measure::interruption()? };
        if rank > 0 {
            match job.follow() {
                // There may be no rank 0 to report that nothing was measured.
                Err(error) if may_be_inherited => anyhow::bail!("rank {rank}: {error}"),
                Err(error) => output::note(format_args!("putget: rank {rank}: {error}")),
                Ok(()) => {}
            }
            return Ok(None);
        }
        match job.lead(|note| output::note(format_args!("putget: {note}"))) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                Err(BadInput(error.to_string()).into())
            }
            supervisor => Ok(Some(Leader { job: Some(supervisor?) })),
        }
    }
}
