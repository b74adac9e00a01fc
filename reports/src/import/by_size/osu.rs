//! Reads the comment lines above a table from the OSU micro-benchmarks.

use bench_core::model::case::{Mode, Op};

use super::split_version;
use crate::import::builder::{ImportedRow, after, flag};
use crate::import::commands::program;

/// The first of these words that a title contains gives its operation. If it has none, the test is a
/// send.
const OPERATIONS: [(&str, Op); 6] = [
    ("get_accumulate", Op::FetchAdd),
    ("fetch_and_op", Op::FetchAdd),
    ("compare_and_swap", Op::CompareSwap),
    ("accumulate", Op::Add),
    ("put", Op::Put),
    ("get", Op::Get),
];
/// `PLAIN` holds the words in the title of a plain point-to-point test. `VARIANTS` holds the words
/// that name a variant of such a test.
const PLAIN: [&str; 13] = [
    "osu",
    "mpi",
    "openshmem",
    "cuda",
    "rocm",
    "openacc",
    "sycl",
    "latency",
    "bandwidth",
    "bi",
    "directional",
    "test",
    "/",
];
const VARIANTS: [&str; 7] =
    ["multi", "multiple", "threaded", "process", "persistent", "message", "rate"];

pub fn is_title(line: &str) -> bool {
    line.strip_prefix('#').is_some_and(|rest| rest.trim_start().starts_with("OSU "))
}

pub fn imported_row(
    comments: &[String],
    command: &str,
    mode: Mode,
) -> Option<Result<ImportedRow, String>> {
    let (title, version) = split_version(comments.iter().find(|comment| is_title(comment))?);
    let small = title.to_lowercase().replace("mpi_", "mpi ");
    let words: Vec<&str> = small.split([' ', '-']).filter(|word| !word.is_empty()).collect();
    let op = OPERATIONS.iter().find(|(name, _)| words.contains(name));
    let own =
        words.iter().filter(|word| !PLAIN.contains(word) && op.is_none_or(|op| op.0 != **word));
    let own: Vec<&str> = own.copied().collect();
    if op.is_none() && !own.iter().all(|word| VARIANTS.contains(word)) {
        return Some(Err(format!("`{title}` is not a point-to-point test")));
    }

    let mut imported =
        ImportedRow::new("osu", if words.contains(&"openshmem") { "openshmem" } else { "mpi" });
    let text = comments.join("\n");
    imported.version = version.into();
    imported.case.op = op.map_or(Op::Send, |&(_, op)| op);
    imported.case.bidirectional = words.contains(&"bi");
    imported.set_mode(
        mode,
        after(&text, "window size:").and_then(|word| word.parse().ok()).unwrap_or(0),
    );
    if !own.is_empty() {
        imported.set("test", own.join("-"));
    }
    for (name, lead) in [("pairs", "pairs:"), ("synchronization", "Synchronization:")] {
        after(&text, lead).into_iter().for_each(|value| imported.set(name, value));
    }
    set_memory(&mut imported, comments, &words, command);
    Some(Ok(imported))
}

/// Finds where the buffers are, from the comments or from the command's last words, such as `H D`.
fn set_memory(imported: &mut ImportedRow, comments: &[String], title: &[&str], command: &str) {
    let arguments =
        program(command).filter(|(name, _)| name.starts_with("osu_")).map(|(_, words)| words);
    let flags = arguments.as_deref().unwrap_or_default().join(" ");
    let accelerators = ["cuda", "rocm", "openacc", "sycl"];
    let named = flag(&flags, "-d").or(flag(&flags, "--accelerator"));
    let accelerator =
        accelerators.into_iter().find(|name| named.map_or(title.contains(name), |n| n == *name));
    let stated =
        comments.iter().find(|line| line.contains("Buffer on") || line.contains("Memory on"));
    let mut places: Vec<&str> = match (stated, &arguments) {
        (Some(line), _) => line.split(" on ").skip(1).filter_map(|place| place.get(..1)).collect(),
        (None, Some(words)) => {
            let is_place = |word: &&str| ["H", "D", "M", "MD", "MH"].contains(word);
            words.iter().copied().filter(is_place).map(|word| &word[..1]).collect()
        }
        // Since 7.5 no comment says it, and a build for GPUs has the same title for host buffers.
        (None, None) => return imported.assumed.extend(accelerator.map(|_| "memory")),
    };
    if imported.case.op == Op::Get {
        places.reverse();
    }
    if accelerator.is_none() && places.iter().any(|place| *place != "H") {
        let note = "the output does not name the GPU's maker, so cuda is assumed; --memory sets it";
        imported.reported.notes.push(note.into());
    }
    let kind = |place: &str| match (place, accelerator.unwrap_or("cuda")) {
        ("H", _) => "host".into(),
        ("M", accelerator) => format!("{accelerator}-managed"),
        (_, accelerator) => accelerator.into(),
    };
    if !places.is_empty() {
        imported.set_memory(&places.into_iter().map(kind).collect::<Vec<String>>().join(":"));
    }
}
