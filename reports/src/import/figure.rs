//! Printed numbers, with what their rounding leaves open.

/// Tools compute their columns separately, some in single precision.
const SLACK: f64 = 1.005;
pub const MIB: f64 = 1_048_576.0;

/// A positive quantity, and the bounds of its true value.
#[derive(Clone, Copy, Debug)]
pub struct Figure {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

/// Also `nan` and `inf`, which tools print for what they do not know.
pub fn number(word: &str) -> Option<f64> {
    word.parse().ok()
}

pub fn decimals(word: &str) -> usize {
    word.split_once('.').map_or(0, |(_, fraction)| fraction.len())
}

/// Whether a figure that is printed with two decimals or more has lost its end.
pub fn is_cut(word: &str) -> bool {
    decimals(word) < 2 && number(word).is_none_or(f64::is_finite)
}

/// Every word of a line, if all are numbers.
pub fn row(line: &str) -> Option<Vec<&str>> {
    let words: Vec<&str> = line.split_whitespace().collect();
    (!words.is_empty() && words.iter().all(|word| number(word).is_some())).then_some(words)
}

/// Whether a line has a figure with decimals, and starts with two numbers or has mostly numbers.
pub fn looks_like_row(line: &str) -> bool {
    let words: Vec<&str> =
        line.split([' ', '\t', ',', ';']).filter(|word| !word.is_empty()).collect();
    let numbers = words.iter().filter(|word| number(word).is_some());
    let leads = words.iter().take(2).filter(|word| number(word).is_some()).count() == 2;
    numbers.clone().any(|word| decimals(word) > 1)
        && (leads || 2 * numbers.count() > words.len().max(3))
}

impl Figure {
    /// In a unit of this many. `None` for zero, which tools also print for what they do not know.
    pub fn read(word: &str, unit: f64) -> Option<Self> {
        let value = number(word).filter(|value| (1e-12..1e15).contains(value))?;
        let half = if word.contains(['e', 'E']) {
            value * 0.005
        } else {
            0.5 / 10f64.powi(decimals(word) as i32)
        };
        Some(Self { value, low: value - half, high: value + half }.times(Self::exactly(unit)))
    }

    pub fn exactly(value: f64) -> Self {
        Self { value, low: value, high: value }
    }

    pub fn times(self, other: Self) -> Self {
        Self {
            value: self.value * other.value,
            low: self.low * other.low,
            high: self.high * other.high,
        }
    }

    /// The nanoseconds that this `amount` takes, at this figure per second.
    pub fn time_for(self, amount: u64) -> Option<Self> {
        let inverse = Self { value: 1e9 / self.value, low: 1e9 / self.high, high: 1e9 / self.low };
        (amount > 0).then(|| inverse.times(Self::exactly(amount as f64)))
    }

    pub fn admits(self, other: Self) -> bool {
        self.low <= other.high * SLACK && other.low <= self.high * SLACK
    }

    /// Of several columns that give one quantity, the one with the most digits.
    pub fn best(columns: impl IntoIterator<Item = Option<Self>>) -> Result<Self, &'static str> {
        let all: Vec<Self> = columns.into_iter().flatten().collect();
        let best = all.iter().min_by(|a, b| (a.high / a.low).total_cmp(&(b.high / b.low)));
        let best = *best.ok_or("its figures are all zero or unknown")?;
        let agree = all.iter().all(|other| other.admits(best));
        agree.then_some(best).ok_or("its columns contradict each other; it may be cut off")
    }

    /// The whole number within the bounds that a person would most likely have chosen.
    pub fn roundest(self) -> Option<u64> {
        let mut steps: Vec<u64> = (0..50).map(|power| 1 << power).collect();
        steps.extend((1..15).map(|power| 10u64.pow(power)));
        steps.sort_unstable();
        steps.into_iter().rev().find_map(|step| {
            let nearest = (self.value / step as f64).round().max(1.0) * step as f64;
            (self.low..=self.high).contains(&nearest).then_some(nearest as u64)
        })
    }
}
