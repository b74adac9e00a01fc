//! Turns perftest's flags into a case, the options of the verbs back end, and warnings.

use std::num::NonZeroU32;
use std::path::{Component, Path};
use std::time::Duration;

use bench_core::Sides;
use bench_core::measure::backend::Descriptor;
use bench_core::model::case::{Case, MAX_GAP, MAX_KEPT_SAMPLES, Mode, Op, TrialLength, WINDOWS};
use bench_core::model::memory::{Memory, MemoryKind};
use bench_core::model::options::Values;
use bench_core::model::rate::Rate;
use bench_core::model::side::Settings;

use super::table::OPTIONS;
use crate::perftest::flags::{Common, ParsedFlag, Scope};

const MAX_SIZE: u64 = 1 << 31;
const MAX_SECONDS: u64 = 1 << 24;

/// The values of `-c` that an operation can use.
pub fn connections(op: Op) -> &'static [&'static str] {
    match op {
        Op::Put => &["RC", "UC"],
        Op::Send => &["RC", "UC", "UD"],
        _ => &["RC"],
    }
}

/// Refuses a flag that this command cannot obey.
pub fn check(parsed: &ParsedFlag, op: Op, mode: Mode) -> Result<(), String> {
    let is_latency = mode == Mode::Latency;
    let pulls = op == Op::Get || op.is_atomic();
    let only_for = match parsed.name() {
        "-q" | "-l" if parsed.value == "1" => return Ok(()),
        "-b" | "-q" | "-l" | "-N" | "-w" | "-y" | "-O" | "--rate_limit" if is_latency => {
            "bandwidth tests"
        }
        "--latency_gap" if !is_latency => "latency tests",
        "--payload_file_path" if op.is_atomic() => "tests of writes, reads and sends",
        "--send_with_imm" | "-g" | "-M" if op != Op::Send => "ib_send_bw and ib_send_lat",
        "-a" if op.is_atomic() => "tests of writes, reads and sends",
        "-I" if pulls => "writes and sends",
        "-o" if !pulls => "reads and atomics",
        "-A" if !op.is_atomic() => "ib_atomic_bw and ib_atomic_lat",
        "--write_with_imm" if op != Op::Put => "ib_write_bw and ib_write_lat",
        _ => return Ok(()),
    };
    Err(format!("{} is only for {only_for}", parsed.name()))
}

/// Returns the back-end options that the flags of this scope set.
pub fn options(common: &Common, scope: Scope, verbs: &Descriptor) -> Result<Settings, String> {
    let mut options = Settings::new();
    for parsed in common.parsed.iter().filter(|parsed| parsed.scope() == scope) {
        let Some((_, name, fixed)) = OPTIONS.iter().find(|(flag, ..)| *flag == parsed.name())
        else {
            continue;
        };
        let spec = verbs.options.iter().find(|spec| spec.name == *name).expect("verbs has it");
        let value = match spec.values {
            _ if !fixed.is_empty() => (*fixed).into(),
            Values::Number { min, max, .. } => parsed.number(min..=max)?.to_string(),
            _ => spec.read(&parsed.value).map_err(|message| parsed.fault(message))?,
        };
        options.insert((*name).into(), value);
    }
    Ok(options)
}

pub fn memory(common: &Common) -> Result<Memory, String> {
    let cuda = common.last("--use_cuda");
    if cuda.is_none() && !common.has("--use_cuda_bus_id") {
        let for_cuda = ["--use_cuda_dmabuf", "--use_data_direct", "--cuda_mem_type"];
        if let Some(flag) = for_cuda.iter().find(|flag| common.has(flag)) {
            return Err(format!("{flag} needs --use_cuda"));
        }
        return Ok(Memory::of(if common.has("--use_hugepages") {
            MemoryKind::Huge
        } else {
            MemoryKind::Host
        }));
    }
    if common.has("--use_hugepages") {
        return Err("--use_cuda and --use_hugepages cannot be combined; leave one out".into());
    }
    let kind =
        common.last("--cuda_mem_type").map(|parsed| parsed.choice(&["0", "1"])).transpose()?;
    let numbered = cuda.filter(|parsed| !parsed.value.is_empty());
    let device = numbered.map_or(Ok(0), |parsed| parsed.number(0..=1023))? as u16;
    let kind = if kind == Some("1") { MemoryKind::CudaManaged } else { MemoryKind::Cuda };
    Ok(Memory::on_gpu(kind, device))
}

pub fn sizes(common: &Common, test: &Case) -> Result<Vec<u64>, String> {
    let size = common.last("-s").map(|parsed| parsed.size(&parsed.value, 1..=MAX_SIZE));
    Ok(match size.transpose()? {
        _ if common.has("-a") => (1..=23).map(|power| 1 << power).collect(),
        Some(8) | None if test.op.is_atomic() => vec![8],
        Some(_) if test.op.is_atomic() => return Err("atomics are 8 bytes; leave -s out".into()),
        Some(size) => vec![size],
        None => vec![if test.mode == Mode::Latency { 2 } else { 64 << 10 }],
    })
}

pub fn test(common: &Common, op: Op, mode: Mode, verbs: &Descriptor) -> Result<Case, String> {
    let number = |name, range| common.last(name).map(|parsed| parsed.number(range)).transpose();
    let choice = |name, choices| common.last(name).map(|parsed| parsed.choice(choices)).transpose();
    let swaps = choice("-A", &["FETCH_AND_ADD", "CMP_AND_SWAP"])? == Some("CMP_AND_SWAP");
    let mut case = Case::new("verbs", if swaps { Op::CompareSwap } else { op }, mode, 8);
    (case.bidirectional, case.rate) = (common.has("-b"), rate_limit(common)?);
    let gap = number("--latency_gap", 0..=MAX_GAP.as_micros() as u64)?;
    case.gap = gap.filter(|&gap| gap > 0).map(Duration::from_micros);

    let mut options = options(common, Scope::Test, verbs)?;
    let connection = choice("-c", &["RC", "UD", "UC", "XRC", "DC", "SRD"])?;
    if common.has("-g") {
        let group = common.last("-M").map_or("on", |parsed| &parsed.value);
        options.insert("multicast".into(), group.into());
    }
    match common.has("-g").then_some("UD").or(connection) {
        None | Some("RC") => {}
        Some(kind @ ("UC" | "UD")) if !connections(op).contains(&kind) => {
            let ops = if kind == "UC" { "writes and sends" } else { "sends" };
            return Err(format!("-c {kind} supports only {ops}; use -c RC"));
        }
        Some(kind @ ("UC" | "UD")) if common.has("-R") => {
            return Err(format!("-R connects only RC queue pairs; drop it or -c {kind}"));
        }
        Some(kind @ ("UC" | "UD")) => _ = options.insert("qp-type".into(), kind.to_lowercase()),
        Some(other) => return Err(format!("putget lacks -c {other}; the nearest is -c RC")),
    }
    if common.has("-O") {
        case.threads = 2;
        options.insert("port".into(), "1".into());
    }
    case.options = Sides::from_fn(|_| options.clone());

    let qps = options.get("qps").and_then(|text| text.parse().ok()).unwrap_or(1);
    let usual_iterations = if (op, mode) == (Op::Put, Mode::Bandwidth) { 5000 } else { 1000 };
    let iterations = number("-n", 1..=1 << 40)?.unwrap_or(usual_iterations);
    let mut depth = number("-t", 1..=u64::from(*WINDOWS.end()))?.unwrap_or(128);
    match (number("-D", 1..=MAX_SECONDS)?.map(Duration::from_secs), common.has("--run_infinitely"))
    {
        (time, true) => {
            case.effort.length = TrialLength::Duration(time.unwrap_or(Duration::from_secs(5)))
        }
        (Some(time), false) => {
            let margin =
                number("-f", 0..=time.as_secs() - 1)?.map_or(time / 4, Duration::from_secs);
            case.effort.length = TrialLength::Duration(time - margin);
            case.effort.warmup = Some(TrialLength::Duration(margin));
        }
        (None, false) => {
            case.effort.length = TrialLength::Iterations(iterations * qps);
            depth = depth.min(iterations);
        }
    }
    if common.has("--run_infinitely") {
        // Each row is one trial. Keep the warm-up short, so that the measurement covers nearly all of
        // the time between two rows.
        case.effort.warmup = Some(TrialLength::Duration(Duration::from_millis(10)));
    }
    if mode == Mode::Latency && lists_latencies(common) {
        let kept = u32::try_from(iterations).ok().filter(|count| *count <= MAX_KEPT_SAMPLES);
        let kept =
            kept.ok_or(format!("-H and -U print at most {MAX_KEPT_SAMPLES} latencies; lower -n"))?;
        case.effort.kept_samples = if common.has("-U") { kept } else { 0 };
        case.effort.sample_every = Some(NonZeroU32::MIN);
    }
    if mode == Mode::Bandwidth {
        let window = u32::try_from(depth * qps).ok().filter(|window| WINDOWS.contains(window));
        case.window =
            window.ok_or(format!("-t times -q is at most {}; lower one", WINDOWS.end()))?;
    }
    Ok(case)
}

/// Whether a latency test prints each of its samples. One that runs for a time never does.
pub fn lists_latencies(common: &Common) -> bool {
    (common.has("-H") || common.has("-U")) && !common.has("-D") && !common.has("--run_infinitely")
}

fn rate_limit(common: &Common) -> Result<Option<Rate>, String> {
    let choice = |name, choices| common.last(name).map(|parsed| parsed.choice(choices)).transpose();
    let kind = choice("--rate_limit_type", &["SW", "HW", "PP"])?;
    let unit = choice("--rate_units", &["g", "M", "p"])?;
    let Some(parsed) = common.last("--rate_limit") else { return Ok(None) };
    Ok(Some(match (parsed.real(1e12)?, unit) {
        (0.0, _) => return Err(parsed.fault("write a rate above 0")),
        // As in perftest, packet pacing always counts in kbit/s.
        (rate, _) if kind == Some("PP") => Rate::Bandwidth { bytes_per_s: rate * 1e3 / 8.0 },
        (rate, Some("p")) => Rate::PerSecond(rate),
        (rate, Some("M")) => Rate::Bandwidth { bytes_per_s: rate * f64::from(1 << 20) },
        (rate, _) => Rate::Bandwidth { bytes_per_s: rate * 1e9 / 8.0 },
    }))
}

pub fn counters(common: &Common) -> Result<Vec<String>, String> {
    let Some(parsed) = common.last("-W") else { return Ok(Vec::new()) };
    let is_below_port = |name: &str| {
        !name.is_empty()
            && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
    };
    if !parsed.value.split(',').all(is_below_port) {
        return Err(
            parsed.fault("name files of the port's folder, such as counters/port_xmit_data")
        );
    }
    Ok(parsed.value.split(',').map(String::from).collect())
}

pub fn warnings(common: &Common, test: &Case) -> Vec<String> {
    let (endless, is_latency) = (common.has("--run_infinitely"), test.mode == Mode::Latency);
    let receives = test.op == Op::Send || common.has("--write_with_imm") || test.is_ping_pong();
    let is_ud = common.last("-c").is_some_and(|parsed| parsed.value.eq_ignore_ascii_case("UD"));
    let listing = "it applies only to a latency test of -n iterations";
    let idle = [
        ("-z", true, "putget's two ends always talk over TCP"),
        ("-s", common.has("-a"), "-a chooses the sizes"),
        ("-n", common.has("-D") || endless, "the test runs for a time"),
        (
            "-f",
            !common.has("-D") || endless,
            "it applies only with -D and without --run_infinitely",
        ),
        ("-t", is_latency, "a latency test has one operation in flight"),
        ("-Q", is_latency, "a latency test has one operation in flight"),
        ("--report_gbits", is_latency, "a latency test prints no bandwidth"),
        ("-r", !receives, "this test posts no receives"),
        ("--use-srq", !receives, "this test posts no receives"),
        ("--recv_post_list", !receives, "this test posts no receives"),
        ("--report-both", !test.bidirectional, "it applies only with -b"),
        ("--report-per-port", !common.has("-O"), "it applies only with -O"),
        ("-M", !common.has("-g"), "it applies only with -g"),
        ("-c", common.has("-g") && !is_ud, "multicast always runs over UD"),
        ("-H", !is_latency || !lists_latencies(common), listing),
        ("-U", !is_latency || !lists_latencies(common), listing),
        ("-C", !is_latency || common.has("-D") || endless, listing),
        ("--rate_units", !common.has("--rate_limit"), "it applies only with --rate_limit"),
        ("--burst_size", true, "each message has its own time to start"),
        ("--typical_pkt_size", true, "each message has its own time to start"),
        (
            "--disable_numa",
            true,
            "each thread is pinned; choose where with --pin_cores or --numa_node",
        ),
        ("--force-link", true, "the port says which link layer it has"),
        ("--wait_destroy", true, "each test frees what it has made"),
    ];
    let idle = idle.into_iter().filter(|&(flag, is_idle, _)| is_idle && common.has(flag));
    let asks_hardware = common.has("--rate_limit")
        && common.last("--rate_limit_type").is_none_or(|parsed| parsed.value != "SW");
    let pacing = "software keeps the rate limit, and not the NIC; --rate_limit_type=SW says so";
    let idle = idle.map(|(flag, _, why)| format!("{flag} has no effect: {why}"));
    idle.chain(asks_hardware.then(|| pacing.into())).collect()
}
