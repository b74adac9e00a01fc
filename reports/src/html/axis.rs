//! Logarithmic axes whose ticks are round in the unit that they show.

use std::ops::Range;

use bench_core::units;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

#[derive(Clone, Copy)]
pub enum Scale {
    Size,
    Time,
    Bandwidth,
    /// "One in this many is slower", labelled as a percentile.
    Percentile,
}

#[derive(Clone)]
pub struct Axis {
    scale: Scale,
    range: Range<f64>,
    ticks: Vec<f64>,
}

const MOST_TICKS: usize = 7;

impl Axis {
    /// Covers `values`, which are positive and not none.
    pub fn covering(scale: Scale, values: impl Iterator<Item = f64> + Clone) -> Self {
        let (low, high) =
            (values.clone().fold(f64::MAX, f64::min), values.fold(f64::MIN, f64::max));
        let decades = (high / low).log10();
        let (base, steps): (f64, &[f64]) = match scale {
            Scale::Size => (2.0, &[1.0]),
            Scale::Time | Scale::Bandwidth if decades < 1.5 => (10.0, &[1.0, 2.0, 5.0]),
            _ => (10.0, &[1.0]),
        };
        let round: Vec<f64> = (-9..64)
            .flat_map(|power| steps.iter().map(move |step| step * base.powi(power)))
            .collect();
        // Without the slack, a rounding error at 1000 would add a whole decade.
        let first = round.partition_point(|&tick| tick <= low * 1.0001).saturating_sub(1);
        let last =
            round.partition_point(|&tick| tick < high * 0.9999).clamp(first + 1, round.len() - 1);
        let every = (last - first + 1).div_ceil(MOST_TICKS);
        let margin = (round[last] / round[first]).powf(0.03);
        let ticks = round[first..=last].iter().step_by(every).copied().collect();
        Self { scale, range: round[first] / margin..round[last] * margin, ticks }
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (start, end): (i32, i32)) -> i32 {
        let share = (value / self.range.start).ln() / (self.range.end / self.range.start).ln();
        start + (share * f64::from(end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.clone()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        let short = |text: String| text.replace(".00 ", " ").replace(".0 ", " ");
        match self.scale {
            Scale::Size => units::format_size(*value as u64),
            Scale::Time => short(units::format_time(*value)),
            Scale::Bandwidth => short(units::format_bandwidth(*value)),
            Scale::Percentile if *value < 2.0 => "min".into(),
            Scale::Percentile => {
                let decimals = (value.log10().round() as usize).saturating_sub(2);
                format!("{:.decimals$}%", 100.0 - 100.0 / value)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(scale: Scale, values: &[f64]) -> Vec<String> {
        let axis = Axis::covering(scale, values.iter().copied());
        axis.ticks.iter().map(|tick| axis.format_ext(tick)).collect()
    }

    #[test]
    fn ticks_are_round() {
        assert_eq!(
            labels(Scale::Time, &[130.0, 1900.0]),
            ["100 ns", "200 ns", "500 ns", "1 us", "2 us"]
        );
        assert_eq!(labels(Scale::Size, &[8.0]), ["8B", "16B"]);
        assert_eq!(labels(Scale::Percentile, &[1.0, 1000.0]), ["min", "90%", "99%", "99.9%"]);
    }
}
