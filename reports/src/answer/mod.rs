//! The few sentences that answer what a run was made to find out.

mod fastest;
mod requests;
mod settings;
mod slow;

use crate::plots::{crossover, load};
use crate::report::{Measured, Report};

/// Each kind of answer has at most this many sentences.
const MAX_OF_A_KIND: usize = 6;

pub struct Answer {
    pub text: String,
    /// The cases that the sentence is about, for the page's filters.
    pub cases: Vec<usize>,
}

impl Answer {
    fn about<'s>(text: String, rows: impl IntoIterator<Item = &'s Measured<'s>>) -> Self {
        Self { text, cases: rows.into_iter().map(|(item, _)| item.number).collect() }
    }
}

pub fn of(report: &Report) -> Vec<Answer> {
    let measured = report.measured();
    let crossings = crossover::crossings(report).into_iter().map(|crossing| {
        Answer::about(format!("{}: {}.", crossing.name, crossing.result), &crossing.points)
    });
    let knees = load::sweeps(report).into_iter().filter_map(|sweep| {
        Some(Answer::about(format!("{}: {}.", sweep.name, sweep.knee()?.1), &sweep.points))
    });
    let kinds = [
        fastest::of(report, &measured),
        requests::of(&measured),
        crossings.collect(),
        settings::of(&measured),
        knees.collect(),
        slow::of(report),
    ];
    kinds.into_iter().flat_map(shortened).collect()
}

/// The row with the lowest mean time.
fn quickest(rows: Vec<Measured<'_>>) -> Option<Measured<'_>> {
    rows.into_iter().min_by(|a, b| a.1.mean_ns.total_cmp(&b.1.mean_ns))
}

fn shortened(mut answers: Vec<Answer>) -> Vec<Answer> {
    if answers.len() > MAX_OF_A_KIND {
        let rest = answers.split_off(MAX_OF_A_KIND - 1);
        let text = format!("The tables have {} more results of this kind.", rest.len());
        answers.push(Answer {
            text,
            cases: rest.into_iter().flat_map(|answer| answer.cases).collect(),
        });
    }
    answers
}

#[cfg(test)]
mod tests;
