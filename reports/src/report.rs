//! One or more runs side by side. The HTML page and the exports are generated from this.

use std::collections::HashMap;

use bench_core::Side;
use bench_core::model::facts::Facts;

use crate::chart::Drawing;
use crate::columns::{self, Keys};
use crate::compare::Comparison;
use crate::gate::Status;
use crate::html::frame::Headline;
use crate::row::Row;
use crate::stats::Stats;
use crate::summary::Summary;
use crate::terminal::{Terminal, Tone};
use crate::text::{Column, Table};
use crate::{axes, environment};

pub struct Report<'s> {
    /// Each run with its name.
    pub(crate) runs: Vec<(&'s str, &'s Summary<'s>)>,
    pub(crate) comparisons: Vec<Comparison<'s>>,
    pub(crate) items: Vec<Item<'s>>,
    /// The details that every measured case has.
    pub(crate) common: Vec<String>,
    /// The verdict of the nightly job that the run belongs to, if any.
    pub(crate) night: Option<Headline>,
}

/// A row of one of the runs.
#[derive(Clone, Copy)]
pub(crate) struct Item<'s> {
    /// The row's index among all rows, which identifies it to the page's filters.
    pub number: usize,
    /// The run's name, if there are several.
    pub run: Option<&'s str>,
    pub row: &'s Row<'s>,
}

pub(crate) type Measured<'s> = (Item<'s>, &'s Stats<'s>);

impl Item<'_> {
    /// The libraries and the devices that the row used.
    pub fn stack(&self) -> Vec<&str> {
        let sides = self
            .row
            .stats
            .iter()
            .flat_map(|stats| Side::BOTH.map(|side| &stats.trials[0].sides[side]));
        let names = sides.flat_map(|facts| [&facts.library].into_iter().chain(&facts.devices));
        axes::distinct(names.map(String::as_str).filter(|name| !name.is_empty()))
    }

    /// Prefixes `words` with the run's name if the report has several runs.
    pub fn named(&self, words: &str) -> String {
        self.run.map_or(words.into(), |run| format!("{run}: {words}"))
    }
}

impl<'s> Report<'s> {
    pub fn new(runs: Vec<(&'s str, &'s Summary<'s>)>, comparisons: Vec<Comparison<'s>>) -> Self {
        let rows = runs.iter().flat_map(|&(name, run)| run.rows.iter().map(move |row| (name, row)));
        let item =
            |(number, (name, row))| Item { number, run: (runs.len() > 1).then_some(name), row };
        let items: Vec<Item> = rows.enumerate().map(item).collect();
        let measured = items.iter().filter(|item| item.row.stats.is_some());
        let common = axes::common_details(measured.map(|item| item.row.case));
        Self { runs, comparisons, items, common, night: None }
    }

    pub fn of(summary: &'s Summary<'s>) -> Self {
        Self::new(vec![(&summary.run.header.name, summary)], Vec::new())
    }

    pub fn comparisons(&self) -> &[Comparison<'s>] {
        &self.comparisons
    }

    pub(crate) fn title(&self) -> String {
        match self.runs[..] {
            [(_, only)] => only.run.header.name.clone(),
            _ => self.runs.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "),
        }
    }

    /// The prefix for a statement about one run: its name, if the report has several runs.
    pub(crate) fn lead(&self, name: &str) -> String {
        if self.runs.len() > 1 { format!("{name}: ") } else { String::new() }
    }

    /// The headlines of the night, the comparisons and the runs, in that order. Each comes with the
    /// sentences that are shown under it.
    pub(crate) fn verdicts(&self) -> Vec<(Headline, Vec<String>)> {
        let night = self.night.iter().map(|headline| (headline.clone(), Vec::new()));
        let compared = self.comparisons.iter().map(|one| (one.headline(), one.conclusions()));
        let gates: Vec<_> = night.chain(compared).collect();
        // A successful run gets no tick mark on a page whose gate has not passed.
        let has_passed = gates.iter().all(|(headline, _)| headline.status == Status::Passed);
        let best = if has_passed { Status::Passed } else { Status::NothingWorse };
        let ran = self.runs.iter().map(|(name, summary)| {
            let (text, header) = (self.lead(name) + &summary.tally(), &summary.run.header);
            let how =
                if summary.rows.iter().any(Row::is_imported) { "Imported" } else { "Started" };
            let labels: String =
                header.labels.iter().map(|(name, value)| format!(", {name}={value}")).collect();
            let when = format!("{how} {} by putget {}{labels}.", header.started, header.putget);
            (
                Headline { text, status: Status::of_success(summary.is_success()).max(best) },
                vec![when],
            )
        });
        gates.into_iter().chain(ran).collect()
    }

    /// The answer and the verdicts, for a terminal.
    pub fn text(&self, terminal: Terminal) -> String {
        let answers = crate::answer::of(self)
            .into_iter()
            .map(|answer| terminal.line(Tone::Strong, &answer.text));
        let lines = answers.chain(
            self.verdicts()
                .into_iter()
                .map(|(headline, _)| terminal.line(Tone::Plain, &headline.text)),
        );
        lines.collect::<Vec<_>>().join("\n")
    }

    pub(crate) fn measured(&self) -> Vec<Measured<'s>> {
        self.items.iter().filter_map(|&item| Some((item, item.row.stats.as_ref()?))).collect()
    }

    /// Each results table with its heading and its rows.
    pub(crate) fn results_tables(&self) -> Vec<(String, Table, Vec<Measured<'s>>)> {
        let table = |rows: Vec<Measured<'s>>| {
            let Keys { heading, first, settings, .. } = columns::keys(&rows);
            let paths = Column::words("path", rows.iter().map(columns::path));
            let all =
                first.into_iter().chain(settings).chain(columns::figures(&rows)).chain([paths]);
            (heading, Table::new(all), rows)
        };
        columns::tables(self.measured()).into_iter().map(table).collect()
    }

    /// The number by which the page's filters know each row.
    pub(crate) fn numbers(&self) -> HashMap<*const Row<'s>, usize> {
        self.items.iter().map(|item| (std::ptr::from_ref(item.row), item.number)).collect()
    }

    /// The hosts of the runs, for the foot of a saved chart.
    pub(crate) fn hosts(&self) -> String {
        let hosts = self
            .runs
            .iter()
            .flat_map(|(_, summary)| Side::BOTH.map(|side| &summary.run.hosts[side].facts));
        let describe = |facts: &Facts| {
            let cpu = facts.get("cpu").map(|cpu| format!(" ({cpu})")).unwrap_or_default();
            Some(format!("{}{cpu}", facts.get("hostname")?))
        };
        axes::distinct(hosts.filter_map(describe)).join("; ")
    }

    /// The item number and the heat map of each case that has a traffic pattern.
    pub(crate) fn heat_maps(&self) -> Vec<(usize, Drawing)> {
        let map = |item: &Item| {
            let map = item.row.pairs.as_ref()?.heat_map(item.named(&item.row.id))?;
            Some((item.number, map.drawing()))
        };
        self.items.iter().filter_map(map).collect()
    }

    /// Returns a table of the facts that differ between the runs, and the facts that they all share.
    pub(crate) fn environments(&self) -> (Table, Facts) {
        let all: Vec<Facts> =
            self.runs.iter().map(|(_, run)| environment::of(run, &run.rows)).collect();
        let named: Vec<_> = self.runs.iter().map(|(name, _)| *name).zip(&all).collect();
        let mut shared = all.first().cloned().unwrap_or_default();
        shared.retain(|name, value| all.iter().all(|facts| facts.get(name) == Some(value)));
        (environment::differences(&named), shared)
    }
}
