//! Latency against offered load, for cases that differ only in `rate`.

use bench_core::model::record::WarningKind;
use bench_core::model::units::{format_rate, format_time};

use super::{Section, case};
use crate::axes::{self, group};
use crate::chart::{Chart, Line, Mark, Rule, Scale, Style};
use crate::percentiles::Percentiles;
use crate::report::{Measured, Report};

pub const TITLE: &str = "latency under load";
type Percentile = (&'static str, fn(&Percentiles) -> Option<u64>);
const PERCENTILES: [Percentile; 3] =
    [("p50", |all| all.p50), ("p99", |all| all.p99), ("p99.9", |all| all.p999)];
/// Past the knee, the median is more than this many times the lowest median of the sweep.
const QUEUEING: u64 = 2;

pub struct LoadSweep<'s> {
    pub name: String,
    /// The cases in ascending order of load.
    pub points: Vec<Measured<'s>>,
}

fn load((_, stats): &Measured) -> f64 {
    stats.offered_per_s.unwrap_or_default()
}

/// Returns the series that have at least two rates.
pub fn sweeps<'s>(report: &Report<'s>) -> Vec<LoadSweep<'s>> {
    let paced = report.measured().into_iter().filter(|(_, stats)| stats.offered_per_s.is_some());
    let sweep = |(name, mut points): (String, Vec<Measured<'s>>)| {
        points.sort_by(|a, b| load(a).total_cmp(&load(b)));
        (points.len() > 1).then_some(LoadSweep { name, points })
    };
    let series = |point: &Measured| point.0.named(&axes::id_without(case(point), &["rate"]));
    group(paced, series).into_iter().filter_map(sweep).collect()
}

impl LoadSweep<'_> {
    /// The knee is the highest load that the path carries without a queue. Returns that load if the
    /// sweep goes past it, and a description.
    pub fn knee(&self) -> Option<(Option<f64>, String)> {
        let lowest = self.points.iter().filter_map(|(_, stats)| stats.percentiles.p50).min()?;
        let is_carried = |(_, stats): &Measured| {
            stats.percentiles.p50.is_some_and(|p50| p50 <= QUEUEING * lowest)
                && stats.warnings.iter().all(|warning| warning.kind != WarningKind::RateMissed)
        };
        let times = |(_, stats): &Measured| {
            let time = |(name, get): &Percentile| {
                Some(format!("{name} is {}", format_time(get(&stats.percentiles)? as f64)))
            };
            PERCENTILES[..2].iter().filter_map(time).collect::<Vec<_>>().join(" and ")
        };
        let at = |point| format!("{}, where {}", format_rate(load(point)), times(point));
        let Some(last) = self.points.iter().rposition(is_carried) else {
            return Some((None, format!("the knee is below {}", at(&self.points[0]))));
        };
        let knee = &self.points[last];
        Some(match self.points.get(last + 1) {
            None => (None, format!("there is no knee up to {}", at(knee))),
            Some(next) => {
                let beyond = format!("at {}, {}", format_rate(load(next)), times(next));
                (Some(load(knee)), format!("the knee is at {}; {beyond}", at(knee)))
            }
        })
    }

    fn chart(&self) -> Option<Chart> {
        let line = |(look, (name, get)): (usize, Percentile)| {
            let mark = |point @ (item, stats): &Measured| {
                let ns = get(&stats.percentiles)? as f64;
                let tip = format!("{}; {}", format_time(ns), item.named(&item.row.id));
                Some(Mark { at: (load(point), ns), tip, case: item.number })
            };
            Line::through(
                name,
                Style { look, ..Style::default() },
                self.points.iter().filter_map(mark).collect(),
            )
        };
        let (knee, words) = self.knee()?;
        let title = format!("{}: {}", self.name, words.split(", where").next().unwrap_or_default());
        let lines = PERCENTILES.into_iter().enumerate().map(line).collect();
        let mut chart = Chart::new(title, (Scale::Rate, Scale::Time), lines)?;
        chart.rules.extend(knee.map(|x| Rule::Moment { x, tip: words }));
        Some(chart)
    }
}

pub fn section(report: &Report) -> Option<Section> {
    let charts = sweeps(report).iter().filter_map(LoadSweep::chart).collect();
    Section::of_charts(TITLE, &PERCENTILES.map(|(name, _)| name.into()), charts)
}
