//! The supervisor's hold on the two agents: it runs one trial or probe at a time, with a deadline.

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::channel::wait_readable;
use super::child::{self, Child};
use super::messages::{ABOUT, FromAgent, Launch, Meeting, Order, Question, Report, ToAgent};
use super::verdict::Evidence;
use super::{AGENT, agent};
use crate::case::{Case, Effort, Settings};
use crate::host::{Facts, Host};
use crate::record::{Outcome, Trial};
use crate::{Context, Error, Result, Side, Sides};

/// After one side's error, how long the other gets to answer or to finish crashing.
const GRACE: Duration = Duration::from_secs(2);
/// How long an agent gets to start, or to stop a worker. Beyond it the agent is replaced.
const AGENT_WAIT: Duration = agent::EXIT_WAIT.saturating_mul(3);

pub struct Supervisor {
    agents: Sides<Option<Child>>,
    hosts: Sides<Host>,
    /// What the running workers were started with.
    launched: Option<Sides<Launch>>,
    interrupted: Arc<AtomicBool>,
}

impl Supervisor {
    /// Setting `interrupted`, as a signal handler may, ends the current trial.
    pub fn start(interrupted: Arc<AtomicBool>) -> Result<Self> {
        let (agents, hosts) = Default::default();
        let mut supervisor = Self { agents, hosts, launched: None, interrupted };
        supervisor.start_agents()?;
        Ok(supervisor)
    }

    pub fn hosts(&self) -> &Sides<Host> {
        &self.hosts
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Ordering::Relaxed)
    }

    fn start_agents(&mut self) -> Result<()> {
        for side in Side::BOTH {
            if self.agents[side].is_some() {
                continue;
            }
            // In a group of its own an agent outlives Ctrl-C, and can clean up after its worker.
            let agent = Child::spawn(AGENT, |command| {
                command.process_group(0).stdout(Stdio::null());
            });
            self.agents[side] = Some(agent.context("starting an agent")?);
            match self.hear(&[side], Instant::now() + AGENT_WAIT, false) {
                Some((_, Ok(FromAgent::Hello(host)))) => self.hosts[side] = host,
                _ => return Err(Error::failed(format!("the {side}'s agent did not start"))),
            }
        }
        Ok(())
    }

    /// An agent that cannot be told has died, which `hear` finds out.
    fn tell(&mut self, side: Side, message: &ToAgent) {
        if let Some(agent) = &mut self.agents[side] {
            let _ = agent.channel.send(message);
        }
    }

    /// The next message from these sides, or `None` at the deadline.
    fn hear(
        &mut self,
        sides: &[Side],
        deadline: Instant,
        interruptible: bool,
    ) -> Option<(Side, io::Result<FromAgent>)> {
        loop {
            for &side in sides {
                let message = self.agents[side].as_mut()?.channel.try_receive();
                if let Some(message) = message.transpose() {
                    return Some((side, message));
                }
            }
            let left = deadline.checked_duration_since(Instant::now())?;
            if interruptible && self.is_interrupted() {
                return None;
            }
            let agents = sides.iter().filter_map(|&side| self.agents[side].as_ref());
            let sources: Vec<_> = agents.map(|agent| agent.channel.as_fd()).collect();
            wait_readable(&sources, left.min(Duration::from_secs(1))).ok()?;
        }
    }

    /// Ends both workers, and adds what the agents know of them to `evidence`.
    fn stop_workers(&mut self, gently: bool, evidence: &mut Evidence) {
        self.launched = None;
        Side::BOTH.into_iter().for_each(|side| self.tell(side, &ToAgent::Stop { gently }));
        let deadline = Instant::now() + AGENT_WAIT;
        for side in Side::BOTH {
            let remains = &mut evidence.remains[side];
            loop {
                match self.hear(&[side], deadline, false) {
                    Some((_, Ok(FromAgent::Stopped(last)))) => {
                        (remains.death, remains.phases) = (last.death, last.phases);
                        break remains.log.extend(last.log);
                    }
                    Some((_, Ok(FromAgent::Report { log, .. }))) => remains.log.extend(log),
                    Some((_, Ok(_))) => {}
                    Some((_, Err(_))) | None => {
                        let lost = self.agents[side].take();
                        let status = lost.and_then(|mut agent| agent.wait(GRACE));
                        let how = status.map_or("stopped answering".into(), child::describe);
                        break remains.death = Some(format!("lost its agent, which {how}"));
                    }
                }
            }
        }
    }

    /// Lets idle workers end, so that the next trial gets new ones.
    pub fn retire_workers(&mut self) {
        if self.launched.is_some() {
            self.stop_workers(true, &mut Evidence::default());
        }
    }

    /// Makes sure that the workers which run next are started with `launch`.
    fn prepare(&mut self, launch: &Sides<Launch>) -> Result<()> {
        if self.launched.as_ref() != Some(launch) {
            self.retire_workers();
        }
        self.launched = Some(launch.clone());
        self.start_agents()
    }

    /// Loads a back end in a worker, and says what was found or why nothing was.
    pub fn probe(&mut self, transport: &str, options: Settings) -> Result<String> {
        let launch = Launch { transport: transport.into(), options, env: Settings::new() };
        let launch = Sides::from_fn(|_| launch.clone());
        let mut facts = self.ask(Side::Initiator, launch, Question::About)?;
        Ok(facts.remove(ABOUT).unwrap_or_default())
    }

    /// What the library that `side` would use for this case tells of itself.
    pub fn inspect(&mut self, side: Side, case: &Case) -> Result<Facts> {
        self.ask(side, Sides::from_fn(|side| Launch::of(case, side)), Question::Library)
    }

    /// Describes a side's machine, as a worker with this environment sees it.
    pub fn survey(&mut self, side: Side, env: &Sides<Settings>) -> Result<Facts> {
        let launch = Sides::from_fn(|side| Launch { env: env[side].clone(), ..Launch::default() });
        self.ask(side, launch, Question::Machine)
    }

    fn ask(&mut self, side: Side, launch: Sides<Launch>, question: Question) -> Result<Facts> {
        let timeout = Effort::default().timeout;
        self.prepare(&launch)?;
        let (launch, order) = (launch[side].clone(), Order::Ask(question));
        self.tell(side, &ToAgent::Order { launch, order, timeout });
        let deadline = Instant::now() + timeout;
        while let Some((_, Ok(message))) = self.hear(&[side], deadline, true) {
            match message {
                FromAgent::Report { report: Report::Found(facts), .. } => return facts,
                FromAgent::Died => break,
                _ => {}
            }
        }
        let mut evidence = Evidence::default();
        evidence.results[side.other()] = Some(Ok(None));
        self.stop_workers(false, &mut evidence);
        Err(Error::failed(evidence.explain(timeout).1))
    }

    /// Runs one repeat of a case. `None` means that the run was interrupted.
    pub fn trial(&mut self, case: &Case, repeat: u32) -> Result<Option<Trial>> {
        self.prepare(&Sides::from_fn(|side| Launch::of(case, side)))?;
        let mut evidence = self.conduct(case)?;
        let cut_short = self.is_interrupted() && !evidence.is_clean();
        if !evidence.is_clean() {
            self.stop_workers(false, &mut evidence);
        }
        if cut_short {
            return Ok(None);
        }
        let measurement = evidence.measurement().cloned();
        let failure = measurement.is_none().then(|| evidence.explain(case.effort.timeout));
        let (outcome, reason) = failure.unzip();
        let log = Sides::from_fn(|side| std::mem::take(&mut evidence.remains[side].log));
        let outcome = outcome.unwrap_or(Outcome::Measured);
        Ok(Some(Trial { case: case.id(), repeat, outcome, reason, measurement, log }))
    }

    /// Starts both sides, and listens until both have answered or there is no point in waiting.
    fn conduct(&mut self, case: &Case) -> Result<Evidence> {
        let mut nonce = [0; 8];
        rustix::rand::getrandom(&mut nonce, rustix::rand::GetRandomFlags::empty())
            .context("drawing a random number")?;
        let timeout = case.effort.timeout;
        let order = |side, meeting| {
            let (launch, nonce) = (Launch::of(case, side), u64::from_le_bytes(nonce));
            let order = Order::Trial { case: Box::new(case.clone()), nonce, meeting };
            ToAgent::Order { launch, order, timeout }
        };
        if case.in_one_process() {
            self.tell(Side::Initiator, &order(Side::Initiator, Meeting::Alone));
        } else {
            let meeting = Meeting::Listen(Ipv4Addr::LOCALHOST.into());
            self.tell(Side::Target, &order(Side::Target, meeting));
        }

        let mut evidence = Evidence::default();
        let mut deadline = Instant::now() + timeout;
        while !evidence.is_complete() {
            let Some((side, Ok(message))) = self.hear(&Side::BOTH, deadline, true) else { break };
            match message {
                FromAgent::Report { report, log } => {
                    evidence.remains[side].log.extend(log);
                    match report {
                        Report::Listening(address) => {
                            let meeting = Meeting::Connect(address);
                            self.tell(Side::Initiator, &order(Side::Initiator, meeting));
                        }
                        Report::Finished(side, result) => evidence.results[side] = Some(result),
                        Report::Connected | Report::Found(_) => {}
                    }
                }
                FromAgent::Died => break,
                FromAgent::Progress | FromAgent::Hello(_) | FromAgent::Stopped(_) => {}
            }
            let now = Instant::now();
            deadline = if evidence.has_cause() { deadline.min(now + GRACE) } else { now + timeout };
        }
        Ok(evidence)
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.retire_workers();
        for side in Side::BOTH {
            self.agents[side].iter_mut().for_each(|agent| agent.end(GRACE));
        }
    }
}
