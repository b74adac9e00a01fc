//! InfiniBand and RoCE through libibverbs.

mod cm;
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "made by ci/generate")]
mod cm_sys;
mod connect;
mod data_direct;
mod device;
mod facts;
mod gids;
mod link;
mod memory_region;
mod options;
mod pkey;
mod queues;
#[cfg(all(test, feature = "rdma-sys"))]
mod reference;
mod send_queue;
mod status;
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "made by ci/generate")]
mod sys;

use std::sync::Arc;

use bench_core::measure::backend::{Backend, Descriptor, Device, NicRequest, Refusal, WorkerEnv};
use bench_core::measure::buffer::{AllocRequest, Buffer};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::loops::Connection;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::{Case, Op};
use bench_core::model::facts::Facts;
use bench_core::model::memory::{Memory, MemoryKind};
use bench_core::model::side::Settings;
use bench_core::{Error, Result, Side};

use crate::common::blocks::{self, Split};
use crate::common::rendezvous::Scheme;
use crate::memory::{self, Sharing};
use crate::placement::Affinity;
use device::{Port, Ports};
use options::{
    CONNECT, ConnectMethod, ODP, OWN_MEMORY, PUT, PutOpcode, QP_TYPE, QpType, WAIT, Wait,
};

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "verbs",
    summary: "InfiniBand and RoCE, through libibverbs",
    ops: &[
        Op::Put,
        Op::Get,
        Op::Send,
        Op::Eager,
        Op::Rendezvous,
        Op::Add,
        Op::FetchAdd,
        Op::CompareSwap,
        Op::Register,
    ],
    options: options::OPTIONS,
    default_memory: |_| "host",
    by_default: true,
    check_case,
    without_effect: options::without_effect,
    variable_prefixes: &[],
    worker_env,
    open: Verbs::open,
};

/// The largest MTU that any port can have, in bytes.
const MAX_DATAGRAM: u64 = 4096;

fn check_case(case: &Case) -> Option<Refusal> {
    let own = Side::BOTH.map(|side| own_memory(&case.options[side]));
    if let Some(message) = own.iter().find_map(|own| own.clone().err()) {
        return Some(Refusal::new("option", message));
    }
    let pins_managed = Side::BOTH.into_iter().zip(own).any(|(side, own)| {
        let managed = match own {
            Ok(Some(memory)) => memory.kind == MemoryKind::CudaManaged,
            _ => case.memory.has(MemoryKind::CudaManaged),
        };
        managed && !ODP.get(&case.options[side])
    });
    let datagrams = QP_TYPE.get(case) == QpType::Ud;
    let (key, message) = if case.op.is_atomic() && case.size != 8 {
        ("size", "verbs atomics work on 64 bits; use size 8")
    } else if datagrams && !matches!(case.op, Op::Send | Op::Eager) {
        ("op", "a UD queue pair supports only sends; use op send, or qp-type=rc")
    } else if datagrams && case.size > MAX_DATAGRAM {
        ("size", "a UD message must fit in one MTU; use a size of 4KiB or less, or qp-type=rc")
    } else if datagrams && CONNECT.get(case) == ConnectMethod::RdmaCm {
        ("option", "connect=rdma-cm does not apply to UD queue pairs; remove the option `connect`")
    } else if case.is_opposite && PUT.get(case) == PutOpcode::WriteImm {
        ("option", "put=write-imm needs equal counts in both directions; use bidirectional=true")
    } else if pins_managed {
        ("memory", "an HCA can access managed memory only through on-demand paging; add odp=on")
    } else if case.rate.is_some() && WAIT.get(case) == Wait::Event {
        (
            "rate",
            "with wait=event the initiator cannot keep to a rate; remove `rate`, or use wait=poll",
        )
    } else {
        return None;
    };
    Some(Refusal::new(key, message))
}

/// Turns scatter-to-CQE off for cases with GPU memory. With it, mlx5 delivers a small payload inside
/// the completion and the CPU copies it to the buffer, which crashes on GPU memory. Cases with only
/// host memory keep it, because it is faster.
fn worker_env(case: Option<&Case>) -> WorkerEnv {
    let uses_gpu = |case: &Case| {
        let own = Side::BOTH.into_iter().flat_map(|side| own_memory(&case.options[side])).flatten();
        own.chain(case.memory.both().map(|memory| *memory)).any(Memory::on_device)
    };
    if case.is_some_and(uses_gpu) { &[("MLX5_SCATTER_TO_CQE", "0")] } else { &[] }
}

fn own_memory(options: &Settings) -> Result<Option<Memory>, String> {
    OWN_MEMORY.get(options).map(|text| text.parse()).transpose()
}

struct Verbs {
    ports: Ports,
    /// The port of the current case.
    port: Arc<Port>,
    own_memory: Option<Memory>,
}

impl Verbs {
    fn open(options: &Settings) -> Result<Box<dyn Backend>> {
        let own_memory = own_memory(options).map_err(Error::unsupported)?;
        let mut ports = Ports::load(options)?;
        let port = ports.choose(&Affinity::default())?;
        Ok(Box::new(Self { ports, port, own_memory }))
    }
}

impl Backend for Verbs {
    fn about(&self) -> Result<String> {
        Ok(self.port.about())
    }

    fn facts(&self) -> Result<Facts> {
        facts::of(&self.port)
    }

    fn gpu(&mut self, memory: Memory) -> Result<Option<Device>> {
        memory::gpu(self.own_memory.unwrap_or(memory))
    }

    fn open_nic(&mut self, request: &NicRequest) -> Result<Option<Device>> {
        self.port = self.ports.choose(&Affinity::of(request))?;
        Ok(Some(self.port.describe()))
    }

    fn always_uses_nic(&self) -> bool {
        true
    }

    fn allocate(&mut self, _: &Case, request: AllocRequest) -> Result<Buffer> {
        let memory = self.own_memory.unwrap_or(request.memory);
        memory::allocate(AllocRequest { memory, ..request }, Sharing::Private)
    }

    fn connect(&mut self, config: &LinkConfig, peer: &mut OobChannel) -> Result<Connection> {
        let case = config.case;
        let scheme = (case.op == Op::Rendezvous).then(|| Scheme::chosen(case, Scheme::Pull));
        // A work request has only one remote range, so each block needs its own.
        let split = Split::new(1, "a chain with a work request for each block");
        blocks::connect(config, scheme, split, |config| {
            link::VerbsLink::connect(&self.port, config, peer)
        })
    }
}
