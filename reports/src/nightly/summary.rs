//! The latest night in words: for the terminal, and as summary.md.

use super::history::{Entry, History, Night};
use crate::cost::format_ratio;
use crate::text::{self, Column, Table, plain};
use crate::verdict::Verdict;

/// A chat message or a job's summary has no room for more.
const MOST_LISTED: usize = 100;

impl Entry {
    fn ratio(&self) -> Option<f64> {
        Some(self.cost? / self.baseline?)
    }

    /// Such as `worse: 130 ns against 100 ns; slower than ...`.
    pub(super) fn describe(&self) -> String {
        let costs = self.cost.iter().flat_map(|cost| [cost].into_iter().chain(&self.baseline));
        let figures = costs.map(|&cost| self.unit.show(cost)).collect::<Vec<_>>().join(" against ");
        let parts: Vec<&str> =
            [&*figures, &self.note].into_iter().filter(|p| !p.is_empty()).collect();
        format!("{}: {}", self.verdict, parts.join("; "))
    }
}

impl Night {
    /// The cases that are worth a look, the worst first.
    pub(super) fn notable(&self) -> Vec<&Entry> {
        let is_notable = |entry: &&Entry| {
            entry.verdict < Verdict::Same || entry.cost.is_some() && !entry.note.is_empty()
        };
        let mut entries: Vec<&Entry> = self.cases.iter().filter(is_notable).collect();
        let ratio = |entry: &Entry| entry.ratio().unwrap_or_default();
        entries.sort_by(|a, b| a.verdict.cmp(&b.verdict).then(ratio(b).total_cmp(&ratio(a))));
        entries
    }
}

pub fn table(entries: &[&Entry]) -> Table {
    let words =
        |title, cell: fn(&Entry) -> String| Column::words(title, entries.iter().map(|e| cell(e)));
    let figure = |title, cell: fn(&Entry) -> Option<String>| {
        Column::figures(title, entries.iter().map(|entry| cell(entry).unwrap_or_default()))
    };
    Table::new([
        words("verdict", |entry| entry.verdict.to_string()),
        words("case", |entry| entry.case.clone()),
        figure("baseline", |entry| Some(entry.unit.show(entry.baseline?))),
        figure("tonight", |entry| Some(entry.unit.show(entry.cost?))),
        figure("time ratio", |entry| entry.ratio().map(format_ratio)),
        words("note", |entry| entry.note.clone()),
    ])
}

impl History {
    /// Such as `night 12 failed: 1 worse, 23 same`.
    pub(super) fn headline(&self) -> String {
        let Some(night) = self.nights.last() else { return String::new() };
        let result = if night.is_success { "passed" } else { "failed" };
        let accepted = if night.accepted { " and starts a new baseline" } else { "" };
        format!("night {} {result}{accepted}: {}", night.number, night.tally)
    }

    fn latest_changes(&self) -> &[String] {
        self.nights.last().map_or(&[], |night| &night.changes)
    }

    /// The latest night for a terminal, where the verdict comes last.
    pub fn text(&self) -> String {
        let Some(night) = &self.latest else { return String::new() };
        let table = table(&night.notable());
        let mut lines = Vec::from_iter((!table.is_empty()).then(|| table.terminal() + "\n"));
        lines.extend(
            self.latest_changes().iter().map(|change| plain(&format!("changed: {change}"))),
        );
        lines.push(plain(&format!("{}, {}", night.name, self.headline())));
        lines.join("\n")
    }
}

pub fn markdown(history: &History, night: &Night) -> String {
    let mut parts = vec![
        format!("# putget: {}", text::markdown(&night.name)),
        format!("**{}**", history.headline()),
        format!("Started {}.", text::markdown(&night.started)),
    ];
    let notable = night.notable();
    let (listed, rest) = notable.split_at(notable.len().min(MOST_LISTED));
    parts.extend((!listed.is_empty()).then(|| table(listed).markdown()));
    parts.extend((!rest.is_empty()).then(|| format!("trend.html has {} more.", rest.len())));
    if !history.latest_changes().is_empty() {
        parts.push("## Changed since the night before".into());
        parts.push(text::bullets(history.latest_changes()));
    }
    parts.join("\n\n") + "\n"
}
