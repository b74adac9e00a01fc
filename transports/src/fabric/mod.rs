//! libfabric, over the reliable datagram endpoints (FI_EP_RDM) of any provider.

mod endpoint;
mod info;
mod library;
mod link;
mod options;
mod provider;
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, reason = "made by ci/generate")]
mod sys;

use std::net::Ipv4Addr;

use bench_core::Result;
use bench_core::measure::backend::{Backend, Descriptor, Device, NicRequest, WithoutEffect};
use bench_core::measure::buffer::{AllocRequest, Buffer};
use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::loops::Connection;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::{Case, Op};
use bench_core::model::facts::Facts;
use bench_core::model::memory::Memory;

use crate::common::blocks::{self, Split};
use crate::common::loader;
use crate::common::rendezvous::{self, Scheme};
use crate::memory::{self, Sharing};
use crate::placement::{self, Affinity};
use info::Info;
use library::Library;
use options::{LIBRARY, MESSAGES};

pub const DESCRIPTOR: Descriptor = Descriptor {
    name: "fabric",
    summary: "libfabric 1.17 or later",
    ops: &[
        Op::Put,
        Op::Get,
        Op::Send,
        Op::Rendezvous,
        Op::Add,
        Op::FetchAdd,
        Op::Swap,
        Op::CompareSwap,
        Op::Register,
    ],
    options: options::OPTIONS,
    default_memory: |_| "host",
    by_default: true,
    check_case: |_| None,
    without_effect,
    variable_prefixes: &["FI_", "UCX_"],
    worker_env: |_| &[loader::NO_PSM_HANDLER],
    open: |options| {
        let library = Library::open(&LIBRARY.get(options))?;
        Ok(Box::new(Fabric { library, affinity: Affinity::default() }))
    },
};

fn without_effect(case: &Case) -> Vec<WithoutEffect> {
    let mut settings = rendezvous::without_effect(case.op == Op::Rendezvous);
    if case.op != Op::Send {
        settings.push((MESSAGES.spec.name, "it applies only to op send"));
    }
    settings
}

struct Fabric {
    library: &'static Library,
    /// What the NIC of the current case should be near to.
    affinity: Affinity,
}

impl Backend for Fabric {
    fn about(&self) -> Result<String> {
        Ok(self.library.about.clone())
    }

    fn facts(&self) -> Result<Facts> {
        let has_cuda = if self.library.has_cuda() { "yes" } else { "no" };
        let api =
            format!("{}.{}", self.library.api_version >> 16, self.library.api_version & 0xffff);
        let providers = self.library.providers().join(" ");
        let domains = |provider| Info::domains(self.library, provider, Ipv4Addr::LOCALHOST.into());
        let nics = Vec::from_iter(["cxi", "efa"].into_iter().flat_map(domains).flatten()).join(" ");
        let facts =
            [("api", api), ("cuda", has_cuda.into()), ("providers", providers), ("nics", nics)];
        let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
        Ok(known.map(|(name, value)| (name.into(), value)).collect())
    }

    fn unused_variables(&mut self) -> Result<Facts> {
        let known = self.library.parameters();
        let is_unknown =
            |name: &String| name.starts_with("FI_") && !known.is_empty() && !known.contains(name);
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        Ok(loader::with_suggestions(names.filter(is_unknown), &known))
    }

    fn gpu(&mut self, memory: Memory) -> Result<Option<Device>> {
        memory::gpu(memory)
    }

    fn open_nic(&mut self, request: &NicRequest) -> Result<Option<Device>> {
        self.affinity = Affinity::of(request);
        let Some(provider) = provider::expected(self.library, request) else { return Ok(None) };
        let options = &request.case.options[request.side];
        let address = request.remote.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let domain =
            Info::choose_domain(self.library, &provider, options, address, &self.affinity)?;
        Ok(match domain {
            Some(domain) => placement::find_nic(&domain).map(|nic| nic.describe()),
            None => placement::nic_of_address(request),
        })
    }

    fn allocate(&mut self, _: &Case, request: AllocRequest) -> Result<Buffer> {
        memory::allocate(request, Sharing::Private)
    }

    fn connect(&mut self, config: &LinkConfig, peer: &mut OobChannel) -> Result<Connection> {
        let provider = provider::choose(self.library, config, peer)?;
        memory::allow_ptrace(peer)?;
        let case = config.case;
        let scheme = (case.op == Op::Rendezvous).then(|| Scheme::chosen(case, Scheme::Pull));
        config.buffers.make_current()?;
        let info = Info::find(self.library, &provider, config, peer.address(), &self.affinity)?;
        // Providers use CUDA IPC only for an operation with a single range.
        let most = if case.memory.on_device() { 1 } else { link::MAX_IOV };
        let mine = info.iov_limit().min(info.longest_message() / config.size()).clamp(1, most);
        let split = match mine.min(peer.exchange(&mine)?) {
            1 => Split::new(1, "a call for each block"),
            count => Split::new(count, format!("an iov of {count} blocks in a call")),
        };
        blocks::connect(config, scheme, split, |config| {
            link::FabricLink::connect(self.library, info, config, peer)
        })
    }
}
