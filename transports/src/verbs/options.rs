//! The back end's options.

use bench_core::Side;
use bench_core::measure::backend::WithoutEffect;
use bench_core::model::case::{Case, Op};
use bench_core::model::options::{
    HasOptions, OptionSpec, TypedOption, choice, library, listed_number, number, optional_number,
    optional_text, switch,
};
use strum::{EnumString, VariantNames};

use super::multicast::Group;
use crate::common::rendezvous;

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum QpType {
    Rc,
    Uc,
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
pub enum SendOpcode {
    Send,
    SendImm,
}

#[derive(Clone, Copy, PartialEq, EnumString, VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum GidFamily {
    Any,
    Ipv4,
    Ipv6,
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
pub const GID_FAMILY: TypedOption<GidFamily> =
    choice("gid-family", "the kind of IP address that the source GID must have on RoCE").per_side();
pub const SECOND_PORT: TypedOption<Option<String>> = optional_text(
    "second-port",
    "the port of every second thread, as 2 on the same device or as mlx5_1:1",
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
.per_side()
.in_bytes();
pub const QP_TYPE: TypedOption<QpType> = choice(
    "qp-type",
    "the queue pair type: reliable connection (rc), unreliable connection (uc) or unreliable datagram (ud)",
);
pub const MULTICAST: TypedOption<Option<String>> = optional_text(
    "multicast",
    "send datagrams to a multicast group on RoCE: `on` for a new group, or a group's IP address",
);
pub const SRQ: TypedOption<bool> =
    switch("srq", false, "let a thread's queue pairs share one receive queue");
pub const MR_PER_QP: TypedOption<bool> =
    switch("mr-per-qp", false, "register the buffers once for each queue pair").per_side();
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
pub const SEND: TypedOption<SendOpcode> = choice("send", "the RDMA opcode for send and eager");
pub const INLINE: TypedOption<Option<u32>> = optional_number(
    "inline",
    [0, 4096],
    "the largest message that is sent inline, in bytes; by default 220, or 0 in bandwidth mode",
)
.per_side()
.in_bytes();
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
pub const RECEIVE_LIST: TypedOption<usize> =
    number("receive-list", [1, 1024], 1, "the number of receives in one ibv_post_recv").per_side();
pub const POLL_BATCH: TypedOption<usize> =
    number("poll-batch", [1, 1024], 32, "the most completions that one ibv_poll_cq returns")
        .per_side();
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
pub const FLOW_LABEL: TypedOption<Option<String>> = optional_text(
    "flow-label",
    "the flow label in the GRH, or several for the queue pairs in turn, as in 1+2+0x30",
)
.per_side();
pub const HOP_LIMIT: TypedOption<u8> =
    number("hop-limit", [1, 255], 64, "the hop limit in the GRH").per_side();
pub const DLID: TypedOption<Option<u16>> =
    optional_number("dlid", [1, 65535], "the destination LID; by default the other side's")
        .per_side();
pub const COMPLETION_VECTOR: TypedOption<i32> =
    number("completion-vector", [0, 1023], 0, "the completion queue's interrupt vector").per_side();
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
pub const GPU_BUS_ID: TypedOption<Option<String>> = optional_text(
    "gpu-bus-id",
    "the PCI address of the GPU for this side's buffers, such as 0000:3b:00.0",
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
    SECOND_PORT.spec,
    GID_INDEX.spec,
    GID_FAMILY.spec,
    PKEY_INDEX.spec,
    MTU.spec,
    QP_TYPE.spec,
    MULTICAST.spec,
    QPS.spec,
    SRQ.spec,
    MR_PER_QP.spec,
    CONNECT.spec,
    ADDRESS.spec,
    PUT.spec,
    SEND.spec,
    INLINE.spec,
    POST_LIST.spec,
    CQ_MODERATION.spec,
    RECEIVES.spec,
    RECEIVE_LIST.spec,
    POLL_BATCH.spec,
    OUTSTANDING_READS.spec,
    ACK_TIMEOUT.spec,
    RETRIES.spec,
    SERVICE_LEVEL.spec,
    TRAFFIC_CLASS.spec,
    FLOW_LABEL.spec,
    HOP_LIMIT.spec,
    DLID.spec,
    WAIT.spec,
    COMPLETION_VECTOR.spec,
    RELAXED_ORDERING.spec,
    ODP.spec,
    GPU_REGISTRATION.spec,
    GPU_BUS_ID.spec,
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
        let names = [GPU_REGISTRATION.spec.name, GPU_BUS_ID.spec.name];
        settings.extend(names.map(|name| (name, "it applies only to GPU memory")));
    }
    if !matches!(case.op, Op::Send | Op::Eager) {
        settings.push((SEND.spec.name, "it applies only to op send and op eager"));
    }
    if !consumes_receives(case) {
        let names = [SRQ.spec.name, RECEIVE_LIST.spec.name];
        settings.extend(names.map(|name| (name, "this operation consumes no receives")));
    }
    if let Ok(Some(Group::Named(_))) = multicast(case) {
        settings.push((GID_FAMILY.spec.name, "the multicast group's address decides the family"));
    }
    if case.threads == 1 {
        settings.push((SECOND_PORT.spec.name, "it needs at least two threads"));
    }
    settings
}

pub fn consumes_receives(case: &Case) -> bool {
    matches!(case.op, Op::Send | Op::Eager)
        || case.op == Op::Put && (PUT.get(case) == PutOpcode::WriteImm || case.is_ping_pong())
}

pub fn multicast(options: &impl HasOptions) -> Result<Option<Group>, String> {
    MULTICAST.get(options).map(|text| Group::parse(&text)).transpose()
}

/// Reads the option `flow-label`. The list is empty if it is not set.
pub fn flow_labels(options: &impl HasOptions) -> Result<Vec<u32>, String> {
    let read = |text: &str| {
        let number = match text.strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16),
            None => text.parse(),
        };
        let label = number.ok().filter(|label| *label < 1 << 20);
        label.ok_or_else(|| format!("a flow label is a number from 0 to 0xfffff, not `{text}`"))
    };
    FLOW_LABEL.get(options).iter().flat_map(|list| list.split(['+', ','])).map(read).collect()
}
