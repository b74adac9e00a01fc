//! One side's part in one trial: set up, verify, warm up, measure, verify again.
//!
//! The initiator decides every step and tells the target, which does the same step on its side.

pub(crate) mod atomics;
mod crew;
mod pace;
pub(crate) mod peer;
mod placement;
mod verify;
mod warnings;

use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::case::{Case, Length, Op};
use crate::histogram::{Encoded, Histogram};
use crate::loops::Batch;
use crate::memory::Kind;
use crate::process::{Phase, Pulse};
use crate::record::{Interval, Measurement, SideFacts};
use crate::{Error, ErrorKind, Peer, Result, Side, Sides};
use crew::Crew;
use pace::{Stretch, Timeline};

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
    ceiling: Option<f64>,
}

/// Runs this side's part. The initiator returns the measurement. `connected` is called between
/// setup and the first transfer.
pub(crate) fn run(
    case: &Case,
    side: Side,
    backend: &mut dyn Backend,
    mut peer: Peer,
    pulse: &Pulse,
    connected: impl FnOnce() -> Result<()>,
) -> Result<Option<Measurement>> {
    let mut crew = Crew::assemble(case, side, backend, &mut peer, pulse)?;
    connected()?;
    let mut trial = Trial { case, crew: &mut crew, peer: &mut peer, pulse };
    let result = match side {
        Side::Initiator => trial.lead().map(Some),
        Side::Target => trial.follow().map(|()| None),
    };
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
    pulse: &'c Pulse,
}

impl Trial<'_, '_> {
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
        let untimed = |count, speed| {
            let sample_every = pace::sample_every(speed, u64::MAX);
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
            (None, Length::Iterations(count)) => pace::sample_every(speed, count),
            (None, _) => pace::sample_every(speed, u64::MAX),
        };
        let lanes = u64::from(case.threads) * if case.bidirectional { 2 } else { 1 };
        let legs = if case.is_ping_pong() { 2 } else { 1 };
        let mut timeline = Timeline::default();
        let mut timed = Stretch::timed(case, speed);
        self.order(Phase::Measuring, Step::Renew)?;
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
        }
        self.order(Phase::Measuring, Step::Check)?;
        self.order(Phase::Closing, Step::Finish)?;

        let completion = self.crew.completion();
        let (mine, theirs) = self.finish()?;
        let mut histogram: Histogram = mine.histogram.decode()?;
        histogram.merge(&theirs.histogram.decode()?)?;
        let total = timeline.total();
        let mut measurement = Measurement {
            path: mine.path,
            verified: true,
            iterations: total.operations / legs,
            operations: total.operations,
            elapsed_ns: total.elapsed_ns,
            histogram: Some(histogram.encode()),
            sample_every,
            completion,
            working_set_bytes: case.buffers() * case.size,
            intervals: timeline.into_intervals(),
            ceiling: ceiling(case, mine.ceiling.or(theirs.ceiling)),
            sides: Sides { initiator: mine.facts, target: theirs.facts },
            ..Default::default()
        };
        measurement.warnings = warnings::about(case, &measurement, self.crew.is_crowded());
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

/// The limit that a GPU's link to the host sets, if the data must cross it. Managed memory may move
/// to either end and stay there.
fn ceiling(case: &Case, link: Option<f64>) -> Option<f64> {
    let [source, destination] = case.memory.both().map(|memory| memory.on_device());
    let crosses = source != destination && case.memory.has(Kind::Cuda) && case.op != Op::Register;
    link.filter(|_| crosses).map(|one_way| if case.bidirectional { 2.0 * one_way } else { one_way })
}
