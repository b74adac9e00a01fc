//! The built-in scenarios.

use bench_core::measure::backend::Descriptor;

use crate::entry::ScenarioError;
use crate::file::{self, Scenario};

macro_rules! library {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../library/", $name, ".toml")))),*]
    };
}

const LIBRARY: &[(&str, &str)] = library!(
    "quick",
    "sweep",
    "gpu",
    "tensor",
    "kv-cache",
    "bulk-tensor",
    "gpu-registration",
    "asymmetric-rendezvous",
    "gpudirect",
    "memory-matrix",
    "silent-fallback"
);

pub fn names() -> Vec<&'static str> {
    LIBRARY.iter().map(|(name, _)| *name).collect()
}

pub fn load(name: &str, registry: &[Descriptor]) -> Option<Result<Scenario, ScenarioError>> {
    let (name, text) = LIBRARY.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
    Some(file::parse(name, text, registry))
}

/// Returns the name and description of each built-in scenario.
pub fn built_in(registry: &[Descriptor]) -> Result<Vec<(String, String)>, ScenarioError> {
    let describe = |(name, text): &(&str, &str)| {
        file::parse(name, text, registry).map(|scenario| (scenario.name, scenario.description))
    };
    LIBRARY.iter().map(describe).collect()
}
