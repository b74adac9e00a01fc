//! The matchups on GPU 0. Each launch measures many cases, because starting CUDA takes a second.

use std::path::Path;

use crate::bare;
use crate::cpu::LEVEL;
use crate::matchup::{Matchup, Peer, Row, Unit};
use crate::programs::{Bench, Stack, Ucx};

const TENSOR: u64 = 602_112;
const ENGINES: [&str; 5] = ["copy", "batch", "graph", "sm", "resident"];
/// Each pair of memory kinds, with the nvbandwidth tests that use the copy engine and a kernel.
const DIRECTIONS: [(&str, &str, &str); 3] = [
    ("pinned:cuda", "host_to_device_memcpy_ce", "host_to_device_memcpy_sm"),
    ("cuda:pinned", "device_to_host_memcpy_ce", "device_to_host_memcpy_sm"),
    ("cuda:cuda", "device_local_copy", "device_local_copy"),
];
const TESTS: [&str; 5] =
    [DIRECTIONS[0].1, DIRECTIONS[0].2, DIRECTIONS[1].1, DIRECTIONS[1].2, DIRECTIONS[2].1];

fn puts(flags: &str, engines: &[&str]) -> String {
    let options: String =
        engines.iter().map(|engine| format!(" --option engine={engine}")).collect();
    format!("--transport cuda --op put {flags}{options}")
}

pub fn all<'a>(bench: &'a Bench, nvbandwidth: &'a Path, ucx: Option<&Ucx>) -> Vec<Matchup<'a>> {
    let mut matchups = vec![large(bench, nvbandwidth), pcie(bench, nvbandwidth), small(bench)];
    matchups.extend(ucx.map(|ucx| against_ucx(bench, &Stack::under(&ucx.prefix))));
    matchups.extend(ucx.map(|ucx| against_uct(bench, &Stack::under(&ucx.prefix))));
    matchups
}

fn large<'a>(bench: &'a Bench, nvbandwidth: &'a Path) -> Matchup<'a> {
    let host = Stack::default();
    let copies = "--mode bandwidth --memory pinned:cuda,cuda:pinned,cuda:cuda --size 512MiB --window 2 --duration 400ms";
    let pieces = "--mode bandwidth --memory pinned:cuda --size 64KiB --window 128 --working-set 128x --duration 100ms";
    let runners = vec![
        bench.putget(&host, &puts(copies, &ENGINES)),
        bench.nvbandwidth(nvbandwidth, &TESTS),
        bench.putget(&host, &puts(pieces, &["auto"])),
    ];
    let mut rows = Vec::new();
    for (memory, by_engine, by_kernel) in DIRECTIONS {
        rows.extend(ENGINES.map(|engine| {
            let peer = if ["sm", "resident"].contains(&engine) { by_kernel } else { by_engine };
            let ours = format!("{memory} 512MiB engine={engine}");
            Row::new(&ours, Unit::Bandwidth, &ours, peer, 0.99)
        }));
    }
    let ours = "pinned:cuda 64KiB window=128 engine=auto";
    rows.push(Row::new(ours, Unit::Bandwidth, ours, DIRECTIONS[0].1, 0.9));
    Matchup { name: "gpu nvbandwidth".into(), runners, rows }
}

fn pcie<'a>(bench: &'a Bench, nvbandwidth: &'a Path) -> Matchup<'a> {
    const LATENCY: &str = "host_device_latency_sm";
    const TESTS: [&str; 5] = [
        "host_to_device_bidirectional_memcpy_ce",
        "device_to_host_bidirectional_memcpy_ce",
        "host_to_device_bidirectional_memcpy_sm",
        "device_to_host_bidirectional_memcpy_sm",
        LATENCY,
    ];
    let both_ways = "--mode bandwidth --bidirectional opposite --size 512MiB --window 2 --duration 400ms \
                     --option processes=1";
    let loads = "--transport cuda --op get --mode completion --size 8 --blocks 16384 --option engine=serial";
    let runners = vec![
        bench.putget(&Stack::default(), &puts(both_ways, &["copy", "sm"])),
        bench.nvbandwidth(nvbandwidth, &TESTS),
        bench.putget(&Stack::default(), loads),
    ];
    let rows = vec![
        Row::new("both ways engine=copy", Unit::Bandwidth, "engine=copy", "both_ways_ce", 0.98),
        Row::new("both ways engine=sm", Unit::Bandwidth, "engine=sm", "both_ways_sm", 0.98),
        Row::new("a kernel's load from host memory", Unit::Time(8), "engine=serial", LATENCY, 0.98),
    ];
    Matchup { name: "gpu pcie".into(), runners, rows }
}

fn small(bench: &Bench) -> Matchup<'_> {
    let flags =
        "--mode completion --memory pinned:cuda,cuda:pinned,cuda:cuda --size 8 --duration 100ms";
    let runners = vec![
        bench.putget(&Stack::default(), &puts(flags, &["copy", "resident"])),
        bare::cuda_copies(bench.cpus[0]),
    ];
    let row = |memory: &str, engine: &str| {
        let ours = format!("{memory} engine={engine}");
        Row::new(&ours, Unit::Time(8), &ours, &format!("bare {memory}"), 1.0 / 1.1)
    };
    let mut rows: Vec<Row> = DIRECTIONS.iter().map(|(memory, ..)| row(memory, "copy")).collect();
    rows.push(Row {
        peer: Peer::Limit(8.0 / 2.5e-6),
        target: Some(1.0),
        ..row("pinned:cuda", "resident")
    });
    rows.push(row("cuda:cuda", "resident").aside());
    Matchup { name: "gpu 8B completion".into(), runners, rows }
}

fn against_ucx<'a>(bench: &'a Bench, ucx: &Stack) -> Matchup<'a> {
    let (host, mode) = (Stack::default(), "--mode bandwidth --memory cuda --duration 100ms");
    let every = [&ENGINES[..], &["auto"]].concat();
    let runners = vec![
        bench.putget(
            &host,
            &puts(&format!("{mode} --size 4KiB,{TENSOR} --working-set 256x"), &every),
        ),
        bench.ucx_perftest(ucx, TENSOR, "-t ucp_put_bw -m cuda"),
        bench.putget(
            ucx,
            &format!(
                "--transport ucx --op put,send --mode bandwidth --memory cuda --size 4KiB,{TENSOR} --working-set 1x"
            ),
        ),
        bench.ucx_perftest(ucx, 4096, "-t ucp_put_bw -m cuda"),
        bench.ucx_perftest(ucx, TENSOR, "-t tag_bw -m cuda"),
    ];
    let mut rows = Vec::new();
    // 256 tensors and their copies are six times an H100's L2 cache.
    for (size, bytes, target) in [("4KiB", 4096, 30.0), ("588KiB", TENSOR, 10.0)] {
        let peer = format!("ucp_put_bw {bytes}");
        rows.extend(every.iter().map(|engine| {
            let ours = format!("{size} working-set=256x engine={engine}");
            let row = Row::new(&format!("put {ours}"), Unit::Bandwidth, &ours, &peer, target);
            if *engine == "auto" { row } else { row.aside() }
        }));
        rows.push(Row::new(
            &format!("put {size} through UCX"),
            Unit::Bandwidth,
            &format!("ucx put {size}"),
            &peer,
            LEVEL,
        ));
    }
    rows.push(Row::new(
        "send 588KiB through UCX",
        Unit::Bandwidth,
        "ucx send 588KiB",
        "tag_bw",
        LEVEL,
    ));
    let ours = "588KiB working-set=256x engine=auto";
    rows.push(Row {
        peer: Peer::Limit(1200e9),
        ..Row::new(&format!("put {ours}"), Unit::Bandwidth, ours, "", 1.0)
    });
    Matchup { name: "gpu ucx_perftest cuda:cuda".into(), runners, rows }
}

fn against_uct<'a>(bench: &'a Bench, ucx: &Stack) -> Matchup<'a> {
    let ours = format!(
        "--transport uct --option tl=cuda_ipc --op put --mode bandwidth --memory cuda \
         --size 4KiB,{TENSOR} --working-set 1x"
    );
    let (mut runners, mut rows) = (vec![bench.putget(ucx, &ours)], Vec::new());
    for (size, bytes) in [("4KiB", 4096), ("588KiB", TENSOR)] {
        let theirs = "-t put_bw -x cuda_ipc -d cuda -D zcopy -m cuda -O 32";
        runners.push(bench.ucx_perftest(ucx, bytes, theirs));
        let peer = format!("put_bw {bytes}");
        rows.push(Row::new(&format!("put_bw {size}"), Unit::Bandwidth, size, &peer, LEVEL));
    }
    Matchup { name: "gpu uct cuda_ipc".into(), runners, rows }
}
