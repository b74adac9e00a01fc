//! The CUDA back end. One side maps the other's buffer, by CUDA IPC if it is on a GPU, and copies the
//! data on a stream.

mod blocks;
mod bounce;
mod copy_plan;
mod engine;
mod link;
mod options;
mod peer_access;
mod stream;

use bench_core::Result;
use bench_core::measure::backend::{Backend, Descriptor, Device};
use bench_core::measure::buffer::{AllocRequest, Buffer};
use bench_core::measure::link::{Notification, RequestId};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::loops::Connection;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::{Case, Op};
use bench_core::model::facts::Facts;
use bench_core::model::memory::Memory;

use crate::{common, gpu, memory};
use copy_plan::CopyPlan;

/// The request that a job completes, and the notification, if any, to send when the job finishes.
type Tag = (RequestId, Option<Notification>);

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "cuda",
    summary: "the CUDA driver's copies, between processes by IPC",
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
    options: options::OPTIONS,
    default_memory: |op| if op == Op::Register { "host" } else { "pinned:cuda" },
    by_default: true,
    check_case: copy_plan::check_case,
    without_effect: copy_plan::without_effect,
    variable_prefixes: &[],
    worker_env: |_| &[],
    // Opening does not look for a GPU, because a side with only host memory may not need one.
    open: |_| Ok(Box::new(Cuda)),
};

struct Cuda;

impl Backend for Cuda {
    fn about(&self) -> Result<String> {
        gpu::about()
    }

    fn facts(&self) -> Result<Facts> {
        gpu::facts()
    }

    fn gpu(&mut self, memory: Memory) -> Result<Option<Device>> {
        memory::gpu(memory)
    }

    fn allocate(&mut self, case: &Case, request: AllocRequest) -> Result<Buffer> {
        memory::allocate(request, CopyPlan::of(case).sharing(case, request.memory))
    }

    fn connect(&mut self, config: &LinkConfig, peer: &mut OobChannel) -> Result<Connection> {
        let plan = CopyPlan::of(config.case);
        common::blocks::connect(config, plan.scheme(), blocks::split(config.case), |config| {
            link::CudaLink::connect(config, plan, peer)
        })
    }
}
