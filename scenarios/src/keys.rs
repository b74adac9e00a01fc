//! The keys of a test. Each is also a flag of `run` and `plan`.

pub struct Key {
    pub name: &'static str,
    /// What stands for the value in help.
    pub value: &'static str,
    pub help: &'static str,
    pub group: &'static str,
}

const fn key(
    group: &'static str,
    name: &'static str,
    value: &'static str,
    help: &'static str,
) -> Key {
    Key { name, value, help, group }
}

pub const WHAT: &str = "What to measure (each takes a list with commas; a test is their product)";
const LOAD: &str = "Load and placement (lists too)";
pub const EFFORT: &str = "Effort";
pub const LIMITS: &str = "Expectations (each must hold for every repeat and every pair of ranks)";
const SETTINGS: &str = "Settings (repeat a flag with another value to make it an axis)";

pub const KEYS: &[Key] = &[
    key(WHAT, "transport", "NAME", "A back end from `putget list` [default: all that can]"),
    key(
        WHAT,
        "op",
        "OP",
        "put, get, send, eager, rendezvous, am, stream, add, fetch-add, swap, compare-swap, rpc or \
         register [default: put]",
    ),
    key(WHAT, "mode", "MODE", "latency, completion or bandwidth [default: latency,bandwidth]"),
    key(
        WHAT,
        "memory",
        "SOURCE:DESTINATION",
        "host, huge, pinned, cuda or cuda-managed; one kind for both ends; cuda@1 picks a GPU \
         [default: host; for transport cuda, pinned:cuda]",
    ),
    key(
        WHAT,
        "size",
        "BYTES",
        "40, 4KiB, 4k (4096), or 8..4MiB for the powers of two [default: 8,4KiB,2MiB]",
    ),
    key(
        LOAD,
        "pattern",
        "PATTERN",
        "Under mpirun or srun: pairs, all-pairs, incast, fan-out or ring [default: pairs]",
    ),
    key(
        LOAD,
        "window",
        "N",
        "Operations in flight on each thread, in bandwidth mode [default: 32]",
    ),
    key(LOAD, "threads", "N", "Threads on each side, each with its own connection [default: 1]"),
    key(LOAD, "bidirectional", "BOOL", "Both sides start operations at once"),
    key(
        LOAD,
        "working-set",
        "BYTES",
        "Rotate through distinct buffers: 256MiB in all, or 16x [default: auto, which is more than the cache for bandwidth within one GPU, and otherwise 1x]",
    ),
    key(
        LOAD,
        "rate",
        "OPS",
        "Start this many operations a second in each direction, such as 100k/s; queueing counts",
    ),
    key(LOAD, "offset", "BYTES", "Place buffers this far into a larger allocation [default: 0]"),
    key(LOAD, "numa", "SOURCE:DESTINATION", "The nodes of host memory; one number for both ends"),
    key(EFFORT, "iterations", "N", "Timed iterations of each thread in each repeat"),
    key(
        EFFORT,
        "duration",
        "TIME",
        "Timed length of each repeat, such as 2s [default: fits a time budget]",
    ),
    key(
        EFFORT,
        "warmup",
        "N|TIME",
        "Untimed iterations, or time [default: a fifth of the duration]",
    ),
    key(
        EFFORT,
        "sample-every",
        "N",
        "Time one operation in N for the histogram [default: one in each 2 us]",
    ),
    key(
        EFFORT,
        "repeats",
        "N",
        "Trials of each case, each in new processes [default: 3, and up to 15 if time allows]",
    ),
    key(
        EFFORT,
        "timeout",
        "TIME",
        "Give a case up after this long without progress [default: 10s]",
    ),
    key(
        SETTINGS,
        "cpus",
        "INITIATOR,TARGET",
        "Cores, such as 0,1 or for threads 0-3,4-7 [default: distinct cores near the device]",
    ),
    key(SETTINGS, "option", "[BACKEND.]NAME=VALUE", "A back end's own option, from `putget list`"),
    key(SETTINGS, "initiator-option", "NAME=VALUE", "An option for the initiator alone"),
    key(SETTINGS, "target-option", "NAME=VALUE", "An option for the target alone"),
    key(SETTINGS, "env", "NAME=VALUE", "An environment variable for both sides"),
    key(SETTINGS, "initiator-env", "NAME=VALUE", "A variable for the initiator alone"),
    key(SETTINGS, "target-env", "NAME=VALUE", "A variable for the target alone"),
    key(
        LIMITS,
        EXPECT,
        "KEY=VALUE",
        "min-bandwidth, min-rate, max-latency, max-p99, max-p999, path or outcome, as in max-p99=5us",
    ),
];

pub const EXPECT: &str = "expect";

pub fn names() -> Vec<&'static str> {
    KEYS.iter().map(|key| key.name).collect()
}
