//! Facts about the PCIe tree: every bridge, GPU and HCA.

use bench_core::os::host::is_pci_address;

use super::config::Config;
use super::{FactsBuilder, Root};

const DEVICES: &str = "sys/bus/pci/devices";

pub fn read(root: &Root, builder: &mut FactsBuilder) {
    let addresses: Vec<String> = root.list(DEVICES);
    let functions = addresses.iter().filter(|name| is_pci_address(name));
    let functions: Vec<_> = functions.filter_map(|name| Function::read(root, name)).collect();
    for function in &functions {
        function.describe(&functions, builder);
    }
}

struct Function<'r> {
    root: &'r Root,
    address: &'r str,
    folder: String,
    kind: &'static str,
    config: Config,
}

impl<'r> Function<'r> {
    fn read(root: &'r Root, address: &'r str) -> Option<Self> {
        let folder = format!("{DEVICES}/{address}");
        let text = |name: &str| root.text(&format!("{folder}/{name}"));
        let class = text("class")?;
        let kind = if class.starts_with("0x0604") {
            "bridge"
        } else if class.starts_with("0x03") && text("vendor")? == "0x10de" {
            "gpu"
        } else if root.has(&format!("{folder}/infiniband")) {
            "card"
        } else {
            return None;
        };
        let config = Config(root.bytes(&format!("{folder}/config")).unwrap_or_default());
        Some(Self { root, address, folder, kind, config })
    }

    fn text(&self, name: &str) -> Option<String> {
        self.root.text(&format!("{}/{name}", self.folder))
    }

    /// The bridge above this function, or else its root complex, such as `pci0000:00`.
    fn parent(&self, all: &[Function]) -> Option<String> {
        let path = self.root.resolve(&self.folder)?;
        let above = path.parent()?.file_name()?.to_str()?;
        if is_pci_address(above) || above.starts_with("pci") {
            return Some(above.into());
        }
        // If a copy did not keep symbolic links, find the parent from the bus numbers.
        let (bus, _) = self.address.rsplit_once(':')?;
        let leads_here = |bridge: &&Function| {
            let below = bridge.config.secondary_bus().filter(|&bus| bus != 0);
            let domain = bridge.address.split(':').next().unwrap_or_default();
            bridge.kind == "bridge" && below.is_some_and(|b| format!("{domain}:{b:02x}") == bus)
        };
        let bridges = || all.iter().filter(|other| other.kind == "bridge");
        match bridges().find(leads_here) {
            Some(bridge) => Some(bridge.address.into()),
            None => bridges().all(|b| !b.config.0.is_empty()).then(|| format!("pci{bus}")),
        }
    }

    fn describe(&self, all: &[Function], builder: &mut FactsBuilder) {
        let prefix = &format!("pci/{}", self.address);
        let number = |name| Some(self.text(name)?.trim_start_matches("0x").to_owned());
        // For a function without a link, sysfs reports `Unknown`, 0 or 255.
        let link = |name| {
            let text = self.text(name)?;
            text.split(' ').next()?.parse::<f64>().ok().filter(|n| (1.0..255.0).contains(n))
        };
        builder.add(prefix, "kind", Some(self.kind));
        builder.add(
            prefix,
            "id",
            number("vendor").zip(number("device")).map(|(v, d)| v + ":" + &d),
        );
        builder.add_or_unknown(prefix, "parent", self.parent(all));
        builder.add(prefix, "speed", link("current_link_speed"));
        builder.add(prefix, "max-speed", link("max_link_speed"));
        builder.add(prefix, "width", link("current_link_width"));
        builder.add(prefix, "max-width", link("max_link_width"));
        if self.kind == "bridge" {
            return builder.add_or_unknown(prefix, "acs", self.config.acs());
        }
        builder.add(prefix, "driver", self.root.link_name(&self.folder, "driver"));
        builder.add(prefix, "numa-node", self.text("numa_node").filter(|node| node != "-1"));
        builder.add(prefix, "near-cpus", self.text("local_cpulist"));
        builder.add_or_unknown(prefix, "iommu", self.iommu());
        builder.add_or_unknown(prefix, "ats", self.config.ats());
        builder.add_or_unknown(prefix, "relaxed-ordering", self.config.relaxed_ordering());
        if self.kind == "gpu" {
            builder.add_or_unknown(prefix, "bar1-bytes", self.largest_region());
        }
    }

    /// The type of the function's IOMMU group, which Linux reports since 5.11.
    fn iommu(&self) -> Option<String> {
        let is_grouped = self.root.link_name(&self.folder, "iommu_group").is_some()
            || self.root.has(&format!("{}/iommu_group", self.folder));
        if is_grouped {
            return self.text("iommu_group/type");
        }
        self.root.has("sys/kernel/iommu_groups").then(|| "off".into())
    }

    /// The size of the largest BAR. The first six lines of `resource` describe the BARs, each with
    /// a start, an end and flags.
    fn largest_region(&self) -> Option<u64> {
        let size = |line: &str| {
            let mut ends = line.split(' ').map(|n| u64::from_str_radix(n.get(2..)?, 16).ok());
            let (start, end) = (ends.next()??, ends.next()??);
            end.checked_sub(start).filter(|&size| size > 0)?.checked_add(1)
        };
        self.text("resource")?.lines().take(6).filter_map(size).max()
    }
}
