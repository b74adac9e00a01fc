//! Runs several pairs of ranks at the same time.

use std::time::{Duration, SystemTime};

use super::pair_aggregator::PairAggregator;
use super::rank_map::RankMap;
use super::turn::{self, Task};
use super::{Supervisor, shared_devices, specs_of};
use crate::control::protocol::Stack;
use crate::model::case::Case;
use crate::model::outcome::Outcome;
use crate::model::progress::PairProgress;
use crate::model::record::TrialRecord;
use crate::model::traffic::Rank;
use crate::{Result, Side, Sides};

impl Supervisor {
    /// How a rank was lost, if it was. The text follows the rank's name in a sentence.
    pub fn loss(&self, rank: Rank) -> Option<&str> {
        self.agents.loss(rank).map(|loss| loss.how.as_str())
    }

    /// Runs a case on these pairs at the same time, and adds their results to `aggregator`. A pair has
    /// no trial if one of its ranks is lost, or if the run is interrupted.
    pub fn turn(
        &mut self,
        case: &Case,
        pairs: &[Sides<Rank>],
        aggregator: &mut PairAggregator,
    ) -> Result<Vec<Option<TrialRecord>>> {
        self.prepare(vec![specs_of(case)])?;
        self.run_turn(case, pairs, Stack::A, aggregator)
    }

    /// Like [`Self::turn`], on the workers of this stack.
    pub(super) fn run_turn(
        &mut self,
        case: &Case,
        pairs: &[Sides<Rank>],
        stack: Stack,
        aggregator: &mut PairAggregator,
    ) -> Result<Vec<Option<TrialRecord>>> {
        let jobs: Vec<_> = pairs.iter().map(|&pair| (case, pair)).collect();
        let (progress, span) = self.run_together(&jobs, stack, false)?;
        let (mut trials, mut results) = (Vec::new(), Vec::new());
        for (&pair, PairProgress { trial, .. }) in pairs.iter().zip(progress) {
            let loss = self.loss_in(pair);
            trials.push(trial.clone().filter(|_| loss.is_none()));
            match (trial, loss) {
                (Some(trial), _) => results.push((pair, trial)),
                (None, Some(loss)) => aggregator.add_gap(pair, Outcome::Skipped, loss),
                (None, None) => aggregator.add_interrupted(pair),
            }
        }
        shared_devices::warn(case, |rank| &self.agents.hello(rank).machine, &mut results);
        aggregator.add_turn(case, results, span).map(|()| trials)
    }

    /// Returns the trial that the aggregator's turns add up to.
    pub fn trial_of(
        &self,
        aggregator: PairAggregator,
        case: &Case,
        repeat: u32,
    ) -> Result<TrialRecord> {
        let name = |rank| match self.agents.hello(rank).host.facts.get("hostname") {
            Some(host) => format!("rank {rank} ({host})"),
            None => format!("rank {rank}"),
        };
        aggregator.into_trial(case, repeat, name)
    }

    /// Runs these pairs at the same time, each with its own case, and returns their progress over
    /// time. Workers are kept between calls, so call [`Self::retire_workers`] when the list changes.
    pub fn soak(&mut self, jobs: &[(&Case, Sides<Rank>)]) -> Result<Vec<PairProgress>> {
        let mut specs: Vec<_> = jobs.iter().map(|(case, _)| specs_of(case)).collect();
        specs.dedup();
        self.prepare(specs)?;
        Ok(self.run_together(jobs, Stack::A, true)?.0)
    }

    pub(super) fn loss_in(&self, pair: Sides<Rank>) -> Option<String> {
        let lost = |side| Some(format!("rank {} {}", pair[side], self.loss(pair[side])?));
        Side::BOTH.into_iter().find_map(lost)
    }

    /// Also returns the time from the common start to the end of the last pair.
    fn run_together(
        &mut self,
        jobs: &[(&Case, Sides<Rank>)],
        stack: Stack,
        is_soak: bool,
    ) -> Result<(Vec<PairProgress>, Duration)> {
        let (rank_map, began) = (RankMap::of(&self.agents), SystemTime::now());
        let pairs: Vec<_> = jobs.iter().map(|&(_, pair)| pair).collect();
        let (mut tasks, mut owners) = (Vec::new(), Vec::new());
        let workers = rank_map.assign_workers(&pairs, stack);
        for (index, (&(case, pair), (ends, mut options))) in jobs.iter().zip(workers).enumerate() {
            if self.loss_in(pair).is_none() && !self.is_interrupted() {
                options.initiator.is_soak = is_soak;
                let (own, nonce) = (rank_map.case_of(case, pair), crate::os::random::random()?);
                tasks.push(Task::trial(&mut self.agents, ends, own, nonce, options));
                owners.push(index);
            }
        }
        turn::conduct(&mut self.agents, &mut tasks, &mut drop);
        let span = tasks.iter().map(|task| task.reports.span).max().unwrap_or_default();
        let unrun = PairProgress { started: began, samples: Vec::new(), trial: None };
        let mut all = vec![unrun; jobs.len()];
        for (index, Task { mut reports, .. }) in owners.into_iter().zip(tasks) {
            let is_cut_short = self.is_interrupted() && !reports.is_conclusive();
            all[index] = PairProgress {
                started: reports.started.unwrap_or(began),
                samples: std::mem::take(&mut reports.progress),
                trial: (!is_cut_short).then(|| reports.into_trial(jobs[index].0, 0)),
            };
        }
        Ok((all, span))
    }
}
