//! What this UCX was built with, and what it can use here.

use bench_core::Result;
use bench_core::case::{Case, Mode, Op};
use bench_core::host::Facts;
use bench_core::memory::{Kind, Memory};

use super::context::{Context, Library, Needs};

pub fn of(library: &'static Library) -> Result<Facts> {
    let context = Context::new(library, Needs::of(&Case::new("ucx", Op::Put, Mode::Latency, 8)))?;
    let knows_gpu = context.check_support(Memory::of(Kind::Cuda)).is_ok();
    Ok([("gpu-memory".into(), if knows_gpu { "yes" } else { "no" }.into())].into())
}
