//! Decides which rows are repeats of one case. The median of unlike runs would describe none of them.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::builder::ImportedRow;
use crate::axes::group;

/// Repeats of one test do not differ by more than this factor.
const MAX_SPREAD: f64 = 3.0;

fn spread(rows: &[&mut ImportedRow]) -> f64 {
    let times = || rows.iter().map(|row| row.reported.ns_per_operation);
    times().fold(0.0, f64::max) / times().fold(f64::MAX, f64::min)
}

/// The id of a row's case without its size. All sizes of a table must be told apart alike.
fn series(row: &ImportedRow) -> String {
    bench_core::model::case::Case { size: 0, ..row.case.clone() }.id()
}

/// Tells apart the rows of one file. Where rows of one case differ in a setting or in their command,
/// that becomes a part of their ids. Rows that may still be different tests are numbered.
pub fn within_file(rows: &mut [ImportedRow]) {
    for (_, mut same_series) in group(rows.iter_mut(), |row| series(row)) {
        let mut names = BTreeSet::new();
        for (_, same) in group(same_series.iter(), |row| row.case.size) {
            let differs = |name: &&str| {
                same.iter().any(|row| row.traits.get(name) != same[0].traits.get(name))
            };
            names.extend(same.iter().flat_map(|row| row.traits.keys().copied()).filter(differs));
        }
        // A setting says in a word what the command would say in a line.
        let settings = |row: &ImportedRow| {
            Vec::from_iter(
                names
                    .iter()
                    .filter(|name| **name != "command")
                    .map(|name| row.traits.get(name).cloned()),
            )
        };
        let by_settings = group(same_series.iter(), |row| (row.case.size, settings(row)));
        let command = |row: &ImportedRow| row.traits.get("command").cloned();
        if by_settings
            .iter()
            .all(|(_, same)| same.iter().all(|row| command(row) == command(same[0])))
        {
            names.remove("command");
        }
        for row in &mut same_series {
            for name in &names {
                row.traits.get(name).cloned().into_iter().for_each(|value| row.set(name, value));
            }
        }
    }
    for (_, mut same_series) in group(rows.iter_mut(), |row| series(row)) {
        let by_size = group(same_series.iter_mut().map(|row| &mut **row), |row| row.case.size);
        let factor = by_size.iter().map(|(_, same)| spread(same)).fold(1.0, f64::max);
        let mut seen = HashMap::new();
        for row in same_series {
            let times = *seen.entry(row.case.size).and_modify(|times| *times += 1).or_insert(1);
            let is_unsure = row.assumed.contains(&"op") || row.case.option("label").is_some();
            if times > 1 && (is_unsure || factor > MAX_SPREAD) {
                row.set("nth", times);
            }
            row.reported.notes.extend((factor > MAX_SPREAD).then(|| {
                format!(
                    "runs that look alike differ {factor:.0}-fold, so they are kept apart by nth=N"
                )
            }));
        }
    }
}

/// When files share a case, their cases get the file's name in their ids.
pub fn between_files(rows: &mut [(&str, ImportedRow)]) {
    let by_case = group(rows.iter(), |(_, row)| row.case.id());
    let shared = by_case.iter().filter(|(_, same)| same.iter().any(|one| one.0 != same[0].0));
    let ambiguous: HashSet<&str> = shared.flat_map(|(_, same)| same).map(|one| one.0).collect();
    for (file, row) in rows.iter_mut().filter(|(file, _)| ambiguous.contains(file)) {
        row.set("file", *file);
    }
}

/// Warns about the cases that `--merge` makes of files whose results are far apart.
pub fn check_merged(rows: &mut [(&str, ImportedRow)]) {
    for (_, mut same) in group(rows.iter_mut().map(|(_, row)| row), |row| row.case.id()) {
        let factor = spread(&same);
        same[0].reported.notes.extend((factor > MAX_SPREAD).then(|| {
            format!(
                "the merged files differ {factor:.0}-fold, so they may not be repeats of one test"
            )
        }));
    }
}
