//! The run as text for a terminal.

use bench_core::record::Outcome;
use comfy_table::{CellAlignment, Table, presets};

use crate::columns::columns;
use crate::findings::{self, Group};
use crate::summary::{Row, Summary};

/// Of the cases that share a skip or a finding, this many are named. The files have them all.
const NAMED: usize = 2;

/// What libraries print must not steer the terminal.
fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// One line for each case, or for the first few if it may be `brief`.
fn name(rows: &[&Row], brief: bool, marks: fn(&Row) -> String) -> Vec<String> {
    let named = if brief && rows.len() > NAMED + 1 { NAMED } else { rows.len() };
    let lines = rows[..named].iter().map(|row| plain(&format!("    {}{}", row.id, marks(row))));
    let rest = (rows.len() > named).then(|| format!("    and {} more", rows.len() - named));
    lines.chain(rest).collect()
}

pub fn table(summary: &Summary) -> String {
    let mut lines = Vec::new();
    let columns = columns(summary);
    if let Some(first) = columns.first() {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(columns.iter().map(|column| column.title));
        for row in 0..first.cells.len() {
            table.add_row(columns.iter().map(|column| plain(&column.cells[row])));
        }
        for (column, shown) in columns.iter().zip(table.column_iter_mut()) {
            shown.set_padding((0, 2));
            shown.set_cell_alignment(if column.is_number {
                CellAlignment::Right
            } else {
                CellAlignment::Left
            });
        }
        lines.extend([table.trim_fmt(), String::new()]);
        let common = summary.common_details();
        if !common.is_empty() {
            lines.push(format!("With {}.", common.join(" ")));
        }
    }
    for rows in summary.unmeasured() {
        let (outcome, reason) = (rows[0].outcome, plain(rows[0].reason));
        lines.push(format!("{outcome}: {reason}"));
        lines.extend(name(&rows, outcome == Outcome::Skipped, findings::marks));
    }
    for row in &summary.rows {
        lines.extend(
            row.missed.iter().map(|miss| format!("missed: {}\n    {}", plain(miss), row.id)),
        );
    }
    for Group { finding, rows } in findings::groups(summary) {
        let labelled = |label: &str, text: &str| format!("    {label}: {}", plain(text));
        lines.push(plain(&format!("[{}] {}: {}", finding.rule, finding.severity, finding.problem)));
        lines.extend(name(&rows, true, |_| String::new()));
        lines.extend(finding.evidence.iter().map(|evidence| labelled("evidence", evidence)));
        lines.push(labelled("fix", &finding.fix));
    }
    lines.push(format!("{}: {}", plain(&summary.run.header.name), summary.tally()));
    lines.join("\n")
}

/// One line for each kind of warning that the table marks.
pub fn warnings(summary: &Summary) -> Vec<String> {
    let line = |(warning, count): (&bench_core::record::Warning, usize)| {
        let cases = if count == 1 { "case" } else { "cases" };
        format!("[{}] in {count} {cases}: {}", warning.kind, warning.message)
    };
    summary.warnings().into_iter().map(line).collect()
}
