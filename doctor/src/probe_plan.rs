//! Plans the probes: the transfers that doctor tries, from the lowest layer up.

use std::collections::BTreeMap;
use std::time::Duration;

use bench_core::control::policy::ServerPolicy;
use bench_core::measure::backend::Descriptor;
use bench_core::model::case::{Case, Effort, Mode, Op, TrialLength};
use bench_core::model::choices;
use bench_core::model::memory::{Memory, MemoryKind, SrcDst};
use bench_core::model::side::Settings;
use bench_core::{Side, Sides};

use crate::layer::Layer;
use crate::machine::Machine;

/// This size is below every library's limit for short messages, which take a separate code path.
pub const SMALL: u64 = 40;
/// The size of a 3x224x224 tensor of f32. It is above every eager limit, and is not a multiple of
/// 64 KiB.
pub const LARGE: u64 = 602_112;
/// The size of one page of GPU memory.
const SMALL_REGION: u64 = 64 << 10;
/// The large registration sizes for host and GPU memory. The first exceeds the usual default
/// memlock limit, and the second does not fit in the smallest BAR1.
const LARGE_REGIONS: [u64; 2] = [16 << 20, 256 << 20];
const WINDOW: u32 = 32;
const LENGTH: Duration = Duration::from_millis(10);

/// The choices that the user made on the command line.
pub struct DoctorOptions {
    registry: &'static [Descriptor],
    /// The back ends to try. An empty list means all of them.
    transports: Vec<String>,
    memory: Vec<Memory>,
    /// The user's options, keyed by the name of the back end.
    options: BTreeMap<String, Settings>,
    pub(crate) env: Sides<Settings>,
    timeout: Duration,
    /// Whether the target is a `putget serve` that was named with `--peer`.
    pub(crate) is_remote: bool,
}

/// The probes of one stack, which is a back end and what it runs over, such as `fabric tcp`. One
/// pair of workers runs all of them.
pub struct ProbeGroup {
    pub name: String,
    pub cases: Vec<Case>,
}

impl DoctorOptions {
    /// Doctor tries every pair of the kinds in `memory`. An empty list means host memory, plus CUDA
    /// memory if there is a GPU.
    pub fn new(
        registry: &'static [Descriptor],
        memory: Vec<Memory>,
        env: Sides<Settings>,
        timeout: Duration,
    ) -> Self {
        let (transports, options) = Default::default();
        Self { registry, transports, memory, options, env, timeout, is_remote: false }
    }

    fn backend(&self, name: &str) -> Result<&'static Descriptor, String> {
        let names: Vec<&str> = self.registry.iter().map(|backend| backend.name).collect();
        let name = choices::choose("transport", name, &names)?;
        Descriptor::find(self.registry, name).map_err(|error| error.to_string())
    }

    pub fn add_transport(&mut self, name: &str) -> Result<(), String> {
        self.transports.push(self.backend(name)?.name.into());
        Ok(())
    }

    /// Parses `TRANSPORT.NAME=VALUE` and stores the option.
    pub fn add_option(&mut self, text: &str) -> Result<(), String> {
        let parts =
            text.split_once('=').and_then(|(name, value)| Some((name.split_once('.')?, value)));
        let ((transport, name), value) = parts.ok_or_else(|| {
            format!(
                "the option `{text}` is not of the form TRANSPORT.NAME=VALUE, such as \
                     ucx.library=/opt/ucx/lib/libucp.so.0"
            )
        })?;
        let backend = self.backend(transport)?;
        let names: Vec<&str> = backend.all_options().map(|option| option.name).collect();
        let name = choices::choose(&format!("{} option", backend.name), name, &names)?;
        let settings = self.options.entry(backend.name.into()).or_default();
        for option in backend.all_options().filter(|option| option.name == name) {
            settings.insert(name.into(), option.read(value)?);
        }
        Ok(())
    }

    pub(crate) fn wants(&self, transport: &str) -> bool {
        self.transports.is_empty() || self.transports.iter().any(|name| name == transport)
    }

    fn option(&self, transport: &str, name: &str) -> Option<&str> {
        self.options.get(transport)?.get(name).map(String::as_str)
    }

    /// Returns a small put in host memory, with the user's options and environment.
    pub(crate) fn case(&self, transport: &str) -> Case {
        let options = self.options.get(transport).cloned().unwrap_or_default();
        let (length, warmup) = (TrialLength::Iterations(4), Some(TrialLength::Iterations(0)));
        let mut case = Case {
            options: Sides::from_fn(|_| options.clone()),
            env: self.env.clone(),
            effort: Effort {
                length,
                warmup,
                repeats: 1,
                timeout: self.timeout,
                ..Default::default()
            },
            ..Case::new(transport, Op::Put, Mode::Completion, SMALL)
        };
        if self.is_remote {
            ServerPolicy::keep_library_here(&mut case);
        }
        case
    }
}

pub fn with_option(mut case: Case, name: &str, value: &str) -> Case {
    Side::BOTH
        .into_iter()
        .for_each(|side| _ = case.options[side].insert(name.into(), value.into()));
    case
}

pub fn with_variable(mut case: Case, name: &str, value: &str) -> Case {
    Side::BOTH.into_iter().for_each(|side| _ = case.env[side].insert(name.into(), value.into()));
    case
}

pub fn stacks(doctor_options: &DoctorOptions, machines: Sides<Machine>) -> Vec<ProbeGroup> {
    let mut plan = ProbePlan { doctor_options, machines, stacks: Vec::new() };
    plan.host();
    plan.cuda();
    plan.verbs();
    plan.ucx();
    plan.fabric();
    plan.mercury();
    plan.nixl();
    plan.others();
    plan.stacks.retain(|stack| !stack.cases.is_empty());
    plan.stacks
}

struct ProbePlan<'a> {
    doctor_options: &'a DoctorOptions,
    machines: Sides<Machine<'a>>,
    stacks: Vec<ProbeGroup>,
}

const HOST: Memory = Memory::of(MemoryKind::Host);
/// The kinds of GPU memory that PyTorch, vLLM and NCCL allocate.
const FRAMEWORK_KINDS: [MemoryKind; 2] = [MemoryKind::CudaVmm, MemoryKind::CudaPool];
const BASIC_OPS: &[Op] = &[Op::Put, Op::Get, Op::Send];

impl ProbePlan<'_> {
    /// Returns the base case for a layer's library, if it is selected and both sides have it.
    fn library(&self, layer: Layer) -> Option<Case> {
        let is_there = |side| self.machines[side].get(&format!("{layer}/about")).is_some();
        let name = layer.to_string();
        (self.doctor_options.wants(&name) && Side::BOTH.into_iter().all(is_there))
            .then(|| self.doctor_options.case(&name))
    }

    fn has_rdma(&self) -> bool {
        Side::BOTH.into_iter().all(|side| self.machines[side].get("verbs/about").is_some())
    }

    fn has_gpu(&self, side: Side) -> bool {
        self.machines[side].get("cuda/about").is_some()
    }

    fn kinds(&self) -> Vec<Memory> {
        match &self.doctor_options.memory[..] {
            [] if Side::BOTH.into_iter().any(|side| self.has_gpu(side)) => {
                vec![HOST, Memory::of(MemoryKind::Cuda)]
            }
            [] => vec![HOST],
            named => named.to_vec(),
        }
    }

    /// Returns false if the back end rejects the case, or if the case needs a GPU on a side that
    /// has none. The second check is skipped when the user named the memory kinds.
    fn is_possible(&self, case: &Case) -> bool {
        let has_memory = |side| {
            let SrcDst { source, destination } = case.holds(side);
            let SrcDst { source: from, destination: to } = case.memory;
            self.has_gpu(side) || !(source && from.needs_cuda() || destination && to.needs_cuda())
        };
        let backend = Descriptor::find(self.doctor_options.registry, &case.transport);
        backend.is_ok_and(|backend| backend.validate(case).is_none())
            && (!self.doctor_options.memory.is_empty() || Side::BOTH.into_iter().all(has_memory))
    }

    fn add(&mut self, name: impl Into<String>, mut cases: Vec<Case>) {
        cases.retain(|case| self.is_possible(case));
        self.stacks.push(ProbeGroup { name: name.into(), cases });
    }

    /// Adds a small and a large transfer for each operation and each pair of memory kinds.
    fn add_transfers(
        &mut self,
        name: impl Into<String>,
        base: &Case,
        ops: &[Op],
        kinds: &[Memory],
    ) {
        let pairs = kinds.iter().flat_map(|&source| {
            kinds.iter().map(move |&destination| SrcDst { source, destination })
        });
        let small: Vec<Case> = pairs
            .flat_map(|memory| ops.iter().map(move |&op| Case { op, memory, ..base.clone() }))
            .collect();
        // Unless the user names them, the frameworks' kinds get only one large transfer each.
        let has_gpus = Side::BOTH.into_iter().all(|side| self.has_gpu(side));
        let adds_frameworks = has_gpus
            && self.doctor_options.memory.is_empty()
            && kinds.iter().any(|memory| memory.on_device());
        let frameworks = FRAMEWORK_KINDS.into_iter().filter(|_| adds_frameworks).map(|kind| Case {
            op: ops[0],
            memory: SrcDst::same(Memory::of(kind)),
            ..base.clone()
        });
        let large: Vec<Case> = small.iter().cloned().chain(frameworks).map(large).collect();
        self.add(name, [small, large].concat());
    }

    fn host(&mut self) {
        let name = if self.doctor_options.is_remote { "tcp" } else { "shm" };
        if self.doctor_options.wants(name) {
            self.add_transfers(name, &self.doctor_options.case(name), &[Op::Put], &[HOST]);
        }
    }

    fn cuda(&mut self) {
        let Some(base) = self.library(Layer::Cuda).filter(|_| !self.doctor_options.is_remote)
        else {
            return;
        };
        self.add_transfers("cuda", &base, &[Op::Put], &self.kinds());
        // Each GPU writes to the next one, and the data is verified on the GPU that received it.
        let count = self.machines.initiator.devices("cuda").count() as u16;
        let write = |from: u16| {
            let on = |number| Memory::on_gpu(MemoryKind::Cuda, number);
            let memory = SrcDst { source: on(from), destination: on((from + 1) % count) };
            large(Case { memory, ..with_option(base.clone(), "processes", "1") })
        };
        if count > 1 && self.doctor_options.env.initiator == self.doctor_options.env.target {
            self.add("cuda peers", (0..count).map(write).collect());
        }
    }

    fn verbs(&mut self) {
        let Some(mut base) = self.library(Layer::Verbs) else { return };
        let machine = self.machines.initiator;
        let gpu = machine.get("cuda/0/pci").map(|address| machine.device("pci", address));
        let nearest = gpu.and_then(|gpu| machine.nearest_port(gpu));
        if let Some((port, _)) =
            nearest.filter(|_| !self.doctor_options.is_remote && base.option("device").is_none())
        {
            base = with_option(base, "device", port.device());
        }
        let region = |base: &Case, memory: Memory, size| {
            let memory = SrcDst { source: memory, destination: memory };
            Case { op: Op::Register, memory, size, ..base.clone() }
        };
        let kinds = self.kinds();
        let regions = kinds.iter().flat_map(|&memory| {
            [SMALL_REGION, LARGE_REGIONS[usize::from(memory.kind.stays_on_gpu())]]
                .map(|size| region(&base, memory, size))
        });
        self.add("verbs", regions.collect());
        for method in ["dmabuf", "peermem"] {
            let base = with_option(base.clone(), "gpu-registration", method);
            let on_gpus = kinds.iter().filter(|memory| memory.kind.stays_on_gpu());
            self.add(
                format!("verbs {method}"),
                on_gpus.map(|&gpu| region(&base, gpu, SMALL_REGION)).collect(),
            );
        }
        self.add_transfers("verbs", &base, BASIC_OPS, &kinds);
        // On InfiniBand the IP address cannot be derived from a GID. There, the probes of
        // libfabric's verbs provider exercise rdma_cm instead.
        if machine.is("verbs/link-layer", "Ethernet") || base.option("address").is_some() {
            self.add("verbs rdma_cm", vec![with_option(base, "connect", "rdma-cm")]);
        }
    }

    fn ucx(&mut self) {
        let Some(base) = self.library(Layer::Ucx) else { return };
        self.add_transfers("ucx", &base, BASIC_OPS, &self.kinds());
        // Within one machine UCX prefers shared memory, so the HCA is tested only if UCX_TLS forces
        // it.
        let machine = self.machines.initiator;
        if self.has_rdma() && !self.doctor_options.is_remote && machine.get("env/UCX_TLS").is_none()
        {
            let supports_gpu = machine.is("ucx/gpu-memory", "yes");
            let base =
                with_variable(base, "UCX_TLS", if supports_gpu { "rc,cuda_copy" } else { "rc" });
            self.add_transfers("ucx rc", &base, BASIC_OPS, &self.kinds());
        }
    }

    /// Adds probes for the provider or protocol that the user chose. Without such a choice, it adds
    /// probes for each entry of `usual` that can work between these two sides.
    fn add_carriers(&mut self, base: &Case, option: &str, usual: &[&str], ops: &[Op]) {
        let is_here = |name: &&&str| match **name {
            "shm" | "na+sm" | "ofi+shm" => !self.doctor_options.is_remote,
            "verbs" | "ofi+verbs" => self.has_rdma(),
            _ => true,
        };
        let chosen = self.doctor_options.option(&base.transport, option);
        let names = chosen
            .map_or_else(|| usual.iter().filter(is_here).copied().collect(), |name| vec![name]);
        for name in names {
            let case = with_option(base.clone(), option, name);
            // Mercury does not check whether UCX supports GPU memory, and crashes if it does not.
            let is_host_only = name == "ucx" && self.machines.initiator.is("ucx/gpu-memory", "no");
            let mut kinds = self.kinds();
            kinds.retain(|memory| !(is_host_only && memory.on_device()));
            self.add_transfers(format!("{} {name}", base.transport), &case, ops, &kinds);
        }
    }

    fn fabric(&mut self) {
        let Some(base) = self.library(Layer::Fabric) else { return };
        let machine = self.machines.initiator;
        let built = machine.get("fabric/providers").unwrap_or_default();
        let mut providers = vec!["shm", "tcp", "verbs"];
        providers.extend(machine.pci("card").any(|hca| hca.is("driver", "efa")).then_some("efa"));
        // Only builds of libfabric for Slingshot have the cxi provider.
        providers.extend(built.split(' ').filter(|name| *name == "cxi"));
        self.add_carriers(&base, "provider", &providers, BASIC_OPS);
    }

    fn mercury(&mut self) {
        let Some(base) = self.library(Layer::Mercury) else { return };
        let protocols = ["na+sm", "ofi+shm", "ofi+tcp", "ofi+verbs", "ucx"];
        self.add_carriers(&base, "protocol", &protocols, &[Op::Rendezvous]);
    }

    fn nixl(&mut self) {
        let Some(base) = self.library(Layer::Nixl) else { return };
        // NIXL is slow to start for each probe, and its users move data between buffers of one kind.
        for kind in self.kinds() {
            self.add_transfers("nixl", &base, &[Op::Put, Op::Get], &[kind]);
        }
    }

    /// Gives default probes to each back end that has none of its own. [`Self::host`] probes either
    /// shm or tcp, and the other of the two gets default probes only if the user names it.
    fn others(&mut self) {
        for backend in self.doctor_options.registry {
            let name = backend.name;
            let is_default = backend.by_default && !["shm", "tcp"].contains(&name);
            let is_wanted = if self.doctor_options.transports.is_empty() {
                is_default
            } else {
                self.doctor_options.wants(name)
            };
            let has_probes = Layer::LIBRARIES.iter().any(|layer| layer.to_string() == name)
                || self.stacks.iter().any(|stack| stack.name == name);
            if is_wanted && !has_probes {
                let mut ops = BASIC_OPS.to_vec();
                ops.retain(|op| backend.ops.contains(op));
                if ops.is_empty() {
                    ops.extend(backend.ops.first());
                }
                self.add_transfers(name, &self.doctor_options.case(name), &ops, &self.kinds());
            }
        }
    }
}

fn large(small: Case) -> Case {
    let effort = Effort { length: TrialLength::Duration(LENGTH), warmup: None, ..small.effort };
    Case { mode: Mode::Bandwidth, window: WINDOW, size: LARGE, effort, ..small }
}
