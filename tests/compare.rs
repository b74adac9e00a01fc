//! `putget compare`.

use bench_core::journal::Journal;
use bench_core::record::{Outcome, Record, Trial};

use crate::report::{read, then};
use crate::support::{Need, Output, assert_contains, putget, tests};

tests![
    the_exit_status_is_the_gate,
    one_run_finds_the_slow_get_of_the_newer_ucx[UcxOld, UcxNew, TwoCores],
];

/// Stores the run again under a name, with each operation taking 100 ns, and then a change.
fn store_changed(ran: &Output, name: &str, change: impl Fn(&mut Trial)) {
    let run = ran.record();
    std::fs::create_dir(ran.path(name)).unwrap();
    let mut journal = Journal::create(&ran.path(name), run.header).unwrap();
    for mut trial in run.trials {
        let measurement = trial.measurement.as_mut().unwrap();
        measurement.elapsed_ns = 100 * measurement.operations;
        change(&mut trial);
        journal.append(Record::Trial(trial.into())).unwrap();
    }
}

fn the_exit_status_is_the_gate() {
    let ran = putget("run --transport shm --size 8 --iterations 100").exits(0);
    store_changed(&ran, "base", |_| {});
    store_changed(&ran, "slow", |trial| trial.measurement.as_mut().unwrap().elapsed_ns *= 2);
    store_changed(&ran, "gone", |trial| {
        (trial.outcome, trial.measurement) = (Outcome::Skipped, None)
    });
    then(&ran, "run --transport shm --size 16 --iterations 10 --repeats 1 --out other").exits(0);
    for (arguments, status, printed) in [
        ("base base", 0, "2 same"),
        ("base slow", 1, "slow against base: 2 worse"),
        ("base slow --threshold 150%", 0, "2 same"),
        ("slow base/results.jsonl", 0, "2 better"),
        ("base gone", 1, "2 broken"),
        ("base other", 2, "no case in common"),
        ("base", 2, "<NEW>"),
        ("base --by szie", 2, "the choices are mode, window"),
        ("base slow --threshold 0.05", 2, "such as `5%`"),
    ] {
        let output = then(&ran, &format!("compare {arguments}")).exits(status);
        assert_contains(if status == 2 { &output.stderr } else { &output.stdout }, printed);
    }
}

/// It is tens of times slower, so no noise decides this.
fn one_run_finds_the_slow_get_of_the_newer_ucx() {
    let libraries = format!("{} {}", Need::UcxOld.option(), Need::UcxNew.option());
    let flags = "--transport ucx --op get --mode latency --size 8 --duration 10ms --repeats 5";
    let ran = putget(&format!("run {flags} {libraries}")).exits(0);
    let compared = then(&ran, "compare out --by library --out versions").exits(1);
    for text in [compared.stdout, read(ran.path("versions/report.html"))] {
        for wanted in
            ["Worst: ucx get latency host:host 8B is ", "1.13", "1.22", "; was bcopy over"]
        {
            assert_contains(&text, wanted);
        }
    }
}
