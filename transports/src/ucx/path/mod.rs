//! Reads the protocol that UCX chose from the output of `ucp_ep_print_info` and
//! `ucp_worker_print_info`.

mod lanes;
mod tables;

use bench_core::model::case::{Case, Op};
use bench_core::model::path::{DataPath, Lane};

use super::options::{AM_HEADER, SGL, iov_ends};

/// UCX's name for the protocol that replaces a one-sided operation with messages.
const EMULATION: &str = "software emulation";

/// Builds a path from a protocol and its transports, both as UCX prints them. Examples of transports
/// are `sysv/memory` and `50% on tcp/eth0 and 50% on tcp/eth1`.
fn over(protocol: &str, transports: &str) -> DataPath {
    // For an SGL, UCX's "emulation" is only a loop over its entries, and the target has no part in it.
    let protocol = if protocol == format!("sgl {EMULATION}") {
        "a zero-copy put for each entry"
    } else {
        protocol
    };
    let joint = if transports.is_empty() { "" } else { " over " };
    DataPath::parse(format!("{protocol}{joint}{transports}"))
}

/// The rendezvous protocol that UCX prints assumes a contiguous buffer at the other end, so it does
/// not apply to an iov.
fn iov_rendezvous() -> DataPath {
    DataPath::new("rendezvous, by a way that UCX does not tell for an iov")
}

/// The size by which UCX selects a protocol, which includes an active message's header.
fn size_with_header(case: &Case) -> u64 {
    let size = if case.op.is_message() { case.bytes() } else { case.size };
    size + AM_HEADER.get(case) as u64
}

/// The path of a one-sided operation, if unpacking the other side's key added a table for it.
///
/// A worker has tables for each kind of remote key, including hypothetical keys that it uses only to
/// estimate the cost of a rendezvous. A table does not say which key it belongs to, so this compares
/// the output from before and after unpacking.
pub fn of_key(case: &Case, worker_before: &str, worker_after: &str) -> Option<DataPath> {
    let earlier = tables::operation(case, worker_before).len();
    tables::operation(case, worker_after).into_iter().nth(earlier)
}

/// The path of a put or a get, from the tables that UCX printed as it selected protocols.
pub fn of_printed(case: &Case, printed: &str) -> Option<DataPath> {
    let mut with_sgl = case.clone();
    with_sgl.options.initiator.insert(SGL.spec.name.into(), "on".into());
    tables::operation(&with_sgl, printed).pop().or_else(|| tables::operation(case, printed).pop())
}

/// How this side fetches the data of a rendezvous, if UCX prints that.
pub fn of_fetch(case: &Case, worker: &str) -> Option<DataPath> {
    either(tables::fetch(case, worker))
}

/// The path of this side's own operations. `fetch` is the other side's [`of_fetch`].
pub fn of_sender(case: &Case, endpoint: &str, worker: &str, fetch: Option<DataPath>) -> DataPath {
    if case.op == Op::Register {
        return DataPath::new("ucp_mem_map, ucp_rkey_pack and ucp_mem_unmap");
    }
    let printed = if case.op.is_message() { endpoint } else { worker };
    let unknown = || DataPath::new("unknown");
    let Some(sent) = either(tables::operation(case, printed)) else {
        // If UCX selects protocols by tables, its lanes do not show which one it chose.
        let has_tables = endpoint.contains('|') && case.op != Op::Stream;
        return lanes::operation(case, endpoint).filter(|_| !has_tables).unwrap_or_else(unknown);
    };
    // Searching the text is safe here, because it contains only UCX's own protocol names.
    let is_rendezvous = case.op.is_message() && sent.text.contains("rendezvous");
    match fetch {
        _ if is_rendezvous && iov_ends(case).both().contains(&&true) => iov_rendezvous(),
        Some(fetch) if is_rendezvous => {
            DataPath { text: format!("rendezvous {}", fetch.text), ..fetch }
        }
        _ => sent,
    }
}

fn only_lane(path: &DataPath) -> Option<&Lane> {
    if let [lane] = &path.lanes[..] { Some(lane) } else { None }
}

/// Whether the bytes of a put arrive in order. They do over a single TCP lane, where one stream
/// carries them and the thread that polls for them also writes them.
pub fn is_in_order(path: &DataPath) -> bool {
    only_lane(path).is_some_and(|lane| lane.transport == "tcp")
}

/// Whether two paths are known to take one and the same lane.
pub fn share_a_lane(first: &DataPath, second: &DataPath) -> bool {
    only_lane(first).is_some_and(|lane| only_lane(second) == Some(lane))
}

/// Whether UCX performs a put as the calling thread's own stores to mapped memory.
pub fn is_by_stores(path: &DataPath) -> bool {
    only_lane(path).is_some_and(|lane| is_shared_memory(&lane.transport)) && !path.emulated
}

/// Whether a put completes only after the kernel has copied it into the other process.
pub fn is_by_kernel_copy(path: &DataPath) -> bool {
    only_lane(path).is_some_and(|lane| lane.transport == "cma") && !path.emulated
}

/// Whether one of UCX's transports maps the other side's memory.
pub fn is_shared_memory(transport: &str) -> bool {
    matches!(transport, "sysv" | "posix" | "xpmem")
}

/// Whether each put is a message of its own, which is complete once it is in a socket's buffer.
pub fn is_emulated_over_tcp(path: &DataPath) -> bool {
    path.emulated && path.lanes.iter().any(|lane| lane.transport == "tcp")
}

/// Merges the paths that UCX may have taken into one that names them all.
fn either(mut paths: Vec<DataPath>) -> Option<DataPath> {
    paths.sort_by(|a, b| a.text.cmp(&b.text));
    paths.dedup();
    paths.into_iter().reduce(|first, second| DataPath {
        lanes: [first.lanes, second.lanes].concat(),
        emulated: first.emulated || second.emulated,
        ..DataPath::new(format!("{}, or {}", first.text, second.text))
    })
}

/// The files in `printed/` are the output of UCX 1.22 on a GPU, without the ruled lines and some
/// tables.
#[cfg(test)]
mod tests {
    use bench_core::model::case::Mode;
    use bench_core::model::memory::SrcDst;

    use super::*;

    fn case(op: Op, memory: &str, size: u64) -> Case {
        let memory = SrcDst::parse(memory, str::parse).unwrap();
        Case { memory, ..Case::new("ucx", op, Mode::Bandwidth, size) }
    }

    #[test]
    fn an_emulated_get_is_named() {
        let worker = include_str!("printed/get-worker.txt");
        let path = |memory| of_sender(&case(Op::Get, memory, 602_112), "|", worker, None);
        assert!(path("cuda:cuda").emulated);
        let path = |memory| path(memory).text;
        assert_eq!(path("cuda:cuda"), "software emulation over sysv/memory");
        assert_eq!(path("cuda-managed:cuda"), "unknown");
    }

    #[test]
    fn the_receiver_says_how_a_rendezvous_moves() {
        let path = |size| {
            let case = case(Op::Rendezvous, "host:cuda", size);
            let fetch = of_fetch(&case, include_str!("printed/receiver-worker.txt"));
            of_sender(&case, include_str!("printed/sender-endpoint.txt"), "", fetch).text
        };
        assert_eq!(path(40), "rendezvous fragmented copy-in copy-out over sysv/memory");
        assert!(path(602_112).ends_with("frag cuda over cuda_ipc/cuda"));
    }

    #[test]
    fn only_a_known_single_transport_is_trusted_to_keep_order() {
        for (path, in_order, by_stores) in [
            (over("zero-copy", "tcp/eth0"), true, false),
            (over("zero-copy", "50% on tcp/eth0 and 50% on tcp/eth1"), false, false),
            (
                either(vec![over("short", "tcp/lo"), over("short", "sysv/memory")]).unwrap(),
                false,
                false,
            ),
            (over("short", "sysv/memory"), false, true),
            (over(EMULATION, "sysv/memory"), false, false),
            (over("short", "rc_mlx5/mlx5_0:1"), false, false),
            (DataPath::new("unknown"), false, false),
        ] {
            assert_eq!(
                (is_in_order(&path), is_by_stores(&path)),
                (in_order, by_stores),
                "{path:?}"
            );
        }
    }

    #[test]
    fn any_text_gives_some_path() {
        for text in ["", "|", "| |", "lane[0]: x", "lane[]: :. am\ntag_send: ..", "| 1.. | | |"] {
            assert!(
                of_sender(&case(Op::Send, "host", 8), text, text, None).text.contains("unknown")
            );
        }
    }
}
