//! The keys that say how long and how often a case runs.

use std::num::NonZeroU32;
use std::time::Duration;

use bench_core::model::case::{Effort, TrialLength};

/// The effort keys that a test or the flags have set.
#[derive(Clone, Copy, Default)]
pub struct EffortKeys {
    pub length: Option<TrialLength>,
    pub warmup: Option<TrialLength>,
    pub sample_every: Option<NonZeroU32>,
    pub kept_samples: Option<u32>,
    pub repeats: Option<u32>,
    pub timeout: Option<Duration>,
}

impl EffortKeys {
    /// Returns the keys that would produce this effort.
    pub fn of(effort: &Effort) -> Self {
        let Effort { length, warmup, sample_every, kept_samples, repeats, timeout, .. } = *effort;
        let length = Some(length).filter(|length| !matches!(length, TrialLength::Budget(_)));
        let kept_samples = (kept_samples > 0).then_some(kept_samples);
        Self {
            length,
            warmup,
            sample_every,
            kept_samples,
            repeats: Some(repeats),
            timeout: Some(timeout),
        }
    }

    /// Returns these keys, taking each unset one from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            length: self.length.or(other.length),
            warmup: self.warmup.or(other.warmup),
            sample_every: self.sample_every.or(other.sample_every),
            kept_samples: self.kept_samples.or(other.kept_samples),
            repeats: self.repeats.or(other.repeats),
            timeout: self.timeout.or(other.timeout),
        }
    }

    /// Returns `usual`, overridden by the keys that are set.
    pub fn applied_to(self, usual: Effort) -> Effort {
        Effort {
            length: self.length.unwrap_or(usual.length),
            warmup: self.warmup.or(usual.warmup),
            sample_every: self.sample_every.or(usual.sample_every),
            kept_samples: self.kept_samples.unwrap_or(usual.kept_samples),
            repeats: self.repeats.unwrap_or(usual.repeats),
            timeout: self.timeout.unwrap_or(usual.timeout),
            ..usual
        }
    }

    /// Merges the keys of two tests that have the same case. Where both set a key, the greater effort
    /// wins. Also returns a warning for each such conflict.
    pub fn merged(self, later: Self) -> (Self, Vec<String>) {
        let mut notes = Vec::new();
        let merged = Self {
            length: settle(
                "`iterations` or `duration`",
                self.length,
                later.length,
                is_shorter,
                &mut notes,
            ),
            warmup: settle("`warmup`", self.warmup, later.warmup, is_shorter, &mut notes),
            sample_every: settle(
                "`sample-every`",
                self.sample_every,
                later.sample_every,
                |a, b| Some(a > b),
                &mut notes,
            ),
            kept_samples: self.kept_samples.max(later.kept_samples),
            repeats: settle(
                "`repeats`",
                self.repeats,
                later.repeats,
                |a, b| Some(a < b),
                &mut notes,
            ),
            timeout: settle(
                "`timeout`",
                self.timeout,
                later.timeout,
                |a, b| Some(a < b),
                &mut notes,
            ),
        };
        (merged, notes)
    }
}

/// Returns `None` if one length is a count and the other is a time, since they cannot be compared.
fn is_shorter(first: TrialLength, second: TrialLength) -> Option<bool> {
    match (first, second) {
        (TrialLength::Iterations(first), TrialLength::Iterations(second)) => Some(first < second),
        (TrialLength::Duration(first), TrialLength::Duration(second)) => Some(first < second),
        _ => None,
    }
}

fn settle<T: Copy + PartialEq>(
    key: &str,
    first: Option<T>,
    second: Option<T>,
    is_less_effort: fn(T, T) -> Option<bool>,
    notes: &mut Vec<String>,
) -> Option<T> {
    let Some((a, b)) = first.zip(second).filter(|(a, b)| a != b) else { return first.or(second) };
    let is_less = is_less_effort(a, b);
    let which =
        if is_less.is_some() { "the greater effort" } else { "the value from the first test" };
    notes.push(format!(
        "two tests have the same case with a different {key}, so it runs once, with {which}"
    ));
    Some(if is_less == Some(true) { b } else { a })
}
