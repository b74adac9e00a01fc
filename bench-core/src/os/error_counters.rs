//! The error counters of this host's RDMA ports and network interfaces.

use std::path::{Path, PathBuf};

use super::host;
use crate::model::facts::Facts;

/// Counters of lost or damaged packets: the standard ones, then mlx5's, then Soft-RoCE's.
pub const OF_RDMA_PORTS: [&str; 10] = [
    "counters/symbol_error",
    "counters/link_downed",
    "counters/link_error_recovery",
    "counters/port_rcv_errors",
    "counters/port_xmit_discards",
    "hw_counters/packet_seq_err",
    "hw_counters/out_of_sequence",
    "hw_counters/local_ack_timeout_err",
    "hw_counters/rcvd_seq_err",
    "hw_counters/retry_exceeded_err",
];
const OF_INTERFACES: [&str; 3] =
    ["carrier_down_count", "statistics/rx_errors", "statistics/tx_errors"];

/// Reads the counters that are not zero. Their names have the form `mlx5_0:1/link_downed` or
/// `eth0/rx_errors`.
pub(crate) fn read(sys: &Path) -> Facts {
    let mut counters = Facts::new();
    let mut add = |owner: &str, folder: &Path, files: &[&str]| {
        for file in files {
            let name = format!("{owner}/{}", file.rsplit('/').next().unwrap_or(file));
            let count = host::read(folder.join(file)).filter(|count| count != "0");
            counters.extend(count.map(|count| (name, count)));
        }
    };
    for (device, folder) in named_entries(&sys.join("class/infiniband")) {
        for (port, folder) in named_entries(&folder.join("ports")) {
            add(&format!("{device}:{port}"), &folder, &OF_RDMA_PORTS);
        }
    }
    for (interface, folder) in named_entries(&sys.join("class/net")) {
        add(&interface, &folder, &OF_INTERFACES);
    }
    counters
}

fn named_entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    host::entries(folder).into_iter().map(move |path| (name(&path), path))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn counters_are_named_by_their_port_or_interface() {
        let sys = tempfile::tempdir().unwrap();
        for (file, count) in [
            ("infiniband/mlx5_0/ports/1/counters/link_downed", "2\n"),
            ("infiniband/mlx5_0/ports/1/counters/symbol_error", "0\n"),
            ("net/eth0/statistics/rx_errors", "7\n"),
        ] {
            let path = sys.path().join("class").join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, count).unwrap();
        }
        let wanted = [("eth0/rx_errors", "7"), ("mlx5_0:1/link_downed", "2")];
        assert_eq!(read(sys.path()), wanted.map(|(name, n)| (name.into(), n.into())).into());
    }
}
