//! Facts about this machine, read from /proc and /sys.

use std::collections::BTreeSet;
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use crate::model::facts::Host;
use crate::model::secrets;

/// The prefixes of environment variables that affect transfers. No other variables are recorded,
/// because users share their results.
const RECORDED_PREFIXES: &[&str] =
    &["UCX_", "FI_", "HG_", "NA_", "CUDA_", "NCCL_", "MLX5_", "IBV_", "RDMAV_"];

/// Returns the description of this host that a run records.
pub fn describe() -> Host {
    let uname = rustix::system::uname();
    let gpus: Vec<String> = (fs::read_dir("/proc/driver/nvidia/gpus").into_iter().flatten())
        .filter_map(|gpu| field(gpu.ok()?.path().join("information"), "Model"))
        .collect();
    let facts = [
        ("hostname", Some(uname.nodename().to_string_lossy().into_owned())),
        ("slurm-node", std::env::var("SLURMD_NODENAME").ok()),
        ("kernel", Some(uname.release().to_string_lossy().into_owned())),
        ("architecture", Some(std::env::consts::ARCH.into())),
        ("cpu", cpu_model(Path::new("/proc/cpuinfo"))),
        ("cpus", field("/proc/self/status", "Cpus_allowed_list")),
        ("governor", read("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")),
        ("numa-nodes", read("/sys/devices/system/node/online")),
        ("memory-bytes", bytes_field("/proc/meminfo", "MemTotal").map(|n| n.to_string())),
        ("gpus", (!gpus.is_empty()).then(|| gpus.join(", "))),
        ("gpu-driver", read("/sys/module/nvidia/version")),
    ];
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    Host {
        facts: facts.into_iter().filter_map(|(key, fact)| Some((key.into(), fact?))).collect(),
        env: variables.filter(|(name, value)| is_recorded(name, value)).collect(),
    }
}

/// On Arm, Linux gives no name, but only the numbers of the core's maker and model.
fn cpu_model(cpuinfo: &Path) -> Option<String> {
    field(cpuinfo, "model name").or_else(|| {
        let (maker, part) = (field(cpuinfo, "CPU implementer")?, field(cpuinfo, "CPU part")?);
        Some(format!("Arm implementer {maker} part {part}"))
    })
}

fn is_recorded(name: &str, value: &str) -> bool {
    is_read_by_a_library(name) && !secrets::is_secret(name, value)
}

/// Whether an environment variable belongs to a communication library or a GPU library.
pub fn is_read_by_a_library(name: &str) -> bool {
    RECORDED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// A hash of the paths of the shared libraries that this process has loaded.
pub(crate) fn libraries_hash() -> Option<u32> {
    let maps = read("/proc/self/maps")?;
    let paths = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    let libraries: BTreeSet<&str> = paths.filter(|path| path.contains(".so")).collect();
    Some(BuildHasherDefault::<DefaultHasher>::default().hash_one(libraries) as u32)
}

/// Reads a small text file, and trims the surrounding white space.
pub fn read(path: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

/// Lists a folder in order. One that cannot be read is empty.
pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Whether a name looks like a PCI address, such as `0000:17:00.0`.
pub fn is_pci_address(name: &str) -> bool {
    name.matches(':').count() == 2 && name.contains('.')
}

/// Returns the value from the `name: value` line of a file.
pub fn field(path: impl AsRef<Path>, name: &str) -> Option<String> {
    let text = read(path)?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().to_owned())
}

/// Returns the bytes from a `name: 123 kB` line. The kernel's kB is 1024 bytes.
pub fn bytes_field(path: &str, name: &str) -> Option<u64> {
    Some(field(path, name)?.strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
}

/// Identifies this machine. All containers on it have the same boot id.
pub(crate) fn boot_id() -> String {
    read("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// Identifies this container or network namespace among those on the same machine.
pub(crate) fn namespaces() -> String {
    let link = |kind| fs::read_link(format!("/proc/self/ns/{kind}")).unwrap_or_default();
    ["net", "pid"].map(|kind| link(kind).display().to_string()).concat()
}

/// The name of the network interface that has this address, if it is one of this host's.
pub fn interface_of(address: IpAddr) -> Option<String> {
    let mut interfaces = if_addrs::get_if_addrs().ok()?.into_iter();
    interfaces.find(|interface| interface.ip() == address).map(|interface| interface.name)
}

/// The bytes per second that a PCIe link carries in one direction, after line coding.
pub fn pcie_bytes_per_s(gigatransfers: f64, lanes: u8) -> f64 {
    let coding = match gigatransfers {
        ..8.0 => 8.0 / 10.0,
        ..64.0 => 128.0 / 130.0,
        _ => 242.0 / 256.0,
    };
    gigatransfers * 1e9 * coding * f64::from(lanes) / 8.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arm_processor_is_named_by_its_numbers() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd4f\n").unwrap();
        assert_eq!(cpu_model(file.path()).unwrap(), "Arm implementer 0x41 part 0xd4f");
    }

    #[test]
    fn only_tuning_variables_are_recorded() {
        assert!(is_recorded("UCX_TLS", "") && is_recorded("UCX_IB_PKEY", ""));
        assert!(!is_recorded("HOME", "") && !is_recorded("CUDA_REGISTRY_TOKEN", ""));
    }
}
