//! One side's part in one trial: set up, verify, warm up, measure, and verify again.
//!
//! The initiator decides on each step and sends it to the target, which performs the same step.

mod ceiling;
mod memory_check;
mod pace;
mod payload_rows;
mod side_result;
mod sizing;
mod thread_group;
mod verify;
mod warnings;

use std::ops::Add;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::backend::Backend;
use super::layout::{Layout, RowOrder};
use super::loops::Batch;
use super::observer::{Observation, TrialObserver};
use super::oob::OobChannel;
use crate::model::case::{Case, WorkingSet};
use crate::model::histogram::Histogram;
use crate::model::path::DataPath;
use crate::model::progress::{ProgressSample, ProgressSampler, SOAK_BATCH};
use crate::model::rate::Rate;
use crate::model::record::{Interval, Measurement};
use crate::os::heartbeat::{Heartbeat, Phase};
use crate::{ErrorKind, Result, Side, Sides};
use pace::{Balance, BatchSizer, Timeline};
use side_result::SideResult;
use thread_group::{Performed, ThreadGroup};

/// The minimum time between interim reports. The longest batches aim at one second, and this is a
/// little less so that each of them is reported.
const INTERIM_NS: u64 = 900_000_000;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Step {
    /// Fill the sources with new data and poison the destinations, for batches in this order.
    Refill(RowOrder),
    Run(Batch),
    /// Verify the data that the batches delivered since the last refill.
    Check,
    Finish,
}

/// The initiator's result of a successful trial.
#[derive(Serialize, Deserialize)]
pub struct Measured {
    pub measurement: Measurement,
    pub path: DataPath,
}

/// Runs this side's part. The initiator returns the measurement.
pub(crate) fn run(
    case: &Case,
    side: Side,
    backend: &mut dyn Backend,
    mut peer: OobChannel,
    observer: &dyn TrialObserver,
) -> Result<Option<Measured>> {
    let mut group = ThreadGroup::assemble(case, side, backend, &mut peer, observer)?;
    observer.connected()?;
    let mut trial = TrialDriver {
        case,
        side,
        balance: Balance::new(case),
        side_elapsed_ns: Sides::default(),
        group: &mut group,
        peer: &mut peer,
        observer,
        heartbeat: observer.heartbeat(),
    };
    let result = trial.introduce().and_then(|()| match side {
        Side::Initiator => trial.lead().map(Some),
        Side::Target => trial.follow().map(|()| None),
    });
    result.map_err(|error| {
        // The buffers and links are leaked on purpose: a device may still be writing to the buffers,
        // and tearing down a broken library can hang. The supervisor replaces the workers after any
        // failure.
        std::mem::forget(group);
        match error.kind() {
            ErrorKind::Unsupported => error.with_kind(ErrorKind::Failed),
            _ => error,
        }
    })
}

struct TrialDriver<'t, 'c> {
    case: &'c Case,
    side: Side,
    balance: Balance,
    /// Each side's time in the timed batches.
    side_elapsed_ns: Sides<u64>,
    group: &'t mut ThreadGroup<'c>,
    peer: &'t mut OobChannel,
    observer: &'c dyn TrialObserver,
    heartbeat: &'c Heartbeat,
}

impl TrialDriver<'_, '_> {
    /// Reports the facts of both sides' links, if the trial is observed.
    fn introduce(&mut self) -> Result<()> {
        if !self.observer.options().observed {
            return Ok(());
        }
        let initiator = self.group.link_facts();
        let target = self.peer.exchange_polling(&initiator, || self.group.idle())?;
        match self.side {
            Side::Initiator => {
                self.observer.observe(Observation::Connected(Sides { initiator, target }))
            }
            Side::Target => Ok(()),
        }
    }

    /// Performs a step on this side, and waits for the other side. In a bidirectional case, a batch
    /// has the time of the slower side.
    fn perform(&mut self, step: Step) -> Result<Performed> {
        let Performed { elapsed_ns, added } = match step {
            Step::Refill(order) => self.group.refill(order).map(|()| Performed::default())?,
            Step::Run(batch) => {
                let own = batch.target_count.filter(|_| self.side == Side::Target);
                self.group.run(&Batch { count: own.unwrap_or(batch.count), ..batch }, self.peer)?
            }
            Step::Check => self.group.check().map(|()| Performed::default())?,
            Step::Finish => Performed::default(),
        };
        let theirs = self.peer.exchange_polling(&elapsed_ns, || self.group.idle())?;
        self.heartbeat.beat();
        if let (Step::Run(Batch { count, target_count: Some(_), .. }), Side::Initiator) =
            (step, self.side)
        {
            self.balance.learn(count, Sides { initiator: elapsed_ns, target: theirs });
        }
        if let Step::Run(Batch { timed: true, .. }) = step {
            self.side_elapsed_ns[self.side] += elapsed_ns;
            self.side_elapsed_ns[self.side.other()] += theirs;
        }
        let slower_ns = if self.case.bidirectional { elapsed_ns.max(theirs) } else { elapsed_ns };
        Ok(Performed { elapsed_ns: slower_ns.max(1), added })
    }

    fn follow(&mut self) -> Result<()> {
        loop {
            let (step, phase) = self.peer.receive_polling(|| self.group.idle())?;
            self.heartbeat.enter(Side::Target, phase);
            self.perform(step)?;
            if matches!(step, Step::Finish) {
                return self.finish().map(drop);
            }
        }
    }

    /// Sends a step to the target, and performs it on this side too.
    fn step(&mut self, phase: Phase, step: Step) -> Result<Performed> {
        self.heartbeat.enter(Side::Initiator, phase);
        self.peer.send(&(step, phase))?;
        self.perform(step)
    }

    /// Returns n, where every n-th operation is timed individually.
    fn sample_every(&self, speed: f64, iterations: u64) -> u64 {
        match self.case.effort.sample_every {
            Some(chosen) => chosen.get().into(),
            None => pace::sample_every(speed, iterations),
        }
    }

    /// Runs a batch that does not count towards the results, and returns the elapsed nanoseconds.
    fn untimed(&mut self, phase: Phase, order: RowOrder, count: u64, speed: f64) -> Result<u64> {
        let sample_every = self.sample_every(speed, u64::MAX);
        let target_count = self.balance.target_count(count).filter(|_| phase == Phase::WarmingUp);
        let batch = Batch { target_count, ..Batch::untimed(count, order, sample_every) };
        Ok(self.step(phase, Step::Run(batch))?.elapsed_ns)
    }

    /// Sends new data and checks that it has arrived. Returns the nanoseconds per message.
    fn verify(&mut self, phase: Phase, order: RowOrder, count: u64, speed: f64) -> Result<f64> {
        self.step(phase, Step::Refill(order))?;
        let elapsed_ns = self.untimed(phase, order, count, speed)?;
        self.step(phase, Step::Check)?;
        Ok(elapsed_ns as f64 / count as f64)
    }

    /// Verifies the link before the warm-up. Returns an estimate of the nanoseconds per iteration.
    fn verify_before(&mut self) -> Result<f64> {
        let Layout { rotation, verification, .. } = self.group.layout;
        // Each buffer gets exactly one transfer, which also maps its pages. The second round catches
        // a library that delivers old data again. `working-set=auto` is large only in GPU memory,
        // whose pages need no first use, so only some of its buffers get this transfer.
        let most =
            if self.case.working_set == WorkingSet::Auto { verification.rows } else { usize::MAX };
        let mut speed = f64::MAX;
        for _ in 0..2 {
            speed =
                self.verify(Phase::Verifying, rotation, rotation.rows.min(most) as u64, speed)?;
        }
        // The messages with rows of their own go first, so they are checked while an empty window
        // fills.
        let limit =
            pace::verification_limit(BatchSizer::timed(self.case, speed).planned(speed), speed);
        let count = limit.min(verification.period as u64);
        Ok(speed.min(self.verify(Phase::Verifying, verification, count, speed)?))
    }

    /// Verifies the link after a timed loop of this many iterations.
    fn verify_after(&mut self, iterations: u64, speed: f64) -> Result<()> {
        let order = self.group.layout.verification;
        let (own_rows, period) = (order.rows as u64 - 1, order.period as u64);
        // The messages with rows of their own go last, so they are checked while the window is full.
        let count = pace::verification_limit(iterations, speed).min(period);
        self.verify(Phase::Measuring, order.after(own_rows + period - count), count, speed)
            .map(drop)
    }

    fn lead(&mut self) -> Result<Measured> {
        let case = self.case;
        let (mut speed, mut order) = (self.verify_before()?, self.group.layout.rotation);
        let (mut warmup, mut fastest) = (BatchSizer::warmup(case), f64::MAX);
        while let Some(count) = warmup.next(speed) {
            let elapsed_ns = self.untimed(Phase::WarmingUp, order, count, speed)?;
            (speed, order) = (warmup.spent(count, elapsed_ns), order.after(count));
            fastest = fastest.min(speed);
        }
        let is_share = matches!(case.rate, Some(Rate::OfMaximum { .. }));
        if is_share {
            speed = speed.min(fastest);
        }

        let period_ns = pace::period_ns(case, speed);
        let mut timed = BatchSizer::timed(case, speed);
        let sample_every =
            if case.is_paced() { 1 } else { self.sample_every(speed, timed.planned(speed)) };
        let streams = u64::from(case.threads) * if case.bidirectional { 2 } else { 1 };
        let legs = if case.is_ping_pong() { 2 } else { 1 };
        let mut timeline = Timeline::default();
        let mut soak = self.observer.options().is_soak.then(|| {
            timed.limit_batches(SOAK_BATCH);
            ProgressSampler::default()
        });
        if self.group.needs_long_batches() && !case.bidirectional && soak.is_none() {
            timed.lengthen_batches(speed);
        }
        let unpaced_speed = speed;
        self.step(Phase::WarmingUp, Step::Refill(order))?;
        if self.observer.options().in_step {
            self.observer.await_others(&mut || self.group.idle())?;
        }
        let (start, mut reported_ns, mut is_cut_short) = (Instant::now(), 0, false);
        while let Some(count) = timed.next(speed) {
            is_cut_short = self.heartbeat.is_interrupted() && !timeline.is_empty();
            if is_cut_short {
                break;
            }
            // Refilling before the last batch catches a library that stopped delivering partway
            // through. Refilling before every batch would put more cold transfers into the results.
            if timed.is_ending() && !timeline.is_empty() {
                self.step(Phase::Measuring, Step::Check)?;
                self.step(Phase::Measuring, Step::Refill(order))?;
            }
            let target_count = self.balance.target_count(count);
            let batch = Batch {
                count,
                target_count,
                order,
                sample_every,
                period_ns,
                gap: case.gap,
                least_time: timed.least_time(),
                target_delay: timed.target_delay(count, speed),
                timed: true,
            };
            let gap_ns = case.gap.unwrap_or_default().as_nanos() as f64;
            let predicted_ns = count as f64 * (speed + gap_ns).max(period_ns.unwrap_or(0.0));
            let due = start.elapsed() + Duration::from_nanos(predicted_ns as u64);
            let Performed { elapsed_ns, added } = self.step(Phase::Measuring, Step::Run(batch))?;
            let planned = target_count
                .map_or(count * streams * legs, |back| (count + back) * u64::from(case.threads));
            let (operations, count) = (planned + added, count + added / streams);
            if let Some(sampler) = &mut soak {
                let end = start.elapsed();
                let batch = ProgressSample { end, operations, delay: end.saturating_sub(due) };
                if let Some(sample) = sampler.add(batch, timed.is_ending()) {
                    self.observer.progressed(sample)?;
                }
            }
            (speed, order) = (timed.spent(count, elapsed_ns), order.after(count));
            timeline.add(Interval { operations, elapsed_ns });
            let total = timeline.total();
            let is_due = total.elapsed_ns - reported_ns >= INTERIM_NS && !timed.is_ending();
            if self.observer.options().observed && is_due {
                reported_ns = total.elapsed_ns;
                let histogram = self.group.histogram()?.encode();
                self.observer.observe(Observation::Interim { total, histogram })?;
            }
        }
        if self.observer.options().in_step {
            self.observer.spanned(start.elapsed())?;
            // Wait, because verification would take bandwidth from the pairs that are still timing.
            self.observer.await_others(&mut || self.group.idle())?;
        }
        let total = timeline.total();
        self.step(Phase::Measuring, Step::Check)?;
        self.verify_after(total.operations / (streams * legs), unpaced_speed)?;
        self.step(Phase::Closing, Step::Finish)?;

        let (completion, one_machine) = (self.group.completion(), self.peer.shares_machine());
        let working_set_bytes = order.rows as u64 * case.bytes();
        let samples_ns = self.group.samples_in_order();
        let (mine, theirs) = self.finish()?;
        let mut histogram: Histogram = mine.histogram.decode()?;
        histogram.merge(&theirs.histogram.decode()?)?;
        let thread_ops_per_s = mine.thread_rates_with(&theirs);
        let hardware = Sides { initiator: mine.hardware, target: theirs.hardware };
        let mut measurement = Measurement {
            path: mine.path.text.clone(),
            verified: true,
            iterations: total.operations / legs,
            operations: total.operations,
            elapsed_ns: total.elapsed_ns,
            device_ns: mine.device_ns.into_iter().chain(theirs.device_ns).reduce(Add::add),
            request_times: (mine.request_times.into_iter().chain(theirs.request_times))
                .reduce(Add::add),
            histogram: Some(histogram.encode()),
            offered_per_s: period_ns
                .filter(|_| is_share)
                .map(|period| 1e9 * f64::from(case.threads) / period),
            samples_ns,
            side_elapsed_ns: case.bidirectional.then_some(self.side_elapsed_ns),
            thread_ops_per_s,
            sample_every,
            completion,
            working_set_bytes,
            intervals: timeline.into_intervals(),
            ceiling: ceiling::of(case, &hardware, one_machine),
            sides: Sides { initiator: mine.facts, target: theirs.facts },
            is_cut_short,
            ..Default::default()
        };
        let crowded = mine.crowded || theirs.crowded;
        measurement.warnings = warnings::about(case, &measurement, crowded, one_machine);
        Ok(Measured { measurement, path: mine.path })
    }

    /// Exchanges results with the other side, and disconnects.
    fn finish(&mut self) -> Result<(SideResult, SideResult)> {
        let mine = self.group.side_result(self.peer)?;
        let theirs = self.peer.exchange_polling(&mine, || self.group.idle())?;
        self.group.close(self.peer)?;
        Ok((mine, theirs))
    }
}
