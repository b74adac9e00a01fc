//! Rules about how UCX, libfabric and Mercury were built and configured.

use bench_core::model::case::Op;
use bench_core::{Cause, Side};

use super::registration::verbs_register_gpu;
use super::transfers::comparisons;
use super::{RuleInput, RuleMatch, UCX_SELECTORS, list, rules};
use crate::layer::Layer;
use crate::probe_result::ProbeResult;

rules! {
    Some(Layer::Ucx) =>
        "ucx-tls-without-cuda" tls_without_cuda, "ucx-without-cuda" ucx_without_cuda,
        "ucx-cuda-not-loaded" cuda_not_loaded, "ucx-misses-peer-memory" misses_peer_memory,
        "ucx-memory-type-cache" memory_type_cache, "ucx-unlike-sides" unlike_sides,
        "ucx-framework-memory" framework_memory, "ucx-get-emulated" get_emulated,
        "ucx-nothing-selected" nothing_selected;
    Some(Layer::Fabric) =>
        "provider-without-gpu" provider_without_gpu, "fabric-without-cuda" fabric_without_cuda,
        "fabric-cuda-not-started" cuda_not_started;
    None => "library-cannot-register" library_cannot_register;
}

fn lacks_ucx_gpu(probe: &ProbeResult) -> bool {
    probe.has(Cause::NoGpuTransport)
}

/// Whether a value of UCX_TLS excludes cuda_copy, which UCX needs to recognise GPU memory.
fn excludes_cuda(transports: &str) -> bool {
    let names = |list: &str, wanted: &[&str]| {
        list.split(',').any(|name| wanted.contains(&name.trim_start_matches('\\')))
    };
    match transports.strip_prefix('^') {
        Some(denied) => names(denied, &["cuda", "cuda_copy"]),
        None => !names(transports, &["cuda", "cuda_copy", "all"]),
    }
}

fn is_built_without_cuda(input: &RuleInput) -> bool {
    input.machine.get("ucx/modules").is_some_and(|modules| !modules.contains("cuda"))
}

/// Whether the probe ran with the user's choice of UCX transports. For the stack `ucx rc`, doctor
/// sets UCX_TLS itself.
fn has_users_transports(probe: &ProbeResult) -> bool {
    probe.stack != "ucx rc"
}

fn nothing_selected(input: &RuleInput) -> Option<RuleMatch> {
    let settings = |probe: &ProbeResult| {
        let setting = |name| Some(format!("{name}={}", input.variable(probe, name)?));
        Vec::from_iter(UCX_SELECTORS.into_iter().filter_map(setting))
    };
    let failed = input.find_unexplained(|probe| {
        has_users_transports(probe)
            && probe.says(&["no usable transports/devices"])
            && !settings(probe).is_empty()
    });
    let settings = settings(&input.probes[*failed.first()?]).join(" and ");
    let problem = format!("with {settings}, UCX has no transport on this machine");
    let fix = "run `unset UCX_TLS UCX_NET_DEVICES`, or choose from the transports and devices \
               that `ucx_info -d` lists";
    RuleMatch::warning(problem, fix)
        .citing([input.machine.cite("ucx/transports")])
        .if_explaining(failed)
}

fn tls_without_cuda(input: &RuleInput) -> Option<RuleMatch> {
    let excluded = input.find(|probe| {
        has_users_transports(probe)
            && lacks_ucx_gpu(probe)
            && input.variable(probe, "UCX_TLS").is_some_and(excludes_cuda)
    });
    let transports = input.variable(&input.probes[*excluded.first()?], "UCX_TLS")?;
    let problem = format!(
        "UCX_TLS={transports} excludes the CUDA transports, so UCX cannot transfer GPU memory"
    );
    let fix = if transports.starts_with('^') {
        "`unset UCX_TLS`".into()
    } else {
        format!("`export UCX_TLS={transports},cuda`")
    };
    RuleMatch::warning(problem, fix)
        .citing([input.machine.cite("ucx/transports")])
        .if_explaining(excluded)
}

fn ucx_without_cuda(input: &RuleInput) -> Option<RuleMatch> {
    let machine = input.machine;
    let lacking = match machine.get("ucx/modules") {
        Some(_) if !is_built_without_cuda(input) => return None,
        Some(_) => input.find(|probe| probe.uses_ucx() && probe.on_gpu() && !probe.works()),
        None => input.find_unexplained(lacks_ucx_gpu),
    };
    let problem = "this UCX was built without CUDA, and would treat GPU memory as host memory";
    let fix = "use a UCX that was configured `--with-cuda`, such as HPC-X's or conda-forge's CUDA \
               build, and put it on LD_LIBRARY_PATH";
    RuleMatch::warning(problem, fix)
        .citing([machine.cite("ucx/about"), machine.cite("ucx/modules")])
        .if_explaining(lacking)
}

fn cuda_not_loaded(input: &RuleInput) -> Option<RuleMatch> {
    let machine = input.machine;
    let problem = "this UCX has a CUDA module, but cannot load it or finds no GPU";
    let fix = "put the libcudart.so and libnvidia-ml.so that this UCX was built against on \
               LD_LIBRARY_PATH; `UCX_MODULE_LOG_LEVEL=warn ucx_info -d` shows what is missing";
    let found = RuleMatch::warning(problem, fix)
        .citing(["ucx/about", "ucx/modules", "ucx/components"].map(|name| machine.cite(name)));
    found
        .if_explaining(input.find_unexplained(lacks_ucx_gpu))
        .filter(|_| machine.get("cuda/about").is_some())
}

fn misses_peer_memory(input: &RuleInput) -> Option<RuleMatch> {
    let machine = input.machine;
    let is_unlisted = machine
        .get("driver/peer-memory-clients")
        .is_some_and(|clients| !clients.contains("nv_mem"));
    // UCX 1.14 and later use dma-buf instead, where it works.
    let has_dmabuf = !machine.is_older("ucx/about", (1, 14))
        && machine.is("verbs/dmabuf", "yes")
        && machine.is("cuda/0/dmabuf", "yes");
    let problem = "this UCX looks for peer memory only in /sys/kernel/mm/memory_peers/nv_mem, so it \
                   misses the module and stages GPU memory through the host";
    let found = RuleMatch::warning(problem, "upgrade to UCX 1.18 or later");
    (is_unlisted && !has_dmabuf && machine.is_older("ucx/about", (1, 18))).then(|| {
        found.citing(
            ["ucx/about", "driver/peer-memory", "driver/peer-memory-clients"]
                .map(|name| machine.cite(name)),
        )
    })
}

fn memory_type_cache(input: &RuleInput) -> Option<RuleMatch> {
    let problem = "UCX's memory type cache mistakes this GPU buffer for host memory, which can \
                   happen with a memory pool or a statically linked CUDA runtime";
    RuleMatch::warning(problem, "`export UCX_MEMTYPE_CACHE=n`")
        .if_explaining(input.find(|probe| probe.has_cure("UCX_MEMTYPE_CACHE")))
}

fn unlike_sides(input: &RuleInput) -> Option<RuleMatch> {
    let are_unlike = |probe: &ProbeResult| {
        let [near, far] = Side::BOTH.map(|side| probe.case.env[side].get("CUDA_VISIBLE_DEVICES"));
        near != far
            || input.other.is_some_and(|other| {
                other.get("ucx/gpu-memory") != input.machine.get("ucx/gpu-memory")
            })
    };
    let stopped = input.find_unexplained(|probe| {
        probe.says(&["cannot find remote protocol"])
            || probe.by("ucx")
                && probe.fails()
                && probe.on_gpu()
                && probe.case.op.is_message()
                && are_unlike(probe)
    });
    let problem = "the two sides support different memory types, and UCX finds no rendezvous protocol that \
         works for both";
    let fix = "use `export UCX_RNDV_THRESH=inf` on both sides, which lowers bandwidth, or make a \
               GPU visible to both; `putget run asymmetric-rendezvous` measures the cost of each \
               workaround";
    RuleMatch::warning(problem, fix).if_explaining(stopped)
}

fn framework_memory(input: &RuleInput) -> Option<RuleMatch> {
    let slow = input.find(|probe| {
        let is_staged = probe.is_emulated()
            || probe.is_slow() && !probe.has_lane(|lane| lane.transport == "cuda_ipc");
        probe.uses_ucx() && probe.has_framework_memory() && is_staged && !input.context.is_remote
    });
    let problem = "UCX, and NIXL over it, cannot map VMM or pool memory into another process here, and \
                   copy it through the host. PyTorch allocates such memory with expandable segments or \
                   cudaMallocAsync, and vLLM in its sleep mode";
    let fix = "allocate the buffers that you transfer with cudaMalloc; for PyTorch, use `export \
               PYTORCH_CUDA_ALLOC_CONF=backend:native,expandable_segments:False`";
    RuleMatch::warning(problem, fix).citing(comparisons(input, &slow)).if_explaining(slow)
}

fn get_emulated(input: &RuleInput) -> Option<RuleMatch> {
    const VARIABLE: &str = "UCX_CUDA_IPC_ENABLE_GET_ZCOPY";
    let emulated = input.find(|probe| {
        let is_between_gpus = probe
            .case
            .memory
            .both()
            .iter()
            .all(|memory| memory.kind == bench_core::model::memory::MemoryKind::Cuda);
        let is_off = input.variable(probe, VARIABLE).is_none_or(|value| value != "on");
        probe.is_ucx_itself()
            && probe.case.op == Op::Get
            && is_between_gpus
            && probe.is_emulated()
            && is_off
            && !input.context.is_remote
            && !probe.over_rdma()
            // NIXL leaves UCX only TCP for its messages, even within a host.
            && (probe.by("nixl") || !probe.over_tcp())
    });
    let problem = "UCX emulates a get between GPU buffers by copies through the host, since it turns \
                   cuda_ipc's get off for GPUs without an active NVLink";
    let found = RuleMatch::warning(problem, format!("`export {VARIABLE}=on`"));
    found.citing([input.machine.cite("cuda/0/nvlinks")]).if_explaining(emulated)
}

fn provider_without_gpu(input: &RuleInput) -> Option<RuleMatch> {
    let refused = input.find(|probe| probe.has(Cause::ProviderWithoutGpu));
    let problem = "a provider that copies with the CPU, such as libfabric's tcp, cannot move GPU \
                   memory; Mercury reports this only as HG_OPNOTSUPPORTED";
    let fix = "use a libfabric built with CUDA, with the verbs provider between hosts or the shm \
               provider within one; initialise Mercury with request_mem_device, and create the \
               bulk handle with HG_Bulk_create_attr";
    RuleMatch::note(problem, fix).if_explaining(refused)
}

fn fabric_without_cuda(input: &RuleInput) -> Option<RuleMatch> {
    let machine = input.machine;
    let lacking = input.find(|probe| {
        let is_unsure = probe.has(Cause::CudaNotStarted);
        probe.uses_fabric()
            && probe.has(Cause::BuiltWithoutCuda)
            && !(is_unsure && machine.is("fabric/cuda", "yes"))
    });
    let problem = "this libfabric was built without CUDA, so no provider can move GPU memory";
    let found = RuleMatch::warning(
        problem,
        "build libfabric with `./configure --with-cuda=/usr/local/cuda`, and put it on \
         LD_LIBRARY_PATH",
    );
    found.citing([machine.cite("fabric/about"), machine.cite("fabric/cuda")]).if_explaining(lacking)
}

fn cuda_not_started(input: &RuleInput) -> Option<RuleMatch> {
    let stopped =
        input.find_unexplained(|probe| probe.uses_fabric() && probe.has(Cause::CudaNotStarted));
    let problem = "this libfabric was built with CUDA, but cannot initialise it";
    let fix = "put libcudart.so, under exactly that name, on LD_LIBRARY_PATH; `FI_LOG_LEVEL=warn \
               fi_info` gives more detail";
    RuleMatch::warning(problem, fix)
        .citing([input.machine.cite("fabric/about")])
        .if_explaining(stopped)
}

fn library_cannot_register(input: &RuleInput) -> Option<RuleMatch> {
    let machine = input.machine;
    let refused = input.find_unexplained(|probe| {
        let is_refused =
            probe.says(&["fi_mr_regattr", "HG_FAULT", "HG_Bulk_create", "ucp_mem_map"])
                || probe.by("mercury") && probe.has(Cause::NoProvider);
        !probe.by("verbs") && probe.on_gpu() && probe.over_rdma() && is_refused
    });
    let stacks = list(refused.iter().map(|&index| input.probes[index].stack.as_str()));
    let problem = format!(
        "plain verbs can register GPU memory here, but {stacks} cannot, so the library is at fault"
    );
    let fix = "upgrade the library and build it with CUDA. Where only dma-buf works, libfabric \
               needs `FI_HMEM_CUDA_USE_DMABUF=1 FI_VERBS_USE_DMABUF=1`. Use `putget doctor diff` \
               to compare with a machine that works";
    let evidence =
        machine.under("env/FI_").map(|(name, _)| machine.cite(&format!("env/FI_{name}")));
    let found = RuleMatch::warning(problem, fix)
        .citing([machine.cite("driver/peer-memory")])
        .citing(evidence);
    found.if_explaining(refused).filter(|_| verbs_register_gpu(input))
}
