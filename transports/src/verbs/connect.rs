//! Creates queue pairs, exchanges their attributes with the peer, and moves them from RESET to RTS.

use std::net::Ipv6Addr;
use std::sync::Arc;

use bench_core::measure::link_config::LinkConfig;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::Op;
use bench_core::{Cause, Error, Result};
use serde::{Deserialize, Serialize};

use super::config::VerbsConfig;
use super::device::Port;
use super::gids::{self, Gid};
use super::multicast;
use super::options::QpType;
use super::pkey::Pkey;
use super::queues::Queues;
use super::status::created;
use super::sys::*;

pub const NOTIFICATION_DEPTH: usize = 128;
pub const QKEY: u32 = 0x7067_7067;
/// After an RNR NAK, wait the shortest time possible (10 us) and retry without limit.
pub const RNR_TIMER: u8 = 1;
pub const RNR_RETRIES: u8 = 7;
/// The port flag that says packets need a GRH. A virtual function of an InfiniBand HCA sets it.
const GRH_REQUIRED: u8 = 1;

/// What one side sends to the other so that their queue pairs can be connected.
#[derive(Clone, Serialize, Deserialize)]
pub struct QpInfo {
    pub lid: u16,
    pub gid: Gid,
    /// The multicast group that the data must be sent to.
    pub group: Option<Ipv6Addr>,
    pub pkey: Pkey,
    /// Whether this port needs packets to be addressed by GID.
    needs_gids: bool,
    pub mtu: ibv_mtu,
    pub numbers: Vec<u32>,
    /// How many incoming reads and atomics this side can serve at once.
    pub responder_resources: u8,
}

/// The [`QpInfo`] of both sides, and the path attributes that follow from them.
pub struct PathAttrs {
    pub mine: QpInfo,
    pub theirs: QpInfo,
    pub mtu: ibv_mtu,
    pub is_roce: bool,
    /// How many reads and atomics this side may have outstanding.
    pub initiator_depth: u8,
}

pub fn mtu_bytes(mtu: ibv_mtu) -> u32 {
    128 << mtu
}

impl PathAttrs {
    pub fn agree(
        queues: &Queues,
        pkey: Pkey,
        verbs_config: &VerbsConfig,
        peer: &mut OobChannel,
    ) -> Result<Self> {
        let port = &queues.port;
        let attributes = port.attributes()?;
        let active = attributes.active_mtu;
        let mtu = verbs_config.mtu.map_or(active, |bytes| (bytes / 128).ilog2());
        if mtu > active {
            return Err(Error::unsupported(format!(
                "the active MTU of {} is only {} bytes; lower the option `mtu`, or raise the MTU of \
                 its network interface",
                port.name,
                mtu_bytes(active)
            )));
        }
        let is_roce = u32::from(attributes.link_layer) == IBV_LINK_LAYER_ETHERNET;
        if verbs_config.group.is_some() && !is_roce {
            return Err(Error::unsupported(
                "on InfiniBand, the subnet manager must create a multicast group, and putget does not \
                 ask it to; multicast runs only on RoCE",
            ));
        }
        let gid = gids::choose(port, verbs_config.gid_index, verbs_config.gid_family, peer)?;
        let group = (verbs_config.group)
            .map(|(group, is_for_replies)| group.gid(gid, is_for_replies))
            .transpose()?;
        let number =
            |qp| if group.is_some() && qp == 0 { multicast::QP_NUMBER } else { queues.number(qp) };
        let mine = QpInfo {
            needs_gids: is_roce
                || attributes.flags & GRH_REQUIRED != 0
                || verbs_config.gid_index.is_some(),
            lid: attributes.lid,
            gid,
            group,
            pkey,
            mtu,
            numbers: (0..queues.qps.len()).map(number).collect(),
            responder_resources: port.limits.max_qp_rd_atom.min(128) as u8,
        };
        let theirs = peer.exchange(&mine)?;
        if !verbs_config.uses_cm {
            pkey.check_reaches(theirs.pkey)?;
        }
        let most = port.limits.max_qp_init_rd_atom.min(theirs.responder_resources.into()) as u8;
        let initiator_depth = verbs_config.outstanding_reads.unwrap_or(most);
        if initiator_depth > most {
            return Err(Error::unsupported(format!(
                "the two HCAs allow {most} outstanding reads, not {initiator_depth}; lower the \
                 option `outstanding-reads`"
            )));
        }
        Ok(Self { mtu: mtu.min(theirs.mtu), is_roce, initiator_depth, mine, theirs })
    }

    pub fn is_global(&self) -> bool {
        self.mine.needs_gids || self.theirs.needs_gids
    }

    fn address(&self, queues: &Queues, qp: usize, verbs_config: &VerbsConfig) -> ibv_ah_attr {
        let group = self.theirs.group.filter(|_| qp < verbs_config.qps);
        let grh = ibv_global_route {
            dgid: ibv_gid { raw: group.unwrap_or(self.theirs.gid.value).octets() },
            sgid_index: self.mine.gid.index,
            hop_limit: verbs_config.hop_limit,
            traffic_class: verbs_config.traffic_class,
            flow_label: verbs_config.flow_label(qp).unwrap_or(0),
        };
        ibv_ah_attr {
            grh,
            dlid: verbs_config.dlid.unwrap_or(self.theirs.lid),
            sl: verbs_config.service_level,
            is_global: self.is_global().into(),
            port_num: queues.port.number,
            ..Default::default()
        }
    }

    /// Adds advice about GIDs to an error on RoCE. The kernel resolves the route when it is first given
    /// the peer's address, so an unusable GID shows up at that point.
    fn blame_gids(&self, queues: &Queues, error: Error) -> Error {
        if !self.is_roce {
            return error;
        }
        let table = gids::list(&gids::table(&queues.port).unwrap_or_default());
        error.with_cause(Cause::UnusableGid).with_advice(format!(
            "there may be no route from GID index {} to the other side's {}: set gid-index \
             on both sides to addresses of one kind and network; this side has {table}",
            self.mine.gid, self.theirs.gid
        ))
    }

    /// Connects an RC or a UC queue pair.
    pub fn connect(&self, queues: &Queues, qp: usize, verbs_config: &VerbsConfig) -> Result<()> {
        let ready_to_receive = ibv_qp_attr {
            qp_state: IBV_QPS_RTR,
            path_mtu: self.mtu,
            dest_qp_num: self.theirs.numbers[qp],
            max_dest_rd_atomic: self.mine.responder_resources,
            min_rnr_timer: RNR_TIMER,
            ah_attr: self.address(queues, qp, verbs_config),
            ..Default::default()
        };
        // The last queue pair carries the notifications, and is always reliable.
        let is_reliable = verbs_config.qp_type == QpType::Rc || qp == verbs_config.qps;
        let if_reliable = |mask| if is_reliable { mask } else { 0 };
        let mask = IBV_QP_STATE
            | IBV_QP_AV
            | IBV_QP_PATH_MTU
            | IBV_QP_DEST_QPN
            | IBV_QP_RQ_PSN
            | if_reliable(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
        queues
            .modify(qp, ready_to_receive, mask)
            .map_err(|error| self.blame_gids(queues, error))?;
        let ready_to_send = ibv_qp_attr {
            qp_state: IBV_QPS_RTS,
            timeout: verbs_config.ack_timeout,
            retry_cnt: verbs_config.retries,
            rnr_retry: RNR_RETRIES,
            max_rd_atomic: self.initiator_depth,
            ..Default::default()
        };
        let retries =
            IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
        queues.modify(qp, ready_to_send, IBV_QP_STATE | IBV_QP_SQ_PSN | if_reliable(retries))
    }

    pub fn open_datagram(
        &self,
        queues: &mut Queues,
        qp: usize,
        verbs_config: &VerbsConfig,
    ) -> Result<()> {
        let state = |qp_state| ibv_qp_attr { qp_state, ..Default::default() };
        queues.modify(qp, state(IBV_QPS_RTR), IBV_QP_STATE)?;
        queues.modify(qp, state(IBV_QPS_RTS), IBV_QP_STATE | IBV_QP_SQ_PSN)?;
        if let Some(group) = self.mine.group {
            queues.attach(group, multicast::join(&queues.port, self.mine.gid, group)?)?;
        }
        if queues.ah.is_null() {
            // SAFETY: the pointers are live.
            let ah = unsafe {
                queues
                    .port
                    .api
                    .ibv_create_ah(queues.port.pd, &mut self.address(queues, qp, verbs_config))
            };
            queues.ah =
                created(ah, "ibv_create_ah").map_err(|error| self.blame_gids(queues, error))?;
        }
        Ok(())
    }
}

/// Moves a queue pair to INIT, after which receives can be posted to it.
fn initialise(queues: &Queues, qp: usize, pkey: Pkey, qp_type: QpType) -> Result<()> {
    let atomics =
        if queues.port.limits.atomic_cap == IBV_ATOMIC_NONE { 0 } else { IBV_ACCESS_REMOTE_ATOMIC };
    let attributes = ibv_qp_attr {
        qp_state: IBV_QPS_INIT,
        port_num: queues.port.number,
        qp_access_flags: IBV_ACCESS_REMOTE_WRITE
            | if qp_type == QpType::Rc { IBV_ACCESS_REMOTE_READ | atomics } else { 0 },
        pkey_index: pkey.index,
        qkey: QKEY,
        ..Default::default()
    };
    let own = if qp_type == QpType::Ud { IBV_QP_QKEY } else { IBV_QP_ACCESS_FLAGS };
    queues.modify(qp, attributes, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | own)
}

/// Creates the queue pairs for data, followed by one for notifications. Also returns the largest
/// message that the data queue pairs can send inline, in bytes.
pub fn create_queues(
    port: &Arc<Port>,
    pkey: Pkey,
    config: &LinkConfig,
    verbs_config: &VerbsConfig,
) -> Result<(Queues, u32)> {
    let VerbsConfig { qps, qp_type, .. } = *verbs_config;
    let markers = verbs_config.markers();
    let sends = verbs_config.sends + markers;
    let receives = markers + if verbs_config.takes_receives { verbs_config.receives } else { 0 };
    let entries = config.depth() + qps * (receives + markers) + 2 * NOTIFICATION_DEPTH;
    let mut queues = Queues::new(port, entries, verbs_config)?;
    let cap = |sends: usize, receives: usize, max_inline_data| ibv_qp_cap {
        max_send_wr: sends as u32,
        max_recv_wr: receives.max(1) as u32,
        max_send_sge: 1,
        max_recv_sge: if verbs_config.datagrams() { 2 } else { 1 },
        max_inline_data,
    };
    let kind = match qp_type {
        QpType::Rc => IBV_QPT_RC,
        QpType::Uc => IBV_QPT_UC,
        QpType::Ud => IBV_QPT_UD,
    };
    if verbs_config.shares_receives {
        queues.create_srq(cap(0, qps * receives, 0))?;
    }
    let (mut inline, insisted) = verbs_config.inline;
    for qp in 0..verbs_config.qps {
        let mut added = queues.add(kind, cap(sends, receives, inline), true);
        // An HCA does not report its inline limit. It only refuses a queue pair that asks for more.
        if added.is_err() && inline > 0 && !insisted {
            inline = 0;
            added = queues.add(kind, cap(sends, receives, 0), true);
        }
        inline = inline.min(added?);
        initialise(&queues, qp, pkey, qp_type)?;
    }
    queues.add(IBV_QPT_RC, cap(NOTIFICATION_DEPTH, NOTIFICATION_DEPTH, 0), false)?;
    initialise(&queues, qps, pkey, QpType::Rc)?;
    Ok((queues, inline))
}

pub fn check_limits(
    port: &Port,
    config: &LinkConfig,
    verbs_config: &VerbsConfig,
    path_attrs: &PathAttrs,
) -> Result<()> {
    let most = if verbs_config.datagrams() {
        mtu_bytes(path_attrs.mtu)
    } else {
        port.attributes()?.max_msg_sz
    };
    let lack = if config.case.size > most.into() && config.case.op != Op::Register {
        format!("supports messages of at most {most} bytes in this case; lower `size`")
    } else if config.case.op.is_atomic() && port.limits.atomic_cap == IBV_ATOMIC_NONE {
        "does not support atomics; use another device".into()
    } else {
        return Ok(());
    };
    Err(Error::unsupported(format!("{} {lack}", port.name)))
}
