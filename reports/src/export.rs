//! Exports a report in formats other than HTML.

use bench_core::{Context, Result};

use crate::axes::distinct;
use crate::chart::Drawing;
use crate::findings::{self, Group};
use crate::plots::{self, crossover, load};
use crate::report::Report;
use crate::text::{Column, Table, bullets, count, markdown};

#[derive(Clone, Copy, PartialEq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Export {
    Svg,
    Png,
    Md,
    Hlog,
}

impl Export {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;
}

impl Report<'_> {
    /// Calls `write` with the relative path and the contents of each file.
    pub fn export(
        &self,
        format: Export,
        mut write: impl FnMut(&str, &[u8]) -> Result<()>,
    ) -> Result<()> {
        match format {
            Export::Md => write("report.md", self.markdown().as_bytes()),
            Export::Hlog => write("histograms.hlog", self.histogram_log()?.as_bytes()),
            Export::Svg | Export::Png => {
                self.chart_files().into_iter().try_for_each(|(name, svg)| {
                    let bytes =
                        if format == Export::Png { crate::chart::png(&svg)? } else { svg.into() };
                    write(&format!("plots/{name}.{format}"), &bytes)
                })
            }
        }
    }

    /// Each chart's name and its SVG.
    fn chart_files(&self) -> Vec<(String, String)> {
        const MAX_NAME: usize = 120;
        let (mut files, mut taken) = (Vec::new(), std::collections::HashMap::new());
        let (hosts, numbers) = (self.hosts(), self.numbers());
        let mut add = |heading: &str, chart: Drawing| {
            // A crossover's or a knee's title ends with its result, after the last colon. The result is
            // left out so that the file name is the same in every run.
            let parts = chart
                .title
                .rsplit_once(": ")
                .filter(|_| [crossover::TITLE, load::TITLE].contains(&heading));
            let title = format!("{heading} {}", parts.map_or(&*chart.title, |parts| parts.0));
            let words = title.split(|c: char| !c.is_ascii_alphanumeric());
            let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
            name.truncate(MAX_NAME);
            name.make_ascii_lowercase();
            let uses = taken.entry(name.clone()).and_modify(|uses| *uses += 1).or_insert(1);
            let name = if *uses > 1 { format!("{name}_{uses}") } else { name };
            let stack = chart.cases.iter().flat_map(|&case| self.items[case].stack());
            files.push((name, chart.file(heading, &distinct(stack.chain([hosts.as_str()])))));
        };
        let compared = self.comparisons.iter().flat_map(|comparison| comparison.sections(&numbers));
        for section in compared.chain(plots::sections(self)) {
            let charts = section.charts.iter().chain(&section.more);
            charts.for_each(|chart| add(&section.title, chart.drawing()));
        }
        self.heat_maps().into_iter().for_each(|(_, map)| add("rank by rank", map));
        files
    }

    fn markdown(&self) -> String {
        let mut parts = vec![format!("# putget: {}", markdown(&self.title()))];
        for (headline, sentences) in self.verdicts() {
            parts.extend([format!("**{}**", markdown(headline.text.trim())), bullets(&sentences)]);
        }
        let mut add = |title: &str, blocks: &[String]| {
            if blocks.iter().any(|block| !block.is_empty()) {
                parts.push(format!("## {}", markdown(title)));
                parts.extend_from_slice(blocks);
            }
        };
        add(
            "Answer",
            &[bullets(&Vec::from_iter(
                crate::answer::of(self).into_iter().map(|answer| answer.text),
            ))],
        );
        add("Problems", &[bullets(&self.problems())]);
        for comparison in &self.comparisons {
            let tables =
                [comparison.differences(), comparison.table()].map(|table| table.markdown());
            add(&comparison.title(), &[&[bullets(&comparison.notes())], &tables[..]].concat());
        }
        let tables = self.results_tables().into_iter();
        let tables = tables.flat_map(|(heading, table, _)| {
            [format!("### {}", markdown(&heading)), table.markdown()]
        });
        add("Results", &tables.collect::<Vec<_>>());
        let (differences, shared) = self.environments();
        let (names, values): (Vec<_>, Vec<_>) = shared.into_iter().unzip();
        let shared = Table::new([Column::words("fact", names), Column::words("value", values)]);
        add("Environment", &[differences.markdown(), shared.markdown()]);
        parts.retain(|part| !part.is_empty());
        parts.join("\n\n") + "\n"
    }

    fn problems(&self) -> Vec<String> {
        let mut all = Vec::new();
        for (name, summary) in &self.runs {
            let mut lines = Vec::new();
            let which = |rows: &[&crate::row::Row]| match rows {
                [only] => only.id.clone(),
                _ => format!("{}, such as {}", count(rows.len(), "case"), rows[0].id),
            };
            for row in &summary.rows {
                lines.extend(row.outliers.iter().map(|slow| format!("{slow} ({})", row.id)));
                lines.extend(row.missed.iter().map(|miss| format!("missed: {miss} ({})", row.id)));
            }
            for rows in summary.unmeasured() {
                lines.push(format!("{} ({})", rows[0].outcome_and_reason(), which(&rows)));
            }
            for Group { finding, rows } in findings::groups(summary) {
                let (rule, problem, fix) = (&finding.rule, &finding.problem, &finding.fix);
                let (cases, evidence) = (which(&rows), finding.evidence.join("; "));
                lines.push(format!(
                    "[{rule}] {problem} ({cases}). Evidence: {evidence}. Fix: {fix}"
                ));
            }
            lines.extend(summary.run.header.notes.iter().cloned().chain(crate::warnings(summary)));
            all.extend(lines.iter().map(|line| self.lead(name) + line));
        }
        all
    }

    /// Builds an HdrHistogram interval log, with one interval for each trial, tagged with its case.
    /// Trials have no timestamps, so each case's repeats are placed one after another from the run's
    /// start time.
    fn histogram_log(&self) -> Result<String> {
        let started = self.runs.iter().flat_map(|(_, run)| run.run.header.started.parse().ok());
        let start: jiff::Timestamp = started.min().unwrap_or_default();
        let seconds = start.as_second();
        let mut log = format!(
            "#[Histogram log format version 1.3]\n\
             #[Written by putget: values are nanoseconds, and Interval_Max is milliseconds]\n\
             #[StartTime: {seconds}.000 (seconds since epoch), {start}]\n\
             #[BaseTime: {seconds}.000 (seconds since epoch)]\n\
             \"StartTimestamp\",\"Interval_Length\",\"Interval_Max\",\"Interval_Compressed_Histogram\"\n"
        );
        for (item, stats) in self.measured() {
            // A tag ends at a comma or a space.
            let tag = item.named(&item.row.id).replace(',', "+");
            let tag = tag.replace(|c: char| c.is_whitespace() || c.is_control(), "_");
            if stats.has_local_times() {
                log += &format!("#[The times of {tag} end at local completion, not at arrival]\n");
            }
            let mut now = 0.0;
            for trial in &stats.trials {
                let Some(encoded) = &trial.histogram else { continue };
                let max = encoded.decode().context(&item.row.id)?.max().unwrap_or(0) as f64 / 1e6;
                let length = trial.elapsed_ns as f64 / 1e9;
                log += &format!("Tag={tag},{now:.6},{length:.6},{max:.6},{}\n", encoded.as_str());
                now += length;
            }
        }
        Ok(log)
    }
}
