//! The records that a run stores. Every report is computed from these records alone.
//!
//! Stored results must open in every later release. Give a new field a default, and never rename,
//! remove or reinterpret a field without raising [`FORMAT`] and migrating.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::Display;

use super::canary::Canaries;
use super::case::Case;
use super::facts::{Facts, Host};
use super::finding::Finding;
use super::histogram::Encoded;
use super::imported::Imported;
use super::outcome::Outcome;
use super::path::DataPath;
use super::traffic::{Rank, Traffic};
use crate::{Cause, Side, Sides};

pub const FORMAT: u32 = 1;
/// The separator between paths, when pairs or repeats took different ones.
pub const PATH_SEPARATOR: &str = " | ";

/// One line of results.jsonl.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "kebab-case")]
pub enum Record {
    Run(Header),
    Host {
        side: Side,
        host: Host,
    },
    /// A run with a pattern has one of these for each rank.
    Rank {
        rank: Rank,
        host: Host,
    },
    Trial(Box<TrialRecord>),
    /// The state of the initiator's machine between two rounds of repeats.
    Canaries {
        costs: Canaries,
    },
    Finding {
        case: String,
        finding: Finding,
    },
    /// A signal ended the run before all of its trials had run.
    Interrupted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    /// The version of putget that made the run.
    pub putget: String,
    pub name: String,
    /// The start time, in RFC 3339 format.
    pub started: String,
    pub plan: Vec<Case>,
    /// The notes that the user was shown about settings that were not applied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The user's own tags from `--label`, such as a commit.
    #[serde(default, skip_serializing_if = "Facts::is_empty")]
    pub labels: Facts,
    /// Two runs with the same number here were made together: the n-th cases of their plans
    /// alternated, repeat by repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pairing: Option<u32>,
}

/// One repeat of one case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrialRecord {
    /// [`Case::id`] of a case in the plan.
    pub case: String,
    pub repeat: u32,
    pub outcome: Outcome,
    /// Why there is no measurement.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measurement: Option<Measurement>,
    /// The last lines that each worker printed during the trial.
    #[serde(default)]
    pub log: Sides<Vec<String>>,
    /// The results of each pair. A case with a pattern has them whatever the outcome.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Traffic>,
    /// The causes behind `reason`, for doctor's rules. They are not stored.
    #[serde(skip)]
    pub causes: Vec<Cause>,
    /// The full path, for doctor's rules. Only its text is stored, in the measurement.
    #[serde(skip)]
    pub path: DataPath,
}

impl TrialRecord {
    pub fn unmeasured(case: &Case, repeat: u32, outcome: Outcome, reason: String) -> Self {
        let (case, reason) = (case.id(), Some(reason));
        let (measurement, log, traffic, causes, path) = Default::default();
        Self { case, repeat, outcome, reason, measurement, log, traffic, causes, path }
    }

    pub fn measured(case: &Case, repeat: u32, measurement: Measurement) -> Self {
        let blank = Self::unmeasured(case, repeat, Outcome::Measured, String::new());
        Self { reason: None, measurement: Some(measurement), ..blank }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub path: String,
    pub verified: bool,
    /// Passes of the timed loop, over all threads and directions.
    pub iterations: u64,
    /// The number of timed transfers: two for each iteration of a ping-pong, and otherwise one.
    pub operations: u64,
    /// With a pattern, this time and the counts are sums over the pairs, so their ratio describes an
    /// average pair.
    pub elapsed_ns: u64,
    /// How long devices worked during the timed batches, by their own clocks, summed over all threads
    /// and both sides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device_ns: Option<u64>,
    /// For a case with `blocks`, summed over the timed requests of all threads and both sides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request_times: Option<RequestTimes>,
    pub histogram: Option<Encoded>,
    /// If `rate` is a share of the maximum, the operations in a second that it came to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offered_per_s: Option<f64>,
    /// With `keep-samples`, the nanoseconds of each sample in the order in which they were taken.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub samples_ns: Vec<u64>,
    /// In a bidirectional case, the time that each side took for its own operations. `elapsed_ns`
    /// counts the slower side of each batch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub side_elapsed_ns: Option<Sides<u64>>,
    /// With several threads in bandwidth mode, the operations in a second of each thread over its own
    /// time. Their sum can exceed the whole rate, since a batch lasts until its slowest thread is done.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub thread_ops_per_s: Vec<f64>,
    /// One operation in this many is in the histogram.
    pub sample_every: u64,
    /// Whether the histogram's samples end at local or at remote completion.
    pub completion: Completion,
    /// The payload bytes of the distinct buffers that each thread rotated through.
    pub working_set_bytes: u64,
    /// The timed batches in order, which show how the speed changed. A long trial merges adjacent
    /// ones.
    pub intervals: Vec<Interval>,
    /// The highest bandwidth that the link or the GPU's memory allows, in bytes per second, summed
    /// over the directions used.
    pub ceiling: Option<f64>,
    pub sides: Sides<SideFacts>,
    pub warnings: Vec<Warning>,
    /// Whether an interruption ended the timed loop early. The finished batches were verified.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_cut_short: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported: Option<Imported>,
}

impl Measurement {
    /// The operations that the case's `rate` offered in a second, in each direction.
    pub fn offered_rate(&self, case: &Case) -> Option<f64> {
        case.rate?.per_second(case.bytes()).or(self.offered_per_s)
    }

    pub fn ns_per_operation(&self) -> f64 {
        self.elapsed_ns as f64 / self.operations as f64
    }
}

/// The time that requests of many blocks spent on the host of the side that starts their transfer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RequestTimes {
    /// Building the lists of blocks, in the form that the library takes.
    pub prepare_ns: u64,
    /// The rest of the time until the library had accepted each request's last block.
    pub post_ns: u64,
}

impl std::ops::Add for RequestTimes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            prepare_ns: self.prepare_ns + other.prepare_ns,
            post_ns: self.post_ns + other.post_ns,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub operations: u64,
    pub elapsed_ns: u64,
}

impl Interval {
    pub fn ns_per_operation(&self) -> f64 {
        self.elapsed_ns as f64 / self.operations as f64
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SideFacts {
    pub library: String,
    /// Two workers of a run have the same hash if they have loaded the same shared libraries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub libraries_hash: Option<u32>,
    pub devices: Vec<String>,
    /// The entries of `devices` whose own memory holds one of the side's buffers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<String>,
    /// The NICs that carried the side's data, as far as the library reports them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nics: Vec<String>,
    /// The core of each thread.
    pub cpus: Vec<usize>,
    /// The NUMA nodes of those cores, on a machine that has more than one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<u32>,
    /// The fraction of the timed batches that each thread spent running on a core, summed over the
    /// threads.
    pub cpu_use: f64,
    pub peak_memory_bytes: Option<u64>,
}

/// A reason to distrust a result, with its remedy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub kind: WarningKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum WarningKind {
    SharedCore,
    SharedGpu,
    SharedNic,
    AboveCeiling,
    Descheduled,
    Unsteady,
    FewIterations,
    RateMissed,
    OneBuffer,
    PairsMissing,
    CutShort,
}

/// A whole run, or as much of one as was stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub header: Header,
    pub hosts: Sides<Host>,
    /// Only in a run with a pattern.
    pub ranks: BTreeMap<Rank, Host>,
    pub trials: Vec<TrialRecord>,
    pub canaries: Vec<Canaries>,
    /// For each [`Case::id`], why the case failed or was slow. The likeliest cause comes first.
    pub findings: BTreeMap<String, Vec<Finding>>,
    pub was_interrupted: bool,
}

impl Run {
    pub fn new(header: Header) -> Self {
        let (hosts, ranks, trials, canaries, findings) = Default::default();
        Self { header, hosts, ranks, trials, canaries, findings, was_interrupted: false }
    }

    pub(crate) fn add(&mut self, record: Record) {
        match record {
            Record::Run(header) => self.header = header,
            Record::Host { side, host } => self.hosts[side] = host,
            Record::Rank { rank, host } => _ = self.ranks.insert(rank, host),
            Record::Trial(trial) => self.trials.push(*trial),
            Record::Canaries { costs } => self.canaries.push(costs),
            Record::Interrupted => self.was_interrupted = true,
            Record::Finding { case, finding } => {
                self.findings.entry(case).or_default().push(finding)
            }
        }
    }
}

/// What the completion of an operation guarantees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Completion {
    /// Only that the source buffer may be reused. To confirm delivery, the loops add a flush or wait
    /// for the receiver's acknowledgement.
    #[default]
    Local,
    /// The data has arrived at its destination.
    Remote,
}
