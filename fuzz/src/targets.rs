//! The fuzz targets. Each returns whether its parser accepted the input.

use std::path::Path;

use bench_core::control::fuzz_entry;
use bench_core::model::record::{FORMAT, Header, Run};
use bench_core::model::{cpu_list, units};
use bench_core::os::{results_file, text};
use reports::{Comparison, Export, Report, Summary};
use scenarios::perftest::{Request, ib, ucx};
use transports::REGISTRY;

pub type Target = fn(&[u8]) -> bool;

pub fn named(name: &str) -> Target {
    match name {
        "sizes" => sizes,
        "scenarios" => {
            |bytes| in_file(bytes, |path| scenarios::plan(&[path], &[], REGISTRY).is_ok())
        }
        "batches" => batches,
        "imports" => imports,
        "frames" => frames,
        "results" => {
            |bytes| in_file(bytes, |path| results_file::read(path).is_ok_and(|run| report(&run)))
        }
        "snapshots" => |bytes| in_file(bytes, snapshots),
        _ => panic!("there is no fuzz target {name}; use the name of a folder in fuzz/seeds"),
    }
}

fn in_file(bytes: &[u8], read: impl FnOnce(&Path) -> bool) -> bool {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    read(file.path())
}

fn sizes(bytes: &[u8]) -> bool {
    let text = &String::from_utf8_lossy(bytes);
    let _ = (units::parse_count(text), units::parse_duration(text), units::parse_rate(text));
    let _ =
        (units::parse_bandwidth(text), units::parse_percentage(text), cpu_list::parse_cpus(text));
    let Ok(size) = units::parse_size(text) else { return false };
    assert_eq!(units::parse_size(&units::format_size(size)), Ok(size));
    true
}

/// Parses the input as a ucx_perftest batch file, and also as a command line of perftest's tools.
fn batches(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let words: Vec<String> = text.split_whitespace().skip(1).map(String::from).collect();
    let verbs = bench_core::measure::backend::Descriptor::find(REGISTRY, "verbs").unwrap();
    for tool in ["ib_write_bw", "ib_send_lat", "ib_atomic_bw"] {
        if let Ok(Request::Run(command)) = ib::Command::parse(tool, &words, verbs) {
            command.cases(&command).iter().for_each(|case| drop(case.id()));
        }
    }
    in_file(bytes, |path| {
        let words = ["-l".into(), "-b".into(), path.display().to_string()];
        let Ok(Request::Run(command)) = ucx::Command::parse(&words) else { unreachable!() };
        command.tests().is_ok()
    })
}

fn imports(bytes: &[u8]) -> bool {
    let files = [("file".into(), text::decode(bytes))];
    let Ok(import) = reports::import::import(&files, &Default::default()) else { return false };
    let header = Header { format: FORMAT, plan: import.plan, ..Header::default() };
    // Anything that was imported must be readable again once it is stored.
    let folder = tempfile::tempdir().unwrap();
    let mut stored = results_file::ResultsWriter::create(folder.path(), header).unwrap();
    for trial in import.trials {
        stored.append(bench_core::model::record::Record::Trial(trial.into())).unwrap();
    }
    assert!(report(&results_file::read(folder.path()).unwrap()));
    true
}

/// Parses the input as control messages. Input without a frame header is given one, because otherwise
/// the length check would reject nearly every mutation.
fn frames(bytes: &[u8]) -> bool {
    let bytes = &bytes[..bytes.len().min(60_000)];
    let header = [&b"PG\x02\0"[..], &(bytes.len() as u32).to_le_bytes()].concat();
    let framed = [if bytes.starts_with(b"PG") { &[] } else { &header[..] }, bytes].concat();
    fuzz_entry::decode_frames(&framed, REGISTRY).unwrap() > 0
}

fn snapshots(path: &Path) -> bool {
    let Ok(snapshot) = doctor::Snapshot::load(path) else { return false };
    let bare = doctor::Snapshot::of_facts(Default::default());
    let _ = (doctor::matrix(&snapshot), doctor::findings(&snapshot));
    !doctor::diff(&snapshot, &bare, ["a", "b"]).is_empty()
}

fn report(run: &Run) -> bool {
    let Ok(summary) = Summary::of(run) else { return false };
    let _ = (
        reports::table(&summary, Default::default()),
        reports::warnings(&summary),
        reports::csv(&summary),
    );
    let runs = vec![("a", &summary), ("b", &summary)];
    let comparisons = Vec::from_iter(Comparison::of_runs([runs[0], runs[1]], Default::default()));
    comparisons.iter().for_each(|comparison| drop(comparison.text(Default::default())));
    let report = Report::new(runs, comparisons);
    assert!(!report.html().contains("<img"), "the report has input text that is not HTML-escaped");
    [Export::Md, Export::Hlog].iter().all(|&format| report.export(format, |_, _| Ok(())).is_ok())
}
