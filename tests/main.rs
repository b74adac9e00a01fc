//! Tests of the real binary, with real libraries and processes.
//!
//! A test that lacks something here is skipped and says so. If `PUTGET_TEST_REQUIRE` names that
//! thing, as ci/test does for all that it installs, the test fails instead.

mod command_line;
mod conformance;
mod cuda;
mod declarations;
mod fabric;
mod faults;
mod measurement;
mod mercury;
mod processes;
mod support;
mod ucx;
mod verbs;

use libtest_mimic::Arguments;

fn main() {
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    let modules = [
        command_line::tests,
        conformance::tests,
        cuda::tests,
        declarations::tests,
        fabric::tests,
        faults::tests,
        mercury::tests,
        measurement::tests,
        processes::tests,
        ucx::tests,
        verbs::tests,
    ];
    let tests = modules.iter().flat_map(|tests| tests()).map(support::Test::into_trial);
    libtest_mimic::run(&arguments, tests.collect()).exit();
}
