//! What fails or is far slower than it should be, why, and the fix.

use bench_core::model::finding::Severity;
use bench_core::model::units::format_bandwidth;

use super::Answer;
use crate::axes::{distinct, group};
use crate::report::{Item, Report};
use crate::text::{and_list, count};

/// With more kinds of transfer than this, the sentence only counts the cases.
const MAX_NAMED: usize = 3;

pub fn of(report: &Report) -> Vec<Answer> {
    let likeliest = report.items.iter().filter_map(|item| Some((item, item.row.findings.first()?)));
    let serious = likeliest.filter(|(_, finding)| finding.severity <= Severity::Warning);
    let mut groups = group(serious, |(_, finding)| (&finding.rule, &finding.problem));
    groups.sort_by_key(|(_, same)| same[0].1.severity);
    let answer = |same: &[(&Item, &bench_core::model::finding::Finding)]| {
        let (items, finding) = (same.iter().map(|(item, _)| *item), same[0].1);
        let names = |with_memory: bool| {
            let name = |item: &Item| {
                let case = item.row.case;
                let memory = if with_memory { format!(" {}", case.memory) } else { String::new() };
                item.named(&format!("{} {}{memory}", case.transport, case.op))
            };
            distinct(items.clone().map(name))
        };
        let subject =
            match [true, false].map(names).into_iter().find(|names| names.len() <= MAX_NAMED) {
                Some(names) => format!("{} ({})", and_list(&names), count(same.len(), "case")),
                None => count(same.len(), "case"),
            };
        let best =
            items.clone().filter_map(|item| item.row.stats.as_ref()?.bytes_per_s).reduce(f64::max);
        let lead = match best {
            _ if items.clone().any(|item| item.row.outcome.is_failure()) => {
                format!("Failing: {subject}")
            }
            Some(best) => format!("Held back: {subject}, at up to {}", format_bandwidth(best)),
            None => format!("Not run: {subject}"),
        };
        let text = format!("{lead}. Why: {}. Fix: {}", finding.problem, finding.fix);
        Answer { text, cases: items.map(|item| item.number).collect() }
    };
    groups.iter().map(|(_, same)| answer(same)).collect()
}
