use std::collections::HashMap;

use bench_core::model::case::{Expectation, Mode};
use bench_core::model::facts::Host;
use bench_core::model::outcome::Outcome;
use bench_core::model::record::TrialRecord;
use bench_core::model::traffic::PairStats;

use super::*;
use crate::Summary;
use crate::tests::{case, measured, page, rows, run};

/// Selects the pairs that are slow.
type Choice = fn(Rank, Rank) -> bool;

/// A run of 1000-byte puts at 1 GB/s between all pairs of ranks. Each pair is slowed by `factor`, and
/// by a random factor of up to `noise`.
fn cluster(ranks: Rank, per_host: Rank, noise: f64, factor: impl Fn(Rank, Rank) -> f64) -> Run {
    let case = Case { op: Op::Put, mode: Mode::Bandwidth, ..case(1000) };
    let mut random = fastrand::Rng::with_seed(1);
    let directions = (0..ranks).flat_map(|from| (0..ranks).map(move |to| (from, to)));
    let pair = |(initiator, target)| PairStats {
        ranks: Sides { initiator, target },
        operations: 1000,
        elapsed_ns: (1e6 * factor(initiator, target) * noise.powf(random.f64())) as u64,
        ..Default::default()
    };
    let pairs: Vec<_> = directions.filter(|(from, to)| from != to).map(pair).collect();
    let mut trial = measured(&case, 1000, 10);
    trial.traffic =
        Some(Traffic { span_ns: 250_000 * pairs.len() as u64, pairs, ..Default::default() });
    let mut run = run(&[&case], vec![trial]);
    let host = |rank| Host {
        facts: [("hostname".into(), format!("node{}", rank / per_host))].into(),
        ..Default::default()
    };
    run.ranks = (0..ranks).map(|rank| (rank, host(rank))).collect();
    run
}

fn outliers(run: &Run) -> Vec<String> {
    Summary::of(run).unwrap().rows.remove(0).outliers
}

fn slow_if(is_slow: Choice) -> impl Fn(Rank, Rank) -> f64 {
    move |from, to| if is_slow(from, to) { 10.0 } else { 1.0 }
}

#[test]
fn the_smallest_cause_that_explains_the_slow_pairs_is_named() {
    let table: [(Rank, Rank, Choice, &str); 7] = [
        (8, 1, |from, to| (from, to) == (2, 5), "slow link: node2 (rank 2) to node5 (rank 5)"),
        (8, 1, |from, _| from == 3, "slow host: node3, sending, in 7 pairs"),
        (8, 2, |_, to| to / 2 == 1, "slow host: node1, receiving, in 12 pairs"),
        (4, 1, |from, to| from == 3 || to == 3, "slow host: node3, in 6 pairs"),
        (3, 1, |from, to| from == 0 || to == 0, "slow host: node0, in 4 pairs"),
        (8, 8, |from, to| from == 6 || to == 6, "slow rank: node0 (rank 6), in 14 pairs"),
        (
            8,
            2,
            |from, to| (from / 2, to / 2) == (0, 3),
            "slow link: node0 (rank 0) to node3 (rank 6), and 3 more pairs between them",
        ),
    ];
    for (ranks, per_host, is_slow, named) in table {
        let is_crossing =
            |from: Rank, to: Rank| per_host == ranks || from / per_host != to / per_host;
        let factor =
            |from, to| if is_crossing(from, to) { slow_if(is_slow)(from, to) } else { 0.1 };
        let found = outliers(&cluster(ranks, per_host, 1.0, factor));
        assert_eq!(found, [format!("{named}: 100 MB/s, where others have 1.00 GB/s")]);
    }
}

#[test]
fn noise_names_nobody_and_hides_nobody() {
    for ranks in [8, 16, 64] {
        assert_eq!(outliers(&cluster(ranks, 1, 3.0, |_, _| 1.0)), [""; 0]);
        let found = outliers(&cluster(ranks, 1, 3.0, slow_if(|from, to| (from, to) == (2, 5))));
        assert!(found.len() == 1 && found[0].starts_with("slow link: node2 "), "{found:?}");
    }
}

#[test]
fn a_large_cluster_is_drawn_in_blocks_that_keep_their_worst() {
    let run = cluster(256, 8, 1.0, slow_if(|from, to| (from, to) == (100, 201)));
    let page = page(&run);
    assert_eq!(
        (page.matches("<rect class=\"mark\"").count(), page.matches("#662506").count()),
        (1024, 2)
    );
    assert!(page.contains("<title>100 MB/s; node12 (rank 100) to node25 (rank 201); the worst"));
    assert!(
        crate::tests::text(&Summary::of(&run).unwrap())
            .contains("\nslow link: node12 (rank 100) to")
    );
    assert_eq!(rows(&run)[0]["together_bytes_per_s"], "4000000000");
}

#[test]
fn a_failed_get_keeps_its_map_and_the_datas_direction() {
    let mut run = cluster(3, 1, 1.0, |_, _| 1.0);
    run.header.plan[0].op = Op::Get;
    let trial = &mut run.trials[0];
    (trial.case, trial.outcome, trial.measurement) =
        (run.header.plan[0].id(), Outcome::Failed, None);
    let gap =
        MissingPairs { outcome: Outcome::Failed, reason: "<cut>".into(), pairs: vec![(0, 2)] };
    trial.traffic.as_mut().unwrap().gaps.push(gap);
    assert!(page(&run).contains("<title>failed: &lt;cut&gt;; node2 (rank 2) to node0 (rank 0)<"));
}

fn expecting(mut run: Run, expectation: Expectation) -> String {
    run.header.plan[0].expect = vec![expectation];
    rows(&run).remove(0)["missed"].clone()
}

#[test]
fn an_expectation_holds_for_every_pair() {
    let healthy = || cluster(4, 1, 1.0, |_, _| 1.0);
    let limit = || Expectation::MinBandwidth(500e6);
    assert_eq!(expecting(healthy(), limit()), "");
    assert_eq!(
        expecting(cluster(4, 1, 1.0, slow_if(|from, to| (from, to) == (1, 2))), limit()),
        "100 MB/s is below min-bandwidth 500 MB/s for node1 (rank 1) to node2 (rank 2)"
    );

    let mut mixed = healthy();
    mixed.trials[0].measurement.as_mut().unwrap().path = "rc_verbs | tcp".into();
    assert_eq!(
        expecting(mixed, Expectation::Path("rc".into())),
        "the path is `tcp`, which lacks `rc`"
    );

    let measured = || Expectation::Outcome(vec![Outcome::Measured]);
    let mut partial = healthy();
    let gap = MissingPairs {
        outcome: Outcome::Skipped,
        reason: "no library".into(),
        pairs: vec![(0, 4)],
    };
    partial.trials[0].traffic.as_mut().unwrap().gaps.push(gap);
    assert_eq!(
        expecting(partial, measured()),
        "the outcome of 1 pair is skipped, not measured: no library"
    );
    assert_eq!(expecting(healthy(), measured()), "");
}

#[test]
fn an_expectation_holds_for_every_repeat() {
    let mut run = cluster(4, 1, 1.0, |_, _| 1.0);
    let (good, bad) =
        (run.trials[0].clone(), cluster(4, 1, 1.0, slow_if(|from, _| from == 3)).trials.remove(0));
    let trial =
        |repeat| TrialRecord { repeat, ..if repeat < 2 { bad.clone() } else { good.clone() } };
    run.trials = (0..5).map(trial).collect();
    assert!(expecting(run, Expectation::MinRate(500e3)).ends_with("; 2 of 5 repeats miss it"));
}

#[test]
fn a_comparison_judges_the_slowest_pair() {
    let runs = [
        cluster(8, 1, 1.0, |_, _| 1.0),
        cluster(8, 1, 1.0, slow_if(|from, to| (from, to) == (1, 2))),
    ];
    let [base, new] = runs.each_ref().map(|run| Summary::of(run).unwrap());
    let text = crate::Comparison::of_runs([("a", &base), ("b", &new)], Default::default())
        .unwrap()
        .text(Default::default());
    assert!(text.contains("looks 10.0 times slower, 100 MB/s against 1.00 GB/s"), "{text}");
}

fn file(run: &Run, name: &str) -> Vec<HashMap<String, String>> {
    let files = pair_files(&Summary::of(run).unwrap()).unwrap();
    let (_, bytes) = files.iter().find(|(found, _)| *found == name).unwrap();
    csv::Reader::from_reader(&bytes[..]).deserialize().map(Result::unwrap).collect()
}

#[test]
fn a_host_at_70_percent_is_found_and_one_at_90_is_not() {
    let sending_at = |ranks, share: f64| {
        cluster(ranks, 1, 1.1, move |from, _| if from == 3 { 1.0 / share } else { 1.0 })
    };
    for ranks in [4, 8, 64] {
        let [slow] = &file(&sending_at(ranks, 0.7), "slow.csv")[..] else { panic!("{ranks}") };
        assert_eq!(
            [&slow["kind"], &slow["host"], &slow["direction"]],
            ["host", "node3", "sending"]
        );
        assert!((0.65..0.75).contains(&slow["share_of_usual"].parse().unwrap()), "{slow:?}");
        assert!(file(&sending_at(ranks, 0.9), "slow.csv").is_empty());
    }
}

#[test]
fn every_pair_and_every_slow_link_has_a_row() {
    let mut run = cluster(16, 1, 1.0, slow_if(|from, to| from + 8 == to));
    run.ranks.get_mut(&0).unwrap().facts.insert("hostname".into(), "=a,\"b".into());
    let gap = MissingPairs { outcome: Outcome::Failed, reason: "cut".into(), pairs: vec![(0, 16)] };
    run.trials[0].traffic.as_mut().unwrap().gaps.push(gap);
    let (pairs, slow) = (file(&run, "pairs.csv"), file(&run, "slow.csv"));
    assert_eq!((pairs.len(), slow.len()), (16 * 15 + 1, 8));
    let cells = ["source_host", "destination_host", "outcome", "bytes_per_s", "reason"];
    assert_eq!(cells.map(|at| &pairs[7][at]), ["'=a,\"b", "node8", "measured", "100000000", ""]);
    assert_eq!(cells.map(|at| &pairs[240][at]), ["'=a,\"b", "", "failed", "", "cut"]);
    assert_eq!([&slow[1]["host"], &slow[1]["destination_host"]], ["node1", "node9"]);

    run.trials[0].traffic = None;
    assert!(pair_files(&Summary::of(&run).unwrap()).unwrap().is_empty());
}
