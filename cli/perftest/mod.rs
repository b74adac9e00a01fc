//! The drop-in commands: `putget ucx_perftest`, `putget ib_write_bw` and the other `ib_*` commands.
//! They also run through symlinks with those names.

mod client;
mod counters;
mod ib;
mod server;
mod ucx;
mod verdict;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use bench_core::Sides;
use bench_core::control::net::auth_token::AuthToken;
use bench_core::model::case::Case;
use bench_core::model::facts::Facts;
use bench_core::model::record::TrialRecord;
use scenarios::perftest::{self, Request};

use crate::{BadInput, output};

/// The message that the client sends to the server after each trial: the case, the facts that each
/// side's link reported, and the trial's record. The client sends `None` when it has finished. Before
/// the first such message, the two ends exchange their command lines.
type TrialReport = Option<(Case, Sides<Facts>, TrialRecord)>;

/// Runs a drop-in command if this process was started as one. Otherwise returns `None`.
pub fn main() -> Option<anyhow::Result<ExitCode>> {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    let (tool, words) = (0..2).find_map(|index| {
        let name = Path::new(arguments.get(index)?).file_name()?.to_str()?;
        // Sites install several builds under names such as ib_write_bw_nongdr.
        let is_named = |tool: &&str| match name.strip_prefix(tool) {
            Some(rest) => rest.is_empty() || index == 0 && rest.starts_with(['_', '-', '.']),
            None => false,
        };
        let tool = perftest::ib::tools().chain([perftest::ucx::NAME]).find(is_named)?;
        Some((tool, &arguments[index + 1..]))
    })?;
    Some(start(tool, words))
}

fn start(tool: &str, words: &[OsString]) -> anyhow::Result<ExitCode> {
    let text = |word: &OsString| {
        word.to_str().map(String::from).ok_or_else(|| BadInput(format!("{word:?} is not UTF-8")))
    };
    let words = words.iter().map(text).collect::<Result<Vec<_>, _>>()?;
    if tool == perftest::ucx::NAME {
        obey(perftest::ucx::Command::parse(&words)?, |command| ucx::main(&command, &words))
    } else {
        obey(ib::parse(tool, &words)?, |command| ib::main(tool, &command, &words))
    }
}

fn obey<T>(
    request: Request<T>,
    run: impl FnOnce(T) -> anyhow::Result<ExitCode>,
) -> anyhow::Result<ExitCode> {
    match request {
        Request::Print(text) => output::print(text).map(|()| ExitCode::SUCCESS),
        Request::Run(command) => run(command),
    }
}

/// Returns the other end's command. That end has already parsed the same words with the same code.
fn theirs<T>(request: Request<T>) -> anyhow::Result<T> {
    match request {
        Request::Run(command) => Ok(command),
        Request::Print(_) => anyhow::bail!("the other end's command line does not describe a test"),
    }
}

fn token() -> anyhow::Result<Option<AuthToken>> {
    Ok(AuthToken::from_variable("PUTGET_TOKEN").map_err(BadInput)?)
}

fn service(tool: &str) -> String {
    format!("putget {tool}")
}
