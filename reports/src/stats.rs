//! A measured case's statistics over all of its repeats.

use bench_core::model::case::{Case, Mode};
use bench_core::model::record::{Completion, Measurement, PATH_SEPARATOR, Warning, WarningKind};
use bench_core::model::traffic::PairStats;
use bench_core::{Error, Result, Side};

use crate::percentiles::Percentiles;
use crate::statistics::{extent, median};

pub(crate) struct Stats<'r> {
    pub trials: Vec<&'r Measurement>,
    pub path: String,
    pub iterations: u64,
    /// `mean_ns`, `ops_per_s` and `bytes_per_s` are medians over the repeats.
    pub mean_ns: f64,
    pub ops_per_s: f64,
    /// With a `rate`, the load on the same scale as `ops_per_s`, which counts both directions.
    pub offered_per_s: Option<f64>,
    /// `None` for an operation that moves no data.
    pub bytes_per_s: Option<f64>,
    /// The range of the repeats' mean times, as a fraction of their median.
    pub spread: Option<f64>,
    /// The time per operation, measured by the device's own clock.
    pub device_mean_ns: Option<f64>,
    /// Only for a case with `blocks`.
    pub request: Option<RequestSplit>,
    pub ceiling_share: Option<f64>,
    /// The percentiles of all repeats together.
    pub percentiles: Percentiles,
    /// One warning of each kind that occurred in at least half of the repeats.
    pub warnings: Vec<Warning>,
    /// Whether the run ended before the case had all of its repeats, or in the middle of a repeat.
    pub is_cut_short: bool,
}

/// The parts of one request's time, as medians over the repeats.
#[derive(Clone, Copy)]
pub(crate) struct RequestSplit {
    pub prepare_ns: f64,
    pub post_ns: f64,
    /// The rest of the time until the last block has arrived. It is unknown if the times are local.
    pub transfer_ns: Option<f64>,
}

impl RequestSplit {
    fn of(case: &Case, trials: &[&Measurement]) -> Option<Self> {
        let of_trial = |trial: &&Measurement| {
            let (times, count) = (trial.request_times?, trial.operations as f64);
            let (prepare_ns, post_ns) =
                (times.prepare_ns as f64 / count, times.post_ns as f64 / count);
            let whole = match case.mode {
                Mode::Bandwidth if trial.completion == Completion::Local => None,
                Mode::Bandwidth => trial.histogram.as_ref()?.decode().ok()?.mean(),
                _ => Some(mean_ns(case, trial)),
            };
            let transfer_ns = whole.map(|whole| (whole - prepare_ns - post_ns).max(0.0));
            Some(Self { prepare_ns, post_ns, transfer_ns })
        };
        let all: Vec<Self> = trials.iter().map(of_trial).collect::<Option<_>>()?;
        Some(Self {
            prepare_ns: median(all.iter().map(|split| split.prepare_ns).collect()),
            post_ns: median(all.iter().map(|split| split.post_ns).collect()),
            transfer_ns: all
                .iter()
                .map(|split| split.transfer_ns)
                .collect::<Option<_>>()
                .map(median),
        })
    }
}

impl<'r> Stats<'r> {
    /// Whether the sampled times end at local completion, when the source buffer can be reused,
    /// rather than when the data has arrived.
    pub fn has_local_times(&self) -> bool {
        self.trials
            .iter()
            .any(|trial| trial.imported.is_none() && trial.completion == Completion::Local)
    }

    /// The mean, unless an imported tool printed none and `mean_ns` holds its median.
    pub fn known_mean_ns(&self) -> Option<f64> {
        let lacks_mean =
            self.trials[0].imported.as_ref().is_some_and(|imported| imported.lacks_mean);
        (!lacks_mean).then_some(self.mean_ns)
    }

    pub fn of(case: &Case, trials: Vec<&'r Measurement>) -> Result<Self> {
        let times: Vec<f64> = trials.iter().map(|trial| ns_per_operation(trial)).collect();
        let (fastest, slowest) = extent(times.iter().copied());
        if !(fastest > 0.0 && slowest.is_finite()) {
            return Err(Error::failed(format!(
                "a trial of `{}` has no elapsed time or no operation count",
                case.id()
            )));
        }
        let time = median(times);
        let bytes_per_s = case.bytes_per_s(time);
        let means: Vec<f64> = trials.iter().map(|trial| mean_ns(case, trial)).collect();
        let ((lowest, highest), mean_ns) = (extent(means.iter().copied()), median(means));

        let on_device =
            |trial: &&Measurement| Some(trial.device_ns? as f64 / trial.operations as f64);
        let on_device: Option<Vec<f64>> = trials.iter().map(on_device).collect();

        let offered: Option<Vec<f64>> =
            trials.iter().map(|trial| trial.offered_rate(case)).collect();
        let directions = if case.posts(Side::Target) { 2.0 } else { 1.0 };

        let mut paths: Vec<&str> = trials.iter().map(|trial| trial.path.as_str()).collect();
        paths.sort_unstable();
        paths.dedup();
        let mut warnings: Vec<&Warning> = trials.iter().flat_map(|trial| &trial.warnings).collect();
        warnings.sort_by_key(|warning| warning.kind);
        // A disturbance in a minority of the repeats does not affect their median, so it is dropped.
        let kinds = warnings.chunk_by(|a, b| a.kind == b.kind);
        let common = kinds.filter(|same| 2 * same.len() >= trials.len());
        let mut warnings: Vec<Warning> = common.map(|same| same[0].clone()).collect();
        let lacks_repeats =
            trials.len() < case.effort.repeats as usize && trials[0].imported.is_none();
        let is_cut_short = lacks_repeats || trials.iter().any(|trial| trial.is_cut_short);
        if is_cut_short {
            let message = "the run ended before the case had all of its repeats and their full length; \
                           the results come from the batches that were finished and verified";
            warnings.push(Warning { kind: WarningKind::CutShort, message: message.into() });
        }
        Ok(Self {
            path: paths.join(PATH_SEPARATOR),
            iterations: trials.iter().map(|trial| trial.iterations).fold(0, u64::saturating_add),
            mean_ns,
            ops_per_s: 1e9 / time,
            offered_per_s: offered.map(|rates| directions * median(rates)),
            bytes_per_s,
            spread: (trials.len() > 1).then(|| (highest - lowest) / mean_ns),
            device_mean_ns: on_device.map(median),
            request: RequestSplit::of(case, &trials),
            ceiling_share: bytes_per_s
                .zip(trials[0].ceiling)
                .map(|(speed, ceiling)| speed / ceiling),
            percentiles: Percentiles::of(&trials)?,
            warnings,
            is_cut_short,
            trials,
        })
    }
}

pub(crate) fn ns_per_operation(trial: &Measurement) -> f64 {
    let own = trial.elapsed_ns as f64 / trial.operations as f64;
    trial.imported.as_ref().map_or(own, |imported| imported.ns_per_operation)
}

/// The factor that converts the elapsed time per operation into a mean time. A latency is the time
/// that one thread waits, so it counts the threads and directions that run concurrently.
pub(crate) fn side_by_side(case: &Case) -> f64 {
    match case.mode {
        Mode::Bandwidth => 1.0,
        _ => f64::from(case.threads) * if case.bidirectional { 2.0 } else { 1.0 },
    }
}

/// The `mean_ns` of one trial. With a `rate`, the schedule sets the time between operations, so the
/// latency comes from the histogram instead. In that case the histogram holds every operation.
pub(crate) fn mean_ns(case: &Case, trial: &Measurement) -> f64 {
    let histogram =
        trial.histogram.as_ref().filter(|_| case.rate.is_some() && case.mode != Mode::Bandwidth);
    let latency = histogram.and_then(|encoded| encoded.decode().ok()?.mean());
    latency.unwrap_or_else(|| ns_per_operation(trial) * side_by_side(case))
}

/// What [`mean_ns`] is for one pair of a traffic pattern.
pub(crate) fn mean_ns_of_pair(case: &Case, pair: &PairStats) -> f64 {
    let from_elapsed = pair.elapsed_ns as f64 / pair.operations as f64 * side_by_side(case);
    pair.mean_ns.map_or(from_elapsed, |mean| mean as f64)
}
