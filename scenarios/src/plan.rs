//! From scenarios and flags to the list of cases to run.

use std::collections::HashMap;
use std::collections::hash_map::Entry as Place;
use std::path::Path;
use std::time::Duration;

use bench_core::backend::Descriptor;
use bench_core::case::{Case, Length};
use bench_core::words;

use crate::entry::{Entry, Mistake, Origin, Value};
use crate::extent::Extent;
use crate::file::{self, Scenario, Test};
use crate::layer::Layer;
use crate::{expand, library};

/// What the cases that name neither iterations nor a duration share, and the bounds of a share.
const BUDGET: Duration = Duration::from_secs(5);
const SHORTEST_SHARE: Duration = Duration::from_millis(20);
const LONGEST_SHARE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub struct Plan {
    pub name: String,
    pub cases: Vec<Case>,
}

/// `scenarios` are files or built-in names; `flags` are keys, each with every value it was given.
pub fn plan(
    scenarios: &[impl AsRef<Path>],
    flags: &[(&str, Vec<String>)],
    registry: &[Descriptor],
) -> Result<Plan, Mistake> {
    let flags = flag_layer(flags, registry)?;
    let mut scenarios = scenarios
        .iter()
        .map(|name| find(name.as_ref(), registry))
        .collect::<Result<Vec<_>, _>>()?;
    if scenarios.is_empty() && flags.names_cases() {
        let tests = vec![Test { origin: Origin::CommandLine, layer: Layer::default() }];
        scenarios.push(Scenario { name: "command line".into(), tests, ..Scenario::default() });
    } else if scenarios.is_empty() {
        scenarios.extend(library::load("quick", registry).transpose()?);
    }
    combine(&scenarios, &flags, registry)
}

pub(crate) fn flag_layer(
    flags: &[(&str, Vec<String>)],
    registry: &[Descriptor],
) -> Result<Layer, Mistake> {
    let field = |(key, values): &(&str, Vec<String>)| {
        let entry = |value| Entry { origin: Origin::Flag((*key).into()), value };
        let items = values.iter().map(|text| entry(Value::Text(text.clone()))).collect();
        (key.to_string(), entry(Value::List(items)))
    };
    Layer::read(&flags.iter().map(field).collect::<Vec<_>>(), registry)
}

/// A built-in's name means the built-in, even beside a folder of results with that name.
fn find(name: &Path, registry: &[Descriptor]) -> Result<Scenario, Mistake> {
    let text = name.to_string_lossy();
    if let Some(scenario) = library::load(&text, registry).filter(|_| !name.is_file()) {
        return scenario;
    }
    if name.exists() || text.contains(['.', '/']) {
        return file::load(name, registry);
    }
    let unknown = words::unknown("scenario", &text, &library::names());
    Err(Origin::CommandLine.mistake(format!("{unknown}, or a file's path")))
}

pub(crate) fn combine(
    scenarios: &[Scenario],
    flags: &Layer,
    registry: &[Descriptor],
) -> Result<Plan, Mistake> {
    // One at a time, since each has a copy of its file's defaults.
    let tests = || {
        scenarios.iter().flat_map(|Scenario { defaults, tests, .. }| {
            let whole = |test: &Test| Test {
                origin: test.origin.clone(),
                layer: defaults.under(&test.layer),
            };
            tests.iter().map(whole)
        })
    };
    let mut extent = Extent::default();
    let mut used = Vec::new();
    for test in tests() {
        let layer = test.layer.under(flags);
        extent.add(&layer, registry).map_err(|message| test.origin.mistake(message))?;
        let transports = expand::transports(&layer, registry);
        // A file's option stays valid when a flag selects other back ends than the file's.
        let own = expand::transports(&test.layer, registry);
        expand::check_options(&test.layer, &[&own[..], &transports].concat())?;
        used.extend(transports);
    }
    expand::check_options(flags, &used)?;

    let mut cases = Cases::default();
    let mut first_refusal = None;
    let mut any_possible = false;
    for test in tests() {
        match cases.add(&test.layer.under(flags), &test.origin, registry)? {
            None => any_possible = true,
            // Flags may narrow a good scenario to where some of its tests cannot follow.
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
    Ok(Plan { name: names.join(", "), cases: share_budget(cases.list) })
}

/// Cases in the order given, each once.
#[derive(Default)]
struct Cases {
    list: Vec<Case>,
    places: HashMap<String, usize>,
}

impl Cases {
    /// Adds a test's cases. If no machine could run any of them, says why.
    fn add(
        &mut self,
        layer: &Layer,
        origin: &Origin,
        registry: &[Descriptor],
    ) -> Result<Option<Mistake>, Mistake> {
        let (mut any_possible, mut first_refusal) = (false, None);
        for transport in expand::transports(layer, registry) {
            for case in expand::cases(layer, transport)? {
                let refusal = transport.refusal(&case);
                any_possible |= refusal.is_none();
                // Nobody asked for the back end that cannot, so it gets no row.
                if refusal.is_none() || layer.transport.is_some() {
                    self.insert(case);
                }
                first_refusal = first_refusal.or(refusal);
            }
        }
        let blame = |refusal: String| {
            const SUSPECTS: [(&str, &str); 7] = [
                ("has no", "op"),
                ("numa", "numa"),
                ("offset", "offset"),
                ("working set", "working-set"),
                ("size", "size"),
                ("both ways", "bidirectional"),
                ("memory", "memory"),
            ];
            let suspect = SUSPECTS.iter().find(|(word, _)| refusal.contains(word));
            let origin = suspect.and_then(|(_, key)| layer.origins.get(key)).unwrap_or(origin);
            origin.mistake(format!("no case of this test can run: {refusal}"))
        };
        Ok(first_refusal.filter(|_| !any_possible).map(blame))
    }

    /// A case that comes twice keeps its first effort, and must meet the expectations of both.
    fn insert(&mut self, case: Case) {
        match self.places.entry(case.id()) {
            Place::Vacant(place) => {
                place.insert(self.list.len());
                self.list.push(case);
            }
            Place::Occupied(place) => {
                let expect = &mut self.list[*place.get()].expect;
                let new: Vec<_> = case.expect.into_iter().filter(|e| !expect.contains(e)).collect();
                expect.extend(new);
            }
        }
    }
}

fn share_budget(mut cases: Vec<Case>) -> Vec<Case> {
    let is_open = |case: &Case| matches!(case.effort.length, Length::Budget(_));
    let trials: u32 =
        cases.iter().filter(|case| is_open(case)).map(|case| case.effort.repeats).sum();
    let share = (BUDGET / trials.max(1)).clamp(SHORTEST_SHARE, LONGEST_SHARE);
    cases
        .iter_mut()
        .filter(|case| is_open(case))
        .for_each(|case| case.effort.length = Length::Budget(share));
    cases
}
