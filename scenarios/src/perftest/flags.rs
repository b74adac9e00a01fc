//! Parses a command line as `getopt_long` does. Short flags may be clustered, long names may be
//! abbreviated, and the host may be in any position.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use bench_core::model::{choices, cpu_list, units};
use lexopt::{Arg, Parser};

#[derive(PartialEq)]
pub struct Flag {
    /// The flag's spellings, separated by spaces, such as `-s --size`. The first one is its name.
    names: &'static str,
    /// The placeholder for its value. Square brackets mean that the value is optional.
    value: &'static str,
    scope: Scope,
    /// The help text. For a flag that putget does not support, it says what to do instead.
    help: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// The flag describes the test, which the client decides for both ends.
    Test,
    /// Each end sets the flag for itself.
    Own,
    Lacking,
}

pub const fn test(names: &'static str, value: &'static str, help: &'static str) -> Flag {
    Flag { names, value, scope: Scope::Test, help }
}

pub const fn own(names: &'static str, value: &'static str, help: &'static str) -> Flag {
    Flag { names, value, scope: Scope::Own, help }
}

/// Declares one or more unsupported flags that share the same advice.
pub const fn lacking(names: &'static str, instead: &'static str) -> Flag {
    Flag { names, value: "", scope: Scope::Lacking, help: instead }
}

pub const OUT: Flag =
    own("--out", "DIR", "also write putget's report to this folder; on the client");
pub const BIND: Flag =
    own("--bind_source_ip --source_ip", "ADDRESS", "listen only there, or connect from there");
pub const HELP: Flag = own("-h --help", "", "print this");

/// A flag as it was given.
#[derive(Clone, PartialEq)]
pub struct ParsedFlag {
    flag: &'static Flag,
    pub value: String,
}

impl fmt::Display for ParsedFlag {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let space = if self.value.is_empty() { "" } else { " " };
        write!(f, "{}{space}{}", self.name(), self.value.escape_debug())
    }
}

impl ParsedFlag {
    pub fn name(&self) -> &'static str {
        self.flag.names.split(' ').next().unwrap_or_default()
    }

    pub fn scope(&self) -> Scope {
        self.flag.scope
    }

    pub fn fault(&self, message: impl fmt::Display) -> String {
        format!("{self}: {message}")
    }

    /// Parses a number such as `100`, `10k` or `0x68`.
    pub fn number(&self, range: RangeInclusive<u64>) -> Result<u64, String> {
        self.within(range, &self.value, units::parse_count)
    }

    /// Parses a size. `text` is the flag's value or a part of it, such as `4096`, `4k` or `0x1000`.
    pub fn size(&self, text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
        self.within(range, text, units::parse_size)
    }

    fn within(
        &self,
        range: RangeInclusive<u64>,
        text: &str,
        read: fn(&str) -> Result<u64, String>,
    ) -> Result<u64, String> {
        let hex = text.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        match hex.map_or_else(|| read(text), Ok).map_err(|message| self.fault(message))? {
            number if range.contains(&number) => Ok(number),
            _ => {
                Err(self.fault(format!("write a number from {} to {}", range.start(), range.end())))
            }
        }
    }

    pub fn real(&self, most: f64) -> Result<f64, String> {
        let number = self.value.parse().ok().filter(|number| (0.0..=most).contains(number));
        number.ok_or_else(|| self.fault(format!("write a number from 0 to {most}")))
    }

    pub fn choice(&self, choices: &[&'static str]) -> Result<&'static str, String> {
        choices::choose("value", &self.value, choices).map_err(|message| self.fault(message))
    }
}

/// Splits a command line, or a line of a batch file, into its flags and its other words.
pub fn read(
    words: &[impl AsRef<str>],
    table: &'static [Flag],
) -> Result<(Vec<ParsedFlag>, Vec<String>), String> {
    let mut parser = Parser::from_args(words.iter().map(AsRef::as_ref));
    let (mut parsed, mut others) = (Vec::new(), Vec::new());
    while let Some(argument) = parser.next().map_err(|error| error.to_string())? {
        let (name, flag) = match argument {
            Arg::Short(letter) => find(table, &format!("-{letter}"))?,
            Arg::Long(name) => find(table, &format!("--{name}"))?,
            Arg::Value(word) => {
                others.push(word.to_string_lossy().into_owned());
                continue;
            }
        };
        let value = match flag.value {
            _ if flag.scope == Scope::Lacking => {
                return Err(format!("putget lacks {name}; {}", flag.help));
            }
            "" => None,
            // A host name is never a bare number, so a number after the flag is its value.
            "[N]" => parser.optional_value().or_else(|| {
                let is_number = |word: &str| word.parse::<u16>().is_ok();
                parser.try_raw_args()?.next_if(|word| word.to_str().is_some_and(is_number))
            }),
            optional if optional.starts_with('[') => parser.optional_value(),
            value => Some(parser.value().map_err(|_| format!("{name} needs a value: {value}"))?),
        };
        parsed.push(ParsedFlag {
            flag,
            value: value.unwrap_or_default().to_string_lossy().into_owned(),
        });
    }
    Ok((parsed, others))
}

fn find(table: &'static [Flag], typed: &str) -> Result<(&'static str, &'static Flag), String> {
    let all = || table.iter().flat_map(|flag| flag.names.split(' ').map(move |name| (name, flag)));
    if let Some(exact) = all().find(|(name, _)| *name == typed) {
        return Ok(exact);
    }
    let is_meant = |name: &str| typed.starts_with("--") && name.starts_with(typed);
    match all().filter(|(name, _)| is_meant(name)).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] => {
            let long: Vec<_> = all().map(|(name, _)| name).filter(|name| name.len() > 2).collect();
            let unknown = choices::unknown("flag", &typed.escape_debug().to_string(), &long);
            let (hint, _) = unknown.split_once('?').filter(|_| typed.len() > 2).unzip();
            Err(match hint {
                Some(hint) => format!("{hint}?"),
                None => format!("unknown flag `{}`; -h lists the flags", typed.escape_debug()),
            })
        }
        ref several => {
            let names: Vec<_> = several.iter().map(|(name, _)| *name).collect();
            Err(format!("{typed} may mean {}; write more of the name", names.join(", ")))
        }
    }
}

pub fn help(introduction: &str, table: &[Flag]) -> String {
    let mut text = introduction.to_owned();
    for (scope, title) in [
        (Scope::Test, "The test, which the client decides for both ends"),
        (Scope::Own, "Each end's own"),
    ] {
        text += &format!("\n\n{title}:");
        for flag in table.iter().filter(|flag| flag.scope == scope) {
            let usage = format!("{} {}", flag.names.replace(' ', ", "), flag.value);
            text += &format!("\n  {usage:30} {}", flag.help);
        }
    }
    text + "\n\nThe original's other flags are refused by name. If PUTGET_TOKEN is set, both ends must \
            have the same\nvalue. Exit status: 0, all well; 1, a test failed or none could be measured; \
            2, bad usage or input."
}

/// The phrases in which putget's messages name the keys of `putget run`, each with the words that
/// name a command's own flags. They are replaced in order.
pub type Phrases = Vec<(String, String)>;

pub(super) fn phrases(pairs: &[(&str, &str)]) -> Phrases {
    pairs.iter().map(|&(of_run, own)| (of_run.into(), own.into())).collect()
}

/// What a command line asks for.
pub enum Request<T> {
    Print(String),
    Run(T),
}

/// The arguments that all drop-in commands share.
pub struct Common {
    /// The server's host name. If there is none, this process is the server.
    pub host: Option<String>,
    pub port: u16,
    pub ipv6: bool,
    /// The local address that a server listens on, or that a client connects from.
    pub address: Option<IpAddr>,
    /// The cores to pin to. If it is empty, putget chooses them.
    pub cpus: Vec<usize>,
    pub out: Option<PathBuf>,
    pub(super) parsed: Vec<ParsedFlag>,
}

impl Common {
    /// Parses the shared arguments. The last parameter holds the tool's names for its port, IPv6 and
    /// CPU flags.
    pub(super) fn read(
        words: &[String],
        table: &'static [Flag],
        usual_port: u16,
        [port, ipv6, cpus]: [&str; 3],
    ) -> Result<Self, String> {
        let (parsed, hosts) = read(words, table)?;
        if let [first, second, ..] = &hosts[..] {
            return Err(format!(
                "{first:?} and {second:?} are not flags, and only one is the host"
            ));
        }
        let last = |name| parsed.iter().rfind(|parsed| parsed.name() == name);
        let port = last(port).map(|parsed| parsed.number(1..=65535)).transpose()?;
        let cpus = last(cpus)
            .map(|parsed| cpu_list::parse_cpus(&parsed.value).map_err(|e| parsed.fault(e)));
        let address = last("--bind_source_ip").map(|parsed| {
            parsed.value.parse().map_err(|_| parsed.fault("write one of this host's IP addresses"))
        });
        Ok(Self {
            address: address.transpose()?,
            host: hosts.into_iter().next(),
            port: port.map_or(usual_port, |port| port as u16),
            ipv6: last(ipv6).is_some(),
            cpus: cpus.transpose()?.unwrap_or_default(),
            out: last("--out").map(|parsed| parsed.value.clone().into()),
            parsed,
        })
    }

    pub(super) fn last(&self, name: &str) -> Option<&ParsedFlag> {
        self.parsed.iter().rfind(|parsed| parsed.name() == name)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.last(name).is_some()
    }

    /// On a server, returns a warning that names any of its flags that the client's flags override.
    /// The device of a UCT test is not one of them.
    pub fn overruled_by(&self, client: &Self) -> Option<String> {
        let differs = |parsed: &&ParsedFlag| {
            parsed.scope() == Scope::Test
                && !client.parsed.contains(parsed)
                && parsed.name() != "-d"
        };
        let flags: Vec<String> =
            self.parsed.iter().filter(differs).map(ParsedFlag::to_string).collect();
        (!flags.is_empty()).then(|| {
            format!("the client's flags decide the test, so here {} has no effect", flags.join(" "))
        })
    }
}
