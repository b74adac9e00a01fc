//! Writes results.csv, with one row for each case. Scripts rely on the columns, so add new ones after
//! the fixed ones and never rename one.

use std::collections::{BTreeMap, BTreeSet};

use bench_core::model::case::{Case, WorkingSet};
use bench_core::model::record::Measurement;
use bench_core::{Context, Result, Side};

use crate::row::Row;
use crate::statistics::median;
use crate::stats::Stats;
use crate::summary::Summary;
use crate::{axes, findings};

type Column = (&'static str, fn(&Row) -> String);

const COLUMNS: &[Column] = &[
    ("case", |row| row.id.clone()),
    ("transport", |row| row.case.transport.clone()),
    ("op", |row| row.case.op.to_string()),
    ("mode", |row| row.case.mode.to_string()),
    ("source_memory", |row| row.case.memory.source.to_string()),
    ("destination_memory", |row| row.case.memory.destination.to_string()),
    ("size_bytes", |row| row.case.size.to_string()),
    ("window", |row| known(row.case.window).map(|window| window.to_string()).unwrap_or_default()),
    ("outcome", |row| row.outcome.to_string()),
    ("path", |row| cell(row, |f| Some(f.path.clone()))),
    ("verified", |row| {
        row.stats.as_ref().is_some_and(|f| f.trials.iter().all(|t| t.verified)).to_string()
    }),
    ("iterations", |row| cell(row, |f| known(f.iterations))),
    ("mean_ns", |row| cell(row, |f| f.known_mean_ns().map(rounded))),
    ("p50_ns", |row| cell(row, |f| f.percentiles.p50)),
    ("p99_ns", |row| cell(row, |f| f.percentiles.p99)),
    ("p999_ns", |row| cell(row, |f| f.percentiles.p999)),
    ("max_ns", |row| cell(row, |f| f.percentiles.max)),
    ("bytes_per_s", |row| cell(row, |f| f.bytes_per_s.map(rounded))),
    ("ops_per_s", |row| cell(row, |f| Some(rounded(f.ops_per_s)))),
    ("reason", |row| row.reason.into()),
    ("min_ns", |row| cell(row, |f| f.percentiles.min)),
    ("repeats", |row| cell(row, |f| Some(f.trials.len()))),
    ("spread", |row| cell(row, |f| f.spread.map(rounded))),
    ("initiator_cpu_use", |row| own(row, |f| Some(typical(f, |t| t.sides.initiator.cpu_use)))),
    ("target_cpu_use", |row| own(row, |f| Some(typical(f, |t| t.sides.target.cpu_use)))),
    ("ceiling_share", |row| cell(row, |f| f.ceiling_share.map(rounded))),
    ("threads", |row| row.case.threads.to_string()),
    ("bidirectional", |row| row.case.bidirectional.to_string()),
    ("working_set_bytes", |row| match &row.stats {
        Some(_) => own(row, |f| Some(f.trials[0].working_set_bytes)),
        None if row.case.working_set == WorkingSet::Auto => String::new(),
        None => row.case.buffers().saturating_mul(row.case.bytes()).to_string(),
    }),
    ("samples", |row| cell(row, |f| f.percentiles.samples)),
    ("sample_every", |row| own(row, |f| f.trials.iter().map(|t| t.sample_every).max())),
    ("completion", |row| own(row, |f| Some(f.trials[0].completion))),
    ("library", |row| cell(row, |f| Some(f.trials[0].sides.initiator.library.clone()))),
    ("warnings", |row| {
        cell(row, |f| {
            Some(f.warnings.iter().map(|w| w.kind.to_string()).collect::<Vec<_>>().join(" "))
        })
    }),
    ("missed", |row| row.missed.join("; ")),
    ("finding", |row| findings::rules(row).join(" ")),
    ("together_bytes_per_s", |row| cell(row, |_| row.together_bytes_per_s().map(rounded))),
    ("slow", |row| row.outliers.join("; ")),
    ("device_mean_ns", |row| cell(row, |f| f.device_mean_ns.map(rounded))),
    ("blocks", |row| row.case.blocks.to_string()),
    ("block_layout", |row| optional(row.case.has_blocks().then_some(row.case.block_layout))),
    ("prepare_ns", |row| cell(row, |f| Some(rounded(f.request?.prepare_ns)))),
    ("post_ns", |row| cell(row, |f| Some(rounded(f.request?.post_ns)))),
    ("transfer_ns", |row| cell(row, |f| f.request?.transfer_ns.map(rounded))),
    ("model", |row| row.case.model.clone().unwrap_or_default()),
    ("pattern", |row| optional(row.case.pattern)),
    ("opposite", |row| row.case.is_opposite.to_string()),
    ("rate", |row| optional(row.case.rate)),
    ("arrivals", |row| optional(row.case.rate.map(|_| row.case.arrivals))),
    ("offered_ops_per_s", |row| cell(row, |f| f.offered_per_s.map(rounded))),
    ("offset_bytes", |row| row.case.offset.to_string()),
    ("numa", |row| optional(row.case.numa)),
    ("cpus", |row| {
        optional(axes::of(row.case).into_iter().find(|axis| axis.0 == "cpus").map(|axis| axis.1))
    }),
    ("gap_ns", |row| optional(row.case.gap.map(|gap| gap.as_nanos()))),
    ("payload", |row| optional(row.case.payload.as_ref())),
];

/// Formats a result. The cell is empty if the result is unknown.
fn cell<T: ToString>(row: &Row, get: impl Fn(&Stats) -> Option<T>) -> String {
    optional(row.stats.as_ref().and_then(get))
}

/// Formats a result that only putget measures. The cell is empty for an imported row.
fn own<T: ToString>(row: &Row, get: impl Fn(&Stats) -> Option<T>) -> String {
    cell(row, |stats| get(stats).filter(|_| !row.is_imported()))
}

/// An imported count is 0 where the tool did not print it.
fn known(count: impl Into<u64>) -> Option<u64> {
    Some(count.into()).filter(|&count| count > 0)
}

/// Rounds to six significant digits, but never drops a digit before the decimal point.
pub(crate) fn rounded(value: f64) -> f64 {
    let scale = 10f64.powf((5.0 - value.log10().floor()).clamp(0.0, 12.0));
    (value * scale).round() / scale
}

fn typical(stats: &Stats, get: impl Fn(&Measurement) -> f64) -> f64 {
    rounded(median(stats.trials.iter().map(|trial| get(trial)).collect()))
}

/// Prefixes a quote to a cell that a spreadsheet would evaluate as a formula. None of putget's
/// numbers starts with one of these characters.
pub(crate) fn as_text(cell: String) -> String {
    if cell.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r']) {
        format!("'{cell}")
    } else {
        cell
    }
}

/// Encodes rows as CSV, in which no cell is a formula.
pub(crate) fn encode<R: IntoIterator<Item = String>>(
    titles: &[&str],
    rows: impl IntoIterator<Item = R>,
) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    if !titles.is_empty() {
        writer.write_record(titles).context("making the CSV")?;
    }
    for row in rows {
        writer.write_record(row.into_iter().map(as_text)).context("making the CSV")?;
    }
    writer.into_inner().context("making the CSV")
}

/// Formats a value for a cell, which is empty if the value is unknown.
pub(crate) fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A case's options and variables, each under its kind and its name. Where the sides differ, the
/// name starts with the side.
fn settings(case: &Case) -> BTreeMap<(&'static str, String), &String> {
    let mut all = BTreeMap::new();
    for (kind, settings) in [("option", &case.options), ("env", &case.env)] {
        for (side, (name, value)) in Side::BOTH
            .into_iter()
            .flat_map(|side| settings[side].iter().map(move |one| (side, one)))
        {
            let is_shared = settings[side.other()].get(name) == Some(value);
            all.insert(
                (kind, if is_shared { name.clone() } else { format!("{side}.{name}") }),
                value,
            );
        }
    }
    all
}

/// After the fixed columns comes one for each variable, option and label of the run.
pub fn csv(summary: &Summary) -> Result<Vec<u8>> {
    let labels = &summary.run.header.labels;
    let of_rows: Vec<_> = summary.rows.iter().map(|row| settings(row.case)).collect();
    let names: BTreeSet<_> = of_rows.iter().flat_map(BTreeMap::keys).collect();
    let mut titles: Vec<String> = COLUMNS.iter().map(|(name, _)| (*name).into()).collect();
    let added = names
        .iter()
        .map(|(kind, name)| (*kind, name))
        .chain(labels.keys().map(|name| ("label", name)));
    for (kind, name) in added {
        titles.push(if titles.contains(name) {
            format!("{kind}.{name}")
        } else {
            as_text(name.clone())
        });
    }
    let cells = summary.rows.iter().zip(&of_rows).map(|(row, settings)| {
        let added =
            names.iter().map(|name| settings.get(name).map_or(axes::UNSET, |value| value).into());
        COLUMNS.iter().map(|(_, get)| get(row)).chain(added).chain(labels.values().cloned())
    });
    encode(&Vec::from_iter(titles.iter().map(String::as_str)), cells)
}
