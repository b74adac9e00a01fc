use std::collections::HashMap;

use bench_core::model::case::{Case, Expectation, Mode, Op};
use bench_core::model::finding::{Finding, Severity};
use bench_core::model::histogram::Histogram;
use bench_core::model::outcome::Outcome;
use bench_core::model::record::{
    Completion, FORMAT, Header, Measurement, Run, TrialRecord, Warning, WarningKind,
};
use proptest::prelude::*;

use crate::{Report, Summary};

/// A draw from the standard normal distribution.
pub fn normal(random: &mut fastrand::Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

pub fn text(summary: &Summary) -> String {
    crate::table(summary, Default::default())
        + "\n"
        + &crate::conclusion(summary, Default::default())
}

pub fn page(run: &Run) -> String {
    Report::of(&Summary::of(run).unwrap()).html()
}

/// A trial in which each of `count` operations took `each_ns`.
pub fn measured(case: &Case, each_ns: u64, count: u64) -> TrialRecord {
    let mut histogram = Histogram::default();
    (0..count).for_each(|_| histogram.record(each_ns));
    let measurement = Measurement {
        path: "shm".into(),
        verified: true,
        iterations: count,
        operations: count,
        elapsed_ns: each_ns * count,
        histogram: Some(histogram.encode()),
        sample_every: 1,
        completion: Completion::Remote,
        working_set_bytes: case.size,
        ceiling: Some(1e10),
        ..Default::default()
    };
    TrialRecord::measured(case, 0, measurement)
}

pub fn unmeasured(case: &Case, outcome: Outcome, reason: &str) -> TrialRecord {
    TrialRecord::unmeasured(case, 0, outcome, reason.into())
}

/// A complete run, in which each case's planned number of repeats equals its number of trials.
pub fn run(plan: &[&Case], trials: Vec<TrialRecord>) -> Run {
    let mut plan: Vec<Case> = plan.iter().copied().cloned().collect();
    for case in &mut plan {
        let id = case.id();
        case.effort.repeats = trials.iter().filter(|trial| trial.case == id).count().max(1) as u32;
    }
    let header = Header { format: FORMAT, name: "n".into(), plan, ..Header::default() };
    Run { trials, ..Run::new(header) }
}

pub fn rows(run: &Run) -> Vec<HashMap<String, String>> {
    let bytes = crate::csv(&Summary::of(run).unwrap()).unwrap();
    csv::Reader::from_reader(&bytes[..]).deserialize().map(Result::unwrap).collect()
}

pub fn case(size: u64) -> Case {
    Case::new("shm", Op::Get, Mode::Latency, size)
}

#[test]
fn repeats_give_a_median_a_spread_and_one_histogram() {
    let case = case(1000);
    let trials =
        [(100, 10), (1000, 980), (200, 10)].map(|(each, count)| measured(&case, each, count));
    let row = &rows(&run(&[&case], trials.into()))[0];
    let columns =
        ["mean_ns", "spread", "bytes_per_s", "ceiling_share", "iterations", "min_ns", "p50_ns"];
    assert_eq!(
        columns.map(|name| &row[name]),
        ["200", "4.5", "5000000000", "0.5", "1000", "100", "1000"]
    );
}

#[test]
fn threads_add_up_in_rate_but_not_in_latency() {
    let case = Case { threads: 4, ..case(8) };
    let row = &rows(&run(&[&case], vec![measured(&case, 250, 400)]))[0];
    assert_eq!([&row["mean_ns"], &row["ops_per_s"]], ["1000", "4000000"]);
}

#[test]
fn a_devices_own_time_is_for_each_operation() {
    let case = case(8);
    let mut run = run(&[&case], vec![measured(&case, 900, 10)]);
    assert_eq!(rows(&run)[0]["device_mean_ns"], "");
    run.trials[0].measurement.as_mut().unwrap().device_ns = Some(2500);
    assert_eq!(rows(&run)[0]["device_mean_ns"], "250");
}

#[test]
fn a_warning_needs_half_of_the_repeats() {
    let case = case(8);
    let mut run = run(&[&case], vec![measured(&case, 1, 1); 3]);
    for (repeat, expected) in ["", "unsteady"].into_iter().enumerate() {
        let warning = Warning { kind: WarningKind::Unsteady, message: String::new() };
        run.trials[repeat].measurement.as_mut().unwrap().warnings.push(warning);
        assert_eq!(rows(&run)[0]["warnings"], expected);
    }
}

#[test]
fn one_bad_repeat_discards_the_results() {
    let case = case(8);
    let run = run(
        &[&case],
        vec![measured(&case, 100, 10), unmeasured(&case, Outcome::Corrupt, "a flip")],
    );
    let row = &rows(&run)[0];
    let columns = ["outcome", "reason", "verified", "mean_ns", "bytes_per_s"];
    assert_eq!(columns.map(|name| &row[name]), ["corrupt", "a flip", "false", "", ""]);
    assert!(!Summary::of(&run).unwrap().is_success());
}

#[test]
fn skips_are_no_failure_unless_there_is_nothing_else() {
    let (a, b) = (case(1), case(2));
    let is_success = |trials| Summary::of(&run(&[&a, &b], trials)).unwrap().is_success();
    assert!(is_success(vec![measured(&a, 1, 1), unmeasured(&b, Outcome::Skipped, "")]));
    assert!(!is_success(vec![unmeasured(&a, Outcome::Skipped, "")]));
}

#[test]
fn a_limit_that_cannot_be_checked_is_missed() {
    let case =
        Case { expect: vec![Expectation::MaxP99(std::time::Duration::from_nanos(100))], ..case(8) };
    let missed = |each, count| {
        rows(&run(&[&case], vec![measured(&case, each, count)])).remove(0)["missed"].clone()
    };
    assert_eq!(missed(100, 100), "");
    assert_eq!(missed(101, 100), "p99 101 ns is above max-p99 100 ns");
    assert!(missed(1, 99).contains("too few samples"));
}

#[test]
fn each_limit_passes_a_good_run_and_fails_one_bad_repeat() {
    let time = std::time::Duration::from_nanos(150);
    for (limit, key) in [
        (Expectation::MinBandwidth(50e6), "min-bandwidth"),
        (Expectation::MinRate(6e6), "min-rate"),
        (Expectation::MaxLatency(time), "max-latency"),
        (Expectation::MaxP99(time), "max-p99"),
        (Expectation::MaxP999(time), "max-p999"),
    ] {
        let case = Case { expect: vec![limit], ..case(8) };
        let missed = |last| {
            let trials = [(100, 1_000_000), (100, 1000), (last, 1000)];
            let trials = trials.map(|(each, count)| measured(&case, each, count));
            rows(&run(&[&case], trials.into())).remove(0)["missed"].clone()
        };
        assert_eq!(missed(100), "");
        assert!(
            missed(200).contains(key) && missed(200).ends_with("1 of 3 repeats miss it"),
            "{key}"
        );
    }
}

#[test]
fn a_finding_that_rows_share_is_said_once() {
    let (a, b, c) = (case(1), case(2), case(3));
    let trials =
        vec![measured(&a, 1, 1), unmeasured(&b, Outcome::Failed, "no"), measured(&c, 1, 1)];
    let mut run = run(&[&a, &b, &c], trials);
    let finding = Finding {
        rule: "emulated".into(),
        severity: Severity::Warning,
        problem: "the problem".into(),
        evidence: vec!["the evidence".into()],
        fix: "the cure".into(),
    };
    run.findings.extend([&a, &b].map(|case| (case.id(), vec![finding.clone()])));

    let rules: Vec<_> = rows(&run).iter().map(|row| row["finding"].clone()).collect();
    assert_eq!(rules, ["emulated", "emulated", ""]);
    let summary = Summary::of(&run).unwrap();
    let table = crate::tests::text(&summary);
    assert!(table.contains("shm [emulated]\n") && table.contains(" 2B [emulated]\n"), "{table}");
    for text in [table, Report::of(&summary).html()] {
        let counts = ["the problem", "the evidence", "the cure"].map(|s| text.matches(s).count());
        // The answer names the problem and its fix too.
        assert_eq!(counts, [2, 1, 2]);
    }
}

#[test]
fn text_stays_text() {
    let hostile = "=1+1,\"<script>x</script>\u{1b}[2J\nend";
    let (mut a, b) = (case(1), case(2));
    a.env.target.insert("A".into(), hostile.into());
    let mut run = run(
        &[&a, &b, &case(3)],
        vec![measured(&a, 9, 9), unmeasured(&b, Outcome::Failed, hostile)],
    );
    run.trials.push(measured(&case(3), 9, 9));
    run.trials[0].measurement.as_mut().unwrap().path = hostile.into();
    run.trials[1].log.target.push(hostile.into());
    run.header.name = hostile.into();
    run.hosts.target.facts.insert(hostile.into(), hostile.into());

    let (rows, summary) = (rows(&run), Summary::of(&run).unwrap());
    assert_eq!([&rows[0]["path"], &rows[1]["reason"]], [&format!("'{hostile}"); 2]);
    let page = Report::of(&summary).html();
    assert!(page.matches("<script").count() == 4 && page.contains("&lt;script&gt;"));
    assert!(!crate::tests::text(&summary).contains('\u{1b}'));
}

#[test]
fn the_page_has_its_three_plots_and_fetches_nothing() {
    let cases = [case(8), case(4096), Case { mode: Mode::Bandwidth, ..case(8) }];
    let trials = cases.iter().map(|case| measured(case, 100 + case.size, 1000)).collect();
    let page = page(&run(&cases.each_ref(), trials));
    for caption in
        ["Latency against size", "Bandwidth against size", "percentile at 8B", "percentile at 4KiB"]
    {
        assert!(page.contains(&format!("{caption}</figcaption><svg")), "{caption}");
    }
    assert!(page.contains("99.9%") && !page.contains("99.99%"));
    assert!(!page.contains("src=") && !page.contains("href=") && !page.contains("url("));
}

#[test]
fn the_histogram_log_reads_with_hdrhistograms_own_reader() {
    use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};

    let mut case = case(8);
    case.env.target.insert("A".into(), "b, c".into());
    let run = run(&[&case], vec![measured(&case, 2000, 500), measured(&case, 1000, 7)]);
    let mut log = Vec::new();
    let keep = |_: &str, bytes: &[u8]| {
        log.extend_from_slice(bytes);
        Ok(())
    };
    Report::of(&Summary::of(&run).unwrap()).export(crate::Export::Hlog, keep).unwrap();
    let interval = |entry: Result<_, _>| match entry.unwrap() {
        LogEntry::Interval(one) => {
            Some((one.tag()?.to_string(), one.start_timestamp().as_micros(), one.max()))
        }
        _ => None,
    };
    let tag = "shm_get_latency_host:host_8B_target.env.A=\"b+_c\"".to_owned();
    let intervals: Vec<_> = IntervalLogIterator::new(&log).filter_map(interval).collect();
    assert_eq!(intervals, [(tag.clone(), 0, 0.002), (tag, 1000, 0.001)]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn stats_lie_within_their_trials(
        times in proptest::collection::vec((1..1_000_000_000u64, 1..300u64), 1..6),
        size in 1..1u64 << 40,
    ) {
        let case = case(size);
        let run = run(&[&case], times.iter().map(|&(each, count)| measured(&case, each, count)).collect());
        let row = &rows(&run)[0];
        let (low, high) = (times.iter().min().unwrap().0 as f64, times.iter().max().unwrap().0 as f64);
        let ordered = ["min_ns", "p50_ns", "p99_ns", "p999_ns", "max_ns"].map(|name| row[name].parse::<f64>());
        prop_assert!(ordered.iter().flatten().is_sorted());
        prop_assert!(ordered.iter().flatten().all(|time| (0.999 * low..=1.001 * high).contains(time)));
        prop_assert!((low..=high).contains(&row["mean_ns"].parse().unwrap()));
        prop_assert!(!page(&run).contains("NaN"));
    }
}
