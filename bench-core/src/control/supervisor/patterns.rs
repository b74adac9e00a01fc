//! Runs one trial of a traffic pattern, one turn at a time.

use std::collections::BTreeSet;

use super::Supervisor;
use super::pair_aggregator::PairAggregator;
use crate::control::protocol::Stack;
use crate::model::case::Case;
use crate::model::outcome::Outcome;
use crate::model::record::TrialRecord;
use crate::model::traffic::{Rank, TrafficPattern};
use crate::{Result, Side, Sides};

/// A rank that fails in this many consecutive turns is left out of the rest of the trial. Otherwise a
/// rank that hangs would cost a timeout in every turn.
const MAX_FAILED_TURNS: u32 = 6;

impl Supervisor {
    /// Returns `None` if the run was interrupted before any pair had results.
    pub(super) fn run_pattern(
        &mut self,
        case: &Case,
        pattern: TrafficPattern,
        repeat: u32,
        stack: Stack,
    ) -> Result<Option<TrialRecord>> {
        let (ranks, mut aggregator) = (self.agents.ranks().end, PairAggregator::default());
        let mut failed_turns = vec![0; ranks as usize];
        for mut pairs in pattern.turns(ranks, case.posts(Side::Target)) {
            if self.is_interrupted() {
                pairs.into_iter().for_each(|pair| aggregator.add_interrupted(pair));
                continue;
            }
            self.agents.revive()?;
            pairs.retain(|&pair| {
                let reason = self.loss_in(pair).or_else(|| left_out(pair, &failed_turns));
                let Some(reason) = reason else { return true };
                aggregator.add_gap(pair, Outcome::Skipped, reason);
                false
            });
            let trials = self.run_turn(case, &pairs, stack, &mut aggregator)?;
            count_failures(&mut failed_turns, &pairs, &trials);
        }
        let trial = self.trial_of(aggregator, case, repeat)?;
        Ok(Some(trial).filter(|trial| trial.outcome != Outcome::Skipped || !self.is_interrupted()))
    }
}

/// Says which rank of the pair has failed too often to take part, if one has.
fn left_out(pair: Sides<Rank>, failed_turns: &[u32]) -> Option<String> {
    let mut ranks = [pair.initiator, pair.target].into_iter();
    let rank = ranks.find(|&rank| failed_turns[rank as usize] >= MAX_FAILED_TURNS)?;
    Some(format!("rank {rank} was left out after {MAX_FAILED_TURNS} failures in a row"))
}

/// A turn counts against a rank if none of its pairs was measured and one failed.
fn count_failures(failed_turns: &mut [u32], pairs: &[Sides<Rank>], trials: &[Option<TrialRecord>]) {
    let ranks_with = |wanted: fn(Outcome) -> bool| {
        let is_wanted = |trial: &TrialRecord| wanted(trial.outcome);
        let pairs =
            pairs.iter().zip(trials).filter(|(_, trial)| trial.as_ref().is_some_and(is_wanted));
        let ranks = pairs.flat_map(|(pair, _)| [pair.initiator as usize, pair.target as usize]);
        ranks.collect::<BTreeSet<_>>()
    };
    ranks_with(Outcome::is_failure).into_iter().for_each(|rank| failed_turns[rank] += 1);
    let measured = ranks_with(|outcome| outcome == Outcome::Measured);
    measured.into_iter().for_each(|rank| failed_turns[rank] = 0);
}
