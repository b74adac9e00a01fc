//! Facts about RDMA devices and their ports, including GIDs and error counters.

use std::fs::File;
use std::io::ErrorKind;
use std::net::Ipv6Addr;

use bench_core::os::error_counters;

use super::{FactsBuilder, Root};

const DEVICES: &str = "sys/class/infiniband";
const NODES: &str = "sys/class/infiniband_verbs";
/// The maximum number of bytes that RoCE adds to a packet: IPv6, UDP, the longest transport headers
/// and the checksum.
const ROCE_HEADERS: u64 = 96;

pub fn read(root: &Root, builder: &mut FactsBuilder) {
    for device in root.list(DEVICES) {
        let (prefix, folder) = (&format!("rdma/{device}"), format!("{DEVICES}/{device}"));
        let owns = |address: &String| {
            root.has(&format!("sys/bus/pci/devices/{address}/infiniband/{device}"))
        };
        let address = (root
            .link_name(&folder, "device")
            .filter(|name| bench_core::os::host::is_pci_address(name)))
        .or_else(|| root.list("sys/bus/pci/devices").into_iter().find(owns));
        builder.add(prefix, "pci", address);
        builder.add(prefix, "firmware", root.text(&format!("{folder}/fw_ver")));
        builder.add_or_unknown(prefix, "access", access(root, &device));
        for port in root.list(&format!("{folder}/ports")) {
            read_port(
                root,
                &format!("{folder}/ports/{port}"),
                &format!("{device}:{port}"),
                builder,
            );
        }
    }
}

/// Whether this process may open the device's node.
fn access(root: &Root, device: &str) -> Option<&'static str> {
    if !root.is_live() {
        return None;
    }
    let is_its = |node: &String| {
        root.text(&format!("{NODES}/{node}/ibdev")).is_some_and(|name| name == device)
    };
    let Some(node) = root.list(NODES).into_iter().find(is_its) else { return Some("no ib_uverbs") };
    Some(match File::options().read(true).write(true).open(format!("/dev/infiniband/{node}")) {
        Ok(_) => "yes",
        Err(error) if error.kind() == ErrorKind::NotFound => "no node",
        Err(_) => "denied",
    })
}

/// The interface that is up and whose hardware address ends in the port's GUID, or `none`.
fn ipoib_interface(root: &Root, port: &str) -> Option<String> {
    let digits = |path: &str| Some(root.text(path)?.replace(':', ""));
    let gid = digits(&format!("{port}/gids/0")).filter(|_| root.has("sys/class/net"))?;
    let guid = gid.get(16..)?;
    let is_its = |name: &String| {
        digits(&format!("sys/class/net/{name}/address"))
            .is_some_and(|address| address.ends_with(guid))
            && root
                .text(&format!("sys/class/net/{name}/operstate"))
                .is_some_and(|state| state == "up")
    };
    Some(root.list("sys/class/net").into_iter().find(is_its).unwrap_or("none".into()))
}

fn read_port(root: &Root, folder: &str, name: &str, builder: &mut FactsBuilder) {
    let prefix = &format!("port/{name}");
    let text = |file: &str| root.text(&format!("{folder}/{file}"));
    // sysfs gives a state in the form `4: ACTIVE`.
    let state = |file| Some(text(file)?.rsplit(' ').next()?.to_owned());
    builder.add_or_unknown(prefix, "state", state("state"));
    builder.add(prefix, "physical-state", state("phys_state"));
    builder.add(prefix, "link-layer", text("link_layer"));
    builder.add(prefix, "rate", text("rate"));
    for file in error_counters::OF_RDMA_PORTS {
        let (_, counter) = file.split_once('/').unwrap_or_default();
        builder.add(&format!("counter/{name}"), counter, text(file).filter(|count| count != "0"));
    }
    if text("link_layer").is_none_or(|layer| layer != "Ethernet") {
        builder.add(prefix, "ipoib", ipoib_interface(root, folder));
        return builder.add(prefix, "subnet-manager", text("sm_lid"));
    }

    // The kernel fills the GID table from the start, and an HCA may have thousands of empty
    // entries. The scan therefore stops after a longer run of empty entries than this.
    const MAX_GAP: usize = 16;
    let (mut gap, mut interface, mut best) = (0, None, None);
    for index in 0..=u8::MAX {
        let gid = text(&format!("gids/{index}")).and_then(|gid| gid.parse::<Ipv6Addr>().ok());
        let Some(gid) = gid.filter(|gid| gid.to_bits() as u64 != 0) else {
            gap += 1;
            if gap > MAX_GAP { break } else { continue }
        };
        let kind = text(&format!("gid_attrs/types/{index}")).unwrap_or_default();
        let device = text(&format!("gid_attrs/ndevs/{index}"));
        let place = device.as_ref().map(|device| format!(" on {device}")).unwrap_or_default();
        let entry = format!("{} {kind}{place}", gid.to_canonical());
        builder.add(prefix, &format!("gid-{index}"), Some(entry));
        let is_routable = kind == "RoCE v2" && !gid.is_unicast_link_local();
        let rank = (!is_routable, gid.to_ipv4_mapped().is_none(), index);
        if best.is_none_or(|best| rank < best) {
            (best, interface) = (Some(rank), device);
        }
        gap = 0;
    }
    let routable = best.filter(|rank| !rank.0).map_or("none".into(), |rank| rank.2.to_string());
    builder.add_or_unknown(
        prefix,
        "routable-gid",
        root.has(&format!("{folder}/gids")).then_some(routable),
    );
    let interface_mtu = interface.as_ref().and_then(|interface| {
        root.text(&format!("sys/class/net/{interface}/mtu"))?.parse::<u64>().ok()
    });
    let fitting =
        |mtu| [4096, 2048, 1024, 512, 256].into_iter().find(|size| size + ROCE_HEADERS <= mtu);
    builder.add(prefix, "interface", interface);
    builder.add(prefix, "interface-mtu", interface_mtu);
    builder.add_or_unknown(prefix, "mtu", interface_mtu.and_then(fitting));
}
