//! Asks many ranks a question at the same time.

use std::collections::HashSet;
use std::time::Duration;

use super::rank_map::RankMap;
use super::trial_reports::TrialReports;
use super::turn::{self, Task};
use super::{Supervisor, specs_of};
use crate::control::protocol::{Stack, WorkerId};
use crate::control::worker_command::{WorkerQuery, WorkerSpec};
use crate::model::case::{Case, Effort};
use crate::model::facts::Facts;
use crate::model::placement::Placement;
use crate::model::traffic::Rank;
use crate::{Error, Result, Side, Sides};

impl Supervisor {
    /// Describes the machine of each of these ranks.
    pub fn survey_each(&mut self, ranks: &[Rank]) -> Result<Vec<Result<Facts>>> {
        self.prepare(vec![Sides::default()])?;
        Ok(self.facts_of_each(ranks, Stack::A, &WorkerSpec::default(), WorkerQuery::Machine))
    }

    /// Returns, for each of these ranks, the facts of the library that it would use for this case.
    pub fn inspect_each(&mut self, ranks: &[Rank], case: &Case) -> Result<Vec<Result<Facts>>> {
        let specs = specs_of(case);
        self.prepare(vec![specs.clone()])?;
        Ok(self.facts_of_each(ranks, Stack::A, &specs.initiator, WorkerQuery::Library))
    }

    /// Reads the error counters on the host of each of these ranks. The workers of the other stack
    /// do that, so that those of a soak keep their libraries loaded.
    pub fn error_counters(&mut self, ranks: &[Rank]) -> Vec<Result<Facts>> {
        self.facts_of_each(ranks, Stack::B, &WorkerSpec::default(), WorkerQuery::ErrorCounters)
    }

    /// Returns each rank's placement, or the reason why it cannot run the case. The first half of the
    /// ranks answer as initiators and the others as targets, as in the pattern `pairs`.
    pub fn placements(&mut self, case: &Case) -> Result<Vec<Result<Placement>>> {
        self.prepare(vec![specs_of(case)])?;
        let (rank_map, ranks) = (RankMap::of(&self.agents), self.agents.ranks());
        let host = |rank| {
            let hello = self.agents.hello(rank);
            (&hello.machine, hello.host.facts.get("hostname"))
        };
        let present = ranks.clone().filter(|&rank| self.agents.loss(rank).is_none());
        let is_one_host = present.map(host).collect::<HashSet<_>>().len() == 1;
        let question = |this: &Self, rank| {
            let side = if rank < ranks.end / 2 { Side::Initiator } else { Side::Target };
            let case = Box::new(rank_map.case_of(case, Sides::from_fn(|_| rank)));
            let remote = (!is_one_host).then(|| this.agents.address(rank, ranks.end - 1).ip());
            let worker_id = WorkerId { side, index: 0, stack: Stack::A };
            (worker_id, WorkerSpec::of(&case, side), WorkerQuery::Placement { case, side, remote })
        };
        let (all, timeout) = (Vec::from_iter(ranks.clone()), case.effort.timeout);
        Ok(self.ask_each(&all, timeout, question, |reports| reports.placement.take()))
    }

    fn facts_of_each(
        &mut self,
        ranks: &[Rank],
        stack: Stack,
        spec: &WorkerSpec,
        query: WorkerQuery,
    ) -> Vec<Result<Facts>> {
        let rank_map = RankMap::of(&self.agents);
        let question = |_: &Self, rank| {
            let mut own = spec.clone();
            rank_map.fill_in(rank, [&mut own.options, &mut own.env]);
            (WorkerId { side: Side::Initiator, index: 0, stack }, own, query.clone())
        };
        self.ask_each(ranks, Effort::default().timeout, question, |reports| reports.found.take())
    }

    /// Returns each rank's `answer` to its `question`, or the reason why it gave none.
    fn ask_each<T>(
        &mut self,
        ranks: &[Rank],
        timeout: Duration,
        question: impl Fn(&Self, Rank) -> (WorkerId, WorkerSpec, WorkerQuery),
        answer: impl Fn(&mut TrialReports) -> Option<Result<T>>,
    ) -> Vec<Result<T>> {
        let presence = ranks.iter().map(|&rank| self.agents.require(rank, "rank"));
        let presence: Vec<Result<()>> = presence.collect();
        let mut tasks = Vec::new();
        for (&rank, _) in ranks.iter().zip(&presence).filter(|(_, found)| found.is_ok()) {
            let (worker_id, spec, query) = question(self, rank);
            tasks.push(Task::ask(&mut self.agents, (rank, worker_id), spec, query, timeout));
        }
        turn::conduct(&mut self.agents, &mut tasks, &mut drop);
        let mut tasks = tasks.into_iter();
        let mut next_answer = |()| {
            let mut reports = tasks.next().expect("each rank that is present has a task").reports;
            answer(&mut reports)
                .unwrap_or_else(|| Err(Error::failed(reports.explain(timeout).reason)))
        };
        presence.into_iter().map(|found| found.and_then(&mut next_answer)).collect()
    }
}
