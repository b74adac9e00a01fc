//! Merges the trials of many pairs, from one or more turns of a case, into one trial.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::model::case::{Case, Expectation};
use crate::model::histogram::Histogram;
use crate::model::outcome::Outcome;
use crate::model::path::DataPath;
use crate::model::placement::Placement;
use crate::model::record::{Measurement, PATH_SEPARATOR, TrialRecord, Warning, WarningKind};
use crate::model::traffic::{self, MissingPairs, PairStats, Rank, Traffic};
use crate::{Cause, Result, Side, Sides};

/// A row names this many different paths at most.
const MAX_PATHS: usize = 4;

#[derive(Default)]
pub struct PairAggregator {
    /// The first pair's measurement, with the counts of all other pairs added.
    merged: Option<Measurement>,
    paths: BTreeSet<String>,
    /// One warning of each kind, with the number of pairs that have it.
    warnings: BTreeMap<WarningKind, (Warning, usize)>,
    histograms: BTreeMap<Rank, Histogram>,
    placements: BTreeMap<Rank, Placement>,
    pairs: Vec<PairStats>,
    span: Duration,
    gaps: BTreeMap<(Outcome, String), Vec<(Rank, Rank)>>,
    /// The log of the first pair that had the worst outcome.
    log: Option<(Outcome, Sides<Vec<String>>)>,
    /// The causes of the pair that `log` comes from.
    causes: Vec<Cause>,
    /// Every pair's lanes, and whether any pair was emulated.
    path: DataPath,
    is_cut_short: bool,
}

impl PairAggregator {
    /// Notes that an interruption has kept a pair from running to its end.
    pub(super) fn add_interrupted(&mut self, pair: Sides<Rank>) {
        self.add_gap(pair, Outcome::Skipped, super::INTERRUPTED.into());
        self.is_cut_short = true;
    }

    pub(super) fn add_gap(&mut self, pair: Sides<Rank>, outcome: Outcome, reason: String) {
        self.gaps.entry((outcome, reason)).or_default().push((pair.initiator, pair.target));
    }

    pub(super) fn add_turn(
        &mut self,
        case: &Case,
        trials: Vec<(Sides<Rank>, TrialRecord)>,
        span: Duration,
    ) -> Result<()> {
        self.span += span;
        for (pair, trial) in trials {
            if self.log.as_ref().is_none_or(|(worst, _)| trial.outcome > *worst) {
                self.log = Some((trial.outcome, trial.log));
                self.causes = trial.causes;
            }
            self.path.emulated |= trial.path.emulated;
            for lane in trial.path.lanes {
                if !self.path.lanes.contains(&lane) {
                    self.path.lanes.push(lane);
                }
            }
            match trial.measurement {
                Some(measurement) => self.add_measurement(case, pair, measurement)?,
                None => self.add_gap(pair, trial.outcome, trial.reason.unwrap_or_default()),
            }
        }
        Ok(())
    }

    fn add_measurement(
        &mut self,
        case: &Case,
        ranks: Sides<Rank>,
        pair: Measurement,
    ) -> Result<()> {
        let histogram = pair.histogram.as_ref().map(|encoded| encoded.decode()).transpose()?;
        let histogram = histogram.unwrap_or_default();
        self.histograms.entry(ranks.initiator).or_default().merge(&histogram)?;
        let Measurement { iterations, operations, elapsed_ns, .. } = pair;
        let [p50_ns, p99_ns, p999_ns] =
            [50.0, 99.0, 99.9].map(|percent| histogram.percentile(percent));
        let mean_ns = case.rate.and(histogram.mean()).map(|mean| mean as u64);
        self.pairs.push(PairStats {
            ranks,
            operations,
            elapsed_ns,
            p50_ns,
            p99_ns,
            p999_ns,
            mean_ns,
        });

        for side in Side::BOTH {
            self.placements.entry(ranks[side]).or_default().add(&pair.sides[side]);
        }
        self.is_cut_short |= pair.is_cut_short;
        self.paths.insert(pair.path.clone());
        for warning in &pair.warnings {
            self.warnings.entry(warning.kind).or_insert_with(|| (warning.clone(), 0)).1 += 1;
        }
        let Some(merged) = &mut self.merged else {
            // These describe one pair, and have no meaning for all pairs together.
            let (intervals, side_elapsed_ns, thread_ops_per_s) = Default::default();
            self.merged =
                Some(Measurement { intervals, side_elapsed_ns, thread_ops_per_s, ..pair });
            return Ok(());
        };
        merged.iterations += iterations;
        merged.operations += operations;
        merged.elapsed_ns += elapsed_ns;
        merged.device_ns = merged.device_ns.zip(pair.device_ns).map(|(sum, own)| sum + own);
        merged.request_times =
            merged.request_times.zip(pair.request_times).map(|(sum, own)| sum + own);
        merged.sample_every = merged.sample_every.max(pair.sample_every);
        merged.ceiling = merged.ceiling.filter(|_| merged.ceiling == pair.ceiling);
        Ok(())
    }

    /// If any pair failed, the trial fails. A skipped pair is only recorded as missing.
    pub(super) fn into_trial(
        self,
        case: &Case,
        repeat: u32,
        name: impl Fn(Rank) -> String,
    ) -> Result<TrialRecord> {
        let (mut all, mut ranks) = (Histogram::default(), Vec::new());
        for (rank, histogram) in &self.histograms {
            all.merge(histogram)?;
            ranks.push((*rank, histogram.encode()));
        }
        let (gaps, span_ns) = (traffic::gaps(self.gaps), self.span.as_nanos() as u64);
        let placements = self.placements.into_iter().collect();
        let traffic = Traffic { pairs: self.pairs, gaps, ranks, span_ns, placements };
        let worst = traffic.gaps.first().map(|gap| (gap.outcome, describe(&traffic, gap, name)));
        let (outcome, reason, measurement) = match (self.merged, worst) {
            (_, Some((outcome, reason))) if outcome.is_failure() => (outcome, Some(reason), None),
            (None, worst) => (Outcome::Skipped, worst.map(|(_, reason)| reason), None),
            (Some(mut merged), skips) => {
                // Drop warnings that only a minority of the pairs have, since every large run would
                // show them. Keep those about a shared device, which slows the same pairs in every run.
                let common = |(warning, pairs): &(Warning, usize)| {
                    2 * pairs >= traffic.pairs.len()
                        || [WarningKind::SharedGpu, WarningKind::SharedNic].contains(&warning.kind)
                };
                let warnings = self.warnings.into_values().filter(common).map(|(w, _)| w);
                let missing = skips.map(|(_, reason)| Warning {
                    kind: WarningKind::PairsMissing,
                    message: format!("the results leave out {reason}"),
                });
                merged.warnings = warnings.chain(missing).collect();
                merged.path = named_paths(case, self.paths);
                merged.is_cut_short = self.is_cut_short;
                merged.histogram = Some(all.encode());
                (Outcome::Measured, None, Some(merged))
            }
        };
        let log = self.log.map(|(_, log)| log).unwrap_or_default();
        let text = measurement.as_ref().map(|merged| merged.path.clone()).unwrap_or_default();
        Ok(TrialRecord {
            case: case.id(),
            repeat,
            outcome,
            reason,
            measurement,
            log,
            traffic: Some(traffic),
            causes: self.causes,
            path: DataPath { text, ..self.path },
        })
    }
}

/// Paths that miss the case's expectation come first, so that they are never left out.
fn named_paths(case: &Case, paths: BTreeSet<String>) -> String {
    let mut paths = Vec::from_iter(paths);
    for expectation in &case.expect {
        if let Expectation::Path(wanted) = expectation {
            paths.sort_by_key(|path| path.contains(wanted));
        }
    }
    paths.truncate(MAX_PATHS);
    paths.join(PATH_SEPARATOR)
}

/// Says how many pairs failed or were skipped, as those in `gap` were, and gives one of them with its
/// reason.
fn describe(traffic: &Traffic, gap: &MissingPairs, name: impl Fn(Rank) -> String) -> String {
    let count = |wanted: &dyn Fn(&MissingPairs) -> bool| {
        traffic.gaps.iter().filter(|gap| wanted(gap)).map(|gap| gap.pairs.len()).sum::<usize>()
    };
    let all = traffic.pairs.len() + count(&|_| true);
    if gap.pairs.len() == all && gap.outcome == Outcome::Skipped {
        return gap.reason.clone();
    }
    let alike = count(&|other| other.outcome.is_failure() == gap.outcome.is_failure());
    let (initiator, target) = gap.pairs[0];
    let example = if alike > 1 { "such as " } else { "" };
    format!(
        "{alike} of {all} pairs, {example}{} to {}: {}",
        name(initiator),
        name(target),
        gap.reason
    )
}
