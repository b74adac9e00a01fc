use bench_core::model::canary::Canaries;
use bench_core::model::case::{Case, Mode};
use bench_core::model::imported::Imported;
use bench_core::model::outcome::Outcome;
use bench_core::model::record::{Run, TrialRecord};

use super::*;
use crate::gate::Metric;
use crate::tests::{case, measured, normal, rows, run, unmeasured};

fn repeats(case: &Case, times: &[u64]) -> Vec<TrialRecord> {
    match times {
        [] => vec![unmeasured(case, Outcome::Skipped, "no library")],
        _ => (0..)
            .zip(times)
            .map(|(repeat, &each)| TrialRecord { repeat, ..measured(case, each, 1) })
            .collect(),
    }
}

fn run_of(cases: &[(Case, Vec<u64>)]) -> Run {
    let trials = cases.iter().flat_map(|(case, times)| repeats(case, times));
    run(&cases.iter().map(|(case, _)| case).collect::<Vec<_>>(), trials.collect())
}

/// Returns the comparison's text and its exit status.
fn judged(base: &Run, new: &Run, rules: GateConfig) -> (String, u8) {
    let [base, new] = [base, new].map(|run| Summary::of(run).unwrap());
    match Comparison::of_runs([("a", &base), ("b", &new)], rules) {
        Ok(comparison) => (comparison.text(Default::default()), comparison.status().exit_code()),
        Err(error) => (error, 2),
    }
}

fn compare(base: &Run, new: &Run) -> (String, u8) {
    judged(base, new, GateConfig::default())
}

fn one_case(times: &[u64]) -> Run {
    run_of(&[(case(8), times.into())])
}

#[test]
fn each_verdict_has_its_evidence() {
    let steady = [1000, 1005, 995];
    let table: [(&[u64], &[u64], &str, u8); 10] = [
        (&steady, &[1250, 1260, 1240], "b against a: 1 worse", 1),
        (&steady, &[500, 505, 495], "✓ b against a: 1 better", 0),
        (&steady, &[1010, 1015, 1005], "✓ b against a: 1 same", 0),
        // The first difference is significant but small. The second is large but not significant.
        (&steady, &[1040, 1045, 1035], "b against a: 1 inconclusive", 0),
        (&steady, &[900, 1400, 2500], "b against a: 1 inconclusive", 0),
        (&steady, &[900, 1500, 2500], "b against a: 1 inconclusive", 3),
        (&[1000], &[111_000], "b against a: 1 inconclusive", 3),
        (&steady, &[], "b against a: 1 broken", 1),
        (&[], &steady, "✓ b against a: 1 fixed", 0),
        (&[], &[], "b against a: 1 unmeasured", 1),
    ];
    for (base, new, last_line, status) in table {
        let (text, found) = compare(&one_case(base), &one_case(new));
        assert_eq!((text.lines().last().unwrap(), found), (last_line, status), "{text}");
        assert_eq!(text.contains("To decide"), last_line.ends_with("inconclusive"), "{text}");
    }
}

#[test]
fn a_strict_gate_passes_nothing_undecided() {
    let (base, strict) =
        (one_case(&[1000, 1005, 995]), GateConfig { strict: true, ..GateConfig::default() });
    assert_eq!(judged(&base, &one_case(&[1040, 1045, 1035]), strict).1, 3);
    assert_eq!(judged(&base, &base, strict).1, 0);
}

#[test]
fn a_comparison_shows_the_same_result_as_the_csv() {
    let base = one_case(&[100, 110, 900]);
    assert_eq!(rows(&base)[0]["mean_ns"], "110");
    assert!(compare(&base, &one_case(&[120; 3])).0.contains(" 110 ns  120 ns "));
}

#[test]
fn a_difference_that_the_canaries_share_is_no_verdict() {
    let with_canaries = |time: u64, canary: f64| Run {
        canaries: vec![Canaries([Some(1.0), Some(canary), None]); 4],
        ..one_case(&[time; 10])
    };
    let base = with_canaries(1000, 1.0);
    assert_eq!(compare(&base, &with_canaries(1400, 1.0)).1, 1);
    let (text, status) = compare(&base, &with_canaries(1400, 1.4));
    assert!(
        status == 0 && text.contains("in b, a loop on one core took 1.40 times as long"),
        "{text}"
    );
    assert_eq!([2000, 10_000].map(|time| compare(&base, &with_canaries(time, 2.0)).1), [3, 1]);
}

#[test]
fn the_metric_selects_the_compared_result() {
    let with_tail = |tail_ns| {
        let mut run = one_case(&[1000; 5]);
        for trial in &mut run.trials {
            let mut histogram = bench_core::model::histogram::Histogram::default();
            (0..1000).for_each(|n| histogram.record(if n < 980 { 1000 } else { tail_ns }));
            trial.measurement.as_mut().unwrap().histogram = Some(histogram.encode());
        }
        run
    };
    let status = |metric| {
        judged(&with_tail(1000), &with_tail(9000), GateConfig { metric, ..GateConfig::default() }).1
    };
    assert_eq!(Vec::from_iter(Metric::ALL.iter().copied().map(status)), [0, 0, 1, 1]);
}

#[test]
fn runs_that_differ_in_one_setting_are_matched() {
    let with = |variables: &[&str], time| {
        let set = |size| {
            let env = bench_core::Sides::from_fn(|_| {
                variables.iter().map(|&name| (name.into(), "1".into())).collect()
            });
            (Case { env, ..case(size) }, vec![time; 3])
        };
        run_of(&[set(8), set(16)])
    };
    let (text, status) = compare(&with(&[], 100), &with(&["A"], 900));
    assert!(
        status == 1 && text.contains("differ in env.A.") && text.ends_with("2 worse"),
        "{text}"
    );
    assert!(compare(&with(&[], 100), &with(&["A", "B"], 100)).0.contains("no case in common"));
}

#[test]
fn an_import_is_compared_with_each_row_of_its_own_kind() {
    let stream = |window| Case { mode: Mode::Bandwidth, window, ..case(1000) };
    let mut import = run_of(&[(stream(0), vec![100])]);
    let reported = Imported { ns_per_operation: 100.0, ..Imported::default() };
    import.trials[0].measurement.as_mut().unwrap().imported = Some(reported);

    let paced = run_of(&[(
        Case { rate: Some(bench_core::model::rate::Rate::PerSecond(10.0)), ..stream(8) },
        vec![100],
    )]);
    assert!(compare(&import, &paced).0.contains("no case in common"));
    let windows = run_of(&[(stream(8), vec![100]), (stream(64), vec![110])]);
    for (text, _) in [compare(&import, &windows), compare(&windows, &import)] {
        assert!(
            text.contains("window=8")
                && text.contains("window=64")
                && text.ends_with("2 inconclusive"),
            "{text}"
        );
    }
}

#[test]
fn less_bandwidth_is_worse_and_the_environment_is_shown() {
    let stream = Case { mode: Mode::Bandwidth, ..case(1000) };
    let [base, mut new] = [100, 200].map(|time| run_of(&[(stream.clone(), vec![time; 3])]));
    new.hosts.initiator.facts.insert("kernel".into(), "6.9".into());
    let text = compare(&base, &new).0;
    assert!(text.contains("is 2.00 times slower, 5.00 GB/s against 10.0 GB/s"), "{text}");
    assert!(text.lines().any(|line| line.starts_with("kernel") && line.ends_with("(none)  6.9")));
}

#[test]
fn many_unchanged_cases_seldom_fail() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut draw = || {
        let mut times =
            || (0..3).map(|_| (1e4 * (0.2 * normal(&mut random)).exp()) as u64).collect();
        run_of(&(1..=50).map(|size| (case(size), times())).collect::<Vec<_>>())
    };
    assert!((0..20).filter(|_| compare(&draw(), &draw()).1 == 1).count() <= 1);
}

#[test]
fn an_axis_is_compared_within_a_run() {
    let with = |value: &str, time| {
        let mut case = case(8);
        case.env = bench_core::Sides::from_fn(|_| [("UCX_TLS".into(), value.into())].into());
        (case, vec![time; 3])
    };
    let run = run_of(&[(case(64), vec![5]), with("sm,self", 100), with("tcp", 900)]);
    let summary = Summary::of(&run).unwrap();
    let along = |axis, base| {
        let all = Comparison::along(&summary, axis, base, GateConfig::default())?;
        Ok::<_, String>(all.iter().map(|one| one.headline().text).collect::<String>())
    };
    let slower = "env.UCX_TLS=tcp against env.UCX_TLS=sm,self: 1 worse";
    assert_eq!(along("ucx_tls", None).unwrap(), slower);
    assert_eq!(along("env.UCX_TLS", Some("sm")).unwrap(), slower);
    assert!(along("UCX_TLS", Some("tcp")).unwrap().ends_with("1 better"));
    assert!(along("UCX_TLS", Some("rc")).unwrap_err().contains("sm,self, tcp"));
    assert!(along("op", None).unwrap_err().contains("size, env.UCX_TLS"));
    assert!(along("size", None).unwrap_err().contains("differ in `size` alone"));
}
