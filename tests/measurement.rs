//! The rules of measurement. No test here depends on how fast the machine is.

use crate::support::{assert_contains, putget, tests};

tests![
    figures_agree_with_each_other,
    memory_does_not_grow_with_the_iterations,
    a_duration_is_spent_measuring,
    an_open_loop_keeps_its_schedule,
    an_open_loop_counts_queueing,
    a_window_times_post_to_completion,
    the_user_may_choose_how_many_are_timed,
    too_few_samples_leave_percentiles_empty,
    sides_get_distinct_cores[TwoCores],
    one_core_for_both_sides_is_warned_of,
    placement_that_does_not_exist_is_skipped,
    memory_is_bound_to_a_node,
];

fn figures_agree_with_each_other() {
    let flags = "--op put,get --size 4KiB --iterations 3000 --repeats 1 --working-set 1MiB";
    let output = putget(&format!("run --transport tcp {flags}")).exits(0);
    for (row, trial) in output.rows().iter().zip(output.measurements()) {
        let halved = &row["op"] == "put" && &row["mode"] == "latency";
        assert_eq!((trial.iterations, trial.operations), (3000, if halved { 6000 } else { 3000 }));
        let close = |a: f64, b: f64| assert!((a / b - 1.0).abs() < 1e-4, "{a} {b} {row:#?}");
        close(row.number("mean_ns"), trial.elapsed_ns as f64 / trial.operations as f64);
        close(row.number("ops_per_s"), 1e9 / row.number("mean_ns"));
        close(row.number("bytes_per_s"), 4096.0 * row.number("ops_per_s"));
        assert_eq!(row.number("working_set_bytes"), 1_048_576.0);
        assert!(row.number("samples") * row.number("sample_every") >= 2900.0, "{row:#?}");
        let local = &row["op"] == "put" && &row["mode"] == "bandwidth";
        assert_eq!(&row["completion"], if local { "local" } else { "remote" });
        if &row["mode"] == "latency" && row.number("sample_every") == 1.0 {
            assert!((row.number("min_ns")..=row.number("max_ns")).contains(&row.number("mean_ns")));
        }
    }
}

fn memory_does_not_grow_with_the_iterations() {
    let peak = |iterations: &str| {
        let flags = "--op put,send,rendezvous --mode bandwidth --size 8 --repeats 1";
        let output =
            putget(&format!("run --transport shm {flags} --iterations {iterations}")).exits(0);
        let sides = output.measurements().pop().unwrap().sides;
        sides.initiator.peak_memory_bytes.unwrap().max(sides.target.peak_memory_bytes.unwrap())
    };
    let (few, many) = (peak("1k"), peak("5M"));
    // A single byte for each iteration would add five times this.
    assert!(many < few + 1_000_000, "{few} bytes grew to {many}");
}

fn a_duration_is_spent_measuring() {
    let output =
        putget("run --transport tcp --size 8 --mode latency --duration 300ms --repeats 1").exits(0);
    let trial = output.measurements().remove(0);
    assert_eq!(
        trial.intervals.iter().map(|interval| interval.elapsed_ns).sum::<u64>(),
        trial.elapsed_ns
    );
    assert!(trial.elapsed_ns > 150_000_000, "{trial:?}");
}

/// The pauses are longer than the timeout, and are no stall.
fn an_open_loop_keeps_its_schedule() {
    let flags = "--size 8 --rate 0.8/s --iterations 1 --timeout 1s --repeats 1";
    for row in putget(&format!("run --transport shm --mode latency,completion,bandwidth {flags}"))
        .exits(0)
        .rows()
    {
        assert!(row.number("ops_per_s") <= 0.801, "{row:#?}");
        assert!(row.number("max_ns") < row.number("mean_ns"), "the pause is no latency: {row:#?}");
    }
}

/// Operations that take 2 ms each are due every 0.1 ms, so the 50th waits at least 95 ms.
fn an_open_loop_counts_queueing() {
    let flags =
        "--size 8 --mode completion --rate 10k --iterations 50 --repeats 1 --option fault=delay";
    let output = putget(&format!("run --transport faulty {flags}")).exits(0);
    assert!(output.only_row().number("max_ns") > 94e6);
    assert_contains(&output.stderr, "[rate-missed]");
}

/// A rendezvous moves one message at a time, so in a full window each waits for many others.
fn a_window_times_post_to_completion() {
    let flags =
        "--op rendezvous --mode bandwidth --size 1MiB --window 16 --iterations 300 --repeats 1";
    let row = putget(&format!("run --transport shm {flags}")).exits(0).only_row();
    assert!(row.number("max_ns") > 4.0 * row.number("mean_ns"), "{row:#?}");
}

fn the_user_may_choose_how_many_are_timed() {
    for (every, samples) in [(1, 200.0), (8, 25.0)] {
        let row = putget(&format!("{ONE_CASE} --sample-every {every}")).exits(0).only_row();
        assert_eq!([row.number("sample_every"), row.number("samples")], [every.into(), samples]);
    }
}

fn too_few_samples_leave_percentiles_empty() {
    let output =
        putget("run --transport shm --size 8 --mode bandwidth --iterations 99 --repeats 1")
            .exits(0);
    let row = output.only_row();
    assert!(row.number("p50_ns") > 0.0);
    assert_eq!([&row["p99_ns"], &row["p999_ns"], &row["spread"]], ["", "", ""]);
    assert_contains(&output.stderr, "[few-iterations]");
}

const ONE_CASE: &str = "run --transport shm --size 8 --mode latency --iterations 200 --repeats 1";

fn sides_get_distinct_cores() {
    let output = putget(ONE_CASE).exits(0);
    let sides = output.measurements().remove(0).sides;
    assert_ne!(sides.initiator.cpus, sides.target.cpus);
    assert!(!output.stderr.contains("shared-core"));
}

fn one_core_for_both_sides_is_warned_of() {
    let cpu = rustix::thread::sched_getcpu();
    let output = putget(&format!("{ONE_CASE} --cpus {cpu},{cpu}")).exits(0);
    assert_eq!(output.measurements()[0].sides.target.cpus, [cpu]);
    assert_contains(&output.only_row()["warnings"], "shared-core");
    assert_contains(&output.stderr, "threads share a core");
}

fn placement_that_does_not_exist_is_skipped() {
    let cpu = rustix::thread::sched_getcpu();
    let row = |flags: &str| putget(&format!("{ONE_CASE} {flags}")).exits(1).only_row();
    row(&format!("--cpus {cpu},1023")).assert("skipped", "target: CPU 1023 is not available");
    row("--numa 1023").assert("skipped", "there is no NUMA node 1023");
}

fn memory_is_bound_to_a_node() {
    let row = putget(&format!("{ONE_CASE} --numa 0")).output().only_row();
    // Containers often forbid the call, and then the row must say so.
    match &row["outcome"] {
        "skipped" => row.assert("skipped", "CAP_SYS_NICE"),
        _ => row.assert("measured", ""),
    }
}
