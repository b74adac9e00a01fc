//! Fits a results table to the terminal's width, without ever breaking a row.

use crate::axes::{distinct, group};
use crate::columns::{self, Keys};
use crate::report::Measured;
use crate::terminal::{Terminal, Tone};
use crate::text::{Column, Table};

/// When nothing else helps, these columns are left out in this order. The CSV has them all.
const EXPENDABLE: [&str; 8] =
    ["spread", "per block", "max", "p99.9", "of limit", "message rate", "p99", "p50"];

/// How much of each row's text is moved to numbered notes below the table.
#[derive(Clone, Copy, PartialEq)]
enum Notes {
    None,
    Paths,
    PathsAndSettings,
}

struct Layout {
    heading: String,
    table: String,
    notes: Vec<String>,
}

fn layout(rows: &[Measured], notes: Notes, left_out: &[&str]) -> Layout {
    let Keys { heading, first, mut settings, with } = columns::keys(rows);
    let mut texts: Vec<String> = rows.iter().map(columns::path).collect();
    if notes == Notes::PathsAndSettings && !std::mem::take(&mut settings).is_empty() {
        let joined = |(path, with): (String, String)| {
            if with.is_empty() { path } else { format!("{with}: {path}") }
        };
        texts = texts.into_iter().zip(with).map(joined).collect();
    }
    let different = distinct(texts.iter());
    let number =
        |text| (1 + different.iter().position(|known| *known == text).unwrap_or(0)).to_string();
    let (last, notes) = match (&different[..], notes) {
        ([only], _) => (None, vec![format!("path: {only}")]),
        (_, Notes::None) => (Some(Column::words("path", texts.clone())), Vec::new()),
        _ => (
            Some(Column::numeric("note", texts.iter().map(number))),
            (1..).zip(&different).map(|(number, text)| format!("{number}: {text}")).collect(),
        ),
    };
    let figures =
        columns::figures(rows).into_iter().filter(|column| !left_out.contains(&column.title()));
    let table = Table::new(first.into_iter().chain(settings).chain(figures).chain(last));
    Layout { heading, table: table.terminal(), notes }
}

/// Returns the lines of a table, or of several if one would be too wide.
pub fn lines(rows: &[Measured], terminal: Terminal) -> Vec<String> {
    let fits =
        |layout: &Layout| layout.table.lines().all(|line| line.chars().count() <= terminal.width());
    let mut whole = [Notes::None, Notes::Paths].into_iter().map(|notes| layout(rows, notes, &[]));
    let Layout { heading, table, notes } = match whole.find(fits) {
        Some(layout) => layout,
        None => {
            // What is the same in all rows of a part moves to its heading.
            let keys: [fn(&Measured) -> String; 2] =
                [|row| row.0.row.case.memory.to_string(), |row| row.0.row.case.op.to_string()];
            let mut splits = keys.into_iter().map(|key| group(rows.iter().copied(), key));
            if let Some(parts) = splits.find(|parts| parts.len() > 1) {
                return parts.iter().flat_map(|(_, part)| lines(part, terminal)).collect();
            }
            let steps = (1..=3).map(|count| (Notes::Paths, count));
            let steps =
                steps.chain((0..=EXPENDABLE.len()).map(|count| (Notes::PathsAndSettings, count)));
            let mut narrower =
                steps.map(|(notes, count)| layout(rows, notes, &EXPENDABLE[..count]));
            narrower
                .find(fits)
                .unwrap_or_else(|| layout(rows, Notes::PathsAndSettings, &EXPENDABLE))
        }
    };
    let tones = rows.iter().map(|(item, stats)| match item.row {
        row if !row.missed.is_empty() => Tone::Bad,
        row if !row.findings.is_empty() || !stats.warnings.is_empty() => Tone::Warning,
        _ => Tone::Plain,
    });
    let table = table.lines().zip([Tone::Faint].into_iter().chain(tones));
    let mut lines = vec![terminal.line(Tone::Strong, &heading)];
    lines.extend(table.map(|(line, tone)| terminal.paint(tone, line.into())));
    lines.extend(notes.iter().map(|note| terminal.line(Tone::Faint, note)));
    lines.push(String::new());
    lines
}
