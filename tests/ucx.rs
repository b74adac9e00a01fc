//! Tests that are specific to UCX: choosing the library, its options, and reporting its protocol.

use crate::support::{Need, Output, assert_contains, putget, stand_in_cuda, tests};

tests![
    one_run_compares_two_libraries[UcxOld, UcxNew],
    the_path_follows_the_protocol[UcxOld, UcxNew],
    a_put_ping_pong_waits_for_no_flush_unless_the_user_asks[UcxMiddle],
    a_put_ping_pong_through_cma_waits_for_no_flush[UcxNew],
    every_option_carries_verified_data[UcxOld, UcxNew],
    an_option_that_does_not_suit_is_refused,
    a_target_that_does_not_progress_serves_no_emulation[UcxOld],
    a_sleeping_target_leaves_its_core[UcxOld, TwoCores],
    a_header_beyond_the_workers_limit_is_skipped[UcxOld, UcxNew],
    an_old_ucx_does_not_grow_with_the_traffic[UcxOld],
    puts_over_tcp_are_flushed_once_and_all_counted[UcxOld],
    gpu_memory_needs_a_cuda_build[UcxOld, Compiler],
    the_librarys_own_reason_is_kept[UcxNew],
];

fn ucx(flags: &str, status: i32) -> Output {
    putget(&format!("run --transport ucx --mode latency --iterations 20 --repeats 1 {flags}"))
        .exits(status)
}

fn one_run_compares_two_libraries() {
    let flags = format!("--size 8 --repeats 2 {} {}", Need::UcxOld.option(), Need::UcxNew.option());
    let versions: Vec<String> = ucx(&flags, 0)
        .measurements()
        .iter()
        .map(|trial| trial.sides.target.library[..8].into())
        .collect();
    assert_eq!(versions, ["UCX 1.13", "UCX 1.22", "UCX 1.22", "UCX 1.13"]);
}

fn the_path_follows_the_protocol() {
    for (flags, old, new) in [
        ("--op send --size 8", "eager short over sysv/memory", "eager short over sysv/memory"),
        (
            "--op send --size 2MiB",
            "rendezvous over cma/memory",
            "rendezvous zero-copy read from remote over cma",
        ),
        ("--op rendezvous --size 41", "rendezvous", "rendezvous"),
        ("--op eager --size 2MiB", "eager bcopy over sysv", "eager copy-in copy-out over sysv"),
        ("--op send --size 8 --option sync=on", "eager over sysv", "multi-frag eager copy-in"),
        ("--op send --size 8 --option layout=iov", "eager over sysv", "eager copy-in copy-out"),
        ("--op send --size 2MiB --option layout=iov", "does not tell", "does not tell"),
        ("--op put --size 8", "short over sysv/memory", "short over sysv/memory"),
        ("--op get --size 8 --env UCX_TLS=tcp", "software emulation over tcp/lo", "over tcp/lo"),
        ("--op fetch-add --option allocator=user", "software emulation", "software emulation"),
    ] {
        for (library, path) in [(Need::UcxOld, old), (Need::UcxNew, new)] {
            assert_contains(
                &ucx(&format!("{flags} {}", library.option()), 0).only_row()["path"],
                path,
            );
        }
    }
}

/// UCX emulates a put to user-allocated memory, so a fence is needed between the put and its flag.
fn a_put_ping_pong_waits_for_no_flush_unless_the_user_asks() {
    let case = "--op put --size 8 --option allocator=user --env UCX_TLS=sysv";
    let flushes = |flags: &str| {
        let output = ucx(&format!("{case} {} {flags}", Need::UcxMiddle.option()), 0);
        output.only_row()["path"].contains("a round trip to flush each put")
    };
    assert!(!flushes("") && flushes("--env UCX_FENCE_MODE=auto"));
}

/// The data goes through cma, and the flag through mapped memory.
fn a_put_ping_pong_through_cma_waits_for_no_flush() {
    let flags = format!("--op put --size 1MiB --env UCX_TLS=sm {}", Need::UcxNew.option());
    assert_eq!(&ucx(&flags, 0).only_row()["path"], "zero-copy over cma/memory");
}

const OPTIONS: &str = r#"
[defaults]
transport = "ucx"
mode = ["latency", "bandwidth"]
size = [41, 20003]
working-set = "3x"
offset = 3
iterations = 70
warmup = 0
repeats = 1

[[test]]
op = "send"
option = { sync = ["off", "on"], wildcard = "on", receive = ["post", "probe"] }

[[test]]
op = ["am", "stream"]
option.receive = "in-place"

[[test]]
op = "am"
option = { am-header = 33, receive = ["post", "in-place"] }

[[test]]
op = ["send", "am", "stream"]
mode = "bandwidth"
option = { layout = ["iov", "iov:contig", "contig:iov"], segments = 3, stride = 7000 }

[[test]]
op = "send"
size = 9000
option = { layout = "iov", segments = "1+8k+807", memory-handle = "on" }

[[test]]
op = ["put", "get", "send", "am"]
option = { memory-handle = "on", map = "nonblocking", thread-mode = "multi" }

[[test]]
op = ["get", "send", "am", "stream"]
option.wait = "event"

[[test]]
op = ["put", "send"]
option = { error-handling = "peer", wakeup = "on" }

[[test]]
op = "put"
option = { progress = "own", thread-mode = "single" }
"#;

fn every_option_carries_verified_data() {
    for library in [Need::UcxOld, Need::UcxNew] {
        let run = putget(&format!("run options.toml {}", library.option()));
        let rows = run.with_file("options.toml", OPTIONS).exits(0).rows();
        assert_eq!(rows.len(), 96);
        for row in rows {
            row.assert("measured", "");
            assert!(!row["path"].contains("unknown"), "{row:?}");
            // UCX can report a dead peer over TCP, and not over its shared-memory transports.
            let handles_errors = row["case"].contains("error-handling");
            assert_eq!(row["path"].contains("tcp"), handles_errors, "{row:?}");
        }
    }
}

fn an_option_that_does_not_suit_is_refused() {
    for (flags, reason) in [
        ("--op put --option sync=on", "for tagged sends"),
        ("--op send --option receive=in-place", "for op am and op stream"),
        ("--op get --option layout=iov", "use layout=contig"),
        ("--op send --option stride=64", "add layout=iov"),
        ("--op send --option layout=iov --option segments=3+4", "do not add up to the size, 8"),
        ("--op send --option progress=own", "only while its receiver progresses"),
        ("--op put --option wait=event", "a put raises no event"),
        ("--op put --threads 2 --option thread-mode=single", "use thread-mode=serialized"),
    ] {
        assert_contains(&ucx(&format!("--size 8 {flags}"), 2).stderr, reason);
    }
}

fn a_target_that_does_not_progress_serves_no_emulation() {
    let flags = format!("--op get --size 8 --option progress=own {}", Need::UcxOld.option());
    ucx(&flags, 0).only_row().assert("measured", "");
    let emulated = ucx(&format!("{flags} --option allocator=user --timeout 500ms"), 1);
    emulated.only_row().assert("timed-out", "making the first transfers");
}

/// A get over shared memory needs no work from the target.
fn a_sleeping_target_leaves_its_core() {
    let run =
        "run --transport ucx --op get --mode bandwidth --size 1MiB --duration 100ms --repeats 1";
    let cpu_use = |wait: &str| {
        let flags = format!("{run} --option wait={wait} {}", Need::UcxOld.option());
        putget(&flags).exits(0).measurements()[0].sides.target.cpu_use
    };
    let (sleeping, polling) = (cpu_use("event"), cpu_use("poll"));
    assert!(sleeping < 0.5 && polling > 2.0 * sleeping, "{sleeping} and {polling}");
}

fn a_header_beyond_the_workers_limit_is_skipped() {
    let flags = format!("{} {}", Need::UcxOld.option(), Need::UcxNew.option());
    for row in ucx(&format!("--op am --size 8 --option am-header=1048576 {flags}"), 1).rows() {
        row.assert("skipped", "lower am-header");
    }
}

/// Left to itself, UCX 1.13 would keep every active message that had to wait, and queue every add.
fn an_old_ucx_does_not_grow_with_the_traffic() {
    for case in [
        "--op am --size 20003 --iterations 10000 --option layout=iov --env UCX_RNDV_THRESH=inf",
        "--op add --iterations 100000 --option allocator=user --env UCX_TLS=sm",
    ] {
        let common = format!("--mode bandwidth --repeats 1 {}", Need::UcxOld.option());
        let peaks = |flags| {
            let run = putget(&format!("run --transport ucx {common} {case} {flags}"));
            let sides = run.exits(0).measurements().remove(0).sides;
            [sides.initiator, sides.target].map(|side| side.peak_memory_bytes.unwrap())
        };
        let (few, many) = (peaks("--iterations 100 --warmup 0"), peaks(""));
        assert!(
            many.iter().zip(few).all(|(&many, few)| many < few + (16 << 20)),
            "{few:?} {many:?}"
        );
    }
}

fn puts_over_tcp_are_flushed_once_and_all_counted() {
    let flags = "--op put --mode bandwidth --size 64 --window 2 --threads 1,2 --sample-every 1";
    let run = putget(&format!(
        "run --transport ucx {flags} --duration 400ms --repeats 1 --env UCX_TLS=tcp {}",
        Need::UcxOld.option()
    ));
    let output = run.exits(0);
    for (measurement, row) in output.measurements().iter().zip(output.rows()) {
        assert_eq!(measurement.intervals.len(), 1);
        assert!(measurement.elapsed_ns >= 400_000_000, "{row:#?}");
        assert_eq!(row["samples"], row["iterations"]);
    }
}

fn gpu_memory_needs_a_cuda_build() {
    let flags = format!("--size 8 --memory cuda {} {}", Need::UcxOld.option(), stand_in_cuda());
    ucx(&flags, 1).only_row().assert("skipped", "has no CUDA transports");
}

fn the_librarys_own_reason_is_kept() {
    let flags = format!("--size 8 --env UCX_TLS=nonsense {}", Need::UcxNew.option());
    let row = ucx(&flags, 1).only_row();
    row.assert("failed", "UCX ERROR no usable transports");
    assert_eq!(&row["finding"], "ucx-nothing-selected");
}
