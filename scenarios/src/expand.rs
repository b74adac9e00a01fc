//! Expands one test into its cases, which are the product of its axes.

use std::collections::BTreeSet;

use bench_core::Side;
use bench_core::measure::backend::Descriptor;
use bench_core::model::case::{BlockLayout, Case, Effort, Mode, Op, WorkingSet};
use bench_core::model::choices;
use bench_core::model::memory::SrcDst;
use bench_core::model::options::OptionSpec;

use crate::entry::{ScenarioError, SourceLocation};
use crate::key_set::{KeySet, Setting};
use crate::kv_cache::{DEFAULT_PAGE_TOKENS, DEFAULT_TOKENS, Request, Shape};
use crate::values::Directions;

pub const DEFAULT_MODES: &[Mode] = &[Mode::Latency, Mode::Bandwidth];
pub const DEFAULT_SIZES: &[u64] = &[8, 4 << 10, 2 << 20];
const DEFAULT_BLOCK_SIZES: &[u64] = &[16 << 10];
const DEFAULT_WINDOW: u32 = 32;

pub fn transports<'r>(key_set: &KeySet, registry: &'r [Descriptor]) -> Vec<&'r Descriptor> {
    match &key_set.transport {
        Some(names) => {
            names.iter().filter_map(|name| Descriptor::find(registry, name).ok()).collect()
        }
        None => registry.iter().filter(|descriptor| descriptor.by_default).collect(),
    }
}

/// Refuses an option that none of these back ends has.
pub fn check_options(key_set: &KeySet, transports: &[&Descriptor]) -> Result<(), ScenarioError> {
    for (setting, values) in key_set.settings.iter().filter(|(setting, _)| !setting.is_variable) {
        let meant = || transports.iter().filter(|transport| setting.is_for(transport));
        let known: BTreeSet<&str> = meant().flat_map(|t| t.all_options()).map(|o| o.name).collect();
        if !known.contains(setting.name.as_str()) {
            let names =
                Vec::from_iter(BTreeSet::from_iter(meant().map(|transport| transport.name)));
            return Err(values[0].1.error(match setting.backend.filter(|_| names.is_empty()) {
                Some(backend) => {
                    format!(
                        "{backend}.{} is an option of {backend}, which no case here uses",
                        setting.name
                    )
                }
                None => {
                    let message = choices::unknown("option", &setting.name, &Vec::from_iter(known));
                    format!("{message} (for {})", names.join(", "))
                }
            }));
        }
    }
    Ok(())
}

/// Refuses a `library` option that would apply to more than one of these back ends.
pub fn check_library(key_set: &KeySet, transports: &[&Descriptor]) -> Result<(), ScenarioError> {
    const LIBRARY: &str = "library";
    let loads = transports.iter().filter(|t| t.options.iter().any(|option| option.name == LIBRARY));
    let names = Vec::from_iter(BTreeSet::from_iter(loads.map(|transport| transport.name)));
    let is_bare = |setting: &Setting| {
        !setting.is_variable && setting.name == LIBRARY && setting.backend.is_none()
    };
    match key_set.settings.iter().find(|(setting, _)| is_bare(setting) && names.len() > 1) {
        Some((_, values)) => Err(values[0].1.error(format!(
            "each of {} loads a library; name the back end that this one is for, as in \
             ucx.library={}",
            names.join(", "),
            values[0].0
        ))),
        None => Ok(()),
    }
}

/// Replaces each case with one copy for each value. If `values` is `None`, nothing changes.
fn vary<C: Clone, T: Clone>(cases: &mut Vec<C>, values: Option<&[T]>, set: impl Fn(&mut C, T)) {
    let Some(values) = values else { return };
    let with = |case: &C, value: &T| {
        let mut case = case.clone();
        set(&mut case, value.clone());
        case
    };
    *cases = cases.iter().flat_map(|case| values.iter().map(|value| with(case, value))).collect();
}

/// The requests that a test's models give, if it has any.
fn shapes(key_set: &KeySet) -> Result<Option<Vec<Shape>>, ScenarioError> {
    let Some(models) = &key_set.model else {
        let keys = ["tokens", "page-tokens", "tensor-parallel", "kv-dtype"];
        let stray = keys.into_iter().find_map(|key| key_set.locations.get_key_value(key));
        let refuse = |(key, location): (_, &SourceLocation)| {
            Err(location.error(format!("`{key}` describes a model's request, so it needs `model`")))
        };
        return stray.map_or(Ok(None), refuse);
    };
    let (tokens, page_tokens) = (DEFAULT_TOKENS, DEFAULT_PAGE_TOKENS);
    let requests = &mut vec![Request { tokens, page_tokens, gpus: None, element_bytes: None }];
    vary(requests, key_set.element_bytes.as_deref(), |request, bytes| {
        request.element_bytes = Some(bytes)
    });
    vary(requests, key_set.tensor_parallel.as_deref(), |request, gpus| request.gpus = Some(gpus));
    vary(requests, key_set.page_tokens.as_deref(), |request, count| request.page_tokens = count);
    vary(requests, key_set.tokens.as_deref(), |request, count| request.tokens = count);
    let shapes =
        models.iter().flat_map(|model| requests.iter().map(|&request| model.shape(request)));
    let location = key_set.locations.get("tokens").unwrap_or(&key_set.locations["model"]);
    shapes.collect::<Result<_, _>>().map(Some).map_err(|message| location.error(message))
}

/// Returns a test's cases for one back end. They may include duplicates and impossible cases.
pub fn cases(key_set: &KeySet, transport: &Descriptor) -> Result<Vec<Case>, ScenarioError> {
    let (mut all, shapes) = (Vec::new(), shapes(key_set)?);
    let has_blocks = shapes.is_some() || key_set.blocks.iter().flatten().any(|&blocks| blocks > 1);
    if key_set.block_layout.is_some() && key_set.blocks.is_none() && !has_blocks {
        let message = "`block-layout` needs `blocks` or `model`";
        return Err(key_set.locations["block-layout"].error(message));
    }
    if key_set.arrivals.is_some() && key_set.rate.is_none() {
        return Err(key_set.locations["arrivals"].error("`arrivals` needs `rate`"));
    }
    for &op in key_set.op.as_deref().unwrap_or(&[Op::Put]) {
        let mut base = Case::new(transport.name, op, Mode::Latency, 8);
        base.effort = key_set.effort.applied_to(Effort::default());
        base.expect = key_set.expect.values().cloned().collect();
        base.memory = SrcDst::parse((transport.default_memory)(op), str::parse)
            .map_err(|message| SourceLocation::CommandLine.error(message))?;

        // The last axis changes fastest, so a table reads as one series after another.
        let cases = &mut vec![base];
        for (setting, values) in &key_set.settings {
            let values = setting_values(setting, values, transport)?;
            vary(cases, values.as_deref(), |case, value| apply(case, setting, value));
        }
        vary(cases, key_set.pattern.as_deref(), |case, pattern| case.pattern = Some(pattern));
        vary(cases, key_set.memory.as_deref(), |case, memory| case.memory = memory);
        vary(cases, key_set.mode.as_deref().or(Some(DEFAULT_MODES)), |case, mode| case.mode = mode);
        vary(cases, key_set.window.as_deref().or(Some(&[DEFAULT_WINDOW])), |case, window| {
            case.window = if case.mode == Mode::Bandwidth { window } else { 1 };
        });
        vary(cases, key_set.threads.as_deref(), |case, threads| case.threads = threads);
        vary(cases, key_set.bidirectional.as_deref(), |case, directions| {
            case.bidirectional = directions != Directions::One;
            case.is_opposite = directions == Directions::Opposite;
        });
        vary(cases, shapes.as_deref(), |case, shape| shape.apply(case));
        vary(cases, key_set.blocks.as_deref(), |case, blocks| case.blocks = blocks);
        vary(cases, key_set.block_layout.as_deref(), |case, layout| {
            case.block_layout = if case.has_blocks() { layout } else { BlockLayout::default() };
        });
        vary(cases, key_set.working_set.as_deref().or(Some(&[WorkingSet::Auto])), |case, set| {
            let is_one = set == WorkingSet::Auto && !case.may_stream_within_a_gpu();
            case.working_set = if is_one { WorkingSet::Buffers(1) } else { set };
        });
        vary(cases, key_set.rate.as_deref(), |case, rate| case.rate = Some(rate));
        vary(cases, key_set.arrivals.as_deref(), |case, arrivals| case.arrivals = arrivals);
        vary(cases, key_set.gap.as_deref(), |case, gap| case.gap = Some(gap));
        vary(cases, key_set.payload.as_deref(), |case, payload| case.payload = Some(payload));
        vary(cases, key_set.offset.as_deref(), |case, offset| case.offset = offset);
        vary(cases, key_set.numa.as_deref(), |case, nodes| case.numa = Some(nodes));
        vary(cases, key_set.cpus.as_deref(), |case, cpus| case.cpus = Some(cpus));
        let usual_sizes = if has_blocks { DEFAULT_BLOCK_SIZES } else { DEFAULT_SIZES };
        let usual_sizes = (!op.is_atomic() && shapes.is_none()).then_some(usual_sizes);
        vary(cases, key_set.size.as_deref().or(usual_sizes), |case, size| case.size = size);
        all.append(cases);
    }
    Ok(all)
}

/// Returns the validated values of a setting, or `None` if it is an option of another back end.
fn setting_values(
    setting: &Setting,
    values: &[(String, SourceLocation)],
    transport: &Descriptor,
) -> Result<Option<Vec<String>>, ScenarioError> {
    if setting.is_variable {
        return Ok(Some(values.iter().map(|(value, _)| value.clone()).collect()));
    }
    let read = |spec: &OptionSpec| {
        if setting.side.is_some() && !spec.per_side {
            let message = format!("both sides must have the same {}; use `option`", spec.name);
            return Err(values[0].1.error(message));
        }
        values
            .iter()
            .map(|(value, location)| spec.read(value).map_err(|m| location.error(m)))
            .collect()
    };
    transport
        .all_options()
        .find(|spec| spec.name == setting.name && setting.is_for(transport))
        .map(read)
        .transpose()
}

/// Applies one setting. Settings are sorted so that the more specific one is applied last and wins:
/// all back ends come before one back end, and both sides come before one side.
fn apply(case: &mut Case, setting: &Setting, value: String) {
    let settings = if setting.is_variable { &mut case.env } else { &mut case.options };
    for side in Side::BOTH.into_iter().filter(|&side| setting.side.is_none_or(|only| only == side))
    {
        settings[side].insert(setting.name.clone(), value.clone());
    }
}
