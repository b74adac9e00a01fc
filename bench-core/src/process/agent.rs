//! The agent: keeps one side's worker, reads its log, watches its progress, and cleans up after it.

use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use super::channel::{is_hang_up, wait_readable};
use super::child::{self, Child};
use super::log::Log;
use super::messages::{FromAgent, Launch, Remains, Report, ToAgent};
use super::segments::Segments;
use super::{Channel, Pulse, WORKER};
use crate::host::Host;
use crate::{Context, Result, Sides};

/// Each look at the worker may take its core for a moment, so they are rare.
const LONGEST_TICK: Duration = Duration::from_secs(1);
/// How long an idle worker gets to unload its libraries.
pub const EXIT_WAIT: Duration = Duration::from_secs(5);

type Upstream = Channel<UnixStream>;

pub fn main() -> Result<()> {
    let mut supervisor =
        child::parent_channel(c"putget-agent").context("reaching the supervisor")?;
    match serve(&mut supervisor) {
        // The supervisor hangs up when the run is over, or when it was killed.
        Err(error) if is_hang_up(&error) => Ok(()),
        result => result.context("the agent failed"),
    }
}

fn serve(supervisor: &mut Upstream) -> io::Result<()> {
    supervisor.send(&FromAgent::Hello(Host::this()))?;
    let mut worker: Option<Worker> = None;
    let mut tick = LONGEST_TICK;
    loop {
        while let Some(message) = supervisor.try_receive()? {
            match message {
                ToAgent::Order { launch, order, timeout } => {
                    tick = (timeout / 4).min(LONGEST_TICK);
                    let running = worker.take().map_or_else(|| Worker::start(&launch), Ok)?;
                    // A worker that cannot be told has died, which `attend` finds out.
                    let _ = worker.insert(running).child.channel.send(&order);
                }
                ToAgent::Stop { gently } => {
                    let remains = worker.take().map(|worker| worker.stop(gently));
                    supervisor.send(&FromAgent::Stopped(remains.unwrap_or_default()))?;
                }
            }
        }
        if let Some(worker) = &mut worker {
            worker.attend(supervisor)?;
        }
        let mut sources = vec![supervisor.as_fd()];
        if let Some(worker) = worker.as_ref().filter(|worker| worker.death.is_none()) {
            sources.push(worker.child.channel.as_fd());
            sources.extend(worker.output.as_ref().map(AsFd::as_fd));
        }
        wait_readable(&sources, tick)?;
    }
}

struct Worker {
    child: Child,
    output: Option<PipeReader>,
    log: Log,
    pulse: Pulse,
    beats_seen: u64,
    segments: Segments,
    death: Option<ExitStatus>,
}

impl Worker {
    fn start(launch: &Launch) -> io::Result<Self> {
        let (pulse, segments) = (Pulse::create()?, Segments::before_start());
        let (output, stdout) = io::pipe()?;
        rustix::io::ioctl_fionbio(&output, true)?;
        let stderr = stdout.try_clone()?;
        let mut child = Child::spawn(WORKER, |command| {
            command.arg(pulse.path()).stdout(stdout).stderr(stderr).envs(&launch.env);
            if let Some(search_path) = search_path(launch) {
                command.env(SEARCH_PATH, search_path);
            }
        })?;
        let _ = child.channel.send(launch);
        let (output, log) = (Some(output), Log::default());
        Ok(Self { child, output, log, pulse, beats_seen: 0, segments, death: None })
    }

    fn read_output(&mut self) {
        // A library that never stops printing must not keep the agent from its other duties.
        let deadline = Instant::now() + Duration::from_millis(50);
        let mut piece = [0; 16 << 10];
        while let Some(output) = self.output.as_mut().filter(|_| Instant::now() < deadline) {
            match output.read(&mut piece) {
                Ok(0) => self.output = None,
                Ok(length) => self.log.add(&piece[..length]),
                Err(_) => break,
            }
        }
    }

    /// Passes on whatever is new.
    fn attend(&mut self, supervisor: &mut Upstream) -> io::Result<()> {
        self.read_output();
        if self.death.is_some() {
            return Ok(());
        }
        let beats = self.pulse.beats();
        if std::mem::replace(&mut self.beats_seen, beats) != beats {
            supervisor.send(&FromAgent::Progress)?;
        }
        let hung_up = loop {
            match self.child.channel.try_receive() {
                Ok(Some(Report::Connected)) => {
                    self.segments.look_at(self.child.id());
                    let _ = self.child.channel.send(&());
                }
                Ok(Some(report)) => {
                    self.read_output();
                    supervisor.send(&FromAgent::Report { report, log: self.log.take() })?;
                }
                Ok(None) => break false,
                Err(_) => break true,
            }
        };
        self.death =
            self.child.wait(if hung_up { Duration::from_millis(50) } else { Duration::ZERO });
        if self.death.is_some() { supervisor.send(&FromAgent::Died) } else { Ok(()) }
    }

    fn stop(mut self, gently: bool) -> Remains {
        let death = self.child.wait(Duration::ZERO).map(child::describe);
        self.end(if gently { EXIT_WAIT } else { Duration::ZERO });
        self.read_output();
        let phases = Some(Sides::from_fn(|side| self.pulse.phase(side)));
        Remains { death, phases, log: self.log.take() }
    }

    fn end(&mut self, patience: Duration) {
        if self.child.wait(Duration::ZERO).is_none() {
            self.segments.look_at(self.child.id());
        }
        self.child.end(patience);
        self.segments.remove();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.end(Duration::ZERO);
    }
}

const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

/// A chosen library must load the companions that lie beside it, not those of another installation.
fn search_path(launch: &Launch) -> Option<String> {
    let folder = Path::new(launch.options.get("library")?).parent()?.to_str()?;
    let inherited = launch.env.get(SEARCH_PATH).cloned().or(std::env::var(SEARCH_PATH).ok());
    let folders = [folder, inherited.as_deref().unwrap_or_default()];
    Some(folders.into_iter().filter(|folder| !folder.is_empty()).collect::<Vec<_>>().join(":"))
}
