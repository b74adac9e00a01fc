//! The order in which a plan's trials run.

use std::collections::HashMap;

use super::Supervisor;
use super::messages::Launch;
use crate::backend::Descriptor;
use crate::case::Case;
use crate::journal::Journal;
use crate::record::{Outcome, Record, Trial};
use crate::{Result, Side, Sides};

pub enum Event<'a> {
    Starting(&'a Case),
    /// This many of the plan's trials have run, or need not any more.
    Settled(u32),
}

/// Runs the journal's plan and appends a record for every trial. Every case gets an outcome.
pub fn run_plan(
    supervisor: &mut Supervisor,
    registry: &[Descriptor],
    journal: &mut Journal,
    mut observe: impl FnMut(Event),
) -> Result<()> {
    for side in Side::BOTH {
        journal.append(Record::Host { side, host: supervisor.hosts()[side].clone() })?;
    }
    let plan = journal.run().header.plan.clone();
    if plan.iter().any(|case| case.pattern.is_some()) {
        for (rank, host) in (0..).zip(supervisor.ranks()) {
            journal.append(Record::Rank { rank, host: host.clone() })?;
        }
    }
    // A case that gave no figures once is not tried again: a hang would cost its timeout each time.
    let mut given_up = vec![false; plan.len()];
    let mut current_repeat = 0;
    for (index, repeat) in order(&plan) {
        let case = &plan[index];
        // One launch is one observation, so no worker serves two repeats.
        if std::mem::replace(&mut current_repeat, repeat) != repeat {
            supervisor.retire_workers();
        }
        if given_up[index] {
            continue;
        }
        let trial = match Descriptor::find(registry, &case.transport)?.refusal(case) {
            Some(refusal) => Some(skipped(case, refusal)),
            None if supervisor.is_interrupted() => None,
            None => {
                observe(Event::Starting(case));
                supervisor.trial(case, repeat)?
            }
        };
        let unreached = || (repeat == 0).then(|| skipped(case, "the run was interrupted".into()));
        let Some(trial) = trial.or_else(unreached) else { continue };
        given_up[index] = trial.outcome != Outcome::Measured;
        observe(Event::Settled(if given_up[index] { case.effort.repeats - repeat } else { 1 }));
        journal.append(Record::Trial(Box::new(trial)))?;
    }
    if supervisor.is_interrupted() {
        journal.append(Record::Interrupted)?;
    }
    Ok(())
}

fn skipped(case: &Case, reason: String) -> Trial {
    Trial::unmeasured(case, 0, Outcome::Skipped, reason)
}

/// Each case's index with each of its repeats.
///
/// Cases that can share workers run together, so start-up is paid once. Repeats are spread over the
/// run, and each starts with another group, so that drift does not look like a difference.
fn order(plan: &[Case]) -> Vec<(usize, u32)> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let mut known = HashMap::new();
    for (index, case) in plan.iter().enumerate() {
        let group =
            *known.entry(Sides::from_fn(|side| Launch::of(case, side))).or_insert_with(|| {
                groups.push(Vec::new());
                groups.len() - 1
            });
        groups[group].push(index);
    }
    let mut trials = Vec::new();
    for repeat in 0..plan.iter().map(|case| case.effort.repeats).max().unwrap_or(0) {
        let due = groups.iter().flatten().filter(|&&index| repeat < plan[index].effort.repeats);
        trials.extend(due.map(|&index| (index, repeat)));
        groups.rotate_left(1);
    }
    trials
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::case::{Mode, Op};

    #[test]
    fn groups_stay_together_and_repeats_apart() {
        let mut plan = ["shm", "tcp", "shm"].map(|name| Case::new(name, Op::Put, Mode::Latency, 8));
        plan.iter_mut().zip([2, 2, 1]).for_each(|(case, repeats)| case.effort.repeats = repeats);
        assert_eq!(order(&plan), [(0, 0), (2, 0), (1, 0), (1, 1), (0, 1)]);
    }
}
