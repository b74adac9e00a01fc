//! Tests of `putget ucx_perftest`.

use std::path::Path;
use std::process::{Command, Stdio};

use super::{PRELUDE, kept, shape};
use crate::support::{Need, Output, assert_contains, putget, tests};

tests![
    every_test_prints_as_the_original[UcxOld, Namespaces],
    client_and_server_print_as_the_originals[UcxOld, UcxNew, Namespaces],
    every_host_line_of_ucxs_batch_files_gives_a_row[UcxOld, Shared("ucx-batch-files")],
    every_uct_line_that_the_original_runs_gives_a_row[UcxOld, UcxNew, Namespaces, Shared("ucx-batch-files")],
    a_server_keeps_to_its_address_and_its_token[UcxOld, Namespaces],
    a_link_runs_a_batch_file_from_windows_and_reports[UcxOld],
    a_failed_test_fails_the_batch[UcxOld],
    bad_input_is_refused_before_connecting,
    an_original_at_the_other_end_is_named[UcxOld, Namespaces],
    a_dead_peer_ends_the_test[UcxOld, Namespaces],
];

const FILES: &str = r"
printf 'lat -t tag_lat\nbw -t tag_bw\n' >tests.batch
printf 's8 -s 8\ns64k -s 65536\n' >sizes.batch
";

fn in_namespace(script: &str) -> Output {
    let mut run = putget("");
    let binary = run.command.get_program().to_owned();
    run.command = Command::new("unshare");
    let script = format!("ip link set lo up\n{PRELUDE}{FILES}{script}\ntrue");
    run.command.args(["--net", "bash", "-c", &script, "bash"]).arg(binary).current_dir(&run.folder);
    run.command.env("UCX_NET_DEVICES", "lo").stdout(Stdio::piped()).stderr(Stdio::piped());
    run.exits(0)
}

/// Removes the measured values from a line. A row keeps its label, its iteration count, and where
/// each value ends relative to that count, because UCX releases pad the label differently.
fn form(line: &str) -> String {
    if let Some((start, _)) = line.split_once("127.0.0.1:") {
        return start.into();
    } else if line.starts_with("| AM header") {
        // Older releases misalign the closing bar of this line.
        return line.trim_end_matches([' ', '|']).into();
    } else if line.starts_with(['+', '|']) {
        return line.into();
    }
    let (mut words, mut end) = (Vec::new(), None);
    for word in line.split([' ', ',']) {
        end = end.map(|end| end + if line.contains(',') { 1 } else { word.len() + 1 });
        match end {
            _ if word.is_empty() => {}
            Some(end) => words.push(format!("{}@{end}", shape(word))),
            None => words.push(word.into()),
        }
        end = end.or(word.parse::<u64>().is_ok().then_some(0));
    }
    words.join(" ")
}

#[track_caller]
fn assert_alike(output: &Output, name: &str) {
    let [theirs, ours] =
        ["real", "ours"].map(|who| kept(output, &format!("{who}{name}"), 0).stdout);
    // The number of interim rows depends on the speed, and putget prints UCX's log lines on stderr.
    let is_steady = |line: &&str| !line.contains("[thread ") && !line.contains(" UCX ");
    let forms = |text: &str| text.lines().filter(is_steady).map(form).collect::<Vec<_>>();
    assert!(!ours.is_empty() && forms(&ours) == forms(&theirs), "{name}:\n{theirs}\n{ours}");
}

fn every_test_prints_as_the_original() {
    let tests = "tag_lat tag_bw tag_sync_lat tag_sync_bw ucp_put_lat ucp_put_bw ucp_get ucp_add ucp_fadd \
                 ucp_swap ucp_cswap stream_lat stream_bw ucp_am_lat ucp_am_bw";
    let real = Need::UcxOld.prefix().join("bin/ucx_perftest");
    let output = in_namespace(&format!(
        "for test in {tests}; do
           pair real$test 9000 127.0.0.1 {} -t $test -n 50 -w 5
           pair ours$test 9001 127.0.0.1 $putget ucx_perftest -t $test -n 50 -w 5
         done",
        real.display()
    ));
    for test in tests.split(' ') {
        assert_alike(&output, &format!("{test}.client"));
        assert_alike(&output, &format!("{test}.server"));
    }
}

fn client_and_server_print_as_the_originals() {
    let commands = [
        "-t ucp_am_lat -H 16 -R 99.9 -f",
        "-b tests.batch -f",
        "-t am_bw -x tcp -d lo -D shortiov -s 16,16 -W 4",
        "-t put_lat -x posix -d memory",
        "-t tag_bw -s 1024,1024 -D iov -O 4 -v",
        "-t tag_bw -T 2",
        "-b tests.batch -b sizes.batch",
        "-b tests.batch -b ./sizes.batch -v -f",
    ];
    // The newer library is slow to start, and differs only in its banner and its labels.
    for (library, commands) in [(Need::UcxOld, &commands[..]), (Need::UcxNew, &commands[..3])] {
        let prefix = library.prefix().display().to_string();
        let mut script = format!(
            "export LD_LIBRARY_PATH={prefix}/lib
             keep real {prefix}/bin/ucx_perftest -l -t tag_lat -n 50
             keep ours $putget ucx_perftest -l -t tag_lat -n 50\n"
        );
        for (number, flags) in commands.iter().enumerate() {
            script += &format!(
                "pair real{number} 9000 127.0.0.1 {prefix}/bin/ucx_perftest -n 20 -w 2 {flags}
                 pair ours{number} 9001 127.0.0.1 $putget ucx_perftest -n 20 -w 2 {flags}\n"
            );
        }
        let output = in_namespace(&script);
        assert_alike(&output, "");
        for number in 0..commands.len() {
            assert_alike(&output, &format!("{number}.client"));
            assert_alike(&output, &format!("{number}.server"));
        }
    }
}

fn every_host_line_of_ucxs_batch_files_gives_a_row() {
    let folder = Need::Shared("ucx-batch-files").prefix();
    for (file, flags) in [
        ("test_types_ucp", ""),
        ("test_types_ucp_amo", ""),
        ("test_types_ucp_rma", ""),
        ("msg_pow2", "-t tag_bw"),
        ("msg_pow2_iov", "-t tag_lat -D iov,iov"),
        ("msg_pow2_large", "-t ucp_put_bw"),
    ] {
        // The two largest messages would take up to 8 GiB of memory.
        let text = std::fs::read_to_string(folder.join(file)).unwrap();
        let text = text.split("\n1073741824 ").next().unwrap();
        let tests = text.lines().filter(|line| !line.starts_with('#') && !line.trim().is_empty());
        let (on_gpu, on_host): (Vec<_>, Vec<_>) = tests.partition(|line| line.contains("cuda"));

        let mut run = putget(&format!("ucx_perftest -l -v -f {flags} -b {file} -b few"))
            .with_file(file, text);
        run.command.env("CUDA_VISIBLE_DEVICES", "");
        let output = run.with_file("few", "few -n 1 -w 0").exits(0);
        let labels =
            output.stdout.lines().filter_map(|row| Some(row.split_once(",few,")?.0)).skip(1);
        assert!(
            labels.eq(on_host.iter().filter_map(|line| line.split_whitespace().next())),
            "{}",
            output.stdout
        );
        assert_eq!(output.stderr.matches("putget: skipped: ").count(), on_gpu.len());
    }
}

/// A script that runs each line of UCX's own list of UCT tests on a transport. It leaves the labels
/// that the original and putget have a row for in `NAME.real` and `NAME.ours`.
pub fn uct_lines(name: &str, original: &str, transport: &str) -> String {
    let file = Need::Shared("ucx-batch-files").prefix().join("test_types_uct");
    let lines = std::fs::read_to_string(file).unwrap();
    format!(
        "cat >uct.batch <<END\n{lines}\nEND
         pair real 9000 127.0.0.1 {original} -b uct.batch {transport} -s 8 -n 20 -w 2 -v -f
         pair ours 9001 127.0.0.1 $putget ucx_perftest -b uct.batch {transport} -s 8 -n 20 -w 2 -v -f
         for who in real ours; do grep -Eo '^[a-z_]+, *[0-9]' $who.client | cut -d, -f1 >{name}.$who; done
         cat ours.client.err >{name}.err\n"
    )
}

#[track_caller]
pub fn assert_same_uct_lines(output: &Output, name: &str) {
    let [theirs, ours, errors] = ["real", "ours", "err"]
        .map(|ending| std::fs::read_to_string(output.path(format!("{name}.{ending}"))).unwrap());
    assert!(!theirs.is_empty() && !errors.contains("putget: error"), "{name}: {errors}");
    let missing: Vec<_> =
        theirs.lines().filter(|label| ours.lines().all(|own| own != *label)).collect();
    assert!(missing.is_empty(), "{name} lacks {missing:?}: {errors}");
}

fn every_uct_line_that_the_original_runs_gives_a_row() {
    let transports = ["posix -d memory", "sysv -d memory", "cma -d memory", "tcp -d lo"];
    for library in [Need::UcxOld, Need::UcxNew] {
        let prefix = library.prefix().display().to_string();
        let original = format!("{prefix}/bin/ucx_perftest");
        let lines = transports.map(|one| uct_lines(&one[..3], &original, &format!("-x {one}")));
        let output =
            in_namespace(&format!("export LD_LIBRARY_PATH={prefix}/lib\n{}", lines.concat()));
        transports.iter().for_each(|one| assert_same_uct_lines(&output, &one[..3]));
    }
}

fn a_server_keeps_to_its_address_and_its_token() {
    let output = in_namespace(
        "keep server env PUTGET_TOKEN=secret $putget ucx_perftest --bind_source_ip 127.0.0.2 &
         await grep -q 'Waiting' server
         grep -c ' 0200007F:3419 ' /proc/net/tcp >bound
         keep without $putget ucx_perftest 127.0.0.2 -t tag_lat -n 9
         keep wrong env PUTGET_TOKEN=other $putget ucx_perftest 127.0.0.2 -t tag_lat -n 9
         PUTGET_TOKEN=secret $putget ucx_perftest 127.0.0.2 --source_ip 127.0.0.3 -t tag_bw -n 9 -f >merged 2>&1
         wait",
    );
    let read = |name| std::fs::read_to_string(output.path(name)).unwrap();
    assert_eq!(read("bound"), "1\n");
    for refused in ["without", "wrong"] {
        assert_contains(&kept(&output, refused, 1).stderr, "token");
    }
    assert_contains(&kept(&output, "server", 0).stdout, "Accepted connection from 127.0.0.3:");
    // The row follows the five lines of the heading, and the warning names this command's flags.
    let merged = read("merged");
    assert!(merged.lines().nth(5).unwrap().trim_start().starts_with("9 "), "{merged}");
    assert_contains(&merged, "raise -n, or lower -O");
}

fn a_link_runs_a_batch_file_from_windows_and_reports() {
    let text =
        "\u{feff}# sizes\r\n\r\npage -s 4k # -s 1\r\nagain -s 4096\r\nword\t-t UCP_FADD -s 8\r\n";
    let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut run = putget("").with_file("sizes", bytes);
    let link = run.folder.path().join("ucx_perftest");
    std::os::unix::fs::symlink(Path::new(run.command.get_program()), &link).unwrap();
    run.command = Command::new(link);
    run.command
        .args("-l -t tag_bw -n 300 -b sizes -fX --out out".split(' '))
        .current_dir(&run.folder);
    run.command.env("UCX_NET_DEVICES", "lo").stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = run.exits(0);

    let page = output.stdout.lines().find(|line| line.starts_with("page")).unwrap();
    assert_contains(page, "  eager");
    let overall_mebibytes: f64 = page.split_whitespace().nth(6).unwrap().parse().unwrap();
    let stored = &output.measurements()[0];
    let bytes_per_s = 4096e9 * stored.operations as f64 / stored.elapsed_ns as f64;
    assert!((overall_mebibytes - bytes_per_s / 1_048_576.0).abs() < 0.006);
    let rows = output.rows();
    assert_eq!(rows.iter().map(|row| row.number("iterations")).collect::<Vec<_>>(), [600.0, 300.0]);
    rows.iter().for_each(|row| row.assert("measured", ""));
}

fn a_failed_test_fails_the_batch() {
    let batch = "first -H 8\nlost -e\nodd -t ucp_add -s 3\nlast -C";
    let mut run = putget("ucx_perftest -l -t ucp_am_lat -n 9 -vf -b b").with_file("b", batch);
    // No shared-memory transport of this UCX can report a dead peer.
    run.command.env("UCX_TLS", "sm");
    let output = run.exits(1);
    assert!(output.stdout.contains("\nfirst,") && output.stdout.contains("\nlast,"));
    assert_contains(&output.stderr, "error: lost: ");
    assert_contains(&output.stderr, "skipped: odd: add works on one word");
    assert_contains(&output.stderr, "warning: -C has no effect on ucp_am_lat");
}

fn bad_input_is_refused_before_connecting() {
    for (arguments, message) in [
        ("ucx_perftest 127.0.0.1", "no test is named"),
        ("ucx_perftest 127.0.0.1 -t am_lat -x posix", "needs a transport and a device"),
        ("ucx_perftest 127.0.0.1 -t ucp_fadd -s 16", "use size 4 or 8"),
        ("ucx_perftest 127.0.0.1 -b missing", "missing: cannot be read"),
        ("ib_write_bw 127.0.0.1 -S 16", "-S 16: write a number from 0 to 15"),
        ("ib_write_bw 127.0.0.1 -m 1000", "unknown mtu `1000`"),
    ] {
        let output = putget(arguments).exits(2);
        assert_contains(&output.stderr, message);
        assert_eq!(output.stdout, "");
    }
    assert_contains(&putget("ib_send_lat --help").exits(0).stdout, "--use_cuda [N]");
}

/// putget's server keeps waiting after the original connects to it. A putget client that starts
/// before its server keeps retrying.
fn an_original_at_the_other_end_is_named() {
    let output = in_namespace(&format!(
        "real={}/bin/ucx_perftest
         $real -p 9002 >/dev/null 2>&1 & original=$!
         await is_listening 9002
         keep misled $putget ucx_perftest -p 9002 127.0.0.1 -t tag_lat &
         misled=$!
         keep early $putget ucx_perftest -6 ::1 -p 9003 -t tag_lat -n 9 -c 0 &
         keep server $putget ucx_perftest -s 64 &
         await is_listening 13337
         timeout 1 $real 127.0.0.1 -t tag_lat
         keep late $putget ucx_perftest -6 -p 9003
         keep client $putget ucx_perftest localhost -t tag_lat -n 9
         wait $misled; kill $original; wait",
        Need::UcxOld.prefix().display()
    ));
    let advice = "not putget; both ends must be putget, so run `putget ucx_perftest` there";
    assert_contains(&kept(&output, "misled", 1).stderr, advice);
    let server = kept(&output, "server", 0);
    assert_contains(&server.stderr, advice);
    assert_contains(&server.stderr, "here -s 64 has no effect");
    assert_contains(&kept(&output, "client", 0).stdout, "Final:");
    assert_contains(&kept(&output, "early", 0).stdout, "Final:");
    assert_contains(&kept(&output, "late", 0).stdout, "Accepted connection from [::1]:");
}

fn a_dead_peer_ends_the_test() {
    let output = in_namespace(
        "running() { await grep -qs thread $1; }
         $putget ucx_perftest >/dev/null & victim=$!
         keep client $putget ucx_perftest 127.0.0.1 -t tag_bw -n 0 &
         running client; kill -9 $victim; wait
         keep server $putget ucx_perftest &
         $putget ucx_perftest 127.0.0.1 -t tag_lat -n 0 >rows & victim=$!
         running rows; kill -9 $victim; wait",
    );
    let client = kept(&output, "client", 1);
    assert!(client.stdout.contains("\n[thread 0] ") && !client.stdout.contains("Final"));
    assert_contains(&client.stderr, "the server has gone");
    assert_contains(&kept(&output, "server", 1).stderr, "the client left before the end");
}
