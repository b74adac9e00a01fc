//! A comparison in words and tables.

use super::{Comparison, Pair, Ratio};
use crate::cost::{Unit, format_ratio};
use crate::environment;
use crate::text::{Column, Table, count, plain};
use crate::verdict::Verdict;

impl Pair<'_> {
    fn note(&self) -> String {
        match (&self.base.figures, &self.new.figures) {
            (Some(base), Some(new)) if base.path != new.path => {
                format!("path: {}; was {}", new.path, base.path)
            }
            (Some(_), Some(_)) => String::new(),
            (None, Some(_)) => format!("was {}", self.base.outcome_and_reason()),
            (_, None) => self.new.outcome_and_reason(),
        }
    }
}

impl Comparison<'_> {
    pub(crate) fn table(&self) -> Table {
        let words =
            |title, cell: fn(&Pair) -> String| Column::words(title, self.pairs.iter().map(cell));
        let figure = |title, cell: fn(&Ratio, Unit) -> Option<String>| {
            let cell = |pair: &Pair| cell(pair.ratio.as_ref()?, Unit::of(pair.new.case));
            Column::figures(title, self.pairs.iter().map(|pair| cell(pair).unwrap_or_default()))
        };
        Table::new([
            words("verdict", |pair| pair.verdict.to_string()),
            words("case", |pair| pair.key.clone()),
            figure("base", |ratio, unit| Some(unit.show(ratio.base))),
            figure("new", |ratio, unit| Some(unit.show(ratio.new))),
            figure("time ratio", |ratio, _| Some(format_ratio(ratio.value()))),
            figure("95% interval", |ratio, _| {
                let (low, high) = ratio.interval()?;
                Some(format!("{} to {}", format_ratio(low), format_ratio(high)))
            }),
            words("note", |pair| pair.note()),
        ])
    }

    /// The largest slowdown and the largest gain that are sure.
    pub(crate) fn extremes(&self) -> Vec<String> {
        let line = |(verdict, lead, how)| {
            let pair = self.pairs.iter().find(|pair| pair.verdict == verdict)?;
            let (ratio, unit) = (pair.ratio.as_ref()?, Unit::of(pair.new.case));
            let times = format_ratio(ratio.value().max(1.0 / ratio.value()));
            let (new, base) = (unit.show(ratio.new), unit.show(ratio.base));
            Some(format!("{lead}: {} is {times} times {how}, {new} against {base}.", pair.key))
        };
        let kinds = [(Verdict::Worse, "Worst", "slower"), (Verdict::Better, "Best", "faster")];
        kinds.into_iter().filter_map(line).collect()
    }

    /// What a reader needs to weigh the table.
    pub(crate) fn notes(&self) -> Vec<String> {
        let mut notes = vec![format!(
            "A ratio above 1 is slower. Better and worse are beyond {}%, allowing for the number \
             of cases; same is an interval within it.",
            (1e6 * self.threshold).round() / 1e4
        )];
        let open = self.pairs.iter().filter(|pair| pair.verdict == Verdict::Inconclusive);
        let (unsure, few): (Vec<_>, Vec<_>) =
            open.flat_map(|pair| &pair.ratio).partition(|ratio| ratio.interval().is_some());
        for (cases, cause) in [
            (few, "one side has a single repeat, which is too few to decide"),
            (unsure, "the repeats are too few or too far apart to decide"),
        ] {
            if !cases.is_empty() {
                notes.push(format!("In {}, {cause}; raise `repeats`.", count(cases.len(), "case")));
            }
        }
        for party in [&self.base, &self.new] {
            if let Some(first) = party.unmatched.first() {
                let cases = count(party.unmatched.len(), "case");
                notes.push(format!("Only in {}: {cases}, such as {}.", party.name, first.id));
            }
        }
        let has_moved = |pair: &Pair| matches!(pair.verdict, Verdict::Worse | Verdict::Better);
        if !self.is_interleaved && self.pairs.iter().any(has_moved) {
            let note = "Separate runs also differ by what else the machine was doing. To rule that \
                        out, put both in one run and compare it with --by.";
            notes.push(note.into());
        }
        notes
    }

    pub(crate) fn differences(&self) -> Table {
        environment::differences(&[
            ("base", &self.base.environment),
            ("new", &self.new.environment),
        ])
    }

    /// For a terminal, where the verdict comes last.
    pub fn text(&self) -> String {
        let differences = self.differences();
        let differences = match differences.is_empty() {
            true => "The environments are the same.".into(),
            false => differences.terminal(),
        };
        let mut lines = [self.notes(), self.extremes()].concat();
        lines.push(format!("{}: {}", self.title(), self.tally()));
        let lines: Vec<String> = lines.iter().map(|line| plain(line)).collect();
        [self.table().terminal(), differences, lines.join("\n")].join("\n\n")
    }
}
