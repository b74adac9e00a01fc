//! The grid that shows which pairs of memory kinds work with which transport.

use bench_core::model::units::format_bandwidth;
use maud::{Markup, html};

use crate::axes::{distinct, group};
use crate::report::{Item, Report};
use crate::row::Row;
use crate::text::{numbers, tally};

pub fn grid(report: &Report) -> Markup {
    let transport = |item: &Item| item.named(&item.row.case.transport);
    let transports = distinct(report.items.iter().map(transport));
    html! {
        div.wide { table.grid {
            thead { tr { th { "source:destination" } @for name in &transports { th { (name) } } } }
            tbody { @for (memory, items) in group(&report.items, |item| item.row.case.memory) {
                tr data-cases=(numbers(items.iter().map(|item| item.number))) {
                    th { (memory) }
                    @for name in &transports {
                        (cell(&items.iter().copied().filter(|item| transport(item) == *name).collect::<Vec<_>>()))
                    }
                }
            } }
        } }
    }
}

pub fn is_bad(row: &Row) -> bool {
    row.is_failure() || row.outcome.is_failure()
}

/// The page's script writes the same text again for the cases that pass the filter.
fn cell(items: &[&Item]) -> Markup {
    let rows = || items.iter().map(|item| item.row);
    let best =
        rows().flat_map(|row| &row.stats).filter_map(|stats| stats.bytes_per_s).reduce(f64::max);
    let (class, sign) = match rows().find(|row| row.stats.is_some()) {
        _ if items.is_empty() => return html! { td {} },
        _ if rows().any(is_bad) => ("bad", "✕"),
        Some(_) => ("good", "✓"),
        None => ("idle", "–"),
    };
    let unmeasured = rows().filter(|row| row.stats.is_none());
    let mut problems = distinct(unmeasured.map(|row| format!("{} {}", row.case.op, row.outcome)));
    problems
        .extend(rows().any(|row| !row.missed.is_empty()).then(|| "missed an expectation".into()));
    html! {
        td class=(class) data-outcomes=(numbers(items.iter().map(|item| item.number))) title=[(!problems.is_empty()).then(|| problems.join(", "))] {
            (sign) " " (tally(rows().map(|row| row.outcome)))
            @if let Some(best) = best { br; "up to " (format_bandwidth(best)) }
        }
    }
}
