//! The UCX back end. It uses UCP, UCX's high-level API, from the system's libucp or from the one that
//! the user names.

mod callbacks;
mod check_case;
mod context;
mod endpoint;
mod facts;
mod fence;
mod iov;
mod link;
mod messages;
mod net_devices;
mod options;
mod own_progress;
pub mod path;
mod request;
mod sgl;
mod stream;
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "made by ci/generate")]
mod sys;
mod variables;

use std::sync::{Arc, OnceLock, Weak};

use bench_core::measure::backend::{Backend, Descriptor, Device, NicRequest};
use bench_core::measure::buffer::{AllocRequest, Buffer, Storage};
use bench_core::measure::layout::StridedRange;
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::loops::Connection;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::{Case, Op};
use bench_core::model::facts::Facts;
use bench_core::model::memory::{Memory, MemoryKind, SrcDst};
use bench_core::model::side::Settings;
use bench_core::{Error, Result};

use crate::common::blocks::{self, Split};
use crate::gpu::Gpu;
use crate::memory::{self, HostBuffer, Sharing};
use context::{Context, ContextParams, Registration};
pub use context::{Library, memory_type};
pub use iov::segment_lengths;
use iov::{IovBuffer, IovLayout};
pub use net_devices::NetDevices;
use options::{ALLOCATOR, Allocator, PROGRESS, Progress, SGL, STRIDE};
pub use options::{LIBRARY, SEGMENTS};
pub(crate) use path::is_shared_memory;
use request::End;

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
    options: options::OPTIONS,
    default_memory: |_| "host",
    by_default: true,
    check_case: check_case::check_case,
    without_effect: check_case::without_effect,
    variable_prefixes: &["UCX_"],
    worker_env: |_| &[],
    open: Ucx::open,
};

struct Ucx {
    library: &'static Library,
    /// The context of the most recent case. Only one is kept, because each holds tens of megabytes on
    /// an RDMA device.
    context: Option<(ContextParams, Arc<Context>)>,
    /// The value of `NET_DEVICES` for the current case, if putget sets one.
    net_devices: Option<String>,
    /// The values of UCP's variables, from the environment and from UCX's configuration files.
    settings: Settings,
    /// The registrations of the buffers that UCX allocated. They are reused, because only the
    /// original registration lets the shared-memory transports reach such a buffer.
    allocated: Vec<Weak<Registration>>,
    iov_buffers: Vec<Weak<IovBuffer>>,
}

/// Whether UCX, rather than putget, allocates this case's buffer in `memory`.
fn library_allocates(case: &Case, memory: Memory) -> bool {
    memory.kind == MemoryKind::Host
        && ALLOCATOR.get(case) == Allocator::Library
        && case.op != Op::Register
}

/// Gives the calling thread a CUDA context. UCX stages data through the GPU even on a side that has
/// only host memory, and is many times slower if the thread has no context. A side that sees no GPU
/// runs without one.
pub fn make_gpus_current(case: &Case) {
    for memory in case.memory.both().into_iter().filter(|memory| memory.on_device()) {
        let _ = Gpu::of(*memory);
    }
}

impl Ucx {
    fn open(options: &Settings) -> Result<Box<dyn Backend>> {
        let library = Library::open(&LIBRARY.get(options))?;
        Ok(Box::new(Self {
            library,
            context: None,
            net_devices: None,
            settings: Settings::new(),
            allocated: Vec::new(),
            iov_buffers: Vec::new(),
        }))
    }

    fn context(&mut self, case: &Case) -> Result<Arc<Context>> {
        let context_params = ContextParams::of(case).with_devices(self.net_devices.as_deref());
        let context = match self.context.take().filter(|(known, _)| *known == context_params) {
            Some((_, context)) => context,
            None => Arc::new(Context::new(self.library, &context_params)?),
        };
        Ok(self.context.insert((context_params, context)).1.clone())
    }

    fn allocate_plain(&mut self, case: &Case, request: AllocRequest) -> Result<Buffer> {
        make_gpus_current(case);
        let context = self.context(case)?;
        context.check_support(request.memory)?;
        if !library_allocates(case, request.memory) {
            return memory::allocate(request, Sharing::Private);
        }
        memory::check_room(request.len)?;
        let registration =
            Arc::new(memory::allocating_on(request.numa, || context.allocate(request.len))?);
        self.allocated.retain(|earlier| earlier.strong_count() > 0);
        self.allocated.push(Arc::downgrade(&registration));
        // SAFETY: UCX allocated at least `request.len` bytes, and frees them only when the
        // registration is dropped.
        Ok(Arc::new(unsafe { HostBuffer::adopt(registration.address(), request, registration) }?))
    }

    fn end(
        &mut self,
        case: &Case,
        buffer: &Option<Buffer>,
        iov_layout: Option<IovLayout>,
    ) -> Result<End> {
        let Some(buffer) = buffer else { return Ok(End::default()) };
        let (context, address) = (self.context(case)?, buffer.address());
        let mut iov_buffers = self.iov_buffers.iter().filter_map(Weak::upgrade);
        if let Some(iov_layout) = &iov_layout
            && let Some(buffer) = iov_buffers.find(|buffer| buffer.address() == address)
        {
            buffer.iov_layout.get_or_init(|| iov_layout.clone());
        }
        // Op `register` needs an unregistered buffer, or UCX would answer from its cache.
        let registration = (case.op != Op::Register).then(|| self.register(&context, buffer));
        Ok(End { address, registration: registration.transpose()?, iov_layout })
    }

    fn register(&self, context: &Arc<Context>, buffer: &Buffer) -> Result<Arc<Registration>> {
        let mut allocated = self.allocated.iter().filter_map(Weak::upgrade);
        match allocated.find(|registration| registration.address() == buffer.address()) {
            Some(registration) => Ok(registration),
            None => {
                buffer.make_current()?;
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

    fn unused_variables(&mut self) -> Result<Facts> {
        variables::unused(self.library)
    }

    fn gpu(&mut self, memory: Memory) -> Result<Option<Device>> {
        memory::gpu(memory)
    }

    fn open_nic(&mut self, request: &NicRequest) -> Result<Option<Device>> {
        if self.settings.is_empty() {
            self.settings = variables::values(self.library)?;
        }
        let NetDevices { list, nic } =
            NetDevices::choose(request, |name| self.settings.get(name).cloned());
        self.net_devices = list;
        make_gpus_current(request.case);
        self.context(request.case).map(|_| nic)
    }

    fn row_bytes(&self, case: &Case) -> usize {
        let SrcDst { source, destination } = IovLayout::of(case).unwrap_or_default();
        StridedRange::of(case, 1)
            .stride
            .max(source.or(destination).map_or(0, |iov_layout| iov_layout.row_stride))
    }

    fn allocate(&mut self, case: &Case, request: AllocRequest) -> Result<Buffer> {
        let SrcDst { source, destination } = IovLayout::of(case).map_err(Error::unsupported)?;
        let Some(iov_layout) = source.or(destination).filter(|_| STRIDE.is_set(case)) else {
            return self.allocate_plain(case, request);
        };
        let len = request.len.max(iov_layout.extent(request.len));
        let buffer = self.allocate_plain(case, AllocRequest { len, ..request })?;
        let iov_buffer = Arc::new(IovBuffer { buffer, iov_layout: OnceLock::new() });
        self.iov_buffers.retain(|earlier| earlier.strong_count() > 0);
        self.iov_buffers.push(Arc::downgrade(&iov_buffer));
        Ok(iov_buffer)
    }

    fn connect(&mut self, config: &LinkConfig, peer: &mut OobChannel) -> Result<Connection> {
        let (case, buffers) = (config.case, &config.buffers);
        let iov_layout = IovLayout::of(case).map_err(Error::unsupported)?;
        let ends = SrcDst {
            source: self.end(case, &buffers.source, iov_layout.source)?,
            destination: self.end(case, &buffers.destination, iov_layout.destination)?,
        };
        let context = self.context(case)?;
        if PROGRESS.get(case) == Progress::Own {
            let link = link::UcxLink::connect(context, ends, config, peer)?;
            return Connection::new(own_progress::OwnProgressLink::new(link, peer)?, config);
        }
        let split = match case.op {
            Op::Put if SGL.get(case) && self.library.version < sgl::FIRST_VERSION => {
                let about = self.library.about();
                let message = format!("{about} cannot put an SGL; use UCX 1.23, or sgl=off");
                return Err(Error::unsupported(message));
            }
            Op::Put if SGL.get(case) => Split::new(case.blocks as usize, "one SGL of all blocks"),
            Op::Put | Op::Get => Split::new(1, "a call for each block"),
            _ => Split::new(case.blocks as usize, "one iov of all blocks"),
        };
        blocks::connect(config, None, split, |config| {
            link::UcxLink::connect(context, ends, config, peer)
        })
    }
}
