//! Decides which side copies a case's data and what it maps, and which cases cannot run.

use bench_core::Side;
use bench_core::measure::backend::{MAX_AUTO_BUFFERS, Refusal, WithoutEffect};
use bench_core::model::case::{Case, Op};
use bench_core::model::memory::{Memory, MemoryKind};

use super::options::{ENGINE, EngineKind, TIMING, Timing};
use crate::common::blocks;
use crate::common::rendezvous::{self, Scheme};
use crate::memory::Sharing;

#[derive(Clone, Copy, PartialEq)]
pub enum CopyPlan {
    /// The side that posts maps the other's destination. Atomics use this plan too.
    Put,
    /// The side that posts maps the other's source.
    Get,
    Rendezvous(Scheme),
    /// The data passes through a bounce buffer at the receiver.
    Eager,
    Register,
}

pub fn uses_kernel(case: &Case) -> bool {
    case.op.is_atomic() || ENGINE.get(case) == EngineKind::Sm
}

pub fn has_pageable(case: &Case) -> bool {
    case.memory.has(MemoryKind::Host) || case.memory.has(MemoryKind::Huge)
}

pub fn is_device_timed(case: &Case) -> bool {
    TIMING.get(case) == Timing::Device
}

impl CopyPlan {
    pub fn of(case: &Case) -> Self {
        let memory = case.memory;
        let mappable =
            |memory: Memory| memory.kind != MemoryKind::CudaManaged || case.in_one_process();
        // The side with the GPU memory copies, so that the other needs no GPU.
        let pull = mappable(memory.source) && memory.destination.on_device();
        let scheme = Scheme::chosen(case, if pull { Scheme::Pull } else { Scheme::Push });
        match case.op {
            Op::Get => Self::Get,
            Op::Register => Self::Register,
            Op::Eager => Self::Eager,
            Op::Send if !mappable(memory.source) && !mappable(memory.destination) => Self::Eager,
            Op::Send | Op::Rendezvous => Self::Rendezvous(scheme),
            _ => Self::Put,
        }
    }

    pub fn scheme(self) -> Option<Scheme> {
        if let Self::Rendezvous(scheme) = self { Some(scheme) } else { None }
    }

    /// Whether an engine copies the rows from one buffer to the other.
    pub fn copies_rows(self, case: &Case) -> bool {
        !case.op.is_atomic() && !matches!(self, Self::Eager | Self::Register)
    }

    /// Whether the copying side maps the source, as opposed to the destination.
    pub fn pulls(self) -> bool {
        matches!(self, Self::Get | Self::Rendezvous(Scheme::Pull))
    }

    /// The memory that the copying side maps from the other.
    pub fn mapped(self, case: &Case) -> Option<Memory> {
        match self {
            Self::Eager | Self::Register => None,
            _ if self.pulls() => Some(case.memory.source),
            _ => Some(case.memory.destination),
        }
    }

    pub fn sharing(self, case: &Case, memory: Memory) -> Sharing {
        let is_mapped = self.mapped(case) == Some(memory) || case.is_opposite;
        if is_mapped && !case.in_one_process() { Sharing::Shared } else { Sharing::Private }
    }

    /// Whether `side` submits any work to a GPU.
    pub fn works(self, case: &Case, side: Side) -> bool {
        let (sends, receives) = (case.posts(side), case.posts(side.other()));
        match self {
            Self::Rendezvous(Scheme::Pull) => receives,
            Self::Eager => {
                sends && case.memory.source.on_device()
                    || receives && case.memory.destination.on_device()
            }
            _ => sends,
        }
    }
}

pub fn without_effect(case: &Case) -> Vec<WithoutEffect> {
    let plan = CopyPlan::of(case);
    let mut settings = rendezvous::without_effect(plan.scheme().is_some());
    if case.op.is_atomic() || plan == CopyPlan::Register {
        settings.push((ENGINE.spec.name, "it applies only to operations that copy data"));
    }
    settings.extend(blocks::without_effect(case, plan.copies_rows(case)));
    settings
}

pub fn check_case(case: &Case) -> Option<Refusal> {
    let (memory, plan) = (case.memory, CopyPlan::of(case));
    let managed = plan.mapped(case).is_some_and(|mapped| mapped.kind == MemoryKind::CudaManaged)
        || case.is_opposite && memory.has(MemoryKind::CudaManaged);
    let engine = || Some(Refusal::new("option", check_engine(case, ENGINE.get(case))?));
    let message = match plan {
        CopyPlan::Register
            if matches!(memory.source.kind, MemoryKind::Pinned | MemoryKind::CudaManaged) =>
        {
            "pinned and managed memory need no registration with CUDA; use source memory host, \
             huge or cuda"
        }
        CopyPlan::Register
            if matches!(memory.source.kind, MemoryKind::CudaVmm | MemoryKind::CudaPool) =>
        {
            "VMM and pool memory are shared by a descriptor and have no IPC handle; use source \
             memory host, huge or cuda"
        }
        CopyPlan::Register => return engine(),
        _ if !memory.on_device() => {
            "the cuda back end needs GPU memory at one end; use memory such as pinned:cuda or \
             cuda:cuda, or transport shm"
        }
        _ if case.op.is_atomic() && !memory.destination.on_device() => {
            "GPU atomics need a destination in GPU memory; use memory pinned:cuda or cuda:cuda"
        }
        _ if has_pageable(case) && uses_kernel(case) && plan != CopyPlan::Eager => {
            "a kernel cannot reach pageable memory; use memory pinned, or engine=copy for a copy"
        }
        _ if managed && !case.in_one_process() => {
            "another process cannot map managed memory; use op send or eager, or processes=1"
        }
        _ => return engine(),
    };
    Some(Refusal::new("memory", message))
}

/// Returns the reason if this engine cannot run this case on any machine.
pub fn check_engine(case: &Case, engine: EngineKind) -> Option<String> {
    Some(match engine {
        EngineKind::Copy | EngineKind::Sm | EngineKind::Auto => return None,
        _ if !CopyPlan::of(case).copies_rows(case) => {
            format!("engine {engine} supports only put, get, send and rendezvous; use engine=copy")
        }
        _ if has_pageable(case) => {
            format!(
                "engine {engine} cannot reach pageable memory; use memory pinned, or engine=copy"
            )
        }
        EngineKind::Serial
            if !case.has_blocks() || case.size != 8 || !case.offset.is_multiple_of(8) =>
        {
            "engine serial loads many aligned words; use size 8 with `blocks`, such as 16384".into()
        }
        EngineKind::Graph | EngineKind::Resident if case.has_blocks() => {
            format!("engine {engine} cannot take a list of blocks; use engine sm, batch or copy")
        }
        EngineKind::Graph if case.buffers() > MAX_AUTO_BUFFERS => {
            format!("engine graph supports at most {MAX_AUTO_BUFFERS} buffers; lower `working-set`")
        }
        EngineKind::Resident if is_device_timed(case) => {
            "engine resident records no CUDA events; leave timing out, or use another engine".into()
        }
        _ => return None,
    })
}
