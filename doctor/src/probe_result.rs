//! A case together with its outcome, in the form that the rules read.

use bench_core::model::case::{Case, Mode, Op};
use bench_core::model::memory::MemoryKind;
use bench_core::model::outcome::Outcome;
use bench_core::model::path::{DataPath, Lane};
use bench_core::model::record::TrialRecord;
use bench_core::model::units::{format_bandwidth, format_size};
use bench_core::{Cause, Side, Sides};

/// A path counts as slow if another is at least this many times as fast. Healthy paths differ by a
/// factor of up to five.
const FAR_FASTER: f64 = 10.0;
/// Below this size, bandwidth mostly reflects the overhead of each call.
const MIN_BULK: u64 = 64 << 10;
/// A remedy for a slow path must at least double its speed, because a smaller gain can be noise.
const MIN_GAIN: f64 = 2.0;

#[derive(Clone, Debug)]
pub struct ProbeResult {
    /// The back end and what it runs over, such as `fabric tcp`.
    pub stack: String,
    pub case: Case,
    pub outcome: Outcome,
    pub reason: String,
    pub causes: Vec<Cause>,
    pub path: DataPath,
    /// This is set only for bandwidth cases of at least [`MIN_BULK`] bytes.
    pub bytes_per_s: Option<f64>,
    /// What the libraries returned and printed, in lower case. It has none of putget's own wording.
    library_text: String,
    /// If this transfer is slow, the stack and operation that are far faster with the same memory
    /// and size, and their speed in bytes per second.
    pub faster: Option<(String, f64)>,
    pub remedies: Vec<Remedy>,
}

/// A rerun of the same transfer with one setting changed.
#[derive(Clone, Debug)]
pub struct Remedy {
    /// The change, as `NAME=VALUE` for an environment variable, or as a phrase such as `provider shm`.
    pub change: String,
    pub result: ProbeResult,
}

impl ProbeResult {
    /// Summarises a case by the trial with the worst outcome, or by the trial with the median speed
    /// if all were measured. Returns `None` if there are no trials.
    pub fn of(stack: &str, case: &Case, trials: &[&TrialRecord]) -> Option<Self> {
        let speed =
            |trial: &TrialRecord| case.bytes_per_s(trial.measurement.as_ref()?.ns_per_operation());
        let mut trials = trials.to_vec();
        trials.sort_by(|a, b| speed(a).unwrap_or(0.0).total_cmp(&speed(b).unwrap_or(0.0)));
        let worst = *trials.iter().max_by_key(|trial| trial.outcome)?;
        let trial =
            if worst.outcome == Outcome::Measured { trials[trials.len() / 2] } else { worst };
        let returned = trial.causes.iter().filter_map(|cause| match cause {
            Cause::Library(text) => Some(text),
            _ => None,
        });
        let Sides { initiator, target } = &trial.log;
        let is_bulk = case.mode == Mode::Bandwidth && case.bytes() >= MIN_BULK;
        Some(Self {
            stack: stack.into(),
            case: case.clone(),
            outcome: trial.outcome,
            library_text: returned
                .chain(initiator)
                .chain(target)
                .map(|line| line.to_lowercase() + "\n")
                .collect(),
            reason: trial.reason.clone().unwrap_or_default(),
            causes: trial.causes.clone(),
            path: trial.path.clone(),
            bytes_per_s: speed(trial).filter(|_| is_bulk),
            faster: None,
            remedies: Vec::new(),
        })
    }

    pub fn name(&self) -> String {
        let Case { op, memory, size, .. } = self.case;
        format!("{} {op} {memory} {}", self.stack, format_size(size))
    }

    /// Describes the result in a short phrase.
    pub fn result(&self) -> String {
        match self.bytes_per_s {
            Some(speed) => format!("{}, by {}", format_bandwidth(speed), self.path.text),
            None if self.works() => format!("works, by {}", self.path.text),
            None => format!("{}: {}", self.outcome, self.reason),
        }
    }

    pub fn works(&self) -> bool {
        self.outcome == Outcome::Measured
    }

    pub fn fails(&self) -> bool {
        self.outcome.is_failure()
    }

    pub fn is_slow(&self) -> bool {
        self.faster.is_some()
    }

    pub fn is_emulated(&self) -> bool {
        self.path.emulated
    }

    pub fn on_gpu(&self) -> bool {
        self.case.memory.on_device()
    }

    /// Whether a transfer from one GPU to another hung or delivered wrong bytes.
    pub fn is_lost_between_gpus(&self) -> bool {
        let [from, to] = self.case.memory.both();
        let crosses = from.on_device() && to.on_device() && from.number() != to.number();
        crosses && matches!(self.outcome, Outcome::Corrupt | Outcome::TimedOut)
    }

    /// Whether an HCA registered the GPU's memory, but then could not access it.
    pub fn is_blocked_at_gpu(&self) -> bool {
        let errors = ["protection error", "local protection", "remote op"];
        let is_stuck = self.has(Cause::MemoryAccess)
            || self.says(&errors)
            || self.outcome == Outcome::TimedOut;
        self.on_gpu()
            && self.over_rdma()
            && (is_stuck || self.fails() && self.has_cure("UCX_IB_GPU_DIRECT_RDMA"))
    }

    pub fn by(&self, transport: &str) -> bool {
        self.case.transport == transport
    }

    pub fn has(&self, cause: Cause) -> bool {
        self.causes.contains(&cause)
    }

    /// Whether the transfer did not work and a library returned or printed one of these phrases.
    /// The comparison ignores case.
    pub fn says(&self, phrases: &[&str]) -> bool {
        !self.works()
            && phrases.iter().any(|phrase| self.library_text.contains(&phrase.to_lowercase()))
    }

    /// Whether the error points to the limit on locked memory.
    pub fn hits_memlock(&self) -> bool {
        self.has(Cause::Memlock) || self.says(&["memlock", "locked memory"])
    }

    pub fn has_lane(&self, is_wanted: impl Fn(&Lane) -> bool) -> bool {
        self.path.lanes.iter().any(is_wanted)
    }

    /// The libfabric provider or Mercury protocol that the case requested, or an empty string.
    pub fn carrier(&self) -> &str {
        self.case.option("provider").or(self.case.option("protocol")).unwrap_or_default()
    }

    /// Whether the transfer is by UCX or by NIXL's UCX plugin, which makes the same calls.
    pub fn is_ucx_itself(&self) -> bool {
        self.by("ucx")
            || self.by("nixl") && self.case.option("plugin").is_none_or(|name| name == "UCX")
    }

    /// Whether a buffer is VMM or pool memory, as frameworks allocate it.
    pub fn has_framework_memory(&self) -> bool {
        self.case.memory.has(MemoryKind::CudaVmm) || self.case.memory.has(MemoryKind::CudaPool)
    }

    pub fn uses_ucx(&self) -> bool {
        self.is_ucx_itself() || self.by("mercury") && self.carrier().starts_with("ucx")
    }

    pub fn uses_fabric(&self) -> bool {
        self.by("fabric") || self.by("mercury") && self.carrier().starts_with("ofi")
    }

    /// The value of an environment variable that the case sets on either side.
    pub fn variable(&self, name: &str) -> Option<&str> {
        Side::BOTH.iter().find_map(|&side| self.case.env[side].get(name)).map(String::as_str)
    }

    /// Whether the transfer used an RDMA device, or was meant to use one.
    pub fn over_rdma(&self) -> bool {
        let transports = self.variable("UCX_TLS").unwrap_or_default().split(',');
        self.by("verbs")
            || self.carrier().contains("verbs")
            || self.has_lane(|lane| {
                ["_verbs", "_mlx5"].iter().any(|end| lane.transport.ends_with(end))
            })
            || self.uses_ucx() && !self.works() && transports.into_iter().any(is_rdma_transport)
            || self.says(&["ibv_", "mlx5"])
    }

    pub fn over_tcp(&self) -> bool {
        self.by("tcp")
            || self.carrier().contains("tcp")
            || self.has_lane(|lane| lane.transport.contains("tcp"))
    }

    /// The speed with the remedy, divided by the speed without it.
    pub fn gain(&self, remedy: &Remedy) -> Option<f64> {
        Some(remedy.result.bytes_per_s? / self.bytes_per_s?)
    }

    pub fn is_cured_by(&self, remedy: &Remedy) -> bool {
        let is_faster = self.gain(remedy).is_some_and(|gain| gain >= MIN_GAIN);
        remedy.result.works() && (!self.works() || is_faster)
    }

    /// Whether the transfer was cured by a remedy whose description starts with `change`.
    pub fn has_cure(&self, change: &str) -> bool {
        self.remedies
            .iter()
            .any(|remedy| remedy.change.starts_with(change) && self.is_cured_by(remedy))
    }

    /// Whether this transfer should be about as fast as `other`. Both must have the same load. In
    /// addition, either both use the same stack, or `other` is a plain CUDA copy and this transfer
    /// crosses no network. Blocks are an exception, because no library can match a gather kernel.
    fn should_match(&self, other: &Self) -> bool {
        let (mine, its) = (&self.case, &other.case);
        let load = |c: &Case| {
            (
                c.memory,
                (c.size, c.blocks, c.block_layout),
                c.window,
                c.threads,
                (c.bidirectional, c.is_opposite),
                c.working_set,
                c.rate,
                c.pattern,
            )
        };
        let is_same_stack =
            (&mine.transport, &mine.options, &mine.env) == (&its.transport, &its.options, &its.env);
        let is_plain_copy =
            other.by("cuda") && its.option("engine").is_none_or(|engine| engine == "copy");
        load(mine) == load(its)
            && (is_same_stack
                || is_plain_copy && !mine.has_blocks() && !self.over_rdma() && !self.over_tcp())
    }
}

fn is_rdma_transport(name: &str) -> bool {
    name == "ib" || ["rc", "dc", "ud"].iter().any(|kind| name.starts_with(kind))
}

/// Sets [`ProbeResult::faster`] on each probe for which a comparable probe is far faster.
pub fn compare(probes: &mut [ProbeResult]) {
    let mut bulk: Vec<usize> = (0..probes.len()).collect();
    bulk.retain(|&index| probes[index].bytes_per_s.is_some());
    // Only probes with the same size, memory and window are compared, which keeps this quick for a
    // large run.
    let key =
        |probe: &ProbeResult| (probe.case.size, probe.case.memory.to_string(), probe.case.window);
    bulk.sort_by_cached_key(|&index| key(&probes[index]));
    let groups: Vec<_> = bulk.chunk_by(|&a, &b| key(&probes[a]) == key(&probes[b])).collect();
    for group in groups {
        let mut fastest_first = group.to_vec();
        let speed = |probe: &ProbeResult| probe.bytes_per_s.unwrap_or_default();
        fastest_first.sort_by(|&a, &b| speed(&probes[b]).total_cmp(&speed(&probes[a])));
        for &index in group {
            let probe = &probes[index];
            // A case that forces the eager protocol, or that measures CUDA itself, has no other
            // path to choose.
            let has_choice = !probe.by("cuda") && !matches!(probe.case.op, Op::Eager | Op::Stream);
            let others = fastest_first.iter().map(|&other| &probes[other]);
            probes[index].faster = others
                .take_while(|other| has_choice && speed(other) >= FAR_FASTER * speed(probe))
                .find(|other| probe.should_match(other))
                .map(|other| (format!("{} {}", other.stack, other.case.op), speed(other)));
        }
    }
}
