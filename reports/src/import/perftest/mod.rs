//! Reads the text and JSON output of perftest (ib_write_bw and the other ib_* tools). Its MB is 2^20
//! bytes, and its Gb is 10^9 bits.

pub mod ends;

use std::collections::HashMap;

use bench_core::model::case::{Mode, Op};

use super::builder::{CUT_OFF, End, ImportBuilder, ImportedRow, Reader, flag};
use super::commands::program;
use super::figure::{self, Figure, MIB};
use ends::{announced_memory, memory_in};

const GIGABIT: f64 = 1e9 / 8.0;
const OPERATIONS: [(&str, Op); 5] = [
    ("rdma_write", Op::Put),
    ("rdma_read", Op::Get),
    ("send_", Op::Send),
    ("atomic_fetch_and_add", Op::FetchAdd),
    ("atomic_cmp_and_swap", Op::CompareSwap),
];
/// The columns of each kind of table, under the names that the JSON output uses.
const BANDWIDTH: &[&str] = &["msgsize", "n_iterations", "bw_peak", "bw_average", "msgrate"];
const TIMED_LATENCY: &[&str] = &["msgsize", "n_iterations", "t_avg", "tps_average"];
const LATENCY: &[&str] = &[
    "msgsize",
    "n_iterations",
    "t_min",
    "t_max",
    "t_typical",
    "t_avg",
    "t_stdev",
    "percentile_99",
    "percentile_99.9",
];
const SETTINGS: [&str; 14] = [
    "device",
    "number_of_qps",
    "connection_type",
    "tx_depth",
    "link_type",
    "cuda_device",
    "rocm_device",
    "mtu",
    "gid_index",
    "post_list",
    "max_inline_data",
    "using_srq",
    "pcie_relax_order",
    "outstand_reads",
];
/// The settings that tell runs apart only if they differ.
const TRAITS: [(&str, &str); 8] = [
    ("mtu", "mtu"),
    ("gid_index", "gid-index"),
    ("link_type", "link"),
    ("post_list", "post-list"),
    ("max_inline_data", "inline"),
    ("using_srq", "srq"),
    ("pcie_relax_order", "relaxed-ordering"),
    ("outstand_reads", "outstanding-reads"),
];

/// Values by their JSON names, in lower case.
type Fields = HashMap<String, String>;

#[derive(Default)]
pub struct Perftest {
    /// The test's title, such as `rdma_write_bw_test`.
    title: String,
    settings: Fields,
    /// What the lines before a title say, for the next test and for the current one.
    announced: [Announced; 2],
    /// Whether the table gives one direction of `--report-both`, after the table of their sum.
    is_one_direction: bool,
    /// Whether the rows are in cycles, as with `-C`.
    in_cycles: bool,
    columns: &'static [&'static str],
    /// The unit of the bandwidth in bytes per second, if a header gave it.
    unit: Option<f64>,
    /// The fields read so far, while the reader is inside the JSON's `results` object.
    results: Option<Fields>,
}

#[derive(Clone, Copy, Default)]
struct Announced {
    memory: Option<&'static str>,
    is_server: bool,
}

/// Converts words of the text output to the spelling of the JSON keys.
fn key(words: &str) -> String {
    words.replace('"', " ").split_whitespace().collect::<Vec<_>>().join("_").to_lowercase()
}

fn is_title(line: &str) -> bool {
    let title = key(line);
    OPERATIONS.iter().any(|(lead, _)| title.starts_with(lead))
        && (title.ends_with("bw_test") || title.ends_with("latency_test"))
}

/// Whether a line is one of the latencies that `-H` and `-U` list, such as `1, 2.31`.
fn is_listed_latency(line: &str) -> bool {
    line.split_once(", ")
        .is_some_and(|(index, time)| index.parse::<u64>().is_ok() && figure::number(time).is_some())
}

impl Reader for Perftest {
    fn claims(&self, line: &str) -> bool {
        let opens = |name| {
            line.split('{').any(|part| part.contains(':') && key(&part.replace(':', "")) == name)
        };
        line.starts_with("#bytes")
            || announced_memory(line).is_some()
            || line.contains("Waiting for client")
            || is_title(line)
            || opens("test_info")
            || opens("results")
    }

    fn read(&mut self, line: &str, builder: &mut ImportBuilder) -> Result<(), String> {
        if let Some(memory) = announced_memory(line) {
            // Only the banner's line comes after the title.
            self.announced[usize::from(line.starts_with("Use "))].memory = Some(memory);
        } else if line.contains("Waiting for client") {
            self.announced[0].is_server = true;
        } else if is_title(line) {
            self.start(key(line), builder);
        } else if line == "Local results:" || line == "Remote results:" {
            self.is_one_direction = true;
        } else if line.starts_with("#, ") || is_listed_latency(line) {
            self.in_cycles |= line == "#, cycles";
            builder.understood = builder.line;
        } else if line.starts_with("#bytes") {
            if builder.commands.has_new() || self.title.is_empty() && !self.is_one_direction {
                self.start(String::new(), builder);
            }
            self.unit = Some(if line.contains("Gb/sec") { GIGABIT } else { MIB });
            self.columns = match () {
                () if line.contains("MsgRate") => BANDWIDTH,
                () if line.contains("BW average") && line.ends_with(']') => &BANDWIDTH[..4],
                () if line.contains("t_typical") && line.contains("t_avg") => LATENCY,
                () if line.ends_with("t_typical[usec]") => &LATENCY[..5],
                () if line.contains("tps average") => TIMED_LATENCY,
                () => {
                    builder
                        .leave_out("this table is not one of perftest's, or its header is cut off");
                    &[]
                }
            };
        } else if let Some(words) = figure::row(line).filter(|_| !self.columns.is_empty()) {
            if words.get(self.columns.len() - 1).is_none_or(|last| figure::is_cut(last)) {
                builder.leave_out(CUT_OFF);
                return Ok(());
            }
            if self.is_one_direction {
                builder.understood = builder.line;
                return Ok(());
            }
            let fields =
                self.columns.iter().zip(words).map(|(name, word)| (name.to_string(), word.into()));
            self.add(&fields.collect(), builder);
        } else {
            self.read_settings(line);
            self.read_json(line, builder);
        }
        Ok(())
    }
}

impl Perftest {
    fn start(&mut self, title: String, builder: &mut ImportBuilder) {
        builder.commands.begin_table();
        *self =
            Self { title, announced: [Announced::default(), self.announced[0]], ..Self::default() };
    }

    /// A line of the text output has up to two settings, with any spacing.
    fn read_settings(&mut self, line: &str) {
        let parts: Vec<&str> = line.split(':').collect();
        for pair in parts.windows(2).filter(|_| !line.contains(',')) {
            let name = SETTINGS.iter().rfind(|name| key(pair[0]).ends_with(*name));
            if let Some((name, value)) = name.zip(pair[1].split_whitespace().next()) {
                self.settings.insert(name.to_string(), value.trim_matches('"').into());
            }
        }
    }

    /// perftest 4.5 writes JSON without quotes and with extra commas, so a JSON parser cannot read
    /// it.
    fn read_json(&mut self, line: &str, builder: &mut ImportBuilder) {
        for part in line.split_inclusive([',', '{', '}']) {
            let (name, value) = part.split_once(':').unwrap_or_default();
            let (name, value) = (key(name), value.trim_matches([' ', '\t', '"', ',', '}']));
            match (name.as_str(), &mut self.results) {
                ("test_info", _) => self.start(String::new(), builder),
                ("results", _) => (self.results, self.unit) = (Some(Fields::new()), None),
                ("test", _) if is_title(value) => self.title = key(value),
                (_, Some(results)) => drop(results.insert(name, value.into())),
                (_, None) if SETTINGS.contains(&name.as_str()) && line.contains(',') => {
                    self.settings.insert(name, value.into());
                }
                _ => {}
            }
            if let Some(results) = self.results.take_if(|_| part.ends_with('}')) {
                self.add(&results, builder);
            }
        }
    }

    fn add(&self, fields: &Fields, builder: &mut ImportBuilder) {
        let whole =
            |fields: &Fields, name| fields.get(name).and_then(|word| word.parse::<u64>().ok());
        let figure = |name: &str, unit| Figure::read(fields.get(name)?, unit);
        let Some(size) = whole(fields, "msgsize") else {
            return builder.leave_out("the results have no size");
        };
        let mut imported = self.imported_row(builder);
        (imported.case.size, imported.iterations) =
            (size, whole(fields, "n_iterations").unwrap_or(0));
        if !fields.contains_key("bw_average") {
            let time = |name| figure(name, 1e3);
            for (rank, name) in
                [(50.0, "t_typical"), (99.0, "percentile_99"), (99.9, "percentile_99.9")]
            {
                imported.add_percentile(rank, time(name), imported.iterations);
            }
            let [min, max] =
                ["t_min", "t_max"].map(|name| time(name).map(|t| t.value.round() as u64));
            (imported.reported.min_ns, imported.reported.max_ns) = (min, max);
            let flags = builder.commands.last().split(' ');
            if self.in_cycles
                || flags.into_iter().any(|word| ["-C", "--report-cycles"].contains(&word))
            {
                return builder.leave_out("its times are in CPU cycles");
            }
            imported.reported.lacks_mean = !fields.contains_key("t_avg");
            if imported.reported.lacks_mean {
                let note = "this perftest prints no mean, so rates and charts use its median";
                imported.reported.notes.push(note.into());
            }
            let column = if imported.reported.lacks_mean { "t_typical" } else { "t_avg" };
            return builder.add(imported, Figure::best([time(column)]));
        }
        let window = whole(&self.settings, "tx_depth").and_then(|depth| depth.try_into().ok());
        imported.set_mode(Mode::Bandwidth, window.unwrap_or(0));
        let by_rate = figure("msgrate", 1e6).and_then(|rate| rate.time_for(1));
        let time = |unit| {
            Figure::best([by_rate, figure("bw_average", unit).and_then(|b| b.time_for(size))])
        };
        let time = match self.unit {
            Some(unit) => time(unit),
            None if by_rate.is_some() => time(MIB).or(time(GIGABIT)),
            None => {
                Err("the JSON does not say whether BW_average is in MiB/s or Gbit/s, and has no \
                         MsgRate to infer the unit from; import the text output instead")
            }
        };
        builder.add(imported, time);
    }

    /// Builds a row from everything that the title, the settings and the command say.
    fn imported_row(&self, builder: &ImportBuilder) -> ImportedRow {
        let command = builder.commands.last();
        let (tool, words) =
            program(command).filter(|(name, _)| name.starts_with("ib_")).unwrap_or_default();
        let flags = words.join(" ");
        let setting = |name: &str| self.settings.get(name).map(String::as_str);
        let stated = |name, short| setting(name).or(flag(&flags, short));
        let mut imported = ImportedRow::new("perftest", "verbs");
        let titled =
            OPERATIONS.iter().find(|(lead, _)| self.title.starts_with(lead)).map(|&(_, op)| op);
        let named = match tool.split('_').nth(1) {
            Some("write") => Some(Op::Put),
            Some("read") => Some(Op::Get),
            Some("send") => Some(Op::Send),
            Some("atomic") if flags.contains("CMP_AND_SWAP") => Some(Op::CompareSwap),
            Some("atomic") => Some(Op::FetchAdd),
            _ => None,
        };
        imported.set_op(titled.or(named), builder.hints);
        let is_both_ways = words.iter().any(|word| ["-b", "--bidirectional"].contains(word));
        imported.case.bidirectional = self.title.contains("bidirectional") || is_both_ways;
        if self.title.starts_with("rdma_write_imm") {
            imported.set("put", "write-imm");
        }
        if let Some(qps) = stated("number_of_qps", "-q").filter(|&qps| qps != "1") {
            imported.set("qps", qps);
        }
        if let Some(kind) =
            stated("connection_type", "-c").filter(|kind| !kind.eq_ignore_ascii_case("rc"))
        {
            imported.set("qp-type", kind.to_lowercase());
        }
        if let Some(device) = stated("device", "-d") {
            imported.set("device", device);
            imported.devices.push(device.into());
            imported.path = setting("link_type").map(|link| format!("{device} over {link}"));
        }
        for (key, name) in TRAITS {
            let value = setting(key).map(|value| value.trim_end_matches("[B]").to_lowercase());
            imported.traits.extend(value.map(|value| (name, value)));
        }

        let in_json = ["cuda", "rocm"]
            .into_iter()
            .find(|maker| setting(&format!("{maker}_device")).is_some());
        let announced = self.announced[1].memory.or(in_json).map(String::from);
        let of_command = (!tool.is_empty()).then(|| memory_in(command));
        let own = of_command.clone().filter(|kind| kind != "host").or(announced).or(of_command);
        // Only an end that sends prints its TX depth.
        let is_passive = setting("mtu").is_some() && setting("tx_depth").is_none();
        let is_server = self.announced[1].is_server || is_passive;
        imported.end =
            Some(End { is_server, memory: [own, builder.commands.of_server().map(memory_in)] });
        imported
    }
}
