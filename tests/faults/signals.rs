//! A run that is told to stop keeps what it has measured, says that it is incomplete, and cleans up.

use std::fs;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use bench_core::os::{host, results_file};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::Stack;
use crate::support::processes::*;
use crate::support::{Output, assert_contains, putget, tests};

tests![
    a_signal_to_every_process_ends_a_run_as_ctrl_c_does[FabricOld],
    an_open_loop_keeps_its_finished_batches,
    a_run_that_lacks_repeats_is_marked,
    a_run_that_is_interrupted_at_its_end_lacks_nothing,
];

/// Clock ticks that a process has spent on a CPU.
fn cpu_ticks(process: u32) -> u64 {
    let stat = host::read(format!("/proc/{process}/stat")).unwrap_or_default();
    let fields = stat.rsplit_once(") ").map_or("", |(_, rest)| rest).split(' ');
    fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

/// Runs `THREE_CASES`. Once a worker has used `spinning` of CPU time in the endless case, this calls
/// `stop` with the ids of all the run's processes.
fn stopped(flags: &str, spinning: Duration, stop: impl Fn(&[u32])) -> Output {
    let before = segments();
    let mut run = putget(&format!("run three.toml --timeout 10s {flags}"));
    run = run.with_file("three.toml", THREE_CASES);
    let supervisor = run.command.process_group(0).spawn().unwrap();
    eventually(|| results_file::read(&run.folder.path().join("out")).ok()?.trials.pop());
    let agents = children(supervisor.id());
    let workers: Vec<u32> = agents.iter().flat_map(|&agent| children(agent)).collect();
    let spent = || workers.iter().map(|&worker| cpu_ticks(worker)).max().unwrap();
    let wanted = spent() + spinning.as_millis() as u64 / 10;
    eventually(|| (spent() >= wanted).then_some(()));
    stop(&[vec![supervisor.id()], agents, workers].concat());

    let output = run.finish(supervisor);
    assert_eq!(output.status, Some(1), "{}", output.stderr);
    assert_nothing_left(output.folder.path(), &before);
    output
}

fn pid(process: u32) -> Pid {
    Pid::from_raw(process as i32).unwrap()
}

fn ctrl_c(processes: &[u32]) {
    kill_process_group(pid(processes[0]), Signal::INT).unwrap();
}

#[track_caller]
fn assert_cut_short(output: &Output) {
    let [first, second, third] = output.rows().try_into().unwrap();
    [&first, &second].iter().for_each(|row| row.assert("measured", ""));
    assert!(!first["warnings"].contains("cut-short"));
    assert_contains(&second["warnings"], "cut-short");
    third.assert("skipped", "the run was interrupted");
    let page = fs::read_to_string(output.path("out/report.html")).unwrap();
    for text in [&output.stdout, &page] {
        assert_contains(text, "cut short after 1 of 3 trials");
    }
    assert_eq!(fs::read_dir(output.path("out")).unwrap().count(), 3, "no partial file is left");
}

pub fn an_interrupted_run_keeps_its_finished_batches(stack: &Stack) {
    let flags = format!("--warmup 0 {}", stack.flags());
    assert_cut_short(&stopped(&flags, Duration::from_millis(600), ctrl_c));
}

fn a_signal_to_every_process_ends_a_run_as_ctrl_c_does() {
    for signal in [Signal::TERM, Signal::HUP, Signal::INT] {
        // A worker may already have exited by the time it is signalled.
        let all = |all: &[u32]| all.iter().rev().for_each(|&id| _ = kill_process(pid(id), signal));
        assert_cut_short(&stopped(
            "--warmup 0 --transport fabric",
            Duration::from_millis(600),
            all,
        ));
    }
}

fn an_open_loop_keeps_its_finished_batches() {
    assert_cut_short(&stopped("--warmup 0 --rate 1k", Duration::from_millis(600), ctrl_c));
}

/// A killed run has no `interrupted` record. Its results file just lacks the last lines.
fn a_run_that_lacks_repeats_is_marked() {
    let run = "run --transport shm --mode latency --size 8 --iterations 200 --repeats 20";
    let script = r#""$@" && mkdir killed && grep -m 3 '"trial"' out/results.jsonl >trials &&
        head -n 1 out/results.jsonl | cat - trials >killed/results.jsonl && "$1" report killed --out killed"#;
    let output = putget(run).in_script(script).exits(0);
    let page = |run| fs::read_to_string(output.path(run).join("report.html")).unwrap();
    assert_contains(&page("killed"), "cut short after 3 of 20 trials");
    assert!(!page("out").contains("cut short"));
}

fn a_run_that_is_interrupted_at_its_end_lacks_nothing() {
    let run = "run --transport shm --op put --mode latency --size 8 --iterations 200 --repeats 2";
    let script =
        r#""$@" && echo '{"record":"interrupted"}' >>out/results.jsonl && "$1" report out"#;
    let output = putget(run).in_script(script).exits(0);
    assert_contains(&output.stdout, "1 measured, interrupted after all planned trials");
}
