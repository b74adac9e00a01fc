//! Chart axes whose ticks are round numbers in the unit that they show.

use std::ops::Range;

use bench_core::model::units;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    Size,
    Time,
    Bandwidth,
    /// Operations in a second.
    Rate,
    /// How many times as fast one thing is as another.
    Speedup,
    /// A value of N means that one sample in N is slower. It is labelled as a percentile.
    Percentile,
    /// `Elapsed` and `Night` are linear. The other scales are logarithmic.
    Elapsed,
    Night,
}

#[derive(Clone)]
pub struct Axis {
    pub scale: Scale,
    ends: (f64, f64),
    ticks: Vec<f64>,
}

const MAX_TICKS: usize = 7;
/// The fraction of the axis's length that is left free at each end.
const MARGIN: f64 = 0.03;

impl Scale {
    fn is_linear(self) -> bool {
        matches!(self, Self::Elapsed | Self::Night)
    }

    /// Whether a value can be plotted. For example, a size of zero cannot be on a logarithmic axis.
    pub fn holds(self, value: f64) -> bool {
        value.is_finite() && (value > 0.0 || self.is_linear())
    }
}

/// Each of the `steps` multiplied by each power of `base`, in ascending order.
fn round_numbers(base: f64, steps: &[f64]) -> Vec<f64> {
    (-9..64).flat_map(|power| steps.iter().map(move |step| step * base.powi(power))).collect()
}

impl Axis {
    pub fn covering(scale: Scale, (low, high): (f64, f64)) -> Self {
        if scale.is_linear() {
            let high = high.max(low + 1.0);
            let least = ((high - low) / (MAX_TICKS - 2) as f64).max(1.0);
            let steps = round_numbers(10.0, &[1.0, 2.0, 5.0]);
            let step = steps.into_iter().find(|&step| step >= least).unwrap_or(least);
            let ticks =
                ((low / step).ceil() as u64..=(high / step) as u64).map(|n| n as f64 * step);
            return Self { scale, ends: (low, high), ticks: ticks.collect() };
        }
        let round = match (scale, high / low) {
            (Scale::Size, _) => round_numbers(2.0, &[1.0]),
            (Scale::Percentile, _) | (_, 30.0..) => round_numbers(10.0, &[1.0]),
            (_, 2.5..) => round_numbers(10.0, &[1.0, 2.0, 5.0]),
            _ => round_numbers(10.0, &[1.0, 1.2, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0]),
        };
        // Without the slack, a rounding error at 1000 would add a whole decade.
        let first =
            round.partition_point(|&tick| tick <= low * 1.0001).clamp(1, round.len() - 1) - 1;
        let last =
            round.partition_point(|&tick| tick < high * 0.9999).clamp(first + 1, round.len() - 1);
        let every = (last - first + 1).div_ceil(MAX_TICKS);
        if scale == Scale::Size && high > low {
            // Count from the largest size, and keep the next label far enough from it.
            let lower = round[first..=last].iter().rev().step_by(every).skip(1).copied();
            let apart = (high / round[first]).powf(0.9 / MAX_TICKS as f64);
            let mut ticks: Vec<f64> =
                [high].into_iter().chain(lower.filter(|tick| tick * apart <= high)).collect();
            ticks.reverse();
            return Self { scale, ends: (round[first], high), ticks };
        }
        let ticks = round[first..=last].iter().step_by(every).copied().collect();
        Self { scale, ends: (round[first], round[last]), ticks }
    }

    /// The position of a value along the axis, from 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        let (low, high) = self.ends;
        let share = match self.scale.is_linear() {
            true => (value - low) / (high - low),
            false => (value / low).ln() / (high / low).ln(),
        };
        MARGIN + share * (1.0 - 2.0 * MARGIN)
    }

    pub fn label(&self, value: f64) -> String {
        let short = |text: String| {
            let (number, unit) = text.split_once(' ').unwrap_or((&text, ""));
            format!("{} {unit}", number.parse::<f64>().unwrap_or_default())
        };
        match self.scale {
            Scale::Size => units::format_size(value as u64),
            Scale::Elapsed if value == 0.0 => "0".into(),
            Scale::Time | Scale::Elapsed => short(units::format_time(value)),
            Scale::Bandwidth => short(units::format_bandwidth(value)),
            Scale::Rate if value < 999.5 => format!("{}/s", (value * 1e3).round() / 1e3),
            Scale::Rate => short(units::format_rate(value)),
            Scale::Speedup => format!("{}×", (value * 1e4).round() / 1e4),
            Scale::Night => value.to_string(),
            Scale::Percentile if value < 2.0 => "min".into(),
            Scale::Percentile => {
                let decimals = (value.log10().round() as usize).saturating_sub(2);
                format!("{:.decimals$}%", 100.0 - 100.0 / value)
            }
        }
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (start, end): (i32, i32)) -> i32 {
        start + (self.share(*value) * f64::from(end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.clone()
    }

    fn range(&self) -> Range<f64> {
        self.ends.0..self.ends.1
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.label(*value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(scale: Scale, ends: (f64, f64)) -> Vec<String> {
        let axis = Axis::covering(scale, ends);
        axis.ticks.iter().map(|&tick| axis.label(tick)).collect()
    }

    #[test]
    fn ticks_are_round() {
        let times = ["100 ns", "200 ns", "500 ns", "1 us", "2 us"];
        assert_eq!(labels(Scale::Time, (130.0, 1900.0)), times);
        assert_eq!(labels(Scale::Bandwidth, (1.1e9, 1.4e9)), ["1 GB/s", "1.2 GB/s", "1.5 GB/s"]);
        assert_eq!(labels(Scale::Size, (8.0, 8.0)), ["8B", "16B"]);
        assert_eq!(labels(Scale::Size, (8.0, 4194304.0)).last().unwrap(), "4MiB");
        assert_eq!(labels(Scale::Size, (1500.0, 9000.0)), ["1KiB", "2KiB", "4KiB", "9000B"]);
        assert_eq!(labels(Scale::Percentile, (1.0, 1000.0)), ["min", "90%", "99%", "99.9%"]);
        assert_eq!(labels(Scale::Night, (1.0, 365.0)), ["100", "200", "300"]);
    }
}
