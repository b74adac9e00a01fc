//! Reruns a failed or slow transfer with each change that is known to fix such problems.

use std::time::Duration;

use bench_core::Cause;
use bench_core::model::case::{Case, Op, TrialLength};
use bench_core::model::memory::{Memory, MemoryKind, SrcDst};
use bench_core::model::outcome::Outcome;

use crate::machine::Machine;
use crate::probe_plan::{LARGE, with_option, with_variable};
use crate::probe_result::{ProbeResult, Remedy};

/// Reruns of a slow transfer last longer than a probe, because people will quote the measured gain.
const LENGTH: Duration = Duration::from_millis(100);

#[derive(Clone, PartialEq)]
enum Change {
    Variable(&'static str, String),
    Option(&'static str, &'static str),
    Op(Op),
    /// Replaces VMM and pool memory with that of `cuMemAlloc`.
    PlainMemory,
}

impl Change {
    fn apply(&self, case: &Case) -> Case {
        match self {
            Self::Variable(name, value) => with_variable(case.clone(), name, value),
            Self::Option(name, value) => with_option(case.clone(), name, value),
            Self::Op(op) => Case { op: *op, ..case.clone() },
            Self::PlainMemory => {
                let [source, destination] =
                    case.memory.both().map(|&memory| match memory.kind.stays_on_gpu() {
                        true => Memory { kind: MemoryKind::Cuda, ..memory },
                        false => memory,
                    });
                Case { memory: SrcDst { source, destination }, ..case.clone() }
            }
        }
    }
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Variable(name, value) => write!(f, "{name}={value}"),
            Self::Option(name, value) => write!(f, "{name} {value}"),
            Self::Op(op) => write!(f, "op {op}"),
            Self::PlainMemory => f.write_str("memory cuda"),
        }
    }
}

/// Returns the changes that could help a probe, with the most likely one first.
fn changes(probe: &ProbeResult, machine: Machine, is_remote: bool) -> Vec<Change> {
    let (case, on_gpu) = (&probe.case, probe.on_gpu());
    let is_set =
        |name: &str| probe.variable(name).or(machine.get(&format!("env/{name}"))).is_some();
    let (ucx, fabric, verbs) = (probe.uses_ucx(), probe.uses_fabric(), probe.by("verbs"));
    let rdma = probe.over_rdma() || ucx && machine.active_ports().next().is_some();
    let (fails, message) = (probe.fails(), probe.by("ucx") && case.op == Op::Send);
    let gid = machine.active_ports().find_map(|port| port.number::<u8>("routable-gid"));
    let gid = &gid.filter(|_| rdma && fails).map(|index| index.to_string()).unwrap_or_default();
    let variables = [
        (ucx && is_set("UCX_TLS") && probe.stack != "ucx rc", "UCX_TLS", "all"),
        (ucx && on_gpu && !probe.over_rdma() && !is_remote, "UCX_CUDA_IPC_ENABLE_GET_ZCOPY", "on"),
        (ucx && on_gpu && rdma, "UCX_IB_GPU_DIRECT_RDMA", "no"),
        (ucx && rdma && fails, "UCX_UD_VERBS_ETH_DGID_CHECK", "n"),
        (ucx && !gid.is_empty(), "UCX_IB_GID_INDEX", gid),
        (message, "UCX_RNDV_THRESH", "inf"),
        (message, "UCX_RNDV_SCHEME", "get_zcopy"),
        (message, "UCX_RNDV_SCHEME", "put_zcopy"),
        (ucx && on_gpu && fails, "UCX_MEMTYPE_CACHE", "n"),
        (ucx && probe.outcome == Outcome::Corrupt, "UCX_RCACHE_ENABLE", "n"),
        (fabric && rdma && fails, "FI_UNIVERSE_SIZE", "4"),
        (fabric && !gid.is_empty(), "FI_VERBS_GID_IDX", gid),
        (fabric && (rdma || on_gpu), "FI_MR_CACHE_MAX_COUNT", "0"),
        (fabric && (rdma || on_gpu), "FI_MR_CACHE_MONITOR", "disabled"),
        (fabric && on_gpu, "FI_MR_CUDA_CACHE_MONITOR_ENABLED", "1"),
        (fabric && on_gpu, "FI_HMEM_DISABLE_P2P", "1"),
    ];
    // A library that refuses a transfer outright has already given the reason. Only a change of
    // UCX_TLS can help then.
    let is_refused = probe.outcome == Outcome::Skipped;
    let mut changes: Vec<Change> = variables
        .into_iter()
        .filter(|&(applies, name, _)| applies && (!is_refused || name == "UCX_TLS"))
        .map(|(_, name, value)| Change::Variable(name, value.into()))
        .collect();

    changes
        .splice(0..0, (probe.has_framework_memory() && !is_refused).then_some(Change::PlainMemory));
    let (by_fabric, by_mercury) = (probe.by("fabric"), probe.by("mercury"));
    let options = [
        (verbs && on_gpu && fails, "gpu-registration", "peermem"),
        (verbs && fails && case.op != Op::Register, "mtu", "1024"),
        (verbs && probe.outcome == Outcome::Corrupt, "relaxed-ordering", "off"),
        (by_fabric && !is_remote, "provider", "shm"),
        (by_fabric && !on_gpu, "provider", "tcp"),
        (by_mercury && !is_remote, "protocol", "ofi+shm"),
        (by_mercury, "protocol", "ucx"),
    ];
    let others = options.into_iter().filter(|&(applies, name, value)| {
        applies && !is_refused && case.option(name) != Some(value)
    });
    changes.extend(others.map(|(_, name, value)| Change::Option(name, value)));
    if !is_refused && !by_mercury && matches!(case.op, Op::Put | Op::Get | Op::Send) {
        let ops = [Op::Send, Op::Put].into_iter().filter(|&op| op != case.op);
        changes.extend(ops.map(Change::Op));
    }
    changes
}

/// Chooses the probes to try remedies on, and returns the index and the changes of each. Every slow
/// probe is chosen. When several probes fail the same way, only one is chosen, because each failure
/// requires new workers.
fn failures(
    probes: &[ProbeResult],
    machine: Machine,
    is_remote: bool,
) -> Vec<(usize, Vec<Change>)> {
    let mut chosen: Vec<(usize, Vec<Change>)> = Vec::new();
    for (index, probe) in probes.iter().enumerate() {
        let is_similar = |other: &ProbeResult| {
            let symptom =
                |a: &ProbeResult| (a.outcome, a.on_gpu(), a.fails() && a.case.op.is_message());
            other.stack == probe.stack && symptom(other) == symptom(probe)
        };
        let is_new = || !chosen.iter().any(|(other, _)| is_similar(&probes[*other]));
        let is_excluded = probe.has(Cause::NoGpuTransport)
            && probe.variable("UCX_TLS").or(machine.get("env/UCX_TLS")).is_some();
        // No library setting can work around the limit on locked memory.
        let may_be_cured = probe.fails() && !probe.hits_memlock();
        let is_representative = probe.case.op == Op::Send && probe.case.size == LARGE;
        if probe.is_slow() || (may_be_cured || is_excluded && is_representative) && is_new() {
            chosen.push((index, changes(probe, machine, is_remote)));
        }
    }
    chosen
}

/// Runs a case. The arguments are the name of the stack, the case, and the progress as (finished
/// runs, total runs).
pub type Rerun<'r> = dyn FnMut(&str, &Case, (usize, usize)) -> Option<ProbeResult> + 'r;

/// Tries the remedies and stores their results in `probes`. Stops early and returns `None` if
/// `rerun` returns `None`.
pub fn try_all(
    probes: &mut [ProbeResult],
    machine: Machine,
    is_remote: bool,
    rerun: &mut Rerun,
) -> Option<()> {
    let mut failures = failures(probes, machine, is_remote);
    let (mut done, total) = (0, failures.iter().map(|(_, changes)| 1 + changes.len()).sum());
    let mut run = |stack: &str, case: &Case| {
        done += 1;
        rerun(stack, case, (done - 1, total))
    };

    // First rerun each probe unchanged. Otherwise a transient problem would make every change look
    // like a cure.
    for (index, changes) in &mut failures {
        let probe = &mut probes[*index];
        if probe.is_slow() {
            probe.case.effort.length = TrialLength::Duration(LENGTH);
        }
        let again = run(&probe.stack, &probe.case)?;
        if again.works() != probe.works() {
            changes.clear();
            if again.works() {
                probe.reason += "; it worked when tried again";
                continue;
            }
        }
        *probe = again;
    }
    crate::probe_result::compare(probes);
    failures.retain(|(index, _)| probes[*index].is_slow() || !probes[*index].works());

    // Probes that get the same change run one after another, because they can share workers.
    while let Some(change) = failures.iter().find_map(|(_, changes)| changes.first().cloned()) {
        for (index, changes) in &mut failures {
            let Some(place) = changes.iter().position(|other| *other == change) else { continue };
            changes.remove(place);
            let probe = &mut probes[*index];
            let result = run(&probe.stack, &change.apply(&probe.case))?;
            // Stop at the first cure for a hang, because each further remedy could take a whole
            // timeout.
            if probe.outcome == Outcome::TimedOut && result.works() {
                changes.clear();
            }
            probe.remedies.push(Remedy { change: change.to_string(), result });
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use bench_core::Sides;
    use bench_core::measure::backend::Descriptor;

    use super::*;
    use crate::fixtures::{healthy, probe};
    use crate::probe_plan::{DoctorOptions, stacks};
    use crate::probe_result::compare;

    /// Tries remedies on a slow get next to a fast put. `speed` gives the result of each rerun in
    /// GB/s.
    fn try_on_slow_get(speed: impl Fn(&Case) -> &'static str) -> ProbeResult {
        let mut probes = [probe("ucx get cuda:cuda | 0.9"), probe("ucx put cuda:cuda | 95")];
        compare(&mut probes);
        try_all(&mut probes, Machine(&healthy()), false, &mut |_, case, (done, total)| {
            assert!(done < total);
            Some(probe(&format!("ucx {} cuda:cuda | {}", case.op, speed(case))))
        });
        probes[0].clone()
    }

    #[test]
    fn only_the_change_that_helps_is_a_cure() {
        let get =
            try_on_slow_get(|case| match case.env.target.get("UCX_CUDA_IPC_ENABLE_GET_ZCOPY") {
                Some(_) => "99",
                None if case.op == Op::Put => "95",
                None => "0.9",
            });
        let cures = get.remedies.iter().filter(|remedy| get.is_cured_by(remedy));
        let cures: Vec<_> =
            cures.map(|cure| (&cure.change[..], get.gain(cure).unwrap().round())).collect();
        assert_eq!(cures, [("UCX_CUDA_IPC_ENABLE_GET_ZCOPY=on", 110.0), ("op put", 106.0)]);
        assert!(get.remedies.iter().any(|remedy| remedy.change == "op send"));
    }

    #[test]
    fn a_transient_slowdown_is_neither_slow_nor_cured() {
        let get = try_on_slow_get(|_| "90");
        assert!(!get.is_slow() && get.remedies.is_empty());
    }

    #[test]
    fn every_option_that_a_probe_or_a_remedy_sets_is_one_of_the_back_end() {
        let mut facts = healthy();
        facts.insert("mercury/about".into(), "Mercury 2.4.1".into());
        let (machine, timeout) = (Machine(&facts), Duration::from_secs(1));
        let doctor_options =
            DoctorOptions::new(transports::REGISTRY, Vec::new(), Sides::default(), timeout);
        let mut names = BTreeSet::new();
        let stacks = stacks(&doctor_options, Sides::from_fn(|_| machine));
        for case in stacks.into_iter().flat_map(|stack| stack.cases) {
            let mut corrupt = probe("ucx put host | corrupt");
            corrupt.case = case.clone();
            let changed =
                changes(&corrupt, machine, false).into_iter().map(|change| change.apply(&case));
            let backend = Descriptor::find(transports::REGISTRY, &case.transport).unwrap();
            for (name, value) in changed.chain([case.clone()]).flat_map(|case| case.options.target)
            {
                backend.check_option(&name, &value).unwrap();
                names.insert(name);
            }
        }
        assert!(names.len() >= 7, "{names:?}");
    }

    #[test]
    fn only_one_of_several_similar_failures_gets_remedies() {
        let failed = |op| probe(&format!("ucx {op} cuda:cuda | crashed"));
        let probes =
            [failed("put"), failed("get"), failed("send"), probe("ucx put host | failed memlock")];
        let failures = failures(&probes, Machine(&healthy()), false);
        assert_eq!(failures.iter().map(|(index, _)| *index).collect::<Vec<_>>(), [0, 2]);
        assert!(failures[1].1.contains(&Change::Variable("UCX_RNDV_THRESH", "inf".into())));
    }
}
