//! Reads the topology from sysfs.

use std::fs;
use std::path::{Path, PathBuf};

use bench_core::model::cpu_list::parse_cpus;
use bench_core::os::host::{self, read as text};

use super::topology::{Location, Network, Nic, Topology};

pub fn read(sysfs: &Path) -> Topology {
    let rdma = host::entries(sysfs.join("class/infiniband"));
    let mut nics: Vec<Nic> = rdma.iter().flat_map(|device| rdma_ports(sysfs, device)).collect();
    nics.extend(host::entries(sysfs.join("class/cxi")).iter().map(|device| slingshot(device)));
    if nics.is_empty() {
        return Topology::default();
    }
    nics.sort_by_key(|nic| (nic.location.address.clone(), nic.name()));
    let gpus = host::entries(sysfs.join("bus/pci/drivers/nvidia"));
    let gpus: Vec<Location> = gpus
        .iter()
        .filter(|gpu| host::is_pci_address(&name(gpu)))
        .filter_map(|gpu| location(gpu))
        .collect();
    let bridges = nvlink_bridges(sysfs, &nics, &gpus);
    for nic in &mut nics {
        nic.is_nvlink_bridge = bridges.iter().any(|bridge| bridge == slot(nic));
    }
    Topology { gpus, nics }
}

/// Returns the network interface with this name, unless it is virtual.
pub fn interface(sysfs: &Path, name: &str) -> Option<Nic> {
    let folder = sysfs.join("class/net").join(Path::new(name).file_name()?);
    // The ports of a bond are called its lower devices.
    let is_lower = |entry: &PathBuf| self::name(entry).starts_with("lower_");
    let lower = || host::entries(&folder).into_iter().find(is_lower).filter(|_| is_bond(&folder));
    Some(Nic {
        device: name.into(),
        port: None,
        network: Network::Ip,
        is_active: is_up(&folder),
        is_nvlink_bridge: false,
        line_rate: speed(&folder),
        location: location(&folder.join("device"))
            .or_else(|| location(&lower()?.join("device")))?,
    })
}

fn rdma_ports(sysfs: &Path, device: &Path) -> Vec<Nic> {
    let hardware = location(&device.join("device"));
    // A Soft-RoCE device is as near as the interface that it sends through.
    let software = || Some(interface(sysfs, &text(device.join("parent"))?)?.location);
    let location = hardware.clone().or_else(software).unwrap_or_default();
    let port = |folder: PathBuf| {
        let read = |file| text(folder.join(file)).unwrap_or_default();
        // The rate has the form `100 Gb/sec (4X EDR)`.
        let gigabits = read("rate").split_once(" Gb/sec").and_then(|(n, _)| n.parse::<f64>().ok());
        // A port over a bond reports the rate of one member, though its queue pairs use them all.
        let interface = sysfs.join("class/net").join(read("gid_attrs/ndevs/0"));
        let bond = speed(&interface).filter(|_| is_bond(&interface));
        let rates = gigabits.map(|gigabits| gigabits * 1e9 / 8.0).into_iter().chain(bond);
        Some(Nic {
            device: name(device),
            port: Some(name(&folder).parse().ok()?),
            network: match read("link_layer").as_str() {
                "InfiniBand" => Network::InfiniBand,
                "Ethernet" => Network::Ethernet,
                _ => Network::OtherRdma,
            },
            is_active: read("state").contains("ACTIVE"),
            is_nvlink_bridge: false,
            line_rate: rates.reduce(f64::max).filter(|&rate| rate > 0.0 && hardware.is_some()),
            location: location.clone(),
        })
    };
    host::entries(device.join("ports")).into_iter().filter_map(port).collect()
}

/// A Slingshot NIC reports its state and its speed through its network interface.
fn slingshot(device: &Path) -> Nic {
    let interface = host::entries(device.join("device/net")).into_iter().next();
    Nic {
        device: name(device),
        port: None,
        network: Network::Slingshot,
        // A container does not see the host's interfaces, but can still use the NIC.
        is_active: interface.as_deref().is_none_or(is_up),
        is_nvlink_bridge: false,
        line_rate: interface.as_deref().and_then(speed),
        location: location(&device.join("device")).unwrap_or_default(),
    }
}

/// Returns the PCI slots through which an HGX B200 or B300 manages its NVLink switches. They look like
/// HCAs with active ports, and only their vital product data (VPD) tells them apart. That is slow to
/// read and needs root. Without root they still lose to the real NICs, which are faster and nearer.
fn nvlink_bridges(sysfs: &Path, nics: &[Nic], gpus: &[Location]) -> Vec<String> {
    const MARK: &[u8] = b"SW_MNG";
    let may_be_one = |nic: &&Nic| {
        nic.network == Network::InfiniBand
            && !gpus.is_empty()
            && !gpus.iter().any(|gpu| gpu.shares_a_switch(&nic.location))
            && nics.iter().filter(|other| slot(other) == slot(nic)).count() > 1
    };
    let is_marked = |nic: &&Nic| {
        let vpd = fs::read(sysfs.join("class/infiniband").join(&nic.device).join("device/vpd"));
        vpd.is_ok_and(|vpd| vpd.windows(MARK.len()).any(|bytes| bytes == MARK))
    };
    nics.iter().filter(may_be_one).filter(is_marked).map(|nic| slot(nic).into()).collect()
}

/// A NIC's PCI address without the number of its function.
fn slot(nic: &Nic) -> &str {
    nic.location.address.split('.').next().unwrap_or_default()
}

/// Finds the PCI function that a device is or belongs to.
fn location(device: &Path) -> Option<Location> {
    let path = device.canonicalize().ok()?;
    let mut upwards = path.ancestors().skip_while(|folder| !host::is_pci_address(&name(folder)));
    let function = upwards.next()?;
    let is_pci = |name: &String| host::is_pci_address(name) || name.starts_with("pci");
    let mut ancestors: Vec<String> = upwards.map(name).take_while(is_pci).collect();
    ancestors.reverse();
    let read = |file| text(function.join(file)).unwrap_or_default();
    Some(Location {
        address: name(function),
        ancestors,
        node: read("numa_node").parse().ok(),
        near_cpus: parse_cpus(&read("local_cpulist")).unwrap_or_default(),
    })
}

fn is_bond(interface: &Path) -> bool {
    interface.join("bonding").exists()
}

fn is_up(interface: &Path) -> bool {
    text(interface.join("operstate")).is_some_and(|state| state != "down")
}

/// An interface's line rate in bytes per second.
fn speed(interface: &Path) -> Option<f64> {
    let megabits: u32 = text(interface.join("speed"))?.parse().ok()?;
    (megabits > 0).then(|| f64::from(megabits) * 1e6 / 8.0)
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
