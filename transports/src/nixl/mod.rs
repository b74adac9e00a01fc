//! NIXL, the transfer layer of Dynamo, vLLM and SGLang, through its C interface.

mod agent;
mod library;
mod link;
mod options;
mod printed;
mod sys;

use bench_core::Result;
use bench_core::measure::backend::{
    Backend, Descriptor, Device, NicRequest, Refusal, WithoutEffect,
};
use bench_core::measure::buffer::{AllocRequest, Buffer};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::loops::Connection;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::{Case, Op};
use bench_core::model::facts::Facts;
use bench_core::model::memory::{Memory, MemoryKind};

use crate::common::blocks::{self, Split};
use crate::common::rendezvous::{self, Scheme};
use crate::memory::{self, Sharing};
use crate::ucx::{self, NetDevices};
use agent::Agent;
use library::Library;
use options::{LIBRARY, PLUGIN, UCX};

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "nixl",
    summary: "NIXL 1.0 or later, through its C interface",
    ops: &[Op::Put, Op::Get, Op::Send, Op::Rendezvous, Op::Register],
    options: options::OPTIONS,
    default_memory: |_| "host",
    by_default: true,
    check_case,
    without_effect,
    variable_prefixes: &["NIXL_", "UCX_", "FI_"],
    worker_env: |_| &[("UCX_PROTO_INFO", "y")],
    open: |options| {
        Ok(Box::new(Nixl { library: Library::open(&LIBRARY.get(options))?, hca: None }))
    },
};

fn check_case(case: &Case) -> Option<Refusal> {
    if case.memory.has(MemoryKind::CudaManaged) {
        let message = "NIXL has no type for managed memory; use memory cuda, cuda-vmm or cuda-pool";
        return Some(Refusal::new("memory", message));
    }
    let message = "NIXL numbers the blocks of a buffer with 31 bits; lower `working-set`";
    (case.buffers() * u64::from(case.blocks) > 1 << 30)
        .then(|| Refusal::new("working-set", message))
}

fn without_effect(case: &Case) -> Vec<WithoutEffect> {
    let mut settings = rendezvous::without_effect(case.op.is_message());
    settings.extend(blocks::without_effect(case, true));
    settings.push(("UCX_PROTO_INFO", "putget sets it in order to read the data path"));
    settings
}

struct Nixl {
    library: &'static Library,
    /// The HCA that the UCX plugin is restricted to in the current case.
    hca: Option<String>,
}

impl Backend for Nixl {
    fn about(&self) -> Result<String> {
        Ok(self.library.about.clone())
    }

    fn facts(&self) -> Result<Facts> {
        Ok([("plugins".into(), Agent::new(self.library)?.plugins()?.join(" "))].into())
    }

    fn gpu(&mut self, memory: Memory) -> Result<Option<Device>> {
        memory::gpu(memory)
    }

    fn open_nic(&mut self, request: &NicRequest) -> Result<Option<Device>> {
        let NetDevices { list, nic } = NetDevices::choose(request, |name| std::env::var(name).ok());
        // The plugin takes the names of HCAs, and uses their first ports.
        let hca = |list: String| Some(list.split(',').next()?.strip_suffix(":1")?.to_owned());
        self.hca = list.and_then(hca).filter(|_| PLUGIN.get(request.case) == UCX);
        Ok(nic)
    }

    fn allocate(&mut self, _: &Case, request: AllocRequest) -> Result<Buffer> {
        memory::allocate(request, Sharing::Private)
    }

    fn connect(&mut self, config: &LinkConfig, peer: &mut OobChannel) -> Result<Connection> {
        let case = config.case;
        memory::allow_ptrace(peer)?;
        ucx::make_gpus_current(case);
        config.buffers.make_current()?;
        let mut agent = Agent::new(self.library)?;
        agent.start(&PLUGIN.get(case), self.hca.as_deref())?;
        // UCX emulates a read of GPU memory within a host unless it is told not to, so the sender writes.
        let scheme = case.op.is_message().then(|| Scheme::chosen(case, Scheme::Push));
        let reads = case.op == Op::Get || scheme == Some(Scheme::Pull);
        let split = Split::new(case.blocks as usize, "one request of all blocks");
        blocks::connect(config, scheme, split, |config| {
            link::NixlLink::connect(agent, reads, config, peer)
        })
    }
}
