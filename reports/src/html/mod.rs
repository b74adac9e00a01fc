//! Generates report.html, a self-contained page that fetches nothing.

pub mod frame;
mod outcomes;
mod problems;

use std::collections::HashMap;

use maud::{Markup, html};

use crate::axes::{self, Axes};
use crate::compare::Comparison;
use crate::plots::{self, Section};
use crate::report::{Item, Report};
use crate::row::Row;
use crate::text::{numbers, with_code};
use crate::{answer, columns, findings};
use frame::PageCase;

/// The number by which the page's filters know each row.
type Numbers<'s> = HashMap<*const Row<'s>, usize>;

impl<'s> Report<'s> {
    pub fn html(&self) -> String {
        let (heat_maps, number_of) = (self.heat_maps(), self.numbers());
        let (differences, shared) = self.environments();
        let (sections, tables) = (plots::sections(self), self.results_tables());
        let body = html! {
            @for (headline, sentences) in self.verdicts() {
                (headline)
                @for sentence in sentences { p.lead { (with_code(&sentence)) } }
            }
            ul.answer { @for answer in answer::of(self) {
                li data-cases=(numbers(answer.cases)) { (with_code(&answer.text)) }
            } }
            (frame::filters(&self.items.iter().map(page_case).collect::<Vec<_>>(), &self.hosts()))
            @for (name, summary) in &self.runs { (problems::of(&self.lead(name), summary, &number_of)) }
            @for comparison in &self.comparisons { (Self::comparison(comparison, &number_of)) }
            h2 { "Outcomes" }
            (outcomes::grid(self))
            @if !heat_maps.is_empty() {
                section.group {
                    h2 { "Rank by rank" }
                    p.note {
                        "Each cell shows the median repeat for data sent from the row's rank to the \
                         column's rank. Darker cells are slower, and a cross marks a pair without results."
                    }
                    div.charts { @for (case, map) in &heat_maps { (map.figure(Some(numbers([*case])))) } }
                }
            }
            @if !tables.is_empty() {
                h2 { "Plots" }
                p.note {
                    "Sizes, times and speeds are on logarithmic axes. Each line shows the median \
                     repeat, and its band spans the fastest to the slowest repeat. Dashed lines are \
                     completion mode. In the percentile charts, dotted lines are the time from post \
                     to completion in bandwidth mode, and the tooltip says if that completion is \
                     only local. 1 GB is 10⁹ bytes, and 1 KiB is 1024 bytes. The arrow keys step \
                     through a chart's values."
                    @if !self.common.is_empty() { " With " code { (self.common.join(" ")) } "." }
                }
                @for one in &sections { (section(one)) }
                h2 { "Results" }
                @for (heading, table, rows) in &tables {
                    @let about = |row: usize| {
                        let item = rows[row].0;
                        ((!item.row.missed.is_empty()).then_some("bad"), Some(numbers([item.number])))
                    };
                    div.group { h3 { (heading) } (table.html(about)) }
                }
            }
            h2 { "Environment" }
            @if !differences.is_empty() {
                (differences.html(|_| (None, None)))
                h3 { "In every run" }
            }
            (frame::facts(&shared))
        };
        frame::page(&self.title(), body)
    }

    fn comparison(comparison: &Comparison<'s>, number_of: &Numbers<'s>) -> Markup {
        let about = |row: usize| {
            let pair = &comparison.pairs[row];
            let rows = [pair.base, pair.new].map(|row| number_of[&std::ptr::from_ref(row)]);
            (pair.verdict.class(), Some(numbers(rows)))
        };
        let differences = comparison.differences();
        html! { div.group {
            h2 { (comparison.title()) }
            p.note { (with_code(&comparison.notes().join(" "))) }
            div.compared { @for one in comparison.sections(number_of) { (section(&one)) } }
            @if !differences.is_empty() { (differences.html(|_| (None, None))) br; }
            (comparison.table().html(about))
        } }
    }
}

fn page_case(item: &Item) -> PageCase {
    let row = item.row;
    let mut axes = Axes::from_iter(item.run.map(|run| ("run".into(), run.into())));
    axes.extend(axes::of(row.case));
    axes.push(("outcome".into(), row.outcome.to_string()));
    let path = row
        .stats
        .as_ref()
        .map_or_else(|| findings::marks(row), |stats| columns::path(&(*item, stats)));
    let bandwidth = row.stats.as_ref().and_then(|stats| stats.bytes_per_s);
    PageCase {
        words: format!("{} {} {path}", item.named(&row.id), row.outcome),
        axes,
        stack: item.stack().into_iter().map(String::from).collect(),
        bandwidth: bandwidth.map(bench_core::model::units::format_bandwidth),
        is_bad: outcomes::is_bad(row),
    }
}

fn section(section: &Section) -> Markup {
    html! {
        section.group {
            h3 { (section.title) }
            p.legend { @for (name, style, cases) in &section.legend {
                span data-cases=(numbers(cases.iter().copied())) {
                    svg width="28" height="12" { (style.sample()) } " " (name)
                }
            } }
            div.charts { @for chart in &section.charts { (chart.drawing().figure(None)) } }
            @if !section.more.is_empty() {
                details.group {
                    summary { "Percentiles and throughput at the other sizes" }
                    div.charts { @for chart in &section.more { (chart.drawing().figure(None)) } }
                }
            }
        }
    }
}
