//! Parses and formats quantities with units. Internally, putget uses bytes and nanoseconds.

use std::time::Duration;

use super::choices;

const BYTE_UNITS: &[(&str, u64)] = &[
    ("B", 1),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
    ("TiB", 1 << 40),
    ("kB", 1_000),
    ("MB", 1_000_000),
    ("GB", 1_000_000_000),
    ("TB", 1_000_000_000_000),
    ("k", 1 << 10),
    ("M", 1 << 20),
    ("G", 1 << 30),
    ("T", 1 << 40),
];
const TIME_UNITS: &[(&str, u64)] = &[
    ("ns", 1),
    ("us", 1_000),
    ("ms", 1_000_000),
    ("s", 1_000_000_000),
    ("min", 60_000_000_000),
    ("h", 3_600_000_000_000),
];
const COUNT_UNITS: &[(&str, u64)] = &[("k", 1_000), ("M", 1_000_000), ("G", 1_000_000_000)];

/// A decimal number as a fraction, so that `1.1GB` is exact.
struct Quantity<'a> {
    digits: u128,
    divisor: u128,
    unit: &'a str,
}

impl<'a> Quantity<'a> {
    fn read(text: &'a str) -> Result<Self, String> {
        let text = text.trim();
        let end = text.find(|c: char| !(c.is_ascii_digit() || c == '.' || c == '_'));
        let (number, unit) = text.split_at(end.unwrap_or(text.len()));
        let number = number.replace('_', "");
        let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
        if text.starts_with('-') {
            return Err(format!("`{text}` is negative"));
        }
        if whole.len() + fraction.len() > 20 {
            return Err(format!("`{text}` has too many digits"));
        }
        let digits = format!("{whole}{fraction}").parse();
        let digits = digits.map_err(|_| format!("`{text}` does not start with a number"))?;
        Ok(Self { digits, divisor: 10u128.pow(fraction.len() as u32), unit: unit.trim() })
    }

    fn scale(&self, what: &str, units: &[(&str, u64)]) -> Result<u64, String> {
        if self.unit.is_empty() {
            return Ok(1);
        }
        let found = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(self.unit));
        let names = || units.iter().map(|(name, _)| name).collect::<Vec<_>>();
        found.map(|(_, scale)| *scale).ok_or_else(|| choices::unknown(what, self.unit, &names()))
    }

    fn whole(&self, text: &str, scale: u64, of: &str) -> Result<u64, String> {
        let scaled = self.digits * u128::from(scale);
        if !scaled.is_multiple_of(self.divisor) {
            return Err(format!("`{}` is not a whole number{of}", text.trim()));
        }
        u64::try_from(scaled / self.divisor).map_err(|_| format!("`{}` is too large", text.trim()))
    }

    fn real(&self, scale: u64) -> f64 {
        (self.digits * u128::from(scale)) as f64 / self.divisor as f64
    }
}

/// Parses a size in bytes, such as `40`, `4KiB`, `4k` (4096) or `1.5MB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let quantity = Quantity::read(text)?;
    quantity.whole(text, quantity.scale("size unit", BYTE_UNITS)?, " of bytes")
}

/// Parses a count, such as `1000`, `10k` (10,000) or `1_000_000`.
pub fn parse_count(text: &str) -> Result<u64, String> {
    let quantity = Quantity::read(text)?;
    quantity.whole(text, quantity.scale("multiplier", COUNT_UNITS)?, "")
}

/// Parses a duration, such as `250ms` or `1.5s`. A number without a unit is ambiguous, so it is
/// refused.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let plain = text.replace(['µ', 'μ'], "u");
    let quantity = Quantity::read(&plain)?;
    if quantity.unit.is_empty() {
        return Err(format!("`{0}` needs a unit, as in `{0}s` or `{0}ms`", text.trim()));
    }
    let scale = quantity.scale("time unit", TIME_UNITS)?;
    quantity.whole(text, scale, " of nanoseconds").map(Duration::from_nanos)
}

/// Parses operations per second, such as `500`, `0.5/s` or `100k/s`.
pub fn parse_rate(text: &str) -> Result<f64, String> {
    let quantity = Quantity::read(text.trim().trim_end_matches("/s"))?;
    let scale = quantity.scale("multiplier of operations per second", COUNT_UNITS)?;
    Ok(quantity.real(scale))
}

/// Parses a percentage such as `5%` into a fraction. A bare number could be a percentage or a
/// fraction, so it is refused.
pub fn parse_percentage(text: &str) -> Result<f64, String> {
    match Quantity::read(text)? {
        quantity if quantity.unit == "%" => Ok(quantity.real(1) / 100.0),
        _ => Err(format!("`{}` is not a percentage, such as `5%`", text.trim())),
    }
}

/// Parses a bandwidth, such as `10GB/s`, `512MiB/s` or `100Gbit/s`, into bytes per second.
pub fn parse_bandwidth(text: &str) -> Result<f64, String> {
    let mut quantity = Quantity::read(text)?;
    let per_second = quantity.unit.strip_suffix("/s").or(quantity.unit.strip_suffix("ps"));
    let unit = per_second.unwrap_or_default();
    if let Some(prefix) = unit.strip_suffix("bit") {
        quantity.unit = prefix;
        return Ok(quantity.real(quantity.scale("multiplier", COUNT_UNITS)?) / 8.0);
    }
    // A lowercase b means bits to some users and bytes to others. A wrong guess would be off by a
    // factor of eight, so it is refused.
    if !unit.ends_with('B') {
        return Err(format!("`{}` needs a unit such as GB/s, GiB/s or Gbit/s", text.trim()));
    }
    quantity.unit = unit;
    Ok(quantity.real(quantity.scale("size unit", BYTE_UNITS)?))
}

/// Formats a size exactly, in the largest binary unit that divides it. [`parse_size`] reads it back.
pub fn format_size(bytes: u64) -> String {
    let mut binary = BYTE_UNITS[..5].iter().rev();
    let fits = binary.find(|(_, scale)| bytes >= *scale && bytes.is_multiple_of(*scale));
    let (unit, scale) = fits.unwrap_or(&BYTE_UNITS[0]);
    format!("{}{unit}", bytes / scale)
}

pub fn format_time(nanoseconds: f64) -> String {
    three_digits(nanoseconds, &[" ns", " us", " ms", " s"])
}

/// Formats a time without rounding, in the largest unit that it is a multiple of.
pub fn format_exact_time(time: Duration) -> String {
    let units = [(1_000_000_000, "s"), (1_000_000, "ms"), (1_000, "us")];
    let (scale, unit) = units
        .into_iter()
        .find(|(scale, _)| time.as_nanos().is_multiple_of(*scale))
        .unwrap_or((1, "ns"));
    format!("{}{unit}", time.as_nanos() / scale)
}

pub fn format_bytes(bytes: f64) -> String {
    three_digits(bytes, &[" B", " kB", " MB", " GB", " TB"])
}

pub fn format_bandwidth(bytes_per_s: f64) -> String {
    three_digits(bytes_per_s, &[" B/s", " kB/s", " MB/s", " GB/s"])
}

pub fn format_rate(per_s: f64) -> String {
    three_digits(per_s, &["/s", " k/s", " M/s", " G/s"])
}

/// Formats a value with at least three significant digits. Each unit is 1000 times the previous one.
fn three_digits(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}{}", units[unit])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sizes_mean_what_their_label_says() {
        for (text, bytes) in [
            ("40", 40),
            ("4k", 4096),
            ("4K", 4096),
            (" 4 kib ", 4096),
            ("4kB", 4000),
            ("2MiB", 2_097_152),
            ("1.1GB", 1_100_000_000),
            ("1.5M", 1_572_864),
            ("602_112", 602_112),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn a_bad_size_names_its_fault() {
        for (text, fault) in [
            ("-1", "negative"),
            ("", "does not start with a number"),
            ("1.2.3", "does not start with a number"),
            ("4KiBs", "did you mean `KiB`"),
            ("1.5", "not a whole number of bytes"),
            ("99999999999TiB", "too large"),
        ] {
            assert!(parse_size(text).unwrap_err().contains(fault), "{text}");
        }
    }

    #[test]
    fn other_quantities() {
        assert_eq!(parse_count("10k"), Ok(10_000));
        assert_eq!(parse_duration("1.5µs"), Ok(Duration::from_nanos(1500)));
        assert!(parse_duration("5").unwrap_err().contains("`5s`"));
        assert_eq!(parse_percentage("12.5 %"), Ok(0.125));
        assert!(parse_percentage("0.05").is_err());
        assert_eq!(parse_rate("0.5/s"), Ok(0.5));
        assert_eq!(parse_rate("100k"), Ok(1e5));
        assert!(parse_rate("1GB/s").is_err());
        assert_eq!(parse_bandwidth("100 Gbit/s"), Ok(12.5e9));
        assert_eq!(parse_bandwidth("1GiB/s"), Ok(1_073_741_824.0));
        assert!(parse_bandwidth("10Gb/s").is_err() && parse_bandwidth("10").is_err());
    }

    #[test]
    fn formatted_values_keep_three_digits() {
        assert_eq!(format_time(999.7), "1.00 us");
        assert_eq!(format_time(79.04), "79.0 ns");
        assert_eq!(format_bandwidth(1.499e12), "1499 GB/s");
        assert_eq!(format_size(602_112), "588KiB");
        assert_eq!(format_size(0), "0B");
    }

    proptest! {
        #[test]
        fn a_printed_size_reads_back(count in 0u64..1 << 24, shift in 0u32..40) {
            prop_assert_eq!(parse_size(&format_size(count << shift)), Ok(count << shift));
        }

        #[test]
        fn any_text_gives_a_value_or_a_message(text in "[-0-9._]{0,24} ?[a-zA-Zµ/]{0,6}") {
            let errors = [
                parse_size(&text).err(),
                parse_count(&text).err(),
                parse_duration(&text).err(),
                parse_rate(&text).err(),
                parse_percentage(&text).err(),
                parse_bandwidth(&text).err(),
            ];
            prop_assert!(errors.iter().flatten().all(|message| message.contains('`')));
        }
    }
}
