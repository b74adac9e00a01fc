//! For each setting that a run sweeps, which value wins over which sizes and by how much.

use std::collections::HashMap;

use bench_core::model::units::format_size;

use super::Answer;
use crate::axes::{self, distinct, group};
use crate::cost::format_ratio;
use crate::report::Measured;
use crate::statistics::{extent, median};
use crate::text::and_list;

/// These change the work that is done, so none of their values is better than another.
const NOT_CHOICES: [&str; 11] = [
    "blocks",
    "rate",
    "arrivals",
    "gap",
    "payload",
    "bidirectional",
    "pattern",
    "working-set",
    "file",
    "nth",
    "assumed",
];
/// A value loses only if it is at least this much slower than the best, and in every repeat.
const MIN_GAIN: f64 = 1.05;
const MAX_NAMED: usize = 4;

/// The result at one size.
struct Contest {
    size: u64,
    /// The values that do not lose. The list is empty if none does.
    winners: Vec<String>,
    /// How many times faster the best value is than the best of the losers.
    gain: f64,
}

fn contest(size: u64, entries: &[(String, &Measured)]) -> Contest {
    let costs: Vec<_> = entries
        .iter()
        .map(|(_, row)| row.0.row.costs())
        .map(|all| (median(all.clone()), extent(all)))
        .collect();
    let (best, (_, its_slowest)) =
        costs.iter().copied().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
    let loses = |(typical, (fastest, _)): &(f64, (f64, f64))| {
        *typical >= MIN_GAIN * best && *fastest > its_slowest
    };
    let gain = costs.iter().filter(|cost| loses(cost)).map(|cost| cost.0 / best).reduce(f64::min);
    let winners = entries.iter().zip(&costs).filter(|(_, cost)| gain.is_some() && !loses(cost));
    Contest {
        size,
        winners: winners.map(|((value, _), _)| value.clone()).collect(),
        gain: gain.unwrap_or(1.0),
    }
}

/// Describes neighbouring sizes that have the same winners.
fn stretch(same: &[Contest]) -> String {
    let sizes = match [same[0].size, same[same.len() - 1].size].map(format_size) {
        [first, last] if first == last => format!("at {first}"),
        [first, last] => format!("from {first} to {last}"),
    };
    let (least, most) = extent(same.iter().map(|contest| contest.gain));
    let gains = distinct([least, most].map(format_ratio)).join(" to ");
    match &same[0].winners[..] {
        [] => format!("no value clearly wins {sizes}"),
        [only] => format!("{only} wins {sizes}, {gains} times as fast"),
        [first, .., last] if same[0].winners.len() > MAX_NAMED => {
            format!(
                "{} values, {first} to {last}, win {sizes}, {gains} times as fast",
                same[0].winners.len()
            )
        }
        several => format!("{} win {sizes}, {gains} times as fast", and_list(several)),
    }
}

/// The sweeps with the largest gains come first.
pub fn of(measured: &[Measured]) -> Vec<Answer> {
    let all: Vec<HashMap<String, String>> =
        measured.iter().map(|row| axes::of(row.0.row.case).into_iter().collect()).collect();
    let mut names = distinct(all.iter().flat_map(HashMap::keys).map(String::as_str));
    names.retain(|name| !axes::FIRST.contains(name) && !NOT_CHOICES.contains(name));
    names.sort_unstable();
    let mut answers = Vec::new();
    for name in names {
        let entries = measured
            .iter()
            .zip(&all)
            .map(|(row, axes)| (axes.get(name).map_or(axes::UNSET, |value| value).to_owned(), row));
        let series = |(_, (item, _)): &(String, &Measured)| {
            item.named(&axes::id_without(item.row.case, &[name, "size"]))
        };
        for (series, entries) in group(entries, series) {
            let mut by_size = group(entries, |(_, row)| row.0.row.case.size);
            by_size.retain(|(_, entries)| entries.len() > 1);
            by_size.sort_by_key(|(size, _)| *size);
            let contests: Vec<Contest> =
                by_size.iter().map(|(size, entries)| contest(*size, entries)).collect();
            let stretches: Vec<String> =
                contests.chunk_by(|a, b| a.winners == b.winners).map(stretch).collect();
            let text = format!("{} in {series}: {}.", axes::title(name), stretches.join("; "));
            let rows = by_size.iter().flat_map(|(_, entries)| entries).map(|(_, row)| *row);
            let gain = contests.iter().map(|contest| contest.gain).reduce(f64::max);
            answers.extend(gain.map(|gain| (gain, Answer::about(text, rows))));
        }
    }
    answers.sort_by(|a, b| b.0.total_cmp(&a.0));
    answers.into_iter().map(|(_, answer)| answer).collect()
}
