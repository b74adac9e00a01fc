//! Numbers that a tool printed, with the uncertainty that their rounding causes.

/// The tolerance between columns. Tools compute their columns separately, some in single precision.
const SLACK: f64 = 1.005;
pub const MIB: f64 = 1_048_576.0;

/// A positive quantity, and the bounds of its true value.
#[derive(Clone, Copy, Debug)]
pub struct Figure {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

/// Parses a number. It also accepts `nan` and `inf`, which tools print for unknown values.
pub fn number(word: &str) -> Option<f64> {
    word.parse().ok()
}

pub fn decimals(word: &str) -> usize {
    word.split_once('.').map_or(0, |(_, fraction)| fraction.len())
}

/// Whether a number that is normally printed with at least two decimals has been truncated.
pub fn is_cut(word: &str) -> bool {
    decimals(word) < 2 && number(word).is_none_or(f64::is_finite)
}

/// Returns the words of a line if all of them are numbers.
pub fn row(line: &str) -> Option<Vec<&str>> {
    let words: Vec<&str> = line.split_whitespace().collect();
    (!words.is_empty() && words.iter().all(|word| number(word).is_some())).then_some(words)
}

/// Whether a line has a number with decimals, and either starts with two numbers or is mostly
/// numbers. A comma may separate either the numbers or their decimals.
pub fn looks_like_row(line: &str) -> bool {
    let is_row = |line: &str| {
        let words: Vec<&str> =
            line.split([' ', '\t', ',', ';']).filter(|word| !word.is_empty()).collect();
        let numbers = words.iter().filter(|word| number(word).is_some());
        let leads = words.iter().take(2).filter(|word| number(word).is_some()).count() == 2;
        numbers.clone().any(|word| decimals(word) > 1)
            && (leads || 2 * numbers.count() > words.len().max(3))
    };
    is_row(line) || line.contains(',') && is_row(&line.replace('.', "").replace(',', "."))
}

impl Figure {
    /// Parses a number and multiplies it by `unit`. Returns `None` for zero, which tools also print
    /// for unknown values.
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

    /// Treats this value as a rate per second, and returns the nanoseconds that `amount` takes.
    pub fn time_for(self, amount: u64) -> Option<Self> {
        let inverse = Self { value: 1e9 / self.value, low: 1e9 / self.high, high: 1e9 / self.low };
        (amount > 0).then(|| inverse.times(Self::exactly(amount as f64)))
    }

    pub fn admits(self, other: Self) -> bool {
        self.low <= other.high * SLACK && other.low <= self.high * SLACK
    }

    /// Picks the most precise of several columns that give the same quantity. The others must agree
    /// with it.
    pub fn best(columns: impl IntoIterator<Item = Option<Self>>) -> Result<Self, &'static str> {
        let all: Vec<Self> = columns.into_iter().flatten().collect();
        let best = all.iter().min_by(|a, b| (a.high / a.low).total_cmp(&(b.high / b.low)));
        let best = *best.ok_or("its results are all zero or unknown")?;
        let agree = all.iter().all(|other| other.admits(best));
        agree.then_some(best).ok_or("its columns contradict each other; it may be cut off")
    }

    /// The roundest integer within the bounds, which is the one that a user most likely chose.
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
