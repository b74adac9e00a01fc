//! Chooses the core that each thread runs on.

use std::collections::HashSet;
use std::sync::LazyLock;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::measure::observer::CpuShare;
use crate::measure::oob::OobChannel;
use crate::model::case::Case;
use crate::model::cpu_list;
use crate::os::host;
use crate::{Context, Error, Result, Side};

/// The CPU affinity that this process started with. It is read before any thread is pinned.
static ALLOWED: LazyLock<CpuSet> = LazyLock::new(|| sched_getaffinity(None).unwrap_or_default());

pub fn allowed() -> Vec<usize> {
    (0..CpuSet::MAX_CPU).filter(|&cpu| ALLOWED.is_set(cpu)).collect()
}

pub fn unpin() -> Result<()> {
    sched_setaffinity(None, &ALLOWED).context("restoring the CPU affinity")
}

/// The CPUs of each NUMA node that has any.
static NODES: LazyLock<Vec<(u32, Vec<usize>)>> = LazyLock::new(|| {
    let list = |file: &str| {
        cpu_list::parse_cpus(&host::read(format!("/sys/devices/system/node/{file}"))?).ok()
    };
    let node = |number| Some((number as u32, list(&format!("node{number}/cpulist"))?));
    list("has_cpu").into_iter().flatten().filter_map(node).collect()
});

/// Restricts this process, and the workers that it starts, to the CPUs of a NUMA node.
pub fn confine_to_node(node: u32) -> Result<()> {
    let nodes: Vec<String> = NODES.iter().map(|(number, _)| number.to_string()).collect();
    let missing = || format!("this host has no NUMA node {node}; it has {}", nodes.join(", "));
    let (_, cpus) =
        NODES.iter().find(|(number, _)| *number == node).ok_or_else(|| Error::failed(missing()))?;
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    sched_setaffinity(None, &set).context("choosing the CPUs of a NUMA node")
}

/// The NUMA nodes of these CPUs, or nothing if the machine has only one node.
pub fn nodes_of(cpus: &[usize]) -> Vec<u32> {
    let is_used = |(_, own): &&(u32, Vec<usize>)| cpus.iter().any(|cpu| own.contains(cpu));
    NODES.iter().filter(is_used).map(|(node, _)| *node).filter(|_| NODES.len() > 1).collect()
}

/// Lets this thread run anywhere on the NUMA node of `cpu`. If `spinning` are all the CPUs that it may
/// use there, it may run on every node.
pub fn pin_to_node(cpu: usize, spinning: &[usize]) -> Result<()> {
    let node = NODES.iter().map(|(_, cpus)| cpus).find(|cpus| cpus.contains(&cpu));
    let usable: Vec<_> = node.into_iter().flatten().filter(|&&cpu| ALLOWED.is_set(cpu)).collect();
    if usable.iter().all(|cpu| spinning.contains(cpu)) {
        return unpin();
    }
    let mut set = CpuSet::new();
    usable.into_iter().for_each(|&cpu| set.set(cpu));
    sched_setaffinity(None, &set).context("setting the CPU affinity")
}

pub fn pin(cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).map_err(|_| {
        let allowed = cpu_list::format_cpus(&allowed());
        Error::unsupported(format!("CPU {cpu} is not available; choose cpus from {allowed}"))
    })
}

#[derive(Clone, Copy)]
struct Cpu {
    number: usize,
    package: u32,
    node: u32,
    core: u32,
}

impl Cpu {
    fn read(number: usize) -> Self {
        let id = |name: &str| {
            let path = format!("/sys/devices/system/cpu/cpu{number}/topology/{name}");
            host::read(path)?.parse().ok()
        };
        let core = id("core_id").unwrap_or(number as u32);
        let node = nodes_of(&[number]).first().copied().unwrap_or(0);
        Self { number, package: id("physical_package_id").unwrap_or(0), node, core }
    }
}

/// Chooses this side's cores. The initiator chooses first, and the target avoids its cores. Also
/// returns whether any two threads share a core.
pub fn agree(
    case: &Case,
    side: Side,
    near: &[usize],
    share: Option<CpuShare>,
    peer: &mut OobChannel,
) -> Result<(Vec<usize>, bool)> {
    static CPUS: LazyLock<Vec<Cpu>> =
        LazyLock::new(|| allowed().into_iter().map(Cpu::read).collect());
    let threads = case.threads as usize;
    let given = case.cpus.as_ref().map_or(&[][..], |cpus| &cpus[side]);
    let pick = |taken: &[usize]| match share {
        _ if !given.is_empty() => given.iter().copied().cycle().take(threads).collect(),
        Some(share) => choose_among(&CPUS, near, share, threads),
        None => choose(&CPUS, near, taken, threads),
    };
    let neighbours =
        |cpus: Vec<usize>, peer: &OobChannel| if peer.shares_machine() { cpus } else { vec![] };

    let theirs = neighbours(peer.exchange(&given.to_vec())?, peer);
    let (mine, theirs): (Vec<usize>, _) = match side {
        Side::Initiator => {
            let mine = pick(&theirs);
            let theirs = peer.exchange(&mine)?;
            (mine, neighbours(theirs, peer))
        }
        Side::Target => {
            let theirs = neighbours(peer.receive()?, peer);
            let mine = pick(&theirs);
            peer.send(&mine)?;
            (mine, theirs)
        }
    };
    let mut all = [&mine[..], &theirs].concat();
    all.sort_unstable();
    // If the case lists its cores, every pair uses the same ones.
    let room = if given.is_empty() { CPUS.len() } else { 2 * threads };
    let crowded = all.windows(2).any(|pair| pair[0] == pair[1])
        || share.is_some_and(|share| usize::from(share.among) * threads > room);
    Ok((mine, crowded))
}

/// Chooses the CPUs of one of several workers that do not talk to each other.
fn choose_among(cpus: &[Cpu], near: &[usize], share: CpuShare, threads: usize) -> Vec<usize> {
    let (index, among) = (usize::from(share.index), usize::from(share.among));
    let mut cores = HashSet::new();
    let mut order: Vec<_> = cpus
        .iter()
        .map(|cpu| (!cores.insert((cpu.package, cpu.core)), cpu.node, cpu.number))
        .collect();
    let near_cores = order.iter().filter(|(is_sibling, _, cpu)| !is_sibling && near.contains(cpu));
    let near_cores = near_cores.count();
    if near_cores == 0 || near_cores == cores.len() || among * threads <= near_cores {
        // Each worker computes which CPUs the earlier workers take, and skips them.
        let before = (index * threads) % cpus.len().max(1);
        return choose(cpus, near, &[], before + threads).split_off(before);
    }
    // The workers would spill over to the cores near other devices, and meet those devices' workers
    // there. So they spread evenly over the nodes, in the order in which they got their devices.
    order.sort_unstable();
    order.truncate(if among * threads <= cores.len() { cores.len() } else { cpus.len() });
    let first = index * order.len() / among;
    order.iter().cycle().skip(first).take(threads).map(|&(.., cpu)| cpu).collect()
}

/// Chooses `count` CPUs. In order of priority, it prefers distinct physical cores, cores near the
/// device, cores in one package, and any CPU other than 0, which handles interrupts.
fn choose(cpus: &[Cpu], near: &[usize], taken: &[usize], count: usize) -> Vec<usize> {
    let known = |number: &usize| cpus.iter().find(|cpu| cpu.number == *number).copied();
    let mut used: Vec<Cpu> = taken.iter().filter_map(known).collect();
    let others = used.len();
    for _ in 0..count {
        let best = cpus.iter().min_by_key(|cpu| {
            (
                used.iter().filter(|other| other.number == cpu.number).count(),
                used.iter().any(|other| (other.package, other.core) == (cpu.package, cpu.core)),
                !near.contains(&cpu.number),
                used.first().is_some_and(|first| first.package != cpu.package),
                cpu.number == 0 && cpus.len() > 2,
            )
        });
        used.extend(best);
    }
    used[others..].iter().map(|cpu| cpu.number).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two packages, numbered alternately, of three cores with two hardware threads each.
    fn server() -> Vec<Cpu> {
        let cpu = |n: u32| Cpu { number: n as usize, package: n % 2, node: n % 2, core: n / 2 % 3 };
        (0..12).map(cpu).collect()
    }

    #[test]
    fn sides_get_distinct_cores_of_one_package() {
        assert_eq!(choose(&server(), &[], &[], 1), [1]);
        assert_eq!(choose(&server(), &[], &[1], 2), [3, 5]);
    }

    #[test]
    fn cores_near_the_device_win() {
        assert_eq!(choose(&server(), &[0, 2, 4, 6, 8, 10], &[], 3), [2, 4, 6]);
    }

    #[test]
    fn workers_near_two_devices_get_distinct_cores_beside_them() {
        let near = [[0, 2, 4, 6, 8, 10], [1, 3, 5, 7, 9, 11]];
        for among in [2, 4, 6] {
            let own = |index| {
                let near = &near[usize::from(2 * index / among)];
                let cpu = choose_among(&server(), near, CpuShare { index, among }, 1)[0];
                assert!(near.contains(&cpu), "worker {index} of {among} has CPU {cpu}");
                cpu % 6
            };
            assert_eq!((0..among).map(own).collect::<HashSet<_>>().len(), usize::from(among));
        }
    }

    #[test]
    fn a_single_core_is_shared() {
        assert_eq!(choose(&server()[..1], &[], &[0], 2), [0, 0]);
    }
}
