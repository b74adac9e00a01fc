//! Shared memory: each side maps the other's buffers, and the CPU copies.

mod link;
mod ring;

use bench_core::Result;
use bench_core::measure::backend::{Backend, Descriptor, Device, Refusal};
use bench_core::measure::buffer::{AllocRequest, Buffer};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::loops::Connection;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::{Case, Op};
use bench_core::model::memory::Memory;

use crate::common::blocks::{self, Split};
use crate::common::rendezvous::{self, Scheme};
use crate::memory::{self, Sharing};
pub use link::ShmLink;

/// Up to this size, the two copies of an eager send cost less than the two extra notifications of a
/// rendezvous.
const EAGER_LIMIT: u64 = 8 << 10;

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "shm",
    summary: "shared memory between two processes",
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
        Op::Register,
    ],
    options: &[rendezvous::SCHEME.spec],
    default_memory: |_| "host",
    by_default: true,
    check_case,
    without_effect: |case| rendezvous::without_effect(is_rendezvous(case)),
    variable_prefixes: &[],
    worker_env: |_| &[],
    open: |_| Ok(Box::new(Shm)),
};

fn check_case(case: &Case) -> Option<Refusal> {
    let message = "shm copies with the CPU and cannot share GPU memory; use transport cuda or ucx, \
                   or memory host, huge or pinned";
    case.memory.on_device().then(|| Refusal::new("memory", message))
}

fn is_rendezvous(case: &Case) -> bool {
    case.op == Op::Rendezvous || case.op == Op::Send && case.size > EAGER_LIMIT
}

struct Shm;

impl Backend for Shm {
    fn about(&self) -> Result<String> {
        Ok("built in".into())
    }

    fn gpu(&mut self, memory: Memory) -> Result<Option<Device>> {
        memory::gpu(memory)
    }

    fn allocate(&mut self, _: &Case, request: AllocRequest) -> Result<Buffer> {
        memory::allocate(request, Sharing::Shared)
    }

    fn connect(&mut self, config: &LinkConfig, peer: &mut OobChannel) -> Result<Connection> {
        let case = config.case;
        let scheme = is_rendezvous(case).then(|| Scheme::chosen(case, Scheme::Pull));
        let eager = case.op.is_message() && scheme.is_none();
        let split = Split::new(1, "block by block");
        blocks::connect(config, scheme, split, |config| ShmLink::connect(config, eager, peer))
    }
}
