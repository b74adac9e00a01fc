//! Finds the message size from which rendezvous is faster than an eager send.

use bench_core::model::case::Op;
use bench_core::model::units::format_size;

use super::{Section, Sweep, against_size, case, series_name};
use crate::axes::group;
use crate::chart::Rule;
use crate::report::{Measured, Report};
use crate::statistics::{extent, median};

pub const TITLE: &str = "eager against rendezvous";
const OPS: [Op; 2] = [Op::Eager, Op::Rendezvous];

/// A series that has both operations at two or more sizes.
pub struct Crossing<'s> {
    pub name: String,
    pub result: String,
    pub points: Vec<Measured<'s>>,
    size: Option<u64>,
    sweeps: [Sweep<'s>; 2],
}

pub fn crossings<'s>(report: &Report<'s>) -> Vec<Crossing<'s>> {
    let points = report.measured().into_iter().filter(|point| OPS.contains(&case(point).op));
    let series = |point: &Measured| {
        format!("{}, {} {}", series_name(report, point, true), case(point).memory, case(point).mode)
    };
    let of_series = |(name, points): (String, Vec<Measured<'s>>)| {
        let sweep = |look: usize| {
            let own: Vec<_> = points.iter().copied().filter(|p| case(p).op == OPS[look]).collect();
            (!own.is_empty()).then(|| Sweep::new(&OPS[look].to_string(), look, own))
        };
        let (eager, rendezvous) = sweep(0).zip(sweep(1))?;
        let comparison = |one: &Measured| {
            let other = rendezvous.at(case(one).size)?;
            Some(SizeComparison::new(case(one).size, one.0.row.costs(), other.0.row.costs()))
        };
        let comparisons: Vec<SizeComparison> = eager.points.iter().filter_map(comparison).collect();
        let (size, result) = (comparisons.len() > 1).then(|| crossing(&comparisons))?;
        Some(Crossing { name, result, points, size, sweeps: [eager, rendezvous] })
    };
    group(points, series).into_iter().filter_map(of_series).collect()
}

/// Builds one chart for each crossing. The chart's title states the result.
pub fn section(report: &Report) -> Option<Section> {
    let chart = |Crossing { name, result, size, sweeps, .. }| {
        let mut chart = against_size(&format!("{name}: {result}"), &sweeps.each_ref())?;
        chart.rules.extend(size.map(|size| Rule::Moment { x: size as f64, tip: result }));
        Some(chart)
    };
    Section::of_charts(
        TITLE,
        &OPS.map(|op| op.to_string()),
        crossings(report).into_iter().filter_map(chart).collect(),
    )
}

/// The comparison of eager and rendezvous at one size.
struct SizeComparison {
    size: u64,
    rendezvous_wins: bool,
    /// Whether every repeat of the winner is faster than every repeat of the loser.
    is_clear: bool,
}

impl SizeComparison {
    fn new(size: u64, eager: Vec<f64>, rendezvous: Vec<f64>) -> Self {
        let (a, b) = (extent(eager.clone()), extent(rendezvous.clone()));
        let is_clear = a.1 < b.0 || b.1 < a.0;
        Self { size, rendezvous_wins: median(rendezvous) < median(eager), is_clear }
    }
}

/// Finds the threshold that picks the faster protocol at the most sizes, so that one noisy size does
/// not move it. Returns the threshold, if there is one, and a description of the result.
fn crossing(comparisons: &[SizeComparison]) -> (Option<u64>, String) {
    let misfits = |threshold: usize| {
        let (eager, rendezvous) = comparisons.split_at(threshold);
        let early = eager.iter().filter(|comparison| comparison.rendezvous_wins);
        early.chain(rendezvous.iter().filter(|comparison| !comparison.rendezvous_wins))
    };
    // For each threshold, the total weight of the sizes at which it picks the loser, relative to that
    // of the first threshold.
    let weights = comparisons.iter().scan(0, |sum, comparison| {
        let weight = if comparison.is_clear { 3 } else { 1 };
        *sum += if comparison.rendezvous_wins { weight } else { -weight };
        Some(*sum)
    });
    let best = [0].into_iter().chain(weights).enumerate().min_by_key(|&(_, weight)| weight);
    let threshold = best.unwrap_or_default().0;
    let (size, result) = match comparisons.get(threshold).map(|comparison| comparison.size) {
        None => (None, "eager wins".into()),
        Some(_) if threshold == 0 => (None, "rendezvous wins".into()),
        Some(size) => (Some(size), format!("rendezvous wins from {}", format_size(size))),
    };
    let caveat =
        match Vec::from_iter(misfits(threshold).map(|comparison| format_size(comparison.size))) {
            sizes if !sizes.is_empty() => format!(", except at {}", sizes.join(", ")),
            _ if size.is_none() => " at every size".into(),
            _ if !comparisons[threshold].is_clear => {
                ", where the repeats of the two overlap".into()
            }
            _ => String::new(),
        };
    (size, result + &caveat)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The result when eager costs 2 at every size. The sizes are 1, 2, 3 and so on.
    fn result(rendezvous: &[f64]) -> String {
        let comparison =
            |(size, cost): (u64, &f64)| SizeComparison::new(size, vec![2.0], vec![*cost]);
        crossing(&(1..).zip(rendezvous).map(comparison).collect::<Vec<_>>()).1
    }

    #[test]
    fn the_threshold_fits_the_most_sizes() {
        assert_eq!(result(&[3.0, 3.0, 1.0, 1.0]), "rendezvous wins from 3B");
        assert_eq!(result(&[3.0, 1.0, 1.0, 3.0, 1.0]), "rendezvous wins from 2B, except at 4B");
        assert_eq!(result(&[3.0, 3.0]), "eager wins at every size");
        assert_eq!(result(&[1.0, 1.0]), "rendezvous wins at every size");
    }
}
