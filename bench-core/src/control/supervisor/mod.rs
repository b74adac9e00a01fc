//! The supervisor runs one trial or one query at a time, through the agents of its ranks.
//!
//! A local run and a run against a server both have two ranks: the initiator is rank 0 and the target
//! is rank 1.

pub(crate) mod agent_pool;
pub mod pair_aggregator;
mod pairs;
mod patterns;
mod queries;
mod rank_map;
pub mod schedule;
mod shared_devices;
#[cfg(any(test, feature = "self-check"))]
mod simulation;
mod trial_reports;
mod turn;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::net::dialer::{DialError, Dialer};
use super::policy::ServerPolicy;
use super::protocol::{FromAgent, Stack, ToAgent, WorkerId};
use super::worker_command::{ABOUT, WorkerQuery, WorkerSpec};
use crate::measure::observer::{Observation, TrialOptions};
use crate::model::canary::{self, Canaries};
use crate::model::case::{Case, Effort};
use crate::model::facts::{Facts, Host};
use crate::model::outcome::Outcome;
use crate::model::record::TrialRecord;
use crate::model::side::Settings;
use crate::model::traffic::Rank;
use crate::{Context, Error, Result, Side, Sides};
use agent_pool::{AGENT_WAIT, AgentEvent, AgentLocation, AgentPool};
use turn::{Observer, Task, WorkerAddress};

/// The reason that a trial or a pair gives if an interruption has kept it from running.
const INTERRUPTED: &str = "the run was interrupted";

pub struct Supervisor {
    agents: AgentPool,
    hosts: Sides<Host>,
    /// What the running workers of each stack were started with.
    running_specs: Vec<Sides<WorkerSpec>>,
    /// The rank of each side of a case that has no pattern.
    pair: Sides<Rank>,
}

fn specs_of(case: &Case) -> Sides<WorkerSpec> {
    Sides::from_fn(|side| WorkerSpec::of(case, side))
}

impl Supervisor {
    /// Starts a supervisor with both sides on this host. Setting `interrupted`, for example from a
    /// signal handler, ends the current trial.
    pub fn start(interrupted: Arc<AtomicBool>) -> Result<Self> {
        let supervisor = Self::over(vec![AgentLocation::Here, AgentLocation::Here], interrupted)?;
        supervisor.require(Side::Target).map(|()| supervisor)
    }

    /// Starts a supervisor whose target is a server.
    pub fn call(dialer: Dialer, interrupted: Arc<AtomicBool>) -> Result<Self, DialError> {
        let target =
            AgentLocation::Far(dialer.make(&interrupted)?, dialer.may_repeat().then_some(dialer));
        let supervisor = Self::over(vec![AgentLocation::Here, target], interrupted)
            .and_then(|supervisor| supervisor.require(Side::Target).map(|()| supervisor));
        supervisor.map_err(|error| DialError::Unreachable(error.to_string()))
    }

    /// In a `self-check` build, starts the simulated hosts that `PUTGET_SELF_CHECK_HOSTS` asks for.
    pub fn simulated() -> Option<Self> {
        #[cfg(feature = "self-check")]
        return simulation::from_environment();
        #[cfg(not(feature = "self-check"))]
        None
    }

    pub(crate) fn over(
        locations: Vec<AgentLocation>,
        interrupted: Arc<AtomicBool>,
    ) -> Result<Self> {
        let agents = AgentPool::start(locations, interrupted)?;
        let hosts = Sides::from_fn(|side| agents.hello(side as Rank).host.clone());
        let supervisor = Self {
            agents,
            hosts,
            running_specs: Vec::new(),
            pair: Sides::from_fn(|side| side as Rank),
        };
        supervisor.require(Side::Initiator).map(|()| supervisor)
    }

    /// Makes the server the initiator of the cases that follow, and this host their target.
    pub fn reverse(&mut self) {
        std::mem::swap(&mut self.pair.initiator, &mut self.pair.target);
        std::mem::swap(&mut self.hosts.initiator, &mut self.hosts.target);
    }

    /// The worker that runs this side of a case that has no pattern.
    fn end(&self, side: Side, stack: Stack) -> WorkerAddress {
        (self.pair[side], WorkerId { side, index: 0, stack })
    }

    fn require(&self, side: Side) -> Result<()> {
        self.agents.require(side as Rank, side)
    }

    pub fn hosts(&self) -> &Sides<Host> {
        &self.hosts
    }

    /// Each rank's host. The host of a rank that never connected has no facts.
    pub fn ranks(&self) -> impl ExactSizeIterator<Item = &Host> {
        self.agents.ranks().map(|rank| &self.agents.hello(rank).host)
    }

    /// Returns a message for each lost remote rank, saying how it was lost.
    pub fn losses(&self) -> Vec<String> {
        let far = self.agents.ranks().filter(|&rank| !self.agents.is_child(rank));
        let name = |rank| {
            if self.ranks().len() > 2 { format!("rank {rank}") } else { "the target".into() }
        };
        far.filter_map(|rank| Some(format!("{} {}", name(rank), self.agents.loss(rank)?.how)))
            .collect()
    }

    /// Whether the target is a server or another rank, which may still be on this machine.
    pub fn is_remote(&self) -> bool {
        !self.agents.is_child(Side::Target as Rank)
    }

    /// Whether any two ranks are on the same machine, and so may use the same GPU.
    pub fn shares_a_machine(&self) -> bool {
        let mut machines = HashSet::new();
        !self.agents.ranks().all(|rank| machines.insert(&self.agents.hello(rank).machine))
    }

    /// What the target sets for itself, if it is a server.
    pub fn server_policy(&self) -> Option<&ServerPolicy> {
        self.agents.hello(Side::Target as Rank).policy.as_ref()
    }

    pub fn is_interrupted(&self) -> bool {
        self.agents.is_interrupted()
    }

    /// Lets idle workers exit, so that the next trial gets new ones.
    pub fn retire_workers(&mut self) {
        if !std::mem::take(&mut self.running_specs).is_empty() {
            self.agents.retire();
        }
    }

    /// Ensures that the next workers to run have these specs, one entry for each stack.
    fn prepare(&mut self, specs: Vec<Sides<WorkerSpec>>) -> Result<()> {
        if self.running_specs != specs {
            self.retire_workers();
        }
        self.running_specs = specs;
        self.agents.revive()
    }

    /// Loads a back end in a worker and returns its description, or the reason why it did not load.
    pub fn probe(&mut self, transport: &str, options: Settings) -> Result<String> {
        let spec = WorkerSpec { transport: transport.into(), options, env: Settings::new() };
        let spec = Sides::from_fn(|_| spec.clone());
        let mut facts =
            self.ask(Side::Initiator, spec, WorkerQuery::About, Effort::default().timeout)?;
        Ok(facts.remove(ABOUT).unwrap_or_default())
    }

    /// Returns the facts reported by the library that `side` would use for this case.
    pub fn inspect(&mut self, side: Side, case: &Case) -> Result<Facts> {
        self.ask(side, specs_of(case), WorkerQuery::Library, Effort::default().timeout)
    }

    /// Describes a side's machine, as a worker with this environment sees it.
    pub fn survey(&mut self, side: Side, env: &Sides<Settings>) -> Result<Facts> {
        let spec =
            Sides::from_fn(|side| WorkerSpec { env: env[side].clone(), ..WorkerSpec::default() });
        self.ask(side, spec, WorkerQuery::Machine, Effort::default().timeout)
    }

    /// The variables that the library on one side of this case does not use, each with the name that
    /// was probably meant.
    pub fn unused_variables(&mut self, side: Side, case: &Case) -> Result<Facts> {
        // UCX reports unused variables only once per process, so this needs a new worker.
        self.retire_workers();
        self.ask(side, specs_of(case), WorkerQuery::UnusedVariables, case.effort.timeout)
    }

    fn ask(
        &mut self,
        side: Side,
        spec: Sides<WorkerSpec>,
        query: WorkerQuery,
        timeout: Duration,
    ) -> Result<Facts> {
        let mut own = spec[side].clone();
        self.prepare(vec![spec])?;
        self.require(side)?;
        rank_map::RankMap::of(&self.agents)
            .fill_in(self.pair[side], [&mut own.options, &mut own.env]);
        let end = self.end(side, Stack::A);
        let mut tasks = [Task::ask(&mut self.agents, end, own, query, timeout)];
        turn::conduct(&mut self.agents, &mut tasks, &mut drop);
        let [Task { mut reports, .. }] = tasks;
        let found = reports.found.take();
        found.unwrap_or_else(|| Err(Error::failed(reports.explain(timeout).reason)))
    }

    /// Runs one repeat of a case. Returns `None` if the run was interrupted before there were results.
    pub fn trial(&mut self, case: &Case, repeat: u32) -> Result<Option<TrialRecord>> {
        self.prepare(vec![specs_of(case)])?;
        self.run(case, repeat, Stack::A, None)
    }

    /// Runs one repeat of two cases, one right after the other and in random order. The workers of
    /// both stay alive for the next pair that has the same settings.
    pub fn paired_trials(
        &mut self,
        cases: [&Case; 2],
        repeat: u32,
    ) -> Result<Option<[TrialRecord; 2]>> {
        let mut trials = [None, None];
        let mut order = [Stack::A, Stack::B];
        order.rotate_left((crate::os::random::random()? % 2) as usize);
        for stack in order {
            self.prepare(cases.map(specs_of).into())?;
            trials[stack as usize] = self.run(cases[stack as usize], repeat, stack, None)?;
            if self.is_interrupted() {
                return Ok(None);
            }
        }
        let [a, b] = trials;
        Ok(a.zip(b).map(Into::into))
    }

    /// Measures the canaries (the fixed reference cases) on the initiator's host, in their own worker.
    pub fn canaries(&mut self) -> Result<Canaries> {
        let mut costs = Canaries::default();
        for (cost, case) in costs.0.iter_mut().zip(canary::cases()) {
            self.prepare(vec![specs_of(&case)])?;
            if self.is_interrupted() || self.require(Side::Initiator).is_err() {
                break;
            }
            let trial = self.run_pair(&case, 0, Stack::A, None)?;
            let Some(measurement) = trial.and_then(|trial| trial.measurement) else { break };
            *cost = Some(canary::cost(&case, measurement.ns_per_operation()));
        }
        self.retire_workers();
        Ok(costs)
    }

    /// Runs one repeat of a case that has no pattern, and reports its progress to `observe`.
    pub fn trial_with(
        &mut self,
        case: &Case,
        repeat: u32,
        mut observe: impl FnMut(Observation),
    ) -> Result<Option<TrialRecord>> {
        self.prepare(vec![specs_of(case)])?;
        self.run(case, repeat, Stack::A, Some(&mut observe))
    }

    fn run(
        &mut self,
        case: &Case,
        repeat: u32,
        stack: Stack,
        observe: Option<&mut Observer>,
    ) -> Result<Option<TrialRecord>> {
        let unrun =
            |outcome, reason| Ok(Some(TrialRecord::unmeasured(case, repeat, outcome, reason)));
        if case.in_one_process() && self.is_remote() {
            let reason = "processes=1 runs both sides in one process on one host; remove it, or run \
                          the case without a server or other ranks";
            return unrun(Outcome::Skipped, reason.into());
        }
        if let Some(pattern) = case.pattern {
            return self.run_pattern(case, pattern, repeat, stack);
        }
        if let Err(error) = Side::BOTH.into_iter().try_for_each(|side| self.require(side)) {
            return unrun(Outcome::Failed, error.to_string());
        }
        self.run_pair(case, repeat, stack, observe)
    }

    fn run_pair(
        &mut self,
        case: &Case,
        repeat: u32,
        stack: Stack,
        observe: Option<&mut Observer>,
    ) -> Result<Option<TrialRecord>> {
        let trial_options = TrialOptions { observed: observe.is_some(), ..TrialOptions::default() };
        let own = rank_map::RankMap::of(&self.agents).case_of(case, self.pair);
        let (ends, trial_options) =
            (Sides::from_fn(|side| self.end(side, stack)), Sides::from_fn(|_| trial_options));
        let mut tasks =
            [Task::trial(&mut self.agents, ends, own, crate::os::random::random()?, trial_options)];
        turn::conduct(&mut self.agents, &mut tasks, observe.unwrap_or(&mut drop));
        let [Task { reports, .. }] = tasks;
        let cut_short = self.is_interrupted() && !reports.is_conclusive();
        Ok((!cut_short).then(|| reports.into_trial(case, repeat)))
    }

    /// Sends a message to the program that serves the target. See [`super::session::Session`].
    pub fn send_note(&mut self, note: &impl Serialize) -> Result<()> {
        let note = serde_json::to_value(note).context("encoding a note")?;
        self.agents.tell(Side::Target as Rank, &ToAgent::Note(note));
        self.require(Side::Target)
    }

    /// Waits for that program's answer to the note just sent.
    pub fn receive_note<T: DeserializeOwned>(&mut self) -> Result<T> {
        let deadline = Instant::now() + AGENT_WAIT;
        loop {
            self.require(Side::Target)?;
            match self.agents.hear(deadline, true) {
                Some((_, AgentEvent::Message(FromAgent::Note(note)))) => {
                    return serde_json::from_value(note).context("reading the server's answer");
                }
                Some(_) => {}
                None if self.is_interrupted() => return Err(Error::failed("interrupted")),
                None => self.agents.give_up(Side::Target as Rank),
            }
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.retire_workers();
    }
}
