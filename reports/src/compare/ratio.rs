//! The ratio of two cases' costs, and how sure it is.
//!
//! This is Yuen's test on logarithms: Student's, with a fifth of the repeats trimmed from each end,
//! so that one disturbed launch in five decides nothing.

use crate::statistics::{t_beyond, t_tail};

/// A few repeats can agree by luck, but launches never differ by less than this share.
const LEAST_SIGMA: f64 = 0.01;
const OUTSIDE_INTERVAL: f64 = 0.05;

struct Sample {
    centre: f64,
    kept: usize,
    /// The sum of squares, with each trimmed value moved to the nearest kept one.
    squares: f64,
}

impl Sample {
    fn of(costs: &[f64]) -> Self {
        let mut logs: Vec<f64> = costs.iter().map(|cost| cost.ln()).collect();
        logs.sort_by(f64::total_cmp);
        let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
        let kept = &logs[logs.len() / 5..logs.len() - logs.len() / 5];
        let moved: Vec<f64> =
            logs.iter().map(|log| log.clamp(kept[0], kept[kept.len() - 1])).collect();
        let middle = mean(&moved);
        let squares = moved.iter().map(|log| (log - middle).powi(2)).sum();
        Self { centre: mean(kept), kept: kept.len(), squares }
    }
}

pub struct Ratio {
    /// The typical cost of each side.
    pub base: f64,
    pub new: f64,
    /// The standard error of the ratio's logarithm and its degrees of freedom. They take two
    /// repeats on each side.
    error: Option<(f64, usize)>,
}

impl Ratio {
    /// Neither list is empty.
    pub fn of(base: &[f64], new: &[f64]) -> Self {
        let both = [base, new].map(Sample::of);
        let error = both.iter().all(|sample| sample.kept > 1).then(|| {
            let freedom = both[0].kept + both[1].kept - 2;
            let pooled = (both[0].squares + both[1].squares) / freedom as f64;
            let pooled = pooled.max(LEAST_SIGMA * LEAST_SIGMA);
            // The two agree for equal counts. For unequal ones, the larger is the safe one.
            let together: f64 = both.iter().map(|sample| pooled / sample.kept as f64).sum();
            let apart: f64 = both.iter().map(|s| s.squares / (s.kept * (s.kept - 1)) as f64).sum();
            (together.max(apart).sqrt(), freedom)
        });
        Self { base: both[0].centre.exp(), new: both[1].centre.exp(), error }
    }

    pub fn value(&self) -> f64 {
        self.new / self.base
    }

    /// With 95% confidence.
    pub fn interval(&self) -> Option<(f64, f64)> {
        let (error, freedom) = self.error?;
        let factor = (error * t_beyond(OUTSIDE_INTERVAL / 2.0, freedom)).exp();
        Some((self.value() / factor, self.value() * factor))
    }

    /// The p-value of "neither side costs more than `factor` times the other".
    pub fn chance_within(&self, factor: f64) -> Option<f64> {
        let (error, freedom) = self.error?;
        Some((2.0 * t_tail((self.value().ln().abs() - factor.ln()) / error, freedom)).min(1.0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::tests::normal;

    /// The logarithms are -0.1, 0 and 0.1 around each centre: the error is 0.1 x sqrt(2/3), and
    /// t is 2.776.
    #[test]
    fn three_repeats_give_students_interval() {
        let around = |centre: f64| [-0.1f64, 0.0, 0.1].map(|log| centre * log.exp());
        let (low, high) = Ratio::of(&around(100.0), &around(200.0)).interval().unwrap();
        assert!((low - 1.5943).abs() < 1e-3 && (high - 2.5089).abs() < 1e-3, "{low} {high}");
    }

    #[test]
    fn one_disturbed_launch_in_five_is_trimmed() {
        let ratio = Ratio::of(&[100.0; 5], &[100.0, 100.0, 900.0, 100.0, 100.0]);
        assert!((ratio.value() - 1.0).abs() < 1e-9 && ratio.interval().unwrap().1 < 1.03);
    }

    #[test]
    fn the_interval_covers_the_truth_19_times_in_20() {
        let mut random = fastrand::Rng::with_seed(1);
        for repeats in [3, 5, 10] {
            let mut draw = |centre: f64| -> Vec<f64> {
                (0..repeats).map(|_| centre * (0.1 * normal(&mut random)).exp()).collect()
            };
            let intervals = (0..2000).map(|_| Ratio::of(&draw(1.0), &draw(1.5)).interval());
            let covered = intervals.flatten().filter(|(low, high)| (low..high).contains(&&1.5));
            assert!((1860..1950).contains(&covered.count()), "{repeats}");
        }
    }

    proptest! {
        #[test]
        fn swapping_the_sides_inverts_it(a in vec(1.0..1e3, 2..12), b in vec(1.0..1e3, 2..12)) {
            let (there, back) = (Ratio::of(&a, &b), Ratio::of(&b, &a));
            let ((low, high), (_, back_high)) = (there.interval().unwrap(), back.interval().unwrap());
            prop_assert!(low < there.value() && there.value() < high);
            prop_assert!((low * back_high - 1.0).abs() < 1e-9);
        }
    }
}
