//! How long each request of many blocks takes through each library, and at the hardware's limit.

use bench_core::model::case::{BlockLayout, Case, Mode, Op};
use bench_core::model::units::{format_bytes, format_size, format_time};

use super::{Answer, quickest};
use crate::axes;
use crate::report::Measured;
use crate::text;

fn is_contiguous_copy(case: &Case) -> bool {
    case.transport == "cuda" && case.block_layout == BlockLayout::Contiguous
}

fn library(transport: &str) -> String {
    match transport {
        "nixl" | "ucx" | "tcp" => transport.to_uppercase(),
        "cuda" => "CUDA alone".into(),
        "fabric" => "libfabric".into(),
        _ => transport.into(),
    }
}

/// Describes a library's rows by the fastest, and adds the fastest of each other operation.
fn through(transport: &str, rows: &[Measured]) -> String {
    let by_op = axes::group(rows.iter().copied(), |(item, _)| item.row.case.op.to_string());
    let mut best: Vec<_> = by_op.into_iter().filter_map(|(_, rows)| quickest(rows)).collect();
    best.sort_by(|a, b| a.1.mean_ns.total_cmp(&b.1.mean_ns));
    let as_op = |(item, stats): &Measured| {
        format!("{} as a {}", format_time(stats.mean_ns), item.row.case.op)
    };
    let first = format!("{} through {}", format_time(best[0].1.mean_ns), library(transport));
    match (best[0].0.row.case.op, Vec::from_iter(best[1..].iter().map(as_op)).join(", ")) {
        (Op::Put, others) if others.is_empty() => first,
        (Op::Put, others) => format!("{first} ({others})"),
        (op, others) if others.is_empty() => format!("{first} as a {op}"),
        (op, others) => format!("{first} as a {op} ({others})"),
    }
}

fn line(rows: &[Measured]) -> String {
    let (case, mean_ns) = (rows[0].0.row.case, rows[0].1.mean_ns);
    if case.option("engine") == Some("serial") {
        let (time, memory) = (format_time(mean_ns / f64::from(case.blocks)), case.memory.source);
        return format!("A kernel's load from {memory} memory takes {time}.");
    }
    let (copies, others): (Vec<_>, Vec<_>) =
        rows.iter().copied().partition(|(item, _)| is_contiguous_copy(item.row.case));
    let by_library = axes::group(others, |(item, _): &Measured| item.row.case.transport.as_str());
    let mut times: Vec<String> =
        by_library.iter().map(|(name, rows)| through(name, rows)).collect();
    let ceiling = rows.iter().filter_map(|(_, stats)| stats.trials[0].ceiling).reduce(f64::max);
    let limit = (quickest(copies).map(|(_, stats)| stats.mean_ns))
        .or(ceiling.map(|ceiling| case.bytes() as f64 * 1e9 / ceiling));
    times.extend(limit.map(|ns| format!("{} at the hardware's limit", format_time(ns))));
    let (size, bytes) = (format_size(case.size), format_bytes(case.bytes() as f64));
    let model = case.model.as_ref().map(|model| format!("{model}: ")).unwrap_or_default();
    format!(
        "{model}{} blocks of {size} ({bytes}, {}) take {}.",
        case.blocks,
        case.memory,
        text::and_list(&times)
    )
}

/// One sentence for each shape of request. Only rows that time one request at a time answer the question.
pub fn of(measured: &[Measured]) -> Vec<Answer> {
    let is_alone = |case: &Case| {
        case.mode != Mode::Bandwidth
            && case.threads == 1
            && !case.bidirectional
            && case.rate.is_none()
    };
    let rows = measured
        .iter()
        .copied()
        .filter(|(item, _)| item.row.case.has_blocks() && is_alone(item.row.case));
    let shapes = axes::group(rows, |(item, _)| {
        (item.run, item.row.case.blocks, item.row.case.size, item.row.case.memory)
    });
    shapes
        .into_iter()
        .map(|(_, rows)| Answer::about(rows[0].0.named(&line(&rows)), &rows))
        .collect()
}
