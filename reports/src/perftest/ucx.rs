//! Formats results as ucx_perftest prints them on stdout. Its MB is 2^20 bytes.

use bench_core::Result;
use bench_core::model::case::Case;
use bench_core::model::histogram::{Encoded, Histogram};
use bench_core::model::memory::{Memory, SrcDst};
use bench_core::model::record::{Interval, Measurement};

use super::{MEBIBYTE, percentile_us};

pub const BANNER_RULE: &str = "+----------------------------------------------------------------------------------------------------------+";
const TOP_RULE: &str = "+--------------+--------------+------------------------------+---------------------+-----------------------+";
const RULE: &str = "+--------------+--------------+----------+---------+---------+----------+----------+-----------+-----------+";

/// The banner with which the server describes a test, without its closing line.
pub fn banner(
    description: &str,
    uct_layout: Option<&str>,
    memory: SrcDst<Memory>,
    size: u64,
    window: Option<u32>,
    am_header: Option<u64>,
) -> String {
    let lines = [
        ("API:", Some(uct_layout.map_or("protocol layer", |_| "transport layer").into())),
        ("Test:", Some(description.into())),
        ("Data layout:", Some(uct_layout.unwrap_or("(automatic)").into())),
        ("Send memory:", Some(memory.source.to_string())),
        ("Recv memory:", Some(memory.destination.to_string())),
        ("Message size:", Some(size.to_string())),
        ("Window size:", window.map(|window| window.to_string())),
        ("AM header size:", am_header.map(|len| len.to_string())),
    ];
    let line = |(label, value): (&str, Option<String>)| {
        Some(format!("\n| {:105}|", format!("{label:13} {}", value?)))
    };
    BANNER_RULE.to_owned() + &lines.into_iter().filter_map(line).collect::<String>()
}

#[derive(Clone, Copy, Default)]
pub struct Style {
    pub csv: bool,
    pub only_final: bool,
    pub groups_digits: bool,
    pub names_path: bool,
}

/// Formats CSV cells, each followed by a comma and escaped so that a spreadsheet does not evaluate
/// it.
fn cells(texts: &[String]) -> String {
    let cell = |text: &String| {
        let text = crate::csv_file::as_text(text.clone());
        if text.contains([',', '"', '\n', '\r']) {
            return format!("\"{}\",", text.replace('"', "\"\""));
        }
        text + ","
    };
    texts.iter().map(cell).collect()
}

impl Style {
    pub fn heading(&self, files: &[String], is_latency: bool, rank: f64) -> String {
        if self.csv {
            let files = cells(files);
            return format!(
                "{files}iterations,{rank:.1}_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,\
                 avg_mr,overall_mr"
            );
        }
        let time = if is_latency { "latency" } else { "overhead" };
        let stage = if self.only_final { "Test" } else { "Stage" };
        format!(
            "{TOP_RULE}\n\
             |              |              |       {time:>8} (usec)        |   bandwidth (MB/s)  |  \
             message rate (msg/s) |\n\
             {RULE}\n\
             |    {stage:>5}     | # iterations | {rank:4.1}%ile | average | overall |  average |  \
             overall |  average  |  overall  |\n\
             {RULE}"
        )
    }

    /// The separator line that precedes the rows of a test from batch files, if the style has one.
    pub fn ruler(&self, labels: &[String]) -> Option<String> {
        let name = format!("+{}", labels.join("/"));
        let rest = RULE.get(name.chars().count()..).unwrap_or_default();
        (!self.csv && !self.only_final && !labels.is_empty()).then(|| name + rest)
    }

    fn whole(&self, number: f64) -> String {
        let mut digits = format!("{number:.0}");
        if self.groups_digits && !self.csv {
            (1..digits.len()).rev().skip(2).step_by(3).for_each(|at| digits.insert(at, ','));
        }
        digits
    }
}

/// The rows of one test.
pub struct Rows<'t> {
    style: Style,
    labels: &'t [String],
    case: &'t Case,
    rank: f64,
    /// The totals of the finished trials. A test that runs without a limit has several trials.
    past: Interval,
    past_histogram: Histogram,
    /// The totals at the time of the previous row. The `average` columns cover the time since then.
    reported: Interval,
}

struct Speed {
    us: f64,
    mebibytes_per_s: f64,
    per_s: f64,
}

impl<'t> Rows<'t> {
    pub fn new(style: Style, labels: &'t [String], case: &'t Case, rank: f64) -> Self {
        let (past, past_histogram, reported) = Default::default();
        Self { style, labels, case, rank, past, past_histogram, reported }
    }

    /// The time is that of one thread, and the rates are sums over all threads.
    fn speed(&self, stretch: Interval) -> Speed {
        let per_s = 1e9 / stretch.ns_per_operation();
        let us = 1e6 / per_s * f64::from(self.case.threads);
        Speed { us, mebibytes_per_s: per_s * self.case.size as f64 / MEBIBYTE, per_s }
    }

    fn iterations(&self, total: Interval) -> String {
        let legs = if self.case.is_ping_pong() { 2 } else { 1 };
        self.style.whole((total.operations / legs / u64::from(self.case.threads)) as f64)
    }

    fn with_past(
        &self,
        trial: Interval,
        histogram: Option<&Encoded>,
    ) -> Result<(Interval, Histogram)> {
        let mut all = self.past_histogram.clone();
        histogram.map(|histogram| all.merge(&histogram.decode()?)).transpose()?;
        let operations = self.past.operations + trial.operations;
        Ok((Interval { operations, elapsed_ns: self.past.elapsed_ns + trial.elapsed_ns }, all))
    }

    fn result_cells(&mut self, total: Interval, histogram: &Histogram) -> String {
        let before = std::mem::replace(&mut self.reported, total);
        let recent = match total.operations - before.operations {
            0 => total,
            operations => Interval { operations, elapsed_ns: total.elapsed_ns - before.elapsed_ns },
        };
        let (recent, overall) = (self.speed(recent), self.speed(total));
        let cells = [
            (18, self.iterations(total)),
            (10, format!("{:.3}", percentile_us(histogram, self.rank))),
            (9, format!("{:.3}", recent.us)),
            (9, format!("{:.3}", overall.us)),
            (11, format!("{:.2}", recent.mebibytes_per_s)),
            (10, format!("{:.2}", overall.mebibytes_per_s)),
            (11, self.style.whole(recent.per_s)),
            (11, self.style.whole(overall.per_s)),
        ];
        self.join(&cells)
    }

    /// Joins the cells of a row. Each cell comes with its width in the table.
    fn join(&self, cells: &[(usize, String)]) -> String {
        let cell = |(index, (width, text)): (usize, &(usize, String))| match self.style.csv {
            true if index == 0 => format!("{text:>4}"),
            true => format!(",{text}"),
            false => format!("{}{text:>width$}", if index == 0 { "" } else { " " }),
        };
        cells.iter().enumerate().map(cell).collect()
    }

    /// Returns a row for the trial so far, or `None` if only final rows are wanted.
    pub fn interim(&mut self, total: Interval, histogram: &Encoded) -> Result<Option<String>> {
        if self.style.only_final {
            return Ok(None);
        }
        let (total, histogram) = self.with_past(total, Some(histogram))?;
        let labels = if self.style.csv { cells(self.labels) } else { String::new() };
        let thread = if self.case.threads == 1 { '0' } else { '*' };
        Ok(Some(format!("{labels}[thread {thread}]{}", self.result_cells(total, &histogram))))
    }

    /// Adds a finished trial to the totals.
    pub fn add(&mut self, measurement: &Measurement) -> Result<()> {
        let Measurement { operations, elapsed_ns, .. } = *measurement;
        let trial = Interval { operations, elapsed_ns };
        (self.past, self.past_histogram) = self.with_past(trial, measurement.histogram.as_ref())?;
        Ok(())
    }

    /// The final row, which covers all trials that were added.
    pub fn last(mut self, path: &str) -> String {
        let Style { csv, only_final, groups_digits, names_path } = self.style;
        let start = match (csv, only_final) {
            (true, _) => cells(self.labels),
            (false, true) => format!("{}{:10}", self.labels.join("/"), ""),
            (false, false) => format!("{:10}", "Final:"),
        };
        let results = if self.case.threads == 1 {
            // An interim row may have come from a trial that was then cut short.
            if self.reported.operations > self.past.operations {
                self.reported = Interval::default();
            }
            self.result_cells(self.past, &self.past_histogram.clone())
        } else {
            let overall = self.speed(self.past);
            self.join(&[
                (18, self.iterations(self.past)),
                (29, format!("{:.3}", overall.us)),
                (22, format!("{:.2}", overall.mebibytes_per_s)),
                (23 + usize::from(groups_digits), self.style.whole(overall.per_s)),
            ])
        };
        let path = if names_path && !csv { format!("  {path}") } else { String::new() };
        start + &results + &path
    }
}
