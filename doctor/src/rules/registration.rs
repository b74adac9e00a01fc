//! Rules about whether an HCA can register GPU memory.

use bench_core::Cause;
use bench_core::model::case::Op;
use bench_core::model::finding::Severity;
use bench_core::model::memory::MemoryKind;
use bench_core::model::units::format_size;

use super::{RuleInput, RuleMatch, list, rules};
use crate::layer::Layer;
use crate::machine::{DeviceFacts, Machine};
use crate::probe_result::ProbeResult;

rules! {
    Some(Layer::Registration) =>
        "gpu-without-gpudirect" no_gpudirect, "bar1-small" small_bar, "no-peer-memory" no_peer_memory,
        "peer-memory-unloadable" unloadable, "card-without-dmabuf" hca_without_dmabuf,
        "gpu-without-dmabuf" gpu_without_dmabuf, "peer-memory-deadlock" deadlock,
        "allocation-kind" allocation_kind, "soft-rdma-and-gpu" software_device;
}

/// The size of the smallest BAR1 that GPUs have. The driver reserves 32 MiB of it.
const SMALL_BAR1: u64 = 256 << 20;

fn is_refused(probe: &ProbeResult) -> bool {
    probe.case.memory.stays_on_gpu()
        && probe.over_rdma()
        && (probe.has(Cause::GpuRegistration)
            || probe.says(&["Bad address", "fi_mr_regattr", "HG_FAULT"]))
}

/// Whether a probe of the verbs back end registered GPU memory successfully.
pub fn verbs_register_gpu(input: &RuleInput) -> bool {
    input.any(|probe| probe.by("verbs") && probe.case.memory.stays_on_gpu() && probe.works())
}

fn has_peer_memory(machine: Machine) -> bool {
    !machine.is("driver/peer-memory", "none")
}

fn hca_lacks_dmabuf(machine: Machine) -> bool {
    machine.get("verbs/dmabuf").map_or(machine.is_older("host/kernel", (5, 12)), |has| has != "yes")
}

fn gpu_lacks_dmabuf(machine: Machine) -> bool {
    machine
        .get("cuda/0/dmabuf")
        .map_or(machine.is("driver/nvidia-modules", "closed"), |has| has == "no")
}

/// Whether neither peer memory nor dma-buf can register GPU memory, although the hardware supports
/// GPUDirect RDMA.
fn lacks_method(input: &RuleInput) -> bool {
    let machine = input.machine;
    let lacks_dmabuf = hca_lacks_dmabuf(machine)
        || gpu_lacks_dmabuf(machine)
        || input.any(|a| a.by("verbs") && is_refused(a));
    machine.could_use_gpudirect()
        && !machine.is("cuda/0/gpudirect", "no")
        && !has_peer_memory(machine)
        && lacks_dmabuf
        && !verbs_register_gpu(input)
}

fn no_gpudirect(input: &RuleInput) -> Option<RuleMatch> {
    let machine = input.machine;
    let gpus: Vec<DeviceFacts> =
        machine.devices("cuda").filter(|gpu| gpu.is("gpudirect", "no")).collect();
    let problem = format!(
        "the {} does not support GPUDirect RDMA",
        list(gpus.iter().filter_map(|gpu| gpu.get("model")))
    );
    let found = RuleMatch::warning(
        problem,
        "copy through pinned host memory, or use a data-centre or workstation GPU",
    );
    (!gpus.is_empty() && machine.could_use_gpudirect()).then(|| {
        found
            .citing(gpus.iter().map(|gpu| gpu.cite("gpudirect")))
            .explaining(input.find(is_refused))
    })
}

fn small_bar(input: &RuleInput) -> Option<RuleMatch> {
    let machine = input.machine;
    let is_small =
        |gpu: &DeviceFacts, fact| gpu.number::<u64>(fact).is_some_and(|bytes| bytes <= SMALL_BAR1);
    let evidence: Vec<_> = (machine
        .pci("gpu")
        .filter(|gpu| is_small(gpu, "bar1-bytes"))
        .map(|gpu| gpu.cite("bar1-bytes")))
    .chain(
        machine
            .devices("cuda")
            .filter(|gpu| is_small(gpu, "bar1-free-bytes"))
            .map(|gpu| gpu.cite("bar1-free-bytes")),
    )
    .collect();
    let is_too_large = |large: &ProbeResult| {
        let is_smaller = |a: &ProbeResult| {
            a.case.size < large.case.size
                && (&a.stack, a.case.op, a.case.memory)
                    == (&large.stack, large.case.op, large.case.memory)
        };
        is_refused(large) && input.any(|other| other.works() && is_smaller(other))
    };
    let refused = input.find(is_too_large);
    let problem = match refused.first() {
        Some(&index) => format!(
            "small GPU buffers can be registered, but a buffer of {} cannot, so BAR1 is too small \
             or is used up",
            format_size(input.probes[index].case.size)
        ),
        None if evidence.is_empty() || !machine.could_use_gpudirect() => return None,
        None => {
            "BAR1, through which the HCA accesses GPU memory, has room for less than 256 MiB".into()
        }
    };
    let fix = "register less memory at a time, or enable Resizable BAR and Above 4G Decoding in \
               the BIOS; `nvidia-smi -q -d MEMORY` shows how much of BAR1 is in use";
    Some(RuleMatch::warning(problem, fix).citing(evidence).explaining(refused))
}

fn no_peer_memory(input: &RuleInput) -> Option<RuleMatch> {
    let machine = input.machine;
    let problem = "the HCA cannot register GPU memory: no peer-memory module is loaded, and \
                   dma-buf does not work";
    let fix = if machine.is("driver/peer-memory-api", "no") {
        "nvidia-peermem cannot load here, so use dma-buf, which needs Linux 5.12 or later and \
         NVIDIA's open kernel modules"
    } else {
        "run `sudo modprobe nvidia-peermem`; to load it at every boot, run `echo nvidia-peermem | \
         sudo tee /etc/modules-load.d/nvidia-peermem.conf`"
    };
    let evidence =
        ["driver/peer-memory", "verbs/dmabuf", "cuda/0/dmabuf"].map(|name| machine.cite(name));
    lacks_method(input).then(|| {
        RuleMatch::warning(problem, fix).citing(evidence).explaining(input.find(is_refused))
    })
}

fn unloadable(input: &RuleInput) -> Option<RuleMatch> {
    let machine = input.machine;
    let problem = "nvidia-peermem cannot load, because this kernel's ib_core has no peer-memory \
                   interface";
    let found = RuleMatch::warning(
        problem,
        "install NVIDIA's OFED and then reinstall the GPU driver, or use dma-buf",
    );
    (lacks_method(input) && machine.is("driver/peer-memory-api", "no"))
        .then(|| found.citing([machine.cite("driver/peer-memory-api")]))
}

/// Missing dma-buf support is only a note when a peer-memory module is loaded, because it then does
/// no harm.
fn without_dmabuf(
    input: &RuleInput,
    problem: &str,
    fix: &str,
    facts: [&str; 2],
) -> Option<RuleMatch> {
    let machine = input.machine;
    let severity = if has_peer_memory(machine) { Severity::Note } else { Severity::Warning };
    let found = RuleMatch::new(severity, problem, fix).citing(facts.map(|name| machine.cite(name)));
    let is_by_dmabuf = |probe: &ProbeResult| {
        probe.case.option("gpu-registration") == Some("dmabuf") && is_refused(probe)
    };
    (machine.could_use_gpudirect() && !machine.is("cuda/0/gpudirect", "no"))
        .then(|| found.explaining(input.find(is_by_dmabuf)))
}

fn hca_without_dmabuf(input: &RuleInput) -> Option<RuleMatch> {
    let problem = "the kernel, the HCA's driver or libibverbs cannot register a dma-buf";
    let fix = "use Linux 5.12 or later with rdma-core 34 or later, or use nvidia-peermem";
    without_dmabuf(input, problem, fix, ["verbs/dmabuf", "host/kernel"])
        .filter(|_| hca_lacks_dmabuf(input.machine))
}

fn gpu_without_dmabuf(input: &RuleInput) -> Option<RuleMatch> {
    let problem = "the GPU's driver cannot export a dma-buf";
    let fix = "install NVIDIA's open kernel modules, version 515 or later, or use nvidia-peermem";
    without_dmabuf(input, problem, fix, ["cuda/0/dmabuf", "driver/nvidia-modules"])
        .filter(|_| gpu_lacks_dmabuf(input.machine))
}

fn deadlock(input: &RuleInput) -> Option<RuleMatch> {
    let machine = input.machine;
    let is_prone =
        machine.is_older("driver/ofed", (5, 5)) && !machine.is_older("driver/ofed", (5, 1));
    let severity = match machine.get("driver/deadlocked-process") {
        Some(_) => Severity::Error,
        None if is_prone && has_peer_memory(machine) => Severity::Warning,
        None => return None,
    };
    let problem = "this OFED version can deadlock when registered GPU memory is freed, and the \
                   process then cannot be killed";
    let found = RuleMatch::new(
        severity,
        problem,
        "upgrade to OFED 5.5 and nv_peer_memory 1.2, or later, and reboot",
    );
    Some(
        found.citing(
            ["driver/ofed", "driver/peer-memory", "driver/deadlocked-process"]
                .map(|name| machine.cite(name)),
        ),
    )
}

fn allocation_kind(input: &RuleInput) -> Option<RuleMatch> {
    let machine = input.machine;
    let gpu = machine.device("cuda", "0");
    let managed = input.find(|probe| {
        probe.case.memory.has(MemoryKind::CudaManaged)
            && probe.over_rdma()
            && probe.case.op != Op::Register
    });
    if !managed.is_empty() {
        let problem = "an HCA cannot access managed memory while it is on the GPU, so the \
                       transfer fails or the pages migrate to the host";
        return RuleMatch::warning(
            problem,
            "allocate with cudaMalloc, which putget calls the memory kind `cuda`",
        )
        .if_explaining(managed);
    }
    let found = if gpu.is("integrated", "yes") {
        let found = RuleMatch::warning(
            "an HCA cannot register memory from cudaMalloc on an integrated GPU",
            "allocate with cudaHostAlloc",
        );
        found.citing([gpu.cite("integrated")]).explaining(input.find(is_refused))
    } else if gpu.is("gpudirect", "yes") && gpu.is("gpudirect-with-vmm", "no") {
        let problem = "memory from cuMemCreate, which frameworks use for their memory pools, cannot be \
             registered on this GPU";
        RuleMatch::note(problem, "allocate with cudaMalloc")
            .citing([gpu.cite("gpudirect-with-vmm")])
    } else {
        return None;
    };
    machine.could_use_gpudirect().then_some(found)
}

fn software_device(input: &RuleInput) -> Option<RuleMatch> {
    let machine = input.machine;
    let is_software =
        machine.devices("rdma").next().is_some() && machine.pci("card").next().is_none();
    let problem = "the RDMA device is implemented in software and copies with the CPU, so it \
                   cannot access GPU memory";
    let found = RuleMatch::note(problem, "copy through pinned host memory, or use a hardware HCA");
    found.if_explaining(input.find(|probe| is_software && is_refused(probe)))
}
