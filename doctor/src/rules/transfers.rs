//! Rules based on the results of the transfers. The last ones report whatever no other rule has
//! explained.

use bench_core::Cause;
use bench_core::model::outcome::Outcome;
use bench_core::model::units::format_bandwidth;

use super::{RuleInput, RuleMatch, UCX_SELECTORS, list, rules};
use crate::probe_result::ProbeResult;

rules! {
    None =>
        "gpudirect-blocked" blocked, "cpu-touches-gpu-memory" cpu_touches_gpu,
        "scatter-to-cqe" scatter_to_cqe, "stale-data" stale_data, "tcp-fallback" tcp_fallback,
        "emulated" emulated, "slow-path" slow_path, "transfer-fails" fails, "not-possible" not_possible;
}

fn blocked(input: &RuleInput) -> Option<RuleMatch> {
    // A stack that also fails in host memory has a different problem.
    let has_other_problem =
        |probe: &ProbeResult| input.any(|a| a.stack == probe.stack && !a.on_gpu() && a.fails());
    let problem = "the HCA can register GPU memory, but its transfers cannot access that memory; \
                   the usual cause is PCIe ACS or the IOMMU";
    let fix = "check ACS and the IOMMU by running `sudo putget doctor` on the host; until then, \
               use `export UCX_IB_GPU_DIRECT_RDMA=no`";
    let blocked =
        input.find_unexplained(|probe| probe.is_blocked_at_gpu() && !has_other_problem(probe));
    RuleMatch::warning(problem, fix).if_explaining(blocked)
}

fn cpu_touches_gpu(input: &RuleInput) -> Option<RuleMatch> {
    let crashed = input.find_unexplained(|probe| probe.on_gpu() && probe.has(Cause::Segfault));
    let problem = "the library crashed, probably because it accessed GPU memory with the CPU. \
                   Libraries do that to emulate a put, a get or an atomic, or to send a small \
                   message inline";
    let fix = "keep atomics in host memory, and move GPU memory with sends or over cuda_ipc or \
               RDMA; with verbs, disable inline sends and use `export MLX5_SCATTER_TO_CQE=0`";
    RuleMatch::warning(problem, fix).if_explaining(crashed)
}

fn scatter_to_cqe(input: &RuleInput) -> Option<RuleMatch> {
    const VARIABLE: &str = "env/MLX5_SCATTER_TO_CQE";
    input
        .machine
        .get(VARIABLE)
        .filter(|value| *value != "0" && input.machine.could_use_gpudirect())?;
    let problem = "MLX5_SCATTER_TO_CQE makes mlx5 deliver small messages with a CPU copy, which crashes on \
         GPU memory";
    Some(
        RuleMatch::warning(problem, "`export MLX5_SCATTER_TO_CQE=0`")
            .citing([input.machine.cite(VARIABLE)]),
    )
}

fn stale_data(input: &RuleInput) -> Option<RuleMatch> {
    let corrupt = input.find_unexplained(|probe| probe.outcome == Outcome::Corrupt);
    let problem = "a transfer reported success, but the wrong bytes arrived; the cause may be a \
                   stale registration, or writes that are not yet visible";
    let fix = "turn the registration caches off with `FI_MR_CACHE_MAX_COUNT=0 \
               UCX_RCACHE_ENABLE=n`; for GPU memory, set CU_POINTER_ATTRIBUTE_SYNC_MEMOPS and \
               call cuFlushGPUDirectRDMAWrites before reading";
    let facts =
        ["cuda/0/write-ordering", "cuda/0/write-flush", "env/FI_MR_CUDA_CACHE_MONITOR_ENABLED"];
    RuleMatch::warning(problem, fix)
        .citing(facts.map(|name| input.machine.cite(name)))
        .if_explaining(corrupt)
}

fn tcp_fallback(input: &RuleInput) -> Option<RuleMatch> {
    let machine = input.machine;
    let both_have_rdma = [Some(machine), input.other]
        .iter()
        .all(|side| side.is_some_and(|side| side.active_ports().next().is_some()));
    let better = match input.context.is_remote {
        true if both_have_rdma => "both sides have an active RDMA port",
        true => return None,
        false => "both sides are on one machine",
    };
    let is_deliberate = |probe: &ProbeResult| {
        input.context.is_run && UCX_SELECTORS.iter().any(|name| probe.variable(name).is_some())
    };
    let over_tcp = input.find(|probe| {
        probe.by("ucx") && probe.has_lane(|lane| lane.transport == "tcp") && !is_deliberate(probe)
    });
    let fix = "run `unset UCX_TLS UCX_NET_DEVICES`; if `ucx_info -d` still does not list the \
               faster transport, install UCX's module for it";
    let found = RuleMatch::warning(format!("UCX uses TCP, although {better}"), fix);
    let evidence = UCX_SELECTORS.map(|name| machine.cite(&format!("env/{name}")));
    found.citing(evidence).citing([machine.cite("ucx/transports")]).if_explaining(over_tcp)
}

fn comparison(probe: &ProbeResult) -> Option<String> {
    let ((other, its_speed), speed) = (probe.faster.as_ref()?, probe.bytes_per_s?);
    let [slow, fast] = [speed, *its_speed].map(format_bandwidth);
    Some(format!("{} reaches {slow}, while {other} reaches {fast}", probe.name()))
}

/// Returns at most four comparisons as evidence, which is enough to show the size of the gap.
pub(super) fn comparisons(input: &RuleInput, indices: &[usize]) -> Vec<Option<String>> {
    indices
        .iter()
        .map(|&index| comparison(&input.probes[index]))
        .filter(Option::is_some)
        .take(4)
        .collect()
}

fn emulated(input: &RuleInput) -> Option<RuleMatch> {
    let emulated = input.find_unexplained(|probe| probe.uses_ucx() && probe.is_emulated());
    let problem = "UCX has no transport that does this one-sided operation on this memory, and emulates \
                   it with messages that the target's CPU must serve";
    let fix = "use a tagged send or an active message, which can use the rendezvous protocol; for \
               host memory, let UCX allocate it with ucp_mem_map";
    let evidence = comparisons(input, &emulated);
    let found = if evidence.is_empty() {
        RuleMatch::note(problem, fix)
    } else {
        RuleMatch::warning(problem, fix)
    };
    found.citing(evidence).if_explaining(emulated)
}

/// Groups the probes by stack, and returns one match for each stack.
fn by_stack(
    input: &RuleInput,
    mut indices: Vec<usize>,
    found: impl Fn(&str, &[usize]) -> RuleMatch,
) -> Vec<RuleMatch> {
    let stack = |index: &usize| input.probes[*index].stack.as_str();
    indices.sort_by_key(stack);
    let groups = indices.chunk_by(|a, b| stack(a) == stack(b));
    groups.map(|group| found(stack(&group[0]), group).explaining(group.to_vec())).collect()
}

fn next_step(input: &RuleInput) -> &'static str {
    match input.context.is_run {
        true => "run `putget doctor`, which tests the lower layers and tries the known remedies",
        false => {
            "compare with a machine that works: run `putget doctor --json` on each, and then \
             `putget doctor diff`"
        }
    }
}

fn slow_path(input: &RuleInput) -> Vec<RuleMatch> {
    by_stack(input, input.find_unexplained(ProbeResult::is_slow), |stack, indices| {
        let problem = format!("{stack} runs at under a tenth of the speed of another path");
        RuleMatch::warning(problem, next_step(input)).citing(comparisons(input, indices))
    })
}

fn fails(input: &RuleInput) -> Vec<RuleMatch> {
    by_stack(input, input.find_unexplained(ProbeResult::fails), |stack, _| {
        RuleMatch::warning(format!("{stack} fails, and no known cause fits"), next_step(input))
    })
}

/// This rule does not apply to `putget run`, where each skipped row already shows its reason.
fn not_possible(input: &RuleInput) -> Option<RuleMatch> {
    let skipped =
        input.find_unexplained(|probe| probe.outcome == Outcome::Skipped && !input.context.is_run);
    let stacks = list(skipped.iter().map(|&index| input.probes[index].stack.as_str()));
    RuleMatch::note(
        format!("some transfers are not possible with {stacks}"),
        "follow the advice in the reason that is quoted for each transfer",
    )
    .if_explaining(skipped)
}
