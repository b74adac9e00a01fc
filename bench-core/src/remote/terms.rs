//! What a server lets a client choose. No client names a library, a file or a command.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::variables::is_tuning;
use crate::Side;
use crate::backend::{Descriptor, MAX_BYTES};
use crate::case::{self, Case, Settings};
use crate::host::MAX_CPUS;
use crate::process::{Launch, Order, Question};

const LIBRARY: &str = "library";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Terms {
    /// For a server that anybody may call: the one back end that it runs. It then takes no variable
    /// and does not describe its machine.
    pub only: Option<String>,
    /// By back end. These, the variables and the cores replace what a client asks for.
    pub options: BTreeMap<String, Settings>,
    pub env: Settings,
    /// If there are none, the client's choice stands.
    pub cpus: Vec<usize>,
}

impl Terms {
    /// Makes a case one that a server takes: a library that it names for both sides is a path on
    /// this host, and so the initiator's alone.
    pub fn keep_library_here(case: &mut Case) {
        if case.options.target.get(LIBRARY) == case.options.initiator.get(LIBRARY) {
            case.options.target.remove(LIBRARY);
        }
    }

    /// Changes an order to what this host will do, or says why it does nothing.
    pub(crate) fn impose(
        &self,
        registry: &[Descriptor],
        side: Side,
        launch: &mut Launch,
        order: &mut Order,
    ) -> Result<(), String> {
        match order {
            Order::Ask(Question::Machine) if self.only.is_some() => {
                return Err("this server does not describe its machine".into());
            }
            Order::Ask(Question::Machine) => launch.options.clear(),
            Order::Ask(_) => {
                self.choose_options(self.backend(registry, &launch.transport)?, launch)?
            }
            Order::Trial { case, .. } => {
                let backend = self.backend(registry, &case.transport)?;
                *launch = Launch::of(case, side);
                self.choose_options(backend, launch)?;
                case.options[side].clone_from(&launch.options);
                // A back end reads the options that both sides share from the initiator's.
                case.options[side.other()]
                    .retain(|name, value| admit(backend, name, value).is_ok());
                if !self.cpus.is_empty() {
                    case.cpus.get_or_insert_default()[side].clone_from(&self.cpus);
                }
                if !is_within_limits(case) {
                    return Err("the case is beyond putget's limits".into());
                }
                backend.refusal(case).map_or(Ok(()), Err)?;
            }
        }
        self.choose_variables(&mut launch.env)
    }

    fn backend<'r>(
        &self,
        registry: &'r [Descriptor],
        name: &str,
    ) -> Result<&'r Descriptor, String> {
        match &self.only {
            Some(only) if only != name => Err(format!("this server runs only {only}")),
            _ => Descriptor::find(registry, name).map_err(|error| error.to_string()),
        }
    }

    fn choose_options(&self, backend: &Descriptor, launch: &mut Launch) -> Result<(), String> {
        let own = self.options.get(backend.name).cloned().unwrap_or_default();
        let mut asked = launch.options.iter().filter(|(name, _)| !own.contains_key(*name));
        asked.try_for_each(|(name, value)| admit(backend, name, value))?;
        launch.options.extend(own);
        Ok(())
    }

    fn choose_variables(&self, env: &mut Settings) -> Result<(), String> {
        for (name, value) in env.iter().filter(|(name, _)| !self.env.contains_key(*name)) {
            if self.only.is_some() {
                return Err(format!("this server takes no variables; set {name} where it starts"));
            } else if !is_tuning(name) || !is_no_path(value) {
                return Err(format!(
                    "a server takes only tuning variables from a client, and no paths; give {name} \
                     to `putget serve --env`, and here use `initiator-env`"
                ));
            }
        }
        env.extend(self.env.clone());
        Ok(())
    }
}

fn admit(backend: &Descriptor, name: &str, value: &str) -> Result<(), String> {
    let spec = backend.all_options().find(|spec| spec.name == name);
    spec.ok_or_else(|| format!("the server's {} has no option {name}", backend.name))?
        .read(value)?;
    if name == LIBRARY || !is_no_path(value) {
        return Err(format!(
            "a server takes no library or path from a client; give {}.{name} to `putget serve \
             --option`, and here use `initiator-option`",
            backend.name
        ));
    }
    Ok(())
}

fn is_no_path(value: &str) -> bool {
    !value.contains(|c: char| c == '/' || c.is_control())
}

/// A scenario cannot make a case that is not, but a client need not have read one.
fn is_within_limits(case: &Case) -> bool {
    let cpus = case.cpus.iter().flat_map(|cpus| cpus.initiator.iter().chain(&cpus.target));
    (1..=MAX_BYTES).contains(&case.size)
        && case.offset <= MAX_BYTES
        && case.buffers() > 0
        && case::WINDOWS.contains(&case.window)
        && case::THREADS.contains(&case.threads)
        && cpus.max().is_none_or(|&cpu| cpu < MAX_CPUS)
}
