//! Tests of cases with a `rate` or a `gap`. Every bound on a time here holds however busy the machine is.

use crate::support::{assert_contains, putget, tests};
use crate::two_hosts::network::{Network, v4};
use crate::two_hosts::server::Server;

tests![
    the_schedule_is_kept,
    queueing_is_counted,
    a_ping_pong_starts_as_many_round_trips_as_the_rate_says,
    every_time_ends_at_arrival,
    a_gap_delays_each_iteration_but_is_not_timed,
    a_slow_link_misses_a_latency_limit[Namespaces],
];

/// The pauses between operations are longer than the timeout, but must not count as a stall.
fn the_schedule_is_kept() {
    let flags = "--size 8 --rate 0.8/s --iterations 1 --timeout 1s --repeats 1";
    let run = putget(&format!("run --transport shm --mode latency,completion,bandwidth {flags}"));
    let output = run.exits(0);
    for (row, trial) in output.rows().iter().zip(output.measurements()) {
        assert!(trial.elapsed_ns >= 1_249_000_000, "{row:#?}");
        assert!(row.number("max_ns") < 1.2e9, "the pause is no latency: {row:#?}");
    }
}

/// Operations that take 2 ms each are due every 0.1 ms, so the 50th waits at least 95 ms.
fn queueing_is_counted() {
    let flags =
        "--size 8 --mode completion --rate 10k --iterations 50 --repeats 1 --option fault=delay";
    let output = putget(&format!("run --transport faulty {flags}")).exits(0);
    let row = output.only_row();
    assert!(row.number("max_ns") > 94e6);
    assert!((47e6..row.number("max_ns")).contains(&row.number("mean_ns")), "{row:#?}");
    assert_contains(&output.stderr, "[rate-missed]");
}

fn a_ping_pong_starts_as_many_round_trips_as_the_rate_says() {
    let flags = "--op send --mode latency --size 8 --rate 20/s --duration 1s --repeats 1";
    let output = putget(&format!("run --transport tcp {flags}")).exits(0);
    let (row, trial) = (output.only_row(), output.measurements().remove(0));
    assert_eq!((trial.iterations, trial.operations), (20, 40));
    assert!((row.number("min_ns")..=row.number("max_ns")).contains(&row.number("mean_ns")));
}

/// The fault reports completion at once and delivers 2 ms later.
fn every_time_ends_at_arrival() {
    let flags = "--op put,eager --mode bandwidth --size 8 --rate 100/s --iterations 10 --repeats 1";
    let run = putget(&format!("run --transport faulty --option fault=delay {flags}"));
    for row in run.exits(0).rows() {
        assert!(row.number("min_ns") >= 1.99e6 && row.number("samples") == 10.0, "{row:#?}");
        assert_eq!(&row["completion"], "remote");
    }
}

/// At 8 Mbit/s, a message takes 4.5 ms after the first 1.6 kB, which pass as a burst.
fn a_slow_link_misses_a_latency_limit() {
    let network = Network::of(2);
    network.switch.run("tc qdisc add dev port1 root tbf rate 8mbit burst 1600 latency 1s");
    let _server = Server::start(network.hosts[1].runs(putget("serve --token-file token")));
    let test = "[[test]]\ntransport = 'tcp'\nop = 'send'\nmode = 'bandwidth'\nsize = '6KiB'\n\
                rate = '100/s'\niterations = 100\nwarmup = 0\nrepeats = 1\nexpect.max-p99 = '2ms'";
    let run = putget(&format!("run slow.toml --peer {} --token-file token", v4(1)));
    let run = network.hosts[0].runs(run).with_file("token", "sesame").with_file("slow.toml", test);
    let row = run.exits(1).only_row();
    assert!(row.number("p50_ns") > 4e6, "{row:#?}");
    assert_contains(&row["missed"], "is above max-p99");
}

/// The gaps are longer than the timeout, but must not count as a stall.
fn a_gap_delays_each_iteration_but_is_not_timed() {
    let flags = "--size 8 --gap 1200ms --iterations 2 --timeout 1s --repeats 1";
    let start = std::time::Instant::now();
    let output = putget(&format!("run --transport shm --mode latency,completion {flags}")).exits(0);
    assert!(start.elapsed().as_secs_f64() >= 4.8);
    for row in output.rows() {
        assert!(row["case"].ends_with(" gap=1200ms") && row.number("gap_ns") == 1.2e9, "{row:#?}");
        assert!(row.number("mean_ns") < 5e8 && row.number("samples") == 2.0, "{row:#?}");
    }
    let refused = putget("run --transport shm --mode bandwidth --gap 1us").exits(2);
    assert_contains(&refused.stderr, "`gap` applies to latency and completion modes");
}
