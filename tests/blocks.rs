//! Tests of requests of many blocks, of NIXL, and of the kv-cache scenario. The conformance suite
//! runs blocks on every back end.

use crate::support::{Need, Output, assert_contains, putget, stand_in_cuda, tests};

tests![
    a_row_counts_requests_and_all_of_their_bytes,
    a_wrong_block_and_a_write_between_blocks_are_corrupt,
    a_million_blocks_are_verified,
    a_reused_list_takes_no_time_to_prepare[UcxNew, Nixl],
    each_engine_moves_blocks_its_own_way[Compiler],
    frameworks_memory_is_shared_by_descriptor[Compiler],
    opposite_directions_use_both_directions_of_the_link[Compiler],
    opposite_kernels_on_a_gpu_carry_verified_data[Gpu],
    kv_cache_answers_for_a_config[Compiler],
    nixl_names_its_path_and_its_plugins[Nixl],
    nixl_is_found_in_the_active_python_environment[Nixl],
    a_new_ucx_puts_an_sgl[Nixl, UcxNew],
    gpu_gathers_blocks_of_every_shape[Gpu],
];

const EFFORT: &str = "--iterations 5 --warmup 0 --repeats 1";

fn run(flags: &str, status: i32) -> Output {
    putget(&format!("run {EFFORT} {flags}")).exits(status)
}

fn a_row_counts_requests_and_all_of_their_bytes() {
    let layouts = "--block-layout scattered,strided,contiguous";
    let rows =
        run(&format!("--transport tcp --mode completion --size 100 --blocks 1,300 {layouts}"), 0)
            .rows();
    let ids: Vec<&str> = rows.iter().map(|row| &row["case"][29..]).collect();
    let wanted = [
        "",
        " blocks=300",
        " blocks=300 block-layout=strided",
        " blocks=300 block-layout=contiguous",
    ];
    assert_eq!(ids, wanted.map(|details| format!("100B{details}")));
    assert_eq!([&rows[0]["blocks"], &rows[0]["prepare_ns"]], ["1", ""]);
    for row in &rows[1..] {
        assert_eq!([&row["size_bytes"], &row["iterations"], &row["samples"]], ["100", "5", "5"]);
        assert!(
            (row.number("bytes_per_s") / row.number("ops_per_s") - 30_000.0).abs() < 1.0,
            "{row:#?}"
        );
        let parts = ["prepare_ns", "post_ns", "transfer_ns"].map(|column| row.number(column));
        assert!(parts.iter().all(|&part| part > 0.0), "{row:#?}");
        assert!((parts.iter().sum::<f64>() / row.number("mean_ns") - 1.0).abs() < 1e-3, "{row:#?}");
    }
}

fn a_wrong_block_and_a_write_between_blocks_are_corrupt() {
    let cases = "--transport faulty --mode latency,completion,bandwidth --size 41 --blocks 300";
    run(cases, 0).rows().iter().for_each(|row| row.assert("measured", ""));
    for (fault, reason) in [
        ("swap-blocks", "it belongs to another block"),
        ("overrun", "bytes between the blocks in host memory were overwritten"),
        ("skip", "never written"),
        ("flip", "changed in transit"),
    ] {
        let rows = run(&format!("{cases} --option fault={fault}"), 1).rows();
        rows.iter().for_each(|row| row.assert("corrupt", reason));
    }
}

fn a_million_blocks_are_verified() {
    let case = "--transport shm --mode completion --size 4 --iterations 1";
    run(&format!("{case} --blocks 1048576"), 0).only_row().assert("measured", "");
    assert_contains(&run(&format!("{case} --blocks 1048577"), 2).stderr, "from 1 to 1048576");
    assert_contains(&run("--op fetch-add --blocks 2", 2).stderr, "moves one block");
}

fn a_reused_list_takes_no_time_to_prepare() {
    let libraries = format!(
        "--option ucx.library={} --option nixl.library={}",
        Need::UcxNew.library(),
        Need::Nixl.library()
    );
    let lists = "--option block-list=new --option block-list=reuse";
    let output = run(
        &format!(
            "--transport ucx,nixl --op send --mode bandwidth --size 64 --blocks 200 {lists} {libraries}"
        ),
        0,
    );
    for row in output.rows() {
        assert_eq!(row.number("prepare_ns") == 0.0, row["case"].contains("reuse"), "{row:#?}");
    }
    let put = run(&format!("--transport ucx --mode completion --size 64 --blocks 9 {lists}"), 0);
    assert_contains(&put.stderr, "block-list has no effect on ucx put");
}

fn cuda(flags: &str, status: i32) -> Output {
    run(&format!("--transport cuda --mode completion {flags} {}", stand_in_cuda()), status)
}

fn each_engine_moves_blocks_its_own_way() {
    for (flags, path) in [
        ("--size 41,44,48,70000", "gather kernel"),
        ("--size 4 --blocks 140000 --option block-list=reuse", "gather kernel"),
        ("--size 48 --blocks 700 --mode bandwidth", "gather kernel"),
        ("--block-layout contiguous", "copy engine, one call for all blocks"),
        ("--option engine=copy", "copy engine, a call for each block"),
        ("--option engine=batch", "batched copies, all blocks in a call"),
        ("--memory host:cuda", "a call for each block, pageable memory staged by the driver"),
        ("--op eager", "a message for each block"),
        ("--size 8 --blocks 5000 --op get --option engine=serial", "loads one block at a time"),
    ] {
        let blocks = if flags.contains("--blocks") { "" } else { "--blocks 150" };
        for row in cuda(&format!("{blocks} {flags}"), 0).rows() {
            assert_contains(&row["path"], path);
        }
    }
    assert_contains(&cuda("--blocks 9 --option engine=graph", 2).stderr, "cannot take a list");
}

fn frameworks_memory_is_shared_by_descriptor() {
    let kinds = "--memory cuda-vmm,cuda-pool --size 41";
    for row in cuda(&format!("{kinds} --op put,send --blocks 1,9"), 0).rows() {
        assert_contains(&row["path"], "mapped by descriptor");
    }
    cuda("--memory cuda-vmm:cuda-pool@1,cuda-pool:cuda-vmm@1 --size 41 --option processes=1", 0);
    for row in cuda(&format!("{kinds} --env STAND_IN_NO_SHARING=1"), 1).rows() {
        row.assert("skipped", "that processes can share");
    }
}

fn opposite_directions_use_both_directions_of_the_link() {
    let output = cuda("--memory pinned:cuda --op put,get --size 4099 --bidirectional opposite", 0);
    assert_contains(&output.rows()[0]["case"], "4099B bidirectional=opposite");
    let holders = |sides: bench_core::Sides<_>| [sides.initiator, sides.target];
    let gpus = output
        .measurements()
        .into_iter()
        .map(|trial| holders(trial.sides).map(|side| side.gpus.len()));
    assert_eq!(Vec::from_iter(gpus), [[0, 1], [1, 0]]);
    cuda(
        "--size 4099 --bidirectional opposite --option engine=sm --option processes=1 --option processes=2",
        0,
    );
    let timed = "--transport tcp --mode bandwidth --size 41 --duration 20ms --repeats 1";
    putget(&format!("run {timed} --op put,get --bidirectional opposite")).exits(0);
    assert_contains(&cuda("--op send --bidirectional opposite", 2).stderr, "op put and op get");
}

/// Only a real PCIe link makes a kernel read its stores back. The larger size takes several passes.
fn opposite_kernels_on_a_gpu_carry_verified_data() {
    let cases = "--op put,get --memory pinned:cuda,cuda:pinned --size 41,1000003 --offset 0,3";
    let output = putget(&format!(
        "run --transport cuda --mode bandwidth {cases} --working-set 5x --bidirectional opposite \
         --option engine=sm --option processes=1 --iterations 70 --repeats 1"
    ));
    output.exits(0).rows().iter().for_each(|row| row.assert("measured", ""));
}

fn kv_cache_answers_for_a_config() {
    let config = r#"{"hidden_size": 64, "num_attention_heads": 4, "num_hidden_layers": 3}"#;
    let flags =
        format!("--model config.json --tokens 100 --transport cuda --op put {}", stand_in_cuda());
    let output =
        putget(&format!("run kv-cache {flags} {EFFORT}")).with_file("config.json", config).exits(0);
    assert_contains(&output.rows()[0]["case"], "cuda:cuda 2KiB blocks=42 working-set=auto");
    let text = output.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_contains(&text, "100 tokens of config.json: 42 blocks of 2KiB");
    assert_contains(&text, "through CUDA alone and");
    assert_contains(&text, "at the hardware's limit.");
    assert_contains(&putget("plan --tokens 5").exits(2).stderr, "needs `model`");
    assert_contains(&putget("plan --model lama-3.1-8b").exits(2).stderr, "llama-3.1-8b");
}

fn nixl_names_its_path_and_its_plugins() {
    let case = format!("--transport nixl --mode completion --size 4KiB {}", Need::Nixl.option());
    let rows = run(&format!("{case} --op put,get --env UCX_TLS=tcp"), 0).rows();
    assert_contains(&rows[0]["path"], "UCX plugin, write by ");
    assert_contains(&rows[1]["path"], "UCX plugin, read by ");
    rows.iter().for_each(|row| assert_contains(&row["path"], " over tcp/lo"));
    run(&format!("{case} --option plugin=NONE"), 1)
        .only_row()
        .assert("skipped", "has no plugin NONE");
}

fn nixl_is_found_in_the_active_python_environment() {
    let environment = tempfile::tempdir().unwrap();
    let python = environment.path().join("lib/python3.12");
    std::fs::create_dir_all(&python).unwrap();
    std::os::unix::fs::symlink(Need::Nixl.prefix(), python.join("site-packages")).unwrap();
    let active = format!("VIRTUAL_ENV={}", environment.path().display());
    let run = putget(&format!("run --transport nixl --mode completion --size 8 {EFFORT}"));
    assert_contains(&run.behind([active.as_str()]).exits(0).only_row()["library"], "site-packages");
}

/// NIXL's wheel has UCX 1.23.
fn a_new_ucx_puts_an_sgl() {
    let files = std::fs::read_dir(Need::Nixl.prefix().join("nixl_cu13.libs")).unwrap().flatten();
    let mut paths = files.map(|file| file.path().display().to_string());
    let bundled = paths.find(|path| path.contains("/libucp-")).unwrap();
    let case = "--mode completion --size 41 --blocks 300 --env UCX_TLS=tcp";
    let sgl = format!("{case} --transport ucx --option sgl=on");
    let row = run(&format!("{sgl} --option library={bundled}"), 0).only_row();
    assert_eq!(&row["path"], "a zero-copy put for each entry over tcp/lo, one SGL of all blocks");
    run(&format!("{sgl} {}", Need::UcxNew.option()), 1)
        .only_row()
        .assert("skipped", "use UCX 1.23");
    let nixl =
        format!("{case} --transport nixl --env NIXL_UCX_SGL_ENABLE=1 {}", Need::Nixl.option());
    assert_contains(&run(&nixl, 0).only_row()["path"], "a zero-copy put for each entry");
}

fn gpu_gathers_blocks_of_every_shape() {
    let memory = "--memory cuda,pinned:cuda,cuda-vmm:pinned,cuda-pool";
    for shapes in ["--size 1,44,576,70001 --blocks 1001", "--size 16 --blocks 1048576"] {
        run(&format!("--transport cuda --mode bandwidth --op put,get {memory} {shapes}"), 0)
            .rows()
            .iter()
            .for_each(|row| row.assert("measured", ""));
    }
}
