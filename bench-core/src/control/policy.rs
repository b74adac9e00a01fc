//! What a server lets a client choose. A client can never name a library, a file or a command.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::env_allowlist::is_tuning;
use super::worker_command::{WorkerCommand, WorkerQuery, WorkerSpec};
use crate::measure::backend::{Descriptor, MAX_BYTES};
use crate::model::case::{self, Case};
use crate::model::cpu_list::{MAX_CPUS, format_cpus};
use crate::model::facts::Host;
use crate::model::options::LIBRARY;
use crate::model::secrets;
use crate::model::side::Settings;
use crate::{Side, Sides};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ServerPolicy {
    /// The only back ends that the server runs, set when any client may connect without a token. Such
    /// a server also accepts no environment variables and does not describe its machine.
    pub only: Option<Vec<String>>,
    /// The server's own options for each back end. They override what a client asks for, as do `env`
    /// and `cpus`.
    pub options: BTreeMap<String, Settings>,
    pub env: Settings,
    /// If this is empty, the client's choice of cores applies.
    pub cpus: Vec<usize>,
}

impl ServerPolicy {
    /// Makes a case acceptable to a server. A library that the case names for both sides is a path on
    /// the client's host, so only the initiator keeps it.
    pub fn keep_library_here(case: &mut Case) {
        if case.options.target.get(LIBRARY) == case.options.initiator.get(LIBRARY) {
            case.options.target.remove(LIBRARY);
        }
    }

    /// A copy of the policy with secret values hidden, which a client may see and store.
    pub(crate) fn without_secrets(&self) -> Self {
        let mut policy = self.clone();
        let secrets = policy.env.iter_mut().filter(|(name, value)| secrets::is_secret(name, value));
        secrets.for_each(|(_, value)| *value = secrets::HIDDEN.into());
        policy
    }

    /// Adds the server's own settings to the description of its host.
    pub(crate) fn describe(&self, host: &mut Host) {
        host.env.extend(self.env.clone());
        for (backend, options) in &self.options {
            let named =
                options.iter().map(|(name, value)| (format!("{backend}.{name}"), value.clone()));
            host.facts.extend(named);
        }
    }

    /// Replaces each of the case's target settings that conflicts with the server's own. Returns a
    /// message for each change.
    pub fn relabel(&self, case: &mut Case) -> Vec<String> {
        let note = |name: &str, own: &str, asked: &str| {
            format!(
                "the server sets {name}={own} for itself, so the target uses that value instead of \
                 {asked}"
            )
        };
        let mut notes = Vec::new();
        let options = self.options.get(&case.transport);
        for (asked, own) in
            [(&mut case.options.target, options), (&mut case.env.target, Some(&self.env))]
        {
            for (name, own) in own.into_iter().flatten() {
                if let Some(asked) = asked.get_mut(name).filter(|asked| *asked != own) {
                    notes.push(note(name, own, &std::mem::replace(asked, own.clone())));
                }
            }
        }
        if let Some(Sides { target: asked, .. }) = &mut case.cpus
            && !self.cpus.is_empty()
            && *asked != self.cpus
        {
            notes.push(note("cpus", &format_cpus(&self.cpus), &format_cpus(asked)));
            asked.clone_from(&self.cpus);
        }
        notes
    }

    /// Applies the policy to a worker's spec and command, or returns the reason for refusing them.
    pub(crate) fn impose(
        &self,
        registry: &[Descriptor],
        side: Side,
        spec: &mut WorkerSpec,
        command: &mut WorkerCommand,
    ) -> Result<(), String> {
        match command {
            WorkerCommand::Ask(WorkerQuery::Machine | WorkerQuery::ErrorCounters)
                if self.only.is_some() =>
            {
                return Err("this server does not describe its machine".into());
            }
            WorkerCommand::Ask(WorkerQuery::Machine | WorkerQuery::ErrorCounters) => {
                spec.options.clear()
            }
            WorkerCommand::Ask(WorkerQuery::Placement { side: asked, .. }) if *asked != side => {
                return Err(format!("the query is for the {asked}, but the worker is the {side}"));
            }
            WorkerCommand::Trial { case, .. }
            | WorkerCommand::Ask(WorkerQuery::Placement { case, .. }) => {
                let backend = self.backend(registry, &case.transport)?;
                // Rebuild the spec from the case, but keep its environment: only the spec has the
                // variables that the case does not list.
                *spec =
                    WorkerSpec { env: std::mem::take(&mut spec.env), ..WorkerSpec::of(case, side) };
                self.choose_options(backend, spec)?;
                case.options[side].clone_from(&spec.options);
                // The other side's options are filtered too, because a back end reads the options that
                // both sides share from the initiator's.
                case.options[side.other()]
                    .retain(|name, value| admit(backend, name, value).is_ok());
                if !self.cpus.is_empty() {
                    case.cpus.get_or_insert_default()[side].clone_from(&self.cpus);
                }
                if !is_within_limits(case) {
                    return Err("the case's size, offset, working set, window, threads or cpus \
                                is outside putget's limits (see docs/limits.md)"
                        .into());
                }
                backend.validate(case).map_or(Ok(()), |refusal| Err(refusal.message))?;
            }
            WorkerCommand::Ask(_) => {
                self.choose_options(self.backend(registry, &spec.transport)?, spec)?
            }
        }
        self.choose_variables(&mut spec.env)
    }

    fn backend<'r>(
        &self,
        registry: &'r [Descriptor],
        name: &str,
    ) -> Result<&'r Descriptor, String> {
        match &self.only {
            Some(only) if only.iter().all(|own| own != name) => {
                Err(format!("this server runs only {}", only.join(" and ")))
            }
            _ => Descriptor::find(registry, name).map_err(|error| error.to_string()),
        }
    }

    fn choose_options(&self, backend: &Descriptor, spec: &mut WorkerSpec) -> Result<(), String> {
        let own = self.options.get(backend.name).cloned().unwrap_or_default();
        let mut asked = spec.options.iter().filter(|(name, _)| !own.contains_key(*name));
        asked.try_for_each(|(name, value)| admit(backend, name, value))?;
        spec.options.extend(own);
        Ok(())
    }

    fn choose_variables(&self, env: &mut Settings) -> Result<(), String> {
        for (name, value) in env.iter().filter(|(name, _)| !self.env.contains_key(*name)) {
            if self.only.is_some() {
                return Err(format!(
                    "this server takes no variables from a client; set {name} in the server's own \
                     environment"
                ));
            } else if !is_tuning(name) || !is_no_path(value) {
                return Err(format!(
                    "a server takes only tuning variables from a client, and no paths; give {name} \
                     to `putget serve --env`, and use `initiator-env` on the client"
                ));
            }
        }
        env.extend(self.env.clone());
        Ok(())
    }
}

fn admit(backend: &Descriptor, name: &str, value: &str) -> Result<(), String> {
    backend.check_option(name, value).map_err(|why| format!("on the server, {why}"))?;
    if name == LIBRARY || !is_no_path(value) {
        return Err(format!(
            "a server takes no library or path from a client; give {}.{name} to `putget serve \
             --option`, and use `initiator-option` on the client",
            backend.name
        ));
    }
    Ok(())
}

fn is_no_path(value: &str) -> bool {
    !value.contains(|c: char| c == '/' || c.is_control())
}

/// A case from a scenario is always within the limits, but a client can send any case.
fn is_within_limits(case: &Case) -> bool {
    let cpus = case.cpus.iter().flat_map(|cpus| cpus.initiator.iter().chain(&cpus.target));
    (1..=MAX_BYTES).contains(&case.size)
        && case.offset <= MAX_BYTES
        && case.buffers() > 0
        && case.effort.kept_samples <= case::MAX_KEPT_SAMPLES
        && case::BLOCKS.contains(&case.blocks)
        && case::WINDOWS.contains(&case.window)
        && case::THREADS.contains(&case.threads)
        && cpus.max().is_none_or(|&cpu| cpu < MAX_CPUS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;
    use crate::control::worker_command::ConnectRole;
    use crate::model::case::{Mode, Op};
    use crate::model::options::{library, optional_text};

    const REGISTRY: &[Descriptor] = &[Descriptor {
        name: "net",
        summary: "",
        ops: &[Op::Put],
        options: &[library("net.so").spec, optional_text("device", "").per_side().spec],
        default_memory: |_| "host",
        by_default: true,
        check_case: |_| None,
        without_effect: |_| Vec::new(),
        variable_prefixes: &[],
        worker_env: |_| &[],
        open: |_| Err(Error::failed("nothing is loaded here")),
    }];

    fn settings(name: &str, value: &str) -> Settings {
        [(name.into(), value.into())].into()
    }

    /// Returns the spec that the worker is started with, when the client sends a spec whose options
    /// differ from those of its case.
    fn imposed(policy: &ServerPolicy, change: impl Fn(&mut Case)) -> Result<WorkerSpec, String> {
        let mut case = Box::new(Case::new("net", Op::Put, Mode::Latency, 8));
        change(&mut case);
        let (options, env) = (settings("library", "x.so"), WorkerSpec::of(&case, Side::Target).env);
        let mut spec = WorkerSpec { transport: "net".into(), options, env };
        let (role, trial_options) = (ConnectRole::Alone, Default::default());
        let mut command = WorkerCommand::Trial { case, nonce: 0, role, trial_options };
        policy.impose(REGISTRY, Side::Target, &mut spec, &mut command).map(|()| spec)
    }

    #[test]
    fn the_spec_comes_from_the_vetted_case_and_the_servers_own_settings() {
        let spec = imposed(&ServerPolicy::default(), |_| {}).unwrap();
        assert!(spec.options.is_empty() && spec.env.is_empty());

        let own = settings("library", "/own.so");
        let policy = ServerPolicy {
            options: [("net".into(), own.clone())].into(),
            ..ServerPolicy::default()
        };
        let spec = imposed(&policy, |case| case.options.target = settings("library", "/x.so"));
        assert_eq!(spec.unwrap().options, own);
    }

    #[test]
    fn a_variable_that_the_case_does_not_list_is_vetted_too() {
        let preload = |case: &mut Case| case.unlisted_env.target = settings("LD_PRELOAD", "x.so");
        assert!(imposed(&ServerPolicy::default(), preload).err().unwrap().contains("only tuning"));
    }

    #[test]
    fn a_case_that_no_scenario_could_make_is_refused() {
        let changes: [fn(&mut Case); 6] = [
            |case| case.size = 0,
            |case| case.blocks = 0,
            |case| case.threads = u32::MAX,
            |case| case.window = 0,
            |case| case.cpus.get_or_insert_default().target.push(MAX_CPUS),
            |case| case.options.target = settings("plugin", "x"),
        ];
        assert!(changes.iter().all(|change| imposed(&ServerPolicy::default(), change).is_err()));
    }

    #[test]
    fn a_server_for_anybody_takes_one_back_end_and_no_variable() {
        let only =
            |name: &str| ServerPolicy { only: Some(vec![name.into()]), ..ServerPolicy::default() };
        let tuned = |case: &mut Case| case.env.target = settings("UCX_TLS", "tcp");
        assert_eq!(imposed(&ServerPolicy::default(), tuned).unwrap().env["UCX_TLS"], "tcp");
        assert!(imposed(&only("net"), tuned).err().unwrap().contains("takes no variables"));
        assert!(imposed(&only("other"), |_| {}).err().unwrap().contains("runs only other"));
        let (mut spec, mut survey) =
            (WorkerSpec::default(), WorkerCommand::Ask(WorkerQuery::Machine));
        assert!(only("net").impose(REGISTRY, Side::Target, &mut spec, &mut survey).is_err());
    }
}
