//! Formats a run as text for a terminal: the tables, what went wrong, and last the answer.

mod fit;

use bench_core::model::finding::Severity;
use bench_core::model::outcome::Outcome;
use bench_core::model::record::Warning;
use bench_core::os::text::plain;

use crate::findings::{self, Group};
use crate::report::Report;
use crate::row::Row;
use crate::summary::Summary;
use crate::terminal::{Terminal, Tone};
use crate::text::count;

/// When many cases share a skip reason or a finding, only this many are listed. The output files list
/// them all.
const NAMED: usize = 2;

/// One line for each case. If `brief` is set, a long list is cut to its first few cases.
fn name(rows: &[&Row], brief: bool, marks: fn(&Row) -> String) -> Vec<(Tone, String)> {
    let named = if brief && rows.len() > NAMED + 1 { NAMED } else { rows.len() };
    let lines = rows[..named].iter().map(|row| format!("    {}{}", row.id, marks(row)));
    let rest = (rows.len() > named).then(|| format!("    and {} more", rows.len() - named));
    lines.chain(rest).map(|line| (Tone::Plain, line)).collect()
}

fn problems(summary: &Summary) -> Vec<(Tone, String)> {
    let mut lines = Vec::new();
    for rows in summary.unmeasured() {
        let is_skipped = rows[0].outcome == Outcome::Skipped;
        lines
            .push((if is_skipped { Tone::Faint } else { Tone::Bad }, rows[0].outcome_and_reason()));
        lines.extend(name(&rows, is_skipped, findings::marks));
    }
    for row in &summary.rows {
        for miss in &row.missed {
            lines.push((Tone::Bad, format!("missed: {miss}")));
            lines.extend(name(&[row], false, |_| String::new()));
        }
    }
    for row in summary.rows.iter().filter(|row| !row.outliers.is_empty()) {
        lines.extend(row.outliers.iter().map(|slow| (Tone::Bad, slow.clone())));
        lines.extend(name(&[row], false, |_| String::new()));
    }
    for Group { finding, rows } in findings::groups(summary) {
        let labelled = |label: &str, text: &str| (Tone::Plain, format!("    {label}: {text}"));
        let tone = if finding.severity == Severity::Error { Tone::Bad } else { Tone::Warning };
        lines.push((tone, format!("[{}] {}: {}", finding.rule, finding.severity, finding.problem)));
        lines.extend(name(&rows, true, |_| String::new()));
        lines.extend(finding.evidence.iter().map(|evidence| labelled("evidence", evidence)));
        lines.push(labelled("fix", &finding.fix));
    }
    lines
}

/// The tables, and the cases that failed or have findings.
pub fn table(summary: &Summary, terminal: Terminal) -> String {
    let tables = crate::columns::tables(Report::of(summary).measured());
    let mut lines: Vec<String> =
        tables.iter().flat_map(|rows| fit::lines(rows, terminal)).collect();
    lines.extend(problems(summary).iter().map(|(tone, text)| terminal.line(*tone, text)));
    lines.join("\n")
}

/// The answer, and the count of each outcome.
pub fn conclusion(summary: &Summary, terminal: Terminal) -> String {
    let answers = crate::answer::of(&Report::of(summary));
    let mut lines: Vec<String> =
        answers.iter().map(|answer| terminal.line(Tone::Strong, &answer.text)).collect();
    let tone = if summary.is_success() { Tone::Plain } else { Tone::Bad };
    lines.push(terminal.line(tone, &format!("{}: {}", summary.run.header.name, summary.tally())));
    lines.join("\n")
}

pub fn describe(warning: &Warning, cases: usize) -> String {
    format!("[{}] in {}: {}", warning.kind, count(cases, "case"), warning.message)
}

/// One line for each kind of warning that the table marks, and for each assumption that `import`
/// made.
pub fn warnings(summary: &Summary) -> Vec<String> {
    let line = |(warning, cases)| describe(warning, cases);
    let notes = summary.import_notes();
    summary.warnings().into_iter().map(line).chain(notes).map(|line| plain(&line)).collect()
}
