//! A back end that fails on purpose, to prove that putget detects the failure. It is shm with one
//! injected fault, and exists only in test builds.
//!
//! Three faults leave a single transfer intact and appear only under load. `skip` drops nine operations
//! in ten. `overflow` drops those that do not fit in a short queue. `overwrite` gives every operation
//! in flight the bytes of the newest one, like a bounce buffer that is reused too early.
//!
//! Two faults are for a put of `blocks`. `swap-blocks` exchanges the places of two blocks. `overrun`
//! delivers every block correctly, but also writes the byte after it.

mod link;
mod options;

use std::fs::File;

use bench_core::measure::backend::{Backend, Descriptor, Device};
use bench_core::measure::buffer::{AllocRequest, Buffer};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::loops::Connection;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::{Case, Op};
use bench_core::model::memory::Memory;
use bench_core::{Context, Error, Result};
use memmap2::MmapRaw;

use crate::common::blocks::{self, Split};
use crate::memory::{self, Sharing};
use options::{FAULT, Fault, SEGMENT};

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "faulty",
    summary: "shared memory with an injected fault, for putget's own tests",
    ops: &[Op::Put, Op::Get, Op::Eager, Op::Add, Op::FetchAdd],
    options: options::OPTIONS,
    default_memory: |_| "host",
    by_default: false,
    check_case: crate::shm::DESCRIPTOR.check_case,
    without_effect: |_| Vec::new(),
    variable_prefixes: &[],
    worker_env: |_| &[],
    open: |_| Ok(Box::new(Faulty { segments: Vec::new() })),
};

struct Faulty {
    segments: Vec<MmapRaw>,
}

impl Backend for Faulty {
    fn about(&self) -> Result<String> {
        Ok("built in".into())
    }

    fn gpu(&mut self, _: Memory) -> Result<Option<Device>> {
        Ok(None)
    }

    fn allocate(&mut self, case: &Case, request: AllocRequest) -> Result<Buffer> {
        let is_short = FAULT.get(case) == Fault::ShortBuffer;
        let len = if is_short { request.len / 2 } else { request.len };
        memory::allocate(AllocRequest { len, ..request }, Sharing::Shared)
    }

    fn connect(&mut self, config: &LinkConfig, peer: &mut OobChannel) -> Result<Connection> {
        if let Some(path) = SEGMENT.get(config) {
            // A server refuses option values that contain a slash. Requiring an absolute path therefore
            // stops a client from creating files on a server.
            if !path.starts_with('/') {
                return Err(Error::failed(
                    "the option `segment` must be a whole path, starting with /",
                ));
            }
            let file = File::create_new(path).and_then(|file| file.set_len(1).map(|()| file));
            let mapping = file.and_then(|file| MmapRaw::map_raw(&file));
            self.segments.push(mapping.context("creating the segment file")?);
        }
        blocks::connect(config, None, Split::new(1, ""), |config| {
            link::FaultyLink::connect(config, peer)
        })
    }
}
