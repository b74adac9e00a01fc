//! The results tables, which the terminal, the page and the Markdown share. Each mode has its own.

use std::collections::HashMap;

use bench_core::model::case::{Mode, Op};
use bench_core::model::units::{format_bandwidth, format_rate, format_time};

use crate::axes::{self, Axes, distinct, group};
use crate::findings;
use crate::report::Measured;
use crate::text::Column;

/// With more settings than this that vary, they share one column.
const MAX_SETTING_COLUMNS: usize = 3;

/// Divides the rows by their kind of figures. Within a table, the rows that a reader compares, which
/// are those of one memory, operation and size, come together.
pub fn tables<'s>(measured: Vec<Measured<'s>>) -> Vec<Vec<Measured<'s>>> {
    let kind = |(item, _): &Measured| {
        let case = item.row.case;
        (case.mode as u8, case.rate.is_some(), case.has_blocks())
    };
    let subject = |(item, _): &Measured| {
        let case = item.row.case;
        let op = if matches!(case.op, Op::Eager | Op::Rendezvous) { Op::Send } else { case.op };
        (case.memory, op as u8)
    };
    let memories: HashMap<_, usize> =
        distinct(measured.iter().map(|row| subject(row).0)).into_iter().zip(0..).collect();
    let arranged = |(_, mut rows): (_, Vec<Measured<'s>>)| {
        rows.sort_by_key(|row| {
            (memories[&subject(row).0], subject(row).1, row.0.row.case.size, row.0.row.case.blocks)
        });
        rows
    };
    group(measured, kind).into_iter().map(arranged).collect()
}

/// What says which case each row of a table is.
pub struct Keys {
    /// The words that hold for every row.
    pub heading: String,
    /// The columns of the run and of the first axes, as far as they vary.
    pub first: Vec<Column>,
    /// The columns of the other axes that vary.
    pub settings: Vec<Column>,
    /// The same as `settings`, as one text for each row.
    pub with: Vec<String>,
}

pub fn keys(rows: &[Measured]) -> Keys {
    let of_row = |(item, _): &Measured| -> Axes {
        item.run
            .map(|run| ("run".into(), run.into()))
            .into_iter()
            .chain(axes::of(item.row.case))
            .collect()
    };
    let mut all: Vec<Axes> = rows.iter().map(of_row).collect();
    let mut constant = all[0].clone();
    constant.retain(|axis| all.iter().all(|axes| axes.contains(axis)));
    all.iter_mut().for_each(|axes| axes.retain(|axis| !constant.contains(axis)));
    let is_first = |name: &String| name == "run" || axes::FIRST.contains(&name.as_str());
    let names = distinct(all.iter().flatten().map(|(name, _)| name));
    let (first, settings): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| is_first(name));
    let column = |name: &&String| {
        let value =
            |axes: &Axes| axes.iter().find(|axis| axis.0 == **name).map(|axis| axis.1.clone());
        let cells = all.iter().map(|axes| value(axes).unwrap_or(axes::UNSET.into()));
        if *name == "size" {
            Column::numeric(name, cells)
        } else {
            Column::words(&axes::title(name), cells)
        }
    };
    let with =
        |axes: &Axes| axes::id(&axes.iter().filter(|axis| !is_first(&axis.0)).cloned().collect());
    let with: Vec<String> = all.iter().map(with).collect();
    let settings = match settings.len() {
        ..=MAX_SETTING_COLUMNS => settings.iter().map(column).collect(),
        _ => vec![Column::words("with", with.clone())],
    };
    Keys { heading: axes::id(&constant), first: first.iter().map(column).collect(), settings, with }
}

/// The figures of a table. In bandwidth mode without a rate, the time of one operation is mostly its
/// wait in the window, so only the CSV and the charts have it.
pub fn figures(rows: &[Measured]) -> Vec<Column> {
    let case = rows[0].0.row.case;
    let (is_paced, is_stream) = (case.rate.is_some(), case.mode == Mode::Bandwidth);
    let figure = |title, applies: bool, cell: &dyn Fn(&Measured) -> Option<String>| {
        let cell = |row| cell(row).filter(|_| applies).unwrap_or_default();
        Column::numeric(title, rows.iter().map(cell))
    };
    let time = |ns: Option<u64>| ns.map(|ns| format_time(ns as f64));
    let percent = |share: Option<f64>| share.map(|share| format!("{:.0}%", 100.0 * share));
    let has_times = is_paced || !is_stream;
    let has_bandwidth = case.mode != Mode::Latency && !is_paced;
    let per_block = |(item, stats): &Measured| stats.mean_ns / f64::from(item.row.case.blocks);
    vec![
        figure("offered", is_paced, &|row| row.1.offered_per_s.map(format_rate)),
        figure("achieved", is_paced, &|row| Some(format_rate(row.1.ops_per_s))),
        figure("mean", !is_stream, &|row| row.1.known_mean_ns().map(format_time)),
        figure("p50", has_times, &|row| time(row.1.percentiles.p50)),
        figure("p99", has_times, &|row| time(row.1.percentiles.p99)),
        figure("p99.9", has_times, &|row| time(row.1.percentiles.p999)),
        figure("max", has_times, &|row| time(row.1.percentiles.max)),
        figure("prepare", true, &|row| Some(format_time(row.1.request?.prepare_ns))),
        figure("post", true, &|row| Some(format_time(row.1.request?.post_ns))),
        figure("transfer", !is_stream, &|row| row.1.request?.transfer_ns.map(format_time)),
        figure("per block", case.has_blocks(), &|row| Some(format_time(per_block(row)))),
        figure("on device", true, &|row| row.1.device_mean_ns.map(format_time)),
        figure("bandwidth", has_bandwidth, &|row| row.1.bytes_per_s.map(format_bandwidth)),
        figure("together", true, &|row| row.0.row.together_bytes_per_s().map(format_bandwidth)),
        figure("of limit", has_bandwidth, &|row| percent(row.1.ceiling_share)),
        figure("message rate", is_stream && !is_paced, &|row| Some(format_rate(row.1.ops_per_s))),
        figure("spread", !is_paced, &|row| percent(row.1.spread)),
    ]
}

/// A row's path, with a mark for each warning and finding and for a missed expectation.
pub fn path((item, stats): &Measured) -> String {
    let warnings: String =
        stats.warnings.iter().map(|warning| format!(" [{}]", warning.kind)).collect();
    let missed = if item.row.missed.is_empty() { "" } else { " [missed]" };
    format!("{}{warnings}{}{missed}", stats.path, findings::marks(item.row))
}
