//! Tests of the measurement method. No test here depends on how fast the machine is.

use std::fs;

use crate::conformance::ucx_on_soft_roce;
use crate::support::{assert_contains, putget, tests};

tests![
    figures_agree_with_each_other,
    memory_does_not_grow_with_the_iterations,
    a_duration_is_spent_measuring,
    a_window_times_post_to_completion,
    the_user_may_choose_how_many_are_timed,
    too_few_samples_leave_percentiles_empty,
    sides_get_distinct_cores[TwoCores],
    one_core_for_both_sides_is_warned_of,
    placement_that_does_not_exist_is_skipped,
    memory_is_bound_to_a_node,
    memory_that_ucx_allocates_is_on_the_chosen_node[Guest, UcxOld],
    local_times_are_named_and_meet_no_latency_limit,
    registration_has_no_bandwidth[UcxOld],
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
        let flags =
            "--op put,send,rendezvous --mode bandwidth --size 8 --sample-every 23 --repeats 1";
        let output =
            putget(&format!("run --transport shm {flags} --iterations {iterations}")).exits(0);
        let sides = output.measurements().pop().unwrap().sides;
        sides.initiator.peak_memory_bytes.unwrap().max(sides.target.peak_memory_bytes.unwrap())
    };
    let (few, many) = (peak("1k"), peak("5M"));
    // Keeping even one byte per iteration would add five times this allowance.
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
    // Containers often forbid binding memory to a NUMA node, and then the row must say so.
    match &row["outcome"] {
        "skipped" => row.assert("skipped", "CAP_SYS_NICE"),
        _ => row.assert("measured", ""),
    }
}

/// Both of the guest's cores are on node 0, so pages go there unless they are bound elsewhere. UCX
/// registers them with the RDMA device immediately, and after that they cannot be moved.
fn memory_that_ucx_allocates_is_on_the_chosen_node() {
    let script = r#"
        "$@" & run=$!
        while [ -e /proc/$run ]; do cat /proc/[0-9]*/numa_maps | grep -v file=/[^S] >>maps; sleep 0.1; done
        wait $run"#;
    let flags = "--op put --mode bandwidth --size 16MiB --duration 1s --repeats 1 --timeout 60s";
    let mut run = putget(&format!("run --transport ucx --numa 1 {flags} {}", ucx_on_soft_roce()))
        .in_guest(script);
    run.command.env(
        "QEMU_EXTRA",
        "-object memory-backend-ram,id=near,size=1G -numa node,memdev=near,cpus=0-1 \
         -object memory-backend-ram,id=far,size=1G -numa node,memdev=far",
    );
    let output = run.exits(0);
    let maps = fs::read_to_string(output.path("maps")).unwrap();
    let most_pages = |node: &str| {
        let counts = maps.split_whitespace().filter_map(|word| word.strip_prefix(node));
        counts.map(|count| count.parse::<u32>().unwrap()).max().unwrap_or(0)
    };
    // A message has 4,096 pages, and UCX's own queues have fewer.
    assert!(most_pages("N1=") >= 4096 && most_pages("N0=") < 4096, "{maps}");
}

fn local_times_are_named_and_meet_no_latency_limit() {
    let scenario = "[[test]]\ntransport = 'tcp'\nop = 'send'\nsize = 64\niterations = 300\n\
                    repeats = 1\nmode = ['bandwidth', 'completion']\nexpect.max-p99 = '1h'";
    let output = putget("run limit.toml").with_file("limit.toml", scenario).exits(1);
    let [local, arrival] = output.rows().try_into().unwrap();
    assert_contains(&local["missed"], "these times end at local completion");
    assert_eq!(&arrival["missed"], "");
    assert_eq!(&local["completion"], "local");
    let page = fs::read_to_string(output.path("out/report.html")).unwrap();
    assert_contains(&page, "p99 to local completion");
}

fn registration_has_no_bandwidth() {
    let output =
        putget("run --transport ucx --op register --size 1MiB --iterations 20 --repeats 1");
    let output = output.exits(0);
    for row in output.rows() {
        assert!(row.number("ops_per_s") > 0.0);
        assert_eq!([&row["bytes_per_s"], &row["ceiling_share"]], ["", ""]);
    }
    for text in [fs::read_to_string(output.path("out/report.html")).unwrap(), output.stdout] {
        assert!(!text.contains("B/s"), "{text}");
    }
}
