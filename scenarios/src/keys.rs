//! The keys of a test. Each is also a flag of `run`, `plan`, `ab` and `nightly`.

pub struct Key {
    pub name: &'static str,
    /// The placeholder for the value in `--help`.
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

pub const WHAT: &str =
    "What to measure (each takes a comma-separated list, and every combination is run)";
pub const REQUESTS: &str =
    "Requests of many blocks, as in a paged KV cache (these also take lists)";
const LOAD: &str = "Load and placement (these also take lists)";
pub const EFFORT: &str = "Effort";
pub const LIMITS: &str = "Expectations (each must hold for every repeat and every pair of ranks)";
const SETTINGS: &str = "Settings (repeat a flag with another value to make it an axis)";

pub const KEYS: &[Key] = &[
    key(
        WHAT,
        "transport",
        "NAME",
        "The back end, from `putget list` [default: all that can run the case]",
    ),
    key(
        WHAT,
        "op",
        "OP",
        "The operation: put, get, send, eager, rendezvous, am, stream, add, fetch-add, swap, \
         compare-swap, rpc or register [default: put]",
    ),
    key(
        WHAT,
        "mode",
        "MODE",
        "The mode: latency, completion or bandwidth [default: latency,bandwidth]",
    ),
    key(
        WHAT,
        "memory",
        "SOURCE:DESTINATION",
        "The memory kinds: host, huge, pinned, cuda, cuda-vmm, cuda-pool or cuda-managed. A single \
         kind applies to both ends. Under a launcher, cuda is the rank's own GPU; cuda@1 selects GPU \
         1, and cuda@{local-rank} the GPU with the local rank's number [default: host; for \
         transport cuda, pinned:cuda]",
    ),
    key(
        WHAT,
        "size",
        "BYTES",
        "The message size, such as 40, 4KiB or 4k (4096). A range such as 8..4MiB gives its \
         powers of two [default: 8,4KiB,2MiB; with blocks, 16KiB]",
    ),
    key(
        REQUESTS,
        "blocks",
        "N",
        "The number of separate blocks of `size` bytes that one operation moves [default: 1]",
    ),
    key(
        REQUESTS,
        "block-layout",
        "LAYOUT",
        "Where the blocks lie: scattered (in another random order on each side), strided or \
         contiguous [default: scattered]",
    ),
    key(
        REQUESTS,
        "model",
        "NAME|FILE",
        "Take blocks and size from a Hugging Face config.json, or from llama-3.1-8b, llama-3.1-70b, \
         qwen3-8b, qwen3-235b or deepseek-r1",
    ),
    key(REQUESTS, "tokens", "N", "The number of tokens in the model's request [default: 1024]"),
    key(REQUESTS, "page-tokens", "N", "The number of tokens in a page of the cache [default: 16]"),
    key(
        REQUESTS,
        "tensor-parallel",
        "N",
        "The number of GPUs that share the model's heads [default: 1; 8 for the large built-in \
         models]",
    ),
    key(
        REQUESTS,
        "kv-dtype",
        "TYPE",
        "The type of the cache's elements: fp8, fp16, bf16 or fp32 [default: the model's]",
    ),
    key(
        LOAD,
        "pattern",
        "PATTERN",
        "The traffic pattern under mpirun or srun: pairs, all-pairs, incast, fan-out or ring \
         [default: pairs]",
    ),
    key(
        LOAD,
        "window",
        "N",
        "The number of operations in flight on each thread, in bandwidth mode [default: 32]",
    ),
    key(
        LOAD,
        "threads",
        "N",
        "The number of threads on each side, each with its own connection [default: 1]",
    ),
    key(
        LOAD,
        "bidirectional",
        "BOOL",
        "Start operations from both sides at once. With `opposite`, the target's go from the \
         destination's kind of memory to the source's [default: false]",
    ),
    key(
        LOAD,
        "working-set",
        "BYTES",
        "Rotate through distinct buffers, given as a total size (256MiB) or a count (16x) \
         [default: auto, which exceeds the cache for bandwidth within one GPU, and is 1x \
         otherwise]",
    ),
    key(
        LOAD,
        "rate",
        "LOAD",
        "Offer this load in each direction, in operations (100k/s), in bytes (2GB/s) or as a share of \
         the case's maximum (50%). Latency then includes queueing time [default: as fast as possible]",
    ),
    key(
        LOAD,
        "arrivals",
        "KIND",
        "How a rate's operations are spread in time: uniform or poisson [default: uniform]",
    ),
    key(
        LOAD,
        "gap",
        "TIME",
        "Pause this long before each iteration, in latency and completion modes. The pauses are not \
         timed [default: none]",
    ),
    key(
        LOAD,
        "payload",
        "WORD|FILE",
        "Fill the timed messages with one word, such as 0xdeadbeef, or with a file's list of such \
         words [default: random data]",
    ),
    key(
        LOAD,
        "offset",
        "BYTES",
        "Place the buffers this many bytes into a larger allocation [default: 0]",
    ),
    key(
        LOAD,
        "numa",
        "SOURCE:DESTINATION",
        "The NUMA nodes for host memory; one number applies to both [default: the thread's node]",
    ),
    key(
        EFFORT,
        "iterations",
        "N",
        "The number of timed iterations per thread in each repeat [default: fits a time budget]",
    ),
    key(
        EFFORT,
        "duration",
        "TIME",
        "The timed length of each repeat, such as 2s [default: fits a time budget]",
    ),
    key(
        EFFORT,
        "warmup",
        "N|TIME",
        "The untimed warm-up, as a number of iterations or a time [default: a fifth of the \
         duration]",
    ),
    key(
        EFFORT,
        "sample-every",
        "N",
        "Time one operation in N for the histogram [default: one every 2 to 10 us]",
    ),
    key(EFFORT, "keep-samples", "N", "Also store the first N samples in order, in results.jsonl"),
    key(
        EFFORT,
        "repeats",
        "N",
        "The number of trials of each case, each in new processes [default: 3, and up to 15 if \
         time allows]",
    ),
    key(
        EFFORT,
        "timeout",
        "TIME",
        "Give up on a case after this long without progress [default: 10s]",
    ),
    key(
        SETTINGS,
        "cpus",
        "INITIATOR,TARGET",
        "The cores to pin each side to, such as 0,1, or 0-3,4-7 for several threads [default: \
         distinct cores near the device]",
    ),
    key(SETTINGS, "option", "[BACKEND.]NAME=VALUE", "Set a back-end option from `putget list`"),
    key(SETTINGS, "initiator-option", "NAME=VALUE", "Set an option on the initiator only"),
    key(SETTINGS, "target-option", "NAME=VALUE", "Set an option on the target only"),
    key(SETTINGS, "env", "NAME=VALUE", "Set an environment variable on both sides"),
    key(SETTINGS, "initiator-env", "NAME=VALUE", "Set a variable on the initiator only"),
    key(SETTINGS, "target-env", "NAME=VALUE", "Set a variable on the target only"),
    key(
        LIMITS,
        EXPECT,
        "KEY=VALUE",
        "Fail the run unless this holds, as in max-p99=5us. The keys are min-bandwidth, \
         min-rate, max-latency, max-p99, max-p999, path and outcome",
    ),
];

pub const EXPECT: &str = "expect";

pub fn names() -> Vec<&'static str> {
    KEYS.iter().map(|key| key.name).collect()
}
