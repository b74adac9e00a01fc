//! `putget ucx_perftest`

use std::process::ExitCode;

use bench_core::measure::observer::Observation;
use reports::perftest::ucx::{self as format, Rows, Style};
use scenarios::perftest::ucx::{self, Command, NAME, Test};

use super::client::{self, Client};
use super::server::Server;
use super::theirs;
use super::verdict::Verdict;
use crate::output::print;

const TRANSPORT: &str = "ucx";

pub fn main(command: &Command, words: &[String]) -> anyhow::Result<ExitCode> {
    let verdict = Verdict::new(ucx::phrases(), command.quiet);
    if command.common.host.is_some() || command.loopback {
        lead(command, words, verdict)
    } else {
        serve(command, words, verdict)
    }
}

/// Prints the banner in the format of the ucx_perftest that ships with this version of UCX.
fn print_banner(command: &Command, library: &str) -> anyhow::Result<()> {
    let Some(test) = command.named() else { return Ok(()) };
    let is_old = ["UCX 1.13.", "UCX 1.14.", "UCX 1.15."].iter().any(|old| library.starts_with(old));
    let window = (!is_old).then_some(test.window);
    print(format::banner(
        test.description,
        test.uct_layout,
        test.memory,
        test.size,
        window,
        test.am_header,
    ))
}

fn serve(command: &Command, words: &[String], mut verdict: Verdict) -> anyhow::Result<ExitCode> {
    let device = command.device().map(|device| ("device".into(), device.into()));
    let backends = [(TRANSPORT, Default::default()), ("uct", device.into_iter().collect())];
    let server = Server::listen(NAME, &command.common, &backends)?;
    let library = server.library.clone();
    print("Waiting for connection...")?;
    let mut session = server.accept(NAME, words)?;
    print(format_args!("Accepted connection from {}", session.address()))?;
    let client = theirs(Command::parse(&session.words)?)?;
    command.common.overruled_by(&client.common).inspect(|warning| verdict.warn(warning));
    print_banner(&client, &library)?;
    if !command.csv {
        print(format::BANNER_RULE)?;
    }
    while session.next(&mut verdict)?.is_some() {}
    Ok(verdict.status())
}

fn lead(command: &Command, words: &[String], mut verdict: Verdict) -> anyhow::Result<ExitCode> {
    let (tests, warnings) = command.tests()?;
    let cases = || tests.iter().map(|test| &test.case);
    client::check(cases())?;
    warnings.iter().for_each(|warning| verdict.warn(warning));
    let mut client = Client::start(NAME, words, &command.common, verdict)?;
    if command.loopback {
        print_banner(command, &client.supervisor.probe(TRANSPORT, Default::default())?)?;
    }
    client.plan(NAME, cases())?;

    let Command { csv, only_final, groups_digits, names_path, .. } = *command;
    let style = Style { csv, only_final, groups_digits, names_path };
    let is_latency = command.named().is_some_and(|test| test.is_latency);
    print(style.heading(&command.file_names(), is_latency, command.rank()))?;
    for test in &tests {
        style.ruler(&test.labels).map(print).transpose()?;
        if !run(&mut client, test, style)? {
            return client.finish(test.endless);
        }
    }
    client.finish(false)
}

/// Runs one test and prints its rows. Returns whether more tests can run.
fn run(client: &mut Client, test: &Test, style: Style) -> anyhow::Result<bool> {
    let name = if test.labels.is_empty() { test.case.id() } else { test.labels.join("/") };
    let mut rows = Rows::new(style, &test.labels, &test.case, test.rank);
    let mut path = None;
    let goes_on = loop {
        let report = client.trial(&name, &test.case, |observation| match observation {
            Observation::Interim { total, histogram } => {
                rows.interim(*total, histogram)?.map_or(Ok(()), print)
            }
            Observation::Connected(_) => Ok(()),
        })?;
        let Some((.., trial)) = report else { break false };
        // A test that fails gets no final row, even if its earlier trials succeeded.
        let Some(measurement) = trial.measurement else {
            return Ok(client.supervisor.losses().is_empty());
        };
        rows.add(&measurement)?;
        path = Some(measurement.path);
        if !test.endless {
            break true;
        }
    };
    path.map_or(Ok(()), |path| print(rows.last(&path))).map(|()| goes_on)
}
