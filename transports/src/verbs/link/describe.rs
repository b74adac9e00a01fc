//! What a link reports about itself: its addresses and settings, and the path that carried the data.

use bench_core::Result;
use bench_core::measure::oob::OobChannel;
use bench_core::model::case::Op;
use bench_core::model::facts::Facts;
use bench_core::model::path::{DataPath, Lane};

use super::VerbsLink;
use crate::placement;
use crate::verbs::connect::mtu_bytes;
use crate::verbs::gids::Gid;
use crate::verbs::memory_region::RegMethod;
use crate::verbs::options::QpType;
use crate::verbs::queues::Queues;
use crate::verbs::sys::IBV_WR_SEND_WITH_IMM;

pub fn facts(link: &VerbsLink) -> Facts {
    let VerbsLink { queues: Queues { port, .. }, path_attrs, verbs_config, .. } = link;
    let first_packet = |qp| link.rdma_cm.as_ref().map_or(0, |rdma_cm| rdma_cm.first_packets[qp]);
    let numbers = (0..verbs_config.qps)
        .map(|qp| format!("{}:{}", path_attrs.mine.numbers[qp], first_packet(qp)));
    // Report the buffer that the peer accesses. If this side has only one buffer, report that one.
    let mut buffers = [
        (link.local.destination, &link.regions.destination),
        (link.local.source, &link.regions.source),
    ];
    buffers.rotate_left(usize::from(link.op == Op::Get));
    let (address, key) = (buffers.iter())
        .find_map(|(address, region)| Some((*address, region.as_ref()?.rkey)))
        .unwrap_or_default();
    let facts = [
        ("device", port.name.clone()),
        ("port", port.number.to_string()),
        ("link-layer", if path_attrs.is_roce { "Ethernet" } else { "IB" }.into()),
        ("mtu", mtu_bytes(path_attrs.mtu).to_string()),
        ("lid", path_attrs.mine.lid.to_string()),
        ("queue-pairs", numbers.collect::<Vec<_>>().join(",")),
        ("address", address.to_string()),
        ("key", key.to_string()),
        ("inline", link.inline_limit.to_string()),
        ("receives", verbs_config.receives.to_string()),
        ("outstanding-reads", path_attrs.initiator_depth.to_string()),
        ("cq-moderation", verbs_config.moderation.to_string()),
    ];
    let Gid { index, value, .. } = path_attrs.mine.gid;
    let gid = [("gid-index", index.to_string()), ("gid", value.to_string())];
    let gid = gid.into_iter().filter(|_| path_attrs.is_global());
    let group = path_attrs.mine.group.map(|group| ("mgid", group.to_string()));
    facts.into_iter().chain(gid).chain(group).map(|(name, value)| (name.into(), value)).collect()
}

pub fn path(link: &VerbsLink, peer: &mut OobChannel) -> Result<DataPath> {
    let regions = link.regions.both().into_iter().flatten().map(|region| region.method);
    let methods = regions.chain([link.method]).filter_map(RegMethod::note);
    let mine: Vec<String> = methods.chain(link.registrar.note()).map(String::from).collect();
    let mut gpus = [peer.exchange(&mine)?, mine].concat();
    gpus.sort_unstable();
    gpus.dedup();
    let (port, path_attrs, sends) =
        (&link.queues.port, &link.path_attrs, link.op == Op::Put || link.op.is_message());
    let qp_type = match link.verbs_config.qp_type {
        QpType::Rc => "RC",
        QpType::Uc => "UC",
        QpType::Ud => "UD",
    };
    let verb = match link.op {
        Op::Put if link.verbs_config.takes_receives || link.verbs_config.always_immediate => {
            " write with immediate"
        }
        Op::Put => " write",
        Op::Get => " read",
        Op::Rendezvous => "",
        Op::CompareSwap => " compare-swap",
        Op::Add | Op::FetchAdd => " fetch-add",
        _ if link.send_opcode == IBV_WR_SEND_WITH_IMM => " send with immediate",
        _ => " send",
    };
    let operation = match link.op {
        Op::Register => "ibv_reg_mr and ibv_dereg_mr".into(),
        _ => format!("{qp_type}{verb}"),
    };
    let ports = [port].into_iter().chain(&link.other_port);
    let ports: Vec<String> = ports.map(|port| format!("{}:{}", port.name, port.number)).collect();
    let pkey = path_attrs.mine.pkey;
    let facts = [
        Some(format!("{operation} over {}", ports.join(" and "))),
        path_attrs.is_roce.then(|| format!("GID {}", path_attrs.mine.gid)),
        path_attrs.theirs.group.map(|_| "multicast".into()),
        (pkey.index != 0 && !link.verbs_config.uses_cm).then(|| format!("P_Key {pkey}")),
        Some(format!("MTU {}", mtu_bytes(path_attrs.mtu))),
        (link.inline && sends && link.op != Op::Rendezvous).then(|| "inline".into()),
        link.verbs_config.shares_receives.then(|| "SRQ".into()),
        (!link.more_regions.is_empty()).then(|| "a region for each queue pair".into()),
        link.verbs_config.uses_cm.then(|| "rdma_cm".into()),
    ];
    let path = DataPath {
        lanes: ports.iter().map(|port| Lane::new("verbs", port)).collect(),
        ..DataPath::new(facts.into_iter().flatten().chain(gpus).collect::<Vec<_>>().join(", "))
    };
    Ok(placement::with_nics(path, peer))
}
