//! Compares two sets of stored launches case by case.

mod chart;
mod files;
mod matching;
mod same_stack;
mod show;

use std::collections::{HashMap, HashSet};

use bench_core::model::facts::Facts;

use crate::environment;
use crate::gate::{Drift, GateConfig, Ratio, Status, Verdict, typical_canaries};
use crate::row::Row;
use crate::summary::Summary;
pub use files::{VERDICT_FILES, verdicts_json, write_verdicts};
pub use same_stack::SameStack;

pub struct Comparison<'s> {
    base: ComparedRun<'s>,
    new: ComparedRun<'s>,
    /// The matched cases, with those that need the most attention first.
    pub(crate) pairs: Vec<MatchedRows<'s>>,
    rules: GateConfig,
    design: Design,
    /// The setting in which the two runs' cases differ, if they were matched despite that difference.
    setting: Option<String>,
}

/// How the two sides were launched.
#[derive(Clone, Copy)]
enum Design {
    /// `ab` ran each launch directly before or after one of the other side.
    Paired,
    /// Both sides ran in the same rounds of one run.
    Interleaved,
    /// The sides are separate runs. The machine's drift is known only if both runs have canaries.
    Apart(Option<Drift>),
}

impl Design {
    fn of_two_runs(base: &Summary, new: &Summary) -> Self {
        let canaries = |summary: &Summary| {
            let typical = typical_canaries(summary.run.canaries.iter(), 0.5);
            typical.0.iter().any(Option::is_some).then_some(typical)
        };
        Self::Apart(canaries(base).zip(canaries(new)).map(|(base, new)| Drift::between(base, new)))
    }
}

/// One side of a comparison: its name, its run, and the rows of that run that belong to this side.
struct Entry<'s> {
    name: String,
    summary: &'s Summary<'s>,
    rows: Vec<&'s Row<'s>>,
}

struct ComparedRun<'s> {
    name: String,
    summary: &'s Summary<'s>,
    environment: Facts,
    unmatched: Vec<&'s Row<'s>>,
}

/// Two rows that are compared with each other, and the label that names them both.
type Match<'s> = (String, [&'s Row<'s>; 2]);

pub(crate) struct MatchedRows<'s> {
    key: String,
    pub base: &'s Row<'s>,
    pub new: &'s Row<'s>,
    ratio: Option<Ratio>,
    pub verdict: Verdict,
}

impl<'s> Entry<'s> {
    fn with_matches(self, matched: impl Iterator<Item = &'s Row<'s>>) -> ComparedRun<'s> {
        let ids: HashSet<&String> = matched.map(|row| &row.id).collect();
        let (matched, unmatched): (Vec<&Row>, _) =
            self.rows.iter().partition(|row| ids.contains(&row.id));
        let environment = environment::of(self.summary, matched);
        ComparedRun { name: self.name, summary: self.summary, environment, unmatched }
    }
}

fn ratio(rows: [&Row; 2], rules: &GateConfig, design: Design) -> Option<Ratio> {
    let [base, new] = rows.map(|row| row.launches(rules.metric));
    let partners: HashMap<u32, f64> = base.iter().copied().collect();
    let pair = |(repeat, cost): &(u32, f64)| Some([*partners.get(repeat)?, *cost]);
    let pairs: Vec<[f64; 2]> = new.iter().filter_map(pair).collect();
    let has_only_pairs = [partners.len(), base.len(), new.len()] == [pairs.len(); 3];
    let drift = match design {
        Design::Apart(drift) => drift,
        _ if has_only_pairs => return Ratio::paired(&pairs),
        _ => None,
    };
    let [base, new] = [base, new].map(|all| Vec::from_iter(all.into_iter().map(|(_, cost)| cost)));
    Ratio::apart(&base, &new, drift.unwrap_or(Drift::NONE))
}

impl<'s> Comparison<'s> {
    fn new(
        [base, new]: [Entry<'s>; 2],
        matches: Vec<Match<'s>>,
        rules: GateConfig,
        design: Design,
    ) -> Self {
        let is_judged = |(_, rows): &&Match| rows.iter().all(|row| row.stats.is_some());
        let cases = matches.iter().filter(is_judged).count();
        let pair = |(key, rows @ [base, new]): Match<'s>| {
            let ratio = ratio(rows, &rules, design);
            let verdict = match (&ratio, base.stats.is_some(), new.stats.is_some()) {
                (Some(ratio), ..) => ratio.verdict(rules.factor(), cases),
                (None, true, false) => Verdict::Broken,
                (None, false, true) => Verdict::Fixed,
                (None, ..) => Verdict::Unmeasured,
            };
            MatchedRows { key, base, new, ratio, verdict }
        };
        let mut pairs: Vec<MatchedRows> = matches.into_iter().map(pair).collect();
        let change =
            |pair: &MatchedRows| pair.ratio.as_ref().map_or(0.0, |ratio| ratio.value().ln().abs());
        pairs.sort_by(|a, b| a.verdict.cmp(&b.verdict).then(change(b).total_cmp(&change(a))));
        let base = base.with_matches(pairs.iter().map(|pair| pair.base));
        let new = new.with_matches(pairs.iter().map(|pair| pair.new));
        Self { base, new, pairs, rules, design, setting: None }
    }

    fn is_suspicious(&self, pair: &MatchedRows) -> bool {
        let looks_slower = |ratio: &Ratio| self.rules.is_suspicious(ratio.value());
        pair.verdict == Verdict::Inconclusive && pair.ratio.as_ref().is_some_and(looks_slower)
    }

    pub fn status(&self) -> Status {
        let blocks = |pair| self.rules.strict || self.is_suspicious(pair);
        Status::of(self.pairs.iter().map(|pair| (pair.verdict, blocks(pair))))
    }
}

#[cfg(test)]
mod tests;
