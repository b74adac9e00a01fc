//! One side's threads in a trial, each with its own core, buffers and connection.

use std::ops::Add;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::ceiling::Hardware;
use super::side_result::SideResult;
use super::verify::{Verifier, source_to_evict};
use super::{memory_check, sizing};
use crate::measure::backend::{Backend, Device};
use crate::measure::buffer::{AllocRequest, Buffer};
use crate::measure::cores;
use crate::measure::devices::Devices;
use crate::measure::layout::{Layout, RowOrder};
use crate::measure::link_config::LinkConfig;
use crate::measure::loops::watchdog::Watchdog;
use crate::measure::loops::{Batch, BatchTime, Connection};
use crate::measure::observer::TrialObserver;
use crate::measure::oob::OobChannel;
use crate::model::case::{Case, Mode};
use crate::model::facts::Facts;
use crate::model::histogram::Histogram;
use crate::model::memory::SrcDst;
use crate::model::record::{Completion, Interval, SideFacts};
use crate::os::clock::{self, Clock};
use crate::os::heartbeat::{Heartbeat, Phase};
use crate::os::host;
use crate::{Context, Error, Result, Side};

struct ThreadState {
    connection: Connection,
    buffers: SrcDst<Option<Buffer>>,
    cpu: usize,
    /// The thread's CPU time (`busy`) and the elapsed time (`wall`) during the timed batches.
    busy: Duration,
    wall: Duration,
    /// The thread's own iterations and time in the timed batches.
    timed: Interval,
}

/// What a step took. Only a batch takes time.
#[derive(Default)]
pub struct Performed {
    pub elapsed_ns: u64,
    /// The operations that all threads together added to the count, to reach the batch's `least_time`.
    pub added: u64,
}

pub struct ThreadGroup<'c> {
    states: Vec<ThreadState>,
    verifier: Verifier<'c>,
    heartbeat: &'c Heartbeat,
    crowded: bool,
    library: String,
    devices: Devices,
    uses_nic: bool,
    /// Whether several threads of this side send in bandwidth mode.
    has_thread_rates: bool,
    pub layout: Layout,
}

impl<'c> ThreadGroup<'c> {
    pub fn assemble(
        case: &'c Case,
        side: Side,
        backend: &mut dyn Backend,
        peer: &mut OobChannel,
        observer: &'c dyn TrialObserver,
    ) -> Result<Self> {
        let heartbeat = observer.heartbeat();
        heartbeat.enter(side, Phase::Allocating);
        cores::unpin()?;
        let share = observer.options().share;
        memory_check::check(case, side, peer.shares_machine(), share)?;

        let remote = (!peer.is_local()).then(|| peer.address());
        let devices = Devices::start(case, side, remote, backend, heartbeat)?;
        let (cpus, crowded) = cores::agree(case, side, devices.near_cpus(), share, peer)?;

        let (holds, row_bytes) = (case.holds(side), backend.row_bytes(case));
        let memory = case.for_buffers_of(side, case.memory);
        let numa = case.numa.map(|nodes| case.for_buffers_of(side, nodes));
        let layout = sizing::agree(case, &devices.gpus, row_bytes as u64, share, peer)?;
        let request = |memory, numa| AllocRequest { memory, len: layout.rows.extent(), numa };
        let requests = [
            holds.source.then(|| request(memory.source, numa.map(|n| n.source))),
            holds.destination.then(|| request(memory.destination, numa.map(|n| n.destination))),
        ];
        let mut all_buffers = Vec::new();
        for &cpu in &cpus {
            // Pin first, because a page is allocated on the NUMA node of the core that first touches
            // it.
            cores::pin(cpu)?;
            let [source, destination] =
                requests.map(|request| request.map(|r| backend.allocate(case, r)).transpose());
            let buffers = SrcDst { source: source?, destination: destination? };
            buffers.try_map(|buffer| sizing::check_length(buffer, &layout))?;
            buffers.try_map(|buffer| touch(buffer, heartbeat))?;
            all_buffers.push(buffers);
            heartbeat.beat();
        }

        heartbeat.enter(side, Phase::Connecting);
        let mut states = Vec::new();
        for (buffers, &cpu) in all_buffers.into_iter().zip(&cpus) {
            // UCX prefers the NICs near the thread that creates its worker. Threads that a library
            // starts inherit this affinity, so it must be wider than the core of a spinning thread.
            cores::pin_to_node(cpu, &cpus)?;
            let config = LinkConfig { case: &case.as_posted_by(side), side, buffers, layout };
            let connection = backend.connect(&config, peer)?;
            let (buffers, (busy, wall, timed)) = (config.buffers, Default::default());
            states.push(ThreadState { connection, buffers, cpu, busy, wall, timed });
            heartbeat.beat();
        }
        cores::pin(cpus[0])?;

        let uses_nic = backend.always_uses_nic();
        let evicted = source_to_evict(case, &layout, peer.shares_machine() && !uses_nic);
        let verifier = Verifier::new(case, side, layout, evicted, peer.nonce(), heartbeat);
        // An error here is not fatal, because one side may not need what the back end usually
        // requires, such as a GPU.
        let library = backend.about().unwrap_or_else(|error| error.to_string());
        let has_thread_rates = case.threads > 1 && case.mode == Mode::Bandwidth && case.posts(side);
        Ok(Self {
            states,
            verifier,
            heartbeat,
            crowded,
            library,
            devices,
            uses_nic,
            has_thread_rates,
            layout,
        })
    }

    pub fn completion(&self) -> Completion {
        self.states[0].connection.0.completion()
    }

    pub fn needs_long_batches(&self) -> bool {
        self.states[0].connection.0.needs_long_batches()
    }

    pub fn link_facts(&self) -> Facts {
        self.states[0].connection.0.facts()
    }

    /// Returns the merged histogram of all threads so far.
    pub fn histogram(&self) -> Result<Histogram> {
        let mut histogram = Histogram::default();
        for state in &self.states {
            histogram.merge(&state.connection.0.samples().histogram)?;
        }
        Ok(histogram)
    }

    pub fn samples_in_order(&self) -> Vec<u64> {
        self.states[0].connection.0.samples().in_order.clone()
    }

    pub fn refill(&mut self, order: RowOrder) -> Result<()> {
        self.verifier.refill(order, self.states.iter().map(|state| &state.buffers))
    }

    pub fn check(&self) -> Result<()> {
        self.verifier.check(self.states.iter().map(|state| &state.buffers))
    }

    pub fn idle(&mut self) -> Result<()> {
        if self.crowded {
            thread::yield_now();
        }
        self.states.iter_mut().try_for_each(|state| state.connection.0.idle())
    }

    /// Runs a batch on every thread. Its time runs from the first start to the last end.
    pub fn run(&mut self, batch: &Batch, peer: &OobChannel) -> Result<Performed> {
        let aborted = AtomicBool::new(false);
        let watchdog = Watchdog::new(self.heartbeat, peer.as_fd(), &aborted, self.crowded);
        let absent = AtomicUsize::new(self.states.len());
        let work = |state: &mut ThreadState| {
            let pinned = cores::pin(state.cpu);
            absent.fetch_sub(1, Ordering::AcqRel);
            while absent.load(Ordering::Acquire) > 0 && !aborted.load(Ordering::Relaxed) {
                thread::yield_now();
            }
            let time = pinned.and_then(|()| state.run(batch, watchdog.clone()));
            time.inspect_err(|_| aborted.store(true, Ordering::Relaxed))
        };

        let (first, others) = self.states.split_first_mut().expect("a case has a thread");
        let span = thread::scope(|scope| {
            let spawn = |state| {
                let thread = thread::Builder::new().spawn_scoped(scope, || work(state));
                thread.inspect_err(|_| aborted.store(true, Ordering::Relaxed))
            };
            let threads: Result<Vec<_>, _> = others.iter_mut().map(spawn).collect();
            let threads = threads.context("starting a thread")?;
            threads.into_iter().fold(work(first), |span, thread| {
                let time =
                    thread.join().unwrap_or_else(|_| Err(Error::failed("a thread panicked")));
                match (span, time) {
                    (Ok(a), Ok(b)) => Ok(BatchTime {
                        start: a.start.min(b.start),
                        end: a.end.max(b.end),
                        added: a.added + b.added,
                    }),
                    (Err(a), Err(b)) => Err(a.or_cause(b)),
                    (Err(error), _) | (_, Err(error)) => Err(error),
                }
            })
        })?;
        self.verifier.ran(batch.count);
        let elapsed_ns = Clock::get().nanoseconds(span.start, span.end);
        Ok(Performed { elapsed_ns, added: span.added })
    }

    pub fn side_result(&mut self, peer: &mut OobChannel) -> Result<SideResult> {
        let share = |state: &ThreadState| state.busy.div_duration_f64(state.wall).min(1.0);
        let cpus: Vec<usize> = self.states.iter().map(|state| state.cpu).collect();
        let path = self.states[0].connection.0.path(peer)?;
        let hardware = self.hardware(path.line_rate);
        let mut gpus: Vec<String> =
            hardware.gpus.both().into_iter().flatten().map(|(_, gpu)| gpu.name.clone()).collect();
        gpus.dedup();
        let facts = SideFacts {
            library: self.library.clone(),
            libraries_hash: host::libraries_hash(),
            devices: self.devices.gpu_names(),
            gpus,
            nics: path.nics.clone(),
            nodes: cores::nodes_of(&cpus),
            cpus,
            cpu_use: self.states.iter().map(share).sum(),
            peak_memory_bytes: host::bytes_field("/proc/self/status", "VmHWM"),
        };
        Ok(SideResult {
            facts,
            path,
            histogram: self.histogram()?.encode(),
            device_ns: self
                .states
                .iter()
                .filter_map(|state| state.connection.0.device_ns())
                .reduce(Add::add),
            request_times: (self.states.iter())
                .filter_map(|state| state.connection.0.request_times())
                .reduce(Add::add),
            thread_ops_per_s: (self.states.iter().filter(|_| self.has_thread_rates))
                .map(|state| 1e9 / state.timed.ns_per_operation())
                .collect(),
            crowded: self.crowded,
            hardware,
        })
    }

    fn hardware(&self, wire: Option<f64>) -> Hardware {
        let buffers = &self.states[0].buffers;
        let gpu = |buffer: &Option<Buffer>, device: &Option<Device>| {
            let memory = buffer.as_ref()?.memory();
            Some((memory.kind, device.clone().filter(|_| memory.on_device())?))
        };
        let gpus = SrcDst {
            source: gpu(&buffers.source, &self.devices.gpus.source),
            destination: gpu(&buffers.destination, &self.devices.gpus.destination),
        };
        Hardware { gpus, wire, uses_nic: self.uses_nic }
    }

    /// Disconnects. No buffer is freed until the other side has stopped using it.
    pub fn close(&mut self, peer: &mut OobChannel) -> Result<()> {
        // This barrier keeps a link from being dropped while the other side may still be polling its
        // end.
        peer.exchange(&())?;
        let mut buffers = Vec::new();
        for mut state in self.states.drain(..) {
            state.connection.0.close(peer)?;
            buffers.push(state.buffers);
        }
        peer.exchange(&())
    }
}

fn touch(buffer: &Buffer, heartbeat: &Heartbeat) -> Result<()> {
    let len = if buffer.memory().on_device() { 0 } else { buffer.len() };
    (0..len).step_by(rustix::param::page_size()).try_for_each(|at| {
        heartbeat.beat();
        buffer.write(at, &[0])
    })
}

impl ThreadState {
    fn run(&mut self, batch: &Batch, mut watchdog: Watchdog) -> Result<BatchTime> {
        let (wall, busy) = (Instant::now(), clock::thread_time());
        let time = self.connection.0.run(batch, &mut watchdog)?;
        if batch.timed {
            self.busy += clock::thread_time() - busy;
            self.wall += wall.elapsed();
            self.timed.operations += batch.count + time.added;
            self.timed.elapsed_ns += Clock::get().nanoseconds(time.start, time.end).max(1);
        }
        Ok(time)
    }
}
