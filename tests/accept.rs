//! Tests of `putget accept`. reports/src/accept has the tests of its judgement, and
//! ci/benchmark-accept injects each fault on eight hosts.

use rustix::process::Signal;
use serde_json::Value;

use crate::cluster::{MPICH, on_ranks};
use crate::report::read;
use crate::support::processes::{eventually, signal};
use crate::support::{Output, Putget, Row, assert_contains, putget, tests};
use crate::two_hosts::network::Network;

tests![
    bad_input_is_refused,
    a_host_and_its_ranks_are_one[Namespaces, Program("mpirun.mpich")],
    pairs_that_share_a_core_are_warned[Namespaces, Program("mpirun.mpich")],
    a_soak_names_the_host_of_an_outage[Namespaces, Program("mpirun.mpich")],
    a_killed_host_fails_and_the_others_pass[Namespaces, Program("mpirun.mpich")],
    the_default_cases_are_what_most_hosts_have[Namespaces, Backend("ucx"), Program("mpirun.mpich")],
    slurm_takes_the_excluded_hosts[Namespaces, Program("slurmd")],
    simulated_hosts_take_the_same_rounds,
    a_fleet_that_cannot_run_a_case_is_untested[Namespaces, Program("mpirun.mpich")],
];

const TCP: &str = "accept --transport tcp --size 32KiB --duration 50ms --out out";
/// With this flag, no speed is too low on a busy machine.
const ANY_SPEED: &str = "--tolerance 99%";

fn verdicts(output: &Output) -> Value {
    serde_json::from_str(&read(output.path("out/verdicts.json"))).unwrap()
}

/// Asserts each host's verdict, and that no link is named.
#[track_caller]
fn assert_verdicts(output: &Output, wanted: &[&str]) {
    let all = verdicts(output);
    let hosts =
        all["hosts"].as_array().unwrap().iter().map(|host| host["verdict"].as_str().unwrap());
    assert_eq!(Vec::from_iter(hosts), wanted, "{}{}", output.stdout, output.stderr);
    assert_eq!(all["links"], Value::Array(Vec::new()), "{}", output.stdout);
}

fn limited(rates: &[&str]) -> Network {
    let network = Network::of(rates.len());
    for (host, rate) in network.hosts.iter().zip(rates) {
        host.run(&format!("tc qdisc add dev net0 root tbf rate {rate} burst 16k latency 100ms"));
    }
    network
}

/// Starts a job, and calls `act` with its folder once the file exists there.
fn once_there_is(file: &str, mut job: Putget, act: impl FnOnce(&std::path::Path)) -> Output {
    let process = job.command.spawn().unwrap();
    eventually(|| job.folder.path().join(file).exists().then_some(()));
    act(job.folder.path());
    job.finish(process)
}

fn simulated(hosts: &str, arguments: &str) -> Putget {
    let mut job = putget(arguments);
    job.command.env("PUTGET_SELF_CHECK_HOSTS", hosts);
    job
}

fn bad_input_is_refused() {
    for (flags, message) in [
        ("", "start it on two or more hosts with srun or mpirun"),
        ("--pattern ring", "cannot use the pattern ring"),
        ("--option processes=1", "remove processes=1"),
        ("--rounds 1", "1 is not in 2..4096"),
        ("--rounds 3 --pattern all-pairs", "cannot be used with"),
        ("--soak 8d", "--soak"),
        ("--tolerance 100%", "from 1% to 99%"),
        ("--min-ceiling-share 0.5", "is not a percentage"),
    ] {
        assert_contains(&putget(&format!("accept {flags}")).exits(2).stderr, message);
    }
    let output = simulated("2", TCP).with_file("out/exclude.txt", "mine").exits(2);
    assert_contains(&output.stderr, "already holds exclude.txt");
    assert_eq!(read(output.path("out/exclude.txt")), "mine");
}

fn a_host_and_its_ranks_are_one() {
    let alone = on_ranks(MPICH, &Network::of(1), 2, putget(TCP)).exits(2);
    assert_contains(&alone.stderr, "every rank is on node0");

    let network = limited(&["100mbit", "100mbit", "70mbit", "100mbit"]);
    let output = on_ranks(MPICH, &network, 2, putget(TCP)).exits(1);
    assert_verdicts(&output, &["pass", "pass", "fail", "pass"]);
    assert_eq!(verdicts(&output)["hosts"][2]["ranks"], serde_json::json!([4, 5]));
    assert_contains(&output.stdout, "fail: node2\n    sending, in 6 of 6 pairs with good hosts: ");
    assert_eq!(read(output.path("out/exclude.txt")), "node2\n");
    let metrics = read(output.path("out/metrics.prom"));
    assert_contains(&metrics, "putget_accept_host_verdict{host=\"node2\",verdict=\"fail\"} 1\n");
    assert!(Row::all_in(output.path("out/pairs.csv")).len() >= 4 * 3 + 3);
    output.only_row().assert("measured", "");
}

/// The hosts are network namespaces of one machine, so their cores are the same.
fn pairs_that_share_a_core_are_warned() {
    let job = putget(&format!("{TCP} {ANY_SPEED} --cpus 0,1"));
    let output = on_ranks(MPICH, &Network::of(4), 1, job).exits(0);
    assert_contains(&read(output.path("out/report.html")), "several pairs use one core");
}

fn a_soak_names_the_host_of_an_outage() {
    let network = limited(&["100mbit"; 3]);
    let job = on_ranks(MPICH, &network, 1, putget(&format!("{TCP} {ANY_SPEED} --soak 3s")));
    let output = once_there_is("out/soak.csv", job, |_| {
        network.hosts[1].run("sleep 1.5; ip link set net0 down; sleep 2; ip link set net0 up");
    });
    assert_eq!(output.status, Some(1));
    assert_verdicts(&output, &["pass", "fail", "pass"]);
    assert_contains(&output.stdout, "fail: node1\n    an outage of ");
    assert_contains(&output.stdout, "net0/carrier_down_count rose by 1");
    let rows = Row::all_in(output.path("out/soak.csv"));
    let stalled = rows.iter().filter(|row| row.number("max_delay_ns") > 1.5e9);
    assert_eq!(Vec::from_iter(stalled.map(|row| &row["source_host"])), ["node0", "node1"]);
}

fn a_killed_host_fails_and_the_others_pass() {
    let network = Network::of(4);
    let job = on_ranks(MPICH, &network, 1, putget(&format!("{TCP} {ANY_SPEED}")));
    let output = once_there_is("out/results.jsonl", job, |folder| {
        signal(read(folder.join("pid3")).trim().parse().unwrap(), Signal::KILL);
    });
    assert_verdicts(&output, &["pass", "pass", "pass", "fail"]);
    assert_contains(&output.stdout, "rank 3 at 192.0.2.4 was ended or killed");
}

fn the_default_cases_are_what_most_hosts_have() {
    let network = Network::of(3);
    let hide = |host: usize, library: &str| {
        let find = format!("ldconfig -p | awk '$1 == \"{library}\" {{ print $NF }}'");
        network.hosts[host]
            .run(&format!("for file in $({find}); do mount --bind /dev/null $file; done"));
    };
    hide(1, "libucp.so.0");
    (0..3).for_each(|host| hide(host, "libfabric.so.1"));
    let mut job =
        putget(&format!("accept --size 32KiB --iterations 50 --memory host {ANY_SPEED} --out out"));
    job.command.env("UCX_NET_DEVICES", "net0");
    let output = on_ranks(MPICH, &network, 1, job).exits(1);
    assert_verdicts(&output, &["pass", "fail", "pass"]);
    assert_eq!(Vec::from_iter(output.rows().iter().map(|row| &row["transport"])), ["ucx", "tcp"]);
    assert_contains(&output.stdout, "differs: ucx/missing is ");
}

fn slurm_takes_the_excluded_hosts() {
    let script = "srun -N 3 sh -c '[ $SLURMD_NODENAME = node2 ] || exec \"$@\"' - \"$@\"; \
                  srun -N 2 --exclude=out/exclude.txt hostname | sort >used";
    let mut job = putget(&format!("{TCP} {ANY_SPEED} --meet-within 1s"));
    job.command.env("NODES", "3");
    let cluster = concat!(env!("CARGO_MANIFEST_DIR"), "/ci/slurm-cluster");
    let output = job.in_script(script).behind([cluster]).exits(0);
    assert_verdicts(&output, &["pass", "pass", "fail"]);
    assert_eq!(read(output.path("used")), "node1\nnode3\n");
}

/// Among the simulated hosts, node5 is slow, node6 fails and node7 dies.
fn simulated_hosts_take_the_same_rounds() {
    for hosts in ["16", "64"] {
        let output = simulated(hosts, TCP).exits(1);
        assert_eq!(read(output.path("out/exclude.txt")), "node5\nnode6\nnode7\n");
        assert_eq!(verdicts(&output)["checks"][0]["turns"], 14);
    }
    let healthy = simulated("5", &format!("{TCP} --repeats 2 --min-ceiling-share 9%")).exits(0);
    assert_eq!(read(healthy.path("out/exclude.txt")), "");
    assert_contains(&healthy.stderr, "repeats has no effect");
    assert_contains(&healthy.stdout, "--min-ceiling-share had no effect");
    let impossible = "accept --transport tcp,ucx --memory cuda --out out";
    assert_contains(&simulated("5", impossible).exits(0).stdout, "was skipped: a socket cannot");
}

fn a_fleet_that_cannot_run_a_case_is_untested() {
    let job = putget(&format!("{TCP} --transport shm --memory host {ANY_SPEED}"));
    let output = on_ranks(MPICH, &Network::of(3), 1, job).exits(3);
    assert_verdicts(&output, &["untested"; 3]);
    assert_contains(&output.stdout, "works only within one host");
    assert_eq!(read(output.path("out/exclude.txt")), "");
}
