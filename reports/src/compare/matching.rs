//! Decides which rows are compared with each other.

use std::collections::{HashMap, HashSet};

use bench_core::model::choices;

use super::{Comparison, Design, Entry, Match};
use crate::axes::{self, Axes, UNSET};
use crate::gate::GateConfig;
use crate::row::Row;
use crate::summary::Summary;

/// The axes, in addition to [`axes::FIRST`], on which an imported case must agree with putget's.
const REPORTED_AXES: [&str; 3] = ["threads", "bidirectional", "rate"];

type Rows<'s> = Vec<&'s Row<'s>>;

impl<'s> Comparison<'s> {
    /// Matches two named runs by case.
    pub fn of_runs(runs: [(&str, &'s Summary<'s>); 2], rules: GateConfig) -> Result<Self, String> {
        let [base, new] = runs.map(|(_, summary)| summary);
        let rows = [base, new].map(|summary| Vec::from_iter(&summary.rows));
        let is_imported = |summary: &Summary| summary.rows.iter().any(Row::is_imported);
        let pairings = [base, new].map(|summary| summary.run.header.pairing);
        let (mut design, mut setting) = (Design::of_two_runs(base, new), None);
        let mut matches = if pairings[0].is_some() && pairings[0] == pairings[1] {
            design = Design::Paired;
            base.rows.iter().zip(&new.rows).map(|(a, b)| (shared_id([a, b]), [a, b])).collect()
        } else if is_imported(base) != is_imported(new) {
            match_loosely(&rows)
        } else {
            let mut matches = match_by(&rows, |_| true);
            if let Some((axis, more)) = match_across_a_setting(&rows, &matches, &rules) {
                setting = Some(axis);
                matches.extend(more);
            }
            matches
        };
        matches.retain(|one| has_one_unit(one, &rules));

        let entries = [0, 1].map(|side| {
            let (name, summary) = runs[side];
            Entry { name: name.into(), summary, rows: rows[side].clone() }
        });
        if matches.is_empty() {
            let [base, new] = entries.map(|Entry { name, rows, .. }| match rows.first() {
                Some(row) => format!("{name} starts with `{}`", row.id),
                None => format!("{name} is empty"),
            });
            return Err(format!("the runs have no case in common: {base}, and {new}"));
        }
        Ok(Self { setting, ..Self::new(entries, matches, rules, design) })
    }

    /// Compares each value of an axis with the `base` value, which by default is the first.
    pub fn along(
        summary: &'s Summary<'s>,
        axis: &str,
        base: Option<&str>,
        rules: GateConfig,
    ) -> Result<Vec<Self>, String> {
        let cases: Vec<Axes> = summary.rows.iter().map(|row| axes::of(row.case)).collect();
        let axis = find_axis(axis, &cases)?;
        let cases = if axis == "memory" { without_automatic_working_set(cases) } else { cases };
        let split = cases.into_iter().zip(&summary.rows).map(|(mut axes, row)| {
            let place = axes.iter().position(|(name, _)| *name == axis);
            (place.map_or(UNSET.into(), |place| axes.remove(place).1), axes::id(&axes), row)
        });
        let mut groups = axes::group(split, |(value, ..)| value.clone());
        // Cases that the axis does not apply to, such as those of another back end, are left out.
        let keys = axes::group(groups.iter().flat_map(|group| &group.1), |one| one.1.clone());
        let shared = keys.into_iter().filter(|(_, same)| same.len() > 1);
        let values: HashSet<String> =
            shared.flat_map(|(_, same)| same).map(|one| one.0.clone()).collect();
        groups.retain(|(value, _)| values.contains(value));
        let values: Vec<&String> = groups.iter().map(|(value, _)| value).collect();
        let first = base.filter(|_| !groups.is_empty());
        let first = first.map_or(Ok(0), |wanted| find_value(wanted, &axis, &values))?;

        let entry = |index: usize| Entry {
            name: format!("{axis}={}", groups[index].0),
            summary,
            rows: groups[index].1.iter().map(|(.., row)| *row).collect(),
        };
        let against_first = |index: usize| {
            let bases: HashMap<_, _> =
                groups[first].1.iter().map(|(_, key, row)| (key, *row)).collect();
            let matches = groups[index]
                .1
                .iter()
                .filter_map(|(_, key, row)| Some((key.clone(), [*bases.get(key)?, *row])));
            let matches: Vec<Match> = matches.filter(|one| has_one_unit(one, &rules)).collect();
            let entries = [entry(first), entry(index)];
            (!matches.is_empty()).then(|| Self::new(entries, matches, rules, Design::Interleaved))
        };
        let all: Vec<Self> =
            (0..groups.len()).filter(|&index| index != first).filter_map(against_first).collect();
        if all.is_empty() {
            return Err(format!(
                "no two cases of the run differ in `{axis}` alone and have results in the same unit"
            ));
        }
        Ok(all)
    }
}

/// Whether both rows have the same unit. A time is never compared with a bandwidth.
fn has_one_unit((_, [base, new]): &Match, rules: &GateConfig) -> bool {
    rules.metric.unit(base.case) == rules.metric.unit(new.case)
}

/// The id of a case with just the axes on which two rows agree.
fn shared_id(rows: [&Row; 2]) -> String {
    let [base, mut new] = rows.map(|row| axes::of(row.case));
    new.retain(|axis| base.contains(axis));
    axes::id(&new)
}

/// Matches every pair of rows that agree on all the axes for which `counts` returns true.
fn match_by<'s>([base, new]: &[Rows<'s>; 2], counts: impl Fn(&str) -> bool) -> Vec<Match<'s>> {
    let key = |row: &Row| {
        let mut axes = axes::of(row.case);
        axes.retain(|(name, _)| counts(name));
        axes::id(&axes)
    };
    let bases: HashMap<String, Rows> =
        axes::group(base.iter().copied(), |row| key(row)).into_iter().collect();
    let matches = |&row: &&'s Row<'s>| {
        let key = key(row);
        let bases = bases.get(&key).into_iter().flatten();
        bases.map(move |&base| (key.clone(), [base, row]))
    };
    new.iter().flat_map(matches).collect()
}

/// Matches imported cases with putget's on the axes that the other tool reports. If several rows
/// match, those with the same window are preferred, and each remaining match gets its own line.
fn match_loosely<'s>(rows: &[Rows<'s>; 2]) -> Vec<Match<'s>> {
    let all = match_by(rows, |name| axes::FIRST.contains(&name) || REPORTED_AXES.contains(&name));
    let settle = |(_, mut same): (_, Vec<Match<'s>>)| {
        let has_one_window = |(_, [base, new]): &Match| base.case.window == new.case.window;
        if same.iter().any(has_one_window) {
            same.retain(has_one_window);
        }
        if same.len() > 1 {
            same.iter_mut()
                .for_each(|(key, [base, new])| *key = format!("{} against {}", new.id, base.id));
        }
        same
    };
    axes::group(all, |(key, _)| key.clone()).into_iter().flat_map(settle).collect()
}

/// Finds the single axis that, when ignored, lets the most unmatched rows match one to one.
fn match_across_a_setting<'s>(
    rows: &[Rows<'s>; 2],
    matches: &[Match<'s>],
    rules: &GateConfig,
) -> Option<(String, Vec<Match<'s>>)> {
    let matched: HashSet<&String> = matches.iter().map(|(_, [row, _])| &row.id).collect();
    let remaining = rows.clone().map(|mut rows| {
        rows.retain(|row| !matched.contains(&row.id));
        rows
    });
    // Cases with a different size or mode do different work, and never match. If the runs have cases
    // in common, they come from the same scenario, and then the same holds for a different back end,
    // operation or memory.
    let other_work: &[&str] = if matches.is_empty() { &["mode", "size"] } else { &axes::FIRST };
    let names = remaining.iter().flatten().flat_map(|row| axes::of(row.case)).map(|(name, _)| name);
    let names = axes::distinct(names.filter(|name| !other_work.contains(&name.as_str())));
    let across = |axis: String| {
        let mut matches = match_by(&remaining, |name| name != axis);
        matches.retain(|one| has_one_unit(one, rules));
        let is_one_to_one =
            axes::distinct(matches.iter().map(|(key, _)| key)).len() == matches.len();
        (is_one_to_one && !matches.is_empty()).then_some((axis, matches))
    };
    names.into_iter().filter_map(across).max_by_key(|(_, matches)| matches.len())
}

/// Removes `working-set=auto` from the cases. That setting follows from the memory pair, so it must
/// not keep two memory pairs from matching. It is kept if two cases would otherwise be identical.
fn without_automatic_working_set(cases: Vec<Axes>) -> Vec<Axes> {
    let mut plain = cases.clone();
    for axes in &mut plain {
        axes.retain(|(name, value)| (name.as_str(), value.as_str()) != ("working-set", "auto"));
    }
    if axes::distinct(&plain).len() == cases.len() { plain } else { cases }
}

/// Finds an axis by its name. It accepts `library` as well as `option.library`, and `UCX_TLS` as well
/// as `env.UCX_TLS`.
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
    choices::choose("axis", short, &names).or_else(|_| match ending[..] {
        [only] => Ok(only.clone()),
        _ => Err(choices::unknown("axis that varies in this run:", wanted, &names)),
    })
}

/// Finds a value of an axis. A unique substring of a long value, such as a library's path, is enough.
fn find_value(wanted: &str, axis: &str, values: &[&String]) -> Result<usize, String> {
    let exact = values.iter().position(|value| value.eq_ignore_ascii_case(wanted));
    let partial: Vec<usize> = (0..values.len()).filter(|&n| values[n].contains(wanted)).collect();
    let only = if let [only] = partial[..] { Some(only) } else { None };
    exact.or(only).ok_or_else(|| choices::unknown(&format!("value of {axis}"), wanted, values))
}
