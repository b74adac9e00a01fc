//! Reads nixlbench's table and the settings above it. Its GB is 10^9 bytes.

use std::collections::HashMap;

use bench_core::model::case::{BlockLayout, Mode, Op};

use super::builder::{CUT_OFF, ImportBuilder, ImportedRow, Reader, flag};
use super::figure::{self, Figure};

#[derive(Default)]
pub struct Nixlbench {
    /// The settings by the names of their flags, for the next table and for the current one.
    settings: [HashMap<String, String>; 2],
    /// The number of columns, and the place of the bandwidth.
    columns: Option<(usize, usize)>,
}

/// Reads a line such as `Op type (--op_type=[READ,WRITE]) : WRITE`.
fn setting(line: &str) -> Option<(&str, &str)> {
    let (label, value) = line.rsplit_once(" : ")?;
    Some((label.split_once(" (--")?.1.split(['=', ')']).next()?, value.trim()))
}

/// Returns the titles that follow the block size and the batch size.
fn titles(line: &str) -> Option<Vec<String>> {
    let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
    let rest = line.strip_prefix("Block Size (B) Batch Size")?;
    Some(rest.split_inclusive(')').map(|title| title.trim().into()).collect())
}

impl Reader for Nixlbench {
    fn claims(&self, line: &str) -> bool {
        setting(line).is_some() || line.starts_with("Block") && titles(line).is_some()
    }

    fn read(&mut self, line: &str, builder: &mut ImportBuilder) -> Result<(), String> {
        if let Some((name, value)) = setting(line) {
            self.settings[0].insert(name.into(), value.into());
        } else if let Some(titles) = titles(line) {
            builder.commands.begin_table();
            self.settings[1] = std::mem::take(&mut self.settings[0]);
            let bandwidth = titles.iter().position(|title| title == "B/W (GB/Sec)");
            self.columns = bandwidth.map(|place| (2 + titles.len(), 2 + place));
        } else if let (Some(words), Some((columns, bandwidth))) = (figure::row(line), self.columns)
            && words.len() > 1
        {
            match (words[0].parse(), words[1].parse()) {
                (Ok(size), Ok(blocks @ 1..)) if words.len() == columns => {
                    let mut imported = self.imported_row(builder);
                    (imported.case.size, imported.case.blocks) = (size, blocks);
                    if blocks > 1 {
                        imported.case.block_layout = BlockLayout::Contiguous;
                    }
                    let speed = Figure::read(words[bandwidth], 1e9);
                    let time = speed.and_then(|speed| speed.time_for(imported.case.bytes()));
                    builder.add(imported, Figure::best([time]));
                }
                _ => builder.leave_out(CUT_OFF),
            }
        }
        Ok(())
    }
}

impl Nixlbench {
    fn imported_row(&self, builder: &ImportBuilder) -> ImportedRow {
        let value = |name: &str| {
            let in_command = || flag(builder.commands.last(), &format!("--{name}"));
            self.settings[1].get(name).map(String::as_str).or_else(in_command)
        };
        let count = |name| value(name).and_then(|text| text.parse().ok()).unwrap_or(1u32).max(1);
        let mut imported = ImportedRow::new("nixlbench", "nixl");
        let op = value("op_type").map(|op| if op == "READ" { Op::Get } else { Op::Put });
        imported.set_op(op, builder.hints);
        let depth = count("pipeline_depth");
        imported.set_mode(if depth > 1 { Mode::Bandwidth } else { Mode::Completion }, depth);
        imported.case.threads = count("num_threads");
        let mut kinds = ["initiator_seg_type", "target_seg_type"].map(|name| match value(name) {
            Some("DRAM") => "host",
            Some("VRAM") => "cuda",
            other => other.unwrap_or("unknown"),
        });
        kinds.rotate_left(usize::from(imported.case.op == Op::Get));
        imported.set_memory(&kinds.join(":"));
        value("backend").into_iter().for_each(|plugin| imported.set("plugin", plugin));
        for name in ["scheme", "mode", "device_list", "num_initiator_dev", "enable_vmm"] {
            imported.traits.extend(value(name).map(|value| (name, value.into())));
        }
        imported
    }
}
