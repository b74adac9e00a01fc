//! UCX's high-level API, UCP, from whichever libucp the user has or names.

mod context;
mod endpoint;
mod facts;
mod inbox;
mod link;
mod path;
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "made by ci/generate")]
mod sys;

use std::sync::{Arc, Weak};

use bench_core::backend::{Backend, Descriptor, Device, OptionSpec, Setup, Values};
use bench_core::buffer::{Buffer, Request};
use bench_core::case::{Case, Op, Settings};
use bench_core::host::Facts;
use bench_core::memory::{Kind, Memory, Pair};
use bench_core::{Connection, Peer, Result};

use crate::memory::{self, HostBuffer, Sharing};
use context::{Context, Library, Needs, Registration};

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "ucx",
    summary: "UCX 1.13 or later, through UCP",
    ops: &[
        Op::Put,
        Op::Get,
        Op::Send,
        Op::Eager,
        Op::Rendezvous,
        Op::Am,
        Op::Stream,
        Op::Add,
        Op::FetchAdd,
        Op::Swap,
        Op::CompareSwap,
        Op::Register,
    ],
    options: &[
        OptionSpec {
            name: "library",
            help: "the libucp.so to load; by default the system's libucp.so.0",
            values: Values::Text,
            per_side: true,
        },
        OptionSpec {
            name: "allocator",
            help: "who allocates host memory: UCX, as in ucx_perftest, or the user, as in most programs",
            values: Values::OneOf(&["library", "user"]),
            per_side: false,
        },
    ],
    default_memory: |_| "host",
    by_default: true,
    objection: |_| None,
    open: Ucx::open,
};

struct Ucx {
    library: &'static Library,
    /// The last case's. Each holds tens of megabytes on an RDMA device, so no more are kept.
    context: Option<(Needs, Arc<Context>)>,
    /// What UCX allocated is registered already, and only that registration reaches shared memory.
    allocated: Vec<Weak<Registration>>,
}

/// Whether UCX allocates this case's buffer of that memory.
fn library_allocates(case: &Case, memory: Memory) -> bool {
    memory.kind == Kind::Host && case.option("allocator") != Some("user") && case.op != Op::Register
}

impl Ucx {
    fn open(options: &Settings) -> Result<Box<dyn Backend>> {
        let library = Library::open(options.get("library").map(String::as_str))?;
        Ok(Box::new(Self { library, context: None, allocated: Vec::new() }))
    }

    fn context(&mut self, case: &Case) -> Result<Arc<Context>> {
        let needs = Needs::of(case);
        let context = match self.context.take().filter(|(known, _)| *known == needs) {
            Some((_, context)) => context,
            None => Arc::new(Context::new(self.library, needs)?),
        };
        Ok(self.context.insert((needs, context)).1.clone())
    }

    fn register(&self, context: &Arc<Context>, buffer: &Buffer) -> Result<Arc<Registration>> {
        let mut allocated = self.allocated.iter().filter_map(Weak::upgrade);
        match allocated.find(|registration| registration.address() == buffer.address()) {
            Some(registration) => Ok(registration),
            None => {
                buffer.enter()?;
                context.register(buffer.address(), buffer.len(), buffer.memory()).map(Arc::new)
            }
        }
    }
}

impl Backend for Ucx {
    fn about(&self) -> Result<String> {
        Ok(self.library.about().into())
    }

    fn facts(&self) -> Result<Facts> {
        facts::of(self.library)
    }

    fn device(&mut self, memory: Memory) -> Result<Option<Device>> {
        memory::device(memory)
    }

    fn allocate(&mut self, case: &Case, request: Request) -> Result<Buffer> {
        let context = self.context(case)?;
        context.check_support(request.memory)?;
        if !library_allocates(case, request.memory) {
            return memory::allocate(request, Sharing::Private);
        }
        memory::check_room(request.len)?;
        let registration = Arc::new(context.allocate(request.len)?);
        self.allocated.retain(|earlier| earlier.strong_count() > 0);
        self.allocated.push(Arc::downgrade(&registration));
        // SAFETY: UCX allocated at least that much, and frees it when the registration is dropped.
        Ok(Arc::new(unsafe { HostBuffer::adopt(registration.address(), request, registration) }?))
    }

    fn connect(&mut self, setup: &Setup, peer: &mut Peer) -> Result<Connection> {
        let context = self.context(setup.case)?;
        // A buffer that is registered already would answer `register` from a cache.
        let registrations = match setup.case.op {
            Op::Register => Pair::default(),
            _ => setup.buffers.try_map(|buffer| self.register(&context, buffer))?,
        };
        Connection::new(link::UcxLink::connect(context, registrations, setup, peer)?, setup)
    }
}
