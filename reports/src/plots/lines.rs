//! Builds the lines of each kind of chart, with their tooltips.

use bench_core::model::units::{format_bandwidth, format_time};

use super::{Sweep, case};
use crate::chart::{Dash, Line, Mark, Point};
use crate::cost::Unit;
use crate::report::Measured;
use crate::statistics::{extent, median};
use crate::stats::ns_per_operation;

fn mark((item, _): &Measured, at: Point, value: String) -> Mark {
    Mark { at, tip: format!("{value}; {}", item.named(&item.row.id)), case: item.number }
}

fn empty_line(sweep: &Sweep, points: &[Measured]) -> Line {
    let cases = points.iter().map(|(item, _)| item.number).collect();
    Line { name: sweep.name.clone(), style: sweep.style, cases, ..Line::default() }
}

/// Plots the median repeat, inside a band from the fastest repeat to the slowest.
pub fn against_size(sweep: &Sweep) -> Line {
    let mut line = empty_line(sweep, &sweep.points);
    for point @ (item, stats) in &sweep.points {
        let size = case(point).size as f64;
        let (unit, costs) = match sweep.is_bandwidth() {
            true => (
                Unit::NsPerByte,
                stats
                    .trials
                    .iter()
                    .map(|t| ns_per_operation(t) / case(point).bytes() as f64)
                    .collect(),
            ),
            false => (Unit::Ns, item.row.costs()),
        };
        let ((fastest, slowest), typical) = (extent(costs.clone()), median(costs));
        let mut value = unit.show(typical);
        if stats.trials.len() > 1 {
            line.band.push((size, unit.figure(fastest), unit.figure(slowest)));
            let repeats = stats.trials.len();
            value += &format!(
                " ({} to {} in {repeats} repeats)",
                unit.show(fastest),
                unit.show(slowest)
            );
        }
        let mut mark = mark(point, (size, unit.figure(typical)), value);
        mark.tip += &format!("; {}", stats.path);
        line.marks.push(mark);
    }
    line.strokes = vec![line.marks.iter().map(|mark| mark.at).collect()];
    line
}

/// Plots the time at each percentile. Imported percentiles get markers but no curve.
pub fn percentiles(sweep: &Sweep, point @ (_, stats): &Measured) -> Line {
    let mut line = empty_line(sweep, &[*point]);
    if sweep.is_bandwidth() {
        line.style.dash = Dash::Dotted;
    }
    let end = if stats.has_local_times() { " to local completion" } else { "" };
    line.name += end;
    let at = |&(percent, ns): &(f64, u64)| (100.0 / (100.0 - percent), ns as f64);
    line.strokes = vec![stats.percentiles.curve.iter().map(at).collect()];
    for landmark @ (percent, ns) in &stats.percentiles.landmarks {
        let value = format!("p{percent}{end}: {}", format_time(*ns as f64));
        line.marks.push(mark(point, at(landmark), value));
    }
    line
}

/// Plots the throughput of each timed batch, with the repeats placed one after another.
pub fn timeline(sweep: &Sweep, point @ (_, stats): &Measured) -> Line {
    let mut line = empty_line(sweep, &[*point]);
    let mut now = 0.0;
    for (repeat, trial) in (1..).zip(&stats.trials) {
        let mut stroke = Vec::new();
        for batch in &trial.intervals {
            let speed = case(point).bytes() as f64 * 1e9 / batch.ns_per_operation();
            stroke.extend([(now, speed), (now + batch.elapsed_ns as f64, speed)]);
            now += batch.elapsed_ns as f64;
        }
        if let Some(&slowest) = stroke.iter().min_by(|a, b| a.1.total_cmp(&b.1)) {
            let fastest = extent(stroke.iter().map(|at| at.1)).1;
            let [low, high] = [slowest.1, fastest].map(format_bandwidth);
            line.marks.push(mark(point, slowest, format!("repeat {repeat}: {low} to {high}")));
        }
        line.strokes.push(stroke);
    }
    line
}
