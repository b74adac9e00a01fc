//! One final row of ucx_perftest's output, and the case that it describes.

use bench_core::Sides;
use bench_core::model::case::{Mode, Op};
use bench_core::model::units::{format_bytes, format_size};

use super::table::Table;
use super::test::{Kind, mode_in, size_in};
use crate::import::builder::{ImportBuilder, ImportedRow};
use crate::import::figure::{Figure, MIB, decimals, number};

/// ucx_perftest computes its percentile from a ring buffer of this many samples.
const RING: u64 = 2048;
/// A size is inferred only if the printed results determine it to within this factor.
const LOOSEST_SIZE: f64 = 1.25;

pub struct Row {
    iterations: u64,
    percentile: Option<Figure>,
    /// The time per operation, over all threads together.
    pub time: Figure,
    bandwidth: Option<Figure>,
    threads: u32,
}

/// Removes the thousands separators from a count. With -N or in a spreadsheet, they are commas or
/// dots.
fn count(word: &str) -> String {
    let is_grouped = word.split([',', '.']).skip(1).all(|group| group.len() == 3);
    if is_grouped { word.replace([',', '.'], "") } else { word.replace(',', ".") }
}

/// Parses a real number. A single comma is the decimal separator, because the tool never groups the
/// digits of these columns. If a number has both commas and dots, the last one is the separator.
fn real(word: &str, unit: f64) -> Option<Figure> {
    let (whole, fraction) = word.rsplit_once([',', '.']).unwrap_or((word, ""));
    Figure::read(&format!("{}.{fraction}", whole.replace([',', '.'], "")), unit)
}

impl Row {
    /// Returns `None` if the row has too few or too many numbers.
    pub fn read(values: &[&str]) -> Option<Result<Self, &'static str>> {
        let per_operation = |rate: &str| Figure::read(&count(rate), 1.0)?.time_for(1);
        let (percentile, time, bandwidth, threads) = match *values {
            [_, percentile, _, latency, _, bandwidth, _, rate] => {
                let time = Figure::best([real(latency, 1e3), per_operation(rate)]);
                (real(percentile, 1e3), time, bandwidth, 1.0)
            }
            // A multi-threaded test prints the threads' mean latency, and the sums of their
            // bandwidths and rates.
            [_, latency, bandwidth, rate]
                if decimals(&count(rate)) == 0 && decimals(bandwidth) < 3 =>
            {
                let time = per_operation(rate)?;
                let threads = (real(latency, 1e3)?.value / time.value).round();
                (None, Ok(time), bandwidth, Some(threads).filter(|n| (2.0..=4096.0).contains(n))?)
            }
            _ => return None,
        };
        let (iterations, bandwidth) = (number(&count(values[0]))? as u64, real(bandwidth, MIB));
        Some(time.map(|time| Self {
            iterations,
            percentile,
            time,
            bandwidth,
            threads: threads as u32,
        }))
    }

    /// Determines the message size. `stated` holds the sizes that the text around the row names. They
    /// are checked against the row, because a batch file may override them.
    fn size(
        &self,
        stated: &[u64],
        builder: &ImportBuilder,
        notes: &mut Vec<String>,
    ) -> Result<Option<u64>, String> {
        let implied =
            self.bandwidth.map(|speed| speed.times(self.time).times(Figure::exactly(1e-9)));
        let fits = |size: &u64| {
            implied.is_none_or(|implied| implied.admits(Figure::exactly(*size as f64)))
        };
        if let Some(size) = stated.iter().copied().chain(builder.hints.size).find(fits) {
            return Ok(Some(size));
        }
        if let (Some(given), Some(implied)) = (builder.hints.size, implied) {
            let (given, implied) = (format_size(given), format_bytes(implied.value));
            return Err(format!(
                "--size is {given}, but this row's bandwidth and rate make it {implied}; leave --size out"
            ));
        }
        notes.push(
            "the output has no size, so it is inferred from bandwidth and message rate".into(),
        );
        let tight = implied.filter(|implied| implied.high < implied.low * LOOSEST_SIZE);
        let loosened =
            |size: Figure| Figure { low: size.low * 0.9999, high: size.high * 1.0001, ..size };
        Ok(tight.and_then(|size| size.roundest().or(loosened(size).roundest())))
    }

    /// Returns `None` if the size cannot be found.
    pub(super) fn imported_row(
        &self,
        table: &Table,
        labels: &[String],
        builder: &ImportBuilder,
    ) -> Result<Option<ImportedRow>, String> {
        let (test, label) = (&table.test, labels.join("/"));
        let mut imported = ImportedRow::new("ucx_perftest", "ucx");
        let stated: Vec<u64> =
            labels.iter().filter_map(|label| size_in(label)).chain(test.size).collect();
        // If the bandwidth is 0.00, there is no way to check whether a number in a label is the size.
        let stated = if self.bandwidth.is_some() { &stated[..] } else { test.size.as_slice() };
        let Some(size) = self.size(stated, builder, &mut imported.reported.notes)? else {
            return Ok(None);
        };
        // Labels that are sizes are dropped, so that a batch over several sizes is one line in a
        // plot.
        let others: Vec<&str> = labels
            .iter()
            .filter(|l| !l.is_empty() && size_in(l) != Some(size))
            .map(|l| &**l)
            .collect();
        if !others.is_empty() {
            imported.set("label", others.join("/"));
        }

        let kind = labels.iter().find_map(|label| Kind::named(label)).or(test.kind);
        let kind = kind
            .or_else(|| Kind::named(&builder.file_stem()).filter(|_| builder.hints.op.is_none()));
        imported.set_op(kind.map(|kind| kind.op), builder.hints);
        let titled = table.titled.filter(|&mode| labels.is_empty() || mode == Mode::Latency);
        let mode = kind.map(|kind| kind.mode).or(builder.hints.mode).or(mode_in(&label)).or(titled);
        let mode = mode.unwrap_or_else(|| {
            imported.assumed.push("mode");
            Mode::Latency
        });
        // A get or an atomic with several operations in flight is a bandwidth test, although its
        // title says latency.
        imported.case.mode = mode;
        let is_stream =
            !imported.case.is_ping_pong() && test.window.is_some_and(|window| window > 1);
        imported.set_mode(if is_stream { Mode::Bandwidth } else { mode }, test.window.unwrap_or(0));
        // In a bandwidth test, the percentile describes the gaps between posts, not the time of an
        // operation.
        if let Some(rank) = table.rank.filter(|_| imported.case.mode != Mode::Bandwidth) {
            imported.add_percentile(rank, self.percentile, self.iterations.min(RING));
        }

        if let [Some(send), Some(receive)] = &test.memory {
            let is_get = imported.case.op == Op::Get;
            imported.set_memory(&if is_get {
                format!("{receive}:{send}")
            } else {
                format!("{send}:{receive}")
            });
        }
        if kind.is_some_and(|kind| kind.is_synchronous) {
            imported.set("send", "synchronous");
        }
        if test.is_direct {
            imported.set("api", "uct");
        }
        (imported.case.size, imported.case.threads) = (size, self.threads);
        imported.case.env = Sides::from_fn(|_| test.env.clone());
        imported.iterations = self.iterations.saturating_mul(self.threads.into());
        Ok(Some(imported))
    }
}
