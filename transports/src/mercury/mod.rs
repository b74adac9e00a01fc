//! Mercury: RPCs, and the bulk transfers that Margo and Thallium build on.

mod class;
mod link;
mod options;
mod protocol;
mod request;
mod sys;

use bench_core::measure::backend::{
    Backend, Descriptor, Device, NicRequest, Refusal, WithoutEffect, WorkerEnv,
};
use bench_core::measure::buffer::{AllocRequest, Buffer};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::loops::Connection;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::{Case, Op};
use bench_core::model::facts::Facts;
use bench_core::model::memory::Memory;
use bench_core::os::host;
use bench_core::{Cause, Error, Result};

use crate::common::blocks::{self, Split};
use crate::common::{loader, rendezvous};
use crate::memory::{self, Sharing};
use crate::placement::{self, Affinity};
use crate::ucx::NetDevices;
use class::Library;
use options::{BULK_HANDLE, LIBRARY};
use protocol::Protocol;

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "mercury",
    summary: "Mercury 2.4 or later: RPCs and bulk transfers",
    ops: &[Op::Put, Op::Get, Op::Rendezvous, Op::Rpc, Op::Register],
    options: options::OPTIONS,
    default_memory: |_| "host",
    by_default: true,
    without_effect,
    variable_prefixes: &["HG_", "NA_", "FI_", "UCX_"],
    worker_env,
    check_case,
    open: |options| {
        let library = Library::open(&LIBRARY.get(options))?;
        Ok(Box::new(Mercury { library, affinity: Affinity::default(), ucx_devices: None }))
    },
};

const NO_GPU: &str = "Mercury's na+sm copies with the CPU and cannot move GPU memory; use \
                      protocol=ofi+shm, ofi+verbs or ucx";

/// Mercury gives the reason for a failure only in its logs, which are off by default.
fn worker_env(_: Option<&Case>) -> WorkerEnv {
    &[("HG_LOG_LEVEL", "warning"), ("HG_LOG_SUBSYS", "hg,na,libfabric"), loader::NO_PSM_HANDLER]
}

fn without_effect(case: &Case) -> Vec<WithoutEffect> {
    let mut settings = rendezvous::without_effect(case.op == Op::Rendezvous);
    settings.extend(blocks::without_effect(case, case.op == Op::Rendezvous));
    if case.op != Op::Rendezvous || case.has_blocks() {
        settings.push((BULK_HANDLE.spec.name, "it applies only to op rendezvous without `blocks`"));
    }
    settings
}

fn check_case(case: &Case) -> Option<Refusal> {
    if !case.memory.on_device() {
        None
    } else if case.op == Op::Rpc {
        let message =
            "the CPU packs an RPC's arguments, so they cannot be in GPU memory; use op rendezvous";
        Some(Refusal::new("memory", message))
    } else if Protocol::of(case).is_own() {
        Some(Refusal { cause: Some(Cause::ProviderWithoutGpu), ..Refusal::new("memory", NO_GPU) })
    } else {
        None
    }
}

struct Mercury {
    library: &'static Library,
    /// What the NIC of the current case should be near to.
    affinity: Affinity,
    /// The devices that UCX is restricted to in the current case.
    ucx_devices: Option<String>,
}

impl Backend for Mercury {
    fn about(&self) -> Result<String> {
        Ok(self.library.about.clone())
    }

    /// Reports which libfabric and UCX Mercury has loaded. They may differ from those that the other
    /// back ends load.
    fn facts(&self) -> Result<Facts> {
        let maps = host::read("/proc/self/maps").unwrap_or_default();
        let file = |name: &str| {
            Some(format!("/{}", maps.lines().find(|line| line.contains(name))?.split_once(" /")?.1))
        };
        let files = [("libfabric", "/libfabric.so"), ("ucx", "/libucp.so")];
        Ok(files.into_iter().filter_map(|(fact, name)| Some((fact.into(), file(name)?))).collect())
    }

    fn gpu(&mut self, memory: Memory) -> Result<Option<Device>> {
        memory::gpu(memory)
    }

    fn open_nic(&mut self, request: &NicRequest) -> Result<Option<Device>> {
        let NetDevices { list, nic } = NetDevices::choose(request, |name| std::env::var(name).ok());
        (self.affinity, self.ucx_devices) = (Affinity::of(request), list);
        Ok(match Protocol::expected(self.library, request)? {
            protocol if protocol.is_ucx() => nic,
            protocol if protocol.is_over_ip() => placement::nic_of_address(request),
            protocol => protocol.nic(self.library, &self.affinity)?.map(|nic| nic.describe()),
        })
    }

    fn allocate(&mut self, _: &Case, request: AllocRequest) -> Result<Buffer> {
        memory::allocate(request, Sharing::Private)
    }

    fn connect(&mut self, config: &LinkConfig, peer: &mut OobChannel) -> Result<Connection> {
        let protocol = Protocol::choose(self.library, config, peer)?;
        if protocol.is_local() {
            peer.require_local("Mercury's shared memory", "option protocol=auto")?;
        }
        // `check_case` cannot know what `auto` will choose.
        if protocol.is_own() && config.case.memory.on_device() {
            return Err(Error::unsupported(NO_GPU).with_cause(Cause::ProviderWithoutGpu));
        }
        memory::allow_ptrace(peer)?;
        let nic = protocol.nic(self.library, &self.affinity)?;
        let address = protocol.address(peer, nic.as_ref(), self.ucx_devices.as_deref())?;
        let is_on_interface = protocol.is_over_ip() && !peer.is_local();
        let interface = host::interface_of(peer.address()).filter(|_| is_on_interface);
        let device = nic.map(|nic| nic.name()).or(interface).unwrap_or_default();
        // Only an RPC can tell the other side's segments. A put or a get has a handle of the other
        // side's whole buffer, and so must name each block by its offset.
        let split = if config.case.op == Op::Rendezvous {
            Split::new(link::SEGMENTS, format!("up to {} blocks as its segments", link::SEGMENTS))
        } else {
            Split::new(1, "a transfer for each block")
        };
        blocks::connect(config, None, split, |config| {
            link::MercuryLink::connect(self.library, &address, device, config, peer)
        })
    }
}
