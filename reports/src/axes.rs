//! Represents a case as values on named axes, for the page's filters and for comparing along an axis.

use bench_core::model::case::{Case, Mode};
use bench_core::model::units::format_size;

pub type Axes = Vec<(String, String)>;

/// The axes that every case has, in the order of its id.
pub const FIRST: [&str; 5] = ["transport", "op", "mode", "memory", "size"];

/// The value that a case has on an axis that it does not set.
pub const UNSET: &str = "default";

/// The name of an axis as a heading shows it. A variable needs no `env.` there.
pub fn title(name: &str) -> String {
    name.replacen("env.", "", 1)
}

/// The id of a case without these axes.
pub fn id_without(case: &Case, names: &[&str]) -> String {
    let mut axes = of(case);
    axes.retain(|(name, _)| !names.contains(&name.as_str()));
    id(&axes)
}

pub fn of(case: &Case) -> Axes {
    let Case { transport, op, mode, memory, size, .. } = case;
    let first = [
        transport.clone(),
        op.to_string(),
        mode.to_string(),
        memory.to_string(),
        format_size(*size),
    ];
    let details = case.details().into_iter().map(|detail| {
        let (name, value) = detail.split_once('=').unwrap_or((&detail, "true"));
        (name.into(), value.into())
    });
    FIRST.map(String::from).into_iter().zip(first).chain(details).collect()
}

/// The id of a case with just these axes.
pub fn id(axes: &Axes) -> String {
    let word = |(name, value): &(String, String)| match name.as_str() {
        "bidirectional" if value == "true" => name.clone(),
        _ if FIRST.contains(&name.as_str()) => value.clone(),
        _ => format!("{name}={value}"),
    };
    axes.iter().map(word).collect::<Vec<_>>().join(" ")
}

/// The details that all of these cases share, which a report states only once. The window is compared
/// only among cases in bandwidth mode, because the other modes have none.
pub fn common_details<'c>(cases: impl Iterator<Item = &'c Case> + Clone) -> Vec<String> {
    let sample = cases.clone().find(|case| case.mode == Mode::Bandwidth);
    let mut common = sample.or(cases.clone().next()).map(Case::details).unwrap_or_default();
    for case in cases {
        let (details, windowless) = (case.details(), case.mode != Mode::Bandwidth);
        common.retain(|detail| details.contains(detail) || windowless && is_window(detail));
    }
    common
}

pub fn is_window(detail: &str) -> bool {
    detail.starts_with("window=")
}

/// A case's details, without the `common` ones.
pub fn own_details(case: &Case, common: &[String]) -> Vec<String> {
    case.details().into_iter().filter(|detail| !common.contains(detail)).collect()
}

/// Groups the items by key, in the order in which the keys first appear.
pub fn group<K: Clone + Eq + std::hash::Hash, T>(
    items: impl IntoIterator<Item = T>,
    mut key: impl FnMut(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let (mut groups, mut places) = (Vec::new(), std::collections::HashMap::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}

/// Removes duplicates, and keeps the order in which the values first appear.
pub fn distinct<T: Clone + Eq + std::hash::Hash>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    group(values, T::clone).into_iter().map(|(value, _)| value).collect()
}
