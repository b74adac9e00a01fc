//! Summarises the latest night for the terminal and for summary.md.

use bench_core::os::text::plain;

use super::history::History;
use super::night::{Entry, Night};
use crate::cost::{Metric, format_change};
use crate::gate::{Status, Verdict};
use crate::html::frame::Headline;
use crate::text::{self, Column, Table, count};

/// The most cases that summary.md lists. A chat message or a CI job's summary has no room for more.
const MAX_LISTED: usize = 100;

impl Entry {
    fn ratio(&self) -> Option<f64> {
        Some(self.cost? / self.baseline?)
    }

    /// Returns text such as `worse: 130 ns against 100 ns; slower than ...`.
    pub(super) fn describe(&self) -> String {
        let costs = self.cost.iter().flat_map(|cost| [cost].into_iter().chain(&self.baseline));
        let stats = costs.map(|&cost| self.unit.show(cost)).collect::<Vec<_>>().join(" against ");
        let parts: Vec<&str> =
            [&*stats, &self.note].into_iter().filter(|p| !p.is_empty()).collect();
        format!("{}: {}", self.verdict, parts.join("; "))
    }
}

impl Night {
    /// The cases that need attention, with the worst first.
    pub(super) fn notable(&self) -> Vec<&Entry> {
        let is_notable = |entry: &&Entry| {
            entry.verdict < Verdict::Same
                || entry.cost.is_some() && (entry.verdict == Verdict::New || !entry.note.is_empty())
        };
        let mut entries: Vec<&Entry> = self.cases.iter().filter(is_notable).collect();
        let ratio = |entry: &Entry| entry.ratio().unwrap_or_default();
        entries.sort_by(|a, b| a.verdict.cmp(&b.verdict).then(ratio(b).total_cmp(&ratio(a))));
        entries
    }

    /// Notes on how to read the table, and advice on how to decide the inconclusive cases.
    pub(super) fn remarks(&self) -> Vec<String> {
        let mut remarks = self.notes.clone();
        if self.metric != Metric::Mean {
            remarks.push(format!("Each result is the median of the launches' {}.", self.metric));
        }
        let open = self.cases.iter().filter(|entry| entry.verdict == Verdict::Inconclusive);
        let remedy = match open.clone().any(|entry| entry.stack_ratio.is_some()) {
            true => "raise --budget and --patience, or run while the machine is calm",
            false => {
                "run while the machine is calm, or name a known good stack with --baseline-option"
            }
        };
        let cases = open.count();
        remarks
            .extend((cases > 0).then(|| {
                format!("To decide the {}, {remedy}.", count(cases, "inconclusive case"))
            }));
        remarks
    }
}

pub fn table(entries: &[&Entry]) -> Table {
    let words =
        |title, cell: fn(&Entry) -> String| Column::words(title, entries.iter().map(|e| cell(e)));
    let figure = |title, cell: fn(&Entry) -> Option<String>| {
        Column::numeric(title, entries.iter().map(|entry| cell(entry).unwrap_or_default()))
    };
    Table::new([
        words("verdict", |entry| entry.verdict.to_string()),
        words("case", |entry| entry.case.clone()),
        figure("baseline", |entry| Some(entry.unit.show(entry.baseline?))),
        figure("tonight", |entry| Some(entry.unit.show(entry.cost?))),
        figure("change", |entry| entry.ratio().map(format_change)),
        figure("against the stack", |entry| entry.stack_ratio.map(format_change)),
        words("note", |entry| entry.note.clone()),
    ])
}

impl History {
    /// The headline of the latest night, or `None` if no night has begun.
    pub(super) fn headline(&self) -> Option<Headline> {
        let Some(number) = self.open_night() else {
            return Some(self.latest.as_ref()?.headline(self.nights.last()?.number));
        };
        let text = format!("night {number} has not finished: it was stopped, or is still running");
        Some(Headline { text, status: Status::Failed })
    }

    fn latest_changes(&self) -> &[String] {
        self.nights.last().map_or(&[], |night| &night.changes)
    }

    /// Formats the latest night for a terminal, with the verdict on the last line.
    pub fn text(&self) -> String {
        let Some(headline) = self.headline() else { return String::new() };
        let Some(night) = self.latest.as_ref().filter(|_| self.open_night().is_none()) else {
            return headline.text;
        };
        let table = table(&night.notable());
        let mut lines = Vec::from_iter((!table.is_empty()).then(|| table.terminal() + "\n"));
        lines.extend(
            self.latest_changes().iter().map(|change| plain(&format!("changed: {change}"))),
        );
        lines.extend(night.remarks().iter().map(|remark| plain(remark)));
        let text = plain(&format!("{}, {}", night.name, headline.text));
        lines.push(Headline { text, ..headline }.for_terminal());
        lines.join("\n")
    }
}

pub fn unfinished(headline: &Headline) -> String {
    format!("# putget\n\n**{}**\n", headline.text)
}

pub fn markdown(history: &History, night: &Night, headline: &Headline) -> String {
    let mut parts = vec![
        format!("# putget: {}", text::markdown(&night.name)),
        format!("**{}**", headline.text),
        format!("Started {}.", text::markdown(&night.started)),
    ];
    let notable = night.notable();
    let (listed, rest) = notable.split_at(notable.len().min(MAX_LISTED));
    parts.extend((!listed.is_empty()).then(|| table(listed).markdown()));
    parts.extend((!rest.is_empty()).then(|| format!("trend.html has {} more.", rest.len())));
    parts.extend(night.remarks().iter().map(|remark| text::markdown(remark)));
    if !history.latest_changes().is_empty() {
        parts.push("## Changed since the night before".into());
        parts.push(text::bullets(history.latest_changes()));
    }
    parts.join("\n\n") + "\n"
}
