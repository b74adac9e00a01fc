//! Chooses the UCT call for a case from what the interface can do.

use std::ops::RangeInclusive;

use bench_core::model::case::{Case, Op};
use bench_core::model::memory::Memory;
use bench_core::{Error, Result};

use super::iface::Iface;
use super::options::{AM_HEADER, DATA_LAYOUT, DataLayout};
use super::sys::*;

/// The header of `uct_ep_am_short`, which counts as the start of the message.
pub const SHORT_HEADER: usize = 8;

/// Returns the sizes at which the interface has this call, if it has it at all.
fn sizes(iface: &Iface, op: Op, layout: DataLayout) -> Option<RangeInclusive<usize>> {
    let uct_iface_attr__bindgen_ty_1 { put, get, am, .. } = iface.attr.cap;
    let (flag, sizes) = match (op, layout) {
        (Op::Put, DataLayout::Short) => (UCT_IFACE_FLAG_PUT_SHORT, 0..=put.max_short),
        (Op::Put, DataLayout::Bcopy) => (UCT_IFACE_FLAG_PUT_BCOPY, 0..=put.max_bcopy),
        (Op::Put, DataLayout::Zcopy) => (UCT_IFACE_FLAG_PUT_ZCOPY, put.min_zcopy..=put.max_zcopy),
        (Op::Get, DataLayout::Short) => (UCT_IFACE_FLAG_GET_SHORT, 0..=get.max_short),
        (Op::Get, DataLayout::Bcopy) => (UCT_IFACE_FLAG_GET_BCOPY, 0..=get.max_bcopy),
        (Op::Get, DataLayout::Zcopy) => (UCT_IFACE_FLAG_GET_ZCOPY, get.min_zcopy..=get.max_zcopy),
        (Op::Am, DataLayout::Short) => (UCT_IFACE_FLAG_AM_SHORT, SHORT_HEADER..=am.max_short),
        (Op::Am, DataLayout::ShortIov) => (UCT_IFACE_FLAG_AM_SHORT, 0..=am.max_short),
        (Op::Am, DataLayout::Bcopy) => (UCT_IFACE_FLAG_AM_BCOPY, 0..=am.max_bcopy),
        (Op::Am, DataLayout::Zcopy) => (UCT_IFACE_FLAG_AM_ZCOPY, am.min_zcopy..=am.max_zcopy),
        _ => return None,
    };
    iface.has(flag).then_some(sizes)
}

pub fn can_get(iface: &Iface) -> bool {
    iface.has(UCT_IFACE_FLAG_GET_SHORT | UCT_IFACE_FLAG_GET_BCOPY | UCT_IFACE_FLAG_GET_ZCOPY)
}

pub fn max_iov(iface: &Iface, op: Op) -> usize {
    match op {
        Op::Put => iface.attr.cap.put.max_iov,
        Op::Get => iface.attr.cap.get.max_iov,
        _ => iface.attr.cap.am.max_iov,
    }
}

/// Says why a put, get or active message in these segments cannot use this layout.
fn obstacle(
    iface: &Iface,
    case: &Case,
    op: Op,
    layout: DataLayout,
    segments: &[u64],
) -> Option<String> {
    let Some(sizes) = sizes(iface, op, layout) else {
        return Some(format!("has no {op} {layout}"));
    };
    let local: Memory = if op == Op::Get { case.memory.destination } else { case.memory.source };
    // These two transports exist to copy between the host and a GPU.
    let copies_for_gpu = ["cuda_copy", "gdr_copy"].contains(&iface.resource.tl.as_str());
    let has_header = (op, layout) == (Op::Am, DataLayout::Zcopy);
    let header = if has_header { AM_HEADER.get(case) } else { 0 };
    let most_segments = match layout {
        // A short iov has no limit of its own.
        DataLayout::ShortIov => usize::MAX,
        DataLayout::Zcopy => max_iov(iface, op),
        _ => 1,
    };
    let reaches_memory = match layout {
        DataLayout::Bcopy => true,
        DataLayout::Zcopy => {
            !local.on_device() || (iface.domain.can_register(local) && header == 0)
        }
        _ => !local.on_device() || copies_for_gpu,
    };
    let limit = if case.size > *sizes.end() as u64 {
        format!("at most {} bytes", sizes.end())
    } else if case.size < *sizes.start() as u64 {
        format!("at least {} bytes", sizes.start())
    } else if segments.len() > most_segments {
        format!("at most {most_segments} segments")
    } else if header > iface.attr.cap.am.max_hdr.min(segments[0] as usize) {
        format!("a header of at most {} bytes", iface.attr.cap.am.max_hdr.min(segments[0] as usize))
    } else if !reaches_memory {
        "only host memory".into()
    } else {
        return None;
    };
    Some(format!("takes {limit} in {op} {layout}"))
}

/// Returns the layout for a put, get or active message, or fails with what the transport lacks.
pub fn layout(iface: &Iface, case: &Case, op: Op, segments: &[u64]) -> Result<DataLayout> {
    let candidates = match DATA_LAYOUT.get(case) {
        DataLayout::Auto => vec![DataLayout::Short, DataLayout::Bcopy, DataLayout::Zcopy],
        named => vec![named],
    };
    let mut obstacles = Vec::new();
    for layout in candidates {
        match obstacle(iface, case, op, layout, segments) {
            Some(obstacle) => obstacles.push(obstacle),
            None => return Ok(layout),
        }
    }
    Err(lacking(iface, &obstacles.join(", ")))
}

pub fn check_atomic(iface: &Iface, case: &Case) -> Result<()> {
    let cap = &iface.attr.cap;
    let flags = if case.size == 4 { &cap.atomic32 } else { &cap.atomic64 };
    let supported = match case.op {
        Op::Add => flags.op_flags >> UCT_ATOMIC_OP_ADD,
        Op::FetchAdd => flags.fop_flags >> UCT_ATOMIC_OP_ADD,
        Op::Swap => flags.fop_flags >> UCT_ATOMIC_OP_SWAP,
        _ => flags.fop_flags >> UCT_ATOMIC_OP_CSWAP,
    };
    let missing = || lacking(iface, &format!("has no {} of {} bytes", case.op, case.size));
    if supported & 1 == 1 { Ok(()) } else { Err(missing()) }
}

pub fn lacking(iface: &Iface, what: &str) -> Error {
    let (tl, device) = (&iface.resource.tl, &iface.resource.device);
    Error::unsupported(format!(
        "{tl}/{device} {what}; `ucx_info -d` lists what each transport can do"
    ))
}
