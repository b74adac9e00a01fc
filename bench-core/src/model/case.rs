//! A case is one combination of parameters to measure, with everything that affects its result.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use super::cpu_list;
use super::local_ranks::LocalRanks;
use super::memory::{Memory, MemoryKind, SrcDst};
use super::options::{ADD_PING_PONG, HasOptions, PROCESSES};
use super::outcome::Outcome;
use super::payload::Payload;
use super::rate::{Arrivals, Rate};
use super::side::Settings;
use super::traffic::TrafficPattern;
use super::units::{format_exact_time, format_size};
use crate::{Side, Sides};

pub const WINDOWS: RangeInclusive<u32> = 1..=65_536;
pub const THREADS: RangeInclusive<u32> = 1..=256;
pub const MAX_KEPT_SAMPLES: u32 = 1_000_000;
pub const MAX_GAP: Duration = Duration::from_secs(10);
pub const BLOCKS: RangeInclusive<u32> = 1..=1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Op {
    Put,
    Get,
    /// A two-sided message whose protocol the library picks.
    Send,
    Eager,
    Rendezvous,
    Am,
    Stream,
    Add,
    FetchAdd,
    Swap,
    CompareSwap,
    Rpc,
    Register,
}

impl Op {
    /// Whether this is a two-sided operation, for which the other side must post a receive.
    pub fn is_message(self) -> bool {
        matches!(self, Self::Send | Self::Eager | Self::Rendezvous | Self::Am | Self::Stream)
    }

    /// `register` transfers no bytes, so it has no bandwidth.
    pub fn moves_data(self) -> bool {
        self != Self::Register
    }

    /// Whether one such operation can move several `blocks`.
    pub fn takes_blocks(self) -> bool {
        matches!(self, Self::Put | Self::Get | Self::Send | Self::Eager | Self::Rendezvous)
    }

    pub fn is_atomic(self) -> bool {
        matches!(self, Self::Add | Self::FetchAdd | Self::Swap | Self::CompareSwap)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Mode {
    Latency,
    Completion,
    Bandwidth,
}

/// How the blocks of one operation lie in the two buffers.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum BlockLayout {
    /// With gaps between them, and in another random order on each side.
    #[default]
    Scattered,
    /// With gaps between them, and in order.
    Strided,
    Contiguous,
}

/// How much memory a case rotates through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WorkingSet {
    Buffers(u64),
    Bytes(u64),
    /// Larger than the GPU's cache if both buffers turn out to be on one GPU, and otherwise one
    /// buffer.
    Auto,
}

/// How long a loop runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TrialLength {
    Iterations(u64),
    Duration(Duration),
    /// A share of the run's time budget. A slow case may exceed it to complete enough operations.
    Budget(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effort {
    pub length: TrialLength,
    pub warmup: Option<TrialLength>,
    /// A warm-up that is given as a number of iterations ends early after this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warmup_limit: Option<Duration>,
    /// One in this many operations is timed individually. By default, it depends on how fast they
    /// are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sample_every: Option<NonZeroU32>,
    /// This many of the first thread's samples are also stored in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kept_samples: u32,
    /// A trial with a time budget aims for at least this many samples, and never for fewer than 100.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub least_samples: Option<u64>,
    pub repeats: u32,
    /// The time that this case adds to a pool, which the run may spend on extra repeats of the cases
    /// that have this field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spare_time: Option<Duration>,
    /// The trial times out when neither side has made progress for this long.
    pub timeout: Duration,
}

impl Default for Effort {
    fn default() -> Self {
        let length = TrialLength::Budget(Duration::from_millis(200));
        Self {
            length,
            warmup: None,
            warmup_limit: None,
            sample_every: None,
            kept_samples: 0,
            least_samples: None,
            repeats: 3,
            spare_time: None,
            timeout: Duration::from_secs(10),
        }
    }
}

/// A limit that a scenario sets on a case's result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Expectation {
    /// In bytes per second.
    MinBandwidth(f64),
    /// In operations per second.
    MinRate(f64),
    /// A limit on the mean latency.
    MaxLatency(Duration),
    MaxP99(Duration),
    MaxP999(Duration),
    /// The path must contain this text.
    Path(String),
    /// The outcome must be one of these.
    Outcome(Vec<Outcome>),
}

impl Expectation {
    /// Whether it is a limit on a measured value, as opposed to the path or the outcome.
    pub fn is_limit(&self) -> bool {
        !matches!(self, Self::Path(_) | Self::Outcome(_))
    }
}

/// The number of samples that a 99.9th percentile needs.
pub const SAMPLES_FOR_P999: u64 = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub transport: String,
    pub op: Op,
    pub mode: Mode,
    pub memory: SrcDst<Memory>,
    /// The bytes of a message, or with several `blocks`, of one block.
    pub size: u64,
    /// How many separate blocks one operation moves. Such an operation is called a request.
    #[serde(default = "one", skip_serializing_if = "is_one")]
    pub blocks: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub block_layout: BlockLayout,
    /// The model and the number of tokens that the blocks were worked out from. It is not part of the
    /// id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The number of operations in flight on each thread. It is 1 unless the mode is bandwidth.
    pub window: u32,
    pub threads: u32,
    pub bidirectional: bool,
    /// Whether the target's operations move data the opposite way, from the destination's kind of
    /// memory to the source's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_opposite: bool,
    pub working_set: WorkingSet,
    /// Operations start at this rate, whether or not earlier ones have finished.
    pub rate: Option<Rate>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub arrivals: Arrivals,
    /// The initiator pauses this long before each iteration. The pauses are not timed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gap: Option<Duration>,
    /// What the timed loop sends, if that is not putget's own pattern.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload: Option<Payload>,
    pub offset: u64,
    pub numa: Option<SrcDst<u32>>,
    /// The CPUs for each side's threads. If a side's list is empty, putget chooses them.
    pub cpus: Option<Sides<Vec<usize>>>,
    pub options: Sides<Settings>,
    pub env: Sides<Settings>,
    /// Environment variables that the workers get but that no output shows: the values of secrets,
    /// and variables that the library was found not to use. They override `env`.
    #[serde(skip)]
    pub unlisted_env: Sides<Settings>,
    /// The ranks on each side's machine. Only the copy of a case that a pair of workers gets has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub local_ranks: Option<Box<Sides<LocalRanks>>>,
    /// Which ranks form pairs. Without a pattern, rank 0 is the initiator and rank 1 is the target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pattern: Option<TrafficPattern>,
    pub effort: Effort,
    pub expect: Vec<Expectation>,
}

fn one() -> u32 {
    1
}

fn is_one(count: &u32) -> bool {
    *count == 1
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Case {
    /// Creates a basic case: host memory, one thread, one buffer and one operation in flight.
    pub fn new(transport: &str, op: Op, mode: Mode, size: u64) -> Self {
        let host = Memory::of(MemoryKind::Host);
        Self {
            transport: transport.into(),
            op,
            mode,
            memory: SrcDst { source: host, destination: host },
            size,
            blocks: 1,
            block_layout: BlockLayout::default(),
            model: None,
            window: 1,
            threads: 1,
            bidirectional: false,
            is_opposite: false,
            working_set: WorkingSet::Buffers(1),
            rate: None,
            arrivals: Arrivals::default(),
            gap: None,
            payload: None,
            offset: 0,
            numa: None,
            cpus: None,
            options: Sides::default(),
            env: Sides::default(),
            unlisted_env: Sides::default(),
            local_ranks: None,
            pattern: None,
            effort: Effort::default(),
            expect: Vec::new(),
        }
    }

    /// The case's name. It depends only on the parameters, so it is the same in every run.
    pub fn id(&self) -> String {
        let Self { transport, op, mode, memory, .. } = self;
        let mut words =
            vec![format!("{transport} {op} {mode} {memory} {}", format_size(self.size))];
        words.extend(self.details());
        words.join(" ")
    }

    /// The parameters other than transport, operation, mode, memory and size, as `key=value`. Those
    /// that are not set are left out.
    pub fn details(&self) -> Vec<String> {
        let list = |cpus: &[usize]| cpu_list::format_cpus(cpus).replace(',', "+");
        let mut words: Vec<String> = [
            self.has_blocks().then(|| format!("blocks={}", self.blocks)),
            (!is_default(&self.block_layout))
                .then(|| format!("block-layout={}", self.block_layout)),
            self.pattern.map(|pattern| format!("pattern={pattern}")),
            // The window of an imported result is 0 if the tool did not print it.
            (self.mode == Mode::Bandwidth && self.window > 0)
                .then(|| format!("window={}", self.window)),
            (self.threads > 1).then(|| format!("threads={}", self.threads)),
            (self.bidirectional && !self.is_opposite).then(|| "bidirectional".into()),
            self.is_opposite.then(|| "bidirectional=opposite".into()),
            match self.working_set {
                WorkingSet::Buffers(1) => None,
                WorkingSet::Buffers(count) => Some(format!("working-set={count}x")),
                WorkingSet::Bytes(bytes) => Some(format!("working-set={}", format_size(bytes))),
                WorkingSet::Auto => Some("working-set=auto".into()),
            },
            self.rate.map(|rate| format!("rate={rate}")),
            (!is_default(&self.arrivals)).then(|| format!("arrivals={}", self.arrivals)),
            self.gap.map(|gap| format!("gap={}", format_exact_time(gap))),
            self.payload.as_ref().map(|payload| format!("payload={payload}")),
            (self.offset > 0).then(|| format!("offset={}", format_size(self.offset))),
            self.numa.map(|nodes| format!("numa={nodes}")),
            self.cpus.as_ref().map(|c| format!("cpus={},{}", list(&c.initiator), list(&c.target))),
        ]
        .into_iter()
        .flatten()
        .collect();
        words.extend(describe("", &self.options));
        words.extend(describe("env.", &self.env));
        words
    }

    /// The text of an option that both sides share. A back end uses the option's typed declaration
    /// instead.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.options.initiator.get(name).map(String::as_str)
    }

    /// Whether both sides are threads of one worker.
    pub fn in_one_process(&self) -> bool {
        PROCESSES.get(self) == Some(1)
    }

    pub fn has_blocks(&self) -> bool {
        self.blocks > 1
    }

    /// The bytes that one operation moves.
    pub fn bytes(&self) -> u64 {
        self.size.saturating_mul(self.blocks.into())
    }

    /// The bandwidth if each operation takes this long. It is `None` for `register`.
    pub fn bytes_per_s(&self, ns_per_operation: f64) -> Option<f64> {
        self.op.moves_data().then(|| self.bytes() as f64 * 1e9 / ns_per_operation)
    }

    /// Whether an expectation says which outcomes are acceptable.
    pub fn expects_an_outcome(&self) -> bool {
        self.expect.iter().any(|expectation| matches!(expectation, Expectation::Outcome(_)))
    }

    pub fn is_ping_pong(&self) -> bool {
        let is_answered = match self.op {
            Op::Add => self.option(ADD_PING_PONG.spec.name) == Some("on"),
            op => op == Op::Put || op.is_message(),
        };
        self.mode == Mode::Latency && is_answered
    }

    /// Whether each iteration waits before it starts.
    pub fn is_paced(&self) -> bool {
        self.rate.is_some() || self.gap.is_some()
    }

    /// Whether this is a sliding window whose operations start on a schedule.
    pub fn is_paced_window(&self) -> bool {
        self.mode == Mode::Bandwidth && self.rate.is_some()
    }

    /// Whether `side` starts operations of its own.
    pub fn posts(&self, side: Side) -> bool {
        side == Side::Initiator || self.bidirectional || self.is_ping_pong()
    }

    /// Which of the two buffers `side` owns.
    pub fn holds(&self, side: Side) -> SrcDst<bool> {
        let (posts, serves) = (self.posts(side), self.posts(side.other()));
        match self.op {
            Op::Get => SrcDst { source: serves, destination: posts },
            Op::Register => SrcDst { source: posts, destination: false },
            _ => SrcDst { source: posts, destination: serves },
        }
    }

    /// Assigns a pair of values, such as the kinds of memory, to the two buffers of `side`. With
    /// `bidirectional=opposite`, both of them get the value of the end that the side has in the
    /// initiator's operations.
    pub fn for_buffers_of<T: Copy>(&self, side: Side, pair: SrcDst<T>) -> SrcDst<T> {
        let has_source = (side == Side::Initiator) != (self.op == Op::Get);
        let own = if has_source { pair.source } else { pair.destination };
        if self.is_opposite { SrcDst::same(own) } else { pair }
    }

    /// The case as it describes the operations that `side` posts.
    pub fn as_posted_by(&self, side: Side) -> Self {
        let SrcDst { source, destination } = self.memory;
        let swapped = SrcDst { source: destination, destination: source };
        let memory = if self.is_opposite && side == Side::Target { swapped } else { self.memory };
        Self { memory, ..self.clone() }
    }

    /// Whether this is a bandwidth test or a test of blocks, whose source and destination may be on
    /// the same GPU. A single buffer would then stay in that GPU's cache.
    pub fn may_stream_within_a_gpu(&self) -> bool {
        let SrcDst { source, destination } = self.memory;
        let copies = !self.op.is_atomic() && self.op.moves_data();
        let on_one_gpu = source.on_device()
            && destination.on_device()
            && source.number() == destination.number();
        (self.mode == Mode::Bandwidth || self.has_blocks()) && copies && on_one_gpu
    }

    /// How many distinct buffers each thread rotates through. For [`WorkingSet::Auto`] this is the
    /// minimum, which the trial raises once it knows the GPU.
    pub fn buffers(&self) -> u64 {
        match self.working_set {
            WorkingSet::Auto => 1,
            WorkingSet::Buffers(count) => count,
            // An imported case may have a size of 0.
            WorkingSet::Bytes(bytes) => bytes.div_ceil(self.bytes().max(1)).max(1),
        }
    }
}

/// Options that both sides share are read from the initiator's settings.
impl HasOptions for Case {
    fn options(&self) -> &Settings {
        &self.options.initiator
    }
}

fn describe(prefix: &str, settings: &Sides<Settings>) -> Vec<String> {
    let mut words = Vec::new();
    for side in Side::BOTH {
        for (name, value) in &settings[side] {
            let owner = match (settings[side.other()].get(name) == Some(value), side) {
                (true, Side::Initiator) => String::new(),
                (true, Side::Target) => continue,
                (false, _) => format!("{side}."),
            };
            let plain = value.chars().all(|c| c.is_ascii_graphic() && c != '"');
            let value = if plain { value.clone() } else { format!("{value:?}") };
            words.push(format!("{owner}{prefix}{name}={value}"));
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored histories match rows by the id, so it must never change.
    #[test]
    fn the_id_is_stable() {
        let mut case = Case::new("ucx", Op::FetchAdd, Mode::Latency, 8);
        assert_eq!(case.id(), "ucx fetch-add latency host:host 8B");

        case.mode = Mode::Bandwidth;
        (case.window, case.threads, case.bidirectional, case.offset) = (32, 2, true, 4096);
        (case.working_set, case.rate) = (WorkingSet::Bytes(1 << 20), Some(Rate::PerSecond(1500.0)));
        case.numa = Some(SrcDst { source: 0, destination: 1 });
        case.cpus = Some(Sides { initiator: vec![0, 1], target: vec![4, 6] });
        case.options = Sides::from_fn(|_| [("library".into(), "/my ucx.so".into())].into());
        case.env.target.insert("UCX_TLS".into(), "tcp,self".into());
        case.effort.repeats = 9;
        assert_eq!(
            case.id(),
            "ucx fetch-add bandwidth host:host 8B window=32 threads=2 bidirectional \
             working-set=1MiB rate=1500/s offset=4KiB numa=0:1 cpus=0-1,4+6 \
             library=\"/my ucx.so\" target.env.UCX_TLS=tcp,self"
        );
    }

    #[test]
    fn opposite_directions_leave_each_side_one_kind_of_memory() {
        let mut case = Case::new("cuda", Op::Put, Mode::Bandwidth, 8);
        (case.bidirectional, case.is_opposite) = (true, true);
        case.memory = SrcDst::parse("pinned:cuda", str::parse).unwrap();
        let held =
            |case: &Case| Side::BOTH.map(|s| case.for_buffers_of(s, case.memory).to_string());
        assert_eq!(held(&case), ["pinned:pinned", "cuda:cuda"]);
        assert_eq!(case.as_posted_by(Side::Target).memory.to_string(), "cuda:pinned");
        case.op = Op::Get;
        assert_eq!(held(&case), ["cuda:cuda", "pinned:pinned"]);
    }

    #[test]
    fn a_get_moves_data_from_the_target() {
        let case = Case::new("shm", Op::Get, Mode::Latency, 8);
        assert_eq!(case.holds(Side::Target), SrcDst { source: true, destination: false });
        assert_eq!(case.holds(Side::Initiator), SrcDst { source: false, destination: true });
    }
}
