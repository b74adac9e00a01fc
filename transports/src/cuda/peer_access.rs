//! Chooses the GPU for a side's work, maps the other side's memory for it, and describes the path.

use bench_core::measure::link_config::LinkConfig;
use bench_core::model::case::Case;
use bench_core::model::memory::{Memory, MemoryKind};
use bench_core::{Error, Result};

use super::copy_plan::{self, CopyPlan};
use super::options::{ENGINE, EngineKind};
use crate::gpu::Gpu;
use crate::memory::{Mapped, RemoteBuffer};

/// Returns the GPU that does this side's work, and whether it can access all the buffers directly.
pub fn choose_gpu(
    config: &LinkConfig,
    theirs: Option<&RemoteBuffer>,
) -> Result<(&'static Gpu, bool)> {
    let own = config.buffers.both().into_iter().flatten().map(|buffer| buffer.memory());
    let own = own.filter(|memory| memory.on_device()).map(|memory| Gpu::of(memory));
    // The driver can map a GPU that is hidden from this process, and checks the peer access itself.
    let other = theirs.filter(|theirs| theirs.memory.on_device());
    let other = other.and_then(|theirs| theirs.gpu().transpose());
    let involved = own.chain(other).collect::<Result<Vec<_>>>()?;
    let gpu =
        involved.first().copied().map_or_else(|| Gpu::of(Memory::of(MemoryKind::Cuda)), Ok)?;
    let mut direct = true;
    for other in involved {
        direct &= gpu.reach(other)?;
    }
    let is_by_driver = !config.case.op.is_atomic()
        && matches!(ENGINE.get(config), EngineKind::Copy | EngineKind::Auto);
    if !direct && (!config.case.in_one_process() || !is_by_driver) {
        return Err(Error::unsupported(
            "the two GPUs have no peer access (see `nvidia-smi topo -p2p r`); with processes=1 and \
             engine=copy the driver stages through the host",
        ));
    }
    Ok((gpu, direct))
}

/// Whether this side pins its mapping of the other side's host memory.
pub fn pins(theirs: &RemoteBuffer, case: &Case, plan: CopyPlan) -> bool {
    match plan {
        CopyPlan::Eager => case.memory.source.on_device() && !theirs.memory.on_device(),
        _ => theirs.memory.kind == MemoryKind::Pinned,
    }
}

pub fn map(
    theirs: &RemoteBuffer,
    case: &Case,
    plan: CopyPlan,
    gpu: Option<&'static Gpu>,
) -> Result<Mapped> {
    match gpu {
        Some(gpu) if theirs.memory.on_device() => Mapped::device(theirs, gpu),
        _ => Mapped::host(theirs, gpu.filter(|_| pins(theirs, case, plan))),
    }
}

pub fn describe(case: &Case, plan: CopyPlan, engine: Option<String>, direct: bool) -> String {
    let pair = case.memory;
    let both_on_device = pair.source.on_device() && pair.destination.on_device();
    let is_by_descriptor = (plan.mapped(case))
        .is_some_and(|memory| matches!(memory.kind, MemoryKind::CudaVmm | MemoryKind::CudaPool));
    let across = match plan.mapped(case).map_or(both_on_device, Memory::on_device) {
        _ if plan == CopyPlan::Register && pair.source.on_device() => {
            return "cuIpcGetMemHandle".into();
        }
        _ if plan == CopyPlan::Register => {
            return "cuMemHostRegister and cuMemHostUnregister".into();
        }
        _ if case.in_one_process() => "one process",
        true if is_by_descriptor => "mapped by descriptor",
        true => "cuda_ipc",
        false => "shared host memory",
    };
    let engine = engine.as_deref().unwrap_or(if copy_plan::uses_kernel(case) {
        "sm kernel"
    } else {
        "copy engine"
    });
    let notes = [
        (plan == CopyPlan::Eager && both_on_device).then_some("eager, staged in GPU memory"),
        (plan == CopyPlan::Eager && !both_on_device).then_some("eager, staged in pinned memory"),
        (plan != CopyPlan::Eager && copy_plan::has_pageable(case))
            .then_some("pageable memory staged by the driver"),
        (!direct).then_some("staged through the host (no peer access)"),
    ];
    [across, engine].into_iter().chain(notes.into_iter().flatten()).collect::<Vec<_>>().join(", ")
}
