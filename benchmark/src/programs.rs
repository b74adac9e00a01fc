//! Launches putget and its peers, and parses their results.

use std::collections::HashMap;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::matchup::Runner;

/// How long each launch measures.
pub const LENGTH: Duration = Duration::from_millis(300);
/// The time limit for each program, in seconds. The peers tend to hang instead of failing. Requests of
/// a million blocks can need over a minute on a busy machine.
const DEADLINE: &str = "180";

pub struct Bench {
    pub putget: PathBuf,
    pub cpus: [usize; 2],
}

pub struct Ucx {
    pub prefix: PathBuf,
    /// The major and minor version, such as `1.22`.
    pub version: String,
}

impl Ucx {
    pub fn find(prefix: &Path) -> Result<Self> {
        let about = output(
            Command::new(prefix.join("bin/ucx_info"))
                .arg("-v")
                .env("LD_LIBRARY_PATH", prefix.join("lib")),
        )?;
        let is_version = |word: &&str| word.starts_with("1.");
        let version = about
            .split([' ', '=', '\n'])
            .find(is_version)
            .context("`ucx_info -v` printed no version")?;
        Ok(Self {
            prefix: prefix.into(),
            version: version.split('.').take(2).collect::<Vec<_>>().join("."),
        })
    }
}

/// The environment that both tools of a matchup run in: the libraries under a prefix, and environment
/// variables.
#[derive(Clone, Default)]
pub struct Stack {
    pub prefix: PathBuf,
    pub variables: Vec<(&'static str, &'static str)>,
}

impl Stack {
    pub fn under(prefix: &Path) -> Self {
        Self { prefix: prefix.into(), variables: Vec::new() }
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new("timeout");
        command.arg(DEADLINE).args(words.split_whitespace()).env("UCX_NET_DEVICES", "lo");
        command.envs(self.variables.iter().copied()).stdin(Stdio::null());
        if !self.prefix.as_os_str().is_empty() {
            command.env("LD_LIBRARY_PATH", self.prefix.join("lib"));
        }
        command
    }

    /// Builds a command that runs one of the prefix's programs, with its arguments, pinned to one
    /// core.
    fn pinned(&self, cpu: usize, words: &str) -> Command {
        let (program, arguments) = words.split_once(' ').unwrap_or((words, ""));
        let mut command = self.command(&format!("taskset -c {cpu}"));
        command.arg(self.prefix.join("bin").join(program)).args(arguments.split_whitespace());
        command
    }
}

pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("starting {command:?}"))?;
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(output.status.success(), "{command:?} ended with {}:\n{stdout}{stderr}", output.status);
    Ok(stdout)
}

/// A server process. Dropping it terminates the server if it is still running.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        // `timeout` forwards this signal to the server.
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.0),
            rustix::process::Signal::TERM,
        );
        let _ = self.0.wait();
    }
}

/// Starts a server, waits until it is ready, and returns the client's output.
fn converse(
    mut server: Command,
    is_ready: impl Fn() -> bool,
    mut client: Command,
) -> Result<String> {
    let mut server = Server(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    while !is_ready() {
        ensure!(server.0.try_wait()?.is_none(), "the server for {client:?} ended early");
        std::thread::sleep(Duration::from_millis(2));
    }
    let printed = output(&mut client)?;
    // Give the server time to exit by itself, because it then removes its shared memory.
    let start = Instant::now();
    while server.0.try_wait()?.is_none() && start.elapsed() < Duration::from_secs(2) {
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(printed)
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

fn is_listening(port: u16) -> bool {
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap_or_default();
    sockets.contains(&format!(":{port:04X} 00000000:0000 0A"))
}

/// Parses a field of the last line as a number. The fields are counted from the end.
fn number(printed: &str, from_end: usize) -> Result<f64> {
    let line = printed.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default();
    let field = line.rsplit([' ', ',']).filter(|field| !field.is_empty()).nth(from_end);
    field.and_then(|field| field.parse().ok()).with_context(|| {
        format!("cannot find a result in the last line of this output:\n{printed}")
    })
}

/// Builds a runner for a tool that takes an iteration count and reports iterations per second. A
/// first launch, whose result is discarded, finds the count that takes [`LENGTH`].
fn counted<'a>(
    name: String,
    size: u64,
    mut launch: impl FnMut(u64) -> Result<f64> + 'a,
) -> Runner<'a> {
    let mut count = None;
    Box::new(move || {
        let fitting = |rate: f64| ((rate * LENGTH.as_secs_f64()) as u64).max(64);
        let iterations = match count {
            Some(known) => known,
            None => fitting(launch(((64 << 20) / size).clamp(64, 3000))?),
        };
        let rate = launch(iterations)?;
        count = Some(fitting(rate));
        Ok(vec![(name.clone(), rate * size as f64)])
    })
}

impl Bench {
    /// Runs putget. Each result is named `putget`, followed by the case's id.
    pub fn putget<'a>(&'a self, stack: &Stack, flags: &str) -> Runner<'a> {
        self.putget_scenario(stack, "", flags)
    }

    /// Like [`Self::putget`], but with the text of a scenario file, unless that is empty.
    pub fn putget_scenario<'a>(&'a self, stack: &Stack, scenario: &str, flags: &str) -> Runner<'a> {
        let ([initiator, target], scenario) = (self.cpus, scenario.to_owned());
        let length = if flags.contains("--duration") {
            String::new()
        } else {
            format!("--duration {}ms", LENGTH.as_millis())
        };
        let (stack, flags) = (
            stack.clone(),
            format!("run {flags} {length} --repeats 1 --cpus {initiator},{target}"),
        );
        Box::new(move || {
            let (folder, file) = (tempfile::tempdir()?, tempfile::NamedTempFile::new()?);
            std::fs::write(&file, &scenario)?;
            output(
                stack
                    .command("")
                    .arg(&self.putget)
                    .args(flags.split_whitespace())
                    .args((!scenario.is_empty()).then(|| file.path()))
                    .arg("--out")
                    .arg(folder.path()),
            )?;
            let mut results = Vec::new();
            for row in csv::Reader::from_path(folder.path().join("results.csv"))?.deserialize() {
                let row: HashMap<String, String> = row?;
                let name = format!("putget {}", row["case"]);
                results.extend(row["bytes_per_s"].parse().ok().map(|speed| (name, speed)));
            }
            Ok(results)
        })
    }

    /// Runs ucx_perftest. The result is named `ucx_perftest`, followed by the flags. A ping-pong
    /// counts both legs, as it does in putget.
    pub fn ucx_perftest<'a>(&'a self, stack: &Stack, size: u64, flags: &str) -> Runner<'a> {
        let (stack, flags) = (stack.clone(), format!("ucx_perftest {flags} -s {size}"));
        counted(flags.clone(), size, move |count| {
            let port = free_port()?;
            let count = if flags.contains("_lat") { count / 2 } else { count };
            let words = format!("{flags} -p {port} -n {count} -w {} -f -v", count / 5);
            let client = stack.pinned(self.cpus[0], &format!("{words} 127.0.0.1"));
            number(&converse(stack.pinned(self.cpus[1], &words), || is_listening(port), client)?, 0)
        })
    }

    pub fn fi_pingpong<'a>(&'a self, stack: &Stack, size: u64, flags: &str) -> Runner<'a> {
        let (stack, flags) = (stack.clone(), format!("fi_pingpong {flags} -S {size}"));
        counted(flags.clone(), size, move |count| {
            let (port, words) = (free_port()?, format!("{flags} -I {}", count / 2));
            let server = stack.pinned(self.cpus[1], &format!("{words} -B {port}"));
            let client = stack.pinned(self.cpus[0], &format!("{words} -P {port} 127.0.0.1"));
            Ok(number(&converse(server, || is_listening(port), client)?, 2)? * 1e6 / size as f64)
        })
    }

    /// Runs one of Mercury's benchmark clients. It busy-polls as putget does, and uses one buffer for
    /// each handle.
    pub fn mercury<'a>(
        &'a self,
        stack: &Stack,
        tool: &'static str,
        plugin: &'static str,
        size: u64,
        handles: u64,
    ) -> Runner<'a> {
        let stack = stack.clone();
        counted(tool.into(), size, move |count| {
            let folder = tempfile::tempdir()?;
            let mut server = stack.pinned(self.cpus[1], &format!("hg_perf_server {plugin} -b"));
            let load =
                format!("-y {size} -z {size} -x {handles} -w 1 -l {} -M", count.div_ceil(handles));
            let mut client = stack.pinned(self.cpus[0], &format!("{tool} {plugin} -b {load}"));
            [&mut server, &mut client]
                .into_iter()
                .for_each(|command| _ = command.current_dir(&folder));
            let is_ready = || {
                std::fs::read_to_string(folder.path().join("port.cfg"))
                    .is_ok_and(|text| text.contains("://") && text.ends_with('\n'))
            };
            let printed = converse(server, is_ready, client)?;
            // The column before the time is in RPCs or megabytes per second.
            Ok(number(&printed, 1)? * if tool == "hg_rate" { 1.0 } else { 1e6 / size as f64 })
        })
    }

    /// Runs nvbandwidth. Each result is named after its test.
    pub fn nvbandwidth<'a>(&self, tool: &'a Path, tests: &'a [&str]) -> Runner<'a> {
        Box::new(move || {
            let printed = output(Stack::default().command("").arg(tool).arg("-t").args(tests))?;
            let sum = |line: &str| {
                let (name, speed) = line.strip_prefix("SUM ")?.split_once(' ')?;
                let figure: f64 = speed.trim().parse().ok()?;
                // A latency is the nanoseconds for a pointer of 8 bytes.
                Some((
                    name.to_owned(),
                    if name.contains("latency") { 8e9 / figure } else { figure * 1e9 },
                ))
            };
            let mut results: Vec<_> = printed.lines().filter_map(sum).collect();
            // nvbandwidth reports each direction of a two-way copy as a test of its own.
            for kind in ["ce", "sm"] {
                let both = results
                    .iter()
                    .filter(|(name, _)| name.ends_with(&format!("bidirectional_memcpy_{kind}")));
                let total = both.map(|(_, speed)| *speed).reduce(|a, b| a + b);
                results.extend(total.map(|speed| (format!("both_ways_{kind}"), speed)));
            }
            Ok(results)
        })
    }
}
