//! night.json: the stored record of one night.
//!
//! Every later release must be able to read stored nights. Give new fields a default, and raise
//! [`FORMAT`] when a field changes its meaning.

use std::collections::BTreeMap;
use std::ops::Not;

use bench_core::model::canary::Canaries;
use bench_core::model::facts::Facts;
use bench_core::model::units::parse_size;
use serde::{Deserialize, Serialize};

use crate::SameStack;
use crate::cost::{Metric, Unit};
use crate::gate::{Status, Verdict};
use crate::html::frame::Headline;
use crate::text::tally;

pub const FORMAT: u32 = 2;
/// In this format, a cost is that of the night's fastest launch. With a traffic pattern, it is the
/// cost of that launch's mean pair.
pub const FORMAT_OF_FASTEST_LAUNCHES: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Night {
    pub(super) format: u32,
    pub(super) name: String,
    pub(super) started: String,
    /// Whether a new baseline starts with this night.
    pub(super) accepted: bool,
    #[serde(default)]
    pub(super) metric: Metric,
    pub(super) environment: Facts,
    /// `canaries` is the median of the run's readings, and `calm_canaries` is their lower quartile.
    pub(super) canaries: Canaries,
    #[serde(default)]
    pub(super) calm_canaries: Option<Canaries>,
    pub(super) cases: Vec<Entry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Facts::is_empty")]
    pub(super) labels: Facts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub case: String,
    pub verdict: Verdict,
    /// `unit` and `cost` describe the median launch by the night's metric. `other_costs` does the
    /// same for each of the other metrics.
    pub unit: Unit,
    pub cost: Option<f64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub other_costs: BTreeMap<Metric, (Unit, f64)>,
    /// The baseline cost that the case was compared with.
    pub baseline: Option<f64>,
    /// The case's time ratio to the baseline stack, from paired launches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack_ratio: Option<f64>,
    /// Whether the case was slower than its margin allows, whatever the verdict.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_beyond_margin: bool,
    /// Whether the case is undecided and keeps the night from passing.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub blocks: bool,
    pub path: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub note: String,
}

impl Entry {
    pub(super) fn new(case: String, verdict: Verdict, unit: Unit) -> Self {
        Self {
            case,
            verdict,
            unit,
            cost: None,
            other_costs: BTreeMap::new(),
            baseline: None,
            stack_ratio: None,
            is_beyond_margin: false,
            blocks: false,
            path: String::new(),
            note: String::new(),
        }
    }

    pub(super) fn add_note(&mut self, note: impl AsRef<str>) {
        self.note += if self.note.is_empty() { "" } else { "; " };
        self.note += note.as_ref();
    }

    /// A stored night may hold the time of a `register` case per byte, although registration moves no
    /// data. This converts it to the time per operation.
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
    /// Fills in the fields that an earlier format lacks, with the values that the format implied.
    pub(super) fn migrate(&mut self) {
        if self.format == FORMAT_OF_FASTEST_LAUNCHES {
            for entry in &mut self.cases {
                entry.migrate_registration();
                // A night of this format could have the verdict `same` for a case that was many times
                // slower.
                let ratio = entry.cost.zip(entry.baseline).map(|(cost, baseline)| cost / baseline);
                entry.is_beyond_margin = entry.verdict == Verdict::Inconclusive
                    || ratio.is_some_and(|ratio| {
                        crate::gate::GateConfig::default().is_suspicious(ratio)
                    });
            }
        }
    }

    pub fn status(&self) -> Status {
        Status::of(self.cases.iter().map(|entry| (entry.verdict, entry.blocks)))
    }

    /// Adds a note if the baseline stack turned out to be the same as the stack under test.
    pub fn note_same_stack(&mut self, same: &SameStack) {
        let has_moved = self.cases.iter().any(|entry| entry.verdict.has_moved());
        self.notes.extend(same.describe(has_moved));
    }

    pub(super) fn tally(&self) -> String {
        tally(self.cases.iter().map(|entry| entry.verdict))
    }

    /// Returns a headline such as `night 12 failed: 1 worse, 23 same`.
    pub(super) fn headline(&self, number: u32) -> Headline {
        let status = self.status();
        let result = match status {
            Status::Passed => "passed",
            Status::NothingWorse => "found nothing worse",
            Status::Undecided => "is undecided",
            Status::Failed => "failed",
        };
        let accepted = if self.accepted { " and starts a new baseline" } else { "" };
        Headline { text: format!("night {number} {result}{accepted}: {}", self.tally()), status }
    }
}
