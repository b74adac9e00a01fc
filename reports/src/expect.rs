//! Holds a row against its scenario's expectations.

use bench_core::case::Expectation;
use bench_core::record::Outcome;
use bench_core::units::{format_bandwidth, format_time};

use crate::summary::Figures;

const LOCAL_TIMES: &str = "these times end at local completion, so they cannot meet max-p99; add a \
                           `rate`, or use latency or completion mode";

pub fn names_outcome(expectations: &[Expectation]) -> bool {
    expectations.iter().any(|expectation| matches!(expectation, Expectation::Outcome(_)))
}

/// Limits apply to measured rows. `outcome = "measured"` is what makes a skip a failure.
pub fn missed(
    expectations: &[Expectation],
    outcome: Outcome,
    figures: Option<&Figures>,
) -> Vec<String> {
    let check = |expectation: &Expectation| match expectation {
        Expectation::Outcome(allowed) => (!allowed.contains(&outcome)).then(|| {
            let allowed: Vec<String> = allowed.iter().map(Outcome::to_string).collect();
            format!("the outcome is {outcome}, not {}", allowed.join(" or "))
        }),
        Expectation::MinBandwidth(least) => {
            let Some(found) = figures?.bytes_per_s else {
                return Some(
                    "this operation moves no data, so it cannot meet min-bandwidth".into(),
                );
            };
            (found < *least).then(|| {
                format!(
                    "{} is below min-bandwidth {}",
                    format_bandwidth(found),
                    format_bandwidth(*least)
                )
            })
        }
        Expectation::MaxP99(_) if figures?.has_local_times() => Some(LOCAL_TIMES.into()),
        Expectation::MaxP99(most) => {
            let most = most.as_nanos() as f64;
            match figures?.percentiles.p99.map(|p99| p99 as f64) {
                Some(p99) if p99 <= most => None,
                Some(p99) => {
                    Some(format!("p99 {} is above max-p99 {}", format_time(p99), format_time(most)))
                }
                None => Some("there are too few samples to check max-p99; raise the effort".into()),
            }
        }
        Expectation::Path(wanted) => {
            let other = figures?.trials.iter().find(|trial| !trial.path.contains(wanted))?;
            Some(format!("the path is `{}`, which lacks `{wanted}`", other.path))
        }
    };
    expectations.iter().filter_map(check).collect()
}
