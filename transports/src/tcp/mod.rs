//! TCP: one non-blocking connection for each thread. The target's loop serves puts, gets and atomics.

mod link;
mod wire;

use bench_core::Result;
use bench_core::measure::backend::{Backend, Descriptor, Device, NicRequest, Refusal};
use bench_core::measure::buffer::{AllocRequest, Buffer};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::loops::Connection;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::{Case, Op};
use bench_core::model::memory::Memory;

use crate::common::blocks::{self, Split};
use crate::common::rendezvous::{self, Scheme};
use crate::memory::{self, Sharing};
use crate::placement;

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "tcp",
    summary: "the kernel's TCP sockets",
    ops: &[
        Op::Put,
        Op::Get,
        Op::Send,
        Op::Eager,
        Op::Rendezvous,
        Op::Add,
        Op::FetchAdd,
        Op::Swap,
        Op::CompareSwap,
    ],
    options: &[rendezvous::SCHEME.spec],
    default_memory: |_| "host",
    by_default: true,
    check_case,
    without_effect: |case| rendezvous::without_effect(case.op == Op::Rendezvous),
    variable_prefixes: &[],
    worker_env: |_| &[],
    open: |_| Ok(Box::new(Tcp)),
};

fn check_case(case: &Case) -> Option<Refusal> {
    let message = "a socket cannot read or write GPU memory; use transport cuda or ucx (with \
                   UCX_TLS=tcp,cuda_copy it stages through the host), or memory host, huge or pinned";
    case.memory.stays_on_gpu().then(|| Refusal::new("memory", message))
}

struct Tcp;

impl Backend for Tcp {
    fn about(&self) -> Result<String> {
        Ok("built in".into())
    }

    fn gpu(&mut self, memory: Memory) -> Result<Option<Device>> {
        memory::gpu(memory)
    }

    fn open_nic(&mut self, request: &NicRequest) -> Result<Option<Device>> {
        Ok(placement::nic_of_address(request))
    }

    fn allocate(&mut self, _: &Case, request: AllocRequest) -> Result<Buffer> {
        memory::allocate(request, Sharing::Private)
    }

    fn connect(&mut self, config: &LinkConfig, peer: &mut OobChannel) -> Result<Connection> {
        let case = config.case;
        let scheme = (case.op == Op::Rendezvous).then(|| Scheme::chosen(case, Scheme::Pull));
        let split = Split::new(1, "with the blocks gathered by writev");
        blocks::connect(config, scheme, split, |config| {
            link::TcpLink::new(config, peer.another_stream()?)
        })
    }
}
