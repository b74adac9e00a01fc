//! From 1.16, UCX prints a table for each kind of request that it has selected protocols for:
//!
//! ```text
//! | tagged message by ucp_tag_send*(multi) from host memory |
//! |     0..92 | eager short                               | sysv/memory |
//! | 6031..inf | (?) rendezvous zero-copy read from remote | cma/memory  |
//! ```

use bench_core::model::case::{Case, Mode, Op};
use bench_core::model::memory::{Memory, MemoryKind, SrcDst};
use bench_core::model::path::DataPath;
use bench_core::model::units::parse_size;

use super::{over, size_with_header};
use crate::ucx::options::{SGL, SYNC, iov_ends};

/// Returns the title of each table, with the path in the row that covers this size.
fn rows(text: &str, size: u64) -> impl Iterator<Item = (&str, DataPath)> {
    // The worker's own tables are followed by those of its internal endpoints for GPU copies.
    let own = text.find("UCP endpoint for").map_or(text, |end| &text[..end]);
    let mut title = "";
    own.lines().filter_map(move |line| {
        let cells = line.split_once('|')?.1.trim_end().strip_suffix('|')?.split('|');
        match cells.map(str::trim).collect::<Vec<_>>()[..] {
            [heading] | [_, heading] => title = heading,
            [range, protocol, transports] if covers(range, size) => {
                let protocol = protocol.trim_start_matches("(?) ");
                return Some((title, over(protocol, transports)));
            }
            _ => {}
        }
        None
    })
}

fn covers(range: &str, size: u64) -> bool {
    let bound = |text| if text == "inf" { Some(u64::MAX) } else { parse_size(text).ok() };
    let (first, last) = range.split_once("..").unwrap_or((range, range));
    bound(first).zip(bound(last)).is_some_and(|(first, last)| (first..=last).contains(&size))
}

/// Whether a title such as `...(multi) from cuda/GPU0 to host` has this memory after one of `words`.
fn names(title: &str, words: &[&str], memory: Memory) -> bool {
    let kinds: &[&str] = match memory.kind {
        MemoryKind::Cuda | MemoryKind::CudaVmm => &["cuda"],
        // By default, UCX takes pool memory for managed memory.
        MemoryKind::CudaPool => &["cuda", "cuda-managed"],
        MemoryKind::CudaManaged => &["cuda-managed"],
        MemoryKind::Rocm => &["rocm"],
        MemoryKind::Host | MemoryKind::Huge | MemoryKind::Pinned => &["host"],
    };
    let all: Vec<&str> = title
        .split([' ', '/', ','])
        .filter(|word| !word.starts_with("iov") && *word != "sgl")
        .collect();
    all.windows(2).any(|pair| words.contains(&pair[0]) && kinds.contains(&pair[1]))
}

/// Returns the flags between the parentheses of a title.
fn flags(title: &str) -> &str {
    let inside = title.split_once('(').and_then(|(_, rest)| rest.split_once(')'));
    inside.map_or("", |(flags, _)| flags)
}

fn matching(text: &str, size: u64, is_wanted: impl Fn(&str) -> bool) -> Vec<DataPath> {
    rows(text, size).filter(|(title, _)| is_wanted(title)).map(|(_, path)| path).collect()
}

/// Returns the path from each table for the case's operation, in the order printed.
pub fn operation(case: &Case, text: &str) -> Vec<DataPath> {
    let name = match case.op {
        Op::Put => "ucp_put*",
        Op::Get => "ucp_get*",
        Op::Add => "posted atomic",
        Op::CompareSwap => "compare-and-swap",
        Op::FetchAdd | Op::Swap => "fetching atomic",
        Op::Am => "ucp_am_send*",
        Op::Stream => "ucp_stream_send*",
        _ if SYNC.get(case) => "ucp_tag_send_sync*",
        _ => "ucp_tag_send*",
    };
    let SrcDst { source, destination } = case.memory;
    let is_ours = |title: &str| {
        let has_memory = case.op.is_atomic()
            || names(title, &["from"], source)
                && (case.op.is_message() || names(title, &["to", "into"], destination));
        let has_layout = title.contains(" iov") == iov_ends(case).source
            && title.contains(" sgl") == SGL.get(case);
        title.contains(name) && has_layout && !title.contains("reply flag") && has_memory
    };
    let flagged = |wanted| {
        matching(text, size_with_header(case), |title| is_ours(title) && flags(title) == wanted)
    };
    // Some calls ignore `UCP_OP_ATTR_FLAG_MULTI_SEND`, and then use the table without flags.
    let hinted = if case.mode == Mode::Bandwidth { flagged("multi") } else { Vec::new() };
    if hinted.is_empty() { flagged("") } else { hinted }
}

pub fn fetch(case: &Case, worker: &str) -> Vec<DataPath> {
    matching(worker, case.bytes(), |title| {
        title.starts_with("rendezvous data fetch into")
            && names(title, &["into"], case.memory.destination)
            && names(title, &["from"], case.memory.source)
    })
}
