//! Runs several programs in alternating order, and compares their results round by round.

use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use bench_core::model::units::{format_bandwidth, format_rate, format_time};

/// The results of one launch. Each has a name and a speed in bytes per second.
pub type Results = Vec<(String, f64)>;
pub type Runner<'a> = Box<dyn FnMut() -> Result<Results> + 'a>;

pub struct Matchup<'a> {
    pub name: String,
    pub runners: Vec<Runner<'a>>,
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy)]
pub enum Unit {
    /// The time for one message of this many bytes.
    Time(u64),
    Rate(u64),
    Bandwidth,
}

/// One row of the printed table. `ours` and `peer` hold words that select results by name. If several
/// results match, the fastest is used.
pub struct Row {
    pub label: String,
    pub unit: Unit,
    pub ours: String,
    pub peer: Peer,
    /// The lowest acceptable ratio of putget's speed to the peer's, if the row has a target.
    pub target: Option<f64>,
}

pub enum Peer {
    Figure(String),
    /// A speed to reach, in bytes per second.
    Limit(f64),
}

impl Row {
    pub fn new(label: &str, unit: Unit, ours: &str, peer: &str, target: f64) -> Self {
        Self {
            label: label.into(),
            unit,
            ours: format!("putget {ours}"),
            peer: Peer::Figure(peer.into()),
            target: Some(target),
        }
    }

    /// Removes the target, for a row that is shown only for information.
    pub fn aside(self) -> Self {
        Self { target: None, ..self }
    }

    /// Returns putget's speed in each round, and the peer's.
    fn speeds(&self, rounds: &[Results]) -> Result<[Vec<f64>; 2]> {
        let ours = rounds.iter().map(|round| best(round, &self.ours)).collect::<Result<_>>()?;
        let peer = |round| match &self.peer {
            Peer::Figure(words) => best(round, words),
            Peer::Limit(speed) => Ok(*speed),
        };
        Ok([ours, rounds.iter().map(peer).collect::<Result<_>>()?])
    }

    /// Returns the median of the rounds' ratios, and the two ends of its range.
    fn ratio(&self, rounds: &[Results]) -> Result<[f64; 3]> {
        let [ours, theirs] = self.speeds(rounds)?;
        Ok(median_with_interval(ours.iter().zip(theirs).map(|(a, b)| a / b).collect()))
    }

    /// Whether these rounds leave it open if the target is met.
    fn is_open(&self, rounds: &[Results]) -> bool {
        let includes = |target, [_, low, high]: [f64; 3]| low < target && target <= high;
        self.target.zip(self.ratio(rounds).ok()).is_some_and(|(at, ratio)| includes(at, ratio))
    }
}

pub fn has_words(name: &str, words: &str) -> bool {
    words.split_whitespace().all(|word| name.split([' ', ',']).any(|own| own == word))
}

fn best(results: &Results, words: &str) -> Result<f64> {
    let named = results.iter().filter(|(name, _)| has_words(name, words));
    named
        .map(|(_, speed)| *speed)
        .reduce(f64::max)
        .with_context(|| format!("no result has `{words}` in its name"))
}

/// Returns the median, and the two order statistics that enclose the true median with a confidence of
/// at least 90%. With fewer than five values, these are the minimum and the maximum, and the
/// confidence is lower.
fn median_with_interval(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    let count = values.len();
    let (mut outside, mut chance, mut tail) = (0, 0.5f64.powi(count as i32), 0.0);
    loop {
        tail += chance;
        chance *= (count - outside) as f64 / (outside + 1) as f64;
        if tail + chance > 0.05 {
            break;
        }
        outside += 1;
    }
    [
        (values[(count - 1) / 2] + values[count / 2]) / 2.0,
        values[outside],
        values[count - 1 - outside],
    ]
}

impl Matchup<'_> {
    /// Runs the least number of `rounds`. If a row's range then includes its target, it runs the most.
    /// Looking after every round would often end on a run of luck. Returns one line of the Markdown
    /// table for each row.
    pub fn hold(&mut self, rounds: RangeInclusive<usize>) -> Result<Vec<String>> {
        let mut all = Vec::new();
        self.run_up_to(*rounds.start(), &mut all)?;
        if self.rows.iter().any(|row| row.is_open(&all)) {
            self.run_up_to(*rounds.end(), &mut all)?;
        }
        let line = |row: &Row| {
            self.line(row, &all)
                .unwrap_or_else(|lack| format!("| {} {} | {lack} |", self.name, row.label))
        };
        Ok(self.rows.iter().map(line).collect())
    }

    fn run_up_to(&mut self, rounds: usize, all: &mut Vec<Results>) -> Result<()> {
        while all.len() < rounds {
            let results: Result<Vec<Results>> = self.runners.iter_mut().map(|run| run()).collect();
            all.push(results?.concat());
            // Reverse the order for the next round, so that drift in the machine's speed favours no
            // program.
            self.runners.reverse();
        }
        Ok(())
    }

    fn line(&self, row: &Row, rounds: &[Results]) -> Result<String> {
        let [ratio, low, high] = row.ratio(rounds)?;
        let [ours, theirs] = row.speeds(rounds)?.map(|speeds| {
            let [speed, ..] = median_with_interval(speeds);
            match row.unit {
                Unit::Time(size) => format_time(size as f64 * 1e9 / speed),
                Unit::Rate(size) => format_rate(speed / size as f64),
                Unit::Bandwidth => format_bandwidth(speed),
            }
        });
        let verdict = row.target.map_or(String::new(), |target| {
            let word = match (ratio >= target, row.is_open(rounds)) {
                (true, _) => "met",
                (false, false) => "**missed**",
                (false, true) => "within noise",
            };
            format!("{target:.2}: {word}")
        });
        let name = format!("{} {}", self.name, row.label);
        Ok(format!(
            "| {} | {ours} | {theirs} | {ratio:.3} | {low:.2} to {high:.2} | {} | {verdict} |",
            name.trim_end(),
            rounds.len()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected ranks come from the tables of the sign test.
    #[test]
    fn the_interval_narrows_with_more_rounds() {
        let of = |count: u8| median_with_interval((1..=count).rev().map(f64::from).collect());
        assert_eq!([of(1), of(4), of(7)], [[1.0, 1.0, 1.0], [2.5, 1.0, 4.0], [4.0, 1.0, 7.0]]);
        assert_eq!([of(9), of(11), of(15)], [[5.0, 2.0, 8.0], [6.0, 3.0, 9.0], [8.0, 4.0, 12.0]]);
    }

    #[test]
    fn a_row_takes_the_best_figure_with_its_words() {
        let results = || {
            Ok(vec![
                ("putget put 8B".into(), 4e9),
                ("putget put 8KiB".into(), 9e9),
                ("a peer".into(), 1e9),
                ("b peer".into(), 2e9),
            ])
        };
        let rows = vec![Row::new("row", Unit::Time(8), "put 8B", "peer", 2.5)];
        let lines = Matchup { name: "a".into(), runners: vec![Box::new(results)], rows }
            .hold(3..=9)
            .unwrap();
        assert_eq!(
            lines,
            ["| a row | 2.00 ns | 4.00 ns | 2.000 | 2.00 to 2.00 | 3 | 2.50: **missed** |"]
        );
    }

    #[test]
    fn rounds_are_added_if_the_range_includes_the_target() {
        let line = |mut speeds: Box<dyn Iterator<Item = f64>>| {
            let results =
                move || Ok(vec![("putget".into(), speeds.next().unwrap()), ("peer".into(), 1.0)]);
            let rows = vec![Row::new("", Unit::Bandwidth, "", "peer", 1.0)];
            let mut matchup = Matchup { name: "a".into(), runners: vec![Box::new(results)], rows };
            matchup.hold(5..=12).unwrap().remove(0)
        };
        let after_one = |first, rest| line(Box::new([first].into_iter().chain([rest; 99])));
        assert!(after_one(0.5, 2.0).ends_with("| 12 | 1.00: met |"));
        assert!(after_one(2.0, 0.5).ends_with("| 12 | 1.00: **missed** |"));
        let wavering = line(Box::new([0.5, 1.2].into_iter().cycle()));
        assert!(wavering.ends_with("| 12 | 1.00: within noise |"), "{wavering}");
    }
}
