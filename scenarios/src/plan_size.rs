//! Computes how large a plan would be, without building it.

use bench_core::measure::backend::Descriptor;
use bench_core::model::case::{Effort, Expectation};
use bench_core::model::units::format_size;

use crate::expand::{DEFAULT_MODES, DEFAULT_SIZES, transports};
use crate::key_set::KeySet;

pub const MAX_CASES: u64 = 100_000;
const MAX_TRIALS: u64 = 1_000_000;
/// The limit on a plan's memory. Every case has its own copy of its options and variables.
pub const MAX_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct PlanSize {
    cases: u64,
    trials: u64,
    bytes: u64,
}

impl PlanSize {
    /// Counts a test, and refuses it if it takes the plan beyond a limit.
    pub fn add(&mut self, key_set: &KeySet, registry: &[Descriptor]) -> Result<(), String> {
        let count = count(key_set, registry);
        let repeats = key_set.effort.repeats.unwrap_or(Effort::default().repeats);
        let Self { cases, trials, bytes } = self;
        *cases = cases.saturating_add(count);
        *trials = trials.saturating_add(count.saturating_mul(repeats.into()));
        *bytes = bytes.saturating_add(count.saturating_mul(bytes_of_a_case(key_set)));
        Err(if *cases > MAX_CASES {
            format!(
                "this makes up to {cases} cases, and a run has at most {MAX_CASES}; shorten a list"
            )
        } else if *trials > MAX_TRIALS {
            format!(
                "this makes up to {trials} trials, and a run has at most {MAX_TRIALS}; lower `repeats`"
            )
        } else if *bytes > MAX_BYTES {
            format!(
                "the cases' options, variables and expectations come to more than {}; shorten them",
                format_size(MAX_BYTES)
            )
        } else {
            return Ok(());
        })
    }
}

/// Returns an upper bound on the number of cases in the test.
fn count(key_set: &KeySet, registry: &[Descriptor]) -> u64 {
    fn len<T>(axis: &Option<Vec<T>>) -> usize {
        axis.as_ref().map_or(1, Vec::len)
    }
    let axes = [
        transports(key_set, registry).len(),
        len(&key_set.op),
        key_set.mode.as_deref().unwrap_or(DEFAULT_MODES).len(),
        len(&key_set.memory),
        key_set.size.as_deref().unwrap_or(DEFAULT_SIZES).len(),
        len(&key_set.blocks),
        len(&key_set.block_layout),
        len(&key_set.model),
        len(&key_set.tokens),
        len(&key_set.page_tokens),
        len(&key_set.tensor_parallel),
        len(&key_set.element_bytes),
        len(&key_set.window),
        len(&key_set.threads),
        len(&key_set.bidirectional),
        len(&key_set.working_set),
        len(&key_set.rate),
        len(&key_set.arrivals),
        len(&key_set.gap),
        len(&key_set.payload),
        len(&key_set.offset),
        len(&key_set.numa),
        len(&key_set.cpus),
        len(&key_set.pattern),
    ];
    let settings = key_set.settings.values().map(Vec::len);
    axes.into_iter().chain(settings).fold(1, |count: u64, len| count.saturating_mul(len as u64))
}

/// Returns an upper bound on the bytes of user-supplied text and lists in one case of the test.
fn bytes_of_a_case(key_set: &KeySet) -> u64 {
    const ENTRY: usize = 48;
    let settings = key_set.settings.iter().map(|(setting, values)| {
        ENTRY + setting.name.len() + values.iter().map(|(value, _)| value.len()).max().unwrap_or(0)
    });
    let expectations = key_set.expect.values().map(|expectation| match expectation {
        Expectation::Path(part) => part.len(),
        Expectation::Outcome(outcomes) => outcomes.len(),
        _ => 0,
    });
    let cpus = key_set.cpus.iter().flatten().map(|cpus| cpus.initiator.len() + cpus.target.len());
    let payload = key_set.payload.iter().flatten().map(|payload| payload.bytes().len()).max();
    (settings.chain(expectations).chain(payload).sum::<usize>()
        + size_of::<usize>() * cpus.max().unwrap_or(0)) as u64
}
