//! The columns that people read, in the terminal and in the page alike.

use bench_core::units::{format_bandwidth, format_rate, format_size, format_time};

use crate::findings;
use crate::summary::{Figures, Row, Summary, own_details};

pub struct Column {
    pub title: &'static str,
    pub is_number: bool,
    pub cells: Vec<String>,
}

/// For the measured rows. A column with nothing in it is left out.
pub fn columns(summary: &Summary) -> Vec<Column> {
    let common = summary.common_details();
    let column = |title, is_number, cell: &dyn Fn(&Row, &Figures) -> Option<String>| {
        let cells = summary.measured().map(|(row, figures)| cell(row, figures).unwrap_or_default());
        Column { title, is_number, cells: cells.collect() }
    };
    let time = |ns: Option<u64>| ns.map(|ns| format_time(ns as f64));
    let percent = |share: Option<f64>| share.map(|share| format!("{:.0}%", 100.0 * share));
    let mut columns = vec![
        column("transport", false, &|row, _| Some(row.case.transport.clone())),
        column("op", false, &|row, _| Some(row.case.op.to_string())),
        column("mode", false, &|row, _| Some(row.case.mode.to_string())),
        column("memory", false, &|row, _| Some(row.case.memory.to_string())),
        column("size", true, &|row, _| Some(format_size(row.case.size))),
        column("with", false, &|row, _| Some(own_details(row.case, &common).join(" "))),
        column("mean", true, &|_, figures| Some(format_time(figures.mean_ns))),
        column("p50", true, &|_, figures| time(figures.percentiles.p50)),
        column("p99", true, &|_, figures| time(figures.percentiles.p99)),
        column("bandwidth", true, &|_, figures| Some(format_bandwidth(figures.bytes_per_s))),
        column("of link", true, &|_, figures| percent(figures.ceiling_share)),
        column("rate", true, &|_, figures| Some(format_rate(figures.ops_per_s))),
        column("spread", true, &|_, figures| percent(figures.spread)),
        column("path", false, &|row, figures| {
            let marks = figures.warnings.iter().map(|warning| format!(" [{}]", warning.kind));
            Some(figures.path.clone() + &marks.collect::<String>() + &findings::marks(row))
        }),
    ];
    columns.retain(|column| column.cells.iter().any(|cell| !cell.is_empty()));
    columns
}
