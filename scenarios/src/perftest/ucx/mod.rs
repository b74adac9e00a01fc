//! `ucx_perftest [SERVER] [FLAGS]`

pub(super) mod batch;
mod parameters;
mod table;
mod uct;

use std::collections::BTreeSet;
use std::path::Path;

use bench_core::model::case::{Case, Op};
use bench_core::model::memory::{Memory, SrcDst};
use bench_core::model::units::format_size;
use bench_core::{Side, Sides};

use super::flags::{self, Common, Phrases, Request};
use crate::entry::{ScenarioError, SourceLocation};
use crate::plan_size::{MAX_BYTES, MAX_CASES};
use parameters::Parameters;
use table::{FLAGS, KINDS, UCT_KINDS};

pub const NAME: &str = "ucx_perftest";
const PORT: u16 = 13337;

pub struct Command {
    pub common: Common,
    pub loopback: bool,
    pub quiet: bool,
    pub csv: bool,
    pub only_final: bool,
    pub groups_digits: bool,
    pub names_path: bool,
    parameters: Parameters,
}

pub struct Test {
    /// One label from each batch file.
    pub labels: Vec<String>,
    pub case: Case,
    /// The percentile to print.
    pub rank: f64,
    /// Whether the case is repeated until the run is interrupted.
    pub endless: bool,
}

/// The test that the command line itself names.
pub struct Named {
    pub description: &'static str,
    pub is_latency: bool,
    /// The data layout, if it is a UCT test.
    pub uct_layout: Option<&'static str>,
    /// The memory kinds of the send buffer and the receive buffer.
    pub memory: SrcDst<Memory>,
    pub size: u64,
    pub window: u32,
    pub am_header: Option<u64>,
}

fn help() -> String {
    let names: Vec<&str> = KINDS.iter().chain(UCT_KINDS).map(|kind| kind.name).collect();
    let tests: Vec<String> = names.chunks(8).map(|names| names.join(" ")).collect();
    let introduction = format!(
        "ucx_perftest's tests, run and verified by putget. Both ends must be putget.\n\n\
         Usage: putget {NAME} [FLAGS]                  the server\n       \
         putget {NAME} SERVER -t TEST [FLAGS]   the client\n       \
         putget {NAME} -l -t TEST [FLAGS]       both\n\nTests:\n  {}",
        tests.join("\n  ")
    );
    flags::help(&introduction, FLAGS)
}

pub fn phrases() -> Phrases {
    flags::phrases(&[
        ("`iterations` or `duration`", "-n"),
        ("a longer `warmup` or `duration`", "a larger -w or -n"),
        ("other `cpus`", "other cores with -c"),
        ("`cpus`", "-c"),
        ("`window`", "-O"),
        ("`size`", "-s"),
        ("`working-set`", "-s"),
        ("with processes=1", "with -l"),
    ])
}

impl Command {
    /// Parses a command line. It reads no files, so a server can safely call it on a client's
    /// arguments.
    pub fn parse(words: &[String]) -> Result<Request<Self>, ScenarioError> {
        Self::read(words).map_err(|message| SourceLocation::CommandLine.error(message))
    }

    fn read(words: &[String]) -> Result<Request<Self>, String> {
        let common = Common::read(words, FLAGS, PORT, ["-p", "-6", "-c"])?;
        if common.has("-h") {
            return Ok(Request::Print(help()));
        }
        let mut parameters = Parameters::default();
        common.parsed.iter().try_for_each(|parsed| parameters.apply(parsed))?;
        let [loopback, quiet, csv, only_final, groups_digits, names_path] =
            ["-l", "-q", "-v", "-f", "-N", "-X"].map(|name| common.has(name));
        if loopback && let Some(host) = &common.host {
            return Err(format!("-l runs both ends here; leave it or the host {host:?} out"));
        }
        Ok(Request::Run(Self {
            common,
            loopback,
            quiet,
            csv,
            only_final,
            groups_digits,
            names_path,
            parameters,
        }))
    }

    /// The device that `-d` names.
    pub fn device(&self) -> Option<&str> {
        self.common.last("-d").map(|parsed| parsed.value.as_str())
    }

    pub fn rank(&self) -> f64 {
        self.parameters.rank
    }

    pub fn named(&self) -> Option<Named> {
        let (parameters, kind) = (&self.parameters, self.parameters.kind?);
        Some(Named {
            description: kind.description,
            is_latency: kind.is_latency(),
            uct_layout: kind.is_uct().then(|| parameters.uct.layout()[2]),
            memory: parameters.memory,
            size: parameters.size(),
            window: parameters.window(kind),
            am_header: (kind.op == Op::Am && !kind.is_uct())
                .then(|| parameters.header.unwrap_or(0)),
        })
    }

    fn files(&self) -> impl Iterator<Item = &str> {
        let files = self.common.parsed.iter().filter(|parsed| parsed.name() == "-b");
        files.map(|parsed| parsed.value.as_str())
    }

    /// Returns the names of the batch files, without their folders.
    pub fn file_names(&self) -> Vec<String> {
        let name = |file| Path::new(file).file_name().unwrap_or_default().to_string_lossy().into();
        self.files().map(name).collect()
    }

    /// Returns the tests and the warnings about their flags. The tests are the product of the batch
    /// files, with the first file as the outermost loop.
    pub fn tests(&self) -> Result<(Vec<Test>, BTreeSet<String>), ScenarioError> {
        self.product(&self.files().map(batch::load).collect::<Result<Vec<_>, _>>()?)
    }

    pub(super) fn product(
        &self,
        files: &[Vec<batch::Line>],
    ) -> Result<(Vec<Test>, BTreeSet<String>), ScenarioError> {
        let count = files.iter().fold(1, |count, lines| lines.len().saturating_mul(count));
        // Each test has its own copy of its lines' labels and lists.
        let longest = |lines: &Vec<batch::Line>| lines.iter().map(batch::Line::bytes).max();
        let own = self.common.parsed.iter().filter(|parsed| parsed.name() == "-s");
        let bytes = files.iter().flat_map(longest).chain(own.map(|parsed| parsed.value.len()));
        let excess = match count as u64 {
            count if count > MAX_CASES => Some(format!("{MAX_CASES} tests")),
            count if count * bytes.sum::<usize>() as u64 > MAX_BYTES => {
                Some(format!("{} of labels and values", format_size(MAX_BYTES)))
            }
            _ => None,
        };
        if let Some(excess) = excess {
            let message = format!("the batch files make more than {excess}; shorten one");
            return Err(SourceLocation::CommandLine.error(message));
        }
        let mut warnings = BTreeSet::new();
        if self.csv && (self.names_path || self.groups_digits) {
            warnings.insert("-X and -N have no effect with -v".into());
        }
        let tests = (0..count).map(|number| {
            let mut span = count;
            let lines = files.iter().map(|lines| {
                span /= lines.len();
                &lines[number / span % lines.len()]
            });
            self.test(&lines.collect::<Vec<_>>(), &mut warnings)
        });
        Ok((tests.collect::<Result<_, _>>()?, warnings))
    }

    fn test(
        &self,
        lines: &[&batch::Line],
        warnings: &mut BTreeSet<String>,
    ) -> Result<Test, ScenarioError> {
        let location = lines.first().map_or(&SourceLocation::CommandLine, |line| &line.location);
        let mut parameters = self.parameters.clone();
        let mut parsed = lines.iter().flat_map(|line| &line.parsed);
        parsed.try_for_each(|parsed| parameters.apply(parsed)).map_err(|e| location.error(e))?;
        let unnamed = || location.error("no test is named; add one such as -t tag_lat, or see -h");
        let case = parameters.case(parameters.kind.ok_or_else(unnamed)?, warnings);
        let mut case = case.map_err(|message| location.error(message))?;
        if parameters.rank != self.rank() {
            warnings.insert(
                "a batch line's -R differs from the percentile in the column's title".into(),
            );
        }

        let cpus = &self.common.cpus;
        let mut cores = Sides { initiator: cpus.clone(), target: Vec::new() };
        if self.loopback {
            for side in Side::BOTH {
                case.options[side].insert("processes".into(), "1".into());
            }
            cores.initiator.truncate(cpus.len().div_ceil(2));
            cores.target = cpus[cores.initiator.len()..].to_vec();
        }
        case.cpus = (!cpus.is_empty()).then_some(cores);
        Ok(Test {
            labels: lines.iter().map(|line| line.label.clone()).collect(),
            case,
            rank: parameters.rank,
            endless: parameters.iterations == 0,
        })
    }
}
