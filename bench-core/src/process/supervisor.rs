//! The supervisor: runs one trial or asks one question at a time, through the agents of its ranks.
//!
//! A local run and one with a server have two ranks: the initiator is rank 0 and the target rank 1.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::agents::{AGENT_WAIT, Agents, Heard, Origin};
use super::messages::{ABOUT, FromAgent, Launch, Manner, Observation, Question, Seat, ToAgent};
use super::turn::{self, End, Observer, Task};
use super::{patterns, seating};
use crate::case::{Case, Effort, Settings};
use crate::cluster::Rank;
use crate::host::{Facts, Host};
use crate::record::{Outcome, Trial};
use crate::remote::{Call, CallError, Terms};
use crate::{Context, Error, Result, Side, Sides};

pub struct Supervisor {
    agents: Agents,
    hosts: Sides<Host>,
    /// What the running workers were started with.
    launched: Option<Sides<Launch>>,
}

/// The worker that plays this side of a case without a pattern.
fn end(side: Side) -> End {
    (side as Rank, Seat { side, index: 0 })
}

impl Supervisor {
    /// Both sides are on this host. Setting `interrupted`, as a signal handler may, ends the current
    /// trial.
    pub fn start(interrupted: Arc<AtomicBool>) -> Result<Self> {
        let supervisor = Self::over(vec![Origin::Here, Origin::Here], interrupted)?;
        supervisor.require(Side::Target).map(|()| supervisor)
    }

    /// The target is a server.
    pub fn call(call: Call, interrupted: Arc<AtomicBool>) -> Result<Self, CallError> {
        let target = Origin::Far(call.make(&interrupted)?, call.may_repeat().then_some(call));
        let supervisor = Self::over(vec![Origin::Here, target], interrupted)
            .and_then(|supervisor| supervisor.require(Side::Target).map(|()| supervisor));
        supervisor.map_err(|error| CallError::Unreachable(error.to_string()))
    }

    pub(crate) fn over(origins: Vec<Origin>, interrupted: Arc<AtomicBool>) -> Result<Self> {
        let agents = Agents::start(origins, interrupted)?;
        let hosts = Sides::from_fn(|side| agents.hello(side as Rank).host.clone());
        let supervisor = Self { agents, hosts, launched: None };
        supervisor.require(Side::Initiator).map(|()| supervisor)
    }

    fn require(&self, side: Side) -> Result<()> {
        self.agents.require(side as Rank, side)
    }

    pub fn hosts(&self) -> &Sides<Host> {
        &self.hosts
    }

    /// Each rank's host. That of a rank which never came has no facts.
    pub fn ranks(&self) -> impl ExactSizeIterator<Item = &Host> {
        self.agents.ranks().map(|rank| &self.agents.hello(rank).host)
    }

    /// For each rank on another host that is gone, a sentence that says how.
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
    pub fn server_terms(&self) -> Option<&Terms> {
        self.agents.hello(Side::Target as Rank).terms.as_ref()
    }

    pub fn is_interrupted(&self) -> bool {
        self.agents.is_interrupted()
    }

    /// Lets idle workers end, so that the next trial gets new ones.
    pub fn retire_workers(&mut self) {
        if self.launched.take().is_some() {
            self.agents.retire();
        }
    }

    /// Makes sure that the workers which run next are started with `launch`.
    fn prepare(&mut self, launch: Sides<Launch>) -> Result<()> {
        if self.launched.as_ref() != Some(&launch) {
            self.retire_workers();
        }
        self.launched = Some(launch);
        self.agents.revive()
    }

    /// Loads a back end in a worker, and says what was found or why nothing was.
    pub fn probe(&mut self, transport: &str, options: Settings) -> Result<String> {
        let launch = Launch { transport: transport.into(), options, env: Settings::new() };
        let launch = Sides::from_fn(|_| launch.clone());
        let mut facts =
            self.ask(Side::Initiator, launch, Question::About, Effort::default().timeout)?;
        Ok(facts.remove(ABOUT).unwrap_or_default())
    }

    /// What the library that `side` would use for this case tells of itself.
    pub fn inspect(&mut self, side: Side, case: &Case) -> Result<Facts> {
        self.ask(
            side,
            Sides::from_fn(|side| Launch::of(case, side)),
            Question::Library,
            Effort::default().timeout,
        )
    }

    /// Describes a side's machine, as a worker with this environment sees it.
    pub fn survey(&mut self, side: Side, env: &Sides<Settings>) -> Result<Facts> {
        let launch = Sides::from_fn(|side| Launch { env: env[side].clone(), ..Launch::default() });
        self.ask(side, launch, Question::Machine, Effort::default().timeout)
    }

    /// The variables that the library on one side of this case does not use, each with the name that
    /// was probably meant.
    pub fn unused_variables(&mut self, side: Side, case: &Case) -> Result<Facts> {
        // UCX names them only once in a process.
        self.retire_workers();
        let launch = Sides::from_fn(|side| Launch::of(case, side));
        self.ask(side, launch, Question::UnusedVariables, case.effort.timeout)
    }

    fn ask(
        &mut self,
        side: Side,
        launch: Sides<Launch>,
        question: Question,
        timeout: Duration,
    ) -> Result<Facts> {
        let mut own = launch[side].clone();
        self.prepare(launch)?;
        self.require(side)?;
        seating::Places::of(&self.agents).fill_in(side as Rank, [&mut own.options, &mut own.env]);
        let mut tasks = [Task::ask(&mut self.agents, end(side), own, question, timeout)];
        turn::conduct(&mut self.agents, &mut tasks, &mut drop);
        let [Task { mut evidence, .. }] = tasks;
        let found = evidence.found.take();
        found.unwrap_or_else(|| Err(Error::failed(evidence.explain(timeout).1)))
    }

    /// Runs one repeat of a case. `None` means that the run was interrupted before it had figures.
    pub fn trial(&mut self, case: &Case, repeat: u32) -> Result<Option<Trial>> {
        self.run(case, repeat, None)
    }

    /// The same for a case without a pattern, telling `observe` how it goes.
    pub fn trial_with(
        &mut self,
        case: &Case,
        repeat: u32,
        mut observe: impl FnMut(Observation),
    ) -> Result<Option<Trial>> {
        self.run(case, repeat, Some(&mut observe))
    }

    fn run(
        &mut self,
        case: &Case,
        repeat: u32,
        observe: Option<&mut Observer>,
    ) -> Result<Option<Trial>> {
        let unrun = |outcome, reason| Ok(Some(Trial::unmeasured(case, repeat, outcome, reason)));
        if case.in_one_process() && self.is_remote() {
            let reason = "processes=1 keeps both sides on one host; leave it out, or run it alone";
            return unrun(Outcome::Skipped, reason.into());
        }
        self.prepare(Sides::from_fn(|side| Launch::of(case, side)))?;
        if let Some(pattern) = case.pattern {
            return patterns::run(&mut self.agents, case, pattern, repeat);
        }
        if let Err(error) = Side::BOTH.into_iter().try_for_each(|side| self.require(side)) {
            return unrun(Outcome::Failed, error.to_string());
        }
        let manner = Manner { observed: observe.is_some(), ..Manner::default() };
        let own = seating::Places::of(&self.agents).case_of(case, Sides::from_fn(|s| s as Rank));
        let (ends, manners) = (Sides::from_fn(end), Sides::from_fn(|_| manner));
        let mut tasks = [Task::trial(&mut self.agents, ends, own, crate::random()?, manners)];
        turn::conduct(&mut self.agents, &mut tasks, observe.unwrap_or(&mut drop));
        let [Task { evidence, .. }] = tasks;
        let cut_short = self.is_interrupted() && !evidence.is_conclusive();
        Ok((!cut_short).then(|| evidence.into_trial(case, repeat)))
    }

    /// Sends a message to the program that serves the target: see [`crate::remote::Session`].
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
                Some((_, Heard::Message(FromAgent::Note(note)))) => {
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
