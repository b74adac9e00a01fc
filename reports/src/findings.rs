//! The doctor's findings about a run's rows, each said once.

use std::collections::HashMap;

use bench_core::finding::Finding;

use crate::summary::{Row, Summary};

/// The rows that have one problem by one rule.
pub struct Group<'s> {
    /// The first row's, whose evidence stands for all.
    pub finding: &'s Finding,
    pub rows: Vec<&'s Row<'s>>,
}

/// The worst first, and otherwise in the order of their rows.
pub fn groups<'s>(summary: &'s Summary) -> Vec<Group<'s>> {
    let (mut groups, mut places) = (Vec::new(), HashMap::new());
    for row in &summary.rows {
        for finding in row.findings {
            let place = *places.entry((&finding.rule, &finding.problem)).or_insert_with(|| {
                groups.push(Group { finding, rows: Vec::new() });
                groups.len() - 1
            });
            let rows = &mut groups[place].rows;
            if rows.last().is_none_or(|last| last.id != row.id) {
                rows.push(row);
            }
        }
    }
    groups.sort_by_key(|group| group.finding.severity);
    groups
}

/// The names of the rules that found something in a row, each once, the likeliest cause first.
pub fn rules<'r>(row: &Row<'r>) -> Vec<&'r str> {
    let mut rules = Vec::new();
    for finding in row.findings {
        if !rules.contains(&finding.rule.as_str()) {
            rules.push(finding.rule.as_str());
        }
    }
    rules
}

/// What leads from a row to its findings: ` [rule]` for each.
pub fn marks(row: &Row) -> String {
    rules(row).iter().map(|rule| format!(" [{rule}]")).collect()
}
