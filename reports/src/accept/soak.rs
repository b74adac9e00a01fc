//! Follows a long run: its pairs, its error counters and its time series.
//!
//! The run is split into segments, and only one is in memory at a time.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use bench_core::model::case::Case;
use bench_core::model::facts::Facts;
use bench_core::model::progress::{PairProgress, ProgressSample};
use bench_core::model::traffic::Rank;
use bench_core::{Result, Sides};

use super::Check;
use super::fleet::HostIndex;
use super::outages::{judge_ring, timestamp};
use super::verdicts::{Verdict, Verdicts};
use crate::csv_file::{encode, optional, rounded};

/// After each segment the data is verified, the error counters are read, and failed pairs start again.
pub const SEGMENT: Duration = Duration::from_secs(60);
/// A pair has about this many rows in the time series, or one for each segment if that is more.
const ROWS: u32 = 1440;
/// An RDMA port with this counter rising has gone down, even if no pair was running at that moment.
const LINK_DOWNED: &str = "/link_downed";
const COLUMNS: [&str; 13] = [
    "time",
    "seconds",
    "case",
    "source_host",
    "source_rank",
    "destination_host",
    "destination_rank",
    "bytes_per_s",
    "ops_per_s",
    "max_delay_ns",
    "source_errors",
    "destination_errors",
    "reason",
];

pub struct Soak {
    row_period: Duration,
    /// Each host's error counters at the end of the previous segment.
    counters: BTreeMap<HostIndex, Facts>,
}

impl Soak {
    /// Also returns the first line of soak.csv.
    pub fn new(length: Duration, counters: BTreeMap<HostIndex, Facts>) -> Result<(Self, Vec<u8>)> {
        Ok((Self { row_period: length / ROWS, counters }, encode(&COLUMNS, [[]; 0])?))
    }

    /// The pairs of a segment. Each member of a ring sends to the next.
    pub fn jobs<'c>(rings: &[Check<'c>]) -> Vec<(&'c Case, Sides<Rank>)> {
        let pairs = |ring: &Check<'c>| {
            let size = ring.members.len();
            Vec::from_iter((0..size).map(|from| (ring.case, ring.pair([from, (from + 1) % size]))))
        };
        rings.iter().flat_map(pairs).collect()
    }

    /// Judges a segment, whose `progress` is in the order of [`Self::jobs`], and returns its rows for
    /// soak.csv.
    pub fn add_segment(
        &mut self,
        rings: &[Check],
        progress: &[PairProgress],
        counters: BTreeMap<HostIndex, Facts>,
        ended: SystemTime,
        verdicts: &mut Verdicts,
    ) -> Result<Vec<u8>> {
        let errors = self.count_errors(counters, ended, verdicts);
        let timed = progress.iter().filter_map(|pair| pair.samples.last());
        let timed: f64 = timed.map(|last| last.end.as_secs_f64()).sum();
        verdicts.soak.get_or_insert_default().observed_seconds += timed / progress.len() as f64;
        let (mut rest, mut rows) = (progress, Vec::new());
        for ring in rings {
            let own;
            (own, rest) = rest.split_at(ring.members.len());
            judge_ring(ring, own, ended, verdicts);
            for (from, pair) in own.iter().enumerate() {
                let ends = [from, (from + 1) % own.len()].map(|member| ring.members[member]);
                let names =
                    ends.map(|(host, rank)| [verdicts.hosts[host].host.clone(), rank.to_string()]);
                let errors = ends.map(|(host, _)| optional(errors.get(&host)));
                rows.extend(encode(&[], self.rows(ring.case, names.as_flattened(), pair, errors))?);
            }
        }
        Ok(rows)
    }

    /// Records how far each host's counters have risen, and returns that as text.
    fn count_errors(
        &mut self,
        counters: BTreeMap<HostIndex, Facts>,
        ended: SystemTime,
        verdicts: &mut Verdicts,
    ) -> BTreeMap<HostIndex, String> {
        let number = |facts: &Facts, name: &str| {
            facts.get(name).and_then(|n| n.parse().ok()).unwrap_or(0u64)
        };
        let mut texts = BTreeMap::new();
        for (host, now) in counters {
            let Some(before) = self.counters.insert(host, now.clone()) else { continue };
            let mut words = Vec::new();
            for name in now.keys() {
                let rise = number(&now, name).saturating_sub(number(&before, name));
                if rise == 0 {
                    continue;
                }
                words.push(format!("{name}={rise}"));
                *verdicts.hosts[host].new_errors.entry(name.clone()).or_default() += rise;
                if let Some(port) = name.strip_suffix(LINK_DOWNED) {
                    let reason = format!("the port {port} went down before {}", timestamp(ended));
                    verdicts.add(host, Verdict::Fail, reason);
                }
            }
            texts.insert(host, words.join(" "));
        }
        texts
    }

    /// One pair's rows for one segment. The last has the errors of the whole segment.
    fn rows(
        &self,
        case: &Case,
        names: &[String],
        pair: &PairProgress,
        [source_errors, destination_errors]: [String; 2],
    ) -> Vec<Vec<String>> {
        let (mut rows, mut start, mut sum) =
            (Vec::new(), Duration::ZERO, ProgressSample::default());
        let mut add_row = |start: Duration, sum: ProgressSample, remarks: [String; 3]| {
            let seconds = sum.end.saturating_sub(start).as_secs_f64();
            let rate = (seconds > 0.0).then(|| sum.operations as f64 / seconds);
            let bytes =
                rate.filter(|_| case.op.moves_data()).map(|rate| rate * case.bytes() as f64);
            let when = [timestamp(pair.started + start), format!("{seconds:.3}"), case.id()];
            let [bytes, operations] = [bytes, rate].map(|figure| optional(figure.map(rounded)));
            let figures = [bytes, operations, optional(rate.map(|_| sum.delay.as_nanos()))];
            rows.push([&when, names, &figures, &remarks].concat());
        };
        for sample in &pair.samples {
            if sum.operations > 0 && sum.end.saturating_sub(start) >= self.row_period {
                add_row(
                    std::mem::replace(&mut start, sum.end),
                    std::mem::take(&mut sum),
                    Default::default(),
                );
            }
            let (operations, delay) =
                (sum.operations + sample.operations, sum.delay.max(sample.delay));
            sum = ProgressSample { end: sample.end, operations, delay };
        }
        let reason = optional(pair.trial.as_ref().and_then(|trial| trial.reason.as_ref()));
        add_row(start, sum, [source_errors, destination_errors, reason]);
        rows
    }
}
