//! The files in tests/data/peers are the tools' own output.

use std::collections::HashMap;

use proptest::prelude::*;

use super::*;

const FOLDER: &str = "../tests/data/peers";
const MIB: f64 = 1_048_576.0;

pub(super) fn sample(name: &str) -> String {
    std::fs::read_to_string(format!("{FOLDER}/{name}")).unwrap()
}

/// Every file that has results.
fn samples() -> Vec<(String, String)> {
    let names = std::fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<String> = names.map(|name| name.into_string().unwrap()).collect();
    names.retain(|name| !name.contains("server") && !name.contains("allreduce"));
    names.sort();
    names.into_iter().map(|name| (sample(&name), name)).collect()
}

pub(super) fn read(text: &str, hints: &Hints) -> Result<Import, String> {
    import(&[("pasted".into(), text.into())], hints)
}

pub(super) fn rows_of(import: Import) -> Vec<HashMap<String, String>> {
    crate::tests::rows(&crate::tests::run(&Vec::from_iter(&import.plan), import.trials))
}

fn rows(text: &str) -> Vec<HashMap<String, String>> {
    rows_of(read(text, &Hints::default()).unwrap())
}

pub(super) fn ids(text: &str) -> Vec<String> {
    read(text, &Hints::default()).unwrap().plan.iter().map(Case::id).collect()
}

pub(super) fn error(text: &str) -> String {
    read(text, &Hints::default()).unwrap_err()
}

/// Each entry is a file, its number of cases, the start of its last case's id, and a column of that
/// case with the expected value.
#[rustfmt::skip]
const EXPECTED: &[(&str, usize, &str, &str, f64)] = &[
    ("ucx-1.13-default.txt", 1, "ucx send bandwidth host:host 1MiB assumed=op", "bytes_per_s", 9494.81 * MIB),
    ("ucx-1.13-f.txt", 1, "ucx send latency host:host 8B assumed=op", "p50_ns", 541.0),
    ("ucx-1.13-v.txt", 1, "ucx send latency host:host 1MiB assumed=op+mode", "mean_ns", 120_862.0),
    ("ucx-1.13-T2.txt", 1, "ucx send bandwidth host:host 1KiB threads=2", "bytes_per_s", 12.21 * MIB),
    ("ucx-1.13-T2-v.txt", 1, "ucx send latency host:host 1KiB threads=2", "ops_per_s", 37_332.0),
    ("ucx-1.13-R99.txt", 1, "ucx send latency host:host 8B", "p99_ns", 276.0),
    ("ucx-1.13-get-602112.txt", 1, "ucx send latency host:host 588KiB assumed=op", "mean_ns", 24_154.0),
    ("ucx-1.13-batch2-f.txt", 4, "ucx send bandwidth host:host 64KiB assumed=op label=bw", "mean_ns", 10_622.0),
    ("ucx-1.13-warn-csv.txt", 2, "ucx send latency host:host 64KiB", "mean_ns", 10_440.0),
    ("ucx-1.13-loopback.txt", 1, "ucx send latency host:host 8B tool=ucx_perftest", "ops_per_s", 21_156_641.0),
    ("ucx-1.22-batch2.txt", 4, "ucx send bandwidth host:host 64KiB", "bytes_per_s", 5986.39 * MIB),
    ("ucx-1.22-batch2-f.txt", 4, "ucx send bandwidth host:host 64KiB", "mean_ns", 10_409.0),
    ("ucx-1.22-batch2-v-f.txt", 4, "ucx send bandwidth host:host 64KiB", "mean_ns", 12_429.0),
    ("ucx-1.22-v-f.txt", 1, "ucx send latency host:host 8B", "mean_ns", 128.0),
    ("ucx-1.22-warn.txt", 2, "ucx send latency host:host 64KiB", "p50_ns", 11_146.0),
    ("ib_write_bw.txt", 1, "verbs put bandwidth host:host 64KiB window=128 device=rxe0", "bytes_per_s", 15.16 * MIB),
    ("ib_write_bw.json", 1, "verbs put bandwidth host:host 64KiB window=128 device=rxe0", "bytes_per_s", 23.95 * MIB),
    ("ib_write_bw_gbits.txt", 1, "verbs put bandwidth host:host 64KiB", "bytes_per_s", 540.0 * 65536.0),
    ("ib_write_bw_all.txt", 23, "verbs put bandwidth host:host 8MiB window=5", "bytes_per_s", 19.87 * MIB),
    ("ib_read_bw.txt", 1, "verbs get bandwidth host:host 64KiB", "bytes_per_s", 19.72 * MIB),
    ("ib_write_lat.txt", 1, "verbs put latency host:host 2B", "p99_ns", 5_995_440.0),
    ("ib_write_lat_all.txt", 23, "verbs put latency host:host 8MiB", "mean_ns", 481_764_680.0),
    ("ib_atomic_lat.txt", 1, "verbs fetch-add latency host:host 8B", "mean_ns", 48_060.0),
    ("nvbandwidth.txt", 7, "cuda get latency pinned:cuda 8B engine=sm", "mean_ns", 1181.77),
    ("nvbandwidth.json", 2, "cuda put bandwidth cuda:pinned 512MiB assumed=size", "bytes_per_s", 55.3372e9),
    ("fi_pingpong-1.17-tcp.txt", 6, "fabric send latency host:host 1MiB tool=fi_pingpong", "bytes_per_s", 2379.88e6),
    ("fi_rma_bw.txt", 1, "fabric send bandwidth host:host 64KiB assumed=op", "bytes_per_s", 572.79e6),
    ("hg_bw_write.txt", 21, "mercury rendezvous bandwidth host:host 1MiB window=16", "bytes_per_s", 365.31 * MIB),
    ("hg_bw_read.txt", 2, "mercury rendezvous bandwidth host:host 8KiB window=128", "bytes_per_s", 2998.49e6),
    ("hg_rate.txt", 4, "mercury rpc latency host:host 4B protocol=na+sm", "ops_per_s", 1_275_233.0),
    ("na_lat.txt", 7, "mercury send latency host:host 64B", "mean_ns", 220.0),
    ("na_bw_put.txt", 2, "mercury put bandwidth host:host 8KiB window=64", "bytes_per_s", 3280.14 * MIB),
    ("osu_latency.txt", 3, "mpi send latency host:host 4B tool=osu", "p99_ns", 210.0),
    ("osu_bw.txt", 3, "mpi send bandwidth host:host 4KiB tool=osu", "bytes_per_s", 9410.99e6),
    ("osu_bibw.txt", 1, "mpi send bandwidth host:host 4KiB bidirectional", "bytes_per_s", 11_298.44e6),
    ("osu_mbw_mr.txt", 2, "mpi send bandwidth host:host 2B window=64 pairs=1", "ops_per_s", 10_218_369.76),
    ("osu_get_latency.txt", 1, "mpi get latency host:host 8B synchronization=MPI_Win_flush", "mean_ns", 480.0),
];

#[test]
fn every_sample_gives_its_results() {
    assert_eq!(samples().len(), EXPECTED.len());
    for &(file, cases, id, column, right) in EXPECTED {
        let import = read(&sample(file), &Hints::default()).unwrap();
        assert_eq!((import.plan.len(), &import.left_out[..]), (cases, &[][..]), "{file}");
        let row = rows_of(import).pop().unwrap();
        assert!(row["case"].starts_with(id), "{file}: {}", row["case"]);
        let found: f64 = row[column].parse().unwrap();
        assert!((found / right - 1.0).abs() < 5e-4, "{file}: {column} is {found}, not {right}");
        assert_eq!([&row["verified"], &row["samples"], &row["target_cpu_use"]], ["false", "", ""]);
    }
}

#[test]
fn what_is_unknown_stays_empty() {
    for (file, columns) in [
        ("ucx-1.13-R99.txt", &["p50_ns", "min_ns", "max_ns"][..]),
        ("ucx-1.13-default.txt", &["p50_ns", "window"]),
        ("ib_write_lat.txt", &["p999_ns"]),
        ("osu_bw.txt", &["iterations", "p50_ns", "spread"]),
    ] {
        let row = rows(&sample(file)).remove(0);
        assert!(columns.iter().all(|&column| row[column].is_empty()), "{row:?}");
    }
}

#[test]
fn a_paste_reads_like_the_file() {
    let styles: [fn(&str) -> String; 5] = [
        |line| format!("    {line}  \n\n"),
        |line| format!("> {}\n", line.replace("  ", "\u{a0} ")),
        |line| format!("2026-01-31T12:00:01.5Z \u{1b}[32m{line}\u{1b}[0m\n"),
        |line| format!("{}\n", line.split_whitespace().collect::<Vec<_>>().join(" ")),
        |line| format!("{line}\n[17.3] [vm:2:0] ucp_context.c:10 UCX  WARN  5 devices, 2 lost\n"),
    ];
    for (text, name) in samples() {
        for style in &styles[..if name.ends_with("json") { 4 } else { 5 }] {
            let body: String = text.lines().map(style).collect();
            let pasted = format!(
                "Hi, 2 runs, 64 nodes:\n```\n{body}```\n8 of them were 1.50 slower?\n2026\n"
            );
            assert_eq!(rows(&pasted), rows(&text), "{name}\n{pasted}");
        }
    }
}

#[test]
fn a_spoilt_row_is_never_dropped_in_silence() {
    for (file, from, to) in [
        ("osu_bw.txt", "Pass", "[vm:2] WARN lost a device"),
        ("ib_write_bw_all.txt", "0.011604", "0.011604Conflicting CPU frequency"),
        ("ucx-1.22-batch2-f.txt", "0.115", "about 0.115"),
    ] {
        let import = read(&sample(file).replacen(from, to, 1), &Hints::default()).unwrap();
        assert!(
            import.left_out.len() == 1 && import.left_out[0].contains("looks like a row"),
            "{file}"
        );
    }
}

#[test]
fn a_spreadsheet_may_move_add_and_empty_columns() {
    let saved = "overall_mr,iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,notes\n\
                 \"7,810,622\",2000,n/a,0.128,0.128,59.59,59.59,7810622,good\n";
    let (row, right) = (&rows(saved)[0], &rows(&sample("ucx-1.22-v-f.txt"))[0]);
    assert_eq!(
        [&row["case"], &row["mean_ns"], &row["p50_ns"]],
        [&right["case"], &right["mean_ns"], ""]
    );
}

#[test]
fn one_paste_may_hold_every_tool() {
    let names = [
        "osu_bw.txt",
        "ib_write_lat.txt",
        "hg_rate.txt",
        "ucx-1.13-f.txt",
        "nvbandwidth.json",
        "fi_rma_bw.txt",
    ];
    let mut each: Vec<String> = names.iter().flat_map(|name| ids(&sample(name))).collect();
    let mut together = ids(&names.map(sample).concat());
    [&mut each, &mut together].into_iter().for_each(|ids| ids.sort());
    assert_eq!(together, each);
}

#[test]
fn a_cut_at_any_byte_invents_no_result() {
    for (text, name) in samples() {
        let times = |text: &str| -> Vec<(u64, f64)> {
            let Ok(import) = read(text, &Hints::default()) else { return Vec::new() };
            let reported =
                import.trials.into_iter().map(|trial| trial.measurement.unwrap().imported.unwrap());
            import
                .plan
                .iter()
                .map(|case| case.size)
                .zip(reported.map(|t| t.ns_per_operation))
                .collect()
        };
        let whole = times(&text);
        for cut in text.len().saturating_sub(330)..text.len() {
            for ((size, time), right) in times(&text[..cut]).into_iter().zip(&whole) {
                assert!(
                    size == right.0 && (time / right.1 - 1.0).abs() < 0.02,
                    "{name}\n{}",
                    &text[..cut]
                );
            }
        }
    }
}

#[test]
fn the_text_around_a_table_names_its_test() {
    let table = sample("ucx-1.22-v-f.txt");
    let command = "$ UCX_TLS=rc ucx_perftest node2 -t ucp_get -s 8 -m cuda,host -v -f\n";
    let named = "ucx get latency host:cuda 8B tool=ucx_perftest env.UCX_TLS=rc";
    let unnamed = "ucx send latency host:host 8B assumed=op+mode";
    let three = ids(&[command, &table, &table, &table].concat());
    assert!(
        three[0] == named && three[1].starts_with(unnamed) && three[2].contains("nth=2"),
        "{three:?}"
    );

    let both = sample("ucx-1.22-default-server.txt") + &sample("ucx-1.13-default.txt");
    assert_eq!(ids(&both), ["ucx send bandwidth host:host 1MiB window=32 tool=ucx_perftest"]);
    let read = "fi_rma_bw -p tcp -o read node2\n".to_owned() + &sample("fi_rma_bw.txt");
    assert_eq!(ids(&read), ["fabric get bandwidth host:host 64KiB provider=tcp tool=fabtests"]);
    let gpu = "# OSU MPI-CUDA Bandwidth Test v5.8\n# Send Buffer on HOST (H) and Receive Buffer on DEVICE (D)\n\
               # Size Bandwidth (MB/s)\n8 1.50\n";
    assert_eq!(ids(gpu), ["mpi send bandwidth host:cuda 8B tool=osu"]);
}

#[test]
fn a_size_is_given_or_inferred_and_never_contradicted() {
    let table = sample("ucx-1.13-f.txt");
    let notes = |size| {
        let hints = Hints { size, op: Some(Op::Put), ..Hints::default() };
        read(&table, &hints)
            .map(|mut import| import.trials.remove(0).measurement.unwrap().imported.unwrap().notes)
    };
    assert!(notes(None).unwrap()[0].contains("inferred from bandwidth and message rate"));
    assert!(notes(Some(8)).unwrap().is_empty());
    assert!(notes(Some(64)).unwrap_err().contains("pasted:6: --size is 64B"));
    assert!(error("Final: 9 4000.0 4000.0 4000.000 0.00 0.00 250 250").contains("give --size"));
    assert!(ids("bytes iters total time MB/sec usec/xfer Mxfers/sec\n1.4k 10 14k 0.00s 150.00 10.00 0.10\n")[0].contains(" 1500B"));
}

#[test]
fn json_is_in_the_unit_that_its_rate_agrees_with() {
    let json = |rate| {
        format!(
            r#"{{"test_info": {{"test": "RDMA_Read_BW_Test"}}, "results": {{"MsgSize": 65536, "BW_average": 92.50, "MsgRate": {rate}}}}}"#
        )
    };
    let speed = |rate| rows(&json(rate))[0]["bytes_per_s"].parse::<f64>().unwrap();
    assert!((speed("0.176430") / (92.5e9 / 8.0) - 1.0).abs() < 1e-4);
    assert!((speed("0.001480") / (92.5 * MIB) - 1.0).abs() < 1e-4);
    assert!(error(&json("0.000000")).contains("MiB/s or Gbit/s"));
}

#[test]
fn a_matrix_gives_each_pair_of_gpus() {
    let text = "Running device_to_device_memcpy_read_ce.\nmemcpy CE GPU(row) -> GPU(column) bandwidth (GB/s)\n\
                0 1\n0 N/A 276.07\n1 0.00 N/A\n";
    assert_eq!(ids(text), ["cuda get bandwidth cuda@1:cuda 512MiB assumed=size tool=nvbandwidth"]);
}

#[test]
fn files_are_repeats_only_when_told() {
    let files =
        [("a".to_owned(), sample("ib_write_lat.txt")), ("b".into(), sample("ib_write_lat.txt"))];
    let rows = |merge| rows_of(import(&files, &Hints { merge, ..Hints::default() }).unwrap());
    assert!(rows(false).len() == 2 && rows(false)[1]["case"].contains(" file=b "));
    assert_eq!([&rows(true)[0]["repeats"], &rows(true)[0]["p50_ns"]], ["2", ""]);
}

#[test]
fn what_gives_nothing_says_why() {
    let interim = sample("ucx-1.13-default.txt");
    for (text, cause) in [
        ("", "is empty"),
        ("dear all", "no output of ucx_perftest"),
        (&sample("ucx-1.22-default-server.txt"), "a server's output"),
        (&sample("osu_allreduce.txt"), "not a point-to-point test"),
        (interim.split("Final").next().unwrap(), "pasted:6: left out: the test has interim rows"),
        (&sample("nvbandwidth.json")[..400], "JSON that starts here is cut off"),
        (&sample("ib_write_bw.txt")[..400], "no whole row"),
    ] {
        assert!(error(text).contains(cause), "{cause}: {}", error(text));
    }
    assert_eq!(rows(&sample("osu_bw.txt").replacen("Pass", "Fail", 1))[0]["outcome"], "corrupt");
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(400))]

    #[test]
    fn a_damaged_file_gives_sound_results_or_a_message(
        file in 0..EXPECTED.len(),
        edits in proptest::collection::vec((0.0..1.0, 0..9usize, "[-0-9.,e \n|:é]{0,25}|nan|inf"), 1..6),
    ) {
        let mut text: Vec<char> = sample(EXPECTED[file].0).chars().collect();
        for (share, length, new) in edits {
            let at = (share * text.len() as f64) as usize;
            text.splice(at..text.len().min(at + length), new.chars());
        }
        if let Ok(import) = read(&String::from_iter(text), &Hints::default()) {
            let run = crate::tests::run(&Vec::from_iter(&import.plan), import.trials);
            prop_assert!(!crate::tests::page(&run).contains("NaN"));
        }
    }

    #[test]
    fn a_printed_row_gives_its_size_back(size in 1..5000u64, shift in 0..3u32, ns in 50.0..2000.0) {
        let size = size << (10 * shift);
        let ns = ns + size as f64 / 10.0;
        let (us, rate) = (ns / 1e3, 1e9 / ns);
        let speed = rate * size as f64 / MIB;
        let row = format!("Final: 1000 {us:.3} {us:.3} {us:.3} {speed:.2} {speed:.2} {rate:.0} {rate:.0}");
        prop_assert_eq!(read(&row, &Hints::default()).unwrap().plan[0].size, size);
    }
}
