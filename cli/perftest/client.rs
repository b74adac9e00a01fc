//! The client of a drop-in command. It runs the tests in the order given, and records them for
//! `--out`.

use std::collections::HashMap;
use std::net::{ToSocketAddrs, UdpSocket};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::anyhow;
use bench_core::Sides;
use bench_core::control::net::dialer::{DialError, Dialer};
use bench_core::control::supervisor::Supervisor;
use bench_core::control::supervisor::schedule::record_hosts;
use bench_core::measure::backend::{Descriptor, Refusal};
use bench_core::measure::observer::Observation;
use bench_core::model::case::Case;
use bench_core::model::facts::Facts;
use bench_core::model::record::Record;
use bench_core::os::results_file::ResultsWriter;
use reports::{Report, Summary};
use scenarios::Plan;
use scenarios::perftest::Common;
use transports::REGISTRY;

use super::verdict::Verdict;
use super::{TrialReport, service, token};
use crate::{BadInput, folder, measure};

/// How long to keep trying to connect. A script often starts both ends at the same time.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

fn refusal(case: &Case) -> anyhow::Result<Option<Refusal>> {
    Ok(Descriptor::find(REGISTRY, &case.transport)?.validate(case))
}

/// Fails if no machine could run any of the tests. As in a scenario, an impossible test is only
/// skipped when at least one other test is possible.
pub fn check<'c>(cases: impl Iterator<Item = &'c Case>) -> anyhow::Result<()> {
    let refusals = cases.map(refusal).collect::<anyhow::Result<Option<Vec<_>>>>()?;
    refusals
        .and_then(|all| all.into_iter().next())
        .map_or(Ok(()), |why| Err(BadInput(why.message).into()))
}

fn call(tool: &str, host: &str, common: &Common) -> anyhow::Result<Supervisor> {
    let found = (host.trim_matches(['[', ']']), common.port).to_socket_addrs();
    let found =
        found.map_err(|error| BadInput(format!("cannot resolve the server {host:?}: {error}")))?;
    let mut addresses: Vec<_> = found.filter(|address| address.is_ipv6() || !common.ipv6).collect();
    if addresses.is_empty() {
        return Err(BadInput(format!("the server {host:?} has no IPv6 address")).into());
    }
    if let Some(source) = common.address {
        // Otherwise each attempt would fail, and the client would report that nothing answers.
        UdpSocket::bind((source, 0))
            .map_err(|error| BadInput(format!("cannot connect from {source}: {error}")))?;
    }
    addresses.sort_by_key(|address| address.is_ipv6());
    let call = Dialer::new(addresses, &service(tool), token()?, CONNECT_TIMEOUT)?
        .with_source(common.address);
    Supervisor::call(call, measure::interruption()?).map_err(|error| match error {
        DialError::NotPutget(_) => {
            anyhow!("{error}; both ends must be putget, so run `{}` there", service(tool))
        }
        _ => error.into(),
    })
}

pub struct Client {
    pub supervisor: Supervisor,
    pub verdict: Verdict,
    /// The server's command line.
    pub server: Vec<String>,
    folder: Option<PathBuf>,
    writer: Option<ResultsWriter>,
    /// How many times each case has run. Two lines of a batch file may produce the same case.
    repeats: HashMap<String, u32>,
}

impl Client {
    /// Connects to the server. If no host was given, both ends run on this machine.
    pub fn start(
        tool: &str,
        words: &[String],
        common: &Common,
        verdict: Verdict,
    ) -> anyhow::Result<Self> {
        let folder = common.out.clone().map(folder::chosen).transpose()?;
        let (supervisor, server) = match &common.host {
            None => (Supervisor::start(measure::interruption()?)?, Vec::new()),
            Some(host) => {
                let mut supervisor = call(tool, host, common)?;
                supervisor.send_note(&words)?;
                let server = supervisor.receive_note()?;
                (supervisor, server)
            }
        };
        Ok(Self { supervisor, verdict, server, folder, writer: None, repeats: HashMap::new() })
    }

    /// Creates the results file if `--out` was given.
    pub fn plan<'c>(
        &mut self,
        tool: &str,
        all: impl Iterator<Item = &'c Case>,
    ) -> anyhow::Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let (mut cases, mut places) = (Vec::<Case>::new(), HashMap::new());
        for case in all {
            let place = *places.entry(case.id()).or_insert(cases.len());
            if place == cases.len() {
                cases.push(case.clone());
                cases[place].effort.repeats = 0;
            }
            cases[place].effort.repeats += 1;
        }
        let mut writer = ResultsWriter::create(
            folder,
            measure::header(Plan { name: tool.into(), cases, ..Plan::default() }),
        )?;
        record_hosts(&self.supervisor, &mut writer)?;
        self.writer = Some(writer);
        Ok(())
    }

    /// Runs a case once, and reports the outcome to the user and the server. Returns `None` if no
    /// more trials can run.
    pub fn trial(
        &mut self,
        name: &str,
        case: &Case,
        mut observe: impl FnMut(&Observation) -> anyhow::Result<()>,
    ) -> anyhow::Result<TrialReport> {
        if self.supervisor.is_interrupted() || !self.supervisor.losses().is_empty() {
            return Ok(None);
        }
        let repeat = *self.repeats.entry(case.id()).and_modify(|count| *count += 1).or_default();
        let (mut links, mut observed) = (Sides::<Facts>::default(), Ok(()));
        let trial = match refusal(case)? {
            Some(refusal) => Some(refusal.into_trial(case, repeat)),
            None => self.supervisor.trial_with(case, repeat, |observation| {
                observed =
                    std::mem::replace(&mut observed, Ok(())).and_then(|()| observe(&observation));
                if let Observation::Connected(facts) = observation {
                    links = facts;
                }
            })?,
        };
        observed?;
        let Some(trial) = trial else { return Ok(None) };

        self.verdict.count(name, &trial);
        if let Some(measurement) = &trial.measurement {
            // The original tools show their libraries' output, so show it here too.
            let printed = trial.log.initiator.iter().chain(&trial.log.target);
            let warnings = measurement.warnings.iter().map(|warning| &warning.message);
            printed.chain(warnings).for_each(|text| self.verdict.warn(text));
        }
        if let Some(writer) = &mut self.writer {
            writer.append(Record::Trial(Box::new(trial.clone())))?;
        }
        let report = Some((case.clone(), links, trial));
        self.tell(&report);
        Ok(report)
    }

    fn tell(&mut self, report: &TrialReport) {
        if self.supervisor.is_remote() {
            // The error can be ignored, because `Supervisor::losses` reports a lost server.
            let _ = self.supervisor.send_note(report);
        }
    }

    /// Ends the run and writes the reports. An interruption is not a failure if the test is
    /// `endless`, because that is how such a test normally ends.
    pub fn finish(mut self, endless: bool) -> anyhow::Result<ExitCode> {
        if !self.supervisor.losses().is_empty() {
            self.verdict.fail("the server has gone, so the run ends here");
        } else if self.supervisor.is_interrupted() && !endless {
            self.verdict.fail("interrupted");
        } else {
            if let Some(writer) = &mut self.writer {
                doctor::annotate(&mut self.supervisor, writer)?;
            }
            self.tell(&None);
        }
        drop(self.supervisor);
        if let Some((writer, folder)) = self.writer.zip(self.folder) {
            let summary = Summary::of(writer.run())?;
            folder::write_reports(&summary, &Report::of(&summary), &folder)?;
        }
        Ok(self.verdict.status())
    }
}
