//! Formats a run as text for a terminal.

use bench_core::model::outcome::Outcome;
use bench_core::os::text::plain;

use crate::columns::{columns, local_times_note};
use crate::findings::{self, Group};
use crate::row::Row;
use crate::summary::Summary;
use crate::text::{Table, count};

/// When many cases share a skip reason or a finding, only this many are listed. The output files list
/// them all.
const NAMED: usize = 2;

/// One line for each case. If `brief` is set, a long list is cut to its first few cases.
fn name(rows: &[&Row], brief: bool, marks: fn(&Row) -> String) -> Vec<String> {
    let named = if brief && rows.len() > NAMED + 1 { NAMED } else { rows.len() };
    let lines = rows[..named].iter().map(|row| plain(&format!("    {}{}", row.id, marks(row))));
    let rest = (rows.len() > named).then(|| format!("    and {} more", rows.len() - named));
    lines.chain(rest).collect()
}

pub fn table(summary: &Summary) -> String {
    let mut lines = Vec::new();
    let common = summary.common_details();
    let table = Table::new(columns(&summary.measured().collect::<Vec<_>>(), &common));
    if !table.is_empty() {
        lines.extend([table.terminal(), String::new()]);
        lines
            .extend(local_times_note(summary.measured().map(|(_, stats)| stats)).map(String::from));
        if !common.is_empty() {
            lines.push(plain(&format!("With {}.", common.join(" "))));
        }
    }
    for rows in summary.unmeasured() {
        lines.push(plain(&rows[0].outcome_and_reason()));
        lines.extend(name(&rows, rows[0].outcome == Outcome::Skipped, findings::marks));
    }
    for row in &summary.rows {
        lines.extend(
            row.missed.iter().map(|miss| format!("missed: {}\n    {}", plain(miss), row.id)),
        );
    }
    for row in summary.rows.iter().filter(|row| !row.outliers.is_empty()) {
        lines.extend(row.outliers.iter().map(|slow| plain(slow)));
        lines.extend(name(&[row], false, |_| String::new()));
    }
    for Group { finding, rows } in findings::groups(summary) {
        let labelled = |label: &str, text: &str| format!("    {label}: {}", plain(text));
        lines.push(plain(&format!("[{}] {}: {}", finding.rule, finding.severity, finding.problem)));
        lines.extend(name(&rows, true, |_| String::new()));
        lines.extend(finding.evidence.iter().map(|evidence| labelled("evidence", evidence)));
        lines.push(labelled("fix", &finding.fix));
    }
    lines.extend(crate::answer::lines(summary).iter().map(|line| plain(line)));
    lines.push(format!("{}: {}", plain(&summary.run.header.name), summary.tally()));
    lines.join("\n")
}

/// One line for each kind of warning that the table marks, and for each assumption that `import`
/// made.
pub fn warnings(summary: &Summary) -> Vec<String> {
    let line = |(warning, cases): (&bench_core::model::record::Warning, usize)| {
        format!("[{}] in {}: {}", warning.kind, count(cases, "case"), warning.message)
    };
    let notes = summary.import_notes();
    summary.warnings().into_iter().map(line).chain(notes).map(|line| plain(&line)).collect()
}
