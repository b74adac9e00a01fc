//! The keys that one table, or the command line, sets.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use bench_core::measure::backend::Descriptor;
use bench_core::model::case::{
    BLOCKS, BlockLayout, Expectation, MAX_KEPT_SAMPLES, Mode, Op, THREADS, TrialLength, WINDOWS,
    WorkingSet,
};
use bench_core::model::memory::{Memory, SrcDst};
use bench_core::model::options::Values;
use bench_core::model::outcome::Outcome;
use bench_core::model::payload::Payload;
use bench_core::model::rate::{Arrivals, Rate};
use bench_core::model::traffic::TrafficPattern;
use bench_core::model::{choices, units};
use bench_core::{Side, Sides};
use strum::VariantArray;

use crate::effort::EffortKeys;
use crate::entry::{Entry, ScenarioError, SourceLocation, Value};
use crate::kv_cache::{self, Model};
use crate::values::Directions;
use crate::{keys, ranges, values};

/// An option or an environment variable, and the side that it applies to. `None` means both sides.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Setting {
    pub is_variable: bool,
    pub name: String,
    /// The back end that an option applies to. `None` means every back end that has the option.
    pub backend: Option<&'static str>,
    pub side: Option<Side>,
}

impl Setting {
    pub fn is_for(&self, transport: &Descriptor) -> bool {
        self.backend.is_none_or(|name| name == transport.name)
    }
}

#[derive(Clone, Default)]
pub struct KeySet {
    pub transport: Option<Vec<&'static str>>,
    pub op: Option<Vec<Op>>,
    pub mode: Option<Vec<Mode>>,
    pub memory: Option<Vec<SrcDst<Memory>>>,
    pub size: Option<Vec<u64>>,
    pub blocks: Option<Vec<u32>>,
    pub block_layout: Option<Vec<BlockLayout>>,
    pub model: Option<Vec<Model>>,
    pub tokens: Option<Vec<u32>>,
    pub page_tokens: Option<Vec<u32>>,
    pub tensor_parallel: Option<Vec<u32>>,
    /// The bytes of each `kv-dtype`.
    pub element_bytes: Option<Vec<u64>>,
    pub window: Option<Vec<u32>>,
    pub threads: Option<Vec<u32>>,
    pub bidirectional: Option<Vec<Directions>>,
    pub working_set: Option<Vec<WorkingSet>>,
    pub rate: Option<Vec<Rate>>,
    pub arrivals: Option<Vec<Arrivals>>,
    pub gap: Option<Vec<Duration>>,
    pub payload: Option<Vec<Payload>>,
    pub offset: Option<Vec<u64>>,
    pub numa: Option<Vec<SrcDst<u32>>>,
    pub cpus: Option<Vec<Sides<Vec<usize>>>>,
    pub pattern: Option<Vec<TrafficPattern>>,
    pub effort: EffortKeys,
    pub settings: BTreeMap<Setting, Vec<(String, SourceLocation)>>,
    pub expect: BTreeMap<&'static str, Expectation>,
    pub locations: BTreeMap<&'static str, SourceLocation>,
}

impl KeySet {
    pub fn read(
        fields: &[(String, Entry)],
        registry: &[Descriptor],
    ) -> Result<Self, ScenarioError> {
        let mut key_set = Self::default();
        for (key, entry) in fields {
            let key =
                choices::choose("key", key, &keys::names()).map_err(|m| entry.location.error(m))?;
            if key_set.locations.insert(key, entry.location.clone()).is_some() {
                return Err(entry.location.error(format!("`{key}` is set twice; keep one")));
            }
            key_set.set(key, entry, registry)?;
        }
        if key_set.model.is_some() && (key_set.size.is_some() || key_set.blocks.is_some()) {
            let message = "`model` gives the size and the blocks, so leave those keys out";
            return Err(key_set.locations["model"].error(message));
        }
        Ok(key_set)
    }

    fn set(
        &mut self,
        key: &'static str,
        entry: &Entry,
        registry: &[Descriptor],
    ) -> Result<(), ScenarioError> {
        let number = |range: std::ops::RangeInclusive<u32>| {
            move |text: &str| values::number(key, text, range.clone())
        };
        let numbers = |range: std::ops::RangeInclusive<u32>| {
            Ok(Some(entry.axis(|text| ranges::doubling(text, number(range.clone())))?.concat()))
        };
        match key {
            "transport" => {
                let names: Vec<_> = registry.iter().map(|descriptor| descriptor.name).collect();
                self.transport = Some(entry.axis(|text| choices::choose(key, text, &names))?);
            }
            "op" => self.op = Some(entry.axis(|text| choices::choose(key, text, Op::VARIANTS))?),
            "mode" => {
                self.mode = Some(entry.axis(|text| choices::choose(key, text, Mode::VARIANTS))?)
            }
            "memory" => self.memory = Some(entry.axis(|text| SrcDst::parse(text, str::parse))?),
            "size" => {
                self.size = Some(entry.axis(|text| ranges::doubling(text, values::size))?.concat())
            }
            "blocks" => self.blocks = numbers(BLOCKS)?,
            "block-layout" => {
                self.block_layout =
                    Some(entry.axis(|text| choices::choose(key, text, BlockLayout::VARIANTS))?)
            }
            "model" => {
                self.model = Some(entry.axis(|text| Model::find(text, entry.location.folder()))?)
            }
            "tokens" => self.tokens = numbers(kv_cache::TOKENS)?,
            "page-tokens" => self.page_tokens = numbers(kv_cache::TOKENS)?,
            "tensor-parallel" => self.tensor_parallel = numbers(kv_cache::GPUS)?,
            "kv-dtype" => self.element_bytes = Some(entry.axis(kv_cache::element_bytes)?),
            "pattern" => {
                self.pattern =
                    Some(entry.axis(|text| choices::choose(key, text, TrafficPattern::VARIANTS))?)
            }
            "window" => self.window = numbers(WINDOWS)?,
            "threads" => self.threads = numbers(THREADS)?,
            "bidirectional" => self.bidirectional = Some(entry.axis(values::directions)?),
            "working-set" => self.working_set = Some(entry.axis(values::working_sets)?.concat()),
            "rate" => self.rate = Some(entry.axis(values::rates)?.concat()),
            "arrivals" => {
                self.arrivals =
                    Some(entry.axis(|text| choices::choose(key, text, Arrivals::VARIANTS))?)
            }
            "gap" => self.gap = Some(entry.axis(values::time)?),
            "payload" => {
                self.payload =
                    Some(entry.axis(|text| values::payload(text, entry.location.folder()))?)
            }
            "offset" => {
                self.offset =
                    Some(entry.axis(|text| ranges::doubling(text, values::bytes))?.concat())
            }
            "numa" => self.numa = Some(entry.axis(values::numa)?),
            "cpus" => self.cpus = Some(join_two_numbers(entry).whole(values::cpus)?),
            "iterations" | "duration" if self.effort.length.is_some() => {
                return Err(entry.location.error("give `iterations` or `duration`, not both"));
            }
            "iterations" => self.effort.length = Some(entry.one(values::iterations)?),
            "duration" => {
                self.effort.length = Some(TrialLength::Duration(entry.one(values::time)?))
            }
            "warmup" => self.effort.warmup = Some(entry.one(values::warmup)?),
            "sample-every" => {
                self.effort.sample_every = NonZeroU32::new(entry.one(number(1..=1_000_000))?);
            }
            "keep-samples" => {
                self.effort.kept_samples = Some(entry.one(number(0..=MAX_KEPT_SAMPLES))?)
            }
            "repeats" => self.effort.repeats = Some(entry.one(number(values::REPEATS))?),
            "timeout" => self.effort.timeout = Some(entry.one(values::time)?),
            keys::EXPECT => self.set_expectations(entry)?,
            _ => self.set_settings(key, entry, registry)?,
        }
        Ok(())
    }

    /// Reads `option`, `env` or one of their per-side forms, given as a table or as `NAME=VALUE`
    /// strings.
    fn set_settings(
        &mut self,
        key: &str,
        entry: &Entry,
        registry: &[Descriptor],
    ) -> Result<(), ScenarioError> {
        let mut assignments = Vec::new();
        match &entry.value {
            Value::Table(fields) => {
                for (name, values) in fields.iter().flat_map(dotted) {
                    for item in values.items()? {
                        assignments.push((name.clone(), item.text()?.to_owned(), &item.location));
                    }
                }
            }
            _ => {
                for item in entry.items()? {
                    let (name, value) = item.one(values::assignment)?;
                    assignments.push((name, value, &item.location));
                }
            }
        }
        let is_variable = key.ends_with("env");
        let side = Side::BOTH.into_iter().find(|side| key.starts_with(&side.to_string()));
        for (name, value, location) in assignments {
            let error = |message| location.error(message);
            let value = values::with_placeholders(&name, &value).map_err(error)?;
            let (backend, name) = if is_variable {
                values::variable(&name, &value).map_err(error)?;
                (None, name)
            } else {
                let (backend, name) = Descriptor::split_option(registry, &name).map_err(error)?;
                (backend.map(|backend| backend.name), name.to_lowercase().replace('_', "-"))
            };
            let mut specs =
                registry.iter().flat_map(Descriptor::all_options).filter(|_| !is_variable);
            let numeric = specs
                .find(|spec| spec.name == name && matches!(spec.values, Values::Number { .. }));
            let all = match numeric.filter(|_| value.contains("..")) {
                Some(spec) => {
                    let numbers = ranges::doubling(&value, |text| spec.parse_number(text));
                    numbers.map_err(error)?.iter().map(u64::to_string).collect()
                }
                None => vec![value],
            };
            let values =
                self.settings.entry(Setting { is_variable, name, backend, side }).or_default();
            values.extend(all.into_iter().map(|value| (value, location.clone())));
        }
        Ok(())
    }

    /// Reads `expect`, given as a table or as `KEY=VALUE` strings.
    fn set_expectations(&mut self, entry: &Entry) -> Result<(), ScenarioError> {
        if let Value::Table(fields) = &entry.value {
            return fields.iter().try_for_each(|(name, entry)| self.set_expectation(name, entry));
        }
        entry.items()?.iter().try_for_each(|item| {
            let (name, value) = item.one(values::assignment)?;
            self.set_expectation(
                &name,
                &Entry { location: item.location.clone(), value: Value::Text(value) },
            )
        })
    }

    fn set_expectation(&mut self, name: &str, entry: &Entry) -> Result<(), ScenarioError> {
        const NAMES: [&str; 7] =
            ["min-bandwidth", "min-rate", "max-latency", "max-p99", "max-p999", "path", "outcome"];
        let name =
            choices::choose("expectation", name, &NAMES).map_err(|m| entry.location.error(m))?;
        let expectation = match name {
            "min-bandwidth" => Expectation::MinBandwidth(entry.one(units::parse_bandwidth)?),
            "min-rate" => Expectation::MinRate(entry.one(units::parse_rate)?),
            "max-latency" => Expectation::MaxLatency(entry.one(values::time)?),
            "max-p99" => Expectation::MaxP99(entry.one(values::time)?),
            "max-p999" => Expectation::MaxP999(entry.one(values::time)?),
            "path" => Expectation::Path(entry.one(|text| Ok(text.into()))?),
            _ => Expectation::Outcome(
                entry.axis(|text| choices::choose(name, text, Outcome::VARIANTS))?,
            ),
        };
        self.expect.insert(name, expectation);
        Ok(())
    }

    /// Returns these keys, overridden by every key that `top` sets.
    pub fn under(&self, top: &Self) -> Self {
        let (mut low, top) = (self.clone(), top.clone());
        // A setting in `top` for both sides also overrides a per-side setting in `self`. Likewise,
        // one for all back ends overrides one for a single back end.
        low.settings.retain(|setting, _| {
            let wider = [(None, None), (setting.backend, None), (None, setting.side)];
            !wider.into_iter().any(|(backend, side)| {
                top.settings.contains_key(&Setting { backend, side, ..setting.clone() })
            })
        });
        // A model and a shape replace each other.
        if top.model.is_some() {
            (low.size, low.blocks) = (None, None);
        } else if top.size.is_some() || top.blocks.is_some() {
            low.model = None;
        }
        low.settings.extend(top.settings);
        low.expect.extend(top.expect);
        low.locations.extend(top.locations);
        Self {
            transport: top.transport.or(low.transport),
            op: top.op.or(low.op),
            mode: top.mode.or(low.mode),
            memory: top.memory.or(low.memory),
            size: top.size.or(low.size),
            blocks: top.blocks.or(low.blocks),
            block_layout: top.block_layout.or(low.block_layout),
            model: top.model.or(low.model),
            tokens: top.tokens.or(low.tokens),
            page_tokens: top.page_tokens.or(low.page_tokens),
            tensor_parallel: top.tensor_parallel.or(low.tensor_parallel),
            element_bytes: top.element_bytes.or(low.element_bytes),
            window: top.window.or(low.window),
            threads: top.threads.or(low.threads),
            bidirectional: top.bidirectional.or(low.bidirectional),
            working_set: top.working_set.or(low.working_set),
            rate: top.rate.or(low.rate),
            arrivals: top.arrivals.or(low.arrivals),
            gap: top.gap.or(low.gap),
            payload: top.payload.or(low.payload),
            offset: top.offset.or(low.offset),
            numa: top.numa.or(low.numa),
            cpus: top.cpus.or(low.cpus),
            pattern: top.pattern.or(low.pattern),
            effort: top.effort.or(low.effort),
            settings: low.settings,
            expect: low.expect,
            locations: low.locations,
        }
    }

    /// Whether any key is set other than the effort keys and the expectations.
    pub fn changes_cases(&self) -> bool {
        keys::KEYS.iter().any(|key| {
            ![keys::EFFORT, keys::LIMITS].contains(&key.group)
                && self.locations.contains_key(key.name)
        })
    }

    /// Whether any key is set that says what to measure: transport, op, mode, memory, size or a request.
    pub fn names_cases(&self) -> bool {
        keys::KEYS.iter().any(|key| {
            [keys::WHAT, keys::REQUESTS].contains(&key.group)
                && self.locations.contains_key(key.name)
        })
    }
}

/// TOML reads the key `ucx.library` as a table `ucx` with a key `library`.
fn dotted((name, entry): &(String, Entry)) -> Vec<(String, &Entry)> {
    match &entry.value {
        Value::Table(fields) => {
            fields.iter().map(|(inner, entry)| (format!("{name}.{inner}"), entry)).collect()
        }
        _ => vec![(name.clone(), entry)],
    }
}

/// `cpus = [0, 1]` can only mean one placement, `"0,1"`.
fn join_two_numbers(entry: &Entry) -> Entry {
    if let (SourceLocation::Line { .. }, Value::List(items)) = (&entry.location, &entry.value)
        && let [Ok(first), Ok(second)] = items.iter().map(Entry::text).collect::<Vec<_>>()[..]
        && !first.contains(',')
        && !second.contains(',')
    {
        return Entry {
            location: entry.location.clone(),
            value: Value::Text(format!("{first},{second}")),
        };
    }
    entry.clone()
}
