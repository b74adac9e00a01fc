//! What is particular to UCX: choosing the library, and naming its protocol.

use crate::support::{Need, Output, assert_contains, putget, stand_in_cuda, tests};

tests![
    one_run_compares_two_libraries[UcxOld, UcxNew],
    the_path_follows_the_protocol[UcxOld, UcxNew],
    a_library_that_cannot_serve_is_skipped,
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

fn a_library_that_cannot_serve_is_skipped() {
    for (library, reason) in [
        ("/no/such/libucp.so", "/no/such/libucp.so: cannot open shared object file"),
        ("/proc/version", "--option library=PATH"),
        ("libm.so.6", "is not the libucp of UCX 1.13 or later"),
    ] {
        ucx(&format!("--size 8 --option library={library}"), 1)
            .only_row()
            .assert("skipped", reason);
    }
}

fn gpu_memory_needs_a_cuda_build() {
    let flags = format!("--size 8 --memory cuda {} {}", Need::UcxOld.option(), stand_in_cuda());
    ucx(&flags, 1).only_row().assert("skipped", "has no CUDA transports");
}

fn the_librarys_own_reason_is_kept() {
    let flags = format!("--size 8 --env UCX_TLS=nonsense {}", Need::UcxNew.option());
    ucx(&flags, 1).only_row().assert("failed", "UCX ERROR no usable transports");
}
