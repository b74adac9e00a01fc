//! The back ends, one folder each, and the memory kinds that they share.
//!
//! A back end is a [`Descriptor`] in [`REGISTRY`]. Its `mod.rs` holds the descriptor, allocates buffers
//! and connects. Its `link` module implements [`bench_core::measure::link::Link`]. No native library is
//! linked at build time. Workers load the libraries at run time, and a case whose library is missing is
//! skipped.
#![allow(unsafe_code)]

mod common;
mod cuda;
mod fabric;
#[cfg(feature = "self-check")]
mod faulty;
mod gpu;
mod memory;
mod mercury;
mod nixl;
mod placement;
mod shm;
mod tcp;
mod uct;
mod ucx;
mod verbs;

use bench_core::measure::backend::Descriptor;

pub static REGISTRY: &[Descriptor] = &[
    shm::DESCRIPTOR,
    tcp::DESCRIPTOR,
    cuda::DESCRIPTOR,
    ucx::DESCRIPTOR,
    uct::DESCRIPTOR,
    verbs::DESCRIPTOR,
    fabric::DESCRIPTOR,
    mercury::DESCRIPTOR,
    nixl::DESCRIPTOR,
    #[cfg(feature = "self-check")]
    faulty::DESCRIPTOR,
];

/// The error for a [`bench_core::measure::link::WorkRequest`] that the back end does not support. Its
/// descriptor should have ruled the request out.
fn unexpected(work: bench_core::measure::link::WorkRequest) -> bench_core::Error {
    bench_core::Error::failed(format!("this back end cannot prepare {work:?}"))
}
