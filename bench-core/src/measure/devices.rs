//! Starts the GPUs and the NIC that one side of a case uses.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use super::backend::{Backend, Device, NicRequest};
use super::cores;
use crate::model::case::Case;
use crate::model::local_ranks::LocalRanks;
use crate::model::memory::SrcDst;
use crate::model::placement::Placement;
use crate::os::heartbeat::Heartbeat;
use crate::{Result, Side};

/// The libraries get this long to start their devices before the case's `timeout` begins to count.
/// On a node with eight GPUs and no persistence daemon, CUDA alone can take more than ten seconds.
const START_WAIT: Duration = Duration::from_secs(60);

static LOCAL_RANKS: OnceLock<LocalRanks> = OnceLock::new();

/// The ranks that share this worker's machine. They are known from the worker's first case on.
pub fn local_ranks() -> &'static LocalRanks {
    static ALONE: LocalRanks = LocalRanks { number: 0, index: 0, cpus: Vec::new() };
    LOCAL_RANKS.get().unwrap_or(&ALONE)
}

pub(crate) fn note_local_ranks(case: &Case, side: Side) {
    if let Some(ranks) = &case.local_ranks {
        LOCAL_RANKS.get_or_init(|| ranks[side].clone());
    }
}

/// The CPUs that the case lists for a side, or else all that this process may use.
fn cpus_of(case: &Case, side: Side) -> Vec<usize> {
    let listed = case.cpus.as_ref().map(|cpus| cpus[side].clone());
    listed.filter(|cpus| !cpus.is_empty()).unwrap_or_else(cores::allowed)
}

pub(crate) struct Devices {
    /// The GPU that provides each of the side's buffers.
    pub gpus: SrcDst<Option<Device>>,
    pub nic: Option<Device>,
}

impl Devices {
    /// `remote` is the address at which the other side reaches this one, if it is on another host.
    pub fn start(
        case: &Case,
        side: Side,
        remote: Option<IpAddr>,
        backend: &mut dyn Backend,
        heartbeat: &Heartbeat,
    ) -> Result<Self> {
        heartbeat.beating_for(START_WAIT, || {
            let (holds, memory) = (case.holds(side), case.for_buffers_of(side, case.memory));
            let mut gpu = |held: bool, memory| if held { backend.gpu(memory) } else { Ok(None) };
            let gpus = SrcDst {
                source: gpu(holds.source, memory.source)?,
                destination: gpu(holds.destination, memory.destination)?,
            };
            let nic = backend.open_nic(&NicRequest {
                case,
                side,
                gpu: gpus.both().into_iter().flatten().next(),
                cpus: cpus_of(case, side),
                remote,
            })?;
            Ok(Self { gpus, nic })
        })
    }

    /// The CPUs near the GPU, or else those near the NIC.
    pub fn near_cpus(&self) -> &[usize] {
        let devices = self.gpus.both().into_iter().chain([&self.nic]).flatten();
        devices.map(|device| &device.near_cpus[..]).find(|cpus| !cpus.is_empty()).unwrap_or(&[])
    }

    pub fn placement(&self, case: &Case, side: Side) -> Placement {
        let (mut cpus, near) = (cpus_of(case, side), self.near_cpus());
        let is_listed = case.cpus.as_ref().is_some_and(|cpus| !cpus[side].is_empty());
        if !is_listed && cpus.iter().any(|cpu| near.contains(cpu)) {
            cpus.retain(|cpu| near.contains(cpu));
        }
        Placement {
            gpus: self.gpu_names().into_iter().collect(),
            nics: self.nic.iter().map(|nic| nic.name.clone()).collect(),
            nodes: cores::nodes_of(&cpus).into_iter().collect(),
            cpus: cpus.into_iter().collect(),
        }
    }

    pub fn gpu_names(&self) -> Vec<String> {
        let gpus = self.gpus.both().into_iter().flatten();
        let mut names: Vec<String> = gpus.map(|gpu| gpu.name.clone()).collect();
        names.dedup();
        names
    }
}
