//! The baseline stack: what turns a case into the same case on the known good software.

use bench_core::backend::{Descriptor, OptionSpec};
use bench_core::case::Case;
use bench_core::{Side, words};
use transports::REGISTRY;

use crate::BadInput;

#[derive(clap::Args)]
pub struct Stack {
    /// An option that selects the known good stack, such as library=PATH, to launch suspects against
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    baseline_option: Vec<(String, String)>,
    /// A variable that does so, such as LD_LIBRARY_PATH=DIR
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    baseline_env: Vec<(String, String)>,
}

fn setting(text: &str) -> Result<(String, String), String> {
    let parts = text.split_once('=').filter(|(name, _)| !name.trim().is_empty());
    let (name, value) = parts.ok_or("write NAME=VALUE")?;
    Ok((name.trim().into(), value.into()))
}

fn options(case: &Case) -> impl Iterator<Item = &'static OptionSpec> + use<> {
    Descriptor::find(REGISTRY, &case.transport).into_iter().flat_map(Descriptor::all_options)
}

impl Stack {
    /// Refuses options that would go unused, which would weaken the gate without a word.
    pub fn check(&self, cases: &[Case]) -> Result<(), BadInput> {
        let specs: Vec<&OptionSpec> = cases.iter().flat_map(options).collect();
        let mut names: Vec<&str> = specs.iter().map(|spec| spec.name).collect();
        names.sort_unstable();
        names.dedup();
        let check = |(name, value): &(String, String)| {
            let name = words::choose("option of the scenario's back ends", name, &names)?;
            if name == "library" && value.contains('/') && !std::path::Path::new(value).is_file() {
                return Err(format!("there is no file {value}"));
            }
            let mut readings =
                specs.iter().filter(|spec| spec.name == name).map(|spec| spec.read(value));
            readings.try_for_each(|reading| reading.map(drop))
        };
        let checked = self.baseline_option.iter().try_for_each(check);
        checked.map_err(|error| BadInput(format!("--baseline-option: {error}")))
    }

    /// `None` if nothing of the stack applies to the case.
    pub fn twin(&self, case: &Case) -> Option<Case> {
        let mut settings = Vec::new();
        for (name, value) in &self.baseline_option {
            let named = options(case).filter(|spec| words::choose("", name, &[spec.name]).is_ok());
            settings.extend(
                named.flat_map(|spec| Some((spec.name.to_owned(), spec.read(value).ok()?))),
            );
        }
        let mut twin = case.clone();
        for side in Side::BOTH {
            twin.options[side].extend(settings.clone());
            twin.env[side].extend(self.baseline_env.clone());
        }
        (!settings.is_empty() || !self.baseline_env.is_empty()).then_some(twin)
    }
}
