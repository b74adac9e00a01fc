//! The matchups for requests of many blocks.

use std::path::Path;

use bench_core::model::units::format_size;

use crate::bare_nixl;
use crate::cpu::LEVEL;
use crate::matchup::{Matchup, Row, Unit};
use crate::programs::{Bench, Stack};

/// The blocks and their size, and the share of a contiguous copy to reach within a GPU.
const SHAPES: [(u32, u64, f64); 3] =
    [(4096, 16 << 10, 0.9), (81_920, 4 << 10, 0.9), (65_536, 576, 0.7)];

/// The words that select a shape's results, and the label of its rows.
fn names(blocks: u32, size: u64) -> (String, String) {
    let size = format_size(size);
    (format!("{size} blocks={blocks}"), format!("{blocks} x {size}"))
}

/// A scenario with a test for each shape.
fn scenario(defaults: &str, shapes: &[(u32, u64, f64)]) -> String {
    let tests = shapes
        .iter()
        .map(|(blocks, size, _)| format!("[[test]]\nblocks = {blocks}\nsize = {size}\n"));
    format!("[defaults]\n{defaults}\n{}", tests.collect::<String>())
}

/// Compares the gather kernel with one contiguous copy of the same bytes.
pub fn on_gpu(bench: &Bench) -> Matchup<'_> {
    const WITHIN: &str = "cuda:cuda";
    let (host, cuda) = (Stack::default(), "transport = 'cuda'\nmode = ['completion', 'bandwidth']");
    let memory = "--memory cuda,cuda-vmm,cuda-pool,pinned:cuda,cuda:pinned --duration 100ms";
    // A message of the same bytes is the peer, so that it shares no code with the blocks.
    let sizes =
        Vec::from_iter(SHAPES.map(|(blocks, size, _)| (u64::from(blocks) * size).to_string()));
    let whole = format!(
        "--size {} --memory cuda,pinned:cuda,cuda:pinned --duration 100ms",
        sizes.join(",")
    );
    let runners = vec![
        bench.putget_scenario(&host, &scenario(cuda, &SHAPES), memory),
        bench.putget_scenario(&host, &format!("[[test]]\n{cuda}\nworking-set = '400MiB'"), &whole),
    ];
    let mut rows = Vec::new();
    for (mode, (blocks, size, share)) in
        ["bandwidth", "completion"].into_iter().flat_map(|mode| SHAPES.map(|shape| (mode, shape)))
    {
        let (words, label) = names(blocks, size);
        let mut add = |memory: &str, peer: String, target| {
            let (label, ours) =
                (format!("{mode} {label} {memory}"), format!("{mode} {memory} {words}"));
            let row = Row::new(&label, Unit::Bandwidth, &ours, &format!("{mode} {peer}"), target);
            rows.push(if mode == "bandwidth" { row } else { row.aside() });
        };
        for (memory, target) in [(WITHIN, share), ("pinned:cuda", 0.93), ("cuda:pinned", 0.93)] {
            add(memory, format!("{memory} {}", format_size(u64::from(blocks) * size)), target);
        }
        for memory in ["cuda-vmm:cuda-vmm", "cuda-pool:cuda-pool"] {
            add(memory, format!("{WITHIN} {words}"), 0.97);
        }
    }
    Matchup { name: "gpu blocks".into(), runners, rows }
}

/// Compares putget through NIXL with a bare loop over NIXL. On a GPU, it also compares the gather
/// kernel with the best of NIXL's settings.
pub fn nixl<'a>(bench: &'a Bench, library: &'a Path, on_gpu: bool) -> Matchup<'a> {
    let (host, shapes) = (Stack::default(), &SHAPES[..2]);
    let defaults = format!(
        "mode = 'completion'\nmemory = '{}'\ntimeout = '60s'",
        if on_gpu { "cuda" } else { "host" }
    );
    let through =
        format!("--transport nixl --working-set 1x --option library={}", library.display());
    let mut runners = vec![bench.putget_scenario(
        &host,
        &scenario(&defaults, shapes),
        &format!("{through} --env NIXL_UCX_SGL_ENABLE=0"),
    )];
    let mut rows = Vec::new();
    for &(blocks, size, _) in shapes {
        let (words, label) = names(blocks, size);
        runners.push(bare_nixl::runner(library, bench.cpus, on_gpu, (blocks, size)));
        let (ours, bare) =
            (format!("nixl {words} env.NIXL_UCX_SGL_ENABLE=0"), format!("bare {blocks}x{size}"));
        rows.push(Row::new(
            &format!("{label}, against a bare loop"),
            Unit::Bandwidth,
            &ours,
            &bare,
            LEVEL,
        ));
        let label = format!("{label} by the gather kernel, against NIXL at its best");
        let (ours, best) = (format!("cuda {words}"), format!("nixl {words}"));
        rows.extend(on_gpu.then(|| Row::new(&label, Unit::Bandwidth, &ours, &best, 250.0)));
    }
    if on_gpu {
        let (scenario, both) = (scenario(&defaults, shapes), "--mode completion,bandwidth");
        let best = format!(
            "{through} {both} --window 2 --env NIXL_UCX_SGL_ENABLE=1 --option block-list=reuse"
        );
        runners.push(bench.putget_scenario(&host, &scenario, &best));
        runners.push(bench.putget_scenario(&host, &scenario, &format!("--transport cuda {both}")));
    }
    Matchup { name: if on_gpu { "gpu nixl" } else { "nixl host" }.into(), runners, rows }
}

/// Compares the cost of a block in long requests with that in short ones. Both rotate through the same
/// amount of memory, so that neither has more help from the caches.
pub fn flat_cost(bench: &Bench) -> Matchup<'_> {
    let flags = "--transport shm,tcp,ucx,fabric --mode completion --size 256 --blocks 1000,1000000 --working-set 256MB";
    let row = |transport| {
        let [ours, peer] = [1_000_000, 1000].map(|blocks| format!("{transport} blocks={blocks}"));
        Row::new(
            &format!("{transport} 1,000,000 x 256B, against 1,000"),
            Unit::Time(256),
            &ours,
            &peer,
            0.9,
        )
    };
    let rows = ["shm", "tcp", "ucx", "fabric"].map(row).into();
    Matchup { name: "blocks".into(), runners: vec![bench.putget(&Stack::default(), flags)], rows }
}
