//! Tests of what scripts and users rely on: files, columns, output streams and exit statuses.

use std::process::Command;

use crate::support::{assert_contains, putget, tests};

tests![
    a_bare_run_measures_what_there_is,
    ranges_units_and_labels_reach_the_results,
    the_binary_needs_no_native_library,
    list_shows_back_ends_and_scenarios,
    every_built_in_has_a_plan,
    the_examples_in_the_help_have_plans,
    a_bad_scenario_is_refused_before_anything_runs,
    bad_flags_are_refused,
    an_earlier_run_is_never_overwritten,
    expectations_decide_the_exit_status,
    an_expectation_is_a_flag_too,
    a_terminal_gets_a_progress_bar[Terminal],
];

const TINY: &str = "run --transport shm --size 8 --mode latency --iterations 200 --repeats 1";

fn ranges_units_and_labels_reach_the_results() {
    let plan = |flags| {
        putget(&format!("plan --mode bandwidth --size 8 --op send {flags}")).exits(0).stdout
    };
    for (flags, first, last, cases) in [
        ("--transport shm --window 1..48", "window=1", "window=48", 7),
        ("--transport shm --rate 10k..1M", "rate=10000/s", "rate=1000000/s", 7),
        ("--transport shm --rate 1GB/s..2.5GB/s", "rate=1GB/s", "rate=2.5GB/s", 3),
        ("--transport verbs --option qps=1..4", "qps=1", "qps=4", 3),
        (
            "--transport ucx --option layout=iov --option stride=64KiB",
            "stride=65536",
            "stride=65536",
            1,
        ),
    ] {
        let ids = plan(flags);
        let ids: Vec<&str> = ids.lines().collect();
        assert!(
            ids.len() == cases && ids[0].ends_with(first) && ids[cases - 1].ends_with(last),
            "{ids:?}"
        );
    }
    let output =
        putget(&format!("{TINY} --rate 10%,800kB/s --arrivals poisson --label commit==1+a"))
            .exits(0);
    let [share, bytes] = output.rows().try_into().unwrap();
    assert_eq!([&share["rate"], &share["arrivals"], &share["commit"]], ["10%", "poisson", "'=1+a"]);
    // Both legs of a ping-pong count, and a schedule is never ahead of itself.
    assert_eq!(bytes.number("offered_ops_per_s"), 200_000.0);
    assert!(
        [share, bytes]
            .iter()
            .all(|row| row.number("ops_per_s") <= 1.01 * row.number("offered_ops_per_s"))
    );
    assert_contains(output.stdout.lines().last().unwrap(), "shm latency 8: 2 measured");
}

fn a_bare_run_measures_what_there_is() {
    let mut bare = putget("");
    bare.command.args(["run", "--iterations", "20", "--repeats", "1"]);
    let output = bare.exits(0);
    assert_contains(&output.stdout, "\nHighest bandwidth for host:host: ");
    assert_contains(output.stdout.lines().last().unwrap(), "quick: ");
    assert!(!output.stdout.contains("warning") && !output.stderr.contains('\u{1b}'));

    let folder = output.path("putget-runs").read_dir().unwrap().next().unwrap().unwrap().path();
    let read = |name| std::fs::read_to_string(folder.join(name)).unwrap();
    assert!(read("results.csv").starts_with(
        "case,transport,op,mode,source_memory,destination_memory,size_bytes,window,outcome,path,\
         verified,iterations,mean_ns,p50_ns,p99_ns,p999_ns,max_ns,bytes_per_s,ops_per_s,reason,"
    ));
    assert_contains(&read("report.html"), "<svg");
    let run = bench_core::os::results_file::read(&folder).unwrap();
    assert_eq!(run.trials.len(), run.header.plan.len());
    assert_eq!(run.hosts.target.env["UCX_NET_DEVICES"], "lo");
    assert!(!run.hosts.target.env.contains_key("PATH"));
}

fn the_binary_needs_no_native_library() {
    let linked = Command::new("ldd").arg(putget("").command.get_program()).output().unwrap().stdout;
    let linked = String::from_utf8(linked).unwrap();
    let is_basic = |line: &str| {
        ["vdso", "ld-linux", "libc.", "libm.", "libgcc_s.", "libdl.", "libpthread.", "librt."]
            .iter()
            .any(|name| line.contains(name))
    };
    assert!(linked.contains("libc.") && linked.lines().all(is_basic), "{linked}");
}

fn list_shows_back_ends_and_scenarios() {
    let stdout = putget("list").exits(0).stdout;
    for wanted in
        ["  shm ", "  tcp ", "  cuda ", "  ucx ", "engine=copy|sm", "  quick ", "  tensor "]
    {
        assert_contains(&stdout, wanted);
    }
}

fn every_built_in_has_a_plan() {
    for (name, _) in scenarios::built_in(transports::REGISTRY).unwrap() {
        let output = putget(&format!("plan {name}")).exits(0);
        assert!(output.stdout.lines().count() > 5 && !output.stdout.contains("managed"));
        assert_eq!(output.path("").read_dir().unwrap().count(), 0);
    }
    let tensor = putget("plan tensor --transport ucx --op get --mode latency").exits(0).stdout;
    assert_contains(&tensor, "ucx get latency host:cuda 40B\nucx get latency host:cuda 588KiB\n");
}

fn the_examples_in_the_help_have_plans() {
    let help = putget("help run").exits(0).stdout;
    let examples: Vec<&str> =
        help.lines().filter_map(|line| line.strip_prefix("  putget run")).collect();
    assert!(examples.len() > 3);
    for example in examples {
        let run_only = ["--out results", "--peer node2", "--token-file token"];
        let flags = run_only.iter().fold(example.to_owned(), |flags, flag| flags.replace(flag, ""));
        putget(&format!("plan {flags}")).exits(0);
    }
}

fn a_bad_scenario_is_refused_before_anything_runs() {
    for (line, message) in [
        ("szie = 8", "unknown key `szie`; did you mean `size`?"),
        ("size = '4KiBB'", "unknown size unit `KiBB`; did you mean `KiB`?"),
        ("duration = 5", "`5` needs a unit, as in `5s`"),
        (
            "memory = 'host:cuda'",
            "no case of this test can run: shm copies with the CPU and cannot share GPU memory; use transport cuda",
        ),
        ("op = 'am'", "no case of this test can run: shm has no am; use put"),
    ] {
        let scenario =
            format!("[[test]]\ntransport = 'tcp'\n\n[[test]]\ntransport = 'shm'\n{line}\n");
        let output = putget("run bad.toml").with_file("bad.toml", scenario).exits(2);
        assert_contains(&output.stderr, &format!("bad.toml:6: {message}"));
        assert!(output.stdout.is_empty() && !output.path("out").exists());
    }
}

fn bad_flags_are_refused() {
    for (flags, message) in [
        ("--size -1", "--size: `-1` is negative"),
        ("--transport cuad", "did you mean `cuda`?"),
        ("--transport cuda --option engin=sm", "did you mean `engine`?"),
        ("--transport cuda --memory host", "--memory: no case of this test can run"),
        ("--iterations 5 --duration 1s", "not both"),
        ("tensro", "did you mean `tensor`?"),
        ("missing.toml", "missing.toml: cannot be read"),
        ("--sise 8", "--size"),
        ("--out /proc/version/x", "cannot make the folder"),
    ] {
        assert_contains(&putget(&format!("run {flags}")).exits(2).stderr, message);
    }
}

fn an_earlier_run_is_never_overwritten() {
    for name in ["out/results.jsonl", "out/results.csv", "out/report.html"] {
        let output = putget(TINY).with_file(name, "mine").exits(2);
        assert_contains(&output.stderr, "already holds a run");
        assert_eq!(std::fs::read_to_string(output.path(name)).unwrap(), "mine");
    }
}

fn expectations_decide_the_exit_status() {
    for (lines, status, printed) in [
        (
            "expect = { min-bandwidth = '1B/s', max-p99 = '1h', path = 'shm', outcome = 'measured' }",
            0,
            "1 measured",
        ),
        ("expect.min-bandwidth = '900TB/s'", 1, "is below min-bandwidth"),
        ("expect.path = 'cuda_ipc'", 1, "which lacks `cuda_ipc`"),
        (
            "numa = [0, 1023]\nexpect.outcome = 'measured'",
            1,
            "the outcome is skipped, not measured",
        ),
        ("numa = 1023\nexpect.outcome = 'skipped'", 0, "1 skipped"),
    ] {
        let run = putget(&format!("{TINY} gate.toml"))
            .with_file("gate.toml", format!("[[test]]\n{lines}"));
        assert_contains(&run.exits(status).stdout, printed);
    }
}

fn an_expectation_is_a_flag_too() {
    let run = |flags| putget(&format!("{TINY} --iterations 2000 --sample-every 1 {flags}"));
    run("--expect max-latency=1h --expect max-p999=1h --expect min-rate=1/s --expect path=shm")
        .exits(0);
    for (flag, status, message) in [
        ("--expect max-latency=1ns", 1, "is above max-latency"),
        ("--expect max-p999=1ns", 1, "is above max-p999"),
        ("--expect min-rate=900G/s", 1, "is below min-rate"),
        ("--expect outcome=skipped,failed", 1, "not skipped or failed"),
        ("--expect max-p9=1us", 2, "did you mean `max-p99`?"),
        ("--expect max-p99", 2, "NAME=VALUE"),
    ] {
        let output = run(flag).exits(status);
        assert_contains(if status == 2 { &output.stderr } else { &output.stdout }, message);
    }
}

fn a_terminal_gets_a_progress_bar() {
    let run = putget("");
    let line = format!("stty cols 100 rows 30; \"$BINARY\" {TINY}");
    let mut script = Command::new("script");
    script.args(["-qec", &line, "/dev/null"]).env("BINARY", run.command.get_program());
    let output = script.env("TERM", "xterm").current_dir(&run.folder).output().unwrap();
    assert_contains(&String::from_utf8_lossy(&output.stdout), "0/1 trials");
}
