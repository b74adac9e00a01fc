//! Output as people paste it. The files in tests/data/pasted were written in the tools' formats.

use super::Hints;
use super::tests::{error, ids, read, rows_of, sample};

fn pasted(name: &str) -> String {
    std::fs::read_to_string(format!("../tests/data/pasted/{name}.txt")).unwrap()
}

/// Each entry is a file and one of its cases, in order: the start of the id, a column and its value.
#[rustfmt::skip]
const EXPECTED: &[(&str, &str, &str, f64)] = &[
    ("osu75-cuda-d-d", "mpi send bandwidth cuda:cuda 4KiB tool", "bytes_per_s", 1.5e9),
    ("osu75-cuda-d-d", "mpi send bandwidth cuda:cuda 1MiB tool", "bytes_per_s", 41e9),
    ("osu75-rocm-title-only", "mpi send bandwidth host:host 4MiB assumed=memory", "bytes_per_s", 70.5e9),
    ("osu-mbw-mr-device", "mpi send bandwidth cuda:cuda 1MiB", "bytes_per_s", 20.97152e9),
    ("osu-unlike-runs", "mpi send bandwidth host:host 4MiB command=\"mpirun -x UCX_TLS=tcp", "bytes_per_s", 1.1e9),
    ("osu-unlike-runs", "mpi send bandwidth host:host 4MiB command=\"mpirun -x UCX_TLS=rc", "bytes_per_s", 24e9),
    ("ib-rocm-write-bw", "verbs put bandwidth rocm:rocm 1MiB", "bytes_per_s", 41.94304e9),
    ("ib-use-cuda-in-command", "verbs put bandwidth cuda:cuda 64KiB", "bytes_per_s", 45e9),
    ("ib-op-only-in-command", "verbs put bandwidth host:host 64KiB tool", "bytes_per_s", 6.3963136e9),
    ("ib-op-only-in-command", "verbs get latency host:host 2B tool", "mean_ns", 3300.0),
    ("ib-report-both-write", "verbs put bandwidth host:host 64KiB window=128 bidirectional", "bytes_per_s", 46.25e9),
    ("ib-client-and-server", "verbs put bandwidth host:host 64KiB window=128", "bytes_per_s", 22.5e9),
    ("ib-old-latency", "verbs send latency host:host 2B", "p50_ns", 1800.0),
    ("ib-old-latency", "verbs send latency host:host 4B", "p50_ns", 1850.0),
    ("nvb-no-sum-then-other-matrix", "cuda put bandwidth pinned:cuda", "bytes_per_s", 52e9),
    ("nvb-no-running-line", "cuda get bandwidth cuda@1:cuda", "bytes_per_s", 48.1e9),
    ("nvb-no-running-line", "cuda get bandwidth cuda:cuda@1", "bytes_per_s", 47.2e9),
    ("ucx-old-table-f", "ucx send latency host:host 8B tool", "mean_ns", 1250.0),
    ("ucx-banner-below-header", "ucx send bandwidth cuda:cuda 4MiB tool", "bytes_per_s", 209.7152e9),
    ("fi-pingpong-then-intel-mpi", "fabric send latency host:host 64B", "mean_ns", 5000.0),
    ("fi-pingpong-then-intel-mpi", "fabric send latency host:host 4KiB", "mean_ns", 8000.0),
    ("prefix-rank-word", "verbs send latency host:host 2B", "mean_ns", 9500.0),
    ("prefix-kubectl", "cuda put bandwidth pinned:cuda", "bytes_per_s", 51e9),
    ("nccl-sendrecv", "nccl send bandwidth cuda:cuda 1MiB", "mean_ns", 50_000.0),
    ("nixlbench", "nixl put completion cuda:host 1MiB", "bytes_per_s", 20.97152e9),
];

#[test]
fn every_paste_gives_its_results_once() {
    for expected in EXPECTED.chunk_by(|a, b| a.0 == b.0) {
        let (file, text) = (expected[0].0, pasted(expected[0].0));
        let commented: String = text.lines().map(|line| format!("# {line}\n")).collect();
        let in_pod: String = text.lines().map(|line| format!("[pod/a-0/main] {line}\n")).collect();
        for text in [text, commented, in_pod] {
            let rows = rows_of(read(&text, &Hints::default()).expect(&text));
            assert_eq!(rows.len(), expected.len(), "{text}");
            for (row, (_, id, column, right)) in rows.iter().zip(expected) {
                assert!(
                    row["case"].starts_with(id) && row["repeats"] == "1",
                    "{text}: {}",
                    row["case"]
                );
                let found: f64 = row[*column].parse().unwrap();
                assert!((found / right - 1.0).abs() < 5e-4, "{file}: {column} is {found}");
            }
        }
    }
    assert_eq!(
        rows_of(read(&pasted("ib-old-latency"), &Hints::default()).unwrap())[0]["mean_ns"],
        ""
    );
}

#[test]
fn only_like_runs_are_repeats() {
    let (ib, osu) =
        (sample("ib_write_lat.txt"), "# OSU MPI Bandwidth Test v6.2\n# Size Bandwidth (MB/s)\n");
    let two_mtus =
        ids(&(ib.clone() + &ib.replace("1024[B]", "512[B]").replace("4096[B]", "512[B]")));
    assert!(two_mtus.len() == 2 && two_mtus[1].contains(" mtu=512 "), "{two_mtus:?}");
    assert_eq!(ids(&format!("{osu}8 100.00\n{osu}8 120.00\n")).len(), 1);
    assert_eq!(
        ids(&format!("$ for i in 1 2; do osu_bw; done\n{osu}8 100.00\n{osu}8 120.00\n")).len(),
        1
    );
    let far_apart = ids(&format!("{osu}8 100.00\n16 200.00\n{osu}8 2000.00\n16 210.00\n"));
    assert_eq!(far_apart.iter().filter(|id| id.contains("nth=2")).count(), 2, "{far_apart:?}");
}

#[test]
fn each_end_has_its_own_memory() {
    let client = sample("ib_read_bw.txt");
    let both = format!(
        "$ ib_read_bw --use_cuda=0\n* Waiting for client to connect... *\n{client}$ ib_read_bw node2\n{client}"
    );
    let commands_first = format!("$ ib_read_bw --use_cuda=0\n$ ib_read_bw node2\n{client}");
    for text in [both, commands_first] {
        let ids = ids(&text);
        assert!(ids.len() == 1 && ids[0].starts_with("verbs get bandwidth cuda:host"), "{ids:?}");
    }
}

#[test]
fn a_secret_in_a_command_is_hidden() {
    let text = pasted("osu-unlike-runs").replace("mpirun", "HF_TOKEN=abc123 mpirun");
    assert!(
        ids(&text).iter().all(|id| id.contains("HF_TOKEN=(hidden) ") && !id.contains("abc123"))
    );
}

#[test]
fn a_server_of_another_run_keeps_its_row() {
    let both = pasted("ib-client-and-server");
    assert_eq!(ids(&both.replacen("180.00 \t\t   0.343323", "90.00 \t\t   0.171661", 1)).len(), 2);
}

#[test]
fn what_is_not_imported_is_named() {
    let left_out = |text: &str| read(text, &Hints::default()).unwrap().left_out.join("\n");
    assert!(
        left_out(&format!("{}8388608 6 565,09\n", pasted("osu75-cuda-d-d")))
            .contains(":7: left out")
    );
    assert!(left_out(&pasted("fi-pingpong-then-intel-mpi")).contains(":6: left out: this table"));
    let collective = pasted("nccl-sendrecv").replace("N/A", "0");
    assert!(error(&collective).contains("a collective, which is not comparable"));
    assert!(
        error(&format!("$ all_reduce_perf\n{collective}"))
            .contains("all_reduce_perf of nccl-tests")
    );
}
