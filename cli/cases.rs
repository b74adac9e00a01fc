//! The scenarios and case flags that `run`, `plan`, `ab`, `accept` and `nightly` share.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use scenarios::{KEYS, Plan, ScenarioError};

#[derive(Args)]
pub struct Selection {
    /// A TOML file, or the name of a built-in scenario from `putget list` [default: quick, unless
    /// flags say what to measure]
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<PathBuf>,
    /// Store a tag of your own with the results, such as commit=1a2b3c
    #[arg(long, value_name = "NAME=VALUE", value_parser = scenarios::read_label)]
    label: Vec<(String, String)>,
    #[command(flatten)]
    flags: CaseFlags,
}

impl Selection {
    pub fn plan(&self) -> Result<Plan, ScenarioError> {
        self.plan_or(&[])
    }

    /// Like [`Self::plan`], but without a scenario these keys apply, unless a flag sets them.
    pub fn plan_or(&self, keys: &[(&'static str, &str)]) -> Result<Plan, ScenarioError> {
        let unset = keys.iter().filter(|(key, _)| !self.has_scenario() && !self.sets(key));
        let defaults = unset.map(|&(key, value)| (key, vec![value.into()]));
        let flags: Vec<_> = defaults.chain(self.flags.0.clone()).collect();
        let plan = scenarios::plan(&self.scenarios, &flags, transports::REGISTRY)?;
        Ok(Plan { labels: self.label.iter().cloned().collect(), ..plan })
    }

    pub fn has_scenario(&self) -> bool {
        !self.scenarios.is_empty()
    }

    /// Whether a flag sets this key.
    pub fn sets(&self, key: &str) -> bool {
        self.flags.0.iter().any(|(name, _)| *name == key)
    }

    /// Whether a flag sets this back-end option, on one side or on both.
    pub fn sets_option(&self, option: &str) -> bool {
        let flags = self.flags.0.iter().filter(|(key, _)| key.ends_with("option"));
        let mut names =
            flags.flat_map(|(_, values)| values).filter_map(|text| text.split_once('='));
        names.any(|(name, _)| name.rsplit('.').next() == Some(option))
    }
}

/// The case flags. One is generated for each scenario key, so that flags and keys always agree.
struct CaseFlags(Vec<(&'static str, Vec<String>)>);

impl Args for CaseFlags {
    fn augment_args(command: Command) -> Command {
        command.args(KEYS.iter().map(|key| {
            let flag =
                Arg::new(key.name).long(key.name).value_name(key.value).action(ArgAction::Append);
            let flag = flag.help(key.help).help_heading(key.group).allow_negative_numbers(true);
            if key.value == "BOOL" {
                flag.num_args(0..=1).default_missing_value("true")
            } else {
                flag
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for CaseFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name| Some((name, matches.get_many::<String>(name)?.cloned().collect()));
        Ok(Self(KEYS.iter().filter_map(|key| given(key.name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
