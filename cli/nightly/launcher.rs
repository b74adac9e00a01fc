//! Launches what a night's judgement asks for, and keeps a record of it.

use std::path::Path;
use std::time::{Duration, Instant};

use bench_core::case::Case;
use bench_core::journal::Journal;
use bench_core::process::Supervisor;
use bench_core::record::{Header, Record, Trial};
use bench_core::{Context, Error, Result};
use reports::nightly::Bench;

/// Long enough for a scheduler to move idle cores elsewhere.
const PAUSE: Duration = Duration::from_millis(250);
/// Agents on other hosts leave when they have heard nothing for 20 s beyond a timeout.
const LONGEST_FAR_IDLE: Duration = Duration::from_secs(15);
/// Inside the night's folder.
const FOLDER: &str = "launches";

pub struct Launcher {
    supervisor: Supervisor,
    /// For the canaries, which run in one process, when the other has ranks on other hosts.
    local: Option<Supervisor>,
    /// When `supervisor` last ran a trial.
    used: Instant,
    journal: Journal,
    launches: u32,
    patience: Duration,
}

impl Launcher {
    pub fn new(
        supervisor: Supervisor,
        folder: &Path,
        header: Header,
        patience: Duration,
    ) -> Result<Self> {
        let folder = folder.join(FOLDER);
        std::fs::create_dir(&folder).context(&format!("making {}", folder.display()))?;
        let journal = Journal::create(&folder, Header { plan: Vec::new(), ..header })?;
        let local = supervisor.is_remote().then(|| Supervisor::start(Default::default()));
        Ok(Self {
            supervisor,
            local: local.transpose()?,
            used: Instant::now(),
            journal,
            launches: 0,
            patience,
        })
    }

    /// For when the supervisor has run trials that [`Bench::launch`] did not ask for.
    pub fn mark_used(&mut self) {
        self.used = Instant::now();
    }

    /// The supervisor, with no worker left from before.
    pub fn fresh(&mut self) -> &mut Supervisor {
        self.supervisor.retire_workers();
        self.local.iter_mut().for_each(Supervisor::retire_workers);
        &mut self.supervisor
    }
}

impl Bench for Launcher {
    fn launch(&mut self, cases: &[&Case]) -> Result<Vec<Trial>> {
        self.fresh();
        self.launches += 1;
        let mut trials = Vec::new();
        for case in cases {
            let trial = match self.local.as_mut().filter(|_| case.in_one_process()) {
                Some(local) => local.trial(case, self.launches),
                None => self.supervisor.trial(case, self.launches).inspect(|_| self.mark_used()),
            }?;
            let trial = trial.filter(|_| !self.supervisor.is_interrupted());
            let trial =
                trial.ok_or_else(|| Error::failed("interrupted; the night does not count"))?;
            self.journal.append(Record::Trial(trial.clone().into()))?;
            trials.push(trial);
        }
        Ok(trials)
    }

    fn wait(&mut self) -> bool {
        let may_idle = self.local.is_none() || self.used.elapsed() < LONGEST_FAR_IDLE;
        let Some(left) = self.patience.checked_sub(PAUSE).filter(|_| may_idle) else {
            return false;
        };
        self.patience = left;
        self.fresh();
        std::thread::sleep(PAUSE);
        true
    }
}
