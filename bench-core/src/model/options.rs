//! A back end's options. Each is declared once, with its name, help, values, default and type.
//!
//! A case keeps its options as text, which [`OptionSpec::read`] has checked. A back end reads one
//! through its declaration, as in `QPS.get(config)`, so a misspelt name does not compile.

use std::str::FromStr;

use strum::VariantNames;

use super::side::Settings;
use super::{choices, units};

/// What the planner, `putget list` and a server know of an option.
#[derive(Clone, Copy)]
pub struct OptionSpec {
    pub name: &'static str,
    pub help: &'static str,
    pub values: Values,
    /// Whether the two sides may differ in it.
    pub per_side: bool,
    /// Whether its number is in bytes, so that `4k` is 4096 and not 4000.
    pub is_size: bool,
}

#[derive(Clone, Copy)]
pub enum Values {
    /// The first is the default.
    OneOf(&'static [&'static str]),
    Number {
        min: u64,
        max: u64,
        default: Option<u64>,
    },
    Text {
        default: Option<&'static str>,
    },
}

impl OptionSpec {
    /// Validates a value, and returns its canonical spelling.
    pub fn read(&self, text: &str) -> Result<String, String> {
        match self.values {
            Values::OneOf(choices) => {
                let bytes = self.parse_number(text).ok().filter(|_| self.is_size);
                let text = bytes.map_or(text.into(), |bytes| bytes.to_string());
                choices::choose(self.name, &text, choices).map(String::from)
            }
            Values::Number { min, max, .. } => match self.parse_number(text) {
                Ok(number) if (min..=max).contains(&number) => Ok(number.to_string()),
                _ => Err(format!("{} is a number from {min} to {max}, not `{text}`", self.name)),
            },
            Values::Text { .. } if text.is_empty() => Err(format!("{} is empty", self.name)),
            Values::Text { .. } => Ok(text.into()),
        }
    }

    /// Parses a number with its unit, without checking its range.
    pub fn parse_number(&self, text: &str) -> Result<u64, String> {
        if self.is_size { units::parse_size(text) } else { units::parse_count(text) }
    }

    /// The value that applies when a case does not set the option. If there is none, the help says
    /// what happens.
    pub fn default(&self) -> Option<String> {
        match self.values {
            Values::OneOf(choices) => Some(choices[0].into()),
            Values::Number { default, .. } => default.map(|number| number.to_string()),
            Values::Text { default } => default.map(String::from),
        }
    }
}

/// A type that holds the options of one side.
pub trait HasOptions {
    fn options(&self) -> &Settings;
}

impl HasOptions for Settings {
    fn options(&self) -> &Settings {
        self
    }
}

/// An option whose value is a `T`. Both sides share it, unless it is declared `per_side`.
pub struct TypedOption<T> {
    pub spec: OptionSpec,
    parse: fn(Option<&str>) -> T,
}

impl<T> TypedOption<T> {
    const fn new(
        name: &'static str,
        values: Values,
        help: &'static str,
        parse: fn(Option<&str>) -> T,
    ) -> Self {
        Self { spec: OptionSpec { name, help, values, per_side: false, is_size: false }, parse }
    }

    pub const fn per_side(mut self) -> Self {
        self.spec.per_side = true;
        self
    }

    pub const fn in_bytes(mut self) -> Self {
        self.spec.is_size = true;
        self
    }

    /// Returns the value that was set, or else the default. It allocates, so a link must read its
    /// options before timing starts.
    pub fn get(&self, source: &impl HasOptions) -> T {
        let chosen =
            source.options().get(self.spec.name).and_then(|text| self.spec.read(text).ok());
        (self.parse)(chosen.or_else(|| self.spec.default()).as_deref())
    }

    /// Whether the user has given it a value, even if that is the default.
    pub fn is_set(&self, source: &impl HasOptions) -> bool {
        source.options().contains_key(self.spec.name)
    }
}

fn optional<T: FromStr>(text: Option<&str>) -> Option<T> {
    text?.parse().ok()
}

fn required<T: FromStr>(text: Option<&str>) -> T {
    optional(text).expect("the option's type holds each value that its declaration allows")
}

/// Declares an option whose value is one of an enum's variants. The first is the default.
pub const fn choice<T: FromStr + VariantNames>(
    name: &'static str,
    help: &'static str,
) -> TypedOption<T> {
    TypedOption::new(name, Values::OneOf(T::VARIANTS), help, required)
}

/// Declares an option whose value is one of the listed numbers. The list may also have words such as
/// `auto`, which give `None`.
pub const fn listed_number<T: FromStr>(
    name: &'static str,
    values: &'static [&'static str],
    help: &'static str,
) -> TypedOption<Option<T>> {
    TypedOption::new(name, Values::OneOf(values), help, optional)
}

/// Declares an option whose value is `on` or `off`.
pub const fn switch(name: &'static str, default: bool, help: &'static str) -> TypedOption<bool> {
    let values = Values::OneOf(if default { &["on", "off"] } else { &["off", "on"] });
    TypedOption::new(name, values, help, |text| text == Some("on"))
}

pub const fn number<T: FromStr>(
    name: &'static str,
    [min, max]: [u64; 2],
    default: u64,
    help: &'static str,
) -> TypedOption<T> {
    TypedOption::new(name, Values::Number { min, max, default: Some(default) }, help, required)
}

/// Declares a numeric option whose default depends on the case or on the device.
pub const fn optional_number<T: FromStr>(
    name: &'static str,
    [min, max]: [u64; 2],
    help: &'static str,
) -> TypedOption<Option<T>> {
    TypedOption::new(name, Values::Number { min, max, default: None }, help, optional)
}

pub const fn text(
    name: &'static str,
    default: &'static str,
    help: &'static str,
) -> TypedOption<String> {
    TypedOption::new(name, Values::Text { default: Some(default) }, help, required)
}

pub const fn optional_text(name: &'static str, help: &'static str) -> TypedOption<Option<String>> {
    TypedOption::new(name, Values::Text { default: None }, help, optional)
}

/// Declares the `library` option, which every back end that loads a library has. `file` is the
/// library's usual file name.
pub const fn library(file: &'static str) -> TypedOption<String> {
    text(LIBRARY, file, "the file name or path of the library to load").per_side()
}

/// The name of the option that [`library`] declares.
pub const LIBRARY: &str = "library";

/// The number of worker processes. Every back end has this option.
pub const PROCESSES: TypedOption<Option<u8>> =
    listed_number("processes", &["2", "1"], "1 runs both sides as threads of one process");

/// Turns the latency mode of `add` into a ping-pong, on a back end that lists this option.
pub const ADD_PING_PONG: TypedOption<bool> =
    switch("ping-pong", false, "in latency mode, let the other side answer each add with an add");

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, strum::EnumString, VariantNames)]
    #[strum(serialize_all = "kebab-case")]
    enum Opcode {
        Write,
        WriteImm,
    }

    #[test]
    fn an_option_has_its_value_or_else_its_default() {
        let (qps, put) = (number::<u32>("qps", [1, 8], 2, ""), choice::<Opcode>("put", ""));
        let (odp, port) = (switch("odp", false, ""), optional_number::<u8>("port", [1, 255], ""));
        let read = |all: &Settings| (qps.get(all), put.get(all), odp.get(all), port.get(all));
        assert_eq!(read(&Settings::new()), (2, Opcode::Write, false, None));

        let chosen = [("qps", "8"), ("put", "write-imm"), ("odp", "on"), ("port", "255")];
        let chosen = chosen.map(|(name, value)| (name.into(), value.into())).into();
        assert_eq!(read(&chosen), (8, Opcode::WriteImm, true, Some(255)));
        assert!(qps.spec.read("9").unwrap_err().contains("from 1 to 8"));
    }
}
