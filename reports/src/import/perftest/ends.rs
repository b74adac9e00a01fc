//! What the two ends of a perftest run say: where their buffers are, and which rows are the same run.

use std::collections::HashMap;

use bench_core::model::case::{Mode, Op};

use crate::import::builder::{ImportedRow, flag};

/// The memory that a line of perftest's output announces.
pub fn announced_memory(line: &str) -> Option<&'static str> {
    let is_on = |label| line.starts_with(label) && line.ends_with("ON");
    let cuda = ["allocated GPU buffer", "Picking device No.", "initializing CUDA", "cuMemAlloc"];
    if line.starts_with("Using ROCm Device") || is_on("Use ROCm memory") {
        Some("rocm")
    } else {
        (cuda.iter().any(|words| line.contains(words)) || is_on("Use CUDA memory"))
            .then_some("cuda")
    }
}

/// The memory that one end's command asks for.
pub fn memory_in(command: &str) -> String {
    let makers = ["cuda", "rocm", "neuron", "hl", "mlu", "musa", "opencl"];
    match makers.into_iter().find(|maker| command.contains(&format!("--use_{maker}"))) {
        Some("cuda") if flag(command, "--cuda_mem_type") == Some("1") => "cuda-managed",
        Some(maker) => maker,
        None if command.contains("--use_hugepages") => "huge",
        None => "host",
    }
    .into()
}

/// Whether a server's row and a client's row of the same test come from one run. In one file, each end
/// may have measured for itself.
fn is_same_run(
    (file, server): &(&str, ImportedRow),
    (other, client): &(&str, ImportedRow),
) -> bool {
    let ratio = server.reported.ns_per_operation / client.reported.ns_per_operation;
    ratio == 1.0 || file == other && (0.8..1.25).contains(&ratio)
}

/// Drops each server's row whose client's row is there too, and then sets every row's memory from
/// what both ends have said.
pub fn join(rows: &mut Vec<(&str, ImportedRow)>) {
    let test = |row: &ImportedRow| {
        (row.case.op.to_string(), row.case.mode == Mode::Latency, row.case.size)
    };
    let is_server = |row: &ImportedRow| row.end.as_ref().map(|end| end.is_server);
    // The n-th client's row of a test belongs to its n-th server's row.
    let mut clients: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, (_, row)) in
        rows.iter().enumerate().rev().filter(|(_, (_, row))| is_server(row) == Some(false))
    {
        clients.entry(test(row)).or_default().push(index);
    }
    let mut is_kept = vec![true; rows.len()];
    let mut previous = HashMap::new();
    for index in 0..rows.len() {
        let (file, row) = &rows[index];
        let Some(end) = row.end.clone() else { continue };
        // Both ends of a bandwidth test print the same digits, whether or not anything marks the server.
        let digits = (*file, row.case.id(), row.reported.ns_per_operation.to_bits());
        let client = match end.is_server {
            true => clients
                .get_mut(&test(row))
                .and_then(|all| all.pop_if(|client| is_same_run(&rows[index], &rows[*client]))),
            false if row.case.mode == Mode::Bandwidth => match previous.remove(&digits) {
                None => previous.insert(digits, index),
                earlier => earlier,
            },
            false => None,
        };
        if let Some(other) = client.and_then(|client| rows[client].1.end.as_mut()) {
            other.memory[1] = other.memory[1].take().or(end.memory[0].clone());
            is_kept[index] = false;
        }
    }
    let mut is_kept = is_kept.into_iter();
    rows.retain(|_| is_kept.next() == Some(true));
    rows.iter_mut().for_each(|(_, row)| set_memory(row));
}

fn set_memory(row: &mut ImportedRow) {
    let Some(end) = row.end.take() else { return };
    let [own, other] = end.memory;
    let Some(known) = own.clone().or(other.clone()) else { return };
    if known != "host" && (own.is_none() || other.is_none()) {
        row.reported.notes.push(format!(
            "one side used {known} memory; the other is taken to as well, so give --memory if it did not"
        ));
    }
    let mut kinds = [own, other].map(|kind| kind.unwrap_or(known.clone()));
    kinds.rotate_left(usize::from(end.is_server != (row.case.op == Op::Get)));
    row.set_memory(&kinds.join(":"));
}
