//! The columns of the results table, which the terminal and the HTML page share.

use bench_core::model::units::{format_bandwidth, format_rate, format_size, format_time};

use crate::axes::own_details;
use crate::findings;
use crate::row::Row;
use crate::stats::Stats;
use crate::text::Column;

/// Builds the columns for measured rows, leaving out the `common` details.
pub fn columns(rows: &[(&Row, &Stats)], common: &[String]) -> Vec<Column> {
    let words = |title, cell: &dyn Fn(&Row, &Stats) -> String| {
        Column::words(title, rows.iter().map(|(row, stats)| cell(row, stats)))
    };
    let figure = |title, cell: &dyn Fn(&Stats) -> Option<String>| {
        Column::numeric(title, rows.iter().map(|(_, stats)| cell(stats).unwrap_or_default()))
    };
    let time = |ns: Option<u64>| ns.map(|ns| format_time(ns as f64));
    let percent = |share: Option<f64>| share.map(|share| format!("{:.0}%", 100.0 * share));
    vec![
        words("transport", &|row, _| row.case.transport.clone()),
        words("op", &|row, _| row.case.op.to_string()),
        words("mode", &|row, _| row.case.mode.to_string()),
        words("memory", &|row, _| row.case.memory.to_string()),
        Column::numeric("size", rows.iter().map(|(row, _)| format_size(row.case.size))),
        words("with", &|row, _| own_details(row.case, common).join(" ")),
        figure("mean", &|stats| stats.known_mean_ns().map(format_time)),
        figure("prepare", &|stats| Some(format_time(stats.request?.prepare_ns))),
        figure("post", &|stats| Some(format_time(stats.request?.post_ns))),
        figure("transfer", &|stats| stats.request?.transfer_ns.map(format_time)),
        Column::numeric(
            "per block",
            rows.iter().map(|(row, stats)| {
                let each = stats.mean_ns / f64::from(row.case.blocks);
                stats.request.map(|_| format_time(each)).unwrap_or_default()
            }),
        ),
        figure("on device", &|stats| stats.device_mean_ns.map(format_time)),
        figure("p50", &|stats| time(stats.percentiles.p50).filter(|_| !stats.has_local_times())),
        figure("p99", &|stats| time(stats.percentiles.p99).filter(|_| !stats.has_local_times())),
        figure("local p50", &|stats| {
            time(stats.percentiles.p50).filter(|_| stats.has_local_times())
        }),
        figure("local p99", &|stats| {
            time(stats.percentiles.p99).filter(|_| stats.has_local_times())
        }),
        figure("bandwidth", &|stats| stats.bytes_per_s.map(format_bandwidth)),
        Column::numeric(
            "together",
            rows.iter().map(|(row, _)| {
                row.together_bytes_per_s().map(format_bandwidth).unwrap_or_default()
            }),
        ),
        figure("of limit", &|stats| percent(stats.ceiling_share)),
        figure("rate", &|stats| Some(format_rate(stats.ops_per_s))),
        figure("spread", &|stats| percent(stats.spread)),
        words("path", &|row, stats| {
            let marks = stats.warnings.iter().map(|warning| format!(" [{}]", warning.kind));
            stats.path.clone() + &marks.collect::<String>() + &findings::marks(row)
        }),
    ]
}

/// The sentence that explains the columns of local times, if any of these rows has them.
pub fn local_times_note<'f>(mut rows: impl Iterator<Item = &'f Stats<'f>>) -> Option<&'static str> {
    rows.any(Stats::has_local_times)
        .then_some("Local times end when the sender may reuse its buffer, which can be long before the data arrives.")
}
