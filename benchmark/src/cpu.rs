//! The matchups that use host memory.

use std::path::Path;

use bench_core::model::units::format_size;

use crate::bare;
use crate::matchup::{Matchup, Row, Runner, Unit};
use crate::programs::{Bench, Stack, Ucx};

const LARGE: u64 = 2 << 20;
/// The target speed ratio for matching a peer: putget may be at most 3% slower.
pub const LEVEL: f64 = 0.97;

/// Builds a matchup with one row. The first runner is putget with a single case, and it is compared
/// with the fastest of the other runners.
fn duel<'a>(
    name: String,
    unit: Unit,
    runners: Vec<Runner<'a>>,
    peer: &str,
    target: f64,
) -> Matchup<'a> {
    Matchup { name, runners, rows: vec![Row::new("", unit, "", peer, target)] }
}

fn unit(mode: &str, size: u64) -> Unit {
    match mode {
        "bandwidth" if size == 8 => Unit::Rate(size),
        "bandwidth" => Unit::Bandwidth,
        _ => Unit::Time(size),
    }
}

fn over(ucx: &Ucx, transports: &'static str) -> Stack {
    Stack { variables: vec![("UCX_TLS", transports)], ..Stack::under(&ucx.prefix) }
}

pub fn native<'a>(bench: &'a Bench, ucx: &[Ucx]) -> Vec<Matchup<'a>> {
    let ours = |case: &str, size: u64| {
        let [transport, op, mode] = case.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            unreachable!()
        };
        let flags = format!("--transport {transport} --op {op} --mode {mode} --size {size}");
        (
            format!("native {case} {}", format_size(size)),
            unit(mode, size),
            bench.putget(&Stack::default(), &flags),
        )
    };
    let against_bare = |case, size, bare, target| {
        let (name, unit, ours) = ours(case, size);
        duel(name + ", against the bare limit", unit, vec![ours, bare], "bare", target)
    };
    let mut matchups = vec![
        against_bare("shm put latency", 8, bare::ping_pong(bench.cpus), 1.0 / 1.1),
        against_bare("shm put bandwidth", LARGE, bare::memcpy(bench.cpus[0], LARGE as usize), 0.95),
    ];
    let others = [
        ("shm send bandwidth", 8, "sm", "tag_bw", 2.0),
        ("tcp send latency", 8, "tcp", "tag_lat", 1.0),
        ("tcp send bandwidth", LARGE, "tcp", "tag_bw", 1.0),
    ];
    for (case, size, transports, test, target) in others.into_iter().filter(|_| !ucx.is_empty()) {
        let (name, unit, ours) = ours(case, size);
        let peers = ucx
            .iter()
            .map(|ucx| bench.ucx_perftest(&over(ucx, transports), size, &format!("-t {test}")));
        let runners = [ours].into_iter().chain(peers).collect();
        matchups.push(duel(
            name + ", against the better UCX",
            unit,
            runners,
            "ucx_perftest",
            target,
        ));
    }
    matchups
}

pub fn ucx<'a>(bench: &'a Bench, ucx: &Ucx) -> Vec<Matchup<'a>> {
    // ucp_get has one operation in flight, and times the whole round trip.
    const TESTS: [(&str, &str, &str); 5] = [
        ("tag_lat", "send", "latency"),
        ("tag_bw", "send", "bandwidth"),
        ("ucp_put_lat", "put", "latency"),
        ("ucp_put_bw", "put", "bandwidth"),
        ("ucp_get", "get", "latency"),
    ];
    let mut matchups = Vec::new();
    for transports in ["sm", "tcp"] {
        let stack = over(ucx, transports);
        for (test, op, mode) in TESTS {
            for size in [8, 4096, LARGE] {
                let ours = bench.putget(
                    &stack,
                    &format!("--transport ucx --op {op} --mode {mode} --size {size}"),
                );
                let runners = vec![ours, bench.ucx_perftest(&stack, size, &format!("-t {test}"))];
                let name = format!("ucx {} {transports} {test} {}", ucx.version, format_size(size));
                matchups.push(duel(name, unit(mode, size), runners, "ucx_perftest", LEVEL));
            }
        }
    }
    matchups
}

pub fn uct<'a>(bench: &'a Bench, ucx: &Ucx) -> Vec<Matchup<'a>> {
    // Each entry has the transport, the test, its data layout and size, and putget's op and mode.
    const TESTS: [(&str, &str, &str, u64, &str, &str); 12] = [
        ("posix", "am_lat", "short", 8, "am --option receive=in-place", "latency"),
        ("posix", "am_bw", "short", 8, "am --option receive=in-place", "bandwidth"),
        ("posix", "am_bw", "bcopy", 4096, "am --option receive=in-place", "bandwidth"),
        ("posix", "put_lat", "short", 8, "put", "latency"),
        ("posix", "put_bw", "short", 8, "put", "bandwidth"),
        ("posix", "put_bw", "bcopy", LARGE, "put", "bandwidth"),
        ("posix", "add_lat", "short", 8, "add --option ping-pong=on", "latency"),
        ("posix", "fadd", "short", 8, "fetch-add --window 1", "bandwidth"),
        ("cma", "put_lat", "zcopy", 8, "put", "latency"),
        ("cma", "get", "zcopy", LARGE, "get --window 1", "bandwidth"),
        ("tcp", "am_lat", "short", 8, "am --option receive=in-place", "latency"),
        ("tcp", "am_bw", "bcopy", 4096, "am --option receive=in-place", "bandwidth"),
    ];
    let stack = Stack::under(&ucx.prefix);
    let matchup = |(tl, test, layout, size, op, mode)| {
        let device = if tl == "tcp" { "lo" } else { "memory" };
        let options = format!("--option tl={tl} --option data-layout={layout}");
        let ours = format!("--transport uct --op {op} --mode {mode} --size {size} {options}");
        let theirs = format!("-t {test} -x {tl} -d {device} -D {layout}");
        let runners = vec![bench.putget(&stack, &ours), bench.ucx_perftest(&stack, size, &theirs)];
        let name = format!("uct {} {tl} {test} {layout} {}", ucx.version, format_size(size));
        let mut matchup = duel(name, unit(mode, size), runners, "ucx_perftest", LEVEL);
        // These two are one cache line's way between the cores, and little else.
        if tl == "posix" && matches!(test, "put_lat" | "add_lat") {
            matchup.runners.push(bare::ping_pong(bench.cpus));
            matchup
                .rows
                .push(Row::new("against a bare loop", Unit::Time(8), "", "bare", LEVEL).aside());
        }
        matchup
    };
    TESTS.into_iter().map(matchup).collect()
}

pub fn fabric<'a>(bench: &'a Bench, prefix: &Path) -> Vec<Matchup<'a>> {
    let (stack, mut matchups) = (Stack::under(prefix), Vec::new());
    for (provider, device) in [("shm", ""), ("tcp", "-d lo")] {
        for size in [8, 4096, 1 << 20] {
            let flags = format!(
                "--transport fabric --op send --mode latency --size {size} --option provider={provider}"
            );
            let theirs = bench.fi_pingpong(
                &stack,
                size,
                &format!("-p {provider} {device} -e rdm -m tagged"),
            );
            let name = format!("fabric {provider} fi_pingpong {}", format_size(size));
            matchups.push(duel(
                name,
                Unit::Time(size),
                vec![bench.putget(&stack, &flags), theirs],
                "fi_pingpong",
                LEVEL,
            ));
        }
    }
    matchups
}

pub fn mercury<'a>(bench: &'a Bench, prefix: &Path) -> Vec<Matchup<'a>> {
    const TESTS: [(&str, &str, u64, u64); 5] = [
        ("hg_rate", "rpc", 8, 1),
        ("hg_rate", "rpc", 8, 32),
        ("hg_bw_write", "rendezvous", 4096, 32),
        ("hg_bw_write", "rendezvous", LARGE, 1),
        ("hg_bw_read", "rendezvous --option rendezvous=push", LARGE, 1),
    ];
    let (stack, mut matchups) = (Stack::under(prefix), Vec::new());
    for (protocol, plugin) in [("na+sm", "-c na -p sm"), ("ofi+tcp", "-c ofi -p tcp -H 127.0.0.1")]
    {
        for (tool, op, size, window) in TESTS {
            let load = format!("--size {size} --window {window} --working-set {window}x");
            // The hg_bw tools send their bulk handles before they start the clock.
            let handle = if op == "rpc" { "" } else { "--option bulk-handle=once" };
            let flags = format!(
                "--transport mercury --op {op} --mode bandwidth {load} --option protocol={protocol} {handle}"
            );
            let runners = vec![
                bench.putget(&stack, &flags),
                bench.mercury(&stack, tool, plugin, size, window),
            ];
            let name = format!("mercury {protocol} {tool} {} window {window}", format_size(size));
            matchups.push(duel(name, unit("bandwidth", size), runners, tool, LEVEL));
        }
    }
    matchups
}
