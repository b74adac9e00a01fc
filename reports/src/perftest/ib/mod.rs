//! Formats results as perftest does, on stdout and in JSON.

mod setup;

use std::collections::BTreeMap;

use bench_core::model::case::{Case, Mode, TrialLength};
use bench_core::model::histogram::Histogram;
use bench_core::model::record::{Interval, Measurement};
use bench_core::{Result, Side};
use serde_json::{Map, Value, json};

use super::{MEBIBYTE, percentile_us};
pub use setup::Setup;

const RULE: &str = WIDE_RULE.split_at(87).0;
const WIDE_RULE: &str = "-----------------------------------------------------------------------------\
    --------------------------------------------------------------------------------------";
pub const WAITING: &str = "
************************************
* Waiting for client to connect... *
************************************";

#[derive(Clone, Copy, Default)]
pub struct Style {
    pub gigabits: bool,
    pub hides_peak: bool,
    /// Whether each row also has the results of each port, which are those of one thread.
    pub reports_ports: bool,
    /// The side whose CPU use is added to each row, if any.
    pub cpu_use_of: Option<Side>,
    /// With `-C`, the CPU cycles in a microsecond.
    pub cycles_per_us: Option<f64>,
    /// The only value to print, if `--output` selects one: `bandwidth`, `message_rate` or `latency`.
    pub only: Option<&'static str>,
}

/// One size's result.
pub struct Row {
    size: u64,
    iterations: u64,
    results: Results,
    /// With `--report-per-port`, the bandwidth and the message rate of each port.
    ports: Vec<(f64, f64)>,
    cpu_percent: Option<f64>,
    style: Style,
}

/// Bandwidths are in the style's unit, rates in millions a second, and times in microseconds.
#[derive(Clone, Copy)]
enum Results {
    Bandwidth { peak: f64, average: f64, rate: f64 },
    Latency { min: f64, max: f64, typical: f64, average: f64, stdev: f64, p99: f64, p999: f64 },
    TimedLatency { average: f64, per_s: f64 },
}

fn is_timed(case: &Case) -> bool {
    !matches!(case.effort.length, TrialLength::Iterations(_))
}

impl Style {
    fn unit(&self) -> &'static str {
        if self.gigabits { "Gb/sec" } else { "MiB/sec" }
    }

    fn bytes_per_unit(&self) -> f64 {
        if self.gigabits { 1e9 / 8.0 } else { MEBIBYTE }
    }

    /// The line above and below the table.
    pub fn rule(&self) -> &'static str {
        if self.reports_ports { WIDE_RULE } else { RULE }
    }

    pub fn heading(&self, case: &Case) -> String {
        let unit = self.unit();
        let columns = match case.mode {
            Mode::Bandwidth => format!(
                " #bytes     #iterations    BW peak[{unit}]    BW average[{unit}]   MsgRate[Mpps]"
            ),
            _ if is_timed(case) => " #bytes        #iterations       t_avg[usec]    tps average".into(),
            _ => " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    \
                  t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec] "
                .into(),
        };
        let port = |number| format!("   BW Port{number}[{unit}]   MsgRate Port{number}[Mpps]");
        let ports: String = (1..=2).filter(|_| self.reports_ports).map(port).collect();
        columns + &ports + self.cpu_use_of.map_or("", |_| "    CPU_Util[%]")
    }

    /// Lists latencies as `-H` and `-U` do.
    pub fn listing(&self, nanoseconds: impl Iterator<Item = u64>) -> String {
        let (unit, scale) = self.cycles_per_us.map_or(("usec", 1.0), |cycles| ("cycles", cycles));
        let line = |(index, ns): (usize, u64)| {
            format!("\n{}, {}", index + 1, (ns as f64 * scale).round() / 1e3)
        };
        format!("#, {unit}{}", nanoseconds.enumerate().map(line).collect::<String>())
    }

    /// The tables that `--report-both` adds on `side`: one for its own operations, and one for those
    /// of the other side.
    pub fn directions(
        self,
        case: &Case,
        measurement: &Measurement,
        side: Side,
    ) -> Result<Option<String>> {
        let Some(elapsed_ns) = measurement.side_elapsed_ns else { return Ok(None) };
        let table = |(title, side): (&str, Side)| {
            let (operations, elapsed_ns) = (measurement.operations / 2, elapsed_ns[side]);
            let own = Measurement {
                operations,
                elapsed_ns,
                intervals: Vec::new(),
                ..measurement.clone()
            };
            let style = Self { reports_ports: false, ..self };
            let (heading, row) = (style.heading(case), style.row(case, &own)?.text());
            Ok(format!("{RULE}\n\n {title} results: \n{RULE}\n{heading}\n{row}"))
        };
        let tables: Result<Vec<_>> =
            [("Local", side), ("Remote", side.other())].into_iter().map(table).collect();
        Ok(Some(tables?.join("\n")))
    }

    pub fn row(self, case: &Case, measurement: &Measurement) -> Result<Row> {
        let Measurement { iterations, operations, elapsed_ns, .. } = *measurement;
        let mean_ns = Interval { operations, elapsed_ns }.ns_per_operation();
        let bandwidth = |ns: f64| case.size as f64 * 1e9 / ns / self.bytes_per_unit();
        let rates = measurement.thread_ops_per_s.iter().filter(|_| self.reports_ports);
        let ports = rates.map(|rate| (bandwidth(1e9 / rate), rate / 1e6)).collect();
        let results = if case.mode == Mode::Bandwidth {
            let times = measurement.intervals.iter().map(Interval::ns_per_operation);
            let peak = if self.hides_peak { 0.0 } else { bandwidth(times.fold(mean_ns, f64::min)) };
            Results::Bandwidth { peak, average: bandwidth(mean_ns), rate: 1e3 / mean_ns }
        } else if is_timed(case) {
            let per_s = iterations as f64 * 1e9 / elapsed_ns as f64;
            Results::TimedLatency { average: mean_ns / 1e3, per_s }
        } else {
            let histogram = measurement.histogram.as_ref().map(|encoded| encoded.decode());
            let histogram: Histogram = histogram.transpose()?.unwrap_or_default();
            let [typical, p99, p999, max] =
                [50.0, 99.0, 99.9, 100.0].map(|percent| percentile_us(&histogram, percent));
            let min = histogram.min().unwrap_or_default() as f64 / 1e3;
            let (average, stdev) = (mean_ns / 1e3, histogram.stdev() / 1e3);
            let [min, max, typical, average, stdev, p99, p999] =
                [min, max, typical, average, stdev, p99, p999]
                    .map(|us| us * self.cycles_per_us.unwrap_or(1.0));
            Results::Latency { min, max, typical, average, stdev, p99, p999 }
        };
        let cpu_percent = self
            .cpu_use_of
            .map(|side| 100.0 * measurement.sides[side].cpu_use / f64::from(case.threads));
        let iterations = iterations / if case.bidirectional { 2 } else { 1 };
        Ok(Row { size: case.size, iterations, results, ports, cpu_percent, style: self })
    }
}

impl Row {
    /// The value that `--output` selects, with its JSON key.
    fn only(&self) -> Option<(&'static str, f64)> {
        Some(match (self.style.only?, self.results) {
            ("message_rate", Results::Bandwidth { rate, .. }) => ("msgRate_avg", rate),
            (_, Results::Bandwidth { average, .. }) => ("bw_avg", average),
            (_, Results::Latency { average, .. }) => ("avg_lat", average),
            (_, Results::TimedLatency { average, .. }) => ("t_avg", average),
        })
    }

    pub fn text(&self) -> String {
        let Self { size, iterations, .. } = self;
        if let Some((_, value)) = self.only() {
            return format!("{value:.6}");
        }
        let cells = match self.results {
            Results::Bandwidth { peak, average, rate } if self.ports.len() == 2 => {
                let port = |(bandwidth, rate): (f64, f64)| {
                    format!("{bandwidth:<7.2}            {rate:<7.6}")
                };
                format!(
                    " {size:<7}    {iterations:<10}     {peak:<7.2}            {average:<7.2}\t\t   \
                     {rate:<7.6}        {}              {}",
                    port(self.ports[0]),
                    port(self.ports[1])
                )
            }
            Results::Bandwidth { peak, average, rate } if self.style.gigabits && average < 0.1 => {
                format!(
                    " {size:<7}    {iterations}           {peak:<7.6}            {average:<7.6}            \
                 {rate:<7.6}"
                )
            }
            Results::Bandwidth { peak, average, rate } => format!(
                " {size:<7}    {iterations:<10}       {peak:<7.2}            {average:<7.2}\t\t     \
                 {rate:<7.6}"
            ),
            Results::Latency { min, max, typical, average, stdev, p99, p999 } => format!(
                " {size:<7} {iterations}          {min:<7.2}        {max:<7.2}      {typical:<7.2}  \
                 \t       {average:<7.2}     \t{stdev:<7.2}\t\t{p99:<7.2} \t\t{p999:<7.2}"
            ),
            Results::TimedLatency { average, per_s } => {
                format!(
                    " {size:<7}       {iterations}            {average:<7.2}        {per_s:<7.2}"
                )
            }
        };
        cells + &self.cpu_percent.map(|percent| format!("\t    {percent:<3.2}")).unwrap_or_default()
    }

    /// Returns a message if the bandwidth or the message rate is below its minimum.
    pub fn shortfall(&self, least_bandwidth: f64, least_rate: f64) -> Option<String> {
        let Results::Bandwidth { average, rate, .. } = self.results else { return None };
        let floors = [(average, least_bandwidth, self.style.unit()), (rate, least_rate, "Mpps")];
        let (value, floor, unit) = floors.into_iter().find(|(value, floor, _)| value < floor)?;
        Some(format!("at {} bytes, {value:.6} {unit} is below the limit of {floor}", self.size))
    }

    fn json(&self) -> Value {
        let mut row = match self.results {
            Results::Bandwidth { peak, average, rate } => json!({
                "BW_peak": peak, "BW_average": average, "BW_unit": self.style.unit(), "MsgRate": rate,
            }),
            Results::Latency { min, max, typical, average, stdev, p99, p999 } => json!({
                "t_min": min, "t_max": max, "t_typical": typical, "t_avg": average, "t_stdev": stdev,
                "percentile_99": p99, "percentile_99.9": p999,
            }),
            Results::TimedLatency { average, per_s } => {
                json!({"t_avg": average, "tps_average": per_s})
            }
        };
        (row["MsgSize"], row["n_iterations"]) = (self.size.into(), self.iterations.into());
        for (key, value) in
            self.only().into_iter().chain(self.cpu_percent.map(|percent| ("CPU_util", percent)))
        {
            row[key] = value.into();
        }
        row
    }
}

/// The file that `--out_json` writes. As in perftest, `results` is the last row. A test of several
/// sizes also has `all_results`, with every row.
#[derive(Default)]
pub struct Json {
    by_size: BTreeMap<u64, Value>,
}

impl Json {
    /// Adds a row, and returns the new text of the file.
    pub fn add(&mut self, setup: &Setup, row: &Row) -> String {
        self.by_size.insert(row.size, row.json());
        let mut file =
            Map::from_iter([("test_info".into(), setup.json()), ("results".into(), row.json())]);
        if self.by_size.len() > 1 {
            file.insert("all_results".into(), self.by_size.values().cloned().collect());
        }
        format!("{:#}\n", Value::from(file))
    }
}
