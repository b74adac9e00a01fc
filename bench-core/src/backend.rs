//! How a back end describes itself, and what it does before the clock starts.

use crate::buffer::{Buffer, Request};
use crate::case::{Case, Mode, Op, Settings};
use crate::host::Facts;
use crate::memory::{Memory, Pair};
use crate::units::format_size;
use crate::{Connection, Error, Peer, Result, Side, words};

/// Each buffer of a working set has prebuilt descriptors, which take memory of their own.
const MAX_BUFFERS: u64 = 1 << 20;
/// The most that one thread's buffer may span. It keeps all offsets far from overflow.
pub const MAX_BYTES: u64 = 1 << 40;

/// What can be said of a back end without loading its library.
pub struct Descriptor {
    pub name: &'static str,
    pub summary: &'static str,
    pub ops: &'static [Op],
    pub options: &'static [OptionSpec],
    /// The memory of a test that names none.
    pub default_memory: fn(Op) -> &'static str,
    /// Whether a test that names no transport includes this one.
    pub by_default: bool,
    /// Why no machine could run this case, and what to do instead.
    pub objection: fn(&Case) -> Option<String>,
    /// Loads the library. Only workers call it.
    pub open: fn(&Settings) -> Result<Box<dyn Backend>>,
}

pub struct OptionSpec {
    pub name: &'static str,
    pub help: &'static str,
    pub values: Values,
    /// Whether the two sides may differ in it.
    pub per_side: bool,
}

pub enum Values {
    /// The first is the default.
    OneOf(&'static [&'static str]),
    Number {
        min: u64,
        max: u64,
    },
    Text,
}

/// An option of every back end.
pub const PROCESSES: OptionSpec = OptionSpec {
    name: "processes",
    help: "1 runs both sides as threads of one process",
    values: Values::OneOf(&["2", "1"]),
    per_side: false,
};

impl OptionSpec {
    /// The one spelling of a valid value.
    pub fn read(&self, text: &str) -> Result<String, String> {
        match self.values {
            Values::OneOf(choices) => words::choose(self.name, text, choices).map(String::from),
            Values::Number { min, max } => match text.trim().parse::<u64>() {
                Ok(number) if (min..=max).contains(&number) => Ok(number.to_string()),
                _ => Err(format!("{} is a number from {min} to {max}, not `{text}`", self.name)),
            },
            Values::Text if text.is_empty() => Err(format!("{} is empty", self.name)),
            Values::Text => Ok(text.into()),
        }
    }
}

impl Descriptor {
    pub fn find<'a>(registry: &'a [Self], name: &str) -> Result<&'a Self> {
        let found = registry.iter().find(|descriptor| descriptor.name == name);
        found.ok_or_else(|| Error::unsupported(format!("this putget has no back end `{name}`")))
    }

    pub fn all_options(&self) -> impl Iterator<Item = &OptionSpec> {
        self.options.iter().chain([&PROCESSES])
    }

    /// Why no machine could run this case on this back end, and what to do instead.
    pub fn refusal(&self, case: &Case) -> Option<String> {
        if !self.ops.contains(&case.op) {
            let ops: Vec<String> = self.ops.iter().map(Op::to_string).collect();
            return Some(format!("{} has no {}; use {}", self.name, case.op, ops.join(", ")));
        }
        contradiction(case).or_else(|| (self.objection)(case))
    }
}

/// Why no back end could run this case.
fn contradiction(case: &Case) -> Option<String> {
    let Case { op, size, offset, .. } = *case;
    let message = if op.is_atomic() && size != 4 && size != 8 {
        format!("{op} works on one word; use size 4 or 8")
    } else if op.is_atomic() && !offset.is_multiple_of(size) {
        format!("{op} needs an aligned word; use an offset that is a multiple of {size}")
    } else if case.bidirectional && case.mode == Mode::Latency {
        "latency mode already goes both ways; for load in both directions use completion or \
         bandwidth mode"
            .into()
    } else if case.buffers() > MAX_BUFFERS {
        let most = format_size(MAX_BUFFERS * size);
        format!("a working set has at most {MAX_BUFFERS} buffers; at this size use {most} or less")
    } else if case.buffers().saturating_mul(size) > MAX_BYTES {
        format!("a working set spans at most {}; use fewer buffers", format_size(MAX_BYTES))
    } else if case.numa.is_some() && case.memory.both().iter().all(|memory| memory.on_device()) {
        "numa places host memory, and this pair has none; leave numa out".into()
    } else if case.in_one_process()
        && (case.env.initiator != case.env.target || case.options.initiator != case.options.target)
    {
        "with processes=1 the sides share their options and environment; use two processes".into()
    } else {
        return None;
    };
    Some(message)
}

/// A loaded library. One serves all of a worker's trials.
pub trait Backend: Send {
    /// The library's name and version, and what it found here; or why it is of no use here.
    fn about(&self) -> Result<String>;

    /// What the library tells of its build and of this machine. It may take a second.
    fn facts(&self) -> Result<Facts> {
        Ok(Facts::new())
    }

    /// The device that this memory, or this back end, is attached to.
    fn device(&mut self, memory: Memory) -> Result<Option<Device>>;

    fn allocate(&mut self, case: &Case, request: Request) -> Result<Buffer>;

    /// Connects one thread. Both sides call it at the same time and talk through `peer`.
    fn connect(&mut self, setup: &Setup, peer: &mut Peer) -> Result<Connection>;
}

#[derive(Clone, Debug, Default)]
pub struct Device {
    /// The model and the bus address.
    pub name: String,
    pub near_cpus: Vec<usize>,
    /// Bytes per second that its link to the host carries in one direction.
    pub ceiling: Option<f64>,
}

/// What one thread of one side connects with.
pub struct Setup<'a> {
    pub case: &'a Case,
    pub side: Side,
    /// Those that [`Case::holds`] gives this side.
    pub buffers: Pair<Option<Buffer>>,
}

impl Setup<'_> {
    pub fn option(&self, name: &str) -> Option<&str> {
        self.case.options[self.side].get(name).map(String::as_str)
    }

    pub fn size(&self) -> usize {
        self.case.size as usize
    }

    /// The most sends, or the most receives, that the loops keep posted at once.
    pub fn depth(&self) -> usize {
        // With a second receive posted, a message never finds the receiver between two.
        self.case.window.max(2) as usize
    }

    /// The addresses of this side's buffers; 0 for one that it does not hold.
    pub fn addresses(&self) -> Pair<usize> {
        let address = |buffer: &Option<Buffer>| buffer.as_ref().map_or(0, |b| b.address());
        Pair {
            source: address(&self.buffers.source),
            destination: address(&self.buffers.destination),
        }
    }
}
