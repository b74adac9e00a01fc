//! Turns scenarios and flags into the list of cases to run.

use std::collections::BTreeMap;
use std::path::Path;

use bench_core::Side;
use bench_core::measure::backend::{Descriptor, Refusal};
use bench_core::model::case::Case;
use bench_core::model::choices;
use bench_core::model::facts::Facts;
use bench_core::model::secrets::Labels;

use crate::cases::Cases;
use crate::effort::EffortKeys;
use crate::entry::{Entry, ScenarioError, SourceLocation, Value};
use crate::file::{self, Scenario, Test};
use crate::key_set::KeySet;
use crate::keys::{KEYS, REQUESTS, WHAT};
use crate::plan_size::PlanSize;
use crate::{budget, builtin, expand};

const MAX_TITLE: usize = 100;

#[derive(Debug, Default)]
pub struct Plan {
    pub name: String,
    pub cases: Vec<Case>,
    /// Warnings to show before the run. They say which settings have no effect, and why.
    pub notes: Vec<String>,
    pub labels: Facts,
}

impl Plan {
    /// Applies `change` to each case, and merges the cases that become identical. `change` returns
    /// the warnings for its case.
    pub fn revise(&mut self, mut change: impl FnMut(&mut Case) -> Vec<String>) {
        let mut cases = Cases::default();
        cases.notes = std::mem::take(&mut self.notes);
        for mut case in std::mem::take(&mut self.cases) {
            change(&mut case).into_iter().for_each(|note| cases.note(note));
            let keys = EffortKeys::of(&case.effort);
            cases.insert(case, keys);
        }
        (self.cases, self.notes) = (cases.list, cases.notes);
    }
}

/// Builds the plan. `scenarios` are file paths or built-in names. `flags` are the keys set on the
/// command line, each with all of its values.
pub fn plan(
    scenarios: &[impl AsRef<Path>],
    flags: &[(&str, Vec<String>)],
    registry: &[Descriptor],
) -> Result<Plan, ScenarioError> {
    let (name, flags) = (title(flags), flag_key_set(flags, registry)?);
    let mut scenarios = scenarios
        .iter()
        .map(|name| find(name.as_ref(), registry))
        .collect::<Result<Vec<_>, _>>()?;
    if scenarios.is_empty() && flags.names_cases() {
        let tests =
            vec![Test { location: SourceLocation::CommandLine, key_set: KeySet::default() }];
        scenarios.push(Scenario { name, tests, ..Scenario::default() });
    } else if scenarios.is_empty() {
        scenarios.extend(builtin::load("quick", registry).transpose()?);
    }
    combine(&scenarios, &flags, registry)
}

/// Names a run that only flags describe, such as `ucx send 8..4MiB`.
fn title(flags: &[(&str, Vec<String>)]) -> String {
    const BARE: [&str; 5] = ["transport", "op", "mode", "memory", "size"];
    let words = KEYS.iter().filter(|key| [WHAT, REQUESTS].contains(&key.group)).filter_map(|key| {
        let values = flags.iter().find(|(name, _)| *name == key.name)?.1.join(",");
        Some(if BARE.contains(&key.name) { values } else { format!("{}={values}", key.name) })
    });
    words.collect::<Vec<_>>().join(" ").chars().take(MAX_TITLE).collect()
}

pub(crate) fn flag_key_set(
    flags: &[(&str, Vec<String>)],
    registry: &[Descriptor],
) -> Result<KeySet, ScenarioError> {
    let field = |(key, values): &(&str, Vec<String>)| {
        let entry = |value| Entry { location: SourceLocation::Flag((*key).into()), value };
        let items = values.iter().map(|text| entry(Value::Text(text.clone()))).collect();
        (key.to_string(), entry(Value::List(items)))
    };
    KeySet::read(&flags.iter().map(field).collect::<Vec<_>>(), registry)
}

/// Loads a scenario. A built-in name selects the built-in even if a results folder has the same name,
/// but a regular file with that name takes precedence.
fn find(name: &Path, registry: &[Descriptor]) -> Result<Scenario, ScenarioError> {
    let text = name.to_string_lossy();
    if let Some(scenario) = builtin::load(&text, registry).filter(|_| !name.is_file()) {
        return scenario;
    }
    if name.exists() || text.contains(['.', '/']) {
        return file::load(name, registry);
    }
    let unknown = choices::unknown("scenario", &text, &builtin::names());
    Err(SourceLocation::CommandLine.error(format!("{unknown}, or a file's path")))
}

pub(crate) fn combine(
    scenarios: &[Scenario],
    flags: &KeySet,
    registry: &[Descriptor],
) -> Result<Plan, ScenarioError> {
    // Build the tests one at a time to save memory, since each has a copy of its file's defaults.
    let tests = || {
        scenarios.iter().flat_map(|Scenario { defaults, tests, .. }| {
            let whole = |test: &Test| Test {
                location: test.location.clone(),
                key_set: defaults.under(&test.key_set),
            };
            tests.iter().map(whole)
        })
    };
    let mut plan_size = PlanSize::default();
    let mut used = Vec::new();
    for test in tests() {
        let key_set = test.key_set.under(flags);
        plan_size.add(&key_set, registry).map_err(|message| test.location.error(message))?;
        let transports = expand::transports(&key_set, registry);
        // A file's option stays valid when a flag selects different back ends from those in the file.
        let own = expand::transports(&test.key_set, registry);
        expand::check_library(&test.key_set, &transports)?;
        expand::check_options(&test.key_set, &[&own[..], &transports].concat())?;
        used.extend(transports);
    }
    expand::check_options(flags, &used)?;
    expand::check_library(flags, &used)?;

    let (mut cases, mut labels) = (Cases::default(), Labels::default());
    let mut first_refusal = None;
    let mut any_possible = false;
    for test in tests() {
        match add(&mut cases, &mut labels, &test.key_set.under(flags), &test.location, registry)? {
            None => any_possible = true,
            // Flags can make some tests of a valid scenario impossible. That is an error only if no
            // test remains possible.
            Some(refusal) if flags.changes_cases() => {
                first_refusal = first_refusal.or(Some(refusal))
            }
            Some(refusal) => return Err(refusal),
        }
    }
    if let Some(refusal) = first_refusal.filter(|_| !any_possible) {
        return Err(refusal);
    }
    let names: Vec<&str> = scenarios.iter().map(|scenario| scenario.name.as_str()).collect();
    unread_variables(&cases.list, registry).into_iter().for_each(|note| cases.note(note));
    let notes = std::mem::take(&mut cases.notes);
    Ok(Plan {
        name: names.join(", "),
        cases: budget::share(cases.with_keys()),
        notes,
        labels: Facts::new(),
    })
}

/// Adds a test's cases. If no machine could run any of them, returns the reason.
fn add(
    cases: &mut Cases,
    labels: &mut Labels,
    key_set: &KeySet,
    location: &SourceLocation,
    registry: &[Descriptor],
) -> Result<Option<ScenarioError>, ScenarioError> {
    let (mut any_possible, mut first_refusal) = (false, None);
    for transport in expand::transports(key_set, registry) {
        for mut case in expand::cases(key_set, transport)? {
            labels.hide(&mut case);
            let refusal = transport.validate(&case);
            any_possible |= refusal.is_none();
            // A back end that cannot run the case gets a skipped row only if the user named it.
            if refusal.is_none() || key_set.transport.is_some() {
                remove_without_effect(&mut case, transport)
                    .into_iter()
                    .for_each(|note| cases.note(note));
                cases.insert(case, key_set.effort);
            }
            first_refusal = first_refusal.or(refusal);
        }
    }
    let blame = |Refusal { key, message, .. }| {
        let location = key_set.locations.get(key).unwrap_or(location);
        location.error(format!("no case of this test can run: {message}"))
    };
    Ok(first_refusal.filter(|_| !any_possible).map(blame))
}

/// Removes the settings that have no effect on a case, so that its row does not list them. Returns a
/// warning for each.
pub fn remove_without_effect(case: &mut Case, transport: &Descriptor) -> Vec<String> {
    let mut notes = Vec::new();
    for (name, why) in (transport.without_effect)(case) {
        for side in Side::BOTH {
            if case.options[side].remove(name).or(case.env[side].remove(name)).is_some() {
                let Case { transport, op, .. } = case;
                notes.push(format!(
                    "{name} has no effect on {transport} {op}, so those cases run without it: {why}"
                ));
            }
        }
    }
    if case.is_paced() && case.effort.sample_every.is_some() {
        notes.push(
            "sample-every has no effect on cases with a rate or a gap, which time every operation"
                .into(),
        );
    }
    notes
}

/// Returns a warning for each variable that belongs to a library which none of the cases that set the
/// variable loads.
pub fn unread_variables(cases: &[Case], registry: &[Descriptor]) -> Vec<String> {
    let reads = |backend: &Descriptor, name: &str| {
        backend.variable_prefixes.iter().any(|prefix| name.starts_with(prefix))
    };
    let mut is_read = BTreeMap::new();
    for case in cases {
        let backend = Descriptor::find(registry, &case.transport).ok();
        for name in case.env.initiator.keys().chain(case.env.target.keys()) {
            *is_read.entry(name).or_insert(false) |=
                backend.is_some_and(|backend| reads(backend, name));
        }
    }
    let note = |(name, is_read): (&String, bool)| {
        let reader = registry.iter().find(|backend| reads(backend, name)).filter(|_| !is_read)?;
        Some(format!(
            "{name} has no effect on these cases, since it is for a back end such as {}",
            reader.name
        ))
    };
    is_read.into_iter().filter_map(note).collect()
}
