//! The protocol that UCX chose, read from what `ucp_ep_print_info` and `ucp_worker_print_info` print.

mod lanes;
mod tables;

use bench_core::case::{Case, Op};

use super::options::{header_len, iov_ends};

/// UCX picks a protocol by this.
fn size_with_header(case: &Case) -> u64 {
    case.size + header_len(case) as u64
}

/// The path of a one-sided operation, if unpacking the other side's key added a table for it.
///
/// A worker has tables for each kind of key, and keeps some for keys that it only imagines while
/// estimating a rendezvous. Nothing in a table says which it is.
pub fn of_key(case: &Case, worker_before: &str, worker_after: &str) -> Option<String> {
    let earlier = tables::operation(case, worker_before).len();
    tables::operation(case, worker_after).into_iter().nth(earlier)
}

/// How this side fetches the data of a rendezvous, if UCX says.
pub fn of_fetch(case: &Case, worker: &str) -> Option<String> {
    either(tables::fetch(case, worker))
}

/// The path of this side's own operations. `fetch` is the other side's [`of_fetch`].
pub fn of_sender(case: &Case, endpoint: &str, worker: &str, fetch: Option<String>) -> String {
    if case.op == Op::Register {
        return "ucp_mem_map, ucp_rkey_pack and ucp_mem_unmap".into();
    }
    let text = if case.op.is_message() { endpoint } else { worker };
    let path = match (either(tables::operation(case, text)), fetch) {
        (Some(sent), Some(fetch)) if case.op.is_message() && sent.contains("rendezvous") => {
            format!("rendezvous {fetch}")
        }
        (Some(sent), _) => sent,
        // Where UCX selects by tables, its lanes do not show what it chose.
        (None, _) if endpoint.contains('|') && case.op != Op::Stream => "unknown".into(),
        (None, _) => lanes::operation(case, endpoint).unwrap_or_else(|| "unknown".into()),
    };
    // What UCX prints of a rendezvous assumes that the other end is contiguous.
    if path.contains("rendezvous") && iov_ends(case).both().contains(&&true) {
        return "rendezvous, by a way that UCX does not tell for an iov".into();
    }
    path
}

/// The transport of a path that has only one, such as `tcp/eth0`.
fn only_transport(path: &str) -> Option<&str> {
    path.split_once(" over ").map(|(_, transport)| transport).filter(|text| !text.contains(' '))
}

/// Whether the bytes of a put land from first to last: one stream carries them, and the thread that
/// watches for them writes them.
pub fn is_in_order(path: &str) -> bool {
    only_transport(path).is_some_and(|transport| transport.starts_with("tcp/"))
}

/// Whether two paths are known to take one and the same lane.
pub fn share_a_lane(first: &str, second: &str) -> bool {
    only_transport(first).is_some_and(|transport| only_transport(second) == Some(transport))
}

/// Whether a put is the calling thread's own stores.
pub fn is_by_stores(path: &str) -> bool {
    let is_mapped =
        |transport| ["sysv/memory", "posix/memory", "xpmem/memory"].contains(&transport);
    only_transport(path).is_some_and(is_mapped) && !path.contains("emulation")
}

fn either(mut paths: Vec<String>) -> Option<String> {
    paths.sort_unstable();
    paths.dedup();
    (!paths.is_empty()).then(|| paths.join(", or "))
}

/// The files are what UCX 1.22 printed on a GPU, less rules and some tables.
#[cfg(test)]
mod tests {
    use bench_core::case::Mode;
    use bench_core::memory::Pair;

    use super::*;

    fn case(op: Op, memory: &str, size: u64) -> Case {
        let memory = Pair::parse(memory, str::parse).unwrap();
        Case { memory, ..Case::new("ucx", op, Mode::Bandwidth, size) }
    }

    #[test]
    fn an_emulated_get_is_named() {
        let worker = include_str!("printed/get-worker.txt");
        let path = |memory| of_sender(&case(Op::Get, memory, 602_112), "|", worker, None);
        assert_eq!(path("cuda:cuda"), "software emulation over sysv/memory");
        assert_eq!(path("cuda-managed:cuda"), "unknown");
    }

    #[test]
    fn the_receiver_says_how_a_rendezvous_moves() {
        let path = |size| {
            let case = case(Op::Rendezvous, "host:cuda", size);
            let fetch = of_fetch(&case, include_str!("printed/receiver-worker.txt"));
            of_sender(&case, include_str!("printed/sender-endpoint.txt"), "", fetch)
        };
        assert_eq!(path(40), "rendezvous fragmented copy-in copy-out over sysv/memory");
        assert!(path(602_112).ends_with("frag cuda over cuda_ipc/cuda"));
    }

    #[test]
    fn only_a_known_single_transport_is_trusted_to_keep_order() {
        for (path, in_order, by_stores) in [
            ("zero-copy over tcp/eth0", true, false),
            ("zero-copy over 50% on tcp/eth0 and 50% on tcp/eth1", false, false),
            ("short over tcp/lo, or short over sysv/memory", false, false),
            ("short over sysv/memory", false, true),
            ("software emulation over sysv/memory", false, false),
            ("short over rc_mlx5/mlx5_0:1", false, false),
            ("unknown", false, false),
        ] {
            assert_eq!((is_in_order(path), is_by_stores(path)), (in_order, by_stores), "{path}");
        }
    }

    #[test]
    fn any_text_gives_some_path() {
        for text in ["", "|", "| |", "lane[0]: x", "lane[]: :. am\ntag_send: ..", "| 1.. | | |"] {
            assert!(of_sender(&case(Op::Send, "host", 8), text, text, None).contains("unknown"));
        }
    }
}
