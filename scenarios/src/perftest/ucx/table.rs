//! ucx_perftest's flags and tests.

use bench_core::model::case::{Mode, Op};

use crate::perftest::flags::{BIND, Flag, HELP, OUT, lacking, own, test};

pub const FLAGS: &[Flag] = &[
    test("-t", "TEST", "one of those above"),
    test(
        "-s",
        "SIZE",
        "bytes, such as 8 or 4k; A,B,C or SIZE:COUNT are one message's segments [8]",
    ),
    test("-n", "COUNT", "iterations; 0 runs until Ctrl-C [1000000]"),
    test("-w", "COUNT", "warm-up iterations, for at most 100 ms [10000]"),
    test("-O", "COUNT", "operations in flight [32 in most bandwidth tests, else 1]"),
    test("-m", "SEND[,RECV]", "host, cuda or cuda-managed; also huge, pinned and cuda@1 [host]"),
    test(
        "-D",
        "SEND[,RECV]",
        "UCP: contig or iov [contig]; UCT: short, shortiov, bcopy or zcopy [short]",
    ),
    test("-i", "BYTES", "from the start of one segment of an iov to the next"),
    test("-R", "RANK", "the percentile to print [50]"),
    test("-T", "COUNT", "threads [1]"),
    test("-M", "MODE", "single, serialized or multi [serialized]"),
    test("-C", "", "receive any tag"),
    test("-U", "", "probe before each tagged receive"),
    test("-r", "CALL", "receive streams by recv or recv_data [recv]"),
    test("-H", "BYTES", "of header with each active message [UCP: 0; UCT: 8]"),
    test("-y", "", "copy every active message to the receive buffer"),
    test("-z", "", "pass the memory handle with each operation"),
    test("-B", "", "register memory without blocking"),
    test("-o", "", "the responder makes no progress calls"),
    test("-I", "", "ask for the wakeup feature"),
    test("-E", "MODE", "poll or sleep [poll]"),
    test("-e", "[MODE]", "error handling: peer, or none as in -enone"),
    test("-V", "", "verify the data, which putget always does"),
    test(
        "-d",
        "DEVICE",
        "of a UCT test, such as memory, lo or mlx5_0:1; a server may have its own",
    ),
    test("-x", "TRANSPORT", "of a UCT test, such as posix, tcp or rc_mlx5"),
    test("-W", "COUNT", "active messages that a UCT test may send ahead of the receiver [127]"),
    test("-A", "MODE", "no effect, because progress is always polled"),
    test("-b", "FILE", "lines of a label and test flags; several files give their product"),
    own("-p", "PORT", "[13337]"),
    own("-6", "", "use IPv6"),
    BIND,
    own("-l", "", "both ends are threads of this process"),
    own("-c", "CPUS", "a core for each thread, such as 2 or 2,3"),
    own("-f", "", "print only final rows"),
    own("-v", "", "print CSV"),
    own("-N", "", "group digits"),
    own("-X", "", "print the protocol that UCX chose"),
    own("-q", "", "print no warnings"),
    OUT,
    HELP,
    lacking(
        "-a -L -F -Y",
        "for copies by a GPU kernel use `putget run --transport cuda --option engine=sm`",
    ),
    lacking("-P", "under mpirun use `putget run --transport ucx`"),
    lacking("-K", "name the server by its IP address"),
    lacking(
        "-g --daemon-local -G --daemon-remote",
        "it has no daemon, so run the test on the DPUs",
    ),
];

#[derive(Clone, Copy, PartialEq)]
pub struct Kind {
    pub name: &'static str,
    /// The text that the original's server prints. It is kept exactly, for scripts that read that
    /// line.
    pub description: &'static str,
    pub op: Op,
    pub mode: Mode,
    pub window: u32,
}

impl Kind {
    pub fn is_uct(&self) -> bool {
        UCT_KINDS.contains(self)
    }

    /// Whether the time columns are titled "latency" instead of "overhead".
    pub fn is_latency(&self) -> bool {
        self.description.contains("latency")
    }
}

const fn ping_pong(name: &'static str, op: Op, description: &'static str) -> Kind {
    Kind { name, description, op, mode: Mode::Latency, window: 1 }
}

const fn one_way(name: &'static str, op: Op, window: u32, description: &'static str) -> Kind {
    Kind { name, description, op, mode: Mode::Bandwidth, window }
}

pub const KINDS: &[Kind] = &[
    ping_pong("tag_lat", Op::Send, "tag match latency"),
    one_way("tag_bw", Op::Send, 32, "tag match bandwidth"),
    ping_pong("tag_sync_lat", Op::Send, "tag sync match latency"),
    one_way("tag_sync_bw", Op::Send, 32, "tag sync match bandwidth"),
    ping_pong("ucp_put_lat", Op::Put, "put latency"),
    one_way("ucp_put_bw", Op::Put, 32, "put bandwidth"),
    one_way("ucp_get", Op::Get, 1, "get latency / bandwidth / message rate"),
    one_way("ucp_add", Op::Add, 1, "atomic add bandwidth / message rate"),
    one_way("ucp_fadd", Op::FetchAdd, 1, "atomic fetch-and-add latency / bandwidth / rate"),
    one_way("ucp_swap", Op::Swap, 1, "atomic swap latency / bandwidth / rate"),
    one_way("ucp_cswap", Op::CompareSwap, 1, "atomic compare-and-swap latency / bandwidth / rate"),
    ping_pong("stream_lat", Op::Stream, "stream latency"),
    one_way("stream_bw", Op::Stream, 1, "stream bandwidth"),
    ping_pong("ucp_am_lat", Op::Am, "am latency"),
    one_way("ucp_am_bw", Op::Am, 32, "am bandwidth / message rate"),
];

/// The tests of UCT, which need `-x` and `-d`. Those above are UCP's.
pub const UCT_KINDS: &[Kind] = &[
    ping_pong("am_lat", Op::Am, "active message latency"),
    one_way("am_bw", Op::Am, 1, "active message bandwidth / message rate"),
    ping_pong("put_lat", Op::Put, "put latency"),
    one_way("put_bw", Op::Put, 32, "put bandwidth / message rate"),
    one_way("get", Op::Get, 1, "get latency / bandwidth / message rate"),
    one_way("get_bw", Op::Get, 32, "get bandwidth / message rate"),
    ping_pong("add_lat", Op::Add, "atomic add latency"),
    one_way("add_mr", Op::Add, 1, "atomic add message rate"),
    one_way("fadd", Op::FetchAdd, 1, "atomic fetch-and-add latency / rate"),
    one_way("swap", Op::Swap, 1, "atomic swap latency / rate"),
    one_way("cswap", Op::CompareSwap, 1, "atomic compare-and-swap latency / rate"),
];

/// Each value of `-D` for UCT, with the option's value and the words of the original's banner.
pub const UCT_LAYOUTS: [[&str; 3]; 4] = [
    ["short", "short", "short"],
    ["shortiov", "short-iov", "short iov"],
    ["bcopy", "bcopy", "bcopy"],
    ["zcopy", "zcopy", "zcopy"],
];
