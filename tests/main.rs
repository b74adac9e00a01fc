//! Tests of the real binary, with real libraries and processes.
//!
//! A test whose requirement is missing on this machine is skipped, and says so. If
//! `PUTGET_TEST_REQUIRE` names that requirement, the test fails instead. ci/test names everything
//! that it installs.

mod ab;
mod accept;
mod blocks;
mod cluster;
mod command_line;
mod compare;
mod conformance;
mod cuda;
mod declarations;
mod doctor;
mod fabric;
mod faults;
mod import;
mod install;
mod layers;
mod limits;
mod measurement;
mod mercury;
mod nightly;
mod open_loop;
mod perftest;
mod placement;
mod report;
mod settings;
mod snapshots;
mod stored;
mod support;
mod torch_ranks;
mod two_hosts;
mod uct;
mod ucx;
mod verbs;
mod verification;

use libtest_mimic::Arguments;

fn main() {
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    let modules = [
        ab::tests,
        accept::tests,
        blocks::tests,
        cluster::tests,
        command_line::tests,
        compare::tests,
        conformance::tests,
        cuda::tests,
        declarations::tests,
        doctor::tests,
        fabric::tests,
        faults::tests,
        import::tests,
        install::tests,
        layers::tests,
        limits::tests,
        measurement::tests,
        mercury::tests,
        nightly::tests,
        open_loop::tests,
        perftest::tests,
        placement::tests,
        report::tests,
        settings::tests,
        snapshots::tests,
        stored::tests,
        torch_ranks::tests,
        two_hosts::tests,
        uct::tests,
        ucx::tests,
        verbs::tests,
        verification::tests,
    ];
    let tests = modules.iter().flat_map(|tests| tests()).map(support::Test::into_trial);
    libtest_mimic::run(&arguments, tests.collect()).exit();
}
