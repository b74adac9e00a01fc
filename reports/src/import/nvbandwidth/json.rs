//! Reads the output of `nvbandwidth --json`.

use serde_json::Value;

use super::Nvbandwidth;
use crate::import::builder::ImportBuilder;
use crate::import::strip_prefixes::Line;

/// Reads every nvbandwidth JSON document in a text.
pub fn read(lines: &[Line], builder: &mut ImportBuilder) {
    let text: String = lines.iter().flat_map(|line| [&line.text, "\n"]).collect();
    let (mut counted, mut index) = (0, 0);
    for (at, key) in text.match_indices("\"nvbandwidth\"") {
        let Some(value) = text[at + key.len()..].trim_start().strip_prefix(':') else { continue };
        index += text[std::mem::replace(&mut counted, at)..at].matches('\n').count();
        builder.line = lines[index].number;
        builder.commands = Default::default();
        let document = serde_json::Deserializer::from_str(value).into_iter::<Value>().next();
        let Some(Ok(document)) = document else {
            builder.leave_out("nvbandwidth's JSON that starts here is cut off or damaged");
            continue;
        };
        let string = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let device =
            |name: &Value| string(name).split_once(": ").map_or(string(name), |n| n.1.into());
        let mut reader = Nvbandwidth {
            version: document["version"].as_str().unwrap_or_default().into(),
            devices: list(&document["GPU Device list"]).iter().map(device).collect(),
            size: document["bufferSize"].as_u64().and_then(|size| size.checked_mul(1 << 20)),
            ..Nvbandwidth::default()
        };
        for test in list(&document["testcases"]) {
            (reader.test, reader.description) =
                (string(&test["name"]), string(&test["bandwidth_description"]));
            if test["status"] == "Error" {
                builder.leave_out(&format!("{} failed", reader.test));
                continue;
            }
            // A bidirectional test's three matrices are stacked, and the total is the last.
            let rows = list(&test["bandwidth_matrix"]);
            let skipped =
                if reader.description.contains(" Total ") { rows.len() / 3 * 2 } else { 0 };
            for (row, cells) in rows[skipped..].iter().enumerate() {
                for (column, cell) in list(cells).iter().enumerate() {
                    reader.add(row, column, &string(cell), builder);
                }
            }
        }
    }
}
