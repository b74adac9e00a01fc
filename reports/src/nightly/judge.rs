//! Gives each case of a night's run a verdict, first against its history and then against the
//! baseline stack.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use bench_core::Result;
use bench_core::model::canary::Canaries;
use bench_core::model::case::Case;

use super::baseline::{Baseline, Epoch};
use super::case_result::CaseResult;
use super::confirm::{self, RetestResult, Suspect};
use super::history::{History, Series};
use super::night::{Entry, FORMAT, Night};
use crate::cost::{Unit, format_ratio};
use crate::gate::{
    Drift, GateConfig, PairedCase, Ratio, TrialLauncher, Verdict, launch_in_pairs, typical_canaries,
};
use crate::statistics::median;
use crate::summary::Summary;
use crate::{environment, findings};

pub struct Job {
    pub rules: GateConfig,
    /// Start a new baseline with this night.
    pub accept: bool,
    /// For each case id, the case on the baseline stack and the case on the stack under test.
    pub stack_pairs: HashMap<String, [Case; 2]>,
    /// The time budget for launching those pairs.
    pub budget: Duration,
    /// The total time to wait for a busy machine to become calm.
    pub patience: Duration,
}

pub fn judge(
    history: &History,
    summary: &Summary,
    job: &Job,
    launcher: &mut impl TrialLauncher,
) -> Result<Night> {
    let results = summary.rows.iter().map(|row| CaseResult::of(row, job.rules.metric)).collect();
    let [calm, canaries] =
        [0.25, 0.5].map(|share| typical_canaries(summary.run.canaries.iter(), share));
    let mut cases = verdicts(history, results, canaries, job, launcher)?;
    for (entry, row) in cases.iter_mut().zip(&summary.rows) {
        if entry.verdict.is_failure() {
            entry.note += &findings::marks(row);
            row.outliers.iter().for_each(|slow| entry.add_note(slow));
        }
    }
    let header = &summary.run.header;
    Ok(Night {
        format: FORMAT,
        name: header.name.clone(),
        started: header.started.clone(),
        accepted: job.accept,
        metric: job.rules.metric,
        environment: environment::of(summary, &summary.rows),
        canaries,
        calm_canaries: Some(calm),
        cases,
        notes: header.notes.clone(),
        labels: header.labels.clone(),
    })
}

/// Returns an entry for each result, followed by one for each case that has vanished.
pub(super) fn verdicts(
    history: &History,
    mut results: Vec<CaseResult>,
    canaries: Canaries,
    job: &Job,
    launcher: &mut impl TrialLauncher,
) -> Result<Vec<Entry>> {
    let epoch = match job.accept {
        true => Epoch::starting(history, history.nights.len()),
        false => Epoch::current(history),
    };
    let drift = Drift::between(epoch.calm, canaries);
    let baseline =
        |one: &CaseResult| epoch.baseline(&one.entry.case, &job.rules, one.typical_per_fastest);
    let baselines: Vec<Option<Baseline>> = results.iter().map(baseline).collect();
    let (mut suspects, mut accused) = (Vec::new(), Vec::new());
    for (CaseResult { case, entry, costs, .. }, &baseline) in results.iter_mut().zip(&baselines) {
        entry.baseline = baseline.map(|baseline| baseline.cost);
        if entry.cost.is_none() {
            let is_excused = entry.verdict != Verdict::Failed && case.expects_an_outcome();
            if epoch.follows(&entry.case) && !is_excused {
                entry.verdict = Verdict::Broken;
            }
            continue;
        }
        if let Some(baseline) = baseline.filter(|_| entry.verdict != Verdict::Failed) {
            screen(entry, costs, baseline, drift, &job.rules);
            if entry.is_beyond_margin {
                suspects.push(Suspect::new(case, costs, baseline));
                accused.push((entry, baseline));
            }
        }
    }
    let drift = confirm::retest(launcher, &mut suspects, epoch.calm, job.patience)?;
    for ((entry, baseline), suspect) in accused.into_iter().zip(suspects) {
        rule_on_suspect(entry, suspect, baseline, drift, &job.rules);
    }

    let mut entries: Vec<Entry> = results.into_iter().map(|result| result.entry).collect();
    if !job.accept {
        compare_with_stack(&mut entries, job, launcher)?;
    }
    for (entry, baseline) in entries.iter_mut().zip(baselines) {
        note_path(entry, history, baseline);
        entry.blocks = entry.verdict == Verdict::Inconclusive && (entry.blocks || job.rules.strict);
    }
    entries.extend(vanished(history, &epoch, &entries));
    Ok(entries)
}

/// Adds a note if the data path differs from the baseline's, or from that of the night before.
fn note_path(entry: &mut Entry, history: &History, baseline: Option<Baseline>) {
    let Some(series) = history.series.get(&entry.case).filter(|_| entry.cost.is_some()) else {
        return;
    };
    let nights = baseline.map(|baseline| baseline.first_night).into_iter().chain([usize::MAX]);
    let earlier = nights.filter_map(|night| series.path_on(night)).find(|path| *path != entry.path);
    if let Some(earlier) = earlier {
        entry.add_note(format!("path: {}; was {earlier}", entry.path));
    }
}

/// Sets a first verdict from the run's own launches, before any retest.
fn screen(entry: &mut Entry, costs: &[f64], baseline: Baseline, drift: Drift, rules: &GateConfig) {
    let ratio = median(costs.into()) / baseline.cost;
    let is_faster = |cost: &f64| cost * drift.faster * baseline.margin < baseline.cost;
    entry.is_beyond_margin = ratio > baseline.margin;
    entry.verdict = if costs.iter().all(is_faster) { Verdict::Better } else { Verdict::Same };
    if !entry.is_beyond_margin {
        rule_within_margin(entry, ratio, baseline, rules);
    }
}

fn rule_within_margin(entry: &mut Entry, ratio: f64, baseline: Baseline, rules: &GateConfig) {
    if ratio > rules.factor() {
        entry.verdict = Verdict::Inconclusive;
        let margin = 100.0 * (baseline.margin - 1.0);
        entry.add_note(format!(
            "its history is too short or too noisy to show less than {margin:.0}%"
        ));
    }
}

fn rule_on_suspect(
    entry: &mut Entry,
    suspect: Suspect,
    baseline: Baseline,
    drift: Drift,
    rules: &GateConfig,
) {
    let Suspect { fresh, result, .. } = suspect;
    let launches = fresh.len();
    let ratio = (launches > 0).then(|| median(fresh) / baseline.cost);
    if let Some(ratio) = ratio {
        let launches = crate::text::count(launches, "more time");
        entry.add_note(format!(
            "launched {launches}, it had a time ratio of {}",
            format_ratio(ratio)
        ));
    }
    match result {
        Some(RetestResult::Confirmed) => entry.verdict = Verdict::Worse,
        Some(RetestResult::Cleared) => {
            rule_within_margin(entry, ratio.unwrap_or(1.0), baseline, rules)
        }
        Some(RetestResult::Failed(why)) => {
            entry.verdict = Verdict::Failed;
            entry.add_note(format!("a further launch: {why}"));
        }
        None => {
            let ratios = ratio.into_iter().chain(entry.cost.map(|cost| cost / baseline.cost));
            entry.blocks = ratios.into_iter().any(|ratio| rules.is_suspicious(ratio));
            entry.verdict = Verdict::Inconclusive;
            if let Some(how) = drift.describe().filter(|_| drift.is_busier()) {
                entry.add_note(format!("the machine is slower too: {how}"));
            }
        }
    }
}

/// Compares each case with the baseline stack. This can fail a case that passes against its history,
/// and can decide an inconclusive case that is within its margin. It cannot clear a slow case,
/// because something that slows both stacks is still a slowdown.
fn compare_with_stack(
    entries: &mut [Entry],
    job: &Job,
    launcher: &mut impl TrialLauncher,
) -> Result<()> {
    let measured = entries.iter_mut().filter(|e| e.cost.is_some() && e.verdict != Verdict::Failed);
    let paired = measured
        .filter_map(|e| Some((PairedCase::new(job.stack_pairs.get(&e.case)?.each_ref()), e)));
    let (mut paired_cases, entries): (Vec<_>, Vec<_>) = paired.unzip();
    launch_in_pairs(launcher, &mut paired_cases, &job.rules, job.budget, drop)?;
    let cases = paired_cases.len();
    for (entry, paired_case) in entries.into_iter().zip(paired_cases) {
        match (paired_case.failure, Ratio::paired(&paired_case.costs)) {
            (Some([_, Err(why)]), _) => {
                entry.verdict = Verdict::Failed;
                entry.add_note(format!("a further launch: {why}"));
            }
            (Some([Err(why), _]), _) => {
                entry.verdict = entry.verdict.min(Verdict::Inconclusive);
                entry.add_note(format!("the baseline stack did not run ({why})"));
            }
            (_, Some(ratio)) => {
                rule_by_stack(entry, &ratio, paired_case.costs.len(), cases, &job.rules)
            }
            (_, None) => {}
        }
    }
    Ok(())
}

fn rule_by_stack(entry: &mut Entry, ratio: &Ratio, pairs: usize, cases: usize, rules: &GateConfig) {
    entry.stack_ratio = Some(ratio.value());
    let is_not_worse = ratio.interval().is_some_and(|(_, high)| high <= rules.factor());
    let by_stack = match ratio.verdict(rules.factor(), cases) {
        Verdict::Inconclusive if is_not_worse => Verdict::Same,
        verdict => verdict,
    };
    let is_in_doubt = entry.verdict == Verdict::Inconclusive && entry.is_beyond_margin;
    match (entry.verdict, by_stack) {
        (_, Verdict::Worse) => {
            entry.verdict = Verdict::Worse;
            entry.add_note(format!("slower than the baseline stack in {pairs} pairs of launches"));
        }
        (Verdict::Worse, _) if ratio.value() <= rules.factor() => {
            entry.add_note("the baseline stack is as slow tonight, so the cause is outside it");
        }
        (Verdict::Worse, _) => {}
        (_, Verdict::Inconclusive) => {
            entry.verdict = Verdict::Inconclusive;
            entry.blocks |= rules.is_suspicious(ratio.value());
            entry.add_note(format!("{pairs} pairs with the baseline stack did not decide it"));
        }
        _ if is_in_doubt => {}
        (Verdict::Inconclusive, _) => (entry.verdict, entry.note) = (by_stack, String::new()),
        (Verdict::Better, _) => {}
        _ => entry.verdict = by_stack,
    }
}

/// The cases that the history tracks but that are missing from tonight's plan.
fn vanished(history: &History, epoch: &Epoch, entries: &[Entry]) -> Vec<Entry> {
    let planned: HashSet<&String> = entries.iter().map(|entry| &entry.case).collect();
    let missing =
        history.series.iter().filter(|(case, _)| !planned.contains(case) && epoch.follows(case));
    let mut missing: Vec<_> = missing.collect();
    missing.sort_unstable_by_key(|(case, _)| *case);
    let entry = |(case, series): (&String, &Series)| Entry {
        note: "it is not in tonight's plan; if that is intended, run once with --accept".into(),
        ..Entry::new(case.clone(), Verdict::Vanished, series.unit.unwrap_or(Unit::Ns))
    };
    missing.into_iter().map(entry).collect()
}
