//! UCT, the layer of UCX that drives one transport on one device. Nothing chooses protocols or
//! emulates operations here, so a case that the transport cannot run is skipped.

mod callbacks;
mod capabilities;
mod domain;
mod iface;
mod link;
mod options;
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "made by ci/generate")]
mod sys;

use std::sync::{Arc, Weak};

use bench_core::measure::backend::{
    Backend, Descriptor, Device, NicRequest, Refusal, WithoutEffect,
};
use bench_core::measure::buffer::{AllocRequest, Buffer};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::loops::Connection;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::{Case, Mode, Op};
use bench_core::model::memory::{Memory, MemoryKind, SrcDst};
use bench_core::model::options::ADD_PING_PONG;
use bench_core::os::host;
use bench_core::{Error, Result};

use crate::common::blocks::{self, Split};
use crate::common::rendezvous::{self, Scheme};
use crate::memory::{self, HostBuffer, Sharing};
use crate::placement::{self, Affinity, Nic};
use crate::ucx;
use callbacks::CallbackState;
use domain::{Domain, Library, Registration, Resource};
use iface::Iface;
use options::{
    AM_HEADER, AM_WINDOW, DATA_LAYOUT, DEVICE, DataLayout, LIBRARY, RECEIVE, SEGMENTS, TL,
};

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "uct",
    summary: "one transport of UCX 1.13 or later, through UCT",
    ops: &[
        Op::Put,
        Op::Get,
        Op::Rendezvous,
        Op::Am,
        Op::Add,
        Op::FetchAdd,
        Op::Swap,
        Op::CompareSwap,
    ],
    options: options::OPTIONS,
    default_memory: |_| "host",
    by_default: false,
    check_case,
    without_effect,
    variable_prefixes: &["UCX_"],
    worker_env: |_| &[],
    open: |options| {
        let library = Library::open(&LIBRARY.get(options))?;
        Ok(Box::new(Uct { library, resources: Vec::new(), current: None, allocated: Vec::new() }))
    },
};

fn segments(case: &Case) -> Result<Vec<u64>, String> {
    ucx::segment_lengths(&SEGMENTS.get(case), case.size)
}

fn check_case(case: &Case) -> Option<Refusal> {
    let cpu_reads_word = case.memory.source.on_device() && case.op != Op::Add
        || case.memory.on_device() && case.is_ping_pong();
    if case.op.is_atomic() && cpu_reads_word {
        Some(Refusal::new("memory", "the CPU reads this atomic's word; use host memory for it"))
    } else if DATA_LAYOUT.get(case) == DataLayout::ShortIov && matches!(case.op, Op::Put | Op::Get)
    {
        Some(Refusal::new("option", "UCT has short-iov only for active messages; use op am"))
    } else if case.has_blocks() && SEGMENTS.is_set(case) {
        Some(Refusal::new("option", "each of the `blocks` is one segment; leave out segments"))
    } else {
        segments(case).err().map(|message| Refusal::new("option", message))
    }
}

fn without_effect(case: &Case) -> Vec<WithoutEffect> {
    let (is_am, is_atomic) = (case.op == Op::Am, case.op.is_atomic());
    let may_be_zcopy = matches!(DATA_LAYOUT.get(case), DataLayout::Auto | DataLayout::Zcopy);
    let settings = [
        (is_atomic, DATA_LAYOUT.spec.name, "an atomic has one call only"),
        (is_atomic, SEGMENTS.spec.name, "an atomic has one call only"),
        (!is_am || !may_be_zcopy, AM_HEADER.spec.name, "it applies only to op am with zcopy"),
        (!is_am, RECEIVE.spec.name, "it applies only to op am"),
        (
            !is_am || case.mode != Mode::Bandwidth,
            AM_WINDOW.spec.name,
            "it applies only to op am in bandwidth mode",
        ),
        (
            case.op != Op::Add || case.mode != Mode::Latency,
            ADD_PING_PONG.spec.name,
            "it applies only to op add in latency mode",
        ),
        (true, "UCX_TLS", "it is UCP's; the option tl names UCT's transport"),
        (true, "UCX_NET_DEVICES", "it is UCP's; the option device names UCT's device"),
    ];
    let idle =
        settings.into_iter().filter_map(|(is_idle, name, why)| is_idle.then_some((name, why)));
    idle.chain(rendezvous::without_effect(case.op == Op::Rendezvous)).collect()
}

struct Uct {
    library: &'static Library,
    resources: Vec<Resource>,
    /// The transport and device of the most recent case.
    current: Option<(Resource, Arc<Domain>)>,
    /// The buffers that the memory domain allocated.
    allocated: Vec<Weak<Registration>>,
}

impl Uct {
    fn current(&self) -> &(Resource, Arc<Domain>) {
        self.current.as_ref().expect("open_nic comes first")
    }

    /// Returns the case's transport, on the device that it names or else on the nearest one.
    fn choose(&self, request: &NicRequest) -> Result<&Resource> {
        let options = &request.case.options[request.side];
        let (tl, named) = (TL.get(options), DEVICE.get(options));
        let on = |device: &str| self.resources.iter().find(|r| r.tl == tl && r.device == device);
        let chosen = match &named {
            Some(device) => on(device),
            None if tl == "tcp" => {
                on(&request.remote.and_then(host::interface_of).unwrap_or("lo".into()))
            }
            None => Affinity::of(request)
                .choose(|nic| on(&nic.name()).is_some())
                .and_then(|nic| on(&nic.name()))
                .or_else(|| self.resources.iter().find(|resource| resource.tl == tl)),
        };
        chosen.ok_or_else(|| {
            let all: Vec<_> =
                self.resources.iter().map(|r| format!("{}/{}", r.tl, r.device)).collect();
            let wanted = named.map_or(tl.clone(), |device| format!("{tl}/{device}"));
            Error::unsupported(format!("UCT has no {wanted} here; it has {}", all.join(", ")))
        })
    }

    /// Returns `None` for memory that the transport cannot register. The CPU may still copy from it.
    fn register(&self, buffer: &Buffer) -> Result<Option<Arc<Registration>>> {
        let domain = &self.current().1;
        let mut allocated = self.allocated.iter().filter_map(Weak::upgrade);
        if let Some(registration) = allocated.find(|known| known.address == buffer.address()) {
            return Ok(Some(registration));
        }
        buffer.make_current()?;
        let register = || domain.register(buffer.address(), buffer.len()).map(Arc::new);
        domain.can_register(buffer.memory()).then(register).transpose()
    }

    /// Whether the memory domain itself allocates this kind of memory.
    fn allocates(&self, memory: Memory) -> bool {
        memory.kind == MemoryKind::Host && self.current().1.must_allocate()
    }
}

impl Backend for Uct {
    fn about(&self) -> Result<String> {
        Ok(self.library.ucx.about().into())
    }

    fn gpu(&mut self, memory: Memory) -> Result<Option<Device>> {
        memory::gpu(memory)
    }

    fn open_nic(&mut self, request: &NicRequest) -> Result<Option<Device>> {
        ucx::make_gpus_current(request.case);
        if self.resources.is_empty() {
            self.resources = self.library.resources()?;
        }
        let resource = self.choose(request)?.clone();
        let nic = placement::find_nic(&resource.device).as_ref().map(Nic::describe);
        if self.current.as_ref().is_none_or(|(known, _)| *known != resource) {
            let domain = Arc::new(Domain::open(self.library, &resource)?);
            self.current = Some((resource, domain));
        }
        Ok(nic)
    }

    fn allocate(&mut self, _: &Case, request: AllocRequest) -> Result<Buffer> {
        if request.memory.kind != MemoryKind::Host {
            return memory::allocate(request, Sharing::Private);
        }
        memory::check_room(request.len)?;
        let domain = &self.current().1;
        let registration =
            Arc::new(memory::allocating_on(request.numa, || domain.allocate(request.len))?);
        self.allocated.retain(|earlier| earlier.strong_count() > 0);
        self.allocated
            .extend(self.allocates(request.memory).then(|| Arc::downgrade(&registration)));
        // SAFETY: UCT allocated at least `request.len` bytes, and frees them only when the
        // registration is dropped.
        Ok(Arc::new(unsafe { HostBuffer::adopt(registration.address, request, registration) }?))
    }

    fn connect(&mut self, config: &LinkConfig, peer: &mut OobChannel) -> Result<Connection> {
        let case = config.case;
        memory::allow_ptrace(peer)?;
        config.buffers.make_current()?;
        let (resource, domain) = self.current().clone();
        let iface = Iface::open(domain, resource, CallbackState::new(config))?;
        let automatic = if capabilities::can_get(&iface) { Scheme::Pull } else { Scheme::Push };
        let scheme = (case.op == Op::Rendezvous).then(|| Scheme::chosen(case, automatic));
        let op =
            scheme.map_or(case.op, |scheme| if scheme == Scheme::Pull { Op::Get } else { Op::Put });
        let exposed = if op == Op::Get { case.memory.source } else { case.memory.destination };
        let is_reached = iface.domain.can_register(exposed) || iface.domain.needs_no_key(exposed);
        if op != Op::Am && !is_reached && !self.allocates(exposed) {
            return Err(capabilities::lacking(
                &iface,
                &format!("cannot reach the other side's {exposed} memory"),
            ));
        }
        let registered = config.buffers.try_map(|buffer| self.register(buffer))?;
        let registrations = SrcDst {
            source: registered.source.flatten(),
            destination: registered.destination.flatten(),
        };
        blocks::connect(config, scheme, Split::new(1, "a call for each block"), |config| {
            link::UctLink::connect(iface, op, registrations, config, peer)
        })
    }
}
