//! Warnings about results that were measured correctly but may mislead.

use super::pace::ENOUGH_WINDOWS;
use crate::Side;
use crate::model::case::{Case, Mode, Op, WorkingSet};
use crate::model::record::{Measurement, Warning, WarningKind};
use crate::model::units;

/// A spinning thread uses its core all the time, so a lower share means that it was descheduled.
const MIN_CPU_USE: f64 = 0.8;
/// The limit for the ratio of the second-slowest interval to the fastest. The slowest is ignored,
/// because one slow interval is ordinary noise and shows in the histogram's tail.
const UNSTEADY_RATIO: f64 = 1.5;
const MIN_SHARE_OF_RATE: f64 = 0.95;

pub fn about(
    case: &Case,
    measurement: &Measurement,
    crowded: bool,
    one_machine: bool,
) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let mut warn = |kind, message: String| warnings.push(Warning { kind, message });
    let sides = &measurement.sides;
    let directions = if case.posts(Side::Target) { 2 } else { 1 };
    let ops_per_s = 1e9 / measurement.ns_per_operation();

    let least_use = MIN_CPU_USE * f64::from(case.threads);
    if crowded {
        let message = "threads share a core, so the times include switching between them; give \
                       each thread of each side its own core with `cpus`, or give a launcher's \
                       ranks more cores";
        warn(WarningKind::SharedCore, message.into());
    } else if Side::BOTH.iter().any(|&side| sides[side].cpu_use < least_use) {
        let message = "a thread was off its core for over a fifth of the time; unless the library \
                       sleeps, another program used the core: stop it, or choose other `cpus`";
        warn(WarningKind::Descheduled, message.into());
    }

    let one_gpu =
        one_machine && sides.initiator.devices.iter().any(|gpu| sides.target.devices.contains(gpu));
    // Both sides copy an eager message, and both sides have work to do when both of them post.
    let both_work = case.posts(Side::Target) || case.op == Op::Eager;
    if one_gpu && case.memory.on_device() && both_work && !case.in_one_process() {
        let message = "two processes take turns on one GPU, and the times can include its \
                       switching between them; compare with a one-way put or with processes=1";
        warn(WarningKind::SharedGpu, message.into());
    }

    if let Some(ceiling) = measurement.ceiling
        && case.bytes_per_s(measurement.ns_per_operation()) > Some(ceiling)
    {
        let ceiling = units::format_bandwidth(ceiling);
        let message = format!(
            "the bandwidth is above the hardware's limit of {ceiling}, so a cache or another link \
             carried the data; try a larger `working-set`"
        );
        warn(WarningKind::AboveCeiling, message);
    }

    let mut speeds: Vec<f64> = measurement.intervals.iter().map(|i| i.ns_per_operation()).collect();
    speeds.sort_by(f64::total_cmp);
    if let [fastest, _, .., second_slowest, _] = speeds[..]
        && second_slowest > UNSTEADY_RATIO * fastest
    {
        let message = "the speed changed by more than half during a trial; try a longer `warmup` \
                       or `duration`, or a quieter machine";
        warn(WarningKind::Unsteady, message.into());
    }

    let per_thread = measurement.iterations / u64::from(case.threads) / directions;
    if case.mode == Mode::Bandwidth && per_thread < ENOUGH_WINDOWS * u64::from(case.window) {
        let message = format!(
            "fewer than {ENOUGH_WINDOWS} windows of operations ran, so filling and draining the \
             window affects the result; raise `iterations` or `duration`, or lower `window`"
        );
        warn(WarningKind::FewIterations, message);
    }

    if measurement
        .offered_rate(case)
        .is_some_and(|rate| ops_per_s < MIN_SHARE_OF_RATE * rate * directions as f64)
    {
        let message = "the `rate` is more than the path can carry, so the times measure a queue \
                       that grows as long as the trial runs; lower `rate`";
        warn(WarningKind::RateMissed, message.into());
    }

    if matches!(case.working_set, WorkingSet::Bytes(bytes) if bytes < case.bytes()) {
        let message = "the `working-set` is in bytes and less than one message, so one buffer was \
                       used; for a number of buffers write `16x`";
        warn(WarningKind::OneBuffer, message.into());
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Sides;
    use crate::model::memory::{Memory, MemoryKind};
    use crate::model::rate::Rate;
    use crate::model::record::Completion;
    use crate::model::record::{Interval, SideFacts};

    /// Returns the warnings for a healthy 1 GB/s trial after `change` is applied to it.
    fn after(change: impl Fn(&mut Case, &mut Measurement)) -> Vec<WarningKind> {
        let mut case = Case { window: 32, ..Case::new("cuda", Op::Put, Mode::Bandwidth, 1000) };
        case.memory.destination = Memory::of(MemoryKind::Cuda);
        let facts = SideFacts { cpu_use: 1.0, devices: vec!["GPU".into()], ..Default::default() };
        let mut measurement = Measurement {
            path: String::new(),
            verified: true,
            iterations: 1000,
            operations: 1000,
            elapsed_ns: 1_000_000,
            histogram: None,
            sample_every: 1,
            completion: Completion::Remote,
            working_set_bytes: 1000,
            intervals: vec![Interval { operations: 100, elapsed_ns: 100_000 }; 10],
            ceiling: Some(2e9),
            sides: Sides::from_fn(|_| facts.clone()),
            ..Default::default()
        };
        change(&mut case, &mut measurement);
        about(&case, &measurement, false, true).iter().map(|warning| warning.kind).collect()
    }

    #[test]
    fn a_healthy_trial_gets_none() {
        assert_eq!(after(|_, _| {}), []);
        assert_eq!(after(|_, m| m.intervals[3].elapsed_ns *= 9), []);
        assert_eq!(after(|case, _| case.rate = Some(Rate::PerSecond(1e6))), []);
    }

    #[test]
    fn each_has_its_trigger() {
        use WarningKind::*;
        assert_eq!(after(|_, m| m.sides.target.cpu_use = 0.5), [Descheduled]);
        assert_eq!(after(|case, _| case.mode = Mode::Latency), [SharedGpu]);
        assert_eq!(after(|case, _| case.op = Op::Eager), [SharedGpu]);
        assert_eq!(after(|_, m| m.ceiling = Some(0.9e9)), [AboveCeiling]);
        assert_eq!(
            after(|_, m| m.intervals[5..].iter_mut().for_each(|i| i.elapsed_ns *= 2)),
            [Unsteady]
        );
        assert_eq!(after(|case, _| case.window = 512), [FewIterations]);
        assert_eq!(after(|case, _| case.rate = Some(Rate::PerSecond(2e6))), [RateMissed]);
        assert_eq!(after(|case, _| case.working_set = WorkingSet::Bytes(16)), [OneBuffer]);
    }
}
