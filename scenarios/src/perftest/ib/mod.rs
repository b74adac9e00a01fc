//! `ib_write_bw [FLAGS] [SERVER]` and the other `ib_*` commands.

mod parameters;
mod table;

use std::path::PathBuf;

use bench_core::measure::backend::Descriptor;
use bench_core::model::case::{Case, Mode, Op};
use bench_core::model::memory::{Memory, MemoryKind, SrcDst};
use bench_core::model::payload::Payload;
use bench_core::model::side::Settings;
use bench_core::{Side, Sides};

use super::flags::{self, Common, ParsedFlag, Phrases, Request, Scope};
use crate::entry::{ScenarioError, SourceLocation};
use crate::values;
use parameters::{
    check, connections, counters, lists_latencies, memory, options, sizes, test, warnings,
};
use table::{FLAGS, OPTIONS, TOOLS};

const PORT: u16 = 18515;
const MAX_MODERATED: u64 = 8 << 10;

pub fn tools() -> impl Iterator<Item = &'static str> {
    TOOLS.iter().map(|(tool, ..)| *tool)
}

pub fn phrases() -> Phrases {
    let mut phrases = flags::phrases(&[
        ("`iterations` or `duration`", "-n or -D"),
        ("a longer `warmup` or `duration`", "a longer -f or -D"),
        ("other `cpus`", "other cores with --pin_cores"),
        ("`cpus`", "--pin_cores"),
        ("`window`", "-t"),
        ("`size`", "-s"),
        ("`working-set`", "-s"),
        ("`rate`", "--rate_limit"),
        ("`gap`", "--latency_gap"),
        ("set gid-index", "set -x"),
        ("qp-type=rc", "-c RC"),
    ]);
    let options =
        OPTIONS.iter().map(|(flag, name, _)| (format!("the option `{name}`"), (*flag).into()));
    phrases.extend(options);
    phrases
}

pub struct Command {
    pub common: Common,
    /// Whether the test is repeated until the run is interrupted.
    pub endless: bool,
    /// Whether the server starts the operations.
    pub is_reversed: bool,
    pub numa_node: Option<u32>,
    pub reports_cpu_use: bool,
    pub reports_both: bool,
    pub reports_ports: bool,
    pub prints_sorted: bool,
    pub prints_unsorted: bool,
    pub in_cycles: bool,
    /// The files of port counters, relative to a port's folder in sysfs.
    pub counters: Vec<String>,
    pub gigabits: bool,
    pub hides_peak: bool,
    /// The only result to print, from `--output`: `bandwidth`, `message_rate` or `latency`.
    pub only: Option<&'static str>,
    pub json: Option<PathBuf>,
    /// The minimum bandwidth from `-w`, in the printed unit.
    pub least_bandwidth: f64,
    /// The minimum message rate from `-y`, in millions of messages per second.
    pub least_rate: f64,
    /// Warnings about flags that have no effect.
    pub warnings: Vec<String>,
    /// The back-end options that apply only to this end.
    pub options: Settings,
    memory: Memory,
    sizes: Vec<u64>,
    /// The test, without the settings that each end chooses for itself.
    test: Case,
}

fn help(tool: &str, op: Op) -> String {
    let introduction = format!(
        "perftest's {tool}, run and verified by putget. Both ends must be putget.\n\n\
         Usage: putget {tool} [FLAGS]          the server\n       \
         putget {tool} [FLAGS] SERVER   the client"
    );
    // Scripts read the connection types from this line, in the form that perftest gives it.
    let usage = format!("--connection=<{}>", connections(op).join("/"));
    flags::help(&introduction, FLAGS)
        .replace(&format!("{:26}", "--connection TYPE"), &format!("{usage:26}"))
}

impl Command {
    pub fn parse(
        tool: &str,
        words: &[String],
        verbs: &Descriptor,
    ) -> Result<Request<Self>, ScenarioError> {
        Self::read(tool, words, verbs).map_err(|message| SourceLocation::CommandLine.error(message))
    }

    fn read(tool: &str, words: &[String], verbs: &Descriptor) -> Result<Request<Self>, String> {
        let found = TOOLS.iter().find(|(name, ..)| *name == tool);
        let &(_, op, mode) = found.ok_or_else(|| format!("perftest has no {tool}"))?;
        let common = Common::read(words, FLAGS, PORT, ["-p", "--ipv6-addr", "--pin_cores"])?;
        if common.has("-h") {
            return Ok(Request::Print(help(tool, op)));
        } else if common.has("-V") {
            return Ok(Request::Print(format!("Version: putget {}", env!("CARGO_PKG_VERSION"))));
        } else if common.has("-a") && common.has("--run_infinitely") {
            return Err("--run_infinitely never reaches a second size; use -s, not -a".into());
        }
        common.parsed.iter().try_for_each(|parsed| check(parsed, op, mode))?;

        let (test, memory) = (test(&common, op, mode, verbs)?, memory(&common)?);
        let mut options = options(&common, Scope::Own, verbs)?;
        if memory.kind == MemoryKind::Cuda {
            let methods = [("--use_data_direct", "data-direct"), ("--use_cuda_dmabuf", "dmabuf")];
            let method = methods
                .iter()
                .find(|(flag, _)| common.has(flag))
                .map_or("peermem", |named| named.1);
            options.insert("gpu-registration".into(), method.into());
        }
        if let Some(address) = common.address.filter(|_| common.has("-R")) {
            options.insert("address".into(), address.to_string());
        }
        let numa_node =
            common.last("--numa_node").map(|parsed| parsed.number(0..=1023)).transpose()?;
        let lists = mode == Mode::Latency && lists_latencies(&common);
        let outputs: &[_] =
            if mode == Mode::Latency { &["latency"] } else { &["bandwidth", "message_rate"] };
        let floor = |name| common.last(name).map_or(Ok(0.0), |parsed| parsed.real(1e12));
        let json = common.last("--out_json_file").map(|parsed| parsed.value.as_str());
        Ok(Request::Run(Self {
            endless: common.has("--run_infinitely"),
            is_reversed: common.has("--reversed"),
            numa_node: numa_node.map(|node| node as u32),
            reports_cpu_use: common.has("--cpu_util"),
            reports_both: common.has("--report-both"),
            reports_ports: common.has("--report-per-port") && common.has("-O"),
            prints_sorted: lists && common.has("-H"),
            prints_unsorted: lists && common.has("-U"),
            in_cycles: common.has("-C"),
            counters: counters(&common)?,
            gigabits: common.has("--report_gbits"),
            hides_peak: common.has("-N"),
            only: common.last("--output").map(|parsed| parsed.choice(outputs)).transpose()?,
            json: json.or(common.has("--out_json").then_some("perftest_out.json")).map(Into::into),
            least_bandwidth: floor("-w")?,
            least_rate: floor("-y")?,
            warnings: warnings(&common, &test),
            options,
            memory,
            sizes: sizes(&common, &test)?,
            test,
            common,
        }))
    }

    /// Reads the file that `--payload_file_path` names. Only the client calls this, so that it cannot
    /// make a server read a file.
    pub fn payload(&self) -> Result<Option<Payload>, ScenarioError> {
        let read = |parsed: &ParsedFlag| values::payload_file(parsed.value.as_ref());
        let payload = self.common.last("--payload_file_path").map(read).transpose();
        payload.map_err(|message| SourceLocation::CommandLine.error(message))
    }

    /// Returns the client's test as one case for each size, with each end's own settings.
    pub fn cases(&self, server: &Self) -> Vec<Case> {
        let [initiator, target] = if self.is_reversed { [server, self] } else { [self, server] };
        let (mut case, ends) = (self.test.clone(), Sides { initiator, target });
        let (near, far) = (initiator.memory, target.memory);
        case.memory = match case.op {
            Op::Get => SrcDst { source: far, destination: near },
            _ => SrcDst { source: near, destination: far },
        };
        let receives = target.options.get("receives").or(initiator.options.get("receives"));
        let needs_own_memory = near != far && case.posts(Side::Target);
        for side in Side::BOTH {
            let options = &mut case.options[side];
            options.extend(ends[side].options.clone());
            options.extend(receives.map(|count| ("receives".into(), count.clone())));
            if needs_own_memory {
                options.insert("own-memory".into(), ends[side].memory.to_string());
            }
        }
        let cpus = Sides::from_fn(|side| ends[side].common.cpus.clone());
        case.cpus = (cpus != Sides::default()).then_some(cpus);
        self.sizes.iter().map(|&size| self.moderated(Case { size, ..case.clone() })).collect()
    }

    /// Applies perftest's rules for CQ moderation to a bandwidth test.
    fn moderated(&self, mut case: Case) -> Case {
        if case.mode == Mode::Latency {
            return case;
        }
        let number = |name| case.option(name).and_then(|text| text.parse::<u32>().ok());
        let is_always = ["-a", "-e"].iter().any(|flag| self.common.has(flag))
            || case.option("qp-type") == Some("ud");
        let usual = if case.size <= MAX_MODERATED || is_always { 100 } else { 1 };
        let wanted = number("cq-moderation").or(number("post-list").filter(|&count| count > 1));
        let moderation = wanted.unwrap_or(usual).min(case.window / number("qps").unwrap_or(1));
        for side in Side::BOTH {
            case.options[side].insert("cq-moderation".into(), moderation.to_string());
        }
        case
    }
}
