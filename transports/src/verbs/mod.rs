//! InfiniBand and RoCE through libibverbs.

mod cm;
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "made by ci/generate")]
mod cm_sys;
mod config;
mod connect;
mod data_direct;
mod device;
mod facts;
mod gids;
mod link;
mod memory_region;
mod multicast;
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
use crate::gpu::Gpu;
use crate::memory::{self, Sharing};
use crate::placement::Affinity;
use device::{Port, Ports};
use options::{
    CONNECT, ConnectMethod, DEVICE, GPU_BUS_ID, ODP, OWN_MEMORY, PORT, PUT, PutOpcode, QP_TYPE,
    QPS, QpType, SECOND_PORT, SRQ, WAIT, Wait,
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
    if let Some(message) =
        Side::BOTH.iter().find_map(|&side| options::flow_labels(&case.options[side]).err())
    {
        return Some(Refusal::new("option", message));
    }
    let is_multicast = match options::multicast(case) {
        Ok(group) => group.is_some(),
        Err(message) => return Some(Refusal::new("option", message)),
    };
    let has_one_sender =
        QPS.get(case) == 1 && case.threads == 1 && !case.bidirectional && case.pattern.is_none();
    let pins_managed = Side::BOTH.into_iter().zip(own).any(|(side, own)| {
        let managed = match own {
            Ok(Some(memory)) => memory.kind == MemoryKind::CudaManaged,
            _ => case.memory.has(MemoryKind::CudaManaged),
        };
        managed && !ODP.get(&case.options[side])
    });
    let qp_type = QP_TYPE.get(case);
    let datagrams = qp_type == QpType::Ud;
    let may_reorder = SRQ.get(case) && QPS.get(case) > 1 && matches!(case.op, Op::Send | Op::Eager);
    let (key, message) = if case.op.is_atomic() && case.size != 8 {
        ("size", "verbs atomics work on 64 bits; use size 8")
    } else if is_multicast && !datagrams {
        ("option", "multicast needs datagrams; add qp-type=ud")
    } else if is_multicast && !has_one_sender {
        ("option", "multicast runs with one queue pair, one thread, one direction and no pattern")
    } else if datagrams && !matches!(case.op, Op::Send | Op::Eager) {
        ("op", "a UD queue pair supports only sends; use op send, or qp-type=rc")
    } else if datagrams && case.size > MAX_DATAGRAM {
        ("size", "a UD message must fit in one MTU; use a size of 4KiB or less, or qp-type=rc")
    } else if qp_type == QpType::Uc && !matches!(case.op, Op::Put | Op::Send | Op::Eager) {
        ("op", "a UC queue pair supports only writes and sends; use op put or send, or qp-type=rc")
    } else if qp_type == QpType::Uc && SRQ.get(case) {
        ("option", "a UC queue pair cannot share its receive queue; remove the option `srq`")
    } else if may_reorder && (datagrams || case.has_blocks() || case.buffers() > 1) {
        (
            "option",
            "with a shared receive queue, the messages of several queue pairs land in any order; use \
             RC and one buffer, or lower the option `qps` to 1",
        )
    } else if qp_type != QpType::Rc && CONNECT.get(case) == ConnectMethod::RdmaCm {
        ("option", "connect=rdma-cm applies only to RC queue pairs; remove the option `connect`")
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
    /// The port of every second thread, and the number of threads of this case that have connected.
    second_port: Option<Arc<Port>>,
    threads_connected: usize,
    own_memory: Option<Memory>,
    /// The number of the GPU that `gpu-bus-id` names.
    gpu_number: Option<u16>,
}

fn gpu_number(bus_id: String) -> Result<u16> {
    let missing = || format!("no GPU has the address {bus_id}; `nvidia-smi` lists their addresses");
    Gpu::at(&bus_id)?.ok_or_else(|| Error::unsupported(missing()))?.number()
}

impl Verbs {
    fn open(options: &Settings) -> Result<Box<dyn Backend>> {
        let own_memory = own_memory(options).map_err(Error::unsupported)?;
        let mut ports = Ports::load(options)?;
        let port = ports.choose(&Affinity::default())?;
        let gpu_number = GPU_BUS_ID.get(options).map(gpu_number).transpose()?;
        Ok(Box::new(Self {
            ports,
            port,
            second_port: None,
            threads_connected: 0,
            own_memory,
            gpu_number,
        }))
    }

    /// The memory that this side uses in place of the case's.
    fn memory(&self, of_case: Memory) -> Memory {
        let memory = self.own_memory.unwrap_or(of_case);
        let named = self.gpu_number.filter(|_| memory.on_device());
        named.map_or(memory, |number| Memory::on_gpu(memory.kind, number))
    }

    /// Opens the port that the option `second-port` names, unless it is open already.
    fn open_second_port(&mut self, named: &str, options: &Settings) -> Result<Arc<Port>> {
        let (device, number) = named.split_once(':').unwrap_or((&self.port.name, named));
        let is_it = |port: &Arc<Port>| port.name == device && port.number.to_string() == number;
        if let Some(port) = self.second_port.take().filter(is_it) {
            return Ok(port);
        }
        let mut options = options.clone();
        options.insert(DEVICE.spec.name.into(), device.into());
        options.insert(PORT.spec.name.into(), PORT.spec.read(number).map_err(Error::unsupported)?);
        Ports::load(&options)?.choose(&Affinity::default())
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
        memory::gpu(self.memory(memory))
    }

    fn open_nic(&mut self, request: &NicRequest) -> Result<Option<Device>> {
        self.port = self.ports.choose(&Affinity::of(request))?;
        let options = &request.case.options[request.side];
        let named = SECOND_PORT.get(options).filter(|_| request.case.threads > 1);
        self.second_port = named.map(|named| self.open_second_port(&named, options)).transpose()?;
        self.threads_connected = 0;
        Ok(Some(self.port.describe()))
    }

    fn always_uses_nic(&self) -> bool {
        true
    }

    fn allocate(&mut self, _: &Case, request: AllocRequest) -> Result<Buffer> {
        let memory = self.memory(request.memory);
        memory::allocate(AllocRequest { memory, ..request }, Sharing::Private)
    }

    fn connect(&mut self, config: &LinkConfig, peer: &mut OobChannel) -> Result<Connection> {
        let case = config.case;
        let scheme = (case.op == Op::Rendezvous).then(|| Scheme::chosen(case, Scheme::Pull));
        // A work request has only one remote range, so each block needs its own.
        let split = Split::new(1, "a chain with a work request for each block");
        let (port, other_port) = match &self.second_port {
            Some(second) if self.threads_connected % 2 == 1 => (second, Some(self.port.clone())),
            second => (&self.port, second.clone()),
        };
        self.threads_connected += 1;
        blocks::connect(config, scheme, split, |config| {
            link::VerbsLink::connect(port, other_port, config, peer)
        })
    }
}
