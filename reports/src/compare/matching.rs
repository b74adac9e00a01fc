//! Which row is held against which.

use std::collections::HashSet;

use bench_core::words;

use super::{Comparison, Entry};
use crate::axes::{self, Axes};
use crate::summary::{Row, Summary};

/// The value on an axis of a case that does not set it.
const UNSET: &str = "default";
/// Beyond the first five, the axes that every tool's output tells.
const TOLD: [&str; 2] = ["threads", "bidirectional"];

impl<'s> Comparison<'s> {
    /// Matches two named runs by case. Another tool's cases match putget's by what that tool tells.
    pub fn of_runs(
        base: (&str, &'s Summary<'s>),
        new: (&str, &'s Summary<'s>),
        threshold: f64,
    ) -> Result<Self, String> {
        let is_imported = |summary: &Summary| summary.rows.iter().any(Row::is_imported);
        let is_loose = is_imported(base.1) != is_imported(new.1);
        let key = |row: &'s Row<'s>| {
            let mut axes = axes::of(row.case);
            let is_told = |name: &str| axes::FIRST.contains(&name) || TOLD.contains(&name);
            axes.retain(|(name, _)| !is_loose || is_told(name));
            (axes::id(&axes), row)
        };
        let [base, new] = [base, new].map(|(name, summary)| Entry {
            name: name.into(),
            summary,
            rows: summary.rows.iter().map(key).collect(),
        });
        Self::new(base, new, threshold, false)
    }

    /// Holds each value of an axis against one of them, by default the first.
    pub fn along(
        summary: &'s Summary<'s>,
        axis: &str,
        base: Option<&str>,
        threshold: f64,
    ) -> Result<Vec<Self>, String> {
        let cases: Vec<Axes> = summary.rows.iter().map(|row| axes::of(row.case)).collect();
        let axis = find_axis(axis, &cases)?;
        let cases = if axis == "memory" { without_automatic_working_set(cases) } else { cases };
        let split = cases.into_iter().zip(&summary.rows).map(|(mut axes, row)| {
            let place = axes.iter().position(|(name, _)| *name == axis);
            (place.map_or(UNSET.into(), |place| axes.remove(place).1), axes::id(&axes), row)
        });
        let mut groups = axes::group(split, |(value, ..)| value.clone());
        // Cases that the axis does not apply to, such as another back end's, take no part.
        let keys = axes::group(groups.iter().flat_map(|group| &group.1), |one| one.1.clone());
        let shared = keys.into_iter().filter(|(_, same)| same.len() > 1);
        let values: HashSet<String> =
            shared.flat_map(|(_, same)| same).map(|one| one.0.clone()).collect();
        groups.retain(|(value, _)| values.contains(value));
        if groups.is_empty() {
            return Err(format!("no two cases of the run differ in `{axis}` alone"));
        }
        let values: Vec<&String> = groups.iter().map(|(value, _)| value).collect();
        let first = base.map_or(Ok(0), |wanted| find_value(wanted, &axis, &values))?;
        let entry = |index: usize| Entry {
            name: format!("{axis}={}", groups[index].0),
            summary,
            rows: groups[index].1.iter().map(|(_, key, row)| (key.clone(), *row)).collect(),
        };
        let others = (0..groups.len()).filter(|&index| index != first);
        let all = others.map(|index| Self::new(entry(first), entry(index), threshold, true));
        Ok(all.flatten().collect())
    }
}

/// That working set comes with the memory pair, so it must not keep two pairs from matching. It
/// stays if it tells two cases apart.
fn without_automatic_working_set(cases: Vec<Axes>) -> Vec<Axes> {
    let mut plain = cases.clone();
    for axes in &mut plain {
        axes.retain(|(name, value)| (name.as_str(), value.as_str()) != ("working-set", "auto"));
    }
    if axes::distinct(&plain).len() == cases.len() { plain } else { cases }
}

/// Takes `library`, `option.library`, `UCX_TLS` and `env.UCX_TLS` alike.
fn find_axis(wanted: &str, cases: &[Axes]) -> Result<String, String> {
    let all = axes::group(cases.iter().flatten(), |(name, _)| name.clone());
    let varies = |same: &[&(String, String)]| {
        same.len() < cases.len() || same.iter().any(|one| one.1 != same[0].1)
    };
    let names: Vec<String> =
        all.into_iter().filter(|(_, same)| varies(same)).map(|(name, _)| name).collect();
    if names.is_empty() {
        return Err("the run has one case, so there is no axis to compare along".into());
    }
    let short = wanted.trim().trim_start_matches("option.");
    let end = format!(".{}", short.to_lowercase());
    let ending: Vec<&String> =
        names.iter().filter(|name| name.to_lowercase().ends_with(&end)).collect();
    words::choose("axis", short, &names).or_else(|_| match ending[..] {
        [only] => Ok(only.clone()),
        _ => Err(words::unknown("axis that varies in this run:", wanted, &names)),
    })
}

/// A part of a long value, such as a library's path, will do.
fn find_value(wanted: &str, axis: &str, values: &[&String]) -> Result<usize, String> {
    let exact = values.iter().position(|value| value.eq_ignore_ascii_case(wanted));
    let partial: Vec<usize> = (0..values.len()).filter(|&n| values[n].contains(wanted)).collect();
    let only = if let [only] = partial[..] { Some(only) } else { None };
    exact.or(only).ok_or_else(|| words::unknown(&format!("value of {axis}"), wanted, values))
}
