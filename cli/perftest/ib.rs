//! `putget ib_write_bw` and the other `ib_*` commands.

use std::process::ExitCode;

use anyhow::Context;
use bench_core::measure::backend::Descriptor;
use bench_core::measure::cores;
use bench_core::measure::observer::Observation;
use bench_core::model::case::{Case, Mode, TrialLength};
use bench_core::model::facts::Facts;
use bench_core::model::record::{Measurement, TrialRecord};
use bench_core::os::clock::Clock;
use bench_core::{Side, Sides};
use reports::perftest::ib::{self as format, Json, Setup, Style};
use scenarios::perftest::Request;
use scenarios::perftest::ib::{self, Command};

use super::client::{self, Client};
use super::counters::Counters;
use super::server::Server;
use super::theirs;
use super::verdict::Verdict;
use crate::BadInput;
use crate::output::print;

const TRANSPORT: &str = "verbs";

pub fn parse(tool: &str, words: &[String]) -> anyhow::Result<Request<Command>> {
    Ok(Command::parse(tool, words, Descriptor::find(transports::REGISTRY, TRANSPORT)?)?)
}

pub fn main(tool: &str, command: &Command, words: &[String]) -> anyhow::Result<ExitCode> {
    let mut verdict = Verdict::new(ib::phrases(), false);
    if let Some(node) = command.numa_node {
        cores::confine_to_node(node).map_err(|error| BadInput(format!("--numa_node: {error}")))?;
    }
    command.warnings.iter().for_each(|warning| verdict.warn(warning));
    match command.common.host {
        Some(_) => lead(tool, command, words, verdict),
        None => serve(tool, command, words, verdict),
    }
}

fn serve(
    tool: &str,
    command: &Command,
    words: &[String],
    mut verdict: Verdict,
) -> anyhow::Result<ExitCode> {
    let server = Server::listen(tool, &command.common, &[(TRANSPORT, command.options.clone())])?;
    let counters = Counters::read(&command.counters)?;
    if command.only.is_none() && !command.is_reversed {
        print(format::WAITING)?;
    }
    let mut session = server.accept(tool, words)?;
    let client = theirs(parse(tool, &session.words)?)?;
    command.common.overruled_by(&client.common).inspect(|warning| verdict.warn(warning));
    let mut page = Page::new(
        command,
        if client.is_reversed { Side::Initiator } else { Side::Target },
        counters,
    );
    while let Some((case, links, trial)) = session.next(&mut verdict)? {
        page.add(&case, &links, &trial, &mut verdict)?;
    }
    page.close().map(|()| verdict.status())
}

fn lead(
    tool: &str,
    command: &Command,
    words: &[String],
    verdict: Verdict,
) -> anyhow::Result<ExitCode> {
    let (counters, payload) = (Counters::read(&command.counters)?, command.payload()?);
    let mut client = Client::start(tool, words, &command.common, verdict)?;
    if command.is_reversed {
        client.supervisor.reverse();
        // In perftest, the end that is the target prints this, even if it is the client.
        if command.only.is_none() {
            print(format::WAITING)?;
        }
    }
    let mut cases = command.cases(&theirs(parse(tool, &client.server)?)?);
    cases.iter_mut().for_each(|case| case.payload.clone_from(&payload));
    fit_datagrams(&mut client, &mut cases)?;
    client::check(cases.iter())?;
    client.plan(tool, cases.iter())?;

    let mut page = Page::new(
        command,
        if command.is_reversed { Side::Target } else { Side::Initiator },
        counters,
    );
    for case in cases.iter().cycle().take(if command.endless { usize::MAX } else { cases.len() }) {
        let report = client.trial(&case.id(), case, |observation| match observation {
            Observation::Connected(links) => page.open(case, links),
            Observation::Interim { .. } => Ok(()),
        })?;
        let Some((_, links, trial)) = report else { break };
        page.add(case, &links, &trial, &mut client.verdict)?;
        // Whatever stopped this size would also stop the larger ones, each after its own timeout.
        if trial.measurement.is_none() {
            if case.size != cases[0].size && !trial.outcome.is_failure() {
                client
                    .verdict
                    .fail(format_args!("the sizes from {} bytes upward were not run", case.size));
            }
            break;
        }
    }
    page.close()?;
    client.finish(command.endless)
}

/// Limits UD message sizes to the MTU, as perftest does. The MTU is known only after connecting, so
/// this runs a one-byte trial first.
fn fit_datagrams(client: &mut Client, cases: &mut Vec<Case>) -> anyhow::Result<()> {
    if cases[0].option("qp-type") != Some("ud") {
        return Ok(());
    }
    let mut least = Case { size: 1, gap: None, ..cases[0].clone() };
    (least.effort.length, least.effort.warmup) =
        (TrialLength::Iterations(1), Some(TrialLength::Iterations(0)));
    let mut mtu = None;
    let trial = client.supervisor.trial_with(&least, 0, |observation| {
        if let Observation::Connected(links) = observation {
            mtu = links.initiator.get("mtu").and_then(|mtu| mtu.parse::<u64>().ok());
        }
    })?;
    let why = trial.and_then(|trial| trial.reason).unwrap_or_else(|| "interrupted".into());
    let mtu = mtu.context(why)?;
    if cases.iter().any(|case| case.size > mtu) {
        client
            .verdict
            .warn(&format!("a datagram must fit in one MTU, so the size is at most {mtu} bytes"));
        cases.iter_mut().for_each(|case| case.size = case.size.min(mtu));
        cases.dedup_by_key(|case| case.size);
    }
    Ok(())
}

/// The output of one end: what it prints on stdout, and its JSON file.
struct Page<'c> {
    command: &'c Command,
    side: Side,
    style: Style,
    json: Json,
    counters: Counters<'c>,
    is_open: bool,
    has_table: bool,
}

impl<'c> Page<'c> {
    fn new(command: &'c Command, side: Side, counters: Counters<'c>) -> Self {
        let Command { gigabits, hides_peak, reports_ports, only, .. } = *command;
        let cpu_use_of = command.reports_cpu_use.then_some(side);
        let cycles_per_us = command.in_cycles.then(|| Clock::get().ticks(1e3));
        let style = Style { gigabits, hides_peak, reports_ports, cpu_use_of, cycles_per_us, only };
        Self {
            command,
            side,
            style,
            json: Json::default(),
            counters,
            is_open: false,
            has_table: false,
        }
    }

    /// Prints every latency, if the command asks for that, and then the heading again.
    fn list_latencies(&self, case: &Case, measurement: &Measurement) -> anyhow::Result<()> {
        let Command { prints_sorted, prints_unsorted, .. } = *self.command;
        if prints_unsorted {
            print(self.style.listing(measurement.samples_ns.iter().copied()))?;
        }
        if let Some(histogram) = measurement.histogram.as_ref().filter(|_| prints_sorted) {
            print(self.style.listing(histogram.decode()?.sorted()))?;
        }
        if (prints_sorted || prints_unsorted) && self.has_table {
            print(format_args!("{}\n{}", self.style.rule(), self.style.heading(case)))?;
        }
        Ok(())
    }

    /// As in perftest, a server prints no latency rows for operations that it takes no part in.
    fn has_rows(&self, case: &Case) -> bool {
        case.mode == Mode::Bandwidth || case.posts(self.side)
    }

    fn open(&mut self, case: &Case, links: &Sides<Facts>) -> anyhow::Result<()> {
        if std::mem::replace(&mut self.is_open, true) || self.style.only.is_some() {
            return Ok(());
        }
        print(Setup { case, side: self.side, links }.text() + self.style.rule())?;
        self.has_table = self.has_rows(case);
        if self.has_table { print(self.style.heading(case)) } else { Ok(()) }
    }

    fn add(
        &mut self,
        case: &Case,
        links: &Sides<Facts>,
        trial: &TrialRecord,
        verdict: &mut Verdict,
    ) -> anyhow::Result<()> {
        let Some(measurement) = &trial.measurement else { return Ok(()) };
        self.open(case, links)?;
        let row = self.style.row(case, measurement)?;
        if self.has_rows(case) {
            self.list_latencies(case, measurement)?;
            print(row.text())?;
            self.counters.growth(&links[self.side]).map(print).transpose()?;
            if self.command.reports_both && self.has_table {
                self.style.directions(case, measurement, self.side)?.map(print).transpose()?;
            }
        }
        let Command { least_bandwidth, least_rate, ref json, .. } = *self.command;
        row.shortfall(least_bandwidth, least_rate).inspect(|why| verdict.fail(why));
        if let Some(path) = json
            && let text = self.json.add(&Setup { case, side: self.side, links }, &row)
            && let Err(error) = std::fs::write(path, text)
        {
            verdict.fail(format_args!("writing {}: {error}", path.display()));
        }
        Ok(())
    }

    fn close(self) -> anyhow::Result<()> {
        if self.has_table { print(self.style.rule()) } else { Ok(()) }
    }
}
