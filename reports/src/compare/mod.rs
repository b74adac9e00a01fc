//! Two sets of stored repeats, held against each other case by case.

mod matching;
mod ratio;
mod show;

use std::collections::{HashMap, HashSet};

use bench_core::host::Facts;

use crate::statistics::holm;
use crate::summary::{Row, Summary};
use crate::verdict::Verdict;
use crate::{environment, text};
use ratio::Ratio;

/// The chance that a comparison calls any case better or worse that is not.
const RISK: f64 = 0.05;

pub struct Comparison<'s> {
    base: Party<'s>,
    new: Party<'s>,
    /// Those most in need of a look first.
    pub(crate) pairs: Vec<Pair<'s>>,
    threshold: f64,
    is_interleaved: bool,
}

/// One side's rows, each with the key that it is matched by.
struct Entry<'s> {
    name: String,
    summary: &'s Summary<'s>,
    rows: Vec<(String, &'s Row<'s>)>,
}

struct Party<'s> {
    name: String,
    environment: Facts,
    unmatched: Vec<&'s Row<'s>>,
}

pub(crate) struct Pair<'s> {
    key: String,
    pub base: &'s Row<'s>,
    pub new: &'s Row<'s>,
    ratio: Option<Ratio>,
    pub verdict: Verdict,
}

impl<'s> Entry<'s> {
    fn facing(&self, other: &Self) -> Party<'s> {
        let keys: HashSet<&String> = other.rows.iter().map(|(key, _)| key).collect();
        let rows = |is_matched: bool| {
            let rows = self.rows.iter().filter(|(key, _)| keys.contains(key) == is_matched);
            rows.map(|(_, row)| *row).collect::<Vec<_>>()
        };
        let environment = environment::of(self.summary, rows(true));
        Party { name: self.name.clone(), environment, unmatched: rows(false) }
    }
}

impl<'s> Pair<'s> {
    /// It is not called better or worse here: that takes all the pairs.
    fn new(key: String, base: &'s Row<'s>, new: &'s Row<'s>, factor: f64) -> Self {
        let is_measured = (base.figures.is_some(), new.figures.is_some());
        let ratio = (is_measured == (true, true)).then(|| Ratio::of(&base.costs(), &new.costs()));
        let verdict = match (is_measured, ratio.as_ref().and_then(Ratio::interval)) {
            ((false, false), _) => Verdict::Unmeasured,
            ((false, true), _) => Verdict::Fixed,
            ((true, false), _) => Verdict::Broken,
            (_, Some((low, high))) if low >= 1.0 / factor && high <= factor => Verdict::Same,
            _ => Verdict::Inconclusive,
        };
        Self { key, base, new, ratio, verdict }
    }
}

impl<'s> Comparison<'s> {
    fn new(
        base: Entry<'s>,
        new: Entry<'s>,
        threshold: f64,
        is_interleaved: bool,
    ) -> Result<Self, String> {
        let factor = 1.0 + threshold;
        let bases: HashMap<&String, &Row> =
            base.rows.iter().rev().map(|(key, row)| (key, *row)).collect();
        let pair = |(key, row): &(String, &'s Row)| {
            Some(Pair::new(key.clone(), bases.get(key)?, row, factor))
        };
        let mut pairs: Vec<Pair> = new.rows.iter().filter_map(pair).collect();
        if pairs.is_empty() {
            let [base, new] = [base, new].map(|Entry { name, rows, .. }| match rows.first() {
                Some((key, _)) => format!("{name} starts with `{key}`"),
                None => format!("{name} is empty"),
            });
            return Err(format!("the runs have no case in common: {base}, and {new}"));
        }

        let tested = pairs.iter_mut().filter_map(|pair| {
            let ratio = pair.ratio.as_ref()?;
            let verdict = if ratio.value() > 1.0 { Verdict::Worse } else { Verdict::Better };
            Some((ratio.chance_within(factor)?, (verdict, pair)))
        });
        let (chances, tested): (Vec<f64>, Vec<_>) = tested.unzip();
        for (is_significant, (verdict, pair)) in holm(&chances, RISK).into_iter().zip(tested) {
            if is_significant {
                pair.verdict = verdict;
            }
        }
        let change =
            |pair: &Pair| pair.ratio.as_ref().map_or(0.0, |ratio| ratio.value().ln().abs());
        pairs.sort_by(|a, b| a.verdict.cmp(&b.verdict).then(change(b).total_cmp(&change(a))));
        let (base, new) = (base.facing(&new), new.facing(&base));
        Ok(Self { base, new, pairs, threshold, is_interleaved })
    }

    /// Something was compared, and no case is worse or has stopped working.
    pub fn is_success(&self) -> bool {
        let mut verdicts = self.pairs.iter().map(|pair| pair.verdict);
        verdicts.clone().any(|verdict| verdict != Verdict::Unmeasured)
            && !verdicts.any(Verdict::is_failure)
    }

    pub(crate) fn title(&self) -> String {
        format!("{} against {}", self.new.name, self.base.name)
    }

    pub(crate) fn tally(&self) -> String {
        text::tally(self.pairs.iter().map(|pair| pair.verdict))
    }
}

#[cfg(test)]
mod tests;
