//! Decides whether the result of one pair is acceptable.

use bench_core::Result;
use bench_core::model::case::{Case, Mode};
use bench_core::model::outcome::Outcome;
use bench_core::model::path::DataPath;
use bench_core::model::record::{Header, Run, TrialRecord};
use bench_core::model::units::format_bandwidth;

use super::text::percent;
use crate::axes::group;
use crate::cost::{Metric, Unit};
use crate::expect;
use crate::ranks::usual_cost;
use crate::row::Row;
use crate::statistics::robust_sigma;

/// Where the pairs differ by noise, a limit is widened to this many standard deviations above the
/// usual cost, but at most to this factor. A host has many pairs that confirm each other, so its
/// limit can be tighter than that of a link.
const HOST_NOISE: (f64, f64) = (1.5, 2.0);
const LINK_NOISE: (f64, f64) = (3.0, 4.0);
/// A case must have this many bytes in flight, and messages of this size, to fill a link.
const MIN_BYTES_IN_FLIGHT: u64 = 2 << 20;
const MIN_SIZE: u64 = 64 << 10;

#[derive(Clone, Copy)]
pub struct AcceptConfig {
    /// How many partners each host gets, unless the case asks for all pairs.
    pub rounds: usize,
    /// The share of the fleet's usual speed that a pair may lose.
    pub tolerance: f64,
    pub min_ceiling_share: f64,
}

impl AcceptConfig {
    /// The default number of rounds, with which up to eight hosts test all of their links.
    pub const ROUNDS: usize = 7;
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum FaultKind {
    Skipped,
    Failed,
    /// The pair is below a limit that does not depend on the fleet: an expectation or the ceiling.
    Missed,
    Tcp,
    Slow,
}

#[derive(Clone)]
pub struct Fault {
    pub kind: FaultKind,
    pub text: String,
}

/// What is kept of one pair's trial.
pub struct PairResult {
    pub cost: Option<f64>,
    pub path: String,
    pub has_ceiling: bool,
    is_tcp: bool,
    /// A fault that shows without comparing the pair to others.
    pub own_fault: Option<Fault>,
}

impl PairResult {
    pub fn of(case: &Case, trial: &TrialRecord, config: &AcceptConfig) -> Result<Self> {
        let (measurement, is_tcp) = (trial.measurement.as_ref(), is_tcp(&trial.path));
        // One TCP stream is limited by its core, and not by the link. Data that crosses no port has at
        // most the ceiling of a GPU's memory, which few cases come near.
        let should_fill_link = trial.path.line_rate.is_some() && !is_tcp && fills_link(case);
        let ceiling = measurement.and_then(|one| one.ceiling).filter(|_| should_fill_link);
        let speed = measurement.and_then(|one| case.bytes_per_s(one.ns_per_operation()));
        let low =
            speed.zip(ceiling).filter(|(speed, most)| speed / most < config.min_ceiling_share);
        let mut missed = missed_expectations(case, trial)?;
        missed.extend(low.map(|(speed, most)| {
            let (share, [speed, most]) =
                (percent(speed / most), [speed, most].map(format_bandwidth));
            format!("{speed} is {share} of the ceiling of {most}")
        }));
        let own_fault = match &trial.reason {
            _ if missed.is_empty() && case.expects_an_outcome() => None,
            Some(reason) => {
                let is_skip = trial.outcome == Outcome::Skipped && missed.is_empty();
                let kind = if is_skip { FaultKind::Skipped } else { FaultKind::Failed };
                Some(Fault { kind, text: format!("{}: {reason}", trial.outcome) })
            }
            None if missed.is_empty() => None,
            None => Some(Fault { kind: FaultKind::Missed, text: missed.join("; ") }),
        };
        Ok(Self {
            cost: Metric::Mean.cost(case, trial),
            path: measurement.map(|one| one.path.clone()).unwrap_or_default(),
            has_ceiling: ceiling.is_some(),
            is_tcp,
            own_fault,
        })
    }
}

fn fills_link(case: &Case) -> bool {
    let in_flight = case.bytes().saturating_mul(case.window.into());
    let is_stream = case.mode == Mode::Bandwidth && case.rate.is_none();
    is_stream && case.size >= MIN_SIZE && in_flight >= MIN_BYTES_IN_FLIGHT
}

/// Whether TCP is the only lane that leaves the host. The two others copy between host and GPU.
fn is_tcp(path: &DataPath) -> bool {
    let transports = path.lanes.iter().map(|lane| lane.transport.as_str());
    let mut leaving =
        transports.filter(|name| !["cuda_copy", "gdr_copy"].contains(name)).peekable();
    leaving.peek().is_some() && leaving.all(|name| name.contains("tcp"))
}

fn missed_expectations(case: &Case, trial: &TrialRecord) -> Result<Vec<String>> {
    if case.expect.is_empty() {
        return Ok(Vec::new());
    }
    let run = Run::new(Header::default());
    Ok(expect::missed(&Row::of(&run, String::new(), case, &[trial])?))
}

#[derive(Clone, Copy)]
pub enum Subject {
    Host,
    Link,
}

/// What is usual in the fleet for one check, and how far a pair may be from it.
pub struct Limits {
    pub unit: Unit,
    pub usual_cost: Option<f64>,
    pub usual_path: String,
    /// The factors by which a host's and a link's cost may exceed the usual cost.
    pub host_factor: f64,
    link_factor: f64,
    /// Whether any pair does without TCP, which makes TCP a fall-back.
    avoids_tcp: bool,
}

impl Limits {
    pub fn of<'r>(
        case: &Case,
        results: impl Iterator<Item = &'r PairResult>,
        config: &AcceptConfig,
    ) -> Self {
        let mut measured: Vec<_> = results.filter(|result| result.cost.is_some()).collect();
        let avoids_tcp = measured.iter().any(|result| !result.is_tcp);
        measured.retain(|result| !(avoids_tcp && result.is_tcp));
        let mut costs: Vec<f64> = measured.iter().filter_map(|result| result.cost).collect();
        costs.sort_by(f64::total_cmp);
        let usual = (!costs.is_empty()).then(|| usual_cost(&costs));
        // The first estimate is too high if a few pairs are much faster, and the second if many are
        // much slower.
        let logarithms: Vec<f64> = costs.iter().map(|cost| cost.ln()).collect();
        let sigma = usual.map_or(0.0, |(_, sigma)| sigma.min(robust_sigma(&logarithms)));
        let factor = |(sigmas, most): (f64, f64)| {
            (sigmas * sigma).exp().min(most).max(1.0 / (1.0 - config.tolerance))
        };
        let paths = group(measured, |result| &result.path).into_iter();
        let commonest = paths.max_by_key(|(_, same)| same.len());
        Self {
            unit: Unit::of(case),
            usual_cost: usual.map(|(cost, _)| cost),
            usual_path: commonest.map(|(path, _)| path.clone()).unwrap_or_default(),
            host_factor: factor(HOST_NOISE),
            link_factor: factor(LINK_NOISE),
            avoids_tcp,
        }
    }

    /// The pair's speed as a share of the usual speed.
    pub fn share(&self, result: &PairResult) -> Option<f64> {
        Some(self.usual_cost? / result.cost?)
    }

    pub fn fault(&self, result: &PairResult, subject: Subject) -> Option<Fault> {
        if result.own_fault.is_some() {
            return result.own_fault.clone();
        }
        let (cost, usual) = result.cost.zip(self.usual_cost)?;
        let factor = match subject {
            Subject::Host => self.host_factor,
            Subject::Link => self.link_factor,
        };
        let (kind, text) = if self.avoids_tcp && result.is_tcp {
            let (own, usual) = (&result.path, &self.usual_path);
            (FaultKind::Tcp, format!("it falls back to TCP, with `{own}` instead of `{usual}`"))
        } else if cost > usual * factor {
            let (share, [own, usual]) = (usual / cost, [cost, usual].map(|c| self.unit.show(c)));
            let share = percent(share);
            (FaultKind::Slow, format!("{own} is {share} of the fleet's usual speed, {usual}"))
        } else {
            return None;
        };
        Some(Fault { kind, text })
    }
}
