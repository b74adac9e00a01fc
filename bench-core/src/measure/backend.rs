//! How a back end describes itself, and what it does before timing starts.
//!
//! A back end consists of three parts:
//!
//! - A [`Descriptor`] is static data, listed in `REGISTRY` in the `transports` crate. putget uses it
//!   to list the back end and to plan and validate cases, without loading the library.
//! - A [`Backend`] is the loaded library in a worker process. For each trial, it allocates the
//!   buffers and connects the threads.
//! - A [`Link`](super::link::Link) is one thread's connection, which the timed loops post to and
//!   poll.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::buffer::{AllocRequest, Buffer};
use super::layout::StridedRange;
use super::link_config::LinkConfig;
use super::loops::Connection;
use super::oob::OobChannel;
use crate::model::case::{Case, MAX_GAP, Mode, Op, TrialLength};
use crate::model::choices;
use crate::model::facts::Facts;
use crate::model::memory::{Memory, MemoryKind};
use crate::model::options::{OptionSpec, PROCESSES};
use crate::model::outcome::Outcome;
use crate::model::rate::Rate;
use crate::model::record::TrialRecord;
use crate::model::side::Settings;
use crate::model::units::format_size;
use crate::{Cause, Error, Result, Side};

/// The maximum number of buffers in a working set. Each buffer has prepared requests, which take
/// memory of their own.
const MAX_BUFFERS: u64 = 1 << 20;
/// The maximum size of one thread's buffer. It keeps all offsets far from overflow.
pub const MAX_BYTES: u64 = 1 << 40;
/// The maximum number of buffers that `working-set=auto` rotates through.
pub const MAX_AUTO_BUFFERS: u64 = 1 << 16;

/// Everything that is known about a back end without loading its library.
pub struct Descriptor {
    /// The name that selects this back end, as in `--transport ucx`.
    pub name: &'static str,
    /// A one-line description for `putget list`.
    pub summary: &'static str,
    /// The operations that it supports. A case with any other operation is refused.
    pub ops: &'static [Op],
    /// Its own options. [`PROCESSES`] applies to every back end and is not listed here.
    pub options: &'static [OptionSpec],
    /// Returns the memory for a test that does not specify any, such as `host` or `pinned:cuda`.
    pub default_memory: fn(Op) -> &'static str,
    /// Whether a test that does not name a transport runs on this back end.
    pub by_default: bool,
    /// Returns a refusal if this back end could not run the case on any machine. What only this
    /// machine or library lacks is reported later, by the [`Backend`], as [`Error::unsupported`].
    pub check_case: fn(&Case) -> Option<Refusal>,
    /// Returns the options and environment variables that would have no effect on this case, whether
    /// or not the case sets them.
    pub without_effect: fn(&Case) -> Vec<WithoutEffect>,
    /// The prefixes of the environment variables that its libraries read, such as `UCX_`. The prefix
    /// of its own library comes first.
    pub variable_prefixes: &'static [&'static str],
    /// Returns the environment variables that its libraries need. A worker starts with them, unless
    /// the user has set them. A back end must not set variables itself, because that is unsafe once a
    /// library has started a thread. The case is `None` for a worker that only describes the library.
    pub worker_env: fn(Option<&Case>) -> WorkerEnv,
    /// Loads the library, given this side's options. Only worker processes call it.
    pub open: fn(&Settings) -> Result<Box<dyn Backend>>,
}

/// The reason why a case cannot run on any machine.
#[derive(Debug)]
pub struct Refusal {
    /// The scenario key to change, such as `size` or `option`.
    pub key: &'static str,
    /// Says what is wrong and what to do instead.
    pub message: String,
    /// The cause for doctor's rules, if one of them needs it.
    pub cause: Option<Cause>,
}

impl Refusal {
    pub fn new(key: &'static str, message: impl Into<String>) -> Self {
        Self { key, message: message.into(), cause: None }
    }

    /// Returns the record of a trial that was skipped because of this refusal.
    pub fn into_trial(self, case: &Case, repeat: u32) -> TrialRecord {
        let trial = TrialRecord::unmeasured(case, repeat, Outcome::Skipped, self.message);
        TrialRecord { causes: Vec::from_iter(self.cause), ..trial }
    }
}

/// The names and values of environment variables.
pub type WorkerEnv = &'static [(&'static str, &'static str)];

/// The name of an option or a variable, and a sentence that says why it has no effect.
pub type WithoutEffect = (&'static str, &'static str);

impl Descriptor {
    pub fn find<'a>(registry: &'a [Self], name: &str) -> Result<&'a Self> {
        let found = registry.iter().find(|descriptor| descriptor.name == name);
        found.ok_or_else(|| Error::unsupported(format!("this putget has no back end `{name}`")))
    }

    /// Splits `BACKEND.NAME` into the back end, if one is named, and the option's name.
    pub fn split_option<'a, 't>(
        registry: &'a [Self],
        text: &'t str,
    ) -> Result<(Option<&'a Self>, &'t str), String> {
        let Some((backend, name)) = text.split_once('.') else { return Ok((None, text)) };
        let names: Vec<&str> = registry.iter().map(|descriptor| descriptor.name).collect();
        Ok((Self::find(registry, choices::choose("back end", backend, &names)?).ok(), name))
    }

    pub fn all_options(&self) -> impl Iterator<Item = &OptionSpec> {
        self.options.iter().chain([&PROCESSES.spec])
    }

    /// Fails unless the back end has this option and the option accepts this value.
    pub fn check_option(&self, name: &str, value: &str) -> Result<(), String> {
        let spec = self.all_options().find(|spec| spec.name == name);
        spec.ok_or_else(|| format!("{} has no option {name}", self.name))?.read(value).map(drop)
    }

    /// Returns a refusal if this back end could not run the case on any machine. It checks the
    /// operation, then the rules common to all back ends, and then `check_case`.
    pub fn validate(&self, case: &Case) -> Option<Refusal> {
        if !self.ops.contains(&case.op) {
            let ops: Vec<String> = self.ops.iter().map(Op::to_string).collect();
            let message = format!("{} has no {}; use {}", self.name, case.op, ops.join(", "));
            return Some(Refusal::new("op", message));
        }
        contradiction(case).or_else(|| (self.check_case)(case))
    }
}

/// Returns a refusal if no back end at all could run this case.
fn contradiction(case: &Case) -> Option<Refusal> {
    let Case { op, size, offset, .. } = *case;
    let (key, message) = if op.is_atomic() && size != 4 && size != 8 {
        ("size", format!("{op} works on one word; use size 4 or 8"))
    } else if op.is_atomic() && !offset.is_multiple_of(size) {
        (
            "offset",
            format!("{op} needs an aligned word; use an offset that is a multiple of {size}"),
        )
    } else if case.memory.has(MemoryKind::Rocm) {
        ("memory", "putget cannot allocate rocm memory, and only imports results for it".into())
    } else if matches!(case.rate, Some(Rate::OfMaximum { .. }))
        && case.effort.warmup == Some(TrialLength::Iterations(0))
    {
        (
            "warmup",
            "the warm-up finds the maximum that this `rate` is a share of; remove `warmup`".into(),
        )
    } else if case.gap.is_some() && (case.mode == Mode::Bandwidth || case.rate.is_some()) {
        ("gap", "`gap` applies to latency and completion modes without a `rate`".into())
    } else if case.gap > Some(MAX_GAP) {
        ("gap", format!("a gap is at most {} s", MAX_GAP.as_secs()))
    } else if case.payload.is_some() && (op.is_atomic() || !op.moves_data() || case.has_blocks()) {
        ("payload", "`payload` does not apply to atomics, to op register or to `blocks`".into())
    } else if case.bidirectional && case.mode == Mode::Latency {
        (
            "bidirectional",
            "latency mode already sends in both directions; to load both at once, use completion \
             or bandwidth mode"
                .into(),
        )
    } else if case.is_opposite && !matches!(op, Op::Put | Op::Get) {
        ("bidirectional", "bidirectional=opposite applies to op put and op get".into())
    } else if case.has_blocks() && !op.takes_blocks() {
        ("blocks", format!("{op} moves one block; use op put, get, send, eager or rendezvous"))
    } else if case.bytes() > MAX_BYTES {
        let most = format_size(MAX_BYTES);
        ("blocks", format!("a request moves at most {most}; lower `blocks` or `size`"))
    } else if case.buffers() > MAX_BUFFERS {
        let most = format_size(MAX_BUFFERS * case.bytes());
        (
            "working-set",
            format!(
                "a working set has at most {MAX_BUFFERS} buffers; at this size use {most} or less"
            ),
        )
    } else if case.buffers().saturating_mul(case.bytes()) > MAX_BYTES {
        (
            "working-set",
            format!("a working set spans at most {}; use fewer buffers", format_size(MAX_BYTES)),
        )
    } else if case.numa.is_some() && case.memory.both().iter().all(|memory| memory.on_device()) {
        ("numa", "numa applies to host memory, but both buffers are on a GPU; remove numa".into())
    } else if case.in_one_process()
        && (case.env.initiator != case.env.target || case.options.initiator != case.options.target)
    {
        (
            "option",
            "with processes=1 the sides share their options and environment; use two processes"
                .into(),
        )
    } else {
        return None;
    };
    Some(Refusal::new(key, message))
}

/// A loaded library. A worker opens it once and uses it for all of its trials.
///
/// In each trial, a side calls `gpu` for the buffers that it holds, then `open_nic` and `row_bytes`,
/// then `allocate` for each buffer of each thread, and then `connect` for each thread. If this machine
/// or library cannot run the case, return [`Error::unsupported`] with the remedy, and the case is
/// skipped.
pub trait Backend: Send {
    /// Returns the library's name and version and the devices that it found, or an error that says
    /// why the library cannot be used on this machine.
    fn about(&self) -> Result<String>;

    /// Returns what the library reports about its build and about this machine. It may take a second.
    fn facts(&self) -> Result<Facts> {
        Ok(Facts::new())
    }

    /// Returns the environment variables of this process that look like the library's own but that it
    /// does not use. Each maps to the name that was probably meant, or to an empty string.
    fn unused_variables(&mut self) -> Result<Facts> {
        Ok(Facts::new())
    }

    /// Returns the GPU that provides this memory, if one does. putget records it and pins its threads
    /// to CPUs near it.
    fn gpu(&mut self, memory: Memory) -> Result<Option<Device>>;

    /// Chooses and returns the NIC for a case, if it needs one. A side without a GPU gets CPUs near
    /// that NIC. This call and `gpu` may take a minute, so start a slow library here.
    fn open_nic(&mut self, _: &NicRequest) -> Result<Option<Device>> {
        Ok(None)
    }

    /// Whether data passes through a NIC even when both sides are on one host.
    fn always_uses_nic(&self) -> bool {
        false
    }

    /// Returns the bytes of memory that each row of a buffer takes, where a row holds one message.
    /// putget uses it to decide how many rows it can afford for verification. Only a back end that
    /// scatters a message over more memory than its size needs to override this.
    fn row_bytes(&self, case: &Case) -> usize {
        StridedRange::of(case, 1).stride
    }

    /// Allocates a buffer of at least `request.len` bytes. `memory::allocate` in the `transports`
    /// crate provides every kind of memory.
    fn allocate(&mut self, case: &Case, request: AllocRequest) -> Result<Buffer>;

    /// Connects one thread to its counterpart, and returns the link wrapped by [`Connection::new`].
    /// Both sides call it at the same time, and exchange their addresses and keys over `peer`.
    fn connect(&mut self, config: &LinkConfig, peer: &mut OobChannel) -> Result<Connection>;
}

/// What a back end knows when it chooses the NIC for one side.
pub struct NicRequest<'a> {
    pub case: &'a Case,
    pub side: Side,
    /// The GPU that provides the side's memory.
    pub gpu: Option<&'a Device>,
    /// The CPUs that the side's threads may run on.
    pub cpus: Vec<usize>,
    /// The address at which the other side reaches this one, if it is on another host.
    pub remote: Option<IpAddr>,
}

/// A GPU or a NIC.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Device {
    /// The model name and the bus address.
    pub name: String,
    pub bus_id: String,
    /// The CPUs that are close to the device, which putget prefers for its threads.
    pub near_cpus: Vec<usize>,
    /// Set only if the device is a GPU.
    pub gpu: Option<GpuLimits>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct GpuLimits {
    /// The bandwidth of the GPU's PCIe link in one direction.
    pub pcie_bytes_per_s: Option<f64>,
    /// The bandwidth of a copy within the GPU's memory, which is half of the memory bus's bandwidth.
    pub copy_bytes_per_s: Option<f64>,
    pub cache_bytes: u64,
    pub free_bytes: u64,
}
