//! The back end's options, and the configuration that they give one side of a case.

use bench_core::Side;
use bench_core::measure::backend::WithoutEffect;
use bench_core::measure::link_config::LinkConfig;
use bench_core::model::case::{Case, Mode, Op};
use bench_core::model::options::{
    OptionSpec, TypedOption, choice, library, listed_number, number, optional_number,
    optional_text, switch,
};
use strum::{EnumString, VariantNames};

use crate::common::blocks::BLOCKS_PER_ROUND;
use crate::common::rendezvous;

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum QpType {
    Rc,
    Ud,
}

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum ConnectMethod {
    Exchange,
    RdmaCm,
}

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum PutOpcode {
    Write,
    WriteImm,
}

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum Wait {
    Poll,
    Event,
}

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum GpuRegistration {
    Auto,
    Dmabuf,
    Peermem,
    DataDirect,
}

pub const LIBRARY: TypedOption<String> = library("libibverbs.so.1");
pub const DEVICE: TypedOption<Option<String>> = optional_text(
    "device",
    "the RDMA device, such as mlx5_0; by default the nearest and fastest active one",
)
.per_side();
pub const PORT: TypedOption<Option<u8>> =
    optional_number("port", [1, 255], "the device's port; by default the fastest active one")
        .per_side();
pub const GID_INDEX: TypedOption<Option<u8>> = optional_number(
    "gid-index",
    [0, 255],
    "the index of the source GID; by default the RoCE v2 GID that routes to the other side",
)
.per_side();
pub const PKEY_INDEX: TypedOption<Option<u16>> = optional_number(
    "pkey-index",
    [0, 65535],
    "the index of the P_Key; by default the first partition of which the port is a full member",
)
.per_side();
pub const MTU: TypedOption<Option<u32>> = listed_number(
    "mtu",
    &["auto", "256", "512", "1024", "2048", "4096"],
    "the path MTU in bytes; if the two sides differ, the smaller MTU is used",
)
.per_side();
pub const QP_TYPE: TypedOption<QpType> =
    choice("qp-type", "the queue pair type: reliable connection (rc) or unreliable datagram (ud)");
pub const QPS: TypedOption<usize> =
    number("qps", [1, 1024], 1, "the number of queue pairs for each thread, used round-robin");
pub const CONNECT: TypedOption<ConnectMethod> =
    choice("connect", "whether queue pairs are connected over putget's own socket or by rdma_cm");
pub const ADDRESS: TypedOption<Option<String>> = optional_text(
    "address",
    "the port's IP address for rdma_cm; on RoCE the default is the address of the GID",
)
.per_side();
pub const PUT: TypedOption<PutOpcode> =
    choice("put", "the RDMA opcode for put; latency mode always uses write-imm");
pub const INLINE: TypedOption<Option<u32>> = optional_number(
    "inline",
    [0, 4096],
    "the largest message that is sent inline, in bytes; by default 220, or 0 in bandwidth mode",
)
.per_side();
pub const POST_LIST: TypedOption<Option<usize>> = optional_number(
    "post-list",
    [1, 1024],
    "the maximum number of work requests in one ibv_post_send; by default 1, or 128 with `blocks`",
)
.per_side();
pub const CQ_MODERATION: TypedOption<Option<u32>> = optional_number(
    "cq-moderation",
    [1, 1024],
    "the number of work requests for each signalled completion; by default a quarter of the \
     window, or 1 for messages above 8KiB, or 128 with `blocks`",
)
.per_side();
pub const RECEIVES: TypedOption<Option<usize>> = optional_number(
    "receives",
    [1, 65536],
    "the number of receives posted on each queue pair; by default at least 512 over all queue pairs",
);
pub const OUTSTANDING_READS: TypedOption<Option<u8>> = optional_number(
    "outstanding-reads",
    [1, 255],
    "the maximum number of reads and atomics in flight on each queue pair; by default as many as \
     both HCAs allow",
)
.per_side();
pub const ACK_TIMEOUT: TypedOption<u8> = number(
    "ack-timeout",
    [0, 31],
    14,
    "the ACK timeout as an exponent: the timeout is 4.096 us * 2^N",
)
.per_side();
/// The default is 6, because with 7 retries Soft-RoCE never gives up on a dead peer.
pub const RETRIES: TypedOption<u8> =
    number("retries", [0, 7], 6, "how many times a packet is retransmitted after an ACK timeout")
        .per_side();
pub const SERVICE_LEVEL: TypedOption<u8> =
    number("service-level", [0, 15], 0, "the InfiniBand service level").per_side();
pub const TRAFFIC_CLASS: TypedOption<u8> =
    number("traffic-class", [0, 255], 0, "the RoCE traffic class").per_side();
pub const WAIT: TypedOption<Wait> =
    choice("wait", "whether to poll the completion queue or to sleep until an event").per_side();
pub const RELAXED_ORDERING: TypedOption<bool> =
    switch("relaxed-ordering", true, "use PCIe relaxed ordering if the HCA supports it").per_side();
pub const ODP: TypedOption<bool> =
    switch("odp", false, "register memory with on-demand paging instead of pinning it").per_side();
pub const GPU_REGISTRATION: TypedOption<GpuRegistration> = choice(
    "gpu-registration",
    "how GPU memory is registered; auto tries dma-buf and then peer memory",
)
.per_side();
pub const OWN_MEMORY: TypedOption<Option<String>> = optional_text(
    "own-memory",
    "the memory kind of all of this side's buffers, for two-way traffic between hosts that use \
     different kinds",
)
.per_side();

pub const OPTIONS: &[OptionSpec] = &[
    LIBRARY.spec,
    DEVICE.spec,
    PORT.spec,
    GID_INDEX.spec,
    PKEY_INDEX.spec,
    MTU.spec,
    QP_TYPE.spec,
    QPS.spec,
    CONNECT.spec,
    ADDRESS.spec,
    PUT.spec,
    INLINE.spec,
    POST_LIST.spec,
    CQ_MODERATION.spec,
    RECEIVES.spec,
    OUTSTANDING_READS.spec,
    ACK_TIMEOUT.spec,
    RETRIES.spec,
    SERVICE_LEVEL.spec,
    TRAFFIC_CLASS.spec,
    WAIT.spec,
    RELAXED_ORDERING.spec,
    ODP.spec,
    GPU_REGISTRATION.spec,
    OWN_MEMORY.spec,
    rendezvous::SCHEME.spec,
];

pub fn without_effect(case: &Case) -> Vec<WithoutEffect> {
    let mut settings = rendezvous::without_effect(case.op == Op::Rendezvous);
    if case.op != Op::Put || case.is_ping_pong() && PUT.get(case) == PutOpcode::Write {
        settings.push((
            PUT.spec.name,
            "it applies only to op put, and latency mode always uses write-imm",
        ));
    }
    if CONNECT.get(case) != ConnectMethod::RdmaCm {
        settings.push((ADDRESS.spec.name, "it applies only with connect=rdma-cm"));
    } else {
        settings.push((
            PKEY_INDEX.spec.name,
            "with connect=rdma-cm, the IP address chooses the partition",
        ));
    }
    let has_own_memory = Side::BOTH.iter().any(|&side| OWN_MEMORY.is_set(&case.options[side]));
    if !case.memory.on_device() && !has_own_memory {
        settings.push((GPU_REGISTRATION.spec.name, "it applies only to GPU memory"));
    }
    settings
}

/// The inline size of perftest's latency tests, in bytes.
const LATENCY_INLINE: u32 = 220;
/// As in perftest, every message larger than this gets its own completion by default.
const MAX_MODERATED: u64 = 8 << 10;
/// The default number of posted receives, summed over all queue pairs. It is the same as perftest's.
const RECEIVE_DEPTH: usize = 512;
/// A datagram is dropped if no receive is posted, so the receiver grants credits. Each credit stands
/// for one of this many equal parts of its receives.
pub const CREDIT_PARTS: u64 = 4;

pub struct VerbsConfig {
    pub gid_index: Option<u8>,
    pub pkey_index: Option<u16>,
    pub mtu: Option<u32>,
    pub datagrams: bool,
    pub qps: usize,
    pub uses_cm: bool,
    pub always_immediate: bool,
    /// The inline size to request, and whether the user set it explicitly.
    pub inline: (u32, bool),
    pub post_list: usize,
    pub moderation: usize,
    /// The depths of each queue pair's send queue and receive queue.
    pub sends: usize,
    pub receives: usize,
    pub outstanding_reads: Option<u8>,
    pub ack_timeout: u8,
    pub retries: u8,
    pub service_level: u8,
    pub traffic_class: u8,
    pub sleeps: bool,
    /// Whether the peer's operations consume receives on this side.
    pub takes_receives: bool,
}

impl VerbsConfig {
    pub fn of(config: &LinkConfig) -> Self {
        let case = config.case;
        let always_immediate = PUT.get(config) == PutOpcode::WriteImm && case.op == Op::Put;
        let usual_inline = if case.mode == Mode::Bandwidth { 0 } else { LATENCY_INLINE };
        let usual_list = if case.has_blocks() { BLOCKS_PER_ROUND } else { 1 };
        let is_moderated = case.size <= MAX_MODERATED && !case.has_blocks();
        let usual_moderation =
            if is_moderated { case.window.div_ceil(4) } else { usual_list as u32 };
        let consuming = matches!(case.op, Op::Send | Op::Eager)
            || case.op == Op::Put && (always_immediate || case.is_ping_pong());
        let (qps, uses_cm) = (QPS.get(config), CONNECT.get(config) == ConnectMethod::RdmaCm);
        let usual_receives = RECEIVE_DEPTH.max(2 * config.depth()).div_ceil(qps);
        // Prepared requests are reused in order and queue pairs are used round-robin, so each queue
        // pair has only its share of the requests in flight. Those of blocks are reused in any order.
        let slots =
            config.layout.orders().map(|order| config.depth().next_multiple_of(order.period));
        let share =
            if case.has_blocks() { usize::MAX } else { slots[0].max(slots[1]).div_ceil(qps) };
        Self {
            gid_index: GID_INDEX.get(config),
            pkey_index: PKEY_INDEX.get(config).filter(|_| !uses_cm),
            mtu: MTU.get(config),
            datagrams: QP_TYPE.get(config) == QpType::Ud,
            qps,
            uses_cm,
            always_immediate,
            inline: INLINE.get(config).map_or((usual_inline, false), |size| (size, true)),
            post_list: POST_LIST.get(config).unwrap_or(usual_list),
            moderation: CQ_MODERATION.get(config).unwrap_or(usual_moderation) as usize,
            sends: config.depth().min(share),
            receives: RECEIVES
                .get(config)
                .unwrap_or(usual_receives)
                .next_multiple_of(CREDIT_PARTS as usize),
            outstanding_reads: OUTSTANDING_READS.get(config),
            ack_timeout: ACK_TIMEOUT.get(config),
            retries: RETRIES.get(config),
            service_level: SERVICE_LEVEL.get(config),
            traffic_class: TRAFFIC_CLASS.get(config),
            sleeps: WAIT.get(config) == Wait::Event,
            takes_receives: consuming && case.posts(config.side.other()),
        }
    }
}
