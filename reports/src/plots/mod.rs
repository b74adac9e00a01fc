//! Chooses a report's charts. There is one section for each operation and pair of memory kinds.

pub mod crossover;
mod lines;
pub mod load;

use std::collections::{HashMap, HashSet};

use bench_core::model::case::{Case, Mode, WorkingSet};
use bench_core::model::units::{format_bandwidth, format_size};

use crate::axes::{distinct, group, is_window, own_details};
use crate::chart::{Chart, Dash, Line, Rule, Scale, Style};
use crate::report::{Measured, Report};

pub struct Section {
    pub title: String,
    /// Each series' name, style and cases.
    pub legend: Vec<(String, Style, Vec<usize>)>,
    pub charts: Vec<Chart>,
    /// The charts for the other sizes, which the page shows in a collapsed section.
    pub more: Vec<Chart>,
}

impl Section {
    /// Makes a section of charts in which the n-th style always stands for the n-th of these names.
    pub fn of_charts(title: &str, names: &[String], charts: Vec<Chart>) -> Option<Self> {
        let key = |(look, name): (usize, &String)| {
            let lines =
                charts.iter().flat_map(|chart| &chart.lines).filter(|line| line.style.look == look);
            let cases: Vec<usize> = lines.flat_map(|line| line.cases.iter().copied()).collect();
            (!cases.is_empty()).then(|| (name.clone(), Style { look, ..Style::default() }, cases))
        };
        let legend = names.iter().enumerate().filter_map(key).collect();
        (!charts.is_empty()).then(|| Self { title: title.into(), legend, charts, more: Vec::new() })
    }
}

/// The cases that differ only in size, in ascending order of size.
struct Sweep<'s> {
    name: String,
    style: Style,
    points: Vec<Measured<'s>>,
}

impl<'s> Sweep<'s> {
    fn new(name: &str, look: usize, mut points: Vec<Measured<'s>>) -> Self {
        points.sort_by_key(|point| case(point).size);
        let mode = case(&points[0]).mode;
        let dash = if mode == Mode::Completion { Dash::Dashed } else { Dash::Solid };
        Self { name: format!("{name}, {mode}"), style: Style { look, dash }, points }
    }

    fn at(&self, size: u64) -> Option<&Measured<'s>> {
        let first = self.points.partition_point(|point| case(point).size < size);
        self.points.get(first).filter(|point| case(point).size == size)
    }

    fn is_bandwidth(&self) -> bool {
        let case = case(&self.points[0]);
        case.mode == Mode::Bandwidth && case.op.moves_data()
    }
}

fn case<'s>((item, _): &Measured<'s>) -> &'s Case {
    item.row.case
}

/// The name that distinguishes a series from the others. The window and the automatic working set
/// come with bandwidth mode, and are part of the name only if `by_load` is set. Otherwise a back
/// end's latency and bandwidth cases form one series.
fn series_name(report: &Report, point: &Measured, by_load: bool) -> String {
    let mut words = vec![case(point).transport.clone()];
    words.extend(own_details(case(point), &report.common));
    words.retain(|word| by_load || !is_window(word) && word != "working-set=auto");
    point.0.named(&words.join(" "))
}

/// Divides series among charts, because lines could not be told apart if there were more of them than
/// styles. Series with the same key stay together as far as they fit.
pub fn pack<T, K: Clone + Eq + std::hash::Hash>(
    series: Vec<T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut charts: Vec<Vec<T>> = Vec::new();
    for (_, mut related) in group(series, key) {
        while !related.is_empty() {
            let count = related.len().div_ceil(related.len().div_ceil(Style::LOOKS));
            match charts.last_mut().filter(|chart| chart.len() + count <= Style::LOOKS) {
                Some(chart) => chart.extend(related.drain(..count)),
                None => charts.push(related.drain(..count).collect()),
            }
        }
    }
    charts
}

pub fn sections(report: &Report) -> Vec<Section> {
    let under_load = load::sweeps(report).into_iter().flat_map(|sweep| sweep.points);
    let under_load: HashSet<usize> = under_load.map(|(item, _)| item.number).collect();
    let mut measured = report.measured();
    measured.retain(|(item, _)| !under_load.contains(&item.number));
    let names = distinct(measured.iter().map(|point| series_name(report, point, false)));
    let usual_looks: HashMap<String, usize> = names.into_iter().zip(0..).collect();
    let title = |point: &Measured| {
        let Case { op, memory, .. } = case(point);
        format!("{op}, {} to {}", memory.source, memory.destination)
    };
    let mut sections = Vec::from_iter(load::section(report));
    for (title, points) in group(measured, title) {
        let streams = points.iter().filter(|point| case(point).mode == Mode::Bandwidth);
        let load = |case: &Case| (case.window, case.working_set == WorkingSet::Auto);
        let loads = distinct(streams.map(case).map(load));
        let series = group(points, |point| series_name(report, point, loads.len() > 1));
        let packed = pack(series, |(_, points)| case(&points[0]).transport.clone());
        let parts = packed.len();
        for (part, series) in (1..).zip(&packed) {
            let title =
                if parts > 1 { format!("{title} ({part} of {parts})") } else { title.clone() };
            sections.push(section(title, series, &usual_looks));
        }
    }
    sections.extend(crossover::section(report));
    sections
}

fn section(
    title: String,
    series: &[(String, Vec<Measured>)],
    usual_looks: &HashMap<String, usize>,
) -> Section {
    let (mut legend, mut sweeps) = (Vec::<(String, Style, _)>::new(), Vec::new());
    for (name, points) in series {
        // A series keeps the same style in every section, unless another series there already uses
        // it.
        let usual = usual_looks.get(name).copied().unwrap_or_default();
        let mut looks = (usual..).map(|look| look % Style::LOOKS);
        let look = looks.find(|&look| legend.iter().all(|other| other.1.look != look)).unwrap_or(0);
        let cases = points.iter().map(|(item, _)| item.number).collect();
        legend.push((name.clone(), Style { look, dash: Dash::Solid }, cases));
        let modes = group(points.iter().copied(), |point| case(point).mode as u8);
        sweeps.extend(modes.into_iter().map(|(_, points)| Sweep::new(name, look, points)));
    }
    let (streams, singles): (Vec<&Sweep>, Vec<&Sweep>) =
        sweeps.iter().partition(|s| s.is_bandwidth());

    let mut sizes = distinct(sweeps.iter().flat_map(|sweep| &sweep.points).map(|p| case(p).size));
    sizes.sort_unstable();
    let at_each_size = |title, scales, sweeps: &[&Sweep], line: fn(&Sweep, &Measured) -> Line| {
        let chart = |&size: &u64| {
            let point = |sweep: &&Sweep| Some(line(sweep, sweep.at(size)?));
            let lines = sweeps.iter().filter_map(point).collect();
            Chart::new(format!("{title} at {}", format_size(size)), scales, lines)
        };
        sizes.iter().filter_map(chart).collect::<Vec<_>>()
    };
    let (all, moving) =
        ([&singles[..], &streams].concat(), if streams.is_empty() { &singles } else { &streams });
    let tails = at_each_size(
        "Time by percentile",
        (Scale::Percentile, Scale::Time),
        &all,
        lines::percentiles,
    );
    let mut timelines = at_each_size(
        "Throughput over time",
        (Scale::Elapsed, Scale::Bandwidth),
        moving,
        lines::timeline,
    );
    timelines.retain(|_| case(&sweeps[0].points[0]).op.moves_data());

    // Tail latency matters most for the smallest message, and steady throughput for the largest.
    let mut tails = tails.into_iter();
    let charts = [
        against_size("Latency against size", &singles),
        against_size("Bandwidth against size", &streams),
        tails.next(),
        timelines.pop(),
    ];
    let charts = charts.into_iter().flatten().collect();
    Section { title, legend, charts, more: tails.chain(timelines).collect() }
}

/// Either all of the sweeps must be in bandwidth mode, or none of them.
fn against_size(title: &str, sweeps: &[&Sweep]) -> Option<Chart> {
    let scale = if sweeps.first()?.is_bandwidth() { Scale::Bandwidth } else { Scale::Time };
    let lines = sweeps.iter().map(|sweep| lines::against_size(sweep)).collect();
    let mut chart = Chart::new(title.into(), (Scale::Size, scale), lines)?;
    let points = sweeps.iter().filter(|sweep| sweep.is_bandwidth()).flat_map(|sweep| &sweep.points);
    let ceilings = points.filter_map(|(_, stats)| stats.trials[0].ceiling).filter(|&y| y > 0.0);
    for (shown, same) in group(ceilings, |&ceiling| format_bandwidth(ceiling)) {
        chart.rules.push(Rule::Level { y: same[0], label: format!("limit: {shown}") });
    }
    Some(chart)
}
