//! The configuration that the options give one side of a case.

use std::net::IpAddr;

use bench_core::Side;
use bench_core::measure::link_config::LinkConfig;
use bench_core::model::case::{Mode, Op};

use super::multicast::Group;
use super::options::*;
use crate::common::blocks::BLOCKS_PER_ROUND;

/// The inline size of perftest's latency tests, in bytes.
const LATENCY_INLINE: u32 = 220;
/// As in perftest, every message larger than this gets its own completion by default.
const MAX_MODERATED: u64 = 8 << 10;
/// The default number of posted receives, summed over all queue pairs. It is the same as perftest's.
const RECEIVE_DEPTH: usize = 512;
/// An unreliable message is dropped if no receive is posted, so the receiver grants credits. Each credit stands
/// for one of this many equal parts of its receives.
pub const CREDIT_PARTS: u64 = 4;
/// On UC, this many flushes may be in flight. Each is a marker on every queue pair.
pub const MAX_MARKERS: usize = 32;

pub struct VerbsConfig {
    pub gid_index: Option<u8>,
    pub gid_family: GidFamily,
    pub pkey_index: Option<u16>,
    pub mtu: Option<u32>,
    pub qp_type: QpType,
    /// The multicast group through which this side receives, and whether it gets the replies there.
    pub group: Option<(Group, bool)>,
    /// Whether the sender must wait for the receiver's credits.
    pub uses_credits: bool,
    /// Whether a flush is a marker that follows the puts and that the other side answers, as on UC.
    pub uses_markers: bool,
    pub shares_receives: bool,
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
    pub receive_list: usize,
    pub outstanding_reads: Option<u8>,
    pub ack_timeout: u8,
    pub retries: u8,
    pub service_level: u8,
    pub traffic_class: u8,
    flow_labels: Vec<u32>,
    pub hop_limit: u8,
    pub dlid: Option<u16>,
    pub completion_vector: i32,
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
        let (consuming, qp_type) = (consumes_receives(case), QP_TYPE.get(config));
        let (qps, uses_cm) = (QPS.get(config), CONNECT.get(config) == ConnectMethod::RdmaCm);
        let usual_receives = RECEIVE_DEPTH.max(2 * config.depth()).div_ceil(qps);
        // Prepared requests are reused in order and queue pairs are used round-robin, so each queue
        // pair has only its share of the requests in flight. Those of blocks are reused in any order.
        let slots =
            config.layout.orders().map(|order| config.depth().next_multiple_of(order.period));
        let share =
            if case.has_blocks() { usize::MAX } else { slots[0].max(slots[1]).div_ceil(qps) };
        let receives = RECEIVES.get(config).unwrap_or(usual_receives);
        let receives = receives.next_multiple_of(CREDIT_PARTS as usize);
        let (group, takes_receives) =
            (multicast(config).unwrap_or_default(), consuming && case.posts(config.side.other()));
        Self {
            gid_index: GID_INDEX.get(config),
            gid_family: match group {
                Some(Group::Named(IpAddr::V4(_))) => GidFamily::Ipv4,
                Some(Group::Named(IpAddr::V6(_))) => GidFamily::Ipv6,
                _ => GID_FAMILY.get(config),
            },
            group: group.filter(|_| takes_receives).zip(Some(config.side == Side::Initiator)),
            pkey_index: PKEY_INDEX.get(config).filter(|_| !uses_cm),
            mtu: MTU.get(config),
            qp_type,
            uses_credits: qp_type != QpType::Rc && consuming,
            uses_markers: qp_type == QpType::Uc && case.op == Op::Put,
            shares_receives: SRQ.get(config),
            qps,
            uses_cm,
            always_immediate,
            inline: INLINE.get(config).map_or((usual_inline, false), |size| (size, true)),
            post_list: POST_LIST.get(config).unwrap_or(usual_list),
            moderation: CQ_MODERATION.get(config).unwrap_or(usual_moderation) as usize,
            sends: config.depth().min(share),
            receives,
            // A longer list would hold back the receives that the credits promise.
            receive_list: RECEIVE_LIST.get(config).min(receives / CREDIT_PARTS as usize),
            outstanding_reads: OUTSTANDING_READS.get(config),
            ack_timeout: ACK_TIMEOUT.get(config),
            retries: RETRIES.get(config),
            service_level: SERVICE_LEVEL.get(config),
            traffic_class: TRAFFIC_CLASS.get(config),
            flow_labels: flow_labels(config).unwrap_or_default(),
            hop_limit: HOP_LIMIT.get(config),
            dlid: DLID.get(config),
            completion_vector: COMPLETION_VECTOR.get(config),
            sleeps: WAIT.get(config) == Wait::Event,
            takes_receives,
        }
    }

    #[inline(always)]
    pub fn datagrams(&self) -> bool {
        self.qp_type == QpType::Ud
    }

    /// The number of send and receive work requests that each queue pair needs for markers.
    pub fn markers(&self) -> usize {
        if self.uses_markers { MAX_MARKERS } else { 0 }
    }

    pub fn flow_label(&self, qp: usize) -> Option<u32> {
        self.flow_labels.iter().copied().cycle().nth(qp)
    }
}
