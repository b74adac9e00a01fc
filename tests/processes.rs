//! A crash or a hang costs one case, and nothing is left behind.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::support::{Putget, assert_contains, putget, tests};

tests![
    a_crash_a_hang_and_an_error_each_cost_one_case,
    a_killed_worker_leaves_no_segment,
    a_worker_or_agent_killed_from_outside_costs_one_case,
    a_stopped_worker_times_out,
    workers_die_with_the_supervisor,
    an_interrupted_run_keeps_its_results,
];

fn a_crash_a_hang_and_an_error_each_cost_one_case() {
    let faults = "--target-option fault=crash --target-option fault=hang --target-option fault=error \
                  --target-option fault=none";
    let flags = "--size 8 --mode latency --iterations 50 --repeats 2 --timeout 1s";
    let output = putget(&format!("run --transport faulty {flags} {faults}")).exits(1);
    let [crash, hang, error, none] = output.rows().try_into().unwrap();
    crash.assert("crashed", "the target died of SIGABRT while making the first transfers");
    crash.assert("crashed", "the target printed: FATAL: a planted crash");
    hang.assert("timed-out", "the target was making the first transfers");
    error.assert("failed", "target: a planted error");
    none.assert("measured", "");
    assert_eq!(output.record().trials.len(), 5, "only the sound case is repeated");
    assert_contains(&output.stdout, "1 measured, 1 failed, 1 timed-out, 1 crashed");
}

fn a_killed_worker_leaves_no_segment() {
    for (fault, outcome) in [("crash", "crashed"), ("hang", "timed-out")] {
        let segment = format!("/dev/shm/putget-test-{}", std::process::id());
        let flags =
            format!("--option fault={fault} --initiator-option segment={segment} --timeout 1s");
        let output =
            putget(&format!("run --transport faulty --size 8 --mode bandwidth {flags}")).exits(1);
        output.only_row().assert(outcome, "");
        assert!(!Path::new(&segment).exists());
    }
}

pub fn children(process: u32) -> Vec<u32> {
    let parent_of = |id: u32| {
        let stat = bench_core::host::read(format!("/proc/{id}/stat"))?;
        stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse::<u32>().ok()
    };
    let ids = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let mut children: Vec<u32> = ids.filter(|&id| parent_of(id) == Some(process)).collect();
    children.sort_unstable();
    children
}

pub fn is_running(process: u32) -> bool {
    bench_core::host::read(format!("/proc/{process}/stat"))
        .is_some_and(|stat| !stat.contains(") Z"))
}

#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn signal(process: u32, signal: Signal) {
    kill_process(Pid::from_raw(process as i32).unwrap(), signal).unwrap();
}

/// The second is endless.
pub const THREE_CASES: &str = "\
    [defaults]\ntransport = 'shm'\nmode = 'latency'\nrepeats = 1\ntimeout = '1s'\n\
    [[test]]\nsize = 1\niterations = 9\n\
    [[test]]\nsize = 2\nduration = '1h'\n\
    [[test]]\nsize = 3\niterations = 9\n";

/// A run that has measured one case and is in the middle of an endless one, with a third to come.
struct Underway {
    putget: Putget,
    supervisor: Child,
    agents: Vec<u32>,
    workers: Vec<u32>,
}

fn underway() -> Underway {
    let mut putget = putget("run three.toml").with_file("three.toml", THREE_CASES);
    let supervisor = putget.command.process_group(0).spawn().unwrap();
    eventually(|| bench_core::journal::read(&putget.folder.path().join("out")).ok()?.trials.pop());
    let agents = children(supervisor.id());
    let workers: Vec<u32> = agents.iter().flat_map(|&agent| children(agent)).collect();
    assert_eq!((agents.len(), workers.len()), (2, 2));
    Underway { putget, supervisor, agents, workers }
}

impl Underway {
    /// The three outcomes and the second case's reason, once every process has gone.
    fn outcomes(self) -> (String, String) {
        let output = self.putget.finish(self.supervisor);
        assert_eq!(output.status, Some(1), "{}", output.stderr);
        eventually(|| {
            (!self.agents.iter().chain(&self.workers).any(|&id| is_running(id))).then_some(())
        });
        let rows = output.rows();
        let outcomes: Vec<&str> = rows.iter().map(|row| &row["outcome"]).collect();
        (outcomes.join(" "), rows[1]["reason"].into())
    }
}

fn a_worker_or_agent_killed_from_outside_costs_one_case() {
    for victim in 0..4 {
        let run = underway();
        signal([&run.workers[..], &run.agents].concat()[victim], Signal::KILL);
        let (outcomes, reason) = run.outcomes();
        assert_eq!(outcomes, "measured crashed measured", "{reason}");
        assert_contains(&reason, "died of SIGKILL");
    }
}

fn a_stopped_worker_times_out() {
    let run = underway();
    signal(run.workers[1], Signal::STOP);
    assert_eq!(run.outcomes().0, "measured timed-out measured");
}

fn workers_die_with_the_supervisor() {
    let mut run = underway();
    run.supervisor.kill().unwrap();
    eventually(|| (!run.agents.iter().chain(&run.workers).any(|&id| is_running(id))).then_some(()));
    assert_eq!(run.putget.finish(run.supervisor).record().trials.len(), 1);
}

fn an_interrupted_run_keeps_its_results() {
    let run = underway();
    kill_process_group(Pid::from_child(&run.supervisor), Signal::INT).unwrap();
    assert_eq!(
        run.outcomes(),
        ("measured skipped skipped".into(), "the run was interrupted".into())
    );
}
