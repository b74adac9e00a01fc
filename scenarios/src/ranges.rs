//! Expands a range such as `8..4MiB` into its two ends and the round numbers between them.

type Result<T> = std::result::Result<T, String>;

/// Reads one value, or a range. `round` lists the round values in ascending order.
pub fn values<T: Copy + PartialOrd>(
    text: &str,
    read: impl Fn(&str) -> Result<T>,
    round: impl Iterator<Item = T>,
) -> Result<Vec<T>> {
    let Some((first, last)) = text.split_once("..") else { return Ok(vec![read(text)?]) };
    if first.trim().is_empty() || last.trim().is_empty() {
        return Err(format!("the range `{text}` needs both ends, as in 1..64"));
    }
    let (first, last) = (read(first.trim())?, read(last.trim())?);
    if first > last {
        return Err(format!("the range `{text}` is empty; write the smaller end first"));
    }
    let between = round.filter(|value| first < *value && *value < last);
    Ok([first].into_iter().chain(between).chain((first < last).then_some(last)).collect())
}

/// Reads one whole number, or a range with the powers of two within it.
pub fn doubling<T: Copy + PartialOrd + TryFrom<u64>>(
    text: &str,
    read: impl Fn(&str) -> Result<T>,
) -> Result<Vec<T>> {
    values(text, read, (0..u64::BITS).filter_map(|power| T::try_from(1 << power).ok()))
}

/// The numbers 1, 2, 5, 10 and so on, from a thousandth upward.
pub fn one_two_five() -> impl Iterator<Item = f64> {
    (0..17).flat_map(|power| [1.0, 2.0, 5.0].map(|step| step * 10f64.powi(power) / 1e3))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_range_has_its_ends_and_no_gap_beyond_a_doubling(first in 1..5000u64, more in 0..1u64 << 40) {
            let all = doubling(&format!("{first}..{}", first + more), bench_core::model::units::parse_size).unwrap();
            prop_assert_eq!([all[0], all[all.len() - 1]], [first, first + more]);
            prop_assert!(all.windows(2).all(|pair| pair[0] < pair[1] && pair[1] <= 2 * pair[0]));
        }
    }
}
