//! The code for running a plan, shared by all commands that measure.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bench_core::control::supervisor::Supervisor;
use bench_core::control::supervisor::schedule::{Event, run_plan};
use bench_core::model::record::{FORMAT, Header};
use bench_core::os::results_file::ResultsWriter;
use scenarios::Plan;
use signal_hook::consts::SIGINT;
use transports::REGISTRY;

use crate::output;

/// Returns the current time in RFC 3339 format.
pub fn now() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// Builds the header for a run that starts now.
pub fn header(plan: Plan) -> Header {
    let putget = env!("CARGO_PKG_VERSION").into();
    Header {
        format: FORMAT,
        putget,
        name: plan.name,
        started: now(),
        plan: plan.cases,
        notes: plan.notes,
        labels: plan.labels,
        pairing: None,
    }
}

/// Returns a flag that SIGINT, SIGTERM and SIGHUP set. The flag ends a run and keeps its results so
/// far. After that, only SIGINT ends the program at once. A second SIGTERM does not, because a
/// launcher forwards a SIGTERM that its ranks have already received.
pub fn interruption() -> anyhow::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register_conditional_default(SIGINT, interrupted.clone())?;
    for signal in bench_core::os::signals::to_handle() {
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}

/// Runs the plan in the results file's header, and then records why cases failed or were slow.
pub fn run(supervisor: &mut Supervisor, writer: &mut ResultsWriter) -> anyhow::Result<()> {
    let plan = &writer.run().header.plan;
    let bar = output::progress_bar("trials")?;
    bar.set_length(plan.iter().map(|case| u64::from(case.effort.repeats)).sum());
    let ran = run_plan(supervisor, REGISTRY, writer, |event| match event {
        Event::Starting(case) => bar.set_message(case.id()),
        Event::Added(trials) => bar.inc_length(trials.into()),
        Event::Settled(trials) => bar.inc(trials.into()),
    });
    bar.finish_and_clear();
    ran?;
    Ok(doctor::annotate(supervisor, writer)?)
}
