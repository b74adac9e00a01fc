//! Decides which operations are timed individually, and when a paced loop starts each of them.

use super::Batch;
use crate::measure::fill_pattern::mix;
use crate::model::rate::Arrivals;
use crate::os::clock::{Clock, Ticks};

/// Poisson arrivals repeat after this many, so that no random number is drawn in the timed loop.
const RANDOM_GAPS: u64 = 1 << 16;

/// The running sums of exponentially distributed gaps.
struct PoissonTimes {
    sums: Vec<f64>,
    /// The arrivals of the earlier batches, and of those together with the current one.
    before: u64,
    after: u64,
}

impl PoissonTimes {
    fn new(seed: u64) -> Self {
        let gap = |index| {
            -((mix(seed, index) >> 11) as f64 / (1u64 << 53) as f64 + f64::MIN_POSITIVE).ln()
        };
        let mut sums = vec![0.0];
        (0..RANDOM_GAPS).for_each(|index| sums.push(sums[index as usize] + gap(index)));
        Self { sums, before: 0, after: 0 }
    }

    /// The time from the start of the batch until `count` operations have arrived, in mean gaps.
    #[inline(always)]
    fn until(&self, count: u64) -> f64 {
        let sum = |arrivals: u64| {
            (arrivals / RANDOM_GAPS) as f64 * self.sums[RANDOM_GAPS as usize]
                + self.sums[(arrivals % RANDOM_GAPS) as usize]
        };
        sum(self.before + count) - sum(self.before)
    }
}

pub struct Sampler {
    every: u64,
    countdown: u64,
    /// In an open loop, the time at which the batch started and the ticks between iterations.
    schedule: Option<(Ticks, f64)>,
    /// How far behind its schedule the latest iteration started.
    lag: Ticks,
    poisson: Option<PoissonTimes>,
    is_paced: bool,
    times_back_to_back: bool,
    /// The pause before each iteration, and how long the batch's pauses have really taken.
    pub gap: Option<Ticks>,
    pub paused: Ticks,
}

impl Sampler {
    pub fn new(arrivals: Arrivals, seed: u64) -> Self {
        let poisson = (arrivals == Arrivals::Poisson).then(|| PoissonTimes::new(seed));
        let (schedule, lag, is_paced, times_back_to_back, gap, paused) = Default::default();
        Self {
            every: 1,
            countdown: 1,
            schedule,
            lag,
            poisson,
            is_paced,
            times_back_to_back,
            gap,
            paused,
        }
    }

    pub fn begin(&mut self, batch: &Batch, clock: &Clock, start: Ticks) {
        (self.is_paced, self.paused) = (batch.period_ns.is_some() || batch.gap.is_some(), 0);
        self.gap = batch.gap.map(|gap| clock.ticks(gap.as_nanos() as f64) as Ticks);
        // The countdown continues across batches. Otherwise the cold first iteration of each batch
        // would be sampled too often.
        self.every = if self.is_paced { 1 } else { batch.sample_every };
        self.times_back_to_back = self.every == 1 && !self.is_paced;
        self.countdown = self.countdown.min(self.every);
        // A batch inherits the lag of the previous one, so that the pause between them does not erase
        // a backlog.
        let start = start - std::mem::take(&mut self.lag);
        self.schedule = batch.period_ns.map(|period| (start, clock.ticks(period)));
        if let (Some((_, period)), Some(poisson)) = (&mut self.schedule, &mut self.poisson) {
            (poisson.before, poisson.after) = (poisson.after, poisson.after + batch.count);
            // Stretch the batch to its due length, so that even a short trial offers the exact rate.
            *period *= batch.count as f64 / poisson.until(batch.count);
        }
    }

    /// Records that the iteration that was due at `scheduled` starts at `now`.
    #[inline(always)]
    pub fn started(&mut self, scheduled: Ticks, now: Ticks) {
        self.lag = now - scheduled;
    }

    #[inline(always)]
    pub fn is_paced(&self) -> bool {
        self.is_paced
    }

    /// Whether every operation is timed, and none waits before it starts.
    #[inline(always)]
    pub fn times_back_to_back(&self) -> bool {
        self.times_back_to_back
    }

    /// Returns when an iteration should start, regardless of when earlier ones started.
    #[inline(always)]
    pub fn scheduled(&self, iteration: u64) -> Option<Ticks> {
        let (start, period) = self.schedule?;
        let periods = self
            .poisson
            .as_ref()
            .map_or((iteration + 1) as f64, |times| times.until(iteration + 1));
        Some(start.saturating_add((periods * period) as Ticks))
    }

    /// How many iterations come before the next one that is timed.
    #[inline(always)]
    pub fn untimed_ahead(&self) -> u64 {
        self.countdown - 1
    }

    /// Counts some of the [`Self::untimed_ahead`] iterations, in place of [`Self::sample_due`].
    #[inline(always)]
    pub fn count_untimed(&mut self, iterations: u64) {
        self.countdown -= iterations;
    }

    #[inline(always)]
    pub fn sample_due(&mut self) -> bool {
        self.countdown -= 1;
        let due = self.countdown == 0;
        if due {
            self.countdown = self.every;
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn poisson_gaps_are_exponential() {
        let times = PoissonTimes::new(7);
        let gaps: Vec<f64> =
            (0..2 * RANDOM_GAPS).map(|n| times.until(n + 1) - times.until(n)).collect();
        let share_above =
            |limit| gaps.iter().filter(|gap| **gap > limit).count() as f64 / gaps.len() as f64;
        for limit in [0.0, 0.1, 1.0, 3.0] {
            assert!((share_above(limit) - f64::exp(-limit)).abs() < 0.01, "{limit}");
        }
    }
}
