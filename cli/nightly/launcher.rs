//! Launches what a night's judgement asks for, and keeps a record of it.

use std::path::Path;
use std::time::Duration;

use bench_core::case::Case;
use bench_core::journal::Journal;
use bench_core::process::Supervisor;
use bench_core::record::{Header, Record, Trial};
use bench_core::{Context, Error, Result};
use reports::nightly::Bench;

/// Long enough for a scheduler to move idle cores elsewhere.
const PAUSE: Duration = Duration::from_millis(250);
/// Inside the night's folder.
const FOLDER: &str = "launches";

pub struct Launcher {
    supervisor: Supervisor,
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
        Ok(Self { supervisor, journal, launches: 0, patience })
    }

    /// The supervisor, with no worker left from before.
    pub fn fresh(&mut self) -> &mut Supervisor {
        self.supervisor.retire_workers();
        &mut self.supervisor
    }
}

impl Bench for Launcher {
    fn launch(&mut self, cases: &[&Case]) -> Result<Vec<Trial>> {
        self.supervisor.retire_workers();
        self.launches += 1;
        let mut trials = Vec::new();
        for case in cases {
            let trial = self.supervisor.trial(case, self.launches)?;
            let trial = trial.filter(|_| !self.supervisor.is_interrupted());
            let trial =
                trial.ok_or_else(|| Error::failed("interrupted; the night does not count"))?;
            self.journal.append(Record::Trial(trial.clone().into()))?;
            trials.push(trial);
        }
        Ok(trials)
    }

    fn wait(&mut self) -> bool {
        let Some(left) = self.patience.checked_sub(PAUSE) else { return false };
        self.patience = left;
        self.supervisor.retire_workers();
        std::thread::sleep(PAUSE);
        true
    }
}
