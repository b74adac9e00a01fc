//! What is kept of each night, and all the nights together.

use std::collections::HashMap;

use bench_core::host::Facts;
use bench_core::units::parse_size;
use serde::{Deserialize, Serialize};

use super::Canaries;
use crate::cost::Unit;
use crate::environment;
use crate::text::tally;
use crate::verdict::Verdict;

pub const FORMAT: u32 = 1;

/// night.json. Stored nights must open in every later release: add fields with defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Night {
    pub(super) format: u32,
    pub(super) name: String,
    pub(super) started: String,
    /// A new baseline starts with it.
    pub(super) accepted: bool,
    pub(super) environment: Facts,
    /// The slower of the readings before and after the run.
    pub(super) canaries: Canaries,
    pub(super) cases: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub case: String,
    pub verdict: Verdict,
    pub unit: Unit,
    /// Of the fastest launch.
    pub cost: Option<f64>,
    /// The cost that it was held against.
    pub baseline: Option<f64>,
    pub path: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
}

impl Entry {
    /// A stored night may have the time of a `register` for each byte, though that moves no bytes.
    fn migrate_registration(&mut self) {
        let mut words = self.case.split(' ');
        if self.unit == Unit::NsPerByte
            && words.nth(1) == Some("register")
            && let Some(Ok(size)) = words.nth(2).map(parse_size)
        {
            self.unit = Unit::Ns;
            self.cost.iter_mut().chain(&mut self.baseline).for_each(|cost| *cost *= size as f64);
        }
    }
}

impl Night {
    /// No case fails the gate, and something was measured.
    pub fn is_success(&self) -> bool {
        self.cases.iter().any(|entry| entry.cost.is_some())
            && !self.cases.iter().any(|entry| entry.verdict.is_failure())
    }

    pub(super) fn tally(&self) -> String {
        tally(self.cases.iter().map(|entry| entry.verdict))
    }
}

/// The nights by case. Only the latest is kept whole, so that years of them take little memory.
#[derive(Default)]
pub struct History {
    pub(super) nights: Vec<Heading>,
    pub(super) series: HashMap<String, Series>,
    pub(super) latest: Option<Night>,
}

pub struct Heading {
    /// The name of its folder.
    pub number: u32,
    pub started: String,
    pub accepted: bool,
    pub canaries: Canaries,
    /// In the environment, since the night before.
    pub changes: Vec<String>,
    pub tally: String,
    pub is_success: bool,
}

#[derive(Default)]
pub struct Series {
    /// The nights on which it was measured.
    pub points: Vec<Point>,
    /// On the last of them that passed.
    pub path: String,
}

#[derive(Clone, Copy)]
pub struct Point {
    /// Its place among the history's nights.
    pub night: usize,
    pub cost: f64,
    pub verdict: Verdict,
}

impl Point {
    /// A night under suspicion must not become the norm.
    pub fn is_trusted(&self) -> bool {
        !self.verdict.is_failure() && self.verdict != Verdict::Inconclusive
    }
}

impl History {
    pub fn add(&mut self, number: u32, mut night: Night) {
        night.cases.iter_mut().for_each(Entry::migrate_registration);
        for entry in &night.cases {
            let Some(cost) = entry.cost.filter(|cost| *cost > 0.0) else { continue };
            let point = Point { night: self.nights.len(), cost, verdict: entry.verdict };
            let series = match self.series.get_mut(&entry.case) {
                Some(series) => series,
                None => self.series.entry(entry.case.clone()).or_default(),
            };
            series.points.push(point);
            if point.is_trusted() {
                series.path.clone_from(&entry.path);
            }
        }
        let before = self.latest.as_ref().map_or(&night.environment, |last| &last.environment);
        self.nights.push(Heading {
            number,
            started: night.started.clone(),
            accepted: night.accepted,
            canaries: night.canaries,
            changes: environment::changes(before, &night.environment),
            tally: night.tally(),
            is_success: night.is_success(),
        });
        self.latest = Some(night);
    }
}
