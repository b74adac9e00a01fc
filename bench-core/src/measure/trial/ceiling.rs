//! The ceiling: the highest bandwidth that the hardware allows for a case.
//!
//! Each stream of data uses some channels. A channel is one direction of a port, one direction of a
//! GPU's PCIe link, or a GPU's memory. When two streams use a channel, each gets half of its
//! bandwidth.

use serde::{Deserialize, Serialize};

use crate::measure::backend::Device;
use crate::model::case::{Case, Op};
use crate::model::memory::{MemoryKind, SrcDst};
use crate::{Side, Sides};

/// The hardware that one side's data passes through.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Hardware {
    /// For each of the side's buffers that is in GPU memory, the kind of memory and the GPU.
    pub gpus: SrcDst<Option<(MemoryKind, Device)>>,
    /// The line rate of the side's port in bytes per second and direction, if the data crosses a
    /// port.
    pub wire: Option<f64>,
    pub uses_nic: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Channel<'h> {
    Transmit(Side),
    Receive(Side),
    PcieOut(GpuId<'h>),
    PcieIn(GpuId<'h>),
    Memory(GpuId<'h>),
}

/// Identifies a GPU by its name and, if the sides are on different machines, by its side.
type GpuId<'h> = (Option<Side>, &'h str);

/// Returns the ceiling in bytes per second, summed over the directions that the case uses.
pub fn of(case: &Case, sides: &Sides<Hardware>, one_machine: bool) -> Option<f64> {
    let senders = Side::BOTH.into_iter().filter(|&side| case.op.moves_data() && case.posts(side));
    let senders = senders.map(|side| if case.op == Op::Get { side.other() } else { side });
    let streams: Vec<_> = senders.map(|from| channels(sides, from, one_machine)).collect();
    let all = streams.concat();
    // The two directions of a single-threaded ping-pong alternate, so only one stream is active at a
    // time.
    let at_once = if case.is_ping_pong() && case.threads == 1 { 1 } else { streams.len() };
    let limit = |&(channel, speed): &(Channel, f64)| {
        let users = all.iter().filter(|(other, _)| *other == channel).count().min(at_once);
        speed * at_once as f64 / users as f64
    };
    all.iter().map(limit).reduce(f64::min)
}

/// Returns the channels that the data from one side's source passes through, if their bandwidth is
/// known.
fn channels(sides: &Sides<Hardware>, from: Side, one_machine: bool) -> Vec<(Channel<'_>, f64)> {
    let to = from.other();
    let [source, destination] =
        [(from, &sides[from].gpus.source), (to, &sides[to].gpus.destination)].map(|(side, gpu)| {
            let (kind, device) = gpu.as_ref()?;
            Some((((!one_machine).then_some(side), device.name.as_str()), *kind, device.gpu?))
        });
    let uses_nic =
        Side::BOTH.iter().any(|&side| sides[side].uses_nic || sides[side].wire.is_some());
    let mut channels =
        vec![(Channel::Transmit(from), sides[from].wire), (Channel::Receive(to), sides[to].wire)];
    match (source, destination) {
        // Managed memory may migrate to either end and stay there, so it does not count.
        (Some((gpu, kind, limits)), Some((other, other_kind, _))) if !uses_nic => {
            let is_within = gpu == other && (kind.stays_on_gpu() || other_kind.stays_on_gpu());
            // Two GPUs may be joined by NVLink, whose speed is not known here.
            channels.push((Channel::Memory(gpu), limits.copy_bytes_per_s.filter(|_| is_within)));
        }
        _ => {
            if let Some((gpu, _, limits)) = source.filter(|(_, kind, _)| kind.stays_on_gpu()) {
                channels.push((Channel::PcieOut(gpu), limits.pcie_bytes_per_s));
            }
            if let Some((gpu, _, limits)) = destination.filter(|(_, kind, _)| kind.stays_on_gpu()) {
                channels.push((Channel::PcieIn(gpu), limits.pcie_bytes_per_s));
            }
        }
    }
    channels.into_iter().filter_map(|(channel, speed)| Some((channel, speed?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::backend::GpuLimits;
    use crate::model::case::Mode;
    use crate::model::memory::Memory;

    const PCIE: f64 = 63e9;
    const COPY: f64 = 1676e9;

    /// `gpus` names the GPU of the initiator and that of the target. With a `wire` they are on two hosts.
    fn ceiling(words: &str, gpus: [&str; 2], wire: Option<f64>) -> Option<f64> {
        let op = if words.contains("get") { Op::Get } else { Op::Put };
        let mode = if words.contains("latency") { Mode::Latency } else { Mode::Bandwidth };
        let mut case = Case::new("any", op, mode, 8);
        case.memory = SrcDst::parse(words.split(' ').next().unwrap(), str::parse).unwrap();
        case.bidirectional = words.contains("bidirectional");
        case.is_opposite = words.contains("opposite");
        let limits = GpuLimits {
            pcie_bytes_per_s: Some(PCIE),
            copy_bytes_per_s: Some(COPY),
            ..GpuLimits::default()
        };
        let sides = Sides::from_fn(|side| {
            let device =
                Device { name: gpus[side as usize].into(), gpu: Some(limits), ..Device::default() };
            let end = |held: bool, memory: Memory| {
                (held && memory.on_device()).then(|| (memory.kind, device.clone()))
            };
            let (holds, memory) = (case.holds(side), case.for_buffers_of(side, case.memory));
            let gpus = SrcDst {
                source: end(holds.source, memory.source),
                destination: end(holds.destination, memory.destination),
            };
            Hardware { gpus, wire, uses_nic: words.contains("nic") }
        });
        of(&case, &sides, wire.is_none())
    }

    #[test]
    fn two_streams_into_one_gpu_share_one_direction_of_its_link() {
        assert_eq!(ceiling("pinned:cuda", ["a", "a"], None), Some(PCIE));
        assert_eq!(ceiling("pinned:cuda bidirectional", ["a", "a"], None), Some(PCIE));
        assert_eq!(ceiling("cuda:pinned get bidirectional", ["a", "a"], None), Some(PCIE));
        assert_eq!(ceiling("pinned:cuda bidirectional", ["a", "b"], None), Some(2.0 * PCIE));
        let opposite = ceiling("pinned:cuda-vmm bidirectional=opposite", ["a", "a"], None);
        assert_eq!(opposite, Some(2.0 * PCIE));
        assert_eq!(ceiling("pinned:cuda latency", ["a", "b"], None), Some(PCIE));
    }

    #[test]
    fn copies_within_one_gpu_share_its_memory() {
        assert_eq!(ceiling("cuda", ["a", "a"], None), Some(COPY));
        assert_eq!(ceiling("cuda bidirectional", ["a", "a"], None), Some(COPY));
        assert_eq!(ceiling("cuda", ["a", "b"], None), None);
    }

    #[test]
    fn a_nic_takes_the_data_across_pcie_and_the_wire() {
        assert_eq!(ceiling("cuda nic", ["a", "a"], None), Some(PCIE));
        assert_eq!(ceiling("cuda nic bidirectional", ["a", "a"], None), Some(PCIE));
        assert_eq!(ceiling("cuda bidirectional", ["a", "a"], Some(100e9)), Some(2.0 * PCIE));
        assert_eq!(ceiling("host bidirectional", ["a", "a"], Some(25e9)), Some(50e9));
        assert_eq!(ceiling("host:cuda-managed", ["a", "a"], None), None);
    }
}
