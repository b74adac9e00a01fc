//! The results of all nights, arranged by case.

use std::collections::HashMap;

use bench_core::model::canary::Canaries;

use super::night::{FORMAT_OF_FASTEST_LAUNCHES, Night};
use crate::cost::{Metric, Unit};
use crate::environment;
use crate::gate::{Status, Verdict};

/// Only the latest night is kept in full, so that years of nights take little memory.
#[derive(Default)]
pub struct History {
    /// The metric of the costs in `series`.
    metric: Metric,
    pub(super) nights: Vec<Heading>,
    pub(super) series: HashMap<String, Series>,
    pub(super) latest: Option<Night>,
    /// The numbers of the nights that were begun and have no verdict.
    pub(super) unfinished: Vec<u32>,
}

pub struct Heading {
    /// The night's number, which is also the name of its folder.
    pub number: u32,
    pub started: String,
    /// The user's labels, each as `NAME=VALUE`.
    pub labels: Vec<String>,
    pub accepted: bool,
    pub has_fastest_launches: bool,
    pub canaries: Canaries,
    pub calm_canaries: Canaries,
    /// The changes in the environment since the night before.
    pub changes: Vec<String>,
    pub tally: String,
    pub status: Status,
}

/// One case over all nights. Each night is identified by its index in the history.
#[derive(Default)]
pub struct Series {
    pub unit: Option<Unit>,
    /// The nights on which the case was measured.
    pub points: Vec<Point>,
    /// The nights on which the case failed without a result.
    pub outages: Vec<(usize, Verdict)>,
    /// The case's first data path and each change of it, with the night on which it appeared.
    pub paths: Vec<(usize, String)>,
}

#[derive(Clone, Copy)]
pub struct Point {
    pub night: usize,
    pub cost: f64,
    pub verdict: Verdict,
    /// False for a night that failed or was beyond its margin, which must not enter the baseline.
    pub is_trusted: bool,
}

impl Series {
    pub fn path_on(&self, night: usize) -> Option<&str> {
        self.paths.iter().rfind(|(since, _)| *since <= night).map(|(_, path)| path.as_str())
    }
}

impl History {
    pub fn new(metric: Metric) -> Self {
        Self { metric, ..Self::default() }
    }

    /// Records a night that has no verdict yet, and may never get one.
    pub fn begin(&mut self, number: u32) {
        self.unfinished.push(number);
    }

    /// The number of the latest night, if that night has no verdict.
    pub(super) fn open_night(&self) -> Option<u32> {
        let finished = self.nights.last().map(|night| night.number);
        self.unfinished.last().copied().filter(|&number| Some(number) > finished)
    }

    pub fn add(&mut self, number: u32, mut night: Night) {
        night.migrate();
        self.unfinished.retain(|&other| other != number);
        let place = self.nights.len();
        for entry in &night.cases {
            let series = match self.series.get_mut(&entry.case) {
                Some(series) => series,
                None => self.series.entry(entry.case.clone()).or_default(),
            };
            let cost = match night.metric == self.metric {
                true => entry.cost.map(|cost| (entry.unit, cost)),
                false => entry.other_costs.get(&self.metric).copied(),
            };
            if let Some((unit, cost)) = cost.filter(|(_, cost)| *cost > 0.0) {
                let is_trusted = !entry.verdict.is_failure() && !entry.is_beyond_margin;
                series.unit = Some(unit);
                series.points.push(Point {
                    night: place,
                    cost,
                    verdict: entry.verdict,
                    is_trusted,
                });
            }
            if entry.cost.is_none() && entry.verdict.is_failure() {
                series.outages.push((place, entry.verdict));
            } else if entry.cost.is_some() && series.path_on(place) != Some(&entry.path) {
                series.paths.push((place, entry.path.clone()));
            }
        }
        let before = self.latest.as_ref().map_or(&night.environment, |last| &last.environment);
        self.nights.push(Heading {
            number,
            started: night.started.clone(),
            labels: night.labels.iter().map(|(name, value)| format!("{name}={value}")).collect(),
            accepted: night.accepted,
            has_fastest_launches: night.format == FORMAT_OF_FASTEST_LAUNCHES,
            canaries: night.canaries,
            calm_canaries: night.calm_canaries.unwrap_or(night.canaries),
            changes: environment::changes(before, &night.environment),
            tally: night.tally(),
            status: night.status(),
        });
        self.latest = Some(night);
    }
}
