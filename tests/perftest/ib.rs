//! Tests of `putget ib_write_bw` and the other ib_* commands, on Soft-RoCE.

use std::process::Stdio;

use serde_json::Value;

use super::ucx::{assert_same_uct_lines, uct_lines};
use super::{PRELUDE, kept, shape};
use crate::support::{Output, assert_contains, preload, putget, tests};

tests![
    perftests_commands_run_on_soft_roce[Guest, Compiler, RdmaCore, Program("ib_write_bw")],
    the_flags_of_scripts_work_on_soft_roce[Guest, RdmaCore, UcxOld, Shared("ucx-batch-files")],
    scripts_find_the_connection_types_and_may_use_any_link,
];

/// Both groups of checks share one boot of the guest.
fn perftests_commands_run_on_soft_roce() {
    let script = format!("{PRELUDE}{}{ENDS_AND_FAULTS}\ntrue", side_by_side());
    let output = putget("").in_guest(&script).exits(0);
    every_tool_prints_as_the_original(&output);
    each_end_keeps_its_own_flags_and_faults_are_named(&output);
}

/// Reduces the output to what stays the same between runs and between perftest's releases. The
/// releases differ in the unit's name and in the spacing of a row.
fn form(text: &str) -> Vec<String> {
    // putget has its own RX depth, sends inline on every device, and always exchanges connection data
    // over TCP. It notifies the target of a write with immediate data, so it needs no strict PCIe
    // ordering.
    let differs = ["RX depth", "Max inline data", "Data ex. method", "PCIe relax order"];
    let line = |line: &str| {
        let words = line.split_whitespace();
        let words: Vec<String> = match line.split_once(':') {
            Some((label, _)) if differs.contains(&label.trim()) => return label.into(),
            Some((label, _)) if label.ends_with("address") => {
                words.filter(|word| !word.starts_with('0')).map(String::from).collect()
            }
            Some(_) => return line.into(),
            None => {
                let cell = |(index, word): (_, &str)| {
                    if index < 2 && !word.contains('.') { word.into() } else { shape(word) }
                };
                words.enumerate().map(cell).collect()
            }
        };
        words.join(" ").replace("MB/sec", "MiB/sec")
    };
    // Before the test, the original prints notes about the device and its flags, whereas putget
    // prints them on stderr. With --output there is no title, and the original may print an extra
    // line of dashes.
    let lines: Vec<&str> = text.lines().collect();
    let start = lines.iter().position(|line| line.ends_with(" Test") || line.starts_with("****"));
    let first_figure = lines.iter().take_while(|line| line.starts_with("---")).count();
    let is_notice = |line: &&&str| line.contains("rdma_cm QP to") || line.contains("Please run");
    let mut lines: Vec<String> = lines[start.unwrap_or(first_figure)..]
        .iter()
        .filter(|l| !is_notice(l))
        .map(|text| line(text))
        .collect();
    lines.dedup();
    lines
}

const COMMANDS: [&str; 15] = [
    "ib_write_bw -n 6 -s 64 -q 2 -l 2 -b",
    "ib_write_lat -n 5 -d rxe0 -i 1 -m 1024 -S 1 --tclass 32 -F",
    "ib_read_bw -n 8 -t 4 -Q 2 -s 1M -o 4 -e",
    "ib_read_lat -n 5 -R",
    "ib_send_bw -n 8 -c UD",
    "ib_send_lat -n 5 -I 8",
    "ib_atomic_bw -n 8 -A CMP_AND_SWAP",
    "ib_atomic_lat -n 5 --output=latency",
    "ib_write_bw -n 8 -s 64 -c UC -q 2 --mr_per_qp --pkey_index 0 --reversed",
    "ib_send_bw -n 8 -s 64 --use-srq -q 2 -r 16",
    "ib_write_bw -n 8 -s 64 -b --report-both",
    "ib_send_lat -n 5 -c UC",
    "ib_read_bw -n 8 -s 64 --rate_limit_type=SW --rate_units=p --rate_limit 1000",
    "ib_send_bw -n 8 -s 64 -g -M 0:0:0:0:0:0:0:0:0:0:255:255:224:0:0:1",
    "ib_read_lat -n 5 --latency_gap 100",
];

fn side_by_side() -> String {
    // The originals spend most of their time asleep, so they run in parallel.
    let (mut script, patience) = (String::new(), preload("connect_after_listen"));
    for (number, command) in COMMANDS.iter().enumerate() {
        let port = 9000 + number;
        script += &format!("pair real{number} {port} 192.0.2.1 env {patience} {command} -x 1 &\n");
    }
    script += "wait\n";
    for (number, command) in COMMANDS.iter().enumerate() {
        script += &format!("pair ours{number} 9100 192.0.2.1 $putget {command} -x 1\n");
    }
    script
}

fn every_tool_prints_as_the_original(output: &Output) {
    for (number, command) in COMMANDS.iter().enumerate() {
        for end in ["client", "server"] {
            let [theirs, ours] =
                ["real", "ours"].map(|who| kept(output, &format!("{who}{number}.{end}"), 0).stdout);
            assert_eq!(form(&ours), form(&theirs), "{command} at the {end}:\n{theirs}\n{ours}");
        }
    }
}

const ENDS_AND_FAULTS: &str = r#"
keep no_device $putget ib_write_bw -d rxe9
keep server $putget ib_write_bw -m 1024 --report_gbits --out_json &
await is_listening 18515
timeout 20 ib_write_bw -x 1 192.0.2.1
keep other $putget ib_read_bw 192.0.2.1
keep all $putget ib_write_bw -a 192.0.2.1 -n 1 --out out --out_json_f all.json -y 1000
wait
pair timed 9000 192.0.2.1 $putget ib_send_lat -D 1
keep endless.server $putget ib_send_bw &
$putget ib_send_bw --run_inf -D 1 -s 8 -t 8 192.0.2.1 >endless 2>endless.err & client=$!
has_two_rows() { [ "$(grep -c '^ 8 ' endless)" -ge 2 ]; }
await has_two_rows
kill $client; wait $client; echo $? >endless.status; wait
"#;

fn each_end_keeps_its_own_flags_and_faults_are_named(output: &Output) {
    assert_contains(&kept(output, "no_device", 1).stderr, "did you mean `rxe0`?");
    assert_contains(&kept(output, "other", 1).stderr, "`putget ib_write_bw`");

    let (server, client) = (kept(output, "server", 0), kept(output, "all", 1));
    assert_contains(&server.stderr, "both ends must be putget");
    assert_contains(&server.stdout, "BW average[Gb/sec]");
    assert_contains(&client.stdout, " Mtu             : 1024[B]\n");
    assert_contains(&client.stderr, "Mpps is below the limit of 1000");
    let json =
        |name| serde_json::from_slice::<Value>(&std::fs::read(output.path(name)).unwrap()).unwrap();
    let (ours, theirs) = (json("all.json"), json("perftest_out.json"));
    assert_eq!(ours["test_info"]["test"], "RDMA_Write_BW_Test");
    assert_eq!(ours["all_results"].as_array().unwrap().len(), 23);
    let [mebibytes, gigabits] =
        [ours, theirs].map(|file| file["results"]["BW_average"].as_f64().unwrap());
    let rows = output.rows();
    rows.iter().for_each(|row| row.assert("measured", ""));
    for bytes_per_s in [mebibytes * 1_048_576.0, gigabits * 125e6] {
        assert!((bytes_per_s / rows[22].number("bytes_per_s") - 1.0).abs() < 1e-3);
    }

    assert_contains(&kept(output, "timed.client", 0).stdout, "tps average\n 2    ");
    for end in ["endless", "endless.server"] {
        assert!(kept(output, end, 0).stdout.matches("\n 8     ").count() >= 2);
    }
}

const FLAGS_OF_SCRIPTS: &str = r#"
both() { local name=$1; shift; pair $name 9100 192.0.2.1 $putget "$@"; }
both listed ib_write_lat -n 7 -H -U --numa_node 0 -W hw_counters/sent_pkts --flow_label 1,2 -L 9
both cycles ib_send_lat -n 7 -C -H --send_with_imm --recv_post_list 3 --cqe_poll 1 -X 0
both paced ib_write_bw -D 1 -s 1000 --cpu_util --rate_limit 0.001 --rate_limit_type SW
both ipv6 ib_send_bw -n 600 -s 8 -c UC --recv_post_list 8 --ipv6
echo 0xdeadbeef,0x01020304 >words
both group ib_send_lat -n 5 -g --payload_file_path words
keep no_words $putget ib_read_bw 192.0.2.1 --payload_file_path absent
both group6 ib_send_bw -n 50 -s 8 -g --ipv6
both dual ib_write_bw -n 5 -O
keep run $putget run --transport verbs --op put --mode bandwidth,completion --size 64 --iterations 40 \
  --warmup 0 --repeats 1 --timeout 60s --threads 2 --option second-port=rxe0:1 --option qp-type=uc \
  --option qps=2 --option put=write --option put=write-imm --out out
"#;

fn the_flags_of_scripts_work_on_soft_roce() {
    let queues = "export UCX_IB_RX_QUEUE_LEN=128 UCX_IB_RX_BUFS_GROW=128 UCX_IB_TX_BUFS_GROW=128";
    let uct = uct_lines("rc", "ucx_perftest", "-x rc_verbs -d rxe0:1");
    let output =
        putget("").in_guest(&format!("{PRELUDE}{FLAGS_OF_SCRIPTS}{queues}\n{uct}true")).exits(0);
    assert_same_uct_lines(&output, "rc");

    let listed = kept(&output, "listed.client", 0).stdout;
    let times = |list: &str| -> Vec<f64> {
        list.lines().map_while(|line| line.split_once(", ")?.1.parse().ok()).collect()
    };
    let [_, mut unsorted, sorted] =
        <[_; 3]>::try_from(Vec::from_iter(listed.split("#, usec\n").map(times))).unwrap();
    unsorted.sort_by(f64::total_cmp);
    assert_eq!([unsorted.len(), sorted.len()], [7, 7], "{listed}");
    assert!(unsorted.iter().zip(&sorted).all(|(a, b)| (a / b - 1.0).abs() < 2e-3), "{listed}");
    let packets = listed.split_once("\thw_counters/sent_pkts=").unwrap().1.lines().next().unwrap();
    assert!(packets.parse::<u64>().unwrap() >= 14, "{listed}");
    let cycles = kept(&output, "cycles.client", 0).stdout;
    assert!(
        cycles.contains("#, cycles\n1, ") && cycles.contains("Send_imm Latency Test"),
        "{cycles}"
    );

    // 1 Mbit/s in messages of 1,000 bytes is 125 a second, and a limit is never exceeded.
    let paced = kept(&output, "paced.client", 0).stdout;
    let row = paced.split_once("CPU_Util[%]\n").unwrap().1.lines().next().unwrap();
    let cells: Vec<f64> = row.split_whitespace().map(|cell| cell.parse().unwrap()).collect();
    assert!(cells[4] <= 126e-6 && (0.0..=100.0).contains(&cells[5]), "{paced}");
    assert_contains(&kept(&output, "ipv6.client", 0).stdout, "GID: 254:128:");
    let group = kept(&output, "group.client", 0).stdout;
    assert_eq!(group.matches("MGID: 00:00:00:00:00:00:00:00:00:00:255:255:239:").count(), 2);
    assert_contains(&kept(&output, "no_words", 2).stderr, "absent: cannot be read");
    assert_contains(&kept(&output, "group6.client", 0).stdout, "MGID: 255:05:");
    assert_contains(&kept(&output, "dual.client", 1).stderr, "port 2");
    kept(&output, "run", 0);
    for row in output.rows() {
        row.assert("measured", "");
        assert!(row["path"].starts_with("UC write") && row["path"].contains("rxe0:1 and rxe0:1"));
    }
}

fn scripts_find_the_connection_types_and_may_use_any_link() {
    for (tool, types) in [("write", "RC/UC"), ("read", "RC"), ("send", "RC/UC/UD")] {
        let mut run = putget("");
        let link = run.folder.path().join(format!("ib_{tool}_bw_nongdr"));
        std::os::unix::fs::symlink(run.command.get_program(), &link).unwrap();
        run.command = std::process::Command::new(link);
        run.command.arg("--help").stdout(Stdio::piped()).stderr(Stdio::piped());
        assert_contains(&run.exits(0).stdout, &format!("-c, --connection=<{types}> "));
    }
}
