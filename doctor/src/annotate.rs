//! Applies the rules to the results of `putget run`.

use std::collections::HashMap;

use bench_core::control::supervisor::Supervisor;
use bench_core::model::case::{Case, Mode, Op};
use bench_core::model::facts::Facts;
use bench_core::model::finding::Finding;
use bench_core::model::path::DataPath;
use bench_core::model::record::{Record, Run, TrialRecord};
use bench_core::os::results_file::ResultsWriter;
use bench_core::{Result, Side};

use crate::diagnostics::library_facts;
use crate::machine::Machine;
use crate::probe_result::{self, ProbeResult};
use crate::rules::{self, RunContext};

/// Appends a record for each finding that explains one of the run's cases.
pub fn annotate(supervisor: &mut Supervisor, writer: &mut ResultsWriter) -> Result<()> {
    let probes = probes(writer.run());
    let is_remote = supervisor.is_remote();
    // Collecting facts takes time, and they cannot explain a case that worked within one host
    // without RDMA.
    let needs_facts = |probe: &ProbeResult| !probe.works() || probe.over_rdma() || is_remote;
    let sides = if !probes.iter().any(needs_facts) || supervisor.is_interrupted() {
        &[]
    } else {
        &Side::BOTH[..if is_remote { 2 } else { 1 }]
    };
    let machines: Vec<Facts> = sides.iter().map(|&side| facts(supervisor, side, &probes)).collect();
    findings(&machines, &probes, is_remote)
        .try_for_each(|(case, finding)| writer.append(Record::Finding { case, finding }))
}

/// Gives findings to a stored run that has none. Its machines cannot be asked any more, so only the
/// rules that need nothing but the results apply.
pub fn annotate_stored(run: &mut Run) {
    let is_imported =
        |trial: &TrialRecord| trial.measurement.as_ref().is_some_and(|m| m.imported.is_some());
    if !run.findings.is_empty() || run.trials.iter().any(is_imported) {
        return;
    }
    for trial in &mut run.trials {
        let text = trial.measurement.as_ref().map(|measurement| measurement.path.clone());
        trial.path = DataPath::parse(text.unwrap_or_default());
    }
    let [initiator, target] = Side::BOTH.map(|side| run.hosts[side].facts.get("hostname"));
    let (is_remote, probes) = (initiator != target, probes(run));
    // The causes of a failure are not stored, so it cannot be said that none of them is known.
    let found =
        findings(&[], &probes, is_remote).filter(|(_, finding)| finding.rule != "transfer-fails");
    for (case, finding) in found {
        run.findings.entry(case).or_default().push(finding);
    }
}

/// Returns each finding with the id of each case that it explains.
fn findings(
    machines: &[Facts],
    probes: &[ProbeResult],
    is_remote: bool,
) -> impl Iterator<Item = (String, Finding)> {
    let diagnoses = rules::apply(machines, probes, RunContext { is_remote, is_run: true });
    diagnoses.into_iter().flat_map(move |diagnosis| {
        diagnosis
            .probes
            .into_iter()
            .map(move |index| (probes[index].case.id(), diagnosis.finding.clone()))
    })
}

fn probes(run: &Run) -> Vec<ProbeResult> {
    let mut trials: HashMap<&str, Vec<&TrialRecord>> = HashMap::new();
    run.trials.iter().for_each(|trial| trials.entry(&trial.case).or_default().push(trial));
    let of = |case: &Case| ProbeResult::of(&case.transport, case, trials.get(case.id().as_str())?);
    let mut probes: Vec<ProbeResult> = run.header.plan.iter().filter_map(of).collect();
    probe_result::compare(&mut probes);
    probes
}

/// Collects one side's facts. If that side no longer answers, the result is empty, and only the
/// rules that need no facts can match.
fn facts(supervisor: &mut Supervisor, side: Side, probes: &[ProbeResult]) -> Facts {
    let mut facts = supervisor.survey(side, &Default::default()).unwrap_or_default();
    let failed = probes.iter().find(|probe| probe.on_gpu() && !probe.works() && probe.over_rdma());
    if let Some(probe) = failed.filter(|_| Machine(&facts).has_gpu()) {
        for transport in ["cuda", "verbs"] {
            let default_case = Case::new(transport, Op::Put, Mode::Latency, 8);
            facts.extend(library_facts(
                supervisor,
                side,
                if probe.by(transport) { &probe.case } else { &default_case },
            ));
        }
    }
    facts
}
