//! Collects the parameters of one test from its flags, and turns them into a case.

use std::collections::BTreeSet;
use std::time::Duration;

use bench_core::Sides;
use bench_core::measure::backend::MAX_BYTES;
use bench_core::model::case::{Case, Mode, Op, THREADS, TrialLength, WINDOWS};
use bench_core::model::choices;
use bench_core::model::memory::{self, Memory, SrcDst};
use bench_core::model::side::Settings;

use super::table::{KINDS, Kind, UCT_KINDS};
use super::uct::UctParameters;
use crate::perftest::flags::ParsedFlag;

const MAX_ITERATIONS: u64 = 1_000_000_000_000;
const MAX_SEGMENTS: u64 = 4096;
const MAX_WARMUP: Duration = Duration::from_millis(100);
/// An endless test (`-n 0`) runs as a series of trials of this length, so that its data is still
/// verified.
const ENDLESS_TRIAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Parameters {
    pub kind: Option<Kind>,
    segments: Vec<u64>,
    stride: u64,
    pub iterations: u64,
    warmup: u64,
    /// The value of `-O`. 0 selects the test's default window.
    window: u32,
    threads: u32,
    /// The memory kinds of the send buffer and the receive buffer.
    pub memory: SrcDst<Memory>,
    is_iov: SrcDst<bool>,
    pub header: Option<u64>,
    pub rank: f64,
    /// The back end's options that flags set, each with its flag.
    options: Vec<(&'static str, &'static str, ParsedFlag)>,
    pub uct: UctParameters,
}

impl Default for Parameters {
    fn default() -> Self {
        let host = Memory::of(memory::MemoryKind::Host);
        Self {
            kind: None,
            segments: vec![8],
            stride: 0,
            iterations: 1_000_000,
            warmup: 10_000,
            window: 0,
            threads: 1,
            memory: SrcDst { source: host, destination: host },
            is_iov: SrcDst::default(),
            header: None,
            rank: 50.0,
            options: Vec::new(),
            uct: UctParameters::default(),
        }
    }
}

fn kind(parsed: &ParsedFlag) -> Result<Kind, String> {
    let all = || KINDS.iter().chain(UCT_KINDS);
    let names: Vec<&str> = all().map(|kind| kind.name).collect();
    let name = choices::choose("test", &parsed.value, &names).map_err(|e| parsed.fault(e))?;
    Ok(*all().find(|kind| kind.name == name).expect("it was chosen from these"))
}

fn segments(parsed: &ParsedFlag) -> Result<Vec<u64>, String> {
    let size = |text| parsed.size(text, 1..=MAX_BYTES);
    let segments = match parsed.value.split_once(':') {
        Some((each, count)) => vec![size(each)?; parsed.size(count, 1..=MAX_SEGMENTS)? as usize],
        None => parsed.value.split(',').map(size).collect::<Result<_, _>>()?,
    };
    if segments.len() as u64 > MAX_SEGMENTS || segments.iter().sum::<u64>() > MAX_BYTES {
        return Err(parsed.fault(format!("a message is at most 1TiB in {MAX_SEGMENTS} segments")));
    }
    Ok(segments)
}

fn narrow(
    parsed: &ParsedFlag,
    range: &std::ops::RangeInclusive<u32>,
    least: u64,
) -> Result<u32, String> {
    parsed.number(least..=u64::from(*range.end())).map(|number| number as u32)
}

impl Parameters {
    /// Applies one flag. Flags that do not describe the test are ignored.
    pub fn apply(&mut self, parsed: &ParsedFlag) -> Result<(), String> {
        let pair = || parsed.value.split_once(',');
        if self.uct.apply(parsed)? {
            return Ok(());
        }
        match parsed.name() {
            "-t" => self.kind = Some(kind(parsed)?),
            "-s" => self.segments = segments(parsed)?,
            "-i" => self.stride = parsed.size(&parsed.value, 0..=MAX_BYTES)?,
            "-n" => self.iterations = parsed.number(0..=MAX_ITERATIONS)?,
            "-w" => self.warmup = parsed.number(0..=MAX_ITERATIONS)?,
            "-O" => self.window = narrow(parsed, &WINDOWS, 0)?,
            "-T" => self.threads = narrow(parsed, &THREADS, 1)?,
            "-H" => self.header = Some(parsed.size(&parsed.value, 0..=1 << 20)?),
            "-R" => self.rank = parsed.real(100.0)?,
            "-m" => {
                let (send, receive) = pair().unwrap_or((&parsed.value, &parsed.value));
                let read = |text: &str| text.parse().map_err(|message| parsed.fault(message));
                self.memory = SrcDst { source: read(send)?, destination: read(receive)? };
            }
            "-D" => {
                let is_iov = |text| match choices::choose("layout", text, &["contig", "iov"]) {
                    Ok(layout) => Ok(layout == "iov"),
                    Err(message) => Err(parsed.fault(message)),
                };
                let (send, receive) = pair().unzip();
                self.is_iov.source = is_iov(send.unwrap_or(&parsed.value))?;
                self.is_iov.destination = receive.map_or(Ok(self.is_iov.destination), is_iov)?;
            }
            _ => self.apply_option(parsed)?,
        }
        Ok(())
    }

    /// Applies a flag that sets a back-end option. An empty value stands for the back end's default,
    /// which is left out of the case id.
    fn apply_option(&mut self, parsed: &ParsedFlag) -> Result<(), String> {
        let unless =
            |usual, choices| parsed.choice(choices).map(|c| if c == usual { "" } else { c });
        let (name, value) = match parsed.name() {
            "-B" => ("map", "nonblocking"),
            "-C" => ("wildcard", "on"),
            "-I" => ("wakeup", "on"),
            "-U" => ("receive", "probe"),
            "-o" => ("progress", "own"),
            "-y" => ("receive", "post"),
            "-z" => ("memory-handle", "on"),
            "-M" => ("thread-mode", unless("serialized", &["single", "serialized", "multi"])?),
            "-E" if parsed.choice(&["poll", "sleep"])? == "sleep" => ("wait", "event"),
            "-r" if parsed.choice(&["recv", "recv_data"])? == "recv_data" => {
                ("receive", "in-place")
            }
            "-E" | "-r" => ("", ""),
            "-e" if parsed.value.is_empty() => ("error-handling", "peer"),
            "-e" => ("error-handling", unless("none", &["none", "peer"])?),
            _ => return Ok(()),
        };
        self.options.retain(|(.., earlier)| earlier.name() != parsed.name());
        self.options.extend((!value.is_empty()).then(|| (name, value, parsed.clone())));
        Ok(())
    }

    pub fn size(&self) -> u64 {
        self.segments.iter().sum()
    }

    pub fn window(&self, kind: Kind) -> u32 {
        if self.window == 0 || kind.mode == Mode::Latency { kind.window } else { self.window }
    }

    /// Builds the case, and adds a warning for each flag that has no effect on this test.
    pub fn case(&self, kind: Kind, warnings: &mut BTreeSet<String>) -> Result<Case, String> {
        let transport = if kind.is_uct() { "uct" } else { "ucx" };
        let mut case = Case::new(transport, kind.op, kind.mode, self.size());
        let SrcDst { source, destination } = self.memory;
        // A get moves data from the other end's receive buffer to the send buffer.
        case.memory = match kind.op {
            Op::Get => SrcDst { source: destination, destination: source },
            _ => self.memory,
        };
        (case.window, case.threads) = (self.window(kind), self.threads);
        case.effort.length = match self.iterations {
            0 => TrialLength::Duration(ENDLESS_TRIAL),
            count => TrialLength::Iterations(count),
        };
        case.effort.warmup = Some(TrialLength::Iterations(self.warmup));
        case.effort.warmup_limit = Some(MAX_WARMUP);
        let mut idle =
            |flag: &str| _ = warnings.insert(format!("{flag} has no effect on {}", kind.name));
        if self.window > 1 && kind.mode == Mode::Latency {
            idle("-O");
        }
        let options = if kind.is_uct() {
            self.options.iter().for_each(|(.., parsed)| idle(&parsed.to_string()));
            self.uct.options(kind, self.header, self.segments_option(), &mut idle)?
        } else {
            let options = self.ucp_options(kind, &mut idle);
            warnings.extend(self.uct.warnings_for_ucp());
            options
        };
        if self.stride > 0 && !options.contains_key("stride") {
            warnings.insert("-i has no effect without -D iov on a UCP test".into());
        }
        case.options = Sides::from_fn(|_| options.clone());
        Ok(case)
    }

    /// The value of the option `segments`, if a message has several.
    fn segments_option(&self) -> Option<String> {
        match &self.segments[..] {
            [_] => None,
            [first, others @ ..] if others.iter().all(|other| other == first) => {
                Some(self.segments.len().to_string())
            }
            all => Some(all.iter().map(u64::to_string).collect::<Vec<_>>().join("+")),
        }
    }

    fn ucp_options(&self, kind: Kind, mut idle: impl FnMut(&str)) -> Settings {
        let mut options = Settings::new();
        let mut set = |name: &str, value: String| _ = options.insert(name.into(), value);
        if kind.name.starts_with("tag_sync") {
            set("sync", "on".into());
        }
        match (kind.op, self.header.unwrap_or(0)) {
            (_, 0) => {}
            (Op::Am, header) => set("am-header", header.to_string()),
            _ => idle("-H"),
        }
        if kind.op == Op::Am && self.options.iter().all(|(.., parsed)| parsed.name() != "-y") {
            set("receive", "in-place".into());
        }
        for (name, value, parsed) in &self.options {
            let suits = match parsed.name() {
                "-C" | "-U" => kind.op == Op::Send,
                "-r" => kind.op == Op::Stream,
                "-y" => kind.op == Op::Am,
                "-M" => *value != "single" || self.threads == 1,
                "-z" => !kind.op.is_atomic(),
                _ => true,
            };
            if suits { set(name, (*value).into()) } else { idle(&parsed.to_string()) }
        }
        let layout = match (self.is_iov.source, self.is_iov.destination) {
            (false, false) => return options,
            (true, false) => "iov:contig",
            (false, true) => "contig:iov",
            (true, true) => "iov",
        };
        set("layout", layout.into());
        if let Some(segments) = self.segments_option() {
            set("segments", segments);
        }
        if self.stride > 0 {
            set("stride", self.stride.to_string());
        }
        options
    }
}
