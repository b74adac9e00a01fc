//! The order in which a plan's trials run.
//!
//! A round runs one repeat of each case that is due. Each repeat must be an independent observation
//! from newly started processes, so no worker is reused between rounds.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::Supervisor;
use crate::control::worker_command::WorkerSpec;
use crate::measure::backend::Descriptor;
use crate::model::case::Case;
use crate::model::outcome::Outcome;
use crate::model::record::{Record, TrialRecord};
use crate::os::results_file::ResultsWriter;
use crate::{Result, Side, Sides};

/// Extra repeats in spare time stop when a case has this many repeats in total.
const MAX_REPEATS: u32 = 15;

pub enum Event<'a> {
    Starting(&'a Case),
    /// This many more of the plan's trials have run or are no longer needed.
    Settled(u32),
    /// Spare time allows this many trials beyond those in the plan.
    Added(u32),
}

/// Appends the records that describe the run's hosts.
pub fn record_hosts(supervisor: &Supervisor, writer: &mut ResultsWriter) -> Result<()> {
    for side in Side::BOTH {
        writer.append(Record::Host { side, host: supervisor.hosts()[side].clone() })?;
    }
    if writer.run().header.plan.iter().any(|case| case.pattern.is_some()) {
        record_ranks(supervisor, writer)?;
    }
    Ok(())
}

/// Appends the record of each rank, unless the run has them already.
pub fn record_ranks(supervisor: &Supervisor, writer: &mut ResultsWriter) -> Result<()> {
    for (rank, host) in (0..).zip(supervisor.ranks()).skip(writer.run().ranks.len()) {
        writer.append(Record::Rank { rank, host: host.clone() })?;
    }
    Ok(())
}

/// Runs the plan in the writer's header and appends a record for every trial. Every case gets an
/// outcome.
pub fn run_plan(
    supervisor: &mut Supervisor,
    registry: &[Descriptor],
    writer: &mut ResultsWriter,
    mut observe: impl FnMut(Event),
) -> Result<()> {
    record_hosts(supervisor, writer)?;
    let plan = writer.run().header.plan.clone();
    let mut groups = groups(&plan);
    let mut spare_time: Duration = plan.iter().filter_map(|case| case.effort.spare_time).sum();
    // A case that once gave no results is not repeated, because a hang would cost its timeout each
    // time.
    let mut given_up = vec![false; plan.len()];
    let mut last_times = vec![Duration::ZERO; plan.len()];
    writer.append(Record::Canaries { costs: supervisor.canaries()? })?;
    for repeat in 0.. {
        let open = groups.iter().flatten().copied().filter(|&index| !given_up[index]);
        let is_planned = |index: &usize| repeat < plan[*index].effort.repeats;
        let is_extra =
            |index: &usize| !is_planned(index) && plan[*index].effort.spare_time.is_some();
        let needed: Duration = open.clone().filter(is_extra).map(|index| last_times[index]).sum();
        let has_time = repeat < MAX_REPEATS && needed <= spare_time;
        let due: Vec<usize> =
            open.filter(|index| is_planned(index) || has_time && is_extra(index)).collect();
        if due.is_empty() || repeat > 0 && supervisor.is_interrupted() {
            break;
        }
        observe(Event::Added(due.iter().copied().filter(is_extra).count() as u32));
        for index in due {
            let (case, start) = (&plan[index], Instant::now());
            observe(Event::Starting(case));
            let Some(trial) = run_trial(supervisor, registry, case, repeat)? else { continue };
            last_times[index] = start.elapsed();
            if is_extra(&index) {
                spare_time = spare_time.saturating_sub(last_times[index]);
            }
            given_up[index] = trial.outcome != Outcome::Measured;
            let unneeded =
                if given_up[index] { case.effort.repeats.saturating_sub(repeat + 1) } else { 0 };
            observe(Event::Settled(1 + unneeded));
            writer.append(Record::Trial(Box::new(trial)))?;
        }
        supervisor.retire_workers();
        writer.append(Record::Canaries { costs: supervisor.canaries()? })?;
        // Each round starts with a different group, so that drift over time does not look like a
        // difference between cases.
        groups.rotate_left(1);
    }
    if supervisor.is_interrupted() {
        writer.append(Record::Interrupted)?;
    }
    Ok(())
}

/// Returns `None` if the run was interrupted and the case already has a trial.
fn run_trial(
    supervisor: &mut Supervisor,
    registry: &[Descriptor],
    case: &Case,
    repeat: u32,
) -> Result<Option<TrialRecord>> {
    let skipped = |reason| TrialRecord::unmeasured(case, 0, Outcome::Skipped, reason);
    let trial = match Descriptor::find(registry, &case.transport)?.validate(case) {
        Some(refusal) => Some(refusal.into_trial(case, 0)),
        None if supervisor.is_interrupted() => None,
        None => supervisor.trial(case, repeat)?,
    };
    Ok(trial.or_else(|| (repeat == 0).then(|| skipped(super::INTERRUPTED.into()))))
}

/// Groups the indices of the cases that can share workers. A group runs together, so that its workers
/// start only once.
pub fn groups<'c>(cases: impl IntoIterator<Item = &'c Case>) -> Vec<Vec<usize>> {
    let (mut groups, mut known) = (Vec::<Vec<usize>>::new(), HashMap::new());
    for (index, case) in cases.into_iter().enumerate() {
        let spec = Sides::from_fn(|side| WorkerSpec::of(case, side));
        let group = *known.entry(spec).or_insert_with(|| {
            groups.push(Vec::new());
            groups.len() - 1
        });
        groups[group].push(index);
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::case::{Mode, Op};

    #[test]
    fn cases_that_can_share_workers_stay_together() {
        let plan = ["shm", "tcp", "shm"].map(|name| Case::new(name, Op::Put, Mode::Latency, 8));
        assert_eq!(groups(&plan), [vec![0, 2], vec![1]]);
    }
}
