use bench_core::case::{Case, Mode};
use bench_core::record::{Outcome, Run, Trial};

use super::*;
use crate::tests::{case, measured, normal, run, unmeasured};

fn repeats(case: &Case, times: &[u64]) -> Vec<Trial> {
    match times {
        [] => vec![unmeasured(case, Outcome::Skipped, "no library")],
        _ => times.iter().map(|&each| measured(case, each, 1)).collect(),
    }
}

fn run_of(cases: &[(Case, Vec<u64>)]) -> Run {
    let trials = cases.iter().flat_map(|(case, times)| repeats(case, times));
    run(&cases.iter().map(|(case, _)| case).collect::<Vec<_>>(), trials.collect())
}

/// The text, and whether it is a success.
fn compare(base: &Run, new: &Run) -> (String, bool) {
    let [base, new] = [base, new].map(|run| Summary::of(run).unwrap());
    let comparison = Comparison::of_runs(("a", &base), ("b", &new), 0.05).unwrap();
    (comparison.text(), comparison.is_success())
}

#[test]
fn each_verdict_has_its_evidence() {
    let steady = [1000, 1005, 995];
    let table: [(&[u64], &[u64], &str, bool); 9] = [
        (&steady, &[1250, 1260, 1240], "1 worse", false),
        (&steady, &[500, 505, 495], "1 better", true),
        (&steady, &[1010, 1015, 1005], "1 same", true),
        // Significant but small, and large but not significant.
        (&steady, &[1040, 1045, 1035], "1 inconclusive", true),
        (&steady, &[900, 1500, 2500], "1 inconclusive", true),
        (&steady, &[9000], "1 inconclusive", true),
        (&steady, &[], "1 broken", false),
        (&[], &steady, "1 fixed", true),
        (&[], &[], "1 unmeasured", false),
    ];
    for (base, new, tally, is_success) in table {
        let [base, new] = [base, new].map(|times| run_of(&[(case(8), times.into())]));
        let (text, found) = compare(&base, &new);
        assert!(text.ends_with(&format!("b against a: {tally}")) && found == is_success, "{text}");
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
    assert!((0..20).filter(|_| !compare(&draw(), &draw()).1).count() <= 1);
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
        let all = Comparison::along(&summary, axis, base, 0.05)?;
        Ok::<_, String>(all.iter().map(|one| one.title() + ": " + &one.tally()).collect::<String>())
    };
    let slower = "env.UCX_TLS=tcp against env.UCX_TLS=sm,self: 1 worse";
    assert_eq!(along("ucx_tls", None).unwrap(), slower);
    assert_eq!(along("env.UCX_TLS", Some("sm")).unwrap(), slower);
    assert!(along("UCX_TLS", Some("tcp")).unwrap().ends_with("1 better"));
    assert!(along("UCX_TLS", Some("rc")).unwrap_err().contains("sm,self, tcp"));
    assert!(along("op", None).unwrap_err().contains("size, env.UCX_TLS"));
    assert!(along("size", None).unwrap_err().contains("differ in `size` alone"));
}
