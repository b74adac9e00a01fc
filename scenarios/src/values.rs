//! Parses the value of each key and checks its range.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use bench_core::Sides;
use bench_core::measure::backend::MAX_BYTES;
use bench_core::model::case::{TrialLength, WorkingSet};
use bench_core::model::local_ranks::{LIST_START, LOCAL_RANK};
use bench_core::model::memory::SrcDst;
use bench_core::model::payload::Payload;
use bench_core::model::rate::Rate;
use bench_core::model::units::{self, format_size};
use bench_core::model::{choices, cpu_list};
use bench_core::os::text;

use crate::ranges;

pub const REPEATS: RangeInclusive<u32> = 1..=1_000;
const MAX_ITERATIONS: u64 = 1_000_000_000_000;
const MAX_TIME: Duration = Duration::from_secs(7 * 24 * 3600);
const RATES: RangeInclusive<f64> = 0.001..=1e10;

type Result<T> = std::result::Result<T, String>;

pub fn number(key: &str, text: &str, range: RangeInclusive<u32>) -> Result<u32> {
    let count = units::parse_count(text)?;
    let fitting = u32::try_from(count).ok().filter(|count| range.contains(count));
    fitting.ok_or_else(|| {
        format!("{key} must be from {} to {}, not {count}", range.start(), range.end())
    })
}

pub fn bytes(text: &str) -> Result<u64> {
    let bytes = units::parse_size(text)?;
    if bytes > MAX_BYTES {
        return Err(format!("`{text}` is more than the limit of {}", format_size(MAX_BYTES)));
    }
    Ok(bytes)
}

pub fn size(text: &str) -> Result<u64> {
    Some(bytes(text)?).filter(|&size| size > 0).ok_or("a size must be at least 1 byte".into())
}

/// The values of `bidirectional`.
#[derive(Clone, Copy, PartialEq)]
pub enum Directions {
    One,
    Both,
    Opposite,
}

pub fn directions(text: &str) -> Result<Directions> {
    let words = ["true", "false", "yes", "no", "on", "off", "opposite"];
    Ok(match choices::choose("truth value", text, &words)? {
        "true" | "yes" | "on" => Directions::Both,
        "opposite" => Directions::Opposite,
        _ => Directions::One,
    })
}

pub fn working_sets(text: &str) -> Result<Vec<WorkingSet>> {
    let buffers = |text: &str| units::parse_count(text.trim_end_matches(['x', 'X']));
    let sets = match text.ends_with(['x', 'X']) {
        _ if text.eq_ignore_ascii_case("auto") => vec![WorkingSet::Auto],
        true => ranges::doubling(text, buffers)?.into_iter().map(WorkingSet::Buffers).collect(),
        false => ranges::doubling(text, bytes)?.into_iter().map(WorkingSet::Bytes).collect(),
    };
    if matches!(sets[0], WorkingSet::Buffers(0) | WorkingSet::Bytes(0)) {
        return Err("a working set cannot be empty; one buffer is `1x`".into());
    }
    Ok(sets)
}

/// Parses a rate or a range of them, in operations, in bytes, or as a share of the maximum.
pub fn rates(text: &str) -> Result<Vec<Rate>> {
    let within = |range: RangeInclusive<f64>, unit: &'static str, read: fn(&str) -> Result<f64>| {
        move |text: &str| {
            let (least, most) = (range.start(), range.end());
            let fault = || format!("a rate must be from {least} to {most}{unit}, not `{text}`");
            Some(read(text)?).filter(|rate| range.contains(rate)).ok_or_else(fault)
        }
    };
    let (values, rate): (_, fn(f64) -> Rate) = if text.contains('%') {
        let read = |text: &str| Ok((units::parse_percentage(text)? * 1e8).round() / 1e6);
        let tens = (1..100).map(|step| f64::from(10 * step));
        (ranges::values(text, within(0.01..=1000.0, "%", read), tens), |percent| Rate::OfMaximum {
            percent,
        })
    } else if text.contains(['B', 'b']) {
        let read = within(1.0..=1e13, " bytes per second", units::parse_bandwidth);
        (ranges::values(text, read, ranges::one_two_five()), |bytes_per_s| Rate::Bandwidth {
            bytes_per_s,
        })
    } else {
        let read = within(RATES, " per second", units::parse_rate);
        (ranges::values(text, read, ranges::one_two_five()), Rate::PerSecond)
    };
    Ok(values?.into_iter().map(rate).collect())
}

pub fn numa(text: &str) -> Result<SrcDst<u32>> {
    SrcDst::parse(text, |node| number("a NUMA node number", node, 0..=1023))
}

pub fn cpus(text: &str) -> Result<Sides<Vec<usize>>> {
    let set = |text: &str| cpu_list::parse_cpus(&text.replace('+', ","));
    match text.split(',').collect::<Vec<_>>()[..] {
        [initiator, target] => Ok(Sides { initiator: set(initiator)?, target: set(target)? }),
        _ => Err(format!(
            "cpus needs two parts, the initiator's and the target's, as in \"0,1\" or \"0-3,4+6\"; \
             not `{text}`"
        )),
    }
}

pub fn iterations(text: &str) -> Result<TrialLength> {
    match units::parse_count(text)? {
        count @ 1..=MAX_ITERATIONS => Ok(TrialLength::Iterations(count)),
        count => Err(format!("iterations must be from 1 to {MAX_ITERATIONS}, not {count}")),
    }
}

pub fn time(text: &str) -> Result<Duration> {
    let time = units::parse_duration(text)?;
    if time.is_zero() || time > MAX_TIME {
        return Err(format!("a time must be more than 0 and at most a week, not `{text}`"));
    }
    Ok(time)
}

/// Reads one word, or the file of words that has this name in `folder`.
pub fn payload(text: &str, folder: &Path) -> Result<Payload> {
    let path = folder.join(text);
    if text.starts_with("0x") && !path.exists() { text.parse() } else { payload_file(&path) }
}

pub fn payload_file(path: &Path) -> Result<Payload> {
    const MAX_BYTES: u64 = 1 << 20;
    let payload = text::read(path, MAX_BYTES).and_then(|text| text.parse());
    payload.map_err(|message| format!("{}: {message}", path.display()))
}

pub fn warmup(text: &str) -> Result<TrialLength> {
    match (units::parse_count(text), units::parse_duration(text)) {
        (Ok(0), _) | (_, Ok(Duration::ZERO)) => Ok(TrialLength::Iterations(0)),
        (Ok(_), _) => iterations(text),
        _ => time(text).map(TrialLength::Duration),
    }
}

/// Splits `NAME=VALUE` into the name and the value.
pub fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) =
        text.split_once('=').ok_or_else(|| format!("write NAME=VALUE, not `{text}`"))?;
    Ok((name.trim().into(), value.into()))
}

/// Parses and checks `NAME=VALUE` for an environment variable that a command takes outside a
/// scenario.
pub fn read_variable(text: &str) -> Result<(String, String)> {
    let (name, value) = assignment(text)?;
    let value = with_placeholders(&name, &value)?;
    variable(&name, &value).map(|()| (name, value))
}

pub fn variable(name: &str, value: &str) -> Result<()> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(format!("`{name}` is not a valid variable name; use letters, digits and _"));
    }
    if value.contains('\0') {
        return Err(format!("the value of {name} contains a NUL byte"));
    }
    // Newer versions of UCX take a list such as intra:1k,inter:8k here, and so also accept 1k,8k.
    let is_threshold = name.starts_with("UCX_") && name.ends_with("_THRESH");
    let sizes: Vec<&str> = value.split(',').filter(|part| !part.contains(':')).collect();
    if let (true, [first, second, ..]) = (is_threshold, &sizes[..]) {
        return Err(format!(
            "{name} takes one size; to try several, repeat the flag, as in --env {name}={first} --env \
             {name}={second}, or in a scenario give an array"
        ));
    }
    Ok(())
}

/// Normalises the spelling of `{local-rank}` and `{local-rank:A,B,C}`, and refuses any other word in
/// braces that names a rank.
pub fn with_placeholders(name: &str, value: &str) -> Result<String> {
    let mut parts = value.split('{');
    let mut spelt = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let is_word =
            |word: &str| word.chars().all(|c| c.is_ascii_alphabetic() || "-_ ".contains(c));
        let (word, rest) =
            part.split_once(['}', ':']).filter(|(word, _)| is_word(word)).unwrap_or_default();
        let letters = word.to_lowercase().replace(['-', '_', ' '], "");
        if letters == "localrank" && part[word.len()..].starts_with(':') {
            let (list, rest) = rest.split_once('}').unwrap_or_default();
            let entries: Vec<&str> = list.split(',').map(str::trim).collect();
            if entries.contains(&"") {
                return Err(format!(
                    "{name} has an incomplete list; write one value for each local rank, as in \
                     {LIST_START}0,3,4,5}}"
                ));
            }
            spelt += &format!("{LIST_START}{}}}{rest}", entries.join(","));
        } else if letters == "localrank" {
            spelt += LOCAL_RANK;
            spelt += rest;
        } else if letters.contains("rank") || letters.contains("local") {
            return Err(format!("{name} has {{{word}}}, but putget fills in only {LOCAL_RANK}"));
        } else {
            spelt += "{";
            spelt += part;
        }
    }
    Ok(spelt)
}

/// Parses `NAME=VALUE` for `--label`.
pub fn read_label(text: &str) -> Result<(String, String)> {
    const MAX_LABEL: usize = 1000;
    let (name, value) = assignment(text)?;
    let is_word = name.starts_with(char::is_alphabetic)
        && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    if !is_word {
        return Err(format!(
            "`{name}` is not a label's name; start with a letter, and use letters, digits and _-."
        ));
    } else if text.len() > MAX_LABEL {
        return Err(format!("a label has at most {MAX_LABEL} bytes"));
    }
    Ok((name, value))
}
