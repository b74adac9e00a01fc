//! One side's part in one trial: set up, verify, warm up, measure, verify again.
//!
//! The initiator decides every step and tells the target, which does the same step on its side.

pub(crate) mod atomics;
mod budget;
mod crew;
mod pace;
pub(crate) mod peer;
mod placement;
mod verify;
mod warnings;

use std::ops::Add;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::case::{Case, Length, Op};
use crate::histogram::{Encoded, Histogram};
use crate::loops::Batch;
use crate::memory::Kind;
use crate::process::{Observation, Phase, Pulse, Upline};
use crate::record::{Interval, Measurement, SideFacts};
use crate::{Error, ErrorKind, Peer, Result, Side, Sides};
use crew::Crew;
use pace::{Stretch, Timeline};

/// A little under a second, so that each of the longest batches, which aim at one, is told.
const INTERIM_NS: u64 = 900_000_000;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Step {
    /// Fill the sources with new data and poison the destinations.
    Renew,
    Run(Batch),
    /// Verify what the batches since the last renewal delivered.
    Check,
    Finish,
}

/// What one side knows at the end.
#[derive(Serialize, Deserialize)]
struct Account {
    facts: SideFacts,
    path: String,
    histogram: Encoded,
    device_ns: Option<u64>,
    /// Whether two spinning threads have the same core.
    crowded: bool,
    ceiling: Option<f64>,
    wire: Option<f64>,
}

/// Runs this side's part. The initiator returns the measurement.
pub(crate) fn run(
    case: &Case,
    side: Side,
    backend: &mut dyn Backend,
    mut peer: Peer,
    upline: &Upline,
) -> Result<Option<Measurement>> {
    let mut crew = Crew::assemble(case, side, backend, &mut peer, upline)?;
    upline.connected()?;
    let mut trial = Trial { case, crew: &mut crew, peer: &mut peer, upline, pulse: upline.pulse() };
    let result = trial.introduce(side).and_then(|()| match side {
        Side::Initiator => trial.lead().map(Some),
        Side::Target => trial.follow().map(|()| None),
    });
    result.map_err(|error| {
        // A device may still be writing to the buffers, and tearing down a broken library can hang.
        // The supervisor replaces the workers after any failure.
        std::mem::forget(crew);
        match error.kind() {
            ErrorKind::Unsupported => Error::failed(error.to_string()),
            _ => error,
        }
    })
}

struct Trial<'t, 'c> {
    case: &'c Case,
    crew: &'t mut Crew<'c>,
    peer: &'t mut Peer,
    upline: &'t Upline<'c>,
    pulse: &'c Pulse,
}

impl Trial<'_, '_> {
    /// Tells an observer what the links say of themselves.
    fn introduce(&mut self, side: Side) -> Result<()> {
        if !self.upline.manner.observed {
            return Ok(());
        }
        let initiator = self.crew.link_facts();
        let target = self.peer.exchange_polling(&initiator, || self.crew.idle())?;
        match side {
            Side::Initiator => {
                self.upline.tell(Observation::Connected(Sides { initiator, target }))
            }
            Side::Target => Ok(()),
        }
    }

    /// Does a step here. Returns how long a batch took the slower side.
    fn perform(&mut self, step: Step) -> Result<u64> {
        let elapsed_ns = match step {
            Step::Renew => self.crew.renew().map(|()| 0)?,
            Step::Run(batch) => self.crew.run(&batch, self.peer)?,
            Step::Check => self.crew.check().map(|()| 0)?,
            Step::Finish => 0,
        };
        let theirs = self.peer.exchange_polling(&elapsed_ns, || self.crew.idle())?;
        self.pulse.beat();
        Ok(if self.case.bidirectional { elapsed_ns.max(theirs) } else { elapsed_ns }.max(1))
    }

    fn follow(&mut self) -> Result<()> {
        loop {
            let (step, phase) = self.peer.receive_polling(|| self.crew.idle())?;
            self.pulse.enter(Side::Target, phase);
            self.perform(step)?;
            if matches!(step, Step::Finish) {
                return self.finish().map(drop);
            }
        }
    }

    fn order(&mut self, phase: Phase, step: Step) -> Result<u64> {
        self.pulse.enter(Side::Initiator, phase);
        self.peer.send(&(step, phase))?;
        self.perform(step)
    }

    /// Runs a batch. Returns its nanoseconds.
    fn batch(&mut self, phase: Phase, batch: Batch) -> Result<u64> {
        self.order(phase, Step::Run(batch))
    }

    fn lead(&mut self) -> Result<Measurement> {
        let case = self.case;
        let sampling = |speed, iterations| match case.effort.sample_every {
            Some(chosen) => chosen.get().into(),
            None => pace::sample_every(speed, iterations),
        };
        let untimed = |count, speed| {
            let sample_every = sampling(speed, u64::MAX);
            Batch { count, sample_every, period_ns: None, timed: false }
        };

        // Each buffer gets exactly one transfer, so no later one can cover for a lost one. The
        // second round tells a library that delivers from one that repeats itself.
        let mut speed = f64::MAX;
        for _ in 0..2 {
            self.order(Phase::Verifying, Step::Renew)?;
            let elapsed_ns = self.batch(Phase::Verifying, untimed(case.buffers(), speed))?;
            self.order(Phase::Verifying, Step::Check)?;
            speed = elapsed_ns as f64 / case.buffers() as f64;
        }

        let mut warmup = Stretch::warmup(case);
        while let Some(count) = warmup.next(speed) {
            let elapsed_ns = self.batch(Phase::WarmingUp, untimed(count, speed))?;
            speed = warmup.spent(count, elapsed_ns);
        }

        let period_ns = pace::period_ns(case);
        let sample_every = match (period_ns, case.effort.length) {
            (Some(_), _) => 1,
            (None, Length::Iterations(count)) => sampling(speed, count),
            (None, _) => sampling(speed, u64::MAX),
        };
        let lanes = u64::from(case.threads) * if case.bidirectional { 2 } else { 1 };
        let legs = if case.is_ping_pong() { 2 } else { 1 };
        let mut timeline = Timeline::default();
        let mut timed = Stretch::timed(case, speed);
        self.order(Phase::Measuring, Step::Renew)?;
        if self.upline.manner.in_step {
            self.upline.await_others(|| self.crew.idle())?;
        }
        let (start, mut told_ns) = (Instant::now(), 0);
        while let Some(count) = timed.next(speed) {
            // New data before the last batch catches a library that stopped delivering on the way.
            // Renewing before every batch would leave more cold transfers in the figures.
            if timed.is_ending() && !timeline.is_empty() {
                self.order(Phase::Measuring, Step::Check)?;
                self.order(Phase::Measuring, Step::Renew)?;
            }
            let batch = Batch { count, sample_every, period_ns, timed: true };
            let elapsed_ns = self.batch(Phase::Measuring, batch)?;
            speed = timed.spent(count, elapsed_ns);
            timeline.add(Interval { operations: count * lanes * legs, elapsed_ns });
            let total = timeline.total();
            let is_due = total.elapsed_ns - told_ns >= INTERIM_NS && !timed.is_ending();
            if self.upline.manner.observed && is_due {
                told_ns = total.elapsed_ns;
                let histogram = self.crew.histogram()?.encode();
                self.upline.tell(Observation::Interim { total, histogram })?;
            }
        }
        if self.upline.manner.in_step {
            self.upline.spanned(start.elapsed())?;
        }
        self.order(Phase::Measuring, Step::Check)?;
        self.order(Phase::Closing, Step::Finish)?;

        let completion = self.crew.completion();
        let (mine, theirs) = self.finish()?;
        let mut histogram: Histogram = mine.histogram.decode()?;
        histogram.merge(&theirs.histogram.decode()?)?;
        let (total, ceiling) = (timeline.total(), ceiling(case, &mine, &theirs));
        let mut measurement = Measurement {
            path: mine.path,
            verified: true,
            iterations: total.operations / legs,
            operations: total.operations,
            elapsed_ns: total.elapsed_ns,
            device_ns: mine.device_ns.into_iter().chain(theirs.device_ns).reduce(Add::add),
            histogram: Some(histogram.encode()),
            sample_every,
            completion,
            working_set_bytes: case.buffers() * case.size,
            intervals: timeline.into_intervals(),
            ceiling,
            sides: Sides { initiator: mine.facts, target: theirs.facts },
            ..Default::default()
        };
        measurement.warnings = warnings::about(
            case,
            &measurement,
            mine.crowded || theirs.crowded,
            self.peer.shares_machine(),
        );
        Ok(measurement)
    }

    /// Swaps accounts with the other side, and disconnects.
    fn finish(&mut self) -> Result<(Account, Account)> {
        let mine = self.crew.account(self.peer)?;
        let theirs = self.peer.exchange_polling(&mine, || self.crew.idle())?;
        self.crew.close(self.peer)?;
        Ok((mine, theirs))
    }
}

/// The lowest limit on the way: either side's wire, or a GPU's link to the host if the data must
/// cross it. Managed memory may move to either end and stay there.
fn ceiling(case: &Case, mine: &Account, theirs: &Account) -> Option<f64> {
    let [source, destination] = case.memory.both().map(|memory| memory.on_device());
    let wires = [mine.wire, theirs.wire];
    let leaves_gpu = source != destination || wires != [None, None];
    let bus = mine.ceiling.or(theirs.ceiling).filter(|_| leaves_gpu && case.memory.has(Kind::Cuda));
    let one_way = wires.into_iter().chain([bus]).flatten().reduce(f64::min)?;
    (case.op != Op::Register).then_some(if case.bidirectional { 2.0 * one_way } else { one_way })
}
