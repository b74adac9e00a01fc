//! Checks a row against its scenario's expectations. Each expectation must hold for every repeat and,
//! with a traffic pattern, for every pair.

use std::time::Duration;

use bench_core::Sides;
use bench_core::model::case::{Case, Expectation, Mode};
use bench_core::model::outcome::Outcome;
use bench_core::model::record::{PATH_SEPARATOR, TrialRecord};
use bench_core::model::traffic::{PairStats, Rank};
use bench_core::model::units::{format_bandwidth, format_rate, format_time};

use crate::row::Row;
use crate::stats::{Stats, mean_ns, mean_ns_of_pair, ns_per_operation};

const ADVICE: &str = "add a `rate`, or use latency or completion mode";

/// The results of one repeat, or of one pair of ranks in that repeat.
struct Part {
    repeat: u32,
    pair: Option<Sides<Rank>>,
    ns_per_operation: f64,
    mean_ns: f64,
    p99_ns: Option<u64>,
    p999_ns: Option<u64>,
}

/// Describes each expectation that the row missed. Limits apply only to measured rows, so a skipped
/// case fails only if an expected outcome, such as `outcome = "measured"`, excludes it.
pub fn missed(row: &Row) -> Vec<String> {
    let has_limit = row.case.expect.iter().any(Expectation::is_limit);
    let trials = row.trials.iter().filter(|_| has_limit);
    let parts: Vec<Part> = trials.flat_map(|trial| parts(row.case, trial)).collect();
    let check = |expectation: &Expectation| match expectation {
        Expectation::Outcome(allowed) => other_outcome(row, allowed),
        Expectation::Path(wanted) => other_path(row.stats.as_ref()?, wanted),
        limit => Limits { row, stats: row.stats.as_ref()?, parts: &parts }.check(limit),
    };
    row.case.expect.iter().filter_map(check).collect()
}

fn other_outcome(row: &Row, allowed: &[Outcome]) -> Option<String> {
    let wanted = allowed.iter().map(Outcome::to_string).collect::<Vec<_>>().join(" or ");
    if !allowed.contains(&row.outcome) {
        return Some(format!("the outcome is {}, not {wanted}", row.outcome));
    }
    // The row of a traffic pattern counts as measured even if some of its pairs were skipped.
    let mut gaps = row.trials.iter().flat_map(|trial| &trial.traffic).flat_map(|all| &all.gaps);
    let gap = gaps.find(|gap| row.stats.is_some() && !allowed.contains(&gap.outcome))?;
    let pairs = crate::text::count(gap.pairs.len(), "pair");
    Some(format!("the outcome of {pairs} is {}, not {wanted}: {}", gap.outcome, gap.reason))
}

fn other_path(stats: &Stats, wanted: &str) -> Option<String> {
    let other = stats.path.split(PATH_SEPARATOR).find(|path| !path.contains(wanted))?;
    Some(format!("the path is `{other}`, which lacks `{wanted}`"))
}

fn parts(case: &Case, trial: &TrialRecord) -> Vec<Part> {
    let repeat = trial.repeat;
    let of_pair = |pair: &PairStats| {
        let ns_per_operation = pair.elapsed_ns as f64 / pair.operations as f64;
        let mean_ns = mean_ns_of_pair(case, pair);
        let PairStats { p99_ns, p999_ns, .. } = *pair;
        Part { repeat, pair: Some(pair.ranks), ns_per_operation, mean_ns, p99_ns, p999_ns }
    };
    match (&trial.traffic, &trial.measurement) {
        (Some(traffic), _) => traffic.pairs.iter().map(of_pair).collect(),
        (None, Some(whole)) => {
            let histogram = whole.histogram.as_ref().and_then(|encoded| encoded.decode().ok());
            let [p99_ns, p999_ns] = [99.0, 99.9].map(|at| histogram.as_ref()?.percentile(at));
            let paced_mean = case.rate.and_then(|_| histogram?.mean());
            let mean_ns = paced_mean.unwrap_or_else(|| mean_ns(case, whole));
            let ns_per_operation = ns_per_operation(whole);
            vec![Part { repeat, pair: None, ns_per_operation, mean_ns, p99_ns, p999_ns }]
        }
        (None, None) => Vec::new(),
    }
}

struct Limits<'l> {
    row: &'l Row<'l>,
    stats: &'l Stats<'l>,
    parts: &'l [Part],
}

impl Limits<'_> {
    fn check(&self, limit: &Expectation) -> Option<String> {
        let (case, merged) = (self.row.case, &self.stats.percentiles);
        match *limit {
            Expectation::MinBandwidth(_) if !case.op.moves_data() => {
                Some("this operation moves no data, so it cannot meet min-bandwidth".into())
            }
            Expectation::MinBandwidth(least) => {
                self.at_least("min-bandwidth", least, case.bytes() as f64, format_bandwidth)
            }
            Expectation::MinRate(least) => self.at_least("min-rate", least, 1.0, format_rate),
            Expectation::MaxLatency(_) if case.mode == Mode::Bandwidth && case.rate.is_none() => {
                Some(format!(
                    "a full window has no latency, so it cannot meet max-latency; {ADVICE}"
                ))
            }
            Expectation::MaxLatency(most) => {
                self.at_most("the mean", "max-latency", most, |part| Some(part.mean_ns))
            }
            Expectation::MaxP99(most) => self.tail("p99", most, merged.p99, |part| part.p99_ns),
            Expectation::MaxP999(most) => self.tail("p999", most, merged.p999, |part| part.p999_ns),
            Expectation::Path(_) | Expectation::Outcome(_) => None,
        }
    }

    /// Checks a minimum. `amount` is what one operation contributes: its bytes for a bandwidth, or 1
    /// for a rate.
    fn at_least(
        &self,
        key: &str,
        least: f64,
        amount: f64,
        show: fn(f64) -> String,
    ) -> Option<String> {
        let speed = |time: f64| amount * 1e9 / time;
        let (time, place) =
            self.worst(|part| Some(part.ns_per_operation), |time| speed(time) < least)?;
        Some(format!("{} is below {key} {}{place}", show(speed(time)), show(least)))
    }

    fn at_most(
        &self,
        name: &str,
        key: &str,
        most: Duration,
        time: impl Fn(&Part) -> Option<f64>,
    ) -> Option<String> {
        let most = most.as_nanos() as f64;
        let (time, place) = self.worst(time, |time| time > most)?;
        Some(format!("{name} {} is above {key} {}{place}", format_time(time), format_time(most)))
    }

    /// Checks a limit on a percentile. A part with too few samples of its own is judged by `merged`,
    /// the percentile of all parts together.
    fn tail(
        &self,
        name: &str,
        most: Duration,
        merged: Option<u64>,
        time: fn(&Part) -> Option<u64>,
    ) -> Option<String> {
        let key = format!("max-{name}");
        if self.stats.has_local_times() {
            return Some(format!(
                "these times end at local completion, so they cannot meet {key}; {ADVICE}"
            ));
        }
        let Some(merged) = merged else {
            return Some(format!("there are too few samples to check {key}; raise the effort"));
        };
        self.at_most(name, &key, most, |part| Some(time(part).unwrap_or(merged) as f64))
    }

    /// The longest time among the parts that miss a limit, and a phrase that names its pair and says
    /// how many repeats missed.
    fn worst(
        &self,
        time: impl Fn(&Part) -> Option<f64>,
        misses: impl Fn(f64) -> bool,
    ) -> Option<(f64, String)> {
        let timed = self.parts.iter().filter_map(|part| Some((time(part)?, part)));
        let missing: Vec<(f64, &Part)> = timed.filter(|(time, _)| misses(*time)).collect();
        let &(time, part) = missing.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
        let mut place = String::new();
        if let Some((pair, pairs)) = part.pair.zip(self.row.pairs.as_ref()) {
            place += &format!(" for {}", pairs.describe_pair(pair));
        }
        if self.row.trials.len() > 1 {
            let repeats = crate::axes::distinct(missing.iter().map(|(_, part)| part.repeat)).len();
            place += &format!("; {repeats} of {} repeats miss it", self.row.trials.len());
        }
        Some((time, place))
    }
}
