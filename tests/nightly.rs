//! Tests of `putget nightly`. ci/benchmark-gates and the simulations measure how often it is right.

use std::fs;
use std::process::Command;
use std::time::Instant;

use serde_json::Value;

use crate::report::{read, then};
use crate::support::processes::eventually;
use crate::support::{Output, assert_contains, putget, tests};

tests![
    a_confirmed_slowdown_fails_until_it_is_accepted[Program("xmllint"), TwoCores],
    a_baseline_stack_confirms_on_the_first_night[TwoCores],
    a_lost_case_or_a_missed_limit_fails,
    a_killed_night_leaves_no_report_that_says_passed[Program("xmllint")],
    a_history_can_be_judged_by_another_metric,
    a_baseline_stack_that_is_the_same_stack_is_named,
    the_history_survives_kills_and_two_jobs,
    bad_input_to_nightly_is_refused_at_once,
    ranks_share_one_night[Namespaces, Program("mpirun.mpich")],
    the_systemd_example_is_valid[Program("systemd-analyze")],
    the_batch_script_runs_under_slurm[Namespaces, Program("slurmd")],
    the_workflow_example_is_valid[Program("actionlint")],
];

/// The threshold is so high that noise cannot fail a night.
const NIGHT: &str = "nightly --history history --threshold 2000% --transport shm --mode latency \
                     --size 8 --duration 1ms --repeats 2";

fn night_file(home: &Output, number: u32) -> std::path::PathBuf {
    home.path(format!("history/nights/{number:06}/night.json"))
}

fn xpath(home: &Output, query: &str) -> String {
    let mut xmllint = Command::new("xmllint");
    let output =
        xmllint.args(["--xpath", query]).arg(home.path("history/junit.xml")).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().into()
}

fn a_confirmed_slowdown_fails_until_it_is_accepted() {
    let home = putget(NIGHT).exits(0);
    assert_contains(&home.stdout, "night 1 passed: 1 new");
    assert!(
        home.stdout.lines().any(|line| line.starts_with("new ") && line.ends_with("s")),
        "{}",
        home.stdout
    );
    // Edit the first night's result to be far faster than this machine can run.
    let mut first: Value = serde_json::from_str(&read(night_file(&home, 1))).unwrap();
    first["cases"][0]["cost"] = 0.001.into();
    fs::write(night_file(&home, 1), first.to_string()).unwrap();

    let mut second = then(&home, NIGHT);
    second.command.env("UCX_TLS", "<tcp>");
    let second = second.exits(1).stdout;
    assert_contains(&second, "more times, it had a time ratio of");
    assert_contains(&second, "changed: UCX_TLS: (none) to <tcp>");
    assert_eq!(xpath(&home, "string(//testcase[failure]/@name)"), "shm put latency host:host 8B");
    assert_contains(&read(home.path("history/summary.md")), "**night 2 failed: 1 worse**");
    assert_contains(
        &read(home.path("history/trend.html")),
        "times slower; UCX_TLS: (none) to &lt;tcp&gt;",
    );

    let page = read(home.path("history/nights/000002/report.html"));
    assert!(page.contains("✕ night 2 failed: 1 worse") && !page.contains("✓ 1 measured</p>"));
    then(&home, "report history/nights/000002 --out again").exits(0);
    assert!(read(home.path("again/report.html")) == page);

    assert_contains(
        &then(&home, &format!("{NIGHT} --accept")).exits(0).stdout,
        "starts a new baseline",
    );
    assert_contains(&then(&home, NIGHT).exits(0).stdout, "night 4 passed: 1 same");
    assert_eq!(xpath(&home, "string(//testsuite/@failures)"), "0");
}

/// The `delay` fault makes each transfer thousands of times slower.
fn a_baseline_stack_confirms_on_the_first_night() {
    let flags =
        "--transport faulty --option fault=delay --mode latency --size 8 --iterations 3 --warmup 0";
    let night = putget(&format!(
        "nightly --history history {flags} --repeats 1 --baseline-option fault=none"
    ));
    let output = night.output();
    assert_contains(&output.stdout, "slower than the baseline stack in ");
    assert_eq!(output.status, Some(1));
}

fn a_lost_case_or_a_missed_limit_fails() {
    let home =
        putget(NIGHT).with_file("gate.toml", "[[test]]\nexpect.min-bandwidth = '900TB/s'").exits(0);
    let gated = then(&home, &format!("{NIGHT} gate.toml")).exits(1);
    assert_contains(&gated.stdout, "is below min-bandwidth");

    // Pretend that the first night measured a case that cannot run now.
    let first = read(night_file(&home, 1)).replace("host:host 8B", "host:host 8B numa=1023:1023");
    fs::write(night_file(&home, 1), first).unwrap();
    assert_contains(
        &then(&home, &format!("{NIGHT} --numa 0,1023")).exits(1).stdout,
        ": 1 broken, 1 vanished, 1 new",
    );
    then(&home, &format!("{NIGHT} --size 16 --accept")).exits(0);
    assert_contains(&then(&home, NIGHT).exits(1).stdout, ": 1 vanished, 1 same");
}

fn a_killed_night_leaves_no_report_that_says_passed() {
    let home = putget(NIGHT).exits(0);
    let mut job = then(&home, &format!("{NIGHT} --warmup 1h"));
    let mut child = job.command.spawn().unwrap();
    eventually(|| home.path("history/nights/000002/results.jsonl").exists().then_some(()));
    child.kill().unwrap();
    job.finish(child);
    then(&home, "report history --out again").exits(0);
    for name in
        ["history/summary.md", "history/junit.xml", "history/trend.html", "again/summary.md"]
    {
        let text = read(home.path(name));
        assert!(text.contains("night 2 has not finished") && !text.contains("passed"), "{text}");
    }
    assert_eq!(xpath(&home, "string(//testsuite/@failures)"), "1");
    assert_contains(&then(&home, NIGHT).exits(0).stdout, "night 3 passed: 1 same");
}

fn a_history_can_be_judged_by_another_metric() {
    let home = putget(NIGHT).exits(0);
    let mut first: Value = serde_json::from_str(&read(night_file(&home, 1))).unwrap();
    first["cases"][0]["other_costs"]["p99"][1] = 0.001.into();
    fs::write(night_file(&home, 1), first.to_string()).unwrap();
    assert_contains(&then(&home, &format!("{NIGHT} --metric p99")).exits(1).stdout, "1 worse");
    assert_contains(&then(&home, NIGHT).exits(0).stdout, "1 same");
}

fn a_baseline_stack_that_is_the_same_stack_is_named() {
    let home = putget(&format!("{NIGHT} --baseline-env LD_LIBRARY_PATH=/nonexistent")).exits(0);
    for text in [read(home.path("history/summary.md")), home.stdout] {
        assert_contains(&text, "so the stack is compared with itself");
    }
}

fn the_history_survives_kills_and_two_jobs() {
    const KILLS: u32 = 12;
    let started = Instant::now();
    let home = putget(NIGHT).exits(0);
    let (whole, first) = (started.elapsed(), read(night_file(&home, 1)));
    for moment in 1..=KILLS {
        let mut job = then(&home, NIGHT);
        let mut child = job.command.spawn().unwrap();
        std::thread::sleep(whole * moment / KILLS);
        child.kill().unwrap();
        job.finish(child);
        assert!(read(home.path("history/trend.html")).contains("</html>"));
    }

    let finished = || (1..=KILLS + 3).filter(|&number| night_file(&home, number).exists()).count();
    let before = finished();
    let jobs = [(); 2].map(|()| {
        let mut job = then(&home, NIGHT);
        (job.command.spawn().unwrap(), job)
    });
    for output in jobs.map(|(child, job)| job.finish(child)) {
        assert!(
            output.status == Some(0) && !output.stderr.contains("damaged"),
            "{}",
            output.stderr
        );
    }
    assert_eq!((finished(), read(night_file(&home, 1))), (before + 2, first));
    let page = read(home.path("history/trend.html"));
    assert_contains(&page, &format!("The history has {} nights", before + 2));
    then(&home, "report history").exits(0);
    assert!(read(home.path("history/trend.html")) == page);

    let link = r#"href="nights/000001/report.html""#;
    std::fs::remove_file(home.path("history/nights/000001/report.html")).unwrap();
    then(&home, "report history").exits(0);
    assert!(page.contains(link) && !read(home.path("history/trend.html")).contains(link));
}

fn bad_input_to_nightly_is_refused_at_once() {
    for (flags, message) in [
        ("--history run", "run holds a run"),
        ("--history mine", "mine/summary.md is not putget's to replace"),
        ("--history mine/summary.md", "making the history mine/summary.md"),
        ("--history h --baseline-option libary=x", "did you mean `library`?"),
        ("--history h --baseline-option library=old/libucp.so", "as in ucx.library=old/libucp.so"),
        ("--history h --baseline-option ucx.library=old/ucp.so", "there is no file old/ucp.so"),
        ("--history h --baseline-env LD_LIBARY_PATH=/opt", "did you mean LD_LIBRARY_PATH?"),
        ("--history h --budget 1m", "--budget is for a baseline stack"),
        ("--history h --baseline-env PATH", "NAME=VALUE"),
        ("--history h missing.toml", "missing.toml: cannot be read"),
    ] {
        let job = putget(&format!("nightly {flags}")).with_file("run/results.jsonl", "");
        let refused = job.with_file("mine/summary.md", "mine").exits(2);
        assert_contains(&refused.stderr, message);
        assert!(!refused.path("h").exists() && read(refused.path("mine/summary.md")) == "mine");
    }
}

fn ranks_share_one_night() {
    let job = putget("");
    let flags =
        "--transport tcp --pattern ring --mode bandwidth --size 8 --iterations 200 --repeats 1";
    let script =
        format!("ip link set lo up && mpirun.mpich -n 3 \"$0\" nightly --history history {flags}");
    let mut launcher = Command::new("unshare");
    launcher.args(["--net", "sh", "-c", &script]).arg(job.command.get_program());
    let output = launcher.current_dir(&job.folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let history = job.folder.path().join("history");
    assert_contains(&read(history.join("summary.md")), "night 1 passed: 1 new");
    assert_contains(&read(history.join("nights/000001/report.html")), "Rank by rank");
    let night: Value =
        serde_json::from_str(&read(history.join("nights/000001/night.json"))).unwrap();
    assert!((0..3).all(|canary| night["canaries"][canary].is_f64()), "{night}");
}

#[track_caller]
fn assert_silent(linter: &mut Command) {
    let output = linter.output().unwrap();
    assert!(
        output.status.success() && output.stdout.is_empty() && output.stderr.is_empty(),
        "{output:?}"
    );
}

fn the_systemd_example_is_valid() {
    let units = putget("");
    let (folder, binary) = (units.folder.path(), units.command.get_program().to_str().unwrap());
    let names = ["putget-nightly.service", "putget-nightly.timer"];
    for name in names {
        let unit = read(format!("ci/nightly/{name}")).replace("/usr/local/bin/putget", binary);
        fs::write(folder.join(name), unit).unwrap();
    }
    assert_silent(
        Command::new("systemd-analyze").arg("verify").args(names.map(|name| folder.join(name))),
    );
}

fn the_batch_script_runs_under_slurm() {
    let job = putget("").with_file("my.toml", "[[test]]\ntransport = 'tcp'\nsize = 8\nrepeats = 1");
    let ci = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("ci");
    let mut cluster = Command::new(ci.join("slurm-cluster"));
    cluster.args(["sbatch", "--wait", "--output=log"]).arg(ci.join("nightly/nightly.sbatch"));
    cluster.args(["my.toml", "history", "--iterations", "100"]);
    let output =
        cluster.env("PUTGET", job.command.get_program()).current_dir(&job.folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_contains(&read(job.folder.path().join("log")), "night 1 passed: 2 new");
}

fn the_workflow_example_is_valid() {
    assert_silent(Command::new("actionlint").arg("ci/nightly/github-workflow.yml"));
}
