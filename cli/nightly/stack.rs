//! The baseline stack: what turns a case into the same case on the known good software.

use std::path::Path;

use bench_core::backend::{Descriptor, OptionSpec};
use bench_core::case::Case;
use bench_core::{Side, words};
use transports::REGISTRY;

use crate::BadInput;

#[derive(clap::Args)]
pub struct Stack {
    /// An option that selects the known good stack, such as ucx.library=PATH, to launch suspects against
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    baseline_option: Vec<(String, String)>,
    /// A variable that does so, such as LD_LIBRARY_PATH=DIR
    #[arg(long, value_name = "NAME=VALUE", value_parser = scenarios::read_variable)]
    baseline_env: Vec<(String, String)>,
}

fn setting(text: &str) -> Result<(String, String), String> {
    let parts = text.split_once('=').filter(|(name, _)| !name.trim().is_empty());
    let (name, value) = parts.ok_or("write NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}

/// The option that `name`, or `BACKEND.name`, means for a case, if its back end has it.
fn option_of(case: &Case, name: &str) -> Option<&'static OptionSpec> {
    let (named, name) = Descriptor::split_option(REGISTRY, name).ok()?;
    let backend = Descriptor::find(REGISTRY, &case.transport).ok()?;
    let spec = backend.all_options().find(|spec| words::choose("", name, &[spec.name]).is_ok());
    spec.filter(|_| named.is_none_or(|named| named.name == backend.name))
}

fn check_option(cases: &[Case], name: &str, value: &str) -> Result<(), String> {
    let (named, bare_name) = Descriptor::split_option(REGISTRY, name)?;
    let is_meant = |backend: &&Descriptor| {
        named.is_none_or(|named| named.name == backend.name)
            && cases.iter().any(|case| case.transport == backend.name)
    };
    let backends: Vec<&Descriptor> = REGISTRY.iter().filter(is_meant).collect();
    if let (Some(named), []) = (named, &backends[..]) {
        return Err(format!("the scenario has no case for {}", named.name));
    }
    let specs = || backends.iter().flat_map(|backend| backend.all_options());
    let mut names: Vec<&str> = specs().map(|spec| spec.name).collect();
    names.sort_unstable();
    names.dedup();
    let name = words::choose("option of the scenario's back ends", bare_name, &names)?;
    if name == "library" {
        let has_library =
            |backend: &&&Descriptor| backend.options.iter().any(|spec| spec.name == name);
        if let [first, second, ..] = backends.iter().filter(has_library).collect::<Vec<_>>()[..] {
            let (first, second) = (first.name, second.name);
            return Err(format!(
                "{first} and {second} cannot load the same library; name the back end, as in \
                 {first}.library={value}"
            ));
        }
        if value.contains('/') && !Path::new(value).is_file() {
            return Err(format!("there is no file {value}"));
        }
    }
    specs().filter(|spec| spec.name == name).try_for_each(|spec| spec.read(value).map(drop))
}

impl Stack {
    /// Refuses options that would go unused, which would weaken the gate without a word.
    pub fn check(&self, cases: &[Case]) -> Result<(), BadInput> {
        let mut options = self.baseline_option.iter();
        let checked = options.try_for_each(|(name, value)| check_option(cases, name, value));
        checked.map_err(|error| BadInput(format!("--baseline-option: {error}")))
    }

    /// `None` if nothing of the stack applies to the case.
    pub fn twin(&self, case: &Case) -> Option<Case> {
        let setting = |(name, value): &(String, String)| {
            let spec = option_of(case, name)?;
            Some((spec.name.to_owned(), spec.read(value).ok()?))
        };
        let settings: Vec<_> = self.baseline_option.iter().filter_map(setting).collect();
        let mut twin = case.clone();
        for side in Side::BOTH {
            twin.options[side].extend(settings.clone());
            twin.env[side].extend(self.baseline_env.clone());
        }
        (!settings.is_empty() || !self.baseline_env.is_empty()).then_some(twin)
    }
}
