//! report.html: one page, with no script and nothing to fetch.

mod axis;
mod chart;
mod plots;

use std::collections::BTreeSet;

use bench_core::{Result, Side};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::columns::columns;
use crate::findings::{self, Group};
use crate::summary::Summary;

pub fn html(summary: &Summary) -> Result<String> {
    let header = &summary.run.header;
    let common = summary.common_details();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "putget: " (header.name) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "putget: " (header.name) }
                p.verdict.bad[!summary.is_success()] { (summary.tally()) }
                p.note { "Started " (header.started) " by putget " (header.putget) "." }
                (problems(summary))
                @if summary.measured().next().is_some() {
                    h2 { "Plots" }
                    p.note {
                        "Both axes are logarithmic. Completion mode is dashed; among the percentiles, \
                         bandwidth mode's time from post to completion is dotted. GB is 10⁹ bytes, and \
                         KiB 1024."
                        @if !common.is_empty() { " With " code { (common.join(" ")) } "." }
                    }
                    (plots::sections(summary)?)
                    h2 { "Figures" }
                    (figures(summary))
                }
                h2 { "Environment" }
                (environment(summary))
            }
        }
    };
    Ok(page.into_string())
}

fn problems(summary: &Summary) -> Markup {
    html! {
        @for row in &summary.rows {
            @for miss in &row.missed {
                p.problem.bad { b { "missed" } " " code { (row.id) } ": " (miss) }
            }
        }
        @for rows in summary.unmeasured() {
            @let is_failure = rows[0].outcome.is_failure();
            details.problem.bad[is_failure] open[is_failure] {
                summary { b { (rows.len()) " " (rows[0].outcome) } ": " (rows[0].reason) }
                ul { @for row in &rows { li { code { (row.id) } (findings::marks(row)) } } }
                @for side in Side::BOTH {
                    @if let Some(log) = rows[0].log.filter(|log| !log[side].is_empty()) {
                        p { "The " (side) " printed:" }
                        pre { (log[side].join("\n")) }
                    }
                }
            }
        }
        @for Group { finding, rows } in findings::groups(summary) {
            div.problem {
                b { "[" (finding.rule) "] " (finding.severity) } ": " (finding.problem)
                ul { @for evidence in &finding.evidence { li { (evidence) } } }
                p { b { "Fix" } ": " (finding.fix) }
                details {
                    summary { "Cases: " (rows.len()) }
                    ul { @for row in &rows { li { code { (row.id) } } } }
                }
            }
        }
        @for warning in crate::warnings(summary) { p.problem { (warning) } }
    }
}

fn figures(summary: &Summary) -> Markup {
    let columns = columns(summary);
    html! {
        div.wide { table {
            thead { tr { @for column in &columns { th.number[column.is_number] { (column.title) } } } }
            tbody {
                @for row in 0..summary.measured().count() {
                    tr { @for column in &columns { td.number[column.is_number] { (column.cells[row]) } } }
                }
            }
        } }
    }
}

fn environment(summary: &Summary) -> Markup {
    let hosts = &summary.run.hosts;
    let sides = || {
        summary.measured().flat_map(|(row, figures)| {
            Side::BOTH.map(|side| (row.case.transport.as_str(), &figures.trials[0].sides[side]))
        })
    };
    let libraries: BTreeSet<_> =
        sides().map(|(transport, facts)| (transport, &facts.library)).collect();
    let devices: BTreeSet<_> = sides().flat_map(|(_, facts)| &facts.devices).collect();
    let one_host = hosts.initiator == hosts.target;
    html! {
        div.wide { table { tbody {
            @for (transport, library) in libraries { tr { th { (transport) } td { (library) } } }
            @for device in devices { tr { th { "device" } td { (device) } } }
            @for side in &Side::BOTH[..if one_host { 1 } else { 2 }] {
                @for (name, value) in hosts[*side].facts.iter().chain(&hosts[*side].env) {
                    tr { th { @if !one_host { (side) " " } (name) } td { (value) } }
                }
            }
        } } }
    }
}
