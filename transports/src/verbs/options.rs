//! The back end's options, and what they come to for one side of a case.

use bench_core::Side;
use bench_core::backend::{OptionSpec, Setup, Values, WithoutEffect};
use bench_core::case::{Case, Mode, Op};

use crate::rendezvous;

const fn per_side(name: &'static str, values: Values, help: &'static str) -> OptionSpec {
    OptionSpec { name, help, values, per_side: true }
}

const fn shared(name: &'static str, values: Values, help: &'static str) -> OptionSpec {
    OptionSpec { name, help, values, per_side: false }
}

const fn number(min: u64, max: u64) -> Values {
    Values::Number { min, max }
}

pub const OPTIONS: &[OptionSpec] = &[
    per_side("library", Values::Text, "the libibverbs.so to load"),
    per_side("device", Values::Text, "such as mlx5_0; by default the first with an active port"),
    per_side("port", number(1, 255), "by default the first active one"),
    per_side("gid-index", number(0, 255), "by default the RoCE v2 GID that routes to the peer"),
    per_side(
        "mtu",
        Values::OneOf(&["auto", "256", "512", "1024", "2048", "4096"]),
        "the smaller side's is used",
    ),
    shared("qp-type", Values::OneOf(&["rc", "ud"]), "reliable connections, or datagrams"),
    shared("qps", number(1, 1024), "queue pairs for each thread, used in turn"),
    shared("connect", Values::OneOf(&["exchange", "rdma-cm"]), "how queue pairs find each other"),
    per_side(
        "address",
        Values::Text,
        "the port's IP address for rdma-cm; on RoCE by default the GID's",
    ),
    shared(
        "put",
        Values::OneOf(&["write", "write-imm"]),
        "a ping-pong always writes with an immediate",
    ),
    per_side(
        "inline",
        number(0, 4096),
        "the largest message sent inline; by default 220, or 0 in bandwidth mode",
    ),
    per_side("post-list", number(1, 1024), "work requests in one call"),
    per_side(
        "cq-moderation",
        number(1, 1024),
        "work requests for one completion; by default a quarter of the window, or 1 above 8KiB",
    ),
    shared(
        "receives",
        number(1, 65536),
        "posted on each queue pair; by default 512 over all, or more",
    ),
    per_side(
        "outstanding-reads",
        number(1, 255),
        "reads and atomics on the wire for each queue pair; by default as many as the cards allow",
    ),
    per_side("ack-timeout", number(0, 31), "4.096 us times two to this power; by default 14"),
    per_side("retries", number(0, 7), "after an acknowledgement times out; by default 6"),
    per_side("service-level", number(0, 15), "the InfiniBand service level"),
    per_side("traffic-class", number(0, 255), "the RoCE traffic class"),
    per_side("wait", Values::OneOf(&["poll", "event"]), "spin on the completion queue, or sleep"),
    per_side(
        "relaxed-ordering",
        Values::OneOf(&["on", "off"]),
        "PCIe relaxed ordering, where the card has it",
    ),
    per_side("odp", Values::OneOf(&["off", "on"]), "on-demand paging instead of pinning"),
    per_side("gpu-registration", Values::OneOf(&["auto", "dmabuf", "peermem"]), "auto tries both"),
    per_side(
        "own-memory",
        Values::Text,
        "the kind of all of this side's buffers, for two-way traffic between unlike ends",
    ),
    rendezvous::OPTION,
];

pub fn without_effect(case: &Case) -> Vec<WithoutEffect> {
    let mut settings = rendezvous::without_effect(case.op == Op::Rendezvous);
    if case.op != Op::Put || case.is_ping_pong() && case.option("put") == Some("write") {
        settings.push(("put", "it is for op put, and in latency mode that is always write-imm"));
    }
    if case.option("connect") != Some("rdma-cm") {
        settings.push(("address", "it applies only with connect=rdma-cm"));
    }
    let has_own_memory =
        Side::BOTH.iter().any(|&side| case.options[side].contains_key("own-memory"));
    if !case.memory.on_device() && !has_own_memory {
        settings.push(("gpu-registration", "it applies only to GPU memory"));
    }
    settings
}

/// What perftest inlines in its latency tests.
const LATENCY_INLINE: u32 = 220;
/// As in perftest, each larger message gets its own completion.
const LARGEST_MODERATED: u64 = 8 << 10;
/// Over all queue pairs, as in perftest.
const RECEIVE_DEPTH: usize = 512;
/// A datagram that finds no receive is lost, so the receiver clears them in this many parts.
pub const CREDIT_PARTS: u64 = 4;
/// 67 ms for each try. With a seventh retry, Soft-RoCE never gives a dead peer up.
const ACK_TIMEOUT: u32 = 14;
const RETRIES: u32 = 6;

pub struct Tuning {
    pub gid_index: Option<u8>,
    pub mtu: Option<u32>,
    pub datagrams: bool,
    pub qps: usize,
    pub uses_cm: bool,
    pub always_immediate: bool,
    /// The size to ask for, and whether the user insists on it.
    pub inline: (u32, bool),
    pub post_list: usize,
    pub moderation: usize,
    /// The depths of each queue pair's two queues.
    pub sends: usize,
    pub receives: usize,
    pub outstanding_reads: Option<u8>,
    pub ack_timeout: u8,
    pub retries: u8,
    pub service_level: u8,
    pub traffic_class: u8,
    pub sleeps: bool,
    /// Whether the other side's operations use up receives here.
    pub takes_receives: bool,
}

impl Tuning {
    pub fn of(setup: &Setup) -> Self {
        let case = setup.case;
        let number = |name| setup.option(name).and_then(|text| text.parse::<u32>().ok());
        let is = |name, value| setup.option(name) == Some(value);
        let always_immediate = is("put", "write-imm") && case.op == Op::Put;
        let usual_inline = if case.mode == Mode::Bandwidth { 0 } else { LATENCY_INLINE };
        let usual_moderation =
            if case.size > LARGEST_MODERATED { 1 } else { case.window.div_ceil(4) };
        let consuming = matches!(case.op, Op::Send | Op::Eager)
            || case.op == Op::Put && (always_immediate || case.is_ping_pong());
        let qps = number("qps").unwrap_or(1) as usize;
        let usual_receives = RECEIVE_DEPTH.max(2 * setup.depth()).div_ceil(qps);
        // Slots are reused in order and queue pairs in turn, so each has its share in flight.
        let slots = setup.layout.orders().map(|order| setup.depth().next_multiple_of(order.period));
        let slots = slots[0].max(slots[1]);
        Self {
            gid_index: number("gid-index").map(|index| index as u8),
            mtu: number("mtu"),
            datagrams: is("qp-type", "ud"),
            qps,
            uses_cm: is("connect", "rdma-cm"),
            always_immediate,
            inline: number("inline").map_or((usual_inline, false), |size| (size, true)),
            post_list: number("post-list").unwrap_or(1) as usize,
            moderation: number("cq-moderation").unwrap_or(usual_moderation) as usize,
            sends: setup.depth().min(slots.div_ceil(qps)),
            receives: number("receives")
                .map_or(usual_receives, |count| count as usize)
                .next_multiple_of(CREDIT_PARTS as usize),
            outstanding_reads: number("outstanding-reads").map(|count| count as u8),
            ack_timeout: number("ack-timeout").unwrap_or(ACK_TIMEOUT) as u8,
            retries: number("retries").unwrap_or(RETRIES) as u8,
            service_level: number("service-level").unwrap_or(0) as u8,
            traffic_class: number("traffic-class").unwrap_or(0) as u8,
            sleeps: is("wait", "event"),
            takes_receives: consuming && case.posts(setup.side.other()),
        }
    }
}
