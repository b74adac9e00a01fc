//! Decides how many iterations each batch gets.
//!
//! A receiver must know a batch's count before it starts, so to meet a duration the count is
//! predicted from the previous batch. In this module, `speed` always means nanoseconds per iteration.

use std::time::Duration;

use crate::Sides;
use crate::model::case::{Case, Mode, TrialLength, WorkingSet};
use crate::model::rate::Rate;
use crate::model::record::Interval;

/// The warm-up and the timed part each aim at this many batches, which show whether the speed was
/// steady.
const BATCHES: u64 = 10;
const MAX_BATCH_NS: f64 = 1e9;
/// The window drains at the end of each batch. With this many windows per batch, the effect is
/// negligible.
const WINDOWS_PER_BATCH: u64 = 16;
/// The share of a lengthened batch's time by which the target starts late.
const TARGET_DELAY_SHARE: f64 = 0.005;
/// A trial with fewer windows of operations than this gets a warning.
pub const ENOUGH_WINDOWS: u64 = 4;
/// The number of operations that a 99th percentile needs.
const ENOUGH_SAMPLES: u64 = 100;
/// How long a slow case may run to get enough operations, beyond its share of the time budget.
const MAX_BUDGET_NS: f64 = 1e9;
/// A trial with a time budget ends early once it has run `STEADY_BATCHES` batches whose speeds are
/// within `STEADY_SPREAD` of each other, and has enough samples for a 99.9th percentile.
const STEADY_BATCHES: u32 = 4;
const STEADY_SPREAD: f64 = 0.03;
const STEADY_SAMPLES: u64 = 1000;
/// A verification round is always allowed this much time, however short the timed loop is.
const SHORT_ROUND_NS: f64 = 50e6;
/// Timing one operation costs up to 40 ns. Taking one sample per this many nanoseconds limits the
/// overhead to 2%.
const LEAST_NS_PER_SAMPLE: f64 = 2000.0;
/// A trial that would have more than `PLENTY_OF_SAMPLES` takes them further apart, up to this time,
/// at which the overhead is 0.4%.
const MOST_NS_PER_SAMPLE: f64 = 10_000.0;
const PLENTY_OF_SAMPLES: u64 = 10_000;

/// Returns n, where every n-th operation is timed. It is 1 or an odd prime, so that sampling does not
/// fall into step with the usual sizes of windows, rings and working sets.
pub fn sample_every(speed: f64, iterations: u64) -> u64 {
    if speed >= LEAST_NS_PER_SAMPLE {
        return 1;
    }
    let within = |nanoseconds: f64| (nanoseconds / speed.max(1.0)).ceil() as u64;
    let wanted = (iterations / PLENTY_OF_SAMPLES)
        .clamp(within(LEAST_NS_PER_SAMPLE), within(MOST_NS_PER_SAMPLE));
    let is_fit = |n: &u64| *n != 2 && (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    let sparse_enough = (wanted..).find(is_fit).unwrap_or(1);
    (1..=sparse_enough.min(iterations / ENOUGH_SAMPLES)).rfind(is_fit).unwrap_or(1)
}

/// The time between the starts of one thread's iterations in an open loop. `speed` is what the case
/// reaches without a rate.
pub fn period_ns(case: &Case, speed: f64) -> Option<f64> {
    match case.rate? {
        Rate::OfMaximum { percent } => Some(speed * 100.0 / percent),
        rate => Some(1e9 * f64::from(case.threads) / rate.per_second(case.bytes())?),
    }
}

/// The maximum number of messages in a verification round. On a slow link, the round has no more than
/// the timed loop has, so it still fills the window as far as the timed loop does.
pub fn verification_limit(timed_iterations: u64, speed: f64) -> u64 {
    timed_iterations.max((SHORT_ROUND_NS / speed) as u64).max(2)
}

/// Gives the target of a case with `bidirectional=opposite` its own count in each batch, so that both
/// directions stay busy to the end. PCIe is often much faster in one of them.
#[derive(Clone, Copy)]
pub struct Balance {
    /// The target's operations for each of the initiator's, unless the counts must be equal.
    ratio: Option<f64>,
}

impl Balance {
    const MAX_RATIO: f64 = 100.0;

    pub fn new(case: &Case) -> Self {
        // With several buffers, the counts must be equal, because both sides follow one row order.
        let is_free = case.is_opposite
            && case.buffers() == 1
            && case.working_set != WorkingSet::Auto
            && case.rate.is_none()
            && !matches!(case.effort.length, TrialLength::Iterations(_));
        Self { ratio: (is_free && case.mode == Mode::Bandwidth).then_some(1.0) }
    }

    pub fn target_count(self, count: u64) -> Option<u64> {
        self.ratio.map(|ratio| ((count as f64 * ratio).round() as u64).max(1))
    }

    /// Learns from a batch of the initiator's `count`, which took each side this long.
    pub fn learn(&mut self, count: u64, elapsed_ns: Sides<u64>) {
        let Some(target_count) = self.target_count(count) else { return };
        let per_ns = |count: u64, ns: u64| count as f64 / ns.max(1) as f64;
        let ratio = per_ns(target_count, elapsed_ns.target) / per_ns(count, elapsed_ns.initiator);
        self.ratio = Some(ratio.clamp(1.0 / Self::MAX_RATIO, Self::MAX_RATIO));
    }
}

#[derive(Clone, Copy)]
enum Goal {
    Iterations(u64),
    Nanoseconds(f64),
}

/// Divides the warm-up or the timed part of a trial into batches.
pub struct BatchSizer {
    goal: Goal,
    least_batch: u64,
    max_batch_ns: f64,
    /// Whether each batch is as long as `max_batch_ns` allows.
    is_lengthened: bool,
    done: Interval,
    ending: bool,
    /// The minimum and maximum `speed` of the batches so far, and their number. It is `None` unless
    /// the trial may end early once the speeds agree.
    steadiness: Option<(f64, f64, u32)>,
    /// The time after which it stops, even if a goal in iterations has not been reached.
    limit_ns: Option<f64>,
    /// The time between iterations with a `rate` or a `gap`, and otherwise 0.
    period_ns: f64,
}

impl BatchSizer {
    fn new(case: &Case, goal: Goal) -> Self {
        let ending = match goal {
            Goal::Iterations(count) => count == 0,
            Goal::Nanoseconds(time) => time == 0.0,
        };
        let least_batch = WINDOWS_PER_BATCH * u64::from(case.window);
        Self {
            goal,
            least_batch,
            max_batch_ns: MAX_BATCH_NS,
            is_lengthened: false,
            done: Interval::default(),
            steadiness: None,
            ending,
            limit_ns: None,
            period_ns: 0.0,
        }
    }

    pub fn warmup(case: &Case) -> Self {
        let usual = match case.effort.length {
            TrialLength::Iterations(_) => Duration::from_millis(10),
            TrialLength::Duration(time) | TrialLength::Budget(time) => {
                (time / 5).min(Duration::from_secs(1))
            }
        };
        let goal = match case.effort.warmup.unwrap_or(TrialLength::Duration(usual)) {
            TrialLength::Iterations(count) => Goal::Iterations(count),
            TrialLength::Duration(time) | TrialLength::Budget(time) => {
                Goal::Nanoseconds(time.as_nanos() as f64)
            }
        };
        let limit_ns = case.effort.warmup_limit.map(|limit| limit.as_nanos() as f64);
        Self { limit_ns, ..Self::new(case, goal) }
    }

    pub fn timed(case: &Case, speed: f64) -> Self {
        let with_gap = case.gap.map(|gap| speed + gap.as_nanos() as f64);
        let period = period_ns(case, speed).or(with_gap);
        let speed = period.map_or(speed, |period| speed.max(period));
        let goal = match case.effort.length {
            TrialLength::Iterations(count) => Goal::Iterations(count),
            TrialLength::Duration(time) => Goal::Nanoseconds(time.as_nanos() as f64),
            TrialLength::Budget(share) => {
                let share = share.as_nanos() as f64;
                let samples = ENOUGH_SAMPLES.max(case.effort.least_samples.unwrap_or(0));
                let enough = samples.max(ENOUGH_WINDOWS * u64::from(case.window));
                // The margin is for a trial that turns out slower than its warm-up.
                Goal::Nanoseconds((1.5 * speed * enough as f64).min(MAX_BUDGET_NS).max(share))
            }
        };
        if period.is_none() {
            // The pairs of a traffic pattern put load on each other, so none of them may stop early.
            let may_stop =
                matches!(case.effort.length, TrialLength::Budget(_)) && case.pattern.is_none();
            return Self {
                steadiness: may_stop.then_some((f64::MAX, 0.0, 0)),
                ..Self::new(case, goal)
            };
        }
        // A paced loop is split into batches only so that it can be interrupted, about once a second.
        let count = match goal {
            Goal::Iterations(count) => count,
            Goal::Nanoseconds(time) => ((time / speed).round() as u64).max(1),
        };
        let least_batch = (MAX_BATCH_NS / speed).ceil() as u64;
        Self {
            least_batch,
            period_ns: period.unwrap_or(0.0),
            ..Self::new(case, Goal::Iterations(count))
        }
    }

    /// Keeps each batch within this time, even if it then holds only a few windows.
    pub fn limit_batches(&mut self, time: Duration) {
        (self.max_batch_ns, self.least_batch) = (time.as_nanos() as f64, 1);
    }

    /// Aims at a single batch, as far as the limit on a batch's time allows. It changes nothing if such
    /// a batch would hold only a few windows, because draining the last one would overrun the time.
    pub fn lengthen_batches(&mut self, speed: f64) {
        let longest = self.planned(speed).min((self.max_batch_ns / speed) as u64);
        self.is_lengthened = longest >= self.least_batch;
    }

    /// The time for which the batch that `next` just returned must repeat its count. A lengthened batch
    /// is faster than the warm-up predicts, so a count alone would end the trial too early.
    pub fn least_time(&self) -> Option<Duration> {
        let Goal::Nanoseconds(total) = self.goal else { return None };
        let time = (total - self.done.elapsed_ns as f64).min(self.max_batch_ns);
        self.is_lengthened.then(|| Duration::from_nanos(time as u64))
    }

    /// How late the target starts in the batch of `count` that `next` just returned. A lengthened batch
    /// needs a backlog to reach its full speed, and a target that keeps up from the start leaves it to
    /// chance when one forms.
    pub fn target_delay(&self, count: u64, speed: f64) -> Duration {
        if !self.is_lengthened {
            return Duration::ZERO;
        }
        let predicted = Duration::from_nanos((count as f64 * speed) as u64);
        self.least_time().unwrap_or(predicted).mul_f64(TARGET_DELAY_SHARE)
    }

    /// Estimates the total number of iterations.
    pub fn planned(&self, speed: f64) -> u64 {
        match self.goal {
            Goal::Iterations(count) => count,
            Goal::Nanoseconds(time) => (time / speed).ceil() as u64,
        }
    }

    /// Returns the number of iterations for the next batch, or `None` when there are no more batches.
    pub fn next(&mut self, speed: f64) -> Option<u64> {
        if self.ending {
            return None;
        }
        let fitting = |time: f64| (time / speed.max(self.period_ns)).ceil() as u64;
        match self.goal {
            Goal::Iterations(total) => {
                let share = if self.is_lengthened { total } else { total.div_ceil(BATCHES) };
                let share = share.min(fitting(self.max_batch_ns));
                // A batch of a few microseconds would mostly time its closing acknowledgement.
                let count = share.max(self.least_batch).max(fitting(1e6));
                let time_left = self.limit_ns.map(|limit| limit - self.done.elapsed_ns as f64);
                let allowed = time_left.map_or(u64::MAX, |time| fitting(time).max(1));
                let left = (total - self.done.operations).min(allowed);
                self.ending = left < count.saturating_add(count / 2);
                Some(if self.ending { left } else { count })
            }
            Goal::Nanoseconds(total) if self.is_lengthened => {
                self.ending = self.done.elapsed_ns as f64 + self.max_batch_ns >= total;
                // The batch overruns its time by at most one more count.
                Some(fitting(total.min(self.max_batch_ns) / BATCHES as f64))
            }
            Goal::Nanoseconds(total) => {
                let share = fitting((total / BATCHES as f64).min(self.max_batch_ns));
                let count = share.max(self.least_batch.min(fitting(total / 2.0)));
                self.ending = self.done.elapsed_ns as f64 + count as f64 * speed >= total
                    || self.is_steady(speed);
                Some(count)
            }
        }
    }

    fn is_steady(&self, speed: f64) -> bool {
        self.steadiness.is_some_and(|(least, most, batches)| {
            batches >= STEADY_BATCHES
                && most <= least * (1.0 + STEADY_SPREAD)
                && self.done.operations >= STEADY_SAMPLES * sample_every(speed, self.planned(speed))
        })
    }

    /// Whether the batch that `next` just returned is the last.
    pub fn is_ending(&self) -> bool {
        self.ending
    }

    /// Records a finished batch, and returns its nanoseconds per iteration.
    pub fn spent(&mut self, count: u64, elapsed_ns: u64) -> f64 {
        let batch = Interval { operations: count, elapsed_ns };
        self.done = sum(&[self.done, batch]);
        let speed = batch.ns_per_operation();
        self.steadiness = self
            .steadiness
            .map(|(least, most, batches)| (least.min(speed), most.max(speed), batches + 1));
        speed
    }
}

fn sum(intervals: &[Interval]) -> Interval {
    Interval {
        operations: intervals.iter().map(|interval| interval.operations).sum(),
        elapsed_ns: intervals.iter().map(|interval| interval.elapsed_ns).sum(),
    }
}

/// The batches of a trial, merged as needed so that a long trial takes no more memory.
#[derive(Default)]
pub struct Timeline {
    intervals: Vec<Interval>,
    /// Each full interval holds 2^`halvings` batches.
    halvings: u32,
    batches: u64,
}

impl Timeline {
    const MAX_INTERVALS: usize = 128;

    pub fn add(&mut self, batch: Interval) {
        if (self.batches >> self.halvings) as usize == Self::MAX_INTERVALS {
            self.intervals = self.intervals.chunks(2).map(sum).collect();
            self.halvings += 1;
        }
        match self.intervals.get_mut((self.batches >> self.halvings) as usize) {
            Some(open) => *open = sum(&[*open, batch]),
            None => self.intervals.push(batch),
        }
        self.batches += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.batches == 0
    }

    pub fn total(&self) -> Interval {
        sum(&self.intervals)
    }

    pub fn into_intervals(self) -> Vec<Interval> {
        self.intervals
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::case::Op;

    fn counts(case: &Case, speed: f64) -> Vec<u64> {
        let mut sizer = BatchSizer::timed(case, speed);
        std::iter::from_fn(|| {
            let count = sizer.next(speed)?;
            sizer.spent(count, (count as f64 * speed).ceil() as u64);
            Some(count)
        })
        .collect()
    }

    fn case(length: TrialLength, window: u32) -> Case {
        let mut case = Case::new("shm", Op::Put, Mode::Bandwidth, 8);
        (case.effort.length, case.window) = (length, window);
        case
    }

    #[test]
    fn an_open_loop_fits_the_duration_in_batches_of_a_second() {
        let mut case = case(TrialLength::Duration(Duration::from_secs(2)), 32);
        case.rate = Some(Rate::PerSecond(1000.0));
        assert_eq!(counts(&case, 100.0), [1000, 1000]);
        assert_eq!(counts(&case, 1e7), [100, 100]);
        case.effort.length = TrialLength::Budget(Duration::from_millis(200));
        assert_eq!(counts(&case, 100.0), [200]);
    }

    #[test]
    fn lengthened_batches_last_up_to_a_second() {
        let batches = |length, speed| {
            let mut sizer = BatchSizer::timed(&case(length, 32), speed);
            sizer.lengthen_batches(speed);
            Vec::from_iter(std::iter::from_fn(|| {
                let (count, time) = (sizer.next(speed)?, sizer.least_time());
                sizer.spent(count, time.map_or(count * speed as u64, |t| t.as_nanos() as u64));
                Some((count, time.map(|time| time.as_millis())))
            }))
        };
        let millis = |count| TrialLength::Duration(Duration::from_millis(count));
        assert_eq!(batches(millis(300), 1e3), [(30_000, Some(300))]);
        assert_eq!(batches(millis(1500), 1e3), [(100_000, Some(1000)), (100_000, Some(500))]);
        assert_eq!(batches(TrialLength::Iterations(50_000), 1e3), [(50_000, None)]);
        assert_eq!(batches(millis(300), 1e7), [(15, None); 2]);
    }

    #[test]
    fn the_target_starts_late_only_in_a_lengthened_batch() {
        let delay = |length, lengthens| {
            let mut sizer = BatchSizer::timed(&case(length, 32), 1e3);
            if lengthens {
                sizer.lengthen_batches(1e3);
            }
            let count = sizer.next(1e3).unwrap();
            sizer.target_delay(count, 1e3).as_micros()
        };
        let time = TrialLength::Duration(Duration::from_millis(300));
        assert_eq!(delay(time, true), 1500);
        assert_eq!(delay(TrialLength::Iterations(50_000), true), 250);
        assert_eq!(delay(time, false), 0);
    }

    #[test]
    fn a_ping_pong_starts_as_many_round_trips_as_its_rate() {
        let case = Case {
            rate: Some(Rate::PerSecond(1000.0)),
            ..Case::new("shm", Op::Put, Mode::Latency, 8)
        };
        assert_eq!(period_ns(&case, 1.0), Some(1e6));
    }

    #[test]
    fn a_warmup_by_count_ends_at_its_limit() {
        let mut case = case(TrialLength::Iterations(1), 32);
        case.effort.warmup = Some(TrialLength::Iterations(10_000));
        case.effort.warmup_limit = Some(Duration::from_millis(100));
        let mut warmup = BatchSizer::warmup(&case);
        assert_eq!((warmup.next(1e7), warmup.next(1e7)), (Some(10), None));
    }

    #[test]
    fn only_a_steady_trial_on_a_budget_ends_early() {
        let time = Duration::from_millis(200);
        assert_eq!(counts(&case(TrialLength::Budget(time), 32), 100.0).len(), 5);
        assert_eq!(counts(&case(TrialLength::Duration(time), 32), 100.0).len(), 10);
        assert_eq!(counts(&case(TrialLength::Budget(time), 1), 1e6).len(), 10);

        let (mut noisy, mut batches) =
            (BatchSizer::timed(&case(TrialLength::Budget(time), 32), 100.0), 0);
        while let Some(count) = noisy.next(100.0) {
            batches += 1;
            noisy.spent(count, count * (100 + batches % 2 * 5));
        }
        assert_eq!(batches, 10);
    }

    #[test]
    fn the_faster_of_two_opposite_directions_gets_more_operations() {
        let mut case = case(TrialLength::Duration(Duration::from_secs(1)), 2);
        assert_eq!(Balance::new(&case).target_count(10), None);
        (case.bidirectional, case.is_opposite) = (true, true);
        let mut balance = Balance::new(&case);
        balance.learn(10, Sides { initiator: 300, target: 200 });
        assert_eq!(balance.target_count(100), Some(150));
    }

    #[test]
    fn only_fast_operations_are_sampled() {
        assert_eq!(sample_every(2000.0, u64::MAX), 1);
        assert_eq!(sample_every(100.0, 100_000), 23);
        assert_eq!(sample_every(1500.0, 10_000), 3);
        assert_eq!(sample_every(2.0, 1000), 7);
    }

    #[test]
    fn a_trial_with_plenty_of_samples_takes_them_further_apart() {
        let every = [200_000, 500_000, 1_000_000, u64::MAX].map(|count| sample_every(100.0, count));
        assert_eq!(every, [23, 53, 101, 101]);
    }

    proptest! {
        #[test]
        fn iterations_are_met_exactly(total in 1..10_000_000u64, window in 1..99u32, power in 0..8) {
            let counts = counts(&case(TrialLength::Iterations(total), window), 10f64.powi(power));
            prop_assert_eq!(counts.iter().sum::<u64>(), total);
            prop_assert!(!counts.contains(&0));
        }

        #[test]
        fn a_duration_is_met(millis in 1..5000u64, window in 1..99u32, power in 0..9) {
            let (speed, goal) = (10f64.powi(power), millis as f64 * 1e6);
            let length = TrialLength::Duration(Duration::from_millis(millis));
            let spent = counts(&case(length, window), speed).iter().sum::<u64>() as f64 * speed;
            prop_assert!(spent >= goal && spent <= 1.5 * goal + 2.0 * speed);
        }

        #[test]
        fn a_timeline_is_bounded_and_loses_nothing(batches in 1..3000u64) {
            let mut timeline = Timeline::default();
            (0..batches).for_each(|_| timeline.add(Interval { operations: 2, elapsed_ns: 5 }));
            let total = Interval { operations: 2 * batches, elapsed_ns: 5 * batches };
            prop_assert_eq!(timeline.total(), total);
            prop_assert!(timeline.into_intervals().len() <= Timeline::MAX_INTERVALS);
        }
    }
}
