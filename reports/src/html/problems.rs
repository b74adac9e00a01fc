//! What went wrong in a run, and why.

use bench_core::Side;
use maud::{Markup, html};

use super::Numbers;
use crate::findings::{self, Group};
use crate::row::Row;
use crate::summary::Summary;
use crate::text::{count, numbers, with_code};

/// Renders the problems of one run. `lead` is the prefix of each problem.
pub fn of<'s>(lead: &str, summary: &'s Summary<'s>, number_of: &Numbers<'s>) -> Markup {
    let about =
        |rows: &[&Row<'s>]| numbers(rows.iter().map(|&row| number_of[&std::ptr::from_ref(row)]));
    let cases = |rows: &[&Row<'s>]| {
        html! {
            ul { @for &row in rows { li data-cases=(about(&[row])) { code { (row.id) } (findings::marks(row)) } } }
        }
    };
    let warned = |kind| {
        let rows = summary
            .measured()
            .filter(|(_, stats)| stats.warnings.iter().any(|one| one.kind == kind));
        about(&rows.map(|(row, _)| row).collect::<Vec<_>>())
    };
    html! {
        div.tall {
            @for row in &summary.rows {
                @for slow in &row.outliers {
                    p.problem.bad data-cases=(about(&[row])) { (lead) b { (slow) } " in " code { (row.id) } }
                }
                @for miss in &row.missed {
                    p.problem.bad data-cases=(about(&[row])) { (lead) b { "missed" } " " code { (row.id) } ": " (miss) }
                }
            }
            @for rows in summary.unmeasured() {
                @let is_failure = rows[0].outcome.is_failure();
                details.problem.bad[is_failure] open[is_failure] data-cases=(about(&rows)) {
                    summary { (lead) b { (rows.len()) " " (rows[0].outcome) } ": " (with_code(rows[0].reason)) }
                    (cases(&rows))
                    @for side in Side::BOTH {
                        @if let Some(log) = rows[0].log.filter(|log| !log[side].is_empty()) {
                            details { summary { "What the " (side) " printed" } pre { (log[side].join("\n")) } }
                        }
                    }
                }
            }
        }
        @for Group { finding, rows } in findings::groups(summary) {
            div.problem data-cases=(about(&rows)) {
                (lead) b { "[" (finding.rule) "] " (finding.severity) } ": " (with_code(&finding.problem))
                p { b { "Fix" } ": " (with_code(&finding.fix)) }
                details {
                    summary { "Show evidence and " (count(rows.len(), "case")) }
                    ul { @for evidence in &finding.evidence { li { (with_code(evidence)) } } }
                    (cases(&rows))
                }
            }
        }
        @for note in &summary.run.header.notes { p.problem { (lead) (with_code(note)) } }
        @for (warning, rows) in summary.warnings() {
            p.problem data-cases=(warned(warning.kind)) { (lead) (with_code(&crate::table::describe(warning, rows))) }
        }
        @for note in summary.import_notes() { p.problem { (lead) (note) } }
    }
}
