//! The fastest path for each pair of memory kinds.

use bench_core::model::case::Mode;
use bench_core::model::units::{format_bandwidth, format_time};

use super::{Answer, quickest};
use crate::axes::{self, group};
use crate::report::{Measured, Report};

fn path(report: &Report, (item, _): &Measured) -> String {
    let case = item.row.case;
    let mut details = axes::own_details(case, &report.common);
    details.retain(|detail| detail != "working-set=auto");
    let words = [
        case.transport.clone(),
        case.op.to_string(),
        bench_core::model::units::format_size(case.size),
    ];
    item.named(&[&words[..], &details].concat().join(" "))
}

pub fn of(report: &Report, measured: &[Measured]) -> Vec<Answer> {
    // Requests of many blocks that run one at a time, and rates, have answers of their own.
    let is_plain = |(item, _): &Measured| {
        let case = item.row.case;
        case.op.moves_data()
            && case.rate.is_none()
            && (!case.has_blocks() || case.mode == Mode::Bandwidth)
    };
    let answer = |(memory, rows): (_, Vec<Measured>)| {
        let (streams, singles): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| row.0.row.case.mode == Mode::Bandwidth);
        let speed = |row: &Measured| row.1.bytes_per_s.unwrap_or_default();
        let widest = streams.into_iter().max_by(|a, b| speed(a).total_cmp(&speed(b)));
        let bandwidth = widest.map(|row| {
            let share =
                row.1.ceiling_share.map(|share| format!(", {:.0}% of the limit,", 100.0 * share));
            let (speed, share) = (format_bandwidth(speed(&row)), share.unwrap_or_default());
            let path = path(report, &row);
            Answer::about(
                format!("Highest bandwidth for {memory}: {speed}{share} by {path}."),
                [&row],
            )
        });
        let latency = quickest(singles).map(|row| {
            let (time, path) = (format_time(row.1.mean_ns), path(report, &row));
            Answer::about(format!("Lowest latency for {memory}: {time} by {path}."), [&row])
        });
        bandwidth.into_iter().chain(latency)
    };
    let rows = measured.iter().copied().filter(is_plain);
    group(rows, |row| row.0.row.case.memory).into_iter().flat_map(answer).collect()
}
