//! From a night's run to a verdict on each case.

use bench_core::Result;
use bench_core::case::Case;

use super::baseline::{Baseline, Epoch};
use super::confirm::{Ruling, Suspect, Test};
use super::history::{Entry, FORMAT, History, Night};
use super::{Bench, Canaries};
use crate::cost::{Unit, format_ratio};
use crate::statistics::extent;
use crate::summary::{Row, Summary};
use crate::verdict::Verdict;
use crate::{environment, expect, findings};

pub struct Rules<'r> {
    /// The least slowdown that matters, as a share.
    pub threshold: f64,
    /// Start a new baseline with this night.
    pub accept: bool,
    /// A case as it runs on the baseline stack, if it can.
    pub twin: &'r dyn Fn(&Case) -> Option<Case>,
    /// For the order of paired launches.
    pub seed: u64,
}

impl Rules<'_> {
    /// The ratio at twice the threshold.
    fn well_beyond(&self) -> f64 {
        1.0 + 2.0 * self.threshold
    }
}

/// What the run says of a case.
pub(super) struct Sighting<'c> {
    pub case: &'c Case,
    /// The verdict is `Failed`, `Unmeasured` or `New`.
    pub entry: Entry,
    pub slowest: f64,
}

impl<'c> Sighting<'c> {
    fn of(row: &Row<'c>) -> Self {
        let (fastest, slowest) = extent(row.costs());
        let mut notes = Vec::from_iter(row.figures.is_none().then(|| row.outcome_and_reason()));
        notes.extend(row.missed.iter().cloned());
        let verdict = match &row.figures {
            _ if row.is_failure() => Verdict::Failed,
            None => Verdict::Unmeasured,
            Some(_) => Verdict::New,
        };
        let entry = Entry {
            case: row.id.clone(),
            verdict,
            unit: Unit::of(row.case),
            cost: row.figures.as_ref().map(|_| fastest),
            baseline: None,
            path: row.figures.as_ref().map(|figures| figures.path.clone()).unwrap_or_default(),
            note: notes.join("; "),
        };
        Self { case: row.case, entry, slowest }
    }
}

/// `canaries` were read before and after the run.
pub fn judge(
    history: &History,
    summary: &Summary,
    canaries: [Canaries; 2],
    rules: &Rules,
    bench: &mut impl Bench,
) -> Result<Night> {
    let sightings = summary.rows.iter().map(Sighting::of).collect();
    let mut cases = verdicts(history, sightings, canaries[1], rules, bench)?;
    for (entry, row) in cases.iter_mut().zip(&summary.rows) {
        if entry.verdict.is_failure() {
            entry.note += &findings::marks(row);
            row.culprits.iter().for_each(|slow| entry.note += &format!("; {slow}"));
        }
    }
    let header = &summary.run.header;
    Ok(Night {
        format: FORMAT,
        name: header.name.clone(),
        started: header.started.clone(),
        accepted: rules.accept,
        environment: environment::of(summary, &summary.rows),
        canaries: canaries[0].worst(canaries[1]),
        cases,
    })
}

pub(super) fn verdicts(
    history: &History,
    mut sightings: Vec<Sighting>,
    canaries: Canaries,
    rules: &Rules,
    bench: &mut impl Bench,
) -> Result<Vec<Entry>> {
    let epoch = match rules.accept {
        true => Epoch::starting(history, history.nights.len()),
        false => Epoch::current(history),
    };
    let (mut suspects, mut accused) = (Vec::new(), Vec::new());
    for Sighting { case, entry, slowest } in &mut sightings {
        let baseline = epoch.baseline(&entry.case, rules.threshold);
        entry.baseline = baseline.map(|baseline| baseline.cost);
        let Some(cost) = entry.cost else {
            let is_excused =
                entry.verdict != Verdict::Failed && expect::names_outcome(&case.expect);
            if !epoch.points(&entry.case).is_empty() && !is_excused {
                entry.verdict = Verdict::Broken;
            }
            continue;
        };
        if entry.verdict == Verdict::Failed || rules.accept {
            continue;
        }
        let twin = (rules.twin)(case);
        // Paired launches can decide what the history is too noisy for, so they get more to decide.
        let widest = if twin.is_some() { rules.well_beyond() } else { f64::INFINITY };
        match baseline {
            Some(Baseline { cost: usual, margin }) if cost <= usual * margin.min(widest) => {
                let is_better = *slowest * margin < usual;
                entry.verdict = if is_better { Verdict::Better } else { Verdict::Same };
                entry.note = blind_spot(cost, baseline, rules).unwrap_or_default();
            }
            None if twin.is_none() => {}
            _ => {
                suspects.push(Suspect::new(case, cost, baseline, twin));
                accused.push((entry, baseline));
            }
        }
    }

    let (factor, random) = (1.0 + rules.threshold, fastrand::Rng::with_seed(rules.seed));
    let mut test = Test { bench, factor, usual: epoch.usual, canaries, random };
    test.settle(&mut suspects)?;
    let disturbance = test.canaries.disturbance(epoch.usual);
    for ((entry, baseline), suspect) in accused.into_iter().zip(suspects) {
        (entry.verdict, entry.note) = sentence(&suspect, baseline, disturbance);
        if entry.verdict == Verdict::Same && suspect.twin.is_none() {
            let note = blind_spot(suspect.cost, baseline, rules);
            entry.note = note.unwrap_or(std::mem::take(&mut entry.note));
        }
        (entry.cost, entry.baseline) = (Some(suspect.cost), suspect.twin_cost.or(entry.baseline));
        if let Some(why) = suspect.twin_failure {
            entry.note += &format!("; the baseline stack did not run ({why})");
        }
        let before = history.series.get(&entry.case).map_or("", |series| &series.path);
        if !before.is_empty() && before != entry.path {
            entry.note += &format!("; path: {}; was {before}", entry.path);
        }
    }
    Ok(sightings.into_iter().map(|sighting| sighting.entry).collect())
}

/// For a case that passes well beyond the threshold, so that nobody takes it for unchanged.
fn blind_spot(cost: f64, baseline: Option<Baseline>, rules: &Rules) -> Option<String> {
    let baseline = baseline.filter(|baseline| cost > baseline.cost * rules.well_beyond())?;
    let margin = 100.0 * (baseline.margin - 1.0);
    Some(format!(
        "slower, but its history is too short or too noisy to show less than {margin:.0}%; a \
         baseline stack can"
    ))
}

fn sentence(
    suspect: &Suspect,
    baseline: Option<Baseline>,
    (disturbance, canary): (f64, &str),
) -> (Verdict, String) {
    let is_paired = suspect.twin.is_some();
    let against = if is_paired { "the baseline stack" } else { "the baseline's margin" };
    let (slower, counted) = (suspect.tally.slower, suspect.tally.counted);
    let evidence = format!("slower than {against} in {slower} of {counted} fresh launches");
    let is_slow = baseline.is_some_and(|baseline| suspect.cost > baseline.cost * baseline.margin);
    match &suspect.ruling {
        Some(Ruling::Failed(why)) => (Verdict::Failed, format!("a fresh launch: {why}")),
        Some(Ruling::Confirmed) => (Verdict::Worse, evidence),
        Some(Ruling::Cleared) if is_slow => {
            let note = "the baseline stack is as slow tonight, so the cause is outside it";
            (Verdict::Inconclusive, note.into())
        }
        Some(Ruling::Cleared) if baseline.is_none() && !is_paired => {
            (Verdict::New, "there is no earlier night".into())
        }
        Some(Ruling::Cleared) => (Verdict::Same, format!("cleared: {evidence}")),
        None if is_paired => (Verdict::Inconclusive, evidence),
        None => {
            let times = format_ratio(disturbance);
            let note = format!(
                "the machine is slower too: only {counted} fresh launches stood out from the \
                 canaries, and {canary} canary last took {times} times its usual time"
            );
            (Verdict::Inconclusive, note)
        }
    }
}
