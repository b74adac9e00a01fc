//! Summarises a run's trials as one row for each case.

use std::collections::HashMap;

use bench_core::Result;
use bench_core::model::case::Case;
use bench_core::model::record::{Run, TrialRecord, Warning};

use crate::row::Row;
use crate::stats::Stats;
use crate::{axes, expect, text};

pub struct Summary<'r> {
    pub(crate) run: &'r Run,
    pub(crate) rows: Vec<Row<'r>>,
}

impl<'r> Summary<'r> {
    pub fn of(run: &'r Run) -> Result<Self> {
        let mut trials: HashMap<&str, Vec<&TrialRecord>> = HashMap::new();
        run.trials.iter().for_each(|trial| trials.entry(&trial.case).or_default().push(trial));
        let row = |case: &'r Case| {
            let id = case.id();
            let trials = trials.get(id.as_str()).map_or(&[][..], Vec::as_slice);
            Row::of(run, id, case, trials).map(|row| Row { missed: expect::missed(&row), ..row })
        };
        Ok(Self { run, rows: run.header.plan.iter().map(row).collect::<Result<_>>()? })
    }

    /// Whether the run was interrupted or killed before it finished.
    pub fn is_cut_short(&self) -> bool {
        let is_short =
            |row: &Row| row.log.is_none() || row.stats.as_ref().is_some_and(|f| f.is_cut_short);
        self.run.was_interrupted || self.rows.iter().any(is_short)
    }

    /// A run succeeds if it finished, nothing failed, every expectation was met, and at least one
    /// case was measured or had its expected outcome.
    pub fn is_success(&self) -> bool {
        let counts = |row: &Row| row.stats.is_some() || row.case.expects_an_outcome();
        !self.is_cut_short()
            && self.rows.iter().any(counts)
            && !self.rows.iter().any(Row::is_failure)
    }

    /// A line for each expectation that was missed.
    pub fn misses(&self) -> Vec<String> {
        let lines = |row: &Row| {
            Vec::from_iter(row.missed.iter().map(|miss| format!("{miss} ({})", row.id)))
        };
        self.rows.iter().flat_map(lines).collect()
    }

    /// Counts the outcomes, such as `54 measured, 2 skipped, 1 crashed`.
    pub(crate) fn tally(&self) -> String {
        let mut parts = vec![text::tally(self.rows.iter().map(|row| row.outcome))];
        let missing = self.rows.iter().filter(|row| !row.missed.is_empty()).count();
        parts.extend((missing > 0).then(|| format!("{missing} missed an expectation")));
        if self.is_cut_short() {
            let planned = |row: &Row| row.trials.len().max(row.case.effort.repeats as usize);
            let planned: usize = self.rows.iter().map(planned).sum();
            let measured = self.run.trials.iter().flat_map(|trial| &trial.measurement);
            let whole = measured.filter(|trial| !trial.is_cut_short).count();
            parts.push(match whole < planned {
                true => format!("cut short after {whole} of {}", text::count(planned, "trial")),
                false => "interrupted after all planned trials".into(),
            });
        }
        parts.join(", ")
    }

    /// The rows without results, grouped by outcome and reason, with the worst outcome first.
    pub(crate) fn unmeasured(&self) -> Vec<Vec<&Row<'r>>> {
        let mut rows: Vec<&Row> = self.rows.iter().filter(|row| row.stats.is_none()).collect();
        rows.sort_by_key(|row| (std::cmp::Reverse(row.outcome), row.reason));
        let same = |a: &&Row, b: &&Row| (a.outcome, a.reason) == (b.outcome, b.reason);
        rows.chunk_by(same).map(<[_]>::to_vec).collect()
    }

    pub(crate) fn measured(&self) -> impl Iterator<Item = (&Row<'r>, &Stats<'r>)> + Clone {
        self.rows.iter().filter_map(|row| Some((row, row.stats.as_ref()?)))
    }

    /// One warning of each kind that any row has, with the number of such rows.
    pub(crate) fn warnings(&self) -> Vec<(&Warning, usize)> {
        let mut all: Vec<&Warning> =
            self.measured().flat_map(|(_, stats)| &stats.warnings).collect();
        all.sort_by_key(|warning| warning.kind);
        all.chunk_by(|a, b| a.kind == b.kind).map(|same| (same[0], same.len())).collect()
    }

    /// The assumptions that `import` made. Each is listed once, with the first place where it
    /// applied.
    pub(crate) fn import_notes(&self) -> Vec<String> {
        let trials = self.measured().flat_map(|(_, stats)| &stats.trials);
        let imported = trials.flat_map(|trial| &trial.imported);
        let notes = imported.flat_map(|row| row.notes.iter().map(|note| (note, &row.source)));
        let line = |(note, same): (_, Vec<(_, &String)>)| match same.len() - 1 {
            0 => format!("{}: {note}", same[0].1),
            more => format!("{} and {}: {note}", same[0].1, text::count(more, "more row")),
        };
        axes::group(notes, |(note, _)| *note).into_iter().map(line).collect()
    }
}
